"""The distance between two separated convex shapes, by the Gilbert-Johnson-Keerthi (GJK) method.

MJX reports 1 m for most such pairs. The search here runs without derivatives, and ends with three
support points on each shape. The distance is then recomputed from those points, each fixed in its
shape. That gives derivatives of every order for shapes with flat faces, and the first derivative
for curved shapes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.colliders import ContactPoints, Geom, single_contact
from mjx_insert.physics.common.math import Vector3

_Type = mjx.GeomType
_MAX_ITERATIONS = 64

_FEATURES = np.array(
    [[3, 3, 3], [3, 0, 3], [3, 1, 3], [3, 2, 3], [3, 0, 1], [3, 0, 2], [3, 1, 2]], np.int32
)
"""The vertex, the edges and the faces of a tetrahedron that include its newest vertex, index 3.

The indices are int32, since JAX would keep its int32 copy of an int64 array after a switch to
float64.
"""

_CURVED_AXES = {int(_Type.ELLIPSOID): 3, int(_Type.CYLINDER): 2}
"""The number of leading axes in which a shape is round, for the shapes that have any."""


class Convex(NamedTuple):
    """A convex shape, as a core inflated by a radius.

    A sphere's core is a point, a capsule's is a segment, and any other shape is its own core.
    """

    geom_type: int
    geom: Geom
    vertices: Float[Array, "n 3"] | None = None
    """The vertices of a mesh, in metres in its own frame."""

    @property
    def radius(self) -> Float[Array, ""]:
        """The thickness of the shape around its core, in metres."""
        return self.geom.radius * (self.geom_type in (_Type.SPHERE, _Type.CAPSULE))

    def to_world(self, points: Float[Array, "*n 3"]) -> Float[Array, "*n 3"]:
        """Transform points of the core from units of its half sizes to the world's frame."""
        return self.geom.center + (points * self._scale()) @ self.geom.rotation.T

    def support(self, direction: Vector3) -> Vector3:
        """Return the core's support point in a world direction, in units of its half sizes."""
        local = self._scale() * (direction @ self.geom.rotation)
        if self.vertices is not None:
            return self.vertices[(self.vertices @ local).argmax()]
        curved = np.arange(3) < _CURVED_AXES.get(self.geom_type, 0)
        on_curve = local / jnp.maximum(jnp.linalg.norm(local * curved), 1e-30)
        return jnp.where(curved, on_curve, jnp.where(local < 0, -1, 1))

    def _scale(self) -> Vector3:
        """Return the half sizes of the core, in metres, or ones for a mesh."""
        if self.geom_type == _Type.MESH:
            return jnp.ones(3)
        size = self.geom.size
        if self.geom_type in (_Type.CAPSULE, _Type.CYLINDER):
            size = size[np.array([0, 0, 1])]
        if self.geom_type in (_Type.SPHERE, _Type.CAPSULE):
            size = size * np.array([0, 0, self.geom_type == _Type.CAPSULE])
        return size


class _Search(NamedTuple):
    """The state of the GJK iteration."""

    simplex: Float[Array, "3 2 3"]
    """The simplex: three pairs of support points, one on each core, in units of its half sizes."""
    gap: Vector3
    """The shortest vector from the first core to the second within the simplex."""
    separated: Bool[Array, ""]
    """Whether a plane has been found that lies between the cores."""
    iteration: Int[Array, ""] | int


def nearest_points(first: Convex, second: Convex) -> tuple[Bool[Array, ""], ContactPoints]:
    """Return whether two shapes are apart, and if so the contact between their nearest points."""
    if first.geom_type == _Type.PLANE:
        normal = first.geom.axis
        lowest = second.to_world(jax.lax.stop_gradient(second.support(-normal)))
        distance = normal @ (lowest - first.geom.center)
        return distance > 0, single_contact(distance, lowest - distance * normal / 2, normal)
    search = _search(_without_gradient(first), _without_gradient(second))
    starts = first.to_world(search.simplex[:, 0])
    ends = second.to_world(search.simplex[:, 1])
    weights = _barycentric_weights(ends - starts)
    gap = jnp.where(search.separated, weights @ (ends - starts), 1)
    normal = gap / jnp.linalg.norm(gap)
    distance = normal @ gap - first.radius - second.radius
    midpoint = weights @ starts + (first.radius + distance / 2) * normal
    return search.separated & (distance > 0), single_contact(distance, midpoint, normal)


def _without_gradient(shape: Convex) -> Convex:
    return shape._replace(geom=jax.lax.stop_gradient(shape.geom))


def _search(first: Convex, second: Convex) -> _Search:
    """Run GJK, and return its final state, whose simplex spans the cores' nearest features."""

    def support_pair(direction: Vector3) -> Float[Array, "2 3"]:
        return jnp.stack([first.support(direction), second.support(-direction)])

    def gaps(pairs: Float[Array, "*n 2 3"]) -> Float[Array, "*n 3"]:
        return second.to_world(pairs[..., 1, :]) - first.to_world(pairs[..., 0, :])

    def iterate(now: _Search) -> _Search:
        newest = support_pair(now.gap)
        features = jnp.concatenate([now.simplex, newest[None]])[_FEATURES]
        weights = jax.vmap(_barycentric_weights)(gaps(features))
        candidates = jnp.einsum("fp,fpx->fx", weights, gaps(features))
        inside = (weights >= 0).all(axis=1)
        squares = jnp.where(inside, (candidates * candidates).sum(axis=1), jnp.inf)
        best = squares.argmin()
        improved = squares[best] < now.gap @ now.gap
        return _Search(
            simplex=jnp.where(improved, features[best], now.simplex),
            gap=jnp.where(improved, candidates[best], now.gap),
            separated=now.separated | (now.gap @ gaps(newest) > 0),
            iteration=jnp.where(improved, now.iteration + 1, _MAX_ITERATIONS),
        )

    pair = support_pair(second.geom.center - first.geom.center)
    start = _Search(jnp.stack([pair] * 3), gaps(pair), separated=jnp.array(False), iteration=0)
    return jax.lax.while_loop(lambda now: now.iteration < _MAX_ITERATIONS, iterate, start)


def _barycentric_weights(corners: Float[Array, "3 3"]) -> Float[Array, "3"]:
    """Return the barycentric weights of the point nearest the origin in three points' plane.

    The three points may coincide. A negative weight means that the result is outside the triangle.
    """
    origin = corners[0]
    first_edge, second_edge = corners[1:] - origin
    rounding = (16 * jnp.finfo(corners.dtype).eps) ** 2 * (corners * corners).sum()

    def projection(vector: Vector3, onto: Vector3) -> Float[Array, ""]:
        usable = onto @ onto > rounding
        return usable * (onto @ vector) / jnp.where(usable, onto @ onto, 1)

    shear = projection(second_edge, onto=first_edge)
    second = projection(-origin, onto=second_edge - shear * first_edge)
    first = projection(-origin, onto=first_edge) - shear * second
    return jnp.stack([1 - first - second, first, second])
