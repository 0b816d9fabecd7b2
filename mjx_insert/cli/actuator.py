"""The `actuator` commands, which fit, score, adapt and replay a model of an arm's actuators."""

from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import Count, Engine, File, Folder, Json, Resume
from mjx_insert.cli.progress import training_progress

_VALIDATE = "Logs that select the best weights. Unless set, a fifth of the data is held out."
_COLUMNS = "A TOML file that names the columns of a CSV, and their units."
_PAYLOAD = "Extra load since the fit: kg, and optionally its centre in the flange's frame, in m."
_CONTACT = "The labelled force in N above which there is contact. It is estimated unless set."
_DELAY = "The delay of the force labels, in ms. It is estimated for each log unless set."

Model = Annotated[Path, arg(metavar="DIR", help="The folder that `actuator fit` wrote.")]
Logs = Annotated[list[Path], arg(metavar="LOG...")]
Validation = Annotated[tuple[Path, ...], arg(metavar="LOG...", help=_VALIDATE)]
Columns = Annotated[Path | None, arg(metavar="MAP", help=_COLUMNS)]
Payload = Annotated[tuple[float, ...], arg(metavar="KG [X Y Z]", help=_PAYLOAD)]
Contact = Annotated[float | None, arg(metavar="N", help=_CONTACT)]
Delay = Annotated[float | None, arg(metavar="MS", help=_DELAY)]


def fit(
    logs: Logs,
    /,
    robot: Annotated[str, arg(metavar="ROBOT")],
    out: Folder,
    validate: Validation = (),
    columns: Columns = None,
    commands: bool = False,
    site: Annotated[str | None, arg(metavar="NAME")] = None,
    size: Literal["small", "paper"] = "small",
    step_ms: Annotated[float | None, arg(metavar="MS")] = None,
    seed: Count = None,
    updates: Count = None,
    engine: Engine = "auto",
    contact_n: Contact = None,
    force_delay_ms: Delay = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Fit a model of an arm's actuators to its logs.

    Args:
        logs: CSV files, or a servo's JSON.
        robot: A built-in arm such as ur5e, so101, pendulum, an MJCF file, or a cell with its tool.
        out: The folder to write.
        commands: Use only torque commands or joint targets as input, so that a cell can use it.
        site: The robot's site or body at which the external force acts.
        size: The size of the network.
        step_ms: The model's time step, in ms. It is the logs' own sampling period unless set.
        seed: The random seed of the initial weights and the training windows. It is 0 unless set.
        updates: How many updates the network gets: 1,200 unless set.
    """
    _prepare()
    with training_progress() as on_progress:
        mjx_insert.actuator.fit(
            logs,
            robot,
            out,
            validation=validate,
            columns=columns,
            commands=commands,
            site=site,
            size=size,
            step_ms=step_ms,
            seed=seed,
            updates=updates,
            engine=engine,
            contact_n=contact_n,
            force_delay_ms=force_delay_ms,
            resume=resume,
            on_progress=on_progress,
        )
    _print_fit(out, json)
    return True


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
    contact_n: Contact = None,
    force_delay_ms: Delay = None,
    resume: Resume = False,
    json: Json = False,
) -> bool:
    """Fine-tune a copy of a fitted model on a few logs from another arm of the same type.

    Args:
        logs: The logs of the other arm.
        out: The folder to write.
        seed: The random seed of the training windows. It is 0 unless set.
        updates: How many updates the network gets: 400 unless set.
    """
    _prepare()
    with training_progress() as on_progress:
        mjx_insert.actuator.adapt(
            folder,
            logs,
            out,
            validation=validate,
            columns=columns,
            seed=seed,
            updates=updates,
            engine=engine,
            contact_n=contact_n,
            force_delay_ms=force_delay_ms,
            resume=resume,
            on_progress=on_progress,
        )
    _print_fit(out, json)
    return True


def evaluate(
    folder: Model,
    logs: Logs,
    /,
    columns: Columns = None,
    report: File = None,
    payload: Payload = (),
    contact_n: Contact = None,
    force_delay_ms: Delay = None,
    engine: Engine = "auto",
    json: Json = False,
) -> bool:
    """Score a fitted model and its baselines on logs, and plot them in a report.

    Args:
        logs: The logs to score on. Use logs that the model was not fitted to.
        report: The HTML page to write. It is report.html in the folder unless set.
    """
    _prepare(renders=True)
    from mjx_insert.actuator.report import score_notes, score_table, write_actuator_report

    file, result = write_actuator_report(
        folder,
        logs,
        report,
        columns=columns,
        engine=engine,
        payload=payload,
        contact_n=contact_n,
        force_delay_ms=force_delay_ms,
    )
    if json:
        display.print_json(result)
    else:
        display.print_table(score_table(result))
        for text in score_notes(result):
            display.note(text)
        for head in ("force", "condition"):
            if head not in result["heads"]:
                display.note(
                    f"The {head} head is off, because the model had no labels to teach it."
                )
    display.note(f"Wrote {file}.")
    return True


def predict(
    folder: Model,
    log: Annotated[Path, arg(metavar="LOG", help="The log to replay.")],
    /,
    out: File = None,
    columns: Columns = None,
    payload: Payload = (),
    engine: Engine = "auto",
) -> bool:
    """Replay a log through a fitted model, and write its predictions as CSV.

    They are the motion, the torque and, if the model estimates them, the external force and the
    joints' health.

    Args:
        out: The CSV to write. It is LOG-predicted.csv in the working folder unless set.
    """
    _prepare()
    from mjx_insert.actuator.prediction import check_table_file, write_table

    file = check_table_file(out or f"{log.stem}-predicted.csv")
    table = mjx_insert.actuator.predict(
        folder, log, columns=columns, engine=engine, payload=payload
    )
    write_table(file, table)
    display.note(f"Wrote {file}.")
    return True


def _prepare(renders: bool = False) -> None:
    environment.prepare(renders=renders)
    environment.keep_compilation_cache()


def _print_fit(folder: Path, json: bool) -> None:
    """Print the update whose weights a fit kept, their pose error, and the command to score it."""
    from mjx_insert.actuator.training.folder import read_fit_summary

    result = read_fit_summary(folder)
    if json:
        display.print_json(result)
    else:
        print(
            f"Kept update {result['update']}. On the validation data, its pose error over 100 "
            f"steps is {result['pose_error_deg']:.3g} degrees, and the best baseline's is "
            f"{result['baseline_pose_error_deg']:.3g}."
        )
    command = f"mjx-insert actuator evaluate {display.quote(folder)} LOG..."
    display.note(f"Score it on other logs with: {command}")
