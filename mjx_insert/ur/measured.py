"""A copy of a cell file with measured values in it. The user's comments and layout are kept."""

import os
from pathlib import Path
from typing import Any

from mjx_insert.cell.reading import MAX_BYTES, parse_cell
from mjx_insert.errors import CellError
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.storage.sources import find_file, read_text
from mjx_insert.ur.commands import from_extra

Values = dict[str, dict[str, Any]]
"""By table, and then by key, in the units of a cell file."""

_FILES = ("robot", "model"), ("robot", "calibration"), ("robot", "actuator"), ("socket", "lead_in")


def measured_cell(source: Path, out: Path, values: Values) -> str:
    """The text to write to `out`. Raises `CellError` if the values make no valid cell."""
    cell = from_extra("tomlkit").parse(read_text(source, MAX_BYTES, "TOML"))
    for table, keys in values.items():
        cell.setdefault(table, {}).update(keys)
    if "delay_ms" in values.get("imperfections", {}) and "delay_steps" in cell["imperfections"]:
        cell["imperfections"]["delay_steps"] = 0
    for table, key in _FILES:
        if (name := cell[table].get(key)) and name not in BUILT_IN_ROBOTS:
            cell[table][key] = _seen_from(out.parent, source.parent, name)
    try:
        parse_cell(cell.unwrap(), out.parent)
    except CellError as error:
        raise CellError(f"The cell cannot take what was measured, {values}: {error}") from None
    return cell.as_string()


def _seen_from(new: Path, old: Path, name: str) -> str:
    if new.resolve() == old.resolve() or Path(name).expanduser().is_absolute():
        return name
    file = find_file(name, old) or old / name.replace("\\", "/")  # an actuator may be a folder
    return Path(os.path.relpath(file.resolve(), new.resolve())).as_posix()
