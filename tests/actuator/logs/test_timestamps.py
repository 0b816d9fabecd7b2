"""Rounded timestamps are put on a uniform clock, and true ones are kept."""

import numpy as np
import pytest

from mjx_insert import InputError
from tests.actuator.logs.support import (
    table,
)


def stamped(stamps, time):
    """Return a CSV text of a motion that was sampled at `time` and logged with `stamps`."""
    return table(t=stamps, q=np.sin(np.outer(time, [1, 3])))


@pytest.mark.parametrize(
    ("rate", "tick"),
    [
        (125, 0.01),
        (200, 0.01),
        (500, 0.01),
        (125, 1),
        (80, 0.01),
        (60, 0.01),
        (300, 1e-3),
        (250, 1 / 64),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_a_coarse_clock_gives_the_true_rate(read, rate, tick, seed):
    random = np.random.default_rng(seed)
    rows = np.arange(1500)
    if seed % 2:
        rows[701:] += int(3 * rate * tick + 20)
    time = random.uniform() + rows / rate
    rounded = (np.round if seed < 2 else np.floor)(time / tick) * tick
    epoch = 1.7e9 if seed == 3 else 0
    log = read(stamped(epoch + rounded, time))
    steps = np.diff(log.time)
    np.testing.assert_allclose(np.delete(steps, 700), 1 / rate, rtol=2e-3)
    assert steps[700] == pytest.approx(time[701] - time[700], abs=min(tick, 2 / rate))


@pytest.mark.parametrize("rate", [125, 80])
@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_clock_with_lost_rows_is_refused(read, rate, seed):
    time = np.flatnonzero(np.random.default_rng(seed).uniform(size=600) > 0.03) / rate
    with pytest.raises(InputError, match=r"clock is too coarse: it ticks every 0\.01 s"):
        read(stamped(time.round(2), time))


@pytest.mark.parametrize("seed", range(3))
def test_true_stamps_are_kept(read, seed):
    random = np.random.default_rng(seed)
    rows = np.arange(600)
    for time in (
        np.cumsum(random.uniform(0.004, 0.006, 600)).round(3),
        np.cumsum(random.choice([0.005, 0.006], 600)),
        rows[random.uniform(size=600) > 0.1] / 100,
        rows[rows % 10 != seed] / 100,
        rows[rows != 300] / 100,
        np.repeat(rows, random.integers(1, 4, 600)) / 100,
    ):
        np.testing.assert_allclose(read(stamped(time, time)).time, np.unique(time), atol=1e-9)
