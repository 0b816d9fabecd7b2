"""Signed distances to simple shapes, with finite gradients everywhere, for NumPy and JAX arrays.

These distances are smoothed, for losses and explicit contact laws. The exact contacts that must
equal C MuJoCo's are in `physics.common.colliders`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.geometry.kinematics import array_namespace

if TYPE_CHECKING:
    import jax

ROUNDING = 0.003
"""The distance from an edge, in metres, over which the normal blends between adjacent faces.

Sharp edges would make gradients explode.
"""

_PLANE_HALF_SIZE = np.array([100, 100, 1.0])
"""The half sizes, in metres, of the box whose top stands for a plane."""

_TOUCHING = 1e-7
"""The distance, in metres, below which a separation has no direction."""


class Solid[A: (np.ndarray, jax.Array)](NamedTuple):
    """A box or an upright cylinder (the core), inflated by a radius. Lengths are in metres.

    A sphere and a capsule are inflated boxes of zero width. `center` is in the solid's frame, to
    whose axes the core is aligned. Points that are passed with a solid must be in that frame too.
    """

    half_size: Float[A, "*batch 3"]
    radius: Float[A, "*batch"]
    is_cylinder: Bool[A, "*batch"]
    center: Float[A, "*batch 3"]


def make_solid(
    kind: str,
    size: Sequence[float] | np.ndarray,
    center: Sequence[float] | np.ndarray = (0.0, 0.0, 0.0),
) -> Solid:
    """Return the solid of a MuJoCo geom.

    Args:
        kind: "plane", "box", "cylinder", "sphere" or "capsule".
        size: The three numbers of the geom's `size`, in metres.
        center: The position of the geom in the solid's frame, in metres.
    """
    radius, half_length, _ = size
    half_sizes = {
        "plane": _PLANE_HALF_SIZE,
        "box": size,
        "cylinder": [radius, 1.0, half_length],
        "sphere": np.zeros(3),
        "capsule": [0, 0, half_length],
    }
    if kind == "plane":
        center = center + _PLANE_HALF_SIZE * [0, 0, -1]
    return Solid(
        half_size=np.array(half_sizes[kind]),
        radius=np.array(radius if kind in ("sphere", "capsule") else 0.0),
        is_cylinder=np.array(kind == "cylinder"),
        center=np.array(center),
    )


def smooth_norm[A: (np.ndarray, jax.Array)](
    vector: Float[A, "*batch n"], knee: float = 1e-7
) -> Float[A, "*batch"]:
    """Return the length of a vector, rounded off below `knee` so that it has a gradient at zero."""
    return array_namespace(vector).sqrt((vector**2).sum(-1) + knee**2) - knee


def pairwise_min[A: (np.ndarray, jax.Array)](values: Float[A, "*batch n"]) -> Float[A, "*batch"]:
    """Return the minimum along the last axis, as a chain of two-argument minimums.

    JAX's derivative of `min` divides by the count of values that equal the result. XLA may compute
    the values twice and round them differently, which makes that count zero and the gradient NaN.
    """
    xp = array_namespace(values)
    return functools.reduce(xp.minimum, xp.unstack(values, axis=-1))


def box_distance[A: (np.ndarray, jax.Array)](
    point: Float[A, "*batch n"],
    low: float | np.ndarray | jax.Array,
    high: float | np.ndarray | jax.Array,
) -> Float[A, "*batch"]:
    """Return the signed distance to an axis-aligned box of any dimension, negative inside."""
    gaps = array_namespace(point).maximum(low - point, point - high)
    return _distance_from_gaps([gaps[..., axis] for axis in range(gaps.shape[-1])])


def signed_distance[A: (np.ndarray, jax.Array)](solid: Solid, x: A, y: A, z: A) -> A:
    """Return the distance of points from a solid in metres, negative inside.

    The coordinates are separate arrays, which XLA vectorises better.
    """
    return _distance_from_gaps(_face_gaps(solid, x, y, z)) - solid.radius


def separation[A: (np.ndarray, jax.Array)](
    solid: Solid, points: Float[A, "points 3"]
) -> Float[A, "points 3"]:
    """Return the vector from the nearest point of one solid to each point, or zero inside it."""
    xp = array_namespace(points)
    gaps = xp.stack(_face_gaps(solid, *points.T), -1)
    from_core = _weighted_normals(solid, points, xp.maximum(gaps, 0))
    if not solid.radius:
        return from_core
    outside_fraction = 1 - solid.radius / xp.maximum(smooth_norm(from_core), solid.radius)
    return from_core * outside_fraction[:, None]


def surface_normal[A: (np.ndarray, jax.Array)](
    solid: Solid, points: Float[A, "points 3"], rounding: float = ROUNDING
) -> Float[A, "points 3"]:
    """Return the solid's outward unit normal near each point, in the solid's frame.

    Within `rounding` metres of an edge, the normal blends between the adjacent faces.
    """
    xp = array_namespace(points)
    gaps = xp.stack(_face_gaps(solid, *points.T), -1) + xp.minimum(rounding, solid.half_size / 2)
    largest = gaps.max(-1, keepdims=True)
    weights = xp.where(largest > _TOUCHING, xp.maximum(gaps, 0) / _TOUCHING, gaps == largest)
    normal = _weighted_normals(solid, points, weights)
    return normal / xp.sqrt((normal**2).sum(-1, keepdims=True) + 1e-12)


def surface_gap[A: (np.ndarray, jax.Array)](
    solid: Solid, points: Float[A, "points 3"], normals: Float[A, "points 3"]
) -> tuple[Float[A, " points"], Float[A, "points 3"]]:
    """Return the signed distance in metres and the contact normal, for points on another body.

    `normals` are that body's outward surface normals at the `points`, in the solid's frame.

    Where an edge of the solid presses on that surface, the contact normal follows the surface's
    normal, and not the solid's. The contact normal points out of the solid.
    """
    xp = array_namespace(points)
    gaps = xp.stack(_face_gaps(solid, *points.T), -1)
    faces = xp.stack([_weighted_normals(solid, points, 0 * points + axis) for axis in np.eye(3)], 1)
    facing = xp.maximum(-(faces * normals[:, None]).sum(-1), 0)
    # Only the faces that are near have a weight.
    weights = facing * xp.clip(2 + 2 * gaps / ROUNDING, 0, 1)
    length = xp.sqrt((weights**2).sum(-1, keepdims=True) + 1e-12)
    gap = (weights / length * gaps).sum(-1)
    distance = signed_distance(solid, *points.T)
    # The gap to the surface's tangent plane is valid only where the surface reaches the solid.
    valid = (length[:, 0] > 0.3) & (solid.radius == 0) & (gap > distance - ROUNDING / 2)
    normal = _weighted_normals(solid, points, weights / length)
    distance = xp.where(valid, gap, distance)
    return distance, xp.where(valid[:, None], normal, surface_normal(solid, points))


def segment_distance[A: (np.ndarray, jax.Array)](
    first: Float[A, "*batch 3 2"],
    second: Float[A, "*batch 3 2"],
    stop_gradient: Callable[[A], A] = lambda value: value,
) -> Float[A, "*batch"]:
    """Return the least distance between two segments, each given by its ends as columns.

    Pass `jax.lax.stop_gradient` as `stop_gradient` to avoid differentiating the search for the
    nearest points. The gradient stays right, because sliding those points along their segments
    changes the distance only to second order.
    """
    u = first[..., 1] - first[..., 0]
    v = second[..., 1] - second[..., 0]
    w = first[..., 0] - second[..., 0]
    # The 1e-12 avoids a division by zero for a sphere, which is a segment of zero length.
    uu = (u * u).sum(-1) + 1e-12
    uv = (u * v).sum(-1)
    vv = (v * v).sum(-1) + 1e-12
    uw = (u * w).sum(-1)
    vw = (v * w).sum(-1)
    # Start at the closest point of the two infinite lines. Then project onto each segment in turn.
    s = ((uv * vw - vv * uw) / (uu * vv - uv**2 + 1e-6 * uu * vv)).clip(0, 1)
    t = ((uv * s + vw) / vv).clip(0, 1)
    s = ((uv * t - uw) / uu).clip(0, 1)
    return smooth_norm(w + stop_gradient(s)[..., None] * u - stop_gradient(t)[..., None] * v)


def _distance_from_gaps[A: (np.ndarray, jax.Array)](gaps: list[A]) -> A:
    """Return the signed distance to a box, from how far a point is outside each pair of faces."""
    xp = array_namespace(gaps[0])
    largest = functools.reduce(xp.maximum, gaps)
    squared = sum(xp.maximum(gap, 0) ** 2 for gap in gaps)
    return xp.where(largest > _TOUCHING, xp.sqrt(xp.maximum(squared, _TOUCHING**2)), largest)


def _face_gaps[A: (np.ndarray, jax.Array)](solid: Solid, x: A, y: A, z: A) -> list[A]:
    """Return how far points are outside each pair of a solid's faces, in metres.

    A cylinder's first gap is from its side, and its second is always negative.
    """
    xp = array_namespace(x)
    x = x - solid.center[..., 0]
    y = y - solid.center[..., 1]
    z = z - solid.center[..., 2]
    extents = [
        xp.where(solid.is_cylinder, _distance_from_axis(x, y), abs(x)),
        xp.where(solid.is_cylinder, 0, abs(y)),
        abs(z),
    ]
    return [extent - solid.half_size[..., axis] for axis, extent in enumerate(extents)]


def _weighted_normals[A: (np.ndarray, jax.Array)](
    solid: Solid, points: Float[A, "points 3"], weights: Float[A, "points 3"]
) -> Float[A, "points 3"]:
    """Return the weighted sum of the normals of the three faces that each point is nearest to."""
    xp = array_namespace(points)
    offset = points - solid.center
    radial = offset[:, :2] / _distance_from_axis(*offset.T[:2])[:, None] * weights[:, :1]
    of_box = xp.where(offset < 0, -weights, weights)
    of_cylinder = xp.concatenate([radial, of_box[:, 2:]], -1)
    return xp.where(solid.is_cylinder[..., None], of_cylinder, of_box)


def _distance_from_axis[A: (np.ndarray, jax.Array)](x: A, y: A) -> A:
    return array_namespace(x).sqrt(x**2 + y**2 + _TOUCHING**2)
