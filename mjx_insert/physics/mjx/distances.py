"""The distance between two convex shapes that are apart, by Gilbert, Johnson and Keerthi's method.

MJX reports 1 m for most such pairs. The search here runs without derivatives, and ends with three
points of each shape. The distance is computed again from those, fixed to their shapes, which gives
every derivative for shapes with flat faces and the first derivative for curved ones.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import make_frame, mjx
from mjx_insert.physics.common.colliders import Contacts, Shape, Vector

_Geom = mjx.GeomType
_MAX_ITERATIONS = 64
# The corner, edges and triangles of a tetrahedron that include its newest point.
_FEATURES = np.array([[3, 3, 3], [3, 0, 3], [3, 1, 3], [3, 2, 3], [3, 0, 1], [3, 0, 2], [3, 1, 2]])


class Convex(NamedTuple):
    """A shape as a core and a radius around it. A sphere's core is a point, a capsule's a line."""

    kind: int
    shape: Shape
    vertices: Float[Array, "n 3"] | None = None
    """Those of a mesh."""

    @property
    def radius(self) -> Float[Array, ""]:
        """The thickness around the core."""
        return self.shape.size[0] * (self.kind in (_Geom.SPHERE, _Geom.CAPSULE))

    def place(self, points: Float[Array, "*n 3"]) -> Float[Array, "*n 3"]:
        """Takes points of the core, at unit size, to the world's frame."""
        return self.shape.center + (points * self._scale()) @ self.shape.rotation.T

    def support(self, direction: Vector) -> Vector:
        """The point of the core that lies farthest in a direction, at unit size."""
        local = self._scale() * (direction @ self.shape.rotation)
        if self.vertices is not None:
            return self.vertices[(self.vertices @ local).argmax()]
        rounded = np.arange(3) < {int(_Geom.ELLIPSOID): 3, int(_Geom.CYLINDER): 2}.get(self.kind, 0)
        on_curve = local / jnp.maximum(jnp.linalg.norm(local * rounded), 1e-30)
        return jnp.where(rounded, on_curve, jnp.where(local < 0, -1, 1))

    def _scale(self) -> Vector:
        size = self.shape.size
        if self.kind in (_Geom.CAPSULE, _Geom.CYLINDER):
            size = size[np.array([0, 0, 1])]
        if self.kind in (_Geom.SPHERE, _Geom.CAPSULE):
            size = size * np.array([0, 0, self.kind == _Geom.CAPSULE])
        return jnp.ones(3) if self.kind == _Geom.MESH else size


def nearest(first: Convex, second: Convex) -> tuple[Bool[Array, ""], Contacts]:
    """Whether the shapes are apart, and if so the one contact between their nearest points."""
    if first.kind == _Geom.PLANE:
        normal = first.shape.axis
        end = second.place(jax.lax.stop_gradient(second.support(-normal)))
        distance = normal @ (end - first.shape.center)
        apart, middle = distance > 0, end - distance * normal / 2
    else:
        fixed = [each._replace(shape=jax.lax.stop_gradient(each.shape)) for each in (first, second)]
        points, separated = _search(*fixed)
        starts, ends = first.place(points[:, 0]), second.place(points[:, 1])
        weights = _weights(ends - starts)
        gap = jnp.where(separated, weights @ (ends - starts), 1)
        normal = gap / jnp.linalg.norm(gap)
        distance = normal @ gap - first.radius - second.radius
        apart = separated & (distance > 0)
        middle = weights @ starts + (first.radius + distance / 2) * normal
    return apart, (distance[None], middle[None], make_frame(normal)[None])


def _search(first: Convex, second: Convex) -> tuple[Float[Array, "3 2 3"], Bool[Array, ""]]:
    """Three pairs of points that span the nearest features, and whether the cores are apart."""

    def extremes(gap: Vector) -> Float[Array, "2 3"]:
        return jnp.stack([first.support(gap), second.support(-gap)])

    def gaps(pairs: Float[Array, "*n 2 3"]) -> Float[Array, "*n 3"]:
        return second.place(pairs[..., 1, :]) - first.place(pairs[..., 0, :])

    def improve(state: Any) -> Any:
        points, gap, separated, count = state
        newest = extremes(gap)
        features = jnp.concatenate([points, newest[None]])[_FEATURES]
        weights = jax.vmap(_weights)(gaps(features))
        reached = jnp.einsum("fp,fpx->fx", weights, gaps(features))
        squares = jnp.where((weights >= 0).all(axis=1), (reached * reached).sum(axis=1), jnp.inf)
        best = squares.argmin()
        better = squares[best] < gap @ gap
        return (
            jnp.where(better, features[best], points),
            jnp.where(better, reached[best], gap),
            separated | (gap @ gaps(newest) > 0),  # a plane lies between the cores
            jnp.where(better, count + 1, _MAX_ITERATIONS),
        )

    start = extremes(second.shape.center - first.shape.center)
    state = jnp.stack([start] * 3), gaps(start), jnp.array(False), 0
    points, _, separated, _ = jax.lax.while_loop(lambda s: s[3] < _MAX_ITERATIONS, improve, state)
    return points, separated


def _weights(corners: Float[Array, "3 3"]) -> Float[Array, "3"]:
    """The mix of three points, some perhaps the same, that is nearest the origin in their span."""
    first, second = corners[1:] - corners[0]
    rounding = (16 * jnp.finfo(corners.dtype).eps) ** 2 * (corners * corners).sum()

    def along(direction: Vector, vector: Vector) -> Float[Array, ""]:
        usable = direction @ direction > rounding
        return usable * (direction @ vector) / jnp.where(usable, direction @ direction, 1)

    shear = along(first, second)
    to_second = along(second - shear * first, -corners[0])
    to_first = along(first, -corners[0]) - shear * to_second
    return jnp.stack([1 - to_first - to_second, to_first, to_second])
