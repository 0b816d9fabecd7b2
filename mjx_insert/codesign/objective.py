"""A task as a function of unbounded numbers, which any optimiser can take."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mjx_insert.codesign.morphology import Rig, embody
from mjx_insert.codesign.simulation import draw_trial, simulate
from mjx_insert.codesign.task import Design
from mjx_insert.physics.engines import Engine

FIRM_FROM = 0.6  # the share of the updates after which contact is firm, and there is no jitter
START_SPREAD = 0.5


class Unknowns(NamedTuple):
    """Angles, whose sines span the bounds. So a bound can be reached, and left again."""

    design: dict[str, Array]
    """Measured from the starting design."""
    control: Float[Array, "intervals nu"]


def first_guess(rig: Rig, seed: int) -> Unknowns:
    """The starting design, and random controls."""
    shape, parameters = (rig.task.intervals, rig.scene.nu), rig.task.parameters
    control = np.random.default_rng(seed).uniform(-START_SPREAD, START_SPREAD, shape)
    design = {name: np.zeros(np.shape(each.start)) for name, each in parameters.items()}
    return Unknowns(*jax.tree.map(jnp.asarray, (design, control)))


def decode(rig: Rig, unknowns: Unknowns) -> tuple[Design, Float[Array, "intervals nu"]]:
    """The design and the controls, each within its bounds."""
    design = {}
    for name, (low, high, start) in rig.task.parameters.items():
        angle = np.arcsin(np.clip(2 * (np.asarray(start) - low) / (high - low) - 1, -1, 1))
        design[name] = _between(low, high, angle + unknowns.design[name])
    low, high = rig.scene.actuator_ctrlrange.T
    return design, _between(low, high, unknowns.control)


def objective(
    rig: Rig,
    unknowns: Unknowns,
    key: PRNGKeyArray,
    progress: Float[ArrayLike, ""] = 1.0,
    shaping: Float[ArrayLike, ""] = 1.0,
    engine: Engine = "auto",
) -> tuple[Array, dict[str, Array]]:
    """The loss and the error of one episode. With `shaping` 0, the design stays as it started."""
    design = jax.tree.map(lambda angle: shaping * angle, unknowns.design)
    early = jnp.maximum(1 - progress / FIRM_FROM, 0)
    # Noise smooths the loss, and favours a motion that does not hang on one lucky contact.
    noise = jax.random.normal(jax.random.fold_in(key, 1), unknowns.control.shape)
    control = unknowns.control + rig.task.jitter * early * noise
    design, ctrl = decode(rig, Unknowns(design, control))
    firmness = rig.task.softest**early
    motion = simulate(rig, embody(rig, design), ctrl, draw_trial(rig, key), firmness, engine)
    return rig.task.loss(motion), {"error": rig.task.error(motion)}


def _between(low: float, high: float, angle: Array) -> Array:
    return low + (high - low) * (1 + jnp.sin(angle)) / 2
