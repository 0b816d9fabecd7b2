"""The `show` subcommand."""

from pathlib import Path
from typing import Annotated

import tyro

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.commands import CellName


def show(
    cell: CellName, /, out: Annotated[Path | None, tyro.conf.arg(metavar="FILE.png")] = None
) -> bool:
    """Draw a cell with its pick-up zone, and say whether the arm can do the job.

    Args:
        cell: A TOML file, or a preset's name.
        out: The picture to write: NAME.png in the working folder, unless set.
    """
    environment.import_mujoco_without_opengl()
    environment.keep_drawing_caches()
    display.show_library_log()
    drawing = mjx_insert.draw_cell(cell, out)
    if drawing.warning:
        display.note(drawing.warning)
    print(f"Wrote {drawing.file}", flush=True)
    if drawing.problem:
        raise mjx_insert.CellError(f"{cell}: {drawing.problem}")
    return True
