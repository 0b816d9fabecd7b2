"""What a step of physics reads: the few arrays that persist, and what acts from outside."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx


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
    # NumPy's zeros stay known under `jit`, so the fused engine folds them away.
    zeros = functools.partial(np.zeros, dtype=jnp.result_type(float))
    poses: Any = zeros((0, 3)), zeros((0, 4))
    if (mocap := np.flatnonzero(model.body_mocapid >= 0)).size:
        poses = model.body_pos[mocap], model.body_quat[mocap]
    forces = zeros(model.nv), zeros((model.nbody, 6))
    inputs = Inputs._make([zeros(model.nu), *forces, *poses, model.eq_active0.astype(bool)])
    rest = map(jnp.zeros, (model.nv, model.na, model.nv))
    return PhysicsState(jnp.zeros(()), jnp.asarray(model.qpos0, float), *rest), inputs


def from_data(data: mjx.Data) -> tuple[PhysicsState, Inputs]:
    """The inverse of `make_data`."""
    state = (jnp.asarray(getattr(data, name), float) for name in PhysicsState._fields)
    return PhysicsState(*state), Inputs(*(getattr(data, name) for name in Inputs._fields))


def make_data(model: mjx.Model, state: PhysicsState, inputs: Inputs) -> mjx.Data:
    """An `mjx.Data` in this state, with nothing derived yet. Inputs that are known stay so."""
    with jax.ensure_compile_time_eval():
        given = jax.tree.map(jnp.asarray, inputs._asdict())
    return mjx.make_data(model, impl="jax").replace(**state._asdict(), **given)
