"""Rigid poses as homogeneous transforms, and the poses of a MuJoCo model's bodies."""

import mujoco
import numpy as np
from jaxtyping import Float, Int

Pose = Float[np.ndarray, "4 4"]
"""A homogeneous transform, whose translation is in metres."""


def pose_from_quat(position: Float[np.ndarray, "3"], quaternion: Float[np.ndarray, "4"]) -> Pose:
    """Return the pose that MuJoCo's `pos` and `quat` describe."""
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, np.asarray(quaternion, float))
    pose = np.eye(4)
    pose[:3, :3] = rotation.reshape(3, 3)
    pose[:3, 3] = position
    return pose


def pose_from_rpy(position: Float[np.ndarray, "3"], angles: Float[np.ndarray, "3"]) -> Pose:
    """Return the pose at a position in metres, rotated by roll, pitch and yaw in radians.

    As in URDF, the rotations are about the fixed x, y and z axes in turn.
    """
    quaternion = np.zeros(4)
    mujoco.mju_euler2Quat(quaternion, np.asarray(angles, float), "XYZ")
    return pose_from_quat(position, quaternion)


def pos_and_quat(pose: Pose) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "4"]]:
    """Return a pose as MuJoCo's `pos` and `quat`."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, pose[:3, :3].flatten())
    return pose[:3, 3].round(14), quaternion


def posed_data(model: mujoco.MjModel, qpos: Float[np.ndarray, " joints"]) -> mujoco.MjData:
    """Return new data with the poses of all bodies, geoms and sites at these joint positions."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    return data


def body_poses(data: mujoco.MjData) -> Float[np.ndarray, "bodies 4 4"]:
    """Return the pose of each body in the world frame, beginning with the world's own."""
    return np.array(list(map(pose_from_quat, data.xpos, data.xquat)))


def set_default_pose(
    spec: mujoco.MjSpec,
    qpos: Float[np.ndarray, " joints"],
    bodies: Float[np.ndarray, "bodies 4 4"],
    anchors: Float[np.ndarray, "joints 3"],
    axes: Float[np.ndarray, "joints 3"],
) -> None:
    """Make `qpos` the default pose of a spec, and place its bodies and hinges for that pose.

    Args:
        spec: A spec that has been compiled, so that its elements have indices.
        qpos: The joint angles of the new default pose, in radians.
        bodies: The pose of each body in the world frame, at those angles.
        anchors: A point of each hinge's axis in the world frame, in metres.
        axes: The direction of each hinge's axis in the world frame.
    """
    for body in spec.bodies[1:]:
        body.pos, body.quat = pos_and_quat(np.linalg.solve(bodies[body.parent.id], bodies[body.id]))
    for joint, angle, anchor, axis in zip(spec.joints, qpos, anchors, axes, strict=True):
        in_world = np.column_stack([np.append(anchor, 1), np.append(axis, 0)])
        in_body = np.linalg.solve(bodies[joint.parent.id], in_world).round(14)
        joint.ref = angle
        joint.pos = in_body[:3, 0]
        joint.axis = in_body[:3, 1]


def link_of_body(model: mujoco.MjModel) -> Int[np.ndarray, " bodies"]:
    """Return, for each body of a serial arm, how many joints lie between it and the world."""
    return np.maximum(model.body_jntadr + model.body_jntnum, 0)[model.body_weldid]
