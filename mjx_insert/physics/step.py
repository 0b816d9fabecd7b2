"""One physics step: the public `step` and `forward`, and `step_state`, which `rollout` uses."""

import functools
from collections.abc import Callable
from typing import Literal

import jax.numpy as jnp
import mujoco
from jaxtyping import Array, Float, PyTree

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.errors import EngineError, InputError
from mjx_insert.physics.common import dynamics
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.model import (
    enabled,
    has_fluid,
    may_be_nonzero,
    with_reflected_actuators,
)
from mjx_insert.physics.common.state import (
    PhysicsState,
    StepInputs,
    get_state,
    integrate_pos,
    make_data,
)
from mjx_insert.physics.differences import mjx_differences, refuse_or_warn, sensor_differences
from mjx_insert.physics.engines import StepMethod
from mjx_insert.physics.fused.forward import runge_kutta_step, single_stage_step
from mjx_insert.physics.loading import check_model
from mjx_insert.physics.mjx import inverse_adjoint
from mjx_insert.physics.mjx.forward import mjx_forward, mjx_step
from mjx_insert.physics.mjx.sensor import without_sensors

Scheme = Literal["mujoco", "leapfrog"]
Forces = Callable[[Array, Array, Array, Array], tuple[Float[Array, " nv"], PyTree]]
"""A custom force law: `forces(qpos, qvel, ctrl, time) -> (qfrc_applied, kept)`.

`kept` is any pytree of floats, or None. `rollout` returns it as `Trajectory.kept`.
"""

_Integrator = Callable[[PhysicsState, StepInputs], PhysicsState]


def step(model: mjx.Model, data: mjx.Data, *, engine: Literal["mjx"] | None = None) -> mjx.Data:
    """Advance by one timestep, with C MuJoCo's result and gradients through all constraints.

    This is `mjx.step`, but it differentiates through limits, friction and contacts, in reverse and
    forward mode, to any order, with respect to the fields of the model and the data. Matrix
    products run at full precision.

    Args:
        model: A model from `put_model`.
        data: One state of that model. Use `jax.vmap` for a batch.
        engine: Pass "mjx" to accept MJX's physics, with a `DifferenceWarning`, for a model that
            would otherwise be refused.

    Returns:
        The data after the step, with the shapes and types that it had before.

    Raises:
        InputError: If an argument is not in MJX's JAX implementation, or `data` is a batch.
        ModelError: If the result would not be C MuJoCo's. The message names the feature. See
            docs/gradients.md.
        GradientError: When differentiated with `engine="mjx"`, for a few of those features.
    """
    _check_arguments(model, data, engine)
    return mjx_step(with_reflected_actuators(model), data)


def forward(model: mjx.Model, data: mjx.Data, *, engine: Literal["mjx"] | None = None) -> mjx.Data:
    """Compute a state's accelerations and sensors, as `mjx.forward` does, with `step`'s gradients.

    Args:
        model: A model from `put_model`.
        data: One state of that model. Use `jax.vmap` for a batch.
        engine: Pass "mjx" to accept MJX's physics, as for `step`.

    Returns:
        The data at the same time, with its derived fields filled in.

    Raises:
        InputError: If an argument is not in MJX's JAX implementation, or `data` is a batch.
        ModelError: If the result would not be C MuJoCo's. The message names the feature.
        GradientError: When differentiated with `engine="mjx"`, for a few of those features.
    """
    _check_arguments(model, data, engine)
    return mjx_forward(with_reflected_actuators(model), data)


def check_scheme(model: mjx.Model, scheme: Scheme) -> None:
    """Raise `InputError` if the scheme is unknown, or does not suit the model."""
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
    inputs: StepInputs,
    scheme: Scheme,
    method: StepMethod,
    forces: Forces | None = None,
    fuse_forces: bool = True,
) -> tuple[PhysicsState, PyTree]:
    """Return the state after one timestep, and the `kept` of `forces`. The model is not checked."""
    if method == "fused":
        return _fused_step(model, state, inputs, scheme, forces, fuse_forces)
    integrator = _autodiff_step if method == "autodiff" else _inverse_adjoint_step
    return _apply_scheme(model, scheme, functools.partial(integrator, model), forces, state, inputs)


def _check_arguments(model: mjx.Model, data: mjx.Data, engine: str | None) -> None:
    """Raise an error for a bad argument of `step` or `forward`, or for a model that is refused."""
    check_model(model)
    if engine not in (None, "mjx"):
        raise EngineError(
            f"step and forward have no engine {engine!r}. Leave it out, or use 'mjx'."
        )
    if not isinstance(data, mjx.Data) or data.impl != mjx.Impl.JAX:
        raise InputError("The data must come from mjx.make_data or mjx.put_data, with impl='jax'.")
    if jnp.shape(data.qpos) != (model.nq,):
        raise InputError(
            f"data.qpos has shape {jnp.shape(data.qpos)}, and this model needs ({model.nq},). "
            "step and forward take one state: use jax.vmap for a batch."
        )
    differences = [*mjx_differences(model), *sensor_differences(model)]
    refuse_or_warn(model, differences, accepted=engine == "mjx")


def _fused_step(
    model: mjx.Model,
    state: PhysicsState,
    inputs: StepInputs,
    scheme: Scheme,
    forces: Forces | None,
    fuse_forces: bool,
) -> tuple[PhysicsState, PyTree]:
    """Take a step in as few kernels as the integrator and `fuse_forces` allow."""
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        if forces and fuse_forces:
            forces = fuse(forces)
        stages = functools.partial(runge_kutta_step, model)
        return _apply_scheme(model, scheme, stages, forces, state, inputs)

    in_free_space = _in_free_space(model, inputs)
    integrator = functools.partial(_free_space_step if in_free_space else single_stage_step, model)

    # Concrete values that these functions close over become constants of the kernel.
    def with_forces(before: PhysicsState, ctrl: Array) -> tuple[PhysicsState, PyTree]:
        given = inputs._replace(ctrl=ctrl)
        after, kept = _apply_scheme(model, scheme, integrator, forces, before, given)
        # The time is advanced outside the kernel, where a batch of episodes can share it.
        return after._replace(time=jnp.zeros(0)), kept

    def without_forces(before: PhysicsState, given: StepInputs) -> PhysicsState:
        return fuse(lambda before: integrator(before, given))(before)

    if forces and not fuse_forces:
        after, kept = _apply_scheme(model, scheme, without_forces, forces, state, inputs)
    else:
        # In free space there is no solver, so the warm start need not pass through the kernel.
        before = state._replace(qacc_warmstart=jnp.zeros(0)) if in_free_space else state
        after, kept = fuse(with_forces)(before, jnp.asarray(inputs.ctrl))
    warmstart = state.qacc_warmstart if in_free_space else after.qacc_warmstart
    return after._replace(time=state.time + model.opt.timestep, qacc_warmstart=warmstart), kept


def _in_free_space(model: mjx.Model, inputs: StepInputs) -> bool:
    """Return whether the articulated-body algorithm is all that a step needs."""
    unmodelled = [model.jnt_stiffnesspoly, model.dof_dampingpoly, inputs.xfrc_applied]
    if enabled(model, "constraint", "frictionloss"):
        unmodelled.append(model.dof_frictionloss)
    if model.nmocap or has_fluid(model) or may_be_nonzero(*unmodelled):
        return False
    return not dynamics.unsupported_features(model)


def _apply_scheme(
    model: mjx.Model,
    scheme: Scheme,
    integrator: _Integrator,
    forces: Forces | None,
    state: PhysicsState,
    inputs: StepInputs,
) -> tuple[PhysicsState, PyTree]:
    """Call `forces` and the integrator once, at the position that the scheme chooses."""

    def kick(qpos: Array, time: Array) -> tuple[PhysicsState, PyTree]:
        if not forces:
            return integrator(state._replace(qpos=qpos), inputs), None
        force, kept = forces(qpos, state.qvel, jnp.asarray(inputs.ctrl), time)
        with_force = inputs._replace(qfrc_applied=inputs.qfrc_applied + force)
        return integrator(state._replace(qpos=qpos), with_force), kept

    if scheme == "mujoco":
        return kick(state.qpos, state.time)
    # Leapfrog (drift, kick, drift) is second-order accurate in position, and costs one `mjx.step`.
    half_step = model.opt.timestep / 2
    midpoint = integrate_pos(model, state.qpos, half_step * state.qvel)
    kicked, kept = kick(midpoint, state.time + half_step)
    return kicked._replace(qpos=integrate_pos(model, midpoint, half_step * kicked.qvel)), kept


def _autodiff_step(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> PhysicsState:
    """Take MJX's step, which JAX differentiates stage by stage."""
    return get_state(mjx_step(without_sensors(model), make_data(model, state, inputs)))


def _inverse_adjoint_step(
    model: mjx.Model, state: PhysicsState, inputs: StepInputs
) -> PhysicsState:
    """Take MJX's Euler step, with its gradient from the inverse dynamics."""
    qacc = inverse_adjoint.acceleration(model, make_data(model, state, inputs))
    return _euler_step(model, state, qacc)


def _free_space_step(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> PhysicsState:
    """Take the Euler step of a tree of hinges and slides that has no constraints."""
    qacc = dynamics.forward_dynamics(
        model, state.qpos, state.qvel, inputs.ctrl, inputs.qfrc_applied
    )
    return _euler_step(model, state, qacc)


def _euler_step(model: mjx.Model, state: PhysicsState, qacc: Float[Array, " nv"]) -> PhysicsState:
    timestep = model.opt.timestep
    qvel = state.qvel + timestep * qacc
    return state._replace(time=state.time + timestep, qpos=state.qpos + timestep * qvel, qvel=qvel)
