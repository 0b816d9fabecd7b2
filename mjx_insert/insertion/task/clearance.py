"""How deep an attempt goes into the space around the socket, belt, obstacles and the arm itself.

Each depth is in metres, is zero when clear, and begins a margin before the real surface. Unlike a
contact force, it has a gradient before anything touches.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.cell.lane import lane_of
from mjx_insert.cell.scene.models import belt_bounds
from mjx_insert.cell.scene.socket import BELT_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry import distances
from mjx_insert.geometry.kinematics import Frames, Tip, matmul
from mjx_insert.insertion.task.obstacles import obstacle_gaps
from mjx_insert.robot.capsules import BODY_MARGIN, TOOL_GEOMS, Capsules
from mjx_insert.robot.tool import GRIPPER_RADIUS


class Depths(NamedTuple):
    """Sums over the arm's shapes, for one pose or for each row of an attempt."""

    socket: Float[Array, "*rows"]
    """The depth of the links alone, in the socket and in the lane of its neighbours."""
    belt: Float[Array, "*rows"]
    itself: Float[Array, "*rows"]
    obstacle: Float[Array, "*rows"]


def body_depths(
    workcell: Workcell, frames: Frames, tip: Tip, seat: Float[Array, "3"], released: ArrayLike = 0.0
) -> Depths:
    """Return the depths of one pose. `released` is 1 once the gripper has let go, and else 0."""
    capsules = workcell.arm.capsules
    carriers = jnp.concatenate([jnp.eye(4)[None], frames])[capsules.link, :3]
    ends = matmul(carriers, capsules.ends)
    centers, radii = _link_spheres(capsules, ends)
    to_belt = distances.box_distance(matmul(centers, workcell.belt.axes), *belt_bounds(workcell))
    first, second = capsules.pairs.T
    between = distances.segment_distance(ends[first], ends[second], stop_gradient)
    gaps = (
        obstacle_gaps(workcell, ends, tip, seat, released) if workcell.obstacles else jnp.zeros(0)
    )
    to_socket = _socket_distance(workcell, centers - seat)
    if workcell.belt.pitch:
        to_socket = jnp.minimum(to_socket, _lane_distance(workcell, centers, seat))
    return Depths(
        socket=_depth(distances.pairwise_min(to_socket) - radii),
        belt=_depth(distances.pairwise_min(to_belt) - radii)
        + _depth(_bottle_to_belt(workcell, tip)),
        itself=_depth(between - capsules.reach),
        obstacle=_depth(gaps),
    )


def _socket_distance(workcell: Workcell, offset: Float[Array, "*batch 3"]) -> Array:
    """To the solid cylinder around the socket."""
    radius, top = workcell.socket.outer_radius, workcell.socket.depth
    size, center = (radius, (top + BELT_GAP) / 2, 0), (0, 0, (top - BELT_GAP) / 2)
    solid = distances.make_solid("cylinder", size, center)
    return distances.signed_distance(solid, *jnp.unstack(offset, axis=-1))


def _lane_distance(
    workcell: Workcell, points: Float[Array, "*batch 3"], seat: Float[Array, "3"]
) -> Float[Array, "*batch"]:
    """Return about the distance to the neighbours' lane, as if all its sockets were filled."""
    lane = lane_of(workcell)
    bottle = workcell.bottle
    direction, sideways, _ = workcell.belt.axes.T
    offset = points - seat
    along = (offset * direction).sum(-1)
    past_end = jnp.maximum(along - lane.ahead, -along - lane.behind)
    beside = abs((points * sideways).sum(-1) - lane.middle) - lane.half_width
    inside_pitch = lane.pitch - distances.smooth_norm(offset[..., :2])
    level = jnp.maximum(jnp.maximum(past_end, beside), inside_pitch) - bottle.radius
    above = points[..., 2] - lane.top - max(bottle.height, workcell.socket.depth)
    return distances.box_distance(jnp.stack([level, above], -1), -np.inf, 0)


def _bottle_to_belt(workcell: Workcell, tip: Tip) -> Float[Array, ""]:
    (low, high), radius = belt_bounds(workcell), workcell.bottle.radius
    above = tip.position[2] - radius * distances.smooth_norm(tip.axis[:2]) - high[2]
    # Beside the belt the keep-out slopes down at 45 degrees, so the gradient leads over the top.
    on_belt = matmul(tip.position[None], workcell.belt.axes)[0]
    beside = distances.box_distance(on_belt[:2], low[:2], high[:2]) - max(radius, GRIPPER_RADIUS)
    return above + jnp.maximum(beside, 0)


def _depth(distance: Array) -> Array:
    return jnp.maximum(BODY_MARGIN - distance, 0).sum()


def _link_spheres(
    capsules: Capsules, ends: Float[Array, "shapes 3 2"]
) -> tuple[Float[Array, "links 6 3"], np.ndarray]:
    """Spheres along each moving link. The bottle has exact terms, and shields the gripper."""
    chosen = (capsules.link > 0) & ~np.isin(capsules.names, TOOL_GEOMS)
    ends, share = ends[chosen, None], np.linspace(0, 1, 6)[:, None]
    return ends[..., 0] * (1 - share) + ends[..., 1] * share, capsules.radius[chosen]
