"""Assembles the report."""

import os
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from mjx_insert.cell.reading import cell_to_toml
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.control.controller import Controller
from mjx_insert.control.loading import read_controller
from mjx_insert.evaluation.scoring import Score, evaluate
from mjx_insert.evaluation.simulator import Trace, simulate
from mjx_insert.evaluation.sweeps import Sweep, kept_sweeps, quantities_of, sweep
from mjx_insert.insertion.search import Search, read_search
from mjx_insert.plant.disturbances import sample_disturbances
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.report import markup, plots
from mjx_insert.report.limit_plots import plot_search, plot_sweeps
from mjx_insert.report.opengl import animate
from mjx_insert.report.tables import score_tables, search_lines, verdict
from mjx_insert.storage import formats, runs
from mjx_insert.storage.files import write_file

TRACES = 20
SWEEP_EPISODES = 30  # at each value, where `evaluate --sweep` has stored nothing better


class Report(NamedTuple):
    """What `write_report` did."""

    file: Path
    score: Score
    warning: str | None
    """What to install, if the page had to go without its animation."""


def write_report(
    run: str | os.PathLike[str], out: str | os.PathLike[str] | None = None, *, episodes: int = 1000
) -> Report:
    """Scores a run folder or a preset, and writes one self-contained HTML page.

    Unless `out` is given, the page is `report.html` in the run, or `NAME-report.html` in the
    working folder for a preset.
    """
    folder = runs.find_run(run)
    if out is None:
        preset = folder.parent == PRESET_FOLDER
        out = f"{folder.name}-{runs.REPORT}" if preset else folder / runs.REPORT
    file, rows = markup.destination(out, "--out"), runs.read_metrics(folder)
    sweeps = kept_sweeps(folder)
    search = read_search(folder) if formats.SEARCH.exists(folder) else None
    score = evaluate(folder, episodes=episodes)
    for name in quantities_of(score.cell):
        if name not in sweeps:
            sweeps[name] = sweep(folder, name, episodes=min(episodes, SWEEP_EPISODES))
    workcell = make_workcell(score.cell)
    traces = _pick_traces(workcell, score, read_controller(folder / runs.CONTROLLER))
    animation, warning = animate(workcell, traces[-1])
    body = markup.fill(
        "page.html",
        episodes=f"{episodes:,}",
        duration=f"{1000 * workcell.duration:g}",
        status="passed" if score.passed else "failed",
        verdict=escape(verdict(score.failures)),
        tables="".join(map(markup.table, score_tables(score.summary()))),
        animation=markup.image(animation, "The insertion", "webp")
        if animation
        else f'<p class="notice">{escape(str(warning))}</p>',
        workspace=markup.image(plots.plot_workspace(score), "Error across the workspace"),
        limits=_sweeps_section(list(sweeps.values())) + _search_section(search),
        joints=markup.image(plots.plot_joints(workcell.arm, traces), "Joint traces"),
        training=_training_summary(rows),
        losses=markup.image(plots.plot_losses(rows), "Loss curves") if rows else "",
        cell=escape(cell_to_toml(score.cell)),
    )
    write_file(file, markup.page(folder.resolve().name, body))
    return Report(file, score, warning)


def _pick_traces(workcell: Workcell, score: Score, controller: Controller) -> list[Trace]:
    """The first few episodes and the extremes, with the largest error last."""
    figures, model = score.figures, scoring_model(workcell)
    extremes = (figures.peak_joint_speed_deg_s, figures.peak_torque_nm, figures.error_mm)
    chosen = [*range(min(TRACES, len(figures.error_mm))), *(each.argmax() for each in extremes)]
    starts = [
        (score.episodes.pick(i), sample_disturbances(workcell, score.seed, i)) for i in chosen
    ]
    return [simulate(workcell, model, controller, *start) for start in starts]


def _sweeps_section(sweeps: list[Sweep]) -> str:
    if not sweeps:
        return ""
    fewest = min(each["points"][0]["episodes"] for each in sweeps)
    return (
        "<h2>Where it stops working</h2><p>One quantity at a time goes past its trained range, on "
        f"{fewest:,} episodes or more at each value. A value fails if it misses any of the cell's "
        "tolerances. For more episodes, run <code>mjx-insert evaluate RUN --sweep NAME</code> and "
        f"write this report again.</p>{markup.image(plot_sweeps(sweeps), 'Sweeps')}"
    )


def _search_section(search: Search | None) -> str:
    if search is None:
        return ""
    plot = markup.image(plot_search(search), "Error against cycle time")
    return f"<h2>The fastest motion</h2><p>{escape(' '.join(search_lines(search)))}</p>{plot}"


def _training_summary(rows: list[dict[str, Any]]) -> str:
    if not rows:
        return f"This run has no {runs.METRICS}, so there are no loss curves."
    return escape(
        "{update:,} updates in {seconds:.0f} s, with {skipped} skipped as non-finite. "
        "The gradient norm is taken before clipping.".format(**rows[-1])
    )
