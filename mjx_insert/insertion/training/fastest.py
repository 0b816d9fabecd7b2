"""`fastest`: the search for the shortest motion that still meets a cell's tolerances.

A try is one training at one horizon, which is a number of control steps. Each try is an ordinary
run folder under `tries`, and is warm-started from the best controller so far.
`search.next_try` picks the horizons, between the cell's own and `cycle_time_bound`.
"""

import dataclasses
import functools
import logging
import math
import os
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import scipy.optimize
from jaxtyping import Float, PyTree

from mjx_insert.cell.checks.budgets import check_budgets
from mjx_insert.cell.checks.time_optimal import minimum_time
from mjx_insert.cell.episodes import Episode, goal_poses, slot_poses, zone_extremes
from mjx_insert.cell.file.reading import read_cell, with_training
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.settings import LossTable
from mjx_insert.cell.loading import load_workcell, naming_cell
from mjx_insert.cell.workcell import Workcell, make_workcell, reuse_workcell
from mjx_insert.controller.loading import read_controller
from mjx_insert.errors import CellError, InputError, RunError
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.evaluation.throughput import supply_of
from mjx_insert.insertion.evaluation.verdicts import evaluate
from mjx_insert.insertion.task.attempt import can_idle
from mjx_insert.insertion.task.dynamics import InsertionTask, make_task
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.run_folder import (
    WARM_START_RATE,
    is_trained,
    lock_run,
    store_warm_start,
)
from mjx_insert.insertion.training.search import (
    HorizonSearch,
    Try,
    TrySettings,
    next_try,
    read_search,
)
from mjx_insert.insertion.training.train import (
    check_memory,
    finish_round,
    make_job,
    task_block,
    task_objective,
)
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import Block, Plan
from mjx_insert.physics.engines import Engine
from mjx_insert.robot.arm import Arm
from mjx_insert.storage import runs, versions
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import LOCK, lock_output

# Both seeds are far from any that a user gives `evaluate`, so the search never sees those episodes.
SCREEN = {"episodes": 300, "seed": 2**40}
"""Arguments of `evaluate` with which every try is scored."""
CONFIRM = {"episodes": 4000, "seed": 2**40 + 1}
"""Arguments of `evaluate` with which the shortest try that passed is scored again."""

# The speed limits bound the cycle time. So a search may use more of them than ordinary training
# does, and penalises any excess speed harder.
SPEED_FRACTION = 0.97
"""Default of `training.speed_share` in a search."""
SPEED_WEIGHTS = {"joint_speed": 0.5, "tool_speed": 0.05}
"""Default weights of the loss terms on speed in a search."""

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
) -> HorizonSearch:
    """Shorten a cell's motion until its tolerances fail in C MuJoCo, without printing anything.

    In a cycle, the insertion and the return shrink together.

    Args:
        cell: A cell, a TOML file or a preset's name.
        out: The folder to write. It becomes the run folder of the shortest try that passed. If
            none did, it holds no controller.
        seed: A seed that replaces the cell's `training.seed`.
        updates: A number that replaces the cell's `training.updates`, for the first try.
        resume: Whether to continue the search in `out`, if there is one.
        engine: The engine to train through, as for `train`.
        on_progress: A function to call with each new row of a try's metrics, which also has the
            try's "steps".

    Returns:
        The record of the search. Its `best` is None if no try passed.

    Raises:
        InputError: For a bad cell or folder, or under `jax.distributed`, before any long work.
        TrainingError: After many non-finite updates in a row.
    """
    if jax.process_count() > 1:
        raise InputError("fastest runs in one process. Call it without jax.distributed.")
    workcell = load_workcell(cell, seed=seed, updates=updates)
    folder = Path(out).expanduser()
    tries = folder / runs.TRIES
    weights = _speed_weights(workcell.cell, tries / "cell" / runs.CELL if resume else None)
    workcell = reuse_workcell(workcell, _with_search_defaults(workcell.cell, weights))
    task = make_task(workcell, engine)
    check_memory(task)
    if not (resume and versions.SEARCH.exists(folder)):
        with naming_cell(cell):
            check_budgets(workcell)
    new_search = HorizonSearch(
        step_ms=workcell.cell.motion.step_ms,
        bound_ms=1000 * cycle_time_bound(workcell),
        release_steps=workcell.held_steps - workcell.steps,
        supply=supply_of(workcell),
        grip_steps=workcell.cycle_steps - workcell.returned_steps,
    )
    with lock_output(folder, new_search.record(), resume):
        search = read_search(folder)
        if search.tries and not (tries / "cell" / runs.CELL).exists():
            raise RunError(
                f"{folder} has lost its {runs.TRIES} folder. Choose another output folder."
            )
        # The search's original cell is stored as a run that is never trained, so that `lock_run`
        # refuses to resume with a changed cell.
        with lock_run(tries / "cell", workcell, {}, resume=True) as stored:
            if stored is not workcell:
                task = make_task(stored, engine)
        trainer = _Trainer(task, on_progress)
        while advanced := _advance(tries, trainer, search):
            search = advanced
            search.record().write(folder)
        if search.best and not is_trained(folder):
            _copy_run(tries / search.best.name, folder)
    return search


def _speed_weights(cell: Cell, stored_file: Path | None) -> dict[str, float]:
    """Return the search's weight for each loss term on speed that the cell does not set itself.

    A search that resumes from `stored_file` keeps whichever default it began with.
    """
    given = cell.loss.given()
    weights = {name: weight for name, weight in SPEED_WEIGHTS.items() if name not in given}
    if not cell.robot.tool_speed_limit_mm_s:
        weights.pop("tool_speed", None)  # a cell with no tool speed limit has no such term
    if stored_file is None:
        return weights
    try:
        stored = read_cell(stored_file)
    except CellError:  # The search is new, or else `lock_run` will report the damage.
        return weights
    for name, search_default in SPEED_WEIGHTS.items():
        default = getattr(LossTable(), name)
        began_with = getattr(stored.loss, name)
        if getattr(cell.loss, name) == default and began_with in (default, search_default):
            weights[name] = began_with
    return weights


def _with_search_defaults(cell: Cell, weights: dict[str, float]) -> Cell:
    """Return a cell with these loss weights, and the search's default for the speed fraction."""
    if "speed_share" not in cell.training.model_fields_set:
        cell = with_training(cell, speed_share=SPEED_FRACTION)
    return cell.model_copy(update={"loss": LossTable(**(cell.loss.given() | weights))})


def _advance(tries: Path, trainer: "_Trainer", search: HorizonSearch) -> HorizonSearch | None:
    """Return the search after one more try, or after rescoring the best on more episodes.

    Return None if the search is over.
    """
    workcell = trainer.task.workcell
    best = search.best
    first = TrySettings(workcell.cycle_steps - search.gripper_steps, workcell.training.updates)
    settings = next_try(search, first, trainer.shortest.moving_steps)
    if settings:
        horizon = split_steps(workcell, trainer.shortest, settings.moving_steps)
        unscored = Try(
            steps=horizon.steps,
            updates=settings.updates,
            episodes=0,
            error_mm=0.0,
            worst_error_mm=0.0,
            failures=[],
            return_steps=horizon.return_steps,
        )
        trainer.train(tries / unscored.name, unscored, start=tries / best.name if best else None)
        scored = _score(tries, unscored, search, **SCREEN)
        return dataclasses.replace(search, tries=(*search.tries, scored))
    if best and best.episodes < CONFIRM["episodes"]:
        confirmed = _score(tries, best, search, **CONFIRM)
        updated = tuple(confirmed if each is best else each for each in search.tries)
        return dataclasses.replace(search, tries=updated)
    return None


def _score(tries: Path, trained: Try, search: HorizonSearch, episodes: int, seed: int) -> Try:
    """Return a trained try with its score in C MuJoCo, and log the outcome."""
    score = evaluate(tries / trained.name, episodes=episodes, seed=seed)
    errors = score.figures.error_mm
    _logger.info(
        "%d steps (%g ms), on %d episodes: %s",
        trained.moving_steps + search.gripper_steps,
        search.cycle_ms(trained),
        episodes,
        "; ".join(score.failures) or f"passed, with {errors.mean():.3f} mm of error",
    )
    return dataclasses.replace(
        trained,
        episodes=episodes,
        error_mm=float(errors.mean()),
        worst_error_mm=float(errors.max()),
        failures=score.failures,
    )


def _copy_run(source: Path, folder: Path) -> None:
    """Copy a run into a folder. The controller goes last, since it marks a run as finished."""
    files = [file for file in source.rglob("*") if file.is_file() and file.name != LOCK]
    files.sort(key=lambda file: file.name == runs.CONTROLLER)
    write_files({folder / file.relative_to(source): file.read_bytes() for file in files})


# Training at a shorter horizon


class Horizon(NamedTuple):
    """Numbers of control steps in the insertion and in the return (zero without a cycle)."""

    steps: int
    return_steps: int

    @property
    def moving_steps(self) -> int:
        """Number of control steps in the insertion and the return together."""
        return self.steps + self.return_steps


def shortest_horizon(workcell: Workcell) -> Horizon:
    """Return the fewest steps of the insertion and of the return that are worth a try."""
    if not workcell.cycle:
        _, longest_delay = workcell.delay
        delay_steps = math.floor(longest_delay / workcell.control_step + 1e-9)
        return Horizon(max(2, delay_steps + 1), 0)

    def fewest_steps(own_steps: int, returning: bool) -> int:
        time_at_limits = minimum_time(workcell, 1, returning)
        return math.ceil(min(time_at_limits / workcell.control_step, own_steps))

    return Horizon(
        steps=fewest_steps(workcell.steps, returning=False),
        return_steps=fewest_steps(workcell.cycle.return_steps, returning=True),
    )


def split_steps(workcell: Workcell, shortest: Horizon, moving_steps: int) -> Horizon:
    """Return a number of moving steps, divided between the insertion and any return.

    Both phases keep the same fraction of their slack, which is the cell's own number of steps less
    that in `shortest`.
    """
    if not workcell.cycle:
        return Horizon(moving_steps, 0)
    spare = workcell.steps + workcell.cycle.return_steps - shortest.moving_steps
    fraction = (moving_steps - shortest.moving_steps) / max(spare, 1)
    steps = shortest.steps + round(fraction * (workcell.steps - shortest.steps))
    return Horizon(steps, moving_steps - steps)


@dataclasses.dataclass(frozen=True, eq=False)
class _Trainer:
    """The trainer of a search's tries, which are one task at shorter horizons."""

    task: InsertionTask
    on_progress: ProgressCallback | None

    @functools.cached_property
    def shortest(self) -> Horizon:
        """The shortest horizon that is worth a try."""
        return shortest_horizon(self.task.workcell)

    @functools.cached_property
    def shared_block(self) -> Block:
        """The compiled updates that all tries share, in a cell that `can_idle`."""
        return task_block(self.task, task_objective(self.task, {}))

    def train(self, folder: Path, wanted: Try, start: Path | None) -> None:
        """Train one try into `folder`, warm-started from the run folder `start` if given."""
        workcell = make_workcell(self._shortened_cell(wanted, warm_start=start is not None))
        with lock_run(folder, workcell, {}, resume=True):
            if is_trained(folder):
                return
            if start is not None:
                store_warm_start(folder, read_controller(start / runs.CONTROLLER))
            job = make_job(folder, workcell)._replace(labels={"steps": workcell.cycle_steps})
            if can_idle(workcell):
                job = _with_idle_steps(job, folder, workcell)
                block = self.shared_block
            else:
                task = dataclasses.replace(self.task, workcell=workcell)
                block = task_block(task, task_objective(task, {}, guided=start is None))
            fit([job], block, self.on_progress)

    def _shortened_cell(self, wanted: Try, warm_start: bool) -> Cell:
        """Return the task's cell with the horizon and the updates of a try."""
        cell = self.task.workcell.cell
        motion = cell.motion.model_copy(update={"steps": wanted.steps})
        cell = cell.model_copy(update={"motion": motion})
        if cell.cycle:
            return_ms = round(wanted.return_steps * motion.step_ms, 6)
            cycle = cell.cycle.model_copy(update={"return_ms": return_ms})
            cell = cell.model_copy(update={"cycle": cycle})
        rate = None
        if warm_start and not can_idle(self.task.workcell):
            # At the first try's learning rate, a trained controller with a long command delay would
            # become unstable.
            rate = min(WARM_START_RATE, cell.training.learning_rate)
        return with_training(cell, updates=wanted.updates, learning_rate=rate)


def _with_idle_steps(job: Job, folder: Path, workcell: Workcell) -> Job:
    """Return the job with its shorter horizon and its `PolicyConfig` added to each plan.

    The shared block is compiled for the cell's full horizon, and idles through the spare steps.
    """
    config = make_config(workcell)._replace(chain=None)  # type: ignore[arg-type]

    def shorten(plan: Plan) -> Plan:
        return plan._replace(conditions=(*plan.conditions, workcell.steps, config))

    def finish(params: PyTree) -> Plan | None:
        plan = finish_round(folder, workcell, params)
        return None if plan is None else shorten(plan)

    return job._replace(plan=shorten(job.plan), finish=finish)


# The lower bound


def cycle_time_bound(workcell: Workcell) -> float:
    """Return a cycle time that no controller can beat, in seconds.

    It is the time that the hardest start needs if every joint turns at its speed limit throughout.
    That leaves out accelerating, braking and entering from above, so it is never reached.
    """
    corners = zone_extremes(workcell)
    goals = goal_poses(workcell)
    starts, ends = _farthest_poses(workcell, goals)

    def slowest(episodes: Episode) -> float:
        return max(
            _time_to_seat(workcell.arm, episodes.pick(index), goal, workcell.duration)
            for index, goal in enumerate(goals)
        )

    _, longest_delay = workcell.delay
    insertion = slowest(corners._replace(qpos=starts)) + longest_delay
    if not workcell.cycle:
        return insertion
    released = insertion + workcell.cycle.release_steps * workcell.control_step
    # A return is timed as an insertion from where it ends, to a stationary seat at the
    # place where the gripper releases the bottle.
    at_rest = np.zeros_like(corners.target_vel)
    returns = Episode(ends, corners.target_at(released), at_rest)
    return released + slowest(returns) + workcell.cycle_time - workcell.grip_time


def _farthest_poses(workcell: Workcell, goals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each goal pose, the start that is farthest from it and the end of its return."""
    if workcell.tray is None:
        toward_goals = workcell.start_noise * np.sign(goals - workcell.home)
        return workcell.home - toward_goals, workcell.home + toward_goals
    slots = slot_poses(workcell)
    times = (abs(goals[:, None] - slots) / workcell.arm.speed_limit).max(axis=-1)
    farthest = slots[times.argmax(axis=1)]
    return farthest, farthest


def _time_to_seat(
    arm: Arm, episode: Episode, qpos_guess: Float[np.ndarray, " joints"], time_guess: float
) -> float:
    """Return the least time in which the joints' speed limits let the tip reach the seat, in s.

    The unknowns are the final pose and then the time, since the seat moves and the pose may vary.
    """

    def duration(unknowns: np.ndarray) -> float:
        return unknowns[-1]

    def pose_error(unknowns: np.ndarray) -> np.ndarray:
        qpos = unknowns[:-1]
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), np.zeros_like(qpos))
        return np.r_[tip.position - episode.target_at(duration(unknowns)), tip.axis[:2]]

    def spare_time(unknowns: np.ndarray) -> np.ndarray:
        needed = (unknowns[:-1] - episode.qpos) / arm.speed_limit
        return duration(unknowns) - np.r_[needed, -needed]

    constraints = [{"type": "eq", "fun": pose_error}, {"type": "ineq", "fun": spare_time}]
    guess = np.r_[qpos_guess, time_guess]
    result = scipy.optimize.minimize(duration, guess, method="SLSQP", constraints=constraints)
    return float(duration(result.x)) if result.success else 0.0  # zero is a bound too
