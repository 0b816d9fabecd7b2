"""The search for a design, and its comparison with the best plain (baseline) shape.

It optimises the control of the starting design, then of the best plain shape, and then shape and
control together from there. It keeps whichever of the last two is better in C MuJoCo.
"""

import functools
import io
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import ArrayLike
from trimesh import Trimesh

from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY, PARTS, PLAIN, REPLAY, try_folder
from mjx_insert.codesign.meshes import to_stl
from mjx_insert.codesign.morphology import Rig, make_rig
from mjx_insert.codesign.objective import (
    DecisionVariables,
    initial_guess,
    move_inside_bounds,
    objective,
)
from mjx_insert.codesign.scoring import VALIDATION, DesignScorer, ScoredDesign
from mjx_insert.codesign.task import Task
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import ADAM, Block, Plan, make_block
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import MAX_SEED
from mjx_insert.storage.formats import DesignResult, DesignSolution, PlainFamily

MAX_TRIES = 3
"""Number of tries that each method has, in a task with a goal."""

_SEED_STEP = 1_000_003
"""The difference between the seeds of one try and the next."""

_SCREENING_FRACTION = 0.1
"""The fraction of the task's updates that each plain shape gets for its control."""

_STARTING_DESIGN = "The starting design"
"""The name of the baseline shape, in a task that has no plain shapes."""

_MEMORY_ADVICE = "Lower the task's batch, intervals, substeps or contacts."
_DIVERGENCE_ADVICE = (
    "Check the task's loss. Otherwise the rollout is diverging: lower the scene's timestep."
)

_logger = logging.getLogger(__name__)


class DesignSearch(NamedTuple):
    """A compiled task, with the seed and the folder of one search."""

    rig: Rig
    block: Block
    """The compiled updates of the optimiser."""
    score: DesignScorer
    seed: int
    folder: Path
    """The folder that holds a subfolder for each method."""
    on_progress: ProgressCallback | None = None


class Solution(NamedTuple):
    """The best design and controls that one method found."""

    variables: DecisionVariables
    validation_error: float
    """The mean error in C MuJoCo on the `VALIDATION` episodes, in the task's unit."""
    scored: ScoredDesign
    """The design with its errors on the `TEST` episodes, which are the ones reported."""


class _Try(NamedTuple):
    """The outcome of one optimisation from one start."""

    number: int
    """The index of the try within its method, from 0."""
    variables: DecisionVariables
    validation_error: float


def make_search(
    task: Task, seed: int, folder: Path, on_progress: ProgressCallback | None = None
) -> DesignSearch:
    """Return a search that compiles at its first use. Replace its seed and folder to reuse it."""
    rig = make_rig(task)
    loss = functools.partial(objective, rig)
    block = make_block(loss, task.batch, fused=True, optimizer=ADAM, advice=_MEMORY_ADVICE)
    return DesignSearch(rig, block, DesignScorer(task), seed, folder, on_progress)


def run_search(search: DesignSearch) -> tuple[ScoredDesign, DesignResult]:
    """Run every method, and return the design that is kept and the errors of all.

    Resume from the checkpoints in the search's folder, if there are any.
    """
    rig = search.rig
    task = rig.task
    start = initial_guess(rig, search.seed)
    control_only = run_method(search, CONTROL_ONLY, start)
    if task.plain:
        plain_name = _best_plain_shape(search, task.plain)
        plain = run_method(search, PLAIN, initial_guess(rig, search.seed, task.plain[plain_name]))
        start = move_inside_bounds(rig, plain.variables)
    else:
        plain_name = _STARTING_DESIGN
        plain = control_only
    designed = run_method(search, CODESIGN, start)

    # A new shape must beat the baseline on the validation episodes and on the test episodes. So the
    # test episodes can reject a new shape, but never select one.
    is_better = (
        designed.validation_error < plain.validation_error
        and designed.scored.replay_error < plain.scored.replay_error
    )
    kept = designed.scored if is_better else plain.scored
    result = DesignResult(
        task=task.name,
        unit=task.unit,
        kept="codesign" if is_better else "plain",
        error=kept.error,
        replay_error=kept.replay_error,
        plain=plain_name,
        plain_error=plain.scored.replay_error,
        plain_predicted_error=plain.scored.error,
        designed_error=designed.scored.error,
        designed_replay_error=designed.scored.replay_error,
        control_only_error=control_only.scored.error,
        control_only_replay_error=control_only.scored.replay_error,
        duration_s=task.intervals * task.substeps * rig.scene.opt.timestep,
        design=jax.tree.map(np.ndarray.tolist, kept.design),
    )
    return kept, result


def run_method(search: DesignSearch, method: str, start: DecisionVariables) -> Solution:
    """Optimise by one method, retrying from new random controls while above the task's goal.

    The best try is scored, and stored in the method's folder. Only `CODESIGN` changes the design.
    """
    task = search.rig.task
    folder = search.folder / method
    design_is_free = float(method == CODESIGN)
    labels = {"method": method, "unit": task.unit}
    tries: list[_Try] = []
    for number in range(MAX_TRIES if task.goal else 1):
        seed = (search.seed + number * _SEED_STEP) % (MAX_SEED + 1)
        if tries:
            error = tries[-1].validation_error
            _logger.info("That leaves %.3g %s, so it begins again.", error, task.unit)
            start = start._replace(control=initial_guess(search.rig, seed).control)
        plan = Plan(seed, task.updates, task.learning_rate, (design_is_free,))
        checkpoints = try_folder(folder, number)
        job = Job(checkpoints, start, plan, ADAM, labels=labels, advice=_DIVERGENCE_ADVICE)
        (variables,) = fit([job], search.block, search.on_progress)
        tries.append(_Try(number, variables, _validation_error(search, variables)))
        if task.goal and tries[-1].validation_error <= task.goal:
            break
    best = min(tries, key=lambda each: each.validation_error)
    _logger.info("Scoring, here and in C MuJoCo...")
    scored = search.score(best.variables)
    _store_solution(task, scored, best.number, folder)
    return Solution(best.variables, best.validation_error, scored)


def part_files(task: Task, scored: ScoredDesign, folder: Path) -> dict[Path, str | bytes]:
    """Return the STL of each part of a design, by its path under `folder`."""
    files: dict[Path, str | bytes] = {}
    for part, vertices in zip(task.parts, scored.vertices, strict=True):
        mesh = Trimesh(vertices, part.mesh.faces, process=False)
        files[folder / PARTS / f"{part.name}.stl"] = to_stl(mesh)
    return files


def _best_plain_shape(search: DesignSearch, designs: Mapping[str, Mapping[str, ArrayLike]]) -> str:
    """Return the name of the plain shape with the least error, after a short optimisation of each.

    The errors are stored, so that a search that resumes does not find them again.
    """
    task = search.rig.task
    folder = search.folder / PLAIN
    family = PlainFamily.read_if_intact(folder)
    if family is None:
        updates = max(round(_SCREENING_FRACTION * task.updates), 1)
        design_is_free = 0.0
        plan = Plan(search.seed, updates, task.learning_rate, (design_is_free,))
        errors = {}
        for name, design in designs.items():
            start = initial_guess(search.rig, search.seed, design)
            job = Job(None, start, plan, ADAM, advice=_DIVERGENCE_ADVICE)
            (variables,) = fit([job], search.block)
            errors[name] = _validation_error(search, variables)
            _logger.info("%s: %.3g %s in C MuJoCo.", name, errors[name], task.unit)
        family = PlainFamily(errors=errors)
        family.write(folder)
    return min(family.errors, key=family.errors.__getitem__)


def _validation_error(search: DesignSearch, variables: DecisionVariables) -> float:
    """Return the mean error in C MuJoCo on the `VALIDATION` episodes. NaN counts as inf."""
    return float(np.nan_to_num(search.score(variables, VALIDATION).replay_error, nan=np.inf))


def _store_solution(task: Task, scored: ScoredDesign, best_try: int, folder: Path) -> None:
    """Write a method's design and controls, its scene, its replay and its parts."""
    solution = DesignSolution(
        design=jax.tree.map(np.ndarray.tolist, scored.design),
        ctrl=scored.ctrl.tolist(),
        replay_errors=scored.replay_errors.tolist(),
        best_try=best_try,
    )
    replay = io.BytesIO()
    np.save(replay, scored.qpos)
    files: dict[Path, str | bytes] = {
        folder / solution.file.name: solution.text(),
        folder / runs.SCENE: scored.scene,
        folder / REPLAY: replay.getvalue(),
    }
    write_files(files | part_files(task, scored, folder))
