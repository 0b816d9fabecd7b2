"""`export`: checks the run and the destination, and writes the files."""

import logging
import os
import re
from pathlib import Path

import jax
import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.export.c_source import (
    DEFAULT_PREFIX,
    c_example,
    c_header,
    c_source,
    example_name,
)
from mjx_insert.controller.export.interface import is_sealed, origin_of, seal
from mjx_insert.controller.export.onnx_model import onnx_model
from mjx_insert.controller.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.verdicts import judge, read_run, stored_verdict
from mjx_insert.storage import runs
from mjx_insert.storage.files import drafts_of, exclusive, reading, write_files, writing
from mjx_insert.storage.formats import Evaluation

_TAKEN = r"(\w+_)?example|math|stdint|stdio"  # files of these names are included or written

_logger = logging.getLogger(__name__)


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str], *, prefix: str = DEFAULT_PREFIX
) -> list[Path]:
    """Writes the whole controller of a run folder or a preset as C99 and as ONNX.

    It replaces the untouched files of an earlier export in the folder `out`, and no other file.
    If any of the four cannot be written, the earlier export stays as it was. The files state the
    run's verdict, or that it has none. A run whose stored verdict is not for these weights and this
    cell is scored again. An export that is killed leaves no header, and files of two exports do
    not build together. `prefix` names the files, and the C symbols.

    Returns:
        The paths of `controller.h`, `controller.c`, `example.c` and `controller.onnx`.

    Raises:
        InputError: if the run cannot be read, or `out` cannot be written or has a file in the way.
    """
    return write_export(run, out, prefix, always_score=False)[0]


def write_export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    prefix: str,
    always_score: bool,
) -> tuple[list[Path], Evaluation | None]:
    """Export a run, and return its verdict too. `always_score` scores a run that has none."""
    prefix = _checked_prefix(prefix)
    folder = Path(out).expanduser()
    loaded = read_run(run)
    source = loaded.folder
    controller = loaded.controller
    workcell = make_workcell(loaded.cell)
    with reading(source / runs.CONTROLLER):
        arrays = jax.tree.leaves((controller.policy, controller.envelope))
        if any((abs(array) > np.finfo(np.float32).max).any() for array in arrays):
            raise ValueError("a number is too large for float32")
    names = [f"{prefix}.h", f"{prefix}.c", example_name(prefix), f"{prefix}.onnx"]
    files = [folder / each for each in names]
    with writing(folder), exclusive(folder):
        _check_destination(folder, files)

    name = os.fsencode(source.resolve().name).decode(errors="replace")
    due = always_score or Evaluation.read_if_intact(source)
    evaluation = judge(loaded) if due else stored_verdict(loaded)
    origin = origin_of(name, loaded.digests, evaluation)
    contents = [
        c_header(controller, origin, prefix).encode(),
        c_source(controller, origin, prefix).encode(),
        c_example(controller, _first_observation(workcell), prefix).encode(),
        onnx_model(controller, origin).SerializeToString(),
    ]
    _replace_export(folder, dict(zip(files, map(seal, contents), strict=True)), header=files[0])
    if origin.verdict.word == "failed":
        _logger.warning("Warning: this run failed its cell, and the exported files say so.")
    return files, evaluation


def _replace_export(folder: Path, contents: dict[Path, bytes], header: Path) -> None:
    """Write one export at a time, so that a header is only ever beside its own files."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        _check_destination(folder, list(contents))  # again, since scoring may have taken minutes
        for file in contents:
            for draft in drafts_of(file):
                with writing(draft):
                    draft.unlink(missing_ok=True)
        write_files(contents, marker=header)


def _checked_prefix(given: str) -> str:
    prefix = given.rstrip("_")
    if not re.fullmatch(r"[A-Za-z]\w{0,39}", prefix, re.ASCII) or re.fullmatch(
        _TAKEN, prefix, re.I
    ):
        raise InputError(
            f"{given[:60]!r} cannot be a prefix. Give a letter and up to 39 more letters, digits or"
            " underscores, such as vial_10ml. It may not end in example, or name a header of C."
        )
    return prefix


def _first_observation(workcell: Workcell) -> Observation:
    """The start of an episode, in the base frame."""
    start = sample_episodes(workcell, 1, 0).pick(0)
    seat, belt = start.target_pos @ workcell.mount, start.velocity_at(0.0) @ workcell.mount
    return Observation(start.qpos, 0 * start.qpos, seat, belt, 0.0, start.target_yaw or 0.0)


def _check_destination(folder: Path, files: list[Path]) -> None:
    with writing(folder):
        taken = filter(os.path.lexists, files)
        foreign = [
            file.name for file in taken if not (file.is_file() and is_sealed(file.read_bytes()))
        ]
    if foreign:
        raise InputError(
            f"{folder} holds {', '.join(foreign)}, which export did not write, or which changed "
            "since. Move what is in the way, or choose another folder."
        )
