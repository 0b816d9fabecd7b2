"""The contestants that backpropagate through the physics: ours, and the published recipe."""

from pathlib import Path

import numpy as np
from harness.jobs import Result, stored

import mjx_insert
from comparison.measures import final_figures, learning, trial
from comparison.study import Study, variant
from mjx_insert import Cell
from mjx_insert.storage import runs

# What the publication leaves open: the rate, and the goals' weight. The recipe has the best pair.
SWEEP = {
    f"rate_{rate}_goal_{goal}": (rate, goal)
    for rate, goal in [(0.001, 1), (0.003, 1), (0.01, 1), (0.003, 0.1), (0.003, 10)]
}
SWEEP_UPDATES, LINE_UPDATES = 5000, 20_000


@stored
def ours(study: Study, name: str, seed: int) -> Result:
    """Default settings."""
    cell = variant(name, training={"seed": seed} | ({"updates": 200} if study.quick else {}))
    return _train(study, cell, f"ours-{name}-{seed}")


@stored
def our_cycle(study: Study, name: str) -> Result:
    """What `mjx-insert fastest` finds, and its score on the test episodes."""
    out = study.out / f"fastest-{name}"
    best = mjx_insert.fastest(name, out, resume=True, engine="auto").best
    if best is None:
        return {"cycle_s": None}
    cell, controller = mjx_insert.load_cell(out / runs.CELL), mjx_insert.load_controller(out)
    return {"cycle_s": cell.duration, "at_cycle": final_figures(cell, controller, study.episodes)}


@stored
def published(study: Study, name: str, seed: int) -> Result:
    """`training.recipe = "published"`, in full on the cells that are like the publication's."""
    settings = {"recipe": "published", "seed": seed}
    if study.quick or name == "line":
        settings["updates"] = study.budget(LINE_UPDATES, 200)
    return _train(study, variant(name, training=settings), f"published-{name}-{seed}")


@stored
def published_trial(study: Study, choice: str) -> Result:
    """A shorter training on `conveyor`, with one entry of the sweep."""
    rate, goal = SWEEP[choice]
    training = {"recipe": "published", "updates": SWEEP_UPDATES, "learning_rate": rate}
    loss = {"goal_position": goal, "goal_tilt": 10 * goal}
    cell = variant("conveyor", training=training, loss=loss)
    out = study.out / f"published-{choice}"
    controller = mjx_insert.train(cell, out, resume=True, engine="auto")
    return trial(choice, cell, controller, training_curve(cell, out))


def training_curve(cell: Cell, run: Path) -> list[Result]:
    """The points of a run's metrics, as `learning` takes them."""
    rows = runs.read_metrics(run)
    episodes = np.diff([row["update"] for row in rows], prepend=0) * [
        row["batch"] or 0 for row in rows
    ]
    return [
        {"steps": round(total * cell.motion.steps)}
        | {key: row[key] for key in ("seconds", "error_mm", "loss")}
        for row, total in zip(rows, episodes.cumsum(), strict=True)
        if row["loss"] is not None
    ]


def _train(study: Study, cell: Cell, folder: str) -> Result:
    controller = mjx_insert.train(cell, study.out / folder, resume=True, engine="auto")
    points = training_curve(cell, study.out / folder)
    return final_figures(cell, controller, study.episodes) | learning(points)
