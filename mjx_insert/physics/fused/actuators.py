"""Motors and servos on joints and fixed tendons, with their ranges and their activations."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.options import enabled
from mjx_insert.physics.fused.forces import dof_positions, tendon_jacobian
from mjx_insert.physics.mjx.forces import enabled_actuators, without_disabled_actuators


class Actuation(NamedTuple):
    """What the actuators do in one state."""

    force: Float[Array, " nv"]
    act_dot: Float[Array, " na"]
    moment: Float[Array, "nu nv"]
    slope: Float[Array, " nu"]
    """How each one's force grows with its speed. It is zero at its limit, or at its joint's."""


def actuate(
    model: mjx.Model, qpos: Array, qvel: Array, act: Array, ctrl: Array, holding: Any = 0.0
) -> Actuation:
    """`holding` is the gravity compensation that counts against the joints' limits."""
    at_joints = model.jnt_actfrclimited[model.dof_jntid], model.jnt_actfrcrange[model.dof_jntid]
    if not model.nu or not enabled(model, "actuation"):
        idle = Actuation(*map(jnp.zeros, (model.nv, model.na, (model.nu, model.nv), model.nu)))
        compensates = model.jnt_actgravcomp.any() and enabled(model, "actuation")
        return idle._replace(force=_clip(holding, *at_joints)) if compensates else idle
    model = without_disabled_actuators(model)
    moment, clamped = _moment(model), model.actuator_ctrllimited & enabled(model, "clampctrl")
    length, speed = moment @ qpos[dof_positions(model)], moment @ qvel
    signal, act_dot = _clip(ctrl, clamped, model.actuator_ctrlrange), jnp.zeros(0)
    if model.na:
        stateful = np.flatnonzero(model.actuator_actadr >= 0)
        integrates = model.actuator_dyntype[stateful] == mjx.DynType.INTEGRATOR
        lag = jnp.where(integrates, 1, _time_constants(model))
        act_dot = (signal[stateful] - act * ~integrates) / lag * enabled_actuators(model)[stateful]
        early = model.actuator_actearly[stateful].astype(bool)
        signal = signal.at[stateful].set(jnp.where(early, next_act(model, act, act_dot), act))
    affine = model.actuator_gaintype == mjx.GainType.AFFINE
    gain = model.actuator_gainprm[:, :3] * np.c_[np.ones(model.nu), affine, affine]
    bias = model.actuator_biasprm[:, :3] * (model.actuator_biastype == mjx.BiasType.AFFINE)[:, None]
    offset, stiffness, slope = (gain * signal[:, None] + bias).T
    wanted = offset + stiffness * length + slope * speed
    limits = model.actuator_forcelimited, model.actuator_forcerange
    total = _clip(wanted, *limits) @ moment + holding
    held = (1 - _within(total, *at_joints)) @ _driven(model).T
    slope *= _within(wanted, *limits) * (held == 0)
    return Actuation(_clip(total, *at_joints), act_dot, moment, slope)


def next_act(model: mjx.Model, act: Array, act_dot: Array) -> Float[Array, " na"]:
    """The activations after one step."""
    if not model.na or not enabled(model, "actuation"):
        return act
    stateful, lag, step = model.actuator_actadr >= 0, _time_constants(model), model.opt.timestep
    exact = model.actuator_dyntype[stateful] == mjx.DynType.FILTEREXACT
    step = jnp.where(exact, -lag * jnp.expm1(-step / lag), step)
    limits = model.actuator_actlimited[stateful], model.actuator_actrange[stateful]
    return _clip(act + step * act_dot, *limits)


def _driven(model: mjx.Model) -> Bool[np.ndarray, "nu nv"]:
    """The degrees of freedom of each actuator's joint, if it is on one."""
    on_joint = model.actuator_trntype != mjx.TrnType.TENDON
    return on_joint[:, None] & (model.actuator_trnid[:, :1] == model.dof_jntid)


def _moment(model: mjx.Model) -> Float[Array, "nu nv"]:
    on_tendon, target = model.actuator_trntype == mjx.TrnType.TENDON, model.actuator_trnid[:, 0]
    # A ball joint takes three of the gear's numbers, and a free joint all six.
    places = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
    gears = model.actuator_gear[:, :1] if model.nq == model.nv else model.actuator_gear[:, places]
    moment = gears * _driven(model)
    if on_tendon.any():
        pulled = np.eye(model.ntendon)[target * on_tendon] * on_tendon[:, None]
        moment += model.actuator_gear[:, :1] * (pulled @ tendon_jacobian(model))
    return moment


def _time_constants(model: mjx.Model) -> Float[Array, " na"]:
    return jnp.maximum(model.actuator_dynprm[model.actuator_actadr >= 0, 0], mujoco.mjMINVAL)


def _clip(values: Array, limited: np.ndarray, bounds: Array) -> Array:
    return jnp.where(limited.astype(bool), jnp.clip(values, bounds[:, 0], bounds[:, 1]), values)


def _within(values: Array, limited: np.ndarray, bounds: Array) -> Array:
    return jnp.where(limited.astype(bool), (bounds[:, 0] < values) & (values < bounds[:, 1]), 1.0)
