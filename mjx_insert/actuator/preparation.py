"""From logs to the data of a fit, with every check that needs no training."""

import dataclasses
import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.dataset import Measured, measure
from mjx_insert.actuator.identification import least_squares
from mjx_insert.actuator.identification.plausibility import check_torques, torque_scale
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.logs.reading import read_log
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.robots import logs_for, robot_xml, simulator
from mjx_insert.actuator.segments import Segment, resample
from mjx_insert.errors import InputError

MAX_FRAMES = 1_000_000
WINDOW = 100  # frames, over which a pose error is measured
HELD_OUT = 5  # one part in this many validates

File = str | os.PathLike[str]
Logs = Iterable[Log | File] | Log | File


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
    # A robot that follows set points adds its own feedback to the torque that it logs as a target.
    if "command" in shared and not ("goal" in shared and all(x.goal_is_set_point for x in logs)):
        return "command", ["command"]
    if "goal" in shared:
        return "goal", sorted(shared & {"goal", "stiffness"})
    wanted = "torque commands (cmd0...) or goals (goal0...)" if commands else "efforts (tau0...)"
    raise InputError(f"Nothing drives the joints: not every log has {wanted}. Record those too.")


def in_unit(logs: list[Log], unit: str) -> list[Log]:
    """A log that has both a torque and a current gives the current to a model that takes that."""
    return [
        dataclasses.replace(
            log, channels=log.channels | {"effort": log.channels["current"]}, effort_unit=unit
        )
        if unit == "A" and "current" in log.channels
        else log
        for log in logs
    ]


def to_segments(
    logs: list[Log], robot: str, step: float, set_points: bool = False
) -> list[list[Segment]]:
    """The segments of each log. With `set_points`, a frame's goal is that of the next frame."""
    durations = (len(log.time) * np.median(np.diff(log.time)) for log in logs)
    _check_size(sum(durations) / step, "frames")
    model = simulator(robot, step, "effort")
    by_log = [resample(log, model, step) for log in logs_for(robot, logs)]
    for channels in (each.channels for segments in by_log for each in segments):
        if set_points and (goal := channels.get("goal")) is not None:
            channels["goal"] = np.r_[goal[1:], goal[-1:]]
    return by_log


def split_logs(
    logs: list[Log],
    validation: list[Log],
    robot: str,
    step: float,
    source: str,
    channels: list[str],
    set_points: bool = False,
) -> Split:
    """Unless told, it holds out every fifth log, the last of fewer, or a lone one's last fifth."""
    parts = to_segments([*logs, *validation], robot, step, set_points)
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


def fit_drives(
    parts: list[Measured],
    robot: str,
    step: float,
    source: str,
    unit: str,
    flipped: list[int] | None = None,
) -> dict[str, Drive]:
    """The classical drives by least squares. Unless told, it finds which joints are `flipped`."""
    for joint in np.flatnonzero(np.ptp(np.concatenate([x.signal for x in parts]), axis=0) == 0):
        raise InputError(f"The {source} of joint {joint} never changes. Record it, with motion.")
    gathered = [least_squares.gather(x.segment, x.rigid, x.signal, step) for x in parts]
    evidence = least_squares.pool(gathered)
    armature = simulator(robot, step, source).dof_armature
    negative = np.isin(range(len(armature)), flipped or [])
    if flipped is None:
        negative = least_squares.signs(evidence) < 0
    in_torque = source == "command" or (source == "effort" and unit == "Nm")
    return least_squares.identify(evidence, 1 - 2 * negative, armature, in_torque)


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
        if model.motor.drive.servo and log.goal_is_set_point != model.set_points:
            kinds = "the commands that were sent", "the robot's own set points"
            raise InputError(
                f"The goals of {log.name} are {kinds[log.goal_is_set_point]}, and the model takes "
                f"{kinds[model.set_points]}. If they are the same, set goal_is_set_point = "
                f"{str(model.set_points).lower()} in a column map."
            )


def check_arm(model: ActuatorModel, parts: list[Measured]) -> None:
    """Raise `InputError` if a log's torques in N m are clearly those of another arm."""
    check_torques(parts, model.step, model.source, torque_scale(model.source, model.effort_unit))


def check_signs(model: ActuatorModel, parts: list[Measured]) -> None:
    """Raises `InputError` if a segment clearly has other signs than the model."""
    if model.motor.drive.servo:  # it always pulls toward its goal
        return
    expected = np.sign(model.motor.drive.gain)
    for segment, rigid, inputs in (part for part in parts if len(part.inputs) > WINDOW):
        evidence = least_squares.gather(segment, rigid, inputs[..., 0], model.step)
        found = least_squares.signs(least_squares.pool([evidence]), least_squares.SURELY)
        if wrong := np.flatnonzero(found == -expected).tolist():
            raise InputError(
                f"{segment.name} has a flipped torque sign on joints {wrong}, against the "
                f"logs that the model is fitted on. Negate its {model.source} there."
            )


def _check_size(count: float, what: str) -> None:
    if count > MAX_FRAMES:
        fix = "Give fewer, or a longer --step-ms." if what == "frames" else "Give fewer."
        raise InputError(f"The logs have over {MAX_FRAMES:,} {what}, which is the limit. {fix}")
