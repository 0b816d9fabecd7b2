"""The `export` subcommand."""

from pathlib import Path
from typing import Annotated

import tyro

import mjx_insert
from mjx_insert import runs
from mjx_insert.cli import display, environment
from mjx_insert.cli.commands import RunName, score_and_keep


def export(run: RunName, /, out: Annotated[Path, tyro.conf.arg(metavar="DIR")]) -> bool:
    """Write the whole controller as C99 and as ONNX, with an example program.

    Args:
        run: A run folder, or a preset's name.
        out: The folder to write. An earlier export there is replaced, and nothing else.
    """
    environment.import_mujoco_without_opengl()
    for file in mjx_insert.export(run, out):
        print(f"Wrote {file}")
    if not ((folder := runs.find_run(run)) / runs.EVALUATION).exists():
        score_and_keep(folder)
    if failures := runs.read_failures(folder):
        display.print_verdict(failures)
    return not failures
