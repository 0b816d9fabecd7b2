"""The refusals of `run`, which all come before the arm moves."""

import json
import shutil

import pytest

import mjx_insert
from mjx_insert import InputError
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.ur.driver import checks
from tests.support import FIXTURES, changed, cli, python
from tests.ur.support import RecordingSimulator, assert_refused, free_host


@pytest.mark.slow
def test_a_robot_that_is_not_as_the_cell_needs_it_is_not_moved(factory, tmp_path):
    with RecordingSimulator(changed(factory, robot={"model": "ur10e"})) as robot:
        assert_refused(robot, "The robot is a ur10e")
    with RecordingSimulator(factory, polyscope=(5, 4)) as robot:
        assert_refused(robot, "PolyScope 5.4")
    with RecordingSimulator(
        changed(factory, robot={"home_deg": [35, -90, 90, -90, -90, 70]}, motion={"steps": 150})
    ) as robot:
        assert_refused(robot, "degrees from robot.home_deg")
    with RecordingSimulator(factory) as robot:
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


@pytest.mark.slow
def test_a_run_that_is_not_proven_moves_no_arm(factory, tmp_path):
    run = shutil.copytree(PRESET_FOLDER / "factory", tmp_path / "run")
    file = run / "evaluation.json"
    verdict = json.loads(file.read_text())
    released = shutil.copytree(FIXTURES / "release_8a7ea2c" / "factory", tmp_path / "released")
    with RecordingSimulator(factory) as robot:
        file.write_text(json.dumps(verdict | {"passed": False, "failures": ["it missed"]}))
        assert_refused(robot, "its verdict is FAILED", run)
        file.write_text("{")
        assert_refused(robot, "damaged or unreadable", run)
        file.unlink()
        assert_refused(robot, "it has no verdict", run)
        file.write_text(json.dumps(verdict))
        shutil.copy(released / "controller.npz", run)
        assert_refused(robot, "belongs to other weights", run)


@pytest.mark.slow
def test_bad_arguments_are_refused_before_any_connection(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("kept")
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


@pytest.mark.slow
def test_a_simulator_in_the_same_process_is_refused_and_not_waited_for(factory):
    with RecordingSimulator(factory) as robot, pytest.raises(InputError, match="another process"):
        mjx_insert.ur.run("factory", robot.host)


def test_only_loopback_counts_as_no_real_arm():
    assert all(map(checks.is_loopback, ["127.0.0.1", "127.3.2.1", "localhost"]))
    assert not any(map(checks.is_loopback, ["192.0.2.1", "0.0.0.0", "127.0.0.1.example", "robot"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terminal", "typed", "yes", "told"),
    [
        (False, "yes", False, "option `yes`"),
        (True, "y", False, "Not confirmed"),
        (True, "yes", False, "1"),
        (False, "", True, "1"),
    ],
)
def test_an_arm_away_from_loopback_moves_only_when_confirmed(factory, terminal, typed, yes, told):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import io, sys, mjx_insert.ur.driver.checks
mjx_insert.ur.driver.checks.is_loopback = lambda host: False  # the simulator plays a real arm
sys.stdin = type("Typed", (io.StringIO,), {{"isatty": lambda _: {terminal}}})({typed!r})
try:
    print(mjx_insert.ur.run("factory", {robot.host!r}, cycles=1, yes={yes}).cycles)
except mjx_insert.InputError as error:
    print(error)
""")
    assert told in out
    assert robot.history.playing.any() == (told == "1")


@pytest.mark.slow
def test_an_interrupt_ends_the_wait_for_a_confirmation(factory):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import sys, threading, types, mjx_insert.ur.driver.checks
mjx_insert.ur.driver.checks.is_loopback = lambda host: False
interrupt = threading.Event()
never = lambda: interrupt.set() or threading.Event().wait()
sys.stdin = types.SimpleNamespace(isatty=lambda: True, readline=never)
print(mjx_insert.ur.run("factory", {robot.host!r}, interrupt=interrupt).stop.cause)
""")
    assert (out, robot.program.script.text) == ("interrupt\n", "")
