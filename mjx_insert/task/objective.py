"""The loss of one random episode, as the training loop takes it."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.policy import Wiring
from mjx_insert.task.attempt import Task, run_attempt
from mjx_insert.task.controller import FlaxController
from mjx_insert.task.losses import LossTerm, weighted_costs


def make_objective(
    task: Task, network: FlaxController, terms: Mapping[str, LossTerm]
) -> Callable[..., tuple[Array, PyTree]]:
    """A function of the parameters, a key, and the share of training that is done.

    For a shorter episode, it also takes the steps, and a wiring whose chain it does not read.
    """
    graph, _, *constants = nnx.split(network, nnx.Param, ...)

    def objective(
        params: PyTree,
        key: PRNGKeyArray,
        progress: Float[ArrayLike, ""] = 1.0,
        steps: Int[Array, ""] | None = None,
        wiring: Wiring | None = None,
    ) -> tuple[Array, PyTree]:
        controller, cell = nnx.merge(graph, params, *constants), task.cell
        if steps is None or wiring is None:
            attempt = run_attempt(task, controller, key, progress=progress)
        else:
            controller.wiring = nnx.data(wiring._replace(chain=controller.wiring.chain))
            attempt = run_attempt(task, controller, key, cell.motion.steps - steps, progress)
        costs = weighted_costs(terms, attempt)
        error_mm = 1000 * jnp.linalg.norm(attempt.tip.position[-1] - attempt.seat[-1])
        return jnp.stack(list(costs.values())).sum(), {"error_mm": error_mm, "terms": costs}

    return objective
