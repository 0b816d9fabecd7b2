"""Finds where surface points meet the scene's solids."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mjx_insert.codesign import solids
from mjx_insert.codesign.morphology import POINTS, Morphology, Rig
from mjx_insert.codesign.surfaces import sample_surface
from mjx_insert.codesign.task import VariedTrial
from mjx_insert.codesign.variations import body_scales
from mjx_insert.geometry.distances import (
    Solid,
    make_solid,
    signed_distance,
    surface_gap,
    surface_normal,
)
from mjx_insert.physics.contact import Contacts

PART_CONTYPE = 1
_GEOM_PATCHES = 8
_SHARP = 1e-4  # m, over which the normal turns at an edge
_CANDIDATES = 3  # pairs whose points are all measured, for each contact


class Poses(NamedTuple):
    """Where everything is in the world."""

    bodies: Float[Array, "nbody 3 4"]
    geoms: Float[Array, "ngeom 3 4"]
    sites: Float[Array, "nsite 3"]
    twists: Float[Array, "nv 6"]
    """Each joint's angular velocity, and that of the point at the origin, for a unit of speed."""


Patches = Float[Array, "patches 6 points"]
"""Positions and normals, in the frame of each patch's body. A geom's points have no normal."""


class Pairs(NamedTuple):
    """Each patch of points, with each solid that it may touch."""

    patch: Int[np.ndarray, " pairs"]
    center: Float[Any, "pairs 3 1"]
    radius: Float[Any, " pairs"]
    """Of a ball around the patch, in the frame of its body."""
    body: Int[np.ndarray, " pairs"]
    geom: Int[np.ndarray, " pairs"]
    solid: Solid
    friction: Float[np.ndarray, " pairs"]
    joints: Float[np.ndarray, "pairs nv"]
    """1 for a joint that moves only the points, and -1 for one that moves only the solid."""


def make_finder(
    rig: Rig, morphology: Morphology, trial: VariedTrial
) -> Callable[[Poses, Array], tuple[Contacts, Any]] | None:
    """A function of the poses and the joint speeds, which gives contacts and their friction."""
    scales = body_scales(rig.scene, trial)
    if rig.task.collide:
        return functools.partial(_own_contacts, rig, morphology, scales)
    found = _make_pairs(rig, morphology, scales)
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
    movers = _movers(scene)[np.array([[names.index(name) for name in pair] for pair in bodies])]
    rows = [*touches, jnp.asarray(movers[:, 0] - movers[:, 1])]
    if len(bodies) > task.contacts:
        chosen = jax.lax.top_k(jax.lax.stop_gradient(rows[0]), task.contacts)[1]
        rows = [each[chosen] for each in rows]
    return _contacts(poses, qvel, *rows), max(part.friction for part in task.parts)


def _make_pairs(rig: Rig, morphology: Morphology, scales: Any) -> tuple[Patches, Pairs] | None:
    """Pairs up by MuJoCo's rules: `contype` and `conaffinity`, and no body with its parent."""
    scene, parts = rig.scene, [rig.task.parts[index] for index in rig.surfaces]
    normals = [each.normals(morphology.vertices[index]) for index, each in rig.surfaces.items()]
    clouds = [jnp.concatenate(pair, -1) for pair in zip(morphology.points, normals, strict=True)]
    probes: list[tuple] = [
        (points, scene.body(part.body).id, PART_CONTYPE & scene.geom_conaffinity, part.friction)
        for part, points in zip(parts, clouds, strict=True)
    ]
    count = morphology.points[0].shape[1] if parts else POINTS
    geoms = [scene.geom(index) for index in range(scene.ngeom)]
    for geom in geoms:
        if scene.body_weldid[body := geom.bodyid[0]]:
            # Both of two moving geoms get points, since the corners of each can meet the other.
            meets = geom.contype[0] & scene.geom_conaffinity
            meets |= geom.conaffinity[0] & scene.geom_contype
            if meets.any():
                probes.append(
                    (
                        scales[body] * np.pad(_points(geom, count), [(0, 0), (0, 0), (0, 3)]),
                        body,
                        meets,
                        geom.friction[0],
                    )
                )
    movers, first, rows = _movers(scene), 0, []
    for points, body, meets, friction in probes:
        patches, first = range(first, first + len(points)), first + len(points)
        for geom in geoms:
            if meets[geom.id] and not _joined(scene, body, geom.bodyid[0]):
                grip, joints = (
                    max(friction, geom.friction[0]),
                    movers[body] - movers[geom.bodyid[0]],
                )
                solid = make_solid(solids.KINDS[int(geom.type[0])], geom.size)
                rows += [(patch, body, geom.id, solid, grip, joints) for patch in patches]
    if not rows:
        return None
    points = jnp.concatenate([points.mT for points, *_ in probes])
    patch, *columns = jax.tree.map(lambda *each: np.stack(each), *rows)
    center = points[:, :3].mean(-1, keepdims=True)
    radius = jnp.linalg.norm(points[:, :3] - center, axis=1).max(-1)
    pairs = Pairs(patch, *jax.lax.stop_gradient((center[patch], radius[patch])), *columns)
    solid, scale = pairs.solid, scales[scene.geom_bodyid[pairs.geom]]
    sizes = {"half": scale[:, None] * solid.half, "radius": scale * solid.radius}
    return points, pairs._replace(solid=solid._replace(**sizes))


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
    local = (sum(geom[:, i, axis] * apart[i] for i in range(3)) for axis in range(3))
    return -signed_distance(jax.tree.map(lambda leaf: leaf[:, None], pairs.solid), *local)


def _points(geom: mujoco._structs._MjModelGeomViews, count: int) -> np.ndarray:
    mesh, turn = solids.mesh_of(geom), np.zeros(9)
    mujoco.mju_quat2Mat(turn, geom.quat)
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_BOX:  # each corner, with half of its three edges
        steps = 1 - np.linspace(0, 1, count // 3)[:, None, None] * np.eye(3)
        corners = mesh.vertices[:, None] * steps.reshape(-1, 3)
        return corners @ turn.reshape(3, 3).T + geom.pos
    vertices = np.asarray(mesh.vertices) @ turn.reshape(3, 3).T + geom.pos
    return np.asarray(sample_surface(mesh, _GEOM_PATCHES, count).points(vertices))


def _movers(scene: mujoco.MjModel) -> Float[np.ndarray, "nbody nv"]:
    movers = (np.arange(scene.nbody)[:, None] == scene.dof_bodyid).astype(float)
    for body in range(1, scene.nbody):
        movers[body] += movers[scene.body_parentid[body]]
    return movers


def _joined(scene: mujoco.MjModel, first: int, second: int) -> bool:
    parent, child = sorted(scene.body_weldid[[first, second]])
    return parent == child or 0 < parent == scene.body_weldid[scene.body_parentid[child]]
