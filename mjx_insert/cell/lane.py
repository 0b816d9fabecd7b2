"""The lane: the strip of belt in which sockets can stand, and the tool's clearance from them.

Training, scoring, the checks of a cell and the robot driver all take the lane from here. The served
socket is the one that the arm is filling. Those ahead of it hold a bottle, and those behind do not.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.geometry.kinematics import array_namespace, forward_kinematics, tip_state
from mjx_insert.robot.tool import GRIPPER_RADIUS

if TYPE_CHECKING:
    import jax

OVERSHOOT = 0.2
"""Distance in metres by which the lane extends along the belt past home and the served seat."""

MIN_NEIGHBOURS = 2
"""Least number of neighbours on each side of the served socket."""


class Lane(NamedTuple):
    """The region of the belt in which the seat of a neighbouring socket can be.

    A neighbour's seat is also at least `pitch` away from the served seat.
    """

    pitch: float
    """Least distance between two sockets' centres, in metres."""
    ahead: float
    """Length of the lane downstream of the served seat, in metres."""
    behind: float
    """Length of the lane upstream of the served seat, in metres."""
    middle: float
    """Position of the lane's centre line along the second of `Belt.axes`, in metres."""
    half_width: float
    """Largest distance of a seat from the centre line, in metres."""
    top: float
    """The z coordinate of the highest seat in the cell frame, in metres."""

    @property
    def counts(self) -> tuple[int, int]:
        """Numbers of sockets downstream and upstream that fill the lane at the minimum pitch."""
        ahead = max(math.ceil(self.ahead / self.pitch), MIN_NEIGHBOURS)
        behind = max(math.ceil(self.behind / self.pitch), MIN_NEIGHBOURS)
        return ahead, behind


class JawSize(NamedTuple):
    """The cylinder around a cycle's open jaws."""

    radius: float
    """Radius of the cylinder, in metres."""
    reach: float
    """Distance by which the jaws reach below the held bottle's top, in metres."""


class Disc(NamedTuple):
    """The lower face of one of the tool's cylinders."""

    radius: float
    """Radius of the disc, in metres."""
    rise: float
    """Height of the disc above the bottle's base, in metres."""


class Gap[A](NamedTuple):
    """A disc's clearance from the neighbouring bottles, or from the neighbouring sockets.

    There is no collision if either distance is positive.
    """

    sideways: Float[A, "*batch"]
    """Horizontal distance from the solids, in metres."""
    above: Float[A, "*batch"]
    """Height of the disc's lowest point above the solids' tops, in metres."""


def highest_seat(workcell: Workcell) -> float:
    """Return the z coordinate of the highest seat in the cell frame, in metres.

    Unlike `lane_of`, this also works for a cell without neighbouring sockets.
    """
    return float(workcell.socket.position[2] + workcell.socket.spread[2])


def zone_half_size(workcell: Workcell) -> Float[np.ndarray, "2"]:
    """Return half the extent of the pick-up zone along the belt and across it, in metres."""
    return workcell.socket.spread @ abs(workcell.belt.axes[:, :2])


def tip_at_home(workcell: Workcell) -> Float[np.ndarray, "3"]:
    """Return the position of the bottle's base at home, in metres in the cell frame."""
    chain = workcell.arm.chain
    return tip_state(chain, forward_kinematics(chain, workcell.home), 0 * workcell.home).position


def travel_corners(
    workcell: Workcell, time: float | None = None
) -> tuple[Float[np.ndarray, "corners 3"], Float[np.ndarray, "corners 3"]]:
    """Return the served seat's positions at the start and at the end of each of `zone_extremes`.

    Both are in metres, in the cell frame. `time` gives another end than the episode's, in seconds.
    """
    corners = zone_extremes(workcell)
    return corners.target_pos, corners.target_at(workcell.cycle_time if time is None else time)


@functools.lru_cache(maxsize=4)
def lane_of(workcell: Workcell) -> Lane:
    """Return the lane of a cell with neighbours. It extends past home and past every slot."""
    assert workcell.belt.pitch
    along, across, _ = workcell.belt.axes.T
    visited = np.vstack([tip_at_home(workcell), *(workcell.tray.slots if workcell.tray else [])])
    to_home = (visited[:, None] - np.vstack(travel_corners(workcell))) @ along
    _, half_width = zone_half_size(workcell)
    return Lane(
        pitch=min(workcell.belt.pitch),
        ahead=float(max(to_home.max(), 0)) + OVERSHOOT,
        behind=float(max(-to_home.min(), 0)) + OVERSHOOT,
        middle=float(workcell.socket.position @ across),
        half_width=float(half_width),
        top=highest_seat(workcell),
    )


def outermost_seats(
    workcell: Workcell,
) -> tuple[Float[np.ndarray, "seats 3"], Float[np.ndarray, "filled 3"]]:
    """Return the seats, in metres, whose convex hull holds every socket's seat.

    `Lane` moves with the served seat, whereas these points are fixed in the cell frame. With
    neighbours, they reach past the served socket's travel and past home.

    Returns:
        The outermost seats of any socket, and those of the filled ones while the arm is at home.
    """
    starts, ends = travel_corners(workcell)
    released = ends if workcell.cycle else np.zeros((0, 3))
    if not workcell.belt.pitch:
        return np.vstack([starts, ends]), released
    pitch = min(workcell.belt.pitch)
    along = workcell.belt.axes[:, 0]
    home = tip_at_home(workcell)
    beyond = max(OVERSHOOT, pitch)
    first = starts - (beyond + max(((starts - home) @ along).min(), 0)) * along
    last = ends + (beyond + max(((home - ends) @ along).min(), 0)) * along
    return np.vstack([first, last]), np.vstack([starts + pitch * along, released, last])


def jaw_size(workcell: Workcell) -> JawSize:
    """Return the open jaws' cylinder, from their clearance, their thickness and the retreat."""
    assert workcell.cycle
    return JawSize(
        radius=workcell.bottle.radius + workcell.cycle.jaw_clearance + workcell.cycle.jaw_thickness,
        reach=min(workcell.cycle.retreat, workcell.bottle.height),
    )


def tool_discs(workcell: Workcell) -> dict[str, Disc]:
    """Return the tool's discs by name: "bottle", and "jaws" and "gripper" if the tool has them."""
    bottle = workcell.bottle
    discs = {"bottle": Disc(bottle.radius, 0.0)}
    if workcell.cycle:
        jaws = jaw_size(workcell)
        discs["jaws"] = Disc(jaws.radius, bottle.height - jaws.reach)
    if workcell.gripper.length > bottle.height:
        discs["gripper"] = Disc(GRIPPER_RADIUS, bottle.height)
    return discs


def lane_gaps[A: (np.ndarray, jax.Array)](
    workcell: Workcell,
    disc: Disc,
    offset: Float[A, "*batch 3"],
    axis: Float[A, "*batch 3"],
    seat: Float[A, "*batch 3"],
    pitch: float | None = None,
) -> tuple[Gap[A], Gap[A]]:
    """Return a disc's gaps to every bottle and to every socket that the lane could hold.

    The neighbours may be at any yaw, and at any distance of at least the minimum pitch.

    Args:
        workcell: A cell with neighbours.
        disc: One of `tool_discs`.
        offset: The vector from the served seat to the bottle's base, in metres.
        axis: The unit vector from the flange to the bottle's base.
        seat: The position of the served seat, in metres.
        pitch: A least pitch in metres, in place of the lane's. Zero counts the served socket as
            filled.

    Returns:
        The gap to the bottles, and the gap to the sockets.
    """
    lane = lane_of(workcell)
    least_pitch = lane.pitch if pitch is None else pitch
    xp = array_namespace(offset)
    direction, sideways, _ = workcell.belt.axes.T
    center = offset - disc.rise * axis
    along = (center * direction).sum(-1)
    across = (center * sideways).sum(-1)
    middle = lane.middle - (seat * sideways).sum(-1)
    edges = (middle - lane.half_width, middle + lane.half_width)
    inside_pitch = least_pitch - smooth_norm(center[..., :2])

    def distance_to_seats(downstream: A) -> A:
        """Return a lower bound on the disc's horizontal distance to the seats on one side.

        `downstream` is the disc's offset from the served seat towards that side, in metres.
        """
        squares = []
        for edge in edges:
            start = xp.sqrt(xp.maximum(least_pitch**2 - edge**2, 1e-12))
            beside = xp.maximum(abs(across - edge / 2) - abs(edge / 2), 0)
            squares.append(xp.maximum(start - downstream, 0) ** 2 + beside**2)
        return xp.maximum(xp.sqrt(xp.minimum(*squares) + 1e-12), inside_pitch) - disc.radius

    # Written this way, two discs of equal radius share no subexpression. The generated code then
    # keeps its structure, and can be reused, when the radii differ.
    drop = disc.radius * (smooth_norm(axis[..., :2]) + disc.rise / disc.radius * axis[..., 2])
    height = seat[..., 2] + offset[..., 2] - drop - lane.top
    bottle = workcell.bottle
    socket = workcell.socket
    return (
        Gap(distance_to_seats(along) - bottle.radius, height - bottle.height + FLOOR_GAP),
        Gap(distance_to_seats(abs(along)) - socket.outer_radius, height - socket.depth),
    )
