"""Beginning or resuming long work in a folder: a run, a search, a co-design or a fit."""

from __future__ import annotations

import contextlib
import json
import numbers
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from mjx_insert.errors import InputError, RunError
from mjx_insert.storage.files import drafts_of, writing

if TYPE_CHECKING:
    from mjx_insert.storage.formats import (
        DesignManifest,
        Document,
        FitManifest,
        Manifest,
        Signature,
    )

LOCK = ".lock"
MAX_SEED = 2**31 - 1
MAX_UPDATES = 1_000_000


@contextlib.contextmanager
def lock_output[D: Document](folder: Path, manifest: D, resume: bool) -> Iterator[D]:
    """Lock a folder against other writers, and yield the manifest that it was begun with.

    A manifest is the JSON file, such as `run.json`, that records the settings of the work.

    Args:
        folder: a new or empty folder, or with `resume` one that has a manifest of this type.
        manifest: the file to write if the folder has none. It marks the kind of work.
        resume: whether to accept a folder that has been begun.

    Raises:
        RunError: if the folder is in use, holds something else, or cannot be written.
    """
    with writing(folder):
        _check_free(folder, manifest, resume)
        folder.mkdir(parents=True, exist_ok=True)
    with lock_folder(folder):
        with writing(folder):
            _check_free(folder, manifest, resume)  # again, now that no one else can write
        if not manifest.file.exists(folder):
            manifest.write(folder)
        yield manifest.read(folder)


@contextlib.contextmanager
def lock_matching_output(folder: Path, manifest: Manifest, resume: bool) -> Iterator[None]:
    """Lock a folder, and raise `RunError` if it was begun with other settings or signatures."""
    with lock_output(folder, manifest, resume) as stored:
        before = stored.model_dump(exclude={"signatures"})
        changed = changes(before, manifest.model_dump(exclude={"signatures"}))
        refuse_changes(folder, changed + _changed_signatures(stored, manifest.signatures))
        _store_signatures(folder, stored, manifest.signatures)
        yield


def check_signatures(folder: Path, stored: Manifest, signatures: Mapping[str, Signature]) -> None:
    """Store signatures in a locked folder, or raise `RunError` if it was begun with other ones."""
    refuse_changes(folder, _changed_signatures(stored, signatures))
    _store_signatures(folder, stored, signatures)


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Hold the lock of a folder, or raise `RunError` at once if another writer holds it."""
    import filelock  # which is slow to import, and which `load_controller` does not need

    with contextlib.ExitStack() as stack:
        with writing(folder):
            try:
                stack.enter_context(filelock.FileLock(folder / LOCK, blocking=False))
            except filelock.Timeout:
                raise RunError(
                    f"Another training is writing to {folder}. Wait for it, or choose another "
                    "output folder."
                ) from None
        yield


def resumed_manifest[D: Document](folder: Path, kind: type[D], resume: bool) -> D | None:
    """Return the manifest of the work that resumes in a folder, or None if the work is new."""
    return kind.read(folder) if resume and kind.file.exists(folder) else None


def seed_and_updates(
    stored: DesignManifest | FitManifest | None, seed: int | None, updates: int | None, usual: int
) -> tuple[int, int]:
    """Return the seed and the number of updates: as given, as stored, or else 0 and `usual`.

    Raises:
        InputError: if a number that is given or stored is out of range.
    """
    if seed is None:
        seed = stored.seed if stored else 0
    if updates is None and stored:
        updates = stored.updates
    seed = checked_integer("seed", seed, 0, MAX_SEED)
    if updates is None:
        return seed, usual
    return seed, checked_integer("updates", updates, 1, MAX_UPDATES)


def checked_integer(name: str, value: object, low: int, high: int) -> int:
    """Return an argument as an `int`. Raise `InputError` unless it is an integer in [low, high]."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number <= high:
            return number
    raise InputError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")


def refuse_changes(folder: Path, changed: list[str]) -> None:
    """Raise `RunError` if `changed` lists any difference from how the folder was begun."""
    if changed:
        raise RunError(
            f"{folder} was started with other settings: {'; '.join(changed)}. Resume it as it "
            "began, or choose another output folder."
        )


def changes(
    before: Mapping[str, object], now: Mapping[str, object], form: str = "{} was {} and is now {}"
) -> list[str]:
    """Describe each dotted key whose value differs between two sets of nested tables.

    `form` is formatted with the key, its value before, and its value now.
    """
    old = _flatten(before)
    new = _flatten(now)
    return [
        form.format(key, json.dumps(old.get(key)), json.dumps(new.get(key)))
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def _flatten(tables: Mapping[str, object]) -> dict[str, object]:
    """Return the values of nested tables by dotted key, as JSON would read them back."""
    flat: dict[str, object] = {}

    def add(key: str, value: object) -> None:
        if isinstance(value, dict):
            for name, inner in value.items():
                add(f"{key}.{name}", inner)
        elif isinstance(value, list) and all(isinstance(each, dict) for each in value):
            for index, inner in enumerate(value):
                add(f"{key}[{index}]", inner)
        else:
            flat[key] = value

    for key, value in json.loads(json.dumps(tables)).items():
        add(key, value)
    return flat


def _changed_signatures(stored: Manifest, signatures: Mapping[str, Signature]) -> list[str]:
    # A signature that the manifest lacks is not compared, so deleting one permits a change.
    return [
        f"{name} has changed"
        for name, signature in signatures.items()
        if not stored.signatures.get(name, signature).matches(signature)
    ]


def _store_signatures(folder: Path, stored: Manifest, signatures: Mapping[str, Signature]) -> None:
    if stored.signatures != signatures:
        stored.model_copy(update={"signatures": dict(signatures)}).write(folder)


def _check_free(folder: Path, manifest: Document, resume: bool) -> None:
    if manifest.file.exists(folder):
        if not resume:
            raise RunError(
                f"{folder} already holds a run. Use the resume option to continue it, choose "
                "another output folder, or delete this one to start again."
            )
    elif folder.exists():
        ours = {LOCK, *(draft.name for draft in drafts_of(folder / manifest.file.name))}
        if not folder.is_dir() or any(file.name not in ours for file in folder.iterdir()):
            raise RunError(
                f"{folder} exists and is not a run of this kind. Choose an output folder that is "
                "new or empty."
            )
