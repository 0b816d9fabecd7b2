"""Finds a design's contacts: from its surface points, or by its task's own function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.codesign.morphology import Morphology, Rig
from mjx_insert.codesign.pairs import Pairs, Patches, make_pairs, moving_joints
from mjx_insert.codesign.task import VariedTrial
from mjx_insert.codesign.variations import body_scales
from mjx_insert.geometry.distances import (
    signed_distance,
    surface_gap,
    surface_normal,
)
from mjx_insert.physics.contact.law import Contacts

_SHARP = 1e-4  # m, over which the normal turns at an edge
_CANDIDATES = 3  # pairs whose points are all measured, for each contact


class Poses(NamedTuple):
    """Where everything is in the world."""

    bodies: Float[Array, "nbody 3 4"]
    geoms: Float[Array, "ngeom 3 4"]
    sites: Float[Array, "nsite 3"]
    twists: Float[Array, "nv 6"]
    """Each joint's angular velocity, and that of the point at the origin, for a unit of speed."""


def make_finder(
    rig: Rig, morphology: Morphology, trial: VariedTrial
) -> Callable[[Poses, Array], tuple[Contacts, Any]] | None:
    """A function of the poses and the joint speeds, which gives contacts and their friction."""
    scales = body_scales(rig.scene, trial)
    if rig.task.collide:
        return functools.partial(_own_contacts, rig, morphology, scales)
    found = make_pairs(rig, morphology, scales)
    return found and functools.partial(_sampled_contacts, *found, rig.task.contacts, trial.slack)


def _own_contacts(
    rig: Rig, morphology: Morphology, scales: Any, poses: Poses, qvel: Array
) -> tuple[Contacts, float]:
    task, scene = rig.task, rig.scene
    assert task.collide
    names = [scene.body(index).name for index in range(scene.nbody)]
    *touches, bodies = task.collide(
        {part.name: each for part, each in zip(task.parts, morphology.vertices, strict=True)},
        dict(zip(names, poses.bodies, strict=True)),
        dict(zip(names, scales, strict=True)),
    )
    movers = moving_joints(scene)[
        np.array([[names.index(name) for name in pair] for pair in bodies])
    ]
    rows = [*touches, jnp.asarray(movers[:, 0] - movers[:, 1])]
    if len(bodies) > task.contacts:
        chosen = jax.lax.top_k(jax.lax.stop_gradient(rows[0]), task.contacts)[1]
        rows = [each[chosen] for each in rows]
    return _contacts(poses, qvel, *rows), max(part.friction for part in task.parts)


def _sampled_contacts(
    patches: Patches,
    pairs: Pairs,
    count: int,
    slack: ArrayLike,
    poses: Poses,
    qvel: Float[Array, " nv"],
) -> tuple[Contacts, Float[Array, " count"]]:
    """The deepest point of each of the `count` nearest pairs, and its friction."""
    chosen, deepest = _search(*jax.lax.stop_gradient((patches, pairs, poses)), count)
    near = jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], pairs)
    body, geom = poses.bodies[near.body], poses.geoms[near.geom]
    points = (body[..., :3] * patches[near.patch, :3, deepest][:, None]).sum(-1) + body[..., 3]
    local = (geom[..., :3] * (points - geom[..., 3])[..., None]).sum(-2)
    outward = (body[..., :3] * patches[near.patch, 3:, deepest][:, None]).sum(-1)
    gap, normal = surface_gap(near.solid, local, (geom[..., :3] * outward[..., None]).sum(-2))
    # Two geoms may fit closely, so their edges stay sharp. There a normal's gradient is useless.
    of_a_geom = ~outward.any(-1)
    sharp = jax.lax.stop_gradient(surface_normal(near.solid, local, _SHARP))
    normal = (geom[..., :3] * jnp.where(of_a_geom[:, None], sharp, normal)[:, None]).sum(-1)
    depth = -gap - of_a_geom * slack
    return _contacts(poses, qvel, depth, normal, points, near.joints), near.friction


def _contacts(
    poses: Poses, qvel: Array, depth: Array, normal: Array, points: Array, joints: Array
) -> Contacts:
    motions = jnp.cross(poses.twists[:, :3], points[:, None]) + poses.twists[:, 3:]
    jacobian = joints[..., None] * motions
    return Contacts(depth, normal, (jacobian * qvel[:, None]).sum(1), jacobian)


def _search(patches: Patches, pairs: Pairs, poses: Poses, count: int) -> tuple[Array, Array]:
    """The nearest pairs, and the deepest point of each. Balls rule out most pairs cheaply."""
    bounds = _depths(pairs.center, pairs, poses)[:, 0] + pairs.radius
    candidates = jax.lax.top_k(bounds, min(_CANDIDATES * count, len(bounds)))[1]
    near = jax.tree.map(lambda leaf: jnp.asarray(leaf)[candidates], pairs)
    depths = _depths(patches[near.patch, :3], near, poses)
    chosen = jax.lax.top_k(depths.max(1), min(count, len(depths)))[1]
    return candidates[chosen], depths[chosen].argmax(1)


def _depths(
    points: Float[Array, "pairs 3 points"], pairs: Pairs, poses: Poses
) -> Float[Array, "pairs points"]:
    body, geom = poses.bodies[pairs.body, ..., None], poses.geoms[pairs.geom, ..., None]
    # Written out, these products run several times faster than as XLA's reductions.
    apart = [
        sum(body[:, row, i] * points[:, i] for i in range(3)) + body[:, row, 3] - geom[:, row, 3]
        for row in range(3)
    ]
    local = (jnp.asarray(sum(geom[:, i, axis] * apart[i] for i in range(3))) for axis in range(3))
    return -signed_distance(jax.tree.map(lambda leaf: leaf[:, None], pairs.solid), *local)
