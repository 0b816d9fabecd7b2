"""Puts designed pads or a designed lead-in into the cell that they are for."""

import functools
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.cell.attainability import check_attainable
from mjx_insert.cell.lead_in import FILE_NAME, WIDENS, Points, with_lead_in
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import cell_files
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY
from mjx_insert.codesign.scoring import Scored
from mjx_insert.codesign.socket_scores import kept_score
from mjx_insert.codesign.task import Design, Task
from mjx_insert.codesign.tasks import lead_ins, pads
from mjx_insert.codesign.tasks.socket import camera_error
from mjx_insert.errors import CellError
from mjx_insert.insertion.task.task import make_task
from mjx_insert.insertion.training.train import check_memory, train
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files

EPISODES = 1000  # on which each of the arm's controllers is scored
GRASP_OFFSETS = (0.01, 20.0)  # mm: what a cell accepts

_logger = logging.getLogger(__name__)


def check_cell(task: Task, cell: Cell) -> None:
    """Refuses now what would stop the training that follows a socket's design."""
    if task.name == "socket":
        check_attainable(workcell := make_workcell(cell))
        check_memory(make_task(workcell, "auto"))


def fit_pads(cell: Cell, kept: Scored, out: Path) -> dict[str, Any]:
    """Writes the cell with the pads' error as its grasp offset, and returns more of the result."""
    radius = np.sqrt(2 * np.mean(kept.replay_errors**2))  # of a disc with the same mean square
    offset = float(np.clip(math.ceil(100 * radius) / 100, *GRASP_OFFSETS))
    sizes = cell.imperfections.model_copy(update={"grasp_offset_mm": offset})
    workcell = make_workcell(cell.model_copy(update={"imperfections": sizes}))
    try:
        check_attainable(workcell)
    except CellError as error:
        _logger.warning("With these pads, the cell cannot be trained as it is: %s", error)
    files = cell_files(workcell, out)
    del files[out / runs.SCENE]  # that is the gripper's
    write_files(files)
    return {
        "grasp_offset_mm": offset,
        "least_wall_mm": 1000 * pads.LEAST_WALL,
        "cell_lines": f"[imperfections]\ngrasp_offset_mm = {offset}\n",
    }


def lead_in_mm(workcell: Workcell, design: Design) -> Points:
    """A design's corners, as a cell's lead-in has them."""
    points = (1000 * np.asarray(lead_ins.lead_in(workcell, design), float)).round(5)
    points[-1] = round(1000 * lead_ins.mouth(workcell), 6), 0  # whatever float32 made of it
    return points


def fit_lead_in(
    cell: Cell,
    kept: Scored,
    out: Path,
    seed: int,
    updates: int,
    on_progress: ProgressCallback | None,
) -> dict[str, Any]:
    """Writes the cell with its new lead-in, and trains and scores its arm with and without it."""
    workcell = make_workcell(cell)
    designed = with_lead_in(cell, lead_in_mm(workcell, kept.design))
    width = designed.socket.chamfer_mm
    files = cell_files(make_workcell(designed), out)
    files[out / FILE_NAME] = designed.socket.lead_in.text + WIDENS  # type: ignore[union-attr]
    write_files(files)
    result = {
        "least_wall_mm": round(cell.socket.wall_mm - width, 6),
        "camera_error_mm": round(1000 * camera_error(workcell)[0], 2),
        "cell_lines": f'[socket]\nchamfer_mm = {width}\nlead_in = "{FILE_NAME}"\n',
        "episodes": EPISODES,
    }
    for method, each, prefix in (CONTROL_ONLY, cell, f"{CONTROL_ONLY}_"), (CODESIGN, designed, ""):
        _logger.info("Training the arm, with %s socket.", "its own" if prefix else "the new")
        report = on_progress and functools.partial(_labelled, on_progress, method)
        count = max(updates, cell.training.updates)
        train(
            each,
            out / method,
            seed=seed,
            updates=count,
            resume=True,
            engine="auto",
            on_progress=report,
        )
        figures = dict(kept_score(out / method, EPISODES))
        figures["force_n"] = figures.pop("error")
        result |= {prefix + name: value for name, value in figures.items()}
    return result


def _labelled(on_progress: ProgressCallback, method: str, row: dict[str, Any]) -> None:
    on_progress(row | {"method": method})
