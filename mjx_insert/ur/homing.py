"""Homing: the slow motion to the home pose, over the bottles that may stand on the belt."""

import math

import numpy as np

from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import RobotError
from mjx_insert.ur import clearance, motions
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.tool import UP, Joints, tool_at, translate_tool

# The largest distance of any joint from home at which homing is allowed, in radians.
MAX_TURN = math.radians(60)
_HEADROOMS = 0.015, 0.05, 0.12  # m above the bottles: the traverse heights to try, in order
_RISE_STEP = 0.004  # m between the poses of a vertical leg
_POSES = 61  # number of poses that are checked on a straight leg in joint space


def plan_homing(workcell: Workcell, qpos: Joints, tick: float) -> Motion:
    """Return the joint targets that bring the arm home. A tool among the bottles rises first.

    Raises:
        RobotError: If the arm is too far from home or too low, or if something is in the way.
    """
    turns = abs(qpos - workcell.home)
    if not turns.max() <= MAX_TURN:
        raise _refusal(
            f"{workcell.arm.joint_names[turns.argmax()]} is {math.degrees(turns.max()):.0f} "
            f"degrees from robot.home_deg, and the limit is {math.degrees(MAX_TURN):.0f}"
        )
    legs = _legs(workcell, qpos)
    if problem := clearance.find_collision(workcell, np.vstack(legs)):
        raise _refusal(problem)
    return np.vstack([motions.path_move(workcell, leg, tick) for leg in legs])


def _legs(workcell: Workcell, qpos: Joints) -> list[Motion]:
    """Return the poses of each leg of the path home. The arm rests between two legs."""
    home = workcell.home
    level = clearance.bottle_level(workcell)
    straight = np.linspace(qpos, home, _POSES)
    gaps = clearance.lane_clearance(workcell, straight, level)
    # Poses within the start noise of home were checked with the cell, so they may be nearer to the
    # bottles than the margin.
    is_start_pose = abs(straight - home).max(axis=1) <= workcell.start_noise
    if (is_start_pose | (gaps >= clearance.MARGIN)).all():
        return [straight]
    if clearance.lane_clearance(workcell, qpos, clearance.socket_level(workcell)) < 0:
        raise _refusal("the tool is low enough to be in a socket or around its bottle")
    for headroom in _HEADROOMS:
        up = _rise(workcell, qpos, level + headroom)
        down = _rise(workcell, home, level + headroom)[::-1]
        across = np.linspace(up[-1], down[0], _POSES)
        if clearance.lane_clearance(workcell, across, level).min() >= clearance.MARGIN:
            return [leg for leg in (up, across, down) if len(leg) > 1]
    raise _refusal("no way over the bottles on the belt was found")


def _rise(workcell: Workcell, qpos: Joints, height: float) -> Motion:
    """Return the poses that lift the tip straight up from `qpos` to z = `height`, in metres."""
    rise = max(height - tool_at(workcell, qpos).position[2], 0)
    poses = [qpos]
    for lift in np.linspace(0, rise, math.ceil(rise / _RISE_STEP) + 1)[1:]:
        poses.append(translate_tool(workcell, qpos, lift * UP, poses[-1]))
        miss = tool_at(workcell, poses[-1]).position - tool_at(workcell, qpos).position - lift * UP
        if np.linalg.norm(miss) > 0.001 or clearance.exceeds_joint_range(workcell, poses[-1]):
            raise _refusal("the tool cannot rise straight above the bottles from here")
    return np.array(poses)


def _refusal(problem: str) -> RobotError:
    """Return the error that tells the user why the arm must be jogged home."""
    return RobotError(f"The arm cannot go home by itself: {problem}. Jog it clear, near home.")
