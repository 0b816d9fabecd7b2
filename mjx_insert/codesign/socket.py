"""The `socket` task: a socket's lead-in, learned together with the controller that meets it."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from mjx_insert import runs
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.scene import wall_profile
from mjx_insert.cell.schema import Cell
from mjx_insert.cell.storing import store_cell
from mjx_insert.codesign.meshes import write_stl
from mjx_insert.codesign.socket_scores import kept_score
from mjx_insert.codesign.socket_shape import (
    DEPTH_SHARE,
    designed_points,
    first_design,
    shaped_cell,
    socket_mesh,
)
from mjx_insert.errors import CellError
from mjx_insert.runtime import save_controller
from mjx_insert.task.attempt import Task, make_task
from mjx_insert.task.controller import FlaxController, make_wiring
from mjx_insert.task.losses import loss_terms
from mjx_insert.task.objective import make_objective
from mjx_insert.training.envelope import guarded
from mjx_insert.training.fitting import Job, fit
from mjx_insert.training.folder import claim
from mjx_insert.training.insertion import OPTIMIZERS, first_network, train
from mjx_insert.training.journal import Row
from mjx_insert.training.loop import Objective, Plan, make_block

CODESIGN, CONTROL_ONLY = "codesign", "control_only"  # the methods, and their run folders
PART = "parts/socket.stl"
EPISODES = 1000
SHAPING_FROM = 0.35  # the share of the updates


def check_socket_cell(cell: Cell) -> None:
    """Raises `CellError` if a lead-in could make no difference in this cell."""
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
    if cell.socket.chamfer_mm >= DEPTH_SHARE * cell.socket.depth_mm:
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
    on_progress: Callable[[Row], None] | None = None,
) -> dict[str, Any]:
    """Designs a lead-in for a cell, and scores it against the cell's own socket in C MuJoCo.

    It takes up whatever is in `out`. That gets a run folder for each method, the part as an STL,
    and the cell with its new lead-in as `cell.toml`, `lead_in.toml` and `scene.xml`. The errors
    in the result are 95th percentiles of the peak force.

    Raises:
        InputError: for a cell that `check_socket_cell` refuses, or other settings than `out` has.
    """

    def reporter(method: str) -> Callable[[Row], None] | None:
        return on_progress and (lambda row: on_progress(row | {"method": method}))

    check_socket_cell(cell)
    # This one goes first, because it checks that a resumed design has the same cell and settings.
    plain, report = out / CONTROL_ONLY, reporter(CONTROL_ONLY)
    train(cell, plain, seed=seed, updates=updates, resume=True, engine="auto", on_progress=report)
    designed = train_with_shape(read_cell(plain / runs.CELL), out / CODESIGN, reporter(CODESIGN))
    store_cell(designed, out)
    write_stl(out / PART, socket_mesh(designed).apply_scale(0.001))
    after, before = (kept_score(out / method, EPISODES) for method in (CODESIGN, CONTROL_ONLY))
    return {
        "task": "socket",
        "unit": "N",
        "episodes": EPISODES,
        **after,
        **{f"{CONTROL_ONLY}_{name}": value for name, value in before.items()},
    }


def train_with_shape(
    cell: Cell, folder: Path, on_progress: Callable[[Row], None] | None = None
) -> Cell:
    """Trains or resumes a run whose lead-in is among its parameters, and returns its final cell."""
    # A run that was stopped at the very end already has its new lead-in.
    begun = (folder / runs.CELL).exists()
    first = read_cell(folder / runs.CELL) if begun else shaped_cell(cell, first_design())
    with claim(folder, first, {}, resume=True) as cell:
        if (folder / runs.CONTROLLER).exists():
            return cell
        task, settings = make_task(cell, "auto"), cell.training
        wiring, optimizer = make_wiring(cell, task.arm), OPTIMIZERS[settings.recipe]
        network = first_network(folder, cell, wiring)
        params = {"network": nnx.state(network, nnx.Param), "lead_in": first_design()}
        plan = Plan(settings.seed, settings.updates, settings.learning_rate)
        block = make_block(
            joint_objective(task, network), settings.batch, fused=task.fused, optimizer=optimizer
        )
        report = (lambda _job, row: on_progress(row)) if on_progress else None
        (params,) = fit([Job(folder, params, plan, optimizer)], block, report)
        nnx.update(network, params["network"])
        store_cell(cell := shaped_cell(cell, params["lead_in"]), folder)
        save_controller(guarded(cell, task.arm, wiring, network.layers), folder / runs.CONTROLLER)
    return cell


def joint_objective(task: Task, network: FlaxController) -> Objective:
    """Training's usual loss, as a function of the "network" and of the design of the "lead_in"."""
    cell, terms = task.cell, loss_terms(task.cell, {})

    def objective(params: PyTree, key: PRNGKeyArray, progress: Array) -> tuple[Array, PyTree]:
        # While contact is soft and the arm cannot aim, the gradient says nothing of the shape.
        design = params["lead_in"]
        design = jnp.where(progress > SHAPING_FROM, design, jax.lax.stop_gradient(design))
        points = designed_points(cell, design)
        shaped = dataclasses.replace(task, wall=wall_profile(cell, points))
        loss, extras = make_objective(shaped, network, terms)(params["network"], key, progress)
        return loss, extras | {"lead_in_depth_mm": points[0, 1]}

    return objective
