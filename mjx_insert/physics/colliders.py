"""The contacts of simple shapes, as C MuJoCo finds them, for the pairs where MJX's differ.

Each function returns as many contacts as MJX has room for. They hold at any distance, and a
contact's normal points from the first shape to the second.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.physics._mjx import make_frame, mjx
from mjx_insert.physics.derivatives import frozen_where

Vector = Float[Array, "3"]
Contacts = tuple[Float[Array, " n"], Float[Array, "n 3"], Float[Array, "n 3 3"]]
"""The distance, the position and the frame of each contact."""


class Shape(NamedTuple):
    """A geom, in the world's frame."""

    center: Vector
    rotation: Float[Array, "3 3"]
    size: Vector

    @property
    def axis(self) -> Vector:
        """The normal of a plane, or the axis of a capsule or a cylinder."""
        return self.rotation[:, 2]


def _plane_capsule(plane: Shape, capsule: Shape) -> Contacts:
    """The friction pyramid is aligned with the capsule, however little it leans."""
    normal, precision = plane.axis, jnp.finfo(plane.axis.dtype).eps
    across = jnp.cross(normal, capsule.axis)
    lean = across @ across
    fallback = jnp.cross(normal, jnp.where(jnp.abs(normal[0]) < 0.5, np.eye(3)[0], np.eye(3)[1]))
    # Where the lean is close to rounding, the derivative of its direction is noise.
    across = frozen_where(lean < precision, across)
    across = _unit(jnp.where(lean < (4 * precision) ** 2, fallback, across))
    frame = jnp.stack([normal, jnp.cross(across, normal), across])
    ends = capsule.center + np.array([[1], [-1]]) * capsule.size[1] * capsule.axis
    return _on_plane(plane, ends - capsule.size[0] * normal, frame)


def _plane_box(plane: Shape, box: Shape) -> Contacts:
    """The lower of each two opposite corners. MJX drops any that is 1 mm above the lowest."""
    signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    corners = (signs * box.size) @ box.rotation.T
    corners = jnp.where((corners @ plane.axis > 0)[:, None], -corners, corners)
    return _on_plane(plane, box.center + corners, make_frame(plane.axis))


def _plane_cylinder(plane: Shape, cylinder: Shape) -> Contacts:
    """Three points of the lower rim, or the lowest point of each rim if the cylinder lies down."""
    down = -cylinder.rotation.T @ plane.axis
    lean, precision = down[:2] @ down[:2], jnp.finfo(down.dtype).eps
    # The direction of a slight lean has no usable derivative, and three points of an upright
    # cylinder push alike however they are turned. So there they stay fixed to the cylinder.
    toward = frozen_where(lean < 1000 * precision, down[:2])
    x, y = _unit(jnp.where(lean < (4 * precision) ** 2, np.array([1.0, 0.0]), toward))
    cosine, sine = np.array([1, -0.5, -0.5, 1]), np.sqrt(0.75) * np.array([0, 1, -1, 0])
    end = jnp.where(down[2] > 0, 1, -1) * np.array([1, 1, 1, -1])
    radius, half_length, _ = cylinder.size
    local = [radius * (cosine * x - sine * y), radius * (cosine * y + sine * x), half_length * end]
    points = cylinder.center + jnp.stack(local, axis=1) @ cylinder.rotation.T
    lying = (points[3] - points[1]) @ plane.axis < 0
    points = points[:3].at[1].set(jnp.where(lying, points[3], points[1]))
    return _on_plane(plane, points, make_frame(plane.axis))


def _on_plane(plane: Shape, points: Float[Array, "n 3"], frame: Float[Array, "3 3"]) -> Contacts:
    distance = (points - plane.center) @ plane.axis
    middle = points - distance[:, None] * plane.axis / 2
    return distance, middle, jnp.broadcast_to(frame, (len(points), 3, 3))


def _sphere_capsule(sphere: Shape, capsule: Shape) -> Contacts:
    return _two_balls(sphere.center, sphere.size[0], on_axis(capsule, sphere.center), capsule)


def _capsule_capsule(first: Shape, second: Shape) -> Contacts:
    offset, cosine = second.center - first.center, first.axis @ second.axis
    across = jnp.cross(first.axis, second.axis)
    parallel = across @ across < jnp.finfo(across.dtype).eps
    crossing = jnp.cross(offset, second.axis) @ across / jnp.where(parallel, 1, across @ across)
    # Parallel capsules touch along a line, whose middle stands for it.
    ends = offset @ first.axis + np.array([-1, 1]) * cosine * second.size[1]
    overlap = jnp.clip(ends, -first.size[1], first.size[1]).mean()
    along = jnp.clip(jnp.where(parallel, overlap, crossing), -first.size[1], first.size[1])
    on_second = on_axis(second, first.center + along * first.axis)
    return _two_balls(on_axis(first, on_second), first.size[0], on_second, second)


def on_axis(capsule: Shape, point: Vector) -> Vector:
    """The nearest point of the capsule's axis. MJX's is off by 1e-6 m² over its length squared."""
    along = jnp.clip((point - capsule.center) @ capsule.axis, -capsule.size[1], capsule.size[1])
    return capsule.center + along * capsule.axis


def _two_balls(center: Vector, radius: Array, other_center: Vector, other: Shape) -> Contacts:
    offset = other_center - center
    normal = _unit(offset)
    return _from_ball(center, radius, normal, normal @ offset - other.size[0])


def _sphere_box(sphere: Shape, box: Shape) -> Contacts:
    distance, outward = _outside_box(box.rotation.T @ (sphere.center - box.center), box.size)
    return _from_ball(sphere.center, sphere.size[0], -box.rotation @ outward, distance)


def _sphere_cylinder(sphere: Shape, cylinder: Shape) -> Contacts:
    """In the plane of its axis and the sphere's centre, a cylinder is a rectangle."""
    local = cylinder.rotation.T @ (sphere.center - cylinder.center)
    radial = _unit(local[:2])
    distance, outward = _outside_box(jnp.stack([radial @ local[:2], local[2]]), cylinder.size[:2])
    normal = -cylinder.rotation @ jnp.append(outward[0] * radial, outward[1])
    return _from_ball(sphere.center, sphere.size[0], normal, distance)


def _outside_box(
    point: Float[Array, " n"], half_size: Float[Array, " n"]
) -> tuple[Float[Array, ""], Float[Array, " n"]]:
    """The signed distance of a point from a box, and the direction in which it grows."""
    side = jnp.where(point < 0, -1, 1)
    beyond = side * point - half_size
    nearest_face = jnp.arange(len(point)) == beyond.argmax()
    outward = _unit(jnp.where((beyond > 0).any(), jnp.where(beyond > 0, beyond, 0), nearest_face))
    return outward @ beyond, side * outward


def _from_ball(center: Vector, radius: Array, normal: Vector, to_surface: Array) -> Contacts:
    distance = to_surface - radius
    middle = center + (radius + distance / 2) * normal
    return distance[None], middle[None], make_frame(normal)[None]


def _unit(vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """The direction of a vector, or the x axis if it has none."""
    vector = jnp.where(vector @ vector > 1e-30, vector, np.eye(len(vector))[0])
    return vector * jax.lax.rsqrt(vector @ vector)


_Geom = mjx.GeomType
COLLIDERS: dict[tuple[int, int], Callable[[Shape, Shape], Contacts]] = {
    (_Geom.PLANE, _Geom.CAPSULE): _plane_capsule,
    (_Geom.PLANE, _Geom.CYLINDER): _plane_cylinder,
    (_Geom.PLANE, _Geom.BOX): _plane_box,
    (_Geom.SPHERE, _Geom.CAPSULE): _sphere_capsule,
    (_Geom.SPHERE, _Geom.CYLINDER): _sphere_cylinder,
    (_Geom.SPHERE, _Geom.BOX): _sphere_box,
    (_Geom.CAPSULE, _Geom.CAPSULE): _capsule_capsule,
}
"""For each pair of geom types, the function that takes the place of MJX's."""
