"""The entry points `fit` and `adapt`, which turn logs into a folder that holds a model."""

import dataclasses
import hashlib
import logging
from typing import Literal, NamedTuple

import numpy as np

from mjx_insert.actuator.dataset import DataSplit, FrameSpec
from mjx_insert.actuator.identification.initialisation import initialise_adaptation, initialise_fit
from mjx_insert.actuator.identification.least_squares import identify_drives
from mjx_insert.actuator.identification.plausibility import (
    check_same_arm,
    check_torque_size,
    is_too_heavy,
)
from mjx_insert.actuator.identification.servos import is_compensated
from mjx_insert.actuator.identification.tool import with_identified_tool
from mjx_insert.actuator.labels import LabelOptions, label_contacts
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.fitted import ActuatorModel, as_model, load_model
from mjx_insert.actuator.model.network import SIZES
from mjx_insert.actuator.preparation import (
    File,
    Logs,
    check_channels,
    choose_channels,
    read_logs,
    split_logs,
    with_effort_in,
)
from mjx_insert.actuator.robots import robot_xml, without_gravity
from mjx_insert.actuator.segments import median_step
from mjx_insert.actuator.training.folder import (
    FitSettings,
    resolve_settings,
    sign_logs,
    train_in_folder,
)
from mjx_insert.errors import InputError
from mjx_insert.optim.fitting import ProgressCallback
from mjx_insert.physics.engines import Engine
from mjx_insert.robot.description import BUILT_IN_ROBOTS

_FIT_UPDATES = 1200
_ADAPT_UPDATES = 400

_logger = logging.getLogger(__name__)


class _FitLogs(NamedTuple):
    """The logs that a fit was given."""

    main: list[Log]
    """Logs to train on. Part of them is held out if `validation` is empty."""
    validation: list[Log]
    """Logs on which candidate models are compared, if any were given."""

    @property
    def both(self) -> list[Log]:
        """The main logs, followed by the validation logs."""
        return self.main + self.validation

    def with_effort_in(self, unit: str) -> "_FitLogs":
        """Return the logs with their currents as the efforts, if `unit` is "A"."""
        return _FitLogs(with_effort_in(self.main, unit), with_effort_in(self.validation, unit))

    def split(self, spec: FrameSpec) -> DataSplit:
        """Return the measured segments to train and to validate on."""
        return split_logs(self.main, self.validation, spec)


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
    """Learn a model of an arm's actuators from its logs, through its physics.

    Args:
        logs: Files of logs, or what `read_log` returned.
        robot: A built-in arm such as "ur5e", "pendulum", an MJCF file, or a cell with its tool.
        out: The folder to write.
        validation: Logs on which candidate models are compared. Without them, some of `logs` are
            held out.
        columns: A column map, for a CSV file of your own layout.
        commands: Whether to read only torque commands or joint targets, and no measured effort,
            voltage or temperature, so that the model can simulate commands that were never run.
        size: The size of the network.
        step_ms: The time between frames, in ms. The default is that of the logs.
        seed: The seed of the initial weights and of the sampled training windows. The default is 0.
        updates: The number of updates of the network. The default is 1,200.
        resume: Whether to continue the fit in `out`. If the folder is empty, a new fit begins.
        engine: The physics engine, as in `rollout`.
        on_progress: A function that is called with each row of the metrics. The row's `method`
            names the stage of training.
        site: The site or body of the robot at which the external force acts.
        contact_n: The force in N above which a label is a contact. By default it is set from the
            labels' noise.
        force_delay_ms: The latency of the force labels, in ms. By default it is estimated for each
            log.

    Returns:
        The fitted model, which is also stored in `out`.

    Raises:
        InputError: If a log, the robot or the folder cannot be used. No training has begun then.
    """
    options = LabelOptions(contact_n, force_delay_ms)
    settings = resolve_settings(out, resume, seed, updates, _FIT_UPDATES, options)
    if size not in SIZES:
        raise InputError(f"Unknown size {size!r}. Use one of: {', '.join(SIZES)}.")
    if step_ms is not None and not 0.5 <= step_ms <= 200:
        raise InputError(f"step_ms is {step_ms}. Give 0.5 to 200 milliseconds.")
    given = _read_distinct_logs(logs, validation, columns)
    if settings.start_model:
        return _adapt(load_model(settings.start_model), given, settings, engine, on_progress)

    if any(log.effort_unit == "A" for log in given.both):
        given = given.with_effort_in("A")
    source, channels = choose_channels(given.both, commands)
    takes_targets = source == "goal"
    spec = FrameSpec(
        # Joint targets cannot identify the rotor inertias, so a built-in arm takes UR's values.
        robot=robot_xml(
            robot,
            given.both,
            site,
            makers_rotors=takes_targets,
            default_armature=settings.default_armature,
        ),
        step=step_ms / 1000 if step_ms else median_step(given.main),
        source=source,
        channels=channels,
        effort_unit=given.main[0].effort_unit,
        set_points=takes_targets and given.main[0].goal_is_set_point,
    )
    is_ur = robot in BUILT_IN_ROBOTS
    split = given.split(spec)
    compensated = takes_targets and is_compensated(split.training, spec)
    if compensated:
        _logger.info("The joints do not sag, so their servos are taken to compensate for gravity.")
        spec = spec._replace(robot=without_gravity(spec.robot))
        split = given.split(spec)
    elif source == "effort":
        spec, split = _add_tool(given, spec, split, is_ur)
    check_torque_size(split.both, spec, is_ur)
    _logger.info("The %s drives the joints. The model reads: %s.", source, ", ".join(channels))

    signature = sign_logs(split, spec)
    known_flipped: list[int] | None = [] if takes_targets else None
    split, drives, contact_n = _label_and_identify(split, spec, settings, known_flipped)
    if flipped := np.flatnonzero(drives["friction"].gain < 0).tolist():
        _logger.warning(
            "The %s of joints %s has a flipped torque sign: it opposes the motion that it causes. "
            "The model allows for that, and expects it of later logs.",
            source,
            flipped,
        )
    initial = initialise_fit(
        spec,
        split,
        drives,
        size=size,
        compensated=compensated,
        contact_n=contact_n,
        seed=settings.seed,
    )
    check_channels(initial.model, given.both)
    return train_in_folder(initial, split, settings, signature, engine, on_progress)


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
    """Fine-tune a copy of a model on logs of another arm of its type, and refit its baselines.

    Args:
        model: The model to adapt, or its folder or file.
        logs: Files of the other arm's logs, or what `read_log` returned.
        out: The folder to write.
        validation: Logs on which candidate models are compared. Without them, some of `logs` are
            held out.
        columns: A column map, for a CSV file of your own layout.
        seed: The seed of the sampled training windows. The default is 0.
        updates: The number of updates of the network. The default is 400.
        resume: Whether to continue the fit in `out`. If the folder is empty, a new fit begins.
        engine: The physics engine, as in `rollout`.
        on_progress: A function that is called with each row of the metrics, as in `fit`.
        contact_n: The force in N above which a label is a contact, as in `fit`.
        force_delay_ms: The latency of the force labels in ms, as in `fit`.

    Returns:
        The adapted model, which is also stored in `out`.

    Raises:
        InputError: If the model, a log or the folder cannot be used. No training has begun then.
    """
    options = LabelOptions(contact_n, force_delay_ms)
    settings = resolve_settings(out, resume, seed, updates, _ADAPT_UPDATES, options)
    model = as_model(settings.start_model or model)
    given = _read_distinct_logs(logs, validation, columns)
    return _adapt(model, given, settings, engine, on_progress)


def _adapt(
    model: ActuatorModel,
    given: _FitLogs,
    settings: FitSettings,
    engine: Engine,
    on_progress: ProgressCallback | None,
) -> ActuatorModel:
    spec = FrameSpec.of(model)
    given = given.with_effort_in(model.effort_unit)
    check_channels(model, given.both)
    split = given.split(spec)
    check_same_arm(model, split.both)
    signature = sign_logs(split, spec, model.motor.drive)
    split, drives, contact_n = _label_and_identify(split, spec, settings, model.flipped)
    # The heads read the observer's residual. Refitting the observer to the new arm keeps that
    # residual like the one on which they were trained.
    refitted = dataclasses.replace(model, observers=drives, contact_n=contact_n)
    initial = initialise_adaptation(refitted, split, settings.seed)
    return train_in_folder(initial, split, settings, signature, engine, on_progress, adapted=model)


def _read_distinct_logs(logs: Logs, validation: Logs, columns: File | None) -> _FitLogs:
    """Read a fit's logs, and raise InputError if there are none or if two hold the same motion."""
    given = _FitLogs(read_logs(logs, columns), read_logs(validation, columns))
    if not given.main:
        raise InputError("Give at least one log.")
    name_by_digest: dict[bytes, str] = {}
    for log in given.both:
        digest = hashlib.sha256(log.channels["position"].tobytes()).digest()
        if digest in name_by_digest:
            raise InputError(
                f"{name_by_digest[digest]} and {log.name} hold the same motion, which would spoil "
                "the validation. Give it once."
            )
        name_by_digest[digest] = log.name
    return given


def _add_tool(
    given: _FitLogs, spec: FrameSpec, split: DataSplit, is_ur: bool
) -> tuple[FrameSpec, DataSplit]:
    """Return the spec with any tool identified from the efforts, and the split measured with it."""
    with_tool = spec._replace(robot=with_identified_tool(split.training, spec))
    if with_tool.robot == spec.robot:
        return spec, split
    split_with_tool = given.split(with_tool)
    # The search for a tool leaves the torques' scale free, so a short log can mislead it.
    if is_too_heavy(split_with_tool.both, with_tool, is_ur):
        _logger.info("The logged torques could not carry that tool, so it is left out.")
        return spec, split
    return with_tool, split_with_tool


def _label_and_identify(
    split: DataSplit, spec: FrameSpec, settings: FitSettings, flipped: list[int] | None
) -> tuple[DataSplit, dict[str, Drive], float]:
    """Return the split with cleaned labels, its classical drives and its contact threshold in N.

    The labels' delay is found with a drive, so the drives are fitted again once it is removed.
    """
    drives = identify_drives(split.training, spec, flipped)
    labelled = label_contacts(split.both, drives["friction"], spec.step, settings.label_options)
    count = len(split.training)
    split = DataSplit(labelled.parts[:count], labelled.parts[count:])
    delays = labelled.delays_ms.values()
    if delays:
        _logger.info(
            "A force over %.2g N is a contact. Its labels are %g to %g ms late.",
            labelled.contact_n,
            min(delays),
            max(delays),
        )
    if any(delays):
        drives = identify_drives(split.training, spec, flipped)
    return split, drives, labelled.contact_n
