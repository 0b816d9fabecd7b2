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

NO_OPENGL = (
    "There is no animation, because OpenGL did not start. On Debian or Ubuntu, install it with "
    "`sudo apt install libegl1 libgl1-mesa-dri`. Then run the report again, with MUJOCO_GL unset "
    "or set to egl."
)


def animate(cell: Cell, trace: Trace) -> bytes | None:
    """The whole cell beside a cut-away close-up of the socket, or None without OpenGL."""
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
        if any(_render(folder, backend) for backend in _backends()):
            return (folder / PICTURE).read_bytes()
    return None


def _backends() -> list[str]:
    if chosen := os.environ.get("MUJOCO_GL"):
        return [chosen]
    return ["egl", "osmesa", "glfw"] if sys.platform == "linux" else [""]


def _render(folder: Path, backend: str) -> bool:
    command = [sys.executable, "-m", "mjx_insert.report.renderer", str(folder)]
    environment = os.environ | {"MUJOCO_GL": backend}
    try:
        subprocess.run(command, env=environment, capture_output=True, timeout=TIMEOUT, check=True)
    except subprocess.SubprocessError:
        return False
    return True
