"""The loss of one random episode: its weighted terms, and their sum as the optimiser takes it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.cell.transfers import starts_behind_a_wall
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.errors import InputError
from mjx_insert.insertion.task.attempt import Attempt, make_attempt, run_attempt
from mjx_insert.insertion.task.dynamics import InsertionTask
from mjx_insert.insertion.task.losses import BUILT_IN_TERMS, SQUARED_TERMS, Scalar, off_plan
from mjx_insert.insertion.task.network import to_policy
from mjx_insert.insertion.task.sampling import HardCases
from mjx_insert.optim.loop import Objective
from mjx_insert.physics.engines import EngineChoice
from mjx_insert.physics.rollout import Trajectory

GUIDED_FRACTION = 0.3
"""The fraction of the first round in which a cycle that starts behind a wall is guided over it."""
GUIDE_WEIGHT = 5.0
"""The weight of the mean distance from the planned paths in that time, per mm."""

_KEEP_OUTS = ("socket", "belt", "obstacle", "neighbour", "retreat")


class LossTerm(NamedTuple):
    """A cost of one episode, and its weight in the loss."""

    weight: float
    """The weight. At 1, a unit of the cost is worth a millimetre of final error."""
    function: Callable[[Attempt], Scalar]
    """A function in JAX from an `Attempt` to one number."""


def loss_terms(workcell: Workcell, extra: Mapping[str, LossTerm]) -> dict[str, LossTerm]:
    """Return the built-in terms that a cell uses, at its weights, and then the user's own."""
    functions = BUILT_IN_TERMS
    if workcell.training.recipe == "published":
        functions = functions | SQUARED_TERMS
    weights = workcell.loss_weights
    built_in = {
        name: LossTerm(weights[name], function)
        for name, function in functions.items()
        if name in weights
    }
    return built_in | dict(extra)


def weighted_costs(terms: Mapping[str, LossTerm], attempt: Attempt) -> dict[str, Scalar]:
    """Return what each term adds to the loss of one attempt."""
    costs = {name: term.weight * term.function(attempt) for name, term in terms.items()}
    return {name: jnp.asarray(cost, float) for name, cost in costs.items()}


def check_terms(task: InsertionTask, extra: Mapping[str, LossTerm]) -> None:
    """Raise `InputError` for a bad loss term of the user's, without compiling anything."""
    for name, term in extra.items():
        if not isinstance(name, str) or name in BUILT_IN_TERMS:
            raise InputError(
                f"{name!r} cannot name a loss term of your own. Choose a new name. The weights "
                "of built-in terms go in the cell's [loss] table."
            )
        if not (isinstance(term, LossTerm) and callable(term.function)):
            raise InputError(f"Give the loss term {name!r} as LossTerm(weight, function).")
        if not math.isfinite(term.weight):
            raise InputError(f"The loss term {name!r} needs a finite weight, not {term.weight}.")
        if shape := _result_shape(task, term):
            raise InputError(
                f"The loss term {name!r} returned shape {shape}. Reduce it to one number for the "
                "episode, with a sum or a mean."
            )


def make_objective(
    task: InsertionTask, config: PolicyConfig, terms: Mapping[str, LossTerm], guided: bool = True
) -> Objective:
    """Return the loss as a function of the weights, a key and the fraction of training done.

    The function has three more optional arguments. `hard` gives the failed corner cases. `steps`
    and `shorter` give the length and the `PolicyConfig` of a shorter episode, whose kinematic chain
    is ignored. If `guided`, a cycle that starts behind a wall first learns its planned paths.
    """
    with jax.ensure_compile_time_eval():  # so that the fused engine folds it into the code
        config = jax.tree.map(jnp.asarray, config)

    def objective(
        params: PyTree,
        key: PRNGKeyArray,
        progress: Float[ArrayLike, ""] = 1.0,
        hard: HardCases | None = None,
        steps: Int[Array, ""] | None = None,
        shorter: PolicyConfig = config,
    ) -> tuple[Array, PyTree]:
        policy = to_policy(shorter._replace(chain=config.chain), params)
        idle = 0 if steps is None else task.workcell.steps - steps
        attempt = run_attempt(task, policy, key, idle, progress, hard=hard)
        costs = weighted_costs(terms, attempt)
        if guided and starts_behind_a_wall(task.workcell):
            costs = _guided(costs, attempt, progress)
        error_mm = 1000 * jnp.linalg.norm((attempt.tip.position - attempt.seat)[attempt.seated])
        return jnp.stack(list(costs.values())).sum(), {"error_mm": error_mm, "terms": costs}

    return objective


def _guided(
    costs: Mapping[str, Scalar], attempt: Attempt, progress: Float[ArrayLike, ""]
) -> dict[str, Scalar]:
    """Return the costs of early training, which first follows the planned paths over a wall.

    The wall's own gradient would only push the bottle back. So the paths count first, and the
    keep-outs take over from them by `GUIDED_FRACTION` of the first round.
    """
    guidance = jnp.clip(2 - 2 * progress / GUIDED_FRACTION, 0, 1)
    eased = {name: (1 - guidance) * cost for name, cost in costs.items() if name in _KEEP_OUTS}
    return {**costs, **eased, "off_plan": GUIDE_WEIGHT * guidance * off_plan(attempt)}


def _result_shape(task: InsertionTask, term: LossTerm) -> tuple[int, ...]:
    workcell = task.workcell
    unfused = dataclasses.replace(task, choice=EngineChoice("mjx", ""))

    def cost() -> Array:
        states = jnp.zeros((workcell.cycle_steps + 1, len(workcell.home)))
        episode = make_episode(workcell, jax.tree.map(jnp.asarray, constant_samples(workcell)))
        attempt = make_attempt(unfused, episode, Trajectory(states, states, states[1:]))
        return jnp.asarray(term.function(attempt))

    return jax.eval_shape(cost).shape
