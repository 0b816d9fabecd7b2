"""The contacts of primitive shapes, as C MuJoCo finds them, for both engines.

A collider returns a fixed number of contacts, at any distance, and their normals point from the
first geom to the second. That number is the one that MJX allocates for the pair of geom types, plus
one "spare" contact for the pairs in `WITH_SPARE`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.derivatives import stop_gradient_where
from mjx_insert.physics.common.math import Matrix3, Vector3

UNUSED_DISTANCE = 1
"""The distance, in metres, by which MJX marks a contact that is not in use."""

_PARALLEL = 1e-8
"""The squared sine of the largest angle at which C MuJoCo treats two capsules as parallel."""


class Geom(NamedTuple):
    """A geom's pose in the world's frame, and its `size`, in metres."""

    center: Vector3
    rotation: Matrix3
    size: Vector3

    @property
    def axis(self) -> Vector3:
        """The normal of a plane, or the axis of a capsule or a cylinder."""
        return self.rotation[:, 2]

    @property
    def radius(self) -> Float[Array, ""]:
        """The radius of a sphere, a capsule or a cylinder, in metres."""
        return self.size[0]

    @property
    def half_length(self) -> Float[Array, ""]:
        """Half the length of the axis of a capsule or a cylinder, in metres."""
        return self.size[1]


class ContactPoints(NamedTuple):
    """The contacts of a pair of geoms, under the names of `mjContact`."""

    dist: Float[Array, "*pairs n"]
    """The distance between the surfaces in metres, negative where they overlap."""
    pos: Float[Array, "*pairs n 3"]
    """The point midway between the surfaces, in metres in the world frame."""
    frame: Float[Array, "*pairs n 3 3"]
    """The contact frame in world axes. Its rows are the normal and then two tangents."""


def contact_frame(normal: Vector3) -> Matrix3:
    """Return the frame that `mju_makeFrame` gives a unit normal.

    With pyramidal cones, the direction of the tangents changes the friction.
    """
    tangent = jnp.where(abs(normal[1]) < 0.5, np.eye(3)[1], np.eye(3)[2])
    tangent -= (tangent @ normal) * normal
    tangent /= jnp.sqrt(tangent @ tangent)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])


def single_contact(distance: Float[Array, ""], position: Vector3, normal: Vector3) -> ContactPoints:
    """Return one contact with a unit normal, and with MuJoCo's tangents."""
    return ContactPoints(distance[None], position[None], contact_frame(normal)[None])


def are_parallel(first: Geom, second: Geom) -> Bool[Array, ""]:
    """Return whether C MuJoCo treats two capsules as parallel, which gives them two contacts."""
    across = jnp.cross(first.axis, second.axis)
    return across @ across <= _PARALLEL


def nearest_capsule_contact(first: Geom, second: Geom) -> ContactPoints:
    """Return the contact at the nearest points of two capsules, or at one end if parallel."""
    parallel = are_parallel(first, second)
    across = jnp.cross(first.axis, second.axis)
    offset = second.center - first.center
    # This is the coordinate, along the first axis, of the point nearest to the second axis' line.
    crossing = jnp.cross(offset, second.axis) @ across / jnp.where(parallel, 1, across @ across)
    half_length = first.half_length
    along = jnp.where(parallel, -half_length, jnp.clip(crossing, -half_length, half_length))
    return _capsule_contact(first, second, along)


def second_capsule_contact(first: Geom, second: Geom) -> ContactPoints:
    """Return the second contact of parallel capsules, at the positive end of their overlap.

    The result is valid only if `are_parallel` is true.
    """
    return _capsule_contact(first, second, first.half_length)


def _plane_sphere(plane: Geom, sphere: Geom) -> ContactPoints:
    return _balls_on_plane(plane, sphere.center[None], sphere.radius, contact_frame(plane.axis))


def _plane_capsule(plane: Geom, capsule: Geom) -> ContactPoints:
    """Return a contact at each end, with the friction pyramid aligned with the capsule's tilt."""
    ends = capsule.center + np.array([[1], [-1]]) * capsule.half_length * capsule.axis
    normal = plane.axis
    if_upright = jnp.cross(normal, jnp.where(jnp.abs(normal[0]) < 0.5, np.eye(3)[0], np.eye(3)[1]))
    across = _lean_direction(jnp.cross(normal, capsule.axis), if_upright)
    frame = jnp.stack([normal, jnp.cross(across, normal), across])
    return _balls_on_plane(plane, ends, capsule.radius, frame)


def _plane_box(plane: Geom, box: Geom) -> ContactPoints:
    """Return four contacts: the lower corner of each pair of diagonally opposite corners.

    MJX's own collider would drop any corner that is over 1 mm above the lowest.
    """
    signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [-1, -1, 1]])
    corners = (signs * box.size) @ box.rotation.T
    corners = jnp.where((corners @ plane.axis > 0)[:, None], -corners, corners)
    return _points_on_plane(plane, box.center, corners)


def _plane_cylinder(plane: Geom, cylinder: Geom) -> ContactPoints:
    """Return four contacts: three on the lower rim, and the lowest point of the upper rim.

    They are ordered so that the last, which is the spare contact, is the farthest from the plane.
    """
    down = -cylinder.rotation.T @ plane.axis
    x, y = _lean_direction(down[:2], np.array([1.0, 0.0]))
    cosine = np.array([1, -0.5, -0.5, 1])
    sine = np.sqrt(0.75) * np.array([0, 1, -1, 0])
    end = jnp.where(down[2] > 0, 1, -1) * np.array([1, 1, 1, -1])
    local = [
        cylinder.radius * (cosine * x - sine * y),
        cylinder.radius * (cosine * y + sine * x),
        cylinder.half_length * end,
    ]
    points = jnp.stack(local, axis=1) @ cylinder.rotation.T
    lying = (points[3] - points[1]) @ plane.axis < 0
    points = jnp.where(lying, points[np.array([0, 3, 2, 1])], points)
    return _points_on_plane(plane, cylinder.center, points)


def _lean_direction(
    lean: Float[Array, " n"], if_upright: Float[Array | np.ndarray, " n"]
) -> Float[Array, " n"]:
    """Return the unit vector of the tilt `lean`, or of `if_upright` if the tilt is only rounding.

    The length of `lean` is the sine of the tilt angle. Contact points and frames follow the tilt's
    direction however small the angle is, and a sliding body tilts by less than a milliradian. So
    the derivative is dropped only where it would be rounding noise.
    """
    noise = 1e-6 if lean.dtype == np.float32 else 1e-9
    rounding = 4 * jnp.finfo(lean.dtype).eps
    square = lean @ lean
    lean = stop_gradient_where(square < noise**2, lean)
    return _normalized(jnp.where(square < rounding**2, if_upright, lean))


def _balls_on_plane(
    plane: Geom, centers: Float[Array, "n 3"], radius: Float[Array, ""], frame: Matrix3
) -> ContactPoints:
    """Return the contacts of a plane with spheres at `centers` that all have the same radius."""
    distance = (centers - plane.center) @ plane.axis - radius
    position = centers - (radius + distance / 2)[:, None] * plane.axis
    return ContactPoints(distance, position, jnp.broadcast_to(frame, (len(centers), 3, 3)))


def _points_on_plane(plane: Geom, center: Vector3, offsets: Float[Array, "n 3"]) -> ContactPoints:
    """Return the contacts of a plane with the points of a geom at `offsets` from its centre.

    The centre's height is added last, so that its rounding error is the same in every depth.
    """
    distance = (center - plane.center) @ plane.axis + offsets @ plane.axis
    position = center + offsets - distance[:, None] * plane.axis / 2
    frame = jnp.broadcast_to(contact_frame(plane.axis), (len(offsets), 3, 3))
    return ContactPoints(distance, position, frame)


def _sphere_sphere(first: Geom, second: Geom) -> ContactPoints:
    return _ball_ball(first.center, second.center, first, second)


def _sphere_capsule(sphere: Geom, capsule: Geom) -> ContactPoints:
    return _ball_ball(sphere.center, _nearest_on_axis(capsule, sphere.center), sphere, capsule)


def _capsule_capsule(first: Geom, second: Geom) -> ContactPoints:
    """Return the nearest contact, and a spare one that is in use if the capsules are parallel."""
    nearest = nearest_capsule_contact(first, second)
    spare = second_capsule_contact(first, second)
    # An unused contact must not come out as the nearest, however far apart the capsules are.
    unused = jnp.maximum(spare.dist, UNUSED_DISTANCE)
    spare = spare._replace(dist=jnp.where(are_parallel(first, second), spare.dist, unused))
    return jax.tree.map(lambda *fields: jnp.concatenate(fields), nearest, spare)


def _capsule_contact(first: Geom, second: Geom, along: Float[Array, ""]) -> ContactPoints:
    """Return the contact of two capsules, found by projecting one point onto the second's axis.

    That point is on the first capsule's axis, `along` metres from its centre.
    """
    start = first.center + along * first.axis
    projected = (start - second.center) @ second.axis
    beyond_end = jnp.abs(projected) > second.half_length
    clamped = jnp.where(beyond_end, jnp.sign(projected) * second.half_length, projected)
    on_second = second.center + clamped * second.axis
    on_first = jnp.where(beyond_end, _nearest_on_axis(first, on_second), start)
    return _ball_ball(on_first, on_second, first, second)


def _nearest_on_axis(capsule: Geom, point: Vector3) -> Vector3:
    """Return the point of a capsule's axis that is nearest to `point`.

    MJX's version of this has a relative error of 1e-6 m² divided by the axis' squared length.
    """
    half_length = capsule.half_length
    along = jnp.clip((point - capsule.center) @ capsule.axis, -half_length, half_length)
    return capsule.center + along * capsule.axis


def _ball_ball(
    first_center: Vector3, second_center: Vector3, first: Geom, second: Geom
) -> ContactPoints:
    """Return the contact of two spheres with these centres, and with the radii of these geoms.

    If the centres coincide, as where two capsules' axes cross, the normal is perpendicular to both
    geoms' axes.
    """
    offset = second_center - first_center
    rounding = 16 * jnp.finfo(offset.dtype).eps * (first.radius + second.radius)
    coincident = offset @ offset <= rounding**2
    normal = _normalized(jnp.where(coincident, jnp.cross(first.axis, second.axis), offset))
    return _ball_surface(first_center, first.radius, normal, normal @ offset - second.radius)


def _sphere_box(sphere: Geom, box: Geom) -> ContactPoints:
    distance, outward = _box_distance(box.rotation.T @ (sphere.center - box.center), box.size)
    return _ball_surface(sphere.center, sphere.radius, -box.rotation @ outward, distance)


def _sphere_cylinder(sphere: Geom, cylinder: Geom) -> ContactPoints:
    # In the plane of its axis and the sphere's centre, a cylinder is a rectangle.
    local = cylinder.rotation.T @ (sphere.center - cylinder.center)
    radial = _normalized(local[:2])
    distance, outward = _box_distance(jnp.stack([radial @ local[:2], local[2]]), cylinder.size[:2])
    normal = -cylinder.rotation @ jnp.append(outward[0] * radial, outward[1])
    return _ball_surface(sphere.center, sphere.radius, normal, distance)


def _box_distance(
    point: Float[Array, " n"], half_size: Float[Array, " n"]
) -> tuple[Float[Array, ""], Float[Array, " n"]]:
    """Return a point's exact signed distance from a centred box, and the outward unit normal."""
    side = jnp.where(point < 0, -1, 1)
    gaps = side * point - half_size
    nearest_face = jnp.arange(len(point)) == gaps.argmax()
    outward = _normalized(jnp.where((gaps > 0).any(), jnp.where(gaps > 0, gaps, 0), nearest_face))
    return outward @ gaps, side * outward


def _ball_surface(
    center: Vector3, radius: Array, normal: Vector3, to_surface: Array
) -> ContactPoints:
    """Return the contact of a sphere with a surface `to_surface` metres away along `normal`.

    The distance is measured from the sphere's centre.
    """
    distance = to_surface - radius
    return single_contact(distance, center + (radius + distance / 2) * normal, normal)


def _normalized(vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return the unit vector along `vector`, or the x axis if `vector` is zero."""
    vector = jnp.where(vector @ vector > 1e-30, vector, np.eye(len(vector))[0])
    return vector * jax.lax.rsqrt(vector @ vector)


_Type = mjx.GeomType

COLLIDERS: dict[tuple[int, int], Callable[[Geom, Geom], ContactPoints]] = {
    (_Type.PLANE, _Type.SPHERE): _plane_sphere,
    (_Type.PLANE, _Type.CAPSULE): _plane_capsule,
    (_Type.PLANE, _Type.CYLINDER): _plane_cylinder,
    (_Type.PLANE, _Type.BOX): _plane_box,
    (_Type.SPHERE, _Type.SPHERE): _sphere_sphere,
    (_Type.SPHERE, _Type.CAPSULE): _sphere_capsule,
    (_Type.SPHERE, _Type.CYLINDER): _sphere_cylinder,
    (_Type.SPHERE, _Type.BOX): _sphere_box,
    (_Type.CAPSULE, _Type.CAPSULE): _capsule_capsule,
}
"""The collider of each pair of geom types that has one."""

WITH_SPARE = {(_Type.PLANE, _Type.CYLINDER), (_Type.CAPSULE, _Type.CAPSULE)}
"""The pairs of geom types with a spare contact: one more in C MuJoCo than `mjx.Data` allocates."""
