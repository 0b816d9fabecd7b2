"""Pairs each patch of surface points with each of the scene's solids that it may touch."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Float, Int

from mjx_insert.codesign import solids
from mjx_insert.codesign.morphology import POINTS, Morphology, Rig
from mjx_insert.codesign.surfaces import sample_surface
from mjx_insert.geometry.distances import (
    Solid,
    make_solid,
)

PART_CONTYPE = 1
_GEOM_PATCHES = 8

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


def make_pairs(rig: Rig, morphology: Morphology, scales: Any) -> tuple[Patches, Pairs] | None:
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
                cloud = scales[body] * np.pad(_points(geom, count), [(0, 0), (0, 0), (0, 3)])
                probes.append((cloud, body, meets, geom.friction[0]))
    movers, first, rows = moving_joints(scene), 0, []
    for points, body, meets, friction in probes:
        patches, first = range(first, first + len(points)), first + len(points)
        for geom in geoms:
            if meets[geom.id] and not _joined(scene, body, geom.bodyid[0]):
                grip = max(friction, geom.friction[0])
                joints = movers[body] - movers[geom.bodyid[0]]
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
    sizes = {"half_size": scale[:, None] * solid.half_size, "radius": scale * solid.radius}
    return points, pairs._replace(solid=solid._replace(**sizes))


def _points(geom: mujoco._structs._MjModelGeomViews, count: int) -> np.ndarray:
    mesh, turn = solids.mesh_of(geom), np.zeros(9)
    mujoco.mju_quat2Mat(turn, geom.quat)
    if geom.type[0] == mujoco.mjtGeom.mjGEOM_BOX:  # each corner, with half of its three edges
        steps = 1 - np.linspace(0, 1, math.ceil(count / 3))[:, None, None] * np.eye(3)
        corners = mesh.vertices[:, None] * steps.reshape(-1, 3)[:count]
        return corners @ turn.reshape(3, 3).T + geom.pos
    vertices = np.asarray(mesh.vertices) @ turn.reshape(3, 3).T + geom.pos
    return np.asarray(sample_surface(mesh, _GEOM_PATCHES, count).points(vertices))


def moving_joints(scene: mujoco.MjModel) -> Float[np.ndarray, "nbody nv"]:
    """1 for each joint that moves a body."""
    movers = (np.arange(scene.nbody)[:, None] == scene.dof_bodyid).astype(float)
    for body in range(1, scene.nbody):
        movers[body] += movers[scene.body_parentid[body]]
    return movers


def _joined(scene: mujoco.MjModel, first: int, second: int) -> bool:
    parent, child = sorted(scene.body_weldid[[first, second]])
    return parent == child or 0 < parent == scene.body_weldid[scene.body_parentid[child]]
