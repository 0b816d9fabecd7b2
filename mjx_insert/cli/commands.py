"""The subcommands. Each imports late, so that help and bad input are answered at once.

Each returns whether its result meets the cell's tolerances.
"""

import json as json_module
from pathlib import Path
from typing import Annotated, Literal

import tyro

import mjx_insert
from mjx_insert import runs
from mjx_insert.cli import display, environment
from mjx_insert.errors import InputError

CellName = Annotated[str, tyro.conf.arg(metavar="CELL")]
RunName = Annotated[str, tyro.conf.arg(metavar="RUN")]


def train(
    cell: CellName,
    /,
    out: Annotated[Path, tyro.conf.arg(metavar="RUN")],
    engine: Literal["auto", "mjx", "fused"] = "auto",
    seed: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    updates: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    resume: bool = False,
) -> bool:
    """Learn a controller for a cell, and score it in C MuJoCo.

    Args:
        cell: A TOML file, or a preset: conveyor or static.
        out: The run folder to write.
        engine: The physics to train through. This release has MJX alone.
        seed: Replaces the cell's training.seed, which is 0 unless set.
        updates: Replaces the cell's training.updates, which is 1000 unless set.
        resume: Continue the run in --out, or begin it if there is none.
    """
    if engine == "fused":
        raise InputError("This release has no fused engine. Use --engine mjx, or leave it out.")
    environment.import_mujoco_without_opengl()
    loaded = mjx_insert.load_cell(cell)
    environment.keep_compilation_cache()
    display.show_library_log()
    with display.training_progress() as on_progress:
        mjx_insert.train(
            loaded, out, seed=seed, updates=updates, resume=resume, on_progress=on_progress
        )
    display.note("Scoring in C MuJoCo...")
    score = mjx_insert.evaluate(out)
    runs.write_json(runs.find_run(out) / runs.EVALUATION, score.summary())
    display.print_score(score.summary())
    display.note(f"The run is in {out}. To see it move: mjx-insert report {display.quote(out)}")
    return score.passed


def evaluate(run: RunName, /, episodes: int = 1000, seed: int = 0, json: bool = False) -> bool:
    """Score a trained controller in C MuJoCo, on episodes that training never drew.

    Args:
        run: A run folder, or a preset: conveyor or static.
        episodes: How many episodes to run.
        seed: Chooses the episodes.
        json: Print one JSON document, and nothing else.
    """
    environment.import_mujoco_without_opengl()
    score = mjx_insert.evaluate(run, episodes=episodes, seed=seed)
    if json:
        print(json_module.dumps(score.summary(), indent=2))
    else:
        display.print_score(score.summary())
    return score.passed


def report(
    run: RunName,
    /,
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    episodes: int = 1000,
) -> bool:
    """Write one self-contained HTML page: scores, plots and an animation.

    Args:
        run: A run folder, or a preset: conveyor or static.
        out: The page to write: RUN/report.html, or NAME-report.html for a preset, unless set.
        episodes: How many episodes to score and plot.
    """
    environment.import_mujoco_without_opengl()
    environment.keep_drawing_caches()
    written = mjx_insert.write_report(run, out, episodes=episodes)
    if written.warning:
        display.note(written.warning)
    print(f"Wrote {written.file}")
    if not written.score.passed:
        display.print_verdict(written.score.failures)
    return written.score.passed
