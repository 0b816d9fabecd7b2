"""What a training keeps in its run folder as it goes: the metrics and the checkpoints."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mjx_insert.optim.loop import Metrics, Plan, TrainState
from mjx_insert.storage import checkpoints, runs

CHECKPOINT_SECONDS = 5.0

Row = dict[str, Any]

_logger = logging.getLogger(__name__)


class Journal:
    """Takes up a run where it stopped. `start` is its newest checkpoint, or else `initial`.

    Without a folder, it only makes the rows.
    """

    def __init__(self, folder: Path | None, manager: Any, plan: Plan, initial: TrainState) -> None:
        self._folder, self._manager = folder, manager
        self.start = checkpoints.restore(manager, initial) if folder else initial
        if update := int(self.start.update):
            _logger.info("Resuming at update %d of %d, in %s.", update, plan.updates, folder)
        # Any later rows are about to be made again.
        rows = runs.truncate_metrics(folder, until=update) if folder else []
        self.ended = bool(rows) and rows[-1]["updates"] == update
        """Whether `start` is the end of a round, which may have come early."""
        self._began = time.monotonic() - (rows[-1]["seconds"] if rows else 0)
        self._saved = -np.inf

    def record(
        self,
        plan: Plan,
        counts: TrainState,
        metrics: Metrics,
        applied: np.ndarray,
        fetch: Callable[[], Any],
    ) -> Row:
        """Logs a block of updates. It calls `fetch` for the whole state if a checkpoint is due."""

        def mean(values: np.ndarray) -> float | None:
            finite = applied.any() and np.isfinite(values[applied]).all()  # JSON has no NaN
            return float(f"{values[applied].mean():.6g}") if finite else None

        means = jax.tree.map(mean, metrics)
        row = {
            "update": int(counts.update),
            "updates": plan.updates,
            "seconds": round(time.monotonic() - self._began, 2),
            "skipped": int(counts.skipped),
            "batch": means.batch,
            "loss": means.loss,
            "gradient_norm": means.gradient_norm,
            **means.extras,
        }
        if self._folder is None:
            return row
        runs.append_metrics(self._folder, row)
        if row["update"] == row["updates"] or time.monotonic() - self._saved > CHECKPOINT_SECONDS:
            checkpoints.save(self._manager, row["update"], fetch())
            self._saved = time.monotonic()
        return row
