"""The `actuator` commands."""

from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import Count, Engine, File, Folder, Json, Resume

_VALIDATE = "Logs to choose the model by. Without them, a fifth of the others is held out."
_COLUMNS = "A TOML file that names the columns of a CSV, and their units."

Model = Annotated[Path, arg(metavar="DIR", help="What `actuator fit` wrote.")]
Logs = Annotated[list[Path], arg(metavar="LOG...")]
Validation = Annotated[tuple[Path, ...], arg(metavar="LOG...", help=_VALIDATE)]
Columns = Annotated[Path | None, arg(metavar="MAP", help=_COLUMNS)]


def fit(
    logs: Logs,
    /,
    robot: Annotated[str, arg(metavar="ROBOT")],
    out: Folder,
    validate: Validation = (),
    columns: Columns = None,
    commands: bool = False,
    size: Literal["small", "paper"] = "small",
    step_ms: Annotated[float | None, arg(metavar="MS")] = None,
    seed: Count = None,
    updates: Count = None,
    engine: Engine = "auto",
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Learn an arm's actuators from its logs.

    Args:
        logs: CSV files, or a servo's JSON.
        robot: A built-in arm such as ur5e, pendulum, an MJCF file, or a cell with its tool.
        out: The folder to write.
        commands: Read commands and no telemetry. With torque commands, a cell can train on it.
        size: Of the network.
        step_ms: The time between frames. It is the logs' own unless set.
        seed: Chooses the first weights and the windows. It is 0 unless set.
        updates: Of the network. It is 1,200 unless set.
    """
    actuator, kind = _begin(), {"commands": commands, "size": size, "step_ms": step_ms}
    plan = {"seed": seed, "updates": updates, "resume": resume, "engine": engine} | kind
    with display.training_progress() as show:
        actuator.fit(
            logs, robot, out, validation=validate, columns=columns, on_progress=show, **plan
        )
    return _finish(out, json)


def adapt(
    folder: Model,
    logs: Logs,
    /,
    out: Folder,
    validate: Validation = (),
    columns: Columns = None,
    seed: Count = None,
    updates: Count = None,
    engine: Engine = "auto",
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Fine-tune a copy of a fitted model on a few logs from another unit.

    Args:
        logs: Of the other unit.
        out: The folder to write.
        seed: Chooses the windows. It is 0 unless set.
        updates: Of the network. It is 400 unless set.
    """
    plan = {"seed": seed, "updates": updates, "resume": resume, "engine": engine}
    actuator, data = _begin(), {"validation": validate, "columns": columns}
    with display.training_progress() as show:
        actuator.adapt(folder, logs, out, on_progress=show, **data, **plan)
    return _finish(out, json)


def evaluate(
    folder: Model,
    logs: Logs,
    /,
    columns: Columns = None,
    report: File = None,
    engine: Engine = "auto",
    json: Json = False,
) -> bool:
    """Score a fitted model and its baselines on logs, and plot them in a report.

    Args:
        logs: Give ones that the fit never saw.
        report: The HTML page to write. It is report.html in the folder unless set.
    """
    _begin(draws=True)
    from mjx_insert.report.actuator import write_actuator_report

    file, result = write_actuator_report(folder, logs, report, columns=columns, engine=engine)
    display.result(result, json, display.print_actuator_score)
    display.note(f"Wrote {file}.")
    return True


def predict(
    folder: Model,
    log: Annotated[Path, arg(metavar="LOG", help="The log to replay.")],
    /,
    out: File = None,
    columns: Columns = None,
    engine: Engine = "auto",
) -> bool:
    """Write a CSV of the motion, torque, force and condition that a model makes of a log.

    Args:
        out: The CSV to write. It is LOG-predicted.csv in the working folder unless set.
    """
    prediction = _begin().prediction
    file = prediction.check_table_file(out or f"{log.stem}-predicted.csv")
    prediction.write_table(file, prediction.predict(folder, log, columns=columns, engine=engine))
    display.note(f"Wrote {file}.")
    return True


def _begin(draws: bool = False) -> Any:
    environment.prepare(draws=draws)
    environment.keep_compilation_cache()
    return mjx_insert.actuator


def _finish(out: Path, json: bool) -> bool:
    from mjx_insert.actuator.fitting import summary

    display.result(summary(out), json, display.print_fit)
    command = f"mjx-insert actuator evaluate {display.quote(out)} LOG..."
    display.note(f"Score it on other logs with: {command}")
    return True
