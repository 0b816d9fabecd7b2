"""The simulated tray and its operator: what is gripped, touched and counted."""

import dataclasses

import numpy as np
import pytest

from mjx_insert import InputError, load_cell
from mjx_insert.ur import protocol
from mjx_insert.ur.installation import READY_INPUT, RESET_INPUT, Installation
from mjx_insert.ur.simulator.verdict import judge_simulation
from tests.support import changed
from tests.ur.simulator.support import GRIPPER, HandDriven

pytestmark = pytest.mark.slow
TRAY_INPUT = Installation.tray_input
TRAY_OUTPUT = Installation.tray_output
SLOT = 5  # which has a bottle on every side


@pytest.fixture(scope="module")
def bottling():
    return load_cell("bottling")


@pytest.fixture
def robot(bottling):
    return HandDriven(bottling, empty_chance=0, change_s=0.4, reset_s=0.5)


def test_a_bottle_stands_until_the_jaws_have_closed_and_the_input_follows_it(robot):
    tray = robot.world.tray
    assert (robot.arm.holds_bottle, robot.reads(READY_INPUT)) == (False, False)
    robot.start_at(SLOT, (0, 0, 60))
    robot.move_to(SLOT)
    robot.switch(GRIPPER, True)
    robot.wait(0.09)
    assert (tray.filled.all(), robot.reads(READY_INPUT)) == (True, False)
    robot.wait(0.02)
    assert (np.flatnonzero(~tray.filled).tolist(), robot.reads(READY_INPUT)) == ([SLOT], True)
    robot.move_to(SLOT, (0, 0, 30))
    robot.move_to(SLOT)
    robot.switch(GRIPPER, False)
    robot.wait(0.01)
    assert (robot.arm.holds_bottle, robot.reads(READY_INPUT)) == (True, False)
    robot.wait(0.1)
    assert (robot.arm.holds_bottle, tray.filled.all(), robot.failures) == (False, True, [])


@pytest.mark.parametrize(("is_full", "height_mm"), [(False, 0), (True, 50)])
def test_jaws_that_close_in_an_empty_slot_or_above_a_bottle_hold_nothing(robot, is_full, height_mm):
    robot.world.tray.fill(np.full(12, is_full))
    robot.start_at(SLOT, (0, 0, height_mm))
    robot.grip()
    assert (robot.arm.holds_bottle, robot.reads(READY_INPUT)) == (False, False)
    assert (robot.world.counts.empty_grips, robot.failures) == (1, [])
    assert robot.world.tray.filled[SLOT] == is_full


@pytest.mark.parametrize(
    ("offset_mm", "turn_deg", "is_good"),
    [
        ((0.6, 0.6, 0), 0.8, True),
        ((0, 0, 0), 180, True),
        ((0.9, 0.9, 0), 0, False),
        ((0, 0, 1.3), 0, False),
        ((0, 0, 0), 1.3, False),
    ],
)
def test_a_grip_off_the_centre_or_the_yaw_is_a_failure(robot, offset_mm, turn_deg, is_good):
    robot.start_at(SLOT, offset_mm, turn_deg)
    robot.grip()
    assert robot.arm.holds_bottle
    assert robot.world.safety.misgripped == (not is_good)
    assert any("gripped off" in failure for failure in robot.failures) != is_good


def test_a_tool_that_is_still_descending_as_the_jaws_close_misgrips(robot):
    robot.start_at(SLOT, (0, 0, 3))
    robot.switch(GRIPPER, True)
    robot.move_to(SLOT, seconds=0.01)
    assert robot.world.safety.misgripped == 1


def test_a_bottle_that_is_gripped_too_high_hangs_lower(robot):
    robot.start_at(SLOT, (0, 0, 0.8))
    robot.grip()
    robot.move_to(SLOT, (0, 0, 10))
    assert 1000 * (robot.arm.tip - robot.world.tray.slots[SLOT])[2] == pytest.approx(9.2, abs=0.1)


@pytest.mark.parametrize(
    ("aside_mm", "is_full", "touches"), [(3, True, 0), (6, True, 1), (6, False, 0)]
)
def test_jaws_that_come_down_off_centre_strike_the_bottle(robot, aside_mm, is_full, touches):
    robot.world.tray.fill((np.arange(12) != SLOT) | is_full)
    robot.start_at(SLOT, (aside_mm, 0, 55))
    robot.move_to(SLOT, (aside_mm, 0, 43))
    assert min(robot.world.safety.tray_touches, 1) == touches
    assert bool(robot.failures) == bool(touches)


def test_open_jaws_that_move_aside_around_a_bottle_meet_it(robot):
    robot.start_at(SLOT, (0, 0, 20))
    robot.move_to(SLOT, (0, 5, 20))
    assert robot.world.safety.jaw_stray_mm == pytest.approx(5, abs=0.3)
    assert "the open jaws met their bottle" in robot.failures[-1]


@pytest.mark.parametrize(
    ("height_mm", "aside_mm", "has_neighbour", "touches"),
    [(5, 1, True, 0), (5, 3, True, 1), (60, 20, True, 1), (60, 20, False, 0)],
)
def test_a_held_bottle_meets_its_pocket_and_the_bottles_that_are_there(
    bottling, height_mm, aside_mm, has_neighbour, touches
):
    """The cell tolerates a touch of the socket, which excuses no touch of the tray."""
    robot = HandDriven(changed(bottling, tolerances={"touch": True}), empty_chance=0)
    robot.world.tray.fill((np.arange(12) != SLOT + 1) | has_neighbour)
    robot.start_at(SLOT)
    robot.grip()
    robot.move_to(SLOT, (0, 0, height_mm))
    robot.move_to(SLOT, (0, aside_mm, height_mm))
    assert min(robot.world.safety.tray_touches, 1) == touches
    assert bool(robot.failures) == bool(touches)


def test_a_bottle_that_is_let_go_above_its_pocket_is_dropped(robot):
    robot.start_at(SLOT)
    robot.grip()
    robot.move_to(SLOT, (0, 0, 25))
    robot.grip(closed=False)
    assert (robot.world.safety.dropped, robot.world.tray.filled[SLOT]) == (1, False)


def test_the_tray_is_changed_once_for_each_request_and_takes_its_time(robot):
    tray = robot.world.tray
    robot.jog(robot.workcell.home)
    tray.fill(np.arange(12) < 2)
    robot.wait(0.5)
    assert (tray.filled.sum(), robot.reads(TRAY_INPUT)) == (2, True)
    robot.switch(TRAY_OUTPUT, True)
    robot.wait(0.39)
    assert (tray.filled.sum(), robot.reads(TRAY_INPUT)) == (2, False)
    robot.wait(0.6)
    assert (tray.filled.sum(), robot.reads(TRAY_INPUT), robot.failures) == (12, True, [])
    line = judge_simulation(robot, None)
    assert (line.counts.tray_changes, line.counts.unpicked) == (1, 2)


@pytest.mark.parametrize(
    ("start_mm", "end_mm", "intrusions"),
    [
        ((0, 0, 55), (0, 0, 55), 1),
        ((0, 0, 70), (0, 0, 70), 0),
        ((0, 0, 150), (0, 30, 150), 1),
        ((0, 220, 55), (0, 250, 55), 0),
    ],
)
def test_a_tool_that_is_low_or_moves_over_a_tray_that_is_changed_is_a_failure(
    robot, start_mm, end_mm, intrusions
):
    robot.start_at(SLOT, start_mm)
    robot.switch(TRAY_OUTPUT, True)
    robot.move_to(SLOT, end_mm)
    summary = judge_simulation(robot, None)
    assert summary.safety.intrusions == intrusions
    assert len(summary.failures) == intrusions


def test_new_trays_have_the_stated_fraction_of_empty_slots(bottling):
    tray = HandDriven(bottling, empty_chance=0.25).world.tray
    counts = []
    for _ in range(100):
        tray.renew()
        counts.append(12 - tray.filled.sum())
    assert np.mean(counts) == pytest.approx(3, abs=0.5)
    assert np.std(counts) == pytest.approx(np.sqrt(12 * 0.25 * 0.75), rel=0.25)


def test_a_nest_is_refilled_only_on_request_and_within_a_cycle(bottling):
    robot = HandDriven(changed(bottling, pick={"slots": [1, 1]}), empty_chance=0)
    robot.start_at(0)
    robot.grip()
    assert robot.reads(TRAY_INPUT)
    robot.move_to(0, (0, 0, 130))
    robot.move_to(0, (100, 0, 130))
    assert not robot.world.tray.filled.any()
    assert not robot.reads(TRAY_INPUT)
    robot.switch(TRAY_OUTPUT, True)
    robot.wait(0.21)
    assert (robot.world.tray.filled.all(), robot.reads(TRAY_INPUT), robot.failures) == (
        True,
        True,
        [],
    )


def test_the_faults_of_a_tray_reach_its_inputs(robot):
    robot.start_at(SLOT)
    robot.grip()
    robot.program.playing = True
    readings = []
    for fault in ("tray_out", "bottle_lost", "grip_stuck"):
        robot.inject(fault)
        robot.wait(0.01)
        readings.append((robot.reads(TRAY_INPUT), robot.reads(READY_INPUT), robot.arm.holds_bottle))
    assert readings == [(False, True, True), (True, False, False), (True, True, False)]
    assert robot.world.safety.dropped == 1


@pytest.mark.parametrize(
    ("reset_s", "stays", "resets"), [(0.5, True, 1), (0.5, False, 0), (None, True, 0)]
)
def test_a_stop_is_reset_if_that_is_asked_for_and_a_client_waits(bottling, reset_s, stays, resets):
    robot = HandDriven(bottling, reset_s=reset_s)
    robot.rtde.peers = {"client": None} if stays else {}
    robot.program.playing = True
    robot.wait(0.01)
    robot.program.stop("a collision", protective=True)
    seen = []
    for _ in range(4):
        robot.wait(0.19)
        seen.append((robot.program.safety_mode == protocol.NORMAL, robot.reads(RESET_INPUT)))
    is_reset = bool(resets)
    assert seen == [(False, False), (False, False), (is_reset, is_reset), (is_reset, False)]
    assert robot.world.counts.resets == resets


def test_the_summary_has_the_counts_of_the_line(robot):
    robot.start_at(SLOT, (2, 0, 0))
    robot.grip()
    summary = judge_simulation(robot, None).summary()
    assert summary["passed"] is False
    assert summary["line"]["misgripped"] == 1
    assert summary["line"].keys() > dataclasses.asdict(robot.world.counts).keys() | {"belt_stops"}


@pytest.mark.parametrize(
    ("cell", "options", "words"),
    [
        ("factory", {"change_s": 3}, r"change_s cannot be set, since the cell has no \[pick\]"),
        ("factory", {"fault": "tray_out"}, "needs a tray"),
        ("factory", {"reset_s": float("nan")}, "reset_s must be from 0.5"),
        ("bottling", {"empty_chance": 5}, "empty_chance"),
        ("bottling", {"change_s": -1}, "change_s"),
    ],
)
def test_settings_that_make_no_sense_are_refused(cell, options, words):
    with pytest.raises(InputError, match=words):
        HandDriven(cell, **options)
