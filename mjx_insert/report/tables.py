"""An evaluation as rows of text, for the terminal and the report alike."""

from typing import Any

_SPREADS = {
    "error_mm": ("Error (mm)", 4),
    "tilt_deg": ("Tilt (deg)", 4),
    "slip_mm_s": ("Slip (mm/s)", 2),
    "peak_force_n": ("Peak force on the socket (N)", 1),
    "peak_joint_speed_deg_s": ("Peak joint speed (deg/s)", 1),
    "peak_torque_nm": ("Peak torque (N m)", 1),
    "jerk_rad_s3": ("RMS joint jerk (rad/s^3)", 0),
}
_RATES = {
    "seated": "Seated",
    "touched": "Touched",
    "failed": "Failed (joint limit or collision)",
}


def score_tables(summary: dict[str, Any]) -> list[list[list[str]]]:
    """Two tables from `Score.summary`, each with its header as the first row."""
    spreads = [
        [label, *(f"{summary[name][column]:.{digits}f}" for column in ("mean", "std", "worst"))]
        for name, (label, digits) in _SPREADS.items()
    ]
    rates = [
        [
            label,
            f"{summary[name]['count']:,}",
            f"{summary[name]['rate']:.1%}",
            "{:.1%} to {:.1%}".format(*summary[name]["interval_95"]),
        ]
        for name, label in _RATES.items()
    ]
    return [
        [["Figure", "Mean", "Std", "Worst"], *spreads],
        [["Outcome", "Episodes", "Rate", "95% interval"], *rates],
    ]


def verdict(failures: list[str]) -> str:
    """One sentence on the cell's tolerances."""
    if failures:
        return f"FAILED the cell's tolerances: {'; '.join(failures)}."
    return "PASSED the cell's tolerances."
