"""comparison.json: the jobs behind it, its contents, and its tables and plots."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from harness.jobs import Job
from harness.markdown import Column, Row, figure, figures, percent, table, text
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from comparison import backpropagation, classical, imitation, ppo
from comparison.study import (
    METHOD_TITLES,
    ShortestCycle,
    Study,
    SweepTrial,
    package_versions,
    summarise,
)
from mjx_insert import load_cell

COMPARISON_FORMAT = 1
"""The version of the layout of comparison.json."""
BATCH_ABLATIONS = ("four", "one", "line_four")
"""The ablations of the batch size, which have a table of their own."""
COLOURS = {"ours": "#0072b2", "published": "#009e73", "ppo": "#d55e00", "imitation": "#cc79a7"}
"""The colour of each method that has a learning curve."""


class SeedResult(TypedDict):
    """The part of one seed's result that the plots show."""

    curve: NotRequired[dict[str, list[float]]]
    """The learning curve as a list for each quantity, if the method learns."""


class ComparisonRow(ShortestCycle):
    """One method on one cell. Only the keys that tables and plots read by name are declared."""

    method: str
    """A key of `METHOD_TITLES`."""
    cell: str
    """The preset's name."""
    error_mm: float
    """The mean placement error."""
    call_us: float
    """The median time of a call of the controller."""
    call_p99_us: float
    """The 99th percentile of the time of a call."""
    steps_trained: float | None
    """The simulation steps that training took, or None if the method does not learn."""
    cycle_searched: bool
    """Whether `cycle_s` comes from a search, and is not just the preset's own horizon."""
    seeds: list[SeedResult]
    """The result of each seed."""


class ComparisonResults(TypedDict):
    """The parts of comparison.json that the tables and plots show."""

    rows: list[ComparisonRow]
    ablations: list[dict[str, object]]
    sweeps: dict[str, list[SweepTrial]]


def list_jobs(study: Study) -> list[Job]:
    """Return every job of a study, each after those whose results it reads."""
    cells = [(name,) for name in study.cells]
    runs = [(name, seed) for name in study.cells for seed in study.seeds]
    jobs: list[Job] = [(backpropagation.ours, run) for run in runs]
    jobs += [(classical.ruckig, cell) for cell in cells]
    if not study.quick:
        jobs += [(ppo.ppo_trial, (choice,)) for choice in ppo.SWEEP]
        for choice in backpropagation.PUBLISHED_SWEEP:
            jobs.append((backpropagation.published_trial, (choice,)))
    jobs += [(backpropagation.published, run) for run in runs]
    jobs += [(ppo.ppo, run) for run in runs]
    jobs += [(classical.open_loop, cell) for cell in cells]
    jobs += [(imitation.imitation, cell) for cell in cells]
    if not study.quick:
        jobs += [(backpropagation.our_cycle, cell) for cell in cells]
        jobs += [(classical.ruckig_cycle, cell) for cell in cells]
        jobs += [(backpropagation.ablation, (name,)) for name in backpropagation.ABLATIONS]
    return jobs


def gather(study: Study) -> dict[str, object]:
    """Return the contents of comparison.json, after running each job that has no result yet."""

    def results_of(kind: object) -> list[object]:
        return [job(study, *arguments) for job, arguments in list_jobs(study) if job is kind]

    return {
        "format": COMPARISON_FORMAT,
        "quick": study.quick,
        "episodes": study.episodes,
        "versions": package_versions(),
        "rows": [row for name in study.cells for row in _cell_rows(study, name)],
        "ablations": results_of(backpropagation.ablation),
        "sweeps": {
            "ppo": results_of(ppo.ppo_trial),
            "published": results_of(backpropagation.published_trial),
        },
    }


def _cell_rows(study: Study, name: str) -> list[dict[str, object]]:
    """Return a row for each method on one preset."""
    results: dict[str, Sequence[Mapping[str, object]]] = {
        "ours": [backpropagation.ours(study, name, seed) for seed in study.seeds],
        "published": [backpropagation.published(study, name, seed) for seed in study.seeds],
        "ppo": [ppo.ppo(study, name, seed) for seed in study.seeds],
        "ruckig": [classical.ruckig(study, name)],
        "open_loop": [classical.open_loop(study, name)],
        "imitation": imitation.imitation(study, name)["seeds"],
    }
    searches = {}
    if not study.quick:
        searches["ours"] = backpropagation.our_cycle(study, name)
        searches["ruckig"] = classical.ruckig_cycle(study, name)

    duration = load_cell(name).duration
    rows = []
    for method, seeds in results.items():
        summary = summarise(seeds)
        row: dict[str, object] = {"method": method, "cell": name, **summary}
        row["cycle_s"] = duration if summary["passed"] else None
        row["cycle_searched"] = method in searches
        if method in searches:
            shortest = searches[method]["cycle_s"]
            if summary["passed"] and (shortest is None or shortest > duration):
                # The preset's own horizon passed the test, so the search's episodes were harder.
                row["at_cycle"] = summary
            else:
                row.update(searches[method])
        row["seeds"] = seeds
        rows.append(row)
    return rows


def make_tables(results: ComparisonResults) -> dict[str, str]:
    """Return the Markdown tables of comparison.json, by their names in the docs."""
    return _method_tables(results["rows"]) | _training_tables(results)


def _method_tables(rows: list[ComparisonRow]) -> dict[str, str]:
    """Return the tables that have a row for each method and cell."""
    labels = {"Cell": _code("cell"), "Method": _method_title}
    scores: dict[str, Column[ComparisonRow]] = {
        **labels,
        "Error (mm)": figure("error_mm"),
        "Tilt (°)": figure("tilt_deg"),
        **_outcome_columns(),
        "Jerk (rad/s³)": figure("jerk"),
        "Shortest cycle (ms)": _cycle_text,
        "Call, median / p99 (µs)": lambda row: f"{row['call_us']:.0f} / {row['call_p99_us']:.0f}",
    }
    cycles: dict[str, Column[ComparisonRow]] = {
        **labels,
        "Shortest cycle (ms)": _cycle_text,
        "Error (mm)": _at_cycle(figure("error_mm")),
        **{title: _at_cycle(column) for title, column in _outcome_columns().items()},
        "Jerk (rad/s³)": _at_cycle(figure("jerk")),
    }
    efforts = {
        **labels,
        "Steps trained": figure("steps_trained"),
        "Time (s)": figure("seconds_trained"),
        "Steps to 1 mm": figure("steps_to_1mm", "not reached"),
        "Time to 1 mm (s)": figure("seconds_to_1mm"),
        "Steps to 0.1 mm": figure("steps_to_0.1mm", "not reached"),
        "Time to 0.1 mm (s)": figure("seconds_to_0.1mm"),
    }
    return {
        "scores": table(rows, scores),
        "cycles": table([row for row in rows if "at_cycle" in row], cycles),
        "efforts": table([row for row in rows if row["steps_trained"]], efforts),
    }


def _training_tables(results: ComparisonResults) -> dict[str, str]:
    """Return the tables of the ablations, of the batch sizes and of the sweeps."""
    ablations = [row for row in results["ablations"] if row["name"] not in BATCH_ABLATIONS]
    with_defaults = (*BATCH_ABLATIONS, "conveyor", "line")
    batches = [row for row in results["ablations"] if row["name"] in with_defaults]
    trials = [
        {**trial, "method": method}
        for method, sweep in results["sweeps"].items()
        for trial in sweep
    ]
    ablation_columns = {
        "Cell": _code("cell"),
        "Training": text("title"),
        "Error (mm)": figures("errors_mm"),
        **_outcome_columns(),
    }
    sweep_columns = {
        "Method": _method_title,
        "Setting": _code("choice"),
        "Steps": figure("steps_trained"),
        "Error (mm)": figure("error_mm"),
        "Steps to 1 mm": _steps_to_1mm,
    }
    return {
        "ablations": table(ablations, ablation_columns | {"Force, 95% (N)": figure("force_n")}),
        "batches": table(batches, ablation_columns | {"Steps to 1 mm": _steps_to_1mm}),
        "sweeps": table(trials, sweep_columns),
    }


def _outcome_columns() -> dict[str, Column[Row]]:
    return {"Seated": percent("seated"), "Touched": percent("touched"), "Failed": percent("failed")}


def _code(key: str) -> Column[Row]:
    """Return a column that shows the value under `key` in code type."""
    return lambda row: f"`{row[key]}`"


def _at_cycle(column: Column[Row]) -> Column[ComparisonRow]:
    """Return a column that reads a row's metrics at its shortest cycle."""
    return lambda row: column(row["at_cycle"])


def _method_title(row: Row) -> str:
    return METHOD_TITLES[str(row["method"])]


def _cycle_text(row: ComparisonRow) -> str:
    if row["cycle_s"] is None:
        return "not reached" if row["cycle_searched"] else "fails"
    milliseconds = f"{1000 * row['cycle_s']:.0f}"
    return milliseconds if row["cycle_searched"] else f"≤ {milliseconds}"


def _steps_to_1mm(row: Row) -> str:
    missing = "not reached" if row["steps_trained"] else "-"
    return figure("steps_to_1mm", missing)(row)


def draw_plots(results: ComparisonResults, folder: Path) -> None:
    """Write the learning curves to learning.png and the loss curves to losses.png."""
    folder.mkdir(parents=True, exist_ok=True)
    by_cell: dict[str, list[ComparisonRow]] = {}
    for row in results["rows"]:
        by_cell.setdefault(row["cell"], []).append(row)
    _save(_learning_plot(by_cell), folder / "learning.png")
    by_cell.pop("line", None)
    _save(_loss_plot(by_cell), folder / "losses.png")


def _learning_plot(by_cell: dict[str, list[ComparisonRow]]) -> Figure:
    """Plot each method's error against simulation steps, and below that against wall time."""
    plot = Figure(figsize=(1.5 + 3.5 * len(by_cell), 7), layout="constrained")
    grid = plot.subplots(2, len(by_cell), sharey=True, squeeze=False)
    labels = {"steps": "Simulation steps", "seconds": "Wall time (s)"}
    for panels, (key, label) in zip(grid, labels.items(), strict=True):
        for axes, (cell, rows) in zip(panels, by_cell.items(), strict=True):
            for row in rows:
                if row["method"] == "ruckig":
                    title = METHOD_TITLES["ruckig"]
                    axes.axhline(row["error_mm"], color="0.2", linestyle="--", label=title)
                elif row["method"] in COLOURS:
                    _draw_curves(axes, row, key, "error_mm")
            axes.set(title=cell, xlabel=label)
        panels[0].set_ylabel("Mean error (mm)")
    return plot


def _loss_plot(by_cell: dict[str, list[ComparisonRow]]) -> Figure:
    """Plot the losses of the two methods that backpropagate, against simulation steps."""
    plot = Figure(figsize=(1.5 + 4 * len(by_cell), 3.8), layout="constrained")
    (panels,) = plot.subplots(1, len(by_cell), sharey=True, squeeze=False)
    for axes, (cell, rows) in zip(panels, by_cell.items(), strict=True):
        for row in rows:
            if row["method"] in ("ours", "published"):
                _draw_curves(axes, row, "steps", "loss")
        axes.set(title=cell, xlabel="Simulation steps")
    panels[0].set_ylabel("Each method's own loss")
    return plot


def _draw_curves(axes: Axes, row: ComparisonRow, x: str, y: str) -> None:
    """Draw one method's curve of `y` against `x` for each seed, with one entry in the legend."""
    method = row["method"]
    for index, seed in enumerate(row["seeds"]):
        axes.loglog(
            seed["curve"][x],
            seed["curve"][y],
            color=COLOURS[method],
            linewidth=1,
            marker="o" if method == "imitation" else "",
            markersize=3,
            label=METHOD_TITLES[method] if index == 0 else None,
        )
    axes.grid(alpha=0.3)
    axes.tick_params(which="minor", labelbottom=False)


def _save(plot: Figure, file: Path) -> None:
    handles, labels = plot.axes[0].get_legend_handles_labels()
    plot.legend(handles, labels, loc="outside lower center", ncols=3)
    plot.savefig(file, dpi=90)
