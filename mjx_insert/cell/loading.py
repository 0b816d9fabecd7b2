"""From what a user names to a cell that is worth training."""

import os
from pathlib import Path

from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.reading import read_cell, with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError
from mjx_insert.presets import PRESET_FOLDER, preset_names


def load_cell(source: str | os.PathLike[str]) -> Cell:
    """Reads a TOML file or a preset, and checks that the arm can do the job.

    Raises:
        CellError: naming what is wrong and how to fix it.
    """
    return load_workcell(source).cell


def load_workcell(source: Cell | str | os.PathLike[str], **training: object) -> Workcell:
    """Return the workcell of a cell, a TOML file or a preset, once the arm is known to reach.

    Args:
        source: The cell.
        **training: Settings that replace those in its `[training]`. None leaves one alone.

    Raises:
        CellError: naming what is wrong and how to fix it.
    """
    cell = source if isinstance(source, Cell) else read_cell(find_cell(source))
    if training:
        cell = with_training(cell, **training)
    try:
        workcell = make_workcell(cell)
        check_feasible(workcell)
    except CellError as error:
        if isinstance(source, Cell):
            raise
        raise CellError(f"{source}: {error}") from None
    return workcell


def find_cell(source: str | os.PathLike[str]) -> Path:
    """The file that a path or a preset's name stands for."""
    file = Path(source).expanduser()
    if str(source) in preset_names() and not file.is_file():
        return PRESET_FOLDER / f"{source}.toml"
    if file.is_dir():
        raise CellError(f"{source} is a folder. Give a cell file, such as {file / 'cell.toml'}.")
    if not file.exists():
        presets = ", ".join(preset_names())
        raise CellError(f"{source}: no such cell file. Give a TOML file or a preset: {presets}.")
    return file


def feasible_cell(cell: Cell | str | os.PathLike[str]) -> Cell:
    """A cell, a TOML file or a preset, as a cell that has passed the checks of `load_cell`."""
    return load_workcell(cell).cell
