"""Co-designs a task into a folder, beside control alone."""

import dataclasses
import functools
import hashlib
import io
import logging
import operator
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from trimesh import Trimesh

from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codesign import folder
from mjx_insert.codesign.checks import MEMORY_ADVICE, check_task
from mjx_insert.codesign.loading import load_task
from mjx_insert.codesign.meshes import to_stl
from mjx_insert.codesign.morphology import Rig, make_rig
from mjx_insert.codesign.objective import first_guess, objective
from mjx_insert.codesign.scoring import Scored, make_scorer
from mjx_insert.codesign.socket import check_socket_cell, design_socket
from mjx_insert.codesign.task import Task
from mjx_insert.errors import InputError
from mjx_insert.insertion.jobs import check_memory
from mjx_insert.insertion.task import make_task
from mjx_insert.optim.fitting import Job, Progress, fit
from mjx_insert.optim.loop import ADAM, Block, Plan, make_block
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import formats, runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.folders import claim, resumed_plan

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
    seed, updates = resumed_plan(out, formats.CODESIGN, resume, seed, updates)
    if task == "socket":
        cell = feasible_cell("tight" if cell is None else cell)
        check_socket_cell(cell)
        check_memory(make_task(make_workcell(cell), "auto"))
        lead_in = lead_in_points(cell.socket).tolist()
        name, definition = "socket", repr([cell.model_dump_json(), lead_in])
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
    with claim(out, formats.CODESIGN, resume, settings, subject="the task"):
        result = formats.RESULT.document(work(seed=seed, on_progress=on_progress))
        formats.RESULT.write(out, result)
    return result


def task_block(rig: Rig, engine: Engine = "auto") -> Block:
    """The training loop's compiled call. Its one condition is the objective's `shaping`."""
    loss = functools.partial(objective, rig, engine=engine)
    return make_block(loss, rig.task.batch, fused=True, optimizer=ADAM, advice=MEMORY_ADVICE)


def _design(task: Task, out: Path, seed: int, on_progress: Progress | None) -> dict[str, Any]:
    _logger.info("Compiling %s, which takes about a minute.", task.name)
    rig, score, scored = make_rig(task), make_scorer(task), {}
    block = task_block(rig)
    for method in folder.METHODS:
        plan = Plan(seed, task.updates, task.learning_rate, (float(method == "codesign"),))
        labels = {"method": method, "unit": task.unit}
        job = Job(out / method, first_guess(rig, seed), plan, ADAM, labels=labels)
        (unknowns,) = fit([job], block, on_progress)
        _logger.info("Scoring with denser points, and in C MuJoCo...")
        scored[method] = score(unknowns)
        _keep(out / method, scored[method])
    plain, best = scored["control_only"], scored["codesign"]
    files: dict[Path, str | bytes] = {out / runs.SCENE: best.scene}
    for part, vertices in zip(task.parts, best.vertices, strict=True):
        mesh = Trimesh(vertices, part.mesh.faces, process=False)
        files[out / folder.PARTS / f"{part.name}.stl"] = to_stl(mesh)
    write_files(files)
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
    np.save(replay := io.BytesIO(), scored.qpos)
    texts = {formats.SOLUTION.name: formats.SOLUTION.text(solution), runs.SCENE: scored.scene}
    write_files({out / name: x for name, x in (texts | {folder.REPLAY: replay.getvalue()}).items()})


def _plain(values: Any) -> list[object]:
    return [value for value in values if isinstance(value, str | int | float)]


def _definition(task: Task) -> list[object]:
    """Its numbers, each mesh's size, and the constants and names in its functions' own code."""
    numbers = _plain(vars(task).values())
    fields = operator.attrgetter("name", "body", "cage", "patches", "density", "friction")
    parts = [(*fields(part), part.mesh.bounds.round(5).tolist()) for part in task.parts]
    bounds = {key: [np.asarray(x).tolist() for x in row] for key, row in task.parameters.items()}
    codes = [each.__code__ for each in vars(task).values() if hasattr(each, "__code__")]
    return [numbers, parts, bounds, [(code.co_names, _plain(code.co_consts)) for code in codes]]
