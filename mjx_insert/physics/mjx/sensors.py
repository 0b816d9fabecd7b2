"""The sensors: MJX's, but for the rangefinder, touch and contact sensors, where it is not C's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import MJX_COLLIDERS, contact_force_dim, geom_groups, mjx
from mjx_insert.physics.common.colliders import WITH_SPARE, Vector
from mjx_insert.physics.common.sparsity import bodies_of_tendon
from mjx_insert.physics.mjx import rays
from mjx_insert.physics.mjx.collisions import can_move

_Sensor = mjx.SensorType
_Geom = mjx.GeomType
_Stage = mujoco.mjtStage
_REPLACED = (_Sensor.RANGEFINDER, _Sensor.TOUCH, _Sensor.CONTACT)
# The values of a contact sensor's `reduce`.
_UNSORTED = 0
_STRONGEST = 2

Wrenches = Float[Array, "ncon 6"]


def without_sensors(model: mjx.Model) -> mjx.Model:
    """Return the model with its sensors disabled."""
    return model.tree_replace({"opt.disableflags": model.opt.disableflags | mjx.DisableBit.SENSOR})


def unsupported_sensors(model: mjx.Model) -> dict[int, str]:
    """Return the sensors that may not read as in C MuJoCo, each with words that follow its name."""
    causes = {sensor: _without_reading(model, sensor) for sensor in range(model.nsensor)}
    for sensor in np.flatnonzero(model.sensor_type == _Sensor.CONTACT).tolist():
        fields, reduction, _ = model.sensor_intprm[sensor]
        if reduction == _UNSORTED and fields != 1 and _most_contacts(model, sensor) > 1:
            causes[sensor] = (
                "may match several contacts, whose order is not C MuJoCo's. Set reduce='mindist' "
                "or 'maxforce'"
            )
    loaded = np.isin(model.sensor_type, (_Sensor.FORCE, _Sensor.TORQUE))
    for sensor in np.flatnonzero(loaded).tolist():
        if _carries_a_tendon(model, model.site_bodyid[model.sensor_objid[sensor]]):
            causes[sensor] = (
                "carries the pull of a spatial tendon, which MJX leaves out of it. Remove the "
                "sensor, or use a fixed tendon"
            )
    return {sensor: cause for sensor, cause in causes.items() if cause}


def _carries_a_tendon(model: mjx.Model, root: int) -> bool:
    """Return whether a spatial tendon leads out of the subtree of this body."""
    below = np.arange(model.nbody) == root
    for body in range(root + 1, model.nbody):
        below[body] = below[model.body_parentid[body]]
    below[0] = False  # no force on the world is counted
    spatial = np.flatnonzero(model.tendon_type == mjx.TendonType.SPATIAL).tolist()
    return any(len(set(below[bodies_of_tendon(model, tendon)])) > 1 for tendon in spatial)


def _without_reading(model: mjx.Model, sensor: int) -> str | None:
    """Return why a sensor is left at zero, if it is."""
    kind = model.sensor_type[sensor]
    if kind == _Sensor.TACTILE:
        return "is tactile, which MJX leaves at zero. Use touch sensors"
    if kind == _Sensor.RANGEFINDER and model.sensor_objtype[sensor] != mjx.ObjType.SITE:
        return "is a rangefinder on a camera, which MJX lacks. Put one on a site for each ray"
    if kind == _Sensor.RANGEFINDER and (model.geom_type > _Geom.MESH).any():
        return "is a rangefinder, which cannot see an SDF geom in MJX. Use a mesh"
    if kind == _Sensor.TOUCH and model.site_type[model.sensor_objid[sensor]] not in rays.PRIMITIVES:
        return "has a mesh as its zone, which MJX does not load. Give its site a primitive shape"
    return None


def _most_contacts(model: mjx.Model, sensor: int) -> int:
    wanted = {model.sensor_objid[sensor], model.sensor_refid[sensor]} - {-1}
    return sum(
        MJX_COLLIDERS[key.types].ncon + (key.types in WITH_SPARE)
        for key, pairs in geom_groups(model).items()
        for pair in pairs
        if wanted <= set(pair[:2]) and key.types in MJX_COLLIDERS
    )


def sense(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Fill in `sensordata`, from data whose accelerations have been solved for."""
    replaced = np.isin(model.sensor_type, _REPLACED)
    stages = np.where(replaced, int(_Stage.mjSTAGE_NONE), model.sensor_needstage)
    others = model.replace(sensor_needstage=stages)
    data = mjx.sensor_acc(others, mjx.sensor_vel(others, mjx.sensor_pos(others, data)))
    own = [i for i in np.flatnonzero(replaced).tolist() if not _without_reading(model, i)]
    ranging = [sensor for sensor in own if model.sensor_type[sensor] == _Sensor.RANGEFINDER]
    readings = _rangefinders(model, data, ranging) if ranging else {}
    touching = [sensor for sensor in own if sensor not in ranging]
    if touching and data._impl.ncon:
        wrenches = _wrenches(model, data)
        for sensor in touching:
            read = _touch if model.sensor_type[sensor] == _Sensor.TOUCH else _contact
            readings[sensor] = read(model, data, sensor, wrenches)
    if not readings:
        return data
    places = [model.sensor_adr[i] + np.arange(model.sensor_dim[i]) for i in readings]
    values = jnp.concatenate(list(readings.values()))
    return data.replace(sensordata=data.sensordata.at[np.concatenate(places)].set(values))


def _cut_off(model: mjx.Model, sensor: int, reading: Array) -> Array:
    cutoff = model.sensor_cutoff[sensor]
    signed = model.sensor_datatype[sensor] == int(mujoco.mjtDataType.mjDATATYPE_REAL)
    return jnp.where(cutoff > 0, jnp.clip(reading, -cutoff if signed else None, cutoff), reading)


def _selected(model: mjx.Model, sensor: int, fields: list[Array]) -> Array:
    """Join the fields that the sensor's attribute `data` names, along their last axis."""
    bits = model.sensor_intprm[sensor, 0]
    return jnp.concatenate([field for i, field in enumerate(fields) if bits >> i & 1], axis=-1)


def _rangefinders(model: mjx.Model, data: mjx.Data, sensors: list[int]) -> dict[int, Array]:
    sites = model.sensor_objid[sensors]
    origins = data.site_xpos[sites]
    directions = data.site_xmat[sites, :, 2]
    alpha = model.geom_rgba[:, 3]
    if model.nmat:
        alpha = jnp.where(model.geom_matid >= 0, model.mat_rgba[model.geom_matid, 3], alpha)
    visible = (alpha != 0) & (model.geom_bodyid != model.site_bodyid[sites, None])
    distances, normals = jax.vmap(lambda *ray: _cast(model, data, *ray))(
        origins, directions, visible
    )
    distances = distances[:, None]
    hit = distances >= 0
    points = hit * (origins + distances * directions)
    fields = [distances, hit * directions, origins, points, normals, distances]
    return {
        sensor: _cut_off(model, sensor, _selected(model, sensor, [each[row] for each in fields]))
        for row, sensor in enumerate(sensors)
    }


def _cast(
    model: mjx.Model,
    data: mjx.Data,
    origin: Vector,
    direction: Vector,
    visible: Bool[Array, " ngeom"],
) -> tuple[Float[Array, ""], Vector]:
    """Return the distance to the nearest visible geom along a ray, and the normal there."""
    origins = jnp.einsum("gij,gi->gj", data.geom_xmat, origin - data.geom_xpos)
    directions = jnp.einsum("gij,i->gj", data.geom_xmat, direction)
    distances = jnp.full(model.ngeom, -1.0)
    normals = jnp.zeros((model.ngeom, 3))
    for kind in np.unique(model.geom_type):
        geoms = np.flatnonzero(model.geom_type == kind)
        if crossings := rays.PRIMITIVES.get(kind):
            distance, normal = jax.vmap(lambda *x, of=crossings: rays.nearest_hit(*of(*x)))(
                model.geom_size[geoms], origins[geoms], directions[geoms]
            )
        else:
            found = (rays.cross_geom(model, i, origins[i], directions[i]) for i in geoms.tolist())
            hits = [rays.nearest_hit(*each) for each in found]
            distance, normal = map(jnp.stack, zip(*hits, strict=True))
        distances = distances.at[geoms].set(distance)
        normals = normals.at[geoms].set(normal)
    normals = jnp.einsum("gij,gj->gi", data.geom_xmat, normals)
    nothing = jnp.zeros(1), jnp.zeros((1, 3)), jnp.zeros(1, bool)  # for a model without geoms
    return rays.nearest_hit((distances, normals, visible), nothing)


def _wrenches(model: mjx.Model, data: mjx.Data) -> Wrenches:
    """Return the force and the torque of each contact, in its own frame."""
    wrenches = jnp.zeros((data._impl.ncon, 6))
    for dimension in np.unique(data._impl.contact.dim):
        found, contacts = contact_force_dim(model, data, dimension)
        wrenches = wrenches.at[contacts].set(found)
    return wrenches


def _touch(model: mjx.Model, data: mjx.Data, sensor: int, wrenches: Wrenches) -> Array:
    """Sum the normal forces on the site's body whose line, followed outward, meets the site."""
    contact = data._impl.contact
    site = model.sensor_objid[sensor]
    own = jnp.asarray(model.geom_bodyid)[contact.geom] == model.site_bodyid[site]
    outward = jnp.where(own[:, 1:], -1, 1) * contact.frame[:, 0]
    crossings = rays.PRIMITIVES[model.site_type[site]]
    distance, _ = jax.vmap(lambda *ray: rays.nearest_hit(*crossings(model.site_size[site], *ray)))(
        (contact.pos - data.site_xpos[site]) @ data.site_xmat[site], outward @ data.site_xmat[site]
    )
    total = jnp.where(own.any(axis=1) & (distance >= 0), wrenches[:, 0], 0).sum(keepdims=True)
    return _cut_off(model, sensor, total)


def _contact(model: mjx.Model, data: mjx.Data, sensor: int, wrenches: Wrenches) -> Array:
    """Report the contacts of the sensor's geoms, with the normal from its first to its second."""
    contact = data._impl.contact
    wanted = np.array([model.sensor_objid[sensor], model.sensor_refid[sensor]])
    in_order = ((contact.geom == wanted) | (wanted < 0)).all(axis=1)
    reversed_ = ((contact.geom[:, ::-1] == wanted) | (wanted < 0)).all(axis=1)
    matches = (in_order | reversed_) & _is_detected(model, contact)
    sign = jnp.where(in_order, 1.0, -1.0)[:, None]
    # Reversing the normal and the first tangent leaves the second tangent as it is.
    flip = jnp.where(np.arange(3) == 2, sign, 1)
    linear, angular = _relative_velocities(model, data)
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
    rows = jnp.where(matches[:, None], _selected(model, sensor, fields), 0)
    strongest = model.sensor_intprm[sensor, 1] == _STRONGEST
    rank = -(wrenches[:, :3] ** 2).sum(axis=1) if strongest else contact.dist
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
    return can_move(model, jnp.asarray(contact.geom)) & (contact.dist < contact.includemargin + gap)


def _relative_velocities(
    model: mjx.Model, data: mjx.Data
) -> tuple[Float[Array, "ncon 3"], Float[Array, "ncon 3"]]:
    """Return the second body's linear and angular velocity less the first's, in contact frames."""
    contact = data._impl.contact
    bodies = jnp.asarray(model.geom_bodyid)[contact.geom]
    spin = data.cvel[bodies, :3]
    lever = contact.pos[:, None] - data.subtree_com[jnp.asarray(model.body_rootid)[bodies]]
    velocity = data.cvel[bodies, 3:] + jnp.cross(spin, lever)
    linear, angular = (
        jnp.einsum("cij,cj->ci", contact.frame, each[:, 1] - each[:, 0])
        for each in (velocity, spin)
    )
    return linear, angular
