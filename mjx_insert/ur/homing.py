"""Homing: the slow motion to the home pose, over the bottles on the belt and in the tray."""

import math

import numpy as np

from mjx_insert.cell.episodes import goal_poses, slot_poses
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError
from mjx_insert.ur import clearance, motions
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.tool import UP, Joints, tool_at, translate_tool

# The largest distance of any joint from home at which homing is allowed, in radians.
MAX_TURN = math.radians(60)
POSES = 61  # number of poses that are checked on a straight leg in joint space
_HEADROOMS = 0.015, 0.05, 0.12  # m above the bottles: the traverse heights to try, in order
_RISE_STEP = 0.004  # m between the poses of a vertical leg
_BELOW_TRAY = 0.005  # m below the slots, from where a tool may be under the tray


class NoWayHomeError(RobotError):
    """The arm must be jogged, because no safe path home was found from its pose."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"The arm cannot go home by itself: {problem}. Jog it clear, near home.")
        self.problem = problem
        """What is in the way, as a clause."""


def plan_homing(workcell: Workcell, qpos: Joints, tick: float, after_reset: bool = False) -> Motion:
    """Return the joint targets that bring the arm home. A tool among the bottles rises first.

    Args:
        workcell: The cell.
        qpos: The present joint angles, in radians.
        tick: The period of the robot's control loop, in seconds.
        after_reset: True if a person has seen where a stop left the arm, and lets it go on. It may
            then be anywhere in its cycle, and rises even out of a socket.

    Raises:
        NoWayHomeError: If the arm is too far from home or too low, or if something is in the way.
    """
    _check_near(workcell, qpos, after_reset)
    legs = legs_home(workcell, qpos, may_be_in_socket=after_reset)
    return np.vstack([motions.path_move(workcell, leg, tick) for leg in legs])


def legs_home(workcell: Workcell, qpos: Joints, may_be_in_socket: bool = False) -> list[Motion]:
    """Return the poses of each leg of the path home. The arm rests between two legs.

    Raises:
        NoWayHomeError: If the tool is too low, or if something is in the way.
    """
    legs = _legs(workcell, qpos, may_be_in_socket)
    if problem := clearance.find_collision(workcell, np.vstack(legs)):
        raise NoWayHomeError(problem)
    return legs


def rise(workcell: Workcell, qpos: Joints, height: float) -> Motion:
    """Return the poses that lift the tip straight up from `qpos` to z = `height`, in metres.

    Raises:
        NoWayHomeError: If the arm cannot reach that high.
    """
    start = tool_at(workcell, qpos).position
    distance = max(height - start[2], 0)
    poses = [qpos]
    for lift in np.linspace(0, distance, math.ceil(distance / _RISE_STEP) + 1)[1:]:
        poses.append(translate_tool(workcell, qpos, lift * UP, poses[-1]))
        miss = tool_at(workcell, poses[-1]).position - start - lift * UP
        if np.linalg.norm(miss) > 0.001 or clearance.exceeds_joint_range(workcell, poses[-1]):
            raise NoWayHomeError("the tool cannot rise straight above the bottles from here")
    return np.array(poses)


def _check_near(workcell: Workcell, qpos: Joints, after_reset: bool) -> None:
    """Raise `NoWayHomeError` unless the arm is near home, or near another pose of its cycle."""
    known = [workcell.home[None]]
    if workcell.tray:
        known.append(slot_poses(workcell))
    if workcell.tray or after_reset:
        known.append(goal_poses(workcell))
    if (abs(qpos - np.vstack(known)).max(axis=1) <= MAX_TURN).any():
        return
    turns = abs(qpos - workcell.home)
    raise NoWayHomeError(
        f"{workcell.arm.joint_names[turns.argmax()]} is {math.degrees(turns.max()):.0f} "
        f"degrees from robot.home_deg, and the limit is {math.degrees(MAX_TURN):.0f}"
    )


def _legs(workcell: Workcell, qpos: Joints, may_be_in_socket: bool) -> list[Motion]:
    home = workcell.home
    straight = np.linspace(qpos, home, POSES)
    is_clear = clearance.tool_clearance(workcell, straight) >= clearance.MARGIN
    if not workcell.tray:
        # Poses within the start noise of home were checked with the cell, so they may be nearer to
        # the bottles than the margin.
        is_clear |= abs(straight - home).max(axis=1) <= workcell.start_noise
    if is_clear.all():
        return [straight]
    is_low = clearance.lane_clearance(workcell, qpos, clearance.socket_level(workcell)) < 0
    if is_low and not (may_be_in_socket or _is_over_tray(workcell, qpos)):
        raise NoWayHomeError("the tool is low enough to be in a socket or around its bottle")
    tray = workcell.tray
    if tray and clearance.tray_clearance(workcell, qpos, tray.origin[2] - _BELOW_TRAY) < 0:
        raise NoWayHomeError("the tool is lower than the tray, and may be under it")
    for headroom in _HEADROOMS:
        height = clearance.clear_level(workcell) + headroom
        up = rise(workcell, qpos, height)
        down = rise(workcell, home, height)[::-1]
        across = np.linspace(up[-1], down[0], POSES)
        if clearance.tool_clearance(workcell, across).min() >= clearance.MARGIN:
            return [leg for leg in (up, across, down) if len(leg) > 1]
    raise NoWayHomeError("no way over the bottles was found")


def _is_over_tray(workcell: Workcell, qpos: Joints) -> bool:
    """Return whether the tip is within the tray's outline, as seen from above."""
    if not workcell.tray:
        return False
    low, high = tray_bounds(workcell)
    tip = tool_at(workcell, qpos).position
    return bool(((low <= tip) & (tip <= high))[:2].all())
