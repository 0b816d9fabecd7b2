"""Collision detection for a design: from its sampled surface points, or by its task's function.

Each patch of surface points is paired with each solid of the scene that it may touch. A broad
phase with bounding spheres picks the nearest pairs, and the deepest point of each is its contact.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import trimesh
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from trimesh import Trimesh

from mjx_insert.codesign.meshes import sample_surface
from mjx_insert.codesign.morphology import POINTS_PER_PATCH, Morphology, Rig, body_names
from mjx_insert.codesign.task import Collide
from mjx_insert.codesign.trials import VariedTrial, body_scales
from mjx_insert.geometry.distances import (
    Solid,
    make_solid,
    signed_distance,
    surface_gap,
    surface_normal,
)
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.kinematics import (
    Frame,
    ancestor_dofs,
    attached_frames,
    kinematics,
    point_jacobians,
)
from mjx_insert.physics.contact.law import Contacts

PART_CONTYPE = 1
"""The `contype` of every part. A part's `conaffinity` is 0, so parts do not touch each other."""

GEOM_KINDS = {
    int(mujoco.mjtGeom.mjGEOM_PLANE): "plane",
    int(mujoco.mjtGeom.mjGEOM_BOX): "box",
    int(mujoco.mjtGeom.mjGEOM_CYLINDER): "cylinder",
    int(mujoco.mjtGeom.mjGEOM_SPHERE): "sphere",
    int(mujoco.mjtGeom.mjGEOM_CAPSULE): "capsule",
}
"""The name of each type of geom that sampled points can touch."""

_GEOM_PATCHES = 8
"""Number of patches on a moving geom of the scene."""

_SHARP_ROUNDING = 1e-4
"""The distance in metres over which an edge's normal is smoothed, in contacts between two geoms."""

_CANDIDATES_PER_CONTACT = 3
"""Number of pairs that pass the broad phase, for each contact that can act."""


class Poses(NamedTuple):
    """The result of forward kinematics, in the world's frame and in metres."""

    bodies: Float[Array, "nbody 3 4"]
    """Each body's rotation matrix, with its position as a fourth column."""
    geoms: Float[Array, "ngeom 3 4"]
    """Each geom's rotation matrix, with its position as a fourth column."""
    sites: Float[Array, "nsite 3"]
    """Each site's position."""
    twists: Float[Array, "nv 6"]
    """Each joint's twist at unit speed: the linear velocity at the origin, then the angular one."""


ContactFinder = Callable[[Poses, Array], tuple[Contacts, ArrayLike]]
"""A function from the poses and the joint speeds to the contacts and their friction."""


class _Cloud(NamedTuple):
    """The contact points of one part or one geom, in the frame of its body."""

    points: Float[Array | np.ndarray, "patches points 6"]
    """Each point's position and then its outward normal, which is zero on a geom."""
    body: int
    collides_with: Int[np.ndarray, " ngeom"]
    """A mask over the geoms: nonzero if `contype` and `conaffinity` let these points touch it."""
    friction: float


class _Pairs(NamedTuple):
    """Pairs of a patch of points and a geom that it may touch, with a row for each."""

    patch: Int[np.ndarray, " pairs"]
    body: Int[np.ndarray, " pairs"]
    """The body that carries the patch."""
    geom: Int[np.ndarray, " pairs"]
    solid: Solid
    """The geom's shape."""
    friction: Float[np.ndarray, " pairs"]
    dof_signs: Float[np.ndarray, "pairs nv"]
    """1 for a joint that moves only the patch, and -1 for one that moves only the geom."""


class _CollisionModel(NamedTuple):
    """All patches and pairs of one design in one trial."""

    patches: Float[Array, "patches 6 points"]
    """The positions and then the normals of `_Cloud.points`, with the points on the last axis."""
    pairs: _Pairs
    centers: Float[Array, "pairs 3 1"]
    """The centre of the bounding sphere of each pair's patch, in the frame of its body."""
    radii: Float[Array, " pairs"]
    """The radius of each pair's bounding sphere, in metres."""


def world_poses(model: mjx.Model, qpos: Float[Array, " nv"]) -> Poses:
    """Return the poses of a model's bodies, geoms and sites, and its joints' twists."""

    def as_matrices(frames: Frame) -> Array:
        return jnp.concatenate([frames.rotation, frames.position[..., None]], -1)

    tree = kinematics(model, qpos, jnp.zeros(model.nv))
    geoms = attached_frames(tree.bodies, model.geom_bodyid, model.geom_pos, model.geom_quat)
    sites = attached_frames(tree.bodies, model.site_bodyid, model.site_pos, model.site_quat)
    (at_origin,) = point_jacobians(model, tree, jnp.zeros((1, 3)), np.ones((1, model.nv)))
    return Poses(
        bodies=as_matrices(tree.bodies),
        geoms=as_matrices(geoms),
        sites=sites.position,
        twists=at_origin.T,
    )


def make_contact_finder(
    rig: Rig, morphology: Morphology, trial: VariedTrial
) -> ContactFinder | None:
    """Return the function that finds a design's contacts in a trial, or None if there are none."""
    scales = body_scales(rig.scene, trial)
    if rig.task.collide:
        return functools.partial(_task_contacts, rig, rig.task.collide, morphology, scales)
    collision_model = _make_collision_model(rig, morphology, scales)
    if collision_model is None:
        return None
    return functools.partial(_sampled_contacts, rig, collision_model, trial.slack)


def _task_contacts(
    rig: Rig,
    collide: Collide,
    morphology: Morphology,
    scales: Float[Array | np.ndarray, " nbody"],
    poses: Poses,
    qvel: Array,
) -> tuple[Contacts, float]:
    """Return the deepest of the contacts that the task's own function finds, and their friction."""
    task = rig.task
    names = body_names(rig.scene)
    part_names = [part.name for part in task.parts]
    depth, normal, position, pairs = collide(
        dict(zip(part_names, morphology.vertices, strict=True)),
        dict(zip(names, poses.bodies, strict=True)),
        dict(zip(names, scales, strict=True)),
    )
    first, second = np.array([[names.index(name) for name in pair] for pair in pairs]).T
    moved_by = ancestor_dofs(morphology.model).astype(float)
    dof_signs = jnp.asarray(moved_by[first] - moved_by[second])
    if len(pairs) > task.contacts:
        _, deepest = jax.lax.top_k(jax.lax.stop_gradient(depth), task.contacts)
        depth, normal, position, dof_signs = _take((depth, normal, position, dof_signs), deepest)
    contacts = _make_contacts(poses, qvel, depth, normal, position, dof_signs)
    return contacts, max(part.friction for part in task.parts)


def _sampled_contacts(
    rig: Rig, collision_model: _CollisionModel, slack: ArrayLike, poses: Poses, qvel: Array
) -> tuple[Contacts, ArrayLike]:
    """Return the contact at the deepest point of each of the nearest pairs, and its friction."""
    nearest, deepest = _nearest_pairs(
        jax.lax.stop_gradient(collision_model), jax.lax.stop_gradient(poses), rig.task.contacts
    )
    pairs = _take(collision_model.pairs, nearest)
    body = poses.bodies[pairs.body]
    geom = poses.geoms[pairs.geom]
    position = _rotate(body, collision_model.patches[pairs.patch, :3, deepest]) + body[..., 3]
    outward = _rotate(body, collision_model.patches[pairs.patch, 3:, deepest])
    in_geom = _rotate_back(geom, position - geom[..., 3])
    gap, normal = surface_gap(pairs.solid, in_geom, _rotate_back(geom, outward))

    # Two geoms may fit closely, so their edges stay sharp. There a normal's gradient is useless.
    between_geoms = ~outward.any(-1)
    sharp_normal = jax.lax.stop_gradient(surface_normal(pairs.solid, in_geom, _SHARP_ROUNDING))
    normal = _rotate(geom, jnp.where(between_geoms[:, None], sharp_normal, normal))
    depth = -gap - between_geoms * slack
    return _make_contacts(poses, qvel, depth, normal, position, pairs.dof_signs), pairs.friction


def _make_contacts(
    poses: Poses,
    qvel: Array,
    depth: Array,
    normal: Array,
    position: Array,
    dof_signs: Array | np.ndarray,
) -> Contacts:
    """Return contacts with each point's velocity and Jacobian, relative to the other body."""
    # The twists come out of the fused kernel. Moving them to each point leaves XLA less to do than
    # the points' own Jacobians would, which saves a tenth of the time of a gradient.
    linear, angular = jnp.split(poses.twists, 2, axis=-1)
    jacobian = dof_signs[..., None] * (jnp.cross(angular, position[:, None]) + linear)
    return Contacts(depth, normal, (jacobian * qvel[:, None]).sum(1), jacobian)


def _nearest_pairs(model: _CollisionModel, poses: Poses, count: int) -> tuple[Array, Array]:
    """Return the indices of up to `count` nearest pairs, and of the deepest point of each."""
    sphere_depths = _point_depths(model.centers, model.pairs, poses)[:, 0] + model.radii
    candidate_count = min(_CANDIDATES_PER_CONTACT * count, len(sphere_depths))
    _, candidates = jax.lax.top_k(sphere_depths, candidate_count)
    pairs = _take(model.pairs, candidates)
    depths = _point_depths(model.patches[pairs.patch, :3], pairs, poses)
    _, nearest = jax.lax.top_k(depths.max(1), min(count, len(depths)))
    return candidates[nearest], depths[nearest].argmax(1)


def _point_depths(
    points: Float[Array, "pairs 3 points"], pairs: _Pairs, poses: Poses
) -> Float[Array, "pairs points"]:
    """Return the penetration in metres of points into each pair's geom.

    The points are given in the frame of the body that carries the pair's patch.
    """
    body = poses.bodies[pairs.body, ..., None]
    geom = poses.geoms[pairs.geom, ..., None]
    # Written out, these products run several times faster than as XLA's reductions.
    from_geom = [
        sum(body[:, row, i] * points[:, i] for i in range(3)) + body[:, row, 3] - geom[:, row, 3]
        for row in range(3)
    ]
    x, y, z = (
        jnp.asarray(sum(geom[:, i, axis] * from_geom[i] for i in range(3))) for axis in range(3)
    )
    return -signed_distance(jax.tree.map(lambda leaf: leaf[:, None], pairs.solid), x, y, z)


def _rotate(poses: Float[Array, "n 3 4"], vectors: Float[Array, "n 3"]) -> Float[Array, "n 3"]:
    """Rotate each vector from its pose's local frame into the world frame."""
    return (poses[..., :3] * vectors[:, None]).sum(-1)


def _rotate_back(poses: Float[Array, "n 3 4"], vectors: Float[Array, "n 3"]) -> Float[Array, "n 3"]:
    """Rotate each vector from the world frame into its pose's local frame."""
    return (poses[..., :3] * vectors[..., None]).sum(-2)


def _take[Tree](tree: Tree, rows: Array) -> Tree:
    """Return these rows of each array in a pytree."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[rows], tree)


def _make_collision_model(
    rig: Rig, morphology: Morphology, scales: Float[Array | np.ndarray, " nbody"]
) -> _CollisionModel | None:
    """Return a design's patches and pairs, or None if nothing can touch."""
    points_per_patch = morphology.points[0].shape[1] if morphology.points else POINTS_PER_PATCH
    clouds = _part_clouds(rig, morphology) + _geom_clouds(rig.scene, scales, points_per_patch)
    pairs = _make_pairs(rig.scene, clouds, ancestor_dofs(morphology.model))
    if pairs is None:
        return None
    scale = scales[rig.scene.geom_bodyid[pairs.geom]]
    solid = pairs.solid._replace(
        half_size=scale[:, None] * pairs.solid.half_size, radius=scale * pairs.solid.radius
    )
    patches = jnp.concatenate([cloud.points.mT for cloud in clouds])
    positions = jax.lax.stop_gradient(patches[:, :3])
    centers = positions.mean(-1, keepdims=True)
    radii = jnp.linalg.norm(positions - centers, axis=1).max(-1)
    return _CollisionModel(
        patches, pairs._replace(solid=solid), centers[pairs.patch], radii[pairs.patch]
    )


def _part_clouds(rig: Rig, morphology: Morphology) -> list[_Cloud]:
    """Return the contact points of each part that has patches."""
    clouds = []
    for (index, surface), positions in zip(rig.surfaces.items(), morphology.points, strict=True):
        part = rig.task.parts[index]
        points = jnp.concatenate([positions, surface.normals(morphology.vertices[index])], -1)
        collides_with = PART_CONTYPE & rig.scene.geom_conaffinity
        clouds.append(_Cloud(points, rig.scene.body(part.body).id, collides_with, part.friction))
    return clouds


def _geom_clouds(
    scene: mujoco.MjModel, scales: Float[Array | np.ndarray, " nbody"], points_per_patch: int
) -> list[_Cloud]:
    """Return the contact points of each geom that moves and can touch another.

    Both of two moving geoms get points, since the corners of each can meet the other.
    """
    clouds = []
    for geom, body in enumerate(scene.geom_bodyid):
        collides_with = scene.geom_contype[geom] & scene.geom_conaffinity
        collides_with |= scene.geom_conaffinity[geom] & scene.geom_contype
        if scene.body_weldid[body] and collides_with.any():
            positions = _geom_points(scene, geom, points_per_patch)
            points = scales[body] * np.concatenate([positions, np.zeros_like(positions)], -1)
            clouds.append(_Cloud(points, body, collides_with, scene.geom_friction[geom, 0]))
    return clouds


def _make_pairs(
    scene: mujoco.MjModel, clouds: list[_Cloud], moved_by: Bool[np.ndarray, "nbody nv"]
) -> _Pairs | None:
    """Return the pairs that MuJoCo's collision filters allow, or None if there are none."""
    rows = []
    first_patch = 0
    for cloud in clouds:
        patches = range(first_patch, first_patch + len(cloud.points))
        first_patch = patches.stop
        for geom, body in enumerate(scene.geom_bodyid):
            if not cloud.collides_with[geom] or _are_adjacent(scene, cloud.body, body):
                continue
            solid = make_solid(GEOM_KINDS[int(scene.geom_type[geom])], scene.geom_size[geom])
            friction = max(cloud.friction, scene.geom_friction[geom, 0])
            dof_signs = moved_by[cloud.body].astype(float) - moved_by[body]
            rows += [(patch, cloud.body, geom, solid, friction, dof_signs) for patch in patches]
    if not rows:
        return None
    return _Pairs._make(jax.tree.map(lambda *column: np.stack(column), *rows))


def _are_adjacent(scene: mujoco.MjModel, first: int, second: int) -> bool:
    """Return whether two bodies are welded together, or are a moving parent and its child."""
    parent, child = sorted(scene.body_weldid[[first, second]])
    return parent == child or 0 < parent == scene.body_weldid[scene.body_parentid[child]]


def _geom_points(
    scene: mujoco.MjModel, geom: int, points_per_patch: int
) -> Float[np.ndarray, "patches points 3"]:
    """Return points on the surface of a geom that is not a plane, in the frame of its body."""
    kind = GEOM_KINDS[int(scene.geom_type[geom])]
    mesh = _geom_mesh(kind, scene.geom_size[geom])
    rotation = np.zeros(9)
    mujoco.mju_quat2Mat(rotation, scene.geom_quat[geom])

    def to_body(points: np.ndarray) -> np.ndarray:
        return points @ rotation.reshape(3, 3).T + scene.geom_pos[geom]

    if kind == "box":
        # Each patch is a corner, with the nearer half of each of its three edges.
        fractions = np.linspace(0, 1, math.ceil(points_per_patch / 3))
        factors = (1 - fractions[:, None, None] * np.eye(3)).reshape(-1, 3)
        return to_body(np.asarray(mesh.vertices)[:, None] * factors[:points_per_patch])
    samples = sample_surface(mesh, _GEOM_PATCHES, points_per_patch)
    return samples.points(to_body(np.asarray(mesh.vertices)))


def _geom_mesh(kind: str, size: np.ndarray) -> Trimesh:
    """Return the surface of a geom that is not a plane, in its own frame."""
    radius, half_length, _ = size
    match kind:
        case "box":
            return trimesh.creation.box(2 * size)
        case "cylinder":
            return trimesh.creation.cylinder(radius, 2 * half_length, sections=64)
        case "sphere":
            return trimesh.creation.icosphere(3, radius)
    return trimesh.creation.capsule(2 * half_length, radius)
