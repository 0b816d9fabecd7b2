"""The learning curves and the loss curves of comparison.json."""

from pathlib import Path

from harness.jobs import Result
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparison.tables import NAMES

COLOURS = {"ours": "#0072b2", "published": "#009e73", "ppo": "#d55e00", "imitation": "#cc79a7"}


def draw(document: Result, folder: Path) -> None:
    """Writes learning.png and losses.png."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = document["rows"]
    cells = list(dict.fromkeys(row["cell"] for row in rows))
    figure = Figure(figsize=(1.5 + 3.5 * len(cells), 7), layout="constrained")
    grid = figure.subplots(2, len(cells), sharey=True, squeeze=False)
    for line, (key, label) in zip(
        grid, {"steps": "Simulation steps", "seconds": "Wall time (s)"}.items(), strict=True
    ):
        for axes, cell in zip(line, cells, strict=True):
            for row in (row for row in rows if row["cell"] == cell):
                if row["method"] == "ruckig":
                    axes.axhline(row["error_mm"], color="0.2", ls="--", label=NAMES["ruckig"])
                elif row["method"] in COLOURS:
                    _curves(axes, row, key, "error_mm")
            axes.set(title=cell, xlabel=label)
        line[0].set_ylabel("Mean error (mm)")
    _save(figure, folder / "learning.png")

    cells = [cell for cell in cells if cell != "line"]
    figure = Figure(figsize=(1.5 + 4 * len(cells), 3.8), layout="constrained")
    for axes, cell in zip(
        figure.subplots(1, len(cells), sharey=True, squeeze=False)[0], cells, strict=True
    ):
        for row in rows:
            if row["cell"] == cell and row["method"] in ("ours", "published"):
                _curves(axes, row, "steps", "loss")
        axes.set(title=cell, xlabel="Simulation steps")
    figure.axes[0].set_ylabel("Each method's own loss")
    _save(figure, folder / "losses.png")


def _curves(axes: Axes, row: Result, x: str, y: str) -> None:
    method = row["method"]
    for index, seed in enumerate(row["seeds"]):
        label, marker = None if index else NAMES[method], "o" * (method == "imitation")
        curve = seed["curve"]
        axes.loglog(curve[x], curve[y], c=COLOURS[method], lw=1, marker=marker, ms=3, label=label)
    axes.grid(alpha=0.3)
    axes.tick_params(which="minor", labelbottom=False)


def _save(figure: Figure, file: Path) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(file, dpi=90)
