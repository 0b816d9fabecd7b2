"""How a cell's episodes vary. Training and scoring share this, with their own random numbers."""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.reach import upright_poses


class Episode(NamedTuple):
    """One start, or a batch of them, in NumPy or JAX arrays. The arm starts at rest."""

    qpos: Float[Any, "*batch joints"]
    """Joint angles at the start, in radians."""
    target_pos: Float[Any, "*batch 3"]
    """The seat at the start, in metres."""
    target_vel: Float[Any, "*batch 3"]
    """The seat's constant velocity, in m/s."""

    def target_at(self, time: Any) -> Float[Any, "*batch 3"]:
        """Where the seat is after `time` seconds."""
        return self.target_pos + time * self.target_vel

    def pick(self, index: int) -> "Episode":
        """One episode of a batch."""
        return Episode(*(field[index] for field in self))


def draw_size(workcell: Workcell) -> int:
    """How many numbers fix an episode: one for each joint, three for the seat, one for the belt."""
    return len(workcell.home) + 4


def make_episode(workcell: Workcell, draw: Float[Any, "*batch draw"]) -> Episode:
    """The episode for numbers from -1 to 1, where 0 is the middle of each of the cell's ranges."""
    slowest, fastest = workcell.belt.velocities
    position, spread = workcell.socket.position, workcell.socket.spread
    return Episode(
        qpos=draw[..., :-4] * workcell.start_noise + workcell.home,
        target_pos=draw[..., -4:-1] * spread + position,
        target_vel=(draw[..., -1:] + 1) / 2 * (fastest - slowest) + slowest,
    )


def sample_episodes(workcell: Workcell, count: int, seed: int) -> Episode:
    """Uniform episodes from NumPy's generator, which training never uses."""
    draws = np.random.default_rng(seed).uniform(-1, 1, (count, draw_size(workcell)))
    return make_episode(workcell, draws)


def corner_episodes(workcell: Workcell) -> Episode:
    """From home to each corner of the pick-up zone, at the lowest and the highest belt speed."""
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=4)))
    return make_episode(workcell, np.pad(corners, ((0, 0), (len(workcell.home), 0))))


@functools.lru_cache(maxsize=4)
def goal_poses(workcell: Workcell) -> Float[np.ndarray, "corners joints"]:
    """The arm's pose with the bottle seated, in each of `corner_episodes`. NaN is out of reach."""
    seats = corner_episodes(workcell).target_at(workcell.duration)
    return upright_poses(workcell.arm, workcell.home, seats)


@functools.lru_cache(maxsize=4)
def working_mass(workcell: Workcell) -> Float[np.ndarray, "joints joints"]:
    """The mean mass matrix over `goal_poses`."""
    return np.mean([mass_matrix(workcell.arm, qpos) for qpos in goal_poses(workcell)], axis=0)
