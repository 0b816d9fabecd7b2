"""Open-loop trajectories in joint space, each with a row of joint targets for every tick."""

import math

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.shift import leg_time
from mjx_insert.cell.workcell import Workcell
from mjx_insert.ur.tool import Joints, tool_speed

SLOW_SPEED = math.radians(10)  # rad/s
SLOW_TOOL_SPEED = 0.2  # m/s
BRAKING = 15.0  # rad/s^2: this stops a UR from its top speed in about 0.2 s
_LEG_FRACTION = 0.7  # of each joint's speed limit, on a leg

Motion = Float[np.ndarray, "ticks 6"]
"""Joint targets in radians, with one row for each of the robot's ticks."""


def joint_move(start: Joints, end: Joints, tick: float, speed: float = SLOW_SPEED) -> Motion:
    """Return a rest-to-rest line in joint space, on which no joint exceeds `speed` in rad/s."""
    return start + _progress(abs(end - start).max() / speed, tick)[:, None] * (end - start)


def path_move(workcell: Workcell, poses: Motion, tick: float) -> Motion:
    """Return a slow motion from rest to rest through evenly spaced poses."""
    rates = (len(poses) - 1) * np.diff(poses, axis=0)
    joint_time = abs(rates).max() / SLOW_SPEED
    tool_time = tool_speed(workcell, poses[1:], rates).max() / SLOW_TOOL_SPEED
    return _along(poses, _progress(max(joint_time, tool_time), tick))


def leg_move(workcell: Workcell, poses: Motion, tick: float, speed: float) -> Motion:
    """Return a cycloidal motion through evenly spaced poses, with the tool under `speed` in m/s.

    No joint nears its speed limit. None slows down harder than `BRAKING`, so a stop at any
    moment ends before the last pose.
    """
    rates = (len(poses) - 1) * np.diff(poses, axis=0)
    joints = zip(abs(rates).max(0), workcell.arm.speed_limit, strict=True)
    joint_time = max(leg_time(turn, _LEG_FRACTION * limit, BRAKING) for turn, limit in joints)
    tool_time = leg_time(tool_speed(workcell, poses[1:], rates).max(), speed)
    ticks = max(math.ceil(max(joint_time, tool_time) / tick), 1)
    angle = np.linspace(0, math.tau, ticks + 1)[1:]
    return _along(poses, (angle - np.sin(angle)) / math.tau)


def braking_ramp(position: Joints, speed: Joints, tick: float, rate: float = BRAKING) -> Motion:
    """Return joint targets that brake from `position` in rad and `speed` in rad/s to rest.

    The path is straight in joint space, and the fastest joint decelerates at `rate` in rad/s^2.
    """
    ticks = max(math.ceil(abs(speed).max() / rate / tick), 1)
    return position + tick * np.cumsum(1 - np.arange(1, ticks + 1) / ticks)[:, None] * speed


def _along(poses: Motion, progress: Float[np.ndarray, " ticks"]) -> Motion:
    """Return the joint angles at these fractions of a path through evenly spaced poses."""
    knots = np.linspace(0, 1, len(poses))
    return np.column_stack([np.interp(progress, knots, angles) for angles in poses.T])


def _progress(time_at_top_speed: float, tick: float) -> Float[np.ndarray, " ticks"]:
    """Return the fraction of the path at each tick, for a speed that is half a sine wave."""
    duration = max(math.pi / 2 * time_at_top_speed, 0.2)
    angle = np.linspace(0, math.pi, math.ceil(duration / tick) + 1)[1:]
    return (1 - np.cos(angle)) / 2
