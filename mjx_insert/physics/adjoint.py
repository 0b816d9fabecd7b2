"""MJX's Euler step, with its gradient taken through MJX's inverse dynamics.

The acceleration `a` solves `applied(q, v, u) - inverse_dynamics(q, v, a) = 0`. So its change is
the inverse mass matrix times the change of that residual at fixed `a`, and the backward pass never
goes through the mass matrix or its factorisation. This gives first derivatives only.
"""

import jax
import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Float

from mjx_insert.physics._mjx import mjx


def acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """The acceleration by which `mjx.step` changes the velocity of a model in free space."""
    data = mjx.transmission(model, mjx.com_pos(model, mjx.kinematics(model, data)))
    data = mjx.fwd_actuation(model, mjx.fwd_velocity(model, data))
    applied = data.qfrc_passive + data.qfrc_actuator + data.qfrc_applied
    implicit = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
    damping = implicit * model.opt.timestep * model.dof_damping

    frozen_model, frozen, frozen_damping = jax.lax.stop_gradient((model, data, damping))
    mass = mjx.full_m(frozen_model, mjx.crb(frozen_model, frozen)) + jnp.diag(frozen_damping)
    factor = jax.scipy.linalg.cho_factor(mass)
    qacc = jax.scipy.linalg.cho_solve(factor, jax.lax.stop_gradient(applied - data.qfrc_bias))

    needed = mjx.rne(model, data.replace(qacc=qacc), flg_acc=True).qfrc_bias
    residual = applied - needed - (model.dof_armature + damping) * qacc
    return qacc + jax.scipy.linalg.cho_solve(factor, residual - jax.lax.stop_gradient(residual))
