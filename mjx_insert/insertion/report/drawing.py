"""`draw_cell`: a picture of a cell, with a rendered view, a plan and a side view."""

import io
import itertools
import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import ConvexHull

from mjx_insert.cell.episodes import constant_samples, make_episode, pick_yaw, zone_extremes
from mjx_insert.cell.lane import jaw_size
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.scene.models import belt_bounds
from mjx_insert.cell.scene.neighbours import closest_neighbours
from mjx_insert.cell.scene.socket import BELT_GAP
from mjx_insert.cell.transfers import plan_path, transfers
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Obstacle, Workcell
from mjx_insert.controller.transfer import path_pose
from mjx_insert.geometry.kinematics import forward_kinematics
from mjx_insert.insertion.quote.quotation import find_problem, open_workcell
from mjx_insert.insertion.report.plots import label_base_axes
from mjx_insert.insertion.report.renderer import render_cell
from mjx_insert.robot.capsules import TOOL_GEOMS
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.tool import bottle_outline
from mjx_insert.storage.files import check_destination, write_file

Points = Float[np.ndarray, "points 3"]
"""Points in the cell frame, in metres."""
Paths = Float[np.ndarray, "transfers points 3"]
"""The points of each transfer's path."""

_SIGNATURE = "mjx-insert show"  # in the PNG's metadata, which marks it as ours to replace
_COLORS = {
    "belt": "#5d666b",
    "socket's travel": "#e8c547",
    "pick-up zone": "#2fa860",
    "socket": "#3380b8",
    "range of yaw": "#14324a",
    "neighbour": "#9cc3e0",
    "obstacle": "#c74d42",
    "mount": "#8d7f6f",
    "arm at home": "#b9c0c7",
    "gripper": "#292b30",
    "bottle": "#ed9929",
    "tray": "#6b9978",
    "open jaws": "#00a0a8",
}
_PATH_COLORS = {"path of the bottle's base": "#b3258f", "path of the empty jaws": "#4a4fd6"}
_PATH_POINTS = 50
_LEGEND_COLUMNS = 11
# Regions are drawn almost clear, with an outline of this width in points.
_REGION_LINE_WIDTHS = {
    "pick-up zone": 2.0,
    "socket's travel": 2.0,
    "range of yaw": 0.8,
    "open jaws": 1.2,
}
_NEIGHBOURS = 2  # on each side, in the plan and the side view
_MOUNT_MARGIN = 0.1  # m by which the mount is drawn beyond all other solids
_X, _Y, _Z = range(3)

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros_like(_ANGLES)])
_UNIT_SPHERE = np.vstack(
    [
        _UNIT_CIRCLE * np.cos(latitude) + [0, 0, np.sin(latitude)]
        for latitude in np.linspace(-1.57, 1.57, 17)
    ]
)


class Drawing(NamedTuple):
    """The result of `draw_cell`."""

    file: Path
    """The picture that was written."""
    problem: str | None
    """Why the checks before training refuse the cell, or None if they pass."""
    warning: str | None
    """What to install to get the rendered view, or None if the picture has it."""


class _Solid(NamedTuple):
    """A convex thing to draw."""

    kind: str
    """The solid's entry in the legend, which is a key of `_COLORS`."""
    points: Points
    """Points whose convex hull is the solid."""


def draw_cell(source: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Drawing:
    """Draw a cell as a PNG, even if the arm cannot do the job.

    Args:
        source: a cell file or a preset's name.
        out: the picture to write. Unless given, it is `NAME.png` in the working folder.

    Returns:
        The picture's path, any reason why the arm cannot do the job, and a warning if there is no
        rendered view.

    Raises:
        InputError: if the cell cannot be read, or `out` cannot be written or is another file.
    """
    cell_file = find_cell(source)
    workcell = open_workcell(source)
    file = picture_file(cell_file, out)
    return draw_workcell(workcell, cell_file.name, find_problem(workcell), file)


def picture_file(cell_file: Path, out: str | os.PathLike[str] | None) -> Path:
    """Return where a cell's picture goes, or raise `InputError` if it cannot be written there."""
    if out is None:
        out = f"{cell_file.stem}.png"
    return check_destination(out, "the picture", "a picture of a cell", (".png",), _SIGNATURE)


def draw_workcell(workcell: Workcell, name: str, problem: str | None, file: Path) -> Drawing:
    """Draw a cell into a `picture_file`, under its name and any problem that its checks found."""
    solids = _solids(workcell)
    zone, travel = _zone_and_travel(workcell)
    points = np.vstack([solid.points for solid in solids if solid.kind != "mount"])
    paths = _planned_paths(workcell)
    colors = [to_rgba(color) for color in _PATH_COLORS.values()]
    arrays = {"zone": zone, "travel": travel, "points": points, "paths": paths}
    view = render_cell(workcell, "still", {**arrays, "path_colors": colors})
    figure = _make_figure(workcell, solids, paths, view.picture)
    title = f"{name}: {problem or 'the checks before training pass.'}"
    color = _COLORS["obstacle"] if problem else "black"
    lines = [textwrap.fill(line, 130) for line in title.splitlines()]
    figure.suptitle("\n".join(lines), color=color, multialignment="left", parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": _SIGNATURE})
    write_file(file, content.getvalue())
    warning = f"There is no rendered view, because {view.problem}" if view.problem else None
    return Drawing(file, problem, warning)


def _zone_and_travel(workcell: Workcell) -> tuple[Points, Points]:
    """Return the corner points in m of the pick-up zone, and of the seat's travel in an episode."""
    corners = zone_extremes(workcell)
    ends = corners.target_at(workcell.cycle_time)
    return corners.target_pos, np.vstack([corners.target_pos, ends])


def _solids(workcell: Workcell) -> list[_Solid]:
    """Return everything that the plan and the side view show, in the order of drawing."""
    zone, travel = _zone_and_travel(workcell)
    belt_low, belt_high = belt_bounds(workcell)
    solids = [_Solid("belt", _box_corners(belt_low, belt_high) @ workcell.belt.axes.T)]
    solids += _neighbour_solids(workcell)
    solids += _socket_solids(workcell)
    for obstacle in workcell.obstacles:
        if not obstacle.is_mount:
            solids.append(_Solid("obstacle", _obstacle_points(obstacle)))
    solids += _arm_solids(workcell)
    solids += _tray_solids(workcell)  # over the arm, whose home is often above the tray
    solids.append(_Solid("socket's travel", travel))
    solids.append(_Solid("pick-up zone", zone))

    points = np.vstack([solid.points for solid in solids])
    low = points.min(axis=0) - _MOUNT_MARGIN
    high = points.max(axis=0) + _MOUNT_MARGIN
    mounts = [
        _Solid("mount", _obstacle_points(obstacle).clip(low, high))
        for obstacle in workcell.obstacles
        if obstacle.is_mount
    ]
    return mounts + solids


def _socket_solids(workcell: Workcell) -> list[_Solid]:
    """Return the socket at its middle yaw, and a non-round bore at its lowest and highest yaw."""
    socket = workcell.socket
    yaws = socket.yaw or (0.0, 0.0)
    body = _prism(workcell, socket.outer_radius, sum(yaws) / 2, -BELT_GAP, socket.depth)
    solids = [_Solid("socket", socket.position + body)]
    if any(workcell.bottle.core):  # a round bore looks the same at every yaw
        for yaw in yaws:
            bore = _prism(workcell, socket.bore_radius, yaw, 0, socket.depth)
            solids.append(_Solid("range of yaw", socket.position + bore))
    return solids


def _neighbour_solids(workcell: Workcell) -> list[_Solid]:
    """Return the nearest sockets at the lowest pitch, and the bottles in those ahead."""
    if not workcell.belt.pitch:
        return []
    lowest_pitch, _ = workcell.belt.pitch
    socket = workcell.socket
    bottle = workcell.bottle
    solids = []
    for offset, yaw, filled in zip(*closest_neighbours(workcell), strict=True):
        if np.linalg.norm(offset) > (_NEIGHBOURS + 0.5) * lowest_pitch:
            continue
        seat = socket.position + offset
        if filled:
            contents = _prism(workcell, bottle.radius, yaw, 0, bottle.height)
            solids.append(_Solid("bottle", seat + contents))
        body = _prism(workcell, socket.outer_radius, yaw, -BELT_GAP, socket.depth)
        solids.append(_Solid("neighbour", seat + body))
    return solids


def _tray_solids(workcell: Workcell) -> list[_Solid]:
    """Return a full tray, and the open jaws around the bottle in its first slot."""
    tray = workcell.tray
    if tray is None:
        return []
    bottle = workcell.bottle
    jaws = jaw_size(workcell)
    contents = _prism(workcell, bottle.radius, pick_yaw(workcell), 0, bottle.height)
    ends = np.array([[0, 0, bottle.height - jaws.reach], [0, 0, bottle.height]])
    return [
        _Solid("tray", _box_corners(*tray_bounds(workcell))),
        *(_Solid("bottle", slot + contents) for slot in tray.slots),
        _Solid("open jaws", tray.origin + _sweep(jaws.radius * _UNIT_CIRCLE, ends)),
    ]


def _planned_paths(workcell: Workcell) -> Paths:
    """Return the planned paths in metres, from which training starts, or none without a tray.

    The bottle's base goes from the first slot to a socket of middle place and speed. The lower end
    of the empty jaws goes on to the last slot.
    """
    tray = workcell.tray
    if tray is None:
        return np.zeros((0, _PATH_POINTS, 3))
    episode = make_episode(workcell, constant_samples(workcell))
    paths = []
    for index, transfer in enumerate(transfers(workcell)):
        plan = plan_path(workcell, transfer)
        times = np.linspace(plan.phases[0, 0], plan.due, _PATH_POINTS)[:, None]
        stations = np.broadcast_arrays(tray.slots[0], episode.target_at(times), tray.slots[-1])
        origin, destination = np.pad(stations[index : index + 2], ((0, 0), (0, 0), (0, 1)))
        paths.append(np.array(path_pose(plan, times, origin, destination)[:, :3]))
    paths[1][:, 2] += workcell.bottle.height - jaw_size(workcell).reach
    return np.array(paths)


def _arm_solids(workcell: Workcell) -> list[_Solid]:
    """Return the arm's links, the gripper and the bottle, at home."""
    arm = workcell.arm
    capsules = arm.capsules
    base_frame = np.eye(4)
    frames = np.concatenate([base_frame[None], forward_kinematics(arm.chain, workcell.home)])
    segments = (frames[capsules.link] @ capsules.ends)[:, :3].mT
    tip_rotation = posed_data(arm.model, workcell.home).site("tip").xmat.reshape(3, 3)
    across_tool = tip_rotation.T[:2]
    solids = []
    for name, ends, radius in zip(capsules.names, segments, capsules.radius, strict=True):
        if name not in TOOL_GEOMS:
            solids.append(_Solid("arm at home", _sweep(radius * _UNIT_SPHERE, ends)))
        elif name == "bottle":
            solids.append(_Solid(name, _sweep(bottle_outline(workcell.bottle) @ across_tool, ends)))
        else:
            solids.append(_Solid(name, _sweep(radius * _UNIT_CIRCLE[:, :2] @ across_tool, ends)))
    return solids


def _obstacle_points(obstacle: Obstacle) -> Points:
    if obstacle.shape == "box":
        unit_shape = _box_corners(-np.ones(3), np.ones(3))
    elif obstacle.shape == "cylinder":
        unit_shape = _sweep(_UNIT_CIRCLE, np.array([[0, 0, -1], [0, 0, 1]]))
    else:
        unit_shape = _UNIT_SPHERE
    rotation = obstacle.pose[:3, :3]
    position = obstacle.pose[:3, 3]
    return (unit_shape * obstacle.half) @ rotation.T + position


def _prism(workcell: Workcell, radius: float, yaw: float, bottom: float, top: float) -> Points:
    """Return the bottle's outline at a radius and a yaw, extruded between two heights in m."""
    outline = bottle_outline(workcell.bottle._replace(radius=radius))
    turned_axes = np.array([[np.cos(yaw), np.sin(yaw), 0], [-np.sin(yaw), np.cos(yaw), 0]])
    return _sweep(outline @ turned_axes, np.array([[0, 0, bottom], [0, 0, top]]))


def _box_corners(low: np.ndarray, high: np.ndarray) -> Points:
    return np.array(list(itertools.product(*zip(low, high, strict=True))))


def _sweep(section: Points, centres: Points) -> Points:
    """Return a copy of a section at each centre."""
    return (section + centres[:, None]).reshape(-1, 3)


def _make_figure(
    workcell: Workcell, solids: Sequence[_Solid], paths: Paths, view: bytes | None
) -> Figure:
    """Return the plan and the side view with their legend, beside any rendered view."""
    if view:
        figure = Figure((13, 8), layout="constrained")
        grid = figure.add_gridspec(2, 3)
        rendered = figure.add_subplot(grid[:, :2])
        rendered.imshow(Image.open(io.BytesIO(view)))
        rendered.set_axis_off()
        plan = figure.add_subplot(grid[0, 2])
        side = figure.add_subplot(grid[1, 2])
    else:
        figure = Figure((13, 6), layout="constrained")
        plan, side = figure.subplots(1, 2)

    seen_from_above = solids
    if workcell.robot.mount == "ceiling":  # a ceiling would hide everything else
        seen_from_above = [solid for solid in solids if solid.kind != "mount"]
    _project(plan, workcell, seen_from_above, paths, (_X, _Y))
    plan.set_title("From above")

    x, y, _ = workcell.socket.position
    along_y = abs(y) > abs(x) or workcell.robot.mount == "wall"  # a wall is then seen edge on
    _project(side, workcell, solids, paths, (_Y if along_y else _X, _Z))
    side.set_title("From the side")

    handles, labels = side.get_legend_handles_labels()
    one_of_each_kind = dict(zip(labels, handles, strict=True))
    rows = math.ceil(len(one_of_each_kind) / _LEGEND_COLUMNS)
    figure.legend(
        one_of_each_kind.values(),
        one_of_each_kind.keys(),
        loc="outside lower center",
        ncols=math.ceil(len(one_of_each_kind) / rows),
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
    )
    return figure


def _project(
    axes: Axes, workcell: Workcell, solids: Sequence[_Solid], paths: Paths, shown: tuple[int, int]
) -> None:
    """Draw solids and paths on the plane of two axes of the cell frame, in millimetres."""
    signs = label_base_axes(axes, workcell, shown)
    # Each is widened by a millimetre, because a zone may be only a line or a point.
    widening = 0.5 * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    for kind, points in solids:
        flat = (1000 * points[:, shown] * signs + widening[:, None]).reshape(-1, 2)
        x, y = flat[ConvexHull(flat).vertices].T
        color = _COLORS[kind]
        if kind in _REGION_LINE_WIDTHS:
            axes.fill(x, y, fc=(color, 0.2), ec=color, lw=_REGION_LINE_WIDTHS[kind], label=kind)
        else:
            axes.fill(x, y, fc=(color, 0.8), ec=_COLORS["gripper"], lw=0.5, label=kind)
    for path, (label, color) in zip(paths, _PATH_COLORS.items(), strict=False):
        axes.plot(*(1000 * path[:, shown] * signs).T, color=color, lw=1.4, label=label)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.3)
