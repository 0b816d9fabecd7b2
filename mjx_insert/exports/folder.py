"""`export`: checks the run and the destination, and writes the files."""

import os
from pathlib import Path

import jax
import numpy as np

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.storing import read_run_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.control.loading import read_controller
from mjx_insert.control.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.exports.c_source import c_example, c_header, c_source
from mjx_insert.exports.interface import is_sealed, seal
from mjx_insert.exports.onnx_model import onnx_model
from mjx_insert.storage import runs
from mjx_insert.storage.documents import reading
from mjx_insert.storage.files import write_files, writing

FILES = ("controller.h", "controller.c", "example.c", "controller.onnx")


def export(run: str | os.PathLike[str], out: str | os.PathLike[str]) -> list[Path]:
    """Writes the whole controller of a run folder or a preset as C99 and as ONNX.

    It replaces the untouched files of an earlier export in the folder `out`, and no other file.
    If any of the four cannot be written, the earlier export stays as it was.

    Returns:
        The paths of `controller.h`, `controller.c`, `example.c` and `controller.onnx`.

    Raises:
        InputError: if the run cannot be read, or `out` cannot be written or has a file in the way.
    """
    source, folder = runs.find_run(run), Path(out).expanduser()
    controller = read_controller(source / runs.CONTROLLER)
    workcell = make_workcell(read_run_cell(source))
    with reading(source / runs.CONTROLLER):
        arrays = jax.tree.leaves((controller.policy, controller.envelope))
        if any((abs(array) > np.finfo(np.float32).max).any() for array in arrays):
            raise ValueError("a number is too large for float32")
    _check_destination(folder)

    name = os.fsencode(source.resolve().name).decode(errors="replace")
    contents = [
        c_header(controller, name).encode(),
        c_source(controller).encode(),
        c_example(controller, _first_observation(workcell)).encode(),
        onnx_model(controller, name).SerializeToString(),
    ]
    files = [folder / each for each in FILES]
    write_files(dict(zip(files, map(seal, contents), strict=True)))
    return files


def _first_observation(workcell: Workcell) -> Observation:
    """The start of an episode, in the base frame."""
    start = sample_episodes(workcell, 1, 0).pick(0)
    seat, belt = start.target_pos @ workcell.mount, start.velocity_at(0.0) @ workcell.mount
    return Observation(start.qpos, 0 * start.qpos, seat, belt, 0.0, start.target_yaw or 0.0)


def _check_destination(folder: Path) -> None:
    with writing(folder):
        taken = (file for file in (folder / each for each in FILES) if os.path.lexists(file))
        foreign = [
            file.name for file in taken if not (file.is_file() and is_sealed(file.read_bytes()))
        ]
    if foreign:
        raise InputError(
            f"{folder} holds {', '.join(foreign)}, which export did not write, or which changed "
            "since. Move what is in the way, or choose another folder."
        )
