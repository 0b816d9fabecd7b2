"""How deep an attempt goes into the space around the socket, belt, obstacles and the arm itself.

Each depth is in metres, is zero when clear, and begins a margin before the real surface. Unlike a
contact force, it has a gradient before anything touches.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.arm import Arm
from mjx_insert.cell.capsules import BODY_MARGIN, TOOL, Capsules
from mjx_insert.cell.scene import BELT_GAP, GRIPPER_RADIUS, belt_axes, belt_bounds
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import Tip, product
from mjx_insert.task.geometry import box_distance, segment_distance, smooth_norm
from mjx_insert.task.obstacles import obstacle_gaps


class Depths(NamedTuple):
    """Sums over the arm's shapes, for one pose or for each row of an attempt."""

    socket: Float[Array, "*rows"]
    """Of the links alone."""
    belt: Float[Array, "*rows"]
    itself: Float[Array, "*rows"]
    obstacle: Float[Array, "*rows"]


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
    return Depths(
        socket=_depth(_socket_distance(cell, centers - seat).min(-1) - radii),
        belt=_depth(links_to_belt) + _depth(_bottle_to_belt(cell, tip)),
        itself=_depth(segment_distance(ends[first], ends[second]) - capsules.reach),
        obstacle=_depth(obstacle_gaps(cell, arm, ends, tip, seat))
        if cell.obstacles
        else jnp.zeros(()),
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


def _link_spheres(
    capsules: Capsules, ends: Float[Array, "shapes 3 2"]
) -> tuple[Float[Array, "links 6 3"], np.ndarray]:
    """Spheres along each moving link. The bottle has exact terms, and shields the gripper."""
    chosen = (capsules.link > 0) & ~np.isin(capsules.names, TOOL)
    ends, share = ends[chosen, None], np.linspace(0, 1, 6)[:, None]
    return ends[..., 0] * (1 - share) + ends[..., 1] * share, capsules.radius[chosen]
