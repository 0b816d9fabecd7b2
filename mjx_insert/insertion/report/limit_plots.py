"""Plots of where a controller stops working: past its trained ranges, and at shorter cycles."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mjx_insert.insertion.training.search import HorizonSearch
from mjx_insert.reporting.plots import BLUE, GREY, RED, set_log_yscale, to_png
from mjx_insert.storage.sources import JsonObject


def plot_sweeps(sweeps: Sequence[JsonObject]) -> bytes:
    """For each swept quantity, the error and the verdict, with the trained range shaded."""
    columns = min(len(sweeps), 4)
    rows = -(-len(sweeps) // columns)
    figure = Figure((max(2.75 * columns, 5.5), 2.5 * rows + 0.5), layout="constrained")
    for index, sweep in enumerate(sweeps):
        axes, points = figure.add_subplot(rows, columns, index + 1), sweep["points"]
        values = [point["value"] for point in points]
        axes.axvspan(*sweep["trained"], color="#e0f3e4", lw=4, label="trained")
        errors = [[point["error_mm"][key] for key in ("mean", "worst")] for point in points]
        _errors(axes, values, errors, [point["passed"] for point in points])
        axes.set_title(_verdict(sweep), size=9)
        axes.set_xlabel(sweep["name"], size=9)
        if not index:
            figure.legend(loc="outside upper center", ncols=5, frameon=False, fontsize=8)
    return to_png(figure)


def _verdict(sweep: JsonObject) -> str:
    edges = [f"{sweep[key]:g}" for key in ("fails_below", "fails_from") if sweep[key] is not None]
    if not sweep["passed"]:
        return "fails where it was trained"
    return f"fails at {' and at '.join(edges)}" if edges else "passes at each value tried"


def plot_search(search: HorizonSearch) -> bytes:
    """The error of each try against its cycle time, beside the lower bound."""
    figure = Figure((7, 3.8), layout="constrained")
    # Of two tries at one horizon, the longer training stands.
    ordered = sorted(search.tries, key=lambda each: (search.cycle_ms(each), each.updates))
    tries = {(each.steps, each.return_steps): each for each in ordered}.values()
    axes, cycles = figure.subplots(), [search.cycle_ms(each) for each in tries]
    errors = [[each.error_mm, each.worst_error_mm] for each in tries]
    _errors(axes, cycles, errors, [not each.failures for each in tries])
    axes.axvline(search.bound_ms, color="black", ls="--", lw=1, label="bound from speed limits")
    best = search.best
    title = f"Fastest: {search.cycle_ms(best):g} ms" if best else "No try passed"
    axes.set(title=title, xlabel="cycle time (ms)")
    axes.legend(frameon=False, fontsize=8)
    return to_png(figure)


def _errors(axes: Axes, values: list[float], errors: list[list[float]], passed: list[bool]) -> None:
    x, (mean, worst), good = np.array(values), np.transpose(errors), np.array(passed)
    axes.plot(x, worst, color=GREY, marker=".", lw=1, label="worst error")
    axes.plot(x, mean, color=BLUE, lw=1, label="mean error")
    axes.plot(x[good], mean[good], "o", color=BLUE, ms=5, label="passes")
    axes.plot(x[~good], mean[~good], "X", color=RED, ms=7, label="fails")
    axes.set_ylabel("error (mm)", size=9)
    set_log_yscale(axes)
