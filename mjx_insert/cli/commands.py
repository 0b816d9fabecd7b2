"""The subcommands. Each imports late, so that help and bad input are answered at once.

Each returns whether its result meets the cell's tolerances.
"""

import contextlib
import json as json_module
from collections.abc import Callable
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
    start_from: Annotated[str | None, tyro.conf.arg(name="from", metavar="RUN")] = None,
    seeds: Annotated[tuple[int, ...] | None, tyro.conf.arg(metavar="N [N ...]")] = None,
    hosts: Annotated[cluster.Flags, tyro.conf.OmitArgPrefixes] = _ALONE,
) -> bool:
    """Learn a controller for a cell, and score it in C MuJoCo.

    Args:
        cell: A TOML file, or a preset: conveyor, line, static or tight.
        out: The run folder to write.
        engine: The physics to train through. auto is fused where that can run, and else mjx.
        seed: Replaces the cell's training.seed, which is 0 unless set.
        updates: Replaces the cell's training.updates, which is 1000 unless set.
        resume: Continue the run in --out, or begin it if there is none.
        start_from: Begin with the controller of this run or preset, as after a change of product.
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
        options: dict[str, Any] = {
            "updates": updates,
            "resume": resume,
            "start_from": start_from,
            "engine": engine,
        }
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


def score_and_keep(run: Path) -> dict[str, Any]:
    """Scores a run that has just been trained, and stores the summary in it."""
    display.note("Scoring in C MuJoCo...")
    summary = mjx_insert.evaluate(run).summary()
    runs.write_json(runs.find_run(run) / runs.EVALUATION, summary)
    return summary


def _score(run: Path) -> bool:
    display.print_score(summary := score_and_keep(run))
    display.note(f"The run is in {run}. To see it move: mjx-insert report {display.quote(run)}")
    return summary["passed"]


def evaluate(
    run: RunName,
    /,
    episodes: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    seed: int = 0,
    json: bool = False,
    sweep: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None,
    values: Annotated[tuple[float, ...] | None, tyro.conf.arg(metavar="X [X ...]")] = None,
) -> bool:
    """Score a trained controller in C MuJoCo, on episodes that training never drew.

    Args:
        run: A run folder, or a preset: conveyor, line, static or tight.
        episodes: How many episodes to run: 1000, or 200 at each value of a sweep, unless set.
        seed: Chooses the episodes.
        json: Print one JSON document, and nothing else.
        sweep: Take one imperfection, by its key, or the belt's speed_mm_s past its trained range.
        values: The values to sweep, in the key's unit.
    """
    if values is not None and sweep is None:
        raise InputError("--values needs --sweep, to say what they are values of.")
    environment.import_mujoco_without_opengl()
    options = {"seed": seed} | ({} if episodes is None else {"episodes": episodes})
    show: Callable[[dict[str, Any]], None]
    if sweep is None:
        document, show = mjx_insert.evaluate(run, **options).summary(), display.print_score
        stored = runs.find_run(run) / runs.EVALUATION
        if document["episodes"] >= 1000 and not stored.exists():
            with contextlib.suppress(OSError):  # a run may be read-only
                runs.write_json(stored, document)
    else:
        from mjx_insert.evaluation.sweeps import keep_sweep

        document, show = mjx_insert.sweep(run, sweep, values, **options), display.print_sweep
        if file := keep_sweep(runs.find_run(run), document):
            display.note(f"Kept in {file}, for the report.")
    if json:
        print(json_module.dumps(document, indent=2))
    else:
        show(document)
    return document["passed"]


def report(
    run: RunName,
    /,
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    episodes: int = 1000,
) -> bool:
    """Write one self-contained HTML page: scores, plots and an animation.

    Args:
        run: A run folder, or a preset's name.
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
