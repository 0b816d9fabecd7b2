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

from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.loading import find_cell
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.scene import belt_bounds
from mjx_insert.cell.socket import BELT_GAP
from mjx_insert.cell.workcell import Obstacle, Workcell, make_workcell
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import joint_frames
from mjx_insert.report.opengl import render
from mjx_insert.robot.capsules import TOOL
from mjx_insert.storage.files import check_destination, write_file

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
    except CellError as error:
        problem = str(error)
    zone, travel = _zone_and_travel(workcell)
    points = np.vstack([each for _, each in solids])
    view, cause = render(workcell, "still", zone=zone, travel=travel, points=points)
    title = f"{cell_file.name}: {problem or 'the checks before training pass.'}"
    write_file(file, _picture(workcell, solids, view, title, bad=problem is not None))
    return Drawing(file, problem, cause and f"There is no rendered view, because {cause}")


def _zone_and_travel(workcell: Workcell) -> tuple[Points, Points]:
    """The corners of where the seat can start, and of where it can be at any time."""
    corners = corner_episodes(workcell)
    return corners.target_pos, np.r_[corners.target_pos, corners.target_at(workcell.duration)]


def _solids(workcell: Workcell) -> Solids:
    """Each thing to draw, by its kind, as points whose convex hull it is."""
    zone, travel = _zone_and_travel(workcell)
    ends = workcell.socket.position + np.outer([-BELT_GAP, workcell.socket.depth], [0, 0, 1])
    return [
        ("belt", _corners(*belt_bounds(workcell)) @ workcell.belt.axes.T),
        ("socket", _sweep(workcell.socket.outer_radius * _RING, ends)),
        *(("obstacle", _obstacle_points(obstacle)) for obstacle in workcell.obstacles),
        *_arm_solids(workcell),
        ("socket's travel", travel),
        ("pick-up zone", zone),
    ]


def _arm_solids(workcell: Workcell) -> Solids:
    arm, solids = workcell.arm, []
    capsules, frames = arm.capsules, np.r_[np.eye(4)[None], joint_frames(arm.chain, workcell.home)]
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


def _project(axes: Axes, solids: Solids, kept: tuple[int, int], title: str) -> None:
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
