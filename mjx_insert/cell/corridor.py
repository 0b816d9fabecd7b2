"""The corridor that sockets and their bottles sweep along the belt, and what must stay out of it.

Each part of it is one convex solid, so a check covers every place, yaw and moment at once.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import corner_episodes, sample_episodes
from mjx_insert.cell.neighbours import OVERSHOOT, lane_of
from mjx_insert.cell.scene import scene_qpos, scene_spec
from mjx_insert.cell.socket import FLOOR_GAP
from mjx_insert.cell.touching import START_SAMPLES, first_collision, geom_label
from mjx_insert.cell.workcell import Obstacle, Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.poses import pos_and_quat

GRAZE = 0.0001  # m of overlap that still counts as touching, as a guide rail does
SPARE = 0.002  # m that advice adds to the least distance that would do
_SIDES = 128
_PRISM = "obstacle_corridor"  # a name that no robot file keeps
_TOOL = {"bottle", "jaws", "gripper"}
# The tool keeps out of the circle around each neighbour, as in training and in the verdict.
_ROUND = (0.0, 0.0)

Points = Float[np.ndarray, "points 3"]


class Sweep(NamedTuple):
    """The upright prism that one kind of thing can occupy."""

    what: str
    """What to call those things in a message."""
    corners: Points
    """Its corners in the cell frame, in metres."""


def blocking_obstacles(workcell: Workcell) -> dict[str, str]:
    """Return a problem for each obstacle that a socket or its bottle would run into, by label."""
    problems: dict[str, str] = {}
    if not workcell.belt.exists and not workcell.socket.spread.any():
        return problems  # whatever overlaps a socket that never moves is its holder
    seats, filled = _row(workcell)
    if workcell.cycle:  # the served socket carries its bottle on
        filled = np.r_[filled, corner_episodes(workcell).target_at(workcell.duration)]
    swept = _sweeps(workcell, seats, filled, workcell.bottle.core)
    for obstacle in (each for each in workcell.obstacles if not each.is_mount):
        for sweep in swept:
            if (depth := _overlap(sweep.corners, obstacle)) > GRAZE:
                problems[obstacle.label] = (
                    f"the {obstacle.label} stands {1000 * depth:.3g} mm deep in the way of the "
                    f"{sweep.what}. {_extent(workcell, sweep)} Move or shrink the obstacle, or "
                    "correct socket.position_mm and socket.spread_mm."
                )
                break
    return problems


def home_in_the_row(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if sockets or their bottles would strike an arm that waits at home."""
    if not workcell.belt.pitch:
        return
    starts = sample_episodes(workcell, START_SAMPLES, seed=0)
    poses = scene_qpos(starts.qpos, starts.target_pos, starts.target_yaw)
    for sweep in reversed(_sweeps(workcell, *_row(workcell), _ROUND)):
        model = _scene_with(workcell, sweep.corners, "world")
        if pair := first_collision(model, poses):
            fix = "Choose another robot.home_deg, or move socket.position_mm"
            if _TOOL & set(pair):
                rise = _millimetres(_least_shift(model, poses, np.array([0, 0, -1])) + SPARE)
                fix = f"In robot.home_deg, raise the tool by {rise} mm or move it beside the belt"
            yield (
                f"home is in the row of sockets: within robot.start_noise_deg of it, the "
                f"{_struck(workcell, pair)} is in the way of the {sweep.what} that pass on the "
                f"belt. {_extent(workcell, sweep)} {fix}."
            )
            return


def tool_too_wide(workcell: Workcell, goals: Float[np.ndarray, "corners joints"]) -> Iterator[str]:
    """Yield a problem if the arm in its `goal_poses` would meet the bottle of a socket ahead."""
    if not workcell.belt.pitch:
        return
    lane = lane_of(workcell)
    along = workcell.belt.axes[:, 0]
    bottle = workcell.bottle
    height = bottle.height - FLOOR_GAP + 2 * workcell.socket.spread[2]  # on a higher seat
    seats = np.outer([lane.pitch + GRAZE, lane.pitch + lane.ahead], along)
    model = _scene_with(
        workcell, _prism(workcell, seats, bottle.radius, height, _ROUND), "carriage"
    )
    corners = corner_episodes(workcell)
    poses = scene_qpos(goals, corners.target_at(workcell.duration), corners.target_yaw)
    if pair := first_collision(model, poses):
        part = _struck(workcell, pair)
        stated = workcell.cell.conveyor and workcell.cell.conveyor.pitch_mm
        source = "conveyor.pitch_mm" if stated else "nose to tail, without conveyor.pitch_mm"
        needed = lane.pitch + _least_shift(model, poses, along) + SPARE
        other = (
            "reduce cycle.jaw_clearance_mm" if "jaws" in pair else "use a slimmer or longer tool"
        )
        yield (
            f"the tool is too wide for the pitch: with the bottle seated, the {part} meets the "
            f"bottle in the next socket, {1000 * lane.pitch:.4g} mm away ({source}). Space the "
            f"sockets, and set conveyor.pitch_mm to {_millimetres(needed)} or more, or {other}."
        )


def _row(workcell: Workcell) -> tuple[Points, Points]:
    """Return the outermost seats of any socket, and those of the filled ones while the arm is home.

    With neighbours, the row reaches past the served socket's travel and past home.
    """
    corners = corner_episodes(workcell)
    starts = corners.target_pos
    ends = corners.target_at(workcell.cycle_time)
    released = ends if workcell.cycle else ends[:0]
    if not workcell.belt.pitch:
        return np.r_[starts, ends], released
    pitch = workcell.belt.pitch[0]
    along = workcell.belt.axes[:, 0]
    chain = workcell.arm.chain
    home = tip_state(chain, forward_kinematics(chain, workcell.home), 0 * workcell.home).position
    beyond = max(OVERSHOOT, pitch)
    first = starts - (beyond + max(((starts - home) @ along).min(), 0)) * along
    last = ends + (beyond + max(((home - ends) @ along).min(), 0)) * along
    return np.r_[first, last], np.r_[starts + pitch * along, released, last]


def _sweeps(
    workcell: Workcell, seats: Points, filled: Points, core: tuple[float, float]
) -> list[Sweep]:
    """Return what sockets sweep above their seats, and then what any bottles in them sweep."""
    socket = workcell.socket
    bottle = workcell.bottle
    found = [Sweep("sockets", _prism(workcell, seats, socket.outer_radius, socket.depth, core))]
    if len(filled):
        standing = _prism(workcell, filled, bottle.radius, bottle.height - FLOOR_GAP, core)
        found.append(Sweep("seated bottles", standing))
    return found


def _prism(
    workcell: Workcell, seats: Points, radius: float, height: float, core: tuple[float, float]
) -> Points:
    """Return the corners of the convex hull of a solid on each seat, at each of the cell's yaws.

    The solid's outline is a bottle's `core`, grown to fit in a circle of this radius.
    """
    heading = math.atan2(*workcell.belt.axes[1::-1, 0])
    angles = heading + np.arange(_SIDES) * math.tau / _SIDES
    outward = np.c_[np.cos(angles), np.sin(angles)]
    yaws = np.linspace(*workcell.socket.yaw or (0.0, 0.0), _SIDES)
    turned = np.outer(np.exp(1j * yaws), core @ np.array([[1, 1, -1, -1], [1j, -1j, 1j, -1j]]))
    cores = np.c_[turned.real.ravel(), turned.imag.ravel()]
    # In each direction, the farthest point of a sum of convex sets is the sum of theirs. A side
    # that faces that direction has two, which a slight turn either way finds.
    rim = []
    for turn in (-1e-6, 1e-6):
        toward = np.array([np.cos(angles + turn), np.sin(angles + turn)])
        farthest = [points[(points @ toward).argmax(0)] for points in (seats[:, :2], cores)]
        rim.append(sum(farthest) + (radius - math.hypot(*core)) * outward)
    outline = np.unique(np.vstack(rim), axis=0)
    levels = seats[:, 2].min(), seats[:, 2].max() + height
    return np.array([(x, y, z) for x, y in outline for z in levels])


def _add_prism(spec: mujoco.MjSpec, body: mujoco.MjsBody, corners: Points) -> mujoco.MjsGeom:
    spec.add_mesh(name=_PRISM, uservert=corners.ravel())
    return body.add_geom(name=_PRISM, type=mujoco.mjtGeom.mjGEOM_MESH, meshname=_PRISM)


def _overlap(corners: Points, obstacle: Obstacle) -> float:
    """Return the least distance by which an obstacle must move to leave a prism, in metres."""
    spec = mujoco.MjSpec()
    _add_prism(spec, spec.worldbody, corners)
    kind = getattr(mujoco.mjtGeom, f"mjGEOM_{obstacle.shape.upper()}")
    geom = spec.worldbody.add_geom(type=kind, size=obstacle.size)
    geom.pos, geom.quat = pos_and_quat(obstacle.pose)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return -mujoco.mj_geomDistance(model, data, 0, 1, GRAZE, None)


def _scene_with(workcell: Workcell, corners: Points, parent: str) -> mujoco.MjModel:
    """Return the scene in which the arm and its jaws can touch a prism on a body, and no more."""
    spec = scene_spec(workcell)
    for geom in spec.geoms:
        geom.conaffinity = 0
    held = spec.geom("bottle")  # as the cylinder around it, which the verdict takes too
    held.type = mujoco.mjtGeom.mjGEOM_CYLINDER
    held.meshname = ""
    prism = _add_prism(spec, spec.body(parent).add_body(name=_PRISM), corners)
    prism.contype = 0
    prism.conaffinity = 0xFF
    return spec.compile()


def _least_shift(model: mujoco.MjModel, poses: np.ndarray, direction: np.ndarray) -> float:
    """Return how far the prism of `_scene_with` must move to touch nothing, in metres."""
    low = 0.0
    high = 2.0
    model.body_sameframe[model.body(_PRISM).id] = 0
    while high - low > GRAZE:
        middle = (low + high) / 2
        model.body(_PRISM).pos = middle * direction
        if first_collision(model, poses):
            low = middle
        else:
            high = middle
    return high


def _struck(workcell: Workcell, pair: list[str]) -> str:
    return geom_label(workcell, next(name for name in pair if name != _PRISM))


def _extent(workcell: Workcell, sweep: Sweep) -> str:
    """Return a sentence that gives a sweep's box in the base frame."""
    corners = 1000 * sweep.corners @ workcell.mount
    ends = zip("xyz", corners.min(0), corners.max(0), strict=True)
    spans = ", ".join(f"{axis} from {low:.0f} to {high:.0f}" for axis, low, high in ends)
    return f"They can be at {spans} mm."


def _millimetres(length: float) -> int:
    return math.ceil(1000 * length)
