"""`train`: from a cell to a run folder that holds its controller."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from mjx_insert.cell.attainability import check_attainable
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import with_files_of
from mjx_insert.cell.workcell import make_workcell, reuse_workcell
from mjx_insert.codegen.episode.cpu import build_early
from mjx_insert.controller.loading import from_bytes, read_controller
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.workers import in_a_worker
from mjx_insert.insertion.task.losses import LossTerm, check_terms
from mjx_insert.insertion.task.task import make_task
from mjx_insert.insertion.training.folder import claim_seeds, is_trained
from mjx_insert.insertion.training.jobs import check_memory, make_job, task_block, task_objective
from mjx_insert.insertion.training.rounds import has_margin
from mjx_insert.insertion.training.signatures import term_signatures
from mjx_insert.insertion.training.warm_start import keep_start, warm_cell
from mjx_insert.optim.driver import Training, run_training
from mjx_insert.optim.fitting import Job, ProgressCallback
from mjx_insert.optim.loop import Block
from mjx_insert.physics.engines import TrainingEngine
from mjx_insert.storage import runs
from mjx_insert.storage.folders import check_signatures
from mjx_insert.storage.formats import RunManifest

_logger = logging.getLogger(__name__)


def train(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    engine: TrainingEngine = "mjx",
    extra_terms: Mapping[str, LossTerm] | None = None,
    on_progress: ProgressCallback | None = None,
) -> Controller:
    """Learns a controller by backpropagation through the physics. It prints nothing.

    If `jax.distributed` is initialised, call it alike in every process. The batch is then sharded
    over all their devices, and only process 0 uses `out` and calls `on_progress`.

    Args:
        cell: a cell, a TOML file or a preset's name.
        out: the run folder to write. It must be new or empty, unless `resume` is set.
        seed: replaces the cell's `training.seed`.
        updates: replaces the cell's `training.updates`. Unless either is set, a controller that
            misses its cell gets up to three more rounds of as many.
        resume: continue the run in `out`, or begin it if there is none.
        start_from: a run folder or a preset whose controller to begin with, as after a change of
            product. Unless the cell sets one, the learning rate is then lower.
        engine: "fused" trains through generated SIMD code, and "auto" does so where it can.
            "cuda" trains through generated CUDA, which no GPU has tested.
        extra_terms: loss terms of your own, by name.
        on_progress: called with each new row of `metrics.jsonl`.

    Raises:
        InputError: for a bad cell, folder or term, before any long work.
        TrainingError: after many non-finite updates in a row, or on losing another process.
    """
    request = cell, {Path(out).expanduser(): seed}, updates, resume, start_from, engine, extra_terms
    (content,) = run_training(lambda: _prepare(*request, label_seeds=False), on_progress)
    return from_bytes(content, Path(out))


def train_seeds(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    seeds: Iterable[int],
    *,
    updates: int | None = None,
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    engine: TrainingEngine = "mjx",
    extra_terms: Mapping[str, LossTerm] | None = None,
    on_progress: ProgressCallback | None = None,
) -> dict[int, Controller]:
    """Trains several seeds in one vmapped program, and returns the controller of each.

    Seed N gets the ordinary run folder `out/seed-N`. The other arguments and the errors are those
    of `train`, except that the rows passed to `on_progress` also have a "seed".
    """
    seeds = list(seeds)
    folders = {runs.seed_folder(out, seed): seed for seed in seeds}
    if not seeds or len(folders) < len(seeds):
        raise InputError(f"Give one or more seeds, all different, not {seeds}.")
    request = cell, folders, updates, resume, start_from, engine, extra_terms
    contents = run_training(lambda: _prepare(*request, label_seeds=True), on_progress)
    return dict(zip(seeds, map(from_bytes, contents, folders), strict=True))


def _prepare(
    source: Cell | str | os.PathLike[str],
    seeds: Mapping[Path, int | None],
    updates: int | None,
    resume: bool,
    start_from: str | os.PathLike[str] | None,
    engine: TrainingEngine,
    extra_terms: Mapping[str, LossTerm] | None,
    label_seeds: bool,
) -> Training:
    """Checks a request, and writes nothing."""
    only_seed = next(iter(seeds.values())) if len(seeds) == 1 else None
    workcell = load_workcell(source, updates=updates, seed=only_seed)
    extra, start = extra_terms or {}, None
    if start_from is not None:
        start = read_controller(runs.find_run(start_from) / runs.CONTROLLER)
        workcell = reuse_workcell(workcell, warm_cell(workcell, start))
    cell = workcell.cell
    numbers = [with_training(cell, seed=seed).training.seed for seed in seeds.values()]
    task, folders = make_task(workcell, engine), list(seeds)
    if task.choice.name == "fused":
        build_early()
    if not (resume and any(map(RunManifest.file.exists, folders))):
        in_a_worker(check_attainable, workcell)
    check_terms(task, extra)
    check_memory(task, len(seeds))
    weights = {name: float(term.weight) for name, term in extra.items()}
    signatures = term_signatures(task, extra)

    def claim(stack: contextlib.ExitStack) -> list[str]:
        """The settings of each run that has yet to finish. They may come from its stored cell."""
        cells, left = stack.enter_context(claim_seeds(seeds, workcell, weights, resume)), []
        for index, (folder, stored) in enumerate(zip(folders, cells, strict=True)):
            manifest = RunManifest.read(folder)
            check_signatures(folder, manifest, signatures)
            if start is not None:
                keep_start(folder, start)
            if is_trained(folder):
                _logger.info("%s has finished its training already.", folder)
            else:
                # In an ideal cell on our own schedule, a few updates show that it is met.
                free = bool(manifest.batch_ramp)
                left.append(json.dumps([index, stored.cell.model_dump(), free]))
        return left

    def build(left: list[str]) -> tuple[list[Job], Block]:
        jobs = []
        for index, stored, free in map(json.loads, left):
            stored_cell = with_files_of(cell, stored)
            begun = workcell if stored_cell == cell else make_workcell(stored_cell)
            labels = {"seed": begun.training.seed} if label_seeds else None
            enough = functools.partial(has_margin, begun) if free and not extra else None
            jobs.append(make_job(folders[index], begun)._replace(labels=labels, enough=enough))
        # The runs differ only in their seeds.
        resumed = task if begun is workcell else make_task(begun, engine)
        return jobs, task_block(resumed, task_objective(resumed, extra))

    def read() -> list[bytes]:
        return [(folder / runs.CONTROLLER).read_bytes() for folder in folders]

    flags = {"seeds": numbers, "engine": task.choice.name, "resume": resume}
    return Training(cell.model_dump() | {"train": flags, "terms": weights}, claim, build, read)
