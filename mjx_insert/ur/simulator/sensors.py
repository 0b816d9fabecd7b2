"""The simulated camera, encoder and joint speeds, with the cell's noise and with their faults."""

import collections
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import make_zone, picture_rate
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator import faults
from mjx_insert.ur.simulator.conveyor import SimulatedConveyor
from mjx_insert.ur.simulator.tcp import Client
from mjx_insert.ur.tool import Joints
from mjx_insert.ur.tracking.belt import travel_noise
from mjx_insert.ur.tracking.camera import Picture, SeatPoses, format_picture

PROCESSING_TIME = 0.016  # s from an exposure until the camera sends its result
_COUNTS_PER_METRE = 1000 * Installation.counts_per_mm
_FIRST_COUNT = 2**31 - 30_000  # so that every run meets the wraparound
_NOISY_SPEED = np.radians(0.5)  # rad/s, above which a joint's measured speed has its full noise
_NOISE_AT_REST = 0.05  # the fraction of that noise which a joint at rest has


class _Trigger(NamedTuple):
    """A client's request for an image, which is exposed at the time `due`, in seconds."""

    due: float
    client: Client
    number: int


class _Reply(NamedTuple):
    """An image's line of text, which is sent at the time `due`, in seconds."""

    due: float
    client: Client
    line: bytes


class SimulatedSensors:
    """The sensors that count the belt's pulses, measure the joints and answer camera triggers."""

    def __init__(self, workcell: Workcell, conveyor: SimulatedConveyor, seed: int) -> None:
        self._workcell = workcell
        self._conveyor = conveyor
        self._imperfections = workcell.imperfections
        self._zone = make_zone(workcell)
        # The camera has its own random stream, so that the time at which a client connects does not
        # change any image.
        self._random, self._camera_random = np.random.default_rng([seed, 3]).spawn(2)
        self._jitter = travel_noise(workcell)
        self._exposures = collections.deque[_Trigger]()
        self._replies = collections.deque[_Reply]()
        self._time = 0.0
        self._travel = 0.0
        self._counted = collections.defaultdict[int, float](float)
        self.fault: faults.Fault | None = None
        """The fault that is active, or None."""
        self.exposure_delay = 0.0
        """The time from a trigger until its exposure, in seconds."""
        self.distort: Callable[[SeatPoses], SeatPoses] = lambda seats: seats
        """A function that alters each image's seats, to simulate a badly calibrated camera."""

    def counts(self, signs: dict[int, int]) -> dict[int, int]:
        """Return each decoder's count, as a signed 32-bit number. Call it once in each tick.

        `signs` has 1 for each decoder that sees the pulses, or -1 if its channels are swapped.
        """
        belt = self._conveyor.belt
        moved = belt.travel - self._travel
        if self.fault == "drift":
            moved *= 1 - faults.DRIFT
        self._travel = belt.travel
        jitter = self._jitter * self._random.normal()
        if not belt.speed:
            jitter = 0.0
        counts = {}
        for decoder in (0, 1):
            sign = signs.get(decoder, 0)
            self._counted[decoder] += sign * moved
            count = _FIRST_COUNT + round(
                _COUNTS_PER_METRE * (self._counted[decoder] + sign * jitter)
            )
            counts[decoder] = (count + 2**31) % 2**32 - 2**31
        return counts

    def speeds(self, qvel: Joints) -> Joints:
        """Return the joints' speeds as measured, in rad/s. A joint at rest has hardly any noise."""
        fraction = np.minimum(np.maximum(abs(qvel) / _NOISY_SPEED, _NOISE_AT_REST), 1)
        noise = self._random.normal(0, self._imperfections.joint_speed_noise, len(qvel))
        return qvel + fraction * noise

    def trigger(self, client: Client) -> None:
        """Handle the camera's port: schedule an exposure for each trigger that is not lost."""
        for line in client.take_lines():
            trigger = re.fullmatch(r"T,(\d{1,18})", line)
            _, dropout = picture_rate(self._workcell)
            lost = self._camera_random.random() < dropout
            if trigger and not lost and self.fault != "camera":
                due = self._time + self.exposure_delay
                self._exposures.append(_Trigger(due, client, int(trigger[1])))
        self._expose()

    def deliver(self, time: float) -> None:
        """Advance to `time` in s: expose the images that are due, and send the finished results."""
        self._time = time
        self._expose()
        while self._replies and self._replies[0].due <= time + 1e-9:
            reply = self._replies.popleft()
            reply.client.send(reply.line)

    def _expose(self) -> None:
        """Expose the images that are due."""
        while self._exposures and self._exposures[0].due <= self._time + 1e-9:
            trigger = self._exposures.popleft()
            seats = self.distort(self._with_fault(self._seats()))
            line = format_picture(Picture(trigger.number, seats))
            self._replies.append(_Reply(self._time + PROCESSING_TIME, trigger.client, line))

    def _seats(self) -> SeatPoses:
        """Return the seats in view as the camera measures them, with its offset and its noise."""
        conveyor = self._conveyor
        rows = [
            [*(conveyor.position(socket) + socket.offset) @ self._workcell.mount, socket.yaw]
            for socket in conveyor.in_view()
        ]
        noise = [self._imperfections.target_noise] * 3 + [self._imperfections.target_yaw_noise]
        return np.reshape(rows, (-1, 4)) + noise * self._camera_random.normal(size=(len(rows), 4))

    def _with_fault(self, seats: SeatPoses) -> SeatPoses:
        """Return the seats with the active fault. `outlier` and `phantom` affect one image only."""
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
                position = self._zone.middle - self._zone.gate * self._zone.direction
                return np.r_[seats, [[*position, yaw]]]
        return seats
