"""Runs co-design and its baselines, and remakes the tables of docs/codesign.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
from pathlib import Path

import tyro
from designs import fingers, searches
from harness.jobs import Job, Result, Store, run_all, write_results
from harness.markdown import by_seed, figures, fill, number, table, text

ROOT = Path(__file__).parents[1]
RESULTS, PAGE = ROOT / "experiments" / "results" / "codesign.json", ROOT / "docs" / "codesign.md"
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


def make_tables(document: Result) -> dict[str, str]:
    """Each table, by name."""
    tables, method = {}, {"Method": text("title")}
    for task in document["tasks"]:
        tables[task["task"]] = table(
            by_seed(task["rows"], METHODS),
            method
            | {
                "Rollouts": lambda row: number(sum(row["rollouts"]) / len(row["rollouts"])),
                "Time (s)": lambda row: f"{sum(row['seconds']) / len(row['seconds']):.0f}",
                "Loss": figures("loss"),
                f"Error, denser points ({task['unit']})": figures("error"),
                "Error in C MuJoCo": figures("replay_error"),
            },
        )
    return tables | {"hands": _hands(document), "parts": _parts(document["parts"])}


def _hands(document: Result) -> str:
    rows = []
    for task, scaling in zip(document["hands"], document["scaling"], strict=True):
        methods = {
            "codesign": (task, "designed_"),
            "control_only": (task, "control_only_"),
            "scaling": (scaling, ""),
        }
        for method, (found, prefix) in methods.items():
            row = {
                key: [x[prefix + key] for x in found["rows"]] for key in ("error", "replay_error")
            }
            rows.append(
                row | {"task": f"`{task['task']}` ({task['unit']})", "title": METHODS[method]}
            )
    errors = {"Predicted": figures("error"), "In C MuJoCo": figures("replay_error")}
    return table(rows, {"Task": text("task"), "Method": text("title")} | errors)


def _parts(parts: list[Result]) -> str:
    rows = []
    for part in parts:
        found = {key: [row[key] for row in part["rows"]] for key in part["rows"][0]}
        task = f"`{part['task']}`, {part['cell']} ({part['unit']})"
        shares = [x["designed_replay_error"] / x["plain_error"] for x in part["rows"]]
        plain = found["plain_predicted_error"], found["plain_error"], None
        ours = found["designed_error"], found["designed_replay_error"], shares
        shapes = {" / ".join(dict.fromkeys(found["plain"])): plain, METHODS["codesign"]: ours}
        for shape, (error, replay_error, share) in shapes.items():
            saved = " / ".join(f"{1 - each:.0%}" for each in share or ())
            rows.append(
                {
                    "task": task,
                    "shape": shape,
                    "error": error,
                    "replay_error": replay_error,
                    "saved": saved,
                }
            )
    errors = {"Predicted": figures("error"), "In C MuJoCo": figures("replay_error")}
    names = {"Task and cell": text("task"), "Shape": text("shape")}
    return table(rows, names | errors | {"Under the plain shape": text("saved")})


def main(
    out: Path = Path("runs/codesign"),
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
) -> None:
    """Runs what is left to run, then writes the figures and the tables.

    Args:
        out: Where each job's result goes. Delete it after a change to the code.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just these jobs, such as hand-flip, part or finger, and write no page.
        redraw: Run nothing, and remake the tables from codesign.json.
    """
    store = Store(out)
    jobs: dict[str, list[Job]] = {
        "hands": [(searches.hand, (name,)) for name in searches.HANDS],
        "parts": [(searches.part, names) for names in searches.PARTS],
        "scaling": [(searches.scaling, (name,)) for name in searches.HANDS],
        "tasks": [(fingers.finger, (name,)) for name in fingers.TASKS],
    }
    if not redraw:
        run_all(store, [job for each in jobs.values() for job in each], workers, only)
        if only:
            return
        found = {key: [job(store, *names) for job, names in each] for key, each in jobs.items()}
        write_results(RESULTS, {"format": 2} | found)
    PAGE.write_text(
        fill(PAGE.read_text("utf-8"), make_tables(json.loads(RESULTS.read_text()))), "utf-8"
    )
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
