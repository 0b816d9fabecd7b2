"""Recovery of the sample times of a log whose timestamps are too coarse for its rate.

Rounding a uniform clock to a coarse resolution (a tick) leaves intervals of two lengths, one tick
apart, and timestamps that stay within a tick of a straight line. Jitter and lost rows do not leave
that pattern, and their timestamps are kept unchanged.
"""

import logging
from typing import NamedTuple

import numpy as np

from mjx_insert.errors import InputError

MIN_OCCURRENCES = 3
"""Number of times that each of two interval lengths must occur to count as evidence of rounding."""
MAX_JITTER = 0.15
"""Fraction of a period by which timestamps may stray beyond their rounding."""
MAX_TIE_FRACTION = 0.01
"""Fraction of the rows that may repeat a timestamp by accident."""

_logger = logging.getLogger(__name__)


class _Rounding(NamedTuple):
    """The two intervals between rows that a rounded clock shows, in s."""

    short: float
    long: float

    @property
    def tick(self) -> float:
        """Resolution of the clock, in s."""
        return self.long - self.short


def recover_sample_times(log_name: str, stamps: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the uniform clock that the timestamps were rounded from, or else the timestamps.

    Args:
        log_name: Name of the log, for warnings.
        stamps: Timestamp of each row, in s. A missing one is NaN.
        positions: Joint positions of each row, in rad. A missing one is NaN.

    Returns:
        The time of each row, in s.

    Raises:
        InputError: If the timestamps are too coarse, and no steady rate explains them.
    """
    stamps = np.where(np.isfinite(stamps), stamps, np.nan)
    intervals = np.diff(stamps)
    displacements = np.diff(np.where(np.isinf(positions), np.nan, positions), axis=0)
    # A tie is a repeated timestamp with new positions. A row that repeats both is only a duplicate.
    ties = int(((intervals == 0) & (abs(displacements) > 0).any(1)).sum())
    too_coarse = ties >= MIN_OCCURRENCES and ties > MAX_TIE_FRACTION * len(intervals)

    rounding = _rounding_with_ties(intervals) if ties else _rounding_without_ties(intervals)
    if rounding is not None and not (intervals < 0).any():
        regular = intervals < rounding.long + rounding.tick / 4
        period = intervals[regular].mean()
        times = _fit_uniform_clock(stamps, regular, rounding.tick + MAX_JITTER * period)
        if ties:
            fits_motion = True
        else:
            stamped_jumps, uniform_jumps = _velocity_jumps(intervals, displacements, regular)
            # Where rows were lost at regular intervals, the motion is smoother by the timestamps.
            fits_motion = stamped_jumps >= uniform_jumps / 2
            too_coarse = bool(uniform_jumps < stamped_jumps / 2 and rounding.tick > period / 4)
        if times is not None and fits_motion:
            _logger.info("%s: its stamps are rounded, and are put on an even clock.", log_name)
            return times

    if too_coarse:
        ticks = intervals[intervals > 0]
        behaviour = f"ticks every {np.median(ticks):.3g} s" if len(ticks) else "stands"
        raise InputError(
            f"its clock is too coarse: it {behaviour}, and no steady rate explains the stamps of "
            "its rows. Record the time with more digits."
        )
    if ties:
        _logger.warning("%s: rows that repeat a time are left out (%d).", log_name, ties)
    return stamps


def _rounding_with_ties(intervals: np.ndarray) -> _Rounding | None:
    """Return the rounding of a clock whose tick is longer than the sampling period, or None."""
    ticks = intervals[intervals > 0]
    if min(len(ticks), (intervals == 0).sum()) < MIN_OCCURRENCES:
        return None
    single_ticks = ticks[ticks < 1.5 * np.quantile(ticks, 0.25)]
    return _Rounding(0.0, single_ticks.max())


def _rounding_without_ties(intervals: np.ndarray) -> _Rounding | None:
    """Return the rounding, if nearly all intervals have one of two lengths, a tick apart."""
    # Compare to 10 microseconds, since Unix time in a float is a fraction of a microsecond off.
    lengths, counts = np.unique(intervals[intervals > 0].round(5), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:2]
    if len(commonest) < 2 or counts[commonest].min() < MIN_OCCURRENCES:
        return None
    if counts[commonest].sum() < 0.9 * len(intervals):
        return None
    rounding = _Rounding(lengths[commonest].min(), lengths[commonest].max())
    ticks = rounding.short / rounding.tick
    # A tick of under a fiftieth of the period does no harm.
    return rounding if 0.5 < ticks < 50 and abs(ticks - round(ticks)) < 0.05 else None


def _velocity_jumps(
    intervals: np.ndarray, displacements: np.ndarray, regular: np.ndarray
) -> tuple[float, float]:
    """Sum the jumps in velocity, in rad/s, at the rows where the interval changes its length.

    Returns:
        The sum if the timestamps are right, and the sum if the rows are evenly spaced.
    """
    regular = regular & (intervals > 0)
    period = intervals[regular].mean()
    changes = abs(np.diff(intervals)) > period / 100
    before = np.flatnonzero(regular[:-1] & regular[1:] & changes)
    after = before + 1
    velocity_before = displacements[before] / intervals[before, None]
    velocity_after = displacements[after] / intervals[after, None]
    stamped = np.nansum(abs(velocity_after - velocity_before))
    uniform = np.nansum(abs(displacements[after] - displacements[before])) / period
    return stamped, uniform


def _fit_uniform_clock(
    stamps: np.ndarray, regular: np.ndarray, max_spread: float
) -> np.ndarray | None:
    """Fit one period to the timestamps, and an offset to each stretch between two gaps.

    Args:
        stamps: Timestamp of each row, in s.
        regular: Whether each interval between two rows is a regular one, and not a gap.
        max_spread: Widest band around the fit, in s, that the timestamps may fill.

    Returns:
        The time of each row in s, or None if no uniform clock fits.
    """
    # Few logs get here, and SciPy's optimisers take longer to import than most logs take to read.
    from scipy.optimize import minimize_scalar

    rows = np.arange(len(stamps))
    stretch_starts = np.flatnonzero(np.r_[True, ~regular])
    stretch_sizes = np.diff(stretch_starts, append=len(rows))
    first = np.flatnonzero(np.isfinite(stamps))[0]
    elapsed = stamps - stamps[first]
    mean_interval = np.diff(stamps)[regular].mean()

    def clock(drift: float) -> np.ndarray:
        """Return uniform times that drift `drift` s from the mean rate over the longest stretch."""
        return (mean_interval + drift / stretch_sizes.max()) * rows

    def residual_range(drift: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and the highest residual of each stretch, in s."""
        residuals = elapsed - clock(drift)
        lowest = np.minimum.reduceat(residuals, stretch_starts)
        highest = np.maximum.reduceat(residuals, stretch_starts)
        return lowest, highest

    drift = minimize_scalar(
        lambda drift: np.nansum(np.ptp(residual_range(drift), axis=0)),
        bounds=(-4 * max_spread, 4 * max_spread),
        options={"xatol": 1e-12},
    ).x
    lowest, highest = residual_range(drift)
    times = clock(drift) + np.repeat((lowest + highest) / 2, stretch_sizes)
    # Stretches of a few rows fit any line, so they are no evidence of one.
    typical_size = np.average(stretch_sizes, weights=stretch_sizes)
    too_short = typical_size < MIN_OCCURRENCES * max(max_spread / mean_interval, 2)
    if too_short or np.nanmax(highest - lowest) > max_spread or (np.diff(times) <= 0).any():
        return None
    return stamps[first] + (times - times[first])
