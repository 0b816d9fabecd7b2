"""`fastest`: the shortest horizon at which a cell's tolerances still hold."""

import dataclasses
import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path

import jax

from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import LossTable
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.control.loading import read_controller
from mjx_insert.errors import InputError, RunError
from mjx_insert.evaluation.scoring import evaluate
from mjx_insert.insertion.bound import least_time
from mjx_insert.insertion.folder import claim_run, is_trained
from mjx_insert.insertion.jobs import check_memory, make_job, task_block, task_objective
from mjx_insert.insertion.scaling import make_config
from mjx_insert.insertion.search import Search, Try, next_try, read_search
from mjx_insert.insertion.task import make_task
from mjx_insert.insertion.warm_start import keep_start
from mjx_insert.optim.fitting import Progress, fit
from mjx_insert.optim.loop import Block
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import formats, runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import LOCK, claim

# Every try is scored on the first episodes, and the winner also on the second. Both seeds are far
# from any that a user gives `evaluate`, so the search never sees those episodes.
SCREEN = {"episodes": 300, "seed": 2**40}
CONFIRM = {"episodes": 4000, "seed": 2**40 + 1}
# Joint speed limits the cycle, so the search allows more of it and penalises the excess harder.
SPEED_SHARE, SPEED_WEIGHT = 0.97, 0.5

_logger = logging.getLogger(__name__)


def fastest(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    engine: Engine = "mjx",
    on_progress: Progress | None = None,
) -> Search:
    """Shortens a cell's motion until its tolerances fail in C MuJoCo. It prints nothing.

    `out` becomes the run folder of the shortest try that passed. If none did, it holds no
    controller, and the result's `best` is None. The arguments and errors are those of `train`, with
    `updates` for the first try, and the rows passed to `on_progress` also have "steps".
    """
    if jax.process_count() > 1:
        raise InputError("fastest runs in one process. Call it without jax.distributed.")
    cell = _with_search_defaults(with_training(feasible_cell(cell), seed=seed, updates=updates))
    folder = Path(out).expanduser()
    task = make_task(make_workcell(cell), engine)
    check_memory(task)
    blank = Search(cell.motion.step_ms, 1000 * least_time(task.workcell))
    with claim(folder, formats.SEARCH, resume, {}, blank.summary()):
        search = read_search(folder)
        if search.tries and not (folder / runs.TRIES / "cell" / runs.CELL).exists():
            raise RunError(f"{folder} has lost its {runs.TRIES} folder. Search into another --out.")
        # The cell as the search began is kept, and checked, as a run that is never trained.
        with claim_run(folder / runs.TRIES / "cell", cell, {}, resume=True) as cell:
            task = make_task(make_workcell(cell), engine)
        block = functools.cache(lambda: task_block(task, task_objective(task, {})))
        while (further := _advance(folder, cell, block, search, on_progress)) is not None:
            search = further
            formats.SEARCH.write(folder, search.summary())
        if search.best and not is_trained(folder):
            _adopt(folder / runs.TRIES / search.best.name, folder)
    return search


def _with_search_defaults(cell: Cell) -> Cell:
    if "speed_share" not in cell.training.model_fields_set:
        cell = with_training(cell, speed_share=SPEED_SHARE)
    weights = {"joint_speed": SPEED_WEIGHT} | cell.loss.model_dump(exclude_unset=True)
    return cell.model_copy(update={"loss": LossTable(**weights)})


def _advance(
    folder: Path, cell: Cell, block: Callable[[], Block], search: Search, show: Progress | None
) -> Search | None:
    """Makes one more try, or confirms the best. None when nothing is left to do."""
    best, tries = search.best, folder / runs.TRIES
    fewest = max(2, cell.imperfections.delay_steps + 1)
    if wanted := next_try(search, cell.motion.steps, cell.training.updates, fewest):
        new, others = Try(*wanted, 0, 0.0, 0.0, []), search.tries
        motion = cell.motion.model_copy(update={"steps": new.steps})
        shorter = with_training(cell.model_copy(update={"motion": motion}), updates=new.updates)
        start = tries / best.name if best else None
        _train(tries / new.name, shorter, block(), start, show)
        return dataclasses.replace(search, tries=(*others, _score(tries, new, search, **SCREEN)))
    if best and best.episodes < CONFIRM["episodes"]:
        again = _score(tries, best, search, **CONFIRM)
        updated = tuple(again if each is best else each for each in search.tries)
        return dataclasses.replace(search, tries=updated)
    return None


def _train(
    folder: Path, cell: Cell, block: Block, start: Path | None, on_progress: Progress | None
) -> None:
    with claim_run(folder, cell, {}, resume=True):
        if is_trained(folder):
            return
        if start is not None:
            keep_start(folder, read_controller(start / runs.CONTROLLER))
        job = make_job(folder, workcell := make_workcell(cell))
        conditions = None, workcell.steps, make_config(workcell)._replace(chain=None)  # type: ignore[arg-type]
        plan = job.plan._replace(conditions=conditions)
        fit([job._replace(plan=plan, labels={"steps": workcell.steps})], block, on_progress)


def _score(tries: Path, trained: Try, search: Search, episodes: int, seed: int) -> Try:
    score = evaluate(tries / trained.name, episodes=episodes, seed=seed)
    formats.EVALUATION.write(tries / trained.name, score.summary())
    errors = score.figures.error_mm
    outcome = "; ".join(score.failures) or f"passed, with {errors.mean():.3f} mm of error"
    cycle_ms = trained.steps * search.step_ms
    _logger.info("%d steps (%g ms), on %d episodes: %s", trained.steps, cycle_ms, episodes, outcome)
    mean, worst = float(errors.mean()), float(errors.max())
    return Try(trained.steps, trained.updates, episodes, mean, worst, score.failures)


def _adopt(winner: Path, folder: Path) -> None:
    """The controller goes last, since it is what marks a run as finished."""
    files = (file for file in winner.rglob("*") if file.is_file() and file.name != LOCK)
    ordered = sorted(files, key=lambda file: file.name == runs.CONTROLLER)
    write_files({folder / file.relative_to(winner): file.read_bytes() for file in ordered})
