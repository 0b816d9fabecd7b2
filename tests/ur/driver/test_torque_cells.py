"""`run` with a controller that sends torques, through ur_rtde against the simulator."""

import pytest

import mjx_insert
from tests.support import changed
from tests.ur.support import RecordingSimulator, assert_refused, run_on

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def torque_run(cell, tmp_path_factory):
    cycling = changed(
        cell,
        conveyor=None,
        motion={"steps": 45},
        cycle={"return_ms": 450, "release_ms": 50},
        imperfections={"delay_ms": [4, 6]},
    )
    folder = tmp_path_factory.mktemp("torque")
    mjx_insert.train(cycling, folder, updates=600, engine="fused")
    assert mjx_insert.evaluate(folder).passed
    return cycling, folder


def test_a_torque_cell_serves_standing_sockets_with_the_friction_scales_mended(torque_run):
    cycling, folder = torque_run
    with RecordingSimulator(cycling) as robot:
        result, outcome = run_on(robot, folder, "--cycles", 3)
        robot.wait_for(0.1)
    assert (outcome["cycles"], outcome["stops"]) == (3, 0), result.stderr
    assert robot.score.figures.complete.all()
    assert robot.score.figures.error_mm.mean() < 0.3
    assert robot.history.torques.sum() == 3 * 475
    for name, register in (("viscous_scaling", 6), ("coulomb_scaling", 12)):
        assert f"{name} = q_from_input_float_registers({register})" in robot.program.script.text
    assert robot.program.ended_by == "the client"  # and not a stop for torques that just ceased


@pytest.mark.parametrize("fault", ["scaling", "stale"])
def test_a_torque_cell_does_not_coast_after_a_stop(torque_run, fault):
    with RecordingSimulator(torque_run[0], fault=fault, fault_at=0.08) as robot:
        result, _ = run_on(robot, torque_run[1])
        robot.wait_for(1.0)
    seen = robot.history
    assert result.returncode == 1
    assert abs(seen.qvel).max() > 0.5
    assert abs(seen.qvel[-200:]).max() < 0.001
    assert not seen.touches.any()


@pytest.mark.parametrize("version", [(5, 25), (10, 11)])
def test_torques_are_refused_where_the_robot_would_ignore_them(torque_run, version):
    with RecordingSimulator(torque_run[0], polyscope=version) as robot:
        assert_refused(robot, "would ignore", torque_run[1])
