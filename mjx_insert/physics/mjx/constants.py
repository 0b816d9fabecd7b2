"""The fields of a model that `mj_setConst` and MuJoCo's compiler derive from its other fields."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx, quat_inv, quat_mul
from mjx_insert.physics.common.derivatives import guarded
from mjx_insert.physics.common.model import with_reflected_actuators
from mjx_insert.physics.common.sparsity import simple_bodies
from mjx_insert.physics.mjx.forward import mass_matrix
from mjx_insert.physics.mjx.layout import with_current_sparsity
from mjx_insert.physics.mjx.tendon import with_wrap_sides

_Type = mjx.GeomType
_UNIT_VECTORS = ("body_quat", "body_iquat", "geom_quat", "site_quat", "cam_quat", "jnt_axis")

_SLIDES_ONLY = 2
"""The value of `body_simple` for a simple body whose joints are all slides."""

# The layout of a row of `eq_data`, for a connect or a weld.
_GIVEN_ANCHOR = slice(0, 3)
_DERIVED_ANCHOR = slice(3, 6)
_RELATIVE_QUAT = slice(6, 10)
_POSE_IS_DERIVED = 11


def with_derived_fields(model: mjx.Model) -> mjx.Model:
    """Return the model with its unit vectors normalised and its derived fields refreshed.

    The model must have passed `physics.loading.check_model`.
    """
    with jax.ensure_compile_time_eval():
        normalized = {name: _normalized(getattr(model, name)) for name in _UNIT_VECTORS}
    model = model.replace(**normalized)
    as_simulated = with_current_sparsity(with_wrap_sides(with_reflected_actuators(model)))
    with jax.default_matmul_precision("highest"):
        derived = guarded(lambda: _derived_fields(as_simulated))
    return model.replace(**derived)


def _normalized(rows: Float[Array, "rows n"]) -> Float[Array, "rows n"]:
    return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


def _derived_fields(model: mjx.Model) -> dict[str, Array]:
    in_subtree = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):
        in_subtree[model.body_parentid[body]] += in_subtree[body]
    data = mjx.com_pos(model, mjx.kinematics(model, mjx.make_data(model, impl="jax")))
    fields = {
        "body_subtreemass": jnp.matmul(in_subtree, model.body_mass),
        "eq_data": _equality_data(model, data),
    }
    fields |= _geom_bounds(model)
    fields |= _camera_poses(model, data)
    return fields | _inertial_fields(model, mjx.tendon(model, data))


def _inertial_fields(model: mjx.Model, data: mjx.Data) -> dict[str, Array]:
    """Return the fields that depend on the mass matrix at `qpos0`."""
    inverse_mass = jnp.linalg.inv(mjx.full_m(model, mass_matrix(model, data)))

    def invweight(jacobian: Float[Array, "*rows nv"]) -> Float[Array, "*rows"]:
        return (jacobian @ inverse_mass * jacobian).sum(axis=-1)

    def body_jacobian(center: Array, body: Array) -> Float[Array, "2 3 nv"]:
        return jnp.stack(mjx.jac(model, data, center, body)).mT

    # The three degrees of freedom of a rotation, or of a free joint's translation, get their mean.
    first = model.jnt_dofadr[model.dof_jntid]
    triple = first + (np.arange(model.nv) - first) // 3 * 3
    same_triple = triple[:, None] == triple
    dof_invweight = same_triple @ jnp.diag(inverse_mass) / same_triple.sum(axis=1)
    jacobians = jax.vmap(body_jacobian)(data.xipos, jnp.arange(model.nbody))
    body_invweight = invweight(jacobians).mean(axis=-1)

    # MuJoCo sets the inverse weight of a simple body on slides to 1 / mass, regardless of the
    # number of slides and of their armature.
    on_slides = (model.body_simple == _SLIDES_ONLY) & simple_bodies(model)
    of_slider = 1 / jnp.where(on_slides, jnp.maximum(model.body_mass, 1e-15), 1)
    bodies = model.dof_bodyid
    translational = jnp.where(on_slides, of_slider, body_invweight[:, 0])

    moment = mjx.transmission(model, data)._impl.actuator_moment
    return {
        "dof_M0": jnp.diag(mjx.full_m(model, mjx.crb(model, data))),
        "dof_invweight0": jnp.where(on_slides[bodies], of_slider[bodies], dof_invweight),
        "body_invweight0": body_invweight.at[:, 0].set(translational),
        "tendon_length0": data.ten_length,
        "tendon_invweight0": invweight(data._impl.ten_J),
        "actuator_acc0": jnp.sqrt(((moment @ inverse_mass) ** 2).sum(axis=1)),
    }


def _equality_data(model: mjx.Model, data: mjx.Data) -> Float[Array, "neq 12"]:
    """Return `eq_data` with the connects' second anchors and unspecified weld poses derived."""
    eq_data = jnp.asarray(model.eq_data)
    for equality in np.flatnonzero(model.eq_objtype == mjx.ObjType.BODY):
        first = model.eq_obj1id[equality]
        second = model.eq_obj2id[equality]
        row = eq_data[equality]
        is_weld = model.eq_type[equality] == mjx.EqType.WELD
        # A connect's anchor is given in its first body, and a weld's in its second.
        given, other = (second, first) if is_weld else (first, second)
        anchor = data.xpos[given] + data.xmat[given] @ row[_GIVEN_ANCHOR]
        derived = row.at[_DERIVED_ANCHOR].set(data.xmat[other].T @ (anchor - data.xpos[other]))
        if is_weld:
            relative = quat_mul(quat_inv(data.xquat[first]), data.xquat[second])
            derived = derived.at[_RELATIVE_QUAT].set(relative)
            derived = jnp.where(row[_POSE_IS_DERIVED] != 0, derived, row)
        eq_data = eq_data.at[equality].set(derived)
    return eq_data


def _geom_bounds(model: mjx.Model) -> dict[str, Array]:
    """Return the bounding sphere and box of each geom that is defined by its size."""
    size = jnp.asarray(model.geom_size)
    radius, half_length, _ = size.T
    cylinder_box = jnp.stack([radius, radius, half_length], axis=1)
    bounds = {
        _Type.SPHERE: (radius, cylinder_box.at[:, 2].set(radius)),
        _Type.CAPSULE: (radius + half_length, cylinder_box.at[:, 2].add(radius)),
        _Type.CYLINDER: (jnp.sqrt(radius**2 + half_length**2), cylinder_box),
        _Type.ELLIPSOID: (size.max(axis=1), size),
        _Type.BOX: (jnp.sqrt((size**2).sum(axis=1)), size),
    }
    rbound = jnp.asarray(model.geom_rbound)
    aabb = jnp.reshape(model.geom_aabb, (-1, 2, 3))  # Rows: the centre, the half sizes.
    for geom_type, (sphere, box) in bounds.items():
        geoms = np.flatnonzero(model.geom_type == geom_type)
        rbound = rbound.at[geoms].set(sphere[geoms])
        aabb = aabb.at[geoms, 1].set(box[geoms])
    return {"geom_rbound": rbound, "geom_aabb": aabb.reshape(model.geom_aabb.shape)}


def _camera_poses(model: mjx.Model, data: mjx.Data) -> dict[str, Array]:
    """Return the poses at `qpos0` that tracking cameras keep relative to their targets."""
    fixed = mjx.camlight(model.replace(cam_mode=np.zeros_like(model.cam_mode)), data)
    target = np.where(model.cam_targetbodyid < 0, model.cam_bodyid, model.cam_targetbodyid)
    return {
        "cam_pos0": fixed.cam_xpos - data.xpos[model.cam_bodyid],
        "cam_poscom0": fixed.cam_xpos - data.subtree_com[target],
        "cam_mat0": fixed.cam_xmat,
    }
