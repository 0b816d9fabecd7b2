"""Runs the renderer, where OpenGL can be had.

MuJoCo fixes its OpenGL backend on import, and a broken driver can abort the process. So each
backend is tried in a process of its own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mjx_insert.cell.storing import cell_files
from mjx_insert.cell.workcell import Workcell
from mjx_insert.storage.files import SCRATCH, write_files, writing

ARRAYS, PICTURE = "arrays.npz", "picture"
TIMEOUT = 300  # s

_NO_OPENGL = (
    "the renderer failed ({cause}). It needs OpenGL: on Debian or Ubuntu, `sudo apt install "
    "libegl1 libgl1-mesa-dri`. Then run the command again, with MUJOCO_GL unset or set to egl."
)

Rendered = tuple[bytes, None] | tuple[None, str]


def render(workcell: Workcell, kind: Literal["animation", "still"], **arrays: Any) -> Rendered:
    """What the renderer's function `kind` makes of a cell's scene, or else why there is nothing."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as name:
        write_files(cell_files(workcell, Path(name)))
        return render_in(
            Path(name), f"{__package__}.renderer", kind, arrays | {"mount": workcell.robot.mount}
        )


def render_in(folder: Path, module: str, kind: str, arrays: dict[str, Any]) -> Rendered:
    """Likewise for any renderer in this package, and a scratch folder that holds its scenes."""
    with writing(folder / ARRAYS):
        np.savez(folder / ARRAYS, **arrays)
    causes = []
    for backend in _backends():
        if not (cause := _run([module, kind, str(folder)], backend)):
            return (folder / PICTURE).read_bytes(), None
        causes.append(cause)
    return None, _NO_OPENGL.format(cause=causes[0])


def _backends() -> list[str]:
    if chosen := os.environ.get("MUJOCO_GL"):
        return [chosen]
    return ["egl", "osmesa", "glfw"] if sys.platform == "linux" else [""]


def _run(arguments: list[str], backend: str) -> str | None:
    """Returns what went wrong, if anything did."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        subprocess.run(command, env=environment, capture_output=True, timeout=TIMEOUT, check=True)
    except subprocess.TimeoutExpired:
        return f"it took over {TIMEOUT} s"
    except subprocess.CalledProcessError as error:
        return error.stderr.decode(errors="replace").strip().split("\n")[-1][:200] or "it crashed"
    return None
