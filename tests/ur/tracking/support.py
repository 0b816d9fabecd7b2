"""A mock belt, and a mock camera on loopback."""

import select
import socket

import numpy as np

from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.camera import CameraClient, Picture, format_picture
from mjx_insert.ur.tracking.interface import Reading
from mjx_insert.ur.tracking.selector import SocketSelector
from mjx_insert.ur.tracking.tracker import BeltTracker

SPEED = 0.25
TICK = 0.002
MIDDLE = np.array([-0.59, -0.18, 0.14])


class Bench:
    """A belt at a steady speed. Each socket is given by how far upstream it begins, in metres."""

    def __init__(self, workcell, *upstream, latency=lambda trigger: 0.02, speed=SPEED, **wiring):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.camera = CameraClient(f"127.0.0.1:{server.getsockname()[1]}", "")
            self.link = server.accept()[0]
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wiring = Installation(**wiring)
        self.speed = speed
        self.workcell = workcell
        self.drifts = []
        self.tracker = BeltTracker(workcell, self.wiring, self.camera, self.drifts.append)
        self.distort = lambda seats, trigger: seats
        self.upstream = list(upstream)
        self.latency = latency
        self.replies = []
        self.time = 0.0

    def truth(self, time):
        return MIDDLE + np.outer(self.speed * time - np.array(self.upstream), [0, 1, 0])

    def update(self, reading):
        for reply in [each for each in self.replies if each[0] <= self.time]:
            self.replies.remove(reply)
            self.link.sendall(reply[1])
            select.select([self.camera._socket], [], [], 5)
        seats = self.tracker.update(reading)
        while select.select([self.link], [], [], 0)[0]:
            trigger = int(self.link.recv(100).removeprefix(b"T,"))
            seen = self.truth(self.time + self.wiring.exposure_ms / 1000)
            line = format_picture(
                Picture(trigger, self.distort(np.c_[seen, np.ones(len(seen))], trigger))
            )
            self.replies.append((self.time + self.latency(trigger), line))
        return seats

    def readings(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.time += TICK
            count = round(1000 * self.wiring.counts_per_mm * self.speed * self.time) - 9000
            yield Reading(self.time, count % 2**self.wiring.encoder_bits)

    def run(self, seconds):
        return [self.update(each) for each in self.readings(seconds)][-1]

    def serve(self, seconds, **options):
        """Return the start position of each selected socket, if the arm serves it instantly."""
        self.selector = SocketSelector(self.workcell, self.wiring, self, **options)
        picked = []
        for reading in self.readings(seconds):
            travel = self.speed * self.time
            self.selector.update(reading.time, reading.encoder, travel, 0.0)
            if self.time > 0.5:
                self.selector.end_initial_scan()
            if self.selector.select():
                picked.append(round(MIDDLE[1] + travel - self.selector.seat.position[1], 3))
                self.selector.release()
        return picked

    def close(self):
        self.link.close()
        self.camera.close()
