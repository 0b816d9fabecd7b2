"""A cell in a folder, with the files that it names, and the check that a run's is unchanged."""

import hashlib
import json
import math
from pathlib import Path

from mjx_insert.cell.reading import MAX_BYTES, cell_to_toml, parse_stored_cell
from mjx_insert.cell.scene import scene_xml
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.tables import TolerancesTable
from mjx_insert.cell.workcell import Workcell
from mjx_insert.errors import CellError, RunError
from mjx_insert.storage import migrations, runs
from mjx_insert.storage.files import RESTORE, reading, write_files
from mjx_insert.storage.folders import changes
from mjx_insert.storage.formats import RunManifest
from mjx_insert.storage.sources import Bundle, JsonObject, read_toml


def bundles(cell: Cell) -> dict[str, Bundle]:
    """The files that a cell carries, by the key that names each."""
    names = {f"robot.{key}": value for key, value in cell.robot}
    names["socket.lead_in"] = cell.socket.lead_in
    return {key: name for key, name in names.items() if isinstance(name, Bundle)}


def cell_files(workcell: Workcell, folder: Path) -> dict[Path, str | bytes]:
    """What to write so that the cell can be read in a folder, wherever that is moved."""
    named = {folder / name: content for name, content in _named_files(workcell.cell).items()}
    # The cell file goes last, so that a folder that has it is complete.
    scene, text = scene_xml(workcell), cell_to_toml(workcell.cell)
    return {**named, folder / runs.SCENE: scene, folder / runs.CELL: text}


def store_run_cell(workcell: Workcell, folder: Path) -> None:
    """Write a run's cell, and its record in `run.json`, which `read_run_cell` checks."""
    tables = workcell.cell.model_dump(mode="json", exclude_none=True)
    record = {"cell": tables, "files": file_digests(workcell.cell)}
    manifest = RunManifest.read(folder).model_copy(update=record)
    # The record goes first, so that a crash never leaves a cell without one.
    write_files({folder / manifest.file.name: manifest.text()} | cell_files(workcell, folder))


def read_run_cell(folder: Path, stricter: bool = True) -> Cell:
    """Read the cell that a run was trained on. With `stricter`, its tolerances may be tighter.

    Raises:
        RunError: if the cell file, or a file that it names, has been cut short or changed.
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
        raise _not_trained(file, [str(error).rstrip(".")]) from None
    if manifest.cell is None:
        causes = migrations.signs_of_truncation(folder, tables)
    else:
        with reading(folder / manifest.file.name):
            causes = _changed_values(manifest.cell, cell, stricter)
            *_, last_weight = manifest.cell["loss"]
        causes = causes or changes(manifest.files, file_digests(cell), "the file {} has changed")
        if not causes and last_weight not in tables.get("loss", {}):
            causes = ["its end is missing"]  # though every key that it lost had its default
    if causes:
        raise _not_trained(file, causes)
    scored = {name: table for name, table in tables.items() if name not in ("training", "loss")}
    text = json.dumps([scored, file_digests(cell)], sort_keys=True)
    return cell, hashlib.sha256(text.encode()).hexdigest()


def with_files_of(cell: Cell, tables: JsonObject) -> Cell:
    """Return the cell of stored tables, which carries the files that `cell` has read."""
    for dotted_key, bundle in bundles(cell).items():
        name, key = dotted_key.split(".")
        tables = tables | {name: tables[name] | {key: bundle}}
    return parse_stored_cell(tables)


def _changed_values(record: JsonObject, cell: Cell, stricter: bool) -> list[str]:
    trained = Cell.model_validate(migrations.migrate_cell(record))
    if stricter and _is_as_strict(cell.tolerances, trained.tolerances):
        trained = trained.model_copy(update={"tolerances": cell.tolerances})
    return changes(trained.model_dump(), cell.model_dump())


def _is_as_strict(new: TolerancesTable, old: TolerancesTable) -> bool:
    def limits(table: TolerancesTable) -> tuple[float, ...]:
        force = math.inf if table.force_n is None else table.force_n
        return table.error_mm, -table.seated, table.touch, force, table.yaw_deg

    return all(now <= before for now, before in zip(limits(new), limits(old), strict=True))


def _named_files(cell: Cell) -> dict[str, bytes]:
    return {
        Path(bundle).with_name(name).as_posix(): content
        for bundle in bundles(cell).values()
        for name, content in bundle.contents.items()
    }


def file_digests(cell: Cell) -> dict[str, str]:
    """Return the SHA-256 of each file that a cell names, leaving out what differs by line ends."""
    contents = _named_files(cell).items()
    return {name: hashlib.sha256(each.replace(b"\r", b"")).hexdigest() for name, each in contents}


def _not_trained(file: Path, causes: list[str]) -> RunError:
    return RunError(f"{file} is not the cell that was trained: {'; '.join(causes[:8])}. {RESTORE}")
