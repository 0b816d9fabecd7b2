"""The line's camera and encoder, with the noise that the cell states, and their faults."""

import collections
import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator import faults
from mjx_insert.ur.simulator.line import Line
from mjx_insert.ur.simulator.ports import Client
from mjx_insert.ur.stream import Joints
from mjx_insert.ur.tracking.camera import Picture, format_picture
from mjx_insert.ur.tracking.encoder import NOISE_GAIN, speed_span
from mjx_insert.ur.tracking.feed import picture_rate
from mjx_insert.ur.zone import make_zone

PROCESSING = 0.016  # s from an exposure to its line
_COUNTS = 1000 * Installation.counts_per_mm  # in a metre
_FIRST_COUNT = 2**31 - 30_000  # so that every run meets the wraparound
_NOISY_SPEED = np.radians(0.5)  # rad/s, from which a joint's speed has its whole noise
_NOISE_AT_REST = 0.05  # the fraction of that noise which a joint at rest has

Seats = Float[np.ndarray, "sockets 4"]
"""Each seat's place in metres, in the base frame, and then its yaw in radians."""


class Sensors:
    """Counts the belt's pulses, and answers the camera's triggers."""

    def __init__(self, workcell: Workcell, line: Line, seed: int) -> None:
        self._workcell = workcell
        self._line = line
        self._sizes = workcell.imperfections
        self._zone = make_zone(workcell)
        # A stream each, so that the time at which a client connects changes no picture.
        self._random, self._pictures = np.random.default_rng([seed, 3]).spawn(2)
        self._jitter = self._sizes.target_speed_noise * speed_span(workcell) / NOISE_GAIN
        self._exposures = collections.deque[tuple[float, Client, int]]()
        self._replies = collections.deque[tuple[float, Client, bytes]]()
        self._time = self._travel = 0.0
        self._counted = collections.defaultdict[int, float](float)
        self.fault: faults.Fault | None = None
        self.exposure_delay = 0.0
        """The time from a trigger until its exposure, in seconds."""
        self.distort: Callable[[Seats], Seats] = lambda seats: seats
        """Changes each picture, as a camera that is set up wrongly would."""

    def counts(self, signs: dict[int, int]) -> dict[int, int]:
        """Return each decoder's count, as a signed 32-bit number. Call it once in each tick.

        `signs` has 1 for each decoder that sees the pulses, or -1 if its channels are swapped.
        """
        belt = self._line.belt
        moved = (belt.travel - self._travel) * (1 - faults.DRIFT * (self.fault == "drift"))
        self._travel = belt.travel
        jitter = self._jitter * self._random.normal() * bool(belt.speed)
        counts = {}
        for decoder in (0, 1):
            sign = signs.get(decoder, 0)
            self._counted[decoder] += sign * moved
            count = _FIRST_COUNT + round(_COUNTS * (self._counted[decoder] + sign * jitter))
            counts[decoder] = (count + 2**31) % 2**32 - 2**31
        return counts

    def speeds(self, qvel: Joints) -> Joints:
        """Return the joints' speeds as measured, in rad/s. A joint at rest has hardly any noise."""
        fraction = np.clip(abs(qvel) / _NOISY_SPEED, _NOISE_AT_REST, 1)
        return qvel + fraction * self._sizes.joint_speed_noise * self._random.normal(size=len(qvel))

    def trigger(self, client: Client) -> None:
        """Handle the camera's port."""
        for line in client.take_lines():
            trigger = re.fullmatch(r"T,(\d{1,18})", line)
            lost = self._pictures.random() < picture_rate(self._workcell)[1]
            if trigger and not lost and self.fault != "camera":
                self._exposures.append((self._time + self.exposure_delay, client, int(trigger[1])))
        self._expose()

    def deliver(self, time: float) -> None:
        """Take the pictures that are due, and send those that are ready."""
        self._time = time
        self._expose()
        while self._replies and self._replies[0][0] <= time + 1e-9:
            _, client, reply = self._replies.popleft()
            client.send(reply)

    def _expose(self) -> None:
        while self._exposures and self._exposures[0][0] <= self._time + 1e-9:
            _, client, trigger = self._exposures.popleft()
            seats = self.distort(self._with_fault(self._seats()))
            self._replies.append(
                (self._time + PROCESSING, client, format_picture(Picture(trigger, seats)))
            )

    def _seats(self) -> Seats:
        line = self._line
        rows = [
            [*(line.position(socket) + socket.offset) @ self._workcell.mount, socket.yaw]
            for socket in line.in_view()
        ]
        noise = [self._sizes.target_noise] * 3 + [self._sizes.target_yaw_noise]
        return np.reshape(rows, (-1, 4)) + noise * self._pictures.normal(size=(len(rows), 4))

    def _with_fault(self, seats: Seats) -> Seats:
        sideways = np.r_[self._workcell.belt.axes[:, 1] @ self._workcell.mount, 0]
        match self.fault:
            case "metres":
                return seats * [0.001, 0.001, 0.001, 1]
            case "double":
                return np.r_[seats, seats + faults.DOUBLE * sideways]
            case "outlier":
                self.fault = None
                return seats + faults.OUTLIER * sideways
            case "phantom":
                self.fault = None
                yaw = np.mean(self._workcell.socket.yaw or 0)
                return np.r_[
                    seats, [[*self._zone.middle - self._zone.gate * self._zone.direction, yaw]]
                ]
        return seats
