"""Gradient descent on a task, with the design free, tied or frozen, all in one compile."""

import dataclasses
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.codesign.morphology import Rig
from mjx_insert.codesign.objective import DecisionVariables, initial_guess, objective
from mjx_insert.optim.loop import ADAM, BLOCK_SIZE, Block, Plan, initial_state, make_block

Projection = Float[np.ndarray | Array, "parameters parameters"]
"""A matrix that projects a design's angles on those that a method can reach."""


def projections(rig: Rig) -> dict[str, Projection]:
    """Return the projection of each method, by its name.

    Plain scaling has one factor for all lengths, and one for all widths.
    """
    design = initial_guess(rig, 0).design
    kinds = np.array([name.split("_")[-1] for name in sorted(design) for _ in design[name].ravel()])
    tied = (kinds[:, None] == kinds) & np.isin(kinds, ("length", "width"))
    return {
        "codesign": np.eye(len(kinds)),
        "control_only": np.zeros(tied.shape),
        "scaling": tied / np.maximum(tied.sum(0), 1),
    }


def make_descent(rig: Rig) -> Block:
    """Return the compiled updates of `mjx-insert codesign`, given a projection and a jitter."""

    def loss(
        variables: DecisionVariables,
        key: PRNGKeyArray,
        progress: Array,
        projection: Projection,
        jitter: float,
    ) -> tuple[Array, dict[str, Array]]:
        task = dataclasses.replace(rig.task, jitter=jitter)
        return objective(rig._replace(task=task), _project(projection, variables), key, progress)

    block = make_block(loss, rig.task.batch, fused=True, optimizer=ADAM)
    descend(rig, block, projections(rig)["codesign"], 0, updates=1)  # compiles, off the clock
    return block


def descend(
    rig: Rig,
    block: Block,
    projection: Projection,
    seed: int,
    jitter: float = 0.0,
    updates: int | None = None,
) -> tuple[DecisionVariables, float]:
    """Return the solution of one descent, and the seconds that it took."""
    plan = Plan(seed, updates or rig.task.updates, rig.task.learning_rate, (projection, jitter))
    state = initial_state(initial_guess(rig, seed), ADAM)
    began = time.monotonic()
    for _ in range(0, plan.updates, BLOCK_SIZE):
        state = block(state, plan).state
    return jax.device_get(_project(projection, state.params)), time.monotonic() - began


def _project(projection: Projection, variables: DecisionVariables) -> DecisionVariables:
    angles, unravel = ravel_pytree(variables.design)
    return variables._replace(design=unravel(jnp.matmul(projection, angles)))
