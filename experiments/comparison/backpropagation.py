"""The methods that backpropagate through the physics: ours, its ablations, the published recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import filelock
from harness.jobs import stored

import mjx_insert
from comparison.study import (
    CurvePoint,
    ShortestCycle,
    Study,
    SweepTrial,
    final_metrics,
    summarise,
    sweep_trial,
    training_effort,
    variant,
)
from mjx_insert import Cell
from mjx_insert.cell.file.settings import ImperfectionsTable
from mjx_insert.storage import runs

PUBLISHED_SWEEP = {
    f"rate_{rate}_goal_{goal}": (rate, goal)
    for rate, goal in [(0.001, 1), (0.003, 1), (0.01, 1), (0.003, 0.1), (0.003, 10)]
}
"""Learning rates and goal weights, which the publication leaves open. The recipe has the best."""
SWEEP_UPDATES = 5000
"""The number of updates for each entry of that sweep."""
LINE_UPDATES = 20_000
"""The published recipe's number of updates on `line`, which is unlike the publication's cells."""
QUICK_UPDATES = 200
"""The number of updates of either method in a quick study."""


@dataclass(frozen=True)
class Ablation:
    """Our method on a preset, with one default taken away."""

    cell: str
    """The preset's name."""
    title: str
    """The ablation's title in the tables."""
    training: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The keys of the preset that are replaced for training, by table."""
    scoring: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The keys of the preset that are replaced for scoring, by table."""


_IDEAL = ImperfectionsTable().model_dump()
_GAIN_ERROR = {"imperfections": {"torque_gain": 0.05}}
_NO_STATE_NOISE = {"training": {"state_noise_deg_s": 0}}
_NO_COMMAND_NOISE = {"training": {"command_noise": 0}}
_SHORT_HORIZON = {"motion": {"steps": 35}}
ABLATIONS = {
    "conveyor": Ablation("conveyor", "Defaults"),
    "raw": Ablation("conveyor", "No error inputs", {"training": {"inputs": "raw"}}),
    "euler": Ablation("conveyor", "MuJoCo's Euler step", {"training": {"scheme": "mujoco"}}),
    "quiet": Ablation("conveyor", "No state noise", _NO_STATE_NOISE),
    "conveyor_weak": Ablation("conveyor", "Defaults, scored with 5% gain error", {}, _GAIN_ERROR),
    "quiet_weak": Ablation(
        "conveyor", "No state noise, scored likewise", _NO_STATE_NOISE, _GAIN_ERROR
    ),
    "four": Ablation("conveyor", "A batch of 4", {"training": {"batch": 4}}),
    "one": Ablation("conveyor", "A batch of 1", {"training": {"batch": 1}}),
    "line": Ablation("line", "Defaults"),
    "ideal": Ablation("line", "No imperfections", {"imperfections": _IDEAL}),
    "delay": Ablation("line", "The delay alone", {"imperfections": _IDEAL | {"delay_steps": 1}}),
    "sharp": Ablation("line", "No command noise", _NO_COMMAND_NOISE),
    "brisk": Ablation("line", "Defaults, in 350 ms", _SHORT_HORIZON, _SHORT_HORIZON),
    "brisk_sharp": Ablation(
        "line", "No command noise, in 350 ms", _SHORT_HORIZON | _NO_COMMAND_NOISE, _SHORT_HORIZON
    ),
    "line_four": Ablation("line", "A batch of 4", {"training": {"batch": 4}}),
    "tight": Ablation("tight", "Defaults"),
    "free": Ablation("tight", "No contact", {"training": {"contact": False}}),
}
"""The ablations, by their names in the stored results."""


@stored
def ours(study: Study, name: str, seed: int) -> dict[str, object]:
    """Train our method on a preset with default settings, and score it."""
    training = {"seed": seed}
    if study.quick:
        training["updates"] = QUICK_UPDATES
    return _train_and_score(study, variant(name, training=training), f"ours-{name}-{seed}")


@stored
def our_cycle(study: Study, name: str) -> ShortestCycle:
    """Find our shortest horizon as `mjx-insert fastest` does, and score it."""
    run = study.out / f"fastest-{name}"
    if mjx_insert.fastest(name, run, resume=True, engine="auto").best is None:
        return {"cycle_s": None}
    cell = mjx_insert.load_cell(run / runs.CELL)
    controller = mjx_insert.load_controller(run)
    return {"cycle_s": cell.duration, "at_cycle": final_metrics(cell, controller, study.episodes)}


@stored
def ablation(study: Study, name: str) -> dict[str, object]:
    """Summarise an ablation over the seeds, each scored on a third of the test episodes."""
    chosen = ABLATIONS[name]
    trained_cell = variant(chosen.cell, **chosen.training)
    scored_cell = variant(chosen.cell, **chosen.scoring)
    seeds = []
    errors = []
    for seed in study.seeds:
        run = study.out / f"{_run_name(chosen)}-{seed}"
        with filelock.FileLock(f"{run}.lock"):
            controller = mjx_insert.train(trained_cell, run, seed=seed, resume=True, engine="auto")
        metrics = final_metrics(scored_cell, controller, study.episodes // 3)
        seeds.append({**metrics, **training_effort(_learning_curve(trained_cell, run))})
        errors.append(metrics["error_mm"])
    labels = {"name": name, "cell": chosen.cell, "title": chosen.title}
    return {**labels, "errors_mm": errors, **summarise(seeds)}


@stored
def published(study: Study, name: str, seed: int) -> dict[str, object]:
    """Train the published recipe, in full on the cells like the publication's, and score it."""
    training = {"recipe": "published", "seed": seed}
    if study.quick or name == "line":
        training["updates"] = study.budget(LINE_UPDATES, QUICK_UPDATES)
    return _train_and_score(study, variant(name, training=training), f"published-{name}-{seed}")


@stored
def published_trial(study: Study, choice: str) -> SweepTrial:
    """Train the published recipe briefly on `conveyor`, with one entry of its sweep."""
    rate, goal_weight = PUBLISHED_SWEEP[choice]
    training = {"recipe": "published", "updates": SWEEP_UPDATES, "learning_rate": rate}
    loss = {"goal_position": goal_weight, "goal_tilt": 10 * goal_weight}
    cell = variant("conveyor", training=training, loss=loss)
    run = study.out / f"published-{choice}"
    controller = mjx_insert.train(cell, run, resume=True, engine="auto")
    return sweep_trial(choice, cell, controller, _learning_curve(cell, run))


def _run_name(chosen: Ablation) -> str:
    """Return the name of the runs that an ablation scores, without their seed.

    The defaults reuse the runs of `ours`, and ablations that train alike share their runs.
    """
    if not chosen.training:
        return f"ours-{chosen.cell}"
    return next(
        name
        for name, other in ABLATIONS.items()
        if other.cell == chosen.cell and other.training == chosen.training
    )


def _learning_curve(cell: Cell, run: Path) -> list[CurvePoint]:
    """Read a run's metrics as a learning curve over simulation steps."""
    curve = []
    episodes = 0
    last_update = 0
    for row in runs.read_metrics(run):
        episodes += (row["update"] - last_update) * (row["batch"] or 0)
        last_update = row["update"]
        if row["loss"] is not None:
            measured = {key: row[key] for key in ("seconds", "error_mm", "loss")}
            curve.append({"steps": round(episodes * cell.motion.steps), **measured})
    return curve


def _train_and_score(study: Study, cell: Cell, run_name: str) -> dict[str, object]:
    run = study.out / run_name
    controller = mjx_insert.train(cell, run, resume=True, engine="auto")
    effort = training_effort(_learning_curve(cell, run))
    return {**final_metrics(cell, controller, study.episodes), **effort}
