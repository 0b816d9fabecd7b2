"""The plot of an episode against time, with its phases and its limits."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.report.replays import phases
from mjx_insert.reporting.plots import BLUE, GREY, RED, literal, set_log_yscale, to_png

_JOINT_COLORS = (BLUE, "#e08a1e", "#2f9e5b", "#8e5bb5", "#17a8b8", "#8c5a3c", "#d764a8")
_LABELS = (
    "distance to the seat\n(mm)",
    "tool speed\n(mm/s)",
    "joint speed\n(% of its limit)",
    "torque with gravity\n(% of its limit)",
)


def plot_timeline(workcell: Workcell, traces: Sequence[Trace]) -> bytes:
    """The first trace as lines, over a band that holds all the traces."""
    figure, time = Figure((11, 7.4), layout="constrained"), 1000 * traces[0].time
    panels = distance, tool, speed, torque = figure.subplots(4, 1, sharex=True)
    curves = zip(*(_curves(workcell, trace) for trace in traces), strict=True)
    for axes, label, each in zip(panels, _LABELS, curves, strict=True):
        peaks = np.max(each, axis=2)
        axes.fill_between(time, peaks.min(0), peaks.max(0), color=(GREY, 0.5), lw=0, zorder=1.5)
        axes.set_prop_cycle(color=_JOINT_COLORS)
        lines = axes.plot(time, each[0], lw=1.3)
        axes.set_ylabel(label, size=9)
    names = map(literal, workcell.arm.joint_names)
    figure.legend(lines, names, loc="outside lower center", ncols=7, frameon=False, fontsize=9)
    set_log_yscale(distance)
    if workcell.tool_speed_limit:
        _limit(tool, 1000 * workcell.tool_speed_limit)
    for axes in (speed, torque):
        _limit(axes, 100)
    for axes in (tool, speed, torque):
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    parts = phases(workcell, traces[0])
    for axes in panels:
        for part in parts[1::2]:
            axes.axvspan(1000 * part.start, 1000 * part.end, color="#e9f1f9", lw=0, zorder=0)
    top = distance.secondary_xaxis("top")
    titles = [f"{name}\n{1000 * (end - start):.0f} ms" for name, start, end in parts]
    top.set_ticks([500 * (start + end) for _, start, end in parts], titles, size=9)
    top.tick_params(length=0)
    top.spines["top"].set_visible(False)
    torque.set(xlabel="time (ms)", xlim=(0, time[-1]))
    figure.align_ylabels()
    return to_png(figure)


def _curves(workcell: Workcell, trace: Trace) -> list[np.ndarray]:
    """For each panel, a row for each physics step and a column for each line."""
    arm, hold = workcell.arm, (len(trace.time) - 1) // len(trace.load)
    load = np.r_[trace.load.repeat(hold, 0), trace.load[-1:]]
    return [
        1000 * np.linalg.norm(trace.tip - trace.seat, axis=1, keepdims=True),
        1000 * trace.tool_speed[:, None],
        100 * abs(trace.qvel) / arm.speed_limit,
        100 * abs(load) / arm.torque_limit,
    ]


def _limit(axes: Axes, value: float) -> None:
    axes.axhline(value, color=RED, lw=1, ls="--")
    axes.text(
        1,
        value,
        "limit",
        color=RED,
        size=8,
        ha="right",
        va="bottom",
        transform=axes.get_yaxis_transform(),
    )
