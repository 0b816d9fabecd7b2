"""How a cell's episodes vary. Training and scoring share this, with their own random numbers."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.schema import Cell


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


def draw_size(cell: Cell) -> int:
    """How many numbers fix an episode: one for each joint, three for the seat, one for the belt."""
    return len(cell.home) + 4


def make_episode(cell: Cell, draw: Float[Any, "*batch draw"]) -> Episode:
    """The episode for numbers from -1 to 1, where 0 is the middle of each of the cell's ranges."""
    slowest, fastest = cell.belt_velocities
    position, spread = np.array([cell.socket.position_mm, cell.socket.spread_mm]) / 1000
    return Episode(
        qpos=draw[..., :-4] * np.radians(cell.robot.start_noise_deg) + cell.home,
        target_pos=draw[..., -4:-1] * spread + position,
        target_vel=(draw[..., -1:] + 1) / 2 * (fastest - slowest) + slowest,
    )


def sample_episodes(cell: Cell, count: int, seed: int) -> Episode:
    """Uniform episodes from NumPy's generator, which training never uses."""
    return make_episode(cell, np.random.default_rng(seed).uniform(-1, 1, (count, draw_size(cell))))


def corner_episodes(cell: Cell) -> Episode:
    """From home to each corner of the pick-up zone, at the lowest and the highest belt speed."""
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=4)))
    return make_episode(cell, np.pad(corners, ((0, 0), (len(cell.home), 0))))
