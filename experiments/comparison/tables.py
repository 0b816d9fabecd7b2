"""The Markdown tables of comparison.json."""

from harness.jobs import Result
from harness.markdown import figure, figures, percent, table

NAMES = {
    "ours": "Ours",
    "published": "Published recipe",
    "ppo": "PPO",
    "ruckig": "Ruckig pipeline",
    "open_loop": "Recorded path",
    "imitation": "Imitation",
}
BATCHES = ("four", "one", "line_four")


def make_tables(document: Result) -> dict[str, str]:
    """Each table, by name."""
    rows = document["rows"]
    learners = [row for row in rows if row["steps_trained"]]
    cycles = [row | row["at_cycle"] for row in rows if "at_cycle" in row]
    who = {"Cell": lambda row: f"`{row['cell']}`", "Method": lambda row: NAMES[row["method"]]}
    error, jerk = {"Error (mm)": figure("error_mm")}, {"Jerk (rad/s³)": figure("jerk")}
    rates = {key.title(): percent(key) for key in ("seated", "touched", "failed")}
    cycle = {"Shortest cycle (ms)": _cycle}
    efforts = {"Steps trained": figure("steps_trained"), "Time (s)": figure("seconds_trained")}
    for goal in ("1", "0.1"):
        efforts[f"Steps to {goal} mm"] = figure(f"steps_to_{goal}mm", "not reached")
        efforts[f"Time to {goal} mm (s)"] = figure(f"seconds_to_{goal}mm")
    call = {
        "Call, median / p99 (µs)": lambda row: "{call_us:.0f} / {call_p99_us:.0f}".format(**row)
    }
    tilt, first = {"Tilt (°)": figure("tilt_deg")}, {"Steps to 1 mm": _steps_if_trained}
    ablated = {
        "Cell": who["Cell"],
        "Training": lambda row: row["title"],
        "Error (mm)": figures("errors_mm"),
    }
    batches = [
        row for row in document["ablations"] if row["name"] in (*BATCHES, "conveyor", "line")
    ]
    ablations = [row for row in document["ablations"] if row["name"] not in BATCHES]
    force = {"Force, 95% (N)": figure("force_n")}
    trials = [
        trial | {"method": method}
        for method, sweep in document["sweeps"].items()
        for trial in sweep
    ]
    choice = {"Method": who["Method"], "Setting": lambda row: f"`{row['choice']}`"}
    return {
        "scores": table(rows, who | error | tilt | rates | jerk | cycle | call),
        "cycles": table(cycles, who | cycle | error | rates | jerk),
        "efforts": table(learners, who | efforts),
        "ablations": table(ablations, ablated | rates | force),
        "batches": table(batches, ablated | rates | first),
        "sweeps": table(trials, choice | {"Steps": figure("steps_trained")} | error | first),
    }


def _cycle(row: Result) -> str:
    if row["cycle_s"] is None:
        return "not reached" if row["cycle_searched"] else "fails"
    return f"{'' if row['cycle_searched'] else '≤ '}{1000 * row['cycle_s']:.0f}"


def _steps_if_trained(row: Result) -> str:
    return figure("steps_to_1mm", "not reached" if row["steps_trained"] else "-")(row)
