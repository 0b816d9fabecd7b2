"""Rendering in a process of its own, with whichever OpenGL backend works.

MuJoCo fixes its OpenGL backend on import, and a broken driver can abort the process. So each
backend is tried in a new process, which exchanges files with this one through a scratch folder.
"""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mjx_insert.storage.files import writing

ARRAYS = "arrays.npz"
"""Name of the file in the scratch folder that holds the renderer's input."""
PICTURE = "picture"
"""Name of the file in the scratch folder that the renderer writes."""

PictureKind = Literal["animation", "still"]
"""What a renderer draws: an animation as WebP, or a still as PNG."""

_TIMEOUT_S = 300
_NO_OPENGL = (
    "the renderer failed ({cause}). It needs OpenGL: on Debian or Ubuntu, `sudo apt install "
    "libegl1 libgl1-mesa-dri`. Then run the command again, with MUJOCO_GL unset or set to egl."
)


class Rendered(NamedTuple):
    """A rendered image or animation, or the reason why there is none."""

    picture: bytes | None
    """Content of the PNG or WebP file, or None if no backend worked."""
    problem: str | None
    """Cause of the failure and its fix, worded to follow "because". None after a success."""


def render_in(
    folder: Path, module: str, kind: PictureKind, arrays: Mapping[str, ArrayLike]
) -> Rendered:
    """Run a renderer in a new process, with each OpenGL backend in turn until one works.

    Args:
        folder: a scratch folder that holds the scenes to draw.
        module: the renderer's dotted name. It is run as `python -m MODULE KIND FOLDER`, reads
            `ARRAYS` in the folder, and writes `PICTURE` there.
        kind: whether to draw an animation or a still image.
        arrays: the renderer's input.
    """
    with writing(folder / ARRAYS):
        np.savez(folder / ARRAYS, allow_pickle=False, **arrays)
    causes = []
    for backend in _backends():
        cause = _run([module, kind, str(folder)], backend)
        if cause is None:
            return Rendered((folder / PICTURE).read_bytes(), None)
        causes.append(cause)
    return Rendered(None, _NO_OPENGL.format(cause=causes[0]))


def _backends() -> list[str]:
    """Return the values of `MUJOCO_GL` to try. The empty one is MuJoCo's default."""
    if chosen := os.environ.get("MUJOCO_GL"):
        return [chosen]
    return ["egl", "osmesa", "glfw"] if sys.platform == "linux" else [""]


def _run(arguments: list[str], backend: str) -> str | None:
    """Run a module with one backend, and return what went wrong, or None if nothing did."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        subprocess.run(
            command, env=environment, capture_output=True, timeout=_TIMEOUT_S, check=True
        )
    except subprocess.TimeoutExpired:
        return f"it took over {_TIMEOUT_S} s"
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.decode(errors="replace").strip().split("\n")[-1]
        return last_line[:200] or "it crashed"
    return None
