"""The forward dynamics, and a step of the Euler, implicitfast or RK4 integrator."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.actuation import ActuatorForces, actuator_forces, next_act
from mjx_insert.physics.common.kinematics import Frame, kinematics, to_local
from mjx_insert.physics.common.math import weighted_gram
from mjx_insert.physics.common.model import (
    enabled,
    gravity,
    gravity_compensation,
    has_fluid,
    joint_damping,
)
from mjx_insert.physics.common.state import (
    PhysicsState,
    StepInputs,
    displacement_rate,
    integrate_pos,
)
from mjx_insert.physics.fused import passive, smooth
from mjx_insert.physics.fused.constraint import make_constraint
from mjx_insert.physics.fused.solver import Matrix, solve, solve_linear

# For each stage of RK4: its time as a fraction of the timestep, and its weight in the result.
_RK4_FRACTIONS = (0, 1 / 2, 1 / 2, 1)
_RK4_WEIGHTS = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


class _Rates(NamedTuple):
    """The time derivatives of the positions, the velocities and the activations."""

    qvel: Float[Array, " nv"]
    qacc: Float[Array, " nv"]
    act_dot: Float[Array, " na"]


class _Forward(NamedTuple):
    """The result of the forward dynamics, with the parts that an integrator reads."""

    rates: _Rates
    mass: Matrix
    inertial: Frame
    jacobians: smooth.BodyJacobians
    actuation: ActuatorForces
    drag: passive.FluidDrag | None


def single_stage_step(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> PhysicsState:
    """Return the state after a step of Euler or implicitfast. The caller fuses this function."""
    forward = _forward(model, state, inputs)
    timestep = model.opt.timestep
    qacc = forward.rates.qacc
    if model.opt.integrator == mjx.IntegratorType.IMPLICITFAST:
        implicit = timestep * _damping_matrix(model, state, inputs, forward)
        is_symmetric = not sparsity.lone_free_dofs(model).size
        qacc -= solve_linear(forward.mass + implicit, implicit @ qacc, is_symmetric)
    elif enabled(model, "eulerdamp"):
        implicit = timestep * jnp.diag(joint_damping(model, state.qvel))
        qacc -= solve_linear(forward.mass + implicit, implicit @ qacc)
    rates = _Rates(state.qvel + timestep * qacc, qacc, forward.rates.act_dot)
    after = _advance(model, state, rates)
    return after._replace(qacc_warmstart=jax.lax.stop_gradient(forward.rates.qacc))


def runge_kutta_step(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> PhysicsState:
    """Return the state after a step of the classical fourth-order method.

    This function fuses its own parts, so that the four stages share one kernel.
    """

    def stage(
        carry: tuple[_Rates, _Rates], coefficients: tuple[Array, Array]
    ) -> tuple[tuple[_Rates, _Rates], None]:
        previous, mean = carry
        fraction, weight = coefficients
        duration = fraction * model.opt.timestep
        displacement = duration * previous.qvel
        ahead = PhysicsState(
            time=state.time,
            qpos=integrate_pos(model, state.qpos, displacement),
            qvel=state.qvel + duration * previous.qacc,
            act=state.act + duration * previous.act_dot,
            qacc_warmstart=previous.qacc,
        )
        rates = _forward(model, ahead, inputs).rates
        rates = rates._replace(qvel=displacement_rate(model, displacement, rates.qvel))
        mean = jax.tree.map(lambda total, rate: total + weight * rate, mean, rates)
        return (rates, mean), None

    zeros = _Rates(jnp.zeros(model.nv), jnp.zeros(model.nv), jnp.zeros(model.na))
    warmstart = zeros._replace(qacc=jax.lax.stop_gradient(state.qacc_warmstart))
    tableau = (jnp.array(_RK4_FRACTIONS), jnp.array(_RK4_WEIGHTS))
    (last, mean), _ = jax.lax.scan(fuse(stage), (warmstart, zeros), tableau)
    after = fuse(lambda mean: _advance(model, state, mean))(mean)
    return after._replace(qacc_warmstart=jax.lax.stop_gradient(last.qacc))


def _advance(model: mjx.Model, state: PhysicsState, rates: _Rates) -> PhysicsState:
    """Return the state after one timestep at these rates."""
    timestep = model.opt.timestep
    return state._replace(
        time=state.time + timestep,
        qpos=integrate_pos(model, state.qpos, timestep * rates.qvel),
        qvel=state.qvel + timestep * rates.qacc,
        act=next_act(model, state.act, rates.act_dot),
    )


def _forward(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> _Forward:
    """Return the acceleration of a state, as `mj_forward` finds it."""
    qpos = state.qpos
    qvel = state.qvel
    tree = kinematics(model, qpos, qvel, inputs.mocap_pos, inputs.mocap_quat)
    inertial = tree.inertial
    jacobians = smooth.body_jacobians(model, tree)
    mass = smooth.mass_matrix(model, jacobians)

    # The wrenches on each body are summed first, so that they pass through the Jacobians once.
    weight = jnp.outer(model.body_mass, gravity(model))
    force, torque = jnp.split(inputs.xfrc_applied, 2, 1)
    force += weight
    torque = to_local(inertial, torque)
    drag = passive.fluid_drag(model, inertial) if has_fluid(model) else None
    if drag is not None:
        force += (inertial.rotation @ drag.wrench[:, :3, None])[..., 0]
        torque += drag.wrench[:, 3:]

    lift = -gravity_compensation(model)[:, None] * weight
    qfrc_gravcomp = smooth.generalized_force(jacobians, lift, jnp.zeros_like(lift))
    by_actuators = model.jnt_actgravcomp[model.dof_jntid]
    actuation = actuator_forces(
        model, qpos, qvel, state.act, inputs.ctrl, qfrc_gravcomp * by_actuators
    )

    qfrc_smooth = inputs.qfrc_applied + actuation.qfrc_actuator
    qfrc_smooth += passive.spring_damper_force(model, qpos, qvel)
    qfrc_wrenches = smooth.generalized_force(jacobians, force, torque)
    qfrc_smooth += qfrc_gravcomp * (1 - by_actuators) + qfrc_wrenches
    qfrc_smooth -= smooth.bias_force(model, inertial, jacobians)

    rows = make_constraint(model, tree, qpos, qvel, inputs.eq_active)
    if rows is None:
        qacc = solve_linear(mass, qfrc_smooth)
    else:
        qacc = solve(mass, qfrc_smooth, rows, state.qacc_warmstart)
    rates = _Rates(qvel, qacc, actuation.act_dot)
    return _Forward(rates, mass, inertial, jacobians, actuation, drag)


def _damping_matrix(
    model: mjx.Model, state: PhysicsState, inputs: StepInputs, forward: _Forward
) -> Matrix:
    """Return minus the part of d(`qfrc_smooth`) / d(`qvel`) that implicitfast treats implicitly."""
    damping = jnp.diag(joint_damping(model, state.qvel))
    if model.nu:
        gains = forward.actuation.velocity_gain * sparsity.actuators_on_one_branch(model)
        damping -= weighted_gram(forward.actuation.moment, gains)
    if model.ntendon:
        damping += passive.tendon_damping_matrix(model, state.qvel)
    if forward.drag is not None:
        linear = forward.inertial.rotation.mT @ forward.jacobians[:, :3]
        local = jnp.concatenate([linear, forward.jacobians[:, 3:]], 1)
        damping += weighted_gram(local.reshape(-1, model.nv), forward.drag.damping.ravel())
    damping *= sparsity.implicit_entries(model)
    if sparsity.lone_free_dofs(model).size:
        damping += _gyroscopic_matrix(model, state, inputs, forward.jacobians)
    return damping


def _gyroscopic_matrix(
    model: mjx.Model, state: PhysicsState, inputs: StepInputs, jacobians: smooth.BodyJacobians
) -> Matrix:
    """Return d(`qfrc_bias`) / d(`qvel`), for the angular velocities of `lone_free_dofs` only."""

    def bias(qvel: Array) -> Array:
        tree = kinematics(model, state.qpos, qvel, inputs.mocap_pos, inputs.mocap_quat)
        return smooth.bias_force(model, tree.inertial, jacobians)

    def derivative_along(direction: Array) -> Array:
        _, derivative = jax.jvp(bias, [state.qvel], [direction])
        return derivative

    directions = np.eye(model.nv)[sparsity.lone_free_dofs(model)[:, 3:].ravel()]
    return jax.vmap(derivative_along)(jnp.asarray(directions)).T @ directions
