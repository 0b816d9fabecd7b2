"""The tool's pose and speed in the cell frame, for the motions that no controller makes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import CROSS, Frames, forward_kinematics, tip_state
from mjx_insert.ur.stream import Joints

Point = Float[np.ndarray, "3"]
Twist = Float[np.ndarray, "6"]
"""The tip's velocity in m/s, and then the tool's angular velocity in rad/s."""

UP = np.array([0.0, 0.0, 1.0])
_DAMPING = 1e-7  # of the least-squares solution, which keeps it finite at a singular pose


class Tool(NamedTuple):
    """The tool in one pose of the arm."""

    position: Point
    """The middle of the bottle's base, in metres."""
    axis: Point
    """The unit vector from the flange to the tip."""
    frames: Frames
    jacobian: Float[np.ndarray, "6 6"]
    """The matrix that takes joint speeds to a `Twist`."""

    def joint_speeds(self, twist: Twist) -> Joints:
        """Return the joint speeds, in rad/s, that come nearest to giving this twist."""
        normal = self.jacobian.T @ self.jacobian + _DAMPING * np.eye(len(twist))
        return np.linalg.solve(normal, self.jacobian.T @ twist)


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the cross products of rows. `np.cross` would take most of a tick's work."""
    return (a[..., :, None] * b[..., None, :]).reshape(*a.shape[:-1], 9) @ CROSS


def tool_at(workcell: Workcell, qpos: Joints) -> Tool:
    """Return the tool at these joint angles, in radians."""
    frames = forward_kinematics(workcell.arm.chain, qpos)
    position, axis = (frames[-1, :3] @ workcell.arm.chain.tool).T
    hinges = frames[:, :3, 2]
    linear = _cross(hinges, position - frames[:, :3, 3])
    return Tool(position, axis, frames, np.hstack([linear, hinges]).T)


def tool_speed(
    workcell: Workcell, qpos: np.ndarray, qvel: np.ndarray, frame: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return the speed of the faster of the tip and the flange in m/s, for one state or rows.

    It is measured in a frame that moves with the velocity `frame`.
    """
    chain = workcell.arm.chain
    tip = tip_state(chain, forward_kinematics(chain, qpos), qvel)
    velocity = tip.velocity - frame
    flange = velocity - workcell.gripper.length * _cross(tip.angular_velocity, tip.axis)
    return np.sqrt(np.maximum((velocity**2).sum(-1), (flange**2).sum(-1)))


def moved(workcell: Workcell, qpos: Joints, shift: Point, guess: Joints | None = None) -> Joints:
    """Return the pose that has the tool shifted from `qpos` by a vector in metres, and not turned.

    It takes one Newton step from `guess`, which must be within a few millimetres of the answer.
    """
    goal = tool_at(workcell, qpos)
    tool = goal if guess is None else tool_at(workcell, guess)
    turn = _cross(tool.frames[-1, :3, :3].T, goal.frames[-1, :3, :3].T).sum(0) / 2
    step = tool.joint_speeds(np.r_[goal.position + shift - tool.position, turn])
    return (qpos if guess is None else guess) + step
