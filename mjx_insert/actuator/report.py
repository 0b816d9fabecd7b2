"""The report of a fitted model: what it predicts, over what was logged."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mjx_insert.actuator.dataset import Measured, column
from mjx_insert.actuator.estimation import prediction
from mjx_insert.actuator.estimation.payload import Payload, carrying
from mjx_insert.actuator.labels import Labelling
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.model import ActuatorModel, load_model
from mjx_insert.actuator.preparation import File, Logs, read_logs
from mjx_insert.actuator.training import scoring
from mjx_insert.insertion.report.tables import actuator_notes, actuator_table
from mjx_insert.physics.engines import Engine
from mjx_insert.reporting import markup
from mjx_insert.reporting.plots import BLUE, RED, to_png
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_file

PLOTTED_LOGS, PLOTTED_FRAMES = 4, 2000
_STYLES: dict[str, dict[str, Any]] = {
    "logged": {"color": "0.7", "lw": 3},
    "best baseline": {"color": RED, "lw": 0.8},
    "model": {"color": BLUE, "lw": 1.2},
}


def write_actuator_report(
    folder: File,
    logs: Logs,
    out: File | None = None,
    *,
    columns: File | None = None,
    engine: Engine = "auto",
    payload: Payload = None,
    contact_n: float | None = None,
    force_delay_ms: float | None = None,
) -> tuple[Path, dict[str, Any]]:
    """Writes one self-contained page. Returns it, and what `actuator.evaluate` would."""
    given = Labelling(contact_n, force_delay_ms).checked()
    model, path = carrying(load_model(folder), payload), Path(folder).expanduser()
    home = path if path.is_dir() else path.parent
    file = markup.destination(home / runs.REPORT if out is None else out, "--report")
    labelled = scoring.label_logs(model, read_logs(logs, columns), given)
    parts, predictor = labelled.parts, scoring.make_predictor(model, engine)
    result = scoring.score(model, predictor, labelled)
    off = [name for name in ("force", "condition") if name not in model.senses]
    body = [
        f"<p>{result['frames']:,} frames of {result['step_ms']:g} ms. The motion is simulated from "
        f"the logged {escape(', '.join(model.channels))} alone. In the plots, it starts anew from "
        f"the logged state every {scoring.LONG_WINDOW} frames.</p>",
        *(f'<p class="notice">The {name} head is off: it had no labels.</p>' for name in off),
        markup.table(actuator_table(result)),
        *(f"<p>{escape(each)}</p>" for each in actuator_notes(result)),
    ]
    errors = result["baselines_pose_error_deg"]
    best = model.baselines[min(errors, key=errors.__getitem__)]
    names = list(dict.fromkeys(part.segment.name for part in parts))
    for name in names[:: -(-len(names) // PLOTTED_LOGS)]:
        part = max((x for x in parts if x.segment.name == name), key=lambda x: len(x.inputs))
        body.append(f"<h2>{escape(Path(name).name)}</h2>")
        plots = _plots(model, best, predictor, part)
        body += [markup.image(png, title) for title, png in plots.items()]
    write_file(file, markup.page(home.resolve().name, "\n".join(body)))
    return file, result


def _plots(
    model: ActuatorModel, baseline: Drive, predictor: scoring.Predictor, part: Measured
) -> dict[str, bytes]:
    parts = [part.cut(0, PLOTTED_FRAMES)]
    read = prediction.readings(model, parts)
    motors = scoring.classical(model, baseline), model.motor
    paths = [column(parts, "position")]
    paths += [prediction.simulated(model, predictor, motor, parts) for motor in motors]
    joints = [f"joint {index}" for index in range(paths[0].shape[1])]
    panels = {"Position (degrees)": (joints, dict(zip(_STYLES, np.degrees(paths), strict=True)))}
    if "force" in read:
        panels["Force (N)"] = (
            list("xyz"),
            {"logged": column(parts, "force"), "model": read["force"]},
        )
    if "health" in read:
        panels["Health"] = joints, {"logged": column(parts, "healthy"), "model": read["health"]}
    time = read["time"] - read["time"][0]
    return {title: _plot(title, time, *panel) for title, panel in panels.items()}


def _plot(title: str, time: np.ndarray, names: list[str], lines: dict[str, np.ndarray]) -> bytes:
    across = min(len(names), 3)
    down = -(-len(names) // across)
    figure = Figure((11, 0.9 + 1.9 * down), layout="constrained")
    for index, name in enumerate(names):
        axes = figure.add_subplot(down, across, index + 1, title=name)
        for label, values in lines.items():
            axes.plot(time, values[:, index], label=label, **_STYLES[label])
        # A baseline that runs away must not flatten the rest.
        shown = [lines["logged"][:, index], lines["model"][:, index]]
        low, high = (0, 1) if title == "Health" else np.nanquantile(shown, [0, 1])
        spare, lowest_row = 0.1 * (high - low) + 1e-3, index + across >= len(names)
        axes.set(ylim=(low - spare, high + spare), xlabel="time (s)" * lowest_row)
    figure.suptitle(title, x=0, ha="left")
    entries = axes.get_legend_handles_labels()
    figure.legend(*entries, loc="outside upper right", ncols=3, frameon=False)
    return to_png(figure)
