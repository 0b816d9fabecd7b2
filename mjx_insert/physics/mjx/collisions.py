"""A model's contacts, in MJX's layout, each from the best function that there is for its pair."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from mjx_insert.physics.common._mjx import (
    MJX_COLLIDERS,
    contact_groups,
    custom_number,
    geom_groups,
    geom_pairs,
    mjx,
)
from mjx_insert.physics.common.colliders import COLLIDERS, WITH_SPARE, Contacts, Shape
from mjx_insert.physics.common.derivatives import refusing_if
from mjx_insert.physics.mjx.distances import Convex, nearest

_Geom = mjx.GeomType
_EXACT_IN_MJX = {(_Geom.PLANE, _Geom.SPHERE), (_Geom.PLANE, _Geom.ELLIPSOID)}
CONTACT_LIMITS = ("max_contact_points", "max_geom_pairs")
"""The names of the custom numerics with which MJX drops contacts."""


def is_exact(kinds: tuple[int, int]) -> bool:
    """Whether the contacts of two geom types are those of C MuJoCo."""
    return kinds in COLLIDERS or kinds in _EXACT_IN_MJX


def is_searched(kinds: tuple[int, int]) -> bool:
    """Whether MJX finds the contact by a short descent, whose derivative is not the contact's."""
    return not is_exact(kinds) and bool({_Geom.CYLINDER, _Geom.ELLIPSOID} & set(kinds))


def can_move(model: mjx.Model | mujoco.MjModel, pairs: Int[Any, "*pairs 2"]) -> Bool[Any, "*pairs"]:
    """Return whether a joint moves either geom. C MuJoCo drops other pairs, and MJX does not."""
    jointed = model.body_dofnum[model.body_weldid[model.geom_bodyid]] > 0
    return (jnp.asarray(jointed) if isinstance(pairs, jax.Array) else jointed)[pairs].any(axis=-1)


def describe_pairs(
    model: mjx.Model | mujoco.MjModel, moving_only: bool = False
) -> dict[tuple[int, int], str]:
    """Return an example in words for each pair of geom types that can touch."""

    def describe(geom: int) -> str:
        name = mjx.id2name(model, mujoco.mjtObj.mjOBJ_GEOM, geom)
        shape = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
        return f"the {shape} {name!r}" if name else f"the {shape} (geom {geom})"

    pairs = np.array([pair[:2] for pair in geom_pairs(model)], int).reshape(-1, 2)
    if moving_only:
        pairs = pairs[can_move(model, pairs)]
    examples = {tuple(model.geom_type[pair]): pair for pair in pairs}
    return {kinds: " with ".join(map(describe, pair)) for kinds, pair in examples.items()}


def spare_contacts(model: mjx.Model) -> Int[np.ndarray, " spare"]:
    """Return, for each spare contact, the index in MJX's layout of the contact that it follows."""
    disabled = model.opt.disableflags & (mjx.DisableBit.CONSTRAINT | mjx.DisableBit.CONTACT)
    if disabled or any(custom_number(model, name) >= 0 for name in CONTACT_LIMITS):
        return np.zeros(0, int)
    followed: list[int] = []
    start = 0
    for key, pairs in sorted(geom_groups(model).items(), key=lambda group: group[0].condim):
        count = MJX_COLLIDERS[key.types].ncon
        if key.types in WITH_SPARE:
            followed += range(start + count - 1, start + count * len(pairs), count)
        start += count * len(pairs)
    return np.array(followed, int)


def collide(model: mjx.Model, data: mjx.Data) -> tuple[mjx.Contact, mjx.Contact]:
    """The contacts that forces act through, and the same with the distances of shapes apart.

    They are kept separate so that XLA drops the search for those distances unless they are read.
    The data must have room for the spare contacts, as `layout.with_room` gives it.
    """
    layout = data._impl.contact
    if not data._impl.ncon:
        return layout, layout
    by_dimension: dict[int, list[Any]] = {}
    has_spares = bool(spare_contacts(model).size)
    for key, pairs in contact_groups(model, data).items():
        count = MJX_COLLIDERS[key.types].ncon + (has_spares and key.types in WITH_SPARE)
        pairs = pairs.replace(friction=jnp.maximum(pairs.friction, mujoco.mjMINMU))
        group = _collide_group(model, data, key, _likeliest(model, data, key, pairs), count)
        by_dimension.setdefault(key.condim, []).append(group)
    kept = []
    for dimension, groups in sorted(by_dimension.items()):
        both, room = _joined(groups), (layout.dim == dimension).sum()
        # Only `max_contact_points` leaves too little room.
        kept.append(_least(both[0].dist, room, both) if both[0].dist.size > room else both)
    return _joined(kept)


def _likeliest(model: mjx.Model, data: mjx.Data, key: Any, pairs: mjx.Contact) -> mjx.Contact:
    """The pairs whose bounding spheres are nearest, if the model sets `max_geom_pairs`."""
    limit = custom_number(model, "max_geom_pairs")
    if not 0 <= limit < len(pairs.geom) or key.types[0] in (_Geom.PLANE, _Geom.HFIELD):
        return pairs
    offsets = data.geom_xpos[pairs.geom2] - data.geom_xpos[pairs.geom1]
    reach = model.geom_rbound[pairs.geom].sum(axis=1)
    return _least(jnp.linalg.norm(offsets, axis=1) - reach, limit, pairs)


def _collide_group(
    model: mjx.Model, data: mjx.Data, key: Any, pairs: mjx.Contact, count: int
) -> tuple[mjx.Contact, mjx.Contact]:
    """The two results of `collide`, for pairs with the same geom types and meshes."""
    kinds = key.types
    moving = can_move(model, pairs.geom)
    shapes = [_shapes(model, data, geoms) for geoms in pairs.geom.T]
    if kinds in COLLIDERS:
        acting = jax.tree.map(lambda x: x[:, :count], jax.vmap(COLLIDERS[kinds])(*shapes))
    else:
        inputs = jax.lax.stop_gradient((model, data)) if is_searched(kinds) else (model, data)
        dist, pos, frame = MJX_COLLIDERS[kinds](*inputs, key, pairs.geom)
        acting = dist.reshape(-1, count), pos.reshape(-1, count, 3), frame.reshape(-1, count, 3, 3)
    reported = acting
    if not is_exact(kinds) and _Geom.HFIELD not in kinds:
        apart, separated = _separation(model, key, shapes, count)
        if is_searched(kinds):
            apart &= separated[0][:, 0] >= pairs.includemargin
            acting = reported = refusing_if(
                moving & ~apart,
                _choose(apart, separated, acting),
                f"There is no gradient through the contact of {describe_pairs(model)[kinds]}, or "
                "of another such pair, and one of them touches. MJX finds that contact by a short "
                "search, whose derivative is not the contact's. Use a capsule, or part the pair "
                "with contype and conaffinity.",
            )
        else:
            reported = _choose(apart, separated, acting)

    def contacts(found: Contacts) -> mjx.Contact:
        dist, pos, frame = map(jnp.concatenate, found)
        repeated = jax.tree.map(lambda field: jnp.repeat(field, count, axis=0), pairs)
        return repeated.replace(dist=dist, pos=pos, frame=frame)

    # A contact that no joint can resolve would have an unbounded force.
    distance = jnp.where(moving[:, None], acting[0], 1 + pairs.includemargin[:, None])
    return contacts((distance, acting[1], acting[2])), contacts(reported)


def _separation(
    model: mjx.Model, key: Any, shapes: list[Shape], count: int
) -> tuple[Bool[Array, " pairs"], Contacts]:
    """Which pairs are apart, and for each its nearest points followed by unused contacts."""
    vertices = [
        jnp.asarray(model._impl.mesh_convex[mesh].vert) if kind == _Geom.MESH else None
        for kind, mesh in zip(key.types, key.data_ids, strict=True)
    ]
    apart, found = jax.vmap(lambda *pair: nearest(*map(Convex, key.types, pair, vertices)))(*shapes)
    dist, pos, frame = (jnp.repeat(field, count, axis=1) for field in found)
    # MJX marks an unused contact by a distance of 1 m. It must not come out as the nearest.
    return apart, (jnp.where(np.arange(count) > 0, jnp.maximum(dist, 1), dist), pos, frame)


def _shapes(model: mjx.Model, data: mjx.Data, geoms: Int[Array, " pairs"]) -> Shape:
    return Shape(data.geom_xpos[geoms], data.geom_xmat[geoms], jnp.asarray(model.geom_size)[geoms])


def _choose(condition: Bool[Array, " pairs"], chosen: Contacts, others: Contacts) -> Contacts:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(condition, a, b), chosen, others)


def _least(scores: Array, count: int, rows: PyTree) -> PyTree:
    _, indices = jax.lax.top_k(-scores, count)
    return jax.tree.map(lambda field: field[indices], rows)


def _joined(parts: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), *parts)
