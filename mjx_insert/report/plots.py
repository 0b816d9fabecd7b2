"""The report's plots, as PNG. They use no pyplot, so they need no display and set no backend."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mjx_insert.evaluation.scoring import Score
from mjx_insert.evaluation.simulator import Trace
from mjx_insert.robot.arm import Arm

BLUE, GREY, RED = "#1f6fb2", "#b4bcc6", "#c8372d"
_WORST, _OTHER = {"color": BLUE, "lw": 1.6}, {"color": GREY, "lw": 0.6}
_SMALLEST_TERM = 1e-5


def plot_losses(rows: Sequence[dict[str, Any]]) -> bytes:
    """The loss and the error, each weighted term, and the gradient's norm, against updates."""
    figure = Figure((11, 3.6), layout="constrained")
    total, terms, gradient = figure.subplots(1, 3, width_ratios=[1, 1.25, 1])
    updates = [row["update"] for row in rows]
    style = {"marker": "." if len(rows) < 20 else ""}
    for key, label in (("loss", "loss"), ("error_mm", "error in training (mm)")):
        total.plot(updates, [row[key] for row in rows], label=label, **style)
    for name in rows[0]["terms"]:
        values = np.array([row["terms"][name] for row in rows], float)
        # A user's name is text: matplotlib reads $...$ as maths, and hides a leading underscore.
        label = " " + name.replace("$", r"\$") + ("" if values.any() else " (always 0)")
        terms.plot(updates, np.maximum(values, _SMALLEST_TERM / 10), label=label, lw=1, **style)
    gradient.plot(updates, [row["gradient_norm"] for row in rows], **style)
    for axes, title in ((total, "Loss"), (terms, "Weighted terms"), (gradient, "Gradient norm")):
        axes.set(title=title, xlabel="update", yscale="log")
    terms.set_ylim(bottom=_SMALLEST_TERM)
    total.legend(frameon=False)
    terms.legend(frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return to_png(figure)


def plot_workspace(score: Score) -> bytes:
    """Errors over the pick-up zone, against belt speed (or tilt), and as a histogram."""
    figure = Figure((11, 3.6), layout="constrained")
    zone, against, histogram = figure.subplots(1, 3, width_ratios=[1.2, 1, 1])
    figures, seats = score.figures, 1000 * score.episodes.target_pos
    dots = zone.scatter(seats[:, 0], seats[:, 1], c=figures.error_mm, s=14, vmin=0)
    figure.colorbar(dots, ax=zone, label="error (mm)")
    bad = figures.failed | ~figures.seated | (figures.touched & (not score.cell.tolerances.touch))
    if bad.any():
        zone.scatter(*seats[bad, :2].T, marker="x", s=10, lw=0.6, c=RED, label="missed")
        zone.legend(loc="upper right")
    zone.set(title="Where the seat started", xlabel="x (mm)", ylabel="y (mm)")
    zone.set_aspect("equal", "datalim")
    speeds = 1000 * np.linalg.norm(score.episodes.target_vel, axis=1)
    values, label = (speeds, "belt speed (mm/s)")
    if not np.ptp(speeds):
        values, label = figures.tilt_deg, "tilt (deg)"
    against.scatter(values, figures.error_mm, s=6, c=BLUE, alpha=0.6)
    against.set(title=f"Against {label.split(' (')[0]}", xlabel=label, ylabel="error (mm)")
    histogram.hist(figures.error_mm, bins=40, color=BLUE)
    histogram.set(title="All episodes", xlabel="error (mm)", ylabel="episodes")
    for axes in (against, histogram):
        axes.locator_params(axis="x", nbins=5)
    return to_png(figure)


def plot_joints(arm: Arm, traces: Sequence[Trace]) -> bytes:
    """Angle, speed and torque of each joint, between its limits. The last trace stands out."""
    figure = Figure((11, 6), layout="constrained")
    grid = figure.subplots(3, len(arm.joint_names), sharex=True)
    for joint, (angle, speed, torque) in enumerate(grid.T):
        for trace in traces:
            style = _WORST if trace is traces[-1] else _OTHER
            time = 1000 * trace.time
            angle.plot(time, np.degrees(trace.qpos[:, joint]), **style)
            speed.plot(time, np.degrees(trace.qvel[:, joint]), **style)
            edges = np.linspace(0, time[-1], len(trace.torque) + 1)
            torque.stairs(trace.torque[:, joint], edges, baseline=None, zorder=2, **style)
        # The range is far wider than the motion, so it is written out, and drawn only if in view.
        low, high = np.degrees(arm.joint_range[joint])
        angle.set_ylim(np.add(angle.get_ylim(), [-2, 2]))
        title = f"{arm.joint_names[joint]}\nrange {low:.0f} to {high:.0f}"
        angle.set_title(title, fontsize=10, parse_math=False)
        for axes, limits in (
            (angle, (low, high)),
            (speed, np.degrees(arm.speed_limit[joint]) * np.array([-1, 1])),
            (torque, arm.torque_limit[joint] * np.array([-1, 1])),
        ):
            for limit in limits:
                axes.axhline(limit, color=RED, lw=1, ls="--")
        torque.set_xlabel("time (ms)")
    labels = "angle (deg)", "speed (deg/s)", "torque (N m)"
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    return to_png(figure)


def to_png(figure: Figure) -> bytes:
    """Gives a figure the look that all plots share, and draws it."""
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
