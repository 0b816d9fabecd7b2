"""Ours, Ruckig and PPO on the whole cycle of `factory`: the jobs, their results and the tables."""

import hashlib
from importlib.metadata import version

from harness.jobs import Result, stored
from harness.markdown import figure, percent, table

from comparison import cycle_tuning, ppo
from comparison.cycle_planner import CyclePlanner
from comparison.study import TEST_SEED, Study, variant
from comparison.tables import NAMES
from mjx_insert import Cell, load_cell, make_environment, score_controller
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.simulation import ControllerLike
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.insertion.training.fastest import CONFIRM, SCREEN
from mjx_insert.storage import runs

FACTORY_FORMAT = 1
SWEEP_STEPS, PPO_STEPS = 3_000_000, 45_000_000
SWEEP = {
    "wide": ppo.Settings(1e-3, 0.3, 0.98, 32, pull=0.1, hidden_units=(96, 96)),
    "capped": ppo.Settings(1e-3, 0.2, 0.95, 32, pull=0.1, cap=2.0),
    "capped_10": ppo.Settings(1e-3, 0.2, 0.95, 32, pull=0.3, cap=10.0),
}
CONFIRM_EPISODES, FIRST_RETURN_STEPS = 1000, 48
TRIES, SLOWING = 20, 0.98


def gather(study: Study) -> Result:
    """The comparison on `factory`. Any job that has not run yet is run here."""
    weights = (runs.find_run("factory") / runs.CONTROLLER).read_bytes()
    ours = factory_ours(study, hashlib.sha256(weights).hexdigest()[:12])
    search = factory_search(study)
    rows = [ours, factory_ppo(study), factory_ruckig(study, "own")]
    return {
        "format": FACTORY_FORMAT,
        "episodes": study.episodes,
        "versions": {name: version(name) for name in ("jax", "mujoco", "rejax", "ruckig", "cma")},
        "rows": [*rows, factory_ruckig(study, "shortest")],
        "tries": search["tries"],
        "sweep": [factory_trial(study, choice) for choice in SWEEP],
    }


def make_tables(document: Result) -> dict[str, str]:
    """Each table, by name."""
    who = {"Method": lambda row: NAMES[row["method"]], "Cycle (ms)": _cycle}
    errors = {
        "Complete": percent("complete"),
        "Error (mm)": figure("error_mm"),
        "Worst (mm)": figure("worst_error_mm"),
        "Yaw (°)": figure("yaw_deg"),
        "Touched": percent("touched"),
        "Jerk (rad/s³)": figure("jerk"),
        "Tool speed (mm/s)": figure("tool_speed_mm_s"),
        "Torque": lambda row: f"{row['torque_share']:.0%}",
        "Steps trained": figure("steps_trained"),
    }
    outcome = {
        "Cycle (ms)": _cycle,
        "Episodes": figure("episodes"),
        "Outcome": lambda row: "; ".join(row["failures"]) or "passed",
    }
    trial = {"Setting": lambda row: f"`{row['choice']}`", "Steps": figure("steps")}
    trial |= {"Loss": figure("loss"), "Error (mm)": figure("error_mm")}
    return {
        "factory": table(document["rows"], who | errors),
        "factory_tries": table(document["tries"], outcome),
        "factory_sweep": table(document["sweep"], trial),
    }


@stored
def factory_ours(study: Study, digest: str) -> Result:
    """The shipped preset. The digest of its weights names the result, so that it is never stale."""
    shipped = read_run("factory")
    cell = shipped.cell
    controller = shipped.controller
    updates = runs.read_metrics(runs.find_run("factory"))[-1]["update"]
    steps = updates * cell.training.batch * cell.cycle_steps
    return _row(study, "ours", cell, controller) | {"steps_trained": steps, "weights": digest}


@stored
def factory_tuned(study: Study, goal: str) -> Result:
    """Ruckig's settings for the "shortest" cycle, or for the cell's "own"."""
    workcell, hurry = make_workcell(load_cell("factory")), goal == "shortest"
    start = cycle_tuning.GUESS
    return {"values": cycle_tuning.tune(workcell, start, 48 if hurry else 12, hurry)}


@stored
def factory_search(study: Study) -> Result:
    """The shortest cycle that passes the screening of `fastest`, and then a confirmation.

    It starts from a cycle that is too short, and gives one more step to whichever leg fails. A
    tool that is too fast lowers the swings' speed instead.
    """
    values = factory_tuned(study, "shortest")["values"]
    step, tries = load_cell("factory").control_step, []
    steps, back = int(values[0]["duration"] / step), FIRST_RETURN_STEPS
    stages = SCREEN | {"episodes": 30}, SCREEN, CONFIRM | {"episodes": CONFIRM_EPISODES}
    for _ in range(TRIES):
        cell = _timed(steps, back)
        for stage in stages:
            score = score_controller(cell, _planner(cell, values), **stage)
            if not score.passed:
                break
        tries.append(_times(cell) | {"episodes": stage["episodes"], "failures": score.failures})
        if score.passed:
            return {"steps": steps, "return_steps": back, "values": values, "tries": tries}
        late, fast = not score.figures.returned.all(), bool(score.figures.tool_speed_exceeded.any())
        steps, back = steps + (len(score.failures) > late + fast), back + late
        values = [leg | {"tool_share": leg["tool_share"] * SLOWING**fast} for leg in values]
    raise RuntimeError(f"More time does not mend the tuned planner: {tries[-1]}")


@stored
def factory_ruckig(study: Study, goal: str) -> Result:
    """The planner on the test episodes, in the "shortest" cycle or in the cell's "own"."""
    cell, values = load_cell("factory"), factory_tuned(study, goal)["values"]
    if goal == "shortest":
        found = factory_search(study)
        cell, values = _timed(found["steps"], found["return_steps"]), found["values"]
    return _row(study, "ruckig", cell, _planner(cell, values)) | {"settings": values}


@stored
def factory_trial(study: Study, choice: str) -> Result:
    """A short training of PPO, with one entry of the sweep."""
    environment = make_environment("factory", "fused")
    settings = SWEEP[choice]._replace(decay_steps=SWEEP_STEPS)
    _, points = ppo.train(environment, settings, SWEEP_STEPS, 0)
    best = min(points, key=lambda point: point["loss"])
    figures = {key: best[key] for key in ("loss", "error_mm")}
    return {"choice": choice, "steps": points[-1]["steps"]} | figures


@stored
def factory_ppo(study: Study) -> Result:
    """The sweep's best settings, for ten times the steps that ours trains on by default."""
    environment = make_environment("factory", "fused")
    # A policy that hovers above the socket has a small loss too, so it comes last.
    depth, trials = (
        environment.task.workcell.cell.socket.depth_mm,
        [factory_trial(study, c) for c in SWEEP],
    )
    choice = min(trials, key=lambda row: (row["error_mm"] > depth, row["loss"]))["choice"]
    settings = SWEEP[choice]._replace(decay_steps=PPO_STEPS // 2)
    controller, points = ppo.train(environment, settings, PPO_STEPS, 0)
    curve = {key: [point[key] for point in points] for key in ("steps", "loss", "error_mm")}
    row = _row(study, "ppo", environment.task.workcell.cell, controller)
    return row | {"choice": choice, "steps_trained": points[-1]["steps"], "curve": curve}


def _timed(steps: int, return_steps: int) -> Cell:
    return_ms = return_steps * load_cell("factory").motion.step_ms
    return variant("factory", motion={"steps": steps}, cycle={"return_ms": return_ms})


def _planner(cell: Cell, values: cycle_tuning.Values) -> CyclePlanner:
    return CyclePlanner(make_workcell(cell), cycle_tuning.make_settings(values))


def _times(cell: Cell) -> Result:
    assert cell.cycle
    insert_ms = cell.motion.steps * cell.motion.step_ms
    return {"times_ms": [insert_ms, cell.cycle.release_ms, cell.cycle.return_ms]}


def _cycle(row: Result) -> str:
    return f"{sum(row['times_ms']):,.0f} ({' + '.join(f'{each:g}' for each in row['times_ms'])})"


def _row(study: Study, method: str, cell: Cell, controller: ControllerLike) -> Result:
    score = score_controller(cell, controller, episodes=study.episodes, seed=TEST_SEED)
    figures = score.figures
    means = ("complete", "seated", "cleared", "returned", "touched", "error_mm", "yaw_deg")
    return (
        {"method": method, "failures": score.failures}
        | _times(cell)
        | {key: float(getattr(figures, key).mean()) for key in means}
        | {
            "worst_error_mm": float(figures.error_mm.max()),
            "jerk": float(figures.jerk_rad_s3.mean()),
            "tool_speed_mm_s": float(figures.peak_tool_speed_mm_s.max()),
            "torque_share": float(figures.torque_share.max()),
        }
    )
