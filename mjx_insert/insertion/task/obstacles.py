"""The signed distances from the arm and its tool to a cell's obstacles, for the loss."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float

from mjx_insert.cell.episodes import goal_poses, sample_episodes, slot_poses
from mjx_insert.cell.lane import tool_discs
from mjx_insert.cell.transfers import starts_behind_a_wall
from mjx_insert.cell.workcell import Obstacle, Workcell
from mjx_insert.geometry import distances
from mjx_insert.geometry.kinematics import Tip, forward_kinematics, matmul, tip_state
from mjx_insert.robot.capsules import BODY_MARGIN, TOOL_GEOMS

TOOL_BISECTIONS = 5
"""The number of times that a segment of the tool is halved, in the search for its nearest point."""
MAX_SLOPE = 40.0
"""The steepest ramp that is built over an obstacle, as its rise over its run."""
SEATED_MARGIN = 0.0005
"""The space to keep free around the tool when it is over the seat, in metres."""
DETOUR = 0.35
"""The deviation in radians of each joint from the straight path that the broad phase allows for."""
ARRIVED = 0.005
"""The final distance from the seat in metres within which the obstacle term has its full weight."""

_FAR = 10.0  # m that are added to the gaps of a bottle once it is released
_BROAD_PHASE_MARGIN = 0.05  # m within which a shape is taken to come near an obstacle

Points = Float[Array, "points 3"]


class Ramp(NamedTuple):
    """Slopes that lead the bottle's base up to the top of an obstacle, from every side."""

    axes: Float[np.ndarray, "3 2"]
    """Two level directions, as columns."""
    half: Float[np.ndarray, "2"]
    """Half the size of the obstacle's footprint along those axes, in metres."""
    top: float
    """The height of the obstacle's top, in metres."""
    slope: float
    """The rise over the run."""


def obstacle_gaps(
    workcell: Workcell,
    ends: Float[Array, "shapes 3 2"],
    tip: Tip,
    seat: Float[Array, "3"],
    released: ArrayLike = 0.0,
) -> Float[Array, " gaps"]:
    """Return signed distances in metres, given the ends of the arm's capsules in one pose.

    The tool counts wherever it is from half a control step before to half a step after, so that it
    cannot skip through a thin rail. `released` is 1 once the bottle has left the jaws, and else 0.
    """
    capsules = workcell.arm.capsules
    shapes = np.arange(len(capsules.names))
    radius = capsules.radius
    is_bottle = np.array(capsules.names) == "bottle"
    lift: ArrayLike = 0.0
    if workcell.cycle:  # the jaws are a wider copy of the bottle's upper part
        jaws = tool_discs(workcell)["jaws"]
        rises = np.array([jaws.rise, workcell.bottle.height])
        ends = jnp.concatenate([ends, (tip.position[:, None] - tip.axis[:, None] * rises)[None]])
        shapes = np.r_[shapes, is_bottle.argmax()]
        radius = np.r_[radius, jaws.radius]
        is_bottle = np.r_[is_bottle, False]
        lift = released * jaws.rise
    is_tool = np.isin(capsules.names, TOOL_GEOMS)[shapes]
    is_link = (capsules.link[shapes] > 0) & ~is_tool
    leeway = BODY_MARGIN - tool_margin(tip.position - seat) + _FAR * released * is_bottle[is_tool]
    # A link is round, so missing its nearest point by 10 mm changes the distance by under a
    # millimetre.
    lengths = np.linalg.norm(np.diff(capsules.ends[shapes]), axis=1)
    bisections = np.where(is_tool[:, None], TOOL_BISECTIONS, np.ceil(np.log2(lengths / 0.02 + 1.5)))
    is_planned = workcell.tray or starts_behind_a_wall(workcell)  # a path then leads over the top
    gaps = []
    for obstacle, near in zip(workcell.obstacles, _broad_phase(workcell)[:, shapes], strict=True):
        rotation = obstacle.pose[:3, :3]
        center = obstacle.pose[:3, 3]
        solid = distances.make_solid(obstacle.shape, obstacle.size)
        separation = functools.partial(distances.separation, solid)
        start = matmul(ends[..., 0] - center, rotation)
        stop = matmul(ends[..., 1] - center, rotation)
        nearest = _nearest_points(separation, start, stop - start, bisections)
        gaps.append((distances.signed_distance(solid, *nearest.T) - radius)[is_link & near])
        if not near[is_tool].any():
            continue

        lever = matmul(nearest[is_tool], rotation.T) + center - tip.position
        velocity = tip.velocity + jnp.cross(tip.angular_velocity, lever)
        travel = matmul(velocity * workcell.control_step, rotation)
        before = nearest[is_tool] - travel / 2
        passing = _nearest_points(separation, before, travel, bisections[is_tool])
        sideways = _sideways_fraction(separation(passing), matmul(tip.axis[None], rotation))
        apart = distances.signed_distance(solid, *passing.T)
        gaps.append(apart - radius[is_tool] * sideways + leeway)

        if ramp := None if is_planned else _ramp_over(workcell, obstacle):
            gaps.append(_height_above_ramp(workcell, ramp, center, tip) + lift)
    return jnp.concatenate(gaps)


def tool_margin(offset: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    """Return the space to keep free around a tool whose tip is this far from the seat, in metres.

    A rail or a neighbour may hug the socket, so the margin narrows as the tool comes over the seat.
    """
    return jnp.minimum(SEATED_MARGIN + 0.2 * distances.smooth_norm(offset[..., :2]), BODY_MARGIN)


def obstacle_weight(miss: Float[Array, "3"]) -> Float[Array, ""]:
    """Return the obstacle term's weight, from 0 to 1, given the tip's final offset in metres.

    At full weight from the start of training, an obstacle would trap the bottle on its wrong side.
    So the policy first learns to reach the seat through obstacles, and its path is then pushed out
    of them.
    """
    return stop_gradient(ARRIVED**2 / jnp.maximum((miss**2).sum(), ARRIVED**2))


def _sideways_fraction(outward: Points, axis: Float[Array, "1 3"]) -> Float[Array, " points"]:
    """Return the fraction of its radius that a disc with this axis reaches along each vector."""
    squared_length = (outward**2).sum(-1) + 0.0005**2
    return jnp.sqrt(jnp.maximum(1 - (outward * axis).sum(-1) ** 2 / squared_length, 1e-6))


def _broad_phase(workcell: Workcell) -> Bool[np.ndarray, "obstacles shapes"]:
    """Return which shapes can come near each obstacle. Compiling the rest would take minutes."""
    random = np.random.default_rng(0)
    arm = workcell.arm
    capsules = arm.capsules
    goals = goal_poses(workcell).repeat(100, axis=0)
    starts = random.choice(slot_poses(workcell), len(goals)) if workcell.tray else workcell.home
    stray = DETOUR + workcell.start_noise
    qpos = starts + np.nan_to_num(goals - starts) * random.random((len(goals), 1))
    frames = forward_kinematics(arm.chain, qpos + random.uniform(-stray, stray, qpos.shape))
    ends = np.insert(frames, 0, np.eye(4), axis=1)[:, capsules.link] @ capsules.ends
    fraction = np.linspace(0, 1, 9)
    points = ends @ [1 - fraction, fraction]
    gaps = []
    for obstacle in workcell.obstacles:
        local = (np.linalg.inv(obstacle.pose) @ points)[..., :3, :].mT
        gaps.append(distances.box_distance(local, -obstacle.half, obstacle.half).min((0, 2)))
    return np.array(gaps) < capsules.radius + _BROAD_PHASE_MARGIN


def _nearest_points(
    separation: Callable[[Points], Points], start: Points, span: Points, bisections: np.ndarray
) -> Points:
    """Return the point of each segment nearest to a convex solid, or one inside the solid."""
    fraction = jnp.full((len(start), 1), 0.5)
    for level in range(int(bisections.max())):
        gradient = (separation(start + fraction * span) * span).sum(-1, keepdims=True)
        step = (level < bisections) * 0.25 / 2**level  # `fuse` drops the work where this is zero
        fraction += step * jnp.where(gradient < 0, 1.0, jnp.where(gradient > 0, -1.0, 0.0))
    # Rescaling lets the fraction reach 0 and 1. It needs no gradient, since at a minimum the
    # distance does not change along the segment.
    fraction = jnp.clip(0.5 + (fraction - 0.5) / (1 - 0.5**bisections), 0, 1)
    return start + stop_gradient(fraction) * span


def _ramp_over(workcell: Workcell, obstacle: Obstacle) -> Ramp | None:
    """Return the gentlest ramp over an obstacle that leaves every start and seat free.

    Return None if the shorter way is around or under it, or if the ramp would be too steep.

    Against a sheer side the gradient only pushes back, and the bottle would stay behind a rail.
    """
    chain = workcell.arm.chain
    half = obstacle.half
    rotation = obstacle.pose[:3, :3]
    center = obstacle.pose[:3, 3]
    along = rotation[:2, np.argmax(half * np.linalg.norm(rotation[:2], axis=0))]
    x, y = along / np.linalg.norm(along)
    axes = np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]])
    extent = half if obstacle.shape == "sphere" else abs(axes.T @ rotation) @ half
    top = center[2] + extent[2]
    bottom = center[2] - extent[2]

    episodes = sample_episodes(workcell, 500, seed=0)
    frames = forward_kinematics(chain, episodes.qpos)
    starts = tip_state(chain, frames, np.zeros_like(episodes.qpos)).position
    start_height = starts[:, 2].mean()
    if top - start_height > extent[:2].max() or bottom > start_height:
        return None
    free = np.r_[starts, episodes.target_at(workcell.duration)]
    outside = distances.box_distance((free - center) @ axes[:, :2], -extent[:2], extent[:2])
    run = outside - workcell.bottle.radius - BODY_MARGIN
    slope = ((top + BODY_MARGIN - free[:, 2]) / np.maximum(run, 1e-9)).max()
    return Ramp(axes[:, :2], extent[:2], top, max(slope, 1.0)) if slope < MAX_SLOPE else None


def _height_above_ramp(
    workcell: Workcell, ramp: Ramp, center: np.ndarray, tip: Tip
) -> Float[Array, "1"]:
    offset = matmul((tip.position - center)[None], ramp.axes)
    beside = distances.box_distance(offset, -ramp.half, ramp.half) - workcell.bottle.radius
    return tip.position[2] - ramp.top + ramp.slope * jnp.maximum(beside, 0)
