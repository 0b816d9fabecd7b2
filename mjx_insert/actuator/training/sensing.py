"""Fits the force sensor: on measured pushes if there are any, and on made-up ones."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from mjx_insert.actuator.dataset import Measured, column, in_contact, labelled_or_all, spread_evenly
from mjx_insert.actuator.estimation import features
from mjx_insert.actuator.estimation.observers import Forces, gate_excess
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.model.network import Weights, sigmoid
from mjx_insert.actuator.model.sensor import Features, Sensor, estimate, first_sensor_weights
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import Plan, make_block

UPDATES, RATE, BATCH, ROWS = 800, 0.01, 16, 12  # each of a batch is that many frames
FRAMES, COPIES = 40_000, 6  # each copy of the logs is of a slightly different arm
VARIATION = 0.1  # of a copy's friction and gain, as a standard deviation
INPUT_NOISE = 0.04
_OPTIMIZER = optax.adamw(1.0, weight_decay=0.3, mask=lambda x: {k: k == "kernels" for k in x})


class _Examples(NamedTuple):
    features: Features
    jacobian: Float[Any, "rows 3 joints"]
    force: Float[Any, "rows 3"]


class _Conditions(NamedTuple):
    sensor: Sensor
    examples: _Examples
    pools: tuple[Int[Any, " measured"], Int[Any, " others"]]
    """The rows of segments with measured contacts, and of the rest. Each gives half a batch."""


def first_sensor(
    drive: Drive, noise: np.ndarray, parts: list[Measured], seed: int
) -> Sensor | None:
    """None if the logs have no contacts, and the joints cannot feel a force along every axis."""
    if (contacts := in_contact(parts)).any():
        force = np.sqrt(np.nanmean(column(parts, "force")[contacts] ** 2))
    else:
        levers = np.concatenate([part.rigid.jacobian[::10] for part in parts]) / noise
        strongest, middle, weakest = np.median(np.linalg.eigvalsh(levers @ levers.mT), 0)[::-1]
        if not weakest > 1e-6 * strongest:
            return None
        force = 10 / np.sqrt(middle)  # well clear of what the noise would be taken for
    weights = first_sensor_weights(features.SIGNED, features.UNSIGNED, seed)
    seen = np.quantile(np.concatenate([x.rigid.needed for x in parts]), [0.001, 0.999], 0)
    return Sensor(drive, noise, np.asarray(force, float), weights, seen)


def fit_sensor(
    model: ActuatorModel,
    parts: list[Measured],
    out: Path,
    seed: int,
    on_progress: ProgressCallback | None,
) -> Sensor:
    """Trains the model's sensor on these segments. It takes up what is in `out`.

    Segments with no labels are taken for free motion, unless others have labels.
    """
    sensor = model.sensor
    assert sensor is not None
    parts = spread_evenly(labelled_or_all(parts), FRAMES)
    # How a joint at rest answers a push can only be guessed, so measurements replace the guess.
    at_rest = not any((in_contact([x]) & ~_moving(x)).sum() * model.step > 1 for x in parts)
    random = np.random.default_rng(seed)
    made = [_examples(model, sensor, part, at_rest, random) for part in parts]
    examples = jax.tree.map(lambda *rows: np.concatenate(rows, dtype=np.float32), *made)
    measured = np.repeat([in_contact([x]).any() for x in parts], [len(x.force) for x in made])
    first, second = (np.flatnonzero(x if x.any() else ~x) for x in (measured, ~measured))
    conditions = jax.device_put(_Conditions(sensor, examples, (first, second)))
    plan, labels = Plan(seed, UPDATES, RATE, (conditions,)), {"method": "sensor", "unit": "N"}
    job = Job(out, conditions.sensor.weights, plan, _OPTIMIZER, labels=labels)
    weights = fit([job], make_block(_objective, BATCH, 50, optimizer=_OPTIMIZER), on_progress)[0]
    sensor = sensor._replace(weights=jax.tree.map(np.array, weights))

    free = np.flatnonzero(np.linalg.norm(examples.force, axis=1) < 0.05 * sensor.force)
    if len(free):
        quiet = jax.tree.map(lambda rows: rows[free[:: 1 + len(free) // FRAMES]], examples)
        logits = estimate(sensor, quiet.features, quiet.jacobian).contact_logit
        sensor.weights["gate"][3] -= gate_excess(logits)
    return sensor


def sensor_readings(model: ActuatorModel, parts: list[Measured]) -> tuple[Forces, np.ndarray]:
    """The gated force in N and the logit of a contact, at every frame."""
    sensor = model.sensor
    assert sensor is not None
    each = [estimate(sensor, _features(model, sensor, x), x.rigid.jacobian)[:2] for x in parts]
    force, logit = map(np.concatenate, zip(*each, strict=True))
    return sigmoid(logit)[:, None] * force, logit


def _features(model: ActuatorModel, sensor: Sensor, part: Measured, added: Any = None) -> Features:
    warm = part.segment.channels["temperature"] if "temperature" in model.channels else None
    return features.segment_features(sensor, model.step, part, warm, added)


def _examples(
    model: ActuatorModel, sensor: Sensor, part: Measured, at_rest: bool, random: np.random.Generator
) -> _Examples:
    """Copies of a segment. Made-up pushes go into one that has none, `at_rest` too if so told."""
    jacobian, drive = part.rigid.jacobian, sensor.drive
    pushes = np.stack([_pushes(random, len(jacobian), model.step) for _ in range(COPIES)], 1)
    pushes *= sensor.force * (~in_contact([part]).any() & (at_rest | _moving(part)))[:, None, None]
    friction, gain, bias = VARIATION * random.normal(size=(3, COPIES, len(sensor.noise)))
    drive = drive._replace(
        coulomb=drive.coulomb * (1 + friction),
        viscous=drive.viscous * (1 + friction),
        bias=drive.bias + 3 * sensor.noise * bias,
    )
    # A cable or a sensor that comes and goes is no contact.
    weights = np.outer(0.2 * sensor.force * random.normal(size=COPIES), [0, 0, 1])
    other = sensor._replace(drive=drive, noise=sensor.noise * (1 + gain))
    found = _features(model, other, part, (pushes + weights) @ jacobian)
    force = np.nan_to_num(column([part], "force"))[:, None] + pushes
    rows = _Examples(found, jacobian[:, None].repeat(COPIES, 1), force)
    return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), rows)


def _pushes(random: np.random.Generator, frames: int, step: float) -> Forces:
    """Smooth pushes of 0.4 to 4 s in any direction, with pauses, in units of the usual force."""
    time, forces, start = step * np.arange(frames), np.zeros((frames, 3)), random.uniform(0.25, 2.5)
    while start < time[-1]:
        length, ramp = 0.4 * 10 ** random.random(), random.uniform(0.08, 0.6)
        level = np.clip(np.minimum(time - start, start + length - time) / ramp, 0, 1)
        forces += np.outer(
            np.sin(np.pi / 2 * level) ** 2, random.uniform(0.4, 1.6) * random.normal(size=3)
        )
        start += length + random.uniform(0.25, 4)
    return forces


def _moving(part: Measured) -> np.ndarray:
    return (abs(part.rigid.qvel) > features.SLIDING_SPEED).any(1)


def _objective(
    weights: Weights, key: PRNGKeyArray, _progress: Array, conditions: _Conditions
) -> tuple[Array, dict[str, Any]]:
    """The force's error, the gate's, and the likelihood of each joint's torque."""
    sensor, (noise_key, *keys) = conditions.sensor, jax.random.split(key, 3)
    rows = jnp.concatenate(
        [
            jax.random.choice(*each, (ROWS // 2,))
            for each in zip(keys, conditions.pools, strict=True)
        ]
    )
    seen, jacobian, force = jax.tree.map(lambda each: each[rows], conditions.examples)
    noisy = seen.signed + INPUT_NOISE * jax.random.normal(noise_key, seen.signed.shape)
    found = estimate(sensor._replace(weights=weights), seen._replace(signed=noisy), jacobian)
    errors = sigmoid(found.contact_logit)[:, None] * found.force - force
    contact = jnp.linalg.norm(force, axis=1) > sensor.force / 4
    misses = found.torque - (force[..., None] * jacobian).sum(1) / sensor.noise
    likelihood = jnp.sqrt(misses**2 + 0.01) * jnp.exp(-found.log_spread) + found.log_spread
    terms = {
        "force": 5 * jnp.sqrt((errors / sensor.force) ** 2 + 1e-4).mean(),
        "gate": 0.1 * optax.sigmoid_binary_cross_entropy(found.contact_logit, contact).mean(),
        "torque": 0.08 * likelihood.mean(),
    }
    return sum(terms.values(), jnp.zeros(())), {"error": abs(errors).mean(), "terms": terms}
