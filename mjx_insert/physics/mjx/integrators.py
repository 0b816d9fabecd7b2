"""C MuJoCo's Euler, implicitfast and RK4 integrators, on the result of the forward dynamics."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx, next_activation
from mjx_insert.physics.common.model import enabled, joint_damping, may_be_nonzero
from mjx_insert.physics.common.state import displacement_rate, integrate_pos
from mjx_insert.physics.mjx import actuation, passive

_Rates = tuple[Float[Array, " nv"], Float[Array, " nv"], Float[Array, " na"]]
"""The time derivatives of the positions, the velocities and the activations."""


def single_stage_step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data after a step of Euler or implicitfast."""
    after = _advance(model, data, effective_acceleration(model, data), data.act_dot)
    qpos = integrate_pos(model, data.qpos, model.opt.timestep * after.qvel)
    return after.replace(qpos=qpos, qacc_warmstart=data.qacc)


def runge_kutta_step(
    model: mjx.Model, first: mjx.Data, forward: Callable[[mjx.Model, mjx.Data], mjx.Data]
) -> mjx.Data:
    """Return the data after a step of the classical fourth-order method.

    `first` is the result of `forward` at the start of the step. `mjx.rungekutta4` cannot be used,
    because it would call MJX's own solver.
    """
    timestep = model.opt.timestep

    def stage(
        carry: tuple[mjx.Data, _Rates], fraction: Array
    ) -> tuple[tuple[mjx.Data, _Rates], _Rates]:
        data, (qvel, qacc, act_dot) = carry
        duration = fraction * timestep
        displacement = duration * qvel
        data = data.replace(
            qpos=integrate_pos(model, first.qpos, displacement),
            qvel=first.qvel + duration * qacc,
            act=first.act + duration * act_dot,
        )
        data = forward(model, data)
        rates = (displacement_rate(model, displacement, data.qvel), data.qacc, data.act_dot)
        return (data, rates), rates

    def weighted_mean(k1: Array, later: Array) -> Array:
        k2, k3, k4 = later
        return (k1 + 2 * k2 + 2 * k3 + k4) / 6

    rates = (first.qvel, first.qacc, first.act_dot)
    (last, _), later = jax.lax.scan(stage, (first, rates), jnp.array([0.5, 0.5, 1.0]))
    qvel, qacc, act_dot = jax.tree.map(weighted_mean, rates, later)
    after = _advance(model, first, qacc, act_dot)
    return last.replace(
        time=after.time,
        qpos=integrate_pos(model, first.qpos, timestep * qvel),
        qvel=after.qvel,
        act=after.act,
        qacc=qacc,
        qacc_warmstart=last.qacc,
        actuator_length=after.actuator_length,
    )


def effective_acceleration(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """Return the rate at which a single-stage step changes `qvel`, with its implicit damping."""
    mass = mjx.full_m(model, data)
    force = data.qfrc_smooth + data.qfrc_constraint
    if model.opt.integrator == mjx.IntegratorType.EULER:
        damping = euler_damping(model, data.qvel)
        if not may_be_nonzero(damping):
            return data.qacc
        mass += model.opt.timestep * jnp.diag(damping)
    else:
        mass += model.opt.timestep * _damping_matrix(model, data)
        if (dofs := sparsity.lone_free_dofs(model)).size:
            return jnp.linalg.solve(mass + _gyroscopic_matrix(model, data, dofs), force)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(mass), force)


def euler_damping(model: mjx.Model, qvel: Float[Array, " nv"]) -> Float[Array | np.ndarray, " nv"]:
    """Return the damping of each joint that the Euler step takes implicitly."""
    return joint_damping(model, qvel) if enabled(model, "eulerdamp") else np.zeros(model.nv)


def _damping_matrix(model: mjx.Model, data: mjx.Data) -> Float[Array, "nv nv"]:
    """Return minus the derivative of the passive and actuator forces with respect to `qvel`.

    As in C MuJoCo, it has only the entries that the mass matrix has, and leaves out a tendon or
    an actuator that spans branches of the tree.
    """
    damping = jnp.diag(jnp.asarray(joint_damping(model, data.qvel)))
    if model.nu and enabled(model, "actuation"):
        moment = data._impl.actuator_moment
        implicit = sparsity.actuators_on_one_branch(model) & ~actuation.saturated(model, data)
        damping -= (moment.T * (implicit * actuation.velocity_gains(model, data))) @ moment
    if model.ntendon and enabled(model, "damper"):
        jacobian = data._impl.ten_J
        tendons = sparsity.tendons_on_one_branch(model)
        damping += (jacobian.T * (tendons * passive.tendon_damping(model, data))) @ jacobian
    if model.opt._impl.has_fluid_params:
        damping -= jax.jacfwd(lambda qvel: passive.fluid(model, data.replace(qvel=qvel)))(data.qvel)
    return damping * sparsity.implicit_entries(model)


def _gyroscopic_matrix(
    model: mjx.Model, data: mjx.Data, dofs: Int[np.ndarray, "bodies 6"]
) -> Float[Array, "nv nv"]:
    """Return the timestep times the derivative of `qfrc_bias`, for these lone free bodies."""

    def bias(spin: Float[Array, "3"]) -> Float[Array, "bodies 6"]:
        # The bodies are independent, so one perturbation of angular velocity serves for all.
        spun = data.replace(qvel=jnp.asarray(data.qvel).at[dofs[:, 3:]].add(spin))
        return mjx.rne(model, mjx.com_vel(model, spun)).qfrc_bias[dofs]

    blocks = model.opt.timestep * jax.jacfwd(bias)(jnp.zeros(3))
    return jnp.zeros((model.nv, model.nv)).at[dofs[:, :, None], dofs[:, None, 3:]].set(blocks)


def _advance(model: mjx.Model, data: mjx.Data, qacc: Array, act_dot: Array) -> mjx.Data:
    """Return the data with its time, velocity and activations one timestep later."""
    return data.replace(
        time=data.time + model.opt.timestep,
        qvel=data.qvel + model.opt.timestep * qacc,
        act=next_activation(model, data, act_dot) if enabled(model, "actuation") else data.act,
    )
