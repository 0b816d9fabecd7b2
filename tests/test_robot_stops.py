"""Each fault goes through the real ur_rtde, and is judged by what the simulated arm then did."""

import json
import signal

import numpy as np
import pytest
from conftest import changed, python
from robot import Watched, run_on, started

from mjx_insert.ur.motions import BRAKING

AT_REST = np.radians(0.5)  # rad/s


def assert_stopped(robot, at, within):
    """The arm was in full swing `at` seconds into its cycle, and is at rest `within` so many more.

    It touches nothing, keeps its bottle, and nothing starts again.
    """
    robot.go_on(1.5)
    seen = robot.history
    clock, speed = seen.time - seen.time[seen.in_cycle.argmax()], abs(seen.qvel).max(1)
    assert speed[(clock > at - 0.02) & (clock < at)].min() > 0.5
    assert speed[clock > at + within].max() < AT_REST
    assert not seen.touches.any()
    assert np.abs(np.diff(seen.playing.astype(int))).sum() == 2
    assert not seen.playing[-1]
    assert (seen.outputs[clock >= 0] == 1).all()
    assert [bool(each.complete) for each in robot.figures] == [False]
    return seen, clock


def assert_braked_gently(seen, clock, after):
    """The joint targets slow on a ramp, and do not just cease."""
    slowing = abs(np.diff(seen.targets, 2, axis=0)).max(1)[clock[:-2] > after] / 0.002**2
    assert slowing.max() == pytest.approx(BRAKING, rel=0.05)


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [("belt", "guard", "belt's speed"), ("scaling", "scaling", "50%"), ("nan", "nan", "NaN")],
)
def test_the_driver_brakes_the_arm_and_ends_the_program(factory, fault, cause, words):
    with Watched(factory, fault=fault) as robot:
        result, outcome = run_on(robot)
        seen, clock = assert_stopped(robot, 0.25, within=0.3)
    assert (result.returncode, outcome["cycles"], outcome["stops"]) == (1, 0, 1)
    assert outcome["cause"] == cause
    assert words in outcome["message"]
    assert f"stopped: {outcome['message']}" in result.stderr
    assert robot.program.ended_by == "the client"
    assert_braked_gently(seen, clock, after=0.27)


def test_a_late_loop_does_not_resume_its_motion(factory):
    with Watched(factory, fault="late") as robot:
        result, outcome = run_on(robot)
        seen, clock = assert_stopped(robot, 0.25, within=0.3)
    assert (result.returncode, outcome["cause"]) == (1, "late")
    assert robot.program.ended_by == "the client"
    assert_braked_gently(seen, clock, after=0.28)


@pytest.mark.parametrize("fault", ["stale", "link"])
def test_without_data_the_driver_falls_silent_and_the_watchdog_stops_the_arm(factory, fault):
    with Watched(factory, fault=fault) as robot:
        result, outcome = run_on(robot)
        seen, clock = assert_stopped(robot, 0.25, within=0.25)
    assert (result.returncode, outcome["cause"]) == (1, fault)
    assert robot.program.ended_by == "the watchdog"
    assert clock[seen.playing].max() < 0.25 + 0.05
    assert np.ptp(seen.targets[clock > 0.255], axis=0).max() == 0


def test_a_protective_stop_is_reported_and_left_to_a_person(factory):
    with Watched(factory, fault="protective") as robot:
        result, outcome = run_on(robot)
        again, _ = run_on(robot)
        assert_stopped(robot, 0.25, within=0.3)
    assert (result.returncode, outcome["cause"], robot.program.safety_mode) == (1, "protective", 3)
    assert again.returncode == 2
    assert "protective stop" in again.stderr


def test_a_camera_that_is_silent_for_a_second_stops_the_arm_on_its_way_home(factory):
    with Watched(factory, fault="camera", fault_at=0.1) as robot:
        result, outcome = run_on(robot)
        robot.go_on(0.5)
    assert (result.returncode, outcome["cause"], outcome["cycles"]) == (1, "camera", 0)
    assert [(each.seated, each.returned) for each in robot.figures] == [(True, False)]
    assert abs(robot.arm.qvel).max() < AT_REST
    assert not robot.program.playing
    assert not robot.history.touches.any()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_full_swing_stops_the_arm(factory, sent):
    def send(robot):
        if robot.cycle and len(robot.cycle.ticks) == 125:
            process.send_signal(sent)

    with (
        Watched(factory, then=send) as robot,
        started("run", "factory", "--robot", robot.host, "--json") as process,
    ):
        out, _ = process.communicate()
        seen, clock = assert_stopped(robot, 0.25, within=0.3)
    if sent == signal.SIGKILL:
        assert robot.program.ended_by == "the watchdog"
    else:
        assert (process.returncode, json.loads(out)["cause"]) == (130, "interrupt")
        assert_braked_gently(seen, clock, after=0.27)


@pytest.mark.parametrize("lag_ms", [[50, 70], [70, 70], [58, 58]])
def test_twice_the_lag_is_stopped_before_a_touch(factory, lag_ms):
    slow = changed(factory, servo={"lag_ms": lag_ms})
    with Watched(slow) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 5)
        assert_stopped(robot, 0.12, within=0.6)
    assert (result.returncode, outcome["cause"]) == (1, "guard")
    assert "commission" in outcome["message"]


@pytest.mark.parametrize(
    ("failure", "told"),
    [
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ZeroDivisionError", "ZeroDivisionError"),
        ("return {}", "camera"),
        ("return {reading.following: Seat([float('nan')] * 3, [0, 0.2, 0])}", "nan"),
    ],
)
def test_a_tracker_that_fails_stops_the_arm(factory, failure, told):
    with Watched(factory) as robot:
        out = python(f"""
import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.ur import Installation, Seat, camera, tracker

class Failing(tracker.BeltTracker):
    ticks = 0
    def update(self, reading):
        self.ticks += reading.following is not None
        if self.ticks >= 125:
            {failure}
        return super().update(reading)

workcell, host = make_workcell(mjx_insert.load_cell("factory")), {robot.host!r}
own = Failing(workcell, Installation(), camera.Camera(None, host))
try:
    print(mjx_insert.ur.run("factory", host, tracker=own).stop.cause)
except BaseException as error:
    print(type(error).__name__)
""")
        seen, clock = assert_stopped(robot, 0.25, within=0.3)
    assert out.split()[-1] == told
    assert_braked_gently(seen, clock, after=0.27)


def test_a_paused_program_is_ended_so_that_it_cannot_resume(factory):
    with Watched(factory, fault="pause") as robot:
        result, outcome = run_on(robot)
        assert_stopped(robot, 0.25, within=0.3)
    assert (result.returncode, outcome["cause"], robot.program.paused) == (1, "program", False)


@pytest.mark.parametrize("wiring", [["--counts-per-mm", 96], ["--encoder", "encoder1_raw"]])
def test_an_encoder_that_disagrees_with_the_camera_stops_the_run(factory, wiring):
    with Watched(factory) as robot:
        result, outcome = run_on(robot, "factory", *wiring)
    assert (result.returncode, outcome["cause"], outcome["cycles"]) == (1, "camera", 0)
    assert "--counts-per-mm" in outcome["message"]
    assert not robot.history.touches.any()


def test_a_cycle_that_is_open_when_the_simulator_is_ended_is_scored(factory):
    def end(robot):
        if robot.program.ended_by:
            robot.interrupt.set()

    with Watched(factory, then=end, fault="protective") as robot:
        run_on(robot)
    assert not robot.score.passed
