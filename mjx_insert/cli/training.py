"""The commands that train. Each returns whether the cell's tolerances are met."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import OmitArgPrefixes, arg

import mjx_insert
from mjx_insert.cli import cluster, display, environment
from mjx_insert.cli.options import CellName, Count, Engine, Folder, Json, Resume, TrainingEngine
from mjx_insert.codegen.compiler import compiler_problem
from mjx_insert.errors import InputError
from mjx_insert.insertion.report.tables import search_lines
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_file
from mjx_insert.storage.sources import JsonObject

_ALONE = cluster.Flags()


def train(
    cell: CellName,
    /,
    out: Annotated[Path, arg(metavar="RUN")],
    engine: TrainingEngine = "auto",
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    start_from: Annotated[str | None, arg(name="from", metavar="RUN")] = None,
    seeds: Annotated[tuple[int, ...] | None, arg(metavar="N [N ...]")] = None,
    hosts: Annotated[cluster.Flags, OmitArgPrefixes] = _ALONE,
) -> bool:
    """Learn a controller for a cell, and score it in C MuJoCo.

    Args:
        out: The run folder to write.
        seed: Replaces the cell's training.seed, which is 0 unless set.
        updates: Replaces the cell's training.updates, which is 1000 unless set.
        start_from: Begin with the controller of this run or preset, as after a change of product.
        seeds: Train these seeds at once, into RUN/seed-N for each.
    """
    if seed is not None and seeds is not None:
        raise InputError("Give --seed or --seeds, not both.")
    launch = cluster.read_launch(hosts)
    leader = launch is None or launch.process_id == 0
    environment.prepare(speaks=leader)
    # Several processes read their cells once they have joined, so that all hear of a bad one.
    source = cell if launch else mjx_insert.load_cell(cell)
    if leader:
        environment.score_on_all_cores()
    if not isinstance(source, str):
        size = max(source.training.batch, *source.training.hidden_units)
        environment.prepare_to_train(
            size <= environment.SMALL and engine in ("auto", "fused") and not compiler_problem()
        )
    environment.keep_compilation_cache()
    if launch:
        cluster.join(launch)
    else:
        environment.share_cores_if_mjx(engine)
    with display.training_progress() if leader else contextlib.nullcontext() as show:
        plan: dict[str, Any] = {"updates": updates, "resume": resume, "start_from": start_from}
        if seeds is None:
            mjx_insert.train(source, out, seed=seed, engine=engine, on_progress=show, **plan)
        else:
            mjx_insert.train_seeds(source, out, seeds, engine=engine, on_progress=show, **plan)
    if launch:
        cluster.leave()
    verdicts = [_score(out, each) for each in seeds or [None] if leader]
    return all(verdicts)


def fastest(
    cell: CellName,
    /,
    out: Annotated[Path, arg(metavar="RUN")],
    engine: Engine = "auto",
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Find the shortest motion that still meets the cell's tolerances, from its motion.steps down.

    Args:
        out: The folder to write. It becomes the run of the shortest try that passes.
        seed: Replaces the cell's training.seed.
        updates: Replaces the cell's training.updates, for the first try. Later ones take more.
    """
    environment.prepare(draws=True)
    source, out = mjx_insert.load_cell(cell), out.expanduser()
    environment.score_on_all_cores()
    environment.keep_compilation_cache()
    environment.share_cores_if_mjx(engine)
    with display.training_progress() as show:
        search = mjx_insert.fastest(
            source, out, seed=seed, updates=updates, resume=resume, engine=engine, on_progress=show
        )
    summary = _verdict(out) if search.best else None
    passed = bool(summary and summary["passed"])

    def describe(_: object) -> None:
        if summary:
            display.print_score(summary)
        print(*search_lines(search), sep="\n")

    display.result(search.summary() | {"passed": passed, "evaluation": summary}, json, describe)
    from mjx_insert.insertion.report.limit_plots import plot_search

    write_file(out / runs.SEARCH_PLOT, plot_search(search))
    display.note(f"Error against cycle time: {out / runs.SEARCH_PLOT}")
    return passed


def codesign(
    task: Annotated[str, arg(metavar="TASK")],
    /,
    out: Folder,
    cell: Annotated[str | None, arg(metavar="CELL")] = None,
    seed: Count = None,
    updates: Count = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Optimise the shape of parts together with their control, and write them to print.

    Args:
        task: reach, flip, rotate, assemble, gripper, socket, or a Python file that defines one.
        out: The folder to write.
        cell: For gripper and socket, the cell to design for: tight, unless set.
        seed: Chooses the first controls, and any random episodes. It is 0 unless set.
        updates: Replaces the task's own number of updates.
    """
    environment.prepare(draws=True)
    environment.keep_compilation_cache()
    from mjx_insert.codesign.report.pictures import draw_design

    # A user's task may print.
    with contextlib.redirect_stdout(sys.stderr), display.training_progress() as show:
        result = mjx_insert.codesign.optimize(
            task, out, cell=cell, seed=seed, updates=updates, resume=resume, on_progress=show
        )
    display.note("Drawing...")
    for warning in draw_design(out):
        display.note(warning)
    display.result(result, json, display.print_design)
    display.note(f"The parts, the scene and the pictures are in {out}.")
    return result.get("passed", True)


def _verdict(run: Path) -> JsonObject:
    """Score a run on the default episodes, and return that summary unless a failure stands."""
    from mjx_insert.insertion.evaluation import verdicts

    display.note("Scoring in C MuJoCo...")
    loaded = verdicts.read_run(run)
    score = loaded.score()
    verdicts.keep_score(loaded, score, advice=True)
    failure = verdicts.stored_failure(loaded)
    return failure.model_dump() if failure and score.passed else score.summary()


def _score(run: Path, seed: int | None) -> bool:
    if seed is not None:
        print(f"Seed {seed}", flush=True)
        run = runs.seed_folder(run, seed)
    summary = _verdict(run)
    display.print_score(summary)
    display.note(f"The run is in {run}. To see it move: mjx-insert report {display.quote(run)}")
    return summary["passed"]
