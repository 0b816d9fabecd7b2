"""The loss of one random episode, as the training loop takes it."""

from collections.abc import Callable, Mapping

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from mjx_insert.policy import Wiring
from mjx_insert.task.attempt import Task, run_attempt
from mjx_insert.task.controller import FlaxController
from mjx_insert.task.losses import LossTerm, weighted_costs


def make_objective(
    task: Task, network: FlaxController, terms: Mapping[str, LossTerm]
) -> Callable[..., tuple[Array, PyTree]]:
    """A function of the parameters, a key and, for a shorter episode, its settings.

    Those are its steps and its wiring, whose chain is not read.
    """
    graph, _, *constants = nnx.split(network, nnx.Param, ...)

    def objective(
        params: PyTree,
        key: PRNGKeyArray,
        steps: Int[Array, ""] | None = None,
        wiring: Wiring | None = None,
    ) -> tuple[Array, PyTree]:
        controller, cell = nnx.merge(graph, params, *constants), task.cell
        if steps is None or wiring is None:
            attempt = run_attempt(task, controller, key)
        else:
            controller.wiring = nnx.data(wiring._replace(chain=controller.wiring.chain))
            attempt = run_attempt(task, controller, key, idle=cell.motion.steps - steps)
        costs = weighted_costs(terms, attempt)
        error_mm = 1000 * jnp.linalg.norm(attempt.tip.position[-1] - attempt.seat[-1])
        return jnp.stack(list(costs.values())).sum(), {"error_mm": error_mm, "terms": costs}

    return objective
