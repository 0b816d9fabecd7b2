"""`train`: from a cell to a run folder that holds its controller."""

import contextlib
import dataclasses
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from mjx_insert import __version__, runs
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell, Loss, Training
from mjx_insert.errors import InputError
from mjx_insert.guard import Envelope
from mjx_insert.physics.engines import Engine
from mjx_insert.policy import Wiring
from mjx_insert.runtime import Controller, read_controller, save_controller
from mjx_insert.task.attempt import Task, make_task
from mjx_insert.task.controller import (
    FlaxController,
    from_layers,
    inputs_read,
    make_network,
    make_wiring,
)
from mjx_insert.task.losses import LossTerm, check_terms, loss_terms
from mjx_insert.task.objective import make_objective
from mjx_insert.training import processes
from mjx_insert.training.envelope import guarded
from mjx_insert.training.fitting import Job, fit
from mjx_insert.training.folder import claim_all, differences, with_training
from mjx_insert.training.journal import Row
from mjx_insert.training.loop import ADAM, MUON, Plan, make_block
from mjx_insert.training.warm_start import keep_start, rewired_layers, warm_cell

OPTIMIZERS = {"default": MUON, "published": ADAM}

_logger = logging.getLogger(__name__)


def train(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    engine: Engine = "mjx",
    extra_terms: Mapping[str, LossTerm] | None = None,
    on_progress: Callable[[Row], None] | None = None,
) -> Controller:
    """Learns a controller by backpropagation through the physics. It prints nothing.

    If `jax.distributed` is initialised, call it alike in every process. The batch is then sharded
    over all their devices, and only process 0 uses `out` and calls `on_progress`.

    Args:
        cell: a cell, a TOML file or a preset's name.
        out: the run folder to write. It must be new or empty, unless `resume` is set.
        seed: replaces the cell's `training.seed`.
        updates: replaces the cell's `training.updates`.
        resume: continue the run in `out`, or begin it if there is none.
        start_from: a run folder or a preset whose controller to begin with, as after a change of
            product. Unless the cell sets one, the learning rate is then lower.
        engine: "fused" trains through generated SIMD code, and "auto" does so where it can.
        extra_terms: loss terms of your own, by name.
        on_progress: called with each new row of `metrics.jsonl`.

    Raises:
        InputError: for a bad cell, folder or term, before any long work.
        TrainingError: after many non-finite updates in a row, or on losing another process.
    """

    def report(job: Job, row: Row) -> None:
        if on_progress is not None:
            on_progress(row)

    seeds = {Path(out).expanduser(): seed}
    return _train(cell, seeds, updates, resume, start_from, engine, extra_terms or {}, report)[0]


def train_seeds(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    seeds: Iterable[int],
    *,
    updates: int | None = None,
    resume: bool = False,
    start_from: str | os.PathLike[str] | None = None,
    engine: Engine = "mjx",
    extra_terms: Mapping[str, LossTerm] | None = None,
    on_progress: Callable[[Row], None] | None = None,
) -> dict[int, Controller]:
    """Trains several seeds in one vmapped program, and returns the controller of each.

    Seed N gets the ordinary run folder `out/seed-N`. The other arguments and the errors are those
    of `train`, except that the rows passed to `on_progress` also have a "seed".
    """

    def report(job: Job, row: Row) -> None:
        if on_progress is not None:
            on_progress(row | {"seed": job.plan.seed})

    seeds = list(seeds)
    folders = {seed_folder(out, seed): seed for seed in seeds}
    if not seeds or len(folders) < len(seeds):
        raise InputError(f"Give one or more seeds, all different, not {seeds}.")
    controllers = _train(
        cell, folders, updates, resume, start_from, engine, extra_terms or {}, report
    )
    return dict(zip(seeds, controllers, strict=True))


def seed_folder(out: str | os.PathLike[str], seed: int) -> Path:
    """Where `train_seeds` puts one seed's run."""
    return Path(out).expanduser() / f"seed-{seed}"


def _train(
    cell: Cell | str | os.PathLike[str],
    seeds: Mapping[Path, int | None],
    updates: int | None,
    resume: bool,
    start_from: str | os.PathLike[str] | None,
    engine: Engine,
    extra: Mapping[str, LossTerm],
    on_progress: Callable[[Job, Row], None],
) -> list[Controller]:
    with processes.fail_together():
        cell = feasible_cell(cell)
        cell = with_training(cell, updates=updates)
        start = None
        if start_from is not None:
            start = read_controller(runs.find_run(start_from) / runs.CONTROLLER)
            cell = warm_cell(cell, start)
        numbers = [with_training(cell, seed=seed).training.seed for seed in seeds.values()]
        check_terms(cell, extra)
        task = make_task(cell, engine)
        weights = {name: float(term.weight) for name, term in extra.items()}
    settings = {"seeds": numbers, "engine": task.choice.engine, "resume": resume}
    versions = {"mjx-insert": __version__, "jax": jax.__version__}
    _check_same(cell.model_dump() | {"train": settings, "terms": weights, "version": versions})

    with contextlib.ExitStack() as stack:
        stored: list[str | None] = []  # the settings of each run that has yet to finish
        with processes.fail_together():
            if processes.is_leader():
                cells = stack.enter_context(claim_all(seeds, cell, weights, resume))
                for folder, each in zip(seeds, cells, strict=True):
                    if start is not None:
                        keep_start(folder, start)
                    finished = (folder / runs.CONTROLLER).exists()
                    stored.append(None if finished else _settings(each))
                    if finished:
                        _logger.info("%s has finished its training already.", folder)
        unfinished = {
            folder: _with_settings(cell, text)
            for folder, text in zip(seeds, processes.broadcast(stored), strict=True)
            if text is not None
        }
        if unfinished:
            _learn(unfinished, task, extra, on_progress)
    return _load_everywhere(seeds, task)


def _settings(cell: Cell) -> str:
    return json.dumps([cell.training.model_dump(), cell.loss.model_dump()])


def _with_settings(cell: Cell, text: str) -> Cell:
    training, loss = json.loads(text)
    return cell.model_copy(update={"training": Training(**training), "loss": Loss(**loss)})


def _check_same(tables: dict[str, Any]) -> None:
    """Processes that disagree would average unrelated gradients, or wait for each other forever."""
    text = json.dumps(tables)
    found = differences(json.loads(text), json.loads(processes.broadcast(text)))
    with processes.fail_together():
        if found:
            changes = [f"{key} is {own}, but {first} in process 0" for key, own, first in found]
            raise InputError(
                f"{'; '.join(changes)}. Give every process the same cell and settings."
            )


def _learn(
    cells: Mapping[Path, Cell],
    task: Task,
    extra: Mapping[str, LossTerm],
    on_progress: Callable[[Job, Row], None],
) -> None:
    cell = next(iter(cells.values()))  # they differ only in the seed
    task = dataclasses.replace(task, cell=cell)
    announce(task)
    wiring, optimizer, jobs = make_wiring(cell, task.arm), OPTIMIZERS[cell.training.recipe], []
    with processes.fail_together():
        for folder, each in cells.items():
            network, settings = first_network(folder, each, wiring), each.training
            plan = Plan(settings.seed, settings.updates, settings.learning_rate)
            jobs.append(Job(folder, nnx.state(network, nnx.Param), plan, optimizer))
    objective = make_objective(task, network, loss_terms(cell, extra))
    block = make_block(objective, cell.training.batch, fused=task.fused, optimizer=optimizer)
    results = fit(jobs, block, on_progress)
    with processes.fail_together():
        for folder, params in zip(cells, results, strict=True) if processes.is_leader() else ():
            nnx.update(network, params)
            controller = guarded(cell, task.arm, wiring, network.layers)
            save_controller(controller, folder / runs.CONTROLLER)


def first_network(folder: Path, cell: Cell, wiring: Wiring) -> FlaxController:
    """The network before any update: the run's stored start, or else one drawn from its seed."""
    if processes.is_leader() and (folder / runs.START).exists():
        layers = rewired_layers(read_controller(folder / runs.START), wiring)
        return from_layers(wiring, layers, inputs_read(cell, wiring))

    def draw() -> FlaxController:
        # Updates fold their own number into the seed's key, and never reach this one.
        key = jax.random.fold_in(jax.random.key(cell.training.seed), 2**31)
        return make_network(cell, wiring, nnx.Rngs(key))

    # It runs once, and eagerly each of its operations would be compiled and optimised in turn.
    return jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})()


def announce(task: Task) -> None:
    """Logs which engine will train, and why."""
    count = jax.process_count()
    _logger.info(
        "Engine: %s, on %d x %s%s. %s%s",
        task.choice.engine,
        jax.device_count(),
        jax.devices()[0].device_kind,
        f" in {count} processes" if count > 1 else "",
        task.choice.reason,
        "" if task.fused else " The first compile takes about a minute.",
    )


def _load_everywhere(folders: Iterable[Path], task: Task) -> list[Controller]:
    """The stored controllers, also in the processes that cannot see the folders."""
    with processes.fail_together():
        files = [folder / runs.CONTROLLER for folder in folders if processes.is_leader()]
        stored = list(map(read_controller, files))
    parts = processes.broadcast(
        [[list(map(list, each.layers)), list(each.envelope)] for each in stored]
    )
    return stored or [
        Controller(
            make_wiring(task.cell, task.arm),
            tuple(map(tuple, layers)),
            task.cell.control_step,
            Envelope(*envelope),
        )
        for layers, envelope in parts
    ]
