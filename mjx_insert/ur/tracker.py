"""Where each socket is now: its last picture, carried on by the belt's encoder."""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import StopError
from mjx_insert.ur.camera import Camera, Picture
from mjx_insert.ur.encoder import Encoder, speed_span
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.zone import Point, make_zone

MAX_AGE = 1.0  # s: a later picture counts as lost
MAX_SOCKETS = 64
SCALE_ERROR = 0.01  # of the belt's travel, by which the camera and the encoder may differ
MISSES = 3  # pictures without it, after which a socket that stands still is gone


class Reading(NamedTuple):
    """What a tracker is told in each of the robot's ticks."""

    time: float
    """Of the robot's state, in seconds on the robot's clock."""
    encoder: int
    """The belt's raw count at that time."""
    following: Hashable | None = None
    """The socket that the arm is serving. It must stay among those returned."""
    age: float = 0.0
    """How far the robot's clock has gone on since, in seconds. It is 0 unless the loop is late."""


class Seat(NamedTuple):
    """A socket's seat at the time of a `Reading`, in SI units and the robot's base frame."""

    position: Point
    velocity: Point
    yaw: float = 0.0


class Tracker(Protocol):
    """What `run` needs of a tracker of your own."""

    def update(self, reading: Reading, /) -> Mapping[Hashable, Seat]:
        """The sockets, each under a key that stays its own. It must not block."""


@dataclass(frozen=True)
class Sighting:
    """One socket in one picture."""

    socket: int
    trigger: int
    travel: float
    """The belt's, at the exposure."""
    position: Point
    yaw: float


def picture_rate(workcell: Workcell) -> tuple[float, float]:
    """How many pictures are asked for in a second, and the share of them that is lost."""
    rate, dropout = workcell.camera or (math.inf, 0.0)
    return min(rate, 1 / workcell.control_step), dropout


def drift_check(workcell: Workcell) -> Callable[[Sighting], None]:
    """What raises `StopError` when a socket's pictures draw away from the encoder's travel."""
    direction, firsts = make_zone(workcell).direction, dict[int, Sighting]()
    noise = 0.0003 + 8.5 * workcell.imperfections.target_noise  # six sigmas of a difference

    def check(sighting: Sighting) -> None:
        first = firsts.setdefault(sighting.socket, sighting)
        firsts.pop(sighting.socket - MAX_SOCKETS, None)
        counted = sighting.travel - first.travel
        seen = (sighting.position - first.position) @ direction
        if abs(seen - counted) > noise + SCALE_ERROR * abs(counted):
            raise StopError(
                "camera",
                f"the camera saw a socket travel {1000 * seen:.1f} mm, and the encoder counted "
                f"{1000 * counted:.1f}. Check --encoder and --counts-per-mm with `commission`",
            )

    return check


class BeltTracker:
    """Triggers a camera at the cell's rate, and gives each socket as its last picture had it.

    It does not average, since the controller does, and was trained on pictures that are held.
    """

    def __init__(
        self,
        workcell: Workcell,
        installation: Installation,
        camera: Camera,
        on_sighting: Callable[[Sighting], object] = id,
    ) -> None:
        self._camera, self._encoder, self._on_sighting = camera, Encoder(installation), on_sighting
        self._zone, self._radius = make_zone(workcell), workcell.socket.outer_radius
        self._exposure, self._span = installation.exposure_ms / 1000, speed_span(workcell)
        rate, dropout = picture_rate(workcell)
        self._period, self._patience = 1 / rate, max(MAX_AGE, 20 / (rate * (1 - dropout)))
        self._triggers, self._names = itertools.count(1), itertools.count(1)
        self._exposures: dict[int, float] = {}
        self._sockets: dict[int, Sighting] = {}
        self._misses: dict[int, int] = {}
        self._due, self._heard = -math.inf, math.inf

    def update(self, reading: Reading, /) -> dict[Hashable, Seat]:
        """See `Tracker`. Raises `StopError` if the camera is silent, or sends no picture's line."""
        travel, direction = self._encoder.add(reading.time, reading.encoder), self._zone.direction
        for picture in self._camera.pictures():
            self._take(picture, reading)
        self._trigger(reading)
        velocity = self._encoder.speed(self._span) * direction
        return {
            name: Seat(self._carried(last, travel), velocity, last.yaw)
            for name, last in self._sockets.items()
        }

    def _trigger(self, reading: Reading) -> None:
        self._heard = min(self._heard, reading.time)
        if reading.time - self._heard > self._patience:
            raise StopError("camera", f"the camera sent no picture for {self._patience:.1f} s")
        if reading.time >= self._due - 1e-6:
            self._camera.trigger(number := next(self._triggers))
            self._exposures[number] = reading.time + reading.age + self._exposure
            self._due = max(self._due, reading.time - self._period) + self._period

    def _take(self, picture: Picture, reading: Reading) -> None:
        """A picture that is too late, or older than one that has been used, is dropped."""
        exposed = self._exposures.get(picture.trigger, -math.inf)
        if reading.time - exposed > MAX_AGE:
            return
        self._exposures = {key: at for key, at in self._exposures.items() if key > picture.trigger}
        self._heard, travel = reading.time, self._encoder.travel_at(exposed)
        self._forget(travel, reading.following)
        for position, yaw in zip(picture.seats[:, :3], picture.seats[:, 3].tolist(), strict=True):
            name = self._match(position, travel)
            if name is None and self._zone.beyond(position) > 0:
                continue
            name = name or next(self._names)
            self._sockets[name] = Sighting(name, picture.trigger, travel, position, yaw)
            self._misses[name] = 0
            self._on_sighting(self._sockets[name])
        if len(self._sockets) > MAX_SOCKETS:
            raise StopError(
                "camera",
                f"over {MAX_SOCKETS} sockets are tracked. Check the camera's frame and units, and "
                "the encoder's counts per millimetre",
            )

    def _forget(self, travel: float, following: Hashable | None) -> None:
        """By the travel at a picture, since a late one would bring a forgotten socket back."""
        for name, last in list(self._sockets.items()):
            # On a belt, a socket that leaves the camera's view is still there.
            missed = self._misses[name] >= MISSES and not self._zone.direction.any()
            passed = self._zone.beyond(self._carried(last, travel)) > self._radius
            self._misses[name] += 1
            if (missed or passed) and name != following:
                del self._sockets[name], self._misses[name]

    def _match(self, position: Point, travel: float) -> int | None:
        """Two sockets are at least two radii apart."""
        apart = {
            name: float(np.linalg.norm(self._carried(last, travel) - position))
            for name, last in self._sockets.items()
        }
        nearest = min(apart, key=apart.__getitem__, default=None)
        return nearest if nearest and apart[nearest] < self._radius else None

    def _carried(self, last: Sighting, travel: float) -> Point:
        return last.position + (travel - last.travel) * self._zone.direction
