"""Co-designs a task into a folder, beside control alone."""

import dataclasses
import functools
import hashlib
import io
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from trimesh import Trimesh

from mjx_insert import runs
from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.codesign import folder
from mjx_insert.codesign.checks import LIMITS, check_task
from mjx_insert.codesign.loading import load_task
from mjx_insert.codesign.meshes import write_stl
from mjx_insert.codesign.morphology import Rig, make_rig
from mjx_insert.codesign.objective import first_guess, objective
from mjx_insert.codesign.scoring import Scored, make_scorer
from mjx_insert.codesign.socket import check_socket_cell, design_socket
from mjx_insert.codesign.task import Task
from mjx_insert.errors import InputError
from mjx_insert.physics.engines import Engine
from mjx_insert.training.fitting import Job, fit
from mjx_insert.training.loop import ADAM, Block, Plan, make_block
from mjx_insert.training.manifest import check_range, claim_settings, stored_settings

MAX_SEED = 2**31 - 1

Progress = Callable[[dict[str, Any]], None]

_logger = logging.getLogger(__name__)


def optimize(
    task: Task | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    cell: Cell | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    """Optimises a design with its control, and then the control alone, and scores both.

    Args:
        task: a `Task`, a Python file that defines one, a built-in task's name, or "socket".
        out: the folder to write.
        cell: for "socket", the cell whose lead-in to design. It is `tight` unless given.
        seed: chooses the first controls and any random episodes. It is 0 unless given.
        updates: replaces the task's own number.
        resume: continue what is in `out`, with its seed and updates, or begin if it is empty.
        on_progress: is called with each row of the metrics, and its `method`.

    Returns:
        What `result.json` holds: `task`, `unit`, `error`, `control_only_error` and more.

    Raises:
        InputError: for a task, a cell or a folder that cannot be used.
    """
    out = Path(out).expanduser()
    stored = stored_settings(out / folder.MANIFEST, folder.CODESIGN_FORMAT) if resume else {}
    seed = stored.get("seed", 0) if seed is None else seed
    updates = stored.get("updates") if updates is None else updates
    check_range("seed", seed, 0, MAX_SEED)
    check_range("updates", 1 if updates is None else updates, 1, LIMITS["updates"])
    if task == "socket":
        cell = feasible_cell("tight" if cell is None else cell)
        check_socket_cell(cell)
        name, definition = (
            "socket",
            repr([cell.model_dump_json(), lead_in_points(cell.socket).tolist()]),
        )
        work = functools.partial(design_socket, cell, out, updates=updates)
    elif cell is not None:
        raise InputError("Only the task socket takes a cell. Leave --cell out.")
    else:
        task = task if isinstance(task, Task) else load_task(task)
        task = dataclasses.replace(task, updates=updates or task.updates)
        check_task(task)
        name, definition, updates = task.name, repr(_definition(task)), task.updates
        work = functools.partial(_design, task, out)
    fingerprint = hashlib.sha256(definition.encode()).hexdigest()
    settings = {"task": name, "seed": seed, "updates": updates, "fingerprint": fingerprint}
    with claim_settings(
        out / folder.MANIFEST, folder.CODESIGN_FORMAT, settings, resume, "the task"
    ):
        result = {"format": folder.CODESIGN_FORMAT} | work(seed=seed, on_progress=on_progress)
        runs.write_json(out / folder.RESULT, result)
    return result


def task_block(rig: Rig, engine: Engine = "auto") -> Block:
    """The training loop's compiled call. Its one condition is the objective's `shaping`."""
    loss = functools.partial(objective, rig, engine=engine)
    return make_block(loss, rig.task.batch, fused=True, optimizer=ADAM)


def _design(task: Task, out: Path, seed: int, on_progress: Progress | None) -> dict[str, Any]:
    _logger.info("Compiling %s, which takes about a minute.", task.name)
    rig, score, scored = make_rig(task), make_scorer(task), {}
    block = task_block(rig)

    def report(job: Job, row: dict[str, Any]) -> None:
        if on_progress:
            on_progress(row | {"method": job.folder.name, "unit": task.unit})

    for method in folder.METHODS:
        (out / method).mkdir(exist_ok=True)
        plan = Plan(seed, task.updates, task.learning_rate, (float(method == "codesign"),))
        (unknowns,) = fit([Job(out / method, first_guess(rig, seed), plan, ADAM)], block, report)
        _logger.info("Scoring with denser points, and in C MuJoCo...")
        scored[method] = score(unknowns)
        _keep(out / method, scored[method])
    plain, best = scored["control_only"], scored["codesign"]
    runs.write_atomically(out / runs.SCENE, best.scene)
    for part, vertices in zip(task.parts, best.vertices, strict=True):
        mesh = Trimesh(vertices, part.mesh.faces, process=False)
        write_stl(out / folder.PARTS / f"{part.name}.stl", mesh)
    return {
        "task": task.name,
        "unit": task.unit,
        "error": best.error,
        "control_only_error": plain.error,
        "replay_error": best.replay_error,
        "control_only_replay_error": plain.replay_error,
        "duration_s": task.intervals * task.substeps * rig.scene.opt.timestep,
        "design": jax.tree.map(np.ndarray.tolist, best.design),
    }


def _keep(out: Path, scored: Scored) -> None:
    solution = jax.tree.map(np.ndarray.tolist, {"design": scored.design, "ctrl": scored.ctrl})
    runs.write_json(out / folder.SOLUTION, {"format": folder.CODESIGN_FORMAT} | solution)
    runs.write_atomically(out / runs.SCENE, scored.scene)
    np.save(content := io.BytesIO(), scored.qpos)
    runs.write_atomically(out / folder.REPLAY, content.getvalue())


def _definition(task: Task) -> list[object]:
    """Its numbers, each mesh's size, and the constants and names in its functions' own code."""
    numbers = [value for value in vars(task).values() if isinstance(value, str | int | float)]
    parts = [
        (
            part.name,
            part.body,
            part.cage,
            part.patches,
            part.density,
            part.friction,
            part.mesh.bounds.round(5).tolist(),
        )
        for part in task.parts
    ]
    bounds = {
        name: [np.asarray(each).tolist() for each in row] for name, row in task.parameters.items()
    }
    codes = [each.__code__ for each in vars(task).values() if hasattr(each, "__code__")]
    words = [
        (code.co_names, [x for x in code.co_consts if isinstance(x, str | int | float)])
        for code in codes
    ]
    return [numbers, parts, bounds, words]
