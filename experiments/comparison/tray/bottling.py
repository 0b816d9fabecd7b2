"""Each method's shortest cycle on `bottling`: the jobs, bottling.json and its table."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict, cast

import jax
import mujoco
import numpy as np
from harness.jobs import stored
from harness.markdown import Column, figure, percent, table

from comparison.study import TEST_SEED, TUNING_SEED, Study, package_versions, with_keys
from comparison.tray.follower import PathFollower, Program, make_arm_model
from comparison.tray.margins import CycleTimes, Starts, cycle_times
from comparison.tray.paths import Rival
from comparison.tray.tuning import first_guess, tune, with_fixed_times
from mjx_insert import fastest, load_cell, score_controller
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.lane import lane_of
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.policy import Policy
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.simulation import ControllerLike, simulate
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.network import random_layers
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import unmeasured_controller
from mjx_insert.insertion.training.fastest import CONFIRM

BOTTLING_FORMAT = 1
"""The version of the layout of bottling.json."""
FIRST_GENERATIONS = 240
"""The generations of a rival's first tuning, in which each journey takes its own time."""
LATER_GENERATIONS = 150
"""The generations of each other tuning, which starts from the first."""
CHECKED = 48
"""The number of a pool's hardest episodes, and of its ordinary ones, that a search scores."""
MAX_PADDING = 60
"""The most control steps that a search adds to a transfer before it gives up."""
CONTROL_BOX_LAG_MS = 10.0
"""The servo's lag for a program on the control box. It smooths the steps between the targets."""

_TUNING_STEPS = 105, 50  # to the seat and back. They bound the cycle that tuning simulates.
_PLAN_STEPS = 140, 80  # at which the search for our plan's shortest cycle starts
_PLAN_INCREMENT = 10  # steps, since that plan's errors fall slowly with more time

type Timing = Literal["fixed", "own", "box"]
"""One time for all journeys, each journey's own time, or that with no delay and little lag."""
type Steps = tuple[int, int]
"""The control steps to the seat, and from the release to the next slot."""


class Entry(NamedTuple):
    """What one row of the table compares."""

    method: Rival | Literal["ours", "plan"]
    timing: Timing


ENTRIES = {
    "ours": Entry("ours", "fixed"),
    "plan": Entry("plan", "fixed"),
    "waypoints-fixed": Entry("waypoints", "fixed"),
    "ruckig-fixed": Entry("ruckig", "fixed"),
    "waypoints-own": Entry("waypoints", "own"),
    "ruckig-own": Entry("ruckig", "own"),
    "waypoints-box": Entry("waypoints", "box"),
}
"""The rows of the table, by name."""

_METHOD_TITLES = {
    "ours": "Ours",
    "plan": "Our plan, with no network",
    "waypoints": "Waypoint program",
    "ruckig": "Ruckig",
}
_TIMING_TITLES = {"fixed": "Fixed", "own": "Per journey", "box": "Per journey, no delay"}


class TunedProgram(TypedDict):
    """The outcome of a rival's tuning."""

    placing: dict[str, float]
    fetching: dict[str, float]
    hardest: list[int]
    """The tuning episodes with the least margins, the hardest first."""


class BottlingRow(TypedDict):
    """One method's result. Only the keys that the table reads by name are declared."""

    times_ms: list[float]
    """The mean times to place, to release, to fetch and to grip."""
    failures: list[str]
    """The score's failures, which are none if it passed."""


class BottlingResults(TypedDict):
    """The part of bottling.json that the table shows."""

    rows: dict[str, BottlingRow]
    """The rows that have been run, by their names in `ENTRIES`."""


def gather(
    study: Study, names: tuple[str, ...], kept: BottlingResults, search: Path | None
) -> dict[str, object]:
    """Return the contents of bottling.json, after running each job that has no result yet.

    Args:
        study: The folder of the jobs, and the number of test episodes.
        names: The rows to make, of `ENTRIES`.
        kept: The stored results, from which the other rows are taken.
        search: The folder of a finished `fastest bottling`, or None to run one.

    Raises:
        InputError: If a name is unknown, or the folder holds no controller for `bottling`.
    """
    if unknown := set(names) - ENTRIES.keys():
        raise InputError(
            f"No row is called {', '.join(unknown)}. Choose from {', '.join(ENTRIES)}."
        )
    rows: dict[str, object] = {}
    for name, (method, timing) in ENTRIES.items():
        if name not in names:
            rows |= {name: kept["rows"][name]} if name in kept["rows"] else {}
        elif method == "ours":
            rows[name] = _our_row(study, search)
        elif method == "plan":
            rows[name] = bottling_plan(study)
        else:
            rows[name] = bottling_rival(study, method, timing)
    return {
        "format": BOTTLING_FORMAT,
        "episodes": study.episodes,
        "versions": package_versions(),
        "rows": rows,
    }


def make_tables(results: BottlingResults) -> dict[str, str]:
    """Return the Markdown table of bottling.json, by its name in the docs."""
    rows = results["rows"]

    def cycle_ms(name: str) -> float:
        return sum(rows[name]["times_ms"])

    def cycle_text(name: str) -> str:
        parts = " + ".join(f"{time:.0f}" for time in rows[name]["times_ms"])
        return f"{cycle_ms(name):,.0f} ({parts})" + (", fails" if rows[name]["failures"] else "")

    def our_gain(name: str) -> str:
        if name == "ours" or "ours" not in rows:
            return "-"
        return f"{cycle_ms(name) / cycle_ms('ours') - 1:+.0%}"

    def of_row(column: Column[BottlingRow]) -> Column[str]:
        return lambda name: column(rows[name])

    columns: dict[str, Column[str]] = {
        "Method": lambda name: _METHOD_TITLES[ENTRIES[name].method],
        "Times": lambda name: _TIMING_TITLES[ENTRIES[name].timing],
        "Cycle (ms)": cycle_text,
        "Bottles a minute": lambda name: f"{60_000 / cycle_ms(name):.1f}",
        "Our rate against it": our_gain,
        "Complete": of_row(percent("complete")),
        "Error (mm)": of_row(figure("error_mm")),
        "Jerk (rad/s³)": of_row(figure("jerk")),
        "Torque": of_row(percent("torque_share")),
        "Power (W)": of_row(figure("power_w")),
    }
    return {"bottling": table(rows, columns)}


@stored
def bottling_tuned(study: Study, rival: Rival, timing: Timing) -> TunedProgram:
    """Tune a rival on as many episodes as `fastest` confirms with."""
    workcell = _workcell(timing)
    model = make_arm_model(workcell, rival)
    pool = draw_starts(workcell, _TUNING_STEPS, CONFIRM["episodes"], TUNING_SEED)
    start = first_guess(rival) if timing == "own" else _program(study, rival, "own")
    if timing == "fixed":
        start = with_fixed_times(model, start, pool.episodes)
    generations = FIRST_GENERATIONS if timing == "own" else LATER_GENERATIONS
    (_, placing, fetching), hardest = tune(model, start, pool, generations)
    return {"placing": dict(placing), "fetching": dict(fetching), "hardest": hardest}


@stored
def bottling_rival(study: Study, rival: Rival, timing: Timing) -> BottlingRow:
    """Find how a tuned rival's times must be rounded up in C MuJoCo, and then score it."""
    workcell = _workcell(timing)
    model = make_arm_model(workcell, rival)
    program = _program(study, rival, timing)
    follower = functools.partial(PathFollower, model, program)
    scorer = Scorer(workcell, follower)
    pool = draw_starts(workcell, _TUNING_STEPS, CONFIRM["episodes"], TUNING_SEED)
    needed = _in_steps(workcell, cycle_times(model, program, pool.episodes))
    padding = least_padding(scorer, pool, needed, bottling_tuned(study, rival, timing)["hardest"])
    mean_steps = _whole_steps(needed.mean(0) + padding)
    if program.is_fixed:
        timed = with_steps(workcell, mean_steps)
        score = _test(study, timed, follower(timed))
        steps = np.array([mean_steps])
    else:
        # The belt's stops are drawn within the mean cycle, as they are within a fixed one.
        typical = with_steps(workcell, mean_steps)
        starts = draw_starts(typical, _TUNING_STEPS, study.episodes, TEST_SEED)
        steps = np.floor(
            _in_steps(workcell, cycle_times(model, program, starts.episodes)) + padding
        )
        scored = (
            scorer.run(_whole_steps(each), starts.pick(row)) for row, each in enumerate(steps)
        )
        figures = stack_metrics([episode_metrics(*each) for each in scored])
        score = Score(typical, TEST_SEED, starts.episodes, figures)
    settings = {"placing": program.placing, "fetching": program.fetching}
    return _row(score, steps, padding_steps=padding.tolist(), settings=settings)


@stored
def bottling_plan(study: Study) -> BottlingRow:
    """Find the shortest cycle of our controller with untrained networks, and score it.

    It has no settings to tune, so its hard episodes are those of Ruckig's fixed cycle.
    """
    workcell = _workcell("fixed")
    longest = _whole_steps(np.add(_PLAN_STEPS, MAX_PADDING))
    pool = draw_starts(workcell, longest, CONFIRM["episodes"], TUNING_SEED)
    scorer = Scorer(workcell, _plan_alone)
    needed = np.tile(_PLAN_STEPS, (CONFIRM["episodes"], 1))
    hardest = bottling_tuned(study, "ruckig", "fixed")["hardest"]
    padding = least_padding(scorer, pool, needed, hardest, _PLAN_INCREMENT)
    steps = _whole_steps(_PLAN_STEPS + padding)
    timed = with_steps(workcell, steps)
    return _row(
        _test(study, timed, _plan_alone(timed)), np.array([steps]), padding_steps=padding.tolist()
    )


def _our_row(study: Study, search: Path | None) -> BottlingRow:
    """Score the controller that `fastest bottling` has found."""
    if search is None:
        search = study.out / "fastest_bottling"
        fastest("bottling", search, resume=True, engine="auto")
    run = read_run(search)
    workcell = make_workcell(run.cell)
    steps = workcell.steps, workcell.returned_steps - workcell.held_steps
    # A search changes the times, and how the controller trains.
    ignored = {"training", "loss"}
    expected = with_steps(_workcell("fixed"), steps).cell
    if run.cell.model_dump(exclude=ignored) != expected.model_dump(exclude=ignored):
        raise InputError(f"{search} is for another cell. Give the folder of `fastest bottling`.")
    return _row(_test(study, workcell, run.controller), np.array([steps]))


# Scoring at times that differ from the cell's


def with_steps(workcell: Workcell, steps: Steps) -> Workcell:
    """Return a cell with other times to the seat and to the next slot."""
    placing, fetching = steps
    cell = workcell.cell
    return make_workcell(
        with_keys(
            cell, motion={"steps": placing}, cycle={"return_ms": fetching * cell.motion.step_ms}
        )
    )


def draw_starts(workcell: Workcell, longest: Steps, count: int, seed: int) -> Starts:
    """Return a cell's episodes, with disturbances that last for any cycle up to `longest`."""
    long = with_steps(workcell, longest)
    disturbances = [sample_disturbances(long, seed, index) for index in range(count)]
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *disturbances)
    return Starts(sample_episodes(workcell, count, seed), stacked)


class Scorer:
    """A runner of single episodes in C MuJoCo, each in a cell with the times that it is given.

    Args:
        workcell: The cell.
        make_controller: A function from the cell with an episode's times to its controller.
    """

    def __init__(
        self, workcell: Workcell, make_controller: Callable[[Workcell], ControllerLike]
    ) -> None:
        self._with_steps = functools.cache(functools.partial(with_steps, workcell))
        self._controller = functools.lru_cache(maxsize=1)(make_controller)
        self._models: dict[tuple[int, int], mujoco.MjModel] = {}

    def run(self, steps: Steps, start: Starts) -> tuple[Workcell, Rollout]:
        """Simulate one episode, and return the arguments of `episode_metrics`."""
        workcell = self._with_steps(steps)
        # The times change the scene only by the length of the belt, and so its number of sockets.
        counts = lane_of(workcell).counts
        if counts not in self._models:
            self._models[counts] = scoring_model(workcell)
        episode, disturbances = start
        assert disturbances.neighbours is not None
        disturbances = disturbances._replace(neighbours=disturbances.neighbours[: sum(counts)])
        controller = self._controller(workcell)
        return workcell, simulate(workcell, self._models[counts], controller, episode, disturbances)


def least_padding(
    scorer: Scorer, pool: Starts, needed: np.ndarray, hardest: list[int], increment: float = 0.5
) -> np.ndarray:
    """Return the control steps to add to each transfer, before rounding down, for a pool to pass.

    The search stops each try at its first failure, and gives more time to the transfer that failed.
    The episode that failed is the first of the next try. If the search gives up, both transfers
    get `MAX_PADDING`.

    Args:
        scorer: The runner of the controller's episodes.
        pool: The tuning episodes.
        needed: The steps that each episode's two transfers take without padding.
        hardest: The rows of the pool to score, beside its first, which give the mean error.
        increment: The steps that each failure adds.
    """
    padding = np.zeros(2)
    order = list(dict.fromkeys([*hardest[:CHECKED], *range(CHECKED)]))

    @functools.cache
    def outcome(row: int, steps: Steps) -> tuple[float, int | None]:
        workcell, rollout = scorer.run(steps, pool.pick(row))
        metrics = episode_metrics(workcell, rollout)
        error = metrics.error_mm / (1000 * workcell.tolerances.error)
        return error, None if metrics.complete else _failed_transfer(workcell, rollout, metrics)

    def failures() -> Iterator[int]:
        errors = {}
        for row in order:
            errors[row], transfer = outcome(row, _whole_steps(needed[row] + padding))
            if transfer is not None:
                order.remove(row)
                order.insert(0, row)
                yield transfer
        if np.mean([errors[row] for row in range(CHECKED)]) > 1:
            yield 0

    while (transfer := next(failures(), None)) is not None:
        padding[transfer] += increment
        if padding.max() >= MAX_PADDING:
            return np.full(2, MAX_PADDING)
    return padding


def _failed_transfer(workcell: Workcell, rollout: Rollout, metrics: EpisodeMetrics) -> int:
    """Return 0 if an incomplete cycle failed on its way to the seat, and otherwise 1."""
    too_fast = (abs(rollout.qvel) > workcell.arm.speed_limit).any(1)
    too_fast |= rollout.tool_speed > (workcell.tool_speed_limit or np.inf)
    faults = np.any([too_fast, *rollout.touches.values()], axis=0)
    is_early = faults[: rollout.released].any() or metrics.entered_lane or not metrics.seated
    return int(not is_early)


def _in_steps(workcell: Workcell, times: CycleTimes[np.ndarray]) -> np.ndarray:
    return np.column_stack(times) / workcell.control_step


def _whole_steps(steps: np.ndarray) -> Steps:
    placing, fetching = np.floor(steps + 1e-9)
    return int(placing), int(fetching)


# The cells, the controllers and the rows


@functools.cache
def _workcell(timing: Timing) -> Workcell:
    cell = load_cell("bottling")
    if timing == "box":
        lag_ms = CONTROL_BOX_LAG_MS, CONTROL_BOX_LAG_MS
        cell = with_keys(cell, servo={"lag_ms": lag_ms}, imperfections={"delay_ms": (0.0, 0.0)})
    return make_workcell(cell)


def _program(study: Study, rival: Rival, timing: Timing) -> Program:
    tuned = bottling_tuned(study, rival, timing)
    return Program(rival, tuned["placing"], tuned["fetching"])


def _plan_alone(workcell: Workcell) -> Controller:
    """Return our controller before any training, whose networks add nothing to its plan."""
    config = make_config(workcell)
    layers = random_layers(workcell, config, 0), random_layers(workcell, config, 1)
    return unmeasured_controller(workcell, Policy(config, *layers))


def _test(study: Study, workcell: Workcell, controller: ControllerLike) -> Score:
    return score_controller(workcell.cell, controller, episodes=study.episodes, seed=TEST_SEED)


def _row(score: Score, steps: np.ndarray, **details: object) -> BottlingRow:
    """Return a score as a row of bottling.json, given the steps of its episodes' transfers."""
    cell = score.workcell.cell
    assert cell.cycle
    assert cell.pick
    metrics = score.figures
    placing_ms, fetching_ms = cell.motion.step_ms * steps.mean(0)
    row = {
        "times_ms": [placing_ms, cell.cycle.release_ms, fetching_ms, cell.pick.grip_ms],
        "failures": score.failures,
        "complete": float(metrics.complete.mean()),
        "error_mm": float(metrics.error_mm.mean()),
        "worst_error_mm": float(metrics.error_mm.max()),
        "jerk": float(metrics.jerk_rad_s3.mean()),
        "tool_speed_mm_s": float(metrics.peak_tool_speed_mm_s.max()),
        "torque_share": round(float(metrics.torque_share.max()), 2),
        "power_w": float(metrics.peak_power_w.max()),
    }
    return cast(BottlingRow, row | details)
