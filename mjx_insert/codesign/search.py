"""Finds the best plain shape, co-designs from there, and keeps whichever is better in C MuJoCo."""

import functools
import io
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from trimesh import Trimesh

from mjx_insert.codesign.checks import MEMORY_ADVICE
from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY, PARTS, PLAIN, REPLAY, try_folder
from mjx_insert.codesign.meshes import to_stl
from mjx_insert.codesign.morphology import Rig, make_rig
from mjx_insert.codesign.objective import Unknowns, first_guess, objective, off_the_bounds
from mjx_insert.codesign.scoring import VALIDATION, Scored, make_scorer
from mjx_insert.codesign.task import Task
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import ADAM, Block, Plan, make_block
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import MAX_SEED
from mjx_insert.storage.formats import DesignSolution, PlainFamily

SCREENING = 0.1  # the share of the updates that each plain shape gets for its control
TRIES, _SEED_STEP = 3, 1_000_003  # for a task with a goal
START = "The starting design"
ADVICE = "Check the task's loss. Otherwise the rollout is diverging: lower the scene's timestep."

_logger = logging.getLogger(__name__)


class Search(NamedTuple):
    """A compiled task, with the seed and the folder of one search."""

    rig: Rig
    block: Block
    score: Callable[..., Scored]
    seed: int
    folder: Path
    on_progress: ProgressCallback | None = None


class Solution(NamedTuple):
    """What one method found."""

    unknowns: Unknowns
    validation: float
    scored: Scored


def make_search(
    task: Task, seed: int, folder: Path, on_progress: ProgressCallback | None = None
) -> Search:
    """Its first use compiles. Replace the seed and the folder to use it again."""
    rig = make_rig(task)
    loss = functools.partial(objective, rig)
    block = make_block(loss, task.batch, fused=True, optimizer=ADAM, advice=MEMORY_ADVICE)
    return Search(rig, block, make_scorer(task), seed, folder, on_progress)


def run_search(search: Search) -> tuple[Scored, dict[str, Any]]:
    """The solution that is kept, and the figures of all methods. It takes up what is begun."""
    task, start = search.rig.task, first_guess(search.rig, search.seed)
    rival = solve(search, CONTROL_ONLY, start)
    control_only, name = rival.scored, START
    if task.plain:
        name = _best_plain(search)
        start = first_guess(search.rig, search.seed, task.plain[name])
        rival = solve(search, PLAIN, start)
        start = off_the_bounds(search.rig, rival.unknowns)
    ours = solve(search, CODESIGN, start)
    designed, plain = ours.scored, rival.scored
    # Trials of their own make the choice. Those that are reported can only overrule a new shape.
    better = ours.validation < rival.validation and designed.replay_error < plain.replay_error
    kept = designed if better else plain
    return kept, {
        "task": task.name,
        "unit": task.unit,
        "kept": CODESIGN if better else PLAIN,
        "error": kept.error,
        "replay_error": kept.replay_error,
        "plain": name,
        "plain_error": plain.replay_error,
        "plain_predicted_error": plain.error,
        "designed_error": designed.error,
        "designed_replay_error": designed.replay_error,
        "control_only_error": control_only.error,
        "control_only_replay_error": control_only.replay_error,
        "duration_s": task.intervals * task.substeps * search.rig.scene.opt.timestep,
        "design": jax.tree.map(np.ndarray.tolist, kept.design),
    }


def part_files(task: Task, scored: Scored, folder: Path) -> dict[Path, str | bytes]:
    """An STL of each part."""
    return {
        folder / PARTS / f"{part.name}.stl": to_stl(Trimesh(each, part.mesh.faces, process=False))
        for part, each in zip(task.parts, scored.vertices, strict=True)
    }


def _best_plain(search: Search) -> str:
    task, folder = search.rig.task, search.folder / PLAIN
    assert task.plain
    if not (family := PlainFamily.read_if_intact(folder)):
        errors = {}
        updates = max(round(SCREENING * task.updates), 1)
        for name, design in task.plain.items():
            plan = Plan(search.seed, updates, task.learning_rate, (0.0,))
            job = Job(None, first_guess(search.rig, search.seed, design), plan, ADAM, advice=ADVICE)
            error = _validate(search, *fit([job], search.block))
            _logger.info("%s: %.3g %s in C MuJoCo.", name, error, task.unit)
            errors[name] = error
        family = PlainFamily(errors=errors)
        family.write(folder)
    return min(family.errors, key=family.errors.__getitem__)


def solve(search: Search, method: str, start: Unknowns) -> Solution:
    """Optimises one method's unknowns, again if they miss the task's goal, and stores the best."""
    task, folder = search.rig.task, search.folder / method
    tries: list[tuple[float, int, Unknowns]] = []
    for index in range(TRIES if task.goal else 1):
        seed = (search.seed + index * _SEED_STEP) % (MAX_SEED + 1)
        if index:
            _logger.info("That leaves %.3g %s, so it begins again.", tries[-1][0], task.unit)
            start = start._replace(control=first_guess(search.rig, seed).control)
        plan = Plan(seed, task.updates, task.learning_rate, (float(method == CODESIGN),))
        labels = {"method": method, "unit": task.unit}
        job = Job(try_folder(folder, index), start, plan, ADAM, labels=labels, advice=ADVICE)
        (unknowns,) = fit([job], search.block, search.on_progress)
        tries.append((_validate(search, unknowns), index, unknowns))
        if tries[-1][0] <= (task.goal or 0):
            break
    validation, index, unknowns = min(tries)
    _logger.info("Scoring, here and in C MuJoCo...")
    scored = search.score(unknowns)
    solution = DesignSolution(
        design=jax.tree.map(np.ndarray.tolist, scored.design),
        ctrl=scored.ctrl.tolist(),
        replay_errors=scored.replay_errors.tolist(),
        best_try=index,
    )
    np.save(replay := io.BytesIO(), scored.qpos)
    files: dict[Path, str | bytes] = {
        folder / solution.file.name: solution.text(),
        folder / runs.SCENE: scored.scene,
        folder / REPLAY: replay.getvalue(),
    }
    write_files(files | part_files(task, scored, folder))
    return Solution(unknowns, validation, scored)


def _validate(search: Search, unknowns: Unknowns) -> float:
    """The error in C MuJoCo, on trials that are never reported."""
    return float(np.nan_to_num(search.score(unknowns, VALIDATION).replay_error, nan=np.inf))
