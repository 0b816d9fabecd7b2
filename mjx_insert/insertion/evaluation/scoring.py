"""Many episodes, their statistics, and the verdict against a cell's tolerances."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.snapshot import read_run_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.loading import read_controller
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.advice import advise
from mjx_insert.insertion.evaluation.batches import Start, run_episodes
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics, episode_metrics, stack_metrics
from mjx_insert.insertion.evaluation.pace import cell_rate
from mjx_insert.insertion.evaluation.power import has_default_limits
from mjx_insert.insertion.evaluation.simulator import AnyController
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT
from mjx_insert.storage import runs
from mjx_insert.storage.formats import Evaluation, Rate, Statistics

VERDICT_EPISODES, MAX_EPISODES = 1000, 100_000
THREADS = min(os.cpu_count() or 1, 4)  # about a quarter of an episode's time holds the GIL

_FAULTS = {
    "range_exceeded": "a joint left its range",
    "speed_exceeded": "a joint exceeded its speed limit",
    "tool_speed_exceeded": "the tool exceeded its speed limit",
    "struck_belt": "the arm or the bottle struck the belt",
    "struck_self": "the arm struck itself",
    "struck_obstacle": "the arm or the bottle struck an obstacle",
    "struck_neighbour": "the arm or the bottle struck a neighbouring socket or bottle",
    "entered_lane": "the tool passed where a neighbouring socket or bottle can stand",
}
_UNFINISHED = {
    "cleared": "the gripper did not rise clear of the bottle",
    "returned": "the arm did not come to rest at home",
}
# The fields of `Figures` that an `Evaluation` has for every cell, on a belt, and for a cycle.
_METRICS = (
    "error_mm", "tilt_deg", "slip_mm_s", "peak_force_n", "peak_joint_speed_deg_s", "peak_torque_nm",
    "jerk_rad_s3", "seated", "touched", "range_exceeded", "speed_exceeded", "struck_belt",
    "struck_self", "struck_obstacle", "failed", "peak_tool_speed_mm_s", "joint_speed_share",
    "torque_share", "tool_speed_exceeded", "peak_power_w", "peak_momentum_kg_m_s",
)  # fmt: skip
_BELT_METRICS = ("struck_neighbour", "entered_lane")
_CYCLE_METRICS = (
    "ride_error_mm", "retreat_stray_mm", "home_error_deg", "home_speed_deg_s", "inserted",
    "cleared", "returned", "complete",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Score:
    """How a controller did on a set of episodes."""

    workcell: Workcell
    seed: int
    episodes: Episode
    figures: EpisodeMetrics

    @property
    def cell(self) -> Cell:
        """The cell that was scored, in the units of its file."""
        return self.workcell.cell

    @property
    def failures(self) -> list[str]:
        """Each of the cell's tolerances that was missed, in words."""
        figures, limits, total = self.figures, self.workcell.tolerances, len(self.episodes.qpos)
        missed = [
            f"{fault} in {count} of {total} episodes"
            for name, fault in _FAULTS.items()
            if (count := getattr(figures, name).sum())
        ]
        if not (error := figures.error_mm.mean()) <= 1000 * limits.error:
            missed.append(f"the mean error is {error:.3g} mm, above {1000 * limits.error:g} mm")
        if figures.seated.mean() < limits.seated:
            seated = f"{figures.seated.sum()} of {total} bottles were seated"
            missed.append(f"{seated}, below {100 * limits.seated:g}%")
        if not (yaw := figures.yaw_deg.mean()) <= np.degrees(limits.yaw):
            missed.append(
                f"the mean yaw error is {yaw:.3g} degrees, above {np.degrees(limits.yaw):g}"
            )
        missed += [
            f"{fault} in {(~done).sum()} of {total} episodes"
            for name, fault in _UNFINISHED.items()
            if (done := getattr(figures, name)).mean() < limits.seated
        ]
        if figures.touched.any() and not limits.touch:
            missed.append(f"there was contact in {figures.touched.sum()} of {total} episodes")
        force = np.quantile(figures.peak_force_n, 0.95, method="inverted_cdf")
        if limits.force is not None and force > limits.force:
            peak = f"the 95th percentile of peak force is {force:.0f} N"
            missed.append(f"{peak}, above {limits.force:g} N")
        return missed

    @property
    def passed(self) -> bool:
        """Whether the controller meets every tolerance of the cell."""
        return not self.failures

    @functools.cached_property
    def advice(self) -> list[str]:
        """Which episodes fail, which limit binds and which key to change. Empty on a pass."""
        return [] if self.passed else advise(self.workcell, self.seed, self.figures)

    def summary(self, advice: bool = True) -> dict[str, Any]:
        """The document that `evaluate --json` prints. The `advice` takes a few seconds."""
        return self.evaluation(advice).model_dump()

    def evaluation(self, advice: bool = True) -> Evaluation:
        """Return the `summary` as the model in which a verdict is stored."""
        workcell = self.workcell
        values: dict[str, object] = {
            "episodes": len(self.episodes.qpos),
            "seed": int(self.seed),
            "passed": self.passed,
            "failures": self.failures,
            "advice": self.advice if advice and self.failures else None,
        }
        names = list(_METRICS)
        if self.episodes.target_yaw is not None:
            names.append("yaw_deg")
        if workcell.belt.pitch:
            names += _BELT_METRICS
        if workcell.cycle:
            names += _CYCLE_METRICS
            values["cycle_s"] = round(workcell.cycle_time, 9)
            values["bottles_per_minute"] = cell_rate(workcell)
        for name in names:
            column = getattr(self.figures, name)
            values[name] = _rate(column) if column.dtype == bool else _statistics(column)
        return Evaluation.model_validate(values | _margins(workcell, self.figures))


def load_run(run: str | os.PathLike[str]) -> tuple[Cell, Controller]:
    """The cell and the controller of a finished run or a preset."""
    folder = runs.find_run(run)
    return read_run_cell(folder), read_controller(folder / runs.CONTROLLER)


def evaluate(run: str | os.PathLike[str], *, episodes: int = 1000, seed: int = 0) -> Score:
    """Score a run folder or a preset in C MuJoCo, on episodes that training never drew.

    The score updates the run's verdict. A pass counts from 1,000 episodes, and so does a missed
    mean or rate. An episode that breaks a rule for all episodes counts at any size. No pass
    replaces a failure.
    """
    from mjx_insert.insertion.evaluation import verdicts  # which is built on this module

    return verdicts.evaluate_run(verdicts.read_run(run), episodes, seed)


def score_controller(
    cell: Cell, controller: AnyController, *, episodes: int = 1000, seed: int = 0, threads: int = 1
) -> Score:
    """Scores any controller on a cell. With more than one thread, each gets a deep copy of it."""
    if not isinstance(cell, Cell):
        raise InputError(f"score_controller needs a Cell. Pass load_cell({cell!r}).")
    workcell = make_workcell(cell)
    return score_workcell(workcell, controller, episodes=episodes, seed=seed, threads=threads)


def score_workcell(
    workcell: Workcell,
    controller: AnyController,
    *,
    episodes: int = VERDICT_EPISODES,
    seed: int = 0,
    threads: int = THREADS,
) -> Score:
    """Score a controller as `score_controller` does, on a cell that is already in SI units."""
    _check_episodes(episodes, seed)
    starts = functools.partial(_starts, episodes, seed)
    rows = run_episodes(workcell, controller, starts, episodes, threads, episode_metrics)
    return Score(workcell, seed, sample_episodes(workcell, episodes, seed), stack_metrics(rows))


def _starts(count: int, seed: int, workcell: Workcell) -> Callable[[int], Start]:
    batch = sample_episodes(workcell, count, seed)
    return lambda index: (batch.pick(index), sample_disturbances(workcell, seed, index))


def _check_episodes(episodes: int, seed: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}, but it is {episodes}.")
    if seed < 0:
        raise InputError(f"seed must be 0 or more, but it is {seed}.")


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% confidence interval of a rate. It is valid at 0% and at 100% too."""
    z = NormalDist().inv_cdf(0.975)
    middle = count + z**2 / 2
    radius = z * (count * (total - count) / total + z**2 / 4) ** 0.5
    low, high = (middle - radius) / (total + z**2), (middle + radius) / (total + z**2)
    return low if count else 0.0, high if count < total else 1.0


def _margins(workcell: Workcell, figures: EpisodeMetrics) -> dict[str, float]:
    """Return what the worst episode leaves to the neighbours' lane and to UR's default limits."""
    margins = {}
    if workcell.belt.pitch:
        margins["neighbour_margin_mm"] = figures.neighbour_gap_mm.min()
    if has_default_limits(workcell.robot):
        momentum = figures.peak_momentum_kg_m_s.max()
        margins["power_margin_w"] = DEFAULT_POWER_LIMIT - figures.peak_power_w.max()
        margins["momentum_margin_kg_m_s"] = DEFAULT_MOMENTUM_LIMIT - momentum
    return {key: float(value) for key, value in margins.items()}


def _statistics(values: np.ndarray) -> Statistics:
    return Statistics(mean=float(values.mean()), std=float(values.std()), worst=float(values.max()))


def _rate(flags: np.ndarray) -> Rate:
    count = int(flags.sum())
    interval = list(wilson_interval(count, len(flags)))
    return Rate(count=count, rate=count / len(flags), interval_95=interval)
