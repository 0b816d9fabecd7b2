"""Arithmetic on `qpos`, whose quaternions cannot simply be added to."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import deriv_expmap, mjx, quat_inv, quat_mul


def displace(
    model: mjx.Model, qpos: Float[Array, " nq"], change: Float[Array, " nv"]
) -> Float[Array, " nq"]:
    """Moves `qpos` by a vector in velocity coordinates, keeping quaternions on their sphere."""
    if model.nq == model.nv:
        return qpos + change
    parts = []
    joints = zip(model.jnt_type, model.jnt_qposadr, model.jnt_dofadr, strict=True)
    for kind, position, dof in joints:
        flat = {mjx.JointType.FREE: 3, mjx.JointType.BALL: 0}.get(kind, 1)
        parts.append(qpos[position : position + flat] + change[dof : dof + flat])
        if flat != 1:  # a quaternion follows
            parts.append(_turn(qpos[position + flat :][:4], change[dof + flat :][:3]))
    return jnp.concatenate(parts)


def rotation_between(start: Float[Array, "4"], end: Float[Array, "4"]) -> Float[Array, "3"]:
    """The shortest rotation from one unit quaternion to another, in radians, in `start`'s frame."""
    turn = quat_mul(quat_inv(start), end)
    turn = jnp.where(turn[0] < 0, -turn, turn)
    sine = jnp.sqrt(turn[1:] @ turn[1:] + 1e-16)
    return 2 * jnp.arctan2(sine, turn[0]) * turn[1:] / sine


def rate_of_shift(
    model: mjx.Model, shift: Float[Array, " nv"], qvel: Float[Array, " nv"]
) -> Float[Array, " nv"]:
    """How fast a displacement grows. For a rotation vector, that is not the angular velocity."""
    free, ball = model.jnt_type == mjx.JointType.FREE, model.jnt_type == mjx.JointType.BALL
    turns = (model.jnt_dofadr + 3 * free)[free | ball, None] + np.arange(3)
    return (
        qvel.at[turns].set(jax.vmap(deriv_expmap)(shift[turns], qvel[turns]))
        if turns.size
        else qvel
    )


# These two are jitted so that each is traced once, and not for every body.
@jax.jit
def skew(vector: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """The matrix of the cross product."""
    x, y, z = vector
    return jnp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


@jax.jit
def rotation_matrix(quaternion: Float[Array, "4"]) -> Float[Array, "3 3"]:
    """Of a quaternion of any length."""
    crossed = skew(quaternion[1:])
    return jnp.eye(3) + 2 * (quaternion[0] * crossed + crossed @ crossed) / (
        quaternion @ quaternion
    )


def _turn(quaternion: Float[Array, "4"], rotation: Float[Array, "3"]) -> Float[Array, "4"]:
    # The offset keeps the gradient finite, and right, at zero rotation.
    angle = jnp.sqrt(rotation @ rotation + 1e-16)
    real, imaginary = jnp.cos(angle / 2), rotation * jnp.sinc(angle / (2 * np.pi)) / 2
    scalar, vector = quaternion[:1], quaternion[1:]
    axis = scalar * imaginary + real * vector + jnp.cross(vector, imaginary)
    turned = jnp.concatenate([scalar * real - vector @ imaginary, axis])
    return turned / jnp.linalg.norm(turned)
