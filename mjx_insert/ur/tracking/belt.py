"""The belt's travel and speed from its encoder, and checks that it moves as in training."""

import bisect
import collections
import math
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.speed_profile import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.installation import Installation

HISTORY = 1.5  # s for which counts are kept
# The weights of a backward difference of the travel now, one span ago and two spans ago. Divided by
# the span, it is the speed, which is exact at constant acceleration.
SPEED_WEIGHTS = 1.5, -2.0, 0.5
NOISE_GAIN = float(np.linalg.norm(SPEED_WEIGHTS))
"""The factor by which the difference with `SPEED_WEIGHTS` amplifies the noise of the travel."""

STANDSTILL_SPEED = 0.003  # m/s, below which the belt counts as stationary
# The spans of the second differences in `BeltMonitor.is_steady`. A short span detects a large
# acceleration early, and a long span detects a small acceleration.
STEADINESS_SPANS = 0.024, 0.064, 0.248  # s
_MEAN_SPAN = 0.048  # s between the counts that give the mean speed
_FIT_AGES = np.linspace(0, 0.032, 9)  # s, of the counts that give the speed and the acceleration
_FIT = np.linalg.pinv(np.c_[_FIT_AGES**0, -_FIT_AGES, _FIT_AGES**2 / 2])
_MARGIN = 1.1  # a factor on the cell's acceleration and ripple
_SPEED_MARGIN = 0.003  # m/s, which is less than the guard allows
_TRAVEL_MARGIN = 0.0001  # m
_SIGMAS = 6  # standard deviations of noise that `BeltMonitor.is_steady` tolerates


def speed_span(workcell: Workcell) -> float:
    """Return the time between the encoder counts from which a speed is computed, in seconds.

    A shorter time would amplify the encoder's quantization noise.
    """
    return max(workcell.control_step, 0.01)


def travel_noise(workcell: Workcell) -> float:
    """Return the standard deviation of travel, in m, that would cause the cell's speed noise."""
    return workcell.imperfections.target_speed_noise * speed_span(workcell) / NOISE_GAIN


def ripple_gain(span: float) -> float:
    """Return the largest second difference of travel over a span, per m/s of ripple, in seconds."""
    rates = math.tau * np.linspace(*RIPPLE_HZ, 9)
    return float((2 * (1 - np.cos(rates * span)) / rates).max())


class Encoder:
    """The recent history of the belt's travel, from which a camera's latency is compensated."""

    def __init__(self, installation: Installation) -> None:
        self._modulus = 2**installation.encoder_bits
        self._metres_per_count = 0.001 / installation.counts_per_mm
        self._times = collections.deque[float]()
        self._travels = collections.deque[float]()
        self._last_count = 0
        self._unwrapped_count = 0

    def add(self, time: float, count: int) -> float:
        """Record the raw count at a time in seconds, and return the travel so far in metres."""
        if self._times:
            half = self._modulus // 2
            self._unwrapped_count += (count - self._last_count + half) % self._modulus - half
        self._last_count = count
        self._times.append(time)
        self._travels.append(self._unwrapped_count * self._metres_per_count)
        while time - self._times[0] > HISTORY:
            self._times.popleft()
            self._travels.popleft()
        return self._travels[-1]

    def travel_at(self, time: float) -> float:
        """Return the travel at a time in metres, interpolated or extrapolated from the history."""
        if len(self._times) < 2:
            return self._travels[0]
        after = bisect.bisect(self._times, time, 1, len(self._times) - 1)
        fraction = (time - self._times[after - 1]) / (self._times[after] - self._times[after - 1])
        return (1 - fraction) * self._travels[after - 1] + fraction * self._travels[after]

    def speed(self, span: float) -> float:
        """Return the speed at the last count in m/s, from counts that are `span` seconds apart."""
        now = self._times[-1]
        terms = enumerate(SPEED_WEIGHTS)
        return sum(weight * self.travel_at(now - age * span) for age, weight in terms) / span


class BeltMotion(NamedTuple):
    """The belt's motion at one time."""

    travel: float
    """The travel since the first count, in metres."""
    speed: float
    """The speed in m/s."""
    acceleration: float
    """The acceleration in m/s^2."""


class BeltMonitor:
    """A check that the belt moves as in training. It reads the encoder, whatever the tracker."""

    def __init__(self, workcell: Workcell, installation: Installation) -> None:
        self._encoder = Encoder(installation)
        self._time = 0.0
        self.travel = 0.0
        """The belt's travel since the first count, in metres."""
        slowest, fastest = workcell.belt.speeds
        self.cell_speeds = 0.0 if workcell.belt.stop_chance else slowest, fastest
        """The lowest and the highest belt speed at which a cycle may begin, in m/s."""
        noise = travel_noise(workcell)
        step = installation.count_length
        # `speed` extrapolates a ramp, and so overshoots by this much just after a ramp has ended.
        overshoot = workcell.belt.stop_acceleration * _MEAN_SPAN / 3
        self._speed_margin = _SPEED_MARGIN + step / _MEAN_SPAN + overshoot
        self._ripple = workcell.belt.ripple
        scatter = _TRAVEL_MARGIN + 2 * step + _SIGMAS * math.sqrt(6) * noise
        self._limits = {
            span: scatter + _MARGIN * _largest_second_difference(workcell, span)
            for span in STEADINESS_SPANS
        }

    def add(self, time: float, count: int) -> None:
        """Record the raw count at a time in seconds."""
        self._time = time
        self.travel = self._encoder.add(time, count)

    @property
    def speed(self) -> float:
        """The belt's speed in m/s, from the last tenth of a second."""
        return self._encoder.speed(_MEAN_SPAN)

    def motion(self) -> BeltMotion:
        """Return the belt's motion now, from the parabola that fits the newest counts."""
        travels = [self._encoder.travel_at(self._time - age) for age in _FIT_AGES.tolist()]
        return BeltMotion(*(_FIT @ travels).tolist())

    def is_steady(self) -> bool:
        """Return whether the belt's recent acceleration and ripple are in the trained range."""
        travel_at = self._encoder.travel_at
        return all(
            abs(self.travel - 2 * travel_at(self._time - span) + travel_at(self._time - 2 * span))
            <= limit
            for span, limit in self._limits.items()
        )

    def is_in_range(self) -> bool:
        """Return whether the belt's speed is in the trained range, so that a cycle may begin."""
        slowest, fastest = self.cell_speeds
        low = slowest * (1 - self._ripple) - self._speed_margin
        high = fastest * (1 + self._ripple) + self._speed_margin
        return low <= self.speed <= high


def _largest_second_difference(workcell: Workcell, span: float) -> float:
    """Return the largest second difference of travel over `span` s that training covers, in m."""
    belt = workcell.belt
    _, fastest = workcell.belt.speeds
    ripple = belt.ripple * fastest * ripple_gain(span)
    acceleration = belt.acceleration + (1 + belt.ripple) * belt.stop_acceleration
    return float(acceleration * span**2 + ripple)
