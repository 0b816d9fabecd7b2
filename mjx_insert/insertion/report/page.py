"""Assembles the report."""

import logging
import os
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mjx_insert import __version__
from mjx_insert.cell.reading import cell_to_toml
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.sweeps import (
    MAX_VALUES,
    kept_sweeps,
    measure_sweep,
    quantities_of,
)
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.evaluation.verdicts import evaluate_run, read_run, stored_failure
from mjx_insert.insertion.report import assumptions, findings, plots
from mjx_insert.insertion.report.animation import animate
from mjx_insert.insertion.report.limit_plots import plot_search, plot_sweeps
from mjx_insert.insertion.report.margins import margins
from mjx_insert.insertion.report.replays import replay, worst_cases
from mjx_insert.insertion.report.tables import score_tables, search_lines
from mjx_insert.insertion.report.timeline import plot_timeline
from mjx_insert.insertion.training.search import HorizonSearch, read_search
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.reporting import markup
from mjx_insert.storage import runs, versions
from mjx_insert.storage.files import write_file
from mjx_insert.storage.formats import SweepRecord

# At each value of a sweep, where `evaluate --sweep` has stored nothing better.
SWEEP_EPISODES, CYCLE_SWEEP_EPISODES = 30, 15

_logger = logging.getLogger(__name__)


class Report(NamedTuple):
    """What `write_report` did."""

    file: Path
    score: Score
    warning: str | None
    """What to install, if the page had to go without its animation."""


def write_report(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    episodes: int = 1000,
    on_score: Callable[[Score], object] = id,
) -> Report:
    """Scores a run folder or a preset, and writes one self-contained HTML page.

    Unless `out` is given, the page is `report.html` in the run, or `NAME-report.html` in the
    working folder for a preset. `on_score` is called before the sweeps and the drawing.
    """
    folder = runs.find_run(run)
    if out is None:
        preset = folder.parent == PRESET_FOLDER
        out = f"{folder.name}-{runs.REPORT}" if preset else folder / runs.REPORT
    file, rows = markup.destination(out, "--out"), runs.read_metrics(folder)
    loaded = read_run(folder)
    kept = kept_sweeps(folder)
    sweeps = {name: each for name, each in kept.items() if loaded.owns(each)}
    search = read_search(folder) if versions.SEARCH.exists(folder) else None
    score = evaluate_run(loaded, episodes, seed=0)
    on_score(score)
    workcell = loaded.workcell
    few = min(episodes, CYCLE_SWEEP_EPISODES if workcell.cycle else SWEEP_EPISODES)
    missing = [x for x in dict.fromkeys([*kept, *quantities_of(workcell)]) if x not in sweeps]
    for number, name in enumerate(missing, 1):
        _logger.info("Sweep %d of %d: %s", number, len(missing), name)
        # A sweep of other weights or another cell is measured again, at the values that it had.
        values = [point.value for point in kept[name].points] if name in kept else None
        sweeps[name] = measure_sweep(loaded, name, values and values[:MAX_VALUES], episodes=few)
    traces = replay(workcell, score, loaded.controller)
    worst = score.episodes.pick(worst_cases(score)[0])
    animation, warning = animate(workcell, traces[0], worst.target_yaw)
    failure = stored_failure(loaded)
    verdict = failure if failure and score.passed else score.evaluation()
    body = markup.fill(
        "page.html",
        version=escape(__version__),
        **_results(workcell, score, traces),
        verdict=findings.verdict_box(verdict.model_dump()),
        **_assumed(workcell),
        animation=markup.image(animation, "The worst episode", "webp")
        if animation
        else f'<p class="notice">{escape(str(warning))}</p>',
        limits=_sweeps_section(list(sweeps.values())) + _search_section(search),
        training=_training_summary(rows),
        losses=markup.image(plots.plot_losses(rows), "Loss curves") if rows else "",
        cell=escape(cell_to_toml(loaded.cell)),
    )
    write_file(file, markup.page(folder.resolve().name, body))
    return Report(file, score, warning)


def _results(workcell: Workcell, score: Score, traces: list[Trace]) -> dict[str, str]:
    summary, required = score.summary(), workcell.tolerances.seated
    complete = "An insertion is complete if the bottle is seated"
    if workcell.cycle:
        complete = (
            "A cycle is complete if the bottle stays seated while the gripper opens, and the arm "
            "rises clear and comes to rest at home"
        )
    quantiles = np.quantile(score.figures.error_mm, [0.5, 0.95, 1], method="inverted_cdf")
    return {
        "figures": findings.headline_figures(workcell, score),
        "episodes": f"{summary['episodes']:,}",
        "seed": str(score.seed),
        "complete": f"{complete}, with no limit broken and no contact that the cell forbids.",
        "motion": "cycle" if workcell.cycle else "insertion",
        "worst": str(worst_cases(score)[0]),
        "replayed": str(len(traces)),
        "timeline": markup.image(plot_timeline(workcell, traces), "The timeline"),
        "quantiles": "Half of the episodes are within {:.3g} mm of the seat, 95% within {:.3g} mm, "
        "and all within {:.3g} mm.".format(*quantiles),
        "errors": markup.image(plots.plot_errors(workcell, score), "The error's distribution"),
        "cases": findings.worst_table(workcell, score),
        "allowance": f"The cell asks for only {100 * required:g}% of the bottles to be seated, so "
        "it can pass with its worst episode beyond a limit." * (required < 1),
        "margins": findings.margin_table(margins(workcell, score.figures, traces)),
        "tables": "".join(map(markup.table, score_tables(summary))),
    }


def _assumed(workcell: Workcell) -> dict[str, str]:
    ideal = assumptions.idealisations(workcell)
    notice = (
        f'<p class="notice"><strong>The arm is idealised:</strong> {", ".join(ideal)}. A real arm '
        "differs, and this controller may do far worse on it.</p>"
    )
    return {
        "idealised": notice if ideal else "",
        "arm": markup.table(assumptions.arm_table(workcell), "facts"),
        "joints": markup.table(assumptions.joint_table(workcell), "joints"),
        "line": markup.table(assumptions.line_table(workcell), "facts"),
        "imperfections": markup.table(assumptions.imperfection_table(workcell), "facts"),
    }


def _sweeps_section(sweeps: list[SweepRecord]) -> str:
    if not sweeps:
        return ""
    fewest = min(each.points[0].episodes for each in sweeps)
    plot = plot_sweeps([each.model_dump() for each in sweeps])
    return (
        "<section><h2>Where it stops working</h2><p>One quantity at a time goes past its trained "
        f"range, on {fewest:,} episodes or more at each value. A value fails if it misses any of "
        "the cell's tolerances. For more episodes, run <code>mjx-insert evaluate RUN --sweep "
        "NAME</code> and write this report again.</p>"
        f"{markup.image(plot, 'Sweeps')}</section>"
    )


def _search_section(search: HorizonSearch | None) -> str:
    if search is None:
        return ""
    plot = markup.image(plot_search(search), "Error against cycle time")
    found = escape(" ".join(search_lines(search)))
    return f"<section><h2>The fastest motion</h2><p>{found}</p>{plot}</section>"


def _training_summary(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return f"This run has no {runs.METRICS}, so there are no loss curves."
    extra = len({row["updates"] for row in rows}) - 1
    return (
        "{update:,} updates in {seconds:.0f} s, with {skipped} skipped as non-finite. "
        "The gradient norm is taken before clipping.".format(**rows[-1])
    ) + " Each dashed line begins an extra round of training." * bool(extra)
