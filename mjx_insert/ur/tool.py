"""The arm's kinematics and inverse dynamics in NumPy, for motions that the driver plans."""

from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import (
    Frames,
    cross,
    flange_velocity,
    forward_kinematics,
    joint_axes,
    point_jacobian,
    tip_state,
)

Joints = Float[np.ndarray, "6"]
"""One value for each joint of a Universal Robot."""
Point = Float[np.ndarray, "3"]
"""A position or a direction."""
Twist = Float[np.ndarray, "6"]
"""The tip's velocity in m/s, and then the tool's angular velocity in rad/s."""

UP = np.array([0.0, 0.0, 1.0])
_DAMPING = 1e-7  # of the least-squares solution, which keeps it finite at a singular pose


class ToolState(NamedTuple):
    """The tool's pose and Jacobian in one pose of the arm."""

    position: Point
    """The position of the tip (the centre of the bottle's base) in the cell frame, in metres."""
    axis: Point
    """The unit vector from the flange to the tip."""
    frames: Frames
    """The pose of each joint's frame in the cell frame."""
    jacobian: Float[np.ndarray, "6 6"]
    """The matrix that takes joint speeds to a `Twist`."""

    def joint_speeds(self, twist: Twist) -> Joints:
        """Return the joint speeds, in rad/s, that give this twist, by damped least squares."""
        normal = self.jacobian.T @ self.jacobian + _DAMPING * np.eye(len(twist))
        return np.linalg.solve(normal, self.jacobian.T @ twist)


def tool_at(workcell: Workcell, qpos: Joints) -> ToolState:
    """Return the tool's pose and Jacobian at these joint angles, in radians."""
    frames = forward_kinematics(workcell.arm.chain, qpos)
    position, axis = (frames[-1, :3] @ workcell.arm.chain.tool).T
    jacobian = np.hstack([point_jacobian(frames, position), joint_axes(frames)]).T
    return ToolState(position, axis, frames, jacobian)


def tool_speed(
    workcell: Workcell, qpos: np.ndarray, qvel: np.ndarray, frame_velocity: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return the larger of the tip's and the flange's speed in m/s, for one state or rows of them.

    The speed is relative to a frame that moves with `frame_velocity`, in m/s.
    """
    chain = workcell.arm.chain
    tip = tip_state(chain, forward_kinematics(chain, qpos), qvel)
    velocity = tip.velocity - frame_velocity
    flange = flange_velocity(tip._replace(velocity=velocity), workcell.gripper.length)
    return np.sqrt(np.maximum((velocity**2).sum(-1), (flange**2).sum(-1)))


def translate_tool(
    workcell: Workcell, qpos: Joints, shift: Point, guess: Joints | None = None
) -> Joints:
    """Return the joint angles that translate the tool from `qpos` by `shift`, without rotation.

    `shift` is in metres, in the cell frame. The inverse kinematics is one Newton step from `guess`,
    or else from `qpos`, which must be within a few millimetres of the answer.
    """
    goal = tool_at(workcell, qpos)
    tool = goal if guess is None else tool_at(workcell, guess)
    rotation = cross(tool.frames[-1, :3, :3].T, goal.frames[-1, :3, :3].T).sum(0) / 2
    step = tool.joint_speeds(np.r_[goal.position + shift - tool.position, rotation])
    return (qpos if guess is None else guess) + step


def rigid_body_torque(model: mujoco.MjModel, data: mujoco.MjData) -> Joints:
    """Return the inverse dynamics of the state in `data` in N m, with gravity but no rotors."""
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    torque = np.zeros(model.nv)
    mujoco.mj_rne(model, data, 1, torque)
    return torque
