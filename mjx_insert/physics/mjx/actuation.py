"""Actuator forces: MJX's, with `actearly`, disabled groups, and derivatives at zero rotation."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx, next_activation, quat_mul
from mjx_insert.physics.common.actuation import clip_limited
from mjx_insert.physics.common.derivatives import with_derivative_of
from mjx_insert.physics.common.math import quat_to_rotvec, rotation_between
from mjx_insert.physics.common.model import (
    actuated_dofs,
    actuated_tendons,
    enabled,
    enabled_actuators,
    without_disabled_actuators,
)


def transmission(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the result of `mjx.transmission`, with lengths that have a derivative everywhere.

    On a ball joint or with a `refsite`, MJX's actuator length has no derivative at zero rotation,
    so a servo at rest would seem to have no stiffness.
    """
    data = mjx.transmission(model, data)
    lengths = data.actuator_length
    for actuator, (target, reference) in enumerate(model.actuator_trnid):
        kind = model.actuator_trntype[actuator]
        gear = model.actuator_gear[actuator]
        on_joint = kind in (mjx.TrnType.JOINT, mjx.TrnType.JOINTINPARENT)
        if on_joint and model.jnt_type[target] == mjx.JointType.BALL:
            # A rotation leaves its own axis alone, so the gear's frame makes no difference.
            length = quat_to_rotvec(data.qpos[model.jnt_qposadr[target] :][:4]) @ gear[:3]
        elif kind == mjx.TrnType.SITE and reference >= 0:
            length = _relative_pose(model, data, reference, target) @ gear
        else:
            continue
        lengths = lengths.at[actuator].set(with_derivative_of(lengths[actuator], length))
    return data.replace(actuator_length=lengths)


def fwd_actuation(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the result of `mjx.fwd_actuation`, with `actearly` and `actuatorgroupdisable`."""
    if not model.nu and enabled(model, "actuation"):
        return _with_gravity_compensation(model, mjx.fwd_actuation(model, data))
    model = without_disabled_actuators(model)
    after = mjx.fwd_actuation(model, data)
    act_dot = after.act_dot
    early = np.repeat(model.actuator_actearly, model.actuator_actnum)
    if early.any():
        act = jnp.where(early, next_activation(model, data, act_dot), data.act)
        after = mjx.fwd_actuation(model, data.replace(act=act)).replace(act=data.act)
    enabled_activations = np.repeat(enabled_actuators(model), model.actuator_actnum)
    return after.replace(act_dot=act_dot * enabled_activations)


def velocity_gains(model: mjx.Model, data: mjx.Data) -> Float[Array, " nu"]:
    """Return d(force) / d(velocity) of each actuator, ignoring the force limits."""
    unlimited = model.replace(
        actuator_forcelimited=np.zeros(model.nu, bool),
        tendon_actfrclimited=np.zeros(model.ntendon, bool),
    )

    def force(velocity: Array) -> Array:
        moving = data.tree_replace({"_impl.actuator_velocity": velocity})
        return fwd_actuation(unlimited, moving).actuator_force

    velocity = jnp.asarray(data._impl.actuator_velocity)
    _, derivative = jax.jvp(force, (velocity,), (jnp.ones_like(velocity),))
    return derivative


def saturated(model: mjx.Model, data: mjx.Data) -> Bool[Array, " nu"]:
    """Return which actuators are saturated at their own, their joint's or their tendon's limit."""
    force = data.actuator_force
    itself = _at_limit(force, model.actuator_forcelimited, model.actuator_forcerange)

    joint = model.dof_jntid
    dofs = _at_limit(
        data.qfrc_actuator, model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint]
    )

    on_tendon = actuated_tendons(model)
    # A tendon's forces are scaled to its limit, so their sum meets it only to within rounding.
    rounding = 8 * float(jnp.finfo(force.dtype).eps)
    tendons = _at_limit(
        force @ on_tendon, model.tendon_actfrclimited, model.tendon_actfrcrange, rounding
    )
    return itself | (actuated_dofs(model) & dofs).any(axis=1) | (on_tendon & tendons).any(axis=1)


def _at_limit(force: Array, limited: np.ndarray, bounds: Array, tolerance: float = 0.0) -> Array:
    """Return which limited forces have reached a bound, to within a relative tolerance."""
    low, high = (bounds + tolerance * jnp.abs(bounds) * np.array([1, -1])).T
    return limited.astype(bool) & ((force <= low) | (force >= high))


def _with_gravity_compensation(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Apply `actuatorgravcomp` in a model without actuators, where MJX drops it."""
    if not model.jnt_actgravcomp.any():
        return data
    joint = model.dof_jntid
    force = data.qfrc_gravcomp * model.jnt_actgravcomp[joint]
    force = clip_limited(force, model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint])
    return data.replace(qfrc_actuator=force)


def _relative_pose(model: mjx.Model, data: mjx.Data, start: int, end: int) -> Float[Array, "6"]:
    """Return the translation and the rotation vector of the site `end` in the frame of `start`."""

    def orientation(site: int) -> Array:
        return quat_mul(data.xquat[model.site_bodyid[site]], model.site_quat[site])

    translation = data.site_xmat[start].T @ (data.site_xpos[end] - data.site_xpos[start])
    return jnp.concatenate([translation, rotation_between(orientation(start), orientation(end))])
