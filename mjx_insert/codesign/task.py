"""What defines a co-design task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage

Design = Mapping[str, Array]
"""The value of each parameter, by name."""


class Parameter(NamedTuple):
    """A number that the optimiser may change, or an array of them with the shape of `start`."""

    low: float
    high: float
    start: ArrayLike = 1.0


@dataclass(frozen=True)
class Part:
    """A solid whose shape is designed. A body's parts give it all of its mass."""

    name: str
    mesh: Trimesh
    """In metres, where it is in the world at the start, with the starting design."""
    body: str
    cage: str
    density: float = 1000.0
    """In kg/m^3."""
    friction: float = 1.0
    patches: int = 8
    """How many places on it can touch one solid at once. With 0, only C MuJoCo lets it touch."""
    pieces: Int[np.ndarray, "pieces corners"] | None = None
    """The vertices of convex pieces, for C MuJoCo. Without them, it collides as its hull."""


class Motion(NamedTuple):
    """An episode, with a row for the end of each control interval."""

    joints: Mapping[str, Float[Array, " intervals"]]
    """Positions by name, in radians or metres."""
    sites: Mapping[str, Float[Array, "intervals 3"]]
    ctrl: Float[Array, "intervals nu"]


class Trial(NamedTuple):
    """What differs from one episode to the next."""

    qpos: Float[Array, " nv"]
    """The start."""
    loads: Float[Array, "intervals nv"]
    """A force on each joint, in N or N m."""


@dataclass(frozen=True)
class Task:
    """A mechanism with designed parts, and what it should do under open-loop control."""

    name: str
    scene: str
    """MJCF without the parts: hinges, slides, motors with a `ctrlrange`, sites and plain geoms."""
    parts: tuple[Part, ...]
    parameters: Mapping[str, Parameter]
    cages: Callable[[Design], Mapping[str, Cage]]
    """Each cage by name, in the world at the start."""
    loss: Callable[[Motion], Array]
    error: Callable[[Motion], Array]
    """The figure to report."""
    unit: str
    """The error's."""
    intervals: int
    """How many times the control changes."""
    substeps: int
    """How many of the scene's timesteps each control is held for."""
    updates: int = 1000
    learning_rate: float = 0.1
    softest: float = 0.01
    """The share of its stiffness that contact has at the first update."""
    jitter: float = 0.0
    """Noise on the controls at the first update, in half ranges. It fades as contact firms."""
    contacts: int = 16
    """How many contacts can act at once."""
    draw: Callable[[PRNGKeyArray], Trial] | None = None
    """Draws an episode. Without it, there is only one: from the scene's `qpos0`, with no loads."""
    batch: int = 1
