"""`mjx.Model`, extended by the fields that MJX drops, and the engines' queries about a model.

Any numeric field of a model may be traced by JAX, and its value cannot then be read. So each query
about values is conservative: it assumes that a traced value may be nonzero.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mjx_insert.physics.common._mjx import geom_pairs, mjx

_ACTUATOR_GROUPS = 31


class Difference(NamedTuple):
    """A reason why a model would not be simulated as it is in C MuJoCo."""

    message: str
    """The cause and the workaround, as whole sentences."""
    fields: tuple[str, ...] = ()
    """The model's numeric fields that cause the difference, which are unreadable while traced."""
    on_both_engines: bool = False
    """Whether a difference with `fields` applies to the fused engine as well as to MJX."""


class ExtendedModel(mjx.Model):
    """The result of `put_model` for a model that `mjx.Model` cannot describe in full."""

    actuator_armature: jax.Array
    actuator_damping: jax.Array
    actuator_dampingpoly: jax.Array
    dropped: tuple[Difference, ...]
    """The features that change the motion, and that `mjx.put_model` silently drops."""
    dropped_from_sensors: tuple[Difference, ...]
    """The features that change only `sensordata`, and that `mjx.put_model` silently drops."""
    when_loaded: tuple[Difference, ...]
    """The differences found in the numeric fields on loading, before any field was traced."""


def with_reflected_actuators(model: mjx.Model) -> mjx.Model:
    """Move each actuator's armature and damping to its joint or tendon, times its gear squared."""
    if not isinstance(model, ExtendedModel):
        return model
    driven = {"dof": actuated_dofs(model), "tendon": actuated_tendons(model)}
    changes = {}
    # Concrete values stay concrete, so that a term whose coefficient is zero is left out of the
    # trace.
    with jax.ensure_compile_time_eval(), jax.default_matmul_precision("highest"):
        for quantity in ("armature", "damping", "dampingpoly"):
            value = getattr(model, f"actuator_{quantity}")
            if not may_be_nonzero(value):
                continue
            changes[f"actuator_{quantity}"] = np.zeros(value.shape, value.dtype)
            for kind, mask in driven.items():
                reflected = jnp.matmul((mask * model.actuator_gear[:, :1] ** 2).T, value)
                changes[f"{kind}_{quantity}"] = getattr(model, f"{kind}_{quantity}") + reflected
    return model.replace(**changes)


def is_traced(model: mjx.Model, fields: Iterable[str]) -> bool:
    """Return whether JAX is tracing any of these fields of the model."""
    return any(isinstance(attrgetter(name)(model), jax.core.Tracer) for name in fields)


def concrete_or_zeros(value: ArrayLike) -> np.ndarray:
    """Return the value as a NumPy array, or zeros of its shape if it is traced."""
    return np.zeros(value.shape) if isinstance(value, jax.core.Tracer) else np.asarray(value)


def nonzero_mask(value: ArrayLike) -> Bool[np.ndarray, "..."]:
    """Return the mask of the entries that are nonzero, or of all entries if they are traced."""
    if isinstance(value, jax.core.Tracer):
        return np.ones(value.shape, bool)
    return np.asarray(value) != 0


def may_be_nonzero(*values: ArrayLike) -> bool:
    """Return whether any of the values is traced or has a nonzero entry."""
    return any(nonzero_mask(value).any() for value in values)


def enabled(model: mjx.Model | mujoco.MjModel, *flags: str) -> bool:
    """Return whether all these features, such as "gravity", have their disable flag clear."""
    bits = (int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name.upper()}")) for name in flags)
    return not model.opt.disableflags & sum(bits)


def contact_enabled(model: mjx.Model | mujoco.MjModel) -> bool:
    """Return whether the model's flags allow contacts."""
    return enabled(model, "constraint", "contact")


def has_passive_forces(model: mjx.Model) -> bool:
    """Return whether any passive force acts.

    MuJoCo drops all passive forces, gravity compensation too, if springs and dampers are both
    disabled.
    """
    return enabled(model, "spring") or enabled(model, "damper")


def has_fluid(model: mjx.Model) -> bool:
    """Return whether fluid forces, from `density` or `viscosity`, may act on the model."""
    return may_be_nonzero(model.opt.density, model.opt.viscosity) and has_passive_forces(model)


def gravity(model: mjx.Model) -> Float[Array, "3"]:
    """Return the gravity vector in m/s², or zero if the model disables gravity."""
    return model.opt.gravity * enabled(model, "gravity")


def gravity_compensation(model: mjx.Model) -> Float[Array, " nbody"]:
    """Return the fraction of each body's weight that is compensated."""
    return model.body_gravcomp * has_passive_forces(model)


def joint_damping(model: mjx.Model, qvel: Float[Array, " nv"]) -> Float[Array | np.ndarray, " nv"]:
    """Return minus the derivative of each joint damper's force with respect to its speed."""
    if not enabled(model, "damper"):
        return np.zeros(model.nv)
    if not may_be_nonzero(model.dof_dampingpoly):
        return model.dof_damping
    quadratic, cubic = model.dof_dampingpoly.T
    return model.dof_damping + 2 * quadratic * jnp.abs(qvel) + 3 * cubic * qvel**2


def actuated_dofs(model: mjx.Model) -> Bool[np.ndarray, "nu nv"]:
    """Return the mask of the degrees of freedom that each actuator on a joint drives."""
    on_joint = np.isin(model.actuator_trntype, (mjx.TrnType.JOINT, mjx.TrnType.JOINTINPARENT))
    return on_joint[:, None] & (model.actuator_trnid[:, :1] == model.dof_jntid)


def actuated_tendons(model: mjx.Model) -> Bool[np.ndarray, "nu ntendon"]:
    """Return the mask of the tendon that each actuator on a tendon drives."""
    on_tendon = model.actuator_trntype == mjx.TrnType.TENDON
    return on_tendon[:, None] & (model.actuator_trnid[:, :1] == np.arange(model.ntendon))


def enabled_actuators(model: mjx.Model) -> Bool[np.ndarray, " nu"]:
    """Return the mask of the actuators outside the groups of `actuatorgroupdisable`."""
    bits = model.opt._impl.disableactuator
    disabled_groups = [group for group in range(_ACTUATOR_GROUPS) if bits >> group & 1]
    return ~np.isin(model.actuator_group, disabled_groups)


def without_disabled_actuators(model: mjx.Model) -> mjx.Model:
    """Return the model with no gain and no bias in the actuators of its disabled groups."""
    mask = enabled_actuators(model)[:, None]
    if mask.all():
        return model
    return model.replace(
        actuator_gainprm=model.actuator_gainprm * mask,
        actuator_biasprm=model.actuator_biasprm * mask,
    )


def can_move(
    model: mjx.Model | mujoco.MjModel, pairs: Int[Array | np.ndarray, "*pairs 2"]
) -> Bool[Array | np.ndarray, "*pairs"]:
    """Return whether a joint moves either geom of each pair.

    C MuJoCo drops the contacts between two geoms that no joint moves, and MJX does not.
    """
    jointed = model.body_dofnum[model.body_weldid[model.geom_bodyid]] > 0
    if isinstance(pairs, jax.Array):
        jointed = jnp.asarray(jointed)
    return jointed[pairs].any(axis=-1)


def describe_pairs(
    model: mjx.Model | mujoco.MjModel, moving_only: bool = False
) -> dict[tuple[int, int], str]:
    """Return, for each pair of geom types that can collide, the description of one such pair.

    The descriptions are for error messages. With `moving_only`, static pairs are left out.
    """

    def describe(geom: int) -> str:
        name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
        shape = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
        return f"the {shape} {name!r}" if name else f"the {shape} (geom {geom})"

    pairs = np.array([pair[:2] for pair in geom_pairs(model)], int).reshape(-1, 2)
    if moving_only:
        pairs = pairs[can_move(model, pairs)]
    examples = {tuple(model.geom_type[pair]): pair for pair in pairs}
    return {types: " with ".join(map(describe, pair)) for types, pair in examples.items()}
