"""The keep-out that funnels the bottle into the socket from above."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.scene import FLOOR_GAP
from mjx_insert.cell.schema import Cell
from mjx_insert.kinematics import Tip
from mjx_insert.task.geometry import smooth_norm

BORE_MARGIN = 0.6  # the share of the clearance to keep free
CHAMFER_SHARE = 0.75  # of the chamfer, on which a bottle that may touch may land
RIM_MARGIN = 0.003  # m above the socket's mouth
SAMPLE_STEP = 0.004  # s between checks of the bottle against the socket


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
    free = (1 - BORE_MARGIN) * clearance
    if cell.trains_with_contact:  # the chamfer guides the bottle the rest of the way
        free = clearance + CHAMFER_SHARE * cell.socket.chamfer_mm / 1000
    wall = jnp.minimum(off_center - free, RIM_MARGIN - above_mouth - beyond)
    floor = jnp.minimum(-FLOOR_GAP / 2 - lowest, cell.bore_radius - off_center)
    return jnp.maximum(jnp.maximum(wall, floor), 0)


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
