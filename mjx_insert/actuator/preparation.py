"""Preparation of logs for a fit or for a fitted model, with the checks that need no training."""

import dataclasses
import os
from collections.abc import Iterable

import numpy as np

from mjx_insert.actuator.dataset import (
    WINDOW,
    DataSplit,
    FrameSpec,
    MeasuredSegment,
    measure_segments,
)
from mjx_insert.actuator.identification.plausibility import check_same_arm
from mjx_insert.actuator.labels import LabelledSegments, LabelOptions, label_contacts
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.logs.reading import read_log
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.robots import free_space_model, match_joints, robot_xml
from mjx_insert.actuator.segments import Segment, resample
from mjx_insert.errors import InputError

MAX_FRAMES = 1_000_000
"""Largest number of rows, and of frames, that the logs of one call may have together."""

_VALIDATION_STRIDE = 5  # every fifth log, or the last fifth of a single log, is held out

File = str | os.PathLike[str]
"""The path of a file or a folder."""
Logs = Iterable[Log | File] | Log | File
"""One log or several, each as its file or as `read_log` returned it."""


def read_logs(logs: Logs, columns: File | None = None) -> list[Log]:
    """Return the logs, reading any that are files with the column map `columns`.

    Raises:
        InputError: If a file cannot be read, or as soon as the logs have too many rows.
    """
    sources = [logs] if isinstance(logs, Log | str | os.PathLike) else logs
    found = []
    rows = 0
    for source in sources:
        log = source if isinstance(source, Log) else read_log(source, columns)
        found.append(log)
        rows += len(log.time)
        if rows > MAX_FRAMES:
            raise InputError(
                f"The logs have over {MAX_FRAMES:,} rows, which is the limit. Give fewer."
            )
    return found


def choose_channels(logs: list[Log], commands_only: bool) -> tuple[str, list[str]]:
    """Return the channel that drives the joints, and all channels that a model of the logs reads.

    Only channels that every log has are chosen. If `commands_only` is true, the measured effort,
    voltage and temperature are left out, and torque commands or joint targets drive the joints.

    Raises:
        InputError: If the logs share no channel that can drive the joints.
    """
    shared = set.intersection(*(set(log.channels) for log in logs))
    if not commands_only and "effort" in shared:
        return "effort", sorted(shared & {"effort", "goal", "stiffness", "voltage", "temperature"})
    # A robot that follows set points adds its own feedback to the torque that it logs as a target.
    follows_set_points = "goal" in shared and all(log.goal_is_set_point for log in logs)
    if "command" in shared and not follows_set_points:
        return "command", ["command"]
    if "goal" in shared:
        return "goal", sorted(shared & {"goal", "stiffness"})
    wanted = (
        "torque commands (cmd0...) or goals (goal0...)" if commands_only else "efforts (tau0...)"
    )
    raise InputError(f"Nothing drives the joints: not every log has {wanted}. Record those too.")


def with_effort_in(logs: list[Log], unit: str) -> list[Log]:
    """Return the logs. If `unit` is "A", each log's "current", if any, becomes its "effort"."""

    def convert(log: Log) -> Log:
        if unit != "A" or "current" not in log.channels:
            return log
        channels = log.channels | {"effort": log.channels["current"]}
        return dataclasses.replace(log, channels=channels, effort_unit=unit)

    return [convert(log) for log in logs]


def split_logs(logs: list[Log], validation: list[Log], spec: FrameSpec) -> DataSplit:
    """Return the measured segments to train on, and those to validate on.

    With no `validation` logs, it holds out every fifth log counted from the last, or the last fifth
    of a single log.

    Raises:
        InputError: If a log does not match the robot, or if the training set or the validation set
            has no segment of over `WINDOW` frames.
    """
    by_log = _resample_logs([*logs, *validation], spec)
    if len(by_log) == 1:
        training, held_out = _split_by_time(by_log[0])
    else:
        if validation:
            held_indices = range(len(logs), len(by_log))
        else:
            held_indices = range(len(logs) - 1, -1, -_VALIDATION_STRIDE)
        training = []
        held_out = []
        for index, segments in enumerate(by_log):
            side = held_out if index in held_indices else training
            side.extend(segments)

    for use, side in {"train": training, "validate": held_out}.items():
        longest = max(len(segment.time) for segment in side)
        if longest <= WINDOW:
            raise InputError(
                f"The logs leave at most {longest} frames in a row to {use} on, and it takes more "
                f"than {WINDOW}. Give longer logs, or a shorter step between frames."
            )

    def measure(side: list[Segment]) -> list[MeasuredSegment]:
        return measure_segments([segment for segment in side if len(segment.time) > 1], spec)

    return DataSplit(measure(training), measure(held_out))


def prepare_logs(
    model: ActuatorModel, logs: list[Log], options: LabelOptions | None = None
) -> LabelledSegments:
    """Return the measured and labelled segments of some logs, for a fitted model to run on.

    Raises:
        InputError: If there is no log, or if one does not suit the model.
    """
    if not logs:
        raise InputError("Give at least one log.")
    spec = FrameSpec.of(model)
    logs = with_effort_in(logs, model.effort_unit)
    segments = [segment for of_log in _resample_logs(logs, spec) for segment in of_log]
    check_channels(model, logs)
    parts = measure_segments(segments, spec)
    check_same_arm(model, parts)
    drive = model.observers["friction"]
    return label_contacts(parts, drive, model.step, options or LabelOptions(), model.contact_n)


def check_channels(model: ActuatorModel, logs: list[Log]) -> None:
    """Raise InputError unless each log has the model's channels, with the same unit and meaning."""
    for log in logs:
        if missing := [name for name in model.channels if name not in log.channels]:
            raise InputError(
                f"{log.name} has no {' and no '.join(missing)}, which the model reads. Record the "
                "channels that it was fitted on."
            )
        both_pendulums = log.pendulum and 'model="pendulum"' in model.robot
        if both_pendulums and robot_xml("pendulum", [log]) != model.robot:
            raise InputError(f"{log.name} is of another pendulum than the model. Fit one to it.")
        if model.source == "effort" and log.effort_unit != model.effort_unit:
            raise InputError(
                f"{log.name} has its effort in {log.effort_unit}, and the model takes it in "
                f"{model.effort_unit}. Convert it with a scale in a column map."
            )
        if model.motor.drive.servo and log.goal_is_set_point != model.set_points:
            kinds = {False: "the commands that were sent", True: "the robot's own set points"}
            raise InputError(
                f"The goals of {log.name} are {kinds[log.goal_is_set_point]}, and the model takes "
                f"{kinds[model.set_points]}. If they are the same, set goal_is_set_point = "
                f"{str(model.set_points).lower()} in a column map."
            )


def _resample_logs(logs: list[Log], spec: FrameSpec) -> list[list[Segment]]:
    """Return the segments of each log. With `spec.set_points`, goals move one frame earlier."""
    duration = sum(len(log.time) * np.median(np.diff(log.time)) for log in logs)
    if duration / spec.step > MAX_FRAMES:
        raise InputError(
            f"The logs have over {MAX_FRAMES:,} frames, which is the limit. Give fewer, or a "
            "longer step between frames."
        )
    robot = free_space_model(spec.robot, spec.step)
    by_log = [resample(log, robot, spec.step) for log in match_joints(spec.robot, logs)]
    for segments in by_log:
        for segment in segments:
            if spec.set_points and "goal" in segment.channels:
                goal = segment.channels["goal"]
                segment.channels["goal"] = np.r_[goal[1:], goal[-1:]]
    return by_log


def _split_by_time(segments: list[Segment]) -> tuple[list[Segment], list[Segment]]:
    """Return the parts of one log's segments before its last fifth, and those within it."""
    time = np.concatenate([segment.time for segment in segments])
    boundary = time[-(len(time) // _VALIDATION_STRIDE)]
    earlier = []
    later = []
    for segment in segments:
        row = int(np.searchsorted(segment.time, boundary))
        earlier.append(segment.cut(0, row))
        later.append(segment.cut(row, None))
    return earlier, later
