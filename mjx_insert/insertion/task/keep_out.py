"""The keep-out losses' geometry: how deep the arm and its tool are in the spaces around solids.

Each depth is in metres, is zero when clear, and begins a margin before the real surface. Unlike a
contact force, it has a gradient before anything touches. The spaces are shaped so that their
gradients lead the bottle past its neighbours into the socket, and the open gripper away.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float

from mjx_insert.cell.episodes import GRIP_OFFSET
from mjx_insert.cell.lane import jaw_size, lane_gaps, lane_of, tool_discs
from mjx_insert.cell.scene.models import belt_bounds
from mjx_insert.cell.scene.socket import BELT_GAP, FLOOR_GAP
from mjx_insert.cell.transfers import empty_tool_height, transfers
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import KEEP_OUT, Cycle, Workcell
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.geometry import distances
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.geometry.kinematics import Frames, Tip, matmul
from mjx_insert.insertion.task.obstacles import obstacle_gaps, tool_margin
from mjx_insert.robot.capsules import BODY_MARGIN, TOOL_GEOMS, Capsules
from mjx_insert.robot.tool import GRIPPER_RADIUS

BORE_MARGIN = 0.6
"""The fraction of the socket's clearance that the loss keeps free, in a cell without contact."""
CHAMFER_FRACTION = 0.75
"""The fraction of the chamfer's width on which a bottle may land, in a cell with contact."""
RIM_MARGIN = 0.003
"""The space to keep free above the socket's mouth, in metres."""
JAW_FRACTION = 0.5
"""The fraction of `cycle.jaw_clearance_mm` that the rising gripper may stray at no cost."""
SAMPLE_STEP = 0.004
"""The longest time between two checks of the tool against a socket, in seconds."""

_SPHERES_PER_LINK = 6
_EDGE_SLOPE = 3  # with which a keep-out falls away at its edge. A sheer edge would trap the tool.
_SHEER_SLOPE = 50.0


class PenetrationDepths(NamedTuple):
    """Depths in metres, summed over the arm's shapes, for one pose or each row of an attempt."""

    socket: Float[Array, "*rows"]
    """The depth of the links, without the tool, in the socket and in its neighbours' lane."""
    belt: Float[Array, "*rows"]
    """The depth of the links and the bottle in the belt."""
    itself: Float[Array, "*rows"]
    """The overlap of the arm's own shapes."""
    obstacle: Float[Array, "*rows"]
    """The depth of the links and the tool in the obstacles."""


# The arm, in one pose


def body_depths(
    workcell: Workcell, frames: Frames, tip: Tip, seat: Float[Array, "3"], released: ArrayLike = 0.0
) -> PenetrationDepths:
    """Return the depths of one pose. `released` is 1 once the gripper has let go, and else 0."""
    capsules = workcell.arm.capsules
    carriers = jnp.concatenate([jnp.eye(4)[None], frames])[capsules.link, :3]
    ends = matmul(carriers, capsules.ends)
    centers, radii = _link_spheres(capsules, ends)
    to_belt = distances.box_distance(matmul(centers, workcell.belt.axes), *belt_bounds(workcell))
    first, second = capsules.pairs.T
    between_links = distances.segment_distance(ends[first], ends[second], stop_gradient)
    to_obstacles = jnp.zeros(0)
    if workcell.obstacles:
        to_obstacles = obstacle_gaps(workcell, ends, tip, seat, released)
    to_socket = _socket_distance(workcell, centers - seat)
    if workcell.belt.pitch:
        to_socket = jnp.minimum(to_socket, _lane_distance(workcell, centers, seat))
    links_in_belt = _depth(distances.pairwise_min(to_belt) - radii)
    return PenetrationDepths(
        socket=_depth(distances.pairwise_min(to_socket) - radii),
        belt=links_in_belt + _depth(_bottle_to_belt(workcell, tip)),
        itself=_depth(between_links - capsules.reach),
        obstacle=_depth(to_obstacles),
    )


def _depth(distance: Array) -> Array:
    """Return the sum of the depths by which signed distances fall below `BODY_MARGIN`, in m."""
    return jnp.maximum(BODY_MARGIN - distance, 0).sum()


def _link_spheres(
    capsules: Capsules, ends: Float[Array, "shapes 3 2"]
) -> tuple[Float[Array, "links spheres 3"], Float[np.ndarray, " links"]]:
    """Return the centres and the radii of spheres along each moving link.

    The tool has no spheres: the bottle has exact terms of its own, and shields the gripper.
    """
    is_link = (capsules.link > 0) & ~np.isin(capsules.names, TOOL_GEOMS)
    ends = ends[is_link, None]
    fraction = np.linspace(0, 1, _SPHERES_PER_LINK)[:, None]
    return ends[..., 0] * (1 - fraction) + ends[..., 1] * fraction, capsules.radius[is_link]


def _socket_distance(workcell: Workcell, offset: Float[Array, "*batch 3"]) -> Array:
    """Return the signed distance in m to the socket's outer cylinder, from offsets to the seat."""
    socket = workcell.socket
    size = socket.outer_radius, (socket.depth + BELT_GAP) / 2, 0
    center = 0, 0, (socket.depth - BELT_GAP) / 2
    solid = distances.make_solid("cylinder", size, center)
    return distances.signed_distance(solid, *jnp.unstack(offset, axis=-1))


def _lane_distance(
    workcell: Workcell, points: Float[Array, "*batch 3"], seat: Float[Array, "3"]
) -> Float[Array, "*batch"]:
    """Return the approximate distance in m to the neighbours' lane, with every socket filled."""
    lane = lane_of(workcell)
    bottle = workcell.bottle
    direction, sideways, _ = workcell.belt.axes.T
    offset = points - seat
    along = (offset * direction).sum(-1)
    past_end = jnp.maximum(along - lane.ahead, -along - lane.behind)
    beside = abs((points * sideways).sum(-1) - lane.middle) - lane.half_width
    inside_pitch = lane.pitch - smooth_norm(offset[..., :2])
    level = jnp.maximum(jnp.maximum(past_end, beside), inside_pitch) - bottle.radius
    above = points[..., 2] - lane.top - max(bottle.height, workcell.socket.depth)
    return distances.box_distance(jnp.stack([level, above], -1), -np.inf, 0)


def _bottle_to_belt(workcell: Workcell, tip: Tip) -> Float[Array, ""]:
    """Return the height in m of the bottle's lowest point above the belt's keep-out."""
    low, high = belt_bounds(workcell)
    radius = workcell.bottle.radius
    above = tip.position[2] - radius * smooth_norm(tip.axis[:2]) - high[2]
    # Beside the belt the keep-out slopes down, so the gradient leads over the top.
    on_belt = matmul(tip.position[None], workcell.belt.axes)[0]
    beside = distances.box_distance(on_belt[:2], low[:2], high[:2]) - max(radius, GRIPPER_RADIUS)
    return above + _slope(workcell) * jnp.maximum(beside, 0)


def _slope(workcell: Workcell) -> float:
    """Return the slope with which the keep-outs of the belt and the socket fall away outside.

    With a tray they are sheer. A planned path leads over them, and a gentle slope would reach down
    to a station on a lower level.
    """
    return _SHEER_SLOPE if workcell.tray else 1.0


# The tool, along its path between the rows


def bottle_in_socket(
    workcell: Workcell, tip: Tip, seat: Float[Array, "rows 3"], yaw_error: Array | np.ndarray
) -> Float[Array, "samples steps"]:
    """Return the bottle's depth in m in the socket's wall and floor, several times a step."""
    offset, axis = _between_steps(workcell.control_step, tip, seat)
    is_round = not any(workcell.bottle.core)
    yaw = jnp.broadcast_to(0.0 if is_round else yaw_error[1:], offset.shape[:2])
    return elementwise(functools.partial(_bottle_depth, workcell), 2)(offset, axis, yaw)


def _bottle_depth(workcell: Workcell, offset: Array, axis: Array, yaw_error: Array) -> Array:
    socket = workcell.socket
    radius = workcell.bottle.radius
    lean = axis[..., :2]
    lowest = offset[..., 2] - radius * smooth_norm(lean)
    above_mouth = lowest - socket.depth
    # A leaning bottle is furthest off centre either at its base or where it passes the mouth.
    at_mouth = offset[..., :2] + lean * jnp.minimum(above_mouth, 0)[..., None]
    off_center = jnp.maximum(smooth_norm(offset[..., :2]), smooth_norm(at_mouth))
    if core := math.hypot(*workcell.bottle.core):  # a yaw error moves the bottle's ends sideways
        off_center += core * smooth_norm(yaw_error[..., None])
    # Outside, the keep-out slopes down like a cone. A vertical wall would trap the bottle.
    beyond = jnp.maximum(off_center - socket.outer_radius - radius - RIM_MARGIN, 0)
    beyond *= _slope(workcell)
    if workcell.contact:  # the chamfer guides the bottle the rest of the way
        free = socket.clearance + CHAMFER_FRACTION * socket.chamfer
    else:
        free = (1 - BORE_MARGIN) * max(socket.clearance - workcell.imperfections.grasp_offset, 0)
    in_wall = jnp.minimum(off_center - free, RIM_MARGIN - above_mouth - beyond)
    in_floor = jnp.minimum(-FLOOR_GAP / 2 - lowest, socket.bore_radius - off_center)
    return jnp.maximum(jnp.maximum(in_wall, in_floor), 0)


def gripper_at_bottle(
    control_step: float, cycle: Cycle, tip: Tip, seat: Float[Array, "rows 3"]
) -> Float[Array, "samples steps"]:
    """Return the open gripper's depth in m in the keep-out around a seated bottle.

    The keep-out leaves a vertical channel free, through which the gripper must rise.
    """
    offset, _ = _between_steps(control_step, tip, seat)
    return elementwise(functools.partial(_gripper_depth, cycle), 2)(offset)


def _gripper_depth(cycle: Cycle, offset: Array) -> Array:
    sideways = smooth_norm(offset[..., :2])
    below = cycle.retreat + RIM_MARGIN - offset[..., 2]
    beyond = jnp.maximum(sideways - KEEP_OUT - RIM_MARGIN, 0)
    off_center = sideways - JAW_FRACTION * cycle.jaw_clearance
    return jnp.maximum(jnp.minimum(off_center, below - _EDGE_SLOPE * beyond), 0)


def bottle_in_tray(
    workcell: Workcell,
    tip: Tip,
    seat: Float[Array, "rows 3"],
    slot: Float[Array, "3"],
    yaw_error: Float[Array, " rows"],
) -> Float[Array, "samples steps"]:
    """Return the depth in m of the held bottle and the jaws in the tray and its other bottles.

    The keep-out covers the whole tray, and leaves each of its gates free over the bottle's `slot`.
    """
    offset, axis = _between_steps(workcell.control_step, tip, seat)
    position, _ = _between_steps(workcell.control_step, tip, jnp.zeros_like(seat))
    yaw = jnp.broadcast_to(yaw_error[1:], offset.shape[:2])
    slots = jnp.broadcast_to(slot, offset.shape)
    depth = elementwise(functools.partial(_tray_depth, workcell), 2)
    return depth(position, slots, offset, axis, yaw)


def _tray_depth(
    workcell: Workcell, position: Array, slot: Array, to_seat: Array, axis: Array, yaw_error: Array
) -> Array:
    assert workcell.tray
    bottle = workcell.bottle
    lifting, _ = transfers(workcell)
    pocket, *among_bottles = lifting.origin.gates
    offset = position - slot
    lean = smooth_norm(axis[..., :2])
    lowest = position[..., 2] - bottle.radius * lean
    swing = math.hypot(*bottle.core) * smooth_norm(yaw_error[..., None])
    low, high = tray_bounds(workcell)[:, :2]
    beside = distances.box_distance(position[..., :2], low, high) - jaw_size(workcell).radius
    beyond = _SHEER_SLOPE * jnp.maximum(beside - tool_margin(to_seat), 0)

    def in_gate(top: float, stray: Array) -> Array:
        return jnp.maximum(jnp.minimum(stray, top + RIM_MARGIN - lowest - beyond), 0)

    room = pocket.play[0] - GRIP_OFFSET - workcell.imperfections.grasp_offset
    free = GRIP_OFFSET + (1 - BORE_MARGIN) * max(room, 0)
    stray = smooth_norm(offset[..., :2]) + swing + lean * workcell.tray.depth
    total = in_gate(pocket.top, stray - free)
    in_floor = -(FLOOR_GAP + GRIP_OFFSET) / 2 - offset[..., 2]
    total += jnp.maximum(jnp.minimum(in_floor, pocket.play[0] - stray), 0)
    for gate in among_bottles:
        play = np.maximum(gate.play - RIM_MARGIN, gate.play / 2)
        along_x, along_y = jnp.unstack(abs(offset[..., :2]) - play, axis=-1)
        stray = jnp.maximum(along_x, along_y) + swing + lean * (gate.top - lowest)
        total += in_gate(gate.top, stray)
    return total


def gripper_between_stations(
    workcell: Workcell, tip: Tip, seat: Float[Array, "rows 3"], slot: Float[Array, "3"]
) -> Float[Array, "samples steps"]:
    """Return the empty tool's depth in m in the space below its way to the next `slot`.

    The keep-out leaves two vertical channels free: over the seat, and over that slot.
    """
    from_seat, _ = _between_steps(workcell.control_step, tip, seat)
    from_slot, _ = _between_steps(workcell.control_step, tip, jnp.broadcast_to(slot, seat.shape))
    return elementwise(functools.partial(_empty_tool_depth, workcell), 2)(from_seat, from_slot)


def _empty_tool_depth(workcell: Workcell, from_seat: Array, from_slot: Array) -> Array:
    assert workcell.cycle
    assert workcell.tray
    free = JAW_FRACTION * workcell.cycle.jaw_clearance
    off_seat = smooth_norm(from_seat[..., :2]) - free
    off_slot = smooth_norm(from_slot[..., :2]) - free
    rise = from_slot[..., 2]
    below = empty_tool_height(workcell) - workcell.tray.origin[2] + RIM_MARGIN - rise
    between = jnp.minimum(jnp.minimum(off_seat, off_slot), below)
    on_bottle = jnp.minimum(-FLOOR_GAP / 2 - rise, free - off_slot)
    return jnp.maximum(jnp.maximum(between, on_bottle), 0)


def tool_in_lane(
    workcell: Workcell,
    tip: Tip,
    seat: Float[Array, "rows 3"],
    held: Bool[Array, " rows"] | Bool[np.ndarray, " rows"],
) -> Float[Array, "samples steps"]:
    """Return the tool's depth in m in the neighbours' lane, with a margin around the lane.

    The bottle counts only in the rows in which it is `held`.
    """
    offset, axis = _between_steps(workcell.control_step, tip, seat)
    seats = jnp.broadcast_to(seat[1:], offset.shape)
    holds = jnp.broadcast_to(1.0 * held[1:], offset.shape[:2])
    return elementwise(functools.partial(_lane_depth, workcell), 2)(offset, axis, seats, holds)


def _lane_depth(workcell: Workcell, offset: Array, axis: Array, seat: Array, held: Array) -> Array:
    margin = tool_margin(offset)
    total = jnp.zeros(held.shape)
    for name, disc in tool_discs(workcell).items():
        for gap in lane_gaps(workcell, disc, offset, axis, seat):
            sideways = jnp.maximum(margin - gap.sideways, 0)
            down = jnp.maximum(margin - gap.above, 0)
            # This is near the smaller of the two, but its gradient leads both up and aside.
            depth = sideways * down / (sideways + down + 1e-6)
            total += depth * held if name == "bottle" else depth
    return total


class _ToolState(NamedTuple):
    """The tip's offset from the seat, its velocity and its axis."""

    offset: Array
    velocity: Array
    axis: Array


def _between_steps(
    control_step: float, tip: Tip, seat: Float[Array, "rows 3"]
) -> tuple[Float[Array, "samples steps 3"], Float[Array, "samples steps 3"]]:
    """Return the tip's offset from the seat and its axis, at several times within each step.

    The rows alone would not do, since in one step the bottle could cut clean across a rim.
    """
    count = math.ceil(control_step / SAMPLE_STEP)
    fraction = (np.arange(1, count + 1) / count)[:, None]

    def interpolate(start: _ToolState, end: _ToolState) -> tuple[Array, Array]:
        change = jax.tree.map(jnp.subtract, end, start)
        # Under a torque that is constant through the step, the path is a parabola.
        bend = fraction * (1 - fraction) * control_step / 2 * change.velocity
        return start.offset + fraction * change.offset - bend, start.axis + fraction * change.axis

    rows = _ToolState(tip.position - seat, tip.velocity, tip.axis)
    starts = jax.tree.map(lambda each: each[:-1], rows)
    ends = jax.tree.map(lambda each: each[1:], rows)
    return jax.vmap(elementwise(interpolate, 0), out_axes=1)(starts, ends)
