"""`step` and `forward`, put together from MJX's stages and from those that replace them."""

from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mjx_insert.errors import EngineError, InputError
from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import guarded
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.differences import (
    check_supported,
    motion_differences,
    refuse_or_warn,
    sensor_differences,
)
from mjx_insert.physics.mjx import constraints, forces, integrators, layout, sensors
from mjx_insert.physics.mjx.collisions import collide
from mjx_insert.physics.mjx.solver import solve
from mjx_insert.physics.mjx.wrapping import with_sides_checked


def step(model: mjx.Model, data: mjx.Data, *, engine: Literal["mjx"] | None = None) -> mjx.Data:
    """`mjx.step`, with C MuJoCo's result and gradients through limits, friction and contacts.

    It differentiates in reverse and forward mode, to any order, with respect to the fields of the
    model and the data. Matrix products run at full precision.

    Args:
        model: from `put_model`.
        data: one state of that model. Use `jax.vmap` for a batch.
        engine: "mjx" accepts MJX's physics, with a `DifferenceWarning`, for a model that would
            otherwise be refused.

    Raises:
        InputError: if an argument is not in MJX's JAX implementation, or `data` is a batch.
        ModelError: if the result would not be C MuJoCo's, naming the feature. See
            docs/gradients.md.
        GradientError: when differentiated with `engine="mjx"`, for a few of those features.
    """
    _check(model, data, engine)
    return unchecked_step(with_reflected_actuators(model), data)


def forward(model: mjx.Model, data: mjx.Data, *, engine: Literal["mjx"] | None = None) -> mjx.Data:
    """`mjx.forward`, with the gradients of `step`. It takes the same arguments, and checks them."""
    _check(model, data, engine)
    return unchecked_forward(with_reflected_actuators(model), data)


def unchecked_step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Run `step` on a model that has been checked, and whose actuators have been reflected."""
    return _run(_step, model, data)


def unchecked_forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Run `forward` on such a model."""
    return _run(_forward, model, data)


def check_model(model: mjx.Model) -> None:
    """Raise `InputError` for anything but a model that JAX can simulate and differentiate."""
    if not isinstance(model, mjx.Model) or model.impl != mjx.Impl.JAX:
        raise InputError(
            "The model must be in MJX's JAX implementation, the only one with gradients. "
            "Pass mjx_insert.put_model(model)."
        )
    check_supported(model)


def with_mocap_poses(model: mjx.Model, data: mjx.Data) -> mjx.Model:
    """The model with its mocap bodies placed. MJX moves them, and leaves their children behind."""
    bodies = np.flatnonzero(model.body_mocapid >= 0)
    if not np.isin(bodies, model.body_parentid).any():
        return model
    turns = data.mocap_quat / jnp.linalg.norm(data.mocap_quat, axis=1, keepdims=True)
    return model.replace(
        body_pos=jnp.asarray(model.body_pos).at[bodies].set(data.mocap_pos),
        body_quat=jnp.asarray(model.body_quat).at[bodies].set(turns),
    )


def _check(model: mjx.Model, data: mjx.Data, engine: str | None) -> None:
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
    found = [*motion_differences(model), *sensor_differences(model)]
    refuse_or_warn(model, found, accepted=engine == "mjx")


def _run(
    stages: Callable[[mjx.Model, mjx.Data], mjx.Data], model: mjx.Model, data: mjx.Data
) -> mjx.Data:
    with jax.default_matmul_precision("highest"):
        after = layout.with_room(stages, with_mocap_poses(model, data), data)
    # With float64 enabled MJX widens some integers, and a `lax.scan` would reject the result.
    return jax.tree.map(
        lambda old, new: new.astype(jnp.result_type(old)) if _is_integer(new) else new, data, after
    )


def _is_integer(leaf: Array) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.integer)


def _step(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    data = _forward(model, data)
    if model.opt.integrator == mjx.IntegratorType.RK4:
        return integrators.runge_kutta(model, data, _dynamics)
    return _guarded(model, data, lambda: integrators.single_stage(model, data))


def _forward(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    solved = _dynamics(model, data)
    if not model.nsensor or model.opt.disableflags & mjx.DisableBit.SENSOR:
        return solved
    return guarded(lambda: sensors.sense(model, solved))


def _dynamics(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    def smooth() -> mjx.Data:
        now = mjx.camlight(model, mjx.com_pos(model, mjx.kinematics(model, data)))
        now = mjx.factor_m(model, sparsity.mass_matrix(model, mjx.tendon(model, now)))
        acting, reported = collide(model, now)
        now = constraints.make_rows(model, now.tree_replace({"_impl.contact": acting}))
        now = forces.actuator_lengths(model, mjx.transmission(model, now))
        now = forces.actuation(model, forces.velocity_stage(model, now))
        return mjx.fwd_acceleration(model, now).tree_replace({"_impl.contact": reported})

    return solve(model, with_sides_checked(model, _guarded(model, data, smooth)))


def _guarded(model: mjx.Model, data: mjx.Data, stage: Callable[[], mjx.Data]) -> mjx.Data:
    """`guarded` takes time to trace, and hinges and slides in empty space have no need of it."""
    by_site = (model.actuator_trntype == mjx.TrnType.SITE).any()
    special = data._impl.nefc or model.ntendon or by_site or model.opt._impl.has_fluid_params
    return guarded(stage) if special or model.nq != model.nv else stage()
