"""Copying a robot file's collision and visual geoms, and its contact exclusions, to a new spec."""

import functools
import itertools
import re
from collections.abc import Iterable

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.robot.mjcf import CompiledMjcf, is_excluded
from mjx_insert.robot.poses import link_of_body, pos_and_quat, pose_from_quat
from mjx_insert.storage.sources import ROBOT_FOLDER, Bundle

Bodies = dict[int, mujoco.MjsBody]
"""The bodies of a new spec, by their indices in the compiled robot file."""

HIDDEN_GROUP = 3
"""The first group of geoms that a viewer does not draw."""

MAX_HULL_VERTICES = 600
"""Largest number of vertices in a convex hull. A finer one would take seconds to compile."""

_MESH = mujoco.mjtGeom.mjGEOM_MESH
_SCENE_NAMES = re.compile(r"gripper|bottle|belt|ground|(socket|obstacle).*")


def unique_name(name: str, others: Iterable[str]) -> str:
    """Return an element's `name`, prefixed with "robot_" until the scene and `others` lack it."""
    taken = set(others)
    while name in taken or _SCENE_NAMES.fullmatch(name):
        name = f"robot_{name}"
    return name


def mesh_vertices(model: mujoco.MjModel, mesh: int) -> Float[np.ndarray, "vertices 3"]:
    """Return a mesh's vertices in metres, in the frame of a compiled geom that has this mesh."""
    first = model.mesh_vertadr[mesh]
    return model.mesh_vert[first : first + model.mesh_vertnum[mesh]].astype(float)


def copy_geoms(spec: mujoco.MjSpec, bodies: Bodies, model: mujoco.MjModel) -> None:
    """Add the model's primitives to the spec, and the convex hull of each mesh that collides.

    MuJoCo collides a mesh by its convex hull, so the mesh itself is only needed for drawing.
    """
    collides = _colliding_geoms(model, bodies)
    for index in _geoms_of(model, bodies):
        geom = model.geom(index)
        body = bodies[model.geom_bodyid[index]]
        kind = mujoco.mjtGeom(geom.type[0])
        if kind != _MESH:
            added = body.add_geom(type=kind, size=geom.size, group=geom.group[0])
        elif collides[index]:
            hull = spec.add_mesh(name=f"hull_{index}", uservert=_hull(model, geom.dataid[0]))
            added = body.add_geom(type=_MESH, meshname=hull.name, group=HIDDEN_GROUP)
        else:
            continue
        added.pos = geom.pos
        added.quat = geom.quat
        added.contype = added.conaffinity = int(collides[index])
        _copy_appearance(spec, added, model, index)
        # Messages name the geoms that collide.
        if collides[index]:
            taken = [other.name for other in spec.geoms]
            added.name = unique_name(geom.name or f"{body.name}_{index}", taken)


def copy_visual_meshes(
    spec: mujoco.MjSpec, bodies: Bodies, mjcf: CompiledMjcf, bundle: Bundle
) -> None:
    """Add the robot's visual meshes to the spec, with file paths relative to a run folder."""
    model = mjcf.model
    spec.assets = {f"{ROBOT_FOLDER}/{name}": content for name, content in bundle.contents.items()}
    for index in _geoms_of(model, bodies):
        geom = model.geom(index)
        if geom.type[0] != _MESH or geom.group[0] >= HIDDEN_GROUP:
            continue
        mesh_id = model.geom_dataid[index]
        mesh = mjcf.spec.mesh(model.mesh(mesh_id).name)
        name = f"mesh_{index}"
        pose = pose_from_quat(geom.pos, geom.quat)
        if mesh.file:
            spec.add_mesh(
                name=name,
                file=f"{ROBOT_FOLDER}/{mesh.file}",
                content_type=mesh.content_type,
                scale=mesh.scale,
                refpos=mesh.refpos,
                refquat=mesh.refquat,
                inertia=mesh.inertia,
                smoothnormal=mesh.smoothnormal,
            )
            # The compiler centres a mesh and moves its geom to match, and is about to do so again.
            centring = pose_from_quat(model.mesh_pos[mesh_id], model.mesh_quat[mesh_id])
            pose = pose @ np.linalg.inv(centring)
        else:
            spec.add_mesh(name=name, uservert=_hull(model, mesh_id))
        added = bodies[geom.bodyid[0]].add_geom(
            type=_MESH, meshname=name, group=geom.group[0], contype=0, conaffinity=0
        )
        added.pos, added.quat = pos_and_quat(pose)
        _copy_appearance(spec, added, model, index)


def copy_exclusions(spec: mujoco.MjSpec, bodies: Bodies, model: mujoco.MjModel) -> None:
    """Exclude the contacts that the file turns off, and those of the base with the first link."""
    link = link_of_body(model)
    colliding = [index for index, body in bodies.items() if any(g.contype for g in body.geoms)]
    contype = model.body_contype
    affinity = model.body_conaffinity
    explicit_pairs = set(
        map(frozenset, model.geom_bodyid[np.c_[model.pair_geom1, model.pair_geom2]])
    )
    for a, b in itertools.combinations(colliding, 2):
        is_masked = not (contype[a] & affinity[b] or contype[b] & affinity[a])
        is_off = (is_masked or is_excluded(model, a, b)) and frozenset((a, b)) not in explicit_pairs
        # MuJoCo lets a body overlap its parent, unless the parent is fixed to the world.
        is_on_base = {link[a], link[b]} == {0, link[model.jnt_bodyid[0]]}
        if is_off or is_on_base:
            spec.add_exclude(bodyname1=bodies[a].name, bodyname2=bodies[b].name)


def _geoms_of(model: mujoco.MjModel, bodies: Bodies) -> list[int]:
    """Return the indices of these bodies' geoms, other than planes and height fields."""
    ground_types = [int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_HFIELD)]
    is_ground = np.isin(model.geom_type, ground_types)
    return np.flatnonzero(np.isin(model.geom_bodyid, list(bodies)) & ~is_ground).tolist()


def _colliding_geoms(model: mujoco.MjModel, bodies: Bodies) -> Bool[np.ndarray, " geoms"]:
    """Return which geoms collide, by their masks or in an explicit pair."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[model.pair_geom1] = True
    collides[model.pair_geom2] = True
    if collides[_geoms_of(model, bodies)].any():
        return collides
    # A file with collisions turned off still describes an arm that must not strike anything.
    return np.ones_like(collides)


@functools.lru_cache(maxsize=256)
def _hull(model: mujoco.MjModel, mesh: int) -> Float[np.ndarray, " vertices*3"]:
    """Return a mesh's vertices as a flat array in metres, from which MuJoCo builds a convex hull.

    A mesh with more than `MAX_HULL_VERTICES` vertices is reduced to its outermost ones.
    """
    vertices = mesh_vertices(model, mesh)
    if len(vertices) <= MAX_HULL_VERTICES:
        return vertices.ravel()
    # The directions form a Fibonacci lattice on a sphere, stretched to the mesh's proportions.
    height = np.linspace(-1, 1, MAX_HULL_VERTICES)
    angle = np.pi * (3 - 5**0.5) * np.arange(MAX_HULL_VERTICES)
    width = np.sqrt(1 - height**2)
    directions = np.column_stack([width * np.cos(angle), width * np.sin(angle), height])
    scaled = (vertices / (np.ptp(vertices, axis=0) + 1e-9)).T.copy()
    outermost = np.unique([np.argmax(direction @ scaled) for direction in directions])
    return vertices[outermost].ravel()


def _copy_appearance(
    spec: mujoco.MjSpec, target: mujoco.MjsGeom, model: mujoco.MjModel, geom: int
) -> None:
    """Give a geom of the spec the colour and material of the model's, without textures."""
    target.rgba = model.geom_rgba[geom]
    if model.geom_matid[geom] < 0:
        return
    material = model.material(model.geom_matid[geom])
    if spec.material(material.name) is None:
        spec.add_material(
            name=material.name,
            rgba=material.rgba,
            specular=material.specular[0],
            shininess=material.shininess[0],
        )
    target.material = material.name
