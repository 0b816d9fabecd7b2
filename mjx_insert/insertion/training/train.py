"""`train`: from a cell to a run folder that holds its controller.

A training checks its request, locks a run folder for each seed, and hands `optim.fitting` one job
for each seed. After each round, `finish_round` asks for another round, or stores the controller.
"""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

import jax
from jaxtyping import PyTree

from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.file.reading import with_training
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import load_workcell, naming_cell
from mjx_insert.cell.snapshot import with_files_of
from mjx_insert.cell.workcell import Workcell, make_workcell, reuse_workcell
from mjx_insert.codegen.episode.cpu import CPU, build_early
from mjx_insert.codegen.episode.cuda import CUDA
from mjx_insert.controller.loading import from_bytes, read_controller, save_controller
from mjx_insert.controller.policy import Policy
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.corners import build_for
from mjx_insert.insertion.evaluation.workers import POOL, in_a_worker
from mjx_insert.insertion.task.dynamics import InsertionTask, make_task
from mjx_insert.insertion.task.network import random_layers, to_params, to_policy
from mjx_insert.insertion.task.objective import LossTerm, check_terms, loss_terms, make_objective
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import guarded_controller, unmeasured_controller
from mjx_insert.insertion.training.rounds import add_round_if_needed, can_stop_early, current_plan
from mjx_insert.insertion.training.run_folder import (
    is_trained,
    lock_seed_runs,
    read_warm_start,
    store_warm_start,
    term_signatures,
    warm_start_cell,
)
from mjx_insert.optim.distributed import describe_devices, fail_together
from mjx_insert.optim.fitting import Job, ProgressCallback, run_training
from mjx_insert.optim.loop import ADAM, MUON, Block, Objective, Plan, make_block
from mjx_insert.optim.memory import check_fits
from mjx_insert.physics.engines import TrainingEngine
from mjx_insert.storage import runs
from mjx_insert.storage.folders import check_signatures
from mjx_insert.storage.formats import RunManifest, Signature

BACKENDS = {"fused": CPU, "cuda": CUDA}
"""Backend of each engine that runs a whole episode as one kernel."""
OPTIMIZERS = {"default": MUON, "published": ADAM}
"""Optimiser of each `training.recipe`."""

# The factors of the estimate in `check_memory`, which follow the buffers that XLA allocates.
_FLOATS_PER_STEP = 250
_COPIES_OF_WEIGHTS = 8
_BYTES_PER_FLOAT = 4
_MEMORY_ADVICE = "Lower training.batch, or training.hidden_units."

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
    """Learn a controller by backpropagation through the physics, without printing anything.

    If `jax.distributed` is initialised, call it alike in every process. The batch is then sharded
    over all their devices, and only process 0 uses `out` and calls `on_progress`.

    Args:
        cell: A cell, a TOML file or a preset's name.
        out: The run folder to write. It must be new or empty, unless `resume` is set.
        seed: A seed that replaces the cell's `training.seed`.
        updates: A number that replaces the cell's `training.updates`. If neither is set, a
            controller that fails the cell's tolerances gets up to three extra rounds, each with the
            default number of updates.
        resume: Whether to continue from the checkpoints in `out`, if there are any.
        start_from: A run folder or a preset whose controller to begin with, as after a change of
            product. Unless the cell sets one, the learning rate is then lower.
        engine: "mjx" trains through MJX, "fused" through generated SIMD code, and "auto" through
            that code where it can. "cuda" trains through generated CUDA, which no GPU has tested.
        extra_terms: Loss terms of your own, by name.
        on_progress: A function to call with each new row of `metrics.jsonl`.

    Returns:
        The trained controller, as it is stored in `out`.

    Raises:
        InputError: For a bad cell, folder or term, before any long work.
        TrainingError: After many non-finite updates in a row, or on losing another process.
    """
    with fail_together():
        workcell = load_workcell(cell, updates=updates, seed=seed)
        seeds = {Path(out).expanduser(): seed}
        with naming_cell(cell):
            training = _check_request(
                workcell, seeds, resume, start_from, engine, extra_terms or {}
            )
    (content,) = run_training(training, on_progress)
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
    """Train several seeds in one vmapped program.

    Args:
        cell: A cell, a TOML file or a preset's name.
        out: The folder in which seed N gets the ordinary run folder `seed-N`.
        seeds: One or more different seeds.
        updates: A number that replaces the cell's `training.updates`, as for `train`.
        resume: Whether to continue each seed from the checkpoints in its folder, if there are any.
        start_from: A run folder or a preset whose controller every seed begins with.
        engine: The engine to train through, as for `train`.
        extra_terms: Loss terms of your own, by name.
        on_progress: A function to call with each new row of the metrics, which also has a "seed".

    Returns:
        The trained controller of each seed.

    Raises:
        InputError: For a bad cell, seed, folder or term, before any long work.
        TrainingError: After many non-finite updates in a row, or on losing another process.
    """
    seeds = list(seeds)
    folders = {runs.seed_folder(out, seed): seed for seed in seeds}
    if not seeds or len(folders) < len(seeds):
        raise InputError(f"Give one or more seeds, all different, not {seeds}.")
    with fail_together():
        workcell = load_workcell(cell, updates=updates, seed=seeds[0])
        with naming_cell(cell):
            training = _check_request(
                workcell, folders, resume, start_from, engine, extra_terms or {}
            )
    contents = run_training(dataclasses.replace(training, label_seeds=True), on_progress)
    return dict(zip(seeds, map(from_bytes, contents, folders), strict=True))


def make_job(folder: Path, workcell: Workcell) -> Job:
    """Return the job that trains the run in a locked folder, and then stores its controller."""
    config = make_config(workcell)
    networks = read_warm_start(folder, workcell, config)
    if networks is None:
        count = 2 if config.cycle else 1  # the return has a network of its own
        networks = [random_layers(workcell, config, index) for index in range(count)]
    if workers := POOL.get():  # an idle worker fills the cache with the C that scoring will need
        controller = unmeasured_controller(workcell, Policy(config, *networks))
        workers.background.submit(build_for, workcell, controller)
    return Job(
        folder,
        to_params(*networks),
        current_plan(folder, workcell),
        OPTIMIZERS[workcell.training.recipe],
        finish=functools.partial(finish_round, folder, workcell),
    )


def finish_round(folder: Path, workcell: Workcell, params: PyTree) -> Plan | None:
    """Return the plan of another round, or else store the controller, which finishes the run."""
    controller, corners = guarded_controller(workcell, to_policy(make_config(workcell), params))
    if add_round_if_needed(folder, workcell, controller, corners):
        return current_plan(folder, workcell)
    save_controller(controller, folder / runs.CONTROLLER)
    return None


def task_objective(
    task: InsertionTask, extra_terms: Mapping[str, LossTerm], guided: bool = True
) -> Objective:
    """Return the loss of one episode, with any terms of the user's. See `make_objective`."""
    terms = loss_terms(task.workcell, extra_terms)
    return make_objective(task, make_config(task.workcell), terms, guided)


def task_block(task: InsertionTask, objective: Objective) -> Block:
    """Return the compiled training updates for an objective, and log the engine and why it runs."""
    engine = task.choice.name
    settings = task.workcell.training
    wait = "" if task.fused else " The first compile takes about a minute."
    _logger.info("Engine: %s, on %s. %s%s", engine, describe_devices(), task.choice.reason, wait)
    return make_block(
        objective,
        settings.batch,
        fused=engine == "fused",
        optimizer=OPTIMIZERS[settings.recipe],
        advice=_MEMORY_ADVICE,
        backend=BACKENDS.get(engine),
    )


def check_memory(task: InsertionTask, seeds: int = 1) -> None:
    """Raise `InputError` if an update will not fit in memory, by an estimate before compiling."""
    settings = task.workcell.training
    steps = task.workcell.cycle_steps
    units = sum(settings.hidden_units)
    activations = 3 * units if task.remat else 4 * units * steps  # kept for the backward pass
    episodes = math.ceil(settings.batch / jax.device_count())
    weights = sum(rows * columns for rows, columns in itertools.pairwise(settings.hidden_units))
    floats = episodes * (_FLOATS_PER_STEP * steps + activations) + _COPIES_OF_WEIGHTS * weights
    advice = f"{_MEMORY_ADVICE} Or train fewer seeds at once." if seeds > 1 else _MEMORY_ADVICE
    check_fits(_BYTES_PER_FLOAT * seeds * floats, advice)


class _PendingRun(TypedDict):
    """What process 0 tells the others of a run that has yet to finish."""

    index: int
    """Position of the run among the request's folders."""
    cell: str
    """The run's cell as JSON. If the run resumes, its settings are the stored ones."""
    may_stop_early: bool


@dataclasses.dataclass(frozen=True, eq=False)
class _CellTraining:
    """A checked request to train one or several seeds on a cell, as a `fitting.Training`."""

    task: InsertionTask
    engine: TrainingEngine
    """The engine that was asked for, which may be "auto"."""
    seeds: Mapping[Path, int | None]
    """The seed of each run folder, or None to take the cell's or the stored one."""
    checked_seeds: list[int]
    """The seeds as the cell's schema accepts them, with the cell's own in place of None."""
    resume: bool
    warm_start: Controller | None
    extra_terms: Mapping[str, LossTerm]
    signatures: Mapping[str, Signature]
    """The signatures of `extra_terms`."""
    label_seeds: bool = False
    """Whether the rows for `on_progress` name their seed."""
    inputs: str = "cell and settings"

    @property
    def extra_weights(self) -> dict[str, float]:
        """The weight of each of the user's loss terms."""
        return {name: float(term.weight) for name, term in self.extra_terms.items()}

    def settings(self) -> Mapping[str, object]:
        options = {
            "seeds": self.checked_seeds,
            "engine": self.task.choice.name,
            "resume": self.resume,
        }
        cell = self.task.workcell.cell.model_dump()
        return cell | {"train": options, "terms": self.extra_weights}

    def lock_folders(self, stack: contextlib.ExitStack) -> list[_PendingRun]:
        locks = lock_seed_runs(self.seeds, self.task.workcell, self.extra_weights, self.resume)
        workcells = stack.enter_context(locks)
        pending = []
        for index, (folder, workcell) in enumerate(zip(self.seeds, workcells, strict=True)):
            manifest = RunManifest.read(folder)
            check_signatures(folder, manifest, self.signatures)
            if self.warm_start is not None:
                store_warm_start(folder, self.warm_start)
            if is_trained(folder):
                _logger.info("%s has finished its training already.", folder)
                continue
            # Only an ideal cell on the default schedule has a batch ramp. In such a cell, with no
            # loss term of the user's, one block of updates is enough to show that the tolerances
            # are met.
            may_stop_early = bool(manifest.batch_ramp) and not self.extra_terms
            cell = json.dumps(workcell.cell.model_dump())
            pending.append(_PendingRun(index=index, cell=cell, may_stop_early=may_stop_early))
        return pending

    def make_jobs(self, pending: list[_PendingRun]) -> tuple[list[Job], Block]:
        folders = list(self.seeds)
        requested = self.task.workcell
        workcells = []
        jobs = []
        for run in pending:
            cell = with_files_of(requested.cell, json.loads(run["cell"]))
            workcell = requested if cell == requested.cell else make_workcell(cell)
            job = make_job(folders[run["index"]], workcell)
            if self.label_seeds:
                job = job._replace(labels={"seed": workcell.training.seed})
            if run["may_stop_early"]:
                job = job._replace(stop_early=functools.partial(can_stop_early, workcell))
            workcells.append(workcell)
            jobs.append(job)
        # The runs differ only in their seeds, so the task of any one serves them all.
        task = self.task if requested in workcells else make_task(workcells[0], self.engine)
        return jobs, task_block(task, task_objective(task, self.extra_terms))

    def read_result(self) -> list[bytes]:
        return [(folder / runs.CONTROLLER).read_bytes() for folder in self.seeds]


def _check_request(
    workcell: Workcell,
    seeds: Mapping[Path, int | None],
    resume: bool,
    start_from: str | os.PathLike[str] | None,
    engine: TrainingEngine,
    extra_terms: Mapping[str, LossTerm],
) -> _CellTraining:
    """Check a request to train and return it, or raise `InputError`. No run folder is written."""
    warm_start = None
    if start_from is not None:
        warm_start = read_controller(runs.find_run(start_from) / runs.CONTROLLER)
        workcell = reuse_workcell(workcell, warm_start_cell(workcell, warm_start))
    checked_seeds = [
        with_training(workcell.cell, seed=seed).training.seed for seed in seeds.values()
    ]
    task = make_task(workcell, engine)
    if task.choice.name == "fused":
        build_early()
    resuming = resume and any(map(RunManifest.file.exists, seeds))
    if not resuming:
        in_a_worker(check_budgets, workcell)
    check_terms(task, extra_terms)
    check_memory(task, len(seeds))
    return _CellTraining(
        task=task,
        engine=engine,
        seeds=seeds,
        checked_seeds=checked_seeds,
        resume=resume,
        warm_start=warm_start,
        extra_terms=extra_terms,
        signatures=term_signatures(task, extra_terms),
    )
