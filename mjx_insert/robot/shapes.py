"""Carries the shapes of a robot file over to the bodies of a new spec."""

import functools
import re
from collections.abc import Iterable
from typing import Any

import mujoco
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.robot.poses import from_pose, to_pose
from mjx_insert.robot.rebuild import Bodies
from mjx_insert.storage.sources import ROBOT_FOLDER, Bundle

HIDDEN = 3  # the first group of geoms that a viewer does not draw
MAX_HULL_VERTICES = 600

_TYPES = mujoco.mjtGeom
_SCENE_NAMES = re.compile(r"gripper|bottle|belt|ground|(socket|obstacle).*")


def free_name(name: str, others: Iterable[str]) -> str:
    """A name from a robot file, changed if the scene uses it or it is among the `others`."""
    taken = set(others)
    while name in taken or _SCENE_NAMES.fullmatch(name):
        name = f"robot_{name}"
    return name


def mesh_vertices(model: mujoco.MjModel, mesh: int) -> Float[np.ndarray, "vertices 3"]:
    """In the frame of a compiled geom that has this mesh."""
    return model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)


def add_shapes(spec: mujoco.MjSpec, bodies: Bodies, model: mujoco.MjModel) -> None:
    """Adds the primitives, and of each mesh that collides the convex hull, which is what does."""
    solid = _solid(model, list(bodies))
    for index in _geoms_of(model, list(bodies)):
        geom, body = model.geom(index), bodies[model.geom_bodyid[index]]
        shape = {"type": _TYPES(geom.type[0]), "size": geom.size, "group": geom.group[0]}
        if geom.type[0] == _TYPES.mjGEOM_MESH:
            if not solid[index]:
                continue
            hull = spec.add_mesh(name=f"hull_{index}", uservert=_hull(model, geom.dataid[0]))
            shape = {"type": _TYPES.mjGEOM_MESH, "meshname": hull.name, "group": HIDDEN}
        name = free_name(geom.name or f"{body.name}_{index}", (each.name for each in spec.geoms))
        added = body.add_geom(pos=geom.pos, quat=geom.quat, **shape, **_surface(spec, model, index))
        added.contype = added.conaffinity = int(solid[index])
        added.name = name if solid[index] else ""  # messages name what collides


def add_visual_meshes(
    spec: mujoco.MjSpec,
    bodies: Bodies,
    source: mujoco.MjSpec,
    model: mujoco.MjModel,
    bundle: Bundle,
) -> None:
    """Adds the meshes that a viewer draws. They refer to their files as a run folder has them."""
    spec.assets = {f"{ROBOT_FOLDER}/{name}": content for name, content in bundle.contents.items()}
    for index in _geoms_of(model, list(bodies)):
        geom, number = model.geom(index), model.geom_dataid[index]
        if geom.type[0] != _TYPES.mjGEOM_MESH or geom.group[0] >= HIDDEN:
            continue
        mesh = source.mesh(model.mesh(number).name)
        name, pose = f"mesh_{index}", to_pose(geom.pos, geom.quat)
        if mesh.file:
            same = ("content_type", "scale", "refpos", "refquat", "inertia", "smoothnormal")
            settings = {key: getattr(mesh, key) for key in same}
            spec.add_mesh(name=name, file=f"{ROBOT_FOLDER}/{mesh.file}", **settings)
            # The compiler centres a mesh and moves its geom to match, and is about to do so again.
            pose = pose @ np.linalg.inv(to_pose(model.mesh_pos[number], model.mesh_quat[number]))
        else:
            spec.add_mesh(name=name, uservert=_hull(model, number))
        shape = {"type": _TYPES.mjGEOM_MESH, "meshname": name, "group": geom.group[0]}
        added = bodies[geom.bodyid[0]].add_geom(**shape, **_surface(spec, model, index))
        (added.pos, added.quat), added.contype, added.conaffinity = from_pose(pose), 0, 0


def _geoms_of(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    scenery = np.isin(model.geom_type, [int(_TYPES.mjGEOM_PLANE), int(_TYPES.mjGEOM_HFIELD)])
    return np.flatnonzero(np.isin(model.geom_bodyid, bodies) & ~scenery).tolist()


def _solid(model: mujoco.MjModel, bodies: list[int]) -> Bool[np.ndarray, " geoms"]:
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.r_[model.pair_geom1, model.pair_geom2]] = True
    # A file with collisions turned off still describes an arm that must not strike anything.
    return solid if solid[_geoms_of(model, bodies)].any() else np.ones_like(solid)


@functools.lru_cache(maxsize=256)
def _hull(model: mujoco.MjModel, mesh: int) -> Float[np.ndarray, " vertices*3"]:
    """A mesh's vertices. Of a fine mesh, which would compile for seconds, only the outermost."""
    vertices = mesh_vertices(model, mesh)
    if len(vertices) <= MAX_HULL_VERTICES:
        return vertices.ravel()
    # Directions spread evenly over a sphere, which is then stretched to the mesh's proportions.
    height = np.linspace(-1, 1, MAX_HULL_VERTICES)
    angle, width = np.pi * (3 - 5**0.5) * np.arange(len(height)), np.sqrt(1 - height**2)
    directions = np.column_stack([width * np.cos(angle), width * np.sin(angle), height])
    scaled = (vertices / (np.ptp(vertices, axis=0) + 1e-9)).T.copy()
    return vertices[np.unique([np.argmax(direction @ scaled) for direction in directions])].ravel()


def _surface(spec: mujoco.MjSpec, model: mujoco.MjModel, geom: int) -> dict[str, Any]:
    """A geom's colour and material, without textures."""
    if (index := model.geom_matid[geom]) < 0:
        return {"rgba": model.geom_rgba[geom]}
    material = model.material(index)
    if spec.material(material.name) is None:
        shine = {"specular": material.specular[0], "shininess": material.shininess[0]}
        spec.add_material(name=material.name, rgba=material.rgba, **shine)
    return {"rgba": model.geom_rgba[geom], "material": material.name}
