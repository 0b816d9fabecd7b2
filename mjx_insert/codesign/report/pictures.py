"""The pictures of a finished co-design."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mjx_insert.codesign.folder import (
    CODESIGN,
    PARTS,
    PLAIN,
    REPLAY,
    compared,
    read_result,
    try_folder,
)
from mjx_insert.codesign.objective import FIRM_FROM
from mjx_insert.reporting.opengl import PictureKind, render_in
from mjx_insert.reporting.plots import BLUE, RED, to_png
from mjx_insert.storage import runs
from mjx_insert.storage.files import SCRATCH, write_file, write_files
from mjx_insert.storage.formats import DesignSolution

PICTURES: dict[PictureKind, str] = {"still": "before_after.png", "animation": "animation.webp"}
_COLORS = {PLAIN: RED, CODESIGN: BLUE}
# For a cell's part: its file, the axis that cuts it, and the title of the other axis beside x.
_SECTIONS = {
    "gripper": ("left_pad", 2, "from the pad's back"),
    "socket": ("socket", 1, "above the base"),
}


def draw_design(out: str | os.PathLike[str]) -> list[str]:
    """Writes the convergence plot, the picture of both shapes and the animation.

    Returns a warning for what could not be drawn.
    """
    out = Path(out).expanduser()
    result, folders, pictures = read_result(out), compared(out), dict(PICTURES)
    if result["duration_s"] is None:
        if (out / PICTURES["still"]).exists():
            return []
        return [f"There are no replays to draw, so see it with: mjx-insert report {out / CODESIGN}"]
    names = {PLAIN: result["plain"], CODESIGN: "Co-design"}
    write_file(out / "convergence.png", _plot_convergence(folders, names, result["unit"]))
    if "cell_lines" in result:
        write_file(out / pictures.pop("still"), _plot_sections(folders, names, result))
    arrays = _arrays(folders, names, result)
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as name:
        scenes = {Path(name, method, runs.SCENE): x / runs.SCENE for method, x in folders.items()}
        write_files({copy: scene.read_bytes() for copy, scene in scenes.items()})
        for kind, file in pictures.items():
            picture, cause = render_in(Path(name), f"{__package__}.renderer", kind, arrays)
            if picture is None:
                return [f"There is no {' or '.join(pictures.values())}, because {cause}"]
            write_file(out / file, picture)
    return []


def _arrays(
    folders: dict[str, Path], names: dict[str, str], result: dict[str, Any]
) -> dict[str, Any]:
    errors = {PLAIN: result["plain_error"], CODESIGN: result["designed_replay_error"]}
    arrays: dict[str, Any] = {"duration": result["duration_s"]}
    for method, folder in folders.items():
        arrays[method], arrays[f"{method}_name"] = np.load(folder / REPLAY), names[method]
        arrays[f"{method}_error"] = f"{errors[method]:.3g} {result['unit']}"
    return arrays


def _plot_sections(
    folders: dict[str, Path], names: dict[str, str], result: dict[str, Any]
) -> bytes:
    """Both shapes to scale, and the spread of their errors."""
    figure, (part, cut, title) = Figure((11, 4.6), layout="constrained"), _SECTIONS[result["task"]]
    shapes, spread = figure.subplots(1, 2)
    for method, folder in folders.items():
        mesh, normal = trimesh.load_mesh(folder / PARTS / f"{part}.stl"), np.eye(3)[cut]
        lines = np.delete(trimesh.intersections.mesh_plane(mesh, normal, 0.01 * normal), cut, -1)
        if part == "socket":  # one half of it
            lines = lines[(lines[..., 0] > -0.1).all(1)]
        else:
            lines[..., 1] = mesh.bounds[1, 1] - lines[..., 1]
        shapes.add_collection(LineCollection(list(lines), color=_COLORS[method], lw=1.5))
        errors = DesignSolution.read(folder).replay_errors
        label = f"{names[method]}: {np.mean(errors):.3g} {result['unit']}"
        spread.ecdf(
            errors,
            color=_COLORS[method],
            lw=2,
            label=label + " (kept)" * (method == result["kept"]),
        )
    shapes.autoscale()
    shapes.set_aspect("equal", adjustable="datalim")
    shapes.set(title="Section", xlabel="from the bottle's axis (mm)", ylabel=f"{title} (mm)")
    spread.set(title="Unseen episodes in C MuJoCo", xlabel=f"error ({result['unit']})")
    spread.set(ylabel="share below", xlim=(0, None), ylim=(0, 1.02))
    spread.legend(frameon=False, loc="lower right")
    return to_png(figure)


def _plot_convergence(folders: dict[str, Path], names: dict[str, str], unit: str) -> bytes:
    figure = Figure((9, 3.6), layout="constrained")
    titles = {"loss": "Loss", "error": _literal(f"Error ({unit})")}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for method, folder in folders.items():
            rows = runs.read_metrics(try_folder(folder, DesignSolution.read(folder).best_try))
            updates, values = (
                np.array([row[name] for row in rows], float) for name in ("update", key)
            )
            label, marker = _literal(names[method]), "." * (len(rows) < 20)
            axes.plot(updates, values, c=_COLORS[method], label=label, marker=marker)
        axes.axvspan(
            0, FIRM_FROM * updates.max(initial=0), color="0.94", label="any contact is still soft"
        )
        spans_decades = len(values) and 0 < 10 * values.min() < values.max()
        axes.set(title=title, xlabel="update", yscale="log" if spans_decades else "linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return to_png(figure)


def _literal(text: str) -> str:
    """Matplotlib reads mathematics between dollars, and hides a label that begins with "_"."""
    return " " * text.startswith("_") + text.replace("$", r"\$")
