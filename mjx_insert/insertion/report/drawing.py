"""A picture of a cell before any training: a rendered view, a plan and an elevation."""

import io
import itertools
import os
import textwrap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import ConvexHull

from mjx_insert.cell.attainability import check_attainable
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.neighbours import closest_neighbours
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.scene import belt_bounds
from mjx_insert.cell.socket import BELT_GAP
from mjx_insert.cell.workcell import Obstacle, Workcell, make_workcell
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import forward_kinematics
from mjx_insert.insertion.report.plots import base_axes
from mjx_insert.insertion.report.renderer import render_cell
from mjx_insert.robot.capsules import TOOL_GEOMS
from mjx_insert.robot.poses import posed_data
from mjx_insert.robot.tool import bottle_outline
from mjx_insert.storage.files import check_destination, write_file

_SIGNATURE = "mjx-insert show"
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
}
_REGIONS = ("pick-up zone", "socket's travel", "range of yaw")
_NEIGHBOURS = 2  # on each side, in the plan and the elevation
_MOUNT_SPARE = 0.1  # m of the mount that are drawn, beyond all else
_TURN = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_RING = np.column_stack([np.cos(_TURN), np.sin(_TURN), 0 * _TURN])
_BALL = np.vstack([_RING * np.cos(up) + [0, 0, np.sin(up)] for up in np.linspace(-1.57, 1.57, 17)])

Points = Float[np.ndarray, "points 3"]
Solids = list[tuple[str, Points]]


class Drawing(NamedTuple):
    """What `draw_cell` did."""

    file: Path
    problem: str | None
    """Why the arm cannot do the job, if it cannot."""
    warning: str | None
    """What to install, if the picture had to go without its rendered view."""


def draw_cell(source: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Drawing:
    """Draws a cell file or a preset as a PNG, even if the arm cannot do the job.

    Unless `out` is given, the picture is `NAME.png` in the working folder.
    """
    cell_file = find_cell(source)
    workcell, problem = make_workcell(read_cell(cell_file)), None
    out = f"{cell_file.stem}.png" if out is None else out
    file = check_destination(out, "--out", "a picture of a cell", (".png",), _SIGNATURE)
    try:
        solids = _solids(workcell)
    except CellError as error:
        raise CellError(f"{source}: {error}") from None
    try:
        check_feasible(workcell)
        check_attainable(workcell)
    except CellError as error:
        problem = str(error)
    zone, travel = _zone_and_travel(workcell)
    points = np.vstack([each for kind, each in solids if kind != "mount"])
    view, cause = render_cell(workcell, "still", {"zone": zone, "travel": travel, "points": points})
    title = f"{cell_file.name}: {problem or 'the checks before training pass.'}"
    write_file(file, _picture(workcell, solids, view, title, bad=problem is not None))
    return Drawing(file, problem, cause and f"There is no rendered view, because {cause}")


def _zone_and_travel(workcell: Workcell) -> tuple[Points, Points]:
    """The corners of where the seat can start, and of where it can be at any time."""
    corners = corner_episodes(workcell)
    return corners.target_pos, np.r_[corners.target_pos, corners.target_at(workcell.cycle_time)]


def _solids(workcell: Workcell) -> Solids:
    """Each thing to draw, by its kind, as points whose convex hull it is."""
    zone, travel = _zone_and_travel(workcell)
    obstacles = [_obstacle_points(obstacle) for obstacle in workcell.obstacles]
    mount = None if workcell.robot.mount == "floor" else obstacles.pop()
    solids = [
        ("belt", _corners(*belt_bounds(workcell)) @ workcell.belt.axes.T),
        *_neighbour_solids(workcell),
        *_socket_solids(workcell),
        *(("obstacle", points) for points in obstacles),
        *_arm_solids(workcell),
        ("socket's travel", travel),
        ("pick-up zone", zone),
    ]
    if mount is None:
        return solids
    rest = np.vstack([points for _, points in solids])
    return [("mount", mount.clip(rest.min(0) - _MOUNT_SPARE, rest.max(0) + _MOUNT_SPARE)), *solids]


def _socket_solids(workcell: Workcell) -> Solids:
    """The socket in the middle of its range of yaw, and its bore at both ends of that range."""
    socket, bottle, yaws = workcell.socket, workcell.bottle, workcell.socket.yaw or (0.0, 0.0)

    def prism(radius: float, yaw: float, bottom: float) -> Points:
        return socket.position + _prism(workcell, radius, yaw, bottom, socket.depth)

    turns = [
        ("range of yaw", prism(socket.bore_radius, yaw, 0)) for yaw in yaws if any(bottle.core)
    ]
    return [("socket", prism(socket.outer_radius, sum(yaws) / 2, -BELT_GAP)), *turns]


def _neighbour_solids(workcell: Workcell) -> Solids:
    """Return the nearest sockets at the lowest pitch, and the bottles in those ahead."""
    if not workcell.belt.pitch:
        return []
    socket = workcell.socket
    bottle = workcell.bottle
    solids = []
    for offset, yaw, filled in zip(*closest_neighbours(workcell), strict=True):
        if np.linalg.norm(offset) > (_NEIGHBOURS + 0.5) * workcell.belt.pitch[0]:
            continue
        seat = socket.position + offset
        if filled:
            solids.append(("bottle", seat + _prism(workcell, bottle.radius, yaw, 0, bottle.height)))
        puck = _prism(workcell, socket.outer_radius, yaw, -BELT_GAP, socket.depth)
        solids.append(("neighbour", seat + puck))
    return solids


def _prism(workcell: Workcell, radius: float, yaw: float, bottom: float, top: float) -> Points:
    """Return the corners of the bottle's outline, grown to a radius, between two heights."""
    outline = bottle_outline(workcell.bottle._replace(radius=radius)) @ [1, 1j] * np.exp(1j * yaw)
    ends = np.outer([bottom, top], [0, 0, 1])
    return _sweep(np.c_[outline.real, outline.imag, 0 * outline.real], ends)


def _arm_solids(workcell: Workcell) -> Solids:
    arm, solids = workcell.arm, []
    capsules, frames = (
        arm.capsules,
        np.r_[np.eye(4)[None], forward_kinematics(arm.chain, workcell.home)],
    )
    axes = (frames[capsules.link] @ capsules.ends)[:, :3].mT
    across = posed_data(arm.model, workcell.home).site("tip").xmat.reshape(3, 3).T[:2]
    for name, ends, radius in zip(capsules.names, axes, capsules.radius, strict=True):
        if name in TOOL_GEOMS:
            outline = bottle_outline(workcell.bottle) if name == "bottle" else radius * _RING[:, :2]
            solids.append((name, _sweep(outline @ across, ends)))
        else:
            solids.append(("arm at home", _sweep(radius * _BALL, ends)))
    return solids


def _obstacle_points(obstacle: Obstacle) -> Points:
    unit = {
        "box": _corners(-np.ones(3), np.ones(3)),
        "cylinder": _sweep(_RING, np.array([[0, 0, -1], [0, 0, 1]])),
        "sphere": _BALL,
    }[obstacle.shape]
    return unit * obstacle.half @ obstacle.pose[:3, :3].T + obstacle.pose[:3, 3]


def _corners(low: np.ndarray, high: np.ndarray) -> Points:
    return np.array(list(itertools.product(*zip(low, high, strict=True))))


def _sweep(section: Points, centers: Points) -> Points:
    return (section + centers[:, None]).reshape(-1, 3)


def _picture(
    workcell: Workcell, solids: Solids, view: bytes | None, title: str, bad: bool
) -> bytes:
    figure = Figure((13, 8) if view else (13, 6), layout="constrained")
    layout = [["view", "view", "plan"], ["view", "view", "side"]] if view else [["plan", "side"]]
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    if view:
        panels["view"].imshow(Image.open(io.BytesIO(view)))
        panels["view"].set_axis_off()
    x, y, _ = workcell.socket.position
    along_y = abs(y) > abs(x) or workcell.robot.mount == "wall"  # which is then seen edge on
    overhead = "mount" if workcell.robot.mount == "ceiling" else None
    beneath = [solid for solid in solids if solid[0] != overhead]
    _project(panels["plan"], workcell, beneath, (0, 1), "From above")
    _project(panels["side"], workcell, solids, (int(along_y), 2), "From the side")
    handles, labels = panels["side"].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(
        legend.values(),
        legend,
        loc="outside lower center",
        ncols=len(_COLORS),
        frameon=False,
        fontsize=9,
        columnspacing=1.2,
    )
    color = _COLORS["obstacle"] if bad else "black"
    figure.suptitle(textwrap.fill(title, 130), color=color, parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": _SIGNATURE})
    return content.getvalue()


def _project(
    axes: Axes, workcell: Workcell, solids: Solids, kept: tuple[int, int], title: str
) -> None:
    signs = base_axes(axes, workcell, kept)
    for kind, points in solids:
        # Widened by a millimetre, because a zone may be only a line or a point.
        flat = (1000 * points[:, kept] * signs + _RING[::12, None, :2] / 2).reshape(-1, 2)
        outline, color = flat[ConvexHull(flat).vertices], _COLORS[kind]
        edge, width, opacity = _COLORS["gripper"], 0.5, 0.8
        if kind in _REGIONS:
            edge, width, opacity = color, 0.8 if kind == "range of yaw" else 2.0, 0.2
        axes.fill(*outline.T, fc=(color, opacity), ec=edge, lw=width, label=kind)
    axes.set_title(title)
    axes.set_axisbelow(True)
    axes.grid(alpha=0.3)
