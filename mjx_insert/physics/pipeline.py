"""`mjx.step` and `mjx.forward`, put together from MJX's stages so that they have gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.errors import InputError
from mjx_insert.physics import repairs
from mjx_insert.physics._mjx import deriv_expmap, mjx
from mjx_insert.physics.derivatives import guarded, with_derivative_of
from mjx_insert.physics.positions import displace
from mjx_insert.physics.solver import solve


def step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """What `mjx.step` gives, with gradients through limits, equalities, friction and contacts.

    It differentiates in reverse and forward mode, with respect to the fields of both arguments.
    Matrix products run at full precision.

    Args:
        model: from `mjx.put_model(..., impl="jax")`.
        data: one state of that model. Use `jax.vmap` for a batch.

    Raises:
        InputError: if an argument is not in MJX's JAX implementation, or `data` is a batch.
        GradientError: when differentiated, for the few features in docs/gradients.md.
    """
    check_model(model)
    if not isinstance(data, mjx.Data) or data.impl != mjx.Impl.JAX:
        raise InputError("The data must come from mjx.make_data or mjx.put_data, with impl='jax'.")
    if jnp.shape(data.qpos) != (model.nq,):
        raise InputError(
            f"data.qpos has shape {jnp.shape(data.qpos)}, and this model needs ({model.nq},). "
            "step takes one state: use jax.vmap for a batch."
        )
    with jax.default_matmul_precision("highest"):
        after = mjx.step(model, data) if _needs_no_help(model, data) else _step(model, data)
    # With float64 enabled MJX widens some integers, and a `lax.scan` would reject the result.
    return jax.tree.map(
        lambda old, new: new.astype(jnp.result_type(old)) if _is_integer(new) else new, data, after
    )


def forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """What `mjx.forward` gives, with gradients."""
    if _needs_no_help(model, data):
        return mjx.forward(model, data)
    solved = _dynamics(model, data)
    if not model.nsensor:
        return solved
    return guarded(
        lambda: mjx.sensor_acc(model, mjx.sensor_vel(model, mjx.sensor_pos(model, solved)))
    )


def check_model(model: mjx.Model) -> None:
    """Raises `InputError` for anything but a model that JAX can differentiate."""
    if not isinstance(model, mjx.Model) or model.impl != mjx.Impl.JAX:
        raise InputError(
            "The model must be in MJX's JAX implementation, the only one with gradients. "
            "Pass mjx.put_model(model, impl='jax')."
        )


def _needs_no_help(model: mjx.Model, data: mjx.Data) -> bool:
    """Whether MJX's own derivatives are right, as they are for hinges and slides in free space."""
    by_site = (model.actuator_trntype == mjx.TrnType.SITE).any()
    special = data._impl.nefc or model.ntendon or model.nsensor or by_site
    return model.nq == model.nv and not special


def _is_integer(leaf: Array) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.integer)


def _step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    data = forward(model, data)
    if model.opt.integrator == mjx.IntegratorType.RK4:
        return _runge_kutta(model, data)
    euler = model.opt.integrator == mjx.IntegratorType.EULER
    after = (mjx.euler if euler else mjx.implicit)(model, data)
    # MJX's update of a quaternion has no derivative at zero angular velocity.
    twin = displace(model, data.qpos, model.opt.timestep * after.qvel)
    return after.replace(qpos=with_derivative_of(after.qpos, twin))


def _dynamics(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    def smooth() -> mjx.Data:
        now = repairs.actuator_lengths(model, mjx.fwd_position(model, data))
        if now._impl.ncon:
            # XLA drops the rows that `fwd_position` made from the contacts before their repair.
            now = mjx.make_constraint(model, repairs.contacts(model, now))
        now = mjx.fwd_actuation(model, repairs.velocity_stage(model, now))
        return mjx.fwd_acceleration(model, now)

    return solve(model, guarded(smooth))


def _runge_kutta(model: mjx.Model, first: mjx.Data) -> mjx.Data:
    """The classical fourth-order method. `mjx.rungekutta4` would call MJX's own solver."""
    timestep = model.opt.timestep

    def stage(carry: tuple[mjx.Data, Any], fraction: Array) -> tuple[Any, Any]:
        data, rates = carry
        shift, kick, activation = (fraction * timestep * rate for rate in rates)
        qpos = displace(model, first.qpos, shift)
        data = data.replace(qpos=qpos, qvel=first.qvel + kick, act=first.act + activation)
        data = _dynamics(model, data)
        rates = _rate_of_shift(model, shift, data.qvel), data.qacc, data.act_dot
        return (data, rates), rates

    rates = first.qvel, first.qacc, first.act_dot
    (last, _), later = jax.lax.scan(stage, (first, rates), jnp.array([0.5, 0.5, 1.0]))
    qvel, qacc, act_dot = jax.tree.map(
        lambda one, rest: (one + 2 * rest[0] + 2 * rest[1] + rest[2]) / 6, rates, later
    )
    # Without its implicit damping, the Euler step just applies the rates that it is given.
    flags = model.opt.disableflags | int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
    start = {name: getattr(first, name) for name in ("qvel", "act", "actuator_length")}
    explicit = model.tree_replace({"opt.disableflags": flags})
    after = mjx.euler(explicit, last.replace(qacc=qacc, act_dot=act_dot, **start))
    qpos = displace(model, first.qpos, timestep * qvel)
    return after.replace(qpos=qpos, qacc_warmstart=last.qacc, act_dot=last.act_dot)


def _rate_of_shift(
    model: mjx.Model, shift: Float[Array, " nv"], qvel: Float[Array, " nv"]
) -> Float[Array, " nv"]:
    """How fast a displacement grows. For a rotation vector, that is not the angular velocity."""
    free, ball = model.jnt_type == mjx.JointType.FREE, model.jnt_type == mjx.JointType.BALL
    turns = (model.jnt_dofadr + 3 * free)[free | ball, None] + np.arange(3)
    return qvel.at[turns].set(jax.vmap(deriv_expmap)(shift[turns], qvel[turns]))
