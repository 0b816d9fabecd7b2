"""Rotations and small symmetric matrices, with finite derivatives at zero rotation."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import quat_inv, quat_mul

Vector3 = Float[Array, "3"]
Matrix3 = Float[Array, "3 3"]
Quaternion = Float[Array, "4"]


# This and `quat_to_mat` are jitted so that each is traced once, and not for every body.
@jax.jit
def skew(vector: Vector3) -> Matrix3:
    """Return the matrix that takes any `x` to the cross product of `vector` and `x`."""
    x, y, z = vector
    return jnp.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


@jax.jit
def quat_to_mat(quaternion: Quaternion) -> Matrix3:
    """Return the rotation matrix of a quaternion, which need not have unit length."""
    crossed = skew(quaternion[1:])
    unscaled = 2 * (quaternion[0] * crossed + crossed @ crossed)
    return jnp.eye(3) + unscaled / (quaternion @ quaternion)


def rotation_between(start: Quaternion, end: Quaternion) -> Vector3:
    """Return the shortest rotation vector from one unit quaternion to another.

    It is in radians and in `start`'s frame, like the result of `mju_subQuat`.
    """
    relative = quat_mul(quat_inv(start), end)
    relative = jnp.where(relative[0] < 0, -relative, relative)
    sine = jnp.sqrt(relative[1:] @ relative[1:] + 1e-16)
    return 2 * jnp.arctan2(sine, relative[0]) * relative[1:] / sine


def quat_to_rotvec(quaternion: Quaternion) -> Vector3:
    """Return the shortest rotation vector of a unit quaternion, in radians."""
    return rotation_between(jnp.eye(4)[0], quaternion)


def quat_integrate(quaternion: Quaternion, rotation: Vector3) -> Quaternion:
    """Return the unit quaternion after a further rotation vector, in radians in its own frame."""
    # The offset keeps the gradient finite, and right, at zero rotation.
    angle = jnp.sqrt(rotation @ rotation + 1e-16)
    real = jnp.cos(angle / 2)
    imaginary = rotation * jnp.sinc(angle / (2 * np.pi)) / 2
    scalar = quaternion[:1]
    vector = quaternion[1:]
    axis = scalar * imaginary + real * vector + jnp.cross(vector, imaginary)
    turned = jnp.concatenate([scalar * real - vector @ imaginary, axis])
    return turned / jnp.linalg.norm(turned)


def symmetric(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Return the matrix with its upper triangle mirrored, so the lower one is never computed."""
    return jnp.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)


def weighted_gram(
    rows: Float[Array, "rows n"], weights: Float[Array, " rows"]
) -> Float[Array, "n n"]:
    """Return `rows.T @ diag(weights) @ rows`, computing only one of its triangles."""
    return symmetric(rows.T * weights @ rows)
