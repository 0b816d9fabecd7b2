"""A controller's score: many episodes, their statistics, and the tolerances that it fails."""

import functools
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.advice import advise
from mjx_insert.insertion.evaluation.batches import Start, run_episodes
from mjx_insert.insertion.evaluation.metrics import (
    BatchMetrics,
    episode_metrics,
    has_default_limits,
    stack_metrics,
)
from mjx_insert.insertion.evaluation.simulation import ControllerLike
from mjx_insert.insertion.evaluation.throughput import cell_rate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.robot.description import DEFAULT_MOMENTUM_LIMIT, DEFAULT_POWER_LIMIT
from mjx_insert.storage.formats import Evaluation, Rate, Statistics

VERDICT_EPISODES = 1000
"""The fewest episodes on which a pass counts as a verdict."""
MAX_EPISODES = 100_000
"""The most episodes in one score."""
THREADS = min(os.cpu_count() or 1, 4)
"""The number of threads that score. More gain little, since a quarter of the time holds the GIL."""

# No episode may have any of these flags.
_FAULTS = {
    "range_exceeded": "a joint left its range",
    "speed_exceeded": "a joint exceeded its speed limit",
    "tool_speed_exceeded": "the tool exceeded its speed limit",
    "struck_belt": "the arm or the bottle struck the belt",
    "struck_self": "the arm struck itself",
    "struck_obstacle": "the arm or the bottle struck an obstacle",
    "struck_neighbour": "the arm or the bottle struck a neighbouring socket or bottle",
    "entered_lane": "the tool passed where a neighbouring socket or bottle can stand",
    "struck_tray": "the tool or the bottle struck the tray or a bottle in it",
}
# Each of these must be true in at least the fraction `tolerances.seated` of the episodes.
_CYCLE_STAGES = {
    "cleared": "the gripper did not rise clear of the bottle",
    "returned": "the arm did not come to rest at home",
}
_TRAY_STAGES = {
    "cleared": "the empty gripper did not keep clear of the bottles",
    "gripped": "the tool was not on the next bottle while the gripper closed",
    "returned": "the arm did not come to rest at the next slot",
}
# The fields of `EpisodeMetrics` that an `Evaluation` has for every cell, and for some kinds.
_METRICS = (
    "error_mm", "tilt_deg", "slip_mm_s", "peak_force_n", "peak_joint_speed_deg_s", "peak_torque_nm",
    "jerk_rad_s3", "seated", "touched", "range_exceeded", "speed_exceeded", "struck_belt",
    "struck_self", "struck_obstacle", "failed", "peak_tool_speed_mm_s", "joint_speed_share",
    "torque_share", "tool_speed_exceeded", "peak_power_w", "peak_momentum_kg_m_s",
)  # fmt: skip
_BELT_METRICS = ("struck_neighbour", "entered_lane")
_CYCLE_METRICS = (
    "ride_error_mm", "retreat_stray_mm", "inserted", "cleared", "returned", "complete",
)  # fmt: skip
_HOME_METRICS = ("home_error_deg", "home_speed_deg_s")
_TRAY_METRICS = (
    "grip_error_mm", "grip_yaw_deg", "end_speed_deg_s", "gripped", "struck_tray", "scraped_pocket",
    "struck_neighbour",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Score:
    """How a controller did on a set of episodes."""

    workcell: Workcell
    """The cell that was scored, in SI units."""
    seed: int
    """The seed of the episodes."""
    episodes: Episode[np.ndarray]
    """The start of each episode."""
    figures: BatchMetrics
    """An array for each metric, with one entry for each episode."""

    @property
    def failures(self) -> list[str]:
        """A description of each of the cell's tolerances that failed. Empty if the score passed."""
        return list(_failures(self.workcell, self.figures))

    @property
    def passed(self) -> bool:
        """Whether the controller meets every tolerance of the cell."""
        return not self.failures

    @functools.cached_property
    def advice(self) -> list[str]:
        """Sentences on which episodes fail, which limit binds and what to change, if any fail."""
        return [] if self.passed else advise(self.workcell, self.seed, self.figures)

    def summary(self, advice: bool = True) -> dict[str, Any]:
        """Return the score as a JSON document. Any `advice` on a failure takes a few seconds."""
        return self.evaluation(advice).model_dump()

    def evaluation(self, advice: bool = True) -> Evaluation:
        """Return the `summary` as the model in which a verdict is stored."""
        workcell = self.workcell
        failures = self.failures
        values: dict[str, object] = {
            "episodes": len(self.episodes.qpos),
            "seed": int(self.seed),
            "passed": not failures,
            "failures": failures,
            "advice": self.advice if advice and failures else None,
        }
        names = list(_METRICS)
        if workcell.socket.yaw:
            names.append("yaw_deg")
        if workcell.belt.pitch:
            names += _BELT_METRICS
        if workcell.cycle:
            names += _CYCLE_METRICS
            names += _TRAY_METRICS if workcell.tray else _HOME_METRICS
            values["cycle_s"] = round(workcell.cycle_time, 9)
            values["bottles_per_minute"] = cell_rate(workcell)
        if (profile := self.episodes.speed_profile) and profile.stop:
            values["belt_stops"] = _rate(profile.stop.change < 0)
            values["belt_restarts"] = _rate(profile.stop.change > 0)
        for name in names:
            column = getattr(self.figures, name)
            values[name] = _rate(column) if column.dtype == bool else _statistics(column)
        return Evaluation.model_validate(values | _margins(workcell, self.figures))


def score_controller(
    cell: Cell, controller: ControllerLike, *, episodes: int = 1000, seed: int = 0, threads: int = 1
) -> Score:
    """Score any controller on a cell in C MuJoCo, and store nothing.

    Args:
        cell: The cell, as `load_cell` returns it.
        controller: Any object that has `reset` and is callable as a `Controller` is.
        episodes: The number of episodes.
        seed: The seed of those episodes.
        threads: The number of threads. With more than one, each gets a deep copy of the controller.

    Raises:
        InputError: If an argument is bad, or the controller returns anything but a command.
    """
    if not isinstance(cell, Cell):
        raise InputError(f"score_controller needs a Cell. Pass load_cell({cell!r}).")
    workcell = make_workcell(cell)
    return score_workcell(workcell, controller, episodes=episodes, seed=seed, threads=threads)


def score_workcell(
    workcell: Workcell,
    controller: ControllerLike,
    *,
    episodes: int = VERDICT_EPISODES,
    seed: int = 0,
    threads: int = THREADS,
) -> Score:
    """Score a controller as `score_controller` does, on a cell that is already in SI units."""
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}, but it is {episodes}.")
    if seed < 0:
        raise InputError(f"seed must be 0 or more, but it is {seed}.")
    sampler = functools.partial(_random_starts, episodes, seed)
    rows = run_episodes(workcell, controller, sampler, episodes, threads, episode_metrics)
    return Score(workcell, seed, sample_episodes(workcell, episodes, seed), stack_metrics(rows))


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Return the 95% confidence interval of a rate, which is valid at 0% and at 100% too."""
    z = NormalDist().inv_cdf(0.975)
    middle = count + z**2 / 2
    radius = z * (count * (total - count) / total + z**2 / 4) ** 0.5
    low = (middle - radius) / (total + z**2) if count else 0.0
    high = (middle + radius) / (total + z**2) if count < total else 1.0
    return low, high


def _random_starts(count: int, seed: int, workcell: Workcell) -> Callable[[int], Start]:
    batch = sample_episodes(workcell, count, seed)
    return lambda index: (batch.pick(index), sample_disturbances(workcell, seed, index))


def _failures(workcell: Workcell, metrics: BatchMetrics) -> Iterator[str]:
    """Yield a description of each tolerance that fails. A mean that is NaN fails too."""
    limits = workcell.tolerances
    total = len(metrics.error_mm)
    for name, fault in _FAULTS.items():
        if count := getattr(metrics, name).sum():
            yield f"{fault} in {count} of {total} episodes"
    error_mm = metrics.error_mm.mean()
    if not error_mm <= 1000 * limits.error:
        yield f"the mean error is {error_mm:.3g} mm, above {1000 * limits.error:g} mm"
    if metrics.seated.mean() < limits.seated:
        seated = f"{metrics.seated.sum()} of {total} bottles were seated"
        yield f"{seated}, below {100 * limits.seated:g}%"
    yaw_deg = metrics.yaw_deg.mean()
    if not yaw_deg <= math.degrees(limits.yaw):
        yield f"the mean yaw error is {yaw_deg:.3g} degrees, above {math.degrees(limits.yaw):g}"
    for name, fault in (_TRAY_STAGES if workcell.tray else _CYCLE_STAGES).items():
        done = getattr(metrics, name)
        if done.mean() < limits.seated:
            yield f"{fault} in {(~done).sum()} of {total} episodes"
    if metrics.touched.any() and not limits.touch:
        yield f"there was contact in {metrics.touched.sum()} of {total} episodes"
    force = np.quantile(metrics.peak_force_n, 0.95, method="inverted_cdf")
    if limits.force is not None and force > limits.force:
        yield f"the 95th percentile of peak force is {force:.0f} N, above {limits.force:g} N"


def _margins(workcell: Workcell, metrics: BatchMetrics) -> dict[str, float]:
    """Return the worst episode's margins to the lane, the tray's bottles and UR's limits."""
    margins = {}
    if workcell.belt.pitch:
        margins["neighbour_margin_mm"] = metrics.neighbour_gap_mm.min()
    if np.isfinite(metrics.tray_gap_mm).all():
        margins["tray_margin_mm"] = metrics.tray_gap_mm.min()
    if has_default_limits(workcell.robot):
        momentum = metrics.peak_momentum_kg_m_s.max()
        margins["power_margin_w"] = DEFAULT_POWER_LIMIT - metrics.peak_power_w.max()
        margins["momentum_margin_kg_m_s"] = DEFAULT_MOMENTUM_LIMIT - momentum
    return {key: float(value) for key, value in margins.items()}


def _statistics(values: np.ndarray) -> Statistics:
    return Statistics(mean=float(values.mean()), std=float(values.std()), worst=float(values.max()))


def _rate(flags: np.ndarray) -> Rate:
    count = int(flags.sum())
    interval = list(wilson_interval(count, len(flags)))
    return Rate(count=count, rate=count / len(flags), interval_95=interval)
