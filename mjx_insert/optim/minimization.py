"""`minimize`: the training loop, with its checkpoints and sharding, for a user's objective."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxtyping import PRNGKeyArray, PyTree

from mjx_insert.errors import InputError
from mjx_insert.optim.driver import Training, run_training
from mjx_insert.optim.fitting import Job, Progress
from mjx_insert.optim.loop import ADAM, Block, Optimizer, Plan, make_block
from mjx_insert.optim.packing import unpack
from mjx_insert.optim.problem import (
    Problem,
    make_problem,
    optimizer_layout,
    parameter_types,
    signatures,
)
from mjx_insert.storage import folders
from mjx_insert.storage.formats import MinimizeManifest

LEARNING_RATE = 0.01
ADVICE = "Check the objective at these parameters, or lower the learning rate."


def minimize(
    objective: Callable[[PyTree, PRNGKeyArray], Any],
    params: PyTree,
    out: str | os.PathLike[str] | None = None,
    *,
    updates: int = 1000,
    batch: int = 32,
    learning_rate: float | None = None,
    seed: int = 0,
    optimizer: Optimizer | None = None,
    resume: bool = False,
    on_progress: Progress | None = None,
) -> PyTree:
    """Minimises the mean of an objective over random keys, and returns the last parameters.

    The batch is sharded over the devices of all processes, which must all make the same call.
    An update that is not finite is skipped.

    Args:
        objective: `objective(params, key)` gives the loss of one episode, or `(loss, scalars)`
            with a dict of scalars to log. It is traced, so it must be pure JAX.
        params: where to start: any pytree of floats.
        out: a folder for the metrics and checkpoints. Without one, nothing is written.
        updates: how many steps the optimiser takes.
        batch: how many keys each update averages over, on all devices together.
        learning_rate: the peak rate of the default optimiser, 0.01 unless given. That is Adam, on
            gradients clipped to a norm of 1, with a linear warm-up and a cosine decay.
        seed: with the number of the update, it decides the keys.
        optimizer: an Optax optimiser to use instead, as it is, with its own learning rate.
        resume: continue what is in `out`, or begin if it is empty. Give the other arguments as
            they were at first, the starting `params` too.
        on_progress: is called in process 0 with a dict of means, after every ten updates.

    Raises:
        InputError: for an argument that cannot be used, or an update too large for the memory.
        RunError: if `out` is taken or damaged, or was begun with other arguments.
        TrainingError: after 20 non-finite updates in a row.
    """
    templates = []

    def prepare() -> Training:
        plan = Plan(
            _whole_number("seed", seed, 0, folders.MAX_SEED),
            _whole_number("updates", updates, 1, folders.MAX_UPDATES),
            _peak_rate(learning_rate, optimizer),
        )
        size, folder = _whole_number("batch", batch, 1, 2**24), _folder(out, resume)
        if on_progress is not None and not callable(on_progress):
            raise InputError(f"on_progress is {on_progress!r}. Give a function, such as print.")
        problem = make_problem(objective, params, ADAM if optimizer is None else optimizer)
        templates.append(problem.template)
        return _training(problem, plan, size, folder, resume)

    arrays = run_training(prepare, on_progress)
    return unpack(templates[0], arrays)


def _training(
    problem: Problem, plan: Plan, batch: int, folder: Path | None, resume: bool
) -> Training:
    manifest = MinimizeManifest(
        signatures={},
        seed=plan.seed,
        updates=plan.updates,
        learning_rate=plan.learning_rate,
        batch=batch,
        params=parameter_types(problem),
    )
    settings = manifest.model_dump() | {"optimizer": optimizer_layout(problem)}
    trained: list[Any] = []

    def claim(stack: contextlib.ExitStack) -> bool:
        if folder is not None:
            signed = manifest.model_copy(update={"signatures": signatures(problem)})
            stack.enter_context(folders.claim_unchanged(folder, signed, resume))
        return True  # even a finished run is read from its last checkpoint

    def build(_: bool) -> tuple[list[Job], Block]:
        job = Job(folder, problem.params, plan, problem.optimizer, trained.extend, advice=ADVICE)
        return [job], make_block(problem.objective, batch, optimizer=problem.optimizer)

    return Training(settings, claim, build, lambda: trained, "arguments")


def _whole_number(name: str, value: Any, low: int, high: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not low <= int(value) <= high
    ):
        raise InputError(f"{name} is {value!r}. Give a whole number from {low} to {high:,}.")
    return int(value)


def _peak_rate(rate: Any, optimizer: Optimizer | None) -> float | None:
    if rate is None:
        return LEARNING_RATE if optimizer is None else None
    if optimizer is not None:
        raise InputError("An optimizer has a learning rate of its own. Leave learning_rate out.")
    if not isinstance(rate, numbers.Real) or not 0 < float(rate) < math.inf:
        raise InputError(
            f"learning_rate is {rate!r}. Give a positive number, or put a schedule in an optimizer."
        )
    return float(rate)


def _folder(out: Any, resume: bool) -> Path | None:
    if out is None and not resume:
        return None
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out is {out!r}. Give the path of a folder{' to resume' * bool(resume)}.")
    return Path(out).expanduser()
