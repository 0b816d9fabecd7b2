"""The layout of a run folder, and its log of metrics."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import NamedTuple

from mjx_insert.errors import RunError
from mjx_insert.presets import PRESET_FOLDER, preset_names
from mjx_insert.storage.files import cache_folder, reading, write_file, writing
from mjx_insert.storage.sources import JsonObject
from mjx_insert.storage.versions import EVALUATION, RUN, SEARCH

CELL = "cell.toml"
SCENE = "scene.xml"
CHECKPOINTS = "checkpoints"
CONTROLLER = "controller.npz"
START = "start.npz"
METRICS = "metrics.jsonl"
SEARCH_PLOT = "search.png"
TRIES = "tries"
REPORT = "report.html"


class BriefVerdict(NamedTuple):
    """The two keys of `formats.Evaluation` that a deployed controller reads, without pydantic."""

    controller_sha256: str | None
    """SHA-256 of the controller that was scored, or None if the verdict names none."""
    failures: str
    """The failed tolerances in words, joined by semicolons. It is empty for a pass."""


def find_run(run: str | os.PathLike[str]) -> Path:
    """Return the folder of a finished run, or of the preset with that name.

    Raises:
        RunError: if the run is missing, unfinished, damaged or from a later release.
    """
    folder = Path(run).expanduser()
    if SEARCH.exists(folder) and not (folder / CONTROLLER).is_file():
        raise RunError(
            f"{run} holds a search that found no controller, or has not finished. To go on, or to "
            f"see what failed, use: mjx-insert fastest CELL --out {folder} --resume"
        )
    if not RUN.exists(folder):
        if str(run) not in preset_names():
            cause = "does not exist"
            if folder.exists():
                cause = f"is not a run folder: it has no {RUN.name}"
            raise RunError(
                f"{run} {cause}. Give the folder that `mjx-insert train` wrote, or a preset: "
                f"{', '.join(preset_names())}."
            )
        folder = PRESET_FOLDER / str(run)
    RUN.load(folder / RUN.name)
    if not (folder / CONTROLLER).is_file():
        raise RunError(
            f"{run} has no {CONTROLLER}, so its training has not finished. Continue it with: "
            f"mjx-insert train {folder / CELL} --out {folder} --resume"
        )
    return folder


def seed_folder(out: str | os.PathLike[str], seed: int) -> Path:
    """Return the folder in which `train_seeds` puts one seed's run."""
    return Path(out).expanduser() / f"seed-{seed}"


def is_writable(folder: Path) -> bool:
    """Return whether scores may be added to a run. A preset stays as it was shipped."""
    return folder.parent != PRESET_FOLDER and os.access(folder, os.W_OK)


def failure_folder(folder: Path) -> Path:
    """Return the folder in the cache for the FAILED verdict of a preset or a read-only run."""
    path = os.fsencode(folder.resolve())
    return cache_folder() / "failures" / hashlib.sha256(path).hexdigest()


def read_brief_verdict(folder: Path) -> BriefVerdict:
    """Read a folder's verdict. Raise `RunError` if it is missing, damaged or too new."""
    file = folder / EVALUATION.name
    with reading(file, EVALUATION.remedy):
        verdict = EVALUATION.load(file)
        return BriefVerdict(verdict.get("controller_sha256"), "; ".join(verdict["failures"]))


def read_metrics(folder: Path, until: float = math.inf) -> list[JsonObject]:
    """Return the rows of `metrics.jsonl` up to update `until`, without a truncated last line.

    A row has the keys of `formats.MetricsRow`, and whatever its objective logs.
    """
    from mjx_insert.storage.formats import MetricsRow  # `load_controller` needs no pydantic

    file = folder / METRICS
    if not file.exists():
        return []
    with reading(file, "Delete it: only the loss curves are lost with it."):
        *lines, last = file.read_text(encoding="utf-8-sig").split("\n")
        if last.count("{") == last.count("}"):
            lines.append(last)
        rows = [json.loads(line) for line in lines if line.strip()]
        return [
            row for row in rows if MetricsRow.model_validate(row, extra="ignore").update <= until
        ]


def truncate_metrics(folder: Path, until: int) -> list[JsonObject]:
    """Delete the rows of `metrics.jsonl` after update `until`, and return the rest."""
    rows = read_metrics(folder, until)
    write_file(folder / METRICS, "".join(json.dumps(row) + "\n" for row in rows))
    return rows


def append_metrics(folder: Path, row: JsonObject) -> None:
    """Add one row to the folder's log of metrics."""
    file = folder / METRICS
    with writing(file), file.open("a", encoding="utf-8") as stream:
        stream.write(json.dumps(row) + "\n")
