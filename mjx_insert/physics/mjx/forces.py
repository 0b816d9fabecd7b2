"""Passive and actuator forces: MJX's, with what it leaves out, and with derivatives at rest.

MJX ignores polynomial springs and dampers, `actearly` and disabled actuator groups. It also splits
a rotation into an axis and an angle, and neither has a derivative at zero, so a spring or a servo
at rest would seem to have no stiffness.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import fluid_force, mjx, next_activation, quat_mul, tendon_force
from mjx_insert.physics.common.derivatives import with_derivative_of
from mjx_insert.physics.common.flags import may_be_nonzero
from mjx_insert.physics.common.options import has_passive_forces
from mjx_insert.physics.common.positions import rotation_between

_Joint, _Transmission = mjx.JointType, mjx.TrnType


def with_linear_laws(model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """The model whose linear springs and dampers give the polynomial ones' forces in this state."""
    arguments = {
        "jnt_stiffness": lambda: _stretch(model, data.qpos),
        "dof_damping": lambda: jnp.abs(data.qvel),
        "tendon_stiffness": lambda: (
            data.ten_length - jnp.clip(data.ten_length, *model.tendon_lengthspring.T)
        ),
        "tendon_damping": lambda: jnp.abs(data._impl.ten_velocity),
    }
    changes = {}
    for name, argument in arguments.items():
        if may_be_nonzero(higher := getattr(model, f"{name}poly")):
            size = argument()
            changes[name] = getattr(model, name) + size * (higher[:, 0] + size * higher[:, 1])
            changes[f"{name}poly"] = np.zeros(higher.shape)
    return model.replace(**changes)


def _stretch(model: mjx.Model, qpos: Float[Array, " nq"]) -> Float[Array, " njnt"]:
    """Each spring's displacement: signed for a hinge or a slide, and an angle for the others."""
    turning, twist = _twists(model, qpos)
    stretch = (qpos - model.qpos_spring)[model.jnt_qposadr]
    return stretch.at[turning].set(_length(twist)) if turning.any() else stretch


def _twists(model: mjx.Model, qpos: Array) -> tuple[np.ndarray, Float[Array, "turning 3"]]:
    """Which joints are ball or free joints, and how far each is turned from its spring's rest."""
    free = model.jnt_type == _Joint.FREE
    turning = free | (model.jnt_type == _Joint.BALL)
    quaternions = (model.jnt_qposadr + 3 * free)[turning, None] + np.arange(4)
    return turning, jax.vmap(rotation_between)(model.qpos_spring[quaternions], qpos[quaternions])


def _length(vectors: Float[Array, "n 3"]) -> Float[Array, " n"]:
    return jnp.sqrt((vectors * vectors).sum(axis=1) + 1e-20)


def velocity_stage(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """`mjx.fwd_velocity`, with the springs of ball and free joints smooth at rest."""
    data = data.tree_replace({"_impl.ten_velocity": data._impl.ten_J @ data.qvel})
    linear = with_linear_laws(model, data)
    after = _with_smooth_springs(model, linear, data)
    if _may_become_cable(model).any():
        change = _tendon_force(linear, data) - tendon_force(linear, data)
        after = after.replace(qfrc_passive=after.qfrc_passive + change @ data._impl.ten_J)
    if model.opt.disableflags & mjx.DisableBit.ACTUATION:
        after = after.tree_replace({"_impl.actuator_velocity": jnp.zeros(model.nu)})
    return after


def _may_become_cable(model: mjx.Model) -> np.ndarray:
    """Return the mask of the tendons for which a traced `tendon_lengthspring` decides the law."""
    traced = isinstance(model.tendon_lengthspring, jax.core.Tracer)
    return traced & (model.tendon_type == mjx.TendonType.SPATIAL)


def _tendon_force(model: mjx.Model, data: mjx.Data) -> Float[Array, " ntendon"]:
    """Return the passive force of each tendon. One with `springlength="0 L"` is a cable."""
    spatial = _may_become_cable(model)
    if not spatial.any():
        return tendon_force(model, data)
    as_cable, as_spring = (
        tendon_force(model.tree_replace({"_impl.tendon_iscable": mask}), data)
        for mask in (spatial, np.zeros_like(spatial))
    )
    slack, taut = model.tendon_lengthspring.T
    return jnp.where((slack == 0) & (taut > 0), as_cable, as_spring)


def _with_smooth_springs(model: mjx.Model, linear: mjx.Model, data: mjx.Data) -> mjx.Data:
    if model.nq == model.nv or model.opt.disableflags & mjx.DisableBit.SPRING:
        return mjx.fwd_velocity(linear, data)
    turning, twist = _twists(model, data.qpos)
    data = mjx.fwd_velocity(linear.replace(jnt_stiffness=linear.jnt_stiffness * ~turning), data)
    free = model.jnt_type == _Joint.FREE
    turns = (model.jnt_dofadr + 3 * free)[turning, None] + np.arange(3)
    force = data.qfrc_passive.at[turns].add(-linear.jnt_stiffness[turning, None] * twist)

    shift = (data.qpos - model.qpos_spring)[model.jnt_qposadr[free, None] + np.arange(3)]
    distance, (quadratic, cubic) = _length(shift), model.jnt_stiffnesspoly[free].T
    stiffness = model.jnt_stiffness[free] + distance * (quadratic + distance * cubic)
    slides = model.jnt_dofadr[free, None] + np.arange(3)
    return data.replace(qfrc_passive=force.at[slides].add(-stiffness[:, None] * shift))


def tendon_damping(model: mjx.Model, data: mjx.Data) -> Float[Array, " ntendon"]:
    """Minus the derivative of each tendon's force with respect to its own velocity."""

    def force(velocity: Array) -> Array:
        moving = data.tree_replace({"_impl.ten_velocity": velocity})
        return _tendon_force(with_linear_laws(model, moving), moving)

    velocity = jnp.asarray(data._impl.ten_velocity)
    return -jax.jvp(force, (velocity,), (jnp.ones_like(velocity),))[1]


def fluid(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """The force of the surrounding fluid at `data.qvel`."""
    return fluid_force(model, mjx.com_vel(model, data)) * has_passive_forces(model)


def actuation(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """`mjx.fwd_actuation`, with `actearly` and `actuatorgroupdisable`."""
    if not model.nu and not model.opt.disableflags & mjx.DisableBit.ACTUATION:
        return _compensation_alone(model, mjx.fwd_actuation(model, data))
    model = without_disabled_actuators(model)
    now = mjx.fwd_actuation(model, data)
    early = np.repeat(model.actuator_actearly, model.actuator_actnum)
    if early.any():
        act = jnp.where(early, next_activation(model, data, now.act_dot), data.act)
        now = mjx.fwd_actuation(model, data.replace(act=act)).replace(
            act=data.act, act_dot=now.act_dot
        )
    return now.replace(
        act_dot=now.act_dot * np.repeat(enabled_actuators(model), model.actuator_actnum)
    )


def _compensation_alone(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Apply `actuatorgravcomp` in a model without actuators, where MJX drops it."""
    if not model.jnt_actgravcomp.any():
        return data
    joints = model.dof_jntid
    force = data.qfrc_gravcomp * model.jnt_actgravcomp[joints]
    clipped = jnp.clip(force, *model.jnt_actfrcrange[joints].T)
    return data.replace(qfrc_actuator=jnp.where(model.jnt_actfrclimited[joints], clipped, force))


def without_disabled_actuators(model: mjx.Model) -> mjx.Model:
    """The model with no gain and no bias in the actuators of its disabled groups."""
    if (enabled := enabled_actuators(model)[:, None]).all():
        return model
    return model.replace(
        actuator_gainprm=model.actuator_gainprm * enabled,
        actuator_biasprm=model.actuator_biasprm * enabled,
    )


def enabled_actuators(model: mjx.Model) -> np.ndarray:
    """The (nu,) mask of those outside the disabled groups."""
    groups = [group for group in range(31) if model.opt._impl.disableactuator >> group & 1]
    return ~np.isin(model.actuator_group, groups)


def actuator_lengths(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Gives a derivative at zero rotation to actuators on a ball joint, or with a `refsite`."""
    lengths = data.actuator_length
    for index, (target, reference) in enumerate(model.actuator_trnid):
        kind, gear = model.actuator_trntype[index], model.actuator_gear[index]
        on_joint = kind in (_Transmission.JOINT, _Transmission.JOINTINPARENT)
        if on_joint and model.jnt_type[target] == _Joint.BALL:
            # A rotation leaves its own axis alone, so the gear's frame makes no difference.
            quaternion = data.qpos[model.jnt_qposadr[target] :][:4]
            length = rotation_between(jnp.eye(4)[0], quaternion) @ gear[:3]
        elif kind == _Transmission.SITE and reference >= 0:
            length = _site_offset(model, data, reference, target) @ gear
        else:
            continue
        lengths = lengths.at[index].set(with_derivative_of(lengths[index], length))
    return data.replace(actuator_length=lengths)


def _site_offset(model: mjx.Model, data: mjx.Data, start: int, end: int) -> Float[Array, "6"]:
    shift = data.site_xmat[start].T @ (data.site_xpos[end] - data.site_xpos[start])
    ends = [quat_mul(data.xquat[model.site_bodyid[i]], model.site_quat[i]) for i in (start, end)]
    return jnp.concatenate([shift, rotation_between(*ends)])
