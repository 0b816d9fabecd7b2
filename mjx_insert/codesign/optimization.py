"""Co-designs a task into a folder."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from mjx_insert.cell.lead_in import lead_in_points
from mjx_insert.cell.reading import as_resumed
from mjx_insert.cell.schema import Cell
from mjx_insert.codesign import folder, for_a_cell
from mjx_insert.codesign.checks import check_task
from mjx_insert.codesign.loading import load_task, task_cell
from mjx_insert.codesign.search import make_search, part_files, run_search
from mjx_insert.codesign.signatures import task_signatures
from mjx_insert.codesign.task import Task
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.files import reading, write_files
from mjx_insert.storage.folders import lock_matching_output, resumed_manifest, seed_and_updates
from mjx_insert.storage.formats import DesignManifest, DesignResult

_logger = logging.getLogger(__name__)


def optimize(
    task: Task | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    cell: Cell | str | os.PathLike[str] | None = None,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    on_progress: ProgressCallback | None = None,
) -> dict[str, Any]:
    """Optimises a design with its control, and keeps it if it beats the best plain shape.

    Args:
        task: a `Task`, a Python file that defines one, or a built-in task's name.
        out: the folder to write.
        cell: for "gripper" and "socket", the cell to design for. It is `tight` unless given.
        seed: chooses the first controls and any random episodes. It is 0 unless given.
        updates: replaces the task's own number.
        resume: continue what is in `out`, with its seed and updates, or begin if it is empty.
        on_progress: is called with each row of the metrics, and its `method`.

    Returns:
        What `result.json` holds: `task`, `unit`, `error`, `replay_error`, `plain_error` and more.

    Raises:
        InputError: for a task, a cell or a folder that cannot be used.
        RunError: if `out` was begun with another task, or before the task or its files changed.
    """
    out = Path(out).expanduser()
    source = task
    cell_is_default = cell is None
    cell = task_cell(source, cell)
    task = source if isinstance(source, Task) else load_task(source, cell=cell)
    if resume:
        lead_in = lead_in_points(cell.socket).tolist() if cell else None
        migrations.upgrade_design(out, task, cell, lead_in, cell_is_default)
    stored = resumed_manifest(out, DesignManifest, resume)
    if cell and stored and stored.cell:
        with reading(out / stored.file.name):
            cell = as_resumed(cell, Cell.model_validate(stored.cell))
        task = load_task(task.name, cell=cell)
    seed, updates = seed_and_updates(stored, seed, updates, task.updates)
    task = dataclasses.replace(task, updates=updates)
    if cell is None:
        check_task(task)
    else:
        for_a_cell.check_cell(task, cell)
    manifest = DesignManifest(
        signatures=task_signatures(task, cell),
        task=task.name,
        seed=seed,
        updates=updates,
        cell=cell.model_dump(mode="json") if cell else None,
        result_is_final=stored is not None and stored.result_is_final,
    )
    with lock_matching_output(out, manifest, resume):
        if not manifest.result_is_final:
            DesignResult(**_design(task, cell, out, seed, on_progress)).write(out)
        return folder.read_result(out)


def _design(
    task: Task, cell: Cell | None, out: Path, seed: int, on_progress: ProgressCallback | None
) -> dict[str, Any]:
    _logger.info("Compiling %s, which takes about a minute.", task.name)
    is_socket = cell is not None and task.name == "socket"
    methods = out / folder.DESIGN if is_socket else out
    kept, result = run_search(make_search(task, seed, methods, on_progress))
    write_files({methods / runs.SCENE: kept.scene} | part_files(task, kept, out))
    if cell is None:
        return result
    if is_socket:
        return result | for_a_cell.fit_lead_in(cell, kept, out, seed, task.updates, on_progress)
    return result | for_a_cell.fit_pads(cell, kept, out)
