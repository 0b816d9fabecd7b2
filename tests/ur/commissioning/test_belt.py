"""The identification of a belt from its encoder's counts."""

import numpy as np
import pytest

from mjx_insert.cell.workcell import make_workcell
from mjx_insert.ur.commissioning.belt import UNEVEN_MARGIN, BeltTravel, measure_belt
from mjx_insert.ur.commissioning.findings import Findings
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulator.conveyor import SimulatedBelt
from mjx_insert.ur.tracking.belt import BeltMonitor
from tests.support import changed, variant
from tests.ur.commissioning.support import TICK

LONG = np.arange(0, 36, TICK)


def survey_belt(cell, speeds, counts_per_mm=100):
    """Return the findings for a belt's speeds in mm/s, and whether the new cell then accepts it."""
    installation = Installation(counts_per_mm=counts_per_mm)
    jitter = np.random.default_rng(0).normal(0, 0.01, len(LONG))
    counts = np.rint((np.cumsum(speeds) * TICK + jitter) * counts_per_mm)
    found = Findings()
    travel = BeltTravel(LONG, counts / counts_per_mm / 1000)
    measure_belt(make_workcell(cell), installation, travel, found)
    monitor = BeltMonitor(variant(cell, **found.values), installation)
    accepted = []
    for time, count in zip(LONG.tolist(), counts.astype(int).tolist(), strict=True):
        monitor.add(time, count)
        accepted.append(monitor.is_in_range() and monitor.is_steady())
    return found, np.array(accepted)


def even(factory, speed):
    return changed(factory, conveyor={"speed_mm_s": speed, "acceleration_mm_s2": 0, "ripple": 0})


@pytest.mark.parametrize(
    ("stated", "written"),
    [(150, [245, 255]), ([100, 200], [100, 255]), ([270, 300], [245, 300]), ([100, 300], None)],
)
def test_a_range_of_speeds_is_widened_and_a_single_speed_is_replaced(factory, stated, written):
    found, accepted = survey_belt(even(factory, stated), np.minimum(500 * LONG, 250))
    expected = {"speed_mm_s": pytest.approx(written, abs=1)} if written else None
    assert found.values.get("conveyor") == expected
    assert "ran at 250 to 250 mm/s" in found.notes[0]
    assert accepted[LONG > 1.1].all()


@pytest.mark.parametrize(
    "speeds",
    [
        np.clip(40 * (LONG - 2), 0, 250),
        250 * (1 - np.exp(-LONG)),
        250 * (1 - np.exp(-3 * LONG) * np.cos(4 * LONG)),
        np.interp(LONG, [0, 0.5, 15, 17, 20, 22], [0, 250, 250, 0, 0, 250]),
    ],
)
def test_a_belts_ramps_and_stops_are_left_out(factory, speeds):
    found, _ = survey_belt(even(factory, [240, 260]), speeds)
    assert found.faults == []
    assert "conveyor" not in found.values


@pytest.mark.parametrize(
    ("acceleration", "ripple", "hertz", "counts_per_mm"),
    [(0, 0.08, 1.0, 100), (0, 0.08, 3.0, 100), (60, 0, 1, 100), (80, 0.05, 2.0, 5)],
)
def test_an_uneven_belt_is_written_so_that_run_accepts_it(
    factory, acceleration, ripple, hertz, counts_per_mm
):
    mean = 200 + acceleration * (abs(LONG % 4 - 2) - 1)
    speeds = np.minimum(500 * LONG, mean) * (1 + ripple * np.sin(2 * np.pi * hertz * LONG))
    found, accepted = survey_belt(even(factory, 200), speeds, counts_per_mm)
    assert accepted[LONG > 1.5].all()
    conveyor = found.values["conveyor"]
    # A ripple of 1 Hz is near to a ramp, so a little of its 100 mm/s^2 may count as acceleration.
    spare = 15 if ripple and hertz == 1 else 3
    written = conveyor.get("acceleration_mm_s2", 0)
    assert written == pytest.approx(acceleration * (1 + UNEVEN_MARGIN), rel=0.15, abs=spare)
    assert conveyor.get("ripple", 0) == pytest.approx(ripple, abs=0.015)
    ends = conveyor.get("speed_mm_s", [200, 200])
    assert ends == pytest.approx([200 - acceleration, 200 + acceleration], abs=12)


@pytest.mark.parametrize("seed", range(2))
def test_a_belt_that_does_what_its_cell_says_changes_no_key_of_it(factory, workcell, seed):
    belt = SimulatedBelt(workcell, TICK, seed)
    speeds = []
    for _ in LONG:
        belt.advance(running=True)
        speeds.append(1000 * belt.speed)
    found, _ = survey_belt(factory, np.array(speeds))
    assert found.values.keys() == {"imperfections"}


def test_a_belt_that_only_indexes_is_a_fault(factory):
    found, _ = survey_belt(factory, 200.0 * (LONG % 3 < 2))
    assert "never ran" in found.faults[0]
