"""The pictures of a finished co-design."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mjx_insert.codesign.folder import METHODS, REPLAY, read_result
from mjx_insert.codesign.objective import FIRM_FROM
from mjx_insert.report.opengl import render_in
from mjx_insert.report.plots import BLUE, RED, to_png
from mjx_insert.storage import runs
from mjx_insert.storage.files import SCRATCH, write_file, write_files

PICTURES = {"still": "before_after.png", "animation": "animation.webp"}


def draw_design(out: str | os.PathLike[str]) -> list[str]:
    """Writes the convergence plot, the before-and-after picture and the animation.

    Returns a warning for what could not be drawn.
    """
    out = Path(out).expanduser()
    result = read_result(out)
    if "replay_error" not in result:
        from mjx_insert.report.socket_design import draw_socket_design

        return draw_socket_design(out)
    write_file(out / "convergence.png", _plot_convergence(out, result["unit"]))
    arrays = _arrays(out, result)
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as name:
        scenes = (Path(method, runs.SCENE) for method in METHODS)
        write_files({name / scene: (out / scene).read_bytes() for scene in scenes})
        for kind, file in PICTURES.items():
            picture, cause = render_in(Path(name), "design_renderer", kind, arrays)
            if picture is None:
                return [f"There is no picture or animation, because {cause}"]
            write_file(out / file, picture)
    return []


def _arrays(out: Path, result: dict[str, Any]) -> dict[str, Any]:
    errors = result["control_only_replay_error"], result["replay_error"]
    arrays: dict[str, Any] = {"duration": result["duration_s"]}
    for method, error in zip(METHODS, errors, strict=True):
        arrays[method] = np.load(out / method / REPLAY)
        arrays[f"{method}_error"] = f"{error:.3g} {result['unit']}"
    return arrays


def _plot_convergence(out: Path, unit: str) -> bytes:
    figure = Figure((9, 3.6), layout="constrained")
    titles = {"loss": "Loss", "error": f"Error ({unit})".replace("$", r"\$")}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for method, color in zip(METHODS, (RED, BLUE), strict=True):
            rows = runs.read_metrics(out / method)
            updates, values = (
                np.array([row[name] for row in rows], float) for name in ("update", key)
            )
            label, marker = method.replace("_", " "), "." * (len(rows) < 20)
            axes.plot(updates, values, c=color, label=label, marker=marker)
        axes.axvspan(
            0, FIRM_FROM * updates.max(initial=0), color="0.94", label="any contact is still soft"
        )
        axes.set(title=title, xlabel="update", yscale="log" if (values > 0).all() else "linear")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return to_png(figure)
