"""From logs to a first model and its data, with every check that needs no training."""

import dataclasses
import logging
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator import identification, observers
from mjx_insert.actuator.dataset import Measured, column, measure
from mjx_insert.actuator.logs import Log, read_log
from mjx_insert.actuator.rigid import Mechanics, unexplained
from mjx_insert.actuator.robots import robot_xml, simulator
from mjx_insert.actuator.segments import Segment, resample
from mjx_insert.errors import InputError
from mjx_insert.motors.drive import Drive, Motor, Scales, input_names
from mjx_insert.motors.model import ActuatorModel
from mjx_insert.motors.network import SIZES, first_weights

MAX_FRAMES = 1_000_000
WINDOW = 100  # frames, over which a pose error is measured
HELD_OUT = 5  # one part in this many validates

File = str | os.PathLike[str]
Logs = Iterable[Log | File] | Log | File

# A channel that hardly varies must not have its noise blown up.
_LEAST_SPREAD = {"velocity": 0.05, "direction": 1.0, "error": 0.005}
_LEAST_SPREAD |= {"temperature": 5.0, "voltage": 0.5}

_logger = logging.getLogger(__name__)


class Split(NamedTuple):
    """What to learn from, and what to choose a model by."""

    training: list[Measured]
    validation: list[Measured]


def read_logs(logs: Logs, columns: File | None = None) -> list[Log]:
    """Reads those that are files, and stops as soon as there are too many rows."""
    found: list[Log] = []
    for each in [logs] if isinstance(logs, Log | str | os.PathLike) else logs:
        found.append(each if isinstance(each, Log) else read_log(each, columns))
        _check_size(sum(len(log.time) for log in found), "rows")
    return found


def choose_channels(logs: list[Log], commands: bool) -> tuple[str, list[str]]:
    """The channel that drives the joints, and all that a model reads. Every log has them."""
    shared = set.intersection(*(set(log.channels) for log in logs))
    if not commands and "effort" in shared:
        return "effort", sorted(shared & {"effort", "goal", "stiffness", "voltage", "temperature"})
    if "command" in shared:
        return "command", ["command"]
    if "goal" in shared:
        return "goal", sorted(shared & {"goal", "stiffness"})
    wanted = "torque commands (cmd0...) or goals (goal0...)" if commands else "efforts (tau0...)"
    raise InputError(f"Nothing drives the joints: not every log has {wanted}. Record those too.")


def to_segments(logs: list[Log], robot: str, step: float) -> list[list[Segment]]:
    """The segments of each log."""
    durations = (len(log.time) * np.median(np.diff(log.time)) for log in logs)
    _check_size(sum(durations) / step, "frames")
    model = simulator(robot, step, "effort")
    return [resample(log, model, step) for log in logs]


def split_logs(
    logs: list[Log],
    validation: list[Log],
    robot: str,
    step: float,
    source: str,
    channels: list[str],
) -> Split:
    """Unless told, it holds out every fifth log, the last of fewer, or a lone one's last fifth."""
    parts = to_segments([*logs, *validation], robot, step)
    if validation or len(logs) > 1:
        held = range(len(logs), len(parts)) or range(len(logs) - 1, -1, -HELD_OUT)
        sides: list[list[Segment]] = [[], []]
        for index, segments in enumerate(parts):
            sides[index in held] += segments
    else:
        time = np.concatenate([segment.time for segment in parts[0]])
        cuts = [(x, np.searchsorted(x.time, time[-(len(time) // HELD_OUT)])) for x in parts[0]]
        sides = [[x.cut(0, at) for x, at in cuts], [x.cut(at, None) for x, at in cuts]]
    for name, side in zip(("train", "validate"), sides, strict=True):
        if (longest := max(len(segment.time) for segment in side)) <= WINDOW:
            raise InputError(
                f"The logs leave at most {longest} frames in a row to {name} on, and it takes more "
                f"than {WINDOW}. Give longer logs, or a shorter --step-ms."
            )
    kept = ([segment for segment in side if len(segment.time) > 1] for side in sides)
    return Split(*(measure(side, robot, step, source, channels) for side in kept))


def first_model(
    split: Split,
    robot: str,
    step: float,
    source: str,
    channels: list[str],
    unit: str,
    size: str,
    seed: int,
) -> ActuatorModel:
    """The classical drives by least squares, and a network that adds nothing to them yet."""
    parts, arm = split.training, simulator(robot, step, source)
    _logger.info("The %s drives the joints. The model reads: %s.", source, ", ".join(channels))
    for joint in np.flatnonzero(np.ptp(np.concatenate([x.signal for x in parts]), axis=0) == 0):
        raise InputError(f"The {source} of joint {joint} never changes. Record it, with motion.")
    drives = fit_drives(parts, robot, step, source, unit)
    if flipped := np.flatnonzero(drives["friction"].gain < 0).tolist():
        _logger.warning(
            f"The {source} of joints {flipped} has a flipped torque sign: it opposes the motion "
            "that it causes. The model allows for that, and expects it of later logs."
        )
    poses = column(parts, "position")
    inertia = Mechanics(arm, False).least_inertia(poses[:: 1 + len(poses) // 200])
    scales, senses = _scales(parts, channels, source, drives["friction"], inertia), teachable(parts)
    residuals = observers.RESIDUALS if senses else 0
    joints, inputs = scales.center.shape
    weights = first_weights(SIZES[size], joints, inputs, residuals, seed)
    model = ActuatorModel(
        robot, step, source, channels, unit, size, SIZES[size].heads, senses, flipped,
        Motor(drives["friction"], scales, weights), drives, drives, tuning={},
    )  # fmt: skip
    check_signs(model, [*parts, *split.validation])
    return tune_observers(model, split.validation)


def fit_drives(
    parts: list[Measured],
    robot: str,
    step: float,
    source: str,
    unit: str,
    flipped: list[int] | None = None,
) -> dict[str, Drive]:
    """The classical drives by least squares. Unless told, it finds which joints are `flipped`."""
    gathered = [identification.gather(x.segment, x.rigid, x.signal, step) for x in parts]
    evidence = identification.pool(gathered)
    armature = simulator(robot, step, source).dof_armature
    negative = np.isin(range(len(armature)), flipped or [])
    if flipped is None:
        negative = identification.signs(evidence) < 0
    in_torque = source == "command" or (source == "effort" and unit == "Nm")
    return identification.identify(evidence, 1 - 2 * negative, armature, in_torque)


def check_logs(model: ActuatorModel, logs: list[Log]) -> None:
    """Raises `InputError` if a log lacks what the model reads."""
    for log in logs:
        if missing := [name for name in model.channels if name not in log.channels]:
            raise InputError(
                f"{log.name} has no {' and no '.join(missing)}, which the model reads. Record the "
                "channels that it was fitted on."
            )
        other = log.pendulum and 'model="pendulum"' in model.robot
        if other and robot_xml("pendulum", [log]) != model.robot:
            raise InputError(f"{log.name} is of another pendulum than the model. Fit one to it.")
        if model.source == "effort" and log.effort_unit != model.effort_unit:
            raise InputError(
                f"{log.name} has its effort in {log.effort_unit}, and the model takes it in "
                f"{model.effort_unit}. Convert it with a scale in a column map."
            )


def check_signs(model: ActuatorModel, parts: list[Measured]) -> None:
    """Raises `InputError` if a segment clearly has other signs than the model."""
    expected = np.sign(model.motor.drive.gain)
    for segment, rigid, inputs in (part for part in parts if len(part.inputs) > WINDOW):
        evidence = identification.gather(segment, rigid, inputs[..., 0], model.step)
        found = identification.signs(identification.pool([evidence]), identification.SURELY)
        if wrong := np.flatnonzero(found == -expected).tolist():
            raise InputError(
                f"{segment.name} has a flipped torque sign on joints {wrong}, against the "
                f"logs that the model is fitted on. Negate its {model.source} there."
            )


def tune_observers(model: ActuatorModel, parts: list[Measured]) -> ActuatorModel:
    """Gives each force baseline the filter and the threshold that suit these segments best."""
    labels, tuning = column(parts, "force"), {}
    known = "force" in model.senses and not np.isnan(labels).all()
    for name, (drive, rates) in observers.BASELINES.items() if known else ():
        tries = []
        for rate in rates:
            forces = baseline_force(model, parts, drive, rate)
            for threshold in np.quantile(np.linalg.norm(forces, axis=1), np.linspace(0, 1, 51)):
                error = observers.force_error(observers.above(forces, threshold), labels)
                tries.append((error, rate, float(threshold)))
        tuning[name] = list(min(tries)[1:])
    return dataclasses.replace(model, tuning=tuning)


def baseline_force(
    model: ActuatorModel, parts: list[Measured], drive: str, rate: float
) -> observers.Forces:
    """The force that one of the model's observers gives, before its threshold."""
    fitted = model.observers[drive], model.motor.scales
    forces = [observers.observed_force(*fitted, x.rigid, x.signal, rate) for x in parts]
    return np.concatenate(forces)


def teachable(parts: list[Measured], otherwise: str = "off") -> list[str]:
    """A head needs examples of what it is to tell apart."""
    healthy = column(parts, "healthy")
    found = {
        "force": observers.touching(column(parts, "force")).any(),
        "condition": (healthy < 0.5).any() and (healthy > 0.5).any(),
    }
    for name in (name for name, known in found.items() if not known):
        _logger.info("The %s head is %s: the logs have no labels to teach it.", name, otherwise)
    return [name for name, known in found.items() if known]


def _scales(
    parts: list[Measured], channels: list[str], source: str, drive: Drive, inertia: np.ndarray
) -> Scales:
    inputs = np.concatenate([part.inputs for part in parts])
    least = [_LEAST_SPREAD.get(name, 1e-6) for name in input_names(source, channels)]
    center = inputs.mean(0, float)
    spread = np.maximum(inputs.std(0, float), np.maximum(least, 0.1 * abs(center)))
    typical = abs(drive.gain) * spread[:, 0]
    spread[:, 3] = np.maximum(spread[:, 3], typical)
    force = column(parts, "force")
    touching = observers.touching(force)
    torques = (unexplained(drive, part.rigid, part.signal) for part in parts)
    left = np.concatenate([observers.running_mean(each, 0.3) for each in torques])
    torque = np.maximum(left[~touching | touching.all()].std(0), 0.02 * typical + 1e-9)
    usual = np.sqrt((force[touching] ** 2).mean()) if touching.any() else 1.0
    return Scales(center, spread, torque, inertia, np.asarray(usual, float))


def _check_size(count: float, what: str) -> None:
    if count > MAX_FRAMES:
        fix = "Give fewer, or a longer --step-ms." if what == "frames" else "Give fewer."
        raise InputError(f"The logs have over {MAX_FRAMES:,} {what}, which is the limit. {fix}")
