"""A task's loss as a function of unbounded variables, which any optimiser can take."""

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

CONTINUATION_END = 0.6
"""The fraction of the updates after which contact has its full stiffness, and jitter has ended."""

_INITIAL_CONTROL_ANGLE = 0.5
"""The largest magnitude of a random initial control variable, in radians."""

_MAX_INTERIOR_ANGLE = np.pi / 2 - 0.1
"""The largest magnitude in radians of a design angle after `move_inside_bounds`."""


class DecisionVariables(NamedTuple):
    """The design and the controls as angles in radians, whose sines span their bounds.

    A value is `low + (high - low) * (1 + sin(angle)) / 2`. The angles are unbounded, so the
    optimiser can reach a bound and leave it again.
    """

    design: dict[str, Array]
    """The angle of each parameter by name, measured from the starting design."""
    control: Float[Array, "intervals nu"]
    """The angle of each control, measured from the middle of its range."""


def initial_guess(
    rig: Rig, seed: int, design: Mapping[str, ArrayLike] | None = None
) -> DecisionVariables:
    """Return variables for random controls and `design`. Missing parameters are at `start`."""
    angles = {}
    for name, parameter in rig.task.parameters.items():
        value = (design or {}).get(name, parameter.start)
        angles[name] = jnp.asarray(_to_angle(parameter, value) - _starting_angle(parameter))
    shape = (rig.task.intervals, rig.scene.nu)
    random = np.random.default_rng(seed)
    control = random.uniform(-_INITIAL_CONTROL_ANGLE, _INITIAL_CONTROL_ANGLE, shape)
    return DecisionVariables(angles, jnp.asarray(control))


def move_inside_bounds(rig: Rig, variables: DecisionVariables) -> DecisionVariables:
    """Move the design a little inside its bounds, on which a sine has no gradient."""
    design = {}
    for name, parameter in rig.task.parameters.items():
        start = _starting_angle(parameter)
        angle = start + variables.design[name]
        design[name] = jnp.clip(angle, -_MAX_INTERIOR_ANGLE, _MAX_INTERIOR_ANGLE) - start
    return variables._replace(design=design)


def decode(rig: Rig, variables: DecisionVariables) -> tuple[Design, Float[Array, "intervals nu"]]:
    """Return the design and the controls in their own units, each within its bounds."""
    design = {}
    for name, parameter in rig.task.parameters.items():
        angle = _starting_angle(parameter) + variables.design[name]
        design[name] = _from_angle(parameter.low, parameter.high, angle)
    low, high = rig.scene.actuator_ctrlrange.T
    return design, _from_angle(low, high, variables.control)


def objective(
    rig: Rig,
    variables: DecisionVariables,
    key: PRNGKeyArray,
    progress: Float[ArrayLike, ""] = 1.0,
    design_is_free: Float[ArrayLike, ""] = 1.0,
    engine: Engine = "auto",
) -> tuple[Array, dict[str, Array]]:
    """Return the loss of one training episode, and its error under the key "error".

    Args:
        rig: The result of `make_rig`.
        variables: The design and the controls.
        key: The random key that chooses the episode and the jitter.
        progress: The fraction of the updates that is done.
        design_is_free: 1 to optimise the design, or 0 to give it no gradient.
        engine: The physics engine, as for `rollout`.
    """
    task = rig.task
    # Noise smooths the loss, and favours a motion that does not depend on one lucky contact.
    noise = jax.random.normal(jax.random.fold_in(key, 1), variables.control.shape)
    angles = jax.tree.map(
        lambda angle: jnp.where(design_is_free, angle, jax.lax.stop_gradient(angle)),
        variables.design,
    )
    variables = variables._replace(design=angles)
    if task.clip:
        variables = _clip_gradient(task.clip, variables, noise)

    remaining = jnp.maximum(1 - progress / CONTINUATION_END, 0)
    control = variables.control + task.jitter * remaining * noise
    design, ctrl = decode(rig, variables._replace(control=control))
    trial = task.practice(key, progress) if task.practice else draw_trial(rig, key)
    motion = simulate(rig, embody(rig, design), ctrl, trial, task.softest**remaining, engine)
    return task.loss(motion), {"error": task.error(motion)}


@functools.partial(jax.custom_vjp, nondiff_argnums=[0])
def _clip_gradient(
    limit: float, variables: DecisionVariables, _batched: Array
) -> DecisionVariables:
    """Return the variables, with a gradient whose norm is at most `limit`.

    `_batched` must differ between episodes. Under `vmap`, each then has its gradient clipped
    separately.
    """
    return variables


def _clip_forward(
    _limit: float, variables: DecisionVariables, _batched: Array
) -> tuple[DecisionVariables, None]:
    return variables, None


def _clip_backward(
    limit: float, _residuals: None, gradient: DecisionVariables
) -> tuple[DecisionVariables, None]:
    """Return the clipped gradient, which is zero if it was not finite."""
    norm = optax.tree.norm(gradient)
    scale = limit / jnp.maximum(norm, limit)
    return jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(norm), scale * leaf, 0), gradient), None


_clip_gradient.defvjp(_clip_forward, _clip_backward)


def _starting_angle(parameter: Parameter) -> np.ndarray:
    return _to_angle(parameter, parameter.start)


def _to_angle(parameter: Parameter, value: ArrayLike) -> np.ndarray:
    """Return the angle in radians that stands for a value, in the parameter's shape."""
    fraction = (np.asarray(value) - parameter.low) / (parameter.high - parameter.low)
    return np.arcsin(np.clip(2 * fraction - 1, -1, 1)) + np.zeros(np.shape(parameter.start))


def _from_angle(low: float, high: float, angle: Array) -> Array:
    """Return the value between two bounds that an angle in radians stands for."""
    return low + (high - low) * (1 + jnp.sin(angle)) / 2
