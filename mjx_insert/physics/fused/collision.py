"""Collision detection. Every possible contact is always returned, with its signed distance."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mjx_insert.physics.common._mjx import contact_groups, geom_groups, mjx
from mjx_insert.physics.common.colliders import (
    COLLIDERS,
    UNUSED_DISTANCE,
    ContactPoints,
    Geom,
    are_parallel,
    nearest_capsule_contact,
    second_capsule_contact,
)
from mjx_insert.physics.common.kinematics import Frame, ancestor_dofs, attached_frames
from mjx_insert.physics.common.model import can_move

_Type = mjx.GeomType

CONTACTS_PER_PAIR: dict[tuple[int, int], int] = {
    (_Type.PLANE, _Type.SPHERE): 1,
    (_Type.PLANE, _Type.CAPSULE): 2,
    (_Type.PLANE, _Type.BOX): 4,
    (_Type.SPHERE, _Type.SPHERE): 1,
    (_Type.SPHERE, _Type.CAPSULE): 1,
    (_Type.CAPSULE, _Type.CAPSULE): 1,
}
"""The pairs of geom types that the fused engine supports, and each pair's number of contacts."""

PARALLEL_PAIRS = 4
"""How many pairs of parallel capsules, of one `condim`, can have their second contact at once."""


class ContactGroup(NamedTuple):
    """Contacts that have the same `condim`, with one row in each array for each contact."""

    condim: int
    residual: Float[Array, " n"]
    """The distance less the margin, in metres."""
    pos: Float[Array, "n 3"]
    frame: Float[Array, "n 3 3"]
    dof_signs: Float[Array | np.ndarray, "n nv"]
    """1 for a dof that moves only the second geom, -1 for only the first, and otherwise 0."""
    invweight: Float[Array, " n"]
    friction: Float[Array, "n 5"]
    solref: Float[Array, "n 2"]
    solimp: Float[Array, "n 5"]


class _Pairs(NamedTuple):
    """Pairs of geoms that have the same types and the same `condim`."""

    condim: int
    geom_ids: Int[np.ndarray, "pairs 2"]
    parameters: mjx.Contact
    """Each pair's margin, friction, `solref` and `solimp`, as MuJoCo mixes them from its geoms."""
    first: Geom
    second: Geom


def collide(model: mjx.Model, bodies: Frame) -> Iterator[ContactGroup]:
    """Yield the contacts of each group of pairs that may touch, given the bodies' frames."""
    groups = geom_groups(model)
    if not groups:
        return
    # MJX says which pairs may touch, and mixes their parameters.
    mixed = contact_groups(model, jax.eval_shape(lambda: mjx.make_data(model, impl="jax")))
    for key, members in groups.items():
        geom_ids = np.array(members)[:, :2]
        moving = np.flatnonzero(can_move(model, geom_ids))
        if not moving.size:
            continue
        geom_ids = geom_ids[moving]
        parameters = jax.tree.map(lambda field, rows=moving: field[rows], mixed[key])
        first, second = (_place_geoms(model, bodies, side) for side in geom_ids.T)
        pairs = _Pairs(key.condim, geom_ids, parameters, first, second)
        if key.types == (_Type.CAPSULE, _Type.CAPSULE):
            nearest = jax.vmap(nearest_capsule_contact)(first, second)
            yield _with_parameters(model, pairs, nearest)
            yield _second_contacts(model, bodies, pairs, nearest)
        else:
            yield _with_parameters(model, pairs, jax.vmap(COLLIDERS[key.types])(first, second))


def _place_geoms(model: mjx.Model, bodies: Frame, geom_ids: Int[np.ndarray, " n"]) -> Geom:
    """Return these geoms in the world's frame."""
    frames = attached_frames(
        bodies, model.geom_bodyid[geom_ids], model.geom_pos[geom_ids], model.geom_quat[geom_ids]
    )
    return Geom(frames.position, frames.rotation, model.geom_size[geom_ids])


def _with_parameters(model: mjx.Model, pairs: _Pairs, points: ContactPoints) -> ContactGroup:
    """Return the contacts of all pairs as one list, each with the parameters of its pair."""
    count, per_pair = points.dist.shape
    pair = np.repeat(np.arange(count), per_pair)
    first_body, second_body = model.geom_bodyid[pairs.geom_ids[pair].T]
    dofs = ancestor_dofs(model)
    return ContactGroup(
        condim=pairs.condim,
        residual=points.dist.ravel() - pairs.parameters.includemargin[pair],
        pos=points.pos.reshape(-1, 3),
        frame=points.frame.reshape(-1, 3, 3),
        dof_signs=1.0 * dofs[second_body] - dofs[first_body],
        invweight=model.body_invweight0[first_body, 0] + model.body_invweight0[second_body, 0],
        friction=pairs.parameters.friction[pair],
        solref=pairs.parameters.solref[pair],
        solimp=pairs.parameters.solimp[pair],
    )


def _second_contacts(
    model: mjx.Model, bodies: Frame, pairs: _Pairs, nearest: ContactPoints
) -> ContactGroup:
    """Return the second contact of each pair of capsules that is parallel.

    Constraint rows for every pair would double the size of a humanoid's kernel, so all pairs share
    `PARALLEL_PAIRS` slots.
    """
    parallel = jax.vmap(are_parallel)(pairs.first, pairs.second)
    if len(pairs.geom_ids) <= PARALLEL_PAIRS:
        points = jax.vmap(second_capsule_contact)(pairs.first, pairs.second)
        contacts = _with_parameters(model, pairs, points)
        return contacts._replace(residual=jnp.where(parallel, contacts.residual, UNUSED_DISTANCE))

    # Along parallel capsules, the distance changes by far less than this slack.
    slack = 1e-3 * pairs.first.size[:, 1]
    near = parallel & (nearest.dist[:, 0] < pairs.parameters.includemargin + slack)
    rank = jnp.cumsum(jnp.where(near, 1.0, 0.0))
    # A kernel has no cheap indexing by a traced number, so each slot selects its pair by a product
    # with a one-hot row.
    one_hot = jnp.where(near & (rank == 1.0 + np.arange(PARALLEL_PAIRS)[:, None]), 1.0, 0.0)

    def of_pair(field: Array) -> Array:
        # An unused slot gets the first pair's values. A value that all pairs share folds to a
        # constant.
        return field[0] + jnp.tensordot(one_hot, field - field[0], 1)

    capsule_ids = np.unique(pairs.geom_ids)
    capsules = _place_geoms(model, bodies, capsule_ids)

    def pick_capsules(selection: Array) -> Geom:
        return jax.tree.map(lambda field: jnp.tensordot(selection, field, 1), capsules)

    first, second = (one_hot @ (1.0 * (side[:, None] == capsule_ids)) for side in pairs.geom_ids.T)
    points = jax.vmap(second_capsule_contact)(pick_capsules(first), pick_capsules(second))
    body_ids = model.geom_bodyid[capsule_ids]
    residual = points.dist[:, 0] - of_pair(pairs.parameters.includemargin)
    return ContactGroup(
        condim=pairs.condim,
        residual=jnp.where(one_hot.sum(axis=1) > 0, residual, UNUSED_DISTANCE),
        pos=points.pos[:, 0],
        frame=points.frame[:, 0],
        dof_signs=(second - first) @ (1.0 * ancestor_dofs(model)[body_ids]),
        invweight=(first + second) @ model.body_invweight0[body_ids, 0],
        friction=of_pair(pairs.parameters.friction),
        solref=of_pair(pairs.parameters.solref),
        solimp=of_pair(pairs.parameters.solimp),
    )
