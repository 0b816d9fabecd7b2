"""Running blocks of updates to the end, with metrics and checkpoints, in one process or many.

`fit` trains jobs side by side. `run_training` adds what a whole command needs around `fit`: the
check that all processes agree, the locks on its folders, and the results in every process.
"""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import PyTree

from mjx_insert import __version__
from mjx_insert.errors import InputError, TrainingError
from mjx_insert.optim import distributed
from mjx_insert.optim.loop import (
    MUON,
    Block,
    BlockResult,
    Optimizer,
    Plan,
    TrainState,
    UpdateMetrics,
    initial_state,
)
from mjx_insert.storage import checkpoints, runs
from mjx_insert.storage.folders import changes
from mjx_insert.storage.sources import JsonObject

MAX_SKIPPED_IN_A_ROW = 20
"""Number of consecutive non-finite updates at which a training stops."""
CHECKPOINT_SECONDS = 5.0
"""Shortest time between two checkpoints within a round, in seconds."""

ProgressCallback = Callable[[JsonObject], None]
"""A function that is called with each new row of the metrics, and its job's labels."""

_logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """One run to train. It starts from its folder's newest checkpoint, or else from `params`."""

    folder: Path | None
    """Folder for the metrics and the checkpoints, or None to store nothing."""
    params: PyTree
    plan: Plan
    optimizer: Optimizer = MUON
    """The optimiser that the block was made with."""
    finish: Callable[[PyTree], Plan | None] | None = None
    """A callback for the parameters at the end of a round.

    It returns the plan of another round, or else stores the parameters and returns None.
    """
    labels: Mapping[str, object] | None = None
    """Keys to add to this job's rows, by which `on_progress` tells them from those of others."""
    stop_early: Callable[[UpdateMetrics], bool] | None = None
    """A predicate on a block's metrics. If it is true, the first round ends after that block."""
    advice: str = (
        "Check any loss term of your own. Otherwise the rollout is diverging: lower "
        "training.learning_rate, or shorten the motion."
    )
    """What the message tells the user to do about non-finite updates."""


class Training[Pending, Result](Protocol):
    """A checked request to train, as `run_training` needs it. Only process 0 touches its folders.

    `Pending` and `Result` pass between processes, so they must be made of dicts, lists, scalars,
    bytes and NumPy arrays.
    """

    @property
    def inputs(self) -> str:
        """Name, for messages, of the inputs that all processes must share, such as "arguments"."""

    def settings(self) -> Mapping[str, object]:
        """Return the settings that must be the same in every process, as JSON values."""

    def lock_folders(self, stack: contextlib.ExitStack) -> Pending:
        """Lock the folders until the stack closes, and return the work left (falsy if none)."""

    def make_jobs(self, pending: Pending) -> tuple[list[Job], Block]:
        """Return the jobs for what is left to train, and their block. Every process calls it."""

    def read_result(self) -> Result:
        """Return the result of the finished training."""


def run_training[Pending, Result](
    training: Training[Pending, Result], on_progress: ProgressCallback | None = None
) -> Result:
    """Train to the end, and return the result in every process. If one process fails, all do."""
    versions = {"package": __version__, "jax": jax.__version__}
    _check_processes_agree({**training.settings(), "version": versions}, training.inputs)
    with contextlib.ExitStack() as stack:
        pending = distributed.on_leader(lambda: training.lock_folders(stack))
        if pending:
            with distributed.fail_together():
                jobs, block = training.make_jobs(pending)
            fit(jobs, block, on_progress)
        return distributed.on_leader(training.read_result)


def fit(
    jobs: Sequence[Job], block: Block, on_progress: ProgressCallback | None = None
) -> list[PyTree]:
    """Train the jobs side by side through all their rounds, and return the parameters of each.

    Every process must make the same call. Only process 0 uses the folders, and calls `on_progress`
    and `Job.finish`.

    Raises:
        TrainingError: After `MAX_SKIPPED_IN_A_ROW` non-finite updates, or on losing a process.
    """
    with contextlib.ExitStack() as stack:
        loggers, state, plans = _resume(jobs, stack)
        unfinished = list(range(len(jobs)))
        while unfinished:
            state, ended = _run_round(jobs, plans, loggers, block, state, on_progress)
            stacked = jax.device_get(state.params)
            params = [_unstack(stacked, index, len(jobs)) for index in range(len(jobs))]
            plans = list(ended)
            with distributed.fail_together():
                for index in unfinished:
                    finish = jobs[index].finish
                    if finish and distributed.is_leader():
                        plans[index] = finish(params[index]) or ended[index]
            plans = distributed.broadcast_tree(plans)
            unfinished = [i for i in unfinished if plans[i].updates > ended[i].updates]
    return params


class RunLogger:
    """The writer of one run's metrics and checkpoints. Without a folder, it only makes the rows."""

    def __init__(self, folder: Path | None, stack: contextlib.ExitStack) -> None:
        """Open the folder's checkpoints until the stack closes."""
        self._folder = folder
        if folder is not None:
            manager = checkpoints.open_checkpoints(folder / runs.CHECKPOINTS)
            self._manager = stack.enter_context(manager)
        self._start_time = time.monotonic()
        self._checkpoint_time = -np.inf

    def resume(self, initial: TrainState, plan: Plan) -> tuple[TrainState, bool]:
        """Return the newest checkpoint or else `initial`, and whether that state ends a round."""
        if self._folder is None:
            return initial, False
        state = checkpoints.restore(self._manager, initial)
        update = int(state.update)
        if update:
            _logger.info("Resuming at update %d of %d, in %s.", update, plan.updates, self._folder)
        rows = runs.truncate_metrics(self._folder, until=update)  # later rows will be logged again
        if not rows:
            return state, False
        self._start_time = time.monotonic() - rows[-1]["seconds"]
        return state, rows[-1]["updates"] == update

    def log(
        self, plan: Plan, result: BlockResult, fetch_state: Callable[[], TrainState]
    ) -> JsonObject:
        """Log a block, and return its row. Call `fetch_state` only if a checkpoint is due."""

        def mean(values: np.ndarray) -> float | None:
            applied = values[result.applied]
            if not applied.size or not np.isfinite(applied).all():
                return None  # JSON has no NaN
            return float(f"{applied.mean():.6g}")

        means = jax.tree.map(mean, result.metrics)
        update = int(result.state.update)
        row = {
            "update": update,
            "updates": plan.updates,
            "seconds": round(time.monotonic() - self._start_time, 2),
            "skipped": int(result.state.skipped),
            "batch": means.batch,
            "loss": means.loss,
            "gradient_norm": means.gradient_norm,
            **means.extras,
        }
        if self._folder is None:
            return row
        runs.append_metrics(self._folder, row)
        if update == plan.updates or time.monotonic() - self._checkpoint_time > CHECKPOINT_SECONDS:
            checkpoints.save(self._manager, update, fetch_state())
            self._checkpoint_time = time.monotonic()
        return row


def _resume(
    jobs: Sequence[Job], stack: contextlib.ExitStack
) -> tuple[list[RunLogger], TrainState, list[Plan]]:
    """Return the loggers, which only process 0 has, the jobs' stacked state, and their plans."""
    loggers = []
    states = [initial_state(job.params, job.optimizer) for job in jobs]
    plans = [job.plan for job in jobs]
    with distributed.fail_together():
        if distributed.is_leader():
            loggers = [RunLogger(job.folder, stack) for job in jobs]
        for index, logger in enumerate(loggers):
            states[index], round_ended = logger.resume(states[index], plans[index])
            if round_ended and jobs[index].stop_early and not plans[index].round_start:
                plans[index] = plans[index]._replace(updates=int(states[index].update))
    state = distributed.replicate(_stack(distributed.broadcast_tree(states)))
    return loggers, state, distributed.broadcast_tree(plans)


def _run_round(
    jobs: Sequence[Job],
    plans: Sequence[Plan],
    loggers: Sequence[RunLogger],
    block: Block,
    state: TrainState,
    on_progress: ProgressCallback | None,
) -> tuple[TrainState, list[Plan]]:
    """Return the state after a round, and the plans, cut short for the jobs that stopped early."""
    plans = list(plans)
    updates = np.ravel(jax.device_get(state.update)).tolist()

    def fetch_state(index: int) -> TrainState:
        return _unstack(jax.device_get(state), index, len(jobs))

    while active := [index for index, plan in enumerate(plans) if updates[index] < plan.updates]:
        with distributed.watch_peers():
            state, metrics, applied = block(state, _stack(plans))
            # The weights stay on the devices from one checkpoint to the next.
            counters = state._replace(params=None, optimizer=None)
            results = jax.device_get(BlockResult(counters, metrics, applied))
        with distributed.fail_together():
            for index in active:
                job = jobs[index]
                result = _unstack(results, index, len(jobs))
                updates[index] = int(result.state.update)
                _check_not_diverged(result, plans[index], job.advice)
                if _stops_early(job, plans[index], result):
                    plans[index] = plans[index]._replace(updates=updates[index])
                if loggers:
                    fetch = functools.partial(fetch_state, index)
                    row = loggers[index].log(plans[index], result, fetch)
                    if on_progress is not None:
                        on_progress(row | dict(job.labels or {}))
    return state, plans


def _stops_early(job: Job, plan: Plan, result: BlockResult) -> bool:
    if job.stop_early is None or plan.round_start or not result.applied.all():
        return False
    return job.stop_early(result.metrics)


def _check_not_diverged(result: BlockResult, plan: Plan, advice: str) -> None:
    """Raise `TrainingError`, with the likely cause, after too many non-finite updates in a row."""
    state = result.state
    if state.skipped_in_a_row < min(MAX_SKIPPED_IN_A_ROW, plan.updates):
        return
    non_finite = [
        jax.tree_util.keystr(path, simple=True, separator=".")
        for path, values in jax.tree.leaves_with_path(result.metrics.extras)
        if not np.isfinite(values).all()
    ]
    if non_finite:
        cause = f"These were not finite: {', '.join(non_finite)}."
    elif not np.isfinite(result.metrics.loss).all():
        cause = "The loss was not finite."
    else:
        cause = "The loss was finite but not its gradient, as with a square root or a norm at zero."
    raise TrainingError(
        f"Training stopped at update {state.update} of seed {plan.seed}, after "
        f"{state.skipped_in_a_row} non-finite updates in a row. {cause} {advice}"
    )


def _check_processes_agree(settings: Mapping[str, object], inputs: str) -> None:
    """Raise `InputError` in every process if any has other settings than process 0.

    Processes that disagree would average unrelated gradients, or wait for each other for ever.
    """
    leaders = json.loads(distributed.broadcast(json.dumps(settings)))
    with distributed.fail_together():
        differences = changes(settings, leaders, "{} is {}, but {} in process 0")
        if differences:
            raise InputError(f"{'; '.join(differences)}. Give every process the same {inputs}.")


def _stack[Tree](trees: Sequence[Tree]) -> Tree:
    """Stack the jobs' pytrees. A single job gets no leading axis, so it needs no `vmap`."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _unstack[Tree](stacked: Tree, index: int, count: int) -> Tree:
    """Return one job's pytree from the `_stack` of `count` jobs."""
    if count == 1:
        return stacked
    return jax.tree.map(lambda leaf: leaf[index], stacked)
