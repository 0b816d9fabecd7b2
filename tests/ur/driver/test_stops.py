"""Stops as a user meets them: by the command or from Python, and judged by what the arm did."""

import json
import signal

import numpy as np
import pytest

from mjx_insert.actuator import read_log
from mjx_insert.ur.clearance import bottle_level, lane_clearance
from mjx_insert.ur.motions import BRAKING
from tests.support import changed, python
from tests.ur.support import RecordingSimulator, run_on, started

AT_REST = np.radians(0.5)  # rad/s
IN_THE_BORE = 0.55  # s into the cycle
pytestmark = pytest.mark.slow


def assert_stopped_clear(robot):
    """Assert that nothing was touched, and that the arm and the belt are at rest and stay so."""
    robot.wait_for(1.0)
    seen = robot.history
    workcell = robot.workcell
    assert not robot.world.safety.failures(workcell)
    assert abs(seen.qvel[-100:]).max() < AT_REST
    assert lane_clearance(workcell, robot.arm.qpos, bottle_level(workcell)) > 0
    assert np.abs(np.diff(seen.playing.astype(int))).sum() == 2
    assert (seen.playing[-1], seen.belt_speed[-1]) == (False, 0)
    return seen, seen.time - seen.time[seen.in_cycle.argmax()]


@pytest.mark.parametrize(
    ("fault", "at", "cause", "words"),
    [
        ("belt", IN_THE_BORE, "guard", "belt's speed"),
        ("belt_stop", 0.42, "guard", "belt's speed"),
        ("metres", 0.1, "camera", "camera no longer sees"),
        ("nan", IN_THE_BORE, "nan", "NaN"),
    ],
)
def test_the_driver_withdraws_with_its_bottle_and_ends_the_program(
    factory, fault, at, cause, words
):
    with RecordingSimulator(factory, fault=fault, fault_at=at) as robot:
        result, outcome = run_on(robot)
        assert_stopped_clear(robot)
    assert (result.returncode, outcome["cycles"], outcome["stops"]) == (1, 0, 1)
    assert outcome["cause"] == cause
    assert words in outcome["message"]
    assert f"stopped: {outcome['message']}" in result.stderr
    assert (robot.program.ended_by, robot.arm.holds_bottle) == ("the client", True)
    assert robot.score.figures.complete.tolist() == [False]


def test_sockets_that_a_reversed_belt_brings_back_are_not_filled_again(factory):
    def reverse(robot):
        if robot.cycle_metrics:
            times.append(robot.ticks * robot.tick)
        since = times[-1] - times[0] if times else -1
        robot.conveyor.belt.forced_speed = -0.3 if 0 <= since < 3 else None

    times = []
    with RecordingSimulator(factory, then=reverse) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 2)
        assert_stopped_clear(robot)
    assert (outcome["cycles"], robot.score.passed) == (2, True), result.stderr
    assert "filled" in result.stderr


def test_a_withdrawal_that_fails_is_reported_with_both_causes(factory):
    def protect(robot):
        if robot.cycle and len(robot.cycle.ticks) == 300:
            robot.program.stop("a test", protective=True)

    with RecordingSimulator(factory, then=protect, fault="nan", fault_at=IN_THE_BORE) as robot:
        _, outcome = run_on(robot)
    assert outcome["cause"] == "protective"
    assert all(words in outcome["message"] for words in ("may not be clear", "NaN"))


def test_a_tool_that_is_clear_already_brakes_on_a_ramp(factory):
    with RecordingSimulator(factory, fault="nan", fault_at=0.1) as robot:
        run_on(robot)
        seen, clock = assert_stopped_clear(robot)
    slowing = abs(np.diff(seen.targets, 2, axis=0)).max(1)[clock[:-2] > 0.11] / robot.tick**2
    assert slowing.max() == pytest.approx(BRAKING, rel=0.05)
    assert abs(seen.qvel[clock > 0.45]).max() < AT_REST


def test_without_data_the_script_carries_on_until_the_watchdog_makes_a_protective_stop(factory):
    with RecordingSimulator(factory, fault="stale", fault_at=0.1) as robot:
        result, outcome = run_on(robot)
        seen, clock = assert_stopped_clear(robot)
        again, _ = run_on(robot)
    steps = np.diff(seen.targets[(clock > 0.1) & (clock < 0.139)], axis=0)
    assert abs(steps - steps[0]).max() < 1e-9 < 0.001 < abs(steps).max()
    assert (result.returncode, outcome["cause"]) == (1, "stale")
    assert (robot.program.ended_by, robot.program.safety_mode) == ("the watchdog", 3)
    assert clock[seen.playing].max() < 0.1 + 0.05
    assert again.returncode == 2
    assert "protective stop" in again.stderr


def test_a_camera_that_is_silent_for_a_second_stops_the_arm_on_its_way_home(factory):
    with RecordingSimulator(factory, fault="camera", fault_at=0.1) as robot:
        result, outcome = run_on(robot)
        assert_stopped_clear(robot)
    assert (result.returncode, outcome["cause"], outcome["cycles"]) == (1, "camera", 0)
    assert [(each.seated, each.returned) for each in robot.cycle_metrics] == [(True, False)]


@pytest.mark.parametrize("fault", ["phantom", "outlier"])
def test_one_false_picture_changes_nothing_and_the_camera_is_named(factory, fault):
    line = changed(factory, conveyor={"pitch_mm": 700})
    with RecordingSimulator(
        line, fault=fault, fault_at=0.4 if fault == "outlier" else 1.35
    ) as robot:
        result, _ = run_on(robot, "factory", "--cycles", 2)
        assert_stopped_clear(robot)
    assert (result.returncode, robot.score.figures.complete.tolist()) == (0, [True, True])
    assert "Warning: the camera showed a socket" in result.stderr


@pytest.mark.parametrize(
    ("sent", "code", "cycles"),
    [
        ([signal.SIGINT], 130, 1),
        ([signal.SIGTERM], 130, 1),
        ([signal.SIGINT, signal.SIGHUP], 130, 0),
    ],
)
def test_a_signal_lets_the_cycle_finish_and_a_second_withdraws(factory, sent, code, cycles):
    def send(robot):
        if robot.cycle and len(robot.cycle.ticks) == 250:
            for number in sent:
                process.send_signal(number)

    with (
        RecordingSimulator(factory, then=send) as robot,
        started("run", "factory", "--robot", robot.host, "--json") as process,
    ):
        outcome = json.loads(process.communicate()[0])
        assert_stopped_clear(robot)
    assert (process.returncode, outcome["cause"], outcome["cycles"]) == (code, "interrupt", cycles)
    assert robot.score.figures.complete.tolist() == [bool(cycles)]


def test_a_driver_that_is_killed_leaves_the_arm_to_the_watchdog(factory):
    def send(robot):
        if robot.cycle and len(robot.cycle.ticks) == 50:
            process.kill()

    with (
        RecordingSimulator(factory, then=send) as robot,
        started("run", "factory", "--robot", robot.host) as process,
    ):
        process.communicate()
        assert_stopped_clear(robot)
    assert robot.program.ended_by == "the watchdog"


def test_ctrl_c_in_a_python_program_finishes_the_cycle_and_is_then_raised(factory):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import os, signal, mjx_insert
from mjx_insert.ur.driver.gripper import GripperControl

opening = GripperControl.open
GripperControl.open = lambda self: os.kill(os.getpid(), signal.SIGINT) or opening(self)
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    mjx_insert.ur.run("factory", {robot.host!r})
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
""")
        assert_stopped_clear(robot)
    assert (out.split()[-1], robot.score.figures.complete.tolist()) == ("True", [True])


def test_a_log_on_a_full_disk_keeps_its_whole_rows(factory, tmp_path):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import resource, mjx_insert
mjx_insert.load_controller("factory")
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
print(mjx_insert.ur.run("factory", {robot.host!r}, record={str(tmp_path / "log.csv")!r}).stop)
""")
        assert_stopped_clear(robot)
    assert "cannot write" in out
    assert len(read_log(tmp_path / "log.csv").time) > 500
    header, *_, last, end = (tmp_path / "log.csv").read_bytes().split(b"\r\n")
    assert (last.count(b","), end) == (header.count(b","), b"")


@pytest.mark.parametrize("lag_ms", [[50, 70], [70, 70], [58, 58]])
def test_twice_the_lag_is_stopped_before_a_touch(factory, lag_ms):
    slow = changed(factory, servo={"lag_ms": lag_ms})
    with RecordingSimulator(slow) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 5)
        assert_stopped_clear(robot)
    assert (result.returncode, outcome["cause"]) == (1, "guard")
    assert "commission" in outcome["message"]


@pytest.mark.parametrize(
    ("failure", "told"),
    [
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ZeroDivisionError", "ZeroDivisionError"),
        ("return {}", "camera"),
        ("return {reading.following: Seat([float('nan')] * 3, [0, 0.2, 0])}", "nan"),
        ("return {k: x._replace(position=x.position + 0.005) for k, x in seats.items()}", "camera"),
    ],
)
def test_a_tracker_that_fails_in_the_bore_withdraws_the_arm(factory, failure, told):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.ur import Installation, Seat
from mjx_insert.ur.tracking import camera, tracker

class Failing(tracker.BeltTracker):
    ticks = 0
    def update(self, reading):
        self.ticks += reading.following is not None
        seats = super().update(reading)
        if self.ticks >= {IN_THE_BORE / 0.002}:
            {failure}
        return seats

workcell = make_workcell(mjx_insert.load_cell("factory"))
host = {robot.host!r}
own = Failing(workcell, Installation(), camera.CameraClient(None, host))
try:
    print(mjx_insert.ur.run("factory", host, tracker=own).stop.cause)
except BaseException as error:
    print(type(error).__name__)
""")
        assert_stopped_clear(robot)
    assert (out.split()[-1], robot.arm.holds_bottle) == (told, True)


def test_a_paused_program_is_ended_so_that_it_cannot_resume(factory):
    with RecordingSimulator(factory, fault="pause", fault_at=0.1) as robot:
        result, outcome = run_on(robot)
        assert_stopped_clear(robot)
    assert (result.returncode, outcome["cause"], robot.program.paused) == (1, "program", False)


@pytest.mark.parametrize(
    "wiring",
    [
        ["--counts-per-mm", 98],
        ["--counts-per-mm", 104],
        ["--counts-per-mm", 80],
        ["--encoder-inputs", 10, 11],
        ["--encoder-inputs", 9, 8],
    ],
    ids=str,
)
def test_an_encoder_that_disagrees_with_the_camera_begins_no_cycle(factory, wiring):
    with RecordingSimulator(factory) as robot:
        result, outcome = run_on(robot, "factory", *wiring)
    assert (result.returncode, outcome["cause"], outcome["cycles"]) == (1, "camera", 0)
    assert "counts_per_mm" in outcome["message"]
    assert not robot.history.in_cycle.any()


def test_a_cycle_that_is_open_when_the_simulator_is_ended_is_scored(factory):
    def end(robot):
        if robot.program.ended_by:
            robot.interrupt.set()

    with RecordingSimulator(factory, then=end, fault="protective") as robot:
        run_on(robot)
    assert not robot.score.passed
