"""Motors and servos on joints and fixed tendons, with their ranges and their activations.

This is `mj_fwdActuation` in plain JAX, for the fused engine and for `dynamics`.
"""

from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import dof_qposadr, fixed_tendon_jacobian
from mjx_insert.physics.common.model import (
    actuated_dofs,
    actuated_tendons,
    enabled,
    enabled_actuators,
    without_disabled_actuators,
)


class ActuatorForces(NamedTuple):
    """The actuators' joint forces, activation rates and moment arms, under MuJoCo's names."""

    qfrc_actuator: Float[Array, " nv"]
    act_dot: Float[Array, " na"]
    moment: Float[Array, "nu nv"]
    velocity_gain: Float[Array, " nu"]
    """The derivative of each actuator's force with respect to the actuator's velocity.

    It is zero while the actuator or its joint is saturated at a force limit.
    """


def actuator_forces(
    model: mjx.Model,
    qpos: Float[Array, " nq"],
    qvel: Float[Array, " nv"],
    act: Float[Array, " na"],
    ctrl: Float[Array | np.ndarray, " nu"],
    qfrc_gravcomp: Float[Array, " nv"] | float = 0.0,
) -> ActuatorForces:
    """Return the actuators' forces, and the rates of their activations.

    `qfrc_gravcomp` is the gravity compensation that the actuators supply, and that therefore counts
    against the joints' force limits.
    """
    joint_limited = model.jnt_actfrclimited[model.dof_jntid]
    joint_range = model.jnt_actfrcrange[model.dof_jntid]
    if not model.nu or not enabled(model, "actuation"):
        qfrc_actuator = jnp.zeros(model.nv)
        if model.jnt_actgravcomp.any() and enabled(model, "actuation"):
            qfrc_actuator = clip_limited(qfrc_gravcomp, joint_limited, joint_range)
        return ActuatorForces(
            qfrc_actuator,
            act_dot=jnp.zeros(model.na),
            moment=jnp.zeros((model.nu, model.nv)),
            velocity_gain=jnp.zeros(model.nu),
        )

    model = without_disabled_actuators(model)
    moment = _moment(model)
    length = moment @ qpos[dof_qposadr(model)]
    velocity = moment @ qvel
    signal, act_dot = _activation_dynamics(model, act, ctrl)
    offset, position_gain, velocity_gain = _affine_terms(model, signal).T
    force = offset + position_gain * length + velocity_gain * velocity
    clipped = clip_limited(force, model.actuator_forcelimited, model.actuator_forcerange)
    total = clipped @ moment + qfrc_gravcomp

    saturated_dofs = (1 - _within(total, joint_limited, joint_range)) @ actuated_dofs(model).T
    unsaturated = _within(force, model.actuator_forcelimited, model.actuator_forcerange)
    velocity_gain *= unsaturated * (saturated_dofs == 0)
    qfrc_actuator = clip_limited(total, joint_limited, joint_range)
    return ActuatorForces(qfrc_actuator, act_dot, moment, velocity_gain)


def next_act(
    model: mjx.Model, act: Float[Array, " na"], act_dot: Float[Array, " na"]
) -> Float[Array, " na"]:
    """Return the activations after one timestep."""
    if not model.na or not enabled(model, "actuation"):
        return act
    stateful = model.actuator_actadr >= 0
    time_constant = _time_constants(model)
    timestep = model.opt.timestep
    exact = model.actuator_dyntype[stateful] == mjx.DynType.FILTEREXACT
    duration = jnp.where(exact, -time_constant * jnp.expm1(-timestep / time_constant), timestep)
    limited = model.actuator_actlimited[stateful]
    return clip_limited(act + duration * act_dot, limited, model.actuator_actrange[stateful])


def clip_limited(
    values: Float[Array | np.ndarray, " n"] | float,
    limited: np.ndarray,
    bounds: Float[Array, "n 2"],
) -> Float[Array, " n"]:
    """Return the values, each clipped to its (low, high) bounds where `limited` is true."""
    return jnp.where(limited.astype(bool), jnp.clip(values, bounds[:, 0], bounds[:, 1]), values)


def _within(values: Array, limited: np.ndarray, bounds: Array) -> Array:
    """Return 1 for each value that is unlimited or strictly inside its bounds, and otherwise 0."""
    return jnp.where(limited.astype(bool), (bounds[:, 0] < values) & (values < bounds[:, 1]), 1.0)


def _activation_dynamics(
    model: mjx.Model, act: Array, ctrl: Array | np.ndarray
) -> tuple[Float[Array, " nu"], Float[Array, " na"]]:
    """Return each actuator's input signal (its control, or its activation), and `act_dot`."""
    clamped = model.actuator_ctrllimited & enabled(model, "clampctrl")
    signal = clip_limited(ctrl, clamped, model.actuator_ctrlrange)
    if not model.na:
        return signal, jnp.zeros(0)
    stateful = np.flatnonzero(model.actuator_actadr >= 0)
    integrates = model.actuator_dyntype[stateful] == mjx.DynType.INTEGRATOR
    time_constant = jnp.where(integrates, 1, _time_constants(model))
    act_dot = (signal[stateful] - act * ~integrates) / time_constant
    act_dot *= enabled_actuators(model)[stateful]
    early = model.actuator_actearly[stateful].astype(bool)
    acting = jnp.where(early, next_act(model, act, act_dot), act)
    return signal.at[stateful].set(acting), act_dot


def _affine_terms(model: mjx.Model, signal: Float[Array, " nu"]) -> Float[Array, "nu 3"]:
    """Return each force's constant term, and its coefficients of length and of velocity."""
    affine_gain = model.actuator_gaintype == mjx.GainType.AFFINE
    affine_bias = model.actuator_biastype == mjx.BiasType.AFFINE
    gain = model.actuator_gainprm[:, :3] * np.c_[np.ones(model.nu), affine_gain, affine_gain]
    bias = model.actuator_biasprm[:, :3] * affine_bias[:, None]
    return gain * signal[:, None] + bias


def _moment(model: mjx.Model) -> Float[Array, "nu nv"]:
    """Return `actuator_moment`, which takes joint velocities to the actuators' velocities."""
    if model.nq == model.nv:
        gears = model.actuator_gear[:, :1]
    else:
        # A ball joint uses the first three components of `gear`, and a free joint all six.
        index_in_joint = np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]
        gears = model.actuator_gear[:, index_in_joint]
    moment = gears * actuated_dofs(model)
    tendons = actuated_tendons(model)
    if tendons.any():
        moment += model.actuator_gear[:, :1] * (1.0 * tendons @ fixed_tendon_jacobian(model))
    return moment


def _time_constants(model: mjx.Model) -> Float[Array, " na"]:
    """Return the time constant of each activation, in seconds."""
    return jnp.maximum(model.actuator_dynprm[model.actuator_actadr >= 0, 0], mujoco.mjMINVAL)
