"""The loading of a task, by its name or from a user's Python file."""

import os
import runpy
import traceback
from pathlib import Path

from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import load_workcell
from mjx_insert.cell.workcell import Workcell
from mjx_insert.codesign.task import Task
from mjx_insert.codesign.tasks.gripper import gripper
from mjx_insert.codesign.tasks.manipulation import assemble, flip, reach, rotate
from mjx_insert.codesign.tasks.socket import socket
from mjx_insert.errors import InputError

FINGER_TASKS = {"reach": reach, "flip": flip, "rotate": rotate, "assemble": assemble}
CELL_TASKS = {"gripper": gripper, "socket": socket}
DEFAULT_CELL = "tight"


def load_task(
    source: str | os.PathLike[str], *, cell: Cell | str | os.PathLike[str] | None = None
) -> Task:
    """Return a built-in task, or run a Python file and return its variable `task`.

    Args:
        source: The name of a built-in task, or the path of a Python file.
        cell: The cell that "gripper" or "socket" is made for. It is `tight` unless given.

    Raises:
        InputError: If there is no such task, if its file fails, or if it cannot take the cell.
    """
    if workcell := task_workcell(source, cell):
        return CELL_TASKS[str(source)](workcell)
    if source in FINGER_TASKS:
        return FINGER_TASKS[str(source)]()
    file = Path(source).expanduser()
    if file.suffix.lower() != ".py" or not file.is_file():
        names = ", ".join(FINGER_TASKS | CELL_TASKS)
        raise InputError(f"{source} is not a task. Give a Python file, or one of: {names}.")
    return _run_task_file(file)


def task_workcell(source: object, cell: Cell | str | os.PathLike[str] | None) -> Workcell | None:
    """Return the checked workcell if `source` names one of `CELL_TASKS`, and otherwise None."""
    if isinstance(source, str) and source in CELL_TASKS:
        return load_workcell(DEFAULT_CELL if cell is None else cell)
    if cell is not None:
        raise InputError("Only the tasks gripper and socket take a cell. Leave the cell out.")
    return None


def _run_task_file(file: Path) -> Task:
    """Return the task that a Python file defines. Report any error with its line number."""
    try:
        task = runpy.run_path(str(file)).get("task")
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        place = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error
    if not isinstance(task, Task):
        raise InputError(f"{file} has no task. End it with: task = codesign.Task(...)")
    return task
