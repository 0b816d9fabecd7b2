"""What a step of physics reads: the few arrays that persist, and what acts from outside."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics._mjx import mjx


class PhysicsState(NamedTuple):
    """What `mjx.step` reads of its own last result. A scan slows with each array it carries."""

    time: Float[Array, ""]
    qpos: Float[Array, " nq"]
    qvel: Float[Array, " nv"]
    act: Float[Array, " na"]
    qacc_warmstart: Float[Array, " nv"]


class Inputs(NamedTuple):
    """The fields of an `mjx.Data` that a step reads and leaves alone."""

    ctrl: Float[Any, " nu"]
    qfrc_applied: Float[Any, " nv"]
    xfrc_applied: Float[Any, "nbody 6"]
    mocap_pos: Float[Any, "nmocap 3"]
    mocap_quat: Float[Any, "nmocap 4"]
    eq_active: Bool[Any, " neq"]


def at_rest(model: mjx.Model) -> tuple[PhysicsState, Inputs]:
    """As `mj_resetData` leaves them, in the widest float type that JAX has enabled."""
    zeros = (
        np.zeros(each, jnp.result_type(float)) for each in (model.nu, model.nv, (model.nbody, 6))
    )
    mocap = np.flatnonzero(model.body_mocapid >= 0)
    poses = (
        x[mocap] if mocap.size else jnp.zeros((0, x.shape[1]))
        for x in (model.body_pos, model.body_quat)
    )
    state = (
        jnp.zeros(()),
        jnp.asarray(model.qpos0, float),
        *map(jnp.zeros, (model.nv, model.na, model.nv)),
    )
    return PhysicsState(*state), Inputs(*zeros, *poses, model.eq_active0.astype(bool))


def from_data(data: mjx.Data) -> tuple[PhysicsState, Inputs]:
    """The inverse of `make_data`."""
    state = (jnp.asarray(getattr(data, name), float) for name in PhysicsState._fields)
    return PhysicsState(*state), Inputs(*(getattr(data, name) for name in Inputs._fields))


def make_data(model: mjx.Model, state: PhysicsState, inputs: Inputs) -> mjx.Data:
    """An `mjx.Data` in this state, with nothing derived yet. Inputs that are known stay so."""
    with jax.ensure_compile_time_eval():
        given = jax.tree.map(jnp.asarray, inputs._asdict())
    return mjx.make_data(model, impl="jax").replace(**state._asdict(), **given)
