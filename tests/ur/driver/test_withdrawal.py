"""The retract motion of a stop, without a robot."""

import numpy as np
import pytest

from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import tool_heading
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.ur.clearance import find_collision
from mjx_insert.ur.driver.withdrawal import Withdrawal
from mjx_insert.ur.motions import braking_ramp
from mjx_insert.ur.tool import tool_at
from mjx_insert.ur.tracking.belt import BeltMotion
from mjx_insert.ur.tracking.selector import SocketPose
from tests.support import variant


def test_a_withdrawal_ends_below_an_obstacle(factory):
    roof = {"shape": "box", "position_mm": [-590, 0, 560], "size_mm": [60, 600, 20]}
    for workcell, blocked in (
        (make_workcell(factory), False),
        (variant(factory, obstacles=[roof]), True),
    ):
        seat = np.array([-0.59, 0.0, 0.14])
        targets = solve_upright_ik(workcell.arm, workcell.home, seat[None])[0]
        speed = np.zeros(6)
        withdrawal = Withdrawal(workcell, SocketPose(seat, 1.0), 0.002)
        path = []
        while not (withdrawal.is_clear(targets, speed) or withdrawal.is_blocked(targets, speed)):
            speed = withdrawal.next_speed(targets, speed, BeltMotion(0, 0, 0), 0.04, rising=True)
            targets = targets + 0.002 * speed
            path.append(targets)
        assert withdrawal.is_clear(targets, speed) != blocked
        assert not find_collision(workcell, np.r_[path, braking_ramp(targets, speed, 0.002)])


@pytest.mark.parametrize("half_turns", [0, 1, 14, -500])
def test_a_bottle_rises_unturned_however_many_turns_its_socket_s_yaw_counts(factory, half_turns):
    workcell = make_workcell(factory)
    seat = np.array([-0.59, 0.0, 0.14])
    start = solve_upright_ik(workcell.arm, workcell.home, seat[None])[0]
    x, y = tool_heading(workcell.arm.heading, tool_at(workcell, start).frames)
    pose = SocketPose(seat, np.arctan2(y, x) + half_turns * np.pi)
    withdrawal = Withdrawal(workcell, pose, 0.002)
    targets = start
    speed = np.zeros(6)
    while not withdrawal.is_clear(targets, speed):
        speed = withdrawal.next_speed(targets, speed, BeltMotion(0, 0, 0), 0.04, rising=True)
        targets = targets + 0.002 * speed
        heading = tool_heading(workcell.arm.heading, tool_at(workcell, targets).frames)
        assert heading == pytest.approx([x, y], abs=1e-3)


def test_a_lagging_servo_keeps_up_with_a_braking_belt_and_is_led_no_lower_than_the_plan(factory):
    workcell = make_workcell(factory)
    tick = 0.002
    extra_lag = 0.03
    seat = np.array([-0.59, 0.0, 0.14])
    above = seat + np.array([0, 0, 0.05])
    targets = solve_upright_ik(workcell.arm, workcell.home, above[None])[0]
    x, y = tool_heading(workcell.arm.heading, tool_at(workcell, targets).frames)
    origin = seat - np.array([0, 0.25 * 0.045, 0])  # so that the targets begin on their lead
    withdrawal = Withdrawal(workcell, SocketPose(origin, np.arctan2(y, x)), tick)
    speed = tool_at(workcell, targets).joint_speeds(np.array([0, 0.25, -0.7, 0, 0, 0]))
    lagging = targets
    planned = []
    sent = []
    for time in tick * np.arange(120):
        belt = BeltMotion(0.25 * time - 0.3 * time**2, 0.25 - 0.6 * time, -0.6)
        speed = withdrawal.next_speed(targets, speed, belt, 0.045, rising=True)
        targets = targets + tick * speed
        command = withdrawal.compensate_lag(targets, speed, belt, 0.045, extra_lag)
        lagging = lagging + (command - lagging) * tick / (tick + extra_lag)
        planned.append(tool_at(workcell, targets).position)
        sent.append(tool_at(workcell, command).position)
    assert abs(tool_at(workcell, lagging).position[1] - planned[-1][1]) < 1e-4
    assert sent[0][2] < planned[0][2] - 0.01
    assert np.min(sent, axis=0)[2] > np.min(planned, axis=0)[2] - 1e-4
