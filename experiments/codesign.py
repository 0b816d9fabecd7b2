"""Run co-design and its baselines, and remake the tables of docs/codesign.md.

If run again, the experiment resumes where it stopped. It needs the extra `baselines`.
"""

import json
from pathlib import Path
from typing import TypedDict

import tyro
from designs import fingers, searches
from harness.jobs import Job, Store, run_all, write_results
from harness.markdown import Column, Row, by_seed, figures, fill, number, table, text

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "codesign.json"
PAGE = ROOT / "docs" / "codesign.md"
METHODS = {
    "codesign": "**Co-design**",
    "control_only": "Control only",
    "scaling": "Plain scaling",
    "cma_rollouts": "CMA-ES, equal rollouts",
    "cma_time": "CMA-ES, equal time",
    "cma_longer": "CMA-ES, ten times the rollouts",
    "one_plus_one_rollouts": "(1+1)-ES, equal rollouts",
    "one_plus_one_time": "(1+1)-ES, equal time",
}
ERROR_COLUMNS = {"Predicted": figures("error"), "In C MuJoCo": figures("replay_error")}


class Results(TypedDict):
    """The content of `results/codesign.json`."""

    format: int
    hands: list[searches.SearchResult]
    parts: list[searches.PartResult]
    scaling: list[searches.ScalingResult]
    tasks: list[fingers.FingerResult]


def make_tables(document: Results) -> dict[str, str]:
    """Return each table of the page as Markdown, by its name there."""
    tables = {task["task"]: _finger_table(task) for task in document["tasks"]}
    return tables | {"hands": _hands_table(document), "parts": _parts_table(document["parts"])}


def _finger_table(task: fingers.FingerResult) -> str:
    """Return the table of every method on one of the tasks that have a single episode."""
    columns: dict[str, Column[Row]] = {
        "Method": text("title"),
        "Rollouts": lambda row: number(_mean(row["rollouts"])),
        "Time (s)": lambda row: f"{_mean(row['seconds']):.0f}",
        "Loss": figures("loss"),
        f"Error, denser points ({task['unit']})": figures("error"),
        "Error in C MuJoCo": figures("replay_error"),
    }
    return table(by_seed([dict(row) for row in task["rows"]], METHODS), columns)


def _mean(values: object) -> float:
    """Return the mean of a cell that holds a number for each seed."""
    assert isinstance(values, list)
    return sum(values) / len(values)


def _hands_table(document: Results) -> str:
    """Return the table of the finger tasks that have random episodes."""
    rows: list[Row] = []
    for task, scaling in zip(document["hands"], document["scaling"], strict=True):
        sources = [
            ("codesign", task["rows"], "designed_"),
            ("control_only", task["rows"], "control_only_"),
            ("scaling", scaling["rows"], ""),
        ]
        for method, seeds, prefix in sources:
            row = {
                "task": f"`{task['task']}` ({task['unit']})",
                "title": METHODS[method],
                "error": [seed[f"{prefix}error"] for seed in seeds],
                "replay_error": [seed[f"{prefix}replay_error"] for seed in seeds],
            }
            rows.append(row)
    return table(rows, {"Task": text("task"), "Method": text("title")} | ERROR_COLUMNS)


def _parts_table(parts: list[searches.PartResult]) -> str:
    """Return the table of the pads and the lead-ins, each under the best of its plain shapes."""
    rows: list[Row] = []
    for part in parts:
        seeds = part["rows"]
        task = f"`{part['task']}`, {part['cell']} ({part['unit']})"
        savings = [1 - seed["designed_replay_error"] / seed["plain_error"] for seed in seeds]
        plain = {
            "task": task,
            "shape": " / ".join(dict.fromkeys(seed["plain"] for seed in seeds)),
            "error": [seed["plain_predicted_error"] for seed in seeds],
            "replay_error": [seed["plain_error"] for seed in seeds],
            "saved": "",
        }
        designed = {
            "task": task,
            "shape": METHODS["codesign"],
            "error": [seed["designed_error"] for seed in seeds],
            "replay_error": [seed["designed_replay_error"] for seed in seeds],
            "saved": " / ".join(f"{saving:.0%}" for saving in savings),
        }
        rows += [plain, designed]
    names = {"Task and cell": text("task"), "Shape": text("shape")}
    return table(rows, names | ERROR_COLUMNS | {"Under the plain shape": text("saved")})


def main(
    out: Path = Path("runs/codesign"),
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
) -> None:
    """Run what is left to run, and then write the figures and the tables.

    Args:
        out: The folder for the jobs' results. Delete it after a change to the code.
        workers: Number of jobs that run at once, each on a core of its own.
        only: Run just these jobs, such as hand-flip, part or finger, and write no page.
        redraw: Run nothing, and remake the tables from codesign.json.
    """
    store = Store(out)
    jobs: dict[str, list[Job]] = {
        "hands": [(searches.hand, (name,)) for name in searches.HANDS],
        "parts": [(searches.part, names) for names in searches.PART_SEEDS],
        "scaling": [(searches.scaling, (name,)) for name in searches.HANDS],
        "tasks": [(fingers.finger, (name,)) for name in fingers.TASKS],
    }
    if not redraw:
        run_all(store, [job for each in jobs.values() for job in each], workers, only)
        if only:
            return
        found = {key: [job(store, *names) for job, names in each] for key, each in jobs.items()}
        write_results(RESULTS, {"format": 2} | found)
    tables = make_tables(json.loads(RESULTS.read_text()))
    PAGE.write_text(fill(PAGE.read_text("utf-8"), tables), "utf-8")
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
