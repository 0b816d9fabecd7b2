"""The bottles a minute over a shift, by a discrete-event simulation of the robot driver's rules.

The line is that of `line`. The arm begins a cycle as soon as it holds a bottle and an empty socket
is in the pick-up zone, and takes the socket that is farthest downstream. The belt runs on while the
arm passes over an empty slot or waits for a tray, so those sockets pass unfilled.
"""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell import shift
from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import MIN_SIGHTINGS, make_zone, picture_rate
from mjx_insert.insertion.evaluation.throughput import time_between_cycles
from mjx_insert.insertion.quote import line

type Cause = Literal["sockets", "stops", "tray_changes", "empty_slots"]
"""A reason for which the arm runs no cycle."""

SHIFT = 8 * 3600.0
"""The length of the simulated shift, in seconds."""

_SEED = 1_000_003  # of the shift, and unlike any that a user would give the simulator
_MOST_SOCKETS = 500_000  # a belt that would bring more in a shift is simulated for a shorter time
_BATCHES = 48  # the length of the shift over that of the windows whose rates give the scatter
_TIME_STEP = 0.1  # s between the samples from which the belt's travel is integrated


class ShiftRate(NamedTuple):
    """What a cell delivers over a shift, if every cycle is complete."""

    bottles_per_minute: float
    """The mean rate over the shift."""
    hourly_std: float
    """The standard deviation of one hour's rate, in bottles a minute."""
    arm_bottles_per_minute: float
    """The rate of an arm that never waits."""
    lost: dict[Cause, float]
    """The bottles a minute that each cause costs. Their sum is the difference of the two rates.

    "sockets" is the wait for a socket while the belt runs, and "stops" that while it stands.
    """
    sockets_per_minute: float | None
    """The mean rate at which the belt brings sockets, or None if they are stationary."""
    filled: float
    """The fraction of the sockets that get a bottle."""


class _Delay(NamedTuple):
    """The time that the arm spends between two cycles on getting a bottle, in seconds."""

    tray_changes: float
    empty_slots: float


class _Supply(NamedTuple):
    """The sockets of a shift, and the stops of the belt that brings them."""

    enter: list[float]
    """The time from which a cycle may begin with each socket, in seconds."""
    leave: list[float]
    """The time at which each socket leaves the pick-up zone, in seconds."""
    times: Float[np.ndarray, " samples"]
    """Evenly spaced times from the shift's start to its end, in seconds."""
    stood: Float[np.ndarray, " samples"]
    """The running time that stops have cost until each of `times`, in seconds."""


def shift_rate(workcell: Workcell, period: float | None = None) -> ShiftRate:
    """Return the rate of a cell with a cycle over a shift. The result is deterministic.

    Args:
        workcell: The cell.
        period: The seconds from one cycle's start to the next one's if the arm never waits, in
            place of the cell's own.
    """
    period = period or workcell.cycle_time + time_between_cycles(workcell)
    supply = _belt_supply(workcell) if workcell.belt.velocities.any() else None
    duration = float(supply.times[-1]) if supply else SHIFT
    ready, starts, delays = _serve(workcell, supply, period, duration)

    # The shift ends when the arm is ready for a cycle that it no longer begins, or else on time.
    end = max(ready[-1], duration)
    waits = np.array([ready, [*starts, end]])
    stops = np.diff(np.interp(waits, supply.times, supply.stood), axis=0).sum() if supply else 0.0
    tray_changes, empty_slots = np.sum([_Delay(0.0, 0.0), *delays], axis=0)
    seconds: dict[Cause, float] = {
        "sockets": max(np.diff(waits, axis=0).sum() - stops, 0.0),
        "stops": stops,
        "tray_changes": tray_changes,
        "empty_slots": empty_slots,
    }
    # The scatter is that of overlapping batch means, scaled to an hour.
    batch = duration / _BATCHES
    begins = np.linspace(0, duration - batch, 10 * _BATCHES)
    counts = np.searchsorted(starts, begins + batch) - np.searchsorted(starts, begins)
    rate = 60 * len(starts) / end
    sockets = 60 * len(supply.enter) / duration if supply else None
    return ShiftRate(
        bottles_per_minute=rate,
        hourly_std=float(60 * counts.std() / math.sqrt(3600 * batch)),
        arm_bottles_per_minute=60 / period,
        lost={cause: float(60 / period * time / end) for cause, time in seconds.items()},
        sockets_per_minute=sockets,
        filled=len(starts) / len(supply.enter) if supply else 1.0,
    )


def _serve(
    workcell: Workcell, supply: _Supply | None, period: float, duration: float
) -> tuple[list[float], list[float], list[_Delay]]:
    """Run cycles for `duration` seconds.

    Returns:
        The times at which the arm was ready for a cycle, those at which it began one, and the
        delay after each cycle. The first list has one more entry than the others.
    """
    ready = [0.0]
    starts: list[float] = []
    delays: list[_Delay] = []
    sockets = collections.deque(zip(supply.enter, supply.leave, strict=True) if supply else ())
    exchange = workcell.cycle_time + _exchange_time(workcell)
    for delay in itertools.islice(_bottle_delays(workcell), 1, None):
        if supply:
            while sockets and sockets[0][1] < ready[-1]:
                sockets.popleft()
            arrival = sockets.popleft()[0] if sockets else math.inf
        else:
            arrival = starts[-1] + exchange if starts else 0.0
        start = max(ready[-1], arrival)
        if start >= duration:
            break
        starts.append(start)
        delays.append(delay)
        ready.append(start + period + sum(delay))
    return ready, starts, delays


def _exchange_time(workcell: Workcell) -> float:
    """Return the seconds from a cycle's end until the next stationary socket is confirmed."""
    rate, dropout = picture_rate(workcell)
    return line.feed_time(workcell) + MIN_SIGHTINGS / (rate * (1 - dropout))


def _bottle_delays(workcell: Workcell) -> Iterator[_Delay]:
    """Yield the delay until the arm holds each bottle, from the end of the cycle before."""
    tray = workcell.tray
    if tray is None:
        yield from itertools.repeat(_Delay(0.0, 0.0))
        return
    last = len(tray.slots) - 1
    passing = [shift.empty_slot_time(workcell, slot) for slot in range(last)]
    passing.append(shift.CONFIRMATION_TIME + workcell.gripper_time)
    change = shift.tray_change_time(workcell)
    if last:
        change += tray.change_time
    else:
        # A nest is refilled while the arm is away. The arm goes home only after a failed grip.
        passing = [passing[0] + change]
        change = 0.0
    changing = 0.0
    searching = 0.0
    for slot, is_empty in zip(itertools.cycle(range(last + 1)), line.empty_slots(workcell, _SEED)):
        if is_empty:
            searching += passing[slot]
        else:
            yield _Delay(changing, searching)
            changing = 0.0
            searching = 0.0
        if slot == last:
            changing += change


def _belt_supply(workcell: Workcell) -> _Supply:
    """Return the sockets that a moving belt brings in a shift."""
    assert workcell.socket_pitch
    _, fastest = line.speed_range(workcell)
    mean_gap = sum(workcell.socket_pitch) / 2
    duration = min(SHIFT, _MOST_SOCKETS * mean_gap / fastest)
    times = np.arange(0, duration + _TIME_STEP / 2, _TIME_STEP)
    middles = times[1:] - _TIME_STEP / 2
    schedule = line.BeltSchedule(workcell, _SEED)
    factor = schedule.factor(middles)
    travel = np.r_[0, np.cumsum(schedule.setting(middles) * factor)] * _TIME_STEP
    stood = np.r_[0, np.cumsum(1 - factor)] * _TIME_STEP

    # Half as many sockets again leave room for gaps that lie partly across the belt.
    count = math.ceil(1.5 * travel[-1] / mean_gap) + 2
    enter, leave = _travel_in_zone(workcell, count)
    arrives = enter < travel[-1]
    return _Supply(
        enter=np.interp(enter[arrives], travel, times).tolist(),
        leave=np.interp(leave[arrives], travel, times).tolist(),
        times=times,
        stood=stood,
    )


def _travel_in_zone(
    workcell: Workcell, count: int
) -> tuple[Float[np.ndarray, " sockets"], Float[np.ndarray, " sockets"]]:
    """Return the belt's travel in metres at which each socket enters the zone, and leaves it."""
    zone = make_zone(workcell)
    spread = workcell.socket.spread @ abs(workcell.mount)
    seats = spread * np.random.default_rng(_SEED).uniform(-1, 1, (count, 3))
    aside = seats - np.outer(seats @ zone.direction, zone.direction)
    # A gap is measured from centre to centre, so some of it may lie across the belt.
    gaps = np.fromiter(line.socket_gaps(workcell, _SEED), float, count)
    across = np.diff(aside @ workcell.mount.T, axis=0, prepend=0)[:, :2]
    behind = np.cumsum(np.sqrt(np.maximum(gaps**2 - (across**2).sum(1), 0)))

    moving = abs(zone.direction) > 1e-9
    faces = np.sign(zone.direction) * zone.half_size
    first = ((-faces - aside)[:, moving] / zone.direction[moving]).max(1)
    last = ((faces - aside)[:, moving] / zone.direction[moving]).min(1)
    # The first socket has just come into the zone when the shift begins.
    behind -= behind[0]
    return behind + np.maximum(first, -zone.gate), behind + last
