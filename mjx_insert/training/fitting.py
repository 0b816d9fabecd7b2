"""Runs the training loop to its end, with a log and checkpoints in a run folder."""

import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from mjx_insert import runs
from mjx_insert.errors import TrainingError
from mjx_insert.training import checkpoints
from mjx_insert.training.loop import Log, Objective, Plan, TrainState, initial_state, make_block

BLOCK = 10  # updates in one compiled call, and in one row of the metrics
CHECKPOINT_SECONDS = 5.0
MAX_SKIPPED_IN_A_ROW = 20

Row = dict[str, Any]

_logger = logging.getLogger(__name__)


def fit(
    folder: Path,
    objective: Objective,
    params: PyTree,
    plan: Plan,
    batch: int,
    on_progress: Callable[[Row], None] | None = None,
) -> PyTree:
    """Trains from the folder's newest checkpoint, or else from `params`, and returns the result."""
    block = make_block(objective, batch, BLOCK)
    with checkpoints.open_checkpoints(folder / runs.CHECKPOINTS) as manager:
        state = checkpoints.restore(manager, initial_state(params))
        if state.update:
            _logger.info("Resuming at update %d of %d.", state.update, plan.updates)
        # Rows past the checkpoint are about to be made again.
        rows = runs.read_metrics(folder, until=int(state.update))
        runs.write_atomically(folder / runs.METRICS, "".join(map(_line, rows)))
        began, saved = time.monotonic() - (rows[-1]["seconds"] if rows else 0), -np.inf
        while state.update < plan.updates:
            state, log, applied = jax.device_get(block(state, plan))
            if state.skipped_in_a_row >= min(MAX_SKIPPED_IN_A_ROW, plan.updates):
                raise TrainingError(_explain(state, log))
            row = _summarise(state, log, applied, plan, time.monotonic() - began)
            with (folder / runs.METRICS).open("a", encoding="utf-8") as metrics:
                metrics.write(_line(row))
            if state.update == plan.updates or time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoints.save(manager, int(state.update), state)
                saved = time.monotonic()
            if on_progress is not None:
                on_progress(row)
    return state.params


def _summarise(state: TrainState, log: Log, applied: Any, plan: Plan, seconds: float) -> Row:
    def mean(values: np.ndarray) -> float | None:
        return float(f"{values[applied].mean():.6g}") if applied.any() else None

    means = jax.tree.map(mean, log)
    return {
        "update": int(state.update),
        "updates": plan.updates,
        "seconds": round(seconds, 2),
        "skipped": int(state.skipped),
        "loss": means.loss,
        "gradient_norm": means.gradient_norm,
        **means.extras,
    }


def _line(row: Row) -> str:
    return json.dumps(row) + "\n"


def _explain(state: TrainState, log: Log) -> str:
    broken = [
        jax.tree_util.keystr(path, simple=True, separator=".")
        for path, values in jax.tree.leaves_with_path(log.extras)
        if not np.isfinite(values).all()
    ]
    cause = (
        f"These were not finite: {', '.join(broken)}."
        if broken
        else "The loss was finite but not its gradient, as with a square root or a norm at zero."
    )
    return (
        f"Training stopped at update {state.update}, after {state.skipped_in_a_row} non-finite "
        f"updates in a row. {cause} Check any loss term of your own. Otherwise the rollout is "
        "diverging: lower training.learning_rate, or shorten the motion."
    )
