"""The belt's speeds, acceleration, ripple and noise, from its encoder's counts."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import find_objects, label
from scipy.optimize import linprog

from mjx_insert.cell.episodes import RIPPLE_HZ
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.commissioning.measured import Findings
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.belt import STANDING, BeltMonitor
from mjx_insert.ur.tracking.encoder import NOISE_GAIN, speed_span

LEAST_TRAVEL = 0.01  # m, below which a belt has not been counted
SHORTEST_RUN = 8.0  # s between two stops of the belt, in which it can be measured
SPEED_MARGIN = 0.02  # the fraction by which a range is widened beyond the speeds that were seen
UNEVEN_MARGIN = 0.15  # the same, for an acceleration or a ripple that is raised
ONE_SPEED = 1.1  # the ratio of a range's ends up to which it states one speed

_MEAN_TIME = 1.0  # s over which the slowest ripple averages out
_SETTLING = 1.0  # s after a ramp that are left out with it
# The first three are where `BeltMonitor` looks. The longer ones tell a ramp from a ripple.
_SPANS = 0.024, 0.064, 0.248, 0.128, 0.5, 1.0  # s
_COVERED = 1.05  # a factor on the cell's acceleration and ripple. `BeltMonitor` allows more
_TRAVEL_SPARE = 0.00005  # m
_SPEED_SPARE = 0.002  # m/s
_SIGMAS = 5
_CROSSOVER = math.tau * 0.75  # rad/s: a slower change of speed is written as an acceleration

Series = Float[np.ndarray, " ticks"]


class Travel(NamedTuple):
    """How far the belt had gone at each of the robot's ticks."""

    times: Series
    metres: Series

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the travel at these times, in metres."""
        return np.interp(times, self.times, self.metres)

    def speed(self, times: np.ndarray, span: float) -> np.ndarray:
        """Return the mean speed over a span in seconds around each of these times, in m/s."""
        return (self.at(times + span / 2) - self.at(times - span / 2)) / span

    def between(self, start: float, end: float) -> "Travel":
        """Return the part from one time to another."""
        inside = (start <= self.times) & (self.times <= end)
        return Travel(self.times[inside], self.metres[inside])

    def inner_times(self, margin: float) -> Series:
        """Return the times that are at least so many seconds from both ends."""
        return self.between(self.times[0] + margin, self.times[-1] - margin).times


def wraparound_fault(travel: Travel, installation: Installation) -> str | None:
    """Return in words that the count wraps at fewer bits than was said, if it does."""
    steps = np.diff(travel.metres) * 1000 * installation.counts_per_mm
    against = -np.sign(np.sign(steps).sum()) * steps
    if against.max() < max(200, 3 * np.quantile(-against, 0.99)):
        return None
    return (
        f"The belt's count jumps back by {against.max():.0f}. If it wraps around there, give "
        f"--encoder-bits {round(math.log2(against.max()))}."
    )


def measure_belt(
    workcell: Workcell, installation: Installation, travel: Travel, found: Findings
) -> None:
    """Add to the findings what a cell must say so that `run` accepts this belt.

    `travel` rises, and covers a time in which the belt's output was high.
    """
    runs, stops = _steady_runs(travel)
    if not runs:
        found.faults.append(
            f"The belt never ran for {SHORTEST_RUN:g} s without a stop, although output "
            f"{installation.belt_output} was high. Let it run freely, and check the encoder."
        )
        return
    if stops:
        found.notes.append(
            f"The belt's own stops ({stops}) were left out. `run` waits while it stands, and "
            "breaks off a cycle in which it stops."
        )
    span = speed_span(workcell)
    noise = _travel_noise(runs, span)
    speed_noise = max(round(1000 * noise * NOISE_GAIN / span, 2), 0.05)
    found.set("imperfections", "target_speed_noise_mm_s", speed_noise)
    step = installation.count_length
    scatter = _TRAVEL_SPARE + 2 * step + _SIGMAS * math.sqrt(6) * noise
    ripple = _measure_unevenness(workcell, runs, scatter, found)
    _measure_speeds(workcell, installation, runs, ripple, found)


def _steady_runs(travel: Travel) -> tuple[list[Travel], int]:
    """Return the parts in which the belt ran, without their ramps, and how often it stopped."""
    running = travel.speed(travel.times, 0.25) > STANDING
    runs = []
    stops = 0
    for (part,) in find_objects(label(running)[0]):
        run = Travel(travel.times[part], travel.metres[part])
        stopped = run.times[-1] < travel.times[-1] - 0.25
        stops += bool(stopped and np.ptp(run.metres) > LEAST_TRAVEL)
        if np.ptp(run.times) >= SHORTEST_RUN:
            backwards = Travel(-run.times[::-1], -run.metres[::-1])
            end = -_ramp_end(backwards) if stopped else math.inf
            runs.append(run.between(_ramp_end(run), end))
    return [run for run in runs if len(run.times) and np.ptp(run.times) > 3 * max(_SPANS)], stops


def _ramp_end(run: Travel) -> float:
    """Return the time from which a belt that has started speeds up no more than it later does."""
    times = run.inner_times(_MEAN_TIME)
    speeds = run.speed(times, _MEAN_TIME)
    gains = run.speed(times + _MEAN_TIME / 2, _MEAN_TIME) - run.speed(
        times - _MEAN_TIME / 2, _MEAN_TIME
    )
    later = slice(2 * len(times) // 5, 3 * len(times) // 4)
    settled = (gains <= abs(gains[later]).max() + 0.002 * speeds) & (
        speeds >= speeds[later].min() / 2
    )
    return times[settled.argmax()] + _SETTLING


def _travel_noise(runs: list[Travel], span: float) -> float:
    """Return the standard deviation of the counted travel, in metres.

    Fifth differences leave nothing of a ramp, and hardly anything of a ripple.
    """
    samples = [run.at(np.arange(run.times[0], run.times[-1], span)) for run in runs]
    differences = np.concatenate([np.diff(each, 5) for each in samples])
    return float(np.sqrt(np.mean(differences**2)) / np.linalg.norm(np.diff(np.eye(6), 5)))


def _measure_unevenness(
    workcell: Workcell, runs: list[Travel], scatter: float, found: Findings
) -> float:
    """Raise the cell's acceleration and ripple until they cover the belt, and return the ripple.

    Over a span, a trained belt's travel has a second difference that is bounded by a sum of one
    term in each. The least pair that bounds the real belt's at all times is a linear program.
    """
    rates = math.tau * np.linspace(*RIPPLE_HZ, 9)
    rows = []
    for run in runs:
        for span in _SPANS:
            times = run.inner_times(span)
            bends = run.at(times + span) - 2 * run.at(times) + run.at(times - span)
            speeds = run.speed(times.clip(*run.inner_times(_MEAN_TIME / 2)[[0, -1]]), _MEAN_TIME)
            swing = (2 * (1 - np.cos(rates * span)) / rates).max()
            rows.append(np.c_[0 * times + span**2, swing * speeds, abs(bends) - scatter])
    terms, needed = np.hsplit(np.vstack(rows), [2])
    needed = needed[:, 0]
    given = np.array([workcell.belt.acceleration, workcell.belt.ripple])
    if (needed <= _COVERED * terms @ given).all():
        return workcell.belt.ripple
    speed = np.mean([np.ptp(run.metres) / np.ptp(run.times) for run in runs])
    unmet = needed > terms @ given
    acceleration, ripple = linprog(
        [1 / _CROSSOVER, speed],
        A_ub=-terms[unmet] / needed[unmet, None],
        b_ub=-np.ones(unmet.sum()),
        bounds=[(least, None) for least in given],
    ).x
    if acceleration > given[0] + 1e-9:
        acceleration *= 1 + UNEVEN_MARGIN
        found.set("conveyor", "acceleration_mm_s2", max(math.ceil(1000 * acceleration), 3))
    if ripple > given[1] + 1e-9:
        ripple *= 1 + UNEVEN_MARGIN
        found.set("conveyor", "ripple", math.ceil(1000 * ripple) / 1000)
    found.notes.append(
        f"The belt's speed varied more than the cell's acceleration of {1000 * given[0]:g} mm/s^2 "
        f"and ripple of {given[1]:g} allow, so the new cell allows more."
    )
    return float(ripple)


def _measure_speeds(
    workcell: Workcell,
    installation: Installation,
    runs: list[Travel],
    ripple: float,
    found: Findings,
) -> None:
    """Widen the cell's range of speeds to those seen, or replace a single speed that was wrong."""
    means = np.concatenate([run.speed(run.inner_times(_MEAN_TIME / 2), _MEAN_TIME) for run in runs])
    watched = np.concatenate([_monitored_speeds(workcell, installation, run) for run in runs])
    spare = _SPEED_SPARE + 0.02 / abs(installation.counts_per_mm)  # with one count in 50 ms
    # A mean over a fixed time keeps up to a quarter of a ripple.
    ripple = min(ripple, 0.9)
    low = min((means.min() + 0.0005) / (1 - ripple / 4), (watched.min() + spare) / (1 - ripple))
    high = max((means.max() - 0.0005) / (1 + ripple / 4), (watched.max() - spare) / (1 + ripple))
    slowest, fastest = np.linalg.norm(workcell.belt.velocities, axis=1).tolist()
    seen = f"The belt ran at {1000 * means.min():.0f} to {1000 * means.max():.0f} mm/s"
    stated = f"{1000 * slowest:g} to {1000 * fastest:g}"
    if slowest <= low and high <= fastest:
        found.notes.append(f"{seen}, within the cell's {stated}, which is kept.")
        return
    lowest = min(low, means.min()) * (1 - SPEED_MARGIN)
    highest = max(high, means.max()) * (1 + SPEED_MARGIN)
    if fastest <= ONE_SPEED * slowest and (fastest < lowest or highest < slowest):
        found.notes.append(f"{seen}, and not at the cell's {stated}, which is replaced.")
    else:
        lowest = lowest if low < slowest else slowest
        highest = highest if high > fastest else fastest
        found.notes.append(
            f"{seen}, so the cell's {stated} is widened. Narrow it if the line never runs at the "
            "other speeds."
        )
    ends = [math.floor(round(1000 * lowest, 6)), math.ceil(round(1000 * highest, 6))]
    found.set("conveyor", "speed_mm_s", [end if end >= 3 else 0 for end in ends])


def _monitored_speeds(workcell: Workcell, installation: Installation, run: Travel) -> Series:
    """Return the speeds by which `run` would judge this belt, in m/s."""
    monitor = BeltMonitor(workcell, installation)
    counts = np.rint(1000 * installation.counts_per_mm * run.metres).astype(int)
    speeds = []
    for time, count in zip(run.times.tolist(), counts.tolist(), strict=True):
        monitor.add(time, count)
        if time > run.times[0] + 0.25:
            speeds.append(monitor.speed)
    return np.array(speeds)
