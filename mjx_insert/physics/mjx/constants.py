"""The fields of a model that MuJoCo derives from its other fields."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common import sparsity
from mjx_insert.physics.common._mjx import mjx, quat_inv, quat_mul
from mjx_insert.physics.common.derivatives import guarded
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.mjx.pipeline import check_model
from mjx_insert.physics.mjx.wrapping import with_wrap_sides

_Geom = mjx.GeomType
_UNIT_VECTORS = ("body_quat", "body_iquat", "geom_quat", "site_quat", "cam_quat", "jnt_axis")


def set_constants(model: mjx.Model) -> mjx.Model:
    """The model with its derived fields refreshed, as by `mj_setConst`. It is differentiable.

    Call it after changing masses, inertias, armatures, positions or sizes. The softness of every
    constraint is scaled by the inverse weights, and a muscle's strength by `actuator_acc0`.
    Quaternions and joint axes are normalised, as MuJoCo's compiler does.

    Raises:
        InputError: if the model is not in MJX's JAX implementation.
        ModelError: if MJX cannot simulate the model at all, naming the feature.
    """
    check_model(model)
    with jax.ensure_compile_time_eval():
        model = model.replace(**{name: _unit(getattr(model, name)) for name in _UNIT_VECTORS})
    whole = sparsity.with_current_pattern(with_wrap_sides(with_reflected_actuators(model)))
    with jax.default_matmul_precision("highest"):
        return model.replace(**guarded(lambda: _constants(whole)))


def _unit(rows: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def _constants(model: mjx.Model) -> dict[str, Array]:
    subtree = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):
        subtree[model.body_parentid[body]] += subtree[body]
    fields = {"body_subtreemass": jnp.matmul(subtree, model.body_mass), **_bounds(model)}
    data = mjx.com_pos(model, mjx.kinematics(model, mjx.make_data(model, impl="jax")))
    fields |= _cameras(model, data) | {"eq_data": _equalities(model, data)}
    return fields | _inertial(model, mjx.tendon(model, data))


def _inertial(model: mjx.Model, data: mjx.Data) -> dict[str, Array]:
    """What depends on the mass matrix at `qpos0`."""
    inverse = jnp.linalg.inv(mjx.full_m(model, sparsity.mass_matrix(model, data)))

    def mobility(jacobian: Float[Array, "*rows nv"]) -> Float[Array, "*rows"]:
        return (jacobian @ inverse * jacobian).sum(axis=-1)

    # The three dofs of a rotation, or of a free joint's translation, share their mean.
    first = model.jnt_dofadr[model.dof_jntid]
    triple = first + (np.arange(model.nv) - first) // 3 * 3
    shared = triple[:, None] == triple
    jacobians = jax.vmap(lambda *point: jnp.stack(mjx.jac(model, data, *point)).mT)(
        data.xipos, jnp.arange(model.nbody)
    )
    moment = mjx.transmission(model, data)._impl.actuator_moment
    # MuJoCo gives a simple body on slides its inverse mass, whatever their number or armature.
    sliders = (model.body_simple == 2) & sparsity.simple_bodies(model)
    inverse_mass = 1 / jnp.where(sliders, jnp.maximum(model.body_mass, 1e-15), 1)
    of_dofs = shared @ jnp.diag(inverse) / shared.sum(axis=1)
    of_bodies = mobility(jacobians).mean(axis=-1)
    owners = model.dof_bodyid
    return {
        "dof_M0": jnp.diag(mjx.full_m(model, mjx.crb(model, data))),
        "dof_invweight0": jnp.where(sliders[owners], inverse_mass[owners], of_dofs),
        "body_invweight0": of_bodies.at[:, 0].set(
            jnp.where(sliders, inverse_mass, of_bodies[:, 0])
        ),
        "tendon_length0": data.ten_length,
        "tendon_invweight0": mobility(data._impl.ten_J),
        "actuator_acc0": jnp.sqrt(((moment @ inverse) ** 2).sum(axis=1)),
    }


def _equalities(model: mjx.Model, data: mjx.Data) -> Float[Array, "neq 12"]:
    """The second anchor of each connect, and the pose of each weld that was given none."""
    rows = jnp.asarray(model.eq_data)
    for index in np.flatnonzero(model.eq_objtype == mjx.ObjType.BODY):
        first, second, row = model.eq_obj1id[index], model.eq_obj2id[index], rows[index]
        weld = model.eq_type[index] == mjx.EqType.WELD
        # A connect's anchor is given in its first body, and a weld's in its second.
        given, other = (second, first) if weld else (first, second)
        anchor = data.xpos[given] + data.xmat[given] @ row[:3]
        new = row.at[3:6].set(data.xmat[other].T @ (anchor - data.xpos[other]))
        if weld:
            turn = quat_mul(quat_inv(data.xquat[first]), data.xquat[second])
            new = jnp.where(row[11] != 0, new.at[6:10].set(turn), row)
        rows = rows.at[index].set(new)
    return rows


def _bounds(model: mjx.Model) -> dict[str, Array]:
    """The bounding sphere and box of each geom that is defined by its size."""
    size = jnp.asarray(model.geom_size)
    radius, length, _ = size.T
    round_box = jnp.stack([radius, radius, length], axis=1)
    bounds = {
        _Geom.SPHERE: (radius, round_box.at[:, 2].set(radius)),
        _Geom.CAPSULE: (radius + length, round_box.at[:, 2].add(radius)),
        _Geom.CYLINDER: (jnp.sqrt(radius**2 + length**2), round_box),
        _Geom.ELLIPSOID: (size.max(axis=1), size),
        _Geom.BOX: (jnp.sqrt((size**2).sum(axis=1)), size),
    }
    spheres, boxes = jnp.asarray(model.geom_rbound), jnp.reshape(model.geom_aabb, (-1, 2, 3))
    for kind, (sphere, box) in bounds.items():
        own = np.flatnonzero(model.geom_type == kind)
        spheres, boxes = spheres.at[own].set(sphere[own]), boxes.at[own, 1].set(box[own])
    return {"geom_rbound": spheres, "geom_aabb": boxes.reshape(model.geom_aabb.shape)}


def _cameras(model: mjx.Model, data: mjx.Data) -> dict[str, Array]:
    """Where tracking cameras sit at `qpos0`."""
    fixed = mjx.camlight(model.replace(cam_mode=np.zeros_like(model.cam_mode)), data)
    target = np.where(model.cam_targetbodyid < 0, model.cam_bodyid, model.cam_targetbodyid)
    return {
        "cam_pos0": fixed.cam_xpos - data.xpos[model.cam_bodyid],
        "cam_poscom0": fixed.cam_xpos - data.subtree_com[target],
        "cam_mat0": fixed.cam_xmat,
    }
