"""The plots, image and animation that compare a co-design's result with its baseline shape."""

import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import trimesh
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mjx_insert.codesign.folder import (
    CODESIGN,
    PARTS,
    PLAIN,
    REPLAY,
    compared_folders,
    read_result,
    try_folder,
)
from mjx_insert.codesign.objective import CONTINUATION_END
from mjx_insert.reporting.opengl import PictureKind, render_in
from mjx_insert.reporting.plots import BLUE, RED, line_marker, literal, to_png
from mjx_insert.storage import runs
from mjx_insert.storage.files import SCRATCH, write_file
from mjx_insert.storage.formats import DesignResult, DesignSolution

BEFORE_AFTER = "before_after.png"
ANIMATION = "animation.webp"
CONVERGENCE = "convergence.png"

_SECTION_OFFSET_MM = 0.01
"""The offset in mm of a cross-section from a part's symmetry plane, to avoid the edges in it."""


class _Shape(NamedTuple):
    """One of the two shapes that are compared."""

    method: str
    """`PLAIN` or `CODESIGN`."""
    title: str
    folder: Path
    error: float
    """The mean error in C MuJoCo, in the task's unit."""
    color: str


def draw_design(out: str | os.PathLike[str]) -> list[str]:
    """Write a co-design's convergence plot, its image of both shapes and its animation.

    Args:
        out: The folder of a finished co-design.

    Returns:
        A warning for whatever could not be drawn.

    Raises:
        RunError: If the folder holds no finished co-design.
    """
    out = Path(out).expanduser()
    result = DesignResult.model_validate(read_result(out))
    if result.duration_s is None:
        if (out / BEFORE_AFTER).exists():
            return []
        return [f"There are no replays to draw, so see it with: mjx-insert report {out / CODESIGN}"]
    folders = compared_folders(out)
    shapes = [
        _Shape(PLAIN, result.plain, folders[PLAIN], result.plain_error, RED),
        _Shape(CODESIGN, "Co-design", folders[CODESIGN], result.designed_replay_error, BLUE),
    ]
    write_file(out / CONVERGENCE, _plot_convergence(shapes, result.unit))
    to_render: dict[PictureKind, str] = {"still": BEFORE_AFTER, "animation": ANIMATION}
    if result.cell_lines is not None:  # a cell's part is seen best in section
        write_file(out / to_render.pop("still"), _plot_sections(shapes, result))

    arrays: dict[str, ArrayLike] = {"duration": result.duration_s}
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as name:
        scratch = Path(name)
        for shape in shapes:
            scene = (shape.folder / runs.SCENE).read_bytes()
            write_file(scratch / shape.method / runs.SCENE, scene)
            arrays[f"{shape.method}_qpos"] = np.load(shape.folder / REPLAY)
            arrays[f"{shape.method}_title"] = shape.title
            arrays[f"{shape.method}_error"] = f"{shape.error:.3g} {result.unit}"
        for kind, file in to_render.items():
            picture, problem = render_in(scratch, f"{__package__}.renderer", kind, arrays)
            if picture is None:
                return [f"There is no {' or '.join(to_render.values())}, because {problem}"]
            write_file(out / file, picture)
    return []


def _plot_convergence(shapes: list[_Shape], unit: str) -> bytes:
    """Return a PNG of the loss and the error of each shape's best try, against the updates."""
    figure = Figure((9, 3.6), layout="constrained")
    titles = {"loss": "Loss", "error": literal(f"Error ({unit})")}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for shape in shapes:
            best_try = DesignSolution.read(shape.folder).best_try
            rows = runs.read_metrics(try_folder(shape.folder, best_try))
            updates = np.array([row["update"] for row in rows], float)
            values = np.array([row[key] for row in rows], float)
            marker = line_marker(len(rows))
            axes.plot(updates, values, c=shape.color, label=literal(shape.title), marker=marker)
        # The co-design was plotted last, and its curve sets the shading and the scale.
        soft_until = CONTINUATION_END * updates.max(initial=0)
        axes.axvspan(0, soft_until, color="0.94", label="any contact is still soft")
        spans_decades = len(values) and 0 < 10 * values.min() < values.max()
        axes.set(title=title, xlabel="update", yscale="log" if spans_decades else "linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return to_png(figure)


def _plot_sections(shapes: list[_Shape], result: DesignResult) -> bytes:
    """Return a PNG of the cross-sections of both pads or sockets, and the CDFs of their errors."""
    figure = Figure((11, 4.6), layout="constrained")
    sections, spread = figure.subplots(1, 2)
    is_socket = result.task == "socket"
    for shape in shapes:
        lines = _socket_section(shape.folder) if is_socket else _pad_section(shape.folder)
        sections.add_collection(LineCollection(list(lines), color=shape.color, lw=1.5))
        errors = DesignSolution.read(shape.folder).replay_errors
        label = f"{shape.title}: {np.mean(errors):.3g} {result.unit}"
        if shape.method == result.kept:
            label += " (kept)"
        spread.ecdf(errors, color=shape.color, lw=2, label=label)
    sections.autoscale()
    sections.set_aspect("equal", adjustable="datalim")
    sections.set(
        title="Section",
        xlabel="from the bottle's axis (mm)",
        ylabel="above the base (mm)" if is_socket else "from the pad's back (mm)",
    )
    spread.set(
        title="Unseen episodes in C MuJoCo",
        xlabel=f"error ({result.unit})",
        ylabel="fraction below",
        xlim=(0, None),
        ylim=(0, 1.02),
    )
    spread.legend(frameon=False, loc="lower right")
    return to_png(figure)


def _socket_section(folder: Path) -> np.ndarray:
    """Return the segments of the half of a socket's vertical section at positive x, in mm."""
    lines = _section(trimesh.load_mesh(folder / PARTS / "socket.stl"), normal_axis=1)
    return lines[(lines[..., 0] > -0.1).all(1)]


def _pad_section(folder: Path) -> np.ndarray:
    """Return the segments of the left pad's horizontal section in mm, with y from its back."""
    mesh = trimesh.load_mesh(folder / PARTS / "left_pad.stl")
    lines = _section(mesh, normal_axis=2)
    lines[..., 1] = mesh.vertices[:, 1].max() - lines[..., 1]
    return lines


def _section(mesh: trimesh.Trimesh, normal_axis: int) -> np.ndarray:
    """Return the segments in which a plane near the origin cuts a mesh, in the other two axes."""
    normal = np.eye(3)[normal_axis]
    lines = trimesh.intersections.mesh_plane(mesh, normal, _SECTION_OFFSET_MM * normal)
    return np.delete(lines, normal_axis, -1)
