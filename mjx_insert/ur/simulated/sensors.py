"""The line's camera and encoder, with the noise that the cell states."""

import collections
import re

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.camera import Picture, format_picture
from mjx_insert.ur.encoder import NOISE_GAIN, speed_span
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulated.line import Line
from mjx_insert.ur.simulated.ports import Client
from mjx_insert.ur.stream import Joints
from mjx_insert.ur.tracker import picture_rate

PROCESSING = 0.016  # s from an exposure to its line
_COUNTS = 1000 * Installation.counts_per_mm  # in a metre
_FIRST_COUNT = 2**31 - 30_000  # so that every run meets the wraparound


class Sensors:
    """The camera exposes as soon as it is triggered."""

    def __init__(self, workcell: Workcell, line: Line, seed: int) -> None:
        self._workcell, self._line, self._sizes = workcell, line, workcell.imperfections
        # A stream each, so that the time at which a client connects changes no picture.
        self._random, self._pictures = np.random.default_rng([seed, 3]).spawn(2)
        self._jitter = self._sizes.target_speed_noise * speed_span(workcell) / NOISE_GAIN
        self._replies = collections.deque[tuple[float, Client, bytes]]()
        self._time, self.blind = 0.0, False

    def count(self) -> int:
        """The belt's encoder, as a signed 32-bit number."""
        travel = self._line.travel + self._jitter * self._random.normal() * self._line.running
        return (_FIRST_COUNT + round(_COUNTS * travel) + 2**31) % 2**32 - 2**31

    def speeds(self, qvel: Joints) -> Joints:
        """The joints' speeds, as measured."""
        return qvel + self._sizes.joint_speed_noise * self._random.normal(size=len(qvel))

    def expose(self, client: Client) -> None:
        """Handles the camera's port."""
        for line in client.take_lines():
            trigger = re.fullmatch(r"T,(\d{1,18})", line)
            lost = self.blind or self._pictures.random() < picture_rate(self._workcell)[1]
            if trigger and not lost:
                reply = format_picture(Picture(int(trigger[1]), self._seats()))
                self._replies.append((self._time + PROCESSING, client, reply))

    def deliver(self, time: float) -> None:
        """Sends the pictures that are ready."""
        self._time = time
        while self._replies and self._replies[0][0] <= time + 1e-9:
            _, client, reply = self._replies.popleft()
            client.send(reply)

    def _seats(self) -> np.ndarray:
        rows = [
            [*(position + socket.offset) @ self._workcell.mount, socket.episode.target_yaw or 0.0]
            for socket, position in self._line.in_view()
        ]
        noise = [self._sizes.target_noise] * 3 + [self._sizes.target_yaw_noise]
        return np.reshape(rows, (-1, 4)) + noise * self._pictures.normal(size=(len(rows), 4))
