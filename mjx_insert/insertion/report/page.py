"""`write_report`: the HTML page of a trained run. Its text is in `templates/report.html`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mjx_insert import __version__
from mjx_insert.cell.file.reading import cell_to_toml
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.sweeps import (
    MAX_VALUES,
    kept_sweeps,
    measure_sweep,
    quantities_of,
)
from mjx_insert.insertion.evaluation.verdicts import Run, evaluate_run, read_run, standing_verdict
from mjx_insert.insertion.quote.quotation import quote_workcell
from mjx_insert.insertion.quote.text import quote_lines, quote_tables
from mjx_insert.insertion.report import assumptions, findings, plots, replays, tables
from mjx_insert.insertion.training.search import HorizonSearch, read_search
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.reporting.pages import check_report_file, render_page
from mjx_insert.storage import runs, versions
from mjx_insert.storage.files import write_file
from mjx_insert.storage.formats import SweepRecord

TEMPLATES = Path(__file__).parent / "templates"
"""Folder of the report's templates."""

# Episodes at each value of a sweep that the run has not stored, for an insertion and for a cycle.
_SWEEP_EPISODES = 30
_CYCLE_SWEEP_EPISODES = 15

_logger = logging.getLogger(__name__)


class Report(NamedTuple):
    """The result of `write_report`."""

    file: Path
    """The page that was written."""
    score: Score
    """The score that the page shows."""
    warning: str | None
    """What to install to get the animation, or None if the page has it."""


def write_report(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    episodes: int = 1000,
    on_score: Callable[[Score], object] | None = None,
) -> Report:
    """Score a run, and write one self-contained HTML page with its plots and an animation.

    Args:
        run: a run folder or a preset's name.
        out: the page to write. Unless given, it is `report.html` in the run, or `NAME-report.html`
            in the working folder for a preset.
        episodes: the number of episodes to score and plot.
        on_score: a function that is called with the score, before the sweeps and the drawing.

    Returns:
        The page's path, the score, and a warning if there is no animation.

    Raises:
        InputError: if the run cannot be read, or `out` cannot be written or is another file.
    """
    # Everything stored is read first, so that a damaged file is refused before any long work.
    folder = runs.find_run(run)
    file = check_report_file(_default_file(folder) if out is None else out)
    metrics = runs.read_metrics(folder)
    loaded = read_run(folder)
    stored_sweeps = kept_sweeps(folder)
    search = read_search(folder) if versions.SEARCH.exists(folder) else None

    score = evaluate_run(loaded, episodes, seed=0)
    if on_score is not None:
        on_score(score)
    sweeps = _complete_sweeps(loaded, stored_sweeps, episodes)
    rollouts = replays.replay(score, loaded.controller)
    animation, problem = replays.animate_worst(score, rollouts)
    warning = f"There is no animation, because {problem}" if problem else None

    values = {
        "version": __version__,
        "workcell": loaded.workcell,
        "verdict": standing_verdict(loaded, score),
        "animation": animation,
        "warning": warning,
        "metrics": metrics,
        "loss_plot": plots.plot_losses(metrics) if metrics else None,
        "cell_file": cell_to_toml(loaded.cell),
    }
    values |= _score_values(score, rollouts)
    values |= _quote_values(score)
    values |= _assumption_values(loaded.workcell)
    values |= _limit_values(sweeps, search)
    write_file(file, render_page(TEMPLATES / "report.html", folder.resolve().name, **values))
    return Report(file, score, warning)


def _default_file(folder: Path) -> Path:
    if folder.parent == PRESET_FOLDER:
        return Path(f"{folder.name}-{runs.REPORT}")
    return folder / runs.REPORT


def _complete_sweeps(
    run: Run, stored: Mapping[str, SweepRecord], episodes: int
) -> list[SweepRecord]:
    """Return the stored sweeps that are still valid, and a quick sweep of each other quantity."""
    sweeps = {name: sweep for name, sweep in stored.items() if run.owns(sweep)}
    names = dict.fromkeys([*stored, *quantities_of(run.workcell)])
    missing = [name for name in names if name not in sweeps]
    episodes = min(episodes, _CYCLE_SWEEP_EPISODES if run.workcell.cycle else _SWEEP_EPISODES)
    for number, name in enumerate(missing, 1):
        _logger.info("Sweep %d of %d: %s", number, len(missing), name)
        values = None
        if name in stored:  # an outdated sweep is measured again at the same values
            values = [point.value for point in stored[name].points[:MAX_VALUES]]
        sweeps[name] = measure_sweep(run, name, values, episodes=episodes)
    return list(sweeps.values())


def _score_values(score: Score, rollouts: Sequence[Rollout]) -> dict[str, object]:
    """Return the template's values for the sections on the score."""
    evaluation = score.evaluation(advice=False)
    errors = score.figures.error_mm
    return {
        "evaluation": evaluation,
        "worst_episode": replays.worst_episodes(score)[0],
        "replayed": len(rollouts),
        "timeline_plot": plots.plot_timeline(score.workcell, rollouts),
        "error_quantiles": np.quantile(errors, [0.5, 0.95, 1], method="inverted_cdf"),
        "error_plot": plots.plot_errors(score),
        "slot_plot": plots.plot_slots_and_stops(score),
        "worst_cases": findings.worst_case_table(score),
        "margins": findings.margins(score, rollouts),
        "score_tables": tables.score_tables(evaluation),
        "score_lines": tables.score_lines(evaluation),
    }


def _quote_values(score: Score) -> dict[str, object]:
    """Return the template's values for the headlines, and for the section on a cycle's quote."""
    quote = quote_workcell(score.workcell) if score.workcell.cycle else None
    return {
        "headlines": findings.headlines(score, quote.rate if quote else None),
        "quote": quote,
        "quote_tables": quote_tables(quote) if quote else [],
        "quote_lines": quote_lines(quote) if quote else [],
    }


def _assumption_values(workcell: Workcell) -> dict[str, object]:
    """Return the template's values for the section on what the cell assumes."""
    return {
        "idealisations": assumptions.idealisations(workcell),
        "arm_table": assumptions.arm_table(workcell),
        "joint_table": assumptions.joint_table(workcell),
        "line_table": assumptions.line_table(workcell),
        "imperfection_table": assumptions.imperfection_table(workcell),
    }


def _limit_values(sweeps: Sequence[SweepRecord], search: HorizonSearch | None) -> dict[str, object]:
    """Return the template's values for the sections on the sweeps and on the fastest motion."""
    return {
        "sweep_plot": plots.plot_sweeps(sweeps) if sweeps else None,
        "sweep_episodes": min((sweep.points[0].episodes for sweep in sweeps), default=0),
        "search_plot": plots.plot_search(search) if search else None,
        "search_lines": tables.search_lines(search) if search else [],
    }
