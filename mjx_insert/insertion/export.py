"""`export`: a run's controller as C and ONNX files, after checks of the run and the destination."""

import logging
import os
import re
from pathlib import Path

import jax
import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.export.c_source import (
    DEFAULT_PREFIX,
    c_example,
    c_header,
    c_source,
    example_name,
)
from mjx_insert.controller.export.metadata import is_sealed, provenance_of, seal
from mjx_insert.controller.export.onnx_model import onnx_model
from mjx_insert.controller.features import Observation
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.verdicts import judge, read_run, stored_verdict
from mjx_insert.storage import runs
from mjx_insert.storage.files import drafts_of, exclusive, reading, write_files, writing
from mjx_insert.storage.formats import Evaluation

_PREFIX = re.compile(r"[A-Za-z]\w{0,39}", re.ASCII)
# An export writes or #includes files with these names, so a prefix would clash with them.
_RESERVED_PREFIX = re.compile(r"(\w+_)?example|math|stdint|stdio", re.IGNORECASE)

_logger = logging.getLogger(__name__)


def export(
    run: str | os.PathLike[str], out: str | os.PathLike[str], *, prefix: str = DEFAULT_PREFIX
) -> list[Path]:
    """Write a run's whole controller as C99 and as ONNX.

    The files state the run's verdict, or that it has none. A run whose stored verdict is not for
    these weights and this cell is scored again.

    If any of the four files cannot be written, an earlier export stays as it was. An export that is
    killed leaves no header, and files of two exports do not build together.

    Args:
        run: A run folder, or the name of a preset.
        out: The folder to write in. The untouched files of an earlier export there are replaced,
            and no other file is.
        prefix: The name of the files, and the start of every C symbol.

    Returns:
        The paths of `controller.h`, `controller.c`, `example.c` and `controller.onnx`.

    Raises:
        InputError: If the run cannot be read, the prefix is not a name in C, or `out` cannot be
            written or has a file in the way.
    """
    files, _ = write_export(run, out, prefix, always_score=False)
    return files


def write_export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    prefix: str,
    always_score: bool,
) -> tuple[list[Path], Evaluation | None]:
    """Export a run as `export` does, and return the files and the verdict, if there is one.

    With `always_score`, a run that has no stored verdict is scored first.
    """
    prefix = _checked_prefix(prefix)
    folder = Path(out).expanduser()
    loaded = read_run(run)
    controller = loaded.controller
    workcell = loaded.workcell
    with reading(loaded.folder / runs.CONTROLLER):
        arrays = jax.tree.leaves((controller.policy, controller.envelope))
        if any((abs(array) > np.finfo(np.float32).max).any() for array in arrays):
            raise ValueError("a number is too large for float32")
    header = folder / f"{prefix}.h"
    source = folder / f"{prefix}.c"
    example = folder / example_name(prefix)
    model = folder / f"{prefix}.onnx"
    files = [header, source, example, model]
    with writing(folder), exclusive(folder):
        _check_destination(folder, files)

    needs_verdict = always_score or Evaluation.read_if_intact(loaded.folder)
    evaluation = judge(loaded) if needs_verdict else stored_verdict(loaded)
    run_name = os.fsencode(loaded.folder.resolve().name).decode(errors="replace")
    provenance = provenance_of(run_name, loaded.digests, evaluation)
    contents = {
        header: c_header(controller, provenance, prefix).encode(),
        source: c_source(controller, provenance, prefix).encode(),
        example: c_example(controller, _first_observation(workcell), prefix).encode(),
        model: onnx_model(controller, provenance).SerializeToString(),
    }
    _replace_export(folder, {file: seal(content) for file, content in contents.items()}, header)
    if provenance.verdict.word == "failed":
        _logger.warning("Warning: this run failed its cell, and the exported files say so.")
    return files, evaluation


def _replace_export(folder: Path, contents: dict[Path, bytes], header: Path) -> None:
    """Write an export under a lock, so that a header is never beside another export's files."""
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
    """Return a prefix without trailing underscores. Raise `InputError` if it cannot be used."""
    prefix = given.rstrip("_")
    if not _PREFIX.fullmatch(prefix) or _RESERVED_PREFIX.fullmatch(prefix):
        raise InputError(
            f"{given[:60]!r} cannot be a prefix. Give a letter and up to 39 more letters, digits or"
            " underscores, such as vial_10ml. It may not end in example, or name a header of C."
        )
    return prefix


def _first_observation(workcell: Workcell) -> Observation:
    """Return the observation at the start of one of the cell's episodes, in the base frame."""
    start = sample_episodes(workcell, 1, 0).pick(0)
    return Observation(
        qpos=start.qpos,
        qvel=0 * start.qpos,
        target_pos=start.target_pos @ workcell.mount,
        target_vel=start.velocity_at(0.0) @ workcell.mount,
        time=0.0,
        target_yaw=start.target_yaw or 0.0,
        pick_pos=None if start.pick_pos is None else start.pick_pos @ workcell.mount,
    )


def _check_destination(folder: Path, files: list[Path]) -> None:
    """Raise `InputError` if one of the files exists, unless an export wrote it just as it is."""
    with writing(folder):
        existing = filter(os.path.lexists, files)
        foreign = [
            file.name for file in existing if not (file.is_file() and is_sealed(file.read_bytes()))
        ]
    if foreign:
        raise InputError(
            f"{folder} holds {', '.join(foreign)}, which export did not write, or which changed "
            "since. Move what is in the way, or choose another folder."
        )
