"""Recovers the times of rows whose stamps are too coarse for their rate."""

import logging

import numpy as np
from scipy.optimize import minimize_scalar

from mjx_insert.errors import InputError

PATTERN = 3  # times that each of two steps must occur, to be rounding and no accident
JITTER = 0.15  # of a period, by which stamps may stray beyond their rounding
STRAY = 0.01  # the share of the rows that may repeat a stamp by accident

_logger = logging.getLogger(__name__)


def true_times(log: str, stamps: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The stamps, in s, or the even clock that they were rounded from. Either input may hold NaN.

    Rounding an even clock leaves steps of two lengths, one tick apart, and stamps that stay within
    a tick of a straight line. Jitter and lost rows do not, and such stamps are kept.
    """
    stamps = np.where(np.isfinite(stamps), stamps, np.nan)
    steps, moves = (
        np.diff(stamps),
        np.diff(np.where(np.isinf(positions), np.nan, positions), axis=0),
    )
    # A row that repeats its positions too was only logged twice.
    ties = int(((steps == 0) & (abs(moves) > 0).any(1)).sum())
    lengths = _steps_with_ties(steps) if ties else _steps_without_ties(steps)
    coarse = ties > max(PATTERN - 1, STRAY * len(steps))
    if lengths and not (steps < 0).any():
        short, long = lengths
        usual = steps < long + (long - short) / 4
        period = steps[usual].mean()
        stamped, even = (1.0, 1.0) if ties else _roughness(steps, moves, usual)
        times = _even_clock(stamps, usual, long - short + JITTER * period)
        # Where rows were lost at regular intervals, the motion is smoother by the stamps.
        if times is not None and stamped >= even / 2:
            _logger.info("%s: its stamps are rounded, and are put on an even clock.", log)
            return times
        coarse |= bool(even < stamped / 2 and long - short > period / 4)
    if coarse:
        tick = f"ticks every {np.median(steps[steps > 0]):.3g} s" if (steps > 0).any() else "stands"
        raise InputError(
            f"its clock is too coarse: it {tick}, and no steady rate explains the stamps of its "
            "rows. Record the time with more digits."
        )
    if ties:
        _logger.warning("%s: rows that repeat a time are left out (%d).", log, ties)
    return stamps


def _steps_with_ties(steps: np.ndarray) -> tuple[float, float] | None:
    """The two lengths of step, in s, of a clock that ticks more slowly than rows come."""
    ticks = steps[steps > 0]
    if min(len(ticks), (steps == 0).sum()) < PATTERN:
        return None
    return 0.0, ticks[ticks < 1.5 * np.quantile(ticks, 0.25)].max()


def _steps_without_ties(steps: np.ndarray) -> tuple[float, float] | None:
    """The two lengths of step, in s, if nearly all have one of two that are a tick apart."""
    # To 10 microseconds, since Unix time in a float is a fraction of a microsecond off.
    lengths, counts = np.unique(steps[steps > 0].round(5), return_counts=True)
    common = np.argsort(-counts, kind="stable")[:2]
    if len(common) < 2 or counts[common].min() < PATTERN or counts[common].sum() < 0.9 * len(steps):
        return None
    short, long = np.sort(lengths[common])
    ticks = short / (long - short)
    # A tick of under a fiftieth of the period does no harm.
    return (short, long) if 0.5 < ticks < 50 and abs(ticks - round(ticks)) < 0.05 else None


def _roughness(steps: np.ndarray, moves: np.ndarray, usual: np.ndarray) -> tuple[float, float]:
    """How much the speed jumps where the step changes: by the stamps, and by an even clock."""
    usual = usual & (steps > 0)
    period = steps[usual].mean()
    at = np.flatnonzero(usual[:-1] & usual[1:] & (abs(np.diff(steps)) > period / 100))
    stamped = moves[at + 1] / steps[at + 1, None] - moves[at] / steps[at, None]
    return np.nansum(abs(stamped)), np.nansum(abs(moves[at + 1] - moves[at])) / period


def _even_clock(stamps: np.ndarray, usual: np.ndarray, spread: float) -> np.ndarray | None:
    """Times with one period, and an offset after each gap, that span the stamps within `spread`."""
    rows, starts = np.arange(len(stamps)), np.flatnonzero(np.r_[True, ~usual])
    first = np.flatnonzero(np.isfinite(stamps))[0]
    elapsed, sizes = stamps - stamps[first], np.diff(starts, append=len(rows))
    guess = np.diff(stamps)[usual].mean()

    def bounds(drift: float) -> tuple[np.ndarray, np.ndarray]:
        errors = elapsed - (guess + drift / sizes.max()) * rows
        return np.minimum.reduceat(errors, starts), np.maximum.reduceat(errors, starts)

    drift = minimize_scalar(
        lambda drift: np.nansum(np.ptp(bounds(drift), axis=0)),
        bounds=(-4 * spread, 4 * spread),
        options={"xatol": 1e-12},
    ).x
    low, high = bounds(drift)
    times = (guess + drift / sizes.max()) * rows + np.repeat((low + high) / 2, sizes)
    # Stretches of a few rows fit any line, so they are no evidence of one.
    short = np.average(sizes, weights=sizes) < PATTERN * max(spread / guess, 2)
    if short or np.nanmax(high - low) > spread or (np.diff(times) <= 0).any():
        return None
    return stamps[first] + (times - times[first])
