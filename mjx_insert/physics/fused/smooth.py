"""The mass matrix, the bias force and the forces of wrenches, from the bodies' Jacobians."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import (
    Frame,
    Kinematics,
    ancestor_dofs,
    fixed_tendon_jacobian,
    point_jacobians,
    to_local,
)
from mjx_insert.physics.common.math import weighted_gram
from mjx_insert.physics.common.sparsity import same_branch

BodyJacobians = Float[Array, "nbody 6 nv"]
"""The Jacobian of each body's centre of mass.

Its three linear rows are in the world's axes, and its three angular rows in the body's principal
axes.
"""


def body_jacobians(model: mjx.Model, tree: Kinematics) -> BodyJacobians:
    """Return the Jacobian of each centre of mass, with the angular rows on the principal axes."""
    jacobians = point_jacobians(model, tree, tree.inertial.position, ancestor_dofs(model))
    return jnp.concatenate([jacobians[:, :3], tree.inertial.rotation.mT @ jacobians[:, 3:]], 1)


def mass_matrix(model: mjx.Model, jacobians: BodyJacobians) -> Float[Array, "nv nv"]:
    """Return the mass matrix, with the armature of joints and tendons.

    The matrix is computed as a sum of squares, which avoids cancellation in float32.
    """
    inertias = jnp.c_[jnp.tile(model.body_mass[:, None], 3), model.body_inertia]
    mass = weighted_gram(jacobians.reshape(-1, model.nv), inertias.ravel())
    mass += jnp.diag(model.dof_armature)
    if model.ntendon:
        of_tendons = weighted_gram(fixed_tendon_jacobian(model), model.tendon_armature)
        mass += of_tendons * same_branch(model)
    return mass


def bias_force(model: mjx.Model, inertial: Frame, jacobians: BodyJacobians) -> Float[Array, " nv"]:
    """Return the Coriolis and centrifugal force on each joint: `qfrc_bias` without gravity."""
    spin = to_local(inertial, inertial.angular_velocity)
    torque = model.body_inertia * to_local(inertial, inertial.bias_angular_acceleration)
    torque += jnp.cross(spin, model.body_inertia * spin)
    force = model.body_mass[:, None] * inertial.bias_acceleration
    return generalized_force(jacobians, force, torque)


def generalized_force(
    jacobians: BodyJacobians, force: Float[Array, "nbody 3"], torque: Float[Array, "nbody 3"]
) -> Float[Array, " nv"]:
    """Return the joint forces of a wrench at each centre of mass.

    The force is in the world's axes, and the torque is on the body's principal axes.
    """
    return jnp.tensordot(jnp.c_[force, torque], jacobians, 2)
