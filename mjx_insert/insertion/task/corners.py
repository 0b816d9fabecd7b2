"""How training comes back to the corner episodes that fail."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.corners import CORNERS, corner_draws
from mjx_insert.insertion.plant.disturbances import Draws

HARD_SHARE = 0.4  # of the episodes, once some corners are known to fail
FRESH_SHARE = 0.2  # of a hard case's numbers: drawn anew, so that it is not learned by rote


class HardCases(NamedTuple):
    """For each corner, the numbers of its start and then of its disturbances' sizes."""

    draws: Float[Any, "CORNERS numbers"]
    failed: Float[Any, " CORNERS"]
    """One for a corner that fails, and zero for the rest."""


def hard_cases(workcell: Workcell, failed: list[int]) -> HardCases:
    """For the corners with these indices. With none, training draws as usual."""
    rows = [np.r_[start, draws.sizes, draws.drive_sizes] for start, draws in corner_draws(workcell)]
    return HardCases(np.array(rows, "f"), np.isin(np.arange(CORNERS), failed).astype("f"))


def with_hard_cases(
    hard: HardCases, key: PRNGKeyArray, start: Array, draws: Draws
) -> tuple[Array, Draws]:
    """Now and then, puts most of a failing corner's numbers in place of an episode's."""
    own = jnp.concatenate([start, draws.sizes, draws.drive_sizes])
    luck = jax.random.uniform(key, (2 + len(own),))
    chosen = jnp.argmax(jnp.cumsum(hard.failed) > luck[0] * hard.failed.sum())
    taken = (luck[1] < HARD_SHARE) & hard.failed.any() & (luck[2:] > FRESH_SHARE)
    mixed = jnp.where(taken, hard.draws[chosen], own)
    start, sizes, drive_sizes = jnp.split(mixed, np.cumsum([len(start), len(draws.sizes)]))
    return start, draws._replace(sizes=sizes, drive_sizes=drive_sizes)
