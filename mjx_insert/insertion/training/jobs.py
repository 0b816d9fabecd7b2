"""What the training loop needs of a cell: first weights, an objective, and compiled updates."""

import functools
import itertools
import logging
import math
from collections.abc import Mapping
from pathlib import Path

import jax
from jaxtyping import PyTree

from mjx_insert.cell.workcell import Workcell
from mjx_insert.codegen.episode.cpu import CPU
from mjx_insert.codegen.episode.cuda import CUDA
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.controller.policy import Policy
from mjx_insert.insertion.evaluation.corners import build_for
from mjx_insert.insertion.evaluation.workers import POOL
from mjx_insert.insertion.task import network
from mjx_insert.insertion.task.losses import LossTerm, loss_terms
from mjx_insert.insertion.task.objective import make_objective
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.insertion.task.task import InsertionTask
from mjx_insert.insertion.training.envelope import unguarded, with_guard
from mjx_insert.insertion.training.rounds import add_round, current_plan
from mjx_insert.insertion.training.warm_start import rescaled_networks
from mjx_insert.optim.distributed import describe_devices
from mjx_insert.optim.fitting import Job
from mjx_insert.optim.loop import ADAM, BLOCK_SIZE, MUON, Block, Objective, Plan, make_block
from mjx_insert.optim.memory import check_fits
from mjx_insert.storage import runs

BACKENDS = {"fused": CPU, "cuda": CUDA}
OPTIMIZERS = {"default": MUON, "published": ADAM}

_FLOATS_PER_STEP, _COPIES_OF_WEIGHTS = 250, 8
_ADVICE = "Lower training.batch, or training.hidden_units."
_logger = logging.getLogger(__name__)


def make_job(folder: Path, workcell: Workcell) -> Job:
    """Trains the run in a folder, from any stored start, and then stores its controller."""
    config = make_config(workcell)
    if (folder / runs.START).exists():
        start, rows = read_controller(folder / runs.START), network.inputs_read(workcell, config)
        networks = [
            [(kernel[:rows], bias), *rest]
            for (kernel, bias), *rest in rescaled_networks(start, config)
        ]
    else:
        networks = [
            network.random_layers(workcell, config, i) for i in range(1 + bool(config.cycle))
        ]

    if workers := POOL.get():  # an idle worker fills the cache with the C that scoring will need
        workers.errands.submit(build_for, workcell, unguarded(workcell, Policy(config, *networks)))
    plan, finish = current_plan(folder, workcell), functools.partial(finish_round, folder, workcell)
    return Job(
        folder, network.to_params(*networks), plan, OPTIMIZERS[workcell.training.recipe], finish
    )


def finish_round(folder: Path, workcell: Workcell, params: PyTree) -> Plan | None:
    """Gives the plan of another round, or writes the controller, which finishes the run."""
    controller, corners = with_guard(workcell, network.to_policy(make_config(workcell), params))
    if add_round(folder, workcell, controller, corners):
        return current_plan(folder, workcell)
    save_controller(controller, folder / runs.CONTROLLER)
    return None


def task_block(task: InsertionTask, objective: Objective) -> Block:
    """The compiled updates of an objective on this task. It logs which engine will run, and why."""
    engine, reason, settings = task.choice.name, task.choice.reason, task.workcell.training
    wait = "" if task.fused else " The first compile takes about a minute."
    _logger.info("Engine: %s, on %s. %s%s", engine, describe_devices(), reason, wait)
    optimizer, backend = OPTIMIZERS[settings.recipe], BACKENDS.get(engine)
    return make_block(
        objective, settings.batch, BLOCK_SIZE, engine == "fused", optimizer, _ADVICE, backend
    )


def task_objective(task: InsertionTask, extra: Mapping[str, LossTerm]) -> Objective:
    """The cell's own loss, with any terms of the user's."""
    return make_objective(task, make_config(task.workcell), loss_terms(task.workcell, extra))


def check_memory(task: InsertionTask, seeds: int = 1) -> None:
    """Refuses at once a batch and a network that cannot fit. The factors follow XLA's plans."""
    settings, steps = task.workcell.training, task.workcell.cycle_steps
    units = sum(settings.hidden_units)
    activations = 3 * units if task.remat else 4 * units * steps  # kept for the backward pass
    episodes = math.ceil(settings.batch / jax.device_count())
    weights = sum(a * b for a, b in itertools.pairwise(settings.hidden_units))
    floats = episodes * (_FLOATS_PER_STEP * steps + activations) + _COPIES_OF_WEIGHTS * weights
    check_fits(4 * seeds * floats, _ADVICE + " Or train fewer seeds at once." * (seeds > 1))
