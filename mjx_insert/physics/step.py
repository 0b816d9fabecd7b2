"""One step of MJX physics, on the few arrays that persist from step to step."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Float, PyTree

from mjx_insert.codegen.fusion import fuse
from mjx_insert.errors import InputError
from mjx_insert.physics import adjoint, dynamics, pipeline
from mjx_insert.physics._mjx import mjx
from mjx_insert.physics.engines import Path
from mjx_insert.physics.positions import displace

Scheme = Literal["mujoco", "leapfrog"]
Forces = Callable[[Array, Array, Array, Array], tuple[Float[Array, " nv"], PyTree]]
"""Takes `qpos`, `qvel`, `ctrl` and the time to a force on each joint, and anything to keep."""


class PhysicsState(NamedTuple):
    """What `mjx.step` reads of its own last result. A scan slows with each array it carries."""

    time: Float[Array, ""]
    qpos: Float[Array, " nq"]
    qvel: Float[Array, " nv"]
    act: Float[Array, " na"]
    qacc_warmstart: Float[Array, " nv"]


def initial_state(model: mjx.Model, qpos: Array, qvel: Array) -> PhysicsState:
    """The state at time zero, in the widest float type that JAX has enabled."""
    qpos, qvel = jnp.asarray(qpos, float), jnp.asarray(qvel, float)
    return PhysicsState(jnp.zeros(()), qpos, qvel, jnp.zeros(model.na), jnp.zeros(model.nv))


def make_data(model: mjx.Model, state: PhysicsState, ctrl: Float[Array, " nu"]) -> mjx.Data:
    """An `mjx.Data` in this state, with nothing derived yet."""
    return mjx.make_data(model, impl="jax").replace(ctrl=ctrl, **state._asdict())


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
    ctrl: Float[Array, " nu"],
    scheme: Scheme,
    path: Path,
    forces: Forces | None = None,
    fuse_forces: bool = True,
) -> tuple[PhysicsState, PyTree]:
    """Advances by the model's timestep, and passes on what `forces` kept."""
    if path != "fused":
        base = _mjx_step if path == "autodiff" else _step_with_inverse_adjoint
        return _integrate(base, model, state, ctrl, scheme, forces)
    if forces and not fuse_forces:
        return _integrate(_step_in_a_kernel, model, state, ctrl, scheme, forces)

    def advance(qpos: Array, qvel: Array, ctrl: Array, time: Array) -> tuple[Array, Array, PyTree]:
        before = initial_state(model, qpos, qvel)._replace(time=time)
        after, kept = _integrate(_step_to_fuse, model, before, ctrl, scheme, forces)
        return after.qpos, after.qvel, kept

    qpos, qvel, kept = fuse(advance)(state.qpos, state.qvel, ctrl, state.time)
    return state._replace(time=state.time + model.opt.timestep, qpos=qpos, qvel=qvel), kept


def _integrate(
    base: Callable[[mjx.Model, PhysicsState, Array, Array], PhysicsState],
    model: mjx.Model,
    state: PhysicsState,
    ctrl: Array,
    scheme: Scheme,
    forces: Forces | None,
) -> tuple[PhysicsState, PyTree]:
    def kick(qpos: Array, time: Array) -> tuple[PhysicsState, PyTree]:
        no_force = jnp.zeros(model.nv), None
        force, kept = forces(qpos, state.qvel, ctrl, time) if forces else no_force
        return base(model, state._replace(qpos=qpos), ctrl, force), kept

    if scheme == "mujoco":
        return kick(state.qpos, state.time)
    # Drift, kick, drift: second order in position, for the price of one `mjx.step`.
    half = model.opt.timestep / 2
    middle = displace(model, state.qpos, half * state.qvel)
    kicked, kept = kick(middle, state.time + half)
    return kicked._replace(qpos=displace(model, middle, half * kicked.qvel)), kept


def _step_to_fuse(model: mjx.Model, state: PhysicsState, ctrl: Array, force: Array) -> PhysicsState:
    return _euler(model, state, dynamics.acceleration(model, state.qpos, state.qvel, ctrl, force))


def _step_in_a_kernel(
    model: mjx.Model, state: PhysicsState, ctrl: Array, force: Array
) -> PhysicsState:
    acceleration = fuse(functools.partial(dynamics.acceleration, model))
    return _euler(model, state, acceleration(state.qpos, state.qvel, ctrl, force))


def _step_with_inverse_adjoint(
    model: mjx.Model, state: PhysicsState, ctrl: Array, force: Array
) -> PhysicsState:
    data = make_data(model, state, ctrl).replace(qfrc_applied=force)
    return _euler(model, state, adjoint.acceleration(model, data))


def _euler(model: mjx.Model, state: PhysicsState, qacc: Float[Array, " nv"]) -> PhysicsState:
    timestep = model.opt.timestep
    qvel = state.qvel + timestep * qacc
    return state._replace(time=state.time + timestep, qpos=state.qpos + timestep * qvel, qvel=qvel)


def _mjx_step(model: mjx.Model, state: PhysicsState, ctrl: Array, force: Array) -> PhysicsState:
    data = make_data(model, state, ctrl).replace(qfrc_applied=force)
    data = pipeline.step(model, data)
    return PhysicsState(*(getattr(data, field) for field in PhysicsState._fields))
