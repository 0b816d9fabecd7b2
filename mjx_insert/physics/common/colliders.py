"""The contacts of simple shapes, as C MuJoCo finds them, for the pairs where MJX's differ.

The contacts hold at any distance, and their normal points from the first shape to the second. Each
function returns as many as MJX has room for, followed by a spare one for the pairs in `WITH_SPARE`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import make_frame, mjx
from mjx_insert.physics.common.derivatives import frozen_where

Vector = Float[Array, "3"]
Contacts = tuple[Float[Array, " n"], Float[Array, "n 3"], Float[Array, "n 3 3"]]
"""The distance, the position and the frame of each contact."""

_PARALLEL = 1e-8
"""The squared sine of the largest angle at which C MuJoCo takes two capsules for parallel."""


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
    ends = np.array([[1], [-1]]) * capsule.size[1] * capsule.axis
    frame = frame_along(plane.axis, capsule.axis)
    return _on_plane(plane, capsule, ends - capsule.size[0] * plane.axis, frame)


def frame_along(normal: Vector, axis: Vector) -> Float[Array, "3 3"]:
    """Return the contact frame whose friction pyramid is aligned with a capsule's lean."""
    upright = jnp.cross(normal, jnp.where(jnp.abs(normal[0]) < 0.5, np.eye(3)[0], np.eye(3)[1]))
    across = _direction_of_lean(jnp.cross(normal, axis), upright)
    return jnp.stack([normal, jnp.cross(across, normal), across])


def _direction_of_lean(
    lean: Float[Array, " n"], upright: Float[Array, " n"] | np.ndarray
) -> Float[Array, " n"]:
    """Normalise a lean, given as the sine of its angle, or `upright` if it is lost in rounding.

    Contact points and frames follow this direction however slight the lean is, and a sliding body
    leans by less than a milliradian. So the derivative is dropped only where it would be noise.
    """
    square = lean @ lean
    lean = frozen_where(square < _noisy_lean(lean.dtype) ** 2, lean)
    return _unit(jnp.where(square < (4 * jnp.finfo(lean.dtype).eps) ** 2, upright, lean))


def _noisy_lean(dtype: np.dtype) -> float:
    """Return the lean, in radians, below which its direction has no usable derivative."""
    return 1e-6 if dtype == np.float32 else 1e-9


def _plane_box(plane: Shape, box: Shape) -> Contacts:
    """The lower of each two opposite corners. MJX drops any that is 1 mm above the lowest."""
    signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    corners = (signs * box.size) @ box.rotation.T
    corners = jnp.where((corners @ plane.axis > 0)[:, None], -corners, corners)
    return _on_plane(plane, box, corners, make_frame(plane.axis))


def _plane_cylinder(plane: Shape, cylinder: Shape) -> Contacts:
    """Three points of the lower rim, and the lowest of the other rim. The highest comes last."""
    down = -cylinder.rotation.T @ plane.axis
    x, y = _direction_of_lean(down[:2], np.array([1.0, 0.0]))
    cosine, sine = np.array([1, -0.5, -0.5, 1]), np.sqrt(0.75) * np.array([0, 1, -1, 0])
    end = jnp.where(down[2] > 0, 1, -1) * np.array([1, 1, 1, -1])
    radius, half_length, _ = cylinder.size
    local = [radius * (cosine * x - sine * y), radius * (cosine * y + sine * x), half_length * end]
    points = jnp.stack(local, axis=1) @ cylinder.rotation.T
    lying = (points[3] - points[1]) @ plane.axis < 0
    points = jnp.where(lying, points[np.array([0, 3, 2, 1])], points)
    return _on_plane(plane, cylinder, points, make_frame(plane.axis))


def _on_plane(
    plane: Shape, shape: Shape, points: Float[Array, "n 3"], frame: Float[Array, "3 3"]
) -> Contacts:
    """The points are relative to the shape's centre, so that their depths share its rounding."""
    distance = (shape.center - plane.center) @ plane.axis + points @ plane.axis
    middle = shape.center + points - distance[:, None] * plane.axis / 2
    return distance, middle, jnp.broadcast_to(frame, (len(points), 3, 3))


def _sphere_sphere(first: Shape, second: Shape) -> Contacts:
    return two_balls(first.center, second.center, first, second)


def _sphere_capsule(sphere: Shape, capsule: Shape) -> Contacts:
    return two_balls(sphere.center, on_axis(capsule, sphere.center), sphere, capsule)


def _capsule_capsule(first: Shape, second: Shape) -> Contacts:
    """The nearest points, and a second contact at the other end of a parallel overlap."""
    along, far_end, parallel = nearest_places(first, second)
    nearer = two_balls(*facing_points(first, second, along), first, second)
    distance, *rest = two_balls(*facing_points(first, second, far_end), first, second)
    # MJX marks an unused contact by a distance of 1 m. It must not come out as the nearest.
    spare = jnp.where(parallel, distance, jnp.maximum(distance, 1)), *rest
    return jax.tree.map(_stacked, nearer, spare)


def _stacked(first: Array, second: Array) -> Array:
    return jnp.concatenate([first, second])


def nearest_places(
    first: Shape, second: Shape
) -> tuple[Float[Array, ""], Float[Array, ""], Bool[Array, ""]]:
    """Return where to seek two capsules' contacts, in metres along the first, and if both count.

    The first place is the one nearest to the other's line. Parallel capsules are tried from both
    ends of the first instead.
    """
    half_length = first.size[1]
    across = jnp.cross(first.axis, second.axis)
    parallel = across @ across <= _PARALLEL
    offset = second.center - first.center
    crossing = jnp.cross(offset, second.axis) @ across / jnp.where(parallel, 1, across @ across)
    along = jnp.where(parallel, -half_length, jnp.clip(crossing, -half_length, half_length))
    return along, half_length, parallel


def facing_points(first: Shape, second: Shape, along: Float[Array, ""]) -> tuple[Vector, Vector]:
    """Return a point on each capsule's axis, starting `along` metres from the first's centre."""
    start = first.center + along * first.axis
    wanted = (start - second.center) @ second.axis
    beyond = jnp.abs(wanted) > second.size[1]
    on_second = (
        second.center + jnp.where(beyond, jnp.sign(wanted) * second.size[1], wanted) * second.axis
    )
    return jnp.where(beyond, on_axis(first, on_second), start), on_second


def on_axis(capsule: Shape, point: Vector) -> Vector:
    """The nearest point of the capsule's axis. MJX's is off by 1e-6 m² over its length squared."""
    along = jnp.clip((point - capsule.center) @ capsule.axis, -capsule.size[1], capsule.size[1])
    return capsule.center + along * capsule.axis


def two_balls(center: Vector, other_center: Vector, shape: Shape, other: Shape) -> Contacts:
    """Return the contact of two balls with the radii of these shapes.

    If the centres coincide, as where two capsules' axes cross, the normal is across both axes.
    """
    offset = other_center - center
    rounding = 16 * jnp.finfo(offset.dtype).eps * (shape.size[0] + other.size[0])
    coincident = offset @ offset <= rounding**2
    normal = _unit(jnp.where(coincident, jnp.cross(shape.axis, other.axis), offset))
    return _from_ball(center, shape.size[0], normal, normal @ offset - other.size[0])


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
    (_Geom.SPHERE, _Geom.SPHERE): _sphere_sphere,
    (_Geom.SPHERE, _Geom.CAPSULE): _sphere_capsule,
    (_Geom.SPHERE, _Geom.CYLINDER): _sphere_cylinder,
    (_Geom.SPHERE, _Geom.BOX): _sphere_box,
    (_Geom.CAPSULE, _Geom.CAPSULE): _capsule_capsule,
}
"""For each pair of geom types, the function that takes the place of MJX's."""

WITH_SPARE = {(_Geom.PLANE, _Geom.CYLINDER), (_Geom.CAPSULE, _Geom.CAPSULE)}
"""The pairs that have one contact more in C MuJoCo than `mjx.Data` has room for."""
