"""The kinds of plain geom that a scene may have, and their meshes."""

import mujoco
import trimesh
from trimesh import Trimesh

KINDS = {
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name.upper()}")): name
    for name in ("plane", "box", "cylinder", "sphere", "capsule")
}


def mesh_of(geom: mujoco._structs._MjModelGeomViews) -> Trimesh:
    """The surface of a geom that is not a plane, in its own frame."""
    radius, length, _ = geom.size
    match KINDS[int(geom.type[0])]:
        case "box":
            return trimesh.creation.box(2 * geom.size)
        case "cylinder":
            return trimesh.creation.cylinder(radius, 2 * length, sections=64)
        case "sphere":
            return trimesh.creation.icosphere(3, radius)
    return trimesh.creation.capsule(2 * length, radius)
