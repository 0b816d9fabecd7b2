"""`run` through the real ur_rtde, against the simulator."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.actuator import read_log
from mjx_insert.insertion.evaluation.throughput import cell_rate
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import SLOW_SPEED
from mjx_insert.ur.tool import tool_at
from tests.support import changed, cli
from tests.ur.replay import ReplayingSimulator, replay
from tests.ur.support import RecordingSimulator, run_on, simulating

CYCLES = 20
BELT = 1 << Installation.belt_output
pytestmark = pytest.mark.slow


class Production(NamedTuple):
    """A finished run of many cycles: its simulator, the command's JSON, and the log's path."""

    robot: ReplayingSimulator
    outcome: dict
    log: Path


@pytest.fixture(scope="module")
def production(factory, tmp_path_factory):
    log = tmp_path_factory.mktemp("production") / "log.csv"
    with ReplayingSimulator(factory, seed=3) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", CYCLES, "--record", log)
        robot.wait_for(0.1)
    assert result.returncode == 0, result.stderr
    return Production(robot, outcome, log)


def test_cycles_score_as_they_do_in_evaluate(production):
    robot, outcome, _ = production
    assert [outcome[key] for key in ("cycles", "stops")] == [CYCLES, 0]
    assert outcome["loop"]["ticks"] == CYCLES * 700
    assert robot.score.figures.complete.tolist() == [True] * CYCLES
    # The mean of so few cycles scatters by a tenth, so each is compared with its own episode.
    starts = list(robot.starts())
    controller = load_controller("factory")
    expected = replay(robot.workcell, controller, starts)
    assert robot.score.figures.error_mm == pytest.approx(expected.error_mm, abs=0.02)
    assert robot.score.figures.jerk_rad_s3 == pytest.approx(expected.jerk_rad_s3, rel=0.01)
    for name in ("target_noise", "target_yaw_noise", "target_speed_noise"):
        noise = np.concatenate([getattr(disturbances, name) for _, disturbances in starts])
        assert 0.85 < noise.std(0).max() / getattr(robot.workcell.imperfections, name) < 1.25
    filtered = [
        (start, each._replace(target_noise=each.target_noise / 2)) for start, each in starts
    ]
    kinder = replay(robot.workcell, controller, filtered)
    assert robot.score.figures.error_mm != pytest.approx(kinder.error_mm, abs=0.02)
    assert not robot.history.touches.any()
    assert not robot.world.safety.failures(robot.workcell)


def test_the_rate_that_is_published_is_the_one_that_a_run_reaches(production):
    robot, outcome, _ = production
    seen = robot.history
    starts = seen.time[1:][np.diff(seen.in_cycle.astype(int)) == 1]
    assert 60 / np.diff(starts).mean() == pytest.approx(cell_rate(robot.workcell), rel=0.005)
    travel = seen.belt_speed.sum() * robot.tick
    sockets = travel / robot.workcell.belt.pitch[0]
    assert CYCLES + outcome["skipped"] == pytest.approx(sockets, rel=0.1)


def test_the_belt_runs_only_from_home_until_the_last_cycle_has_ended(production):
    seen = production.robot.history
    high = np.flatnonzero(seen.outputs & BELT)
    assert abs(seen.qpos[high[0]] - production.robot.workcell.home).max() < np.radians(0.1)
    assert not seen.belt_speed[: high[0]].any()
    assert high[-1] - np.flatnonzero(seen.in_cycle)[-1] < 3
    assert len(high) == np.ptp(high) + 1


def test_the_payload_follows_the_bottle(production):
    robot = production.robot
    seen = robot.history
    begun = np.flatnonzero(np.diff(seen.in_cycle.astype(int)) == 1)
    assert seen.payload[begun[:, None] + [0, 399, 402, 700]] == pytest.approx(
        np.tile([1.0, 1.0, 0.9, 0.9], (CYCLES, 1))
    )
    assert robot.program.payload.center == pytest.approx([0, 0, 0.06], abs=1e-4)


def test_the_arm_goes_home_slowly_and_the_program_ends_there(production):
    robot = production.robot
    seen = robot.history
    first = seen.in_cycle.argmax()
    assert abs(seen.qpos[0] - robot.workcell.home).max() > np.radians(4)
    assert abs(seen.qvel[:first]).max() < 1.05 * SLOW_SPEED
    assert abs(seen.qpos[[first - 1, -1]] - robot.workcell.home).max() < np.radians(0.2)
    assert (seen.playing[-1], robot.program.ended_by) == (False, "the client")


def test_the_gripper_opens_when_the_bottle_is_seated(production):
    seen = production.robot.history
    begun = np.diff(seen.in_cycle.astype(int)) == 1
    opened = np.diff(seen.outputs & 1) == -1
    assert (np.flatnonzero(opened) - np.flatnonzero(begun)).tolist() == [350] * CYCLES


def test_the_log_is_one_that_a_fit_reads(production):
    seen = production.robot.history
    log = read_log(production.log)
    assert np.diff(log.time) == pytest.approx(0.002)
    times = np.loadtxt(production.log, delimiter=",", skiprows=1, usecols=0)
    assert log.channels["position"] == pytest.approx(
        seen.qpos[np.searchsorted(seen.time, times - 1e-6)], abs=1e-7
    )
    assert log.channels["effort"][:, 1].std() > 1
    assert 0 < abs(log.channels["goal"] - log.channels["position"]).max() < 0.02


def test_the_two_commands_need_no_other_flag():
    with simulating("factory", "--cycles", 2, "--json") as (simulator, host):
        result = cli("run", "factory", "--robot", host, "--cycles", 2)
        score = json.loads(simulator.communicate(timeout=60)[0])
    assert (result.returncode, simulator.returncode) == (0, 0), result.stderr
    assert re.match(r"Cycles: 2. Sockets skipped: \d+. Stops: 0.", result.stdout)
    assert "Product of factory: a bottle of 62 x 38 mm, 120 mm high" in result.stderr
    assert score["line"]["peak_force_n"] == 0
    assert (score["episodes"], score["complete"]["count"], score["passed"]) == (2, 2, True)


def test_sockets_that_go_by_while_no_bottle_is_ready_are_counted(factory):
    def hand_over(robot):
        robot.digital_inputs = (robot.ticks * robot.tick > 12) << 5

    with RecordingSimulator(changed(factory, conveyor={"pitch_mm": 400}), then=hand_over) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 1, "--ready-input", 5)
    seen = robot.history
    passed = seen.belt_speed[~seen.in_cycle].sum() * robot.tick / 0.4
    assert (outcome["cycles"], outcome["skipped"]) == (1, pytest.approx(passed, abs=1.5))
    assert seen.time[seen.in_cycle][0] > 12
    assert "input 5 is low" in result.stderr
    assert robot.score.passed


def test_the_gripper_and_the_belt_can_be_on_any_output(factory):
    def wire(robot):
        robot.interlocked = not robot.rtde.digital_outputs >> 9 & 1

    wiring = "--gripper-output", 17, "--gripper-inverted", "--belt-output", 9
    with RecordingSimulator(factory, then=wire) as robot:
        run_on(robot, "factory", "--cycles", 1, *wiring)
    assert list(dict.fromkeys(robot.history.outputs)) == [0, 1 << 9, 1 << 17 | 1 << 9, 1 << 17]
    assert robot.program.script.low_unless_running == 1 << 9


def test_a_belt_that_is_not_wired_to_its_output_is_not_served(factory):
    robot = RecordingSimulator(factory)
    robot.interlocked = False
    with robot:
        _, outcome = run_on(robot)
    assert (outcome["cause"], outcome["cycles"]) == ("belt", 0)
    assert "belt_output" in outcome["message"]
    assert np.ptp(robot.history.qpos, axis=0).max() < 1e-3


@pytest.mark.parametrize("speed", [0.0, 0.06, 0.4])
def test_a_belt_that_is_out_of_range_is_waited_for(factory, speed):
    def turn(robot):
        robot.conveyor.belt.forced_speed = speed if robot.ticks * robot.tick < 11 else None

    with RecordingSimulator(factory, then=turn) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 1)
    seen = robot.history
    assert (outcome["cycles"], outcome["stops"], robot.score.passed) == (1, 0, True)
    assert seen.time[seen.in_cycle][0] > 11
    said = re.search(r"the belt runs at (\d+) mm/s", result.stderr)
    assert float(said[1]) == pytest.approx(1000 * speed, abs=20)


def test_a_restart_fills_no_socket_twice(factory):
    """On this belt, the socket that the first run filled is still in the zone."""
    slow = changed(factory, conveyor={"speed_mm_s": 101, "acceleration_mm_s2": 0, "pitch_mm": 300})

    def push_back(robot):
        if robot.program.ended_by and not (robot.conveyor.belt.speed or pushed):
            filled = [each for each in robot.conveyor.sockets if each.filled][-1]
            robot.conveyor.belt.travel -= robot.conveyor.along(filled) + 0.04
            pushed.append(filled)

    pushed = []
    with RecordingSimulator(slow, then=push_back) as robot:
        run_on(robot, "factory", "--cycles", 1)
        robot.wait_for(0.5)
        result, outcome = run_on(robot, "factory", "--cycles", 1)
    assert (len(pushed), outcome["cycles"], outcome["skipped"]) == (1, 1, 1)
    assert "may be filled" in result.stderr
    assert robot.score.figures.complete.tolist() == [True, True]
    assert not robot.world.safety.failures(robot.workcell)


def test_a_count_can_come_from_a_plc(factory):
    def write(robot):
        robot.rtde.inputs["input_int_register_30"] = (
            round(-40_000 * robot.conveyor.belt.travel) % 2**16
        )

    wiring = "--encoder", "input_int_register_30", "--counts-per-mm", -40, "--encoder-bits", 16
    with RecordingSimulator(factory, then=write) as robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1, *wiring)
    assert (outcome["cycles"], robot.score.passed, robot.program.script.decoders) == (1, True, {})


def test_an_arm_from_before_the_encoder_was_an_output_is_counted_too(factory):
    with RecordingSimulator(factory, polyscope=(5, 11)) as robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1)
    assert (outcome["cycles"], robot.score.passed) == (1, True)


def test_the_way_home_from_among_the_bottles_rises_first(factory):
    robot = RecordingSimulator(factory)
    workcell = robot.workcell
    socket = robot.conveyor.nearest(np.add(workcell.socket.position, [0, 0.15, 0]))
    seat = np.add(robot.conveyor.position(socket), [0, 0, 0.062])
    robot.jog(solve_upright_ik(workcell.arm, workcell.home, seat[None])[0])
    robot.arm.holds_bottle = False
    with robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1)
    seen = robot.history
    home = seen.outputs.argmax()
    tips = np.array([tool_at(workcell, qpos).position for qpos in seen.qpos[:home:10]])
    assert np.linalg.norm((tips - seat)[tips[:, 2] < 0.14 + 0.125, :2], axis=1).max() < 0.0005
    assert (socket.filled, outcome["cycles"], seen.touches.any()) == (True, 1, False)
