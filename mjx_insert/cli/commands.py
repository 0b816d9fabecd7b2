"""The subcommands. Each imports late, so that help and bad input are answered at once.

Each returns whether its result meets the cell's tolerances.
"""

import contextlib
import json as json_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

import mjx_insert
from mjx_insert import runs
from mjx_insert.cli import cluster, display, environment
from mjx_insert.errors import InputError

CellName = Annotated[str, tyro.conf.arg(metavar="CELL")]
RunName = Annotated[str, tyro.conf.arg(metavar="RUN")]

_ALONE = cluster.Flags()


def train(
    cell: CellName,
    /,
    out: Annotated[Path, tyro.conf.arg(metavar="RUN")],
    engine: Literal["auto", "mjx", "fused"] = "auto",
    seed: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    updates: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    resume: bool = False,
    seeds: Annotated[tuple[int, ...] | None, tyro.conf.arg(metavar="N [N ...]")] = None,
    hosts: Annotated[cluster.Flags, tyro.conf.OmitArgPrefixes] = _ALONE,
) -> bool:
    """Learn a controller for a cell, and score it in C MuJoCo.

    Args:
        cell: A TOML file, or a preset: conveyor or static.
        out: The run folder to write.
        engine: The physics to train through. auto is fused where that can run, and else mjx.
        seed: Replaces the cell's training.seed, which is 0 unless set.
        updates: Replaces the cell's training.updates, which is 1000 unless set.
        resume: Continue the run in --out, or begin it if there is none.
        seeds: Train these seeds at once, into RUN/seed-N for each.
    """
    if seed is not None and seeds is not None:
        raise InputError("Give --seed or --seeds, not both.")
    launch = cluster.read_launch(hosts)
    leader = launch is None or launch.process_id == 0
    environment.import_mujoco_without_opengl()
    # Several processes read their cells once they have joined, so that all hear of a bad one.
    source = cell if launch else mjx_insert.load_cell(cell)
    environment.keep_compilation_cache()
    if launch:
        cluster.join(launch)
    else:
        environment.share_cores_if_mjx(engine)
    if leader:
        display.show_library_log()
    with display.training_progress() if leader else contextlib.nullcontext() as on_progress:
        options: dict[str, Any] = {"updates": updates, "resume": resume, "engine": engine}
        if seeds is None:
            mjx_insert.train(source, out, seed=seed, on_progress=on_progress, **options)
        else:
            mjx_insert.train_seeds(source, out, seeds, on_progress=on_progress, **options)
    if launch:
        cluster.leave()
    if not leader:
        return True
    if seeds is None:
        return _score(out)
    from mjx_insert.training.insertion import seed_folder

    verdicts = []
    for each in seeds:
        print(f"Seed {each}", flush=True)
        verdicts.append(_score(seed_folder(out, each)))
    return all(verdicts)


def _score(run: Path) -> bool:
    display.note("Scoring in C MuJoCo...")
    score = mjx_insert.evaluate(run)
    runs.write_json(runs.find_run(run) / runs.EVALUATION, score.summary())
    display.print_score(score.summary())
    display.note(f"The run is in {run}. To see it move: mjx-insert report {display.quote(run)}")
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
