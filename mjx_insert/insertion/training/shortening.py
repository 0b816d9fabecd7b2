"""Training one cell at ever shorter horizons, for `fastest`."""

import dataclasses
import functools
import math
from pathlib import Path

from mjx_insert.cell.reading import with_training
from mjx_insert.cell.strokes import time_for
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.loading import read_controller
from mjx_insert.insertion.task.attempt import can_idle
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.insertion.task.task import InsertionTask
from mjx_insert.insertion.training.folder import claim_run, is_trained
from mjx_insert.insertion.training.jobs import finish_round, make_job, task_block, task_objective
from mjx_insert.insertion.training.search import Try
from mjx_insert.insertion.training.warm_start import WARM_RATE, keep_start
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import Block, Plan
from mjx_insert.storage import runs


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Trains shorter versions of one task."""

    task: InsertionTask
    on_progress: ProgressCallback | None

    @functools.cached_property
    def block(self) -> Block:
        """For every try, where a shorter episode can idle through the longest one's first steps."""
        return task_block(self.task, task_objective(self.task, {}))

    @functools.cached_property
    def floors(self) -> tuple[int, int]:
        """The fewest steps of the insertion and of the return that are worth a try."""
        workcell = self.task.workcell
        if not workcell.cycle:
            return max(2, math.floor(workcell.delay[1] / workcell.control_step + 1e-9) + 1), 0
        own = workcell.steps, workcell.cycle.return_steps
        least = (
            min(time_for(workcell, 1, bool(i)) / workcell.control_step, own[i]) for i in (0, 1)
        )
        return math.ceil(next(least)), math.ceil(next(least))

    def split(self, moving_steps: int) -> tuple[int, int]:
        """The insertion and the return each keep the same share of their steps above the floor."""
        workcell, (low, low_return) = self.task.workcell, self.floors
        spare = workcell.steps + workcell.cycle_steps - workcell.held_steps - low - low_return
        share = (moving_steps - low - low_return) / max(spare, 1)
        steps = low + round(share * (workcell.steps - low)) if workcell.cycle else moving_steps
        return steps, moving_steps - steps

    def train(self, folder: Path, wanted: Try, start: Path | None) -> None:
        """Makes the run of one try, from the controller of another."""
        own = self.task.workcell.cell
        tables = {"motion": own.motion.model_copy(update={"steps": wanted.steps})}
        if own.cycle:
            back = {"return_ms": round(wanted.return_steps * own.motion.step_ms, 6)}
            tables["cycle"] = own.cycle.model_copy(update=back)  # type: ignore[assignment]
        # At the first try's rate, a trained loop around a long delay goes unstable.
        gentle = start and not can_idle(self.task.workcell)
        rate = min(WARM_RATE, own.training.learning_rate) if gentle else None
        cell = with_training(
            own.model_copy(update=tables), updates=wanted.updates, learning_rate=rate
        )
        workcell = make_workcell(cell)
        with claim_run(folder, workcell, {}, resume=True):
            if is_trained(folder):
                return
            if start is not None:
                keep_start(folder, read_controller(start / runs.CONTROLLER))
            job = make_job(folder, workcell)
            job = job._replace(labels={"steps": workcell.cycle_steps})
            fit(*self._compiled(job, workcell), self.on_progress)

    def _compiled(self, job: Job, workcell: Workcell) -> tuple[list[Job], Block]:
        if not can_idle(workcell):
            task = dataclasses.replace(self.task, workcell=workcell)
            return [job], task_block(task, task_objective(task, {}))
        shorter = make_config(workcell)._replace(chain=None)  # type: ignore[arg-type]

        def idling(plan: Plan) -> Plan:
            return plan._replace(conditions=(*plan.conditions, workcell.steps, shorter))

        def finish(params: object) -> Plan | None:
            return (plan := finish_round(job.folder, workcell, params)) and idling(plan)

        return [job._replace(plan=idling(job.plan), finish=finish)], self.block
