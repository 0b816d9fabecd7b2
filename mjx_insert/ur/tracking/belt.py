"""Whether the belt moves as a controller was trained for, and where it will be a moment later."""

import math
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.episodes import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.encoder import NOISE_GAIN, Encoder, speed_span

STANDING = 0.003  # m/s, below which the belt stands
# Over the short span a hard change of speed shows early, and over the long one a soft change shows.
_SPANS = 0.024, 0.064, 0.248  # s
_MEAN_SPAN = 0.048  # s between the counts that give the mean speed
_FIT_AGES = np.linspace(0, 0.032, 9)  # s, of the counts that give the speed and the acceleration
_FIT = np.linalg.pinv(np.c_[_FIT_AGES**0, -_FIT_AGES, _FIT_AGES**2 / 2])
_SPARE = 1.1  # a factor on the cell's acceleration and ripple
_SPEED_SPARE = 0.003  # m/s, which is less than the guard allows
_TRAVEL_SPARE = 0.0001  # m
_SIGMAS = 6


class BeltMotion(NamedTuple):
    """The belt at one time, in SI units."""

    travel: float
    speed: float
    acceleration: float


class BeltMonitor:
    """Watches the belt's encoder, whatever tracks the sockets."""

    def __init__(self, workcell: Workcell, installation: Installation) -> None:
        self._encoder = Encoder(installation)
        self._time = 0.0
        self.travel = 0.0
        """The belt's travel since the first count, in metres."""
        belt = workcell.belt
        slowest, fastest = np.linalg.norm(belt.velocities, axis=1).tolist()
        self.cell_speeds = slowest, fastest
        """The cell's range of speeds, in m/s."""
        noise = workcell.imperfections.target_speed_noise * speed_span(workcell) / NOISE_GAIN
        step = installation.count_length
        self._speed_spare = _SPEED_SPARE + step / _MEAN_SPAN
        self._ripple = belt.ripple
        scatter = _TRAVEL_SPARE + 2 * step + _SIGMAS * math.sqrt(6) * noise
        self._limits = {span: scatter + _SPARE * _largest_bend(workcell, span) for span in _SPANS}

    def add(self, time: float, count: int) -> None:
        """Take in the raw count at a time in seconds."""
        self._time = time
        self.travel = self._encoder.add(time, count)

    @property
    def speed(self) -> float:
        """The belt's speed in m/s, from the last tenth of a second."""
        return self._encoder.speed(_MEAN_SPAN)

    def motion(self) -> BeltMotion:
        """Return the parabola that fits the newest counts."""
        travels = [self._encoder.travel_at(self._time - age) for age in _FIT_AGES.tolist()]
        return BeltMotion(*(_FIT @ travels).tolist())

    def is_steady(self) -> bool:
        """Return whether the speed has lately changed no faster than in training."""
        travel_at = self._encoder.travel_at
        return all(
            abs(self.travel - 2 * travel_at(self._time - span) + travel_at(self._time - 2 * span))
            <= limit
            for span, limit in self._limits.items()
        )

    def is_in_range(self) -> bool:
        """Return whether the speed is one with which a cycle may begin."""
        slowest, fastest = self.cell_speeds
        low = slowest * (1 - self._ripple) - self._speed_spare
        high = fastest * (1 + self._ripple) + self._speed_spare
        return low <= self.speed <= high


def _largest_bend(workcell: Workcell, span: float) -> float:
    """Return the largest second difference of a trained belt's travel over a span, in metres."""
    belt = workcell.belt
    rates = 2 * np.pi * np.linspace(*RIPPLE_HZ, 9)
    amplitudes = belt.ripple * np.linalg.norm(belt.velocities[1]) / rates
    ripple = (2 * amplitudes * (1 - np.cos(rates * span))).max()
    return float(belt.acceleration * span**2 + ripple)
