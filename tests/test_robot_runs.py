"""`run` and `commission` through the real ur_rtde, against the simulator."""

import json
import shutil
import signal
import tomllib
from importlib import resources

import numpy as np
import pytest
from conftest import changed, cli, python
from robot import Watched, free_host, run_on, simulating

import mjx_insert
from mjx_insert import InputError
from mjx_insert.actuator import read_log
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.ur import Installation, checks
from mjx_insert.ur.motions import SLOW_SPEED

CYCLES = 20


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
    assert [outcome[key] for key in ("cycles", "stops", "skipped")] == [CYCLES, 0, 0]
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


def test_the_arm_goes_home_slowly_and_the_program_ends_there(shift):
    robot, seen = shift[0], shift[0].history
    first = seen.in_cycle.argmax()
    assert abs(seen.qpos[0] - robot.workcell.home).max() > np.radians(4)
    assert abs(seen.qvel[:first]).max() < 1.05 * SLOW_SPEED
    assert abs(seen.qpos[[first - 1, -1]] - robot.workcell.home).max() < np.radians(0.2)
    assert (seen.playing[-1], robot.program.ended_by) == (False, "the client")


def test_the_gripper_opens_when_the_bottle_is_seated(shift):
    seen = shift[0].history
    begun, opened = np.diff(seen.in_cycle.astype(int)) == 1, np.diff(seen.outputs) == -1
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
    assert result.stdout.startswith("Cycles: 2. Sockets skipped: 0. Stops: 0.")
    assert (score["episodes"], score["complete"]["count"], score["passed"]) == (2, 2, True)


def test_a_simulator_serves_one_client_after_another_until_it_is_ended():
    with simulating("factory", "--json") as (simulator, host):
        codes = [cli("run", "factory", "--robot", host, "--cycles", 1).returncode for _ in range(2)]
        simulator.send_signal(signal.SIGTERM)
        score = json.loads(simulator.communicate(timeout=60)[0])
    assert (codes, score["complete"]["count"]) == ([0, 0], 2)


def test_sockets_that_go_by_while_no_bottle_is_ready_are_counted(factory):
    def hand_over(robot):
        robot.digital_inputs = 1 << 3 if robot.line.due.index >= 2 else 0

    with Watched(factory, then=hand_over) as robot:
        _, outcome = run_on(robot, "factory", "--cycles", 1, "--ready-input", 3)
    assert (outcome["cycles"], outcome["skipped"]) == (1, 2)
    assert robot.score.passed


def test_the_gripper_can_be_on_any_output_and_inverted(factory):
    with Watched(factory) as robot:
        run_on(robot, "factory", "--cycles", 1, "--gripper-output", 17, "--gripper-inverted")
    assert list(dict.fromkeys(robot.history.outputs)) == [0, 1 << 17]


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
        assert f"{name} = q_from_input_float_registers({register})" in robot.program.script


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
    assert not robot.program.script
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
        robot.rtde.slider, robot.program.payload = 1.0, 0.0
        assert_refused(robot, "payload is 0 kg", "factory", "--record", tmp_path / "log.csv")
    assert not (tmp_path / "log.csv").exists()


def test_bad_arguments_are_refused_before_any_connection(tmp_path):
    (log := tmp_path / "log.csv").write_text("kept")
    for options, words in (
        ({"record": log}, "exists already"),
        ({"cycles": 0}, "1 or more"),
        ({"robot": " "}, "no default"),
        ({}, "Cannot reach the robot"),
    ):
        with pytest.raises(InputError, match=words):
            mjx_insert.ur.run("factory", **{"robot": free_host()} | options)
    assert log.read_text() == "kept"
    assert "--robot" in cli("run", "factory").stderr
    for options in ({"gain": 50}, {"camera": "camera"}, {"counts_per_mm": 0}, {"encoder": "a,b"}):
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
    assert (out, robot.program.script) == ("interrupt\n", "")


def test_commission_finds_an_arm_with_twice_the_lag_and_keeps_the_comments(factory, tmp_path):
    source, out = tmp_path / "cell.toml", tmp_path / "measured.toml"
    shutil.copy(resources.files("mjx_insert.cell") / "example.toml", source)
    sizes = {"delay_ms": [4, 10], "target_noise_mm": 0.4, "target_speed_noise_mm_s": 4}
    sizes |= {"joint_speed_noise_deg_s": 0.6, "target_yaw_noise_deg": 0.1}
    truth = changed(
        factory, servo={"lag_ms": [50, 70]}, imperfections=sizes, camera={"dropout": 0.3}
    )
    with Watched(truth) as robot:
        result = cli("commission", source, "--robot", robot.host, "--out", out, "--json")
    assert result.returncode == 0, result.stderr
    found, seen = mjx_insert.load_cell(out), robot.history
    assert found.servo.lag_ms == pytest.approx((50, 70), abs=1.5)
    assert found.imperfections.delay_ms == pytest.approx((4, 10), abs=1)
    for key in sizes.keys() - {"delay_ms"}:
        assert getattr(found.imperfections, key) == pytest.approx(sizes[key], rel=0.12), key
    assert found.camera.dropout == pytest.approx(0.3, abs=0.05)
    home = abs(seen.qpos - robot.workcell.home).max(1)
    assert home[(home < 1e-3).argmax() :].max() < np.radians(2.1)
    assert not seen.outputs.any()

    before, after = (file.read_text().splitlines() for file in (source, out))
    assert [line.partition("#")[2] for line in after] == [line.partition("#")[2] for line in before]
    written, tables = json.loads(result.stdout)["measured"], tomllib.loads(source.read_text())
    merged = {
        name: keys | written[name] if name in written else keys for name, keys in tables.items()
    }
    assert tomllib.loads(out.read_text()) == merged


def test_commission_measures_a_cb3_and_names_a_wrong_encoder_scale(factory, tmp_path):
    text = (PRESET_FOLDER / "factory.toml").read_text().replace('"ur5e"', '"ur5"')
    (source := tmp_path / "cell.toml").write_text(text.replace("step_ms = 10", "step_ms = 16"))
    with Watched(source) as robot:
        options = source, "--robot", robot.host, "--out", tmp_path / "out.toml"
        wrong = cli("commission", *options, "--counts-per-mm", 80)
        assert "--encoder" in cli("commission", *options, "--encoder", "encoder1_raw").stderr
        assert not (tmp_path / "out.toml").exists()
        right = cli("commission", *options)
        again = cli("commission", *options)
    assert (robot.tick, wrong.returncode, right.returncode, again.returncode) == (0.008, 2, 0, 2)
    assert float(wrong.stderr.split("--counts-per-mm ")[1].split(",")[0]) == pytest.approx(
        100, abs=0.5
    )
    found = mjx_insert.load_cell(tmp_path / "out.toml")
    assert np.add(found.servo.lag_ms, found.imperfections.delay_ms) == pytest.approx(
        (27, 49), abs=3
    )
