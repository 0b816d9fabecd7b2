"""One step of physics, on either engine."""

import functools
from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Float, PyTree

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.errors import InputError
from mjx_insert.physics import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.positions import displace
from mjx_insert.physics.common.state import Inputs, PhysicsState, from_data, make_data
from mjx_insert.physics.engines import Path, in_free_space
from mjx_insert.physics.fused import integrators
from mjx_insert.physics.mjx import adjoint, pipeline
from mjx_insert.physics.mjx.sensors import without_sensors

Scheme = Literal["mujoco", "leapfrog"]
Forces = Callable[[Array, Array, Array, Array], tuple[Float[Array, " nv"], PyTree]]
"""Takes `qpos`, `qvel`, `ctrl` and the time to a force on each joint, and anything to keep."""


def check_scheme(model: mjx.Model, scheme: Scheme) -> None:
    """Raises `InputError` if the scheme is unknown, or does not suit the model."""
    if scheme not in ("mujoco", "leapfrog"):
        raise InputError(f"Unknown scheme {scheme!r}. Use 'mujoco' or 'leapfrog'.")
    if scheme == "leapfrog" and model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        raise InputError(
            "scheme='leapfrog' builds on a one-stage integrator, and this model uses RK4. "
            "Set <option integrator='Euler'/> or use scheme='mujoco'."
        )


def step_state(
    model: mjx.Model,
    state: PhysicsState,
    inputs: Inputs,
    scheme: Scheme,
    path: Path,
    forces: Forces | None = None,
    fuse_forces: bool = True,
) -> tuple[PhysicsState, PyTree]:
    """Advances by the model's timestep, and passes on what `forces` kept."""
    integrate = functools.partial(_integrate, model, scheme)
    if path != "fused":
        base = _mjx_step if path == "autodiff" else _step_with_inverse_adjoint
        return integrate(functools.partial(base, model), forces, state, inputs)
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        stages = functools.partial(integrators.runge_kutta, model, compiled=fuse)
        return integrate(stages, fuse(forces) if forces and fuse_forces else forces, state, inputs)
    unhindered = in_free_space(model, inputs)
    source = functools.partial(_unhindered_step if unhindered else integrators.single_stage, model)

    # What a kernel does not take as an argument is folded into it, if it is known.
    def whole(before: PhysicsState, ctrl: Array) -> tuple[PhysicsState, PyTree]:
        after, kept = integrate(source, forces, before, inputs._replace(ctrl=ctrl))
        return after._replace(time=None), kept  # type: ignore[arg-type]

    def in_a_kernel(before: PhysicsState, given: Inputs) -> PhysicsState:
        return fuse(lambda before: source(before, given))(before)

    if forces and not fuse_forces:
        after, kept = integrate(in_a_kernel, forces, state, inputs)
    else:
        bare = state._replace(qacc_warmstart=jnp.zeros(0)) if unhindered else state
        after, kept = fuse(whole)(bare, inputs.ctrl)
    warmstart = (state if unhindered else after).qacc_warmstart
    return after._replace(time=state.time + model.opt.timestep, qacc_warmstart=warmstart), kept


def _integrate(
    model: mjx.Model,
    scheme: Scheme,
    base: Callable[[PhysicsState, Inputs], PhysicsState],
    forces: Forces | None,
    state: PhysicsState,
    inputs: Inputs,
) -> tuple[PhysicsState, PyTree]:
    def kick(qpos: Array, time: Array) -> tuple[PhysicsState, PyTree]:
        if not forces:
            return base(state._replace(qpos=qpos), inputs), None
        force, kept = forces(qpos, state.qvel, inputs.ctrl, time)
        pushed = inputs._replace(qfrc_applied=inputs.qfrc_applied + force)
        return base(state._replace(qpos=qpos), pushed), kept

    if scheme == "mujoco":
        return kick(state.qpos, state.time)
    # Drift, kick, drift: second order in position, for the price of one `mjx.step`.
    half = model.opt.timestep / 2
    middle = displace(model, state.qpos, half * state.qvel)
    kicked, kept = kick(middle, state.time + half)
    return kicked._replace(qpos=displace(model, middle, half * kicked.qvel)), kept


def _unhindered_step(model: mjx.Model, state: PhysicsState, inputs: Inputs) -> PhysicsState:
    qacc = dynamics.acceleration(model, state.qpos, state.qvel, inputs.ctrl, inputs.qfrc_applied)
    return _euler(model, state, qacc)


def _step_with_inverse_adjoint(
    model: mjx.Model, state: PhysicsState, inputs: Inputs
) -> PhysicsState:
    return _euler(model, state, adjoint.acceleration(model, make_data(model, state, inputs)))


def _euler(model: mjx.Model, state: PhysicsState, qacc: Float[Array, " nv"]) -> PhysicsState:
    timestep = model.opt.timestep
    qvel = state.qvel + timestep * qacc
    return state._replace(time=state.time + timestep, qpos=state.qpos + timestep * qvel, qvel=qvel)


def _mjx_step(model: mjx.Model, state: PhysicsState, inputs: Inputs) -> PhysicsState:
    data = make_data(model, state, inputs)
    return from_data(pipeline.unchecked_step(without_sensors(model), data))[0]
