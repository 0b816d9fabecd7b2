"""Cell files to and from `Cell`, with one clear message for whatever is wrong with the text."""

import contextlib
import difflib
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic
import tomlkit
from pydantic_core import ErrorDetails

from mjx_insert.cell.actuator import read_actuator
from mjx_insert.cell.lead_in import with_lead_in_file
from mjx_insert.cell.problems import cell_error, refuse
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import MAKERS_KEYS, Table
from mjx_insert.cell.units import UNCONFIRMED, half_turned, overturned
from mjx_insert.errors import CellError
from mjx_insert.robot.calibration import read_calibration
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.robot.mjcf import pack_mjcf
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.sources import Bundle, find_file, naming, read_toml
from mjx_insert.storage.versions import CELL_FORMAT, RUN

MAX_BYTES = 65_536
MAX_DESCRIBED = 100  # errors, since finding the nearest key to each takes time

_EXPECTED = {
    "float_type": "a number, without quotes or a unit",
    "int_type": "a whole number, without quotes or a decimal point",
    "finite_number": "a finite number",
    "bool_type": "true or false, without quotes",
    "string_type": "text in double quotes",
    "string_too_short": "text that is not empty",
    "tuple_type": "a list of numbers in square brackets",
    "model_type": "a table, under a heading in single square brackets",
}


def read_cell(file: Path) -> Cell:
    """Read a cell file, and check each value, but not whether the arm can do the job.

    The file in a run folder is read as the cell that the run was trained for.
    """
    stored = file.name == runs.CELL and RUN.exists(file.parent)
    try:
        tables = read_toml(file, MAX_BYTES)
        return parse_stored_cell(tables, file.parent) if stored else parse_cell(tables, file.parent)
    except CellError as error:
        raise CellError(f"{file}: {error}") from None


def parse_cell(tables: dict[str, Any], folder: Path = Path(), *, confirmed: bool = False) -> Cell:
    """Build a cell from the tables of a file in `folder`, and read the files that they name.

    With `confirmed`, the tables were accepted before, and a small angle is not taken for radians.
    """
    version = tables.get("format")
    if isinstance(version, int) and version > CELL_FORMAT:
        raise CellError(
            f"it has format = {version}, and this release reads format {CELL_FORMAT}. "
            "Upgrade mjx-insert."
        )
    if not tables:
        raise CellError("it is empty. Start from the file that `mjx-insert init` writes.")
    context = None if confirmed else UNCONFIRMED
    try:
        return with_all_files(Cell.model_validate(tables, context=context), folder)
    except pydantic.ValidationError as error:
        raise cell_error(_describe_all(error.errors())) from None


def parse_stored_cell(tables: dict[str, Any], folder: Path = Path()) -> Cell:
    """Build the cell that a run stored. No key takes today's default."""
    return parse_cell(migrations.migrate_cell(tables), folder, confirmed=True)


def with_all_files(cell: Cell, folder: Path = Path()) -> Cell:
    """The cell with the files that it names read in. Their paths are relative to `folder`."""
    robot = cell.robot
    socket = cell.socket
    bundles = {}
    problems: list[str] = []
    if robot.actuator is not None:
        with _noted(problems):
            bundles["actuator"] = read_actuator(cell, robot.actuator, folder)
    if robot.model not in BUILT_IN_ROBOTS and not isinstance(robot.model, Bundle):
        fix = f"Give {' or '.join(map(repr, BUILT_IN_ROBOTS))}, or the path of an MJCF file"
        with _noted(problems), naming("robot.model", robot.model):
            bundles["model"] = pack_mjcf(_find(robot.model, folder, fix), robot.model)
    if robot.calibration is not None and not isinstance(robot.calibration, Bundle):
        with _noted(problems), naming("robot.calibration", robot.calibration):
            file = _find(robot.calibration, folder, "Give the path of a YAML file")
            bundles["calibration"] = read_calibration(file, robot.calibration)
    with _noted(problems):
        socket = with_lead_in_file(socket, folder)
    refuse(problems)
    return cell.model_copy(update={"robot": robot.model_copy(update=bundles), "socket": socket})


def with_training(cell: Cell, **settings: object) -> Cell:
    """The cell with some of its `[training]` settings replaced. `None` leaves one alone."""
    tables = cell.model_dump(exclude_unset=True)
    given = {name: value for name, value in settings.items() if value is not None}
    tables["training"] = cell.training.given() | given
    return parse_cell(tables, confirmed=True)


def as_resumed(cell: Cell, stored: Cell) -> Cell:
    """Return a cell with the stored values wherever it leaves them to a default or means the same.

    So work resumes with the cell that it began with, whatever the defaults have become.
    """
    cell = cell.model_copy(update=_tables_with_stored_defaults(cell, stored))
    socket = cell.socket
    if socket.yaw_deg and (yaw := stored.socket.yaw_deg) and half_turned(yaw) == socket.yaw_deg:
        socket = socket.model_copy(update={"yaw_deg": yaw})
    obstacles = list(cell.obstacles)
    for index, (now, before) in enumerate(zip(cell.obstacles, stored.obstacles, strict=False)):
        if now.rotation_deg == overturned(before.rotation_deg):
            obstacles[index] = now.model_copy(update={"rotation_deg": before.rotation_deg})
    return cell.model_copy(update={"socket": socket, "obstacles": tuple(obstacles)})


def cell_to_toml(cell: Cell) -> str:
    """Return the text of a cell with every key that has a value, so that no default matters."""
    tables = cell.model_dump(exclude_none=True)
    if obstacles := tables.pop("obstacles"):
        tables["obstacles"] = obstacles  # last, where a reader can add more
    return tomlkit.dumps(tables)


def _tables_with_stored_defaults(cell: Cell, stored: Cell) -> dict[str, Table]:
    """Return each table in which a key that is left out had another default for `stored`."""
    tables = {}
    for name, table in cell:
        stored_table = getattr(stored, name)
        if not (isinstance(table, Table) and isinstance(stored_table, Table)):
            continue
        defaults = {
            key: value
            for key, value in stored_table
            if key not in table.model_fields_set
            and value != getattr(table, key)
            and (key in MAKERS_KEYS or migrations.was_default(name, key, value))
        }
        if defaults:
            tables[name] = table.model_copy(update=defaults)
    return tables


@contextlib.contextmanager
def _noted(problems: list[str]) -> Iterator[None]:
    """Add the message of a `CellError` to the problems, and go on."""
    try:
        yield
    except CellError as error:
        problems.append(str(error))


def _find(name: str, folder: Path, fix: str) -> Path:
    if file := find_file(name, folder):
        return file
    raise CellError(f"there is no file {folder / name}. {fix}, relative to the cell file.")


def _describe_all(errors: list[ErrorDetails]) -> list[str]:
    if not errors[0]["loc"] and errors[0]["type"] == "value_error":  # the rules of `Cell` itself
        return [f"{problem}." for problem in errors[0]["ctx"]["error"].args]
    # One mistake in a list is enough to name.
    firsts: dict[str, ErrorDetails] = {}
    for error in errors:
        firsts.setdefault(_dotted(error["loc"]), error)
    errors = list(firsts.values())[:MAX_DESCRIBED]
    # A misspelt key is also a missing one. Say it once.
    meant = {_nearest_key(error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
    kept = [error for error in errors if error["type"] != "missing" or error["loc"] not in meant]
    return [_describe(error) for error in kept]


def _describe(error: ErrorDetails) -> str:
    kind, location = error["type"], error["loc"]
    key = _dotted(location)
    value = json.dumps(error["input"], default=str)[:60]
    if kind == "extra_forbidden":
        return f"unknown key {key}. The nearest valid one is {_dotted(_nearest_key(location))}."
    if location[:1] == ("obstacles",) and not location[2:] and kind.endswith("_type"):
        return "obstacles must be tables. Begin each with [[obstacles]], in double brackets."
    if kind == "too_long" or (kind == "missing" and isinstance(location[-1], int)):
        return f"{key} = {value}: it must have {_length(location)} numbers."
    if kind == "missing":
        return f"{key if location[1:] else f'the table [{key}]'} is missing. Add it."
    if location[2:] and isinstance(location[-1], int):
        key += f"[{location[-1]}]"
    if kind == "value_error":
        reason = str(error["ctx"]["error"])
        subject = f"{key} = {value}: " if location[1:] else f"[{key}] "
        if location[1:] and isinstance(location[1], int) and not location[2:]:
            subject = f"{key}: "
        return f"{subject}{reason}."
    expected = _EXPECTED.get(kind) or error.get("ctx", {}).get("expected")
    return f"{key} = {value}: " + (f"it must be {expected}." if expected else f"{error['msg']}.")


def _dotted(location: tuple[int | str, ...]) -> str:
    """The key, with the place of an obstacle, but not the place of a number in a list."""
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{part if part.isidentifier() else repr(part)}"
        for index, part in enumerate(location)
        if isinstance(part, str) or index == 1
    )
    return "".join(parts).removeprefix(".")


def _length(location: tuple[int | str, ...]) -> int:
    title, name = (part for part in location if isinstance(part, str))
    kind = _tables()[title].model_fields[name].annotation
    while typing.get_origin(kind) is not tuple:  # it may be optional, and have validators
        kind = typing.get_args(kind)[0]
    return len(typing.get_args(kind))


def _tables() -> dict[str, type[Table]]:
    return {
        name: kind
        for name, field in Cell.model_fields.items()
        for kind in typing.get_args(field.annotation) or [field.annotation]
        if isinstance(kind, type) and issubclass(kind, Table)
    }


def _nearest_key(location: tuple[int | str, ...]) -> tuple[int | str, ...]:
    """The valid key most like an unknown one. The right name in the wrong table counts too."""
    *table, name = (part for part in location if isinstance(part, str))
    tables = _tables()
    keys: list[tuple[str, ...]] = [(name, x) for name in tables for x in tables[name].model_fields]
    keys += [(title,) for title in tables]

    def likeness(key: tuple[str, ...]) -> float:
        ratio = difflib.SequenceMatcher(None, name.lower()[:100], key[-1]).ratio()
        return ratio + 0.5 * (list(key[:-1]) == table) + (key[-1] == name)

    nearest = max(keys, key=likeness)
    return (*location[:-1], nearest[-1]) if list(nearest[:-1]) == table else nearest
