"""`fit` and `adapt`: from logs to a folder that holds a model."""

import dataclasses
import hashlib
import logging
from typing import Any, Literal

import numpy as np

from mjx_insert.actuator import preparation
from mjx_insert.actuator.dataset import Measured
from mjx_insert.actuator.identification import servos, starts
from mjx_insert.actuator.identification.plausibility import (
    check_torques,
    is_too_heavy,
    torque_scale,
)
from mjx_insert.actuator.identification.tool import with_tool
from mjx_insert.actuator.labels import Labelling, label
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.model import ActuatorModel, load_model
from mjx_insert.actuator.model.network import SIZES
from mjx_insert.actuator.preparation import File, Logs, Split, read_logs
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.segments import Segment, usual_step
from mjx_insert.actuator.training.folder import FitSettings, fit_settings, sign_logs, train_into
from mjx_insert.errors import InputError
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.physics.engines import Engine
from mjx_insert.robot.description import BUILT_IN_ROBOTS

UPDATES, ADAPTING_UPDATES = 1200, 400
TOOL_SEGMENTS = 4  # those with the most motion, in which a tool is looked for

_logger = logging.getLogger(__name__)


def fit(
    logs: Logs,
    robot: File,
    out: File,
    *,
    validation: Logs = (),
    columns: File | None = None,
    commands: bool = False,
    size: Literal["small", "paper"] = "small",
    step_ms: float | None = None,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    engine: Engine = "auto",
    on_progress: ProgressCallback | None = None,
    site: str | None = None,
    contact_n: float | None = None,
    force_delay_ms: float | None = None,
) -> ActuatorModel:
    """Learns an arm's actuators from its logs, through its physics.

    Args:
        logs: files, or what `read_log` gave.
        robot: a built-in arm such as "ur5e", "pendulum", an MJCF file, or a cell with its tool.
        out: the folder to write.
        validation: logs to choose the model by. Without them, some of `logs` are held out.
        columns: a column map, for a CSV of your own layout.
        commands: read torque commands or joint targets and no telemetry, so that it can simulate
            what was never run.
        size: of the network.
        step_ms: the time between frames. It is the logs' own unless given.
        seed: chooses the first weights and the windows. It is 0 unless given.
        updates: of the network. It is 1,200 unless given.
        resume: continue what is in `out`, or begin if it is empty.
        engine: as in `rollout`.
        on_progress: is called with each row of the metrics, and its `method`.
        site: the site or body of the robot at which the external force acts.
        contact_n: a label above this is a contact. It is set from the labels' noise unless given.
        force_delay_ms: by which the labels are late. It is found for each log unless given.

    Raises:
        InputError: for a log, a robot or a folder that cannot be used, before any training.
    """
    labelling = Labelling(contact_n, force_delay_ms)
    settings = fit_settings(out, seed, updates, UPDATES, resume, labelling)
    if size not in SIZES:
        raise InputError(f"Unknown size {size!r}. Use one of: {', '.join(SIZES)}.")
    if step_ms is not None and not 0.5 <= step_ms <= 200:
        raise InputError(f"step_ms is {step_ms}. Give 0.5 to 200 milliseconds.")
    given, held = _read(logs, validation, columns)
    if settings.start:
        return _adapt(
            load_model(settings.start), given, held, out, settings, True, engine, on_progress
        )
    if any(log.effort_unit == "A" for log in given + held):
        given, held = (preparation.in_unit(side, "A") for side in (given, held))
    source, channels = preparation.choose_channels(given + held, commands)
    # Joint targets do not show the rotors, so their fit keeps those that it begins with.
    xml = robot_xml(
        robot,
        given + held,
        site,
        makers_rotors=source == "goal",
        default_armature=settings.default_armature,
    )
    step = step_ms / 1000 if step_ms else usual_step(given)
    servo, unit = source == "goal", given[0].effort_unit
    kind = step, source, channels, servo and given[0].goal_is_set_point
    split = preparation.split_logs(given, held, xml, *kind)
    compensated, bare = servo and servos.is_compensated(split.training, step), xml
    if compensated:
        _logger.info("The joints do not sag, so their servos are taken to compensate for gravity.")
        xml = servos.without_gravity(xml)
    elif source == "effort" and (moving := _tool_segments(split.training)):
        xml = with_tool(xml, moving, step)
    scale = torque_scale(source, unit, is_ur=robot in BUILT_IN_ROBOTS)
    if xml != bare:
        changed = preparation.split_logs(given, held, xml, *kind)
        # The search for a tool leaves the torques' scale free, so a short log can mislead it.
        if is_too_heavy(changed.training + changed.validation, step, scale):
            _logger.info("The logged torques could not carry that tool, so it is left out.")
            xml = bare
        else:
            split = changed
    check_torques(split.training + split.validation, step, source, scale)
    _logger.info("The %s drives the joints. The model reads: %s.", source, ", ".join(channels))
    signature = sign_logs(split, xml, step, channels)
    split, drives, least = _labelled(
        split, settings.labelling, xml, step, source, unit, [] if servo else None
    )
    if flipped := np.flatnonzero(drives["friction"].gain < 0).tolist():
        _logger.warning(
            f"The {source} of joints {flipped} has a flipped torque sign: it opposes the motion "
            "that it causes. The model allows for that, and expects it of later logs."
        )
    no_motor: Any = None
    blank = ActuatorModel(
        xml, step, source, channels, unit, size, SIZES[size].heads, [], flipped, no_motor, drives,
        drives, tuning={}, compensated=compensated, set_points=kind[-1], contact_n=least,
    )  # fmt: skip
    start = starts.first_start(blank, split, settings.seed)
    preparation.check_logs(start.model, given + held)
    return train_into(start, split, out, settings, signature, resume, engine, on_progress)


def adapt(
    model: ActuatorModel | File,
    logs: Logs,
    out: File,
    *,
    validation: Logs = (),
    columns: File | None = None,
    seed: int | None = None,
    updates: int | None = None,
    resume: bool = False,
    engine: Engine = "auto",
    on_progress: ProgressCallback | None = None,
    contact_n: float | None = None,
    force_delay_ms: float | None = None,
) -> ActuatorModel:
    """Fine-tunes a model on a few logs of another unit, for 400 updates unless told.

    The arguments and the errors are those of `fit`. The baselines are fitted anew.
    """
    labelling = Labelling(contact_n, force_delay_ms)
    settings = fit_settings(out, seed, updates, ADAPTING_UPDATES, resume, labelling)
    model = settings.start or model
    model = model if isinstance(model, ActuatorModel) else load_model(model)
    given, held = _read(logs, validation, columns)
    return _adapt(model, given, held, out, settings, resume, engine, on_progress)


def _adapt(
    model: ActuatorModel,
    given: list[Log],
    held: list[Log],
    out: File,
    settings: FitSettings,
    resume: bool,
    engine: Engine,
    on_progress: ProgressCallback | None,
) -> ActuatorModel:
    given, held = (preparation.in_unit(side, model.effort_unit) for side in (given, held))
    preparation.check_logs(model, given + held)
    kind = model.robot, model.step, model.source
    split = preparation.split_logs(given, held, *kind, model.channels, model.set_points)
    preparation.check_arm(model, split.training + split.validation)
    preparation.check_signs(model, split.training + split.validation)
    signature = sign_logs(split, *kind[:2], model.channels, model.motor.drive[:7])
    split, drives, least = _labelled(
        split, settings.labelling, *kind, model.effort_unit, model.flipped
    )
    # The heads read what the observer leaves unexplained, which a new one makes familiar again.
    start = starts.adapting_start(
        dataclasses.replace(model, observers=drives, contact_n=least), split, settings.seed
    )
    return train_into(
        start, split, out, settings, signature, resume, engine, on_progress, adapted=model
    )


def _tool_segments(parts: list[Measured]) -> list[Segment]:
    """Those in which to look for a tool. A joint at rest hides its load in its friction."""
    segments = [part.segment for part in parts]
    travels = np.array([abs(each.channels["velocity"]).sum() for each in segments])
    return [
        segments[i]
        for i in np.argsort(-travels)[:TOOL_SEGMENTS]
        if travels[i] > 0.1 * travels.max()
    ]


def _labelled(split: Split, given: Labelling, *kind: Any) -> tuple[Split, dict[str, Drive], float]:
    """The split with its labels in time, the classical drives of a `kind`, and `contact_n`."""
    drives = preparation.fit_drives(split.training, *kind)
    parts, least, delays = label(
        split.training + split.validation, drives["friction"], kind[1], given
    )
    split = Split(parts[: len(split.training)], parts[len(split.training) :])
    if delays:
        low, high = min(delays.values()), max(delays.values())
        _logger.info(
            "A force over %.2g N is a contact. Its labels are %g to %g ms late.", least, low, high
        )
    if any(delays.values()):
        drives = preparation.fit_drives(split.training, *kind)
    return split, drives, least


def _read(logs: Logs, validation: Logs, columns: File | None) -> tuple[list[Log], list[Log]]:
    given, held = read_logs(logs, columns), read_logs(validation, columns)
    if not given:
        raise InputError("Give at least one log.")
    seen: dict[bytes, str] = {}
    for log in given + held:
        if (digest := hashlib.sha256(log.channels["position"].tobytes()).digest()) in seen:
            raise InputError(
                f"{seen[digest]} and {log.name} hold the same motion, which would spoil the "
                "validation. Give it once."
            )
        seen[digest] = log.name
    return given, held
