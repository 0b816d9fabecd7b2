"""`export`: checks the run and the destination, and writes the files."""

import os
from pathlib import Path

import jax
import numpy as np

from mjx_insert import runs
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.reading import read_cell
from mjx_insert.errors import InputError
from mjx_insert.exports.c_source import c_example, c_header, c_source
from mjx_insert.exports.onnx_model import onnx_model
from mjx_insert.exports.seals import is_sealed, seal
from mjx_insert.runtime import read_controller

FILES = ("controller.h", "controller.c", "example.c", "controller.onnx")


def export(run: str | os.PathLike[str], out: str | os.PathLike[str]) -> list[Path]:
    """Writes the whole controller of a run folder or a preset as C99 and as ONNX.

    It replaces the untouched files of an earlier export in the folder `out`, and no other file.

    Returns:
        The paths of `controller.h`, `controller.c`, `example.c` and `controller.onnx`.

    Raises:
        InputError: if the run cannot be read, or `out` cannot be written or has a file in the way.
    """
    source, folder = runs.find_run(run), Path(out).expanduser()
    controller, cell = read_controller(source / runs.CONTROLLER), read_cell(source / runs.CELL)
    arrays = jax.tree.leaves((controller.wiring, controller.layers, controller.envelope))
    if any((abs(array) > np.finfo(np.float32).max).any() for array in arrays):
        raise runs.damaged(source / runs.CONTROLLER)
    _check_destination(folder)

    name = os.fsencode(source.resolve().name).decode(errors="replace")
    contents = [
        c_header(controller, name).encode(),
        c_source(controller).encode(),
        c_example(controller, sample_episodes(cell, 1, 0).pick(0)).encode(),
        onnx_model(controller, name).SerializeToString(),
    ]
    files = [folder / each for each in FILES]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in zip(files, contents, strict=True):
            runs.write_atomically(file, seal(content))
    except OSError as error:
        raise _unwritable(folder, error.strerror) from None
    return files


def _check_destination(folder: Path) -> None:
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if _is_taken(each))
        foreign = [
            file.name
            for file in (folder / each for each in FILES)
            if _is_taken(file) and not (file.is_file() and is_sealed(file.read_bytes()))
        ]
    except (OSError, ValueError) as error:
        raise _unwritable(folder, getattr(error, "strerror", error)) from None
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise _unwritable(folder, f"{nearest} is not a writable folder")
    if foreign:
        raise InputError(
            f"{folder} holds {', '.join(foreign)}, which export did not write, or which changed "
            "since. Move what is in the way, or choose another folder."
        )


def _is_taken(path: Path) -> bool:
    """Unlike `exists`, it sees a broken link, and raises for a path that can never be written."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def _unwritable(folder: Path, reason: object) -> InputError:
    return InputError(f"Cannot export to {folder}: {reason}. Choose another folder.")
