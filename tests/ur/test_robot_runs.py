"""`run` through the real ur_rtde, against the simulator."""

import json
import re
import shutil
import signal

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError
from mjx_insert.actuator import read_log
from mjx_insert.insertion.evaluation.pace import cell_rate
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.robot.reach import upright_poses
from mjx_insert.ur import Installation
from mjx_insert.ur.driver import checks
from mjx_insert.ur.motions import SLOW_SPEED
from mjx_insert.ur.tool import tool_at
from tests.support import FIXTURES, changed, cli, python
from tests.ur.support import Watched, free_host, run_on, simulating

CYCLES = 20
BELT = 1 << Installation.belt_output


@pytest.fixture(scope="module")
def shift(factory, tmp_path_factory):
    log = tmp_path_factory.mktemp("shift") / "log.csv"
    with Watched(factory, seed=3) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", CYCLES, "--record", log)
        robot.go_on(0.1)
    assert result.returncode == 0, result.stderr
    return robot, outcome, log


def test_cycles_score_as_they_do_in_evaluate(shift):
    robot, outcome, _ = shift
    assert [outcome[key] for key in ("cycles", "stops")] == [CYCLES, 0]
    assert outcome["loop"]["ticks"] == CYCLES * 700
    assert robot.score.figures.complete.tolist() == [True] * CYCLES
    expected = json.loads((PRESET_FOLDER / "factory" / "evaluation.json").read_text())
    assert robot.score.figures.error_mm.mean() == pytest.approx(
        expected["error_mm"]["mean"], abs=0.06
    )
    assert robot.score.figures.jerk_rad_s3.mean() == pytest.approx(
        expected["jerk_rad_s3"]["mean"], rel=0.1
    )
    assert not robot.history.touches.any()
    assert not robot.station.tally.failures(robot.workcell)


def test_the_rate_that_is_published_is_the_one_that_a_run_reaches(shift):
    robot, outcome, _ = shift
    seen = robot.history
    starts = seen.time[1:][np.diff(seen.in_cycle.astype(int)) == 1]
    assert 60 / np.diff(starts).mean() == pytest.approx(cell_rate(robot.workcell), rel=0.005)
    travel = seen.belt_speed.sum() * robot.tick
    sockets = travel / robot.workcell.belt.pitch[0]
    assert CYCLES + outcome["skipped"] == pytest.approx(sockets, rel=0.1)


def test_the_belt_runs_only_from_home_until_the_last_cycle_has_ended(shift):
    seen = shift[0].history
    high = np.flatnonzero(seen.outputs & BELT)
    assert abs(seen.qpos[high[0]] - shift[0].workcell.home).max() < np.radians(0.1)
    assert not seen.belt_speed[: high[0]].any()
    assert high[-1] - np.flatnonzero(seen.in_cycle)[-1] < 3
    assert len(high) == np.ptp(high) + 1


def test_the_payload_follows_the_bottle(shift):
    robot, seen = shift[0], shift[0].history
    begun = np.flatnonzero(np.diff(seen.in_cycle.astype(int)) == 1)
    assert seen.payload[begun[:, None] + [0, 399, 402, 700]] == pytest.approx(
        np.tile([1.0, 1.0, 0.9, 0.9], (CYCLES, 1))
    )
    assert robot.program.payload.center == pytest.approx([0, 0, 0.06], abs=1e-4)


def test_the_arm_goes_home_slowly_and_the_program_ends_there(shift):
    robot, seen = shift[0], shift[0].history
    first = seen.in_cycle.argmax()
    assert abs(seen.qpos[0] - robot.workcell.home).max() > np.radians(4)
    assert abs(seen.qvel[:first]).max() < 1.05 * SLOW_SPEED
    assert abs(seen.qpos[[first - 1, -1]] - robot.workcell.home).max() < np.radians(0.2)
    assert (seen.playing[-1], robot.program.ended_by) == (False, "the client")


def test_the_gripper_opens_when_the_bottle_is_seated(shift):
    seen = shift[0].history
    begun, opened = np.diff(seen.in_cycle.astype(int)) == 1, np.diff(seen.outputs & 1) == -1
    assert (np.flatnonzero(opened) - np.flatnonzero(begun)).tolist() == [350] * CYCLES


def test_the_log_is_one_that_a_fit_reads(shift):
    seen, log = shift[0].history, read_log(shift[2])
    assert np.diff(log.time) == pytest.approx(0.002)
    times = np.loadtxt(shift[2], delimiter=",", skiprows=1, usecols=0)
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


def test_a_simulator_serves_one_client_after_another_until_it_is_ended():
    with simulating("factory", "--json") as (simulator, host):
        codes = [cli("run", "factory", "--robot", host, "--cycles", 1).returncode for _ in range(2)]
        simulator.send_signal(signal.SIGTERM)
        score = json.loads(simulator.communicate(timeout=60)[0])
    assert (codes, score["complete"]["count"]) == ([0, 0], 2)


def test_sockets_that_go_by_while_no_bottle_is_ready_are_counted(factory):
    def hand_over(robot):
        robot.digital_inputs = (robot.ticks * robot.tick > 12) << 5

    with Watched(changed(factory, conveyor={"pitch_mm": 400}), then=hand_over) as robot:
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
    with Watched(factory, then=wire) as robot:
        run_on(robot, "factory", "--cycles", 1, *wiring)
    assert list(dict.fromkeys(robot.history.outputs)) == [0, 1 << 9, 1 << 17 | 1 << 9, 1 << 17]
    assert robot.program.script.low_unless_running == 1 << 9


def test_a_belt_that_is_not_wired_to_its_output_is_not_served(factory):
    robot = Watched(factory)
    robot.interlocked = False
    with robot:
        _, outcome = run_on(robot)
    assert (outcome["cause"], outcome["cycles"]) == ("belt", 0)
    assert "--belt-output" in outcome["message"]
    assert np.ptp(robot.history.qpos, axis=0).max() < 1e-3


@pytest.mark.parametrize("speed", [0.0, 0.06, 0.4])
def test_a_belt_that_is_out_of_range_is_waited_for(factory, speed):
    def turn(robot):
        robot.line.belt.forced_speed = speed if robot.ticks * robot.tick < 11 else None

    with Watched(factory, then=turn) as robot:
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
        if robot.program.ended_by and not (robot.line.belt.speed or pushed):
            filled = [each for each in robot.line.sockets if each.filled][-1]
            robot.line.belt.travel -= robot.line.along(filled) + 0.04
            pushed.append(filled)

    pushed = []
    with Watched(slow, then=push_back) as robot:
        run_on(robot, "factory", "--cycles", 1)
        robot.go_on(0.5)
        result, outcome = run_on(robot, "factory", "--cycles", 1)
    assert (len(pushed), outcome["cycles"], outcome["skipped"]) == (1, 1, 1)
    assert "may be filled" in result.stderr
    assert robot.score.figures.complete.tolist() == [True, True]
    assert not robot.station.tally.failures(robot.workcell)


def test_a_count_can_come_from_a_plc(factory):
    def write(robot):
        robot.rtde.inputs["input_int_register_30"] = round(-40_000 * robot.line.belt.travel) % 2**16

    wiring = "--encoder", "input_int_register_30", "--counts-per-mm", -40, "--encoder-bits", 16
    with Watched(factory, then=write) as robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1, *wiring)
    assert (outcome["cycles"], robot.score.passed, robot.program.script.decoders) == (1, True, {})


def test_an_arm_from_before_the_encoder_was_an_output_is_counted_too(factory):
    with Watched(factory, polyscope=(5, 11)) as robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1)
    assert (outcome["cycles"], robot.score.passed) == (1, True)


def test_the_way_home_from_among_the_bottles_rises_first(factory):
    robot = Watched(factory)
    workcell = robot.workcell
    socket = robot.line.nearest(np.add(workcell.socket.position, [0, 0.15, 0]))
    seat = np.add(robot.line.position(socket), [0, 0, 0.062])
    robot.jog(upright_poses(workcell.arm, workcell.home, seat[None])[0])
    robot.arm.holds_bottle = False
    with robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1)
    seen = robot.history
    home = seen.outputs.argmax()
    tips = np.array([tool_at(workcell, qpos).position for qpos in seen.qpos[:home:10]])
    assert np.linalg.norm((tips - seat)[tips[:, 2] < 0.14 + 0.125, :2], axis=1).max() < 0.0005
    assert (socket.filled, outcome["cycles"], seen.touches.any()) == (True, 1, False)


@pytest.mark.parametrize("belt", [[100, 300], [35, 45]])
def test_a_slow_run_inserts_at_250_mm_s_at_most(factory, belt):
    line = changed(factory, conveyor={"speed_mm_s": belt, "acceleration_mm_s2": 5})
    with Watched(line) as robot:
        _, outcome = run_on(robot, "factory", "--slow", "--cycles", 1)
    seen, tally = robot.history, robot.station.tally
    assert (outcome["cycles"], outcome["stops"]) == (1, 0)
    assert 150 < tally.peak_tool_speed_mm_s <= 250
    assert (seen.belt_speed[seen.in_cycle].max() > 0) == (belt[1] < 50)
    assert robot.score.figures.complete.all()
    assert robot.score.figures.error_mm.max() < 0.5
    assert not tally.failures(robot.workcell)


def test_a_slow_run_stays_slow_when_its_belt_speeds_up(factory):
    line = changed(factory, conveyor={"speed_mm_s": [35, 45], "acceleration_mm_s2": 5})

    def speed_up(robot):
        if robot.cycle and robot.arm.tip[2] < 0.16:
            robot.line.belt.forced_speed = 0.3

    with Watched(line, then=speed_up) as robot:
        _, outcome = run_on(robot, "factory", "--slow")
    tally = robot.station.tally
    assert (outcome["cause"], tally.peak_force_n) == ("guard", 0)
    assert tally.peak_tool_speed_mm_s <= 250


def test_a_hover_keeps_the_bottle_and_stays_above_the_socket(factory):
    def measure(robot):
        offsets.append(robot.arm.tip - robot.line.seat(robot.station.served).position)

    offsets = []
    with Watched(factory, then=measure, seed=1) as robot:
        _, outcome = run_on(robot, "factory", "--hover-mm", 20, "--cycles", 1)
    offsets, tally = np.array(offsets), robot.station.tally
    hovering = offsets[offsets[:, 2] < 0.051]
    assert (outcome["cycles"], robot.arm.holds_bottle, tally.peak_force_n) == (1, True, 0)
    assert offsets[:, 2].min() == pytest.approx(0.05, abs=0.001)
    assert len(hovering) * robot.tick > 2
    assert np.median(np.hypot(*hovering.T[:2])) < 0.0005
    assert tally.peak_tool_speed_mm_s <= 250
    assert abs(robot.arm.qpos - robot.workcell.home).max() < 1e-3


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
    with Watched(cycling) as robot:
        result, outcome = run_on(robot, folder, "--cycles", 3)
        robot.go_on(0.1)
    assert (outcome["cycles"], outcome["stops"]) == (3, 0), result.stderr
    assert robot.score.figures.complete.all()
    assert robot.score.figures.error_mm.mean() < 0.3
    assert robot.history.torques.sum() == 3 * 475
    for name, register in (("viscous_scaling", 6), ("coulomb_scaling", 12)):
        assert f"{name} = q_from_input_float_registers({register})" in robot.program.script.text
    assert robot.program.ended_by == "the client"  # and not a stop for torques that just ceased


@pytest.mark.parametrize("fault", ["scaling", "stale"])
def test_a_torque_cell_does_not_coast_after_a_stop(torque_run, fault):
    with Watched(torque_run[0], fault=fault, fault_at=0.08) as robot:
        result, _ = run_on(robot, torque_run[1])
        robot.go_on(1.0)
    seen = robot.history
    assert result.returncode == 1
    assert abs(seen.qvel).max() > 0.5
    assert abs(seen.qvel[-200:]).max() < 0.001
    assert not seen.touches.any()


def assert_refused(robot, words, run="factory", *options):
    result, outcome = run_on(robot, run, *options)
    assert (result.returncode, outcome) == (2, None)
    assert words in result.stderr
    assert not robot.program.script.text
    assert np.ptp(robot.history.qpos, axis=0).max() < 1e-3


@pytest.mark.parametrize("version", [(5, 25), (10, 11)])
def test_torques_are_refused_where_the_robot_would_ignore_them(torque_run, version):
    with Watched(torque_run[0], polyscope=version) as robot:
        assert_refused(robot, "would ignore", torque_run[1])


def test_a_robot_that_is_not_as_the_cell_needs_it_is_not_moved(factory, tmp_path):
    with Watched(changed(factory, robot={"model": "ur10e"})) as robot:
        assert_refused(robot, "The robot is a ur10e")
    with Watched(factory, polyscope=(5, 4)) as robot:
        assert_refused(robot, "PolyScope 5.4")
    with Watched(
        changed(factory, robot={"home_deg": [35, -90, 90, -90, -90, 70]}, motion={"steps": 150})
    ) as robot:
        assert_refused(robot, "degrees from robot.home_deg")
    with Watched(factory) as robot:
        assert_refused(robot, "[cycle]", "conveyor")
        assert_refused(
            robot, "Cannot reach the camera", "factory", "--camera", f"{free_host()}:30090"
        )
        robot.rtde.slider = 0.5
        assert_refused(robot, "slider is at 50%")
        robot.rtde.slider = 1.0
        assert_refused(robot, "inputs 8 to 11", "factory", "--encoder-inputs", 0, 1)
        assert_refused(robot, "40 kHz", "factory", "--counts-per-mm", 1000)
        robot.program.payload = robot.program.payload._replace(mass=0.0)
        assert_refused(robot, "payload is 0 kg", "factory", "--record", tmp_path / "log.csv")
    assert not (tmp_path / "log.csv").exists()


def test_a_run_that_is_not_proven_moves_no_arm(factory, tmp_path):
    run = shutil.copytree(PRESET_FOLDER / "factory", tmp_path / "run")
    verdict = json.loads((file := run / "evaluation.json").read_text())
    released = shutil.copytree(FIXTURES / "release_8a7ea2c" / "factory", tmp_path / "released")
    with Watched(factory) as robot:
        file.write_text(json.dumps(verdict | {"passed": False, "failures": ["it missed"]}))
        assert_refused(robot, "its verdict is FAILED", run)
        file.write_text("{")
        assert_refused(robot, "damaged or unreadable", run)
        file.unlink()
        assert_refused(robot, "it has no verdict", run)
        file.write_text(json.dumps(verdict))
        shutil.copy(released / "controller.npz", run)
        assert_refused(robot, "belongs to other weights", run)


def test_bad_arguments_are_refused_before_any_connection(tmp_path):
    (log := tmp_path / "log.csv").write_text("kept")
    for options, words in (
        ({"record": log}, "exists already"),
        ({"cycles": 0}, "1 or more"),
        ({"hover_mm": float("nan")}, "hover_mm must be"),
        ({"robot": " "}, "no default"),
        ({}, "Cannot reach the robot"),
    ):
        with pytest.raises(InputError, match=words):
            mjx_insert.ur.run("factory", **{"robot": free_host()} | options)
    assert log.read_text() == "kept"
    assert "--robot" in cli("run", "factory").stderr
    encoders = "a,b", "output_int_register_12", "input_int_register_20"
    wrong = {"gain": 50}, {"camera": "camera"}, {"counts_per_mm": 0}, {"gripper_output": 1}
    for options in (*wrong, *({"encoder": name} for name in encoders)):
        with pytest.raises(InputError, match=next(iter(options))):
            Installation(**options)


def test_a_simulator_in_the_same_process_is_refused_and_not_waited_for(factory):
    with Watched(factory) as robot, pytest.raises(InputError, match="another process"):
        mjx_insert.ur.run("factory", robot.host)


def test_only_loopback_counts_as_no_real_arm():
    assert all(map(checks.is_loopback, ["127.0.0.1", "127.3.2.1", "localhost"]))
    assert not any(map(checks.is_loopback, ["192.0.2.1", "0.0.0.0", "127.0.0.1.example", "robot"]))


@pytest.mark.parametrize(
    ("terminal", "typed", "yes", "told"),
    [
        (False, "yes", False, "--yes"),
        (True, "y", False, "Not confirmed"),
        (True, "yes", False, "1"),
        (False, "", True, "1"),
    ],
)
def test_an_arm_away_from_loopback_moves_only_when_confirmed(factory, terminal, typed, yes, told):
    with Watched(factory) as robot:
        out = python(f"""
import io, sys, mjx_insert.ur.checks
mjx_insert.ur.checks.is_loopback = lambda host: False  # the simulator plays a real arm
sys.stdin = type("Typed", (io.StringIO,), {{"isatty": lambda _: {terminal}}})({typed!r})
try:
    print(mjx_insert.ur.run("factory", {robot.host!r}, cycles=1, yes={yes}).cycles)
except mjx_insert.InputError as error:
    print(error)
""")
    assert told in out
    assert robot.history.playing.any() == (told == "1")


def test_an_interrupt_ends_the_wait_for_a_confirmation(factory):
    with Watched(factory) as robot:
        out = python(f"""
import sys, threading, types, mjx_insert.ur.checks
mjx_insert.ur.checks.is_loopback = lambda host: False
interrupt = threading.Event()
never = lambda: interrupt.set() or threading.Event().wait()
sys.stdin = types.SimpleNamespace(isatty=lambda: True, readline=never)
print(mjx_insert.ur.run("factory", {robot.host!r}, interrupt=interrupt).stop.cause)
""")
    assert (out, robot.program.script.text) == ("interrupt\n", "")
