"""Gradient descent on a task, with the design free, tied or frozen, all in one compile."""

import dataclasses
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.codesign.morphology import Rig
from mjx_insert.codesign.objective import Unknowns, first_guess, objective
from mjx_insert.optim.loop import ADAM, BLOCK_SIZE, Block, Plan, initial_state, make_block


class Freedom(NamedTuple):
    """The design's angles are `ties @ angles`."""

    ties: Float[Any, "size size"]

    def apply(self, unknowns: Unknowns) -> Unknowns:
        """The unknowns that the task sees."""
        angles, rebuild = ravel_pytree(unknowns.design)
        return unknowns._replace(design=rebuild(self.ties @ angles))


def freedoms(rig: Rig) -> dict[str, Freedom]:
    """Plain scaling has one factor for all lengths, and one for all widths."""
    design = first_guess(rig, 0).design
    kinds = np.array([name.split("_")[-1] for name in sorted(design) for _ in design[name].ravel()])
    alike = (kinds[:, None] == kinds) & np.isin(kinds, ("length", "width"))
    ties = {
        "codesign": np.eye(len(kinds)),
        "control_only": 0.0 * alike,
        "scaling": alike / np.maximum(alike.sum(0), 1),
    }
    return {name: Freedom(each) for name, each in ties.items()}


def make_descent(rig: Rig) -> Block:
    """The loop and the objective of `mjx-insert codesign`, given a `Freedom` and the jitter."""

    def loss(
        unknowns: Unknowns, key: PRNGKeyArray, progress: Array, freedom: Freedom, jitter: float
    ) -> tuple:
        task = dataclasses.replace(rig.task, jitter=jitter)
        return objective(rig._replace(task=task), freedom.apply(unknowns), key, progress)

    block = make_block(loss, rig.task.batch, fused=True, optimizer=ADAM)
    descend(rig, block, freedoms(rig)["codesign"], 0, updates=1)  # compiles, off the clock
    return block


def descend(
    rig: Rig,
    block: Block,
    freedom: Freedom,
    seed: int,
    jitter: float = 0.0,
    updates: int | None = None,
) -> tuple[Unknowns, float]:
    """The solution, and the seconds that it took."""
    plan = Plan(seed, updates or rig.task.updates, rig.task.learning_rate, (freedom, jitter))
    state, began = initial_state(first_guess(rig, seed), ADAM), time.monotonic()
    for _ in range(0, plan.updates, BLOCK_SIZE):
        state = block(state, plan)[0]
    return jax.device_get(freedom.apply(state.params)), time.monotonic() - began
