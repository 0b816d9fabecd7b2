"""A run's snapshot of its cell: writing it with the files that it names, and verifying it."""

import hashlib
import json
import math
from pathlib import Path

from mjx_insert.cell.file.reading import MAX_BYTES, cell_to_toml, parse_stored_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.file.settings import TolerancesTable
from mjx_insert.cell.scene.models import scene_xml
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import CellError, RunError
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.files import RESTORE, reading, write_files
from mjx_insert.storage.folders import changes
from mjx_insert.storage.formats import RunManifest
from mjx_insert.storage.sources import Bundle, JsonObject, read_toml


def cell_bundles(cell: Cell) -> dict[str, Bundle]:
    """Return the files that a cell carries, by the dotted key that names each."""
    values = {f"robot.{key}": value for key, value in cell.robot}
    values["socket.lead_in"] = cell.socket.lead_in
    return {key: value for key, value in values.items() if isinstance(value, Bundle)}


def cell_files(workcell: Workcell, folder: Path) -> dict[Path, str | bytes]:
    """Return the content, by path, of the files that store a cell in `folder` self-contained.

    They are the cell file, its scene and every file that it names, so the folder can be moved.
    """
    files: dict[Path, str | bytes] = {
        folder / name: content for name, content in _carried_files(workcell.cell).items()
    }
    files[folder / runs.SCENE] = scene_xml(workcell)
    # The cell file goes last, so that a folder that has it is complete.
    files[folder / runs.CELL] = cell_to_toml(workcell.cell)
    return files


def file_digests(cell: Cell) -> dict[str, str]:
    """Return the SHA-256 of each file that a cell names, ignoring carriage returns."""
    return {
        name: hashlib.sha256(content.replace(b"\r", b"")).hexdigest()
        for name, content in _carried_files(cell).items()
    }


def store_run_cell(workcell: Workcell, folder: Path) -> None:
    """Write a run's cell, and its record in `run.json`, which `read_run_cell` checks."""
    tables = workcell.cell.model_dump(mode="json", exclude_none=True)
    record = {"cell": tables, "files": file_digests(workcell.cell)}
    manifest = RunManifest.read(folder).model_copy(update=record)
    # The record goes first, so that a crash never leaves a cell without one.
    write_files({folder / manifest.file.name: manifest.text()} | cell_files(workcell, folder))


def read_run_cell(folder: Path, stricter: bool = True) -> Cell:
    """Read the cell that a run was trained on, and check it against the run's record.

    If `stricter` is true, tolerances that the user has tightened since are accepted.

    Raises:
        RunError: If the cell file, or a file that it names, has been cut short or changed.
    """
    cell, _ = read_run_cell_and_digest(folder, stricter)
    return cell


def read_run_cell_and_digest(folder: Path, stricter: bool = True) -> tuple[Cell, str]:
    """Read a run's cell as `read_run_cell` does, and return it with its SHA-256.

    The digest covers the values in the cell's file and the files that it names. Comments, line
    ends, migrations and the folder's place do not enter it, and nor do `[training]` and `[loss]`,
    which have no effect on a score.
    """
    file = folder / runs.CELL
    manifest = RunManifest.read(folder)
    try:
        tables = read_toml(file, MAX_BYTES)
        cell = parse_stored_cell(tables, folder)
    except CellError as error:
        raise _changed_cell_error(file, [str(error).rstrip(".")]) from None
    if manifest.cell is None:
        causes = migrations.signs_of_truncation(folder, tables)
    else:
        with reading(folder / manifest.file.name):
            causes = _changed_values(manifest.cell, cell, stricter)
            *_, last_weight = manifest.cell["loss"]
        causes = causes or changes(manifest.files, file_digests(cell), "the file {} has changed")
        # A file that was cut short changes no value if every key that it lost had its default.
        if not causes and last_weight not in tables.get("loss", {}):
            causes = ["its end is missing"]
    if causes:
        raise _changed_cell_error(file, causes)
    scored = {name: table for name, table in tables.items() if name not in ("training", "loss")}
    text = json.dumps([scored, file_digests(cell)], sort_keys=True)
    return cell, hashlib.sha256(text.encode()).hexdigest()


def with_files_of(cell: Cell, tables: JsonObject) -> Cell:
    """Return the cell that stored `tables` describe, reusing the files that `cell` has read."""
    for dotted_key, bundle in cell_bundles(cell).items():
        name, key = dotted_key.split(".")
        tables = tables | {name: tables[name] | {key: bundle}}
    return parse_stored_cell(tables)


def _carried_files(cell: Cell) -> dict[str, bytes]:
    """Return the content of each file that a cell carries, by its path in a run folder."""
    return {
        Path(bundle).with_name(name).as_posix(): content
        for bundle in cell_bundles(cell).values()
        for name, content in bundle.contents.items()
    }


def _changed_values(record: JsonObject, cell: Cell, stricter: bool) -> list[str]:
    """Describe each value in which a cell differs from a run's record of it."""
    trained = Cell.model_validate(migrations.migrate_cell(record))
    if stricter and _is_as_strict(cell.tolerances, trained.tolerances):
        trained = trained.model_copy(update={"tolerances": cell.tolerances})
    return changes(trained.model_dump(), cell.model_dump())


def _is_as_strict(new: TolerancesTable, old: TolerancesTable) -> bool:
    """Return whether no new tolerance allows more than the old one did."""
    new_force = math.inf if new.force_n is None else new.force_n
    old_force = math.inf if old.force_n is None else old.force_n
    return (
        new.error_mm <= old.error_mm
        and new.yaw_deg <= old.yaw_deg
        and new.seated >= old.seated
        and (old.touch or not new.touch)
        and new_force <= old_force
    )


def _changed_cell_error(file: Path, causes: list[str]) -> RunError:
    return RunError(f"{file} is not the cell that was trained: {'; '.join(causes[:8])}. {RESTORE}")
