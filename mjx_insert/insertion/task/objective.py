"""The loss of one random episode, as the training loop takes it."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.losses import LossTerm, weighted_costs
from mjx_insert.insertion.task.network import to_policy
from mjx_insert.insertion.task.sampling import HardCases
from mjx_insert.insertion.task.task import InsertionTask
from mjx_insert.optim.loop import Objective


def make_objective(
    task: InsertionTask, config: PolicyConfig, terms: Mapping[str, LossTerm]
) -> Objective:
    """A function of the parameters, a key, and the share of training that is done.

    It may also take hard cases. For a shorter episode it then takes the steps, and a config whose
    chain it does not read.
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
        error_mm = 1000 * jnp.linalg.norm((attempt.tip.position - attempt.seat)[attempt.seated])
        return jnp.stack(list(costs.values())).sum(), {"error_mm": error_mm, "terms": costs}

    return objective
