"""Scores, sweeps and searches as tables and sentences, for the terminal and the report alike."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from mjx_insert.reporting.tables import Rows, format_percent
from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT

if TYPE_CHECKING:  # the command line imports this module, and its help needs no pydantic
    from mjx_insert.insertion.training.search import HorizonSearch, Try
    from mjx_insert.storage.formats import Evaluation, Rate, Statistics, SweepRecord


class _Metric(NamedTuple):
    """How a metric's statistics are shown."""

    label: str
    """The name of the metric's row, with its unit."""
    format_spec: str
    """The format of the metric's values."""


# The fields of an `Evaluation` that are shown, where it has them.
_METRICS = {
    "error_mm": _Metric("Error (mm)", ".4f"),
    "tilt_deg": _Metric("Tilt (deg)", ".4f"),
    "yaw_deg": _Metric("Yaw error (deg)", ".4f"),
    "slip_mm_s": _Metric("Slip (mm/s)", ".2f"),
    "ride_error_mm": _Metric("Peak error while riding (mm)", ".3f"),
    "retreat_stray_mm": _Metric("Sideways while rising (mm)", ".3f"),
    "grip_error_mm": _Metric("Peak error while gripping (mm)", ".3f"),
    "grip_yaw_deg": _Metric("Peak yaw while gripping (deg)", ".3f"),
    "end_speed_deg_s": _Metric("Speed at the end (deg/s)", ".2f"),
    "home_error_deg": _Metric("Off home at the end (deg)", ".3f"),
    "home_speed_deg_s": _Metric("Speed at the end (deg/s)", ".2f"),
    "peak_force_n": _Metric("Peak force on the socket (N)", ".1f"),
    "peak_tool_speed_mm_s": _Metric("Peak tool speed (mm/s)", ".0f"),
    "peak_joint_speed_deg_s": _Metric("Peak joint speed (deg/s)", ".1f"),
    "joint_speed_share": _Metric("Joint speed, of its limit", ".1%"),
    "peak_torque_nm": _Metric("Peak torque, less gravity (N m)", ".1f"),
    "torque_share": _Metric("Torque with gravity, of its limit", ".1%"),
    "peak_power_w": _Metric("Peak power (W)", ".0f"),
    "peak_momentum_kg_m_s": _Metric("Peak momentum (kg m/s)", ".1f"),
    "jerk_rad_s3": _Metric("RMS joint jerk (rad/s^3)", ".0f"),
}
_OUTCOMES = {
    "complete": "Cycle complete",
    "seated": "Seated",
    "cleared": "Rose clear",
    "gripped": "On the next bottle",
    "returned": "At rest at home",
    "touched": "Touched",
    "struck_neighbour": "Struck a neighbour",
    "struck_tray": "Struck the tray or its bottles",
    "failed": "Failed (limit or collision)",
    "belt_stops": "Belt stopped",
    "belt_restarts": "Belt restarted",
}
# The labels that differ in a cell with a tray.
_TRAY_LABELS = {
    "retreat_stray_mm": "Sideways of a bottle, empty (mm)",
    "cleared": "Empty tool kept clear",
    "returned": "At rest in the next slot",
}


def score_tables(evaluation: Evaluation) -> list[Rows]:
    """Return two tables of an evaluation: each metric's statistics, and each outcome's rate."""
    relabelled = _TRAY_LABELS if evaluation.gripped else {}
    metrics = [["Figure", "Mean", "Std", "Worst"]]
    for name, (label, format_spec) in _METRICS.items():
        statistics: Statistics | None = getattr(evaluation, name)
        if statistics is not None:
            values = (statistics.mean, statistics.std, statistics.worst)
            texts = [format(value, format_spec) for value in values]
            metrics.append([relabelled.get(name, label), *texts])

    outcomes = [["Outcome", "Episodes", "Rate", "95% interval"]]
    for name, label in _OUTCOMES.items():
        rate: Rate | None = getattr(evaluation, name)
        if rate is not None:
            interval = " to ".join(map(format_percent, rate.interval_95))
            texts = [f"{rate.count:,}", format_percent(rate.rate), interval]
            outcomes.append([relabelled.get(name, label), *texts])
    return [metrics, outcomes]


def score_lines(evaluation: Evaluation) -> list[str]:
    """Return sentences on the margins to other bottles and to UR's limits, and on throughput."""
    lines = []
    gap = evaluation.neighbour_margin_mm
    if gap is not None and gap >= 0:
        lines.append(f"The tool stays {gap:.1f} mm or more from wherever a neighbour can stand.")
    gap = evaluation.tray_margin_mm
    if gap is not None and gap >= 0:
        lines.append(f"The tool stays {gap:.1f} mm or more from the tray's other bottles.")
    power = evaluation.power_margin_w
    momentum = evaluation.momentum_margin_kg_m_s
    if power is not None and momentum is not None:
        lines.append(
            f"The margin to UR's default safety limits is {power:.0f} W of {DEFAULT_POWER_LIMIT:g} "
            f"for power, and {momentum:.1f} kg m/s of {DEFAULT_MOMENTUM_LIMIT:g} for momentum."
        )
        if min(power, momentum) < 0:
            lines.append("A robot with those limits may slow this motion. Give it more time.")
    if evaluation.cycle_s is not None and evaluation.bottles_per_minute is not None:
        lines.append(_describe_throughput(evaluation.cycle_s, evaluation.bottles_per_minute))
        if evaluation.gripped or evaluation.belt_stops:
            lines.append("That is the peak rate. The cell's quote gives the rate over a shift.")
    return lines


def sweep_table(sweep: SweepRecord) -> Rows:
    """Return a table with the error, the rates and the verdict at each value of a sweep."""
    outcomes = ["seated", "touched", "failed"]
    if all(point.complete is not None for point in sweep.points):
        outcomes.append("complete")
    rows = [[sweep.name, "Error (mm)", *map(str.capitalize, outcomes), "Verdict"]]
    for point in sweep.points:
        value = f"{point.value:g} (trained)" if point.trained else f"{point.value:g}"
        rates = [format_percent(getattr(point, name).rate) for name in outcomes]
        verdict = "passes" if point.passed else "FAILS"
        rows.append([value, f"{point.error_mm.mean:.3f}", *rates, verdict])
    return rows


def search_lines(search: HorizonSearch) -> list[str]:
    """Return sentences on what a search for the fastest motion found, and on what stopped it."""
    best = search.best
    if best is None:
        lines = [
            "FAILED: no horizon passed, so there is no controller. Add steps, or ease the cell."
        ]
    elif best.return_steps:
        lines = [
            f"Fastest: {_describe_steps(best)}, of {search.step_ms:g} ms each.",
            _describe_throughput(search.cycle_ms(best) / 1000, search.bottles_per_minute(best)),
        ]
    else:
        lines = [
            f"Fastest: {best.steps} steps of {search.step_ms:g} ms, {search.cycle_ms(best):g} ms."
        ]
    lines.append(f"Lower bound from the arm's speed limits: {search.bound_ms:.0f} ms.")
    if failure := search.stopped_by:
        horizon = _describe_steps(failure)
        if failure.return_steps:
            horizon += f" ({search.cycle_ms(failure):g} ms)"
        lines.append(f"Stopped at {horizon}: {'; '.join(failure.failures)}.")
    return lines


def _describe_throughput(cycle_s: float, bottles_per_minute: float) -> str:
    return (
        f"A cycle takes {cycle_s:g} s. With the gripper's closing and any wait for a socket, that "
        f"is {bottles_per_minute:.1f} bottles per minute."
    )


def _describe_steps(attempt: Try) -> str:
    if attempt.return_steps:
        return f"{attempt.steps} steps to insert and {attempt.return_steps} to return"
    return f"{attempt.steps} steps"
