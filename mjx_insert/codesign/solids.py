"""The scene's plain geoms, as signed distance fields."""

from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
import trimesh
from jaxtyping import Array, Bool, Float
from trimesh import Trimesh

_Geom = mujoco.mjtGeom
KINDS = {
    int(getattr(_Geom, f"mjGEOM_{name.upper()}")): name
    for name in ("plane", "box", "cylinder", "sphere", "capsule")
}
_SLAB = np.array([100, 100, 1.0])  # m: a plane is the top of a box with these half sizes
# At a sharp edge a point would balance, and gradients would explode.
ROUNDING = 0.003  # m
_TOUCHING = 1e-7  # m, below which a distance has no direction


class Solid(NamedTuple):
    """A box or an upright cylinder in its own frame, grown by a radius. Any axes may lead."""

    half: Float[np.ndarray, "*batch 3"]
    radius: Float[np.ndarray, "*batch"]
    round: Bool[np.ndarray, "*batch"]
    center: Float[np.ndarray, "*batch 3"]


def solid_of(geom: mujoco._structs._MjModelGeomViews) -> Solid:
    """The field of one of `KINDS`."""
    (radius, length, _), origin = geom.size, np.zeros(3)
    fields = {
        "plane": (_SLAB, 0.0, False, _SLAB * [0, 0, -1]),
        "box": (geom.size, 0.0, False, origin),
        "cylinder": ([radius, 1.0, length], 0.0, True, origin),
        "sphere": (origin, radius, False, origin),
        "capsule": ([0, 0, length], radius, False, origin),
    }
    return Solid(*map(np.array, fields[KINDS[int(geom.type[0])]]))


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


def depth(solid: Solid, x: Array, y: Array, z: Array) -> Array:
    """How far points are inside. Their coordinates come apart, which XLA vectorises."""
    first, second, third = _beyond(solid, x, y, z)
    most = jnp.maximum(jnp.maximum(first, second), third)
    squared = sum(jnp.maximum(each, 0) ** 2 for each in (first, second, third))
    outside = jnp.sqrt(jnp.maximum(squared, _TOUCHING**2))
    return solid.radius - jnp.where(most > _TOUCHING, outside, most)


def way_out(solid: Solid, points: Float[Array, "points 3"]) -> Float[Array, "points 3"]:
    """The field's unit normal, which turns gradually round an edge."""
    beyond = jnp.stack(_beyond(solid, *points.T), -1) + jnp.minimum(ROUNDING, solid.half / 2)
    most = beyond.max(-1, keepdims=True)
    share = jnp.where(most > _TOUCHING, jnp.maximum(beyond, 0) / _TOUCHING, beyond == most)
    offset = points - solid.center
    radial = offset[:, :2] / _radius(*offset.T[:2])[:, None] * share[:, :1]
    flat = jnp.where(offset < 0, -share, share)
    normal = jnp.where(solid.round[:, None], jnp.c_[radial, flat[:, 2]], flat)
    return normal / jnp.sqrt((normal**2).sum(-1, keepdims=True) + 1e-12)


def _beyond(solid: Solid, x: Array, y: Array, z: Array) -> tuple[Array, Array, Array]:
    """How far outside each pair of faces. A cylinder's first is its side, and it has no second."""
    x, y, z = (each - solid.center[..., axis] for axis, each in enumerate((x, y, z)))
    spans = jnp.where(solid.round, _radius(x, y), abs(x)), jnp.where(solid.round, 0, abs(y)), abs(z)
    first, second, third = (each - solid.half[..., axis] for axis, each in enumerate(spans))
    return first, second, third


def _radius(x: Array, y: Array) -> Array:
    return jnp.sqrt(x**2 + y**2 + _TOUCHING**2)
