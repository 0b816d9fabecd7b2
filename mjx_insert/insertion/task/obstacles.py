"""How far the arm and its tool are from a cell's obstacles, for the loss."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float

from mjx_insert.cell.episodes import goal_poses, sample_episodes
from mjx_insert.cell.lane import tool_discs
from mjx_insert.cell.workcell import Obstacle, Workcell
from mjx_insert.geometry import distances
from mjx_insert.geometry.kinematics import Tip, forward_kinematics, matmul, tip_state
from mjx_insert.robot.capsules import BODY_MARGIN, TOOL_GEOMS

TOOL_HALVINGS = 5  # of a segment, in the search for its nearest point
MAX_SLOPE = 40.0
SEATED_MARGIN = 0.0005  # m around the tool when it is over the seat
DETOUR = 0.35  # rad that each joint may stray from the straight way to a seat
ARRIVED = 0.005  # m from the seat
GONE = 10.0  # m that are added to the gaps of a bottle once it is released

Points = Float[Array, "points 3"]


class Ramp(NamedTuple):
    """Slopes that lead the bottle's base up to the top of an obstacle, from every side."""

    axes: Float[np.ndarray, "3 2"]
    """Two level directions, as columns."""
    half: Float[np.ndarray, "2"]
    """Half the size of the obstacle's footprint along them."""
    top: float
    slope: float


def obstacle_gaps(
    workcell: Workcell,
    ends: Float[Array, "shapes 3 2"],
    tip: Tip,
    seat: Float[Array, "3"],
    released: ArrayLike = 0.0,
) -> Float[Array, " gaps"]:
    """Signed distances in metres, given the ends of the arm's capsules in one pose.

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
    tool = np.isin(capsules.names, TOOL_GEOMS)[shapes]
    links = (capsules.link[shapes] > 0) & ~tool
    leeway = BODY_MARGIN - tool_margin(tip.position - seat) + GONE * released * is_bottle[tool]
    gaps = []
    # A link is round, so a point 10 mm from its nearest is within a millimetre of being as near.
    lengths = np.linalg.norm(np.diff(capsules.ends[shapes]), axis=1)
    halvings = np.where(tool[:, None], TOOL_HALVINGS, np.ceil(np.log2(lengths / 0.02 + 1.5)))
    for obstacle, near in zip(workcell.obstacles, _in_play(workcell)[:, shapes], strict=True):
        rotation, center = obstacle.pose[:3, :3], obstacle.pose[:3, 3]
        solid = distances.make_solid(obstacle.shape, obstacle.size)
        away = functools.partial(distances.separation, solid)
        start, stop = (matmul(ends[..., end] - center, rotation) for end in (0, 1))
        nearest = _nearest(away, start, stop - start, halvings)
        gaps.append((distances.signed_distance(solid, *nearest.T) - radius)[links & near])
        if not near[tool].any():
            continue

        lever = matmul(nearest[tool], rotation.T) + center - tip.position
        velocity = tip.velocity + jnp.cross(tip.angular_velocity, lever)
        travel = matmul(velocity * workcell.control_step, rotation)
        passing = _nearest(away, nearest[tool] - travel / 2, travel, halvings[tool])
        # The tool is made of discs, which reach their whole radius only sideways.
        outward, axis = away(passing), matmul(tip.axis[None], rotation)
        squared = (outward**2).sum(-1) + 0.0005**2
        sideways = jnp.sqrt(jnp.maximum(1 - (outward * axis).sum(-1) ** 2 / squared, 1e-6))
        apart = distances.signed_distance(solid, *passing.T)
        gaps.append(apart - radius[tool] * sideways + leeway)

        if ramp := _ramp(workcell, obstacle):
            gaps.append(_above_ramp(workcell, ramp, center, tip) + lift)
    return jnp.concatenate(gaps)


def tool_margin(offset: Float[Array, "*batch 3"]) -> Float[Array, "*batch"]:
    """Return the space to keep free around a tool whose tip is this far from the seat, in metres.

    A rail or a neighbour may hug the socket, so the margin narrows as the tool comes over the seat.
    """
    return jnp.minimum(SEATED_MARGIN + 0.2 * distances.smooth_norm(offset[..., :2]), BODY_MARGIN)


def obstacle_weight(miss: Float[Array, "3"]) -> Float[Array, ""]:
    """How much obstacles count, from 0 to 1, in an episode that ends `miss` metres from the seat.

    At full weight from the start, they would stop the bottle at the nearest point on the wrong
    side. So it first learns its way through them, and then the path is pushed out.
    """
    return stop_gradient(ARRIVED**2 / jnp.maximum((miss**2).sum(), ARRIVED**2))


def _in_play(workcell: Workcell) -> Bool[np.ndarray, "obstacles shapes"]:
    """Which shapes can come near each obstacle. Compiling the rest would take minutes."""
    random, arm, capsules = np.random.default_rng(0), workcell.arm, workcell.arm.capsules
    turns = np.nan_to_num(goal_poses(workcell) - workcell.home).repeat(100, axis=0)
    stray = DETOUR + workcell.start_noise
    qpos = workcell.home + turns * random.random((len(turns), 1))
    frames = forward_kinematics(arm.chain, qpos + random.uniform(-stray, stray, qpos.shape))
    share = np.linspace(0, 1, 9)
    axes = np.insert(frames, 0, np.eye(4), axis=1)[:, capsules.link] @ capsules.ends
    points, gaps = axes @ [1 - share, share], []
    for obstacle in workcell.obstacles:
        local = (np.linalg.inv(obstacle.pose) @ points)[..., :3, :].mT
        gaps.append(distances.box_distance(local, -obstacle.half, obstacle.half).min((0, 2)))
    return np.array(gaps) < capsules.radius + 0.05


def _nearest(
    away: Callable[..., Points], start: Points, span: Points, halvings: np.ndarray
) -> Points:
    """The point of each segment nearest to a convex solid, or one inside the solid."""
    share = jnp.full((len(start), 1), 0.5)
    for halving in range(int(halvings.max())):
        gradient = (away(start + share * span) * span).sum(-1, keepdims=True)
        step = (halving < halvings) * 0.25 / 2**halving  # `fuse` drops the work where this is zero
        share += step * jnp.where(gradient < 0, 1.0, jnp.where(gradient > 0, -1.0, 0.0))
    # Stretched, so that it can reach the ends. At a minimum, sliding along changes nothing.
    share = jnp.clip(0.5 + (share - 0.5) / (1 - 0.5**halvings), 0, 1)
    return start + stop_gradient(share) * span


def _ramp(workcell: Workcell, obstacle: Obstacle) -> Ramp | None:
    """The gentlest ramp that leaves every start and seat free, if over is the short way past.

    Against a sheer side the gradient only pushes back, and the bottle would stay behind a rail.
    """
    arm, half = workcell.arm, obstacle.half
    rotation, center = obstacle.pose[:3, :3], obstacle.pose[:3, 3]
    along = rotation[:2, np.argmax(half * np.linalg.norm(rotation[:2], axis=0))]
    x, y = along / np.linalg.norm(along)
    axes = np.array([[x, -y, 0], [y, x, 0], [0, 0, 1]])
    extent = half if obstacle.shape == "sphere" else abs(axes.T @ rotation) @ half
    top = center[2] + extent[2]

    episodes = sample_episodes(workcell, 500, seed=0)
    frames = forward_kinematics(arm.chain, episodes.qpos)
    starts = tip_state(arm.chain, frames, np.zeros_like(episodes.qpos)).position
    height = starts[:, 2].mean()
    if top - height > extent[:2].max() or center[2] - extent[2] > height:
        return None
    free = np.r_[starts, episodes.target_at(workcell.duration)]
    outside = distances.box_distance((free - center) @ axes[:, :2], -extent[:2], extent[:2])
    room = outside - workcell.bottle.radius - BODY_MARGIN
    slope = ((top + BODY_MARGIN - free[:, 2]) / np.maximum(room, 1e-9)).max()
    return Ramp(axes[:, :2], extent[:2], top, max(slope, 1.0)) if slope < MAX_SLOPE else None


def _above_ramp(workcell: Workcell, ramp: Ramp, center: np.ndarray, tip: Tip) -> Float[Array, "1"]:
    offset = matmul((tip.position - center)[None], ramp.axes)
    beside = distances.box_distance(offset, -ramp.half, ramp.half) - workcell.bottle.radius
    return tip.position[2] - ramp.top + ramp.slope * jnp.maximum(beside, 0)
