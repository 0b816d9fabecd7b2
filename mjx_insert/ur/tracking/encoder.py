"""The belt's travel and speed, from a count that wraps around."""

import bisect
import collections

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.installation import Installation

MEMORY = 1.5  # s
SPEED_WEIGHTS = 1.5, -2.0, 0.5  # of the travel now, and one and two spans ago: exact on a ramp
NOISE_GAIN = float(np.linalg.norm(SPEED_WEIGHTS))


def speed_span(workcell: Workcell) -> float:
    """The time between the counts that give a speed. A shorter one would magnify their steps."""
    return max(workcell.control_step, 0.01)


class Encoder:
    """Remembers the travel, in metres, so that a late picture can be placed on the belt."""

    def __init__(self, installation: Installation) -> None:
        self._period, self._scale = 2**installation.encoder_bits, 0.001 / installation.counts_per_mm
        self._times, self._travels = collections.deque[float](), collections.deque[float]()
        self._count = self._total = 0

    def add(self, time: float, count: int) -> float:
        """Takes in the count at a time, and returns the travel since the first."""
        if self._times:
            half = self._period // 2
            self._total += (count - self._count + half) % self._period - half
        self._count = count
        self._times.append(time)
        self._travels.append(self._total * self._scale)
        while time - self._times[0] > MEMORY:
            self._times.popleft()
            self._travels.popleft()
        return self._travels[-1]

    def travel_at(self, time: float) -> float:
        """Between the counts that are remembered, or along the nearest two."""
        if len(self._times) < 2:
            return self._travels[0]
        after = bisect.bisect(self._times, time, 1, len(self._times) - 1)
        share = (time - self._times[after - 1]) / (self._times[after] - self._times[after - 1])
        return (1 - share) * self._travels[after - 1] + share * self._travels[after]

    def speed(self, span: float) -> float:
        """At the last count, in m/s."""
        now, terms = self._times[-1], enumerate(SPEED_WEIGHTS)
        return sum(weight * self.travel_at(now - age * span) for age, weight in terms) / span
