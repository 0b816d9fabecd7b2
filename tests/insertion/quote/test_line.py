"""The statistics of a line over a shift."""

import itertools

import numpy as np
import pytest

from mjx_insert import CellError
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.quote.line import DRIFT, BeltSchedule, empty_slots, socket_gaps
from tests.support import changed, variant

STEP = 0.01
HOUR = np.arange(0, 3600, STEP)


def spells(is_on):
    """The lengths in seconds of the whole runs of True."""
    edges = np.flatnonzero(np.diff(is_on))
    edges = edges[1:] if is_on[0] else edges
    return STEP * np.diff(edges)[::2]


def test_a_ramp_begins_in_stop_chance_of_the_cycles(bottling):
    factor = BeltSchedule(make_workcell(bottling), 3).factor(HOUR)
    ramps = spells((factor > 0) & (factor < 1))
    assert len(ramps) / (3600 / 1.7) == pytest.approx(0.2, rel=0.02)
    assert (ramps.min(), ramps.max()) == pytest.approx((0.4, 0.8), abs=0.02)


def test_the_belt_runs_and_stands_as_the_cell_states(bottling):
    workcell = variant(bottling, conveyor={"run_s": [20, 30], "stand_s": [5, 6]})
    schedule = BeltSchedule(workcell, 0)
    factor = schedule.factor(HOUR)
    runs = spells(factor == 1)
    stands = spells(factor == 0)
    for times, low, high in ((runs, 20, 30), (stands, 5, 6)):
        # Each sixteenth of the range gets a draw.
        assert (times.min(), times.max()) == pytest.approx((low, high), abs=(high - low) / 16)
        assert times.mean() == pytest.approx((low + high) / 2, rel=0.01)
    # Without an acceleration, the speed is set anew only while the belt stands.
    changes = np.diff(schedule.setting(HOUR)) != 0
    assert changes.any()
    assert factor[1:][changes].max() <= STEP / 0.4


@pytest.mark.parametrize("acceleration", [0, 30])
def test_the_speed_covers_its_range_no_faster_than_the_cell_allows(factory, acceleration):
    schedule = BeltSchedule(variant(factory, conveyor={"acceleration_mm_s2": acceleration}), 1)
    speed = schedule.speed(HOUR)
    assert 0.1 <= speed.min() < 0.12
    assert 0.28 < speed.max() <= 0.3
    assert speed.mean() == pytest.approx(0.2, rel=0.02)
    assert abs(np.diff(speed)).max() / STEP == pytest.approx(acceleration / 1000 or DRIFT)


def test_a_schedule_depends_on_its_seed_and_not_on_how_it_is_asked(bottling):
    workcell = make_workcell(bottling)
    times = HOUR[::1000]
    one_by_one = BeltSchedule(workcell, 5)
    at_once = BeltSchedule(workcell, 5).speed(times)
    assert [one_by_one.speed(time) for time in times.tolist()] == at_once.tolist()
    assert (BeltSchedule(workcell, 6).speed(times) != at_once).any()


def test_gaps_and_empty_slots_have_the_cells_statistics(bottling):
    workcell = variant(bottling, pick={"empty_chance": 0.1})
    gaps = np.fromiter(socket_gaps(workcell, 0), float, 4000)
    assert np.quantile(gaps, [0, 0.5, 1]) == pytest.approx([0.09, 0.195, 0.3], abs=0.001)
    assert sum(itertools.islice(empty_slots(workcell, 0), 4000)) == pytest.approx(400, abs=60)


def test_times_between_stops_need_a_belt_that_is_trained_to_stop(bottling):
    with pytest.raises(CellError, match="Set stop_chance"):
        changed(bottling, conveyor={"stop_chance": 0, "run_s": [20, 30]})
