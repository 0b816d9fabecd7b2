"""The Markdown tables of comparison.json, and their places in the docs."""

import re
from collections.abc import Callable, Iterable

from comparison.study import Result

NAMES = {
    "ours": "Ours",
    "published": "Published recipe",
    "ppo": "PPO",
    "ruckig": "Ruckig pipeline",
    "open_loop": "Recorded path",
    "imitation": "Imitation",
}
BATCHES = ("four", "one", "line_four")

Column = Callable[[Result], str]


def fill(page: str, document: Result) -> str:
    """The page, with a fresh table after each `<!-- table: NAME -->`."""
    tables = make_tables(document)
    return re.sub(
        r"(<!-- table: (\w+) -->\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page
    )


def make_tables(document: Result) -> dict[str, str]:
    """Each table, by name."""
    rows = document["rows"]
    learners = [row for row in rows if row["steps_trained"]]
    cycles = [row | row["at_cycle"] for row in rows if "at_cycle" in row]
    who = {"Cell": lambda row: f"`{row['cell']}`", "Method": lambda row: NAMES[row["method"]]}
    error, jerk = {"Error (mm)": _figure("error_mm")}, {"Jerk (rad/s³)": _figure("jerk")}
    rates = {key.title(): _percent(key) for key in ("seated", "touched", "failed")}
    cycle = {"Shortest cycle (ms)": _cycle}
    there = {"Error there (mm)": lambda row: _figure("error_mm")(row.get("at_cycle", {}))}
    efforts = {"Steps trained": _figure("steps_trained"), "Time (s)": _figure("seconds_trained")}
    for goal in ("1", "0.1"):
        efforts[f"Steps to {goal} mm"] = _figure(f"steps_to_{goal}mm", "not reached")
        efforts[f"Time to {goal} mm (s)"] = _figure(f"seconds_to_{goal}mm")
    call = {
        "Call, median / p99 (µs)": lambda row: "{call_us:.0f} / {call_p99_us:.0f}".format(**row)
    }
    tilt, first = {"Tilt (°)": _figure("tilt_deg")}, {"Steps to 1 mm": _steps_if_trained}
    ablated = {"Cell": who["Cell"], "Training": lambda row: row["title"], "Error (mm)": _each_seed}
    batches = [
        row for row in document["ablations"] if row["name"] in (*BATCHES, "conveyor", "line")
    ]
    ablations = [row for row in document["ablations"] if row["name"] not in BATCHES]
    force = {"Force, 95% (N)": _figure("force_n")}
    trials = [
        trial | {"method": method}
        for method, sweep in document["sweeps"].items()
        for trial in sweep
    ]
    choice = {"Method": who["Method"], "Setting": lambda row: f"`{row['choice']}`"}
    return {
        "headline": _table(
            (row for row in rows if row["cell"] != "static"),
            who | error | jerk | first | cycle | there,
        ),
        "scores": _table(rows, who | error | tilt | rates | jerk | cycle | call),
        "cycles": _table(cycles, who | cycle | error | rates | jerk),
        "efforts": _table(learners, who | efforts),
        "ablations": _table(ablations, ablated | rates | force),
        "batches": _table(batches, ablated | rates | first),
        "sweeps": _table(trials, choice | {"Steps": _figure("steps_trained")} | error | first),
    }


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.5f}".rstrip("0").rstrip(".")


def _table(rows: Iterable[Result], columns: dict[str, Column]) -> str:
    lines = [list(columns), ["---"] * len(columns)]
    lines += [[column(row) for column in columns.values()] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _figure(key: str, missing: str = "-") -> Column:
    return lambda row: missing if row.get(key) is None else number(row[key])


def _percent(key: str) -> Column:
    return lambda row: f"{100 * row[key]:.2f}".rstrip("0").rstrip(".") + "%"


def _cycle(row: Result) -> str:
    if row["cycle_s"] is None:
        return "not reached" if row["cycle_searched"] else "fails"
    return f"{'' if row['cycle_searched'] else '≤ '}{1000 * row['cycle_s']:.0f}"


def _steps_if_trained(row: Result) -> str:
    return _figure("steps_to_1mm", "not reached" if row["steps_trained"] else "-")(row)


def _each_seed(row: Result) -> str:
    return ", ".join(map(number, row["errors_mm"]))
