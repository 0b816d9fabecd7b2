"""The plots of a run's report, each as a PNG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.rcsetup import cycler

from mjx_insert.cell.speed_profile import BeltStop
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.report.replays import Phase, belt_speed, destination, phases
from mjx_insert.insertion.training.search import HorizonSearch
from mjx_insert.reporting.plots import (
    BLUE,
    GREY,
    RED,
    grid_shape,
    line_marker,
    literal,
    set_log_yscale,
    to_png,
)
from mjx_insert.storage.formats import SweepRecord
from mjx_insert.storage.sources import JsonObject

_ORANGE = "#e08a1e"
_JOINT_COLORS = (BLUE, _ORANGE, "#2f9e5b", "#8e5bb5", "#17a8b8", "#8c5a3c", "#d764a8")
_PHASE_COLOR = "#e9f1f9"
_TRAINED_COLOR = "#e0f3e4"
_SMALLEST_TERM = 1e-5  # the bottom of the axis of the loss terms


class _ErrorPoint(NamedTuple):
    """The score at one value of a sweep, or of one try of a search."""

    x: float
    """The swept value, or the cycle time in milliseconds."""
    mean_mm: float
    """The mean error, in millimetres."""
    worst_mm: float
    """The largest error, in millimetres."""
    passed: bool
    """Whether every tolerance was met."""


def plot_timeline(workcell: Workcell, rollouts: Sequence[Rollout]) -> bytes:
    """Plot the first rollout against time with its phases and limits, over the range of all."""
    extras = {}  # the panels that only some cells have, in metres and seconds
    if workcell.tray:
        extras["height above the seat\n(mm)"] = [(each.tip - each.seat)[:, 2] for each in rollouts]
    if workcell.belt.stop_chance:
        extras["belt speed\n(mm/s)"] = [belt_speed(each) for each in rollouts]
    figure = Figure((11, 7.4 + 1.4 * len(extras)), layout="constrained")
    panels = figure.subplots(4 + len(extras), 1, sharex=True)
    distance, *extra_panels, tool_speed, joint_speed, torque = panels
    time_ms = 1000 * rollouts[0].time
    arm = workcell.arm

    offsets = np.array([each.tip - destination(each) for each in rollouts])
    goal = "the seat,\nthen to the next slot" if workcell.tray else "the seat"
    distances = 1000 * np.linalg.norm(offsets, axis=2, keepdims=True)
    _plot_band(distance, f"distance to {goal}\n(mm)", time_ms, distances)
    for axes, (label, curves) in zip(extra_panels, extras.items(), strict=True):
        _plot_band(axes, label, time_ms, 1000 * np.array(curves)[..., None])
    tool_speeds = np.array([each.tool_speed[:, None] for each in rollouts])
    _plot_band(tool_speed, "tool speed\n(mm/s)", time_ms, 1000 * tool_speeds)
    joint_speeds = 100 * np.abs([each.qvel for each in rollouts]) / arm.speed_limit
    _plot_band(joint_speed, "joint speed\n(% of its limit)", time_ms, joint_speeds)
    torques = 100 * np.abs([_held_torque(each) for each in rollouts]) / arm.torque_limit
    lines = _plot_band(torque, "torque with gravity\n(% of its limit)", time_ms, torques)
    names = [literal(name) for name in arm.joint_names]
    figure.legend(lines, names, loc="outside lower center", ncols=7, frameon=False, fontsize=9)

    set_log_yscale(distance)
    if workcell.tool_speed_limit:
        _mark_limit(tool_speed, 1000 * workcell.tool_speed_limit)
    _mark_limit(joint_speed, 100)
    _mark_limit(torque, 100)
    for axes in (tool_speed, joint_speed, torque):
        _, top = axes.get_ylim()
        axes.set_ylim(0, 1.08 * top)
    _mark_phases(panels, phases(workcell, rollouts[0]))
    torque.set(xlabel="time (ms)", xlim=(0, time_ms[-1]))
    figure.align_ylabels()
    return to_png(figure)


def plot_errors(score: Score) -> bytes:
    """Plot the errors as a histogram, over the pick-up zone, and against belt speed or tilt."""
    figure = Figure((11, 3.4), layout="constrained")
    histogram, zone, scatter = figure.subplots(1, 3, width_ratios=[1.2, 1.1, 1])
    error = score.figures.error_mm
    _plot_error_histogram(histogram, error, 1000 * score.workcell.tolerances.error)

    signs = label_base_axes(zone, score.workcell, (0, 1))
    seats = 1000 * score.episodes.target_pos[:, :2] * signs
    dots = zone.scatter(seats[:, 0], seats[:, 1], c=error, s=14, vmin=0)
    figure.colorbar(dots, ax=zone, label="error (mm)")
    zone.set_title("Where the seat started")

    values = 1000 * np.linalg.norm(score.episodes.target_vel, axis=1)
    if np.ptp(values) < 1e-6:  # every episode has the same speed
        values = score.figures.tilt_deg
        scatter.set(title="Against tilt", xlabel="tilt (deg)")
    else:
        scatter.set(title="Against belt speed", xlabel="belt speed (mm/s)")
    scatter.scatter(values, error, s=6, c=BLUE, alpha=0.6)
    scatter.set_ylabel("error (mm)")
    scatter.set_ylim(bottom=0)

    incomplete = ~score.figures.complete
    if incomplete.any():
        _mark_incomplete(zone, seats[incomplete, 0], seats[incomplete, 1])
        _mark_incomplete(scatter, values[incomplete], error[incomplete])
        scatter.legend(fontsize=8, edgecolor="none")
    for axes in (histogram, zone, scatter):
        axes.locator_params(axis="x", nbins=5)
    return to_png(figure)


def plot_slots_and_stops(score: Score) -> bytes | None:
    """Plot each slot's worst errors, and the error against the moment of a belt's stop.

    The result is None for a cell with neither several slots nor a belt that stops.
    """
    workcell = score.workcell
    metrics = score.figures
    episodes = score.episodes
    has_slots = workcell.tray is not None and len(workcell.tray.slots) > 1
    stop = episodes.speed_profile.stop if episodes.speed_profile else None
    count = (2 if has_slots else 0) + (1 if stop else 0)
    if not count:
        return None
    figure = Figure((max(11 * count / 3, 6), 3.4), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    if has_slots:
        assert episodes.origin_pos is not None
        assert episodes.pick_pos is not None
        _plot_worst_by_slot(panels[0], workcell, episodes.origin_pos, metrics.error_mm)
        panels[0].set_title("Error, by the slot emptied")
        _plot_worst_by_slot(panels[1], workcell, episodes.pick_pos, metrics.grip_error_mm)
        panels[1].set_title("Grip error, by the next slot")
    if stop:
        _plot_stops(panels[-1], score, stop)
    return to_png(figure)


def plot_sweeps(sweeps: Sequence[SweepRecord]) -> bytes:
    """Plot the error and the verdict over each swept quantity, with its trained range shaded."""
    rows, columns = grid_shape(len(sweeps), max_columns=4)
    figure = Figure((max(2.75 * columns, 5.5), 2.5 * rows + 0.5), layout="constrained")
    for number, sweep in enumerate(sweeps, 1):
        axes = figure.add_subplot(rows, columns, number)
        low, high = sweep.trained
        axes.axvspan(low, high, color=_TRAINED_COLOR, lw=4, label="trained")
        points = [
            _ErrorPoint(point.value, point.error_mm.mean, point.error_mm.worst, point.passed)
            for point in sweep.points
        ]
        _plot_error_points(axes, points)
        axes.set_title(_sweep_title(sweep), size=9)
        axes.set_xlabel(sweep.name, size=9)
        if number == 1:  # every panel has the same entries
            figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=8)
    return to_png(figure)


def plot_search(search: HorizonSearch) -> bytes:
    """Plot the error of each try against its cycle time, beside the lower bound on that time."""
    figure = Figure((7, 3.8), layout="constrained")
    axes = figure.subplots()
    # Of two tries at one horizon, the one with more updates is shown.
    ordered = sorted(search.tries, key=lambda each: (search.cycle_ms(each), each.updates))
    by_horizon = {(each.steps, each.return_steps): each for each in ordered}
    points = [
        _ErrorPoint(search.cycle_ms(each), each.error_mm, each.worst_error_mm, not each.failures)
        for each in by_horizon.values()
    ]
    _plot_error_points(axes, points)
    axes.axvline(search.bound_ms, color="black", ls="--", lw=1, label="bound from speed limits")
    title = f"Fastest: {search.cycle_ms(search.best):g} ms" if search.best else "No try passed"
    axes.set(title=title, xlabel="cycle time (ms)")
    axes.legend(frameon=False, fontsize=8)
    return to_png(figure)


def plot_losses(rows: Sequence[JsonObject]) -> bytes:
    """Plot the loss, each weighted term and the gradient's norm, from a run's rows of metrics."""
    figure = Figure((11, 3.9), layout="constrained")
    total, terms, gradient = figure.subplots(1, 3, width_ratios=[1, 1.25, 1])
    updates = [row["update"] for row in rows]
    marker = line_marker(len(rows))

    total.plot(updates, [row["loss"] for row in rows], marker=marker, label="loss")
    errors = [row["error_mm"] for row in rows]
    total.plot(updates, errors, marker=marker, label="error in training (mm)")
    terms.set_prop_cycle(cycler(ls=["-", "--", ":"]) * cycler(color=colormaps["tab10"](range(10))))
    for name in rows[0]["terms"]:
        values = np.array([row["terms"].get(name) for row in rows], float)
        label = literal(name if values.any() else f"{name} (always 0)")
        # A logarithmic axis has no zero, so a zero is drawn below its bottom.
        values = np.maximum(values, _SMALLEST_TERM / 10)
        terms.plot(updates, values, marker=marker, label=label, lw=1)
    gradient.plot(updates, [row["gradient_norm"] for row in rows], marker=marker)

    round_ends = sorted({row["updates"] for row in rows})
    for axes, title in ((total, "Loss"), (terms, "Weighted terms"), (gradient, "Gradient norm")):
        axes.set(title=title, xlabel="update", yscale="log")
        for update in round_ends[:-1]:  # where an extra round begins
            axes.axvline(update, color=GREY, lw=1, ls="--")
    terms.set_ylim(bottom=_SMALLEST_TERM)
    total.legend(frameon=False)
    terms.legend(frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1))
    return to_png(figure)


def label_base_axes(axes: Axes, workcell: Workcell, shown: tuple[int, int]) -> np.ndarray:
    """Label a plot of the cell-frame axes `shown` with their base-frame names, in mm and to scale.

    Returns:
        The signs by which to multiply cell coordinates, so that up stays up in the picture.
    """
    directions = workcell.mount[list(shown)]
    for axis, direction in zip((axes.xaxis, axes.yaxis), directions, strict=True):
        axis.set_label_text(f"{'xyz'[abs(direction).argmax()]} (mm)")
        if direction.sum() < 0:
            axis.set_inverted(True)
    axes.set_aspect("equal", "datalim")
    return directions.sum(axis=1)


def _held_torque(rollout: Rollout) -> np.ndarray:
    """Return the motors' whole torque in N m at each physics step, held over each control step."""
    substeps = (len(rollout.time) - 1) // len(rollout.load)
    return np.vstack([rollout.load.repeat(substeps, axis=0), rollout.load[-1]])


def _plot_band(axes: Axes, label: str, time_ms: np.ndarray, curves: np.ndarray) -> list[Line2D]:
    """Plot the first episode's lines, over the range that each episode's highest line spans.

    `curves` has the axes (episode, physics step, line). The lines that were drawn are returned.
    """
    peaks = curves.max(axis=2)
    low = peaks.min(axis=0)
    high = peaks.max(axis=0)
    axes.fill_between(time_ms, low, high, color=(GREY, 0.5), lw=0, zorder=1.5)
    axes.set_prop_cycle(color=_JOINT_COLORS)
    axes.set_ylabel(label, size=9)
    return axes.plot(time_ms, curves[0], lw=1.3)


def _mark_limit(axes: Axes, limit: float) -> None:
    axes.axhline(limit, color=RED, lw=1, ls="--")
    transform = axes.get_yaxis_transform()
    axes.text(1, limit, "limit", color=RED, size=8, ha="right", va="bottom", transform=transform)


def _mark_phases(panels: Sequence[Axes], episode_phases: Sequence[Phase]) -> None:
    """Shade every other phase in all panels, and name each phase above the first panel."""
    for axes in panels:
        for phase in episode_phases[1::2]:
            axes.axvspan(1000 * phase.start, 1000 * phase.end, color=_PHASE_COLOR, lw=0, zorder=0)
    middles_ms = [1000 * (phase.start + phase.end) / 2 for phase in episode_phases]
    titles = [f"{name}\n{1000 * (end - start):.0f} ms" for name, start, end in episode_phases]
    top = panels[0].secondary_xaxis("top")
    top.set_ticks(middles_ms, titles, size=9)
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)


def _plot_error_histogram(axes: Axes, error_mm: np.ndarray, limit_mm: float) -> None:
    """Plot the distribution of the errors with their mean, and its limit if that is near."""
    axes.hist(error_mm, bins=40, range=(0, 1.05 * error_mm.max()), color=(BLUE, 0.8))
    axes.axvline(error_mm.mean(), color="black", lw=1, label="mean")
    if limit_mm < 3 * error_mm.max():
        axes.axvline(limit_mm, color=RED, lw=1, ls="--", label="limit on the mean")
    axes.margins(y=0.2)
    axes.legend(fontsize=8, edgecolor="none", framealpha=1, loc="upper center", ncols=2)
    axes.set(title="All episodes", xlabel="error (mm)", ylabel="episodes")
    axes.locator_params(axis="y", integer=True)


def _plot_worst_by_slot(
    axes: Axes, workcell: Workcell, positions: np.ndarray, error_mm: np.ndarray
) -> None:
    """Plot the tray from above, with the largest error of the episodes at each slot's position."""
    slots, slot_of_episode = np.unique(positions.round(6), axis=0, return_inverse=True)
    worst = np.zeros(len(slots))
    np.maximum.at(worst, slot_of_episode, error_mm)
    x, y = (1000 * slots[:, :2] * label_base_axes(axes, workcell, (0, 1))).T
    dots = axes.scatter(x, y, c=worst, s=min(400, 6000 / len(slots)), vmin=0)
    axes.figure.colorbar(dots, ax=axes, label="worst (mm)")
    axes.margins(0.2)


def _plot_stops(axes: Axes, score: Score, stop: BeltStop[np.ndarray]) -> None:
    """Plot the error of each episode in which the belt stops or restarts, against that moment."""
    error = score.figures.error_mm
    begin_ms = 1000 * stop.begin[:, 0]
    change = stop.change[:, 0]
    for label, chosen, color in (("stop", change < 0, BLUE), ("restart", change > 0, _ORANGE)):
        axes.scatter(begin_ms[chosen], error[chosen], s=8, c=color, label=label)
    if (incomplete := (change != 0) & ~score.figures.complete).any():
        _mark_incomplete(axes, begin_ms[incomplete], error[incomplete])
    axes.axvline(1000 * score.workcell.duration, color="black", lw=1, ls="--", label="bottle due")
    axes.set(title="Against a stop's moment", xlabel="start of the belt's ramp (ms)")
    axes.set(ylabel="error (mm)", xlim=(0, 1000 * score.workcell.cycle_time))
    axes.set_ylim(bottom=0)
    axes.legend(fontsize=8, edgecolor="none")


def _mark_incomplete(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    axes.scatter(x, y, marker="x", s=22, lw=0.8, c=RED, label="incomplete")


def _sweep_title(sweep: SweepRecord) -> str:
    if not sweep.passed:
        return "fails where it was trained"
    edges = [f"{edge:g}" for edge in (sweep.fails_below, sweep.fails_from) if edge is not None]
    return f"fails at {' and at '.join(edges)}" if edges else "passes at each value tried"


def _plot_error_points(axes: Axes, points: Sequence[_ErrorPoint]) -> None:
    """Plot the mean and the worst error on a logarithmic axis, and mark each point's verdict."""
    x = np.array([point.x for point in points])
    mean = np.array([point.mean_mm for point in points])
    worst = np.array([point.worst_mm for point in points])
    passed = np.array([point.passed for point in points])
    axes.plot(x, worst, color=GREY, marker=".", lw=1, label="worst error")
    axes.plot(x, mean, color=BLUE, lw=1, label="mean error")
    axes.plot(x[passed], mean[passed], "o", color=BLUE, ms=5, label="passes")
    axes.plot(x[~passed], mean[~passed], "X", color=RED, ms=7, label="fails")
    axes.set_ylabel("error (mm)", size=9)
    set_log_yscale(axes)
