"""The tasks with one episode: co-design against control alone, plain scaling and evolution."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from harness.jobs import Store, stored
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike

from designs.descent import descend, make_descent, projections
from designs.evolution import STRATEGIES, Best, best_so_far
from mjx_insert.codesign import load_task, make_rig
from mjx_insert.codesign.morphology import Rig
from mjx_insert.codesign.objective import DecisionVariables, initial_guess, objective
from mjx_insert.codesign.scoring import DesignScorer
from mjx_insert.optim.loop import Block

TASKS = ("reach", "rotate")
SEEDS = (0, 1, 2)
TUNING_SEED = 100

STEP_SIZES = (0.03, 0.1, 0.3, 1.0)
"""The initial step sizes that each evolution strategy is tuned over."""

JITTERS = (0.0, 0.8)
"""The jitters that a baseline with gradients is tuned over, beside the task's own."""

LONGER_BUDGET = 10
"""The rollouts that CMA-ES goes on to, as a multiple of those of co-design."""


class Errors(TypedDict):
    """The loss of a solution, and its errors in the task's unit."""

    loss: float
    error: float
    replay_error: float


class MethodRow(Errors):
    """The effort and the errors of one method with one seed."""

    method: str
    rollouts: int
    seconds: float


class MethodRows(TypedDict):
    """The rows of one job."""

    rows: list[MethodRow]


class TunedJitter(TypedDict):
    """The jitter that a method uses, and for a baseline the loss with each that was tried."""

    jitter: float
    losses: NotRequired[list[float]]


class TunedStep(TypedDict):
    """The initial step size that a strategy uses, and the loss with each that was tried."""

    step: float
    losses: list[float]


class FingerResult(TypedDict):
    """The tuning and the rows of every method on one task."""

    task: str
    unit: str
    tuning: dict[str, TunedStep | TunedJitter]
    rows: list[MethodRow]


class CompiledTask(NamedTuple):
    """A task whose `loss` and `score` take all decision variables as one vector."""

    rig: Rig
    loss: Callable[[ArrayLike], float]
    score: Callable[[ArrayLike], Errors]


@stored
def finger(store: Store, name: str) -> FingerResult:
    """Run every method on one task, with each seed."""
    rows = [row for seed in SEEDS for row in _descents(store, name, seed)["rows"]]
    for strategy, seed in itertools.product(STRATEGIES, SEEDS):
        rows += _evolution(store, name, strategy, seed)["rows"]
    tuning: dict[str, TunedStep | TunedJitter] = {}
    for strategy in STRATEGIES:
        tuning[strategy] = _tuned_step(store, name, strategy)
    for method in ("control_only", "scaling"):
        tuning[method] = _tuned_jitter(store, name, method)
    return {"task": name, "unit": load_task(name).unit, "tuning": tuning, "rows": rows}


@stored
def _descents(store: Store, name: str, seed: int) -> MethodRows:
    """Run each method that uses gradients, with co-design first."""
    task = _compiled_task(name)
    rows: list[MethodRow] = []
    for method, projection in projections(task.rig).items():
        jitter = _tuned_jitter(store, name, method)["jitter"]
        variables, seconds = descend(task.rig, _block(name), projection, seed, jitter)
        errors = task.score(_flatten(variables))
        rollouts = task.rig.task.updates
        rows.append({"method": method, "rollouts": rollouts, "seconds": seconds, **errors})
    return {"rows": rows}


@stored
def _tuned_jitter(store: Store, name: str, method: str) -> TunedJitter:
    """Return the task's own jitter for co-design, and for a baseline the one of least loss."""
    rig, loss, _ = _compiled_task(name)
    if method == "codesign":
        return {"jitter": rig.task.jitter}
    jitters = sorted({*JITTERS, rig.task.jitter})
    losses = []
    for jitter in jitters:
        variables, _ = descend(rig, _block(name), projections(rig)[method], TUNING_SEED, jitter)
        losses.append(loss(_flatten(variables)))
    return {"jitter": jitters[np.argmin(losses)], "losses": losses}


@stored
def _evolution(store: Store, name: str, strategy: str, seed: int) -> MethodRows:
    """Run one evolution strategy, and score its best when it has spent each of its budgets."""
    task = _compiled_task(name)
    codesign, *_ = _descents(store, name, seed)["rows"]
    budgets: dict[str, Callable[[Best], bool]] = {
        "rollouts": lambda best: best.rollouts >= codesign["rollouts"],
        "time": lambda best: best.seconds >= codesign["seconds"],
    }
    if strategy == "cma":
        budgets["longer"] = lambda best: best.rollouts >= LONGER_BUDGET * codesign["rollouts"]
    reached: dict[str, Best] = {}
    for best in _evolve(task, strategy, _tuned_step(store, name, strategy)["step"], seed):
        for budget, is_spent in budgets.items():
            if is_spent(best):
                reached.setdefault(budget, best)
        if len(reached) == len(budgets):
            break
    rows: list[MethodRow] = []
    for budget in budgets:
        best = reached[budget]
        method = f"{strategy}_{budget}"
        errors = task.score(best.point)
        rows.append(
            {"method": method, "rollouts": best.rollouts, "seconds": best.seconds, **errors}
        )
    return {"rows": rows}


@stored
def _tuned_step(store: Store, name: str, strategy: str) -> TunedStep:
    """Return the initial step size with the least loss, after as many rollouts as co-design has."""
    task = _compiled_task(name)
    losses = []
    for step in STEP_SIZES:
        progress = _evolve(task, strategy, step, TUNING_SEED)
        losses.append(next(itertools.islice(progress, task.rig.task.updates, None)).loss)
    return {"step": STEP_SIZES[np.argmin(losses)], "losses": losses}


def _evolve(task: CompiledTask, strategy: str, step: float, seed: int) -> Iterator[Best]:
    """Return the best candidate after each rollout, from the start that gradient descent has."""
    start = np.asarray(_flatten(initial_guess(task.rig, seed)), float)
    return best_so_far(STRATEGIES[strategy](task.loss, start, step, seed))


def _flatten(variables: DecisionVariables) -> Array:
    vector, _ = ravel_pytree(variables)
    return vector


@functools.cache
def _block(name: str) -> Block:
    return make_descent(_compiled_task(name).rig)


@functools.cache
def _compiled_task(name: str) -> CompiledTask:
    task = load_task(name)
    rig = make_rig(task)
    start, unravel = ravel_pytree(initial_guess(rig, 0))
    scorer = DesignScorer(task)

    @jax.jit
    def compiled_loss(point: Array) -> Array:
        value, _ = objective(rig, unravel(point), jax.random.key(0))
        return value

    def loss(point: ArrayLike) -> float:
        return float(np.nan_to_num(compiled_loss(np.asarray(point, np.float32)), nan=np.inf))

    def score(point: ArrayLike) -> Errors:
        scored = scorer(unravel(jnp.asarray(point, np.float32)))
        return {"loss": loss(point), "error": scored.error, "replay_error": scored.replay_error}

    loss(np.asarray(start))  # compiles, off the clock
    return CompiledTask(rig, loss, score)
