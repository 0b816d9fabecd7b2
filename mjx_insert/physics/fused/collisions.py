"""The points at which two shapes may touch. All are always there, each with its distance."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.colliders import (
    Shape,
    facing_points,
    frame_along,
    nearest_places,
    on_axis,
    two_balls,
)
from mjx_insert.physics.fused.bodies import Frame, attached

_Geom = mjx.GeomType
_CORNERS = np.array([*itertools.product((-1, 1), repeat=3)])


class Points(NamedTuple):
    """Of one pair of shapes."""

    distance: Float[Array, " points"]
    position: Float[Array, "points 3"]
    """Midway between the surfaces."""
    frame: Float[Array, "3 3"]
    """The normal, from the first shape to the second, and two tangents."""


def shapes_of(model: mjx.Model, frames: Frame, geoms: np.ndarray) -> Shape:
    """These geoms, on the bodies' frames."""
    carriers = jax.tree.map(lambda each: each[model.geom_bodyid[geoms]], frames)
    own = jax.vmap(attached)(carriers, model.geom_pos[geoms], model.geom_quat[geoms])
    return Shape(own.position, own.rotation, model.geom_size[geoms])


def _on_plane(plane: Shape, centers: Array, radius: Array, frame: Array | None = None) -> Points:
    normal = plane.axis
    distance = (centers - plane.center) @ normal - radius
    position = centers - (radius + distance / 2)[:, None] * normal
    return Points(distance, position, _frame(normal) if frame is None else frame)


def _plane_sphere(plane: Shape, sphere: Shape) -> Points:
    return _on_plane(plane, sphere.center[None], sphere.size[0])


def _plane_capsule(plane: Shape, capsule: Shape) -> Points:
    axis = capsule.axis
    ends = capsule.center + np.array([[1], [-1]]) * capsule.size[1] * axis
    return _on_plane(plane, ends, capsule.size[0], frame_along(plane.axis, axis))


def _plane_box(plane: Shape, box: Shape) -> Points:
    corners = _CORNERS * box.size @ box.rotation.T
    found = _on_plane(plane, box.center + corners, jnp.zeros(()))
    # Only the corners below the centre touch, however deep it is.
    return found._replace(distance=jnp.where(corners @ found.frame[0] > 0, 1e3, found.distance))


def _balls(first: Array, second: Array, one: Shape, other: Shape) -> Points:
    distance, position, frames = two_balls(first, second, one, other)
    return Points(distance, position, _frame(frames[0, 0]))


def _sphere_sphere(one: Shape, other: Shape) -> Points:
    return _balls(one.center, other.center, one, other)


def _sphere_capsule(sphere: Shape, capsule: Shape) -> Points:
    return _balls(sphere.center, on_axis(capsule, sphere.center), sphere, capsule)


def _capsule_capsule(one: Shape, other: Shape) -> Points:
    along, _, _ = nearest_places(one, other)
    return _balls(*facing_points(one, other, along), one, other)


def far_end(one: Shape, other: Shape) -> Points:
    """Return the second contact that two capsules have if they are parallel."""
    _, along, _ = nearest_places(one, other)
    return _balls(*facing_points(one, other, along), one, other)


def _frame(normal: Array) -> Float[Array, "3 3"]:
    """As MuJoCo's. With pyramidal cones, the direction of the tangents changes the friction."""
    tangent = jnp.where(abs(normal[1]) < 0.5, np.eye(3)[1], np.eye(3)[2])
    tangent -= (tangent @ normal) * normal
    tangent /= jnp.sqrt(tangent @ tangent)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])


COLLIDERS: dict[tuple[int, int], Callable[[Shape, Shape], Points]] = {
    (_Geom.PLANE, _Geom.SPHERE): _plane_sphere,
    (_Geom.PLANE, _Geom.CAPSULE): _plane_capsule,
    (_Geom.PLANE, _Geom.BOX): _plane_box,
    (_Geom.SPHERE, _Geom.SPHERE): _sphere_sphere,
    (_Geom.SPHERE, _Geom.CAPSULE): _sphere_capsule,
    (_Geom.CAPSULE, _Geom.CAPSULE): _capsule_capsule,
}
