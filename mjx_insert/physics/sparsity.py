"""Which degrees of freedom C MuJoCo lets a matrix couple: only those on one branch of a tree."""

from collections.abc import Iterable

import mujoco
import numpy as np

from mjx_insert.physics._mjx import mjx


def mass_matrix(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Fills in the mass matrix. A tendon's armature does not couple different branches."""
    data = mjx.tendon_armature(model, mjx.crb(model, data))
    if not model.ntendon or mjx.is_sparse(model):
        return data
    return data.tree_replace({"_impl.M": data._impl.M * related_dofs(model)})


def implicit_entries(model: mjx.Model) -> np.ndarray:
    """The (nv, nv) mask of the entries that implicitfast may add to the mass matrix."""
    stored = np.zeros((model.nv, model.nv), bool)
    stored[np.repeat(np.arange(model.nv), model.M_rownnz), model.M_colind] = True
    for dofs in lone_free_bodies(model):
        stored[np.ix_(dofs, dofs)] = True
    return stored | stored.T


def lone_free_bodies(model: mjx.Model) -> np.ndarray:
    """The (bodies, 6) dofs of the free bodies that have no joint below them."""
    first = model.jnt_dofadr[model.jnt_type == mjx.JointType.FREE]
    return first[~np.isin(first + 5, model.dof_parentid), None] + np.arange(6)


def tendons_on_one_branch(model: mjx.Model) -> np.ndarray:
    """The (ntendon,) mask of the tendons whose joints are all above or below each other."""

    def body(wrap: int) -> int:
        owners = {
            int(mujoco.mjtWrap.mjWRAP_JOINT): model.jnt_bodyid,
            int(mujoco.mjtWrap.mjWRAP_SITE): model.site_bodyid,
        }
        kind = int(model.wrap_type[wrap])
        if kind == mujoco.mjtWrap.mjWRAP_PULLEY:
            return 0
        return owners.get(kind, model.geom_bodyid)[model.wrap_objid[wrap]]

    paths = map(range, model.tendon_adr, model.tendon_adr + model.tendon_num)
    return np.array([_on_one_branch(model, map(body, path)) for path in paths], bool)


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
