"""Triggers the camera, and places each of its pictures on the belt by the encoder's count."""

import itertools
import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.camera import Camera, Picture
from mjx_insert.ur.tracking.encoder import Encoder, speed_span

MAX_AGE = 1.0  # s: a later picture counts as lost


class Reading(NamedTuple):
    """What a tracker is told in each of the robot's ticks."""

    time: float
    """The time of the robot's state, in seconds on the robot's clock."""
    encoder: int
    """The belt's raw count at that time."""
    following: Hashable | None = None
    """The socket that the arm is serving. It must stay among those returned."""
    age: float = 0.0
    """How far the robot's clock has gone on since, in seconds. It is 0 unless the loop is late."""


class Exposure(NamedTuple):
    """A picture, with the time and the belt's travel at which it was taken."""

    trigger: int
    time: float
    """The time on the robot's clock, in seconds."""
    travel: float
    """The belt's travel in metres."""
    seats: Float[np.ndarray, "sockets 4"]
    """Each seat's place in metres, in the base frame, and then its yaw in radians."""


def picture_rate(workcell: Workcell) -> tuple[float, float]:
    """Return how many pictures are asked for in a second, and the fraction of them that is lost."""
    rate, dropout = workcell.camera or (math.inf, 0.0)
    return min(rate, 1 / workcell.control_step), dropout


class Feed:
    """The pictures of a camera, at the cell's rate and in order. It judges none of them."""

    def __init__(self, workcell: Workcell, installation: Installation, camera: Camera) -> None:
        self._camera = camera
        self._encoder = Encoder(installation)
        self._exposure_delay = installation.exposure_ms / 1000
        self._span = speed_span(workcell)
        rate, dropout = picture_rate(workcell)
        self._period = 1 / rate
        self._patience = max(MAX_AGE, 20 / (rate * (1 - dropout)))
        self._triggers = itertools.count(1)
        self._exposed_at: dict[int, float] = {}
        self._due = -math.inf
        self._heard = math.inf
        self.travel = 0.0
        """The belt's travel at the last reading, in metres."""

    @property
    def speed(self) -> float:
        """The belt's speed at the last reading, in m/s."""
        return self._encoder.speed(self._span)

    def update(self, reading: Reading) -> list[Exposure]:
        """Return the pictures that have come in, and trigger the next one if it is due.

        Raises:
            StopError: if the camera is silent, hangs up, or sends a line that is no picture.
        """
        self.travel = self._encoder.add(reading.time, reading.encoder)
        placed = [self._place(picture, reading.time) for picture in self._camera.pictures()]
        self._heard = min(self._heard, reading.time)
        if reading.time - self._heard > self._patience:
            raise StopError("camera", f"the camera sent no picture for {self._patience:.1f} s")
        if reading.time >= self._due - 1e-6:
            number = next(self._triggers)
            self._camera.trigger(number)
            self._exposed_at[number] = reading.time + reading.age + self._exposure_delay
            self._due = max(self._due, reading.time - self._period) + self._period
        return [exposure for exposure in placed if exposure]

    def _place(self, picture: Picture, now: float) -> Exposure | None:
        """Return None for a picture that is too late, or older than one that has been used."""
        time = self._exposed_at.get(picture.trigger, -math.inf)
        if now - time > MAX_AGE:
            return None
        self._exposed_at = {
            trigger: at for trigger, at in self._exposed_at.items() if trigger > picture.trigger
        }
        self._heard = now
        return Exposure(picture.trigger, time, self._encoder.travel_at(time), picture.seats)
