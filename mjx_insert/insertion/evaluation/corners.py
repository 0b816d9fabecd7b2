"""The corner cases: episodes at the ends of all of a cell's ranges at once."""

import functools
from collections.abc import Callable

import numpy as np

from mjx_insert.cell.episodes import make_episode
from mjx_insert.cell.randomization import (
    OVERREACH,
    Distribution,
    Variate,
    disturbance_variates,
    start_variates,
)
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import compiled
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.batches import Start, run_episodes
from mjx_insert.insertion.evaluation.compiled_loop import can_compile_loop, try_compile_loop
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import THREADS
from mjx_insert.insertion.evaluation.simulation import Simulation
from mjx_insert.insertion.plant.disturbances import make_disturbances

CORNERS = 64
"""The number of corner cases, which is that of the combinations of the ends of `_GRID`."""

_GRID = ("seat", "belt_speed", "socket_yaw", "belt_acceleration")  # six numbers in all
_STREAM = (2**31, 0)  # the block and seed of the random numbers. No score reaches that block.


@functools.lru_cache(maxsize=4)
def corner_samples(workcell: Workcell) -> dict[str, np.ndarray]:
    """Return the samples of all corner cases by name, with the corner as their first axis.

    The cases cover every combination of the pick-up zone's 8 corners with the lowest and highest
    belt speed, socket yaw and belt acceleration. Every other parameter is at a random end of its
    range.
    """
    variates = start_variates(workcell) + disturbance_variates(workcell)
    samples = {each.name: _at_random_ends(each) for each in variates}
    bit = 0
    for name in _GRID:
        shape = samples[name].shape
        width = samples[name].size // CORNERS
        is_high = (np.arange(CORNERS)[:, None] >> np.arange(bit, bit + width)) & 1
        samples[name] = OVERREACH * (2 * is_high - 1).reshape(shape)
        bit += width
    return samples


def run_corners(workcell: Workcell, controller: Controller) -> list[Rollout]:
    """Simulate the corner cases in C MuJoCo, and return their rollouts."""
    return run_episodes(workcell, controller, _corner_starts, CORNERS, THREADS, _whole_rollout)


def build_for(workcell: Workcell, controller: Controller) -> None:
    """Compile the C that scoring this controller needs, so that it is in the cache in advance."""
    if can_compile_loop(workcell, compiled(controller)):
        episode, disturbances = _corner_starts(workcell)(0)
        try_compile_loop(Simulation(workcell, scoring_model(workcell), episode, disturbances))


def _at_random_ends(variate: Variate) -> np.ndarray:
    samples = variate.sample(variate.stream(*_STREAM), (CORNERS,))
    match variate.distribution:
        case Distribution.START:
            return OVERREACH * np.sign(samples)
        case Distribution.RANGE:
            return np.sign(samples)
        case Distribution.PHASE:
            return OVERREACH * samples
        case _:
            return samples


def _corner_starts(workcell: Workcell) -> Callable[[int], Start]:
    def start(index: int) -> Start:
        samples = {name: each[index] for name, each in corner_samples(workcell).items()}
        return make_episode(workcell, samples), make_disturbances(workcell, samples)

    return start


def _whole_rollout(_: Workcell, rollout: Rollout) -> Rollout:
    return rollout
