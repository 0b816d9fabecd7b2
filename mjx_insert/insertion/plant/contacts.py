"""The contacts of the bottle with the socket. Both are round, so five points are enough."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.scene.models import CONTACT_TIME, FRICTION
from mjx_insert.cell.scene.socket import FLOOR_GAP, Wall, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import Frames, Tip, point_jacobian
from mjx_insert.physics.contact.law import ContactLaw, Contacts

LAW = ContactLaw(CONTACT_TIME, FRICTION)
"""The contact model of training, which has the parameters of the scoring scene."""

MAX_DEPTH = 0.003
"""The penetration in metres beyond which a contact is ignored.

An untrained arm passes through the socket. Contact that deep would only throw it off, so the
`socket` loss term deals with it.
"""

_INITIAL_STIFFNESS = 0.01
"""The fraction of the contact force that acts when training begins."""

# Contact stiffens from `_INITIAL_STIFFNESS` to its full force between these two fractions of the
# updates.
_STIFFENING_START = 0.15
_STIFFENING_END = 0.5

_FLANK_ANGLE = np.radians(25)
"""The angle in radians from the rim's deepest point to the two points beside it.

The rim touches the wall along an arc. With only one contact point, a hard impact would make the
bottle swirl around the bore.
"""


class _Point(NamedTuple):
    """One point of the bottle that may touch the socket."""

    depth: Float[Array, ""]
    """The penetration depth in metres, which is negative if the point is clear."""
    normal: Float[Array, "3"]
    lever: Float[Array, "3"]
    """The vector from the centre of the bottle's base to the point, in metres."""


def stiffness_at(progress: Float[ArrayLike, ""]) -> Float[Array, ""]:
    """Return the fraction of the contact force that acts, as training goes from 0 to 1.

    Contact starts soft, since a policy that strikes a hard socket before it can aim learns only to
    avoid the socket.
    """
    remaining = (_STIFFENING_END - progress) / (_STIFFENING_END - _STIFFENING_START)
    return _INITIAL_STIFFNESS ** jnp.clip(remaining, 0, 1)


def find_contacts(
    workcell: Workcell, frames: Frames, tip: Tip[Array], seat: Array, seat_velocity: Array
) -> Contacts:
    """Return the five points at which the bottle may touch the socket.

    They are its rim on the wall, its side on the bore's upper edge, its rim on the floor, and two
    points of the rim that flank the first.

    Args:
        workcell: The cell, which gives the sizes of the bottle and the socket.
        frames: The pose of each joint's frame.
        tip: The pose and velocity of the bottle's base.
        seat: The position of the seat, in metres.
        seat_velocity: The velocity of the seat, in m/s.
    """
    offset = tip.position - seat
    wall = wall_profile(workcell.socket)
    points = [
        _rim_on_wall(workcell, wall, offset, tip.axis),
        _side_on_edge(workcell, wall, offset, tip.axis),
        _rim_on_floor(workcell, offset, tip.axis),
        _rim_on_wall(workcell, wall, offset, tip.axis, -_FLANK_ANGLE),
        _rim_on_wall(workcell, wall, offset, tip.axis, _FLANK_ANGLE),
    ]
    depth, normal, lever = map(jnp.stack, zip(*points, strict=True))
    return Contacts(
        depth=jnp.where(depth < MAX_DEPTH, depth, -MAX_DEPTH),
        normal=normal,
        velocity=tip.velocity - seat_velocity + jnp.cross(tip.angular_velocity, lever),
        jacobian=point_jacobian(frames, tip.position + lever),
    )


def _rim_on_wall(
    workcell: Workcell, wall: Wall, offset: Array, axis: Array, angle: float = 0.0
) -> _Point:
    """Return the contact of the wall with the point of the rim `angle` radians from its deepest.

    The wall's section is convex, so the contact is with the face of least depth.
    """
    radius = workcell.bottle.radius
    faces = np.flatnonzero(np.diff(wall[:-1], axis=0).any(1))  # those that have a length
    edges = wall[faces + 1] - wall[faces]
    normals = edges[:, ::-1] / np.linalg.norm(edges, axis=1, keepdims=True)
    candidates = []
    for (face_radius, face_height), (inward, up) in zip(wall[faces], normals, strict=True):
        # The rim is deepest on the side to which it is off centre, or on which it hangs low.
        x, y = _unit(inward * offset[:2] - up * radius * axis[:2])
        side = np.cos(angle) * jnp.array([x, y]) + np.sin(angle) * jnp.array([-y, x])
        lever = _rim_lever(radius, side, axis)
        position = offset + lever
        depth = inward * (side @ position[:2] - face_radius) + up * (face_height - position[2])
        candidates.append(_Point(depth, jnp.append(-inward * side, up), lever))
    point = functools.reduce(_shallower, candidates)
    over_socket = offset[:2] @ offset[:2] < (workcell.socket.outer_radius + radius) ** 2
    return point._replace(depth=jnp.where(over_socket, point.depth, -MAX_DEPTH))


def _shallower(first: _Point, second: _Point) -> _Point:
    return jax.tree.map(functools.partial(jnp.where, first.depth < second.depth), first, second)


def _side_on_edge(workcell: Workcell, wall: Wall, offset: Array, axis: Array) -> _Point:
    """Return the contact of the bottle's side with the edge at which the lead-in meets the bore."""
    _, edge_height = wall[1]
    inserted = edge_height - offset[2]
    center = offset[:2] - inserted * axis[:2]
    side = _unit(center)
    depth = side @ center - workcell.socket.clearance
    lever = _rim_lever(workcell.bottle.radius, side, axis)
    # Until the bottle's rim has passed below the edge on this side, `_rim_on_wall` handles the
    # contact.
    depth = jnp.where(inserted > lever[2], depth, -MAX_DEPTH)
    return _Point(depth, jnp.append(-side, 0), lever - inserted * axis)


def _rim_on_floor(workcell: Workcell, offset: Array, axis: Array) -> _Point:
    """Return the contact of the rim's lowest point with the socket's floor."""
    # When the base is nearly level, all of it carries the load, so the lever arm fades to zero.
    lever = _rim_lever(workcell.bottle.radius, -_unit(axis[:2], knee=2e-3), axis)
    in_bore = offset[:2] @ offset[:2] < workcell.socket.bore_radius**2
    depth = jnp.where(in_bore, -FLOOR_GAP - offset[2] - lever[2], -MAX_DEPTH)
    return _Point(depth, jnp.array([0.0, 0.0, 1.0]), lever)


def _rim_lever(radius: float, side: Float[Array, "2"], axis: Array) -> Float[Array, "3"]:
    """Return the vector from the centre of a nearly upright bottle's base to its rim at `side`."""
    return radius * jnp.append(side, side @ axis[:2])


def _unit(vector: Float[Array, "2"], knee: float = 1e-6) -> Float[Array, "2"]:
    """Return the direction of a vector, which fades to zero below the length `knee`."""
    return vector / jnp.sqrt(vector @ vector + knee**2)
