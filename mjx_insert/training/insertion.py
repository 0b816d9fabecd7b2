"""`train`: from a cell to a run folder that holds its controller."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from mjx_insert import runs
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.loading import load_cell
from mjx_insert.cell.schema import Cell
from mjx_insert.runtime import Controller, load_controller, save_controller
from mjx_insert.task.attempt import Task, make_task, run_attempt
from mjx_insert.task.controller import FlaxController, make_wiring, to_runtime
from mjx_insert.task.losses import LossTerm, check_terms, loss_terms, weighted_costs
from mjx_insert.training.fitting import Row, fit
from mjx_insert.training.folder import claim, with_training
from mjx_insert.training.loop import Objective, Plan

_logger = logging.getLogger(__name__)


def train(
    cell: Cell | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    extra_terms: Mapping[str, LossTerm] | None = None,
    on_progress: Callable[[Row], None] | None = None,
) -> Controller:
    """Learns a controller by backpropagation through MJX. It prints nothing.

    Args:
        cell: a cell, a TOML file or a preset's name.
        out: the run folder to write. It must be new or empty, unless `resume` is set.
        seed: replaces the cell's `training.seed`.
        updates: replaces the cell's `training.updates`.
        resume: continue the run in `out`, or begin it if there is none.
        extra_terms: loss terms of your own, by name.
        on_progress: called with each new row of `metrics.jsonl`.

    Raises:
        InputError: for a bad cell, folder or term, before any long work.
        TrainingError: after many non-finite updates in a row.
    """
    if isinstance(cell, Cell):
        check_feasible(cell)
    else:
        cell = load_cell(cell)
    cell = with_training(cell, seed=seed, updates=updates)
    folder, extra = Path(out).expanduser(), extra_terms or {}
    check_terms(cell, extra)
    weights = {name: float(term.weight) for name, term in extra.items()}
    with claim(folder, cell, weights, resume) as cell:
        if (folder / runs.CONTROLLER).exists():
            _logger.info("%s has finished its training already.", folder)
        else:
            controller = _learn(folder, cell, loss_terms(cell, extra), on_progress)
            save_controller(controller, folder / runs.CONTROLLER)
    return load_controller(folder)


def make_objective(task: Task, network: FlaxController, terms: Mapping[str, LossTerm]) -> Objective:
    """The loss of one random episode, as a function of the network's parameters."""
    graph, _, *constants = nnx.split(network, nnx.Param, ...)

    def objective(params: PyTree, key: PRNGKeyArray) -> tuple[Array, PyTree]:
        attempt = run_attempt(task, nnx.merge(graph, params, *constants), key)
        costs = weighted_costs(terms, attempt)
        error_mm = 1000 * jnp.linalg.norm(attempt.tip.position[-1] - attempt.seat[-1])
        return jnp.stack(list(costs.values())).sum(), {"error_mm": error_mm, "terms": costs}

    return objective


def _learn(
    folder: Path,
    cell: Cell,
    terms: Mapping[str, LossTerm],
    on_progress: Callable[[Row], None] | None,
) -> Controller:
    devices = jax.local_devices()
    _logger.info(
        "Training through MJX on %d x %s. The first compile takes about a minute.",
        len(devices),
        devices[0].device_kind,
    )
    task, settings = make_task(cell), cell.training
    wiring = make_wiring(cell, task.arm)
    # Updates fold their own number into the seed's key, and never reach this one.
    key = jax.random.fold_in(jax.random.key(settings.seed), 2**31)
    network = FlaxController(wiring, settings.hidden_units, nnx.Rngs(key))
    objective = make_objective(task, network, terms)
    plan = Plan(settings.seed, settings.updates, settings.learning_rate)
    params = fit(
        folder, objective, nnx.state(network, nnx.Param), plan, settings.batch, on_progress
    )
    nnx.update(network, params)
    return to_runtime(network, wiring, cell.control_step)
