"""Forward kinematics and Jacobians of a MuJoCo tree and its fixed tendons, in plain JAX.

Everything is in the world's axes and in SI units. The code has a few operations for each body, so
that `fuse` can fold away the zeros of a particular model.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mjx_insert.geometry.kinematics import hinge_jacobian
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.math import Matrix3, Quaternion, Vector3, quat_to_mat, skew
from mjx_insert.physics.common.model import concrete_or_zeros


class Frame(NamedTuple):
    """The pose and the motion of a frame, or of a batch of frames, in world axes and SI units."""

    rotation: Float[Array, "*batch 3 3"]
    position: Float[Array, "*batch 3"]
    velocity: Float[Array, "*batch 3"]
    angular_velocity: Float[Array, "*batch 3"]
    bias_acceleration: Float[Array, "*batch 3"]
    """The linear acceleration when `qacc` is zero."""
    bias_angular_acceleration: Float[Array, "*batch 3"]
    """The angular acceleration when `qacc` is zero."""


class Kinematics(NamedTuple):
    """The frames and the joint axes of a tree in one state."""

    bodies: Frame
    """Each body's frame, whose pose is MuJoCo's `xmat` and `xpos`."""
    inertial: Frame
    """Each body's frame at its centre of mass and on its principal axes: `ximat` and `xipos`."""
    axes: Float[Array, "nv 3"]
    """The unit vector along or about which each degree of freedom moves."""
    anchors: Float[Array, "nv 3"]
    """A point on each degree of freedom's axis, in metres in the world frame."""


class _JointResult(NamedTuple):
    """A frame after a joint has moved it, with that joint's axes and anchor."""

    frame: Frame
    axes: Float[Array, "dofs 3"]
    anchor: Vector3


def kinematics(
    model: mjx.Model,
    qpos: Float[Array, " nq"],
    qvel: Float[Array, " nv"],
    mocap_pos: Float[Array | np.ndarray, "nmocap 3"] | None = None,
    mocap_quat: Float[Array | np.ndarray, "nmocap 4"] | None = None,
) -> Kinematics:
    """Return the pose and the motion of every body, as `mj_kinematics` and `mj_comVel` find them.

    Without `mocap_pos` and `mocap_quat`, mocap bodies stay where the model puts them.
    """
    frames = [Frame(jnp.eye(3), *jnp.zeros((5, 3)))]
    axes = []
    anchors = []
    for body in range(1, model.nbody):
        parent = frames[model.body_parentid[body]]
        mocap = model.body_mocapid[body]
        if mocap < 0 or mocap_pos is None or mocap_quat is None:
            frame = attached_frame(parent, model.body_pos[body], model.body_quat[body])
        else:
            frame = attached_frame(parent, mocap_pos[mocap], mocap_quat[mocap])
        for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
            frame, joint_axes, anchor = _apply_joint(model, joint, frame, qpos, qvel)
            axes.append(joint_axes)
            anchors += [anchor] * len(joint_axes)
        frames.append(frame)
    bodies = jax.tree.map(lambda *fields: jnp.stack(fields), *frames)
    inertial = jax.vmap(attached_frame)(bodies, model.body_ipos, model.body_iquat)
    return Kinematics(bodies, inertial, jnp.concatenate(axes), jnp.stack(anchors))


@jax.jit
def attached_frame(frame: Frame, position: Vector3, quaternion: Quaternion) -> Frame:
    """Return the frame that is fixed to another at this relative pose."""
    moved = _translated(frame, frame.rotation @ position)
    return moved._replace(rotation=frame.rotation @ quat_to_mat(quaternion))


def attached_frames(
    bodies: Frame,
    body_ids: Int[np.ndarray, " n"],
    positions: Float[Array, "n 3"],
    quaternions: Float[Array, "n 4"],
) -> Frame:
    """Return the frames of geoms or sites, from their bodies and their poses in those bodies."""
    parents = jax.tree.map(lambda field: field[body_ids], bodies)
    return jax.vmap(attached_frame)(parents, positions, quaternions)


def to_local(frames: Frame, vectors: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3"]:
    """Rotate vectors from the world's axes into the axes of each frame."""
    return (frames.rotation * vectors[..., None]).sum(-2)


def ancestor_dofs(model: mjx.Model) -> Bool[np.ndarray, "nbody nv"]:
    """Return the mask of the degrees of freedom that move each body."""
    mask = model.dof_bodyid == np.arange(model.nbody)[:, None]
    for body in range(1, model.nbody):
        mask[body] |= mask[model.body_parentid[body]]
    return mask


def point_jacobians(
    model: mjx.Model,
    tree: Kinematics,
    points: Float[Array, "points 3"],
    dof_signs: Float[Array | np.ndarray, "points nv"],
) -> Float[Array, "points 6 nv"]:
    """Return the three linear and then the three angular rows of `mj_jac` for each point.

    Args:
        model: The model of the tree.
        tree: The result of `kinematics`.
        points: Positions in the world's frame, in metres.
        dof_signs: For each point, the row of `ancestor_dofs` of its body. The difference of two
            bodies' rows gives the Jacobian of their relative velocity.
    """
    kind = model.jnt_type[model.dof_jntid]
    index_in_joint = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
    translates = (kind == mjx.JointType.SLIDE) | (kind == mjx.JointType.FREE) & (index_in_joint < 3)
    translates = translates[:, None]
    linear = jnp.where(translates, tree.axes, hinge_jacobian(tree.axes, tree.anchors, points))
    angular = jnp.broadcast_to(tree.axes * ~translates, linear.shape)
    return jnp.concatenate([linear, angular], -1).mT * dof_signs[:, None]


def dof_qposadr(model: mjx.Model) -> Int[np.ndarray, " nv"]:
    """Return the index in `qpos` of each degree of freedom, valid only for hinges and slides."""
    return model.jnt_qposadr[model.dof_jntid]


def fixed_tendon_jacobian(model: mjx.Model) -> Float[Array, "ntendon nv"]:
    """Return `ten_J` of a model whose tendons are all fixed.

    Its product with `qpos[dof_qposadr(model)]` is the tendons' lengths.
    """
    tendon_of_wrap = np.repeat(np.eye(model.ntendon), model.tendon_num, 1)
    dof_of_wrap = np.eye(model.nv)[model.jnt_dofadr[model.wrap_objid]]
    return tendon_of_wrap * model.wrap_prm @ dof_of_wrap


def pose_at_qpos0(
    model: mjx.Model,
    body: int,
    position: Float[np.ndarray, "3"],
    quaternion: Float[np.ndarray, "4"] | None = None,
) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3 3"]]:
    """Return the position and the rotation matrix, at `qpos0`, of a frame that is fixed in a body.

    This runs in NumPy, for decisions that must be made while JAX traces. It needs a model whose
    bodies' poses are not traced.
    """
    rotation = np.eye(3) if quaternion is None else _numpy_matrix(quaternion)
    while body:
        in_parent = _numpy_matrix(concrete_or_zeros(model.body_quat)[body])
        position = concrete_or_zeros(model.body_pos)[body] + in_parent @ position
        rotation = in_parent @ rotation
        body = model.body_parentid[body]
    return position, rotation


def _numpy_matrix(quaternion: np.ndarray) -> np.ndarray:
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, quaternion.astype(float))
    return matrix.reshape(3, 3)


def _apply_joint(
    model: mjx.Model, joint: int, frame: Frame, qpos: Array, qvel: Array
) -> _JointResult:
    """Return a frame after one of its body's joints has moved it."""
    kind = model.jnt_type[joint]
    address = model.jnt_qposadr[joint]
    dof = model.jnt_dofadr[joint]
    if kind == mjx.JointType.FREE:
        return _free(qpos[address : address + 7], qvel[dof : dof + 6])
    if kind == mjx.JointType.BALL:
        return _ball(frame, model.jnt_pos[joint], qpos[address : address + 4], qvel[dof : dof + 3])
    displacement = (qpos - model.qpos0)[address : address + 1]
    speed = qvel[dof : dof + 1]
    if kind == mjx.JointType.SLIDE:
        return _slide(frame, model.jnt_axis[joint], displacement, speed)
    return _hinge(frame, model.jnt_axis[joint], model.jnt_pos[joint], displacement, speed)


# The four joints are jitted so that each is traced once, and not for every body.
@jax.jit
def _hinge(
    frame: Frame, axis: Vector3, anchor: Vector3, angle: Array, speed: Array
) -> _JointResult:
    along = jnp.outer(axis, axis)
    rotation = along + jnp.cos(angle) * (jnp.eye(3) - along) + jnp.sin(angle) * skew(axis)
    axis = frame.rotation @ axis
    frame, anchor = _rotated(frame, anchor, rotation, axis * speed)
    return _JointResult(frame, axis[None], anchor)


@jax.jit
def _slide(frame: Frame, axis: Vector3, distance: Array, speed: Array) -> _JointResult:
    axis = frame.rotation @ axis
    frame = _translated(frame, axis * distance)
    axis_rate = jnp.cross(frame.angular_velocity, axis)
    frame = frame._replace(
        bias_acceleration=frame.bias_acceleration + 2 * speed * axis_rate,
        velocity=frame.velocity + axis * speed,
    )
    return _JointResult(frame, axis[None], frame.position)


@jax.jit
def _ball(frame: Frame, anchor: Vector3, quaternion: Quaternion, spin: Vector3) -> _JointResult:
    rotation = quat_to_mat(quaternion)
    frame, anchor = _rotated(frame, anchor, rotation, frame.rotation @ rotation @ spin)
    return _JointResult(frame, frame.rotation.T, anchor)


@jax.jit
def _free(pose: Float[Array, "7"], velocity: Float[Array, "6"]) -> _JointResult:
    rotation = quat_to_mat(pose[3:])
    frame = Frame(
        rotation=rotation,
        position=pose[:3],
        velocity=velocity[:3],
        angular_velocity=rotation @ velocity[3:],
        bias_acceleration=jnp.zeros(3),
        bias_angular_acceleration=jnp.zeros(3),
    )
    return _JointResult(frame, jnp.concatenate([jnp.eye(3), rotation.T]), frame.position)


def _translated(frame: Frame, offset: Vector3) -> Frame:
    """Return a frame rigidly attached to `frame` at `offset`, in metres in the world's axes."""
    offset_rate = jnp.cross(frame.angular_velocity, offset)
    tangential = jnp.cross(frame.bias_angular_acceleration, offset)
    centripetal = jnp.cross(frame.angular_velocity, offset_rate)
    return frame._replace(
        position=frame.position + offset,
        velocity=frame.velocity + offset_rate,
        bias_acceleration=frame.bias_acceleration + tangential + centripetal,
    )


def _rotated(
    frame: Frame, anchor: Vector3, rotation: Matrix3, spin: Vector3
) -> tuple[Frame, Vector3]:
    """Return `frame` rotated about a local anchor point, and that anchor's world position.

    `spin` is the angular velocity that the joint adds, in the world's axes.
    """
    pivot = _translated(frame, frame.rotation @ anchor)
    spin_rate = jnp.cross(frame.angular_velocity, spin)
    pivot = pivot._replace(
        rotation=frame.rotation @ rotation,
        angular_velocity=frame.angular_velocity + spin,
        bias_angular_acceleration=frame.bias_angular_acceleration + spin_rate,
    )
    return _translated(pivot, -pivot.rotation @ anchor), pivot.position
