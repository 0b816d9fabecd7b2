"""Loading a cell from a file or a preset's name, with the check that the arm can do its job."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.file.reading import read_cell, with_training
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError
from mjx_insert.presets import PRESET_FOLDER, preset_names


def load_cell(source: str | os.PathLike[str]) -> Cell:
    """Read a cell, and check that the arm can do its job.

    Args:
        source: The path of a TOML file, or the name of a preset.

    Returns:
        The cell in the units of its file. It carries the content of every file that it names.

    Raises:
        CellError: If the cell is not valid or not feasible. The message says how to fix it.
    """
    return load_workcell(source).cell


def load_workcell(source: Cell | str | os.PathLike[str], **training: object) -> Workcell:
    """Return a cell in SI units, after checking that the arm can do its job.

    Args:
        source: A cell, the path of a TOML file, or the name of a preset.
        **training: Settings that replace those in its `[training]`. A value of None is ignored.

    Raises:
        CellError: If the cell is not valid or not feasible. The message says how to fix it.
    """
    cell = source if isinstance(source, Cell) else read_cell(find_cell(source))
    if training:
        cell = with_training(cell, **training)
    with naming_cell(source):
        workcell = make_workcell(cell)
        check_feasible(workcell)
    return workcell


@contextlib.contextmanager
def naming_cell(source: Cell | str | os.PathLike[str]) -> Iterator[None]:
    """Begin the message of a `CellError` from the `with` block with the cell's file, if any."""
    try:
        yield
    except CellError as error:
        if isinstance(source, Cell):
            raise
        raise CellError(f"{source}: {error}") from None


def find_cell(source: str | os.PathLike[str]) -> Path:
    """Return the file that a path or a preset's name stands for, or raise `CellError`."""
    file = Path(source).expanduser()
    if str(source) in preset_names() and not file.is_file():
        return PRESET_FOLDER / f"{source}.toml"
    if file.is_dir():
        raise CellError(f"{source} is a folder. Give a cell file, such as {file / 'cell.toml'}.")
    if not file.exists():
        presets = ", ".join(preset_names())
        raise CellError(f"{source}: no such cell file. Give a TOML file or a preset: {presets}.")
    return file
