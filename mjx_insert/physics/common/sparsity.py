"""The sparsity of C MuJoCo's mass matrix, and of the damping that implicitfast adds to it.

C MuJoCo lets a matrix couple two degrees of freedom only if they are on one branch of a tree. To
give its results, both engines leave out the same entries.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Int

from mjx_insert.physics.common._mjx import mjx

_SAME_FRAME = 1e-6
"""The offset, in metres or quaternion components, below which MuJoCo's compiler equates frames."""


def same_branch(model: mjx.Model) -> Bool[np.ndarray, "nv nv"]:
    """Return the mask of the pairs of dofs that are equal, or are ancestor and descendant."""
    above = np.eye(model.nv, dtype=bool)
    for dof, parent in enumerate(model.dof_parentid):
        if parent >= 0:
            above[dof] |= above[parent]
    return above | above.T


def simple_bodies(model: mjx.Model) -> Bool[Array, " nbody"]:
    """Return the mask of the `body_simple` bodies that are still simple with the current values.

    A simple body has a diagonal block in the mass matrix. It ceases to be simple when its centre of
    mass or a joint moves off its origin, when its principal axes or a joint's axis rotate off its
    own axes, or when a tendon's armature couples its joints. The result is traced only if one of
    those fields is.
    """
    compiled = (model.body_simple > 0) & (model.body_dofnum > 0)
    with jax.ensure_compile_time_eval():
        if not compiled.any():
            return jnp.asarray(compiled)
        inertial_offsets = jnp.concatenate([model.body_ipos, model.body_iquat[:, 1:]], axis=1)
        changed = (jnp.abs(inertial_offsets) >= _SAME_FRAME).any(axis=1)

        has_axis = np.isin(model.jnt_type, (mjx.JointType.HINGE, mjx.JointType.SLIDE))
        axis_components = jnp.abs(model.jnt_axis) > 1e-14
        joint_moved = (jnp.abs(model.jnt_pos) >= _SAME_FRAME).any(axis=1)
        joint_moved |= has_axis & (axis_components.sum(axis=1) != 1)
        joints = model.jnt_bodyid == np.arange(model.nbody)[:, None]
        changed |= (joints & joint_moved).any(axis=1)
        slides = joints & (model.jnt_type == mjx.JointType.SLIDE)
        slides_along_each_axis = (slides[:, :, None] & axis_components).sum(axis=1)
        changed |= (slides_along_each_axis > 1).any(axis=1)

        for tendon in range(model.ntendon):
            on_path = np.isin(np.arange(model.nbody), bodies_of_tendon(model, tendon))
            changed |= on_path & (model.tendon_armature[tendon] != 0)
        return compiled & ~changed


def implicit_entries(model: mjx.Model) -> Bool[Array | np.ndarray, "nv nv"]:
    """Return the mask of the entries that implicitfast may add to the mass matrix."""
    entries = same_branch(model)
    diagonal_only = model.dof_simplenum > 0
    diagonal_only[lone_free_dofs(model)] = False
    omitted = entries & diagonal_only & ~np.eye(model.nv, dtype=bool)
    if not omitted.any():
        return entries
    with jax.ensure_compile_time_eval():
        return entries & ~(omitted & simple_bodies(model)[model.dof_bodyid])


def lone_free_dofs(model: mjx.Model) -> Int[np.ndarray, "bodies 6"]:
    """Return the degrees of freedom of each "lone" free body, whose descendants have no joints."""
    first = model.jnt_dofadr[model.jnt_type == mjx.JointType.FREE]
    has_child = np.isin(first + 5, model.dof_parentid)
    return first[~has_child, None] + np.arange(6)


def bodies_of_tendon(model: mjx.Model, tendon: int) -> list[int]:
    """Return the body of each joint, site and geom on a tendon's path."""
    body_ids = {
        int(mujoco.mjtWrap.mjWRAP_JOINT): model.jnt_bodyid,
        int(mujoco.mjtWrap.mjWRAP_SITE): model.site_bodyid,
    }
    wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    return [
        body_ids.get(int(model.wrap_type[wrap]), model.geom_bodyid)[model.wrap_objid[wrap]]
        for wrap in wraps
        if model.wrap_type[wrap] != int(mujoco.mjtWrap.mjWRAP_PULLEY)
    ]


def tendons_on_one_branch(model: mjx.Model) -> Bool[np.ndarray, " ntendon"]:
    """Return the mask of the tendons whose joints all lie on one branch of the kinematic tree."""
    paths = (bodies_of_tendon(model, tendon) for tendon in range(model.ntendon))
    return np.array([_on_one_branch(model, path) for path in paths], bool)


def actuators_on_one_branch(model: mjx.Model) -> Bool[np.ndarray, " nu"]:
    """Return the mask of the actuators whose joints all lie on one branch of the kinematic tree."""
    mask = np.ones(model.nu, bool)
    tendons = tendons_on_one_branch(model)
    for actuator, (target, reference) in enumerate(model.actuator_trnid):
        if model.actuator_trntype[actuator] == mjx.TrnType.TENDON:
            mask[actuator] = tendons[target]
        elif model.actuator_trntype[actuator] == mjx.TrnType.SITE and reference >= 0:
            mask[actuator] = _on_one_branch(model, model.site_bodyid[[target, reference]])
    return mask


def _on_one_branch(model: mjx.Model, bodies: Iterable[int]) -> bool:
    dofs = np.isin(model.dof_bodyid, model.body_weldid[list(bodies)])
    return bool(same_branch(model)[np.ix_(dofs, dofs)].all())
