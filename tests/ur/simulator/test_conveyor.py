"""The simulated belt: its stops, its ramps and its speeds, measured from its motion alone."""

import numpy as np
import pytest

from mjx_insert import load_cell
from mjx_insert.ur.simulator.conveyor import EVEN_CYCLES, RAMP, SimulatedBelt, SimulatedConveyor
from tests.support import variant

TICK = 0.01


def speeds_of(belt, seconds, running=True, **options):
    speeds = []
    for _ in range(round(seconds / TICK)):
        belt.advance(running, **options)
        speeds.append(belt.speed)
    return np.array(speeds)


@pytest.fixture(scope="module")
def bottling():
    return load_cell("bottling")


@pytest.mark.slow
@pytest.mark.parametrize(("chance", "ramp_ms"), [(0.2, [400, 800]), (0.4, [150, 200])])
def test_a_belt_stops_and_restarts_as_often_and_as_steeply_as_its_cell_says(
    bottling, chance, ramp_ms
):
    workcell = variant(bottling, conveyor={"ripple": 0, "stop_chance": chance, "ramp_ms": ramp_ms})
    belt = SimulatedBelt(workcell, TICK, seed=0)
    speeds = speeds_of(belt, 600)[100:]
    slopes = np.diff(speeds) / TICK
    begins, ends = (np.flatnonzero(np.diff(1 * (abs(slopes) > 1e-6)) == edge) for edge in (1, -1))
    assert len(begins) * workcell.cycle_time / 600 == pytest.approx(chance, rel=0.06)
    assert belt.stops == pytest.approx(len(begins) / 2, abs=1)
    durations_ms = 1000 * TICK * (ends - begins[: len(ends)] - 1)
    assert [durations_ms.min(), durations_ms.max()] == pytest.approx(ramp_ms, abs=25)
    for begin, end in zip(begins, ends, strict=False):
        assert np.ptp(slopes[begin + 2 : end]) < 1e-6
        assert min(speeds[begin], speeds[end + 2]) == 0
        assert 0.1 <= max(speeds[begin], speeds[end + 2]) <= 0.2
    phases, _ = np.histogram(begins * TICK % workcell.cycle_time, 3, (0, workcell.cycle_time))
    assert phases.min() > len(begins) / 6


@pytest.mark.parametrize("acceleration", [0, 100])
def test_only_the_ripple_takes_a_belt_above_its_top_speed(bottling, acceleration):
    conveyor = {"speed_mm_s": [195, 200], "acceleration_mm_s2": acceleration}
    speeds = speeds_of(SimulatedBelt(variant(bottling, conveyor=conveyor), TICK, seed=0), 100)
    assert 0.2 * 1.02 < speeds.max() <= 0.2 * 1.03
    assert speeds.min() == 0


def test_a_belt_with_gentle_ramps_starts_on_them_and_stands_while_its_output_is_low(bottling):
    workcell = variant(bottling, conveyor={"ripple": 0, "ramp_ms": 2000})
    belt = SimulatedBelt(workcell, TICK, seed=0)
    assert np.diff(speeds_of(belt, 3)).max() / TICK == pytest.approx(0.2 / 2)
    coasting = speeds_of(belt, 40, running=False)
    assert np.diff(coasting).min() / TICK == pytest.approx(-RAMP)
    assert (coasting[50:].any(), belt.stops) == (False, 0)


def test_an_even_belt_changes_its_speed_only_while_the_arm_is_idle(bottling):
    belt = SimulatedBelt(variant(bottling, conveyor={"ripple": 0, "stop_chance": 0}), TICK, seed=0)
    first = speeds_of(belt, 1)[-1]
    for _ in range(2 * EVEN_CYCLES):
        belt.begin_cycle()
        assert set(speeds_of(belt, 1.7)) == {first}
    assert abs(speeds_of(belt, 1, arm_is_idle=True)[-1] - first) > 0.001


@pytest.mark.slow
def test_the_sockets_keep_coming_at_the_cells_pitch_in_bounded_memory(bottling):
    conveyor = SimulatedConveyor(variant(bottling), TICK, seed=0)
    origins = {}
    most = 0
    for _ in range(10_000):
        conveyor.advance(running=True, busy=False, has_bottle=True)
        origins |= {socket.index: socket.origin for socket in conveyor.sockets}
        most = max(most, len(conveyor.sockets))
    gaps = np.linalg.norm(np.diff(list(origins.values()), axis=0), axis=1)
    assert [gaps.min(), gaps.mean(), gaps.max()] == pytest.approx([0.09, 0.195, 0.3], abs=0.014)
    assert conveyor.along(conveyor.sockets[-1]) < conveyor.view[0]
    assert most < 16 < len(origins) / 3
