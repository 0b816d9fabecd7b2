"""Sensors, with replacements for MJX's rangefinder, touch and contact sensors to match C MuJoCo."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import MJX_COLLIDERS, contact_force_dim, geom_groups, mjx
from mjx_insert.physics.common.colliders import WITH_SPARE
from mjx_insert.physics.common.model import can_move
from mjx_insert.physics.common.sparsity import bodies_of_tendon
from mjx_insert.physics.mjx.ray import cast_ray, hit_primitive, is_primitive

_Sensor = mjx.SensorType
_REPLACED = (_Sensor.RANGEFINDER, _Sensor.TOUCH, _Sensor.CONTACT)

# The values of a contact sensor's `reduce`.
_REDUCE_NONE = 0
_REDUCE_MAXFORCE = 2

_FOUND_ONLY = 1
"""The bits of a contact sensor's `data` if it reports only the number of its contacts."""

_Wrenches = Float[Array, "ncon 6"]


def without_sensors(model: mjx.Model) -> mjx.Model:
    """Return the model with its sensors disabled."""
    return model.tree_replace({"opt.disableflags": model.opt.disableflags | mjx.DisableBit.SENSOR})


def unsupported_sensors(model: mjx.Model) -> dict[int, str]:
    """Return the ids of the sensors that may differ from C MuJoCo's, each with the reason.

    A reason completes the sentence "The sensor NAME ...".
    """
    causes = {
        sensor: _why_unread(model, sensor) or _why_different(model, sensor)
        for sensor in range(model.nsensor)
    }
    return {sensor: cause for sensor, cause in causes.items() if cause}


def read_sensors(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return the data with `sensordata` filled in. Its accelerations must have been solved for."""
    replaced = np.isin(model.sensor_type, _REPLACED)
    stages = np.where(replaced, int(mujoco.mjtStage.mjSTAGE_NONE), model.sensor_needstage)
    left_to_mjx = model.replace(sensor_needstage=stages)
    for stage in (mjx.sensor_pos, mjx.sensor_vel, mjx.sensor_acc):
        data = stage(left_to_mjx, data)

    sensors = [i for i in np.flatnonzero(replaced).tolist() if not _why_unread(model, i)]
    rangefinders = [i for i in sensors if model.sensor_type[i] == _Sensor.RANGEFINDER]
    of_contacts = [i for i in sensors if i not in rangefinders]
    readings = _rangefinders(model, data, rangefinders) if rangefinders else {}
    if of_contacts and data._impl.ncon:
        wrenches = _contact_wrenches(model, data)
        for sensor in of_contacts:
            read = _touch if model.sensor_type[sensor] == _Sensor.TOUCH else _contact
            readings[sensor] = read(model, data, sensor, wrenches)
    if not readings:
        return data
    addresses = [model.sensor_adr[i] + np.arange(model.sensor_dim[i]) for i in readings]
    values = jnp.concatenate(list(readings.values()))
    return data.replace(sensordata=data.sensordata.at[np.concatenate(addresses)].set(values))


def _why_unread(model: mjx.Model, sensor: int) -> str | None:
    """Return why a sensor is left at zero, if it is."""
    kind = model.sensor_type[sensor]
    if kind == _Sensor.TACTILE:
        return "is tactile, which MJX leaves at zero. Use touch sensors"
    if kind == _Sensor.RANGEFINDER and model.sensor_objtype[sensor] != mjx.ObjType.SITE:
        return "is a rangefinder on a camera, which MJX lacks. Put one on a site for each ray"
    if kind == _Sensor.RANGEFINDER and (model.geom_type > mjx.GeomType.MESH).any():
        return "is a rangefinder, which cannot see an SDF geom in MJX. Use a mesh"
    if kind == _Sensor.TOUCH and not is_primitive(model.site_type[model.sensor_objid[sensor]]):
        return "has a mesh as its zone, which MJX does not load. Give its site a primitive shape"
    return None


def _why_different(model: mjx.Model, sensor: int) -> str | None:
    """Return why the reading of a sensor may not be C MuJoCo's, if it may not."""
    kind = model.sensor_type[sensor]
    if kind == _Sensor.CONTACT:
        fields, reduction, _ = model.sensor_intprm[sensor]
        if reduction == _REDUCE_NONE and fields != _FOUND_ONLY and _max_matches(model, sensor) > 1:
            return (
                "may match several contacts, whose order is not C MuJoCo's. Set reduce='mindist' "
                "or 'maxforce'"
            )
    if kind in (_Sensor.FORCE, _Sensor.TORQUE):
        body = model.site_bodyid[model.sensor_objid[sensor]]
        if _tendon_leaves_subtree(model, body):
            return (
                "carries the pull of a spatial tendon, which MJX leaves out of it. Remove the "
                "sensor, or use a fixed tendon"
            )
    return None


def _tendon_leaves_subtree(model: mjx.Model, root: int) -> bool:
    """Return whether a spatial tendon leads out of the subtree of this body."""
    in_subtree = np.arange(model.nbody) == root
    for body in range(root + 1, model.nbody):
        in_subtree[body] = in_subtree[model.body_parentid[body]]
    in_subtree[0] = False  # No force on the world is counted.
    spatial = np.flatnonzero(model.tendon_type == mjx.TendonType.SPATIAL).tolist()
    return any(len(set(in_subtree[bodies_of_tendon(model, tendon)])) > 1 for tendon in spatial)


def _max_matches(model: mjx.Model, sensor: int) -> int:
    """Return the largest number of contacts that a contact sensor can match at once."""
    geoms = {model.sensor_objid[sensor], model.sensor_refid[sensor]} - {-1}
    return sum(
        MJX_COLLIDERS[key.types].ncon + (key.types in WITH_SPARE)
        for key, pairs in geom_groups(model).items()
        for first, second, _ in pairs
        if geoms <= {first, second} and key.types in MJX_COLLIDERS
    )


def _apply_cutoff(model: mjx.Model, sensor: int, reading: Array) -> Array:
    cutoff = model.sensor_cutoff[sensor]
    signed = model.sensor_datatype[sensor] == int(mujoco.mjtDataType.mjDATATYPE_REAL)
    return jnp.where(cutoff > 0, jnp.clip(reading, -cutoff if signed else None, cutoff), reading)


def _requested_fields(model: mjx.Model, sensor: int, fields: list[Array]) -> Array:
    """Join the fields that the sensor's attribute `data` names, along their last axis."""
    bits, _, _ = model.sensor_intprm[sensor]
    return jnp.concatenate([field for i, field in enumerate(fields) if bits >> i & 1], axis=-1)


def _rangefinders(model: mjx.Model, data: mjx.Data, sensors: list[int]) -> dict[int, Array]:
    """Return the reading of each rangefinder, which sees neither clear geoms nor its own body."""
    sites = model.sensor_objid[sensors]
    origins = data.site_xpos[sites]
    directions = data.site_xmat[sites, :, 2]
    alpha = model.geom_rgba[:, 3]
    if model.nmat:
        alpha = jnp.where(model.geom_matid >= 0, model.mat_rgba[model.geom_matid, 3], alpha)
    visible = (alpha != 0) & (model.geom_bodyid != model.site_bodyid[sites, None])
    hits = jax.vmap(functools.partial(cast_ray, model, data))(origins, directions, visible)
    distances = hits.distance[:, None]
    found = distances >= 0
    points = found * (origins + distances * directions)
    # These are MJCF's "dist dir origin point normal depth".
    fields = [distances, found * directions, origins, points, hits.normal, distances]
    readings = {}
    for row, sensor in enumerate(sensors):
        reading = _requested_fields(model, sensor, [field[row] for field in fields])
        readings[sensor] = _apply_cutoff(model, sensor, reading)
    return readings


def _contact_wrenches(model: mjx.Model, data: mjx.Data) -> _Wrenches:
    """Return the force and the torque of each contact, in its own frame."""
    wrenches = jnp.zeros((data._impl.ncon, 6))
    for condim in np.unique(data._impl.contact.dim):
        values, contacts = contact_force_dim(model, data, condim)
        wrenches = wrenches.at[contacts].set(values)
    return wrenches


def _touch(model: mjx.Model, data: mjx.Data, sensor: int, wrenches: _Wrenches) -> Array:
    """Return a touch sensor's reading: the sum of normal contact forces on its site's body, in N.

    A contact counts if a ray from it, along its normal and out of the body, intersects the site.
    """
    contact = data._impl.contact
    site = model.sensor_objid[sensor]
    on_body = jnp.asarray(model.geom_bodyid)[contact.geom] == model.site_bodyid[site]
    outward = jnp.where(on_body[:, 1:], -1, 1) * contact.frame[:, 0]
    origins = (contact.pos - data.site_xpos[site]) @ data.site_xmat[site]
    directions = outward @ data.site_xmat[site]
    hit_zone = functools.partial(hit_primitive, model.site_type[site], model.site_size[site])
    in_zone = jax.vmap(hit_zone)(origins, directions).distance >= 0
    total = jnp.where(on_body.any(axis=1) & in_zone, wrenches[:, 0], 0).sum(keepdims=True)
    return _apply_cutoff(model, sensor, total)


def _contact(model: mjx.Model, data: mjx.Data, sensor: int, wrenches: _Wrenches) -> Array:
    """Return a contact sensor's reading, with normals from its first geom to its second."""
    contact = data._impl.contact
    geoms = np.array([model.sensor_objid[sensor], model.sensor_refid[sensor]])
    in_order = ((contact.geom == geoms) | (geoms < 0)).all(axis=1)
    swapped = ((contact.geom[:, ::-1] == geoms) | (geoms < 0)).all(axis=1)
    matches = (in_order | swapped) & _is_detected(model, contact)
    sign = jnp.where(in_order, 1.0, -1.0)[:, None]
    # Reversing the normal and the first tangent leaves the second tangent as it is.
    flip = jnp.where(np.arange(3) == 2, sign, 1)
    linear, angular = _relative_velocities(model, data)
    # These are MJCF's "found force torque dist pos normal tangent linvel angvel".
    fields = [
        jnp.full_like(sign, matches.sum()),
        flip * wrenches[:, :3],
        flip * wrenches[:, 3:],
        contact.dist[:, None],
        contact.pos,
        sign * contact.frame[:, 0],
        sign * contact.frame[:, 1],
        flip * linear,
        flip * angular,
    ]
    rows = jnp.where(matches[:, None], _requested_fields(model, sensor, fields), 0)
    _, reduction, _ = model.sensor_intprm[sensor]
    rank = -(wrenches[:, :3] ** 2).sum(axis=1) if reduction == _REDUCE_MAXFORCE else contact.dist
    reading = rows[jnp.argsort(jnp.where(matches, rank, jnp.inf))].ravel()
    size = model.sensor_dim[sensor]
    return jnp.pad(reading, (0, max(size - reading.size, 0)))[:size]


def _is_detected(model: mjx.Model, contact: mjx.Contact) -> Bool[Array, " ncon"]:
    """Return which contacts C MuJoCo lists: those within their margin, or the gap beyond it."""
    gap = jnp.asarray(model.geom_gap)[contact.geom].sum(axis=1)
    if model.npair:
        explicit = np.sort(np.stack([model.pair_geom1, model.pair_geom2], axis=1))
        same = (jnp.sort(contact.geom)[:, None] == explicit).all(axis=2)
        gap = jnp.where(same.any(axis=1), same @ model.pair_gap, gap)
    within_gap = contact.dist < contact.includemargin + gap
    return within_gap & can_move(model, jnp.asarray(contact.geom))


def _relative_velocities(
    model: mjx.Model, data: mjx.Data
) -> tuple[Float[Array, "ncon 3"], Float[Array, "ncon 3"]]:
    """Return the second body's linear and angular velocity less the first's, in contact frames."""
    contact = data._impl.contact

    def relative(of_both: Float[Array, "ncon 2 3"]) -> Float[Array, "ncon 3"]:
        return jnp.einsum("cij,cj->ci", contact.frame, of_both[:, 1] - of_both[:, 0])

    bodies = jnp.asarray(model.geom_bodyid)[contact.geom]
    angular = data.cvel[bodies, :3]
    lever = contact.pos[:, None] - data.subtree_com[jnp.asarray(model.body_rootid)[bodies]]
    linear = data.cvel[bodies, 3:] + jnp.cross(angular, lever)
    return relative(linear), relative(angular)
