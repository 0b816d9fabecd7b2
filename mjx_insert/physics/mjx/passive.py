"""Passive forces: MJX's, plus polynomial springs and dampers, with derivatives at zero rotation.

MJX ignores polynomial springs and dampers. It also splits a rotation into an axis and an angle,
and neither has a derivative at zero, so a spring at rest would seem to have no stiffness.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import fluid_force, mjx, tendon_force
from mjx_insert.physics.common.math import rotation_between
from mjx_insert.physics.common.model import enabled, has_passive_forces, is_traced, may_be_nonzero
from mjx_insert.physics.common.state import quaternion_dofs, quaternion_joints


def fwd_velocity(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the result of `mjx.fwd_velocity`, with C MuJoCo's passive forces."""
    data = data.tree_replace({"_impl.ten_velocity": data._impl.ten_J @ data.qvel})
    linear = with_linear_laws(model, data)
    after = _fwd_velocity_with_smooth_springs(model, linear, data)
    if _may_become_cable(model).any():
        correction = _tendon_force(linear, data) - tendon_force(linear, data)
        after = after.replace(qfrc_passive=after.qfrc_passive + correction @ data._impl.ten_J)
    if not enabled(model, "actuation"):
        after = after.tree_replace({"_impl.actuator_velocity": jnp.zeros(model.nu)})
    return after


def with_linear_laws(model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """Return a model whose linear springs and dampers give the polynomial forces in this state."""

    def tendon_stretch() -> Array:
        return data.ten_length - jnp.clip(data.ten_length, *model.tendon_lengthspring.T)

    # Each polynomial's argument is computed only if the model has that polynomial.
    arguments = {
        "jnt_stiffness": lambda: _joint_stretch(model, data.qpos),
        "dof_damping": lambda: jnp.abs(data.qvel),
        "tendon_stiffness": tendon_stretch,
        "tendon_damping": lambda: jnp.abs(data._impl.ten_velocity),
    }
    changes: dict[str, Array | np.ndarray] = {}
    for name, argument in arguments.items():
        higher = getattr(model, f"{name}poly")
        if may_be_nonzero(higher):
            changes[name] = _secant_coefficient(getattr(model, name), higher, argument())
            changes[f"{name}poly"] = np.zeros(higher.shape)
    return model.replace(**changes)


def tendon_damping(model: mjx.Model, data: mjx.Data) -> Float[Array, " ntendon"]:
    """Return minus the derivative of each tendon's force with respect to its own velocity."""

    def force(velocity: Array) -> Array:
        moving = data.tree_replace({"_impl.ten_velocity": velocity})
        return _tendon_force(with_linear_laws(model, moving), moving)

    velocity = jnp.asarray(data._impl.ten_velocity)
    _, derivative = jax.jvp(force, (velocity,), (jnp.ones_like(velocity),))
    return -derivative


def fluid(model: mjx.Model, data: mjx.Data) -> Float[Array, " nv"]:
    """Return `qfrc_fluid`, the joint forces of the surrounding fluid at `data.qvel`."""
    return fluid_force(model, mjx.com_vel(model, data)) * has_passive_forces(model)


def _secant_coefficient(linear: Array, higher: Float[Array, "n 2"], x: Array) -> Array:
    """Return the stiffness or damping that, times `x`, gives a polynomial law's force at `x`."""
    return linear + x * (higher[:, 0] + x * higher[:, 1])


def _joint_stretch(model: mjx.Model, qpos: Float[Array, " nq"]) -> Float[Array, " njnt"]:
    """Return each spring's displacement: signed for a hinge or a slide, and otherwise an angle."""
    stretch = (qpos - model.qpos_spring)[model.jnt_qposadr]
    rotating = quaternion_joints(model)
    if not rotating.any():
        return stretch
    return stretch.at[rotating].set(_norms(_spring_rotations(model, qpos)))


def _spring_rotations(model: mjx.Model, qpos: Array) -> Float[Array, "joints 3"]:
    """Return the rotation vector of each ball or free joint from its spring's rest, in radians."""
    first = model.jnt_qposadr + 3 * (model.jnt_type == mjx.JointType.FREE)
    quaternions = first[quaternion_joints(model), None] + np.arange(4)
    return jax.vmap(rotation_between)(model.qpos_spring[quaternions], qpos[quaternions])


def _norms(vectors: Float[Array, "n 3"]) -> Float[Array, " n"]:
    return jnp.sqrt((vectors * vectors).sum(axis=1) + 1e-20)


def _fwd_velocity_with_smooth_springs(
    model: mjx.Model, linear: mjx.Model, data: mjx.Data
) -> mjx.Data:
    """Run `mjx.fwd_velocity` on `linear`, but compute the springs of ball and free joints here."""
    if model.nq == model.nv or not enabled(model, "spring"):
        return mjx.fwd_velocity(linear, data)
    rotating = quaternion_joints(model)
    data = mjx.fwd_velocity(linear.replace(jnt_stiffness=linear.jnt_stiffness * ~rotating), data)
    torque = -linear.jnt_stiffness[rotating, None] * _spring_rotations(model, data.qpos)
    qfrc_passive = data.qfrc_passive.at[quaternion_dofs(model)].add(torque)

    free = model.jnt_type == mjx.JointType.FREE
    offset = (data.qpos - model.qpos_spring)[model.jnt_qposadr[free, None] + np.arange(3)]
    stiffness = _secant_coefficient(
        model.jnt_stiffness[free], model.jnt_stiffnesspoly[free], _norms(offset)
    )
    translations = model.jnt_dofadr[free, None] + np.arange(3)
    qfrc_passive = qfrc_passive.at[translations].add(-stiffness[:, None] * offset)
    return data.replace(qfrc_passive=qfrc_passive)


def _may_become_cable(model: mjx.Model) -> Bool[np.ndarray, " ntendon"]:
    """Return the mask of the spatial tendons if `tendon_lengthspring` is traced, and else none.

    Whether each such tendon is a cable or a spring is known only at run time.
    """
    traced = is_traced(model, ["tendon_lengthspring"])
    return traced & (model.tendon_type == mjx.TendonType.SPATIAL)


def _tendon_force(model: mjx.Model, data: mjx.Data) -> Float[Array, " ntendon"]:
    """Return each tendon's passive force. A spatial tendon with `springlength="0 L"` is a cable."""
    undecided = _may_become_cable(model)
    if not undecided.any():
        return tendon_force(model, data)
    as_cable, as_spring = (
        tendon_force(model.tree_replace({"_impl.tendon_iscable": mask}), data)
        for mask in (undecided, np.zeros_like(undecided))
    )
    lower, upper = model.tendon_lengthspring.T
    return jnp.where((lower == 0) & (upper > 0), as_cable, as_spring)
