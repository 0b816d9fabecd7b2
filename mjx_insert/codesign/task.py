"""The definition of a co-design task: its parts, its design parameters and its loss."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from trimesh import Trimesh

from mjx_insert.codesign.cages import Cage
from mjx_insert.codesign.trials import Trial, VariedTrial

Design = Mapping[str, Array]
"""The value of each design parameter, by name."""


class Parameter(NamedTuple):
    """A number that the optimiser may change, or an array of them with the shape of `start`."""

    low: float
    """The lower bound."""
    high: float
    """The upper bound."""
    start: ArrayLike = 1.0
    """The value in the starting design, which must lie strictly between the bounds."""


@dataclass(frozen=True)
class Part:
    """A solid whose shape is designed. A body's parts give it all of its mass."""

    name: str
    """The name of the part's geom, and of its STL file."""
    mesh: Trimesh
    """The part in the starting design, in metres and at its initial place in the world."""
    body: str
    """The name of the body that carries the part."""
    cage: str
    """The name of the cage that deforms the part."""
    density: float = 1000.0
    """The density, in kg/m³."""
    friction: float = 1.0
    """The friction coefficient."""
    patches: int = 8
    """Number of surface patches. Each gives at most one contact with each geom of the scene.

    With 0, the part collides only in C MuJoCo.
    """
    pieces: Int[np.ndarray, "pieces corners"] | None = None
    """The vertex indices of each convex piece, for C MuJoCo. With None, it uses the convex hull."""


class Motion(NamedTuple):
    """The trajectory of one episode, with a row for the end of each control interval."""

    joints: Mapping[str, Float[Array, " intervals"]]
    """The position of each joint by name, in radians or metres."""
    sites: Mapping[str, Float[Array, "intervals 3"]]
    """The position of each site in the world by name, in metres."""
    ctrl: Float[Array, "intervals nu"]
    """The control of each motor."""


class Touches(NamedTuple):
    """The contact points that a task's own `collide` finds, in the world's frame."""

    depth: Float[Array, " points"]
    """The penetration depth in metres, which is negative where the bodies are apart."""
    normal: Float[Array, "points 3"]
    """The unit vector along which the first body is pushed out of the second."""
    position: Float[Array, "points 3"]
    """The position of each point, in metres."""
    bodies: Sequence[tuple[str, str]]
    """The names of each point's two bodies."""


Collide = Callable[[Mapping[str, Array], Mapping[str, Array], Mapping[str, Array]], Touches]
"""A function that finds contacts from three mappings by name.

The arguments are each part's vertices in its body's frame, each body's 3 x 4 pose in the world
(rotation, then position), and each body's scale factor. Lengths are in metres.
"""


@dataclass(frozen=True)
class Task:
    """A mechanism with designed parts, and what it should do under open-loop control."""

    name: str
    """The task's name, for messages and results."""
    scene: str
    """The MJCF without the parts: hinges, slides, motors with a `ctrlrange`, sites and geoms."""
    parts: tuple[Part, ...]
    """The solids whose shapes are designed."""
    parameters: Mapping[str, Parameter]
    """The design parameters, by name."""
    cages: Callable[[Design], Mapping[str, Cage]]
    """A JAX function from a design to its cages by name, at their initial places in the world."""
    loss: Callable[[Motion], Array]
    """A JAX function that gives the number to minimise."""
    error: Callable[[Motion], Array]
    """A JAX function that gives the number to report, and by which designs are compared."""
    unit: str
    """The unit of the error, such as "mm"."""
    intervals: int
    """Number of control intervals in an episode."""
    substeps: int
    """Number of the scene's timesteps for which each control is held."""
    updates: int = 1000
    """Number of the optimiser's updates, for each method."""
    learning_rate: float = 0.1
    """The peak learning rate of Adam, on the angles in radians of `DecisionVariables`."""
    softest: float = 0.01
    """The contact stiffness at the first update, as a fraction of `stiffness`."""
    jitter: float = 0.0
    """The standard deviation of the noise on the controls at the first update.

    It is added to their angles in `DecisionVariables`, so 1 is about half of a control's range. It
    fades to zero as the contacts reach their full stiffness.
    """
    contacts: int = 16
    """Largest number of contacts that can act at once. The deepest are kept."""
    draw: Callable[[PRNGKeyArray], Trial | VariedTrial] | None = None
    """A function that samples an episode. Without it, each starts at `qpos0` and has no loads."""
    batch: int = 1
    """Number of episodes in an update."""
    stiffness: float = 100.0
    """The dimensionless contact stiffness.

    A contact lets through about 1 / `stiffness` of the approach or creep that it resists.
    """
    clip: float | None = None
    """The norm to which each episode's gradient is clipped, so that no jam dominates its batch."""
    practice: Callable[[PRNGKeyArray, ArrayLike], Trial | VariedTrial] | None = None
    """A curriculum `practice(key, progress)` that replaces `draw` in training.

    `progress` is the fraction of the updates that is done.
    """
    goal: float | None = None
    """The target error in C MuJoCo, in `unit`. A method that is above it gets up to three tries."""
    plain: Mapping[str, Mapping[str, ArrayLike]] | None = None
    """The baseline ("plain") designs by name. Without them, the starting design is the baseline."""
    collide: Collide | None = None
    """A collision function to use in place of sampled surface points.

    All of its contacts have the highest friction of any part.
    """
