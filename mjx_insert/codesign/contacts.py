"""Finds where surface points meet the scene's solids."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float, Int

from mjx_insert.codesign import solids
from mjx_insert.codesign.morphology import POINTS, Morphology, Rig
from mjx_insert.codesign.surfaces import sample_surface
from mjx_insert.geometry.distances import Solid, make_solid, signed_distance, surface_normal
from mjx_insert.geometry.kinematics import product
from mjx_insert.physics.contact import Contacts

PART_CONTYPE = 1
_GEOM_PATCHES = 8


class Poses(NamedTuple):
    """Where everything is in the world."""

    bodies: Float[Array, "nbody 3 4"]
    geoms: Float[Array, "ngeom 3 4"]
    sites: Float[Array, "nsite 3"]
    twists: Float[Array, "nv 6"]
    """Each joint's angular velocity, and that of the point at the origin, for a unit of speed."""


class Pairs(NamedTuple):
    """Each patch of points, with each solid that it may touch."""

    points: Float[Any, "pairs 3 points"]
    """In the frame of their body."""
    body: Int[np.ndarray, " pairs"]
    geom: Int[np.ndarray, " pairs"]
    solid: Solid
    friction: Float[np.ndarray, " pairs"]
    joints: Float[np.ndarray, "pairs nv"]
    """1 for a joint that moves only the points, and -1 for one that moves only the solid."""


def make_pairs(rig: Rig, morphology: Morphology) -> Pairs | None:
    """Pairs up by MuJoCo's rules: `contype` and `conaffinity`, and no body with its parent."""
    scene, parts = rig.scene, [rig.task.parts[index] for index in rig.surfaces]
    probes: list[tuple] = [
        (points, scene.body(part.body).id, PART_CONTYPE & scene.geom_conaffinity, part.friction)
        for part, points in zip(parts, morphology.points, strict=True)
    ]
    count = morphology.points[0].shape[1] if parts else POINTS
    geoms = [scene.geom(index) for index in range(scene.ngeom)]
    fixed = scene.body_weldid[scene.geom_bodyid] == 0
    for geom in geoms:
        if scene.body_weldid[body := geom.bodyid[0]]:
            # What is fixed has no points, so a moving geom meets it whichever has the contype.
            reverse = fixed * (geom.conaffinity[0] & scene.geom_contype)
            meets = geom.contype[0] & scene.geom_conaffinity | reverse
            if meets.any():
                probes.append((_points(geom, count), body, meets, geom.friction[0]))
    movers, clouds, rows = _movers(scene), [], []
    for points, body, meets, friction in probes:
        for geom in geoms:
            if meets[geom.id] and not _joined(scene, body, geom.bodyid[0]):
                grip, joints = (
                    max(friction, geom.friction[0]),
                    movers[body] - movers[geom.bodyid[0]],
                )
                clouds.append(points.mT)
                solid = make_solid(solids.KINDS[int(geom.type[0])], geom.size)
                rows += [(body, geom.id, solid, grip, joints)] * len(points)
    if not rows:
        return None
    return Pairs(jnp.concatenate(clouds), *jax.tree.map(lambda *each: np.stack(each), *rows))


def find_contacts(
    pairs: Pairs, poses: Poses, qvel: Float[Array, " nv"], count: int
) -> tuple[Contacts, Float[Array, " count"]]:
    """The deepest point of each of the `count` nearest pairs, and its friction."""
    chosen, deepest = _search(*jax.lax.stop_gradient((pairs, poses)), min(count, len(pairs.body)))
    near = jax.tree.map(lambda leaf: jnp.asarray(leaf)[chosen], pairs._replace(points=None))
    body, geom = poses.bodies[near.body], poses.geoms[near.geom]
    points = (body[..., :3] * pairs.points[chosen, :, deepest][:, None]).sum(-1) + body[..., 3]
    local = (geom[..., :3] * (points - geom[..., 3])[..., None]).sum(-2)
    normal = (geom[..., :3] * surface_normal(near.solid, local)[:, None]).sum(-1)
    motions = jnp.cross(poses.twists[:, :3], points[:, None]) + poses.twists[:, 3:]
    jacobian = near.joints[..., None] * motions
    velocity = (jacobian * qvel[:, None]).sum(1)
    depth = -signed_distance(near.solid, *local.T)
    return Contacts(depth, normal, velocity, jacobian), near.friction


def _search(pairs: Pairs, poses: Poses, count: int) -> tuple[Array, Array]:
    body, geom = poses.bodies[pairs.body], poses.geoms[pairs.geom]
    into = product(geom[..., :3].mT, body.at[..., 3].add(-geom[..., 3]))[..., None]
    rows = into.swapaxes(0, 1)
    local = (sum(row[:, i] * pairs.points[:, i] for i in range(3)) + row[:, 3] for row in rows)
    depths = -signed_distance(jax.tree.map(lambda leaf: leaf[:, None], pairs.solid), *local)
    chosen = jax.lax.top_k(depths.max(1), count)[1]
    return chosen, depths[chosen].argmax(1)


def _points(geom: mujoco._structs._MjModelGeomViews, count: int) -> np.ndarray:
    mesh, turn = solids.mesh_of(geom), np.zeros(9)
    mujoco.mju_quat2Mat(turn, geom.quat)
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
