"""Cages, and the mean value coordinates by which a cage deforms what is inside it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

_EDGE_ON = 1e-9
"""The triple product of the unit rays to a triangle's corners, below which it counts as edge-on."""

_CHUNK = 200_000
"""Number of pairs of a point and a triangle that are handled at once, which bounds the memory."""


class Cage(NamedTuple):
    """A closed surface around a part. A design deforms the part by moving the cage's vertices."""

    vertices: Float[Array | np.ndarray, "vertices 3"]
    """The positions of the vertices, in metres."""
    triangles: Int[np.ndarray, "triangles 3"]
    """The indices of each triangle's vertices, anticlockwise from outside."""


def lattice_cage(points: Float[ArrayLike, "x y z 3"]) -> Cage:
    """Return the surface of a lattice as a cage, for free-form deformation.

    Each quad is split into four triangles at its centre, which favours neither diagonal.

    Args:
        points: The positions of the lattice's points, in metres.
    """
    points = jnp.asarray(points)
    index = np.arange(points.size // 3).reshape(points.shape[:3])
    sides = []
    for axis in range(3):
        sheets = index.transpose(np.roll([0, 1, 2], -axis))
        for sheet in (sheets[0].T, sheets[-1]):
            ring = [sheet[:-1, :-1], sheet[1:, :-1], sheet[1:, 1:], sheet[:-1, 1:]]
            sides.append(np.stack(ring, -1).reshape(-1, 4))
    quads = np.concatenate(sides)
    corners = points.reshape(-1, 3)
    centers = np.repeat(index.size + np.arange(len(quads)), 4)
    triangles = np.c_[quads.ravel(), np.roll(quads, -1, 1).ravel(), centers]
    return Cage(jnp.concatenate([corners, corners[quads].mean(1)]), triangles)


def box_cages(
    lengths: Sequence[ArrayLike],
    widths: Sequence[ArrayLike],
    heights: Sequence[ArrayLike],
    start: ArrayLike | Sequence[ArrayLike] = (0, 0, 0),
    heading: float = 0.0,
) -> list[Cage]:
    """Return six-sided cages in a row along x.

    Neighbouring cages share an end face. The mean value coordinates of a point on that face depend
    only on the face's own vertices, so neighbouring parts stay joined.

    Args:
        lengths: The length of each cage, in metres.
        widths: The width of each end in metres. There is one more end than there are cages.
        heights: The height of each end, in metres.
        start: The centre of the first end, in metres.
        heading: The yaw of the row about z, in radians.
    """
    along = jnp.append(0, jnp.cumsum(jnp.array(lengths)))
    halves = jnp.array([-0.5, 0.5])
    across = jnp.outer(jnp.array(widths), halves)
    up = jnp.outer(jnp.array(heights), halves)
    x, y, z = jnp.broadcast_arrays(along[:, None, None], across[:, :, None], up[:, None, :])
    cosine = np.cos(heading)
    sine = np.sin(heading)
    ends = jnp.stack([cosine * x - sine * y, sine * x + cosine * y, z], -1) + jnp.array(start)
    return [lattice_cage(jnp.stack(pair)) for pair in itertools.pairwise(ends)]


def coordinates(
    cage: Cage, points: Float[np.ndarray, "points 3"]
) -> Float[np.ndarray, "points vertices"]:
    """Return the mean value coordinates of points in a cage.

    The method is that of Floater, Kós and Reimers (2005), and of Ju, Schaefer and Warren (2005).

    Args:
        cage: The cage before it is moved.
        points: Positions in metres.

    Returns:
        A matrix whose product with the cage's vertices gives the points, and whose product with
        a moved cage's vertices gives the deformed points.
    """
    chunks = np.array_split(points, 1 + len(points) * len(cage.triangles) // _CHUNK)
    vertices = np.asarray(cage.vertices, float)
    weights = np.concatenate([_vertex_weights(vertices, cage.triangles, chunk) for chunk in chunks])
    return weights / weights.sum(1, keepdims=True)


def least_volume_ratio(
    cage: Cage, points: Float[np.ndarray, "points 3"], moved: Float[np.ndarray, "cages vertices 3"]
) -> Float[np.ndarray, " cages"]:
    """Return each moved cage's smallest Jacobian determinant of the deformation, over the points.

    A negative ratio means that the cage turns the space around some point inside out.
    """
    step = 1e-4 * np.ptp(np.asarray(cage.vertices, float), axis=0).max()
    here = coordinates(cage, points)
    changes = np.stack([coordinates(cage, points + step * axis) - here for axis in np.eye(3)], 1)
    return np.linalg.det(changes / step @ moved[:, None]).min(1)


def intersects_itself(
    cage: Cage, moved: Float[np.ndarray, "cages vertices 3"]
) -> Bool[np.ndarray, " cages"]:
    """Return whether each moved cage intersects itself.

    A surface that does not intersect itself winds exactly once around the point just behind each of
    its triangles.
    """

    def check(vertices: Array) -> Array:
        corners = vertices[cage.triangles]
        normals = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        steps = 0.01 * normals / jnp.sqrt(jnp.linalg.norm(normals, axis=1, keepdims=True))
        rays = corners - (corners.mean(1) - steps)[:, None, None]
        a, b, c = jnp.unstack(rays / jnp.linalg.norm(rays, axis=-1, keepdims=True), axis=2)
        # This is half of each triangle's solid angle (Van Oosterom and Strackee, 1983).
        halves = jnp.arctan2((a * jnp.cross(b, c)).sum(-1), 1 + (a * b + b * c + c * a).sum(-1))
        winding_numbers = halves.sum(1) / (2 * jnp.pi)
        return ~(abs(winding_numbers - 1) < 0.5).all()

    return np.asarray(jax.lax.map(check, moved))


def _vertex_weights(vertices: np.ndarray, triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the mean value weight of each vertex at each point, before normalisation."""
    rays = vertices - points[:, None]
    distance = np.linalg.norm(rays, axis=-1)
    on_vertex = distance < _EDGE_ON * np.ptp(vertices, axis=0).max()
    distance[on_vertex] = 1

    # Each triangle is projected on the unit sphere around the point. Side i is opposite corner i.
    corner = (rays / distance[..., None])[:, triangles]
    corner_distance = distance[:, triangles]
    after = np.roll(corner, -1, 2)
    before = np.roll(corner, 1, 2)
    normal = np.cross(after, before)
    sine = np.linalg.norm(normal, axis=-1)
    volume = (normal * corner).sum(-1)
    angle = np.arctan2(sine, (after * before).sum(-1))
    mean = (normal * (angle / np.maximum(sine, _EDGE_ON))[..., None]).sum(2, keepdims=True) / 2
    edge_on = abs(volume) < _EDGE_ON
    by_corner = (normal * mean).sum(-1) / np.where(edge_on, 1, volume) / corner_distance
    by_corner = np.where(edge_on, 0, by_corner)

    # On the cage itself, the coordinates are the barycentric ones.
    in_triangle = edge_on & (angle.sum(-1, keepdims=True) > 2 * np.pi - 1e-7)
    barycentric = in_triangle * sine / corner_distance
    by_corner = np.where(in_triangle.any((1, 2), keepdims=True), barycentric, by_corner)
    weights = by_corner.reshape(len(points), -1) @ np.eye(len(vertices))[triangles.ravel()]
    return np.where(on_vertex.any(1, keepdims=True), on_vertex, weights)
