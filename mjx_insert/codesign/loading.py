"""Finds a task by its name, or in a user's Python file."""

import os
import runpy
import traceback
from pathlib import Path

from mjx_insert.cell.loading import feasible_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codesign.task import Task
from mjx_insert.codesign.tasks import paper
from mjx_insert.codesign.tasks.assembly import assemble
from mjx_insert.codesign.tasks.gripper import gripper
from mjx_insert.codesign.tasks.socket import socket
from mjx_insert.errors import InputError

TASKS = {make.__name__: make for make in (paper.reach, paper.flip, paper.rotate, assemble)}
CELL_TASKS = {make.__name__: make for make in (gripper, socket)}
DEFAULT_CELL = "tight"


def task_cell(source: object, cell: Cell | str | os.PathLike[str] | None) -> Cell | None:
    """The checked cell for one of `CELL_TASKS`, and None for any other task."""
    if isinstance(source, str) and source in CELL_TASKS:
        return feasible_cell(DEFAULT_CELL if cell is None else cell)
    if cell is not None:
        raise InputError("Only the tasks gripper and socket take a cell. Leave --cell out.")
    return None


def load_task(
    source: str | os.PathLike[str], *, cell: Cell | str | os.PathLike[str] | None = None
) -> Task:
    """A built-in task, or the variable `task` of a Python file, which is run.

    "gripper" and "socket" are made for a `cell`, which is `tight` unless given.
    """
    if cell := task_cell(source, cell):
        return CELL_TASKS[str(source)](make_workcell(cell))
    if source in TASKS:
        return TASKS[str(source)]()
    file = Path(source).expanduser()
    if file.suffix.lower() != ".py" or not file.is_file():
        raise InputError(
            f"{source} is not a task. Give a Python file, or one of: "
            f"{', '.join(TASKS | CELL_TASKS)}."
        )
    try:
        task = runpy.run_path(str(file)).get("task")
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        raise InputError(f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(task, Task):
        raise InputError(f"{file} has no task. End it with: task = codesign.Task(...)")
    return task
