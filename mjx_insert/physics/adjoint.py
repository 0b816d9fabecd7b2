"""MJX's Euler step, with its gradient taken through the inverse dynamics.

The acceleration `a` solves `applied(q, v, u) - inverse_dynamics(q, v, a) = 0`. So its change is
the inverse mass matrix times the change of that residual at fixed `a`. MJX gives the acceleration
and the mass matrix, and the backward pass never goes through it. This gives first derivatives only.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mjx_insert.physics import dynamics
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.derivatives import with_derivative_of


def acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """The acceleration by which `mjx.step` changes the velocity of a model in free space."""
    mass, force = _mass_and_force(*jax.lax.stop_gradient((model, data)))
    factor = jax.scipy.linalg.cho_factor(mass)
    qacc = jax.scipy.linalg.cho_solve(factor, force)
    # Computing it again in the backward pass is cheaper than storing its matrices at each step.
    unbalanced = jax.checkpoint(partial(dynamics.unbalanced_force, model), prevent_cse=False)
    residual = data.qfrc_applied + unbalanced(data.qpos, data.qvel, data.ctrl, qacc)
    return with_derivative_of(qacc, jax.scipy.linalg.cho_solve(factor, residual))


def _mass_and_force(
    model: mjx.Model, data: mjx.Data
) -> tuple[Float[Array, "nv nv"], Float[Array, " nv"]]:
    data = mjx.transmission(model, mjx.com_pos(model, mjx.kinematics(model, data)))
    data = mjx.fwd_actuation(model, mjx.fwd_velocity(model, data))
    mass = mjx.full_m(model, mjx.crb(model, data)) + jnp.diag(dynamics.implicit_damping(model))
    return mass, data.qfrc_passive + data.qfrc_actuator + data.qfrc_applied - data.qfrc_bias
