"""The HTML report of a fitted model: its scores, and its predictions plotted over the logs."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mjx_insert.actuator.dataset import LONG_WINDOW, MeasuredSegment, stack_channel
from mjx_insert.actuator.estimation.payload import Payload, with_payload
from mjx_insert.actuator.evaluation import ActuatorScore, score_segments
from mjx_insert.actuator.labels import LabelOptions
from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.fitted import ActuatorModel, load_model
from mjx_insert.actuator.prediction import simulate_segments, stream_segments
from mjx_insert.actuator.preparation import File, Logs, prepare_logs, read_logs
from mjx_insert.actuator.training.replay import Predictor, baseline_motor
from mjx_insert.physics.engines import Engine
from mjx_insert.reporting.pages import check_report_file, render_page
from mjx_insert.reporting.plots import BLUE, RED, grid_shape, to_png
from mjx_insert.reporting.tables import Rows
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_file

_TEMPLATE = Path(__file__).with_name("report.html")
_PLOTTED_LOGS = 4
_PLOTTED_FRAMES = 2000
_LINE_COLOURS = {"logged": "0.7", "best baseline": RED, "model": BLUE}
_LINE_WIDTHS = {"logged": 3, "best baseline": 0.8, "model": 1.2}
_SCORE_TITLES = {
    "pose_error_deg": "Pose error, 100 steps (degrees)",
    "pose_error_500_deg": "Pose error, 500 steps (degrees)",
    "force_error_n": "Force error (N)",
    "false_contacts": "False contacts (fraction)",
    "missed_contacts": "Missed contacts (fraction)",
    "condition_auc": "Condition, AUC",
    "condition_balanced_accuracy": "Condition, balanced accuracy",
}


class _Plot(NamedTuple):
    """A plot over time, with a panel for each joint or axis."""

    title: str
    panel_titles: list[str]
    lines: dict[str, np.ndarray]
    """Values by the line's label, with a row for each frame and a column for each panel."""
    is_probability: bool = False
    """Whether each panel shows the range from 0 to 1, whatever its values are."""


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
) -> tuple[Path, ActuatorScore]:
    """Score a fitted model on logs, and write one self-contained page about it.

    The page goes to `out`, or else into the model's folder. The other arguments and the errors are
    those of `evaluate`.

    Returns:
        The path of the page, and the scores that `evaluate` would return.
    """
    options = LabelOptions(contact_n, force_delay_ms)
    model = with_payload(load_model(folder), payload)
    path = Path(folder).expanduser()
    model_folder = path if path.is_dir() else path.parent
    file = check_report_file(model_folder / runs.REPORT if out is None else out)
    labelled = prepare_logs(model, read_logs(logs, columns), options)
    predictor = Predictor(model, engine)
    score = score_segments(model, predictor, labelled)

    errors = score["baselines_pose_error_deg"]
    best_name = min(errors, key=lambda name: errors[name] or 0)
    baseline = baseline_motor(model, model.baselines[best_name])
    plots_by_log = [
        (Path(part.segment.name).name, _plot_segment(model, baseline, predictor, part))
        for part in _segments_to_plot(labelled.parts)
    ]
    page = render_page(
        _TEMPLATE,
        model_folder.resolve().name,
        model=model,
        score=score,
        restart_frames=LONG_WINDOW,
        rows=score_table(score),
        notes=score_notes(score),
        plots_by_log=plots_by_log,
    )
    write_file(file, page)
    return file, score


def score_table(score: ActuatorScore) -> Rows:
    """Return a table with a row for each score, and a column for the model and each baseline."""
    baselines = [*score["baselines_pose_error_deg"], *score.get("baselines_force_error_n", {})]
    baselines = list(dict.fromkeys(baselines))
    rows = [["", "Model", *(name.capitalize().replace("_", ", ") for name in baselines)]]
    for key, title in _SCORE_TITLES.items():
        if key not in score:
            continue
        values = [score.get(key)]
        by_baseline = score.get(f"baselines_{key}")
        for name in baselines:
            values.append(by_baseline.get(name) if isinstance(by_baseline, dict) else None)
        rows.append([title, *("-" if value is None else f"{value:.3g}" for value in values)])
    return rows


def score_notes(score: ActuatorScore) -> list[str]:
    """Return sentences on how the force labels were treated, and on any table under the flange."""
    notes = []
    if delays := score.get("force_delay_ms"):
        low = min(delays.values())
        high = max(delays.values())
        delay = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        notes.append(
            f"A label over {score['contact_n']:.2g} N is a contact. The labels were moved earlier "
            f"by {delay} ms."
        )
    if error := score.get("with_table_pose_error_deg"):
        long_error = score["with_table_pose_error_500_deg"]
        ending = f", and {long_error:.3g} over 500." if long_error else "."
        notes.append(
            "The model has a table that the flange pressed on in the fit's logs, and the baselines "
            f"have none. With it, the friction baseline's error is {error:.3g} degrees over 100 "
            f"steps{ending}"
        )
    return notes


def _segments_to_plot(parts: list[MeasuredSegment]) -> list[MeasuredSegment]:
    """Return the start of the longest segment of each of a few evenly spread logs."""
    names = list(dict.fromkeys(part.segment.name for part in parts))
    chosen = []
    for name in names[:: math.ceil(len(names) / _PLOTTED_LOGS)]:
        of_log = [part for part in parts if part.segment.name == name]
        longest = max(of_log, key=lambda part: part.frames)
        chosen.append(longest.cut(0, _PLOTTED_FRAMES))
    return chosen


def _plot_segment(
    model: ActuatorModel, baseline: Motor, predictor: Predictor, part: MeasuredSegment
) -> dict[str, bytes]:
    """Return PNGs of a segment's positions, and of any force and health, by their titles."""
    parts = [part]
    readings = stream_segments(model, parts)
    joints = [f"joint {index}" for index in range(len(model.motor.drive.gain))]
    positions = {
        "logged": stack_channel(parts, "position"),
        "best baseline": simulate_segments(model, predictor, baseline, parts),
        "model": simulate_segments(model, predictor, model.motor, parts),
    }
    degrees = {label: np.degrees(values) for label, values in positions.items()}
    plots = [_Plot("Position (degrees)", joints, degrees)]
    if "force" in readings:
        lines = {"logged": stack_channel(parts, "force"), "model": readings["force"]}
        plots.append(_Plot("Force (N)", list("xyz"), lines))
    if "health" in readings:
        lines = {"logged": stack_channel(parts, "healthy"), "model": readings["health"]}
        plots.append(_Plot("Health", joints, lines, is_probability=True))
    time = readings["time"] - readings["time"][0]
    return {plot.title: _draw(plot, time) for plot in plots}


def _draw(plot: _Plot, time: np.ndarray) -> bytes:
    panels = len(plot.panel_titles)
    rows, columns = grid_shape(panels, max_columns=3)
    figure = Figure((11, 0.9 + 1.9 * rows), layout="constrained")
    for index, title in enumerate(plot.panel_titles):
        axes = figure.add_subplot(rows, columns, index + 1, title=title)
        for label, values in plot.lines.items():
            colour = _LINE_COLOURS[label]
            axes.plot(time, values[:, index], label=label, color=colour, lw=_LINE_WIDTHS[label])
        # The y limits ignore the baseline, since a diverging one would flatten the other lines.
        shown = [plot.lines["logged"][:, index], plot.lines["model"][:, index]]
        low, high = (0, 1) if plot.is_probability else np.nanquantile(shown, [0, 1])
        margin = 0.1 * (high - low) + 1e-3
        axes.set_ylim(low - margin, high + margin)
        if index + columns >= panels:
            axes.set_xlabel("time (s)")
    figure.suptitle(plot.title, x=0, ha="left")
    handles, labels = axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper right", ncols=3, frameon=False)
    return to_png(figure)
