"""The loss of one random window of the logs."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from mjx_insert.actuator.dataset import Dataset
from mjx_insert.actuator.model.drive import Drive, Motor, standardise
from mjx_insert.actuator.model.network import Sensed, Weights, sensing_heads, sigmoid, summarise
from mjx_insert.actuator.training.motion import Replay, measured_start

SENSED_FRAMES = 32  # that the force and condition heads see for each window
FORCE_WEIGHT = 3.0
KNEE_DEG, FALLEN_DEG = 0.02, 10.0
HEIGHT_UNIT = 0.01  # m


class Changes(NamedTuple):
    """What is learned. The drive's are logarithms of factors, or shifts for a bias or height."""

    drive: Drive
    weights: Weights | None


class Conditions(NamedTuple):
    """The conditions of a training. As arguments, they are not compiled into it."""

    start: Motor
    free: Drive
    """How quickly each part of the drive learns: 0 holds it still."""
    frames: Dataset
    starts: Int[Array, " windows"]
    """The frames that a window may begin at."""
    noise: Float[Array, " joints"]
    """On the first position, in rad. It teaches a model that is told the goal to return to it."""
    sensing_noise: Float[ArrayLike, " inputs"]
    """Noise on the sensing heads' inputs. By a temperature, they would know a log by heart."""
    torque_noise: Float[Any, ""]
    """Noise on what the torque head reads, or it would learn a short log's path by heart."""


def changed(conditions: Conditions, changes: Changes) -> Motor:
    """The motor that the changes make of the one that the conditions began with."""
    xp, (drive, scales, _) = changes.drive.gain.__array_namespace__(), conditions.start
    steps = jax.tree.map(lambda free, step: free * step, conditions.free, changes.drive)
    scaled = jax.tree.map(lambda value, step: value * xp.exp(step), drive, steps)
    shifted = scaled._replace(bias=drive.bias + scales.torque * steps.bias)
    if drive.table:
        height = drive.table.height + HEIGHT_UNIT * steps.table.height
        shifted = shifted._replace(table=scaled.table._replace(height=height))
    return Motor(shifted, scales, changes.weights)


def objective(
    replay: Replay,
    heads: int,
    steps: int,
    changes: Changes,
    key: PRNGKeyArray,
    progress: Array,
    conditions: Conditions,
) -> tuple[Array, dict[str, Any]]:
    """The pose error in degrees over `steps` frames, and the losses of the heads with labels."""
    motor, frames = changed(conditions, changes), conditions.frames
    start_key, noise_key, sense_key, sensing_key, torque_key = jax.random.split(key, 5)
    start = measured_start(motor, frames, jax.random.choice(start_key, conditions.starts))
    noise = conditions.noise * jax.random.normal(noise_key, start.qpos.shape)
    perturbed = _perturbed(motor, conditions.torque_noise, torque_key)
    qpos = replay(perturbed, frames, start._replace(qpos=start.qpos + noise), steps)[0]
    logged = frames.qpos[jnp.minimum(start.frame + 1 + jnp.arange(steps), len(frames.qpos) - 1)]
    within = (jnp.arange(steps) < frames.left[start.frame])[:, None]
    errors = jnp.degrees(qpos - logged)
    # An arm that has fallen over has nothing more to teach, and would drown out the rest.
    costs = FALLEN_DEG * jnp.log1p(jnp.sqrt(errors**2 + KNEE_DEG**2) / FALLEN_DEG)
    terms = {"pose": costs.mean(where=within)}
    if motor.weights is not None and frames.labels:
        rows = jax.random.randint(sense_key, (SENSED_FRAMES,), 0, len(frames.qpos))
        shape = SENSED_FRAMES, *frames.inputs.shape[1:]
        sensing_noise = conditions.sensing_noise * jax.random.normal(sensing_key, shape)
        sensed = jax.vmap(functools.partial(sense, motor, heads, frames))(rows, sensing_noise)
        terms |= sensing_losses(motor, sensed, {k: x[rows] for k, x in frames.labels.items()})
    extras = {"error": abs(errors).mean(where=within), "terms": terms}
    return sum(terms.values(), jnp.zeros(())), extras


def _perturbed(motor: Motor, size: Array, key: PRNGKeyArray) -> Motor:
    """Shifts the inputs a little, and the summary of the whole arm a lot, for one window."""
    if (weights := motor.weights) is None:
        return motor
    scales, embed, (first, second) = motor.scales, weights["embed"], jax.random.split(key)
    shift = 0.1 * size * scales.spread * jax.random.normal(first, scales.center.shape)
    bias = embed["bias"] + 3 * size * jax.random.normal(second, embed["bias"].shape)
    weights = weights | {"embed": embed | {"bias": bias}}
    return Motor(motor.drive, scales._replace(center=scales.center + shift), weights)


def sense(
    motor: Motor, heads: int, frames: Dataset, row: Int[Array, ""], sensing_noise: ArrayLike = 0.0
) -> Sensed:
    """The heads at one measured frame, as a stream gives them."""
    assert motor.weights is not None
    recent = standardise(motor.scales, frames.recent(row)) + sensing_noise
    residuals = jax.tree.map(lambda column: column[row], frames.residuals)
    summary = summarise(motor.weights, heads, recent)
    return sensing_heads(motor.weights, summary, recent, residuals)


def sensing_losses(motor: Motor, sensed: Sensed, labels: dict[str, Array]) -> dict[str, Array]:
    """Means over rows. A missing label costs nothing."""
    terms = {}
    if "force" in labels:
        force, read = jnp.nan_to_num(labels["force"]), ~jnp.isnan(labels["force"])
        gated = sigmoid(sensed.contact_logit)[:, None] * sensed.force
        misses = read * jnp.sqrt((gated - force / motor.scales.force) ** 2 + 1e-4)
        terms["force"] = FORCE_WEIGHT * misses.mean()
        terms["gate"] = _entropy(sensed.contact_logit, labels["contact"])
    if "healthy" in labels:
        terms["condition"] = _entropy(sensed.healthy_logit, labels["healthy"])
    return terms


def _entropy(logits: Array, labels: Array) -> Array:
    return (~jnp.isnan(labels) * optax.sigmoid_binary_cross_entropy(logits, labels > 0.5)).mean()
