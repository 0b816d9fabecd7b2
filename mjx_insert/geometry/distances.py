"""Signed distances to simple shapes, with finite gradients everywhere. For NumPy and JAX alike."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_SLAB = np.array([100, 100, 1.0])  # m: a plane is the top of a box with these half sizes
# The normal turns gradually over this distance from an edge. At a sharp edge, gradients explode.
ROUNDING = 0.003  # m
_TOUCHING = 1e-7  # m, below which a distance has no direction

Points = Float[Any, "*batch 3"]


class Solid(NamedTuple):
    """A box or an upright cylinder in its own frame, grown by a radius. Any axes may lead."""

    half: Float[Any, "*batch 3"]
    radius: Float[Any, "*batch"]
    round: Bool[Any, "*batch"]
    center: Float[Any, "*batch 3"]


def make_solid(kind: str, size: Any, center: Any = (0.0, 0.0, 0.0)) -> Solid:
    """A "plane", "box", "cylinder", "sphere" or "capsule", with a `size` as MuJoCo's geoms have."""
    radius, length, _ = size
    fields = {
        "plane": (_SLAB, 0.0, False, center + _SLAB * [0, 0, -1]),
        "box": (size, 0.0, False, center),
        "cylinder": ([radius, 1.0, length], 0.0, True, center),
        "sphere": (np.zeros(3), radius, False, center),
        "capsule": ([0, 0, length], radius, False, center),
    }
    return Solid(*map(np.array, fields[kind]))


def smooth_norm(vector: Float[Any, "*batch n"], knee: float = 1e-7) -> Float[Any, "*batch"]:
    """The length of a vector, rounded off below `knee`: a plain norm has no gradient at zero."""
    return vector.__array_namespace__().sqrt((vector**2).sum(-1) + knee**2) - knee


def least(values: Float[Any, "*batch n"]) -> Float[Any, "*batch"]:
    """The minimum along the last axis, taken in pairs.

    JAX's derivative of `min` divides by the count of values that equal the result. XLA may compute
    them twice and round differently, which makes that count zero and the gradient NaN.
    """
    xp = values.__array_namespace__()
    return functools.reduce(xp.minimum, xp.unstack(values, axis=-1))


def box_distance(point: Float[Any, "*batch n"], low: Any, high: Any) -> Float[Any, "*batch"]:
    """The signed distance to an axis-aligned box in any number of dimensions, negative inside."""
    beyond = point.__array_namespace__().maximum(low - point, point - high)
    return _distance(*(beyond[..., axis] for axis in range(beyond.shape[-1])))


def signed_distance(solid: Solid, x: Any, y: Any, z: Any) -> Any:
    """Negative inside. The coordinates are separate arrays, which XLA vectorises better."""
    return _distance(*_beyond(solid, x, y, z)) - solid.radius


def separation(solid: Solid, points: Float[Any, "points 3"]) -> Float[Any, "points 3"]:
    """The vector from the nearest point of one solid to each point. It is zero inside."""
    xp = points.__array_namespace__()
    away = _outward(solid, points, xp.maximum(xp.stack(_beyond(solid, *points.T), -1), 0))
    if not solid.radius:
        return away
    return away * (1 - solid.radius / xp.maximum(smooth_norm(away), solid.radius))[:, None]


def surface_normal(
    solid: Solid, points: Float[Any, "points 3"], rounding: float = ROUNDING
) -> Float[Any, "points 3"]:
    """The unit vector out of the solid at each point, which turns gradually round an edge."""
    xp = points.__array_namespace__()
    beyond = xp.stack(_beyond(solid, *points.T), -1) + xp.minimum(rounding, solid.half / 2)
    most = beyond.max(-1, keepdims=True)
    share = xp.where(most > _TOUCHING, xp.maximum(beyond, 0) / _TOUCHING, beyond == most)
    normal = _outward(solid, points, share)
    return normal / xp.sqrt((normal**2).sum(-1, keepdims=True) + 1e-12)


def surface_gap(
    solid: Solid, points: Float[Any, "points 3"], normals: Float[Any, "points 3"]
) -> tuple[Float[Any, " points"], Float[Any, "points 3"]]:
    """The signed distance and the way out, for points of a surface that has these normals.

    An edge of the solid presses on such a surface along the surface's normal, and not its own.
    """
    xp = points.__array_namespace__()
    beyond = xp.stack(_beyond(solid, *points.T), -1)
    faces = xp.stack([_outward(solid, points, 0 * points + axis) for axis in np.eye(3)], 1)
    facing = xp.maximum(-(faces * normals[:, None]).sum(-1), 0)
    share = facing * xp.clip(2 + 2 * beyond / ROUNDING, 0, 1)  # of the faces that are near
    length = xp.sqrt((share**2).sum(-1, keepdims=True) + 1e-12)
    gap, distance = (share / length * beyond).sum(-1), signed_distance(solid, *points.T)
    # The plane of a triangle that ends short of the solid says nothing of the gap.
    valid = (length[:, 0] > 0.3) & (solid.radius == 0) & (gap > distance - ROUNDING / 2)
    normal = _outward(solid, points, share / length)
    return xp.where(valid, gap, distance), xp.where(
        valid[:, None], normal, surface_normal(solid, points)
    )


def segment_distance(
    first: Float[Any, "*batch 3 2"],
    second: Float[Any, "*batch 3 2"],
    stop_gradient: Callable[[Any], Any] = lambda value: value,
) -> Float[Any, "*batch"]:
    """The least distance between two segments, each given by its ends as columns."""
    u, v = first[..., 1] - first[..., 0], second[..., 1] - second[..., 0]
    w = first[..., 0] - second[..., 0]
    uu, uv, vv, uw, vw = ((a * b).sum(-1) for a, b in ((u, u), (u, v), (v, v), (u, w), (v, w)))
    uu, vv = uu + 1e-12, vv + 1e-12  # a sphere is a segment of no length
    # The nearest point of the infinite lines, then each segment's nearest to the other in turn.
    s = ((uv * vw - vv * uw) / (uu * vv - uv**2 + 1e-6 * uu * vv)).clip(0, 1)
    t = ((uv * s + vw) / vv).clip(0, 1)
    s = ((uv * t - uw) / uu).clip(0, 1)
    # At the minimum, sliding the points along their segments changes nothing to first order.
    s, t = stop_gradient(s), stop_gradient(t)
    return smooth_norm(w + s[..., None] * u - t[..., None] * v)


def _distance(*beyond: Any) -> Any:
    """The signed distance to a box, from how far a point is outside each pair of its faces."""
    xp = beyond[0].__array_namespace__()
    most = functools.reduce(xp.maximum, beyond)
    squared = sum(xp.maximum(each, 0) ** 2 for each in beyond)
    return xp.where(most > _TOUCHING, xp.sqrt(xp.maximum(squared, _TOUCHING**2)), most)


def _beyond(solid: Solid, x: Any, y: Any, z: Any) -> list[Any]:
    """How far outside each pair of faces. A cylinder's first is its side, and it has no second."""
    xp = x.__array_namespace__()
    x, y, z = (each - solid.center[..., axis] for axis, each in enumerate((x, y, z)))
    spans = xp.where(solid.round, _radius(x, y), abs(x)), xp.where(solid.round, 0, abs(y)), abs(z)
    return [each - solid.half[..., axis] for axis, each in enumerate(spans)]


def _outward(solid: Solid, points: Points, lengths: Points) -> Points:
    """The sum of the normals of the faces that a point is nearest to, with these lengths."""
    xp, offset = points.__array_namespace__(), points - solid.center
    radial = offset[:, :2] / _radius(*offset.T[:2])[:, None] * lengths[:, :1]
    flat = xp.where(offset < 0, -lengths, lengths)
    return xp.where(solid.round[..., None], xp.concatenate([radial, flat[:, 2:]], -1), flat)


def _radius(x: Any, y: Any) -> Any:
    return x.__array_namespace__().sqrt(x**2 + y**2 + _TOUCHING**2)
