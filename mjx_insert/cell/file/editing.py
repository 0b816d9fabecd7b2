"""A changed copy of a cell file, which keeps the user's comments and replaces no file."""

import contextlib
import itertools
import os
from pathlib import Path

import tomlkit

from mjx_insert.cell.file.reading import MAX_BYTES, parse_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.storage.files import writing
from mjx_insert.storage.sources import find_file, read_text

Values = dict[str, dict[str, float | list[float]]]
"""Values by table and then by key, in the units of a cell file."""

# The tables and keys whose values are paths.
_FILES = ("robot", "model"), ("robot", "calibration"), ("robot", "actuator"), ("socket", "lead_in")


def relocate_cell_text(source: Path, folder: Path) -> str:
    """Return a cell file's text, with the paths in it adjusted for a copy in another folder."""
    cell = tomlkit.parse(read_text(source, MAX_BYTES, "TOML"))
    for table, key in _FILES:
        if (name := cell[table].get(key)) and name not in BUILT_IN_ROBOTS:
            cell[table][key] = _seen_from(folder, source.parent, name)
    return cell.as_string()


def with_values(text: str, values: Values) -> str:
    """Return a cell file's text with these values in it."""
    cell = tomlkit.parse(text)
    for table, keys in values.items():
        cell.setdefault(table, {}).update(keys)
    if "delay_ms" in values.get("imperfections", {}) and "delay_steps" in cell["imperfections"]:
        cell["imperfections"]["delay_steps"] = 0
    return cell.as_string()


def parse_cell_text(text: str, folder: Path) -> Cell:
    """Return the cell of a file's text. Raise `CellError` if it is not valid in this folder."""
    return parse_cell(tomlkit.parse(text).unwrap(), folder)


def write_new_file(wanted: Path, text: str) -> Path:
    """Write a new file and return its path. If `wanted` exists, a number is added to the name.

    Raises:
        RunError: If the file cannot be written. No partial file is left.
    """
    file = wanted
    numbers = itertools.count(2)
    with writing(wanted):
        while True:
            with contextlib.suppress(FileExistsError):
                _create(file, text)
                return file
            file = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")


def _create(file: Path, text: str) -> None:
    """Create a file with this text. Raise `FileExistsError` if the file exists."""
    stream = file.open("xb")
    try:
        with stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())  # some file systems report a full disk only now
    except BaseException:
        file.unlink(missing_ok=True)
        raise


def _seen_from(new: Path, old: Path, name: str) -> str:
    """Rewrite the path `name`, relative to the folder `old`, as relative to the folder `new`."""
    if new.resolve() == old.resolve() or Path(name).expanduser().is_absolute():
        return name
    file = find_file(name, old) or old / name.replace("\\", "/")  # an actuator may be a folder
    return Path(os.path.relpath(file.resolve(), new.resolve())).as_posix()
