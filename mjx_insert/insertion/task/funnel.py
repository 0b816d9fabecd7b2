"""The keep-outs that lead the bottle past its neighbours into the socket, and the gripper away."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mjx_insert.cell.lane import lane_gaps, tool_discs
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.workcell import KEEP_OUT, Cycle, Workcell
from mjx_insert.codegen.fuse.fusion import elementwise
from mjx_insert.geometry.distances import smooth_norm
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.task.obstacles import tool_margin

BORE_MARGIN = 0.6  # the share of the clearance to keep free
CHAMFER_SHARE = 0.75  # of the chamfer, on which a bottle that may touch may land
RIM_MARGIN = 0.003  # m above the socket's mouth
JAW_SHARE = 0.5  # of the jaws' clearance, within which the gripper rises
SAMPLE_STEP = 0.004  # s between checks of the bottle against the socket


def bottle_in_socket(
    workcell: Workcell, tip: Tip, seat: Array, yaw_error: Any = 0.0
) -> Float[Array, "samples steps"]:
    """The bottle's depth in the socket's wall and floor, several times in each control step."""
    offset, axis = _between_steps(workcell.control_step, tip, seat)
    turn = jnp.broadcast_to(yaw_error[1:] if any(workcell.bottle.core) else 0.0, offset.shape[:2])
    return elementwise(functools.partial(_bottle_depth, workcell), 2)(offset, axis, turn)


def _bottle_depth(workcell: Workcell, offset: Array, axis: Array, turn: Array) -> Array:
    radius, clearance = workcell.bottle.radius, workcell.socket.clearance
    lean = axis[..., :2]
    lowest = offset[..., 2] - radius * smooth_norm(lean)
    above_mouth = lowest - workcell.socket.depth
    # A leaning bottle is furthest off centre either at its base or where it passes the mouth.
    at_mouth = offset[..., :2] + lean * jnp.minimum(above_mouth, 0)[..., None]
    off_center = jnp.maximum(smooth_norm(offset[..., :2]), smooth_norm(at_mouth))
    if core := math.hypot(*workcell.bottle.core):  # a turn moves the bottle's ends sideways
        off_center += core * smooth_norm(turn[..., None])
    # Outside, the keep-out slopes down like a cone. A vertical wall would trap the bottle.
    beyond = jnp.maximum(off_center - workcell.socket.outer_radius - radius - RIM_MARGIN, 0)
    free = (1 - BORE_MARGIN) * max(clearance - workcell.imperfections.grasp_offset, 0)
    if workcell.contact:  # the chamfer guides the bottle the rest of the way
        free = clearance + CHAMFER_SHARE * workcell.socket.chamfer
    wall = jnp.minimum(off_center - free, RIM_MARGIN - above_mouth - beyond)
    floor = jnp.minimum(-FLOOR_GAP / 2 - lowest, workcell.socket.bore_radius - off_center)
    return jnp.maximum(jnp.maximum(wall, floor), 0)


def gripper_at_bottle(
    step: float, cycle: Cycle, tip: Tip, seat: Array
) -> Float[Array, "samples steps"]:
    """The open gripper's depth in the space around a seated bottle, off the straight way up."""
    offset, _ = _between_steps(step, tip, seat)
    return elementwise(functools.partial(_gripper_depth, cycle), 2)(offset)


def _gripper_depth(cycle: Cycle, offset: Array) -> Array:
    sideways = smooth_norm(offset[..., :2])
    below = cycle.retreat + RIM_MARGIN - offset[..., 2]
    beyond = jnp.maximum(sideways - KEEP_OUT - RIM_MARGIN, 0)
    return jnp.maximum(
        jnp.minimum(sideways - JAW_SHARE * cycle.jaw_clearance, below - 3 * beyond), 0
    )


def tool_in_lane(
    workcell: Workcell, tip: Tip, seat: Float[Array, "rows 3"], held: Bool[Array, " rows"]
) -> Float[Array, "samples steps"]:
    """Return the tool's depth in the space where a neighbour can stand and its margin, in metres.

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


def _between_steps(step: float, tip: Tip, seat: Float[Array, "rows 3"]) -> tuple[Array, Array]:
    """The tip's offset from the seat, and its axis. In one step it could cut clean across a rim."""
    count = math.ceil(step / SAMPLE_STEP)
    share = (np.arange(1, count + 1) / count)[:, None]
    rows = tip.position - seat, tip.velocity, tip.axis

    def within(start: list[Array], end: list[Array]) -> tuple[Array, Array]:
        moved, sped, turned = (new - old for old, new in zip(start, end, strict=True))
        # A held torque bends the path into a parabola.
        bend = share * (1 - share) * step / 2 * sped
        return start[0] + share * moved - bend, start[2] + share * turned

    both = [each[:-1] for each in rows], [each[1:] for each in rows]
    return jax.vmap(elementwise(within, 0), out_axes=1)(*both)
