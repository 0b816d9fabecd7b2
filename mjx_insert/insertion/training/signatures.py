"""The signatures by which a training that resumes recognises the user's own loss terms."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.insertion.task.attempt import describe
from mjx_insert.insertion.task.losses import LossTerm
from mjx_insert.insertion.task.task import InsertionTask
from mjx_insert.physics.engines import EngineChoice
from mjx_insert.physics.rollout import Trajectory
from mjx_insert.storage.formats import Signature
from mjx_insert.storage.signatures import sign_loss

_SIZES = (0.1, 1.0)  # of the made-up trajectories, in rad, rad/s and N m


def term_signatures(task: InsertionTask, extra: Mapping[str, LossTerm]) -> dict[str, Signature]:
    """Return a signature of each checked term, from its costs on made-up trajectories."""
    workcell = task.workcell
    unfused = dataclasses.replace(task, choice=EngineChoice("mjx", ""))
    random = np.random.RandomState(0)  # whose stream no release of NumPy changes
    shape = 3, workcell.cycle_steps + 1, len(workcell.home)
    calls = [(random.normal(0, size, shape),) for size in _SIZES]

    def cost(term: LossTerm, noise: Array) -> Array:
        episode = make_episode(workcell, jax.tree.map(jnp.asarray, constant_samples(workcell, 0.3)))
        trajectory = Trajectory(workcell.home + noise[0], noise[1], noise[2, 1:])
        return jnp.asarray(term.function(describe(unfused, episode, trajectory)), float)

    return {
        f"the loss term {name}": sign_loss(functools.partial(cost, term), calls)
        for name, term in extra.items()
    }
