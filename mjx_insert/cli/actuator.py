"""The `actuator` subcommands."""

import json as json_module
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from mjx_insert.cli import display, environment

Folder = Annotated[Path, tyro.conf.arg(metavar="DIR")]
Logs = Annotated[list[Path], tyro.conf.arg(metavar="LOG...")]
MoreLogs = Annotated[tuple[Path, ...], tyro.conf.arg(metavar="LOG...")]
Columns = Annotated[Path | None, tyro.conf.arg(metavar="MAP")]
Count = Annotated[int | None, tyro.conf.arg(metavar="N")]
Engine = Literal["auto", "mjx", "fused"]


def fit(
    logs: Logs,
    /,
    robot: Annotated[str, tyro.conf.arg(metavar="ROBOT")],
    out: Folder,
    validate: MoreLogs = (),
    columns: Columns = None,
    commands: bool = False,
    size: Literal["small", "paper"] = "small",
    step_ms: Annotated[float | None, tyro.conf.arg(metavar="MS")] = None,
    seed: Count = None,
    updates: Count = None,
    engine: Engine = "auto",
    resume: bool = False,
    json: bool = False,
) -> bool:
    """Learn an arm's actuators from its logs.

    Args:
        logs: CSV files, or a servo's JSON.
        robot: ur3, ur5, ur5e, pendulum, an MJCF file, or a cell for its arm and tool.
        out: The folder to write.
        validate: Logs to choose the model by. Without them, a fifth of the others is held out.
        columns: A TOML file that names the columns of a CSV, and their units.
        commands: Read commands and no telemetry. With torque commands, a cell can train on it.
        size: Of the network.
        step_ms: The time between frames. It is the logs' own unless set.
        seed: Chooses the first weights and the windows. It is 0 unless set.
        updates: Of the network. It is 1,200 unless set.
        engine: What computes the physics.
        resume: Continue the fit in --out, or begin it if there is none.
        json: Print one JSON document, and nothing else.
    """
    actuator, kind = _begin(), {"commands": commands, "size": size, "step_ms": step_ms}
    plan = {"seed": seed, "updates": updates, "resume": resume, "engine": engine}
    with display.training_progress() as show:
        actuator.fit(
            logs, robot, out, validation=validate, columns=columns, on_progress=show, **kind, **plan
        )
    return _finish(out, json)


def adapt(
    folder: Folder,
    logs: Logs,
    /,
    out: Folder,
    validate: MoreLogs = (),
    columns: Columns = None,
    seed: Count = None,
    updates: Count = None,
    engine: Engine = "auto",
    resume: bool = False,
    json: bool = False,
) -> bool:
    """Fine-tune a fitted model on a few logs from another unit.

    Args:
        folder: What `actuator fit` wrote. It stays as it is.
        logs: Of the other unit.
        out: The folder to write.
        validate: Logs to choose the model by. Without them, a fifth of the others is held out.
        columns: A TOML file that names the columns of a CSV, and their units.
        seed: Chooses the windows. It is 0 unless set.
        updates: Of the network. It is 400 unless set.
        engine: What computes the physics.
        resume: Continue what is in --out, or begin if there is nothing.
        json: Print one JSON document, and nothing else.
    """
    actuator = _begin()
    plan = {"seed": seed, "updates": updates, "resume": resume, "engine": engine}
    with display.training_progress() as show:
        actuator.adapt(
            folder, logs, out, validation=validate, columns=columns, on_progress=show, **plan
        )
    return _finish(out, json)


def evaluate(
    folder: Folder,
    logs: Logs,
    /,
    columns: Columns = None,
    report: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    engine: Engine = "auto",
    json: bool = False,
) -> bool:
    """Score a fitted model and its baselines on logs, and plot them in a report.

    Args:
        folder: What `actuator fit` wrote.
        logs: Give ones that the fit never saw.
        columns: A TOML file that names the columns of a CSV, and their units.
        report: The HTML page to write. It is report.html in the folder unless set.
        engine: What computes the physics.
        json: Print one JSON document, and nothing else.
    """
    _begin()
    environment.keep_drawing_caches()
    from mjx_insert.report.actuator import write_actuator_report

    file, result = write_actuator_report(folder, logs, report, columns=columns, engine=engine)
    if json:
        print(json_module.dumps(result, indent=2))
    else:
        display.print_actuator_score(result)
    display.note(f"Wrote {file}.")
    return True


def predict(
    folder: Folder,
    log: Annotated[Path, tyro.conf.arg(metavar="LOG")],
    /,
    out: Annotated[Path | None, tyro.conf.arg(metavar="FILE")] = None,
    columns: Columns = None,
    engine: Engine = "auto",
) -> bool:
    """Write a CSV of the motion, torque, force and condition that a model makes of a log.

    Args:
        folder: What `actuator fit` wrote.
        log: The log to replay.
        out: The CSV to write. It is LOG-predicted.csv in the working folder unless set.
        columns: A TOML file that names the columns of a CSV, and their units.
        engine: What computes the physics.
    """
    actuator = _begin()
    from mjx_insert.actuator.prediction import check_destination, write_table

    file = check_destination(out or f"{log.stem}-predicted.csv")
    write_table(file, actuator.predict(folder, log, columns=columns, engine=engine))
    display.note(f"Wrote {file}.")
    return True


COMMANDS = {f"actuator {each.__name__}": each for each in (fit, evaluate, adapt, predict)}


def _begin() -> Any:
    environment.import_mujoco_without_opengl()
    environment.keep_compilation_cache()
    display.show_library_log()
    from mjx_insert import actuator

    return actuator


def _finish(out: Path, json: bool) -> bool:
    from mjx_insert.actuator.fitting import summary

    result = summary(out)
    if json:
        print(json_module.dumps(result, indent=2))
    else:
        print(
            "Kept update {update}. On the validation data, its pose error over 100 steps is "
            "{pose_error_deg:.3g} degrees, and the best baseline's "
            "is {baseline_pose_error_deg:.3g}.".format(**result)
        )
    display.note(
        f"Score it on other logs with: mjx-insert actuator evaluate {display.quote(out)} LOG..."
    )
    return True
