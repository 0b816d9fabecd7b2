"""Where a ray meets a shape, as `mj_ray` finds it. MJX has no cylinders, height fields or normals.

Everything is in the shape's own frame. Each shape lists the places at which the ray's line crosses
its surface, and the nearest one ahead is the hit.
"""

from collections.abc import Callable

import jax.numpy as jnp
import mujoco
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.colliders import Vector

Crossings = tuple[Float[Array, " n"], Float[Array, "n 3"], Bool[Array, " n"]]
"""The distance along the ray, an outward normal of any length, and whether the crossing exists."""

_Geom = mjx.GeomType
_Z = np.array([0, 0, 1], np.float32)  # JAX would remember a float64 constant as float32


def nearest_hit(*crossings: Crossings) -> tuple[Float[Array, ""], Vector]:
    """Return the distance and the unit normal of the first crossing, or -1 and zeros for none."""
    distance, normal, exists = map(jnp.concatenate, zip(*crossings, strict=True))
    ahead = exists & (distance >= 0)
    first = jnp.where(ahead, distance, jnp.inf).argmin()
    normal = jnp.where(ahead[first], normal[first], _Z)
    return jnp.where(ahead[first], distance[first], -1), ahead[first] * normal / jnp.linalg.norm(
        normal
    )


def _round(radii: Vector, axes: np.ndarray, origin: Vector, direction: Vector) -> Crossings:
    """Cross an ellipsoid, or an endless cylinder if the mask `axes` leaves one axis out."""
    start = axes * origin / radii
    heading = axes * direction / radii
    speed = heading @ heading
    moving = speed > mujoco.mjMINVAL
    speed = jnp.where(moving, speed, 1)
    middle = -(start @ heading) / speed
    # From the line's nearest point, a far shape keeps its digits in float32.
    closest = start + middle * heading
    square = (1 - closest @ closest) / speed
    exists = moving & (square > 0)
    distance = middle + np.array([-1, 1]) * jnp.sqrt(jnp.where(exists, square, 1))
    return distance, (start + distance[:, None] * heading) / radii, jnp.stack([exists] * 2)


def _flat(
    normals: np.ndarray, offsets: Float[Array, " n"], origin: Vector, direction: Vector
) -> tuple[Crossings, Float[Array, "n 3"]]:
    """Cross endless planes, and return the points too."""
    approach = normals @ direction
    exists = jnp.abs(approach) > mujoco.mjMINVAL
    distance = (offsets - normals @ origin) / jnp.where(exists, approach, 1)
    return (distance, jnp.asarray(normals), exists), origin + distance[:, None] * direction


def _only(crossings: Crossings, kept: Bool[Array, " n"]) -> Crossings:
    return crossings[0], crossings[1], crossings[2] & kept


def _plane(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    found, points = _flat(_Z[None], jnp.zeros(1), origin, direction)
    within = ((size[:2] <= 0) | (jnp.abs(points[:, :2]) <= size[:2])).all(axis=1)
    return [_only(found, within & (direction[2] < 0))]


def _sphere(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    return _ellipsoid(jnp.full(3, size[0]), origin, direction)


def _ellipsoid(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    return [_round(size, np.ones(3), origin, direction)]


def _barrel(size: Vector, origin: Vector, direction: Vector) -> Crossings:
    found = _round(jnp.full(3, size[0]), 1 - _Z, origin, direction)
    return _only(found, jnp.abs(origin[2] + found[0] * direction[2]) <= size[1])


def _capsule(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    parts = [_barrel(size, origin, direction)]
    for end in (1, -1):
        (ball,) = _sphere(size, origin - end * size[1] * _Z, direction)
        parts.append(_only(ball, end * ball[1][:, 2] >= 0))
    return parts


def _cylinder(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    caps, points = _flat(np.stack([_Z, -_Z]), jnp.full(2, size[1]), origin, direction)
    within = (points[:, :2] ** 2).sum(axis=1) <= size[0] ** 2
    return [_barrel(size, origin, direction), _only(caps, within)]


def _box(size: Vector, origin: Vector, direction: Vector) -> list[Crossings]:
    normals = np.concatenate([np.eye(3), -np.eye(3)])
    faces, points = _flat(normals, jnp.tile(size, 2), origin, direction)
    return [_only(faces, ((jnp.abs(points) <= size) | (normals != 0)).all(axis=1))]


PRIMITIVES: dict[int, Callable[[Vector, Vector, Vector], list[Crossings]]] = {
    _Geom.PLANE: _plane,
    _Geom.SPHERE: _sphere,
    _Geom.CAPSULE: _capsule,
    _Geom.ELLIPSOID: _ellipsoid,
    _Geom.CYLINDER: _cylinder,
    _Geom.BOX: _box,
}
"""For each shape that its size defines, the crossings from that size, an origin and a direction."""


def cross_geom(model: mjx.Model, geom: int, origin: Vector, direction: Vector) -> list[Crossings]:
    """Return the crossings of a ray with a mesh or a height field."""
    asset = model.geom_dataid[geom]
    if model.geom_type[geom] == _Geom.MESH:
        faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
        corners = model.mesh_vert[model.mesh_vertadr[asset] + faces]
        return [_triangles(jnp.asarray(corners, float), origin, direction)]
    return _height_field(model, asset, origin, direction)


def _triangles(corners: Float[Array, "n 3 3"], origin: Vector, direction: Vector) -> Crossings:
    """Cross triangles whose corners run anticlockwise, seen from outside."""
    edges = jnp.roll(corners, -1, axis=1) - corners
    normal = jnp.cross(edges[:, 0], edges[:, 1])
    approach = normal @ direction
    exists = approach != 0
    distance = ((corners[:, 0] - origin) * normal).sum(axis=1) / jnp.where(exists, approach, 1)
    # Each edge's side, scaled to a barycentric weight. The slack closes the seams of a mesh.
    sides = jnp.cross(corners - origin, edges) @ direction / jnp.where(exists, approach, 1)[:, None]
    slack = 64 * jnp.finfo(sides.dtype).eps
    return distance, normal, exists & (sides >= -slack).all(axis=1)


def _height_field(
    model: mjx.Model, asset: int, origin: Vector, direction: Vector
) -> list[Crossings]:
    """Cross the terrain, the walls that carry its edges, and the box that is its base."""
    rows = model.hfield_nrow[asset]
    columns = model.hfield_ncol[asset]
    half_x, half_y, height, base = model.hfield_size[asset]
    elevation = model.hfield_data[model.hfield_adr[asset] :][: rows * columns]
    x, y = np.meshgrid(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows))
    top = jnp.stack([x, y, height * elevation.reshape(rows, columns)], axis=-1)
    rim = jnp.concatenate([top[0], top[1:, -1], top[-1, -2::-1], top[-2::-1, 0]])
    walls = jnp.stack([rim.at[:, 2].set(0), rim])
    corners = jnp.concatenate([_tiled(top), _tiled(walls)])
    below = _box(jnp.array([half_x, half_y, base / 2]), origin + base / 2 * _Z, direction)
    return [_triangles(corners, origin, direction), *below]


def _tiled(grid: Float[Array, "rows columns 3"]) -> Float[Array, "n 3 3"]:
    """Split each cell of a grid of points into two triangles, along MuJoCo's diagonal."""
    start = grid[:-1, :-1]
    opposite = grid[1:, 1:]
    halves = [(start, grid[:-1, 1:], opposite), (start, opposite, grid[1:, :-1])]
    return jnp.concatenate([jnp.stack(half, axis=2).reshape(-1, 3, 3) for half in halves])
