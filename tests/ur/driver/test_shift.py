"""A shift from a tray, through ur_rtde against the simulator, and judged by what the arm did."""

import itertools
import json
import os
import signal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from mjx_insert.actuator import read_log
from mjx_insert.ur.installation import READY_INPUT, Installation
from mjx_insert.ur.tool import tool_at, tool_speed
from tests.support import changed, python
from tests.ur.support import RecordingSimulator, run_on, started

EMPTY = 6, 9
STANDING = 6.5  # s for which the belt stands
BELT = 1 << Installation.belt_output
TRAY = 1 << Installation.tray_output
pytestmark = pytest.mark.slow


class FinishedShift(NamedTuple):
    """A finished run: its simulator, the command's JSON and messages, and the log's path."""

    robot: RecordingSimulator
    outcome: dict
    messages: str
    log: Path


def cycle_time(robot):
    """Return the seconds since the cycle under way began, or -1."""
    return len(robot.cycle.ticks) * robot.tick if robot.cycle else -1


def assert_ended_at_home(robot):
    """Assert that nothing went wrong, and that the arm is at home with no bottle."""
    assert not robot.world.safety.failures(robot.workcell)
    assert abs(robot.arm.qpos - robot.workcell.home).max() < 1e-3
    assert (robot.arm.holds_bottle, robot.rtde.digital_outputs) == (False, 0)


def run_in_cell(robot, tables, messages=os.devnull, **options):
    """Run bottling's controller in its cell with other `tables`, and return the outcome's JSON.

    Its warnings go to the file `messages`.
    """
    out = python(f"""
import json, logging, mjx_insert.ur.driver.run as driver
from mjx_insert.cell.workcell import make_workcell
from tests.support import changed

logging.basicConfig(filename={str(messages)!r})
cell, controller = driver.proven_run("bottling")
cell = changed(cell, **{tables!r})
driver.read_run = lambda _: type("Run", (), {{"workcell": make_workcell(cell)}})
driver.proven_run = lambda _: (cell, controller)
print(json.dumps(driver.run("bottling", {robot.host!r}, **{options!r}).summary()))
""")
    return json.loads(out.splitlines()[-1])


@pytest.fixture(scope="module")
def shift(bottling, tmp_path_factory):
    """Five bottles from slot 6 on, with two empty slots, a long stop of the belt and a new tray."""

    def stop_belt(robot):
        time = robot.ticks * robot.tick
        if not stopped and len(robot.cycle_metrics) == 2 and cycle_time(robot) > 0.3:
            stopped.append(time)
        is_standing = stopped and time < stopped[0] + STANDING
        robot.conveyor.belt.forced_speed = 0.0 if is_standing else 0.19

    stopped = []
    log = tmp_path_factory.mktemp("shift") / "log.csv"
    robot = RecordingSimulator(bottling, then=stop_belt, empty_chance=0, change_s=1)
    robot.world.tray.fill([slot > 5 and slot not in EMPTY for slot in range(12)])
    with robot:
        options = "--first-slot", 6, "--cycles", 5, "--record", log
        result, outcome = run_on(robot, "bottling", *options)
        robot.wait_for(0.1)
    assert result.returncode == 0, result.stderr
    return FinishedShift(robot, outcome, result.stderr, log)


def test_a_shift_works_through_its_tray_and_into_the_next(shift):
    robot, outcome, messages, _ = shift
    counts = robot.world.counts
    assert [outcome[key] for key in ("cycles", "empty_slots", "trays", "stops")] == [5, 2, 1, 0]
    assert (counts.placed, counts.empty_grips, counts.tray_changes, counts.unpicked) == (5, 2, 1, 0)
    assert robot.world.tray.filled.tolist() == [False] + [True] * 11
    assert robot.score.figures.complete.all()
    assert "while input 4 is high" in messages
    assert_ended_at_home(robot)


def test_the_arm_is_slow_until_its_first_cycle_and_visits_home_only_for_the_tray(shift):
    seen = shift.robot.history
    workcell = shift.robot.workcell
    cycling = np.flatnonzero(seen.in_cycle)
    speeds = tool_speed(workcell, seen.qpos, seen.qvel)
    assert 0.15 < speeds[: cycling[0]].max() < 0.25
    is_home = abs(seen.qpos - workcell.home).max(1) < 1e-3
    assert np.diff(is_home[cycling[0] : cycling[-1]].astype(int)).clip(0).sum() == 1
    assert is_home[seen.outputs & TRAY > 0].all()
    assert (seen.outputs[cycling[0] : cycling[-1]] & BELT).all()


def test_a_cycle_goes_on_through_a_stop_of_the_belt_and_the_rate_counts_the_wait(shift):
    seen = shift.robot.history
    assert (seen.belt_speed[seen.in_cycle] == 0).any()
    times = seen.time[seen.in_cycle]
    assert shift.outcome["bottles_per_minute"] == pytest.approx(60 * 5 / np.ptp(times), rel=1e-3)


def test_the_log_explains_each_insertion(shift):
    robot = shift.robot
    table = np.genfromtxt(shift.log, delimiter=",", names=True)
    assert len(read_log(shift.log).time) == len(table)
    assert not table["status"].any()
    assert np.isnan(table["seat_x"][table["cycle"] == 0]).all()
    cycles = [table[table["cycle"] == number] for number in range(1, 6)]
    assert [rows["slot"][0] for rows in cycles] == [7, 8, 10, 11, 0]
    for rows in cycles:
        seated = rows[rows["gripper"].argmin()]
        assert seated["timestamp"] - rows["timestamp"][0] == pytest.approx(0.85)
        tip = tool_at(robot.workcell, np.array([seated[f"actual_q_{i}"] for i in range(6)]))
        assert [seated[f"seat_{axis}"] for axis in "xyz"] == pytest.approx(tip.position, abs=0.0015)
        travel = (rows["encoder"][-1] - rows["encoder"][0]) % 2**32 / 1e5
        assert rows["seat_y"][-1] - rows["seat_y"][0] == pytest.approx(travel, abs=0.0015)


def test_with_nothing_wired_the_arm_does_not_move(bottling):
    def interrupt(robot):
        if robot.program.playing and robot.program.age > 6 and not sent:
            sent.append(process.send_signal(signal.SIGINT))

    sent = []
    robot = RecordingSimulator(bottling, then=interrupt)
    robot.digital_inputs = 0
    with robot, started("run", "bottling", "--robot", robot.host) as process:
        _, messages = process.communicate()
    assert process.returncode == 130
    assert "input 4 is low" in messages
    assert np.ptp(robot.history.qpos, axis=0).max() < 1e-3
    assert not robot.history.belt_speed.any()


def test_ctrl_c_leaves_the_gripped_bottle_in_its_pocket_and_the_arm_at_home(bottling):
    def interrupt(robot):
        if cycle_time(robot) > 1.62 and not sent:
            sent.append(process.send_signal(signal.SIGINT))

    sent = []
    with (
        RecordingSimulator(bottling, then=interrupt, empty_chance=0) as robot,
        started("run", "bottling", "--robot", robot.host, "--json") as process,
    ):
        outcome = json.loads(process.communicate()[0])
    assert (process.returncode, outcome["cycles"]) == (130, 1)
    assert robot.world.tray.filled.tolist() == [False] + [True] * 11
    assert_ended_at_home(robot)


def stop_each_cycle(events):
    """Return a function for each tick that injects one of (fault, seconds) into each cycle."""
    events = list(events)
    hit = []

    def inject(robot):
        if events and robot.cycle and robot.cycle.number not in hit:
            fault, at = events[0]
            if fault == "protective":  # nothing can follow a belt then, so this one stands
                robot.conveyor.belt.forced_speed = 0.0
            if cycle_time(robot) > at:
                hit.append(robot.cycle.number)
                robot.inject(fault)
                del events[0]

    return inject


def test_after_each_stop_and_its_reset_the_shift_goes_on(bottling):
    """The bottle is among the others, in the socket, and then the jaws descend around the next."""

    def then(robot):
        if robot.cycle and robot.cycle.number == 1:
            # The operator does not see this tray move, and leaves the bottle in the jaws at first.
            robot.digital_inputs = 1 << READY_INPUT if 0.14 < cycle_time(robot) < 0.2 else None
        else:
            inject(robot)
        if robot.world.counts.resets == 2 and len(robot.cycle_metrics) < 2 and not taken:
            robot.arm.holds_bottle = False
            taken.append(robot.ticks)

    taken = []
    inject = stop_each_cycle([("protective", 0.8), ("nan", 1.42)])
    with RecordingSimulator(bottling, then=then, empty_chance=0, reset_s=0.6) as robot:
        result, outcome = run_on(robot, "bottling", "--cycles", 2)
    assert result.returncode == 0, result.stderr
    assert [outcome[key] for key in ("cycles", "stops", "resets", "cause")] == [2, 3, 3, None]
    assert all(f"Stopped for {cause}" in result.stderr for cause in ("nan", "protective", "tray"))
    assert robot.world.counts.placed == 2
    assert robot.world.tray.filled.tolist() == [False] * 3 + [True] * 9
    assert "cannot go on yet. The gripper is closed and may hold a bottle" in result.stderr
    assert_ended_at_home(robot)
    seen = robot.history
    starts = np.flatnonzero(np.diff(seen.in_cycle.astype(int)) == 1)
    programs = np.flatnonzero(np.diff(seen.playing.astype(int)) == 1)
    restarts = programs[np.searchsorted(programs, starts) - 1]
    speeds = tool_speed(robot.workcell, seen.qpos, seen.qvel)
    assert max(speeds[a:b].max() for a, b in zip(restarts, starts, strict=True)) < 0.25


def test_without_a_tray_a_reset_input_lets_a_run_go_on_after_a_protective_stop(factory):
    with RecordingSimulator(factory, fault="protective", fault_at=0.1, reset_s=0.6) as robot:
        result, outcome = run_on(robot, "factory", "--cycles", 1, "--reset-input", 5)
    assert (result.returncode, outcome["cycles"], outcome["resets"]) == (0, 1, 1)
    assert robot.score.figures.complete.tolist() == [False, True]
    assert not robot.world.safety.failures(robot.workcell)


def test_a_nest_is_entered_only_once_it_is_full_again(bottling):
    """The feeder is quick in the first cycle, and a second late in the next."""

    def delay(robot):
        if robot.cycle and robot.cycle.number == 2 and cycle_time(robot) > 0.5 and not late:
            late.append(robot.ticks * robot.tick + 1)
        robot.digital_inputs = 0 if late and robot.ticks * robot.tick < late[0] else None
        if robot.digital_inputs is not None:
            robot.digital_inputs |= robot.world.has_bottle << READY_INPUT

    late = []
    tables = {"pick": {"slots": [1, 1]}}
    with RecordingSimulator(changed(bottling, **tables), then=delay, empty_chance=0) as robot:
        outcome = run_in_cell(robot, tables, cycles=3)
    seen = robot.history
    cycling = np.flatnonzero(seen.in_cycle)
    is_home = abs(seen.qpos[cycling[0] : cycling[-1]] - robot.workcell.home).max(1) < 1e-3
    assert sum(at_home for at_home, _ in itertools.groupby(is_home)) == 1
    assert (outcome["cycles"], outcome["stops"], robot.world.counts.placed) == (3, 0, 3)
    assert robot.score.figures.returned.tolist() == [True, False, True]
    assert_ended_at_home(robot)


def test_the_arm_does_not_cross_a_nest_while_its_late_feeder_is_there(bottling):
    above_nest = [12.5, -92.4, 92.5, -90.1, -90, 12.5]
    tables = {"pick": {"slots": [1, 1]}, "robot": {"home_deg": above_nest}}
    with RecordingSimulator(changed(bottling, **tables), empty_chance=0, change_s=2.5) as robot:
        outcome = run_in_cell(robot, tables, cycles=2)
    assert (outcome["cycles"], outcome["stops"], robot.world.counts.placed) == (2, 0, 2)
    assert not robot.world.safety.failures(robot.workcell)


def test_a_held_bottle_is_not_put_back_into_a_nest_that_was_filled_during_the_stop(bottling):
    """Someone fills the nest unasked, and takes the held bottle only after a refused reset."""

    def then(robot):
        inject(robot)
        if robot.operator.presses_reset and not pressed[-1]:
            robot.world.tray.fill([True])
            robot.arm.holds_bottle = not any(pressed)
        pressed.append(robot.operator.presses_reset)

    pressed = [False]
    inject = stop_each_cycle([("nan", 0.14)])
    tables = {"pick": {"slots": [1, 1]}}
    cell = changed(bottling, **tables)
    with RecordingSimulator(cell, then=then, empty_chance=0, reset_s=0.6) as robot:
        outcome = run_in_cell(robot, tables, cycles=1)
    assert (outcome["cycles"], outcome["resets"], robot.world.counts.placed) == (1, 1, 1)
    assert robot.world.counts.resets == 2
    assert_ended_at_home(robot)


def test_a_tray_that_gives_no_grip_is_reported_even_after_good_ones(bottling, tmp_path):
    def miss_one_refill(robot):
        if robot.world.counts.tray_changes == 1:
            robot.world.tray.fill([False])

    tables = {"pick": {"slots": [1, 1]}}
    log = tmp_path / "messages.txt"
    cell = changed(bottling, **tables)
    with RecordingSimulator(cell, then=miss_one_refill, empty_chance=0) as robot:
        outcome = run_in_cell(robot, tables, log, cycles=2)
    assert (outcome["cycles"], outcome["empty_slots"]) == (2, 1)
    assert log.read_text().count("confirmed no grip") == 1


def test_a_slow_run_takes_a_bottle_from_the_tray_to_its_socket(bottling):
    with RecordingSimulator(bottling, empty_chance=0) as robot:
        _, outcome = run_on(robot, "bottling", "--slow", "--cycles", 1, "--first-slot", 3)
    assert (outcome["cycles"], outcome["stops"], robot.world.counts.placed) == (1, 0, 1)
    assert 150 < robot.world.safety.peak_tool_speed_mm_s <= 250
    assert robot.score.figures.error_mm.max() < 0.5
    assert_ended_at_home(robot)


def test_a_hover_pauses_over_the_slot_and_the_socket_and_puts_the_bottle_back(bottling):
    with RecordingSimulator(bottling, empty_chance=0) as robot:
        _, outcome = run_on(robot, "bottling", "--hover-mm", 20, "--cycles", 1)
    workcell = robot.workcell
    seen = robot.history
    tips = np.array([tool_at(workcell, qpos).position for qpos in seen.qpos[::25]])
    over_slot = np.linalg.norm(tips - workcell.tray.slots[0] - [0, 0, 0.067], axis=1) < 0.003
    over_belt = tips[tips[:, 0] < -0.57, 2] - 0.14
    assert 25 * robot.tick * min(over_slot.sum(), (over_belt < 0.051).sum()) > 2
    assert over_belt.min() == pytest.approx(0.05, abs=0.001)
    assert (outcome["cycles"], robot.world.tray.filled.all()) == (1, True)
    assert robot.world.safety.peak_tool_speed_mm_s <= 250
    assert_ended_at_home(robot)
