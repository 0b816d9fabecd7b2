"""An evaluation as rows of text, for the terminal and the report alike."""

from typing import Any

from mjx_insert.insertion.search import Search

_SPREADS = {
    "error_mm": ("Error (mm)", 4),
    "tilt_deg": ("Tilt (deg)", 4),
    "slip_mm_s": ("Slip (mm/s)", 2),
    "peak_force_n": ("Peak force on the socket (N)", 1),
    "peak_joint_speed_deg_s": ("Peak joint speed (deg/s)", 1),
    "peak_torque_nm": ("Peak torque (N m)", 1),
    "jerk_rad_s3": ("RMS joint jerk (rad/s^3)", 0),
}
_RATES = {"seated": "Seated", "touched": "Touched", "failed": "Failed (joint limit or collision)"}


def score_tables(summary: dict[str, Any]) -> list[list[list[str]]]:
    """Two tables from `Score.summary`, each with its header as the first row."""
    spreads = [
        [label, *(f"{summary[name][column]:.{digits}f}" for column in ("mean", "std", "worst"))]
        for name, (label, digits) in _SPREADS.items()
    ]
    rates = [["Outcome", "Episodes", "Rate", "95% interval"]]
    for name, label in _RATES.items():
        interval = "{:.1%} to {:.1%}".format(*summary[name]["interval_95"])
        rates.append(
            [label, f"{summary[name]['count']:,}", f"{summary[name]['rate']:.1%}", interval]
        )
    return [[["Figure", "Mean", "Std", "Worst"], *spreads], rates]


def sweep_table(sweep: dict[str, Any]) -> list[list[str]]:
    """A row for each value of a sweep, under a header."""
    rows = [
        [
            f"{point['value']:g}" + " (trained)" * point["trained"],
            f"{point['error_mm']['mean']:.3f}",
            *(f"{point[name]['rate']:.1%}" for name in _RATES),
            "passes" if point["passed"] else "FAILS",
        ]
        for point in sweep["points"]
    ]
    return [[sweep["name"], "Error (mm)", "Seated", "Touched", "Failed", "Verdict"], *rows]


def search_lines(search: Search) -> list[str]:
    """What a search for the fastest motion found, and what stopped it."""
    best, stop = search.best, search.stopped_by
    lines = [
        f"Fastest: {best.steps} steps of {search.step_ms:g} ms, {best.steps * search.step_ms:g} ms."
        if best
        else "FAILED: no horizon passed, so there is no controller. Add steps, or ease the cell.",
        f"Lower bound from the arm's speed limits: {search.bound_ms:.0f} ms.",
    ]
    if stop:
        lines.append(f"Stopped at {stop.steps} steps: {'; '.join(stop.failures)}.")
    return lines


def verdict(failures: list[str]) -> str:
    """One sentence on the cell's tolerances."""
    if failures:
        return f"FAILED the cell's tolerances: {'; '.join(failures)}."
    return "PASSED the cell's tolerances."


def design_table(result: dict[str, Any]) -> list[list[str]]:
    """A header, and each score of a co-design beside that of control alone."""
    titles = {"error": "Error, with denser points", "replay_error": "Error in C MuJoCo"}
    if "predicted_error" in result:
        titles = {
            "error": "95% of peak forces, in C MuJoCo",
            "predicted_error": "The same, in the physics of training",
            "worst_force_n": "The worst, in C MuJoCo",
        }
    rows = [["", "Control only", "Co-design"]]
    for key, title in titles.items():
        values = result[f"control_only_{key}"], result[key]
        rows.append([f"{title} ({result['unit']})", *(f"{value:.3g}" for value in values)])
    return rows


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
    names = [*result["baselines_pose_error_deg"]] + ["momentum"] * ("force_error_n" in result)
    rows = [["", "Model", *(name.capitalize().replace("_", ", ") for name in names)]]
    for key in (key for key in titles if key in result):
        values = [result[key], *map(result.get(f"baselines_{key}", {}).get, names)]
        rows.append([titles[key], *("-" if each is None else f"{each:.3g}" for each in values)])
    return rows
