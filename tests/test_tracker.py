"""The belt's tracker, against a camera that the test plays on loopback."""

import contextlib
import select
import socket

import numpy as np
import pytest
from conftest import variant

from mjx_insert import StopError
from mjx_insert.ur import Installation, Reading, Seat
from mjx_insert.ur.camera import Camera, Picture, format_picture, parse_picture
from mjx_insert.ur.encoder import Encoder
from mjx_insert.ur.picker import Picker
from mjx_insert.ur.tracker import BeltTracker
from mjx_insert.ur.zone import make_zone

SPEED, TICK = 0.25, 0.002
MIDDLE = np.array([-0.59, -0.18, 0.14])


class Bench:
    """A belt at a steady speed. Each socket is given by how far upstream it begins, in metres."""

    def __init__(self, workcell, *upstream, latency=lambda trigger: 0.02, speed=SPEED, **wiring):
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.camera = Camera(f"127.0.0.1:{server.getsockname()[1]}", "")
            self.link = server.accept()[0]
        self.link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wiring, self.speed = Installation(**wiring), speed
        self.tracker = BeltTracker(workcell, self.wiring, self.camera)
        self.upstream, self.latency, self.replies, self.time = list(upstream), latency, [], 0.0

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
            line = format_picture(Picture(trigger, np.c_[seen, np.ones(len(seen))]))
            self.replies.append((self.time + self.latency(trigger), line))
        return seats

    def readings(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.time += TICK
            count = round(1000 * self.wiring.counts_per_mm * self.speed * self.time) - 9000
            yield Reading(self.time, count % 2**self.wiring.encoder_bits)

    def run(self, seconds):
        return [self.update(each) for each in self.readings(seconds)][-1]

    def close(self):
        self.link.close()
        self.camera.close()


@pytest.fixture
def bench(factory):
    with contextlib.ExitStack() as stack:

        def make(*upstream, tables=None, **options):
            made = Bench(variant(factory, **tables or {}), *upstream, **options)
            return stack.enter_context(contextlib.closing(made))

        yield make


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoder_bits": 12, "counts_per_mm": -80},
        {"exposure_ms": 15},
        {"latency": lambda trigger: 0.3},
        {"latency": lambda trigger: [0.01, 0.2, 9.0][trigger % 3]},
    ],
    ids=["plain", "wraparound", "exposure", "late", "lost and out of order"],
)
def test_several_sockets_are_carried_on_from_their_exposure(bench, options):
    line = bench(0.2, 0.32, 0.44, **options)
    first, last = line.run(0.4), line.run(0.4)
    assert list(first) == list(last) == [1, 2, 3]
    positions, velocities, yaws = map(np.array, zip(*last.values(), strict=True))
    assert positions == pytest.approx(line.truth(line.time), abs=2e-5)
    assert velocities == pytest.approx(np.tile([0, SPEED, 0], (3, 1)), abs=0.003)
    assert yaws == pytest.approx(1, abs=1e-4)


def test_a_socket_whose_picture_comes_too_late_is_skipped_once(bench, factory):
    line = bench(0.0, 0.3, -0.2, latency=lambda trigger: 0.5)
    picker, picked = Picker(line, make_zone(variant(factory))), []
    for reading in line.readings(2.0):
        picker.update(reading, 0.0)
        if picker.pick():
            picked.append(picker.seat.position[1] - MIDDLE[1])
            picker.release()
    assert picker.skipped == 1  # the third was past the zone before any picture
    assert picked == [pytest.approx(-0.054, abs=0.001)]


def test_a_socket_that_is_followed_is_kept_beyond_the_zone(bench):
    line = bench(0.0, 0.1)
    line.run(0.1)
    seats = [line.update(each._replace(following=1)) for each in line.readings(1.5)][-1]
    assert list(seats) == [1]


def test_a_standing_socket_that_was_taken_away_is_forgotten(bench):
    line = bench(0.0, speed=0.0, tables={"conveyor": None})
    assert list(line.run(0.2)) == [1]
    line.upstream.clear()
    assert not line.run(0.2)
    line.upstream.append(0.0)
    assert list(line.run(0.2)) == [2]


def test_a_camera_that_hangs_up_or_never_ends_its_line_is_a_stop(bench):
    line = bench(0.1)
    line.replies.append((0.0, b"1" * 9000))
    with pytest.raises(StopError, match="no line end"):
        line.run(0.1)
    (line := bench(0.1)).link.shutdown(socket.SHUT_WR)
    with pytest.raises(StopError, match="link to the camera"):
        line.run(0.1)


@pytest.mark.parametrize(
    "line",
    [
        b"7,1,-590.5,20,140,90",
        b" 007, 1.000, -5.905e2, +20.0, 140.0, 90.0,",
        b"7,1,-590.5,20,140,90\t",
    ],
)
def test_a_line_is_read_as_cameras_write_it(line):
    assert parse_picture(line).trigger == 7
    assert parse_picture(line).seats == pytest.approx(np.array([[-0.5905, 0.02, 0.14, np.pi / 2]]))


@pytest.mark.parametrize(
    "line",
    [
        b"7",
        b"7,1,1,2,3",
        b"7,1,1,5,2,5,3,0,4,5",
        b"7,1,nan,2,3,4",
        b"7;0",
        b"ERROR \xff",
        b"inf,0",
        b"7,-1",
    ],
)
def test_a_line_that_is_no_picture_is_a_stop(line):
    with pytest.raises(StopError, match="ID,COUNT") as caught:
        parse_picture(line)
    assert caught.value.cause == "camera"


def test_the_speed_of_a_ramping_belt_has_no_lag():
    encoder = Encoder(Installation(counts_per_mm=1e6))
    for time in np.arange(50) * TICK:
        encoder.add(time, round(1e9 * (0.1 * time + 0.5 * time**2)))
    assert encoder.speed(0.01) == pytest.approx(0.1 + time, abs=1e-6)


@pytest.mark.parametrize("direction", [[0, 1, 0], [0, -1, 0], [1, 2, 0], [-1, 0.1, 0]])
def test_a_socket_is_admitted_from_its_entry_on(factory, direction):
    zone = make_zone(variant(factory, conveyor={"direction": direction}))
    for point in MIDDLE + np.random.default_rng(0).uniform(-0.8, 0.8, (50, 3)) * [0.03, 0.06, 0]:
        entry = zone.entry(point)
        assert zone.admits(entry + 1e-6 * zone.direction)
        assert not zone.admits(entry - 1e-6 * zone.direction)
        assert zone.beyond(point) < 0 < zone.beyond(point + 0.2 * zone.direction)


def test_the_socket_farthest_downstream_is_served_first(factory):
    class Fixed:
        def update(self, reading):
            return {name: Seat([-0.59, y, 0.14], [0, 0.2, 0]) for name, y in places.items()}

    places, served = {"first": -0.14, "early": -0.3, "second": -0.22}, []
    picker = Picker(Fixed(), make_zone(variant(factory)))
    picker.update(Reading(0.0, 0), 0.0)
    while picker.pick():
        served.append(picker.seat.position[1])
    assert served == [-0.14, -0.22]
