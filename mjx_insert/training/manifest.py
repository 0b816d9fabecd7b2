"""A folder that resumes only with the settings it began with, which a JSON file in it holds."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mjx_insert import runs
from mjx_insert.errors import InputError, RunError
from mjx_insert.training.folder import hold


@contextlib.contextmanager
def claim_settings(
    file: Path, version: int, settings: dict[str, Any], resume: bool, subject: str
) -> Iterator[None]:
    """Holds the file's folder against other runs. `subject` is what the "fingerprint" is of."""
    with hold(file.parent, resume, file.name):
        if not file.exists():
            runs.write_json(file, {"format": version} | settings)
        stored = runs.read_versioned(file, version)
        for key in (key for key, value in settings.items() if stored.get(key) != value):
            change = (
                f"{key} was {json.dumps(stored.get(key))} and is now {json.dumps(settings[key])}"
            )
            raise RunError(
                f"{file.parent} was started with other settings: "
                f"{f'{subject} has changed' if key == 'fingerprint' else change}. Resume it as it "
                "began, or choose another --out."
            )
        yield


def stored_settings(file: Path, version: int) -> dict[str, Any]:
    """What a folder was started with, if it was."""
    return runs.read_versioned(file, version) if file.is_file() else {}


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Raises `InputError` unless a setting is a whole number within these."""
    if not isinstance(value, int) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
