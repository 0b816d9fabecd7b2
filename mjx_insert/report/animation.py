"""An episode as an animated WebP, where OpenGL can be had.

MuJoCo fixes its OpenGL backend on import, and a broken driver can abort the process. So each
backend is tried in a process of its own.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from mjx_insert.cell.scene import scene_xml
from mjx_insert.cell.schema import Cell
from mjx_insert.evaluation.simulator import Trace

SCENE, MOTION, PICTURE = "scene.xml", "motion.npz", "animation.webp"
FRAMES = 61
TIMEOUT = 300  # s

_NO_OPENGL = (
    "There is no animation, because the renderer failed ({cause}). It needs OpenGL: on Debian or "
    "Ubuntu, `sudo apt install libegl1 libgl1-mesa-dri`. Then run the report again, with MUJOCO_GL "
    "unset or set to egl."
)


def animate(cell: Cell, trace: Trace) -> tuple[bytes, None] | tuple[None, str]:
    """The whole cell beside a cut-away close-up of the socket, or else why there is no picture."""
    rows = np.linspace(0, len(trace.time) - 1, FRAMES).round().astype(int)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / SCENE).write_text(scene_xml(cell), encoding="utf-8")
        np.savez(
            folder / MOTION,
            qpos=np.hstack([trace.qpos, trace.seat])[rows],
            time=trace.time[rows],
            socket_size=max(2 * cell.outer_radius, 1.5 * cell.socket.depth_mm / 1000),
        )
        causes = []
        for backend in _backends():
            if not (cause := _render(folder, backend)):
                return (folder / PICTURE).read_bytes(), None
            causes.append(cause)
    return None, _NO_OPENGL.format(cause=causes[0])


def _backends() -> list[str]:
    if chosen := os.environ.get("MUJOCO_GL"):
        return [chosen]
    return ["egl", "osmesa", "glfw"] if sys.platform == "linux" else [""]


def _render(folder: Path, backend: str) -> str | None:
    """Returns what went wrong, if anything did."""
    command = [sys.executable, "-m", "mjx_insert.report.renderer", str(folder)]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        subprocess.run(command, env=environment, capture_output=True, timeout=TIMEOUT, check=True)
    except subprocess.TimeoutExpired:
        return f"it took over {TIMEOUT} s"
    except subprocess.CalledProcessError as error:
        return error.stderr.decode(errors="replace").strip().split("\n")[-1][:200] or "it crashed"
    return None
