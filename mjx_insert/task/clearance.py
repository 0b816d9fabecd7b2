"""How deep an attempt goes into the space around the socket, the belt and the arm itself.

Each depth is in metres, is zero when clear, and begins a margin before the real surface. Unlike a
contact force, it has a gradient before anything touches.
"""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mjx_insert.cell.scene import BELT_GAP, FLOOR_GAP, GRIPPER_RADIUS, belt_axes, belt_bounds
from mjx_insert.kinematics import product
from mjx_insert.task.attempt import Attempt
from mjx_insert.task.geometry import box_distance, segment_distance, smooth_norm

BORE_MARGIN = 0.6  # the share of the clearance to keep free
RIM_MARGIN = 0.003  # m above the socket's mouth
BODY_MARGIN = 0.005  # m around the arm's links and above the belt
SAMPLE_STEP = 0.004  # s between checks of the bottle against the socket


def bottle_in_socket(attempt: Attempt) -> Float[Array, "samples steps"]:
    """The bottle's depth in the socket's wall and floor, several times in each control step."""
    cell = attempt.cell
    offset, axis = _between_steps(attempt)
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


def links_in_socket(attempt: Attempt) -> Float[Array, "rows links"]:
    """The depth of each link in the solid cylinder around the socket."""
    cell = attempt.cell
    centers, radii = _link_spheres(attempt)
    local = centers - attempt.seat[:, None, None]
    profile = jnp.stack([smooth_norm(local[..., :2]), local[..., 2]], -1)
    low = np.array([-cell.outer_radius, -BELT_GAP])
    high = np.array([cell.outer_radius, cell.socket.depth_mm / 1000])
    return _depth(box_distance(profile, low, high).min(-1) - radii)


def in_belt(attempt: Attempt) -> Float[Array, "rows links+1"]:
    """The depth of each link, and then of the bottle, in the belt."""
    (low, high), tip = belt_bounds(attempt.cell), attempt.tip
    centers, radii = _link_spheres(attempt)
    axes = belt_axes(attempt.cell)
    centers, position = product(centers, axes), product(tip.position, axes)
    links = box_distance(centers, low, high).min(-1) - radii
    radius = attempt.cell.bottle.diameter_mm / 2000
    above = tip.position[:, 2] - radius * smooth_norm(tip.axis[:, :2]) - high[2]
    # To the bottle the belt is another volcano, so that there is no way through or under it.
    beside = box_distance(position[:, :2], low[:2], high[:2]) - max(radius, GRIPPER_RADIUS)
    return _depth(jnp.column_stack([links, above + jnp.maximum(beside, 0)]))


def in_itself(attempt: Attempt) -> Float[Array, "rows pairs"]:
    """The overlap of each pair of the arm's shapes that can meet."""
    capsules, ends = attempt.arm.capsules, _capsule_ends(attempt)
    first, second = capsules.pairs.T
    reach = capsules.radius[first] + capsules.radius[second]
    return _depth(segment_distance(ends[:, first], ends[:, second]) - reach)


def _depth(distance: Array) -> Array:
    return jnp.maximum(BODY_MARGIN - distance, 0)


def _between_steps(attempt: Attempt) -> tuple[Float[Array, "samples steps 3"], Array]:
    """The tip's offset from the seat, and its axis. In one step it could cut clean across a rim."""
    step, tip = attempt.cell.control_step, attempt.tip
    count = math.ceil(step / SAMPLE_STEP)
    share = (np.arange(1, count + 1) / count)[:, None, None]
    offset = tip.position - attempt.seat
    # A held torque bends the path into a parabola.
    bend = share * (1 - share) * step / 2 * jnp.diff(tip.velocity, axis=0)
    return (
        offset[:-1] + share * jnp.diff(offset, axis=0) - bend,
        tip.axis[:-1] + share * jnp.diff(tip.axis, axis=0),
    )


def _capsule_ends(attempt: Attempt) -> Float[Array, "rows shapes 3 2"]:
    capsules, frames = attempt.arm.capsules, attempt.frames
    base = jnp.broadcast_to(jnp.eye(4), frames[:, :1].shape)
    carriers = jnp.concatenate([base, frames], 1)[:, capsules.link, :3]
    return product(carriers, capsules.ends)


def _link_spheres(attempt: Attempt) -> tuple[Float[Array, "rows links 6 3"], np.ndarray]:
    """Spheres along each moving link. The bottle has exact terms, and shields the gripper."""
    capsules = attempt.arm.capsules
    chosen = (capsules.link > 0) & ~np.isin(capsules.names, ["gripper", "bottle"])
    ends = _capsule_ends(attempt)[:, chosen, None]
    share = jnp.linspace(0, 1, 6)[:, None]
    return (1 - share) * ends[..., 0] + share * ends[..., 1], capsules.radius[chosen]
