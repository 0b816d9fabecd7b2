"""Runs the training loop to its end, for one run folder or several, in one process or many."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from mjx_insert.errors import TrainingError
from mjx_insert.optim import processes
from mjx_insert.optim.journal import Journal, Row
from mjx_insert.optim.loop import MUON, Block, Metrics, Optimizer, Plan, TrainState, initial_state
from mjx_insert.storage import runs
from mjx_insert.storage.checkpoints import open_checkpoints

MAX_SKIPPED_IN_A_ROW = 20

Progress = Callable[[Row], None]
"""Is called with each new row of the metrics, and its job's labels."""


class Job[Folder: Path | None](NamedTuple):
    """One run. It starts from its folder's newest checkpoint, or else from `params`."""

    folder: Folder
    """With None, nothing is stored."""
    params: PyTree
    plan: Plan
    optimizer: Optimizer = MUON
    """The one that the block was made with."""
    finish: Callable[[PyTree], Plan | None] | None = None
    """Stores the result, given the trained parameters. Or it returns the plan of another round."""
    labels: Row | None = None
    """Tell this job's rows from those of others, for `on_progress`."""
    enough: Callable[[Metrics], bool] | None = None
    """Whether a block of the first round was so good that the round may end with it."""
    advice: str = (
        "Check any loss term of your own. Otherwise the rollout is diverging: lower "
        "training.learning_rate, or shorten the motion."
    )
    """What to do about non-finite updates."""


def fit(jobs: Sequence[Job], block: Block, on_progress: Progress | None = None) -> list[PyTree]:
    """Trains the jobs side by side, and returns the parameters of each.

    Every process calls it alike. Only process 0 uses the folders, and calls the callbacks.
    """
    with contextlib.ExitStack() as stack:
        journals, starts = _resume(jobs, stack)
        state, unfinished = processes.replicate(_stack(starts)), list(range(len(jobs)))
        plans = [job.plan for job in jobs]
        for index, journal in enumerate(journals):
            if jobs[index].enough and journal.ended and not plans[index].begin:
                plans[index] = plans[index]._replace(updates=int(journal.start.update))
        plans = _from_leader(plans)
        while unfinished:
            jobs = [job._replace(plan=plan) for job, plan in zip(jobs, plans, strict=True)]
            state, jobs = _run_round(jobs, journals, block, state, on_progress)
            plans = [job.plan for job in jobs]
            results = [_pick(jax.device_get(state.params), i, len(jobs)) for i in range(len(jobs))]
            with processes.fail_together():
                for index in unfinished if processes.is_leader() else ():
                    if finish := jobs[index].finish:
                        plans[index] = finish(results[index]) or plans[index]
            plans = _from_leader(plans)
            unfinished = [i for i in unfinished if plans[i].updates > jobs[i].plan.updates]
    return results


def _run_round(
    jobs: Sequence[Job],
    journals: list[Journal],
    block: Block,
    state: TrainState,
    on_progress: Progress | None,
) -> tuple[TrainState, list[Job]]:
    """The state after it, and the jobs. The plan of one that had enough ends where it stopped."""
    updates, jobs = np.ravel(jax.device_get(state.update)).tolist(), list(jobs)

    def fetch(index: int) -> TrainState:
        return _pick(jax.device_get(state), index, len(jobs))

    while active := [i for i, job in enumerate(jobs) if updates[i] < job.plan.updates]:
        with processes.watch_peers():
            state, *rows = block(state, _stack([job.plan for job in jobs]))
            # The weights stay on the devices from one checkpoint to the next.
            latest = jax.device_get((state._replace(params=None, optimizer=None), *rows))
        with processes.fail_together():
            for index in active:
                job, (counts, metrics, applied) = jobs[index], _pick(latest, index, len(jobs))
                updates[index] = int(counts.update)
                if counts.skipped_in_a_row >= min(MAX_SKIPPED_IN_A_ROW, job.plan.updates):
                    raise TrainingError(_explain(job, counts, metrics))
                if job.enough and not job.plan.begin and applied.all() and job.enough(metrics):
                    jobs[index] = job = job._replace(plan=job.plan._replace(updates=updates[index]))
                if journals:
                    whole = functools.partial(fetch, index)
                    row = journals[index].record(job.plan, counts, metrics, applied, whole)
                    if on_progress is not None:
                        on_progress(row | (job.labels or {}))
    return state, jobs


def _from_leader(tree: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return jax.tree.unflatten(structure, processes.broadcast(leaves))


def _resume(
    jobs: Sequence[Job], stack: contextlib.ExitStack
) -> tuple[list[Journal], list[TrainState]]:
    """The journals, which only process 0 has, and its starting states."""
    journals, starts = [], [initial_state(job.params, job.optimizer) for job in jobs]
    with processes.fail_together():
        for index, job in enumerate(jobs if processes.is_leader() else ()):
            manager = job.folder and stack.enter_context(
                open_checkpoints(job.folder / runs.CHECKPOINTS)
            )
            journals.append(Journal(job.folder, manager, job.plan, starts[index]))
            starts[index] = journals[index].start
    return journals, _from_leader(starts)


# A lone job gets no leading axis, which spares it the cost of a `vmap`.
def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees) if trees[1:] else trees[0]


def _pick(stacked: PyTree, index: int, count: int) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], stacked) if count > 1 else stacked


def _explain(job: Job, state: TrainState, metrics: Metrics) -> str:
    broken = [
        jax.tree_util.keystr(path, simple=True, separator=".")
        for path, values in jax.tree.leaves_with_path(metrics.extras)
        if not np.isfinite(values).all()
    ]
    cause = "The loss was finite but not its gradient, as with a square root or a norm at zero."
    if not np.isfinite(metrics.loss).all():
        cause = "The loss was not finite."
    if broken:
        cause = f"These were not finite: {', '.join(broken)}."
    return (
        f"Training stopped at update {state.update} of seed {job.plan.seed}, after "
        f"{state.skipped_in_a_row} non-finite updates in a row. {cause} {job.advice}"
    )
