"""Runs co-design and its baselines, and remakes the tables of docs/codesign.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
from pathlib import Path

import tyro
from designs import fingers, pads, sockets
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
    gripper, socket, ours = document["gripper"], document["socket"], METHODS["codesign"]
    shapes = {
        "codesign": ours,
        "flat": "Flat pads",
        "groove": f"V-groove of {gripper['groove_deg']}°",
    }
    errors = {"Error, denser points (mm)": "error", "Error in C MuJoCo": "replay_error"}
    tables["gripper"] = table(
        by_seed(gripper["rows"], shapes),
        method | {title: figures(key) for title, key in errors.items()},
    )
    shapes = {
        "codesign": ours,
        "own": "The cell's 45° chamfer",
        "straight": f"Straight, {socket['depth_mm']} mm deep",
    }
    forces = {
        "Force in C MuJoCo (N)": "error",
        "In the physics of training": "predicted_error",
        "Worst in C MuJoCo": "worst_force_n",
        "Share seated": "seated",
    }
    tables["socket"] = table(
        by_seed(socket["rows"], shapes),
        method | {title: figures(key) for title, key in forces.items()},
    )
    return tables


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
        only: Run just these jobs, such as finger-flip, pads or sockets, and write no page.
        redraw: Run nothing, and remake the tables from codesign.json.
    """
    store = Store(out)
    jobs: list[Job] = [(fingers.finger, (name,)) for name in fingers.TASKS]
    if not redraw:
        run_all(store, [*jobs, (pads.pads, ()), (sockets.sockets, ())], workers, only)
        if only:
            return
        document = {"format": 1, "tasks": [job(store, *names) for job, names in jobs]}
        write_results(
            RESULTS, document | {"gripper": pads.pads(store), "socket": sockets.sockets(store)}
        )
    PAGE.write_text(
        fill(PAGE.read_text("utf-8"), make_tables(json.loads(RESULTS.read_text()))), "utf-8"
    )
    print(f"Wrote {RESULTS} and {PAGE}")


if __name__ == "__main__":
    tyro.cli(main)
