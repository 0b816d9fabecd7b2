"""The corner cases: episodes at the ends of all of a cell's ranges at once."""

import functools
import itertools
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
_MOMENTS = 8  # at which a stop or a restart begins or ends, from the bore until the jaws have left
_BORE_FRACTION = (
    0.2  # the last part of the insertion's time, in which the bottle may be in the bore
)
_RISE_FRACTION = 0.25  # the first part of the return's time, in which the jaws may be around it
_STREAM = (2**31, 0)  # the block and seed of the random numbers. No score reaches that block.


@functools.lru_cache(maxsize=4)
def corner_samples(workcell: Workcell) -> dict[str, np.ndarray]:
    """Return the samples of all corner cases by name, with the corner as their first axis.

    The cases cover every combination of the pick-up zone's 8 corners with the lowest and highest
    belt speed, socket yaw and belt acceleration. A cell with a tray or a belt that stops has more
    such ranges than 64 cases can combine, and `_journeys` chooses among them. Every other parameter
    is at a random end of its range.
    """
    variates = start_variates(workcell) + disturbance_variates(workcell)
    samples = {each.name: _at_random_ends(each) for each in variates}
    if workcell.belt.stop_chance:
        return samples | _with_belt_stops(workcell, _journeys(workcell, samples, CORNERS // 2))
    if workcell.tray:
        return samples | _journeys(workcell, samples, CORNERS)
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


def _journeys(
    workcell: Workcell, samples: dict[str, np.ndarray], period: int
) -> dict[str, np.ndarray]:
    """Return the samples that set where the tool must go, as a fractional factorial design.

    The design repeats after `period` cases. Within them, each corner of the tray meets both ends of
    the pick-up zone at both speeds, as this cycle's slot and as the next. Any three ranges meet in
    every combination of their ends.
    """
    bits = period.bit_length() - 1
    # Each factor is the parity of some bits of the case's index: first one bit, and then several.
    odd = [mask for mask in range(period) if mask.bit_count() % 2 and mask.bit_count() > 1]
    masks = [1 << bit for bit in range(bits)]
    masks += sorted(odd, key=lambda mask: (mask.bit_count(), mask), reverse=True)
    design = {
        name: samples[name].copy() for name in (*_GRID, "slot", "next_slot") if name in samples
    }
    for (name, column), mask in zip(_factors(workcell), masks, strict=False):
        is_high = np.array([(index & mask).bit_count() % 2 for index in range(CORNERS)])
        design[name].reshape(CORNERS, -1)[:, column] = OVERREACH * (2 * is_high - 1)
    return design


def _factors(workcell: Workcell) -> list[tuple[str, int]]:
    """Return the name and column of each sample that moves a station, the most important first."""
    belt = workcell.belt
    spread = workcell.socket.spread
    seats = [("seat", int(axis)) for axis in np.argsort(-spread, kind="stable") if spread[axis]]
    factors = seats[:1]
    if belt.stop_chance or np.ptp(belt.speeds):
        factors.append(("belt_speed", 0))
    if workcell.tray:
        axes = [axis for axis, count in enumerate(workcell.tray.shape) if count > 1]
        factors += [(name, axis) for name in ("slot", "next_slot") for axis in axes]
    if workcell.socket.yaw and np.ptp(workcell.socket.yaw):
        factors.append(("socket_yaw", 0))
    if belt.acceleration:
        factors.append(("belt_acceleration", 0))
    return factors + seats[1:]


def _with_belt_stops(workcell: Workcell, journeys: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the samples of the journeys, with what the belt does in each.

    In the first half of the cases it runs at full speed throughout, or stands throughout. In the
    second it makes its steepest stop or restart, which begins or ends at one of `_MOMENTS`.
    """
    half = CORNERS // 2
    entering = (1 - _BORE_FRACTION) * workcell.duration
    left = workcell.release_time + _RISE_FRACTION * (workcell.grip_time - workcell.release_time)
    moments = np.linspace(entering, left, _MOMENTS)
    events = np.array(list(itertools.product((-1.0, 1.0), (0.0, min(workcell.belt.ramp)), moments)))
    kind, elapsed, moment = np.random.default_rng(_STREAM).permutation(events).T
    speed = journeys["belt_speed"][:half]
    # A belt that stands throughout is one that restarts as the episode ends.
    return (
        journeys
        | {
            "belt_speed": np.r_[speed, np.full(half, OVERREACH)],
            "belt_stop": np.r_[np.where(speed < 0, -1.0, 0.0), kind],
            "belt_stop_angle": np.r_[
                np.ones(half), 2 * (moment - elapsed) / workcell.cycle_time - 1
            ],
        }
        | ({"belt_ramp": np.full(CORNERS, -1.0)} if np.ptp(workcell.belt.ramp) else {})
    )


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
