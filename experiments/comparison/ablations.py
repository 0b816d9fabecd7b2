"""Our method with one default taken away."""

from typing import NamedTuple

import filelock
from harness.jobs import Result, stored

import mjx_insert
from comparison.gradients import training_curve
from comparison.measures import final_figures, learning, summarise
from comparison.study import Study, variant
from mjx_insert.cell.file.settings import ImperfectionsTable

_IDEAL = ImperfectionsTable().model_dump()
_WEAK_MOTORS = {"imperfections": {"torque_gain": 0.05}}


class Ablation(NamedTuple):
    """Changes to a preset for training, and for scoring."""

    cell: str
    title: str
    training: Result
    scoring: Result = {}  # noqa: RUF012


_NO_NOISE = {"training": {"state_noise_deg_s": 0}}
_SHARP, _BRISK = {"training": {"command_noise": 0}}, {"motion": {"steps": 35}}
ABLATIONS = {
    "conveyor": Ablation("conveyor", "Defaults", {}),
    "raw": Ablation("conveyor", "No error inputs", {"training": {"inputs": "raw"}}),
    "euler": Ablation("conveyor", "MuJoCo's Euler step", {"training": {"scheme": "mujoco"}}),
    "quiet": Ablation("conveyor", "No state noise", _NO_NOISE),
    "conveyor_weak": Ablation("conveyor", "Defaults, scored with 5% gain error", {}, _WEAK_MOTORS),
    "quiet_weak": Ablation("conveyor", "No state noise, scored likewise", _NO_NOISE, _WEAK_MOTORS),
    "four": Ablation("conveyor", "A batch of 4", {"training": {"batch": 4}}),
    "one": Ablation("conveyor", "A batch of 1", {"training": {"batch": 1}}),
    "line": Ablation("line", "Defaults", {}),
    "ideal": Ablation("line", "No imperfections", {"imperfections": _IDEAL}),
    "delay": Ablation("line", "The delay alone", {"imperfections": _IDEAL | {"delay_steps": 1}}),
    "sharp": Ablation("line", "No command noise", _SHARP),
    "brisk": Ablation("line", "Defaults, in 350 ms", _BRISK, _BRISK),
    "brisk_sharp": Ablation("line", "No command noise, in 350 ms", _BRISK | _SHARP, _BRISK),
    "line_four": Ablation("line", "A batch of 4", {"training": {"batch": 4}}),
    "tight": Ablation("tight", "Defaults", {}),
    "free": Ablation("tight", "No contact", {"training": {"contact": False}}),
}


@stored
def ablation(study: Study, name: str) -> Result:
    """Means over the seeds, each scored on a third of the test episodes."""
    cell, title, training, scoring = ABLATIONS[name]
    trained, scored, rows = variant(cell, **training), variant(cell, **scoring), []
    # Defaults are the runs of the comparison itself, and a change of scoring needs no new run.
    first = next(key for key, each in ABLATIONS.items() if each[::2] == (cell, training))
    for seed in study.seeds:
        out = study.out / (f"{first}-{seed}" if training else f"ours-{cell}-{seed}")
        with filelock.FileLock(f"{out}.lock"):
            controller = mjx_insert.train(trained, out, seed=seed, resume=True, engine="auto")
        figures = final_figures(scored, controller, study.episodes // 3)
        rows.append(figures | learning(training_curve(trained, out)))
    errors = [row["error_mm"] for row in rows]
    return {"name": name, "cell": cell, "title": title, "errors_mm": errors} | summarise(rows)
