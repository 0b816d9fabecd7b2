"""Which degrees of freedom C MuJoCo lets a matrix couple: only those on one branch of a tree."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool

from mjx_insert.physics.common._mjx import mjx

_SAME_FRAME = 1e-6
"""MuJoCo's compiler takes a smaller offset, in metres or in a quaternion, for none."""


def simple_bodies(model: mjx.Model) -> Bool[Array, " nbody"]:
    """Return which bodies were compiled as simple, and would be again with the present numbers.

    A simple body has a diagonal block in the mass matrix. It ceases to be simple when its centre of
    mass, its principal axes or a joint leave its frame, or a tendon's armature couples its joints.
    The result is traced only if one of those numbers is.
    """
    compiled = (model.body_simple > 0) & (model.body_dofnum > 0)
    with jax.ensure_compile_time_eval():
        if not compiled.any():
            return jnp.asarray(compiled)
        offsets = jnp.concatenate([model.body_ipos, model.body_iquat[:, 1:]], axis=1)
        has_axis = np.isin(model.jnt_type, (mjx.JointType.HINGE, mjx.JointType.SLIDE))
        axes = jnp.abs(model.jnt_axis) > 1e-14
        joints_moved = (jnp.abs(model.jnt_pos) >= _SAME_FRAME).any(axis=1)
        joints_moved |= has_axis & (axes.sum(axis=1) != 1)
        owned = model.jnt_bodyid == np.arange(model.nbody)[:, None]
        slides = owned & (model.jnt_type == mjx.JointType.SLIDE)
        changed = (jnp.abs(offsets) >= _SAME_FRAME).any(axis=1) | (owned & joints_moved).any(axis=1)
        changed |= ((slides[:, :, None] & axes).sum(axis=1) > 1).any(axis=1)
        for tendon in range(model.ntendon):
            crossed = np.isin(np.arange(model.nbody), bodies_of_tendon(model, tendon))
            changed |= crossed & (model.tendon_armature[tendon] != 0)
        return compiled & ~changed


def with_current_pattern(model: mjx.Model) -> mjx.Model:
    """Give the mass matrix all its entries, if a body that was compiled as simple may not be."""
    pattern = np.tril(related_dofs(model))
    if pattern.sum() == len(model.M_colind):
        return model
    simple = simple_bodies(model)
    diagonal = model.dof_bodyid[model.dof_simplenum > 0]
    if not isinstance(simple, jax.core.Tracer) and np.asarray(simple)[diagonal].all():
        return model
    lengths = pattern.sum(axis=1)
    return model.replace(
        nC=int(lengths.sum()),
        M_rownnz=lengths,
        M_rowadr=np.cumsum(lengths) - lengths,
        M_colind=np.nonzero(pattern)[1],
    )


def stored_entries(model: mjx.Model) -> np.ndarray:
    """Return the index into the flattened mass matrix of each entry that its sparse form holds."""
    return model.nv * np.repeat(np.arange(model.nv), model.M_rownnz) + model.M_colind


def mass_matrix(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Fills in the mass matrix. A tendon's armature does not couple different branches."""
    data = mjx.tendon_armature(model, mjx.crb(model, data))
    if not model.ntendon or mjx.is_sparse(model):
        return data
    return data.tree_replace({"_impl.M": data._impl.M * related_dofs(model)})


def implicit_entries(model: mjx.Model) -> Bool[Array, "nv nv"] | np.ndarray:
    """Return the mask of the entries that implicitfast may add to the mass matrix."""
    related = related_dofs(model)
    diagonal = model.dof_simplenum > 0
    diagonal[lone_free_bodies(model)] = False
    omitted = related & diagonal & ~np.eye(model.nv, dtype=bool)
    if not omitted.any():
        return related
    with jax.ensure_compile_time_eval():
        return related & ~(omitted & simple_bodies(model)[model.dof_bodyid])


def lone_free_bodies(model: mjx.Model) -> np.ndarray:
    """The (bodies, 6) dofs of the free bodies that have no joint below them."""
    first = model.jnt_dofadr[model.jnt_type == mjx.JointType.FREE]
    return first[~np.isin(first + 5, model.dof_parentid), None] + np.arange(6)


def tendons_on_one_branch(model: mjx.Model) -> np.ndarray:
    """The (ntendon,) mask of the tendons whose joints are all above or below each other."""
    paths = (bodies_of_tendon(model, tendon) for tendon in range(model.ntendon))
    return np.array([_on_one_branch(model, path) for path in paths], bool)


def bodies_of_tendon(model: mjx.Model, tendon: int) -> list[int]:
    """Return the body of each joint, site and geom on a tendon's path."""
    owners = {
        int(mujoco.mjtWrap.mjWRAP_JOINT): model.jnt_bodyid,
        int(mujoco.mjtWrap.mjWRAP_SITE): model.site_bodyid,
    }
    wraps = model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    return [
        owners.get(int(model.wrap_type[wrap]), model.geom_bodyid)[model.wrap_objid[wrap]]
        for wrap in wraps
        if model.wrap_type[wrap] != int(mujoco.mjtWrap.mjWRAP_PULLEY)
    ]


def actuators_on_one_branch(model: mjx.Model) -> np.ndarray:
    """The same for actuators, as a (nu,) mask."""
    mask, tendons = np.ones(model.nu, bool), tendons_on_one_branch(model)
    for index, (target, reference) in enumerate(model.actuator_trnid):
        if model.actuator_trntype[index] == mjx.TrnType.TENDON:
            mask[index] = tendons[target]
        elif model.actuator_trntype[index] == mjx.TrnType.SITE and reference >= 0:
            mask[index] = _on_one_branch(model, model.site_bodyid[[target, reference]])
    return mask


def _on_one_branch(model: mjx.Model, bodies: Iterable[int]) -> bool:
    dofs = np.isin(model.dof_bodyid, model.body_weldid[list(bodies)])
    return bool(related_dofs(model)[np.ix_(dofs, dofs)].all())


def related_dofs(model: mjx.Model) -> np.ndarray:
    """The (nv, nv) mask of the pairs of which one is above the other."""
    above = np.eye(model.nv, dtype=bool)
    for dof, parent in enumerate(model.dof_parentid):
        if parent >= 0:
            above[dof] |= above[parent]
    return above | above.T
