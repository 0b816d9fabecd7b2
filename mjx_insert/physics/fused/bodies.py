"""Where the bodies are and how they move, in the world's axes, and the inertia of their joints."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.positions import rotation_matrix, skew

Vectors = Float[Array, "*batch 3"]


class Frame(NamedTuple):
    """The pose and the motion of one frame, or of one for each body."""

    rotation: Float[Array, "*batch 3 3"]
    position: Vectors
    velocity: Vectors
    angular_velocity: Vectors
    acceleration: Vectors
    """This and the next are those at which no joint accelerates."""
    angular_acceleration: Vectors


class Bodies(NamedTuple):
    """All that the rest of a step needs of the tree."""

    frames: Frame
    centers: Frame
    """At each centre of mass, on the principal axes."""
    axes: Float[Array, "nv 3"]
    anchors: Float[Array, "nv 3"]


def locate(model: mjx.Model, qpos: Array, qvel: Array, mocap_pos: Any, mocap_quat: Any) -> Bodies:
    """Forward kinematics, with velocities."""
    frames, axes, anchors = [Frame(jnp.eye(3), *jnp.zeros((5, 3)))], [], []
    for body in range(1, model.nbody):
        pose, mocap = (model.body_pos[body], model.body_quat[body]), model.body_mocapid[body]
        pose = pose if mocap < 0 else (mocap_pos[mocap], mocap_quat[mocap])
        frame = attached(frames[model.body_parentid[body]], *pose)
        for joint in model.body_jntadr[body] + np.arange(model.body_jntnum[body]):
            move, sizes = _JOINTS[model.jnt_type[joint]]
            position, dof = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
            own = (qpos - model.qpos0 if sizes[0] == 1 else qpos)[position : position + sizes[0]]
            given = model.jnt_axis[joint], model.jnt_pos[joint], own, qvel[dof : dof + sizes[1]]
            frame, axis, anchor = move(frame, *given)
            axes.append(axis)
            anchors += [anchor] * len(axis)
        frames.append(frame)
    every = jax.tree.map(lambda *parts: jnp.stack(parts), *frames)
    centers = jax.vmap(attached)(every, model.body_ipos, model.body_iquat)
    return Bodies(every, centers, jnp.concatenate(axes), jnp.stack(anchors))


@jax.jit
def attached(frame: Frame, position: Vectors, quaternion: Float[Array, "4"]) -> Frame:
    """The frame that is fixed to another at this pose."""
    moved = _shifted(frame, frame.rotation @ position)
    return moved._replace(rotation=frame.rotation @ rotation_matrix(quaternion))


def moved_by(model: mjx.Model) -> Bool[np.ndarray, "nbody nv"]:
    """Which degrees of freedom move each body."""
    moved = model.dof_bodyid == np.arange(model.nbody)[:, None]
    for body in range(1, model.nbody):
        moved[body] |= moved[model.body_parentid[body]]
    return moved


def jacobians(
    model: mjx.Model, bodies: Bodies, points: Float[Array, "points 3"], shares: np.ndarray
) -> Float[Array, "points 6 nv"]:
    """The linear and then angular velocity of points, from rows of `moved_by` or differences."""
    kinds, place = model.jnt_type[model.dof_jntid], np.arange(model.nv)
    place -= model.jnt_dofadr[model.dof_jntid]
    slides = ((kinds == mjx.JointType.SLIDE) | (kinds == mjx.JointType.FREE) & (place < 3))[:, None]
    swing = jnp.cross(bodies.axes, points[:, None] - bodies.anchors)
    linear = jnp.where(slides, bodies.axes, swing)
    angular = jnp.broadcast_to(bodies.axes * ~slides, linear.shape)
    return jnp.concatenate([linear, angular], -1).mT * shares[:, None]


def center_jacobians(model: mjx.Model, bodies: Bodies) -> Float[Array, "nbody 6 nv"]:
    """Of the centres of mass. The angular rows are on each body's principal axes."""
    rows = jacobians(model, bodies, bodies.centers.position, moved_by(model))
    return jnp.concatenate([rows[:, :3], bodies.centers.rotation.mT @ rows[:, 3:]], 1)


def mass_matrix(model: mjx.Model, rows: Float[Array, "nbody 6 nv"]) -> Float[Array, "nv nv"]:
    """From `center_jacobians`. As a sum of squares, it keeps its digits in float32."""
    masses = jnp.c_[jnp.tile(model.body_mass[:, None], 3), model.body_inertia]
    return weighted_square(rows.reshape(-1, model.nv), masses.ravel()) + jnp.diag(
        model.dof_armature
    )


def bias_force(model: mjx.Model, centers: Frame, rows: Float[Array, "nbody 6 nv"]) -> Array:
    """The Coriolis and centrifugal force on each joint."""
    spin = to_local(centers, centers.angular_velocity)
    torque = model.body_inertia * to_local(centers, centers.angular_acceleration)
    torque += jnp.cross(spin, model.body_inertia * spin)
    return on_joints(rows, model.body_mass[:, None] * centers.acceleration, torque)


def on_joints(rows: Float[Array, "nbody 6 nv"], force: Vectors, torque: Vectors) -> Array:
    """The joint forces of a force in the world's axes and a torque in its own on each body."""
    return jnp.tensordot(jnp.c_[force, torque], rows, 2)


def to_local(frames: Frame, vectors: Vectors) -> Vectors:
    """From the world's axes to each frame's."""
    return (frames.rotation * vectors[..., None]).sum(-2)


def weighted_square(rows: Float[Array, "rows nv"], weights: Array) -> Float[Array, "nv nv"]:
    """The transpose of the rows, times the weights, times the rows."""
    return symmetric(rows.T * weights @ rows)


def symmetric(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Mirrors the upper triangle, so that the lower one is never computed."""
    return jnp.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def _shifted(frame: Frame, offset: Vectors) -> Frame:
    swing = jnp.cross(frame.angular_velocity, offset)
    turning = jnp.cross(frame.angular_acceleration, offset)
    return frame._replace(
        position=frame.position + offset,
        velocity=frame.velocity + swing,
        acceleration=frame.acceleration + turning + jnp.cross(frame.angular_velocity, swing),
    )


def _turned(frame: Frame, anchor: Vectors, turn: Array, spin: Vectors) -> tuple[Frame, Vectors]:
    """After a turn about an anchor, at an angular velocity in the world's axes. And that anchor."""
    pivot = _shifted(frame, frame.rotation @ anchor)
    pivot = pivot._replace(
        rotation=frame.rotation @ turn,
        angular_velocity=frame.angular_velocity + spin,
        angular_acceleration=frame.angular_acceleration + jnp.cross(frame.angular_velocity, spin),
    )
    return _shifted(pivot, -pivot.rotation @ anchor), pivot.position


# Each gives the frame after the joint, the axis of each of its degrees of freedom, and its anchor.
@jax.jit
def _hinge(frame: Frame, axis: Array, anchor: Array, angle: Array, speed: Array) -> tuple:
    along = jnp.outer(axis, axis)
    turn = along + jnp.cos(angle) * (jnp.eye(3) - along) + jnp.sin(angle) * skew(axis)
    axis = frame.rotation @ axis
    frame, anchor = _turned(frame, anchor, turn, axis * speed)
    return frame, axis[None], anchor


@jax.jit
def _slide(frame: Frame, axis: Array, _anchor: Array, travel: Array, speed: Array) -> tuple:
    axis = frame.rotation @ axis
    frame, coriolis = _shifted(frame, axis * travel), jnp.cross(frame.angular_velocity, axis)
    acceleration = frame.acceleration + 2 * speed * coriolis
    frame = frame._replace(velocity=frame.velocity + axis * speed, acceleration=acceleration)
    return frame, axis[None], frame.position


@jax.jit
def _ball(frame: Frame, _axis: Array, anchor: Array, quaternion: Array, spin: Array) -> tuple:
    turn = rotation_matrix(quaternion)
    frame, anchor = _turned(frame, anchor, turn, frame.rotation @ turn @ spin)
    return frame, frame.rotation.T, anchor


@jax.jit
def _free(_frame: Frame, _axis: Array, _anchor: Array, pose: Array, speeds: Array) -> tuple:
    rotation = rotation_matrix(pose[3:])
    frame = Frame(rotation, pose[:3], speeds[:3], rotation @ speeds[3:], *jnp.zeros((2, 3)))
    return frame, jnp.r_[jnp.eye(3), rotation.T], frame.position


_JOINTS: dict[int, tuple[Any, tuple[int, int]]] = {
    mjx.JointType.FREE: (_free, (7, 6)),
    mjx.JointType.BALL: (_ball, (4, 3)),
    mjx.JointType.SLIDE: (_slide, (1, 1)),
    mjx.JointType.HINGE: (_hinge, (1, 1)),
}
