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

from mjx_insert import runs
from mjx_insert.cell.arm import load_arm
from mjx_insert.cell.capsules import TOOL
from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.obstacles import half_extents, obstacle_pose
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.scene import BELT_GAP, belt_axes, belt_bounds
from mjx_insert.cell.schema import Cell, Obstacle
from mjx_insert.errors import CellError, InputError
from mjx_insert.kinematics import joint_frames
from mjx_insert.report.opengl import render

_SIGNATURE = "mjx-insert show"
_COLORS = {
    "belt": "#5d666b",
    "socket's travel": "#e8c547",
    "pick-up zone": "#2fa860",
    "socket": "#3380b8",
    "obstacle": "#c74d42",
    "arm at home": "#b9c0c7",
    "gripper": "#292b30",
    "bottle": "#ed9929",
}
_TURN = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_RING = np.column_stack([np.cos(_TURN), np.sin(_TURN), 0 * _TURN])
_BALL = np.vstack([_RING * np.cos(up) + [0, 0, np.sin(up)] for up in np.linspace(-1.57, 1.57, 17)])

Points = Float[np.ndarray, "points 3"]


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
    cell, problem = read_cell(cell_file), None
    file = _destination(Path(f"{cell_file.stem}.png" if out is None else out).expanduser())
    try:
        solids = _solids(cell)
    except CellError as error:
        raise CellError(f"{source}: {error}") from None
    try:
        check_feasible(cell)
    except CellError as error:
        problem = str(error)
    zone, travel = _zone_and_travel(cell)
    view, cause = render(
        cell, "still", zone=zone, travel=travel, points=np.vstack([p for _, p in solids])
    )
    title = f"{cell_file.name}: {problem or 'the checks before training pass.'}"
    runs.write_atomically(file, _picture(cell, solids, view, title, bad=problem is not None))
    return Drawing(file, problem, cause and f"There is no rendered view, because {cause}")


def _destination(file: Path) -> Path:
    if file.suffix.lower() != ".png" or file.is_dir():
        raise InputError(f"The picture cannot be {file}. Give --out a file name that ends in .png.")
    if not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"{file.parent} is not a folder that can be written. Give another --out.")
    if file.exists() and _SIGNATURE.encode() not in file.read_bytes():
        raise InputError(f"{file} exists and is not a picture of a cell. Give --out another name.")
    return file


def _zone_and_travel(cell: Cell) -> tuple[Points, Points]:
    """The corners of where the seat can start, and of where it can be at any time."""
    corners = corner_episodes(cell)
    return corners.target_pos, np.r_[corners.target_pos, corners.target_at(cell.duration)]


def _solids(cell: Cell) -> list[tuple[str, Points]]:
    """Each thing to draw, by its kind, as points whose convex hull it is."""
    zone, travel = _zone_and_travel(cell)
    seat, rim = np.array(cell.socket.position_mm) / 1000, cell.socket.depth_mm / 1000
    socket = _sweep(cell.outer_radius * _RING, seat + np.outer([-BELT_GAP, rim], [0, 0, 1]))
    return [
        ("belt", _corners(*belt_bounds(cell)) @ belt_axes(cell).T),
        ("socket", socket),
        *(("obstacle", _obstacle_points(obstacle)) for obstacle in cell.obstacles),
        *_arm_solids(cell),
        ("socket's travel", travel),
        ("pick-up zone", zone),
    ]


def _arm_solids(cell: Cell) -> list[tuple[str, Points]]:
    arm, solids = load_arm(cell), []
    capsules, frames = arm.capsules, np.r_[np.eye(4)[None], joint_frames(arm.chain, cell.home)]
    axes = (frames[capsules.link] @ capsules.ends)[:, :3].mT
    for name, ends, radius in zip(capsules.names, axes, capsules.radius, strict=True):
        if name in TOOL:
            across = np.linalg.svd(np.diff(ends, axis=0)).Vh[1:]
            solids.append((name, _sweep(radius * _RING[:, :2] @ across, ends)))
        else:
            solids.append(("arm at home", _sweep(radius * _BALL, ends)))
    return solids


def _obstacle_points(obstacle: Obstacle) -> Points:
    unit = {
        "box": _corners(-np.ones(3), np.ones(3)),
        "cylinder": _sweep(_RING, np.array([[0, 0, -1], [0, 0, 1]])),
        "sphere": _BALL,
    }[obstacle.shape]
    pose = obstacle_pose(obstacle)
    return unit * half_extents(obstacle) @ pose[:3, :3].T + pose[:3, 3]


def _corners(low: np.ndarray, high: np.ndarray) -> Points:
    return np.array(list(itertools.product(*zip(low, high, strict=True))))


def _sweep(section: Points, centers: Points) -> Points:
    return (section + centers[:, None]).reshape(-1, 3)


def _picture(
    cell: Cell, solids: list[tuple[str, Points]], view: bytes | None, title: str, bad: bool
) -> bytes:
    figure = Figure((13, 8) if view else (13, 6), layout="constrained")
    layout = [["view", "view", "plan"], ["view", "view", "side"]] if view else [["plan", "side"]]
    panels = figure.subplot_mosaic(layout)  # type: ignore[arg-type]
    if view:
        panels["view"].imshow(Image.open(io.BytesIO(view)))
        panels["view"].set_axis_off()
    x, y, _ = cell.socket.position_mm
    _project(panels["plan"], solids, (0, 1), "From above")
    _project(panels["side"], solids, (int(abs(y) > abs(x)), 2), "From the side")
    handles, labels = panels["plan"].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=8, frameon=False)
    color = _COLORS["obstacle"] if bad else "black"
    figure.suptitle(textwrap.fill(title, 130), color=color, parse_math=False)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100, metadata={"Software": _SIGNATURE})
    return content.getvalue()


def _project(
    axes: Axes, solids: list[tuple[str, Points]], kept: tuple[int, int], title: str
) -> None:
    for kind, points in solids:
        # Widened by a millimetre, because a zone may be only a line or a point.
        flat = (1000 * points[:, kept] + _RING[::12, None, :2] / 2).reshape(-1, 2)
        outline, color = flat[ConvexHull(flat).vertices], _COLORS[kind]
        region = kind in ("pick-up zone", "socket's travel")
        edge, width, opacity = (color, 2.0, 0.2) if region else (_COLORS["gripper"], 0.5, 0.8)
        axes.fill(*outline.T, fc=(color, opacity), ec=edge, lw=width, label=kind)
    axes.set(title=title, xlabel=f"{'xyz'[kept[0]]} (mm)", ylabel=f"{'xyz'[kept[1]]} (mm)")
    axes.set_aspect("equal", "datalim")
    axes.set_axisbelow(True)
    axes.grid(alpha=0.3)
