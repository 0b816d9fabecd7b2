"""Ray casting, as in `mj_ray`. MJX's own lacks cylinders, height fields and normals.

Each shape lists, in its own frame, the intersections of the ray's line with its surface. The hit is
the nearest intersection ahead of the ray's origin.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.math import Vector3

_Type = mjx.GeomType
# This is float32, since JAX would keep its float32 copy of a float64 constant.
_Z = np.array([0, 0, 1], np.float32)


class RayHit(NamedTuple):
    """The first place at which a ray meets a surface."""

    distance: Float[Array, "*batch"]
    """The distance along the ray in metres, or -1 if the ray meets nothing."""
    normal: Float[Array, "*batch 3"]
    """The outward unit normal, or zeros if the ray meets nothing."""


class _Crossings(NamedTuple):
    """Places at which a ray's line may cross a surface, ahead of its origin or behind."""

    distance: Float[Array, " n"]
    normal: Float[Array, "n 3"]
    """An outward normal of any length."""
    exists: Bool[Array, " n"]

    def only(self, kept: Bool[Array, " n"]) -> "_Crossings":
        """Return the crossings, of which only the `kept` ones still exist."""
        return self._replace(exists=self.exists & kept)


def cast_ray(
    model: mjx.Model,
    data: mjx.Data,
    origin: Vector3,
    direction: Vector3,
    visible: Bool[Array, " ngeom"],
) -> RayHit:
    """Return where a ray first meets a visible geom, with everything in the world's frame."""
    origins = jnp.einsum("gij,gi->gj", data.geom_xmat, origin - data.geom_xpos)
    directions = jnp.einsum("gij,i->gj", data.geom_xmat, direction)
    distances = jnp.full(model.ngeom, -1.0)
    normals = jnp.zeros((model.ngeom, 3))
    for geom_type in np.unique(model.geom_type):
        geoms = np.flatnonzero(model.geom_type == geom_type)
        if is_primitive(geom_type):
            hit_each = jax.vmap(functools.partial(hit_primitive, geom_type))
            hits = hit_each(model.geom_size[geoms], origins[geoms], directions[geoms])
        else:
            each = [_hit_asset(model, i, origins[i], directions[i]) for i in geoms.tolist()]
            hits = jax.tree.map(lambda *fields: jnp.stack(fields), *each)
        distances = distances.at[geoms].set(hits.distance)
        normals = normals.at[geoms].set(hits.normal)
    normals = jnp.einsum("gij,gj->gi", data.geom_xmat, normals)
    # This keeps the list from being empty in a model without geoms.
    miss = _Crossings(jnp.zeros(1), jnp.zeros((1, 3)), jnp.zeros(1, bool))
    return _nearest_hit([_Crossings(distances, normals, visible), miss])


def is_primitive(geom_type: int) -> bool:
    """Return whether a type of geom or site is defined by its size alone."""
    return geom_type in _PRIMITIVES


def hit_primitive(geom_type: int, size: Vector3, origin: Vector3, direction: Vector3) -> RayHit:
    """Return where a ray first meets a primitive shape, with everything in the shape's frame."""
    return _nearest_hit(_PRIMITIVES[geom_type](size, origin, direction))


def _nearest_hit(crossings: list[_Crossings]) -> RayHit:
    distance, normal, exists = map(jnp.concatenate, zip(*crossings, strict=True))
    ahead = exists & (distance >= 0)
    first = jnp.where(ahead, distance, jnp.inf).argmin()
    found = ahead[first]
    normal = jnp.where(found, normal[first], _Z)
    return RayHit(jnp.where(found, distance[first], -1), found * normal / jnp.linalg.norm(normal))


def _quadric(radii: Vector3, axes: np.ndarray, origin: Vector3, direction: Vector3) -> _Crossings:
    """Intersect a ray with an ellipsoid, or with an infinite cylinder if `axes` masks one axis."""
    start = axes * origin / radii
    heading = axes * direction / radii
    speed_squared = heading @ heading
    moving = speed_squared > mujoco.mjMINVAL
    speed_squared = jnp.where(moving, speed_squared, 1)
    to_closest = -(start @ heading) / speed_squared
    # Measuring from the line's closest point avoids float32 cancellation for a distant shape.
    closest = start + to_closest * heading
    half_chord_squared = (1 - closest @ closest) / speed_squared
    exists = moving & (half_chord_squared > 0)
    distance = to_closest + np.array([-1, 1]) * jnp.sqrt(jnp.where(exists, half_chord_squared, 1))
    normal = (start + distance[:, None] * heading) / radii
    return _Crossings(distance, normal, jnp.stack([exists] * 2))


def _endless_planes(
    normals: np.ndarray, offsets: Float[Array, " n"], origin: Vector3, direction: Vector3
) -> tuple[_Crossings, Float[Array, "n 3"]]:
    """Return the intersections of a ray with infinite planes, and the intersection points."""
    approach = normals @ direction
    exists = jnp.abs(approach) > mujoco.mjMINVAL
    distance = (offsets - normals @ origin) / jnp.where(exists, approach, 1)
    points = origin + distance[:, None] * direction
    return _Crossings(distance, jnp.asarray(normals), exists), points


def _plane(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    crossings, points = _endless_planes(_Z[None], jnp.zeros(1), origin, direction)
    within = ((size[:2] <= 0) | (jnp.abs(points[:, :2]) <= size[:2])).all(axis=1)
    return [crossings.only(within & (direction[2] < 0))]


def _sphere(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    return _ellipsoid(jnp.full(3, size[0]), origin, direction)


def _ellipsoid(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    return [_quadric(size, np.ones(3), origin, direction)]


def _barrel(size: Vector3, origin: Vector3, direction: Vector3) -> _Crossings:
    """Intersect a ray with the curved side of a cylinder or a capsule."""
    radius, half_length, _ = size
    crossings = _quadric(jnp.full(3, radius), 1 - _Z, origin, direction)
    return crossings.only(jnp.abs(origin[2] + crossings.distance * direction[2]) <= half_length)


def _capsule(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    _, half_length, _ = size
    parts = [_barrel(size, origin, direction)]
    for end in (1, -1):
        (ball,) = _sphere(size, origin - end * half_length * _Z, direction)
        parts.append(ball.only(end * ball.normal[:, 2] >= 0))
    return parts


def _cylinder(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    radius, half_length, _ = size
    caps, points = _endless_planes(np.stack([_Z, -_Z]), jnp.full(2, half_length), origin, direction)
    within = (points[:, :2] ** 2).sum(axis=1) <= radius**2
    return [_barrel(size, origin, direction), caps.only(within)]


def _box(size: Vector3, origin: Vector3, direction: Vector3) -> list[_Crossings]:
    normals = np.concatenate([np.eye(3), -np.eye(3)])
    faces, points = _endless_planes(normals, jnp.tile(size, 2), origin, direction)
    return [faces.only(((jnp.abs(points) <= size) | (normals != 0)).all(axis=1))]


_PRIMITIVES: dict[int, Callable[[Vector3, Vector3, Vector3], list[_Crossings]]] = {
    _Type.PLANE: _plane,
    _Type.SPHERE: _sphere,
    _Type.CAPSULE: _capsule,
    _Type.ELLIPSOID: _ellipsoid,
    _Type.CYLINDER: _cylinder,
    _Type.BOX: _box,
}


def _hit_asset(model: mjx.Model, geom: int, origin: Vector3, direction: Vector3) -> RayHit:
    """Return where a ray first meets a mesh or a height field, in the geom's frame."""
    asset = model.geom_dataid[geom]
    if model.geom_type[geom] != _Type.MESH:
        return _nearest_hit(_height_field(model, asset, origin, direction))
    faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
    corners = model.mesh_vert[model.mesh_vertadr[asset] + faces]
    return _nearest_hit([_triangles(jnp.asarray(corners, float), origin, direction)])


def _triangles(corners: Float[Array, "n 3 3"], origin: Vector3, direction: Vector3) -> _Crossings:
    """Intersect a ray with triangles whose vertices run anticlockwise, seen from outside."""
    edges = jnp.roll(corners, -1, axis=1) - corners
    normal = jnp.cross(edges[:, 0], edges[:, 1])
    approach = normal @ direction
    exists = approach != 0
    approach = jnp.where(exists, approach, 1)
    distance = ((corners[:, 0] - origin) * normal).sum(axis=1) / approach
    barycentric = jnp.cross(corners - origin, edges) @ direction / approach[:, None]
    # The slack keeps a ray from slipping between adjacent triangles by rounding.
    slack = 64 * jnp.finfo(barycentric.dtype).eps
    return _Crossings(distance, normal, exists & (barycentric >= -slack).all(axis=1))


def _height_field(
    model: mjx.Model, asset: int, origin: Vector3, direction: Vector3
) -> list[_Crossings]:
    """Intersect a ray with a height field: its surface, its side walls and the box of its base."""
    rows = model.hfield_nrow[asset]
    columns = model.hfield_ncol[asset]
    half_x, half_y, height, base = model.hfield_size[asset]
    elevation = model.hfield_data[model.hfield_adr[asset] :][: rows * columns]
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    top = jnp.stack([x, y, height * elevation.reshape(rows, columns)], axis=-1)
    rim = jnp.concatenate([top[0], top[1:, -1], top[-1, -2::-1], top[-2::-1, 0]])
    walls = jnp.stack([rim.at[:, 2].set(0), rim])
    corners = jnp.concatenate([_triangulated(top), _triangulated(walls)])
    below = _box(jnp.array([half_x, half_y, base / 2]), origin + base / 2 * _Z, direction)
    return [_triangles(corners, origin, direction), *below]


def _triangulated(grid: Float[Array, "rows columns 3"]) -> Float[Array, "n 3 3"]:
    """Split each cell of a grid of points into two triangles, along MuJoCo's diagonal."""
    start = grid[:-1, :-1]
    opposite = grid[1:, 1:]
    halves = [(start, grid[:-1, 1:], opposite), (start, opposite, grid[1:, :-1])]
    return jnp.concatenate([jnp.stack(half, axis=2).reshape(-1, 3, 3) for half in halves])
