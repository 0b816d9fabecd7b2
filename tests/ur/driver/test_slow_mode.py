"""Slow and hovering runs, through ur_rtde against the simulator."""

import numpy as np
import pytest

from tests.support import changed
from tests.ur.support import RecordingSimulator, run_on

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("belt", [[100, 300], [35, 45]])
def test_a_slow_run_inserts_at_250_mm_s_at_most(factory, belt):
    line = changed(factory, conveyor={"speed_mm_s": belt, "acceleration_mm_s2": 5})
    with RecordingSimulator(line) as robot:
        _, outcome = run_on(robot, "factory", "--slow", "--cycles", 1)
    seen = robot.history
    safety = robot.world.safety
    assert (outcome["cycles"], outcome["stops"]) == (1, 0)
    assert 150 < safety.peak_tool_speed_mm_s <= 250
    assert (seen.belt_speed[seen.in_cycle].max() > 0) == (belt[1] < 50)
    assert robot.score.figures.complete.all()
    assert robot.score.figures.error_mm.max() < 0.5
    assert not safety.failures(robot.workcell)


def test_a_slow_run_stays_slow_when_its_belt_speeds_up(factory):
    line = changed(factory, conveyor={"speed_mm_s": [35, 45], "acceleration_mm_s2": 5})

    def speed_up(robot):
        if robot.cycle and robot.arm.tip[2] < 0.16:
            robot.conveyor.belt.forced_speed = 0.3

    with RecordingSimulator(line, then=speed_up) as robot:
        _, outcome = run_on(robot, "factory", "--slow")
    safety = robot.world.safety
    assert (outcome["cause"], safety.peak_force_n) == ("guard", 0)
    assert safety.peak_tool_speed_mm_s <= 250


def test_a_hover_keeps_the_bottle_and_stays_above_the_socket(factory):
    def measure(robot):
        offsets.append(robot.arm.tip - robot.conveyor.seat(robot.world.served).position)

    offsets = []
    with RecordingSimulator(factory, then=measure, seed=1) as robot:
        _, outcome = run_on(robot, "factory", "--hover-mm", 20, "--cycles", 1)
    offsets = np.array(offsets)
    safety = robot.world.safety
    hovering = offsets[offsets[:, 2] < 0.051]
    assert (outcome["cycles"], robot.arm.holds_bottle, safety.peak_force_n) == (1, True, 0)
    assert offsets[:, 2].min() == pytest.approx(0.05, abs=0.001)
    assert len(hovering) * robot.tick > 2
    assert np.median(np.hypot(*hovering.T[:2])) < 0.0005
    assert safety.peak_tool_speed_mm_s <= 250
    assert abs(robot.arm.qpos - robot.workcell.home).max() < 1e-3
