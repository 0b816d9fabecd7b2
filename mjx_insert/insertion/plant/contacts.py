"""Where the bottle touches the socket. Both are round, so a few points are enough."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.scene import CONTACT_TIME, FRICTION
from mjx_insert.cell.socket import FLOOR_GAP, Wall, wall_profile
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import Frames, Tip
from mjx_insert.physics.contact.law import ContactLaw, Contacts

LAW = ContactLaw(CONTACT_TIME, FRICTION)
SOFTEST, STIFFENING = 0.01, (0.15, 0.5)  # a share of the force, and of the updates
# An untrained arm passes through the socket. Contact that deep would only throw it off, so it is
# ignored, and the `socket` loss term deals with it.
MAX_DEPTH = 0.003  # m
# The rim lies along the wall over an arc. On one point alone, a hard blow would make it swirl.
FLANK = np.radians(25)
_UP = np.array([0.0, 0.0, 1.0])

Touch = tuple[Float[Array, ""], Float[Array, "3"], Float[Array, "3"]]
"""A depth, the way out, and the lever from the middle of the bottle's base to the point."""


def stiffness_at(progress: Float[ArrayLike, ""]) -> Float[Array, ""]:
    """The share of contact that acts, as training goes from 0 to 1.

    An arm that meets a hard socket before it can aim learns only to stay away from it.
    """
    return SOFTEST ** jnp.clip((STIFFENING[1] - progress) / (STIFFENING[1] - STIFFENING[0]), 0, 1)


def find_contacts(
    workcell: Workcell, frames: Frames, tip: Tip, seat: Array, seat_velocity: Array
) -> Contacts:
    """The bottle's rim on the wall, its side on the bore's upper edge, and its rim on the floor.

    Two more points of the rim flank the first.
    """
    offset, wall = tip.position - seat, wall_profile(workcell.socket)
    found = (
        _rim_on_wall(workcell, wall, offset, tip.axis),
        _side_on_edge(workcell, wall, offset, tip.axis),
        _rim_on_floor(workcell, offset, tip.axis),
        *(_rim_on_wall(workcell, wall, offset, tip.axis, turn) for turn in (-FLANK, FLANK)),
    )
    depth, normal, lever = map(jnp.stack, zip(*found, strict=True))
    return Contacts(
        depth=jnp.where(depth < MAX_DEPTH, depth, -MAX_DEPTH),
        normal=normal,
        velocity=tip.velocity - seat_velocity + jnp.cross(tip.angular_velocity, lever),
        jacobian=point_jacobian(frames, tip.position + lever),
    )


def point_jacobian(frames: Frames, points: Float[Array, "*n 3"]) -> Float[Array, "*n joints 3"]:
    """How each joint moves points of the last link."""
    return jnp.cross(frames[:, :3, 2], points[..., None, :] - frames[:, :3, 3])


def _rim_on_wall(
    workcell: Workcell, wall: Wall, offset: Array, axis: Array, turn: float = 0.0
) -> Touch:
    """The point of the rim `turn` radians from its deepest.

    The wall's section is convex, so the way out is through the face of least depth.
    """
    radius, present = workcell.bottle.radius, np.flatnonzero(np.diff(wall[:-1], axis=0).any(1))
    edges = wall[present + 1] - wall[present]
    slants = edges[:, ::-1] / np.linalg.norm(edges, axis=1, keepdims=True)
    faces = []
    for start, (inward, up) in zip(wall[present], slants, strict=True):
        # The rim is deepest on the side to which it is off centre, or on which it hangs low.
        x, y = _unit(inward * offset[:2] - up * radius * axis[:2])
        side = np.cos(turn) * jnp.array([x, y]) + np.sin(turn) * jnp.array([-y, x])
        lever = _to_rim(radius, side, axis)
        point = offset + lever
        depth = inward * (side @ point[:2] - start[0]) + up * (start[1] - point[2])
        faces.append((depth, jnp.append(-inward * side, up), lever))
    depth, normal, lever = functools.reduce(_nearer, faces)
    over_socket = offset[:2] @ offset[:2] < (workcell.socket.outer_radius + radius) ** 2
    return jnp.where(over_socket, depth, -MAX_DEPTH), normal, lever


def _nearer(first: Touch, second: Touch) -> Touch:
    return jax.tree.map(functools.partial(jnp.where, first[0] < second[0]), first, second)


def _side_on_edge(workcell: Workcell, wall: Wall, offset: Array, axis: Array) -> Touch:
    radius, inserted = workcell.bottle.radius, wall[1, 1] - offset[2]
    center = offset[:2] - inserted * axis[:2]
    side = _unit(center)
    depth = side @ center - workcell.socket.clearance
    lever = _to_rim(radius, side, axis)
    # Until the rim has passed the edge on this side, the contact is the rim's.
    depth = jnp.where(inserted > lever[2], depth, -MAX_DEPTH)
    return depth, jnp.append(-side, 0), lever - inserted * axis


def _rim_on_floor(workcell: Workcell, offset: Array, axis: Array) -> Touch:
    # Nearly level, the whole base carries the load, and the lever shrinks to nothing.
    lever = _to_rim(workcell.bottle.radius, -_unit(axis[:2], knee=2e-3), axis)
    in_bore = offset[:2] @ offset[:2] < workcell.socket.bore_radius**2
    return jnp.where(in_bore, -FLOOR_GAP - offset[2] - lever[2], -MAX_DEPTH), jnp.array(_UP), lever


def _to_rim(radius: float, side: Float[Array, "2"], axis: Array) -> Float[Array, "3"]:
    """From the middle of a nearly upright bottle's base to its rim."""
    return radius * jnp.append(side, side @ axis[:2])


def _unit(vector: Float[Array, "2"], knee: float = 1e-6) -> Float[Array, "2"]:
    return vector / jnp.sqrt(vector @ vector + knee**2)
