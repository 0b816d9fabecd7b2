"""The volumes that sockets and their bottles sweep along the belt, and what must stay out of them.

Each volume is one convex prism, so a check covers every position, yaw and moment at once.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.collisions import TOOL_GEOMS
from mjx_insert.cell.episodes import sample_episodes, zone_extremes
from mjx_insert.cell.file.diagnostics import alternatives, ceil_mm, point_text
from mjx_insert.cell.lane import lane_of, outermost_seats, travel_corners
from mjx_insert.cell.scene.models import (
    BELT_MARGIN,
    belt_bounds,
    first_collision,
    geom_label,
    scene_qpos,
    scene_spec,
)
from mjx_insert.cell.scene.socket import FLOOR_GAP, geom_type
from mjx_insert.cell.tray import bottle_half_extent, tray_bounds
from mjx_insert.cell.workcell import Obstacle, Workcell
from mjx_insert.robot.poses import pos_and_quat, posed_data

Points = Float[np.ndarray, "points 3"]
"""Positions in the cell frame, in metres."""

START_SAMPLES = 3000
"""Number of start poses that a check tries."""
ALLOWED_OVERLAP = 0.0001
"""Largest penetration that is accepted as sliding contact, as with a guide rail, in metres."""
ADVICE_MARGIN = 0.002
"""Margin that a message adds to the smallest distance that avoids a collision, in metres."""

_SIDES = 128
"""Number of directions in which a prism's outline is sampled."""
_PRISM = "obstacle_corridor"
"""Name of the prism's body, geom and mesh. `unique_name` keeps robot files from using it."""
_ROUND = (0.0, 0.0)
"""The `Bottle.core` of a round outline.

As in training and scoring, the tool must clear the circle around each socket and bottle.
"""


class _SweptVolume(NamedTuple):
    """The upright prism that contains all possible positions of the sockets, or of the bottles."""

    label: str
    """Name of the prism's contents in a message, such as "sockets"."""
    corners: Points
    """Vertices of the prism in the cell frame, in metres."""


def blocking_obstacles(workcell: Workcell) -> dict[str, str]:
    """Return a problem for each obstacle that a socket or its bottle would run into, by label."""
    problems: dict[str, str] = {}
    # An obstacle that overlaps a fixed socket is assumed to be the socket's holder.
    if not workcell.belt.exists and not workcell.socket.spread.any():
        return problems
    seats, filled = outermost_seats(workcell)
    # In a cycle, the served socket carries the released bottle downstream.
    if workcell.cycle:
        filled = np.vstack([filled, zone_extremes(workcell).target_at(workcell.duration)])
    volumes = _swept_volumes(workcell, seats, filled, workcell.bottle.core)
    spread = " and socket.spread_mm" if workcell.socket.spread.any() else ""
    for obstacle in workcell.obstacles:
        if obstacle.is_mount:
            continue
        for volume in volumes:
            depth = _penetration(volume.corners, obstacle)
            if depth > ALLOWED_OVERLAP:
                problems[obstacle.label] = (
                    f"the {obstacle.label} stands {1000 * depth:.3g} mm deep in the way of the "
                    f"{volume.label}. {_describe_extent(workcell, volume)} Move or shrink the "
                    f"obstacle, or correct socket.position_mm{spread}."
                )
                break
    return problems


def home_in_lane(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if sockets or their bottles would strike an arm that waits at home."""
    if not workcell.belt.pitch:
        return
    starts = sample_episodes(workcell, START_SAMPLES, seed=0)
    poses = scene_qpos(starts.qpos, starts.target_pos, starts.target_yaw)
    seats, filled = outermost_seats(workcell)
    # The bottles are tried first, as they are taller.
    for volume in reversed(_swept_volumes(workcell, seats, filled, _ROUND)):
        model = _scene_with_prism(workcell, volume.corners, "world")
        geoms = first_collision(model, poses)
        if not geoms:
            continue
        home = workcell.cell.robot.home_key
        remedy = f"Choose another {home}, or move socket.position_mm"
        if TOOL_GEOMS.intersection(geoms):
            rise = ceil_mm(_clearing_shift(model, poses, np.array([0, 0, -1])) + ADVICE_MARGIN)
            remedy = f"In {home}, raise the tool by {rise} mm or move it beside the belt"
        yield (
            f"home is in the row of sockets: within robot.start_noise_deg of it, the "
            f"{_struck_part(workcell, geoms)} is in the way of the {volume.label} that pass on the "
            f"belt. {_describe_extent(workcell, volume)} {remedy}."
        )
        return


def tray_in_the_way(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if the tray stands in the sockets' way, in the belt or in an obstacle.

    An obstacle below the bottles' bases may be the table under the tray, and is left alone.
    """
    assert workcell.tray
    slots = workcell.tray.slots
    plate = tray_bounds(workcell)
    reach = np.r_[bottle_half_extent(workcell), 0]
    bottles = np.array([slots.min(0) - reach, slots.max(0) + reach])
    bottles[1, 2] += workcell.bottle.height - FLOOR_GAP
    solids = {"tray": plate, "tray's bottles": bottles}
    for volume in _passing_volumes(workcell, workcell.bottle.core):
        for label, bounds in solids.items():
            if _penetration(volume.corners, _box(label, bounds, np.eye(3))) > ALLOWED_OVERLAP:
                yield (
                    f"the {volume.label} would run into the {label}. "
                    f"{_describe_extent(workcell, volume)} {_move_tray_aside(workcell, volume)}"
                )
    belt = _box("belt", belt_bounds(workcell), workcell.belt.axes)
    if max(_penetration(_box_corners(each), belt) for each in solids.values()) > ALLOWED_OVERLAP:
        surface = _SweptVolume("belt", _box_corners(belt_bounds(workcell)) @ workcell.belt.axes.T)
        yield (
            f"the tray stands in the belt, which reaches {1000 * BELT_MARGIN:g} mm beyond the "
            f"seats, just below them. {_move_tray_aside(workcell, surface)}"
        )
    plate[0, 2] = slots[0, 2]
    for obstacle in workcell.obstacles:
        depth = max(_penetration(_box_corners(bounds), obstacle) for bounds in solids.values())
        if depth > ALLOWED_OVERLAP:
            remedies = ["move or shrink the obstacle"] if not obstacle.is_mount else []
            yield (
                f"the {obstacle.label} stands {1000 * depth:.3g} mm deep in the tray or among its "
                f"bottles. {alternatives([*remedies, 'move pick.position_mm'])}"
            )


def passing_row_collision(
    workcell: Workcell, poses: Float[np.ndarray, "poses nq"], is_empty: bool = False
) -> str | None:
    """Return sentences on how a pose of a tray cell's scene meets what passes on the belt, if any.

    With `is_empty`, the gripper holds no bottle.
    """
    if not workcell.belt.pitch:
        return None
    for volume in reversed(_passing_volumes(workcell, _ROUND)):
        model = _scene_with_prism(workcell, volume.corners, "world")
        if is_empty:
            model.geom("bottle").contype = 0
        if geoms := first_collision(model, poses):
            return (
                f"the {_struck_part(workcell, geoms)} is in the way of the {volume.label} that "
                f"pass on the belt. {_describe_extent(workcell, volume)}"
            )
    return None


def tool_too_wide(workcell: Workcell, goals: Float[np.ndarray, "corners joints"]) -> Iterator[str]:
    """Yield a problem if the arm, in any of `goal_poses`, would hit a bottle downstream."""
    if not workcell.belt.pitch:
        return
    lane = lane_of(workcell)
    along = workcell.belt.axes[:, 0]
    # The bottle ahead may stand on the highest seat while the served seat is the lowest.
    height = workcell.bottle.height - FLOOR_GAP + 2 * workcell.socket.spread[2]
    seats = np.outer([lane.pitch + ALLOWED_OVERLAP, lane.pitch + lane.ahead], along)
    bottles = _prism(workcell, seats, workcell.bottle.radius, height, _ROUND)
    model = _scene_with_prism(workcell, bottles, "carriage")
    corners = zone_extremes(workcell)
    poses = scene_qpos(goals, corners.target_at(workcell.duration), corners.target_yaw)
    geoms = first_collision(model, poses)
    if not geoms:
        return
    conveyor = workcell.cell.conveyor
    is_stated = conveyor and conveyor.pitch_mm
    source = "conveyor.pitch_mm" if is_stated else "nose to tail, without conveyor.pitch_mm"
    needed = lane.pitch + _clearing_shift(model, poses, along) + ADVICE_MARGIN
    remedies = [f"space the sockets, and set conveyor.pitch_mm to {ceil_mm(needed)} or more"]
    cycle = workcell.cycle
    if cycle and "jaws" in geoms:
        sizes = {
            "cycle.jaw_clearance": cycle.jaw_clearance,
            "tool.jaw_thickness": cycle.jaw_thickness,
        }
        remedies += [
            f"reduce {key}_mm" for key, size in sizes.items() if size > needed - lane.pitch
        ]
    elif not TOOL_GEOMS.intersection(geoms):
        remedies.append("raise tool.length_mm")
    yield (
        "the tool is too wide for the pitch: with the bottle seated, the "
        f"{_struck_part(workcell, geoms)} meets the bottle in the next socket, "
        f"{1000 * lane.pitch:.4g} mm away ({source}). {alternatives(remedies)}"
    )


def _passing_volumes(workcell: Workcell, core: tuple[float, float]) -> list[_SweptVolume]:
    """Return the `_swept_volumes` of a cell with a tray, which reach past every slot."""
    seats = np.vstack(travel_corners(workcell))
    filled = seats
    if workcell.belt.pitch:
        lane = lane_of(workcell)
        along = workcell.belt.axes[:, 0]
        filled = np.vstack([seats, seats + lane.ahead * along])
        seats = np.vstack([filled, seats - lane.behind * along])
    return _swept_volumes(workcell, seats, filled, core)


def _move_tray_aside(workcell: Workcell, volume: _SweptVolume) -> str:
    """Return the advice to move the tray clear of a volume, across the belt or else either way."""
    assert workcell.tray
    axes = workcell.belt.axes.T[1:2] if workcell.belt.exists else workcell.belt.axes.T[:2]
    directions = np.vstack([axes, -axes])
    plate = _box_corners(tray_bounds(workcell))
    shifts = (volume.corners @ directions.T).max(0) - (plate @ directions.T).min(0) + ADVICE_MARGIN
    position = workcell.tray.origin + shifts.min() * directions[shifts.argmin()]
    return f"Move pick.position_mm to {point_text(position @ workcell.mount)} or farther."


def _box_corners(bounds: Float[np.ndarray, "2 3"]) -> Points:
    return np.array(list(itertools.product(*bounds.T)))


def _box(label: str, bounds: Float[np.ndarray, "2 3"], axes: Float[np.ndarray, "3 3"]) -> Obstacle:
    """Return the box between two corners in metres along `axes`, as an obstacle."""
    low, high = bounds
    pose = np.eye(4)
    pose[:3] = np.column_stack([axes, axes @ (low + high) / 2])
    return Obstacle(label, "box", pose, (high - low) / 2)


def _swept_volumes(
    workcell: Workcell, seats: Points, filled: Points, core: tuple[float, float]
) -> list[_SweptVolume]:
    """Return the volume that the sockets sweep, and then that of the bottles if there are any.

    `seats` are the outermost seats of all sockets, and `filled` those of the sockets that hold a
    bottle. `core` is the `Bottle.core` of the outline. Only the part above the seats is included.
    """
    socket = workcell.socket
    bottle = workcell.bottle
    sockets = _prism(workcell, seats, socket.outer_radius, socket.depth, core)
    volumes = [_SweptVolume("sockets", sockets)]
    if len(filled):
        bottles = _prism(workcell, filled, bottle.radius, bottle.height - FLOOR_GAP, core)
        volumes.append(_SweptVolume("seated bottles", bottles))
    return volumes


def _prism(
    workcell: Workcell, seats: Points, radius: float, height: float, core: tuple[float, float]
) -> Points:
    """Return the corners of the convex hull of a solid on each seat, at each of the cell's yaws.

    The solid's outline is a bottle's `core`, grown to fit in a circle of this radius.
    """
    belt_x, belt_y, _ = workcell.belt.axes[:, 0]
    angles = math.atan2(belt_y, belt_x) + np.arange(_SIDES) * math.tau / _SIDES
    rounding = (radius - math.hypot(*core)) * np.column_stack([np.cos(angles), np.sin(angles)])

    # The core's four corners are rotated to each yaw as complex numbers.
    lowest_yaw, highest_yaw = workcell.socket.yaw or (0.0, 0.0)
    rotations = np.exp(1j * np.linspace(lowest_yaw, highest_yaw, _SIDES))
    x, y = core
    turned = np.outer(rotations, [complex(x, y), complex(x, -y), complex(-x, y), complex(-x, -y)])
    core_corners = np.column_stack([turned.real.ravel(), turned.imag.ravel()])

    # In each direction, the support point of a Minkowski sum is the sum of its parts' support
    # points. An edge that faces the direction has two, which are found by rotating the direction
    # slightly each way.
    rim = [
        _support_points(seats[:, :2], directions)
        + _support_points(core_corners, directions)
        + rounding
        for directions in (angles - 1e-6, angles + 1e-6)
    ]
    outline = np.unique(np.vstack(rim), axis=0)
    levels = (seats[:, 2].min(), seats[:, 2].max() + height)
    return np.array([(*point, level) for point in outline for level in levels])


def _support_points(
    points: Float[np.ndarray, "points 2"], angles: Float[np.ndarray, " directions"]
) -> Float[np.ndarray, "directions 2"]:
    """Return the point that lies farthest in each direction, given as an angle in radians."""
    return points[(points @ np.array([np.cos(angles), np.sin(angles)])).argmax(0)]


def _add_prism(spec: mujoco.MjSpec, body: mujoco.MjsBody, corners: Points) -> mujoco.MjsGeom:
    spec.add_mesh(name=_PRISM, uservert=corners.ravel())
    return body.add_geom(name=_PRISM, type=mujoco.mjtGeom.mjGEOM_MESH, meshname=_PRISM)


def _penetration(corners: Points, obstacle: Obstacle) -> float:
    """Return the least distance by which an obstacle must move to leave a prism, in metres."""
    spec = mujoco.MjSpec()
    prism = _add_prism(spec, spec.worldbody, corners)
    solid = spec.worldbody.add_geom(type=geom_type(obstacle.shape), size=obstacle.size)
    solid.pos, solid.quat = pos_and_quat(obstacle.pose)
    model = spec.compile()
    data = posed_data(model, model.qpos0)
    return -mujoco.mj_geomDistance(model, data, prism.id, solid.id, ALLOWED_OVERLAP, None)


def _scene_with_prism(workcell: Workcell, corners: Points, parent: str) -> mujoco.MjModel:
    """Return the compiled scene in which the arm and tool collide only with one prism.

    The prism has the vertices `corners`, in the frame of the body named `parent`.
    """
    spec = scene_spec(workcell)
    for geom in spec.geoms:
        geom.conaffinity = 0
    # The held bottle counts as the cylinder around it, as it does in scoring.
    held = spec.geom("bottle")
    held.type = mujoco.mjtGeom.mjGEOM_CYLINDER
    held.meshname = ""
    prism = _add_prism(spec, spec.body(parent).add_body(name=_PRISM), corners)
    prism.contype = 0
    prism.conaffinity = 0xFF
    return spec.compile()


def _clearing_shift(model: mujoco.MjModel, poses: np.ndarray, direction: np.ndarray) -> float:
    """Return how far the prism must move along `direction` to collide in no pose, in metres.

    `model` comes from `_scene_with_prism`. The bisection moves the prism in that model, in place.
    """
    colliding = 0.0
    clear = 2.0
    model.body_sameframe[model.body(_PRISM).id] = 0
    while clear - colliding > ALLOWED_OVERLAP:
        shift = (colliding + clear) / 2
        model.body(_PRISM).pos = shift * direction
        if first_collision(model, poses):
            colliding = shift
        else:
            clear = shift
    return clear


def _struck_part(workcell: Workcell, geoms: list[str]) -> str:
    """Return the name, for a message, of the geom that collides with the prism."""
    return geom_label(workcell, next(name for name in geoms if name != _PRISM))


def _describe_extent(workcell: Workcell, volume: _SweptVolume) -> str:
    """Return a sentence that gives a swept volume's bounding box in the base frame."""
    corners = 1000 * volume.corners @ workcell.mount
    ends = zip("xyz", corners.min(0), corners.max(0), strict=True)
    spans = ", ".join(f"{axis} from {low:.0f} to {high:.0f}" for axis, low, high in ends)
    return f"They can be at {spans} mm."
