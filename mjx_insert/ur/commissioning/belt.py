"""The identification of the belt's speeds, acceleration, ripple and noise from its encoder."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import find_objects, label
from scipy.optimize import linprog

from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.commissioning.findings import Findings
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.belt import (
    NOISE_GAIN,
    STANDSTILL_SPEED,
    STEADINESS_SPANS,
    BeltMonitor,
    ripple_gain,
    speed_span,
)

LEAST_TRAVEL = 0.01  # m of counted travel, below which the encoder is taken to have shown no motion
SHORTEST_RUN = 8.0  # s, the shortest time between two stops in which the belt can be measured
SPEED_MARGIN = 0.02  # the fraction by which a range is widened beyond the speeds that were seen
UNEVEN_MARGIN = 0.15  # the fraction that is added to an acceleration or a ripple that is raised
ONE_SPEED = 1.1  # a range whose ends are within this ratio is treated as a single speed

_MEAN_TIME = 1.0  # s over which the slowest ripple averages out
_SETTLING = 1.0  # s after a ramp that are left out with it
# The spans beyond those of `BeltMonitor` tell a ramp from a ripple.
_SPANS = *STEADINESS_SPANS, 0.128, 0.5, 1.0  # s
# The cell's acceleration and ripple are kept if they cover the belt when multiplied by this factor.
# `BeltMonitor` allows a larger factor.
_COVERED = 1.05
_TRAVEL_MARGIN = 0.00005  # m
_SPEED_TOLERANCE = 0.002  # m/s
_SIGMAS = 5
# The frequency in rad/s below which a variation of the speed is written as an acceleration, and
# above which as a ripple.
_CROSSOVER = math.tau * 0.75

Series = Float[np.ndarray, " ticks"]
"""One value for each of the robot's ticks."""


class BeltTravel(NamedTuple):
    """The belt's travel over time."""

    times: Series
    """The time of each of the robot's ticks, in seconds."""
    metres: Series
    """The travel at each of those times, in metres."""

    def at(self, times: np.ndarray) -> np.ndarray:
        """Return the travel at these times, in metres."""
        return np.interp(times, self.times, self.metres)

    def speed(self, times: np.ndarray, span: float) -> np.ndarray:
        """Return the mean speed over a span in seconds around each of these times, in m/s."""
        return (self.at(times + span / 2) - self.at(times - span / 2)) / span

    def between(self, start: float, end: float) -> "BeltTravel":
        """Return the samples from the time `start` to the time `end`, in seconds."""
        inside = (start <= self.times) & (self.times <= end)
        return BeltTravel(self.times[inside], self.metres[inside])

    def inner_times(self, margin: float) -> Series:
        """Return the sample times that are at least `margin` seconds from both ends."""
        return self.between(self.times[0] + margin, self.times[-1] - margin).times


def wraparound_fault(travel: BeltTravel, installation: Installation) -> str | None:
    """Describe a count that wraps at fewer bits than the installation says, or return None."""
    steps = np.diff(travel.metres) * 1000 * installation.counts_per_mm
    against = -np.sign(np.sign(steps).sum()) * steps
    if against.max() < max(200, 3 * np.quantile(-against, 0.99)):
        return None
    return (
        f"The belt's count jumps back by {against.max():.0f}. If it wraps around there, set "
        f"the option encoder_bits to {round(math.log2(against.max()))}."
    )


def measure_belt(
    workcell: Workcell, installation: Installation, travel: BeltTravel, found: Findings
) -> None:
    """Add to the findings the cell's values with which `run` would accept this belt.

    `travel` must increase, and must cover a time in which the belt's output was high.
    """
    runs, stops = _steady_runs(travel)
    if not runs:
        found.faults.append(
            f"The belt never ran for {SHORTEST_RUN:g} s without a stop, although output "
            f"{installation.belt_output} was high. Let it run freely, and check the encoder."
        )
        return
    if stops:
        response = (
            "Its ramps were not measured: keep conveyor.ramp_ms as the drive is set."
            if workcell.belt.stop_chance
            else "`run` waits while it stands, and breaks off a cycle in which it stops. To go on "
            "through a stop, set conveyor.stop_chance."
        )
        found.notes.append(f"The belt's own stops ({stops}) were left out. {response}")
    span = speed_span(workcell)
    noise = _measure_travel_noise(runs, span)
    speed_noise = max(round(1000 * noise * NOISE_GAIN / span, 2), 0.05)
    found.set("imperfections", "target_speed_noise_mm_s", speed_noise)
    step = installation.count_length
    scatter = _TRAVEL_MARGIN + 2 * step + _SIGMAS * math.sqrt(6) * noise
    ripple = _measure_unevenness(workcell, runs, scatter, found)
    _measure_speeds(workcell, installation, runs, ripple, found)


def _steady_runs(travel: BeltTravel) -> tuple[list[BeltTravel], int]:
    """Return the parts in which the belt ran, without their ramps, and how often it stopped."""
    running = travel.speed(travel.times, 0.25) > STANDSTILL_SPEED
    runs = []
    stops = 0
    for (part,) in find_objects(label(running)[0]):
        run = BeltTravel(travel.times[part], travel.metres[part])
        stopped = run.times[-1] < travel.times[-1] - 0.25
        stops += bool(stopped and np.ptp(run.metres) > LEAST_TRAVEL)
        if np.ptp(run.times) >= SHORTEST_RUN:
            backwards = BeltTravel(-run.times[::-1], -run.metres[::-1])
            end = -_ramp_end(backwards) if stopped else math.inf
            runs.append(run.between(_ramp_end(run), end))
    return [run for run in runs if len(run.times) and np.ptp(run.times) > 3 * max(_SPANS)], stops


def _ramp_end(run: BeltTravel) -> float:
    """Return the time, in seconds, at which the belt's start-up ramp has ended and settled."""
    times = run.inner_times(_MEAN_TIME)
    speeds = run.speed(times, _MEAN_TIME)
    speeds_before = run.speed(times - _MEAN_TIME / 2, _MEAN_TIME)
    gains = run.speed(times + _MEAN_TIME / 2, _MEAN_TIME) - speeds_before
    later = slice(2 * len(times) // 5, 3 * len(times) // 4)
    is_even = gains <= abs(gains[later]).max() + 0.002 * speeds
    settled = is_even & (speeds >= speeds[later].min() / 2)
    return times[settled.argmax()] + _SETTLING


def _measure_travel_noise(runs: list[BeltTravel], span: float) -> float:
    """Return the standard deviation of the noise in the encoder's travel, in metres.

    Fifth differences leave nothing of a ramp, and hardly anything of a ripple.
    """
    samples = [run.at(np.arange(run.times[0], run.times[-1], span)) for run in runs]
    differences = np.concatenate([np.diff(each, 5) for each in samples])
    return float(np.sqrt(np.mean(differences**2)) / np.linalg.norm(np.diff(np.eye(6), 5)))


def _measure_unevenness(
    workcell: Workcell, runs: list[BeltTravel], scatter: float, found: Findings
) -> float:
    """Raise the cell's acceleration and ripple until they cover the belt, and return the ripple.

    The second difference of a trained belt's travel over a span is bounded by a term in the
    acceleration plus a term in the ripple. A linear program finds the least acceleration and ripple
    whose bound holds for the measured belt at all times.
    """
    rows = []
    for run in runs:
        for span in _SPANS:
            times = run.inner_times(span)
            second_differences = run.at(times + span) - 2 * run.at(times) + run.at(times - span)
            speeds = run.speed(times.clip(*run.inner_times(_MEAN_TIME / 2)[[0, -1]]), _MEAN_TIME)
            excess = abs(second_differences) - scatter
            rows.append(np.c_[np.full(len(times), span**2), ripple_gain(span) * speeds, excess])
    table = np.vstack(rows)
    terms = table[:, :-1]
    needed = table[:, -1]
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
    if acceleration > workcell.belt.acceleration + 1e-9:
        acceleration *= 1 + UNEVEN_MARGIN
        found.set("conveyor", "acceleration_mm_s2", max(math.ceil(1000 * acceleration), 3))
    if ripple > workcell.belt.ripple + 1e-9:
        ripple *= 1 + UNEVEN_MARGIN
        found.set("conveyor", "ripple", math.ceil(1000 * ripple) / 1000)
    found.notes.append(
        "The belt's speed varied more than the cell's acceleration of "
        f"{1000 * workcell.belt.acceleration:g} mm/s^2 and ripple of {workcell.belt.ripple:g} "
        "allow, so the new cell allows more."
    )
    return float(ripple)


def _measure_speeds(
    workcell: Workcell,
    installation: Installation,
    runs: list[BeltTravel],
    ripple: float,
    found: Findings,
) -> None:
    """Widen the cell's range of speeds to those seen, or replace a single speed that was wrong."""
    means = np.concatenate([run.speed(run.inner_times(_MEAN_TIME / 2), _MEAN_TIME) for run in runs])
    watched = np.concatenate([_monitored_speeds(workcell, installation, run) for run in runs])
    tolerance = _SPEED_TOLERANCE + 0.02 / abs(installation.counts_per_mm)  # with one count in 50 ms
    # A mean over a fixed time keeps up to a quarter of a ripple.
    ripple = min(ripple, 0.9)
    low = min((means.min() + 0.0005) / (1 - ripple / 4), (watched.min() + tolerance) / (1 - ripple))
    high = max(
        (means.max() - 0.0005) / (1 + ripple / 4), (watched.max() - tolerance) / (1 + ripple)
    )
    slowest, fastest = workcell.belt.speeds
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


def _monitored_speeds(workcell: Workcell, installation: Installation, run: BeltTravel) -> Series:
    """Return the speeds that the driver's `BeltMonitor` would measure on this belt, in m/s."""
    monitor = BeltMonitor(workcell, installation)
    counts = np.rint(1000 * installation.counts_per_mm * run.metres).astype(int)
    speeds = []
    for time, count in zip(run.times.tolist(), counts.tolist(), strict=True):
        monitor.add(time, count)
        if time > run.times[0] + 0.25:
            speeds.append(monitor.speed)
    return np.array(speeds)
