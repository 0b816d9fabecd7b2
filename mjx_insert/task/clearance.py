"""How deep an attempt goes into the space around the socket, the belt and the arm itself.

Each depth is in metres, is zero when clear, and begins a margin before the real surface. Unlike a
contact force, it has a gradient before anything touches.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.arm import Arm, Capsules
from mjx_insert.cell.scene import BELT_GAP, FLOOR_GAP, GRIPPER_RADIUS, belt_axes, belt_bounds
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import Tip, product
from mjx_insert.task.geometry import box_distance, segment_distance, smooth_norm

BORE_MARGIN = 0.6  # the share of the clearance to keep free
RIM_MARGIN = 0.003  # m above the socket's mouth
BODY_MARGIN = 0.005  # m around the arm's links and above the belt
SAMPLE_STEP = 0.004  # s between checks of the bottle against the socket


class Depths(NamedTuple):
    """Sums over the arm's shapes, for one pose or for each row of an attempt."""

    socket: Float[Array, "*rows"]
    """Of the links alone."""
    belt: Float[Array, "*rows"]
    itself: Float[Array, "*rows"]


def bottle_in_socket(
    cell: Cell, tip: Tip, seat: Float[Array, "rows 3"]
) -> Float[Array, "samples steps"]:
    """The bottle's depth in the socket's wall and floor, several times in each control step."""
    offset, axis = _between_steps(cell.control_step, tip, seat)
    radius, clearance = cell.bottle.diameter_mm / 2000, cell.socket.clearance_mm / 1000
    lean = axis[..., :2]
    lowest = offset[..., 2] - radius * smooth_norm(lean)
    above_mouth = lowest - cell.socket.depth_mm / 1000
    # A leaning bottle is furthest off centre either at its base or where it passes the mouth.
    at_mouth = offset[..., :2] + lean * jnp.minimum(above_mouth, 0)[..., None]
    off_center = jnp.maximum(smooth_norm(offset[..., :2]), smooth_norm(at_mouth))
    # Outside, the socket slopes away like a volcano. A sheer wall would trap the bottle beside it.
    beyond = jnp.maximum(off_center - cell.outer_radius - radius - RIM_MARGIN, 0)
    wall = jnp.minimum(
        off_center - (1 - BORE_MARGIN) * clearance, RIM_MARGIN - above_mouth - beyond
    )
    floor = jnp.minimum(-FLOOR_GAP / 2 - lowest, cell.bore_radius - off_center)
    return jnp.maximum(jnp.maximum(wall, floor), 0)


def body_depths(
    cell: Cell, arm: Arm, frames: Float[Array, "joints 4 4"], tip: Tip, seat: Float[Array, "3"]
) -> Depths:
    """The depths of one pose."""
    capsules = arm.capsules
    carriers = jnp.concatenate([jnp.eye(4)[None], frames])[capsules.link, :3]
    ends = product(carriers, capsules.ends)
    centers, radii = _link_spheres(capsules, ends)
    links_to_belt = (
        box_distance(product(centers, belt_axes(cell)), *belt_bounds(cell)).min(-1) - radii
    )
    first, second = capsules.pairs.T
    reach = capsules.radius[first] + capsules.radius[second]
    return Depths(
        socket=_depth(_socket_distance(cell, centers - seat).min(-1) - radii),
        belt=_depth(links_to_belt) + _depth(_bottle_to_belt(cell, tip)),
        itself=_depth(segment_distance(ends[first], ends[second]) - reach),
    )


def _socket_distance(cell: Cell, offset: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    """To the solid cylinder around the socket."""
    profile = jnp.stack([smooth_norm(offset[..., :2]), offset[..., 2]], -1)
    low = np.array([-cell.outer_radius, -BELT_GAP])
    return box_distance(profile, low, np.array([cell.outer_radius, cell.socket.depth_mm / 1000]))


def _bottle_to_belt(cell: Cell, tip: Tip) -> Float[Array, ""]:
    (low, high), radius = belt_bounds(cell), cell.bottle.diameter_mm / 2000
    above = tip.position[2] - radius * smooth_norm(tip.axis[:2]) - high[2]
    # To the bottle the belt is another volcano, so that there is no way through or under it.
    on_belt = product(tip.position[None], belt_axes(cell))[0]
    beside = box_distance(on_belt[:2], low[:2], high[:2]) - max(radius, GRIPPER_RADIUS)
    return above + jnp.maximum(beside, 0)


def _depth(distance: Array) -> Array:
    return jnp.maximum(BODY_MARGIN - distance, 0).sum()


def _between_steps(
    step: float, tip: Tip, seat: Float[Array, "rows 3"]
) -> tuple[Float[Array, "samples steps 3"], Array]:
    """The tip's offset from the seat, and its axis. In one step it could cut clean across a rim."""
    count = math.ceil(step / SAMPLE_STEP)
    share = (np.arange(1, count + 1) / count)[:, None, None]
    offset = tip.position - seat
    # A held torque bends the path into a parabola.
    bend = share * (1 - share) * step / 2 * jnp.diff(tip.velocity, axis=0)
    return (
        offset[:-1] + share * jnp.diff(offset, axis=0) - bend,
        tip.axis[:-1] + share * jnp.diff(tip.axis, axis=0),
    )


def _link_spheres(
    capsules: Capsules, ends: Float[Array, "shapes 3 2"]
) -> tuple[Float[Array, "links 6 3"], np.ndarray]:
    """Spheres along each moving link. The bottle has exact terms, and shields the gripper."""
    chosen = (capsules.link > 0) & ~np.isin(capsules.names, ["gripper", "bottle"])
    ends, share = ends[chosen, None], np.linspace(0, 1, 6)[:, None]
    return ends[..., 0] * (1 - share) + ends[..., 1] * share, capsules.radius[chosen]
