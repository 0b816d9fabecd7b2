"""`fastest`: the shortest horizon at which a cell's tolerances still hold."""

import dataclasses
import logging
import os
from pathlib import Path

import jax

from mjx_insert.cell.attainability import check_attainable
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import LossTable
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.errors import InputError, RunError
from mjx_insert.insertion.evaluation.pace import supply_of
from mjx_insert.insertion.evaluation.scoring import evaluate
from mjx_insert.insertion.task.task import make_task
from mjx_insert.insertion.training.bound import least_time
from mjx_insert.insertion.training.folder import claim_run, is_trained
from mjx_insert.insertion.training.jobs import check_memory
from mjx_insert.insertion.training.search import Search, Try, next_try, read_search
from mjx_insert.insertion.training.shortening import Trainer
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import runs, versions
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import LOCK, lock_output

# Every try is scored on the first episodes, and the winner also on the second. Both seeds are far
# from any that a user gives `evaluate`, so the search never sees those episodes.
SCREEN = {"episodes": 300, "seed": 2**40}
CONFIRM = {"episodes": 4000, "seed": 2**40 + 1}
# Speed limits the cycle, so the search allows more of it and penalises the excess harder.
SPEED_SHARE, SPEED_WEIGHTS = 0.97, {"joint_speed": 0.5, "tool_speed": 0.05}

_logger = logging.getLogger(__name__)


def fastest(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    engine: Engine = "mjx",
    on_progress: ProgressCallback | None = None,
) -> Search:
    """Shortens a cell's motion until its tolerances fail in C MuJoCo. It prints nothing.

    In a cycle, the insertion and the return shrink together.

    `out` becomes the run folder of the shortest try that passed. If none did, it holds no
    controller, and the result's `best` is None. The arguments and errors are those of `train`, with
    `updates` for the first try, and the rows passed to `on_progress` also have "steps".
    """
    if jax.process_count() > 1:
        raise InputError("fastest runs in one process. Call it without jax.distributed.")
    cell = _with_search_defaults(load_workcell(cell, seed=seed, updates=updates).cell)
    folder = Path(out).expanduser()
    task = make_task(make_workcell(cell), engine)
    check_memory(task)
    if not (resume and versions.SEARCH.exists(folder)):
        check_attainable(task.workcell)
    release_steps = task.workcell.held_steps - task.workcell.steps
    supply = supply_of(task.workcell)
    blank = Search(cell.motion.step_ms, 1000 * least_time(task.workcell), (), release_steps, supply)
    with lock_output(folder, blank.record(), resume):
        search = read_search(folder)
        if search.tries and not (folder / runs.TRIES / "cell" / runs.CELL).exists():
            raise RunError(f"{folder} has lost its {runs.TRIES} folder. Search into another --out.")
        # The cell as the search began is kept, and checked, as a run that is never trained.
        with claim_run(folder / runs.TRIES / "cell", task.workcell, {}, resume=True) as begun:
            task = task if begun is task.workcell else make_task(begun, engine)
        trainer = Trainer(task, on_progress)
        while (further := _advance(folder / runs.TRIES, trainer, search)) is not None:
            search = further
            search.record().write(folder)
        if search.best and not is_trained(folder):
            _adopt(folder / runs.TRIES / search.best.name, folder)
    return search


def _with_search_defaults(cell: Cell) -> Cell:
    if "speed_share" not in cell.training.model_fields_set:
        cell = with_training(cell, speed_share=SPEED_SHARE)
    weights = SPEED_WEIGHTS | cell.loss.given()
    if not cell.robot.tool_speed_limit_mm_s and "tool_speed" not in cell.loss.model_fields_set:
        del weights["tool_speed"]  # which such a cell does not use
    return cell.model_copy(update={"loss": LossTable(**weights)})


def _advance(tries: Path, trainer: Trainer, search: Search) -> Search | None:
    """Makes one more try, or confirms the best. None when nothing is left to do."""
    best, workcell = search.best, trainer.task.workcell
    own = workcell.cycle_steps - search.release_steps, workcell.training.updates
    if wanted := next_try(search, *own, sum(trainer.floors)):
        steps, return_steps = trainer.split(wanted[0])
        new = Try(steps, wanted[1], 0, 0.0, 0.0, [], return_steps)
        trainer.train(tries / new.name, new, tries / best.name if best else None)
        scored = _score(tries, new, search, **SCREEN)
        return dataclasses.replace(search, tries=(*search.tries, scored))
    if best and best.episodes < CONFIRM["episodes"]:
        again = _score(tries, best, search, **CONFIRM)
        updated = tuple(again if each is best else each for each in search.tries)
        return dataclasses.replace(search, tries=updated)
    return None


def _score(tries: Path, trained: Try, search: Search, episodes: int, seed: int) -> Try:
    score = evaluate(tries / trained.name, episodes=episodes, seed=seed)
    errors = score.figures.error_mm
    outcome = "; ".join(score.failures) or f"passed, with {errors.mean():.3f} mm of error"
    steps, cycle_ms = trained.moving_steps + search.release_steps, search.cycle_ms(trained)
    _logger.info("%d steps (%g ms), on %d episodes: %s", steps, cycle_ms, episodes, outcome)
    mean, worst = float(errors.mean()), float(errors.max())
    return Try(
        trained.steps, trained.updates, episodes, mean, worst, score.failures, trained.return_steps
    )


def _adopt(winner: Path, folder: Path) -> None:
    """The controller goes last, since it is what marks a run as finished."""
    files = (file for file in winner.rglob("*") if file.is_file() and file.name != LOCK)
    ordered = sorted(files, key=lambda file: file.name == runs.CONTROLLER)
    write_files({folder / file.relative_to(winner): file.read_bytes() for file in ordered})
