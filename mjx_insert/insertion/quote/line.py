"""The statistics of a line over a shift, from which both the quote and the simulator draw.

They say how the belt's speed wanders, when and for how long it stands, how far apart its sockets
are, and which slots of a tray are empty. None of that depends on what the arm does.

The belt's draws are stratified: each block of them covers its range evenly, in a random order.
"""

import enum
import itertools
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import evidence_time

SLOWEST = 0.02
"""The least speed that a belt is set to, in m/s. At zero it would never bring a socket."""
DRIFT = 0.001
"""The rate in m/s² at which a belt that neither stops nor accelerates crosses its speed range."""

_FEED_TIME = 1.5  # s to replace a stationary socket, without the time for the camera to notice
_STRATA = 16  # the number of draws that together cover a range
_RUN_SPREAD = 0.5  # the default running times reach this fraction of their mean to either side

type Knot = tuple[float, float]
"""A time in seconds, and a value at that time."""
type Times = float | Float[np.ndarray, " times"]


class _Stream(enum.IntEnum):
    """The random streams of one seed."""

    SPEED = 40
    RUN = 41
    STAND = 42
    RAMP = 43
    GAP = 44
    SLOT = 45


class BeltSchedule:
    """The belt's speed without its ripple, as a function of how long it has been allowed to run.

    A belt with a `stop_chance` runs, ramps down, stands and ramps up again, without end. If it has
    an acceleration, its setting heads for a new speed in every cycle time. Otherwise it restarts at
    a new speed after each stop, or drifts slowly from one end of its range to the other if it never
    stops.
    """

    def __init__(self, workcell: Workcell, seed: int) -> None:
        self._setting = _Polyline(_setting_knots(workcell, seed))
        self._factor = _Polyline(_factor_knots(workcell, seed))

    def setting(self, time: Times) -> Times:
        """Return the speed that the drive is set to at `time` seconds, in m/s."""
        return self._setting.at(time)

    def factor(self, time: Times) -> Times:
        """Return the factor on the setting at `time` seconds: 1 running, and 0 standing."""
        return self._factor.at(time)

    def speed(self, time: Times) -> Times:
        """Return the belt's speed at `time` seconds, in m/s."""
        return self.setting(time) * self.factor(time)


def speed_range(workcell: Workcell) -> tuple[float, float]:
    """Return the lowest and the highest speed that the belt is set to, in m/s."""
    slowest, fastest = workcell.belt.speeds
    return max(slowest, min(SLOWEST, fastest)), fastest


def running_times(workcell: Workcell) -> tuple[float, float] | None:
    """Return the range of the time from a restart's end to the next stop in s, or None if none.

    Unless the cell states it, the mean is such that `stop_chance` ramps begin in each cycle
    time. A default run is never shorter than a cycle, since training has one ramp in a cycle.
    """
    belt = workcell.belt
    if not belt.stop_chance:
        return None
    if belt.run:
        return belt.run
    period = 2 * workcell.cycle_time / belt.stop_chance
    mean = max(period - sum(belt.ramp) - sum(belt.stand) / 2, workcell.cycle_time)
    spread = min(_RUN_SPREAD * mean, mean - workcell.cycle_time)
    return mean - spread, mean + spread


def shift_keys(workcell: Workcell) -> dict[str, float | list[float]]:
    """Return the value of each dotted key that describes a cell's shift, stated or not."""
    keys: dict[str, float | list[float]] = {}
    if tray := workcell.tray:
        if len(tray.slots) > 1:
            keys["pick.change_s"] = tray.change_time
        keys["pick.empty_chance"] = tray.empty_chance
    if run := running_times(workcell):
        keys["conveyor.stand_s"] = list(workcell.belt.stand)
        keys["conveyor.run_s"] = [round(end, 2) for end in run]
    return keys


def socket_gaps(workcell: Workcell, seed: int) -> Iterator[float]:
    """Yield the distance from each socket's centre to the next one's in metres, without end."""
    assert workcell.socket_pitch
    return _stratified(workcell.socket_pitch, seed, _Stream.GAP)


def feed_time(workcell: Workcell) -> float:
    """Return the seconds from a cycle's end until a feeder has replaced a stationary socket."""
    return _FEED_TIME + 2 * evidence_time(workcell)


def empty_slots(workcell: Workcell, seed: int) -> Iterator[bool]:
    """Yield whether each slot of each new tray is empty, or each refill of a nest, without end."""
    assert workcell.tray
    random = np.random.default_rng([seed, _Stream.SLOT])
    while True:
        yield bool(random.random() < workcell.tray.empty_chance)


class _Polyline:
    """A piecewise linear function of time, which reads its endless knots as far as it is asked."""

    def __init__(self, knots: Iterator[Knot]) -> None:
        self._knots = knots
        self._table = np.array([next(knots)]).T

    def at(self, time: Times) -> Times:
        latest = time.max() if isinstance(time, np.ndarray) else time
        while self._table[0, -1] < latest:
            more = list(itertools.islice(self._knots, self._table.shape[1]))
            self._table = np.ascontiguousarray(np.c_[self._table, np.transpose(more)])
        return np.interp(time, self._table[0], self._table[1])


def _stratified(ends: tuple[float, float], seed: int, stream: _Stream) -> Iterator[float]:
    """Yield uniform draws between two ends, one from each stratum in every block, without end."""
    low, high = ends
    random = np.random.default_rng([seed, stream])
    while True:
        fractions = (random.permutation(_STRATA) + random.random(_STRATA)) / _STRATA
        yield from (low + (high - low) * fractions).tolist()


def _stops(workcell: Workcell, seed: int) -> Iterator[list[float]]:
    """Yield the times in s at which each stop begins, is complete, ends, and is back at speed."""
    run = running_times(workcell)
    assert run
    runs = _stratified(run, seed, _Stream.RUN)
    stands = _stratified(workcell.belt.stand, seed, _Stream.STAND)
    ramps = _stratified(workcell.belt.ramp, seed, _Stream.RAMP)
    time = 0.0
    while True:
        phases = [time + next(runs), next(ramps), next(stands), next(ramps)]
        times = list(itertools.accumulate(phases))
        yield times
        time = times[-1]


def _factor_knots(workcell: Workcell, seed: int) -> Iterator[Knot]:
    yield 0.0, 1.0
    if not workcell.belt.stop_chance:
        yield math.inf, 1.0
        return
    for times in _stops(workcell, seed):
        yield from zip(times, (1.0, 0.0, 0.0, 1.0), strict=True)


def _setting_knots(workcell: Workcell, seed: int) -> Iterator[Knot]:
    belt = workcell.belt
    slowest, fastest = speed_range(workcell)
    speeds = _stratified((slowest, fastest), seed, _Stream.SPEED)
    time = 0.0
    speed = next(speeds)
    yield time, speed
    if slowest == fastest:
        yield math.inf, speed
    elif belt.acceleration:
        largest_change = belt.acceleration * workcell.cycle_time
        for goal in speeds:
            time += workcell.cycle_time
            speed += min(max(goal - speed, -largest_change), largest_change)
            yield time, speed
    elif belt.stop_chance:
        for _, stopped, restarting, _ in _stops(workcell, seed):
            yield stopped, speed
            speed = next(speeds)
            yield restarting, speed
    else:
        for goal in itertools.cycle((fastest, slowest)):
            time += abs(goal - speed) / DRIFT
            speed = goal
            yield time, speed
