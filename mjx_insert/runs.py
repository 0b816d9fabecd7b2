"""The layout of a run folder, and how to find and write its files safely."""

import json
import os
from pathlib import Path
from typing import Any

from mjx_insert.errors import RunError
from mjx_insert.presets import PRESET_FOLDER, preset_names

RUN_FORMAT = 1

MANIFEST = "run.json"
CELL = "cell.toml"
SCENE = "scene.xml"
CHECKPOINTS = "checkpoints"
CONTROLLER = "controller.npz"
START = "start.npz"
METRICS = "metrics.jsonl"
EVALUATION = "evaluation.json"
SWEEPS = "sweeps"
SEARCH = "search.json"
SEARCH_PLOT = "search.png"
TRIES = "tries"
REPORT = "report.html"

_METRICS_KEYS = {"update", "updates", "seconds", "skipped", "loss", "gradient_norm"}


def find_run(run: str | os.PathLike[str]) -> Path:
    """The folder of a finished run, or of the preset with that name."""
    folder = Path(run).expanduser()
    if (folder / SEARCH).is_file() and not (folder / CONTROLLER).is_file():
        raise RunError(
            f"{run} holds a search that found no controller, or has not finished. To go on, or to "
            "see what failed, add --resume to the same `mjx-insert fastest` command."
        )
    if not (folder / MANIFEST).is_file():
        if str(run) not in preset_names():
            problem = (
                f"is not a run folder: it has no {MANIFEST}"
                if folder.exists()
                else "does not exist"
            )
            raise RunError(
                f"{run} {problem}. Give the folder that `mjx-insert train` wrote, or a preset: "
                f"{', '.join(preset_names())}."
            )
        folder = PRESET_FOLDER / str(run)
    read_manifest(folder)
    if not (folder / CONTROLLER).is_file():
        raise RunError(
            f"{run} has no {CONTROLLER}, so its training has not finished. Continue it with: "
            f"mjx-insert train {folder / CELL} --out {folder} --resume"
        )
    return folder


def read_manifest(folder: Path) -> dict[str, Any]:
    """The run's format version, and what else `cell.toml` cannot say."""
    return read_versioned(folder / MANIFEST, RUN_FORMAT)


def read_versioned(file: Path, known: int) -> dict[str, Any]:
    """A JSON object whose `format` is the one that this release knows."""
    try:
        document = json.loads(file.read_bytes())
        version = document["format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise damaged(file) from None
    if version != known:
        raise unknown_format(file, version, known)
    return document


def read_metrics(folder: Path, until: float = float("inf")) -> list[dict[str, Any]]:
    """The logged rows up to an update. A last line that a crash cut short is dropped."""
    file = folder / METRICS
    try:
        *lines, last = file.read_text(encoding="utf-8-sig").split("\n")
        if last.count("{") == last.count("}"):
            lines.append(last)
        rows = [json.loads(line) for line in lines if line.strip()]
        if any(_METRICS_KEYS - row.keys() for row in rows):
            raise damaged(file)
        return [row for row in rows if row["update"] <= until]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, AttributeError, TypeError):
        raise damaged(file) from None


def read_failures(folder: Path) -> list[str]:
    """The tolerances that the run missed when it was scored. None, if it never was."""
    file = folder / EVALUATION
    try:
        return [str(failure) for failure in json.loads(file.read_bytes())["failures"]]
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return [f"{EVALUATION} is unreadable, so score it again"]


def unknown_format(file: Path, found: object, known: int) -> RunError:
    """The error for a file from a later release."""
    return RunError(
        f"{file} has format {found!r}, and this release reads format {known}. Upgrade mjx-insert."
    )


def damaged(file: Path) -> RunError:
    """The error for a run's file that cannot be read."""
    return RunError(f"{file} is damaged or unreadable. Restore it from a copy, or train again.")


def write_atomically(file: Path, content: str | bytes) -> None:
    """Replaces a file in one move, so that a crash leaves the old content or the new."""
    draft = draft_of(file)
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(file)


def write_json(file: Path, document: object) -> None:
    """Writes a JSON document atomically."""
    write_atomically(file, json.dumps(document, indent=2) + "\n")


def draft_of(file: Path) -> Path:
    """Where `write_atomically` puts the content before the move."""
    return file.with_name(f".{file.name}.partial")
