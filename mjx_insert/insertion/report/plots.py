"""The report's plots, as PNG. They use no pyplot, so they need no display and set no backend."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.reporting.plots import BLUE, GREY, RED, literal, to_png

_SMALLEST_TERM = 1e-5


def plot_losses(rows: Sequence[dict[str, Any]]) -> bytes:
    """The loss and the error, each weighted term, and the gradient's norm, against updates."""
    figure = Figure((11, 3.9), layout="constrained")
    total, terms, gradient = figure.subplots(1, 3, width_ratios=[1, 1.25, 1])
    updates = [row["update"] for row in rows]
    style = {"marker": "." if len(rows) < 20 else ""}
    for key, label in (("loss", "loss"), ("error_mm", "error in training (mm)")):
        total.plot(updates, [row[key] for row in rows], label=label, **style)
    terms.set_prop_cycle(cycler(ls=["-", "--", ":"]) * cycler(color=colormaps["tab10"](range(10))))
    for name in rows[0]["terms"]:
        values = np.array([row["terms"].get(name) for row in rows], float)
        label = literal(name) + ("" if values.any() else " (always 0)")
        terms.plot(updates, np.maximum(values, _SMALLEST_TERM / 10), label=label, lw=1, **style)
    gradient.plot(updates, [row["gradient_norm"] for row in rows], **style)
    for axes, title in ((total, "Loss"), (terms, "Weighted terms"), (gradient, "Gradient norm")):
        axes.set(title=title, xlabel="update", yscale="log")
        for end in sorted({row["updates"] for row in rows})[:-1]:  # where an extra round begins
            axes.axvline(end, color=GREY, lw=1, ls="--")
    terms.set_ylim(bottom=_SMALLEST_TERM)
    total.legend(frameon=False)
    terms.legend(frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return to_png(figure)


def plot_errors(workcell: Workcell, score: Score) -> bytes:
    """Errors as a histogram, over the pick-up zone, and against belt speed (or tilt)."""
    figure = Figure((11, 3.4), layout="constrained")
    histogram, zone, against = figure.subplots(1, 3, width_ratios=[1.2, 1.1, 1])
    figures, tolerance = score.figures, 1000 * workcell.tolerances.error
    error, missed = figures.error_mm, ~figures.complete
    histogram.hist(error, bins=40, range=(0, 1.05 * error.max()), color=(BLUE, 0.8))
    histogram.axvline(error.mean(), color="black", lw=1, label="mean")
    if tolerance < 3 * error.max():
        histogram.axvline(tolerance, color=RED, lw=1, ls="--", label="limit on the mean")
    histogram.margins(y=0.2)
    histogram.legend(fontsize=8, edgecolor="none", framealpha=1, loc="upper center", ncols=2)
    histogram.set(title="All episodes", xlabel="error (mm)", ylabel="episodes")
    histogram.locator_params(axis="y", integer=True)
    seats = 1000 * score.episodes.target_pos[:, :2] * base_axes(zone, workcell, (0, 1))
    dots = zone.scatter(*seats.T, c=error, s=14, vmin=0)
    figure.colorbar(dots, ax=zone, label="error (mm)")
    zone.set_title("Where the seat started")
    values, label = 1000 * np.linalg.norm(score.episodes.target_vel, axis=1), "belt speed (mm/s)"
    if np.ptp(values) < 1e-6:
        values, label = figures.tilt_deg, "tilt (deg)"
    against.scatter(values, error, s=6, c=BLUE, alpha=0.6)
    against.set(title=f"Against {label.split(' (')[0]}", xlabel=label, ylabel="error (mm)")
    against.set_ylim(bottom=0)
    if missed.any():
        for axes, points in ((zone, seats), (against, np.c_[values, error])):
            axes.scatter(*points[missed].T, marker="x", s=22, lw=0.8, c=RED, label="incomplete")
        against.legend(fontsize=8, edgecolor="none")
    for axes in (histogram, zone, against):
        axes.locator_params(axis="x", nbins=5)
    return to_png(figure)


def base_axes(axes: Axes, workcell: Workcell, shown: tuple[int, int]) -> np.ndarray:
    """Labels two axes of the cell frame as those of the base frame, in millimetres and to scale.

    Returns the signs by which to multiply cell coordinates, so that up stays up in the picture.
    """
    rows = workcell.mount[list(shown)]
    for axis, row in zip((axes.xaxis, axes.yaxis), rows, strict=True):
        axis.set_label_text(f"{'xyz'[abs(row).argmax()]} (mm)")
        if row.sum() < 0:
            axis.set_inverted(True)
    axes.set_aspect("equal", "datalim")
    return rows.sum(1)
