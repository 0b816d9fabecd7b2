"""From what a user names to a cell that is worth training."""

import os
from pathlib import Path

from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.errors import CellError
from mjx_insert.presets import PRESET_FOLDER, preset_names


def load_cell(source: str | os.PathLike[str]) -> Cell:
    """Reads a TOML file or a preset, and checks that the arm can do the job.

    Raises:
        CellError: naming what is wrong and how to fix it.
    """
    cell = read_cell(find_cell(source))
    try:
        check_feasible(make_workcell(cell))
    except CellError as error:
        raise CellError(f"{source}: {error}") from None
    return cell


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
    if not isinstance(cell, Cell):
        return load_cell(cell)
    check_feasible(make_workcell(cell))
    return cell
