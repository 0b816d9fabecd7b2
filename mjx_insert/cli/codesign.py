"""The `codesign` subcommand."""

import contextlib
import json as json_module
import sys
from pathlib import Path
from typing import Annotated

import tyro

from mjx_insert.cli import display, environment


def codesign(
    task: Annotated[str, tyro.conf.arg(metavar="TASK")],
    /,
    out: Annotated[Path, tyro.conf.arg(metavar="DIR")],
    cell: Annotated[str | None, tyro.conf.arg(metavar="CELL")] = None,
    seed: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    updates: Annotated[int | None, tyro.conf.arg(metavar="N")] = None,
    resume: bool = False,
    json: bool = False,
) -> bool:
    """Optimise the shape of parts together with their control, and write them to print.

    Args:
        task: reach, flip, rotate, assemble, gripper, socket, or a Python file that defines one.
        out: The folder to write.
        cell: For socket, the cell whose lead-in to design: tight, unless set.
        seed: Chooses the first controls, and any random episodes. It is 0 unless set.
        updates: Replaces the task's own number of updates.
        resume: Continue the co-design in --out, or begin it if there is none.
        json: Print one JSON document, and nothing else.
    """
    environment.import_mujoco_without_opengl()
    environment.keep_compilation_cache()
    environment.keep_drawing_caches()
    display.show_library_log()
    from mjx_insert.codesign import optimize
    from mjx_insert.report.design import draw_design

    # A user's task may print.
    with contextlib.redirect_stdout(sys.stderr), display.training_progress() as on_progress:
        result = optimize(
            task, out, cell=cell, seed=seed, updates=updates, resume=resume, on_progress=on_progress
        )
    display.note("Drawing...")
    for warning in draw_design(out):
        display.note(warning)
    if json:
        print(json_module.dumps(result, indent=2))
    else:
        display.print_design(result)
    display.note(f"The parts, the scene and the pictures are in {out}.")
    return result.get("passed", True)
