"""`fit` and `adapt`: from logs to a folder that holds a model."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mjx_insert.actuator import preparation
from mjx_insert.actuator.learning import BEST, best_row, learn
from mjx_insert.actuator.logs import Log
from mjx_insert.actuator.motion import make_replay
from mjx_insert.actuator.preparation import File, Logs, Split, read_logs
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.segments import usual_step
from mjx_insert.actuator.tool import with_tool
from mjx_insert.errors import InputError
from mjx_insert.motors.model import MODEL, ActuatorModel, load_model, to_bytes
from mjx_insert.motors.network import SIZES
from mjx_insert.optim.fitting import Progress
from mjx_insert.physics.engines import Engine
from mjx_insert.storage import formats
from mjx_insert.storage.files import write_file
from mjx_insert.storage.folders import claim, resumed_plan

UPDATES, ADAPTING_UPDATES = 1200, 400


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
    on_progress: Progress | None = None,
) -> ActuatorModel:
    """Learns an arm's actuators from its logs, through its physics.

    Args:
        logs: files, or what `read_log` gave.
        robot: a built-in arm such as "ur5e", "pendulum", an MJCF file, or a cell with its tool.
        out: the folder to write.
        validation: logs to choose the model by. Without them, some of `logs` are held out.
        columns: a column map, for a CSV of your own layout.
        commands: read commands and no telemetry, so that it can simulate what was never run.
        size: of the network.
        step_ms: the time between frames. It is the logs' own unless given.
        seed: chooses the first weights and the windows. It is 0 unless given.
        updates: of the network. It is 1,200 unless given.
        resume: continue what is in `out`, or begin if it is empty.
        engine: as in `rollout`.
        on_progress: is called with each row of the metrics, and its `method`.

    Raises:
        InputError: for a log, a robot or a folder that cannot be used, before any training.
    """
    plan = _plan(out, seed, updates, UPDATES, resume)
    if size not in SIZES:
        raise InputError(f"Unknown size {size!r}. Use one of: {', '.join(SIZES)}.")
    if step_ms is not None and not 0.5 <= step_ms <= 200:
        raise InputError(f"step_ms is {step_ms}. Give 0.5 to 200 milliseconds.")
    given, held = _read(logs, validation, columns)
    source, channels = preparation.choose_channels(given + held, commands)
    xml, step = robot_xml(robot, given + held), step_ms / 1000 if step_ms else usual_step(given)
    split = preparation.split_logs(given, held, xml, step, source, channels)
    longest = max((part.segment for part in split.training), key=lambda each: len(each.time))
    # With a goal, the model follows that. With labels, a tool would hide a steady force.
    if source == "effort" and "goal" not in channels and "force" not in longest.channels:
        xml = with_tool(xml, longest, step)
        split = preparation.split_logs(given, held, xml, step, source, channels)
    kind = xml, step, source, channels, given[0].effort_unit
    model = preparation.first_model(split, *kind, size, plan["seed"])
    preparation.check_logs(model, given + held)
    return _train(model, split, out, plan | {"size": size}, resume, engine, on_progress)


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
    on_progress: Progress | None = None,
) -> ActuatorModel:
    """Fine-tunes a model on a few logs of another unit, for 400 updates unless told.

    The arguments and the errors are those of `fit`. The baselines are fitted anew.
    """
    plan = _plan(out, seed, updates, ADAPTING_UPDATES, resume)
    model = model if isinstance(model, ActuatorModel) else load_model(model)
    given, held = _read(logs, validation, columns)
    preparation.check_logs(model, given + held)
    kind = model.robot, model.step, model.source, model.channels
    split = preparation.split_logs(given, held, *kind)
    preparation.check_signs(model, split.training + split.validation)
    drives = preparation.fit_drives(split.training, *kind[:3], model.effort_unit, model.flipped)
    # The heads read what the observer leaves unexplained, which a new one makes familiar again.
    model = dataclasses.replace(model, observers=drives)
    model = preparation.tune_observers(model, split.validation)
    return _train(model, split, out, plan | {"adapted": True}, resume, engine, on_progress)


def _plan(
    out: File, seed: int | None, updates: int | None, usual: int, resume: bool
) -> dict[str, Any]:
    seed, updates = resumed_plan(Path(out).expanduser(), formats.FIT, resume, seed, updates)
    return {"seed": seed, "updates": updates or usual}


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


def _train(
    model: ActuatorModel,
    split: Split,
    out: str | os.PathLike[str],
    settings: dict[str, Any],
    resume: bool,
    engine: Engine,
    on_progress: Progress | None,
) -> ActuatorModel:
    make_replay(model, engine)  # refuses an engine before there is a folder
    digest = hashlib.sha256(repr((model.robot, model.step, model.channels)).encode())
    for part in (*split.training, *split.validation):
        digest.update(np.hstack([*part.segment.channels.values()], dtype=np.float32).tobytes())
    digest.update(np.array(model.motor.drive, np.float32).tobytes() * ("adapted" in settings))
    names = [list(dict.fromkeys(Path(x.segment.name).name for x in side)) for side in split]
    settings |= {"training": names[0], "validation": names[1], "fingerprint": digest.hexdigest()}
    folder = Path(out).expanduser()
    with claim(folder, formats.FIT, resume, settings, subject="a log or the robot"):
        if not (folder / MODEL).exists():
            plan = settings["seed"], settings["updates"], engine, on_progress
            model = learn(model, split, folder, *plan, adapting="adapted" in settings)
            write_file(folder / MODEL, to_bytes(model))
            (folder / BEST).unlink()
    return load_model(folder)


def summary(folder: File) -> dict[str, Any]:
    """What a finished fit was given, which update it kept, and how that did in validation."""
    path = Path(folder).expanduser()
    best, model = best_row(formats.VALIDATION.read(path)["rows"]), load_model(path)
    return formats.FIT.read(path) | {
        "heads": ["torque", *model.senses],
        "flipped_joints": model.flipped,
        "update": best["update"],
        "pose_error_deg": best["pose"],
        "baseline_pose_error_deg": best["baseline_pose"],
    }
