"""The animation of one episode."""

from typing import Any

import numpy as np

from mjx_insert.cell.scene import scene_qpos
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.report.renderer import render_cell
from mjx_insert.insertion.report.replays import phases
from mjx_insert.reporting.opengl import Rendered

FRAMES = 61
CYCLE_FRAMES = 71


def animate(workcell: Workcell, trace: Trace, yaw: Any = None) -> Rendered:
    """The whole cell beside a cut-away close-up of the socket, or else why there is no picture.

    `yaw` is the episode's `target_yaw`, which a cell with a turned socket needs.
    """
    count = CYCLE_FRAMES if workcell.cycle else FRAMES
    rows = np.linspace(0, len(trace.time) - 1, count).round().astype(int)
    qpos, parts = scene_qpos(trace.qpos, trace.seat, yaw), phases(workcell, trace)
    size = max(2 * workcell.socket.outer_radius, 1.5 * workcell.socket.depth)
    distances = 1000 * np.linalg.norm(trace.tip - trace.seat, axis=1)
    arrays: dict[str, Any] = dict(  # noqa: C408
        qpos=qpos[rows],
        release_qpos=qpos[trace.released],
        held=rows <= trace.released,
        # In a cycle, the close-up also shows the gripper leave the bottle.
        socket_size=max(size, workcell.bottle.height) if workcell.cycle else size,
        titles=[
            f"{1000 * time:.0f} ms   {next(part.name for part in parts if time <= part.end)}"
            for time in trace.time[rows]
        ],
        captions=[
            f"{distances[row]:.3f} mm to the seat" if row <= trace.released else "released"
            for row in rows
        ],
    )
    if trace.neighbours:
        arrays["neighbour_offsets"] = trace.neighbours.offset
        arrays["neighbour_yaws"] = trace.neighbours.yaw
        arrays["neighbours_filled"] = trace.neighbours.filled
    picture, cause = render_cell(workcell, "animation", arrays)
    return Rendered(picture, cause and f"There is no animation, because {cause}")
