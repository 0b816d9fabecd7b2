"""Cages, and the mean value coordinates by which one deforms what is inside it."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

_FLAT = 1e-9  # a triangle that spans less volume than this, from a point, is seen edge-on
_CHUNK = 200_000  # pairs of a point and a triangle at once, which bounds the memory


class Cage(NamedTuple):
    """A closed surface around a part, in metres. A design moves its vertices."""

    vertices: Float[Any, "vertices 3"]
    triangles: Int[np.ndarray, "triangles 3"]


def lattice_cage(points: Float[ArrayLike, "x y z 3"]) -> Cage:
    """The surface of a lattice. Each quad is fanned from its centre, which favours no diagonal."""
    points = jnp.asarray(points)
    index = np.arange(points.size // 3).reshape(points.shape[:3])
    faces = []
    for axis in range(3):
        sheets = index.transpose(np.roll([0, 1, 2], -axis))
        for sheet in (sheets[0].T, sheets[-1]):
            ring = sheet[:-1, :-1], sheet[1:, :-1], sheet[1:, 1:], sheet[:-1, 1:]
            faces.append(np.stack(ring, -1).reshape(-1, 4))
    quads, corners = np.concatenate(faces), points.reshape(-1, 3)
    centers = np.repeat(index.size + np.arange(len(quads)), 4)
    triangles = np.c_[quads.ravel(), np.roll(quads, -1, 1).ravel(), centers]
    return Cage(jnp.concatenate([corners, corners[quads].mean(1)]), triangles)


def box_cages(
    lengths: Sequence[ArrayLike],
    widths: Sequence[ArrayLike],
    heights: Sequence[ArrayLike],
    start: ArrayLike | Sequence[Any] = (0, 0, 0),
    heading: float = 0.0,
) -> list[Cage]:
    """Six-sided cages in a row, from `start` along x, turned about z by `heading` radians.

    There is one more width and height than there are lengths: those of each end. Neighbours share
    an end, on which mean value coordinates depend on nothing else, so their parts stay joined.
    """
    along = jnp.append(0, jnp.cumsum(jnp.array(lengths)))
    sides = jnp.array([-0.5, 0.5])
    across, up = jnp.outer(jnp.array(widths), sides), jnp.outer(jnp.array(heights), sides)
    x, y, z = jnp.broadcast_arrays(along[:, None, None], across[:, :, None], up[:, None, :])
    cosine, sine = np.cos(heading), np.sin(heading)
    ends = jnp.stack([cosine * x - sine * y, sine * x + cosine * y, z], -1) + jnp.array(start)
    return [lattice_cage(jnp.stack(pair)) for pair in itertools.pairwise(ends)]


def coordinates(
    cage: Cage, points: Float[np.ndarray, "points 3"]
) -> Float[np.ndarray, "points vertices"]:
    """Mean value coordinates (Floater, Kós and Reimers, 2005; Ju, Schaefer and Warren, 2005).

    Times the cage's vertices they give the points, and times a moved cage's, the deformed points.
    """
    chunks = np.array_split(points, 1 + len(points) * len(cage.triangles) // _CHUNK)
    vertices = np.asarray(cage.vertices, float)
    weights = np.concatenate([_weights(vertices, cage.triangles, chunk) for chunk in chunks])
    return weights / weights.sum(1, keepdims=True)


def least_volume_ratio(
    cage: Cage, points: Float[np.ndarray, "points 3"], moved: Float[np.ndarray, "cages vertices 3"]
) -> Float[np.ndarray, " cages"]:
    """How far each moved cage shrinks the space around any point. Below zero, it inverts it."""
    step = 1e-4 * np.ptp(np.asarray(cage.vertices, float), axis=0).max()
    here = coordinates(cage, points)
    changes = np.stack([coordinates(cage, points + step * axis) - here for axis in np.eye(3)], 1)
    return np.linalg.det(changes / step @ moved[:, None]).min(1)


def crosses_itself(
    cage: Cage, moved: Float[np.ndarray, "cages vertices 3"]
) -> Bool[np.ndarray, " cages"]:
    """A sound surface winds exactly once around the point just behind each of its triangles."""

    def check(vertices: Array) -> Array:
        corners = vertices[cage.triangles]
        normals = jnp.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        steps = 0.01 * normals / jnp.sqrt(jnp.linalg.norm(normals, axis=1, keepdims=True))
        rays = corners - (corners.mean(1) - steps)[:, None, None]
        a, b, c = jnp.unstack(rays / jnp.linalg.norm(rays, axis=-1, keepdims=True), axis=2)
        # Half of each triangle's solid angle (Van Oosterom and Strackee, 1983).
        halves = jnp.arctan2((a * jnp.cross(b, c)).sum(-1), 1 + (a * b + b * c + c * a).sum(-1))
        return ~(abs(halves.sum(1) / (2 * jnp.pi) - 1) < 0.5).all()

    return np.asarray(jax.lax.map(check, moved))


def _weights(vertices: np.ndarray, triangles: np.ndarray, points: np.ndarray) -> np.ndarray:
    rays = vertices - points[:, None]
    distance = np.linalg.norm(rays, axis=-1)
    on_vertex = distance < _FLAT * np.ptp(vertices, axis=0).max()
    distance[on_vertex] = 1
    # Each triangle, projected on the unit sphere around the point. Side i is opposite corner i.
    corner, reach = (rays / distance[..., None])[:, triangles], distance[:, triangles]
    after, before = np.roll(corner, -1, 2), np.roll(corner, 1, 2)
    normal = np.cross(after, before)
    sine, volume = np.linalg.norm(normal, axis=-1), (normal * corner).sum(-1)
    angle = np.arctan2(sine, (after * before).sum(-1))
    mean = (normal * (angle / np.maximum(sine, _FLAT))[..., None]).sum(2, keepdims=True) / 2
    edge_on = abs(volume) < _FLAT
    shares = np.where(edge_on, 0, (normal * mean).sum(-1) / np.where(edge_on, 1, volume) / reach)
    # On the cage itself, the coordinates are the barycentric ones.
    within = edge_on & (angle.sum(-1, keepdims=True) > 2 * np.pi - 1e-7)
    shares = np.where(within.any((1, 2), keepdims=True), within * sine / reach, shares)
    weights = shares.reshape(len(points), -1) @ np.eye(len(vertices))[triangles.ravel()]
    return np.where(on_vertex.any(1, keepdims=True), on_vertex, weights)
