"""The forces of springs, dampers and a fluid, and their derivatives with respect to velocity."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import Frame, dof_qposadr, fixed_tendon_jacobian, to_local
from mjx_insert.physics.common.math import rotation_between, weighted_gram
from mjx_insert.physics.common.model import enabled
from mjx_insert.physics.common.sparsity import tendons_on_one_branch
from mjx_insert.physics.common.state import joint_parts


class FluidDrag(NamedTuple):
    """A fluid's drag on each body: three forces and then three torques, on its principal axes."""

    wrench: Float[Array, "nbody 6"]
    damping: Float[Array, "nbody 6"]
    """Minus the derivative of each wrench component with respect to the same velocity component."""


def spring_damper_force(
    model: mjx.Model, qpos: Float[Array, " nq"], qvel: Float[Array, " nv"]
) -> Float[Array, " nv"]:
    """Return the joint forces of the springs and dampers of joints and fixed tendons."""
    force = -_joint_springs(model, qpos) if enabled(model, "spring") else jnp.zeros(model.nv)
    if enabled(model, "damper"):
        force -= qvel * _polynomial(model.dof_damping, model.dof_dampingpoly, abs(qvel))
    if not model.ntendon:
        return force
    jacobian = fixed_tendon_jacobian(model)
    tension = _tendon_tension(model, jacobian @ qpos[dof_qposadr(model)], jacobian @ qvel)
    return force - tension @ jacobian


def tendon_damping_matrix(model: mjx.Model, qvel: Float[Array, " nv"]) -> Float[Array, "nv nv"]:
    """Return minus the derivative of the tendon dampers' joint forces with respect to `qvel`."""
    jacobian = fixed_tendon_jacobian(model)
    differentiated = model.tendon_dampingpoly * np.array([2, 3])
    damping = _polynomial(model.tendon_damping, differentiated, abs(jacobian @ qvel))
    implicit = enabled(model, "damper") * tendons_on_one_branch(model)
    return weighted_gram(jacobian, implicit * damping)


def fluid_drag(model: mjx.Model, inertial: Frame) -> FluidDrag:
    """Return the drag of MuJoCo's inertia-based fluid model, which treats each body as a box."""
    mass = model.body_mass[:, None]
    has_mass = mass > 1e-15
    moments = model.body_inertia
    second_moments = jnp.maximum(moments.sum(1, keepdims=True) - 2 * moments, 1e-15)
    half_size = has_mass * jnp.sqrt(1.5 * second_moments / jnp.where(has_mass, mass, 1))
    # For each axis, these are the half sizes along the other two.
    width = jnp.roll(half_size, 1, 1)
    height = jnp.roll(half_size, 2, 1)
    radius = half_size.mean(1, keepdims=True)

    viscous = np.pi * model.opt.viscosity * jnp.repeat(jnp.c_[6 * radius, 8 * radius**3], 3, 1)
    linear = to_local(inertial, inertial.velocity - model.opt.wind)
    velocity = jnp.c_[linear, to_local(inertial, inertial.angular_velocity)]
    shape_factor = jnp.c_[2 * width * height, half_size * (width**4 + height**4) / 2]
    quadratic = model.opt.density * shape_factor * abs(velocity)
    return FluidDrag(wrench=-(viscous + quadratic) * velocity, damping=viscous + 2 * quadratic)


def _joint_springs(model: mjx.Model, qpos: Array) -> Float[Array, " nv"]:
    """Return minus the force of each joint's spring."""
    displacement = qpos - model.qpos_spring
    if model.nq == model.nv:
        return displacement * _polynomial(
            model.jnt_stiffness, model.jnt_stiffnesspoly, displacement
        )
    forces = []
    for part in joint_parts(model):
        if part.is_quaternion:
            stretch = rotation_between(model.qpos_spring[part.qpos], qpos[part.qpos])
        else:
            stretch = displacement[part.qpos]
        size = stretch if len(stretch) == 1 else jnp.sqrt(stretch @ stretch + 1e-16)
        linear = model.jnt_stiffness[part.joint]
        forces.append(stretch * _polynomial(linear, model.jnt_stiffnesspoly[part.joint], size))
    return jnp.concatenate(forces)


def _tendon_tension(model: mjx.Model, length: Array, velocity: Array) -> Float[Array, " ntendon"]:
    """Return the tension of each tendon's spring, which may have a dead band, and its damper."""
    lower, upper = model.tendon_lengthspring.T
    stretch = length - jnp.where(length < lower, lower, jnp.minimum(length, upper))
    # Without a dead band, the spring must have its stiffness at its rest length too.
    stretch = jnp.where(lower == upper, length - lower, stretch)
    stiffness = _polynomial(model.tendon_stiffness, model.tendon_stiffnesspoly, stretch)
    damping = _polynomial(model.tendon_damping, model.tendon_dampingpoly, abs(velocity))
    spring_force = enabled(model, "spring") * stretch * stiffness
    return spring_force + enabled(model, "damper") * velocity * damping


@jax.jit
def _polynomial(constant: Array, higher: Float[Array, "*n 2"], x: Array) -> Array:
    """Return `constant + higher[0] x + higher[1] x²`."""
    return constant + x * (higher[..., 0] + x * higher[..., 1])
