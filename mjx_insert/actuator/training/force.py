"""Training of the force sensor on real and synthetic pushes, and contact gate calibration."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from mjx_insert.actuator.dataset import (
    MeasuredSegment,
    in_contact,
    labelled_or_all,
    stack_channel,
    subsample,
)
from mjx_insert.actuator.estimation.features import SLIDING_SPEED, segment_features
from mjx_insert.actuator.estimation.force_baselines import FALSE_CONTACT_RATE, Forces
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.model.network import CONTACT_OUTPUT, LOGIT_SCALE, sigmoid
from mjx_insert.actuator.model.sensor import (
    GATE_BIAS,
    ForceSensor,
    SensorFeatures,
    SensorWeights,
    estimate_force,
)
from mjx_insert.actuator.training.replay import Dataset, Predictor, make_dataset
from mjx_insert.controller.config import AnyArray
from mjx_insert.optim.fitting import Job, ProgressCallback, fit
from mjx_insert.optim.loop import Plan, make_block

_UPDATES = 800
_UPDATES_PER_BLOCK = 50
_LEARNING_RATE = 0.01
_BATCH = 16
_FRAMES_PER_SAMPLE = 12
_MAX_FRAMES = 40_000
_COPIES = 6  # randomised copies of the logs, each with slightly different drive parameters
_COPY_VARIATION = 0.1  # the standard deviation of a copy's friction and gain, as a fraction
_INPUT_NOISE = 0.04
_OPTIMIZER = optax.adamw(
    1.0, weight_decay=0.3, mask=lambda weights: {key: key == "kernels" for key in weights}
)


class _Examples(NamedTuple):
    """The frames that the sensor is trained on."""

    features: SensorFeatures
    jacobian: Float[AnyArray, "rows 3 joints"]
    force: Float[AnyArray, "rows 3"]
    """True force at the flange, in N."""


class _SensorLossArgs(NamedTuple):
    """The fixed inputs of the sensor's loss.

    Half the frames of each sample come from `measured_rows`, and half from `other_rows`.
    """

    sensor: ForceSensor
    examples: _Examples
    measured_rows: Int[AnyArray, " measured"]
    """Rows of the segments with measured contacts, or all rows if there are none."""
    other_rows: Int[AnyArray, " others"]
    """Rows of the other segments, or all rows if there are none."""


def estimated_forces(
    model: ActuatorModel, predictor: Predictor, parts: list[MeasuredSegment]
) -> tuple[Forces, np.ndarray]:
    """Return the estimated force in N and the contact logit at every frame.

    They come from the force sensor, or else from the network's force head. The force is multiplied
    by the contact probability.
    """
    if model.sensor is None:
        heads = predictor.heads(model.motor, jax.device_put(make_dataset(model, parts)))
        gate = sigmoid(heads.contact_logit)[..., None]
        force = model.motor.scales.force * gate * heads.force
        return np.asarray(force), np.asarray(heads.contact_logit)
    estimates = []
    for part in parts:
        features = segment_features(model, model.sensor, part)
        estimates.append(estimate_force(model.sensor, features, part.dynamics.jacobian))
    forces = np.concatenate([estimate.force for estimate in estimates])
    logits = np.concatenate([estimate.contact_logit for estimate in estimates])
    return sigmoid(logits)[:, None] * forces, logits


def calibrate_head_gate(model: ActuatorModel, predictor: Predictor, dataset: Dataset) -> None:
    """Lower the bias of the network's contact logit in place, to limit false contacts.

    Afterwards at most `FALSE_CONTACT_RATE` of the contact-free frames report a contact.
    """
    free = np.asarray(dataset.labels.get("contact", np.nan)) == 0
    if model.motor.weights is not None and free.any():
        logits = predictor.heads(model.motor, dataset).contact_logit[free]
        bias = np.asarray(model.motor.weights["force"]["last"]["bias"])
        bias[CONTACT_OUTPUT] -= _gate_excess(logits)


def train_sensor(
    model: ActuatorModel,
    parts: list[MeasuredSegment],
    out: Path,
    seed: int,
    on_progress: ProgressCallback | None,
) -> ForceSensor:
    """Train the model's force sensor, resuming from any checkpoints in `out`.

    Segments without force labels are left out. If no segment has labels, all are used as free
    motion.
    """
    sensor = model.sensor
    assert sensor is not None
    parts = subsample(labelled_or_all(parts), _MAX_FRAMES)
    # Synthetic pushes only approximate the response of a stationary joint, so they are not applied
    # at rest if a segment has over 1 s of real contacts at rest.
    resting_contacts = [(in_contact([part]) & ~_is_moving(part)).sum() for part in parts]
    push_at_rest = not any(frames * model.step > 1 for frames in resting_contacts)
    random = np.random.default_rng(seed)
    by_part = [_make_examples(model, sensor, part, push_at_rest, random) for part in parts]
    examples = jax.tree.map(lambda *rows: np.concatenate(rows, dtype=np.float32), *by_part)
    is_measured = np.repeat(
        [in_contact([part]).any() for part in parts], [len(rows.force) for rows in by_part]
    )

    args = _SensorLossArgs(sensor, examples, _rows_or_all(is_measured), _rows_or_all(~is_measured))
    args = jax.device_put(args)
    plan = Plan(seed, _UPDATES, _LEARNING_RATE, (args,))
    job = Job(out, args.sensor.weights, plan, _OPTIMIZER, labels={"method": "sensor", "unit": "N"})
    block = make_block(_sensor_loss, _BATCH, _UPDATES_PER_BLOCK, optimizer=_OPTIMIZER)
    (trained,) = fit([job], block, on_progress)
    weights = jax.tree.map(np.array, trained)
    sensor = sensor._replace(weights=weights)

    free = np.flatnonzero(np.linalg.norm(examples.force, axis=1) < 0.05 * sensor.force_scale)
    if len(free):
        quiet = jax.tree.map(lambda rows: rows[free[:: 1 + len(free) // _MAX_FRAMES]], examples)
        logits = estimate_force(sensor, quiet.features, quiet.jacobian).contact_logit
        weights["gate"][GATE_BIAS] -= _gate_excess(logits)
    return sensor


def _gate_excess(free_logits: AnyArray) -> float:
    """Return how far to lower a contact gate's bias to meet `FALSE_CONTACT_RATE`.

    `free_logits` are the gate's logits in frames without a contact.
    """
    return max(np.quantile(free_logits, 1 - FALSE_CONTACT_RATE), 0) / LOGIT_SCALE


def _rows_or_all(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask) if mask.any() else np.arange(len(mask))


def _is_moving(part: MeasuredSegment) -> np.ndarray:
    """Return in which frames any joint slides."""
    return (abs(part.dynamics.qvel) > SLIDING_SPEED).any(1)


def _make_examples(
    model: ActuatorModel,
    sensor: ForceSensor,
    part: MeasuredSegment,
    push_at_rest: bool,
    random: np.random.Generator,
) -> _Examples:
    """Return training examples from `_COPIES` copies of a segment, each with a randomised drive.

    A segment with no contacts gets synthetic pushes while it moves, and with `push_at_rest` while
    it rests too.
    """
    pushes = np.stack([_random_pushes(random, part.frames, model.step) for _ in range(_COPIES)], 1)
    is_pushed = ~in_contact([part]).any() & (push_at_rest | _is_moving(part))
    pushes *= sensor.force_scale * is_pushed[:, None, None]

    friction, gain, bias = _COPY_VARIATION * random.normal(size=(3, _COPIES, len(sensor.noise)))
    drive = sensor.drive._replace(
        coulomb=sensor.drive.coulomb * (1 + friction),
        viscous=sensor.drive.viscous * (1 + friction),
        bias=sensor.drive.bias + 3 * sensor.noise * bias,
    )
    copies = sensor._replace(drive=drive, noise=sensor.noise * (1 + gain))
    # A constant vertical force, such as the weight of a cable or a sensor, must not count as a
    # contact, so it is added to the torques but not to the labels.
    dead_weights = np.outer(0.2 * sensor.force_scale * random.normal(size=_COPIES), [0, 0, 1])

    jacobian = part.dynamics.jacobian
    examples = _Examples(
        features=segment_features(model, copies, part, (pushes + dead_weights) @ jacobian),
        jacobian=jacobian[:, None].repeat(_COPIES, 1),
        force=np.nan_to_num(stack_channel([part], "force"))[:, None] + pushes,
    )
    return jax.tree.map(lambda rows: rows.reshape(-1, *rows.shape[2:]), examples)


def _random_pushes(random: np.random.Generator, frames: int, step: float) -> Forces:
    """Return (frames, 3) dimensionless pushes of 0.4 to 4 s, with pauses between them.

    The caller scales them to newtons. Each push rises and falls smoothly, and its peak is a 3-D
    standard normal vector times 0.4 to 1.6. `step` is the time between frames, in s.
    """
    time = step * np.arange(frames)
    forces = np.zeros((frames, 3))
    start = random.uniform(0.25, 2.5)
    while start < time[-1]:
        duration = 0.4 * 10 ** random.random()
        rise_time = random.uniform(0.08, 0.6)
        peak = random.uniform(0.4, 1.6) * random.normal(size=3)
        level = np.clip(np.minimum(time - start, start + duration - time) / rise_time, 0, 1)
        forces += np.outer(np.sin(np.pi / 2 * level) ** 2, peak)
        start += duration + random.uniform(0.25, 4)
    return forces


def _sensor_loss(
    weights: SensorWeights, key: PRNGKeyArray, _progress: Array, args: _SensorLossArgs
) -> tuple[Array, dict[str, PyTree]]:
    """Return the sensor's loss on a random sample of frames, and its metrics.

    The loss sums the force error, the contact gate's cross-entropy and the Laplace negative
    log-likelihood of the joint torques.
    """
    sensor = args.sensor._replace(weights=weights)
    noise_key, measured_key, other_key = jax.random.split(key, 3)
    half = (_FRAMES_PER_SAMPLE // 2,)
    measured_rows = jax.random.choice(measured_key, args.measured_rows, half)
    other_rows = jax.random.choice(other_key, args.other_rows, half)
    rows = jnp.concatenate([measured_rows, other_rows])
    features, jacobian, force = jax.tree.map(lambda values: values[rows], args.examples)
    noisy = features.signed + _INPUT_NOISE * jax.random.normal(noise_key, features.signed.shape)
    estimate = estimate_force(sensor, features._replace(signed=noisy), jacobian)

    force_errors = sigmoid(estimate.contact_logit)[:, None] * estimate.force - force
    contact = jnp.linalg.norm(force, axis=1) > sensor.force_scale / 4
    torque_errors = estimate.torque - (force[..., None] * jacobian).sum(1) / sensor.noise
    laplace_loss = jnp.sqrt(torque_errors**2 + 0.01) * jnp.exp(-estimate.log_std) + estimate.log_std
    terms = {
        "force": 5 * jnp.sqrt((force_errors / sensor.force_scale) ** 2 + 1e-4).mean(),
        "gate": 0.1 * optax.sigmoid_binary_cross_entropy(estimate.contact_logit, contact).mean(),
        "torque": 0.08 * laplace_loss.mean(),
    }
    return sum(terms.values(), jnp.zeros(())), {"error": abs(force_errors).mean(), "terms": terms}
