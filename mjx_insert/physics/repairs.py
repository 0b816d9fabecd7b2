"""The places outside the solver where MJX's derivative is finite and wrong.

MJX splits a rotation into an axis and an angle, and neither has a derivative at zero. So a spring
or a servo at rest seems to have no stiffness, and an upright cylinder seems free to tip over.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics._mjx import geom_pairs, mjx, quat_mul
from mjx_insert.physics.derivatives import refusing, with_derivative_of
from mjx_insert.physics.positions import rotation_between

_Geom, _Joint, _Transmission = mjx.GeomType, mjx.JointType, mjx.TrnType


def velocity_stage(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """`mjx.fwd_velocity`, with the springs of ball and free joints smooth at rest."""
    turning = np.isin(model.jnt_type, (_Joint.FREE, _Joint.BALL))
    if not turning.any() or model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_SPRING):
        return mjx.fwd_velocity(model, data)
    data = mjx.fwd_velocity(model.replace(jnt_stiffness=model.jnt_stiffness * ~turning), data)
    free = model.jnt_type == _Joint.FREE
    position, dof = model.jnt_qposadr[:, None], model.jnt_dofadr[:, None]

    slides = (position + np.arange(3))[free]
    stretch = (data.qpos - model.qpos_spring)[slides]
    quaternions = (position + 3 * free[:, None] + np.arange(4))[turning]
    twist = jax.vmap(rotation_between)(model.qpos_spring[quaternions], data.qpos[quaternions])

    force, stiffness = data.qfrc_passive, model.jnt_stiffness[:, None]
    force = force.at[(dof + np.arange(3))[free]].add(-stiffness[free] * stretch)
    turns = (dof + 3 * free[:, None] + np.arange(3))[turning]
    return data.replace(qfrc_passive=force.at[turns].add(-stiffness[turning] * twist))


def actuator_lengths(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Gives a derivative at zero rotation to actuators on a ball joint, or with a `refsite`."""
    lengths = data.actuator_length
    for index, (target, reference) in enumerate(model.actuator_trnid):
        kind, gear = model.actuator_trntype[index], model.actuator_gear[index]
        on_joint = kind in (_Transmission.JOINT, _Transmission.JOINTINPARENT)
        if on_joint and model.jnt_type[target] == _Joint.BALL:
            # A rotation leaves its own axis alone, so the gear's frame makes no difference.
            quaternion = data.qpos[model.jnt_qposadr[target] :][:4]
            length = rotation_between(jnp.eye(4)[0], quaternion) @ gear[:3]
        elif kind == _Transmission.SITE and reference >= 0:
            length = _site_offset(model, data, reference, target) @ gear
        else:
            continue
        lengths = lengths.at[index].set(with_derivative_of(lengths[index], length))
    return data.replace(actuator_length=lengths)


def _site_offset(model: mjx.Model, data: mjx.Data, start: int, end: int) -> Float[Array, "6"]:
    shift = data.site_xmat[start].T @ (data.site_xpos[end] - data.site_xpos[start])
    ends = [quat_mul(data.xquat[model.site_bodyid[i]], model.site_quat[i]) for i in (start, end)]
    return jnp.concatenate([shift, rotation_between(*ends)])


def contacts(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Repairs the derivative of a cylinder's contacts with a plane, and refuses other kinds."""
    if not data._impl.ncon:
        return data
    contact = data._impl.contact
    pairs = {tuple(model.geom_type[[a, b]]): (a, b) for a, b, _ in geom_pairs(model)}
    if (_Geom.PLANE, _Geom.CYLINDER) in pairs:
        twin = jax.vmap(lambda one: _on_a_cylinders_end(model, data, one))(contact)
        dist, pos = with_derivative_of((contact.dist, contact.pos), twin)
        contact = contact.replace(dist=dist, pos=pos)
    searched = [
        " with ".join(_describe(model, geom) for geom in geoms)
        for kinds, geoms in pairs.items()
        if _Geom.PLANE not in kinds and {_Geom.CYLINDER, _Geom.ELLIPSOID} & set(kinds)
    ]
    if searched:
        dist, pos, frame = refusing(
            (contact.dist, contact.pos, contact.frame),
            f"There is no gradient through the contact of {', or of '.join(searched)}. MJX finds "
            "it by a short search, whose derivative is not the contact's. Cylinders and ellipsoids "
            "may only meet planes: use a capsule or a mesh, or part the pair with contype and "
            "conaffinity.",
        )
        contact = contact.replace(dist=dist, pos=pos, frame=frame)
    return data.tree_replace({"_impl.contact": contact})


def _on_a_cylinders_end(
    model: mjx.Model, data: mjx.Data, contact: mjx.Contact
) -> tuple[Float[Array, ""], Float[Array, "3"]]:
    """The distance and position of a contact, as if fixed to the cylinder while it is upright.

    MJX puts three points on the rim, turned towards the tilt. At a tilt that is zero or lost in
    rounding, that direction has no derivative. The three push alike however they are turned.
    """
    plane, cylinder = contact.geom
    normal, rotation = contact.frame[0], data.geom_xmat[cylinder]
    center, size = data.geom_xpos[cylinder], model.geom_size[cylinder, np.array([0, 0, 1])]
    kinds = jnp.asarray(model.geom_type)[contact.geom]
    tilt = jnp.cross(normal, rotation[:, 2])
    upright = (kinds[0] == _Geom.PLANE) & (kinds[1] == _Geom.CYLINDER)
    upright &= tilt @ tilt < 1000 * jnp.finfo(tilt.dtype).eps

    size = jnp.where(upright, size, 1)
    on_rim = rotation.T @ (contact.pos + normal * contact.dist / 2 - center) / size
    point = center + rotation @ (size * jax.lax.stop_gradient(on_rim))
    dist = normal @ (point - data.geom_xpos[plane])
    pos = point - normal * dist / 2
    return jnp.where(upright, dist, contact.dist), jnp.where(upright, pos, contact.pos)


def _describe(model: mjx.Model, geom: int) -> str:
    name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
    shape = _Geom(model.geom_type[geom]).name.lower()
    return f"the {shape} {name!r}" if name else f"the {shape} (geom {geom})"
