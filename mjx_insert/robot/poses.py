"""Rigid poses as 4 x 4 matrices, and how to make one pose of an arm the default of its spec."""

import mujoco
import numpy as np
from jaxtyping import Float, Int

Pose = Float[np.ndarray, "4 4"]


def to_pose(position: Float[np.ndarray, "3"], quaternion: Float[np.ndarray, "4"]) -> Pose:
    """From MuJoCo's `pos` and `quat`."""
    pose, rotation = np.eye(4), np.zeros(9)
    mujoco.mju_quat2Mat(rotation, np.asarray(quaternion, float))
    pose[:3] = np.column_stack([rotation.reshape(3, 3), position])
    return pose


def from_pose(pose: Pose) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "4"]]:
    """To MuJoCo's `pos` and `quat`."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, pose[:3, :3].flatten())
    return pose[:3, 3].round(14), quaternion


def from_angles(position: Float[np.ndarray, "3"], angles: Float[np.ndarray, "3"]) -> Pose:
    """From roll, pitch and yaw in radians, about the fixed x, y and z axes in turn, as in URDF."""
    quaternion = np.zeros(4)
    mujoco.mju_euler2Quat(quaternion, np.asarray(angles, float), "XYZ")
    return to_pose(position, quaternion)


def posed(model: mujoco.MjModel, qpos: Float[np.ndarray, " joints"]) -> mujoco.MjData:
    """Where everything is at these joint angles."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data


def body_poses(data: mujoco.MjData) -> Float[np.ndarray, "bodies 4 4"]:
    """Of each body in the world, the world first."""
    return np.array(list(map(to_pose, data.xpos, data.xquat)))


def set_default_pose(
    spec: mujoco.MjSpec,
    qpos: Float[np.ndarray, " joints"],
    bodies: Float[np.ndarray, "bodies 4 4"],
    anchors: Float[np.ndarray, "joints 3"],
    axes: Float[np.ndarray, "joints 3"],
) -> None:
    """Says where the bodies and hinges of a compiled spec lie in the world at the angles `qpos`."""
    for body in spec.bodies[1:]:
        body.pos, body.quat = from_pose(np.linalg.solve(bodies[body.parent.id], bodies[body.id]))
    for joint, angle, anchor, axis in zip(spec.joints, qpos, anchors, axes, strict=True):
        local = np.linalg.solve(bodies[joint.parent.id], np.c_[[*anchor, 1], [*axis, 0]])
        joint.ref, (joint.pos, joint.axis) = angle, local[:3].T.round(14)


def link_of_body(model: mujoco.MjModel) -> Int[np.ndarray, " bodies"]:
    """For each body of a serial arm, how many joints lie between it and the world."""
    return np.maximum(model.body_jntadr + model.body_jntnum, 0)[model.body_weldid]
