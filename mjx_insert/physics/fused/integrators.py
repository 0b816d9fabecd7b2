"""One step of Euler, implicitfast or RK4."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.options import enabled, has_fluid
from mjx_insert.physics.common.positions import displace, rate_of_shift
from mjx_insert.physics.common.state import Inputs, PhysicsState
from mjx_insert.physics.fused import bodies as rigid
from mjx_insert.physics.fused import forces
from mjx_insert.physics.fused.actuators import actuate, next_act
from mjx_insert.physics.fused.constraints import constraint_rows
from mjx_insert.physics.fused.solver import Matrix, constrained_acceleration, solve_linear
from mjx_insert.physics.mjx.integrators import joint_damping


class Rates(NamedTuple):
    """Of the positions, the velocities and the activations."""

    qvel: Float[Array, " nv"]
    qacc: Float[Array, " nv"]
    act_dot: Float[Array, " na"]


def single_stage(model: mjx.Model, state: PhysicsState, inputs: Inputs) -> PhysicsState:
    """A step of Euler or implicitfast."""
    rates, mass, damping = _forward(model, state, inputs)
    timestep, qacc = model.opt.timestep, rates.qacc
    implicit = model.opt.integrator == mjx.IntegratorType.IMPLICITFAST
    if implicit or enabled(model, "eulerdamp"):
        extra = timestep * (damping() if implicit else jnp.diag(joint_damping(model, state.qvel)))
        symmetric = not (implicit and sparsity.lone_free_bodies(model).size)
        qacc -= solve_linear(mass + extra, extra @ qacc, symmetric)
    after = _advanced(model, state, rates._replace(qvel=state.qvel + timestep * qacc, qacc=qacc))
    return after._replace(qacc_warmstart=jax.lax.stop_gradient(rates.qacc))


def runge_kutta(
    model: mjx.Model, state: PhysicsState, inputs: Inputs, compiled: Callable[[Any], Any]
) -> PhysicsState:
    """The classical fourth-order method. All four stages share the one that is `compiled`."""

    def stage(carry: tuple[Rates, Rates], shares: Array) -> tuple[tuple[Rates, Rates], None]:
        last, total = carry
        shift, kick, rise = (shares[0] * model.opt.timestep * each for each in last)
        moved = displace(model, state.qpos, shift), state.qvel + kick, state.act + rise
        rates = _forward(model, PhysicsState(state.time, *moved, last.qacc), inputs)[0]
        rates = rates._replace(qvel=rate_of_shift(model, shift, rates.qvel))
        return (rates, jax.tree.map(lambda old, new: old + shares[1] * new, total, rates)), None

    none = Rates(*map(jnp.zeros, (model.nv, model.nv, model.na)))
    start = none._replace(qacc=jax.lax.stop_gradient(state.qacc_warmstart)), none
    tableau = jnp.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])
    (last, mean), _ = jax.lax.scan(compiled(stage), start, tableau)
    after = compiled(lambda mean: _advanced(model, state, mean))(mean)
    return after._replace(qacc_warmstart=jax.lax.stop_gradient(last.qacc))


def _advanced(model: mjx.Model, state: PhysicsState, rates: Rates) -> PhysicsState:
    timestep = model.opt.timestep
    return state._replace(
        time=state.time + timestep,
        qpos=displace(model, state.qpos, timestep * rates.qvel),
        qvel=state.qvel + timestep * rates.qacc,
        act=next_act(model, state.act, rates.act_dot),
    )


def _forward(
    model: mjx.Model, state: PhysicsState, inputs: Inputs
) -> tuple[Rates, Matrix, Callable[[], Matrix]]:
    """The rates, the mass matrix, and what gives the damping that implicitfast takes implicitly."""
    qpos, qvel = state.qpos, state.qvel
    bodies = rigid.locate(model, qpos, qvel, inputs.mocap_pos, inputs.mocap_quat)
    centers, rows = bodies.centers, rigid.center_jacobians(model, bodies)
    mass, weights = (
        rigid.mass_matrix(model, rows),
        jnp.outer(model.body_mass, forces.gravity(model)),
    )
    if model.ntendon:
        pulleys = rigid.weighted_square(forces.tendon_jacobian(model), model.tendon_armature)
        mass += pulleys * sparsity.related_dofs(model)
    push, twist = jnp.split(inputs.xfrc_applied, 2, 1)
    push, twist, slopes = push + weights, rigid.to_local(centers, twist), None
    if has_fluid(model):
        drag, slopes = forces.fluid_drag(model, centers)
        push, twist = push + (centers.rotation @ drag[:, :3, None])[..., 0], twist + drag[:, 3:]
    lift, by_motors = (
        -forces.compensation(model)[:, None] * weights,
        model.jnt_actgravcomp[model.dof_jntid],
    )
    holding = rigid.on_joints(rows, lift, 0 * lift)
    actuation = actuate(model, qpos, qvel, state.act, inputs.ctrl, holding * by_motors)
    force = inputs.qfrc_applied + actuation.force + forces.passive_force(model, qpos, qvel)
    force += holding * (1 - by_motors) + rigid.on_joints(rows, push, twist)
    force -= rigid.bias_force(model, centers, rows)
    if constraints := constraint_rows(model, bodies, qpos, qvel, inputs.eq_active):
        qacc = constrained_acceleration(mass, force, constraints, state.qacc_warmstart)
    else:
        qacc = solve_linear(mass, force)

    def damping() -> Matrix:
        total = jnp.diag(joint_damping(model, qvel))
        if model.nu:
            implicit = actuation.slope * sparsity.actuators_on_one_branch(model)
            total -= rigid.weighted_square(actuation.moment, implicit)
        if model.ntendon:
            total += forces.tendon_damping(model, qvel)
        if slopes is not None:
            local = jnp.concatenate([centers.rotation.mT @ rows[:, :3], rows[:, 3:]], 1)
            total += rigid.weighted_square(local.reshape(-1, model.nv), slopes.ravel())
        return total * sparsity.implicit_entries(model) + _gyroscopic(model, state, inputs, rows)

    return Rates(qvel, qacc, actuation.act_dot), mass, damping


def _gyroscopic(model: mjx.Model, state: PhysicsState, inputs: Inputs, rows: Array) -> Any:
    """For a lone free body, implicitfast takes the derivative of the bias force too."""
    if not (spins := sparsity.lone_free_bodies(model)[:, 3:].ravel()).size:
        return 0.0
    chosen = np.eye(model.nv)[spins]

    def bias(qvel: Array) -> Array:
        centers = rigid.locate(model, state.qpos, qvel, inputs.mocap_pos, inputs.mocap_quat).centers
        return rigid.bias_force(model, centers, rows)

    return (
        jax.vmap(lambda unit: jax.jvp(bias, [state.qvel], [unit])[1])(jnp.asarray(chosen)).T
        @ chosen
    )
