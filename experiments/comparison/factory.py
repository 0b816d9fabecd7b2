"""Ours, Ruckig and PPO on the whole cycle of `factory`: the jobs, factory.json and its tables."""

import hashlib
from typing import Literal, TypedDict

from harness.jobs import stored
from harness.markdown import Column, figure, percent, table

from comparison import ppo
from comparison.cycle_planner import CyclePlanner
from comparison.study import METHOD_TITLES, TEST_SEED, Study, package_versions, variant
from comparison.tuning import cycle_settings, tune_cycle
from mjx_insert import Cell, load_cell, make_environment, score_controller
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.simulation import ControllerLike
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.insertion.training.fastest import CONFIRM, SCREEN
from mjx_insert.storage import runs

FACTORY_FORMAT = 1
"""The version of the layout of factory.json."""
SWEEP_STEPS = 3_000_000
"""PPO's simulation steps for each entry of its sweep."""
PPO_STEPS = 45_000_000
"""PPO's simulation steps in full, which are ten times those that ours trains on by default."""
_PPO = ppo.Hyperparameters(learning_rate=1e-3, action_scale=0.2, gamma=0.95, episodes=32)
SWEEP = {
    "wide": _PPO._replace(action_scale=0.3, gamma=0.98, dense_goal=0.1, hidden_units=(96, 96)),
    "capped": _PPO._replace(dense_goal=0.1, cost_cap=2.0),
    "capped_10": _PPO._replace(dense_goal=0.3, cost_cap=10.0),
}
"""The entries of PPO's sweep, by name."""
STAGES = ((30, SCREEN["seed"]), (SCREEN["episodes"], SCREEN["seed"]), (1000, CONFIRM["seed"]))
"""The episodes and the seed of each test that a cycle of the planner must pass, in turn."""
FIRST_RETURN_STEPS = 48
"""The control steps for the way home in the first cycle that the search tries."""
MAX_TRIES = 20
"""The number of cycles that the search tries before it gives up."""
SLOWDOWN = 0.98
"""The factor on the swings' speed after a try in which the tool was too fast."""

type Goal = Literal["shortest", "own"]
"""The planner's aim: the shortest cycle, or the least error in the cell's own cycle."""
type LegValues = list[dict[str, float]]
"""The planner's inward settings and its homeward settings, by name."""


class CycleOutcome(TypedDict):
    """A cycle's times, and the reasons why a controller failed in it."""

    times_ms: list[float]
    """The times to insert, to release and to return."""
    failures: list[str]
    """The score's failures, which are none if it passed."""


class CycleTry(CycleOutcome):
    """One cycle that the search for the planner's shortest has tried."""

    episodes: int
    """The number of episodes in the last test that was run."""


class CycleSearch(TypedDict):
    """The outcome of the search for the planner's shortest cycle."""

    steps: int
    """The control steps to insert."""
    return_steps: int
    """The control steps to return."""
    values: LegValues
    """The settings that passed."""
    tries: list[CycleTry]
    """Every cycle that was tried, in order."""


class PpoTrial(TypedDict):
    """One entry of PPO's sweep: its name, its steps, and its loss and error at its least loss."""

    choice: str
    steps: float
    loss: float
    error_mm: float


class MethodRow(CycleOutcome):
    """One method's result. Only the keys that the tables read by name are declared."""

    method: str
    """A key of `METHOD_TITLES`."""
    torque_share: float
    """The largest torque, as a fraction of its limit."""


class FactoryResults(TypedDict):
    """The parts of factory.json that the tables show."""

    rows: list[MethodRow]
    sweep: list[PpoTrial]


def gather(study: Study) -> dict[str, object]:
    """Return the contents of factory.json, after running each job that has no result yet."""
    weights = (runs.find_run("factory") / runs.CONTROLLER).read_bytes()
    ours = factory_ours(study, hashlib.sha256(weights).hexdigest()[:12])
    search = factory_search(study)
    return {
        "format": FACTORY_FORMAT,
        "episodes": study.episodes,
        "versions": package_versions(),
        "rows": [
            ours,
            factory_ppo(study),
            factory_ruckig(study, "own"),
            factory_ruckig(study, "shortest"),
        ],
        "tries": search["tries"],
        "sweep": [factory_trial(study, choice) for choice in SWEEP],
    }


def make_tables(results: FactoryResults) -> dict[str, str]:
    """Return the Markdown tables of factory.json, by their names in the docs."""
    methods: dict[str, Column[MethodRow]] = {
        "Method": lambda row: METHOD_TITLES[row["method"]],
        "Cycle (ms)": _cycle_text,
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
    sweep: dict[str, Column[PpoTrial]] = {
        "Setting": lambda row: f"`{row['choice']}`",
        "Steps": figure("steps"),
        "Loss": figure("loss"),
        "Error (mm)": figure("error_mm"),
    }
    return {
        "factory": table(results["rows"], methods),
        "factory_sweep": table(results["sweep"], sweep),
    }


@stored
def factory_ours(study: Study, digest: str) -> dict[str, object]:
    """Score the shipped preset. Its weights' digest names the result, so that it is never stale."""
    shipped = read_run("factory")
    cell = shipped.cell
    updates = runs.read_metrics(runs.find_run("factory"))[-1]["update"]
    steps = updates * cell.training.batch * cell.cycle_steps
    row = _score(study, "ours", cell, shipped.controller)
    return row | {"steps_trained": steps, "weights": digest}


@stored
def factory_tuned(study: Study, goal: Goal) -> dict[str, LegValues]:
    """Tune the planner for a goal, and return its settings under the key `values`."""
    workcell = make_workcell(load_cell("factory"))
    shortest = goal == "shortest"
    return {"values": tune_cycle(workcell, generations=48 if shortest else 12, shortest=shortest)}


@stored
def factory_search(study: Study) -> CycleSearch:
    """Find the planner's shortest cycle that passes the screening of `fastest` and a confirmation.

    The search starts from a cycle that is too short, and gives one more step to whichever leg
    fails. A tool that is too fast lowers the swings' speed instead.
    """
    values = factory_tuned(study, "shortest")["values"]
    inward, _ = values
    steps = int(inward["duration"] / load_cell("factory").control_step)
    return_steps = FIRST_RETURN_STEPS
    tries: list[CycleTry] = []
    for _attempt in range(MAX_TRIES):
        cell = _factory_with_times(steps, return_steps)
        for episodes, seed in STAGES:
            score = score_controller(cell, _planner(cell, values), episodes=episodes, seed=seed)
            if not score.passed:
                break
        failures = score.failures
        tries.append({"times_ms": _times_ms(cell), "episodes": episodes, "failures": failures})
        if score.passed:
            return {"steps": steps, "return_steps": return_steps, "values": values, "tries": tries}

        late_home = not score.figures.returned.all()
        too_fast = bool(score.figures.tool_speed_exceeded.any())
        # Those two are one failure each, and any other is put down to the way in.
        if len(failures) > int(late_home) + int(too_fast):
            steps += 1
        if late_home:
            return_steps += 1
        if too_fast:
            values = [leg | {"tool_share": leg["tool_share"] * SLOWDOWN} for leg in values]
    raise RuntimeError(f"More time does not mend the tuned planner: {tries[-1]}")


@stored
def factory_ruckig(study: Study, goal: Goal) -> dict[str, object]:
    """Score the planner on the test episodes, in its shortest cycle or in the cell's own."""
    if goal == "shortest":
        search = factory_search(study)
        cell = _factory_with_times(search["steps"], search["return_steps"])
        values = search["values"]
    else:
        cell = load_cell("factory")
        values = factory_tuned(study, goal)["values"]
    return _score(study, "ruckig", cell, _planner(cell, values)) | {"settings": values}


@stored
def factory_trial(study: Study, choice: str) -> PpoTrial:
    """Train PPO briefly, with one entry of the sweep."""
    environment = make_environment("factory", "fused")
    settings = SWEEP[choice]._replace(decay_steps=SWEEP_STEPS)
    _, curve = ppo.train(environment, settings, SWEEP_STEPS, seed=0)
    best = min(curve, key=lambda point: point["loss"])
    return {
        "choice": choice,
        "steps": curve[-1]["steps"],
        "loss": best["loss"],
        "error_mm": best["error_mm"],
    }


@stored
def factory_ppo(study: Study) -> dict[str, object]:
    """Train PPO in full with the sweep's best entry, and score it."""
    environment = make_environment("factory", "fused")
    cell = environment.task.workcell.cell
    trials = [factory_trial(study, choice) for choice in SWEEP]
    # A policy that hovers above the socket has a small loss too, so it comes last.
    best = min(trials, key=lambda trial: (trial["error_mm"] > cell.socket.depth_mm, trial["loss"]))
    settings = SWEEP[best["choice"]]._replace(decay_steps=PPO_STEPS // 2)
    controller, curve = ppo.train(environment, settings, PPO_STEPS, seed=0)
    return _score(study, "ppo", cell, controller) | {
        "choice": best["choice"],
        "steps_trained": curve[-1]["steps"],
        "curve": {key: [point[key] for point in curve] for key in ("steps", "loss", "error_mm")},
    }


def _factory_with_times(steps: int, return_steps: int) -> Cell:
    return_ms = return_steps * load_cell("factory").motion.step_ms
    return variant("factory", motion={"steps": steps}, cycle={"return_ms": return_ms})


def _planner(cell: Cell, values: LegValues) -> CyclePlanner:
    inward, homeward = values
    return CyclePlanner(make_workcell(cell), cycle_settings(inward, homeward))


def _times_ms(cell: Cell) -> list[float]:
    """Return a cell's times to insert, to release and to return, in ms."""
    assert cell.cycle
    return [cell.motion.steps * cell.motion.step_ms, cell.cycle.release_ms, cell.cycle.return_ms]


def _cycle_text(row: CycleOutcome) -> str:
    parts = " + ".join(f"{time:g}" for time in row["times_ms"])
    return f"{sum(row['times_ms']):,.0f} ({parts})"


def _score(study: Study, method: str, cell: Cell, controller: ControllerLike) -> dict[str, object]:
    """Score a controller on the test episodes, as a row of factory.json."""
    score = score_controller(cell, controller, episodes=study.episodes, seed=TEST_SEED)
    metrics = score.figures
    return {
        "method": method,
        "failures": score.failures,
        "times_ms": _times_ms(cell),
        "complete": float(metrics.complete.mean()),
        "seated": float(metrics.seated.mean()),
        "cleared": float(metrics.cleared.mean()),
        "returned": float(metrics.returned.mean()),
        "touched": float(metrics.touched.mean()),
        "error_mm": float(metrics.error_mm.mean()),
        "yaw_deg": float(metrics.yaw_deg.mean()),
        "worst_error_mm": float(metrics.error_mm.max()),
        "jerk": float(metrics.jerk_rad_s3.mean()),
        "tool_speed_mm_s": float(metrics.peak_tool_speed_mm_s.max()),
        "torque_share": float(metrics.torque_share.max()),
    }
