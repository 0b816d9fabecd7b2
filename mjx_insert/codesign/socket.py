"""The `socket` task: a socket's lead-in, learned together with the controller that meets it."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

from mjx_insert.cell.reading import with_training
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.socket import wall_profile
from mjx_insert.cell.storing import cell_files, read_run_cell, store_run_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codesign import socket_shape
from mjx_insert.codesign.folder import CODESIGN, CONTROL_ONLY
from mjx_insert.codesign.meshes import to_stl
from mjx_insert.codesign.socket_scores import kept_score
from mjx_insert.control.config import PolicyConfig
from mjx_insert.errors import CellError
from mjx_insert.insertion.folder import claim_run, is_trained
from mjx_insert.insertion.jobs import finish_round, make_job, task_block
from mjx_insert.insertion.losses import loss_terms
from mjx_insert.insertion.objective import make_objective
from mjx_insert.insertion.scaling import make_config
from mjx_insert.insertion.task import InsertionTask, make_task
from mjx_insert.insertion.training import train
from mjx_insert.optim.fitting import Progress, fit
from mjx_insert.optim.loop import Objective
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files

PART = "parts/socket.stl"
EPISODES = 1000
SHAPING_FROM = 0.35  # the share of the updates


def check_socket_cell(cell: Cell) -> None:
    """Raises `CellError` if a lead-in could make no difference in this cell."""
    if cell.bottle.size_mm:
        raise CellError(
            "A lead-in can be designed for a round bottle only. Give bottle.diameter_mm in place "
            "of size_mm, or start from the preset tight."
        )
    if not cell.tolerances.touch:
        raise CellError(
            "The bottle may not touch the socket in this cell, so a lead-in has nothing to guide. "
            "Set touch = true under [tolerances], or start from the preset tight."
        )
    if not cell.trains_with_contact:
        raise CellError(
            "This cell trains without contact, so training cannot feel a lead-in. Set "
            "contact = true under [training]."
        )
    if not cell.socket.chamfer_mm:
        raise CellError(
            "socket.chamfer_mm = 0 leaves no room for a lead-in. Set it to how far the mouth may "
            "reach outside the bore, such as 2."
        )
    if cell.socket.chamfer_mm >= socket_shape.DEPTH_SHARE * cell.socket.depth_mm:
        raise CellError(
            f"socket.chamfer_mm = {cell.socket.chamfer_mm:g} already takes half of "
            "socket.depth_mm, which is all that a lead-in may. Make it narrower."
        )


def design_socket(
    cell: Cell,
    out: Path,
    *,
    seed: int = 0,
    updates: int | None = None,
    on_progress: Progress | None = None,
) -> dict[str, Any]:
    """Designs a lead-in for a cell, and scores it against the cell's own socket in C MuJoCo.

    It takes up whatever is in `out`. That gets a run folder for each method, the part as an STL,
    and the cell with its new lead-in as `cell.toml`, `lead_in.toml` and `scene.xml`. The errors
    in the result are 95th percentiles of the peak force.

    Raises:
        InputError: for a cell that `check_socket_cell` refuses, or other settings than `out` has.
    """
    check_socket_cell(cell)
    if cell.training.extra_rounds:  # a shape is learned in one round, so both methods get one
        cell = with_training(cell, extra_rounds=0)
    # This one goes first, because it checks that a resumed design has the same cell and settings.
    plain = out / CONTROL_ONLY
    report = on_progress and (lambda row: on_progress(row | {"method": CONTROL_ONLY}))
    if not (plain / runs.CELL).exists():  # no extra rounds, which the other method would not get
        updates = cell.training.updates if updates is None else updates
    train(cell, plain, seed=seed, updates=updates, resume=True, engine="auto", on_progress=report)
    designed = make_workcell(train_with_shape(read_run_cell(plain), out / CODESIGN, on_progress))
    part = to_stl(socket_shape.socket_mesh(designed.socket))
    write_files({out / PART: part} | cell_files(designed, out))
    after, before = (kept_score(out / method, EPISODES) for method in (CODESIGN, CONTROL_ONLY))
    before = {f"{CONTROL_ONLY}_{name}": value for name, value in before.items()}
    return {"task": "socket", "unit": "N", "episodes": EPISODES, **after, **before}


def train_with_shape(cell: Cell, folder: Path, on_progress: Progress | None = None) -> Cell:
    """Trains or resumes a run whose lead-in is among its parameters, and returns its final cell."""
    # A run that was stopped at the very end already has its new lead-in.
    begun, design = (folder / runs.CELL).exists(), socket_shape.first_design()
    first = read_run_cell(folder) if begun else socket_shape.shaped_cell(cell, design)
    with claim_run(folder, first, {}, resume=True) as cell:
        if is_trained(folder):
            return cell
        task = make_task(make_workcell(cell), "auto")
        job = make_job(folder, task.workcell)
        params = {"network": job.params, "lead_in": design}
        job = job._replace(
            params=params,
            plan=job.plan._replace(conditions=()),
            finish=None,
            labels={"method": CODESIGN},
        )
        block = task_block(task, joint_objective(task, make_config(task.workcell)))
        (params,) = fit([job], block, on_progress)
        designed = make_workcell(socket_shape.shaped_cell(cell, params["lead_in"]))
        store_run_cell(designed, folder)
        finish_round(folder, designed, params["network"])
    return designed.cell


def joint_objective(task: InsertionTask, config: PolicyConfig) -> Objective:
    """Training's usual loss, as a function of the "network" and of the design of the "lead_in"."""
    cell, terms = task.cell, loss_terms(task.cell, {})

    def objective(params: PyTree, key: PRNGKeyArray, progress: Array) -> tuple[Array, PyTree]:
        # While contact is soft and the arm cannot aim, the gradient says nothing of the shape.
        design = params["lead_in"]
        design = jnp.where(progress > SHAPING_FROM, design, jax.lax.stop_gradient(design))
        points = socket_shape.designed_points(cell, design)
        shaped = dataclasses.replace(task, wall=wall_profile(task.workcell.socket, points / 1000))
        loss, extras = make_objective(shaped, config, terms)(params["network"], key, progress)
        return loss, extras | {"lead_in_depth_mm": points[0, 1]}

    return objective
