"""An episode as an animated WebP."""

import numpy as np

from mjx_insert.cell.schema import Cell
from mjx_insert.evaluation.simulator import Trace
from mjx_insert.report.opengl import Rendered, render

FRAMES = 61


def animate(cell: Cell, trace: Trace) -> Rendered:
    """The whole cell beside a cut-away close-up of the socket, or else why there is no picture."""
    rows = np.linspace(0, len(trace.time) - 1, FRAMES).round().astype(int)
    picture, cause = render(
        cell,
        "animation",
        qpos=np.hstack([trace.qpos, trace.seat])[rows],
        time=trace.time[rows],
        socket_size=max(2 * cell.outer_radius, 1.5 * cell.socket.depth_mm / 1000),
    )
    return (picture, None) if picture else (None, f"There is no animation, because {cause}")
