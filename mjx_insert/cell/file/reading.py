"""Reading a cell file, with the files that it names, into a `Cell`, and writing one as TOML."""

import contextlib
from pathlib import Path

import pydantic
import tomlkit
from pydantic_core import ErrorDetails

from mjx_insert.cell.file.actuator import read_actuator
from mjx_insert.cell.file.diagnostics import (
    cell_error,
    collecting,
    describe_errors,
    invalid_tables,
    raise_problems,
)
from mjx_insert.cell.file.home import home_angles, puts_tip_at_home
from mjx_insert.cell.file.lead_in import with_lead_in_file
from mjx_insert.cell.file.schema import Cell, UnjudgedError, broken_rules, partial_cell
from mjx_insert.cell.file.tables import KEYS_WITH_UR_DEFAULTS, CellTable, RobotTable
from mjx_insert.cell.file.units import UNCONFIRMED, equivalent_rotation, equivalent_yaw_range
from mjx_insert.errors import CellError
from mjx_insert.robot.calibration import read_calibration
from mjx_insert.robot.description import BUILT_IN_ROBOTS
from mjx_insert.robot.mjcf import pack_mjcf
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.sources import Bundle, JsonObject, find_file, naming, read_toml
from mjx_insert.storage.versions import CELL_FORMAT, RUN

MAX_BYTES = 65_536
"""Largest size of a cell file, in bytes."""


def read_cell(file: Path) -> Cell:
    """Read a cell file and check each value, but not whether the arm can do the job.

    A run folder's cell file is read by `parse_stored_cell`, so it keeps its meaning from training.

    Raises:
        CellError: If the file, or a file that it names, cannot be read or is not valid.
    """
    is_stored = file.name == runs.CELL and RUN.exists(file.parent)
    try:
        tables = read_toml(file, MAX_BYTES)
        if is_stored:
            return parse_stored_cell(tables, file.parent)
        return parse_cell(tables, file.parent)
    except CellError as error:
        raise CellError(f"{file}: {error}") from None


def parse_cell(tables: JsonObject, folder: Path = Path(), *, confirmed: bool = False) -> Cell:
    """Build a cell from the tables of a TOML file, and read the files that they name.

    Args:
        tables: The parsed file.
        folder: The folder to which its paths are relative.
        confirmed: Whether the tables were accepted before. If true, a small yaw or obstacle
            rotation is not rejected for looking like radians.

    Raises:
        CellError: If any value or named file is not valid. The message lists every problem.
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
        raise cell_error(_file_problems(tables, folder, error.errors())) from None


def parse_stored_cell(tables: JsonObject, folder: Path = Path()) -> Cell:
    """Build the cell that a run stored, migrating it from an older release if necessary.

    A missing key gets the value that it had when the run was stored, not the current default.
    """
    return parse_cell(migrations.migrate_cell(tables), folder, confirmed=True)


def with_all_files(cell: Cell, folder: Path = Path()) -> Cell:
    """Return the cell with each file that it names read in, from a path relative to `folder`.

    A cell with `robot.home_mm` also gets its `robot.home_deg`.

    Raises:
        CellError: If any of those files is missing or not valid, or that home is out of reach.
    """
    problems: list[str] = []
    cell = _with_readable_files(cell, folder, problems)
    raise_problems(problems)
    return cell


def with_training(cell: Cell, **settings: object) -> Cell:
    """Return the cell with the given `[training]` settings replaced. A value of None is ignored."""
    tables = cell.model_dump(exclude_unset=True)
    given = {name: value for name, value in settings.items() if value is not None}
    tables["training"] = cell.training.given() | given
    changed = parse_cell(tables, confirmed=True)
    # The table `[robot]` is kept, since a dump has no `home_mm` for messages to name.
    return changed.model_copy(update={"robot": cell.robot})


def as_resumed(cell: Cell, stored: Cell) -> Cell:
    """Return `cell` adjusted for resuming work that began with the cell `stored`.

    A key that `cell` leaves out takes its stored value, if that value is an earlier default. A yaw
    range or an obstacle's rotation also takes the stored value, if it is that value plus 180°,
    which is equivalent. A home in millimetres takes the stored angles, if they put the tip there.
    So work resumes with the cell that it began with, even if defaults have changed.
    """
    cell = cell.model_copy(update=_tables_with_stored_defaults(cell, stored))
    if puts_tip_at_home(cell, stored.robot.home_deg):
        robot = cell.robot.model_copy(update={"home_deg": stored.robot.home_deg})
        cell = cell.model_copy(update={"robot": robot})
    socket = cell.socket
    stored_yaw = stored.socket.yaw_deg
    if stored_yaw and socket.yaw_deg == equivalent_yaw_range(stored_yaw):
        socket = socket.model_copy(update={"yaw_deg": stored_yaw})
    obstacles = list(cell.obstacles)
    for index, (now, before) in enumerate(zip(cell.obstacles, stored.obstacles, strict=False)):
        if now.rotation_deg == equivalent_rotation(before.rotation_deg):
            obstacles[index] = now.model_copy(update={"rotation_deg": before.rotation_deg})
    return cell.model_copy(update={"socket": socket, "obstacles": tuple(obstacles)})


def cell_to_toml(cell: Cell) -> str:
    """Return a cell as TOML. Defaults are written out too, so later defaults cannot change it."""
    tables = cell.model_dump(exclude_none=True)
    # The obstacles go last, where a user can add more.
    if obstacles := tables.pop("obstacles"):
        tables["obstacles"] = obstacles
    return tomlkit.dumps(tables)


def _file_problems(tables: JsonObject, folder: Path, errors: list[ErrorDetails]) -> list[str]:
    """Return the problems that validation found, and all that the valid tables still show."""
    problems = describe_errors(errors)
    invalid = invalid_tables(errors)
    cell = partial_cell(tables, invalid)
    if invalid:
        problems += [f"{problem}." for problem in broken_rules(cell)]
    _with_readable_files(cell, folder, problems)
    return problems


def _with_readable_files(cell: Cell, folder: Path, problems: list[str]) -> Cell:
    """Return a cell, or a `partial_cell`, with its files and its home angles as far as can be.

    Whatever prevents that is appended to `problems`.
    """

    def model(robot: RobotTable) -> Bundle | None:
        if robot.model in BUILT_IN_ROBOTS or isinstance(robot.model, Bundle):
            return None
        remedy = f"Give {' or '.join(map(repr, BUILT_IN_ROBOTS))}, or the path of an MJCF file"
        with naming("robot.model", robot.model):
            return pack_mjcf(_locate(robot.model, folder, remedy), robot.model)

    def calibration(robot: RobotTable) -> Bundle | None:
        if robot.calibration is None or isinstance(robot.calibration, Bundle):
            return None
        with naming("robot.calibration", robot.calibration):
            file = _locate(robot.calibration, folder, "Give the path of a YAML file")
            return read_calibration(file, robot.calibration)

    def home_deg(robot: RobotTable) -> tuple[float, ...] | None:
        return None if robot.home_deg or len(problems) > earlier else home_angles(cell)

    def actuator(robot: RobotTable) -> Bundle | None:
        if robot.actuator is None or not robot.home_deg:
            return None
        return read_actuator(cell, robot.actuator, folder)

    earlier = len(problems)
    # Each of these gives the key of its own name, and may need those before it.
    for read in (model, calibration, home_deg, actuator):
        with collecting(problems), contextlib.suppress(UnjudgedError):
            if (value := read(cell.robot)) is not None:
                robot = cell.robot.model_copy(update={read.__name__: value})
                cell = cell.model_copy(update={"robot": robot})
    with collecting(problems), contextlib.suppress(UnjudgedError):
        cell = cell.model_copy(update={"socket": with_lead_in_file(cell.socket, folder)})
    return cell


def _tables_with_stored_defaults(cell: Cell, stored: Cell) -> dict[str, CellTable]:
    """Return the tables of `cell`, by name, whose omitted keys must take `stored`'s defaults.

    Each returned table has those defaults filled in. Tables that need no change are left out.
    """
    tables = {}
    for name, table in cell:
        stored_table = getattr(stored, name)
        if not (isinstance(table, CellTable) and isinstance(stored_table, CellTable)):
            continue
        defaults = {
            key: value
            for key, value in stored_table
            if key not in table.model_fields_set
            and value != getattr(table, key)
            and (key in KEYS_WITH_UR_DEFAULTS or migrations.was_default(name, key, value))
        }
        if defaults:
            tables[name] = table.model_copy(update=defaults)
    return tables


def _locate(path: str, folder: Path, remedy: str) -> Path:
    """Return the file at a path relative to `folder`, or raise `CellError` with the remedy."""
    if file := find_file(path, folder):
        return file
    raise CellError(f"there is no file {folder / path}. {remedy}, relative to the cell file.")
