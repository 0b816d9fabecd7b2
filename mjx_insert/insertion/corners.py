"""Episodes at the ends of a cell's ranges, and how training comes back to those that fail."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mjx_insert.cell.episodes import draw_size, make_episode
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.controller import Controller
from mjx_insert.evaluation.batches import run_episodes
from mjx_insert.evaluation.scoring import THREADS
from mjx_insert.evaluation.traces import Trace
from mjx_insert.plant.disturbances import Draws, make_disturbances, uniform_draws

# Training reaches a little past the cell's ranges, so that their corners are not its edge.
OVERREACH = 1.05
CORNERS = 64
HARD_SHARE = 0.4  # of the episodes, once some corners are known to fail
FRESH_SHARE = 0.2  # of a hard case's numbers: drawn anew, so that it is not learned by rote


class HardCases(NamedTuple):
    """For each corner, the numbers of its start and then of its disturbances' sizes."""

    draws: Float[Any, "CORNERS numbers"]
    failed: Float[Any, " CORNERS"]
    """One for a corner that fails, and zero for the rest."""


def corner_draws(workcell: Workcell) -> list[tuple[np.ndarray, Draws]]:
    """Each corner of the zone, the belt's speeds and the yaws in turn, with the rest at any end."""
    random, joints, corners = np.random.default_rng(0), len(workcell.home), []
    for index in range(CORNERS):
        start = random.choice([-1.0, 1.0], draw_size(workcell))
        draws = uniform_draws(workcell, random)
        start[joints : joints + 6] = 2 * ((index >> np.arange(6)) & 1) - 1
        start[-1] = random.uniform(-1, 1)  # a phase, like the last of each of the next two
        first, second = (np.append(np.sign(each[:-1]), each[-1]) for each in draws[::2])
        corners.append((OVERREACH * start, draws._replace(sizes=first, drive_sizes=second)))
    return corners


def run_corners(workcell: Workcell, controller: Controller) -> list[Trace]:
    """The episodes of `corner_draws`, in C MuJoCo."""
    starts = (
        (make_episode(workcell, start), make_disturbances(workcell, draws))
        for start, draws in corner_draws(workcell)
    )
    return list(run_episodes(workcell, controller, starts, CORNERS, THREADS))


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
