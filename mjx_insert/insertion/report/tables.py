"""An evaluation as rows of text, for the terminal and the report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT

if TYPE_CHECKING:  # the command line imports this module, and its help needs no pydantic
    from mjx_insert.insertion.training.search import HorizonSearch, Try

# A label and a format for each key of a summary. A summary has only some of them.
_SPREADS = {
    "error_mm": ("Error (mm)", ".4f"),
    "tilt_deg": ("Tilt (deg)", ".4f"),
    "yaw_deg": ("Yaw error (deg)", ".4f"),
    "slip_mm_s": ("Slip (mm/s)", ".2f"),
    "ride_error_mm": ("Peak error while riding (mm)", ".3f"),
    "retreat_stray_mm": ("Sideways while rising (mm)", ".3f"),
    "home_error_deg": ("Off home at the end (deg)", ".3f"),
    "home_speed_deg_s": ("Speed at the end (deg/s)", ".2f"),
    "peak_force_n": ("Peak force on the socket (N)", ".1f"),
    "peak_tool_speed_mm_s": ("Peak tool speed (mm/s)", ".0f"),
    "peak_joint_speed_deg_s": ("Peak joint speed (deg/s)", ".1f"),
    "joint_speed_share": ("Joint speed, of its limit", ".1%"),
    "peak_torque_nm": ("Peak torque, less gravity (N m)", ".1f"),
    "torque_share": ("Torque with gravity, of its limit", ".1%"),
    "peak_power_w": ("Peak power (W)", ".0f"),
    "peak_momentum_kg_m_s": ("Peak momentum (kg m/s)", ".1f"),
    "jerk_rad_s3": ("RMS joint jerk (rad/s^3)", ".0f"),
}
_RATES = {
    "complete": "Cycle complete",
    "seated": "Seated",
    "cleared": "Rose clear",
    "returned": "At rest at home",
    "touched": "Touched",
    "struck_neighbour": "Struck a neighbour",
    "failed": "Failed (limit or collision)",
}


def score_tables(summary: dict[str, Any]) -> list[list[list[str]]]:
    """Two tables from `Score.summary`, each with its header as the first row."""
    spreads = [
        [label, *(format(summary[name][column], style) for column in ("mean", "std", "worst"))]
        for name, (label, style) in _SPREADS.items()
        if name in summary
    ]
    rates = [["Outcome", "Episodes", "Rate", "95% interval"]]
    for name in (name for name in _RATES if name in summary):
        each = summary[name]
        interval = " to ".join(map(percent, each["interval_95"]))
        rates.append([_RATES[name], f"{each['count']:,}", percent(each["rate"]), interval])
    return [[["Figure", "Mean", "Std", "Worst"], *spreads], rates]


def percent(share: float) -> str:
    """With enough digits that only all is 100%, and only none is 0%."""
    nearest = min(share, 1 - share)
    return f"{share:.3%}" if 0 < nearest < 0.0005 else f"{share:.1%}"


def pace(cycle_s: float, bottles_per_minute: float) -> str:
    """Return a sentence on a cycle's time and on the line's rate."""
    return (
        f"A cycle takes {cycle_s:g} s. With the gripper's closing and any wait for a socket, that "
        f"is {bottles_per_minute:.1f} bottles per minute."
    )


def margin_lines(summary: dict[str, Any]) -> list[str]:
    """Return sentences on the margins of a summary: to the neighbours, and to UR's limits."""
    lines = []
    if (gap := summary.get("neighbour_margin_mm", -1)) >= 0:
        lines.append(f"The tool stays {gap:.1f} mm or more from wherever a neighbour can stand.")
    if "power_margin_w" in summary:
        power = summary["power_margin_w"]
        momentum = summary["momentum_margin_kg_m_s"]
        lines.append(
            f"The margin to UR's default safety limits is {power:.0f} W of {DEFAULT_POWER_LIMIT:g} "
            f"for power, and {momentum:.1f} kg m/s of {DEFAULT_MOMENTUM_LIMIT:g} for momentum."
        )
        if min(power, momentum) < 0:
            lines.append("A robot with those limits may slow this motion. Give it more time.")
    return lines


def sweep_table(sweep: dict[str, Any]) -> list[list[str]]:
    """A row for each value of a sweep, under a header."""
    points = sweep["points"]
    names = ["seated", "touched", "failed"]
    names += ["complete"] * all("complete" in point for point in points)
    rows = [
        [
            f"{point['value']:g}" + " (trained)" * point["trained"],
            f"{point['error_mm']['mean']:.3f}",
            *(percent(point[name]["rate"]) for name in names),
            "passes" if point["passed"] else "FAILS",
        ]
        for point in points
    ]
    return [[sweep["name"], "Error (mm)", *map(str.capitalize, names), "Verdict"], *rows]


def search_lines(search: HorizonSearch) -> list[str]:
    """What a search for the fastest motion found, and what stopped it."""
    best, stop = search.best, search.stopped_by
    lines = ["FAILED: no horizon passed, so there is no controller. Add steps, or ease the cell."]
    if best:
        time = search.cycle_ms(best)
        lines = [f"Fastest: {best.steps} steps of {search.step_ms:g} ms, {time:g} ms."]
        if best.return_steps:
            lines = [f"Fastest: {_steps(best)}, of {search.step_ms:g} ms each."]
            lines.append(pace(time / 1000, search.bottles_per_minute(best)))
    lines.append(f"Lower bound from the arm's speed limits: {search.bound_ms:.0f} ms.")
    if stop:
        time_taken = f" ({search.cycle_ms(stop):g} ms)" if stop.return_steps else ""
        lines.append(f"Stopped at {_steps(stop)}{time_taken}: {'; '.join(stop.failures)}.")
    return lines


def _steps(each: Try) -> str:
    back = f" to insert and {each.return_steps} to return" if each.return_steps else ""
    return f"{each.steps} steps{back}"


def verdict(failures: list[str]) -> str:
    """One sentence on the cell's tolerances."""
    if failures:
        return f"FAILED the cell's tolerances: {'; '.join(failures)}."
    return "PASSED the cell's tolerances."


def design_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, and the errors of each shape of a co-design."""
    start = "The starting design"
    shapes = [(start, "control_only_error", "control_only_replay_error")]
    if result["plain_error"] != result["control_only_replay_error"]:
        shapes.append((result["plain"], "plain_predicted_error", "plain_error"))
    shapes.append(("Co-design", "designed_error", "designed_replay_error"))
    rows = [[name, *(f"{result[key]:.3g}" for key in keys)] for name, *keys in shapes]
    return [[f"Error ({result['unit']})", "Predicted", "In C MuJoCo"], *rows]


def design_notes(result: dict[str, Any]) -> list[str]:
    """Which shape was kept, and what it means for a cell."""
    lost = "Nothing beat the plain shape in C MuJoCo, so the parts are plain: {plain}."
    notes = [lost if result["kept"] == "plain" else "The parts have the co-designed shape."]
    if "cell_lines" in result:
        notes.append("They are in millimetres, and their least wall is {least_wall_mm:g} mm.")
    if "camera_error_mm" in result:
        notes.append("The mouth catches a camera error of up to {camera_error_mm:g} mm.")
    if result.get("force_n") or result.get("control_only_force_n"):
        notes.append(
            "In the cell itself, 95% of peak forces stay under {force_n:.3g} N, and under "
            "{control_only_force_n:.3g} N with its own socket."
        )
    if "cell_lines" in result:
        notes.append("Put these lines in the cell, or use the cell.toml here:\n\n{cell_lines}")
    return [note.format(**result) for note in notes]


def actuator_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, and each figure of a fitted model beside those of its baselines."""
    titles = {
        "pose_error_deg": "Pose error, 100 steps (degrees)",
        "pose_error_500_deg": "Pose error, 500 steps (degrees)",
        "force_error_n": "Force error (N)",
        "false_contacts": "False contacts (share)",
        "missed_contacts": "Missed contacts (share)",
        "condition_auc": "Condition, AUC",
        "condition_balanced_accuracy": "Condition, balanced accuracy",
    }
    names = [*result["baselines_pose_error_deg"] | result.get("baselines_force_error_n", {})]
    rows = [["", "Model", *(name.capitalize().replace("_", ", ") for name in names)]]
    for key in (key for key in titles if key in result):
        values = [result[key], *map(result.get(f"baselines_{key}", {}).get, names)]
        rows.append([titles[key], *("-" if each is None else f"{each:.3g}" for each in values)])
    return rows


def actuator_notes(result: dict[str, Any]) -> list[str]:
    """What scoring a fitted model made of the force labels, and of any table under the flange."""
    notes = []
    if delays := result.get("force_delay_ms"):
        low, high = min(delays.values()), max(delays.values())
        late = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        notes.append(
            f"A label over {result['contact_n']:.2g} N is a contact. The labels were moved earlier "
            f"by {late} ms."
        )
    if error := result.get("with_table_pose_error_deg"):
        long = result["with_table_pose_error_500_deg"]
        notes.append(
            "The model has a table that the flange pressed on in the fit's logs, and the baselines "
            f"have none. With it, the friction baseline's error is {error:.3g} degrees over 100 "
            + (f"steps, and {long:.3g} over 500." if long else "steps.")
        )
    return notes
