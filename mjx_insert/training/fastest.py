"""`fastest`: the shortest horizon at which a cell's tolerances still hold."""

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock
import jax
from flax import nnx

from mjx_insert import runs
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.errors import InputError, RunError
from mjx_insert.evaluation.scoring import evaluate
from mjx_insert.physics.engines import Engine
from mjx_insert.runtime import read_controller, save_controller
from mjx_insert.task.attempt import Task, make_task
from mjx_insert.task.controller import make_network, make_wiring
from mjx_insert.task.losses import loss_terms
from mjx_insert.task.objective import make_objective
from mjx_insert.training.bound import least_time
from mjx_insert.training.envelope import guarded
from mjx_insert.training.fitting import Job, fit
from mjx_insert.training.folder import claim, with_training
from mjx_insert.training.insertion import OPTIMIZERS, announce, first_network
from mjx_insert.training.journal import Row
from mjx_insert.training.loop import BLOCK, Block, Plan, make_block
from mjx_insert.training.search import Search, Try, next_try, read_search
from mjx_insert.training.warm_start import keep_start

# Every try meets the first episodes, and the winner the second too. Both seeds are far from any
# that one gives `evaluate`, whose episodes so stay unseen by the search.
SCREEN = {"episodes": 300, "seed": 2**40}
CONFIRM = {"episodes": 4000, "seed": 2**40 + 1}
# Speed is what runs out, so less of it is kept in hand, and the rest is guarded harder.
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
    on_progress: Callable[[Row], None] | None = None,
) -> Search:
    """Shortens a cell's motion until its tolerances fail in C MuJoCo. It prints nothing.

    `out` becomes the run folder of the shortest try that passed. If none did, it holds no
    controller, and the result's `best` is None. The arguments and errors are those of `train`, with
    `updates` for the first try, and the rows passed to `on_progress` also have "steps".
    """
    if jax.process_count() > 1:
        raise InputError("fastest runs in one process. Call it without jax.distributed.")
    cell = feasible_cell(cell)
    cell, folder = _hurried(with_training(cell, seed=seed, updates=updates)), Path(out).expanduser()
    task = make_task(cell, engine)
    with _hold(folder, resume):
        search = read_search(folder) or Search(
            cell.motion.step_ms, 1000 * least_time(cell, task.arm)
        )
        runs.write_json(folder / runs.SEARCH, search.summary())
        if search.tries and not (folder / runs.TRIES / "cell" / runs.CELL).exists():
            raise RunError(f"{folder} has lost its {runs.TRIES} folder. Search into another --out.")
        # The cell as the search began is kept, and checked, as a run that is never trained.
        with claim(folder / runs.TRIES / "cell", cell, {}, resume=True) as cell:
            task = dataclasses.replace(task, cell=cell)
        block = functools.cache(lambda: _compile(task))
        while (further := _advance(folder, task, block, search, on_progress)) is not None:
            search = further
            runs.write_json(folder / runs.SEARCH, search.summary())
        if search.best and not (folder / runs.CONTROLLER).exists():
            _adopt(folder / runs.TRIES / search.best.name, folder)
    return search


def _hurried(cell: Cell) -> Cell:
    if "speed_share" not in cell.training.model_fields_set:
        cell = with_training(cell, speed_share=SPEED_SHARE)
    weights = {"joint_speed": SPEED_WEIGHT} | cell.loss.model_dump(exclude_unset=True)
    return cell.model_copy(update={"loss": type(cell.loss)(**weights)})


@contextlib.contextmanager
def _hold(folder: Path, resume: bool) -> Iterator[None]:
    lock, record = folder / ".lock", folder / runs.SEARCH
    if record.exists() and not resume:
        raise RunError(
            f"{folder} already holds a search. Add --resume to continue it, or change --out."
        )
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not record.exists() and set(folder.iterdir()) - {lock, runs.draft_of(record)}:
                raise RunError(f"{folder} is not a search. Give --out a new or empty folder.")
            stack.enter_context(filelock.FileLock(lock, blocking=False))
        except filelock.Timeout:
            raise RunError(f"Another search is writing to {folder}. Wait for it.") from None
        except OSError as error:
            raise RunError(
                f"Cannot write to {folder}: {error.strerror}. Choose another --out."
            ) from None
        yield


def _compile(task: Task) -> Block:
    announce(task)
    cell = task.cell
    network = make_network(cell, make_wiring(cell, task.arm), nnx.Rngs(0))
    objective = make_objective(task, network, loss_terms(cell, {}))
    optimizer = OPTIMIZERS[cell.training.recipe]
    return make_block(objective, cell.training.batch, BLOCK, task.fused, optimizer)


def _advance(
    folder: Path,
    task: Task,
    block: Callable[[], Block],
    search: Search,
    on_progress: Callable[[Row], None] | None,
) -> Search | None:
    """Makes one more try, or confirms the best. None when nothing is left to do."""
    cell, best, tries = task.cell, search.best, folder / runs.TRIES
    fewest = max(2, cell.imperfections.delay_steps + 1)
    if wanted := next_try(search, cell.motion.steps, cell.training.updates, fewest):
        new, others = Try(*wanted, 0, 0.0, 0.0, []), search.tries
        motion = cell.motion.model_copy(update={"steps": new.steps})
        shorter = with_training(cell.model_copy(update={"motion": motion}), updates=new.updates)
        start = tries / best.name if best else None
        _train(tries / new.name, task, shorter, block(), start, on_progress)
        return dataclasses.replace(search, tries=(*others, _score(tries, new, search, **SCREEN)))
    if best and best.episodes < CONFIRM["episodes"]:
        again = _score(tries, best, search, **CONFIRM)
        return dataclasses.replace(
            search, tries=tuple(again if each is best else each for each in search.tries)
        )
    return None


def _train(
    folder: Path,
    task: Task,
    cell: Cell,
    block: Block,
    start: Path | None,
    on_progress: Callable[[Row], None] | None,
) -> None:
    def report(job: Job, row: Row) -> None:
        if on_progress is not None:
            on_progress(row | {"steps": cell.motion.steps})

    with claim(folder, cell, {}, resume=True):
        if (folder / runs.CONTROLLER).exists():
            return
        if start is not None:
            keep_start(folder, read_controller(start / runs.CONTROLLER))
        wiring, settings = make_wiring(cell, task.arm), cell.training
        network = first_network(folder, cell, wiring)
        conditions = (cell.motion.steps, wiring._replace(chain=None))  # type: ignore[arg-type]
        plan = Plan(settings.seed, settings.updates, settings.learning_rate, conditions)
        job = Job(folder, nnx.state(network, nnx.Param), plan, OPTIMIZERS[settings.recipe])
        (params,) = fit([job], block, report)
        nnx.update(network, params)
        save_controller(guarded(cell, task.arm, wiring, network.layers), folder / runs.CONTROLLER)


def _score(tries: Path, trained: Try, search: Search, episodes: int, seed: int) -> Try:
    score = evaluate(tries / trained.name, episodes=episodes, seed=seed)
    runs.write_json(tries / trained.name / runs.EVALUATION, score.summary())
    errors = score.figures.error_mm
    _logger.info(
        "%d steps (%g ms), on %d episodes: %s",
        *(trained.steps, trained.steps * search.step_ms, episodes),
        "; ".join(score.failures) or f"passed, with {errors.mean():.3f} mm of error",
    )
    mean, worst = float(errors.mean()), float(errors.max())
    return Try(trained.steps, trained.updates, episodes, mean, worst, score.failures)


def _adopt(winner: Path, folder: Path) -> None:
    """The controller goes last, since it is what marks a run as finished."""
    skipped = shutil.ignore_patterns(".lock", runs.CONTROLLER)
    shutil.copytree(winner, folder, ignore=skipped, dirs_exist_ok=True)
    runs.write_atomically(folder / runs.CONTROLLER, (winner / runs.CONTROLLER).read_bytes())
