"""The layout of a co-design's folder, and starting or resuming one."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mjx_insert import runs
from mjx_insert.errors import RunError
from mjx_insert.training.folder import hold

CODESIGN_FORMAT = 1

MANIFEST, RESULT, PARTS = "codesign.json", "result.json", "parts"
METHODS = ("control_only", "codesign")  # each has a folder
SOLUTION, REPLAY = "solution.json", "replay.npy"


@contextlib.contextmanager
def claim(folder: Path, settings: dict[str, Any], resume: bool) -> Iterator[None]:
    """Holds the folder against other runs. It resumes only with the settings it began with."""
    with hold(folder, resume, MANIFEST):
        if not (folder / MANIFEST).exists():
            runs.write_json(folder / MANIFEST, {"format": CODESIGN_FORMAT} | settings)
        stored = runs.read_versioned(folder / MANIFEST, CODESIGN_FORMAT)
        changes = [
            "the task's definition has changed"
            if key == "fingerprint"
            else f"{key} was {json.dumps(stored.get(key))} and is now {json.dumps(value)}"
            for key, value in settings.items()
            if stored.get(key) != value
        ]
        if changes:
            raise RunError(
                f"{folder} was started with other settings: {changes[0]}. Resume it as it began, "
                "or choose another --out."
            )
        yield


def stored_settings(folder: Path) -> dict[str, Any]:
    """What a folder was started with, if it was."""
    file = folder / MANIFEST
    return runs.read_versioned(file, CODESIGN_FORMAT) if file.is_file() else {}


def read_result(folder: str | Path) -> dict[str, Any]:
    """What `optimize` returned for a folder."""
    file = Path(folder).expanduser() / RESULT
    if not file.is_file():
        raise RunError(
            f"{folder} holds no finished co-design. Run `mjx-insert codesign` to its end."
        )
    return runs.read_versioned(file, CODESIGN_FORMAT)
