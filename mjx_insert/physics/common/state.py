"""The state and the inputs of a physics step, and the integration of positions."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mjx_insert.physics.common._mjx import deriv_expmap, mjx
from mjx_insert.physics.common.math import quat_integrate


class PhysicsState(NamedTuple):
    """The fields of `mjx.Data` that one step hands to the next.

    A scan slows with each array that it carries, so rollouts carry these and not a whole `Data`.
    """

    time: Float[Array, ""]
    qpos: Float[Array, " nq"]
    qvel: Float[Array, " nv"]
    act: Float[Array, " na"]
    qacc_warmstart: Float[Array, " nv"]


class StepInputs(NamedTuple):
    """The fields of `mjx.Data` that a step reads and does not change.

    A field that is a NumPy array stays concrete under `jit`, so the fused engine folds it into the
    kernel as a constant.
    """

    ctrl: Float[Array | np.ndarray, " nu"]
    qfrc_applied: Float[Array | np.ndarray, " nv"]
    xfrc_applied: Float[Array | np.ndarray, "nbody 6"]
    mocap_pos: Float[Array | np.ndarray, "nmocap 3"]
    mocap_quat: Float[Array | np.ndarray, "nmocap 4"]
    eq_active: Bool[Array | np.ndarray, " neq"]


class JointPart(NamedTuple):
    """A joint's translation, scalar coordinate or rotation. A free joint has two parts."""

    joint: int
    qpos: slice
    dofs: slice
    is_quaternion: bool


def default_state(model: mjx.Model) -> PhysicsState:
    """Return the state that `mj_resetData` gives, in the widest float type that JAX has enabled."""
    return PhysicsState(
        time=jnp.zeros(()),
        qpos=jnp.asarray(model.qpos0, float),
        qvel=jnp.zeros(model.nv),
        act=jnp.zeros(model.na),
        qacc_warmstart=jnp.zeros(model.nv),
    )


def default_inputs(model: mjx.Model) -> StepInputs:
    """Return the inputs that `mj_resetData` gives, as NumPy arrays where they are constants."""
    zeros = functools.partial(np.zeros, dtype=jnp.result_type(float))
    mocap_bodies = np.flatnonzero(model.body_mocapid >= 0)
    return StepInputs(
        ctrl=zeros(model.nu),
        qfrc_applied=zeros(model.nv),
        xfrc_applied=zeros((model.nbody, 6)),
        mocap_pos=model.body_pos[mocap_bodies] if model.nmocap else zeros((0, 3)),
        mocap_quat=model.body_quat[mocap_bodies] if model.nmocap else zeros((0, 4)),
        eq_active=model.eq_active0.astype(bool),
    )


def get_state(data: mjx.Data) -> PhysicsState:
    """Return the state that an `mjx.Data` holds."""
    return PhysicsState._make(
        jnp.asarray(getattr(data, name), float) for name in PhysicsState._fields
    )


def get_inputs(data: mjx.Data) -> StepInputs:
    """Return the inputs that an `mjx.Data` holds."""
    return StepInputs._make(getattr(data, name) for name in StepInputs._fields)


def make_data(model: mjx.Model, state: PhysicsState, inputs: StepInputs) -> mjx.Data:
    """Return an `mjx.Data` with this state and these inputs, and no derived field computed.

    Inputs that are concrete stay concrete under `jit`.
    """
    with jax.ensure_compile_time_eval():
        given = jax.tree.map(jnp.asarray, inputs._asdict())
    return mjx.make_data(model, impl="jax").replace(**state._asdict(), **given)


def joint_parts(model: mjx.Model) -> Iterator[JointPart]:
    """Yield the parts of every joint, in the order of `qpos`."""
    for joint, kind in enumerate(model.jnt_type):
        address = model.jnt_qposadr[joint]
        dof = model.jnt_dofadr[joint]
        if kind != mjx.JointType.BALL:
            width = 3 if kind == mjx.JointType.FREE else 1
            yield JointPart(joint, slice(address, address + width), slice(dof, dof + width), False)
            address += width
            dof += width
        if kind in (mjx.JointType.FREE, mjx.JointType.BALL):
            yield JointPart(joint, slice(address, address + 4), slice(dof, dof + 3), True)


def quaternion_joints(model: mjx.Model) -> Bool[np.ndarray, " njnt"]:
    """Return the mask of the free and ball joints."""
    return np.isin(model.jnt_type, (mjx.JointType.FREE, mjx.JointType.BALL))


def quaternion_dofs(model: mjx.Model) -> Int[np.ndarray, "joints 3"]:
    """Return the three rotational degrees of freedom of each free or ball joint."""
    first = model.jnt_dofadr + 3 * (model.jnt_type == mjx.JointType.FREE)
    return first[quaternion_joints(model), None] + np.arange(3)


def integrate_pos(
    model: mjx.Model, qpos: Float[Array, " nq"], displacement: Float[Array, " nv"]
) -> Float[Array, " nq"]:
    """Return `qpos` moved by a vector in velocity coordinates, as `mj_integratePos` moves it."""
    if model.nq == model.nv:
        return qpos + displacement
    moved = []
    for part in joint_parts(model):
        add = quat_integrate if part.is_quaternion else jnp.add
        moved.append(add(qpos[part.qpos], displacement[part.dofs]))
    return jnp.concatenate(moved)


def displacement_rate(
    model: mjx.Model, displacement: Float[Array, " nv"], qvel: Float[Array, " nv"]
) -> Float[Array, " nv"]:
    """Return the time derivative of a displacement of `integrate_pos`, at the velocity `qvel`.

    The result equals `qvel` except for ball and free joints, since the rate of a rotation vector is
    not the angular velocity.
    """
    dofs = quaternion_dofs(model)
    if not dofs.size:
        return qvel
    return qvel.at[dofs].set(jax.vmap(deriv_expmap)(displacement[dofs], qvel[dofs]))
