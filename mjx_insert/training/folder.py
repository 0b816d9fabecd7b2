"""Starting a run folder, or taking one up again, without ever overwriting someone's work."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

from mjx_insert import runs
from mjx_insert.cell.files import Bundle
from mjx_insert.cell.reading import parse_cell, read_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import store_cell
from mjx_insert.errors import RunError

_LOCK = ".lock"
_FILES = ("robot", "model"), ("robot", "calibration"), ("robot", "actuator"), ("socket", "lead_in")
_PACKAGES = ("mjx-insert", "jax", "mujoco", "flax", "optax", "orbax-checkpoint")


def with_training(cell: Cell, **settings: object) -> Cell:
    """The cell with some of its `[training]` settings replaced. `None` leaves one alone."""
    tables = cell.model_dump(exclude_unset=True)
    given = {name: value for name, value in settings.items() if value is not None}
    return parse_cell(tables | {"training": tables.get("training", {}) | given})


@contextlib.contextmanager
def claim(
    folder: Path, cell: Cell, extra_weights: Mapping[str, float], resume: bool
) -> Iterator[Cell]:
    """Holds a run folder against other trainings, and yields the cell to train.

    On resuming, that is the stored cell. Settings that `cell` leaves open are taken from it.
    """
    with hold(folder, resume, runs.MANIFEST):
        try:
            cell = _start_or_resume(folder, cell, dict(extra_weights))
        except OSError as error:
            raise _unwritable(folder, error) from None
        yield cell


@contextlib.contextmanager
def hold(folder: Path, resume: bool, manifest: str) -> Iterator[None]:
    """Locks a folder that is new or empty or, to resume, one that has a file named `manifest`."""
    with contextlib.ExitStack() as stack:
        try:
            _check_free(folder, resume, manifest)
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(folder / _LOCK, blocking=False))
            _check_free(folder, resume, manifest)  # again, now that no one else can write
        except filelock.Timeout:
            raise RunError(
                f"Another training is writing to {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise _unwritable(folder, error) from None
        yield


@contextlib.contextmanager
def claim_all(
    seeds: Mapping[Path, int | None], cell: Cell, extra_weights: Mapping[str, float], resume: bool
) -> Iterator[list[Cell]]:
    """Claims a folder for each seed, and yields their cells, which differ only in the seed."""
    cells = {}
    with contextlib.ExitStack() as stack:
        # Folders that exist go first: they may refuse, and new ones must follow their settings.
        for folder in sorted(seeds, key=_newness):
            wanted = with_training(cell, seed=seeds[folder])
            cells[folder] = cell = stack.enter_context(claim(folder, wanted, extra_weights, resume))
        yield [cells[folder] for folder in seeds]


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each key that differs between two sets of tables, with its two values."""
    first, second = _flatten(first), _flatten(second)
    return [
        (key, json.dumps(first.get(key)), json.dumps(second.get(key)))
        for key in first | second
        if first.get(key) != second.get(key)
    ]


def _newness(folder: Path) -> int:
    with contextlib.suppress(OSError):  # `claim` has the message for that
        return 0 if (folder / runs.CELL).is_file() else 1 if folder.exists() else 2
    return 0


def _unwritable(folder: Path, error: OSError) -> RunError:
    return RunError(f"Cannot write a run to {folder}: {error.strerror}. Choose another --out.")


def _check_free(folder: Path, resume: bool, manifest: str) -> None:
    if (folder / manifest).exists():
        if not resume:
            raise RunError(
                f"{folder} already holds a run. Add --resume to continue it, choose another "
                "--out, or delete the folder to start again."
            )
    elif folder.exists():
        ours = {_LOCK, runs.draft_of(folder / manifest).name}
        if not folder.is_dir() or any(file.name not in ours for file in folder.iterdir()):
            raise RunError(f"{folder} exists and is not a run. Give --out a new or empty folder.")


def _start_or_resume(folder: Path, cell: Cell, extra_weights: dict[str, float]) -> Cell:
    if not (folder / runs.MANIFEST).exists():
        manifest = {
            "format": runs.RUN_FORMAT,
            "extra_terms": extra_weights,
            "versions": {package: version(package) for package in _PACKAGES},
        }
        runs.write_json(folder / runs.MANIFEST, manifest)
    stored_weights = runs.read_manifest(folder).get("extra_terms", {})
    if stored_weights != extra_weights:
        raise RunError(
            f"{folder} was started with the extra loss terms {json.dumps(stored_weights)}, not "
            f"{json.dumps(extra_weights)}. Resume it from Python with the same terms."
        )
    if (folder / runs.CELL).exists():
        cell = _same_cell(folder, cell)
    if not all((folder / name).exists() for name in (runs.CELL, runs.SCENE)):
        store_cell(cell, folder)
    return cell


def _same_cell(folder: Path, cell: Cell) -> Cell:
    stored = read_cell(folder / runs.CELL)
    before, now = stored.model_dump(), cell.model_dump()
    for table in ("training", "loss"):
        now[table] = before[table] | getattr(cell, table).model_dump(exclude_unset=True)
    changes = [f"{key} was {old} and is now {new}" for key, old, new in differences(before, now)]
    for table, key in _FILES:
        old, new = before[table][key], now[table][key]
        if isinstance(old, Bundle) and isinstance(new, Bundle) and old.contents != new.contents:
            changes.append(f"the file of {table}.{key}, {new.origin}, has changed")
    if changes:
        raise RunError(
            f"{folder} was started with other settings: {'; '.join(changes)}. Resume it as it "
            "began, or train into another --out."
        )
    return stored


def _flatten(tables: dict[str, Any]) -> dict[str, Any]:
    obstacles = enumerate(tables.get("obstacles", ()))
    tables = tables | {f"obstacles[{index}]": table for index, table in obstacles}
    return {
        f"{title}.{key}": value
        for title, table in tables.items()
        if isinstance(table, dict)
        for key, value in table.items()
    }
