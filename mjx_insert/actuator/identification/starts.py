"""The first model of a fit, from least squares alone."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.dataset import Measured, column, in_contact
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.identification import servos
from mjx_insert.actuator.identification.refinement import refine
from mjx_insert.actuator.identification.rigid import Mechanics, unexplained
from mjx_insert.actuator.model.drive import Drive, Motor, Scales, input_names
from mjx_insert.actuator.model.friction import Friction
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.model.network import SIZES, first_weights
from mjx_insert.actuator.model.sensor import Sensor
from mjx_insert.actuator.model.servo import Timing
from mjx_insert.actuator.preparation import Split, check_signs
from mjx_insert.actuator.robots import simulator
from mjx_insert.actuator.training.sensing import first_sensor

MANY_CONTACTS = 50  # with fewer, the network's force head would learn them by heart

# A channel that hardly varies must not have its noise blown up.
_LEAST_SPREAD = {"velocity": 0.05, "direction": 1.0, "error": 0.005}
_LEAST_SPREAD |= {"temperature": 5.0, "voltage": 0.5}

_logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """What training begins with."""

    model: ActuatorModel
    """Its `senses` are those of the network's heads."""
    guesses: list[Drive]
    """At the full drive. Validation chooses one."""
    sensor: Sensor | None
    taught: list[str]
    """The heads that the logs can teach."""
    adapting: bool = False
    """Whether the model goes on from its own drive."""


def first_start(blank: ActuatorModel, split: Split, seed: int) -> Start:
    """Fills in the numbers of a model that has only its `observers`.

    Its network adds nothing to the drive yet.
    """
    parts, drive = split.training, blank.observers["friction"]
    guesses, sensor = _guesses(blank, split, seed)
    poses, arm = column(parts, "position"), simulator(blank.robot, blank.step, blank.source)
    inertia = Mechanics(arm, False).least_inertia(poses[:: 1 + len(poses) // 200])
    scales = _scales(blank, parts, guesses[0] if guesses[0].timing else drive, inertia)
    scales = scales._replace(force=sensor.force) if sensor else scales
    senses = _teachable(parts, sensor, "off")
    residuals = observers.RESIDUALS if senses else 0
    joints, inputs = scales.center.shape
    weights = first_weights(SIZES[blank.size], joints, inputs, residuals, seed)
    model = dataclasses.replace(blank, senses=senses, motor=Motor(guesses[0], scales, weights))
    check_signs(model, [*parts, *split.validation])
    return Start(model, guesses, sensor, senses)


def adapting_start(model: ActuatorModel, split: Split, seed: int) -> Start:
    """For a model that has the `observers` of another unit's logs."""
    if model.motor.drive.servo:
        guesses, sensor = [model.motor.drive], None
    else:
        guesses, sensor = _guesses(model, split, seed)
    if sensor and model.sensor:
        sensor = sensor._replace(force=model.sensor.force, weights=model.sensor.weights)
    sensor = (sensor or model.sensor) if model.sensor else None
    # A head that these logs cannot teach would learn to give one answer always.
    taught = _teachable(split.training, sensor, "left as it is")
    return Start(model, guesses, sensor, [x for x in model.network_senses if x in taught], True)


def _guesses(model: ActuatorModel, split: Split, seed: int) -> tuple[list[Drive], Sensor | None]:
    if model.source == "goal":
        arm, ones = (
            simulator(model.robot, model.step, model.source),
            model.observers["linear"].gain * 0 + 1,
        )
        friction = Friction(0 * ones, ones, 0.1 * ones, ones, 0 * ones, 0 * ones)
        drives = servos.first_servos(split.training, arm, model.step, model.compensated)
        # A servo that holds the arm up is stiff, and would stop at a table.
        soft = not model.compensated and arm.nv > 1
        table = servos.first_table(split.training, arm, drives[0]) if soft else None
        return [each._replace(friction=friction, table=table) for each in drives], None
    # The sensor has few numbers and no choice to make, so it learns from all the logs.
    both, warm = split.training + split.validation, "temperature" in model.channels
    drive, _ = refine(split.training, model.observers["friction"], model.step, warm)
    sensor = first_sensor(*refine(both, model.observers["friction"], model.step, warm), both, seed)
    if model.source == "command":
        drive = drive._replace(timing=Timing(*np.outer([0.1, 0.4], 0 * drive.gain + model.step)))
    return [drive], sensor


def _teachable(parts: list[Measured], sensor: Sensor | None, otherwise: str) -> list[str]:
    """A head needs examples of what it is to tell apart, and many to improve on a `sensor`."""
    healthy, pushed = column(parts, "healthy"), in_contact(parts)
    # Noise makes a label cross its threshold many times, so a contact must last.
    lasting = np.convolve(pushed, np.ones(20), "same") == 20
    contacts = np.count_nonzero(np.diff(lasting, prepend=False) & lasting)
    found = {
        "force": contacts >= MANY_CONTACTS if sensor else pushed.any(),
        "condition": (healthy < 0.5).any() and (healthy > 0.5).any(),
    }
    for name in (name for name, known in found.items() if not known):
        if name != "force" or not sensor:
            _logger.info("The %s head is %s: the logs have no labels to teach it.", name, otherwise)
    return [name for name, known in found.items() if known]


def _scales(
    model: ActuatorModel, parts: list[Measured], drive: Drive, inertia: np.ndarray
) -> Scales:
    inputs = np.concatenate([part.inputs for part in parts])
    least = [_LEAST_SPREAD.get(name, 1e-6) for name in input_names(model.source, model.channels)]
    center = inputs.mean(0, float)
    spread = np.maximum(inputs.std(0, float), np.maximum(least, 0.1 * abs(center)))
    typical = abs(drive.gain) * spread[:, 0]
    spread[:, 3] = np.maximum(spread[:, 3], typical)
    force, touching = column(parts, "force"), in_contact(parts)
    if drive.timing:  # what a lag leaves unexplained is no measure of the network's work
        torque = 0.3 * drive.coulomb + 0.02 * np.concatenate([x.rigid.needed for x in parts]).std(0)
    else:
        torques = (unexplained(drive, part.rigid, part.signal) for part in parts)
        left = np.concatenate([observers.running_mean(each, 0.3) for each in torques])
        torque = np.maximum(left[~touching | touching.all()].std(0), 0.02 * typical + 1e-9)
    usual = np.sqrt(np.nanmean(force[touching] ** 2)) if touching.any() else 1.0
    return Scales(center, spread, torque, inertia, np.asarray(usual, float))
