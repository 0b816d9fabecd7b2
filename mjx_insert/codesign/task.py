"""What defines a co-design task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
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


class Variation(NamedTuple):
    """How a body with no parts and no children differs from the scene's."""

    scale: ArrayLike = 1.0
    """Multiplies its lengths, about its own origin."""
    mass: ArrayLike = 1.0
    """Multiplies its mass."""
    shift: Float[ArrayLike, "3"] | tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Moves it with its joints, in metres along its parent's axes."""


@jax.tree_util.register_pytree_node_class
class VariedTrial(Trial):
    """A trial in which the objects differ too. It still unpacks into a `Trial`'s two fields."""

    bodies: Mapping[str, Variation]
    """By name."""
    friction: ArrayLike
    """Multiplies that of every contact."""
    slack: ArrayLike
    """For `Task.practice`: the metres by which two of the scene's geoms may overlap freely."""

    def __new__(
        cls,
        qpos: Array,
        loads: Array,
        bodies: Mapping[str, Variation] | None = None,
        friction: ArrayLike = 1.0,
        slack: ArrayLike = 0.0,
    ) -> Self:
        """Without `bodies`, all are as in the scene."""
        trial = super().__new__(cls, qpos, loads)
        trial.bodies, trial.friction, trial.slack = bodies or {}, friction, slack
        return trial

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | vars(self) | changes)

    def tree_flatten(self) -> tuple[tuple, None]:
        """For JAX."""
        return (*self, self.bodies, self.friction, self.slack), None

    @classmethod
    def tree_unflatten(cls, _: None, fields: tuple) -> Self:
        """For JAX."""
        return cls(*fields)


class Touches(NamedTuple):
    """Points at which two bodies may touch, in the world and in metres."""

    depth: Float[Array, " points"]
    """Negative when apart."""
    normal: Float[Array, "points 3"]
    """The way out, for the first body."""
    position: Float[Array, "points 3"]
    bodies: Sequence[tuple[str, str]]
    """The names of each point's two bodies."""


Collide = Callable[[Mapping[str, Array], Mapping[str, Array], Mapping[str, Array]], Touches]
"""Takes each part's vertices in its body's frame, each body's 3 x 4 pose, and each body's scale."""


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
    stiffness: float = 100.0
    """A contact stops all but about one part in this many of an approach, or of a creep."""
    clip: float | None = None
    """The largest norm of one episode's gradient, so that no chance jam drowns out its batch."""
    practice: Callable[[PRNGKeyArray, ArrayLike], Trial] | None = None
    """Draws training's episodes in place of `draw`, given the share of the updates that is done."""
    goal: float | None = None
    """While the error in C MuJoCo is above this, a method begins again, for up to three tries."""
    plain: Mapping[str, Mapping[str, ArrayLike]] | None = None
    """The obvious designs, by name. Without them, the starting design is the one to beat."""
    collide: Collide | None = None
    """Finds contacts in closed form, in place of sampled points. They have the parts' friction."""
