"""Collision detection in MJX's layout, by `common.colliders` where possible and else by MJX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from mjx_insert.physics.common._mjx import (
    MJX_COLLIDERS,
    FunctionKey,
    contact_groups,
    custom_number,
    geom_groups,
    mjx,
)
from mjx_insert.physics.common.colliders import (
    COLLIDERS,
    UNUSED_DISTANCE,
    WITH_SPARE,
    ContactPoints,
    Geom,
)
from mjx_insert.physics.common.derivatives import refuse_derivative_if
from mjx_insert.physics.common.model import can_move, contact_enabled, describe_pairs
from mjx_insert.physics.mjx.collision_gjk import Convex, nearest_points

_Type = mjx.GeomType

CONTACT_LIMITS = ("max_contact_points", "max_geom_pairs")
"""The names of the custom numerics with which MJX drops contacts."""


class Collisions(NamedTuple):
    """A model's contacts in two forms, which differ only for shapes that are apart.

    The forms are separate so that XLA drops the distance search (GJK) unless `reported` is read.
    """

    acting: mjx.Contact
    """The contacts from which the constraint rows are built."""
    reported: mjx.Contact
    """The contacts for `data.contact`, with the true distance of the shapes that are apart."""


def is_exact(types: tuple[int, int]) -> bool:
    """Return whether the contacts of two geom types are those of C MuJoCo."""
    return types in COLLIDERS or types == (_Type.PLANE, _Type.ELLIPSOID)


def is_iterative(types: tuple[int, int]) -> bool:
    """Return whether MJX collides two geom types by a few steps of gradient descent.

    Such a contact is approximate, and its derivative is wrong.
    """
    return not is_exact(types) and bool({_Type.CYLINDER, _Type.ELLIPSOID} & set(types))


def contacts_with_a_spare(model: mjx.Model) -> Int[np.ndarray, " spares"]:
    """Return the index, in MJX's layout, of each contact that a spare contact comes after.

    A spare contact is one that C MuJoCo has and `mjx.Data` does not allocate: see `WITH_SPARE`.
    """
    limited = any(custom_number(model, name) >= 0 for name in CONTACT_LIMITS)
    if limited or not contact_enabled(model):
        return np.zeros(0, int)
    indices: list[int] = []
    start = 0
    groups = geom_groups(model)
    for key in sorted(groups, key=lambda key: key.condim):
        per_pair = MJX_COLLIDERS[key.types].ncon
        end = start + per_pair * len(groups[key])
        if key.types in WITH_SPARE:
            indices += range(start + per_pair - 1, end, per_pair)
        start = end
    return np.array(indices, int)


def collide(model: mjx.Model, data: mjx.Data) -> Collisions:
    """Return the contacts, given data whose `geom_xpos` and `geom_xmat` are up to date.

    The data must have room for the spare contacts, as `layout.run_widened` gives it.
    """
    layout = data._impl.contact
    if not data._impl.ncon:
        return Collisions(layout, layout)
    by_condim: dict[int, list[Collisions]] = {}
    has_spares = bool(contacts_with_a_spare(model).size)
    for key, pairs in contact_groups(model, data).items():
        per_pair = MJX_COLLIDERS[key.types].ncon + (has_spares and key.types in WITH_SPARE)
        pairs = pairs.replace(friction=jnp.maximum(pairs.friction, mujoco.mjMINMU))
        pairs = _broadphase(model, data, key, pairs)
        group = _narrowphase(model, data, key, pairs, per_pair)
        by_condim.setdefault(key.condim, []).append(group)
    kept = []
    for condim, groups in sorted(by_condim.items()):
        found = _concatenate(groups)
        room = (layout.dim == condim).sum()
        # There are more contacts than slots only if the model sets `max_contact_points`.
        if found.acting.dist.size > room:
            found = _take_smallest(found, found.acting.dist, room)
        kept.append(found)
    return _concatenate(kept)


def _broadphase(
    model: mjx.Model, data: mjx.Data, key: FunctionKey, pairs: mjx.Contact
) -> mjx.Contact:
    """Return the pairs whose bounding spheres are nearest, if the model sets `max_geom_pairs`."""
    limit = custom_number(model, "max_geom_pairs")
    first_type, _ = key.types
    if not 0 <= limit < len(pairs.geom) or first_type in (_Type.PLANE, _Type.HFIELD):
        return pairs
    offsets = data.geom_xpos[pairs.geom2] - data.geom_xpos[pairs.geom1]
    radii = model.geom_rbound[pairs.geom].sum(axis=1)
    return _take_smallest(pairs, jnp.linalg.norm(offsets, axis=1) - radii, limit)


def _narrowphase(
    model: mjx.Model, data: mjx.Data, key: FunctionKey, pairs: mjx.Contact, per_pair: int
) -> Collisions:
    """Return `per_pair` contacts for each of some pairs with the same geom types and meshes."""
    moving = can_move(model, pairs.geom)
    first, second = (_placed_geoms(model, data, side) for side in pairs.geom.T)
    if key.types in COLLIDERS:
        points = jax.vmap(COLLIDERS[key.types])(first, second)
        acting = jax.tree.map(lambda field: field[:, :per_pair], points)
    else:
        acting = _mjx_contacts(model, data, key, pairs, per_pair)

    reported = acting
    if is_iterative(key.types) and _Type.HFIELD not in key.types:
        apart, separated = _separation(model, key, first, second, per_pair)
        apart &= separated.dist[:, 0] >= pairs.includemargin
        message = (
            f"There is no gradient through the contact of {describe_pairs(model)[key.types]}, or "
            "of another such pair, and one of them touches. MJX finds that contact by a short "
            "search, whose derivative is not the contact's. Use a capsule, or part the pair "
            "with contype and conaffinity."
        )
        acting = refuse_derivative_if(moving & ~apart, _select(apart, separated, acting), message)
        reported = acting
    elif not is_exact(key.types) and _Type.HFIELD not in key.types:
        apart, separated = _separation(model, key, first, second, per_pair)
        reported = _select(apart, separated, acting)

    # A contact that no joint can resolve would have an unbounded force.
    beyond_margin = UNUSED_DISTANCE + pairs.includemargin[:, None]
    acting = acting._replace(dist=jnp.where(moving[:, None], acting.dist, beyond_margin))
    return Collisions(_as_mjx_contact(pairs, acting), _as_mjx_contact(pairs, reported))


def _mjx_contacts(
    model: mjx.Model, data: mjx.Data, key: FunctionKey, pairs: mjx.Contact, per_pair: int
) -> ContactPoints:
    """Return the contacts of MJX's own collider, with no derivative if it is an iterative one."""
    if is_iterative(key.types):
        model, data = jax.lax.stop_gradient((model, data))
    dist, pos, frame = MJX_COLLIDERS[key.types](model, data, key, pairs.geom)
    return ContactPoints(
        dist.reshape(-1, per_pair), pos.reshape(-1, per_pair, 3), frame.reshape(-1, per_pair, 3, 3)
    )


def _separation(
    model: mjx.Model, key: FunctionKey, first: Geom, second: Geom, per_pair: int
) -> tuple[Bool[Array, " pairs"], ContactPoints]:
    """Return which pairs are apart, and for each its nearest points followed by unused contacts."""
    first_type, second_type = key.types
    first_vertices, second_vertices = (
        jnp.asarray(model._impl.mesh_convex[mesh].vert) if kind == _Type.MESH else None
        for kind, mesh in zip(key.types, key.data_ids, strict=True)
    )

    def of_pair(first: Geom, second: Geom) -> tuple[Array, ContactPoints]:
        return nearest_points(
            Convex(first_type, first, first_vertices), Convex(second_type, second, second_vertices)
        )

    apart, nearest = jax.vmap(of_pair)(first, second)
    points = jax.tree.map(lambda field: jnp.repeat(field, per_pair, axis=1), nearest)
    # An unused contact must not come out as the nearest, however far apart the shapes are.
    unused = jnp.maximum(points.dist, UNUSED_DISTANCE)
    return apart, points._replace(dist=jnp.where(np.arange(per_pair) > 0, unused, points.dist))


def _placed_geoms(model: mjx.Model, data: mjx.Data, geoms: Int[Array, " pairs"]) -> Geom:
    return Geom(data.geom_xpos[geoms], data.geom_xmat[geoms], jnp.asarray(model.geom_size)[geoms])


def _as_mjx_contact(pairs: mjx.Contact, points: ContactPoints) -> mjx.Contact:
    """Return the contacts of all pairs as one list, each with the parameters of its pair."""
    _, per_pair = points.dist.shape
    dist, pos, frame = map(jnp.concatenate, points)
    repeated = jax.tree.map(lambda field: jnp.repeat(field, per_pair, axis=0), pairs)
    return repeated.replace(dist=dist, pos=pos, frame=frame)


def _select(
    condition: Bool[Array, " pairs"], if_true: ContactPoints, if_false: ContactPoints
) -> ContactPoints:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(condition, a, b), if_true, if_false)


def _take_smallest(rows: PyTree, scores: Array, count: int) -> PyTree:
    """Return the `count` rows of every leaf that have the smallest scores."""
    _, indices = jax.lax.top_k(-scores, count)
    return jax.tree.map(lambda field: field[indices], rows)


def _concatenate(parts: list[Collisions]) -> Collisions:
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)
