"""A task as a function of unbounded numbers, which any optimiser can take."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from mjx_insert.codesign.morphology import Rig, embody
from mjx_insert.codesign.simulation import draw_trial, simulate
from mjx_insert.codesign.task import Design, Parameter
from mjx_insert.physics.engines import Engine

FIRM_FROM = 0.6  # the share of the updates after which contact is firm, and there is no jitter
START_SPREAD = 0.5
_INSIDE = np.pi / 2 - 0.1


class Unknowns(NamedTuple):
    """Angles, whose sines span the bounds. So a bound can be reached, and left again."""

    design: dict[str, Array]
    """Measured from the starting design."""
    control: Float[Array, "intervals nu"]


def first_guess(rig: Rig, seed: int, design: Mapping[str, ArrayLike] | None = None) -> Unknowns:
    """A design, or else the starting one, and random controls."""
    shape, parameters = (rig.task.intervals, rig.scene.nu), rig.task.parameters
    control = np.random.default_rng(seed).uniform(-START_SPREAD, START_SPREAD, shape)
    angles = {
        name: _angle(each, (design or {}).get(name, each.start)) - _angle(each, each.start)
        for name, each in parameters.items()
    }
    return Unknowns(*jax.tree.map(jnp.asarray, (angles, control)))


def off_the_bounds(rig: Rig, unknowns: Unknowns) -> Unknowns:
    """Moves the design a little inside its bounds, on which a sine has no gradient."""
    starts = {name: _angle(each, each.start) for name, each in rig.task.parameters.items()}
    design = {
        name: jnp.clip(start + unknowns.design[name], -_INSIDE, _INSIDE) - start
        for name, start in starts.items()
    }
    return unknowns._replace(design=design)


def decode(rig: Rig, unknowns: Unknowns) -> tuple[Design, Float[Array, "intervals nu"]]:
    """The design and the controls, each within its bounds."""
    design = {
        name: _between(each.low, each.high, _angle(each, each.start) + unknowns.design[name])
        for name, each in rig.task.parameters.items()
    }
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
    """The loss and the error of one episode. With `shaping` 0, the design has no gradient."""
    # Noise smooths the loss, and favours a motion that does not hang on one lucky contact.
    noise = jax.random.normal(jax.random.fold_in(key, 1), unknowns.control.shape)
    design = jax.tree.map(
        lambda angle: jnp.where(shaping, angle, jax.lax.stop_gradient(angle)), unknowns.design
    )
    unknowns = unknowns._replace(design=design)
    if rig.task.clip:
        unknowns = _clipped(rig.task.clip, unknowns, noise)
    early = jnp.maximum(1 - progress / FIRM_FROM, 0)
    control = unknowns.control + rig.task.jitter * early * noise
    design, ctrl = decode(rig, unknowns._replace(control=control))
    firmness = rig.task.softest**early
    trial = rig.task.practice(key, progress) if rig.task.practice else draw_trial(rig, key)
    motion = simulate(rig, embody(rig, design), ctrl, trial, firmness, engine)
    return rig.task.loss(motion), {"error": rig.task.error(motion)}


@functools.partial(jax.custom_vjp, nondiff_argnums=[0])
def _clipped(limit: float, unknowns: Unknowns, _episode: Array) -> Unknowns:
    """Limits the gradient. Under `vmap`, an argument that differs by episode keeps them apart."""
    return unknowns


def _clip(limit: float, _: None, gradient: Unknowns) -> tuple[Unknowns, None]:
    norm = optax.tree.norm(gradient)
    scale = limit / jnp.maximum(norm, limit)
    return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(norm), scale * leaf, 0), gradient), None


_clipped.defvjp(lambda _limit, unknowns, _episode: (unknowns, None), _clip)


def _angle(parameter: Parameter, value: ArrayLike) -> np.ndarray:
    share = (np.asarray(value) - parameter.low) / (parameter.high - parameter.low)
    return np.arcsin(np.clip(2 * share - 1, -1, 1)) + np.zeros(np.shape(parameter.start))


def _between(low: float, high: float, angle: Array) -> Array:
    return low + (high - low) * (1 + jnp.sin(angle)) / 2
