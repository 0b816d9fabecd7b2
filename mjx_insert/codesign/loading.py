"""Finds a task by its name, or in a user's Python file."""

import os
import runpy
import traceback
from pathlib import Path

from mjx_insert.codesign.task import Task
from mjx_insert.codesign.tasks import gripper, paper
from mjx_insert.errors import InputError

_MAKERS = (paper.reach, paper.flip, paper.rotate, paper.assemble, gripper.gripper)
TASKS = {make.__name__: make for make in _MAKERS}


def load_task(source: str | os.PathLike[str]) -> Task:
    """One of `TASKS`, or the variable `task` of a Python file, which is run."""
    if source in TASKS:
        return TASKS[str(source)]()
    file = Path(source).expanduser()
    if file.suffix.lower() != ".py" or not file.is_file():
        raise InputError(
            f"{source} is not a task. Give a Python file, or one of: {', '.join(TASKS)}, socket."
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
