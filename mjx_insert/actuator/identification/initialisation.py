"""The model that training starts from, made by least squares alone."""

import logging
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.dataset import (
    DataSplit,
    FrameSpec,
    MeasuredSegment,
    contact_force_scale,
    in_contact,
    stack_channel,
)
from mjx_insert.actuator.dynamics import residual_torque
from mjx_insert.actuator.estimation.features import SIGNED_FEATURES, UNSIGNED_FEATURES
from mjx_insert.actuator.estimation.observers import RESIDUAL_COUNT, running_mean
from mjx_insert.actuator.identification.friction_law import identify_friction_law
from mjx_insert.actuator.identification.plausibility import check_torque_signs
from mjx_insert.actuator.identification.servos import guess_servos, guess_table
from mjx_insert.actuator.model.drive import LOAD, SIGNAL, Drive, Motor, Scales, input_names
from mjx_insert.actuator.model.fitted import ActuatorModel, ClassicalModel
from mjx_insert.actuator.model.network import SIZES, init_weights
from mjx_insert.actuator.model.sensor import ForceSensor, init_sensor_weights
from mjx_insert.actuator.model.servo import CommandTiming

_MIN_CONTACTS = 50  # with fewer contacts, the network's force head would memorise them
# Frames that a contact must last to be counted, since noise often crosses the threshold briefly.
_MIN_CONTACT_FRAMES = 20

# Lower bounds on some inputs' standard deviations, so that standardising a nearly constant input
# does not amplify its noise.
_MIN_SPREAD = {
    "velocity": 0.05,
    "direction": 1.0,
    "error": 0.005,
    "temperature": 5.0,
    "voltage": 0.5,
}

_logger = logging.getLogger(__name__)


class Initialisation(NamedTuple):
    """The starting point of training."""

    model: ActuatorModel
    """The model to train. In a new fit, its `senses` are those of the network's heads alone."""
    guesses: list[ClassicalModel]
    """Candidate initial drives, of which the one that validates best is trained."""
    sensor: ForceSensor | None
    """The force sensor to train, if the logs allow one."""
    trained_heads: list[str]
    """Names of the heads, out of "force" and "condition", for which the logs have enough labels."""
    adapting: bool = False
    """Whether an already fitted model is being adapted, starting from its own drive."""


def initialise_fit(
    spec: FrameSpec,
    split: DataSplit,
    observers: dict[str, Drive],
    *,
    size: str,
    compensated: bool,
    contact_n: float,
    seed: int,
) -> Initialisation:
    """Return the starting point of a new fit, whose network adds nothing to the drive yet.

    Args:
        spec: The arm and the channels of the frames.
        split: The labelled segments.
        observers: The result of `identify_drives`.
        size: The name of the network's size.
        compensated: Whether the servos compensate for gravity.
        contact_n: The force in N above which a label counted as a contact.
        seed: The seed of the random weights.

    Raises:
        InputError: If a segment's torque signs are opposite to those of the fitted drive.
    """
    classical = observers["friction"]
    guesses, sensor = _guess_drives(spec, split, classical, compensated, seed)
    drive, table = guesses[0]
    scales = _measure_scales(spec, split.training, drive if drive.timing else classical)
    if sensor:
        scales = scales._replace(force=sensor.force_scale)
    heads = _trainable_heads(split.training, sensor, fate_of_others="off")
    joints, inputs = scales.center.shape
    weights = init_weights(SIZES[size], joints, inputs, RESIDUAL_COUNT if heads else 0, seed)
    model = ActuatorModel(
        robot=spec.robot,
        step=spec.step,
        source=spec.source,
        channels=spec.channels,
        effort_unit=spec.effort_unit,
        size=size,
        heads=SIZES[size].heads,
        senses=heads,
        flipped=np.flatnonzero(classical.gain < 0).tolist(),
        motor=Motor(drive, scales, weights, table),
        baselines={},
        observers=observers,
        tuning={},
        compensated=compensated,
        set_points=spec.set_points,
        contact_n=contact_n,
    )
    check_torque_signs(model, split.both)
    return Initialisation(model, guesses, sensor, heads)


def initialise_adaptation(model: ActuatorModel, split: DataSplit, seed: int) -> Initialisation:
    """Return the starting point for adapting a model whose `observers` are already refitted."""
    identified = None
    if model.motor.drive.servo:
        guesses = [ClassicalModel(model.motor.drive, model.motor.table)]
    else:
        guesses, identified = _guess_drives(
            FrameSpec.of(model), split, model.observers["friction"], model.compensated, seed
        )
    sensor = model.sensor
    if sensor and identified:
        sensor = identified._replace(force_scale=sensor.force_scale, weights=sensor.weights)
    # A head without enough labels is not trained, or it would learn a constant output.
    trainable = _trainable_heads(split.training, sensor, fate_of_others="left as it is")
    heads = [name for name in model.network_senses if name in trainable]
    return Initialisation(model, guesses, sensor, heads, adapting=True)


def _guess_drives(
    spec: FrameSpec, split: DataSplit, classical: Drive, compensated: bool, seed: int
) -> tuple[list[ClassicalModel], ForceSensor | None]:
    """Return guesses at the full drive, and an untrained force sensor if the logs allow one."""
    joints = len(classical.gain)
    if spec.source == "goal":
        drives = guess_servos(split.training, spec, compensated)
        # A servo that holds the arm up is stiff, and would stop at a table.
        may_press = not compensated and joints > 1
        table = guess_table(split.training, spec, drives[0]) if may_press else None
        return [ClassicalModel(drive, table) for drive in drives], None

    drive, _ = identify_friction_law(split.training, classical, spec)
    if spec.source == "command":
        step = np.full(joints, spec.step)
        drive = drive._replace(timing=CommandTiming(delay=0.1 * step, lag=0.4 * step))
    # The sensor has few weights and needs no validation, so it also uses the validation logs.
    return [ClassicalModel(drive)], _initial_sensor(spec, split.both, classical, seed)


def _initial_sensor(
    spec: FrameSpec, parts: list[MeasuredSegment], classical: Drive, seed: int
) -> ForceSensor | None:
    """Return an untrained force sensor.

    Return None if the logs have no contact and the joints cannot sense a force in some direction.
    """
    drive, noise = identify_friction_law(parts, classical, spec)
    force_scale = contact_force_scale(parts)
    if force_scale is None:
        jacobians = np.concatenate([part.dynamics.jacobian[::10] for part in parts]) / noise
        weakest, middle, strongest = np.median(np.linalg.eigvalsh(jacobians @ jacobians.mT), 0)
        if not weakest > 1e-6 * strongest:
            return None
        force_scale = 10 / np.sqrt(middle)  # ten times the force equivalent of the torque noise
    link_torques = np.concatenate([part.dynamics.link_torque for part in parts])
    return ForceSensor(
        drive=drive,
        noise=noise,
        force_scale=np.asarray(force_scale, float),
        weights=init_sensor_weights(SIGNED_FEATURES, UNSIGNED_FEATURES, seed),
        torque_range=np.quantile(link_torques, [0.001, 0.999], 0),
    )


def _trainable_heads(
    parts: list[MeasuredSegment], sensor: ForceSensor | None, fate_of_others: str
) -> list[str]:
    """Return the names of the heads that have enough labels to train, and log the others.

    The force head needs many contacts to improve on a force sensor. `fate_of_others` is the phrase
    by which the log message says what happens to an untrained head.
    """
    untrained = "The %s head is %s: the logs have no labels to teach it."
    heads = []
    contact = in_contact(parts)
    if sensor:
        lasting = np.convolve(contact, np.ones(_MIN_CONTACT_FRAMES), "same") == _MIN_CONTACT_FRAMES
        if np.count_nonzero(np.diff(lasting, prepend=False) & lasting) >= _MIN_CONTACTS:
            heads.append("force")
    elif contact.any():
        heads.append("force")
    else:
        _logger.info(untrained, "force", fate_of_others)

    healthy = stack_channel(parts, "healthy")
    if (healthy < 0.5).any() and (healthy > 0.5).any():
        heads.append("condition")
    else:
        _logger.info(untrained, "condition", fate_of_others)
    return heads


def _measure_scales(spec: FrameSpec, parts: list[MeasuredSegment], drive: Drive) -> Scales:
    """Return the typical sizes of the network's inputs and outputs in these segments."""
    inputs = np.concatenate([part.inputs for part in parts])
    min_spread = [_MIN_SPREAD.get(name, 1e-6) for name in input_names(spec.source, spec.channels)]
    center = inputs.mean(0, float)
    spread = np.maximum(inputs.std(0, float), np.maximum(min_spread, 0.1 * abs(center)))
    motor_torque = abs(drive.gain) * spread[:, SIGNAL]
    spread[:, LOAD] = np.maximum(spread[:, LOAD], motor_torque)

    if drive.timing:
        # `residual_torque` ignores the command's delay and lag, so it cannot give this drive's
        # scale.
        link_torques = np.concatenate([part.dynamics.link_torque for part in parts])
        torque = 0.3 * drive.coulomb + 0.02 * link_torques.std(0)
    else:
        residuals = np.concatenate(
            [
                running_mean(residual_torque(drive, part.dynamics, part.signal), 0.3)
                for part in parts
            ]
        )
        free = ~in_contact(parts)
        if free.any():
            residuals = residuals[free]
        torque = np.maximum(residuals.std(0), 0.02 * motor_torque + 1e-9)

    poses = stack_channel(parts, "position")
    inertia = spec.rigid_arm().least_inertia(poses[:: 1 + len(poses) // 200])
    return Scales(center, spread, torque, inertia, np.asarray(contact_force_scale(parts) or 1.0))
