"""Many episodes, their statistics, and the verdict against a cell's tolerances."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from mjx_insert import runs
from mjx_insert.cell.arm import load_arm
from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.imperfections import sample_flaws
from mjx_insert.cell.reading import read_cell
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.schema import Cell
from mjx_insert.errors import InputError
from mjx_insert.evaluation.figures import Figures, measure
from mjx_insert.evaluation.simulator import AnyController, simulate
from mjx_insert.runtime import read_controller

EVALUATION_FORMAT = 1
MAX_EPISODES = 100_000
THREADS = min(os.cpu_count() or 1, 4)  # the controller holds the GIL, so more do not help

_FAULTS = {
    "range_exceeded": "a joint left its range",
    "speed_exceeded": "a joint exceeded its speed limit",
    "struck_belt": "the arm or the bottle struck the belt",
    "struck_self": "the arm struck itself",
    "struck_obstacle": "the arm or the bottle struck an obstacle",
}


@dataclass(frozen=True, eq=False)
class Score:
    """How a controller did on a set of episodes."""

    cell: Cell
    seed: int
    episodes: Episode
    figures: Figures

    @property
    def failures(self) -> list[str]:
        """Each of the cell's tolerances that was missed, in words."""
        figures, limits, total = self.figures, self.cell.tolerances, len(self.episodes.qpos)
        missed = [
            f"{fault} in {count} of {total} episodes"
            for name, fault in _FAULTS.items()
            if (count := getattr(figures, name).sum())
        ]
        if not (error := figures.error_mm.mean()) <= limits.error_mm:
            missed.append(f"the mean error is {error:.3g} mm, above {limits.error_mm:g} mm")
        if figures.seated.mean() < limits.seated:
            missed.append(
                f"{figures.seated.sum()} of {total} bottles were seated, "
                f"below {100 * limits.seated:g}%"
            )
        if figures.touched.any() and not limits.touch:
            missed.append(f"there was contact in {figures.touched.sum()} of {total} episodes")
        force = np.quantile(figures.peak_force_n, 0.95, method="inverted_cdf")
        if limits.force_n is not None and force > limits.force_n:
            missed.append(
                f"the 95th percentile of peak force is {force:.0f} N, above {limits.force_n:g} N"
            )
        return missed

    @property
    def passed(self) -> bool:
        """Whether the controller meets every tolerance of the cell."""
        return not self.failures

    def summary(self) -> dict[str, Any]:
        """The document that `evaluate --json` prints."""
        columns = self.figures._asdict() | {"failed": self.figures.failed}
        return {
            "format": EVALUATION_FORMAT,
            "episodes": len(self.episodes.qpos),
            "seed": self.seed,
            "passed": self.passed,
            "failures": self.failures,
            **{
                name: _rate(values) if values.dtype == bool else _spread(values)
                for name, values in columns.items()
            },
        }


def evaluate(run: str | os.PathLike[str], *, episodes: int = 1000, seed: int = 0) -> Score:
    """Scores a run folder or a preset in C MuJoCo, on episodes that training never drew."""
    folder = runs.find_run(run)
    cell, controller = read_cell(folder / runs.CELL), read_controller(folder / runs.CONTROLLER)
    return score_controller(cell, controller, episodes=episodes, seed=seed, threads=THREADS)


def score_controller(
    cell: Cell, controller: AnyController, *, episodes: int = 1000, seed: int = 0, threads: int = 1
) -> Score:
    """Scores any controller on a cell. With more than one thread, each gets a deep copy of it."""
    if not isinstance(cell, Cell):
        raise InputError(f"score_controller needs a Cell. Pass load_cell({cell!r}).")
    _check_episodes(episodes, seed)
    arm, model = load_arm(cell), scoring_model(cell)
    batch = sample_episodes(cell, episodes, seed)

    def run(indices: np.ndarray) -> list[Figures]:
        own = controller if threads == 1 else copy.deepcopy(controller)
        return [
            measure(
                cell, arm, simulate(cell, model, own, batch.pick(i), sample_flaws(cell, seed, i))
            )
            for i in indices
        ]

    with ThreadPoolExecutor(threads) as pool:
        shares = pool.map(run, np.array_split(np.arange(episodes), -(-episodes // 10)))
        rows = [row for share in shares for row in share]
    return Score(cell, seed, batch, Figures(*map(np.array, zip(*rows, strict=True))))


def _check_episodes(episodes: int, seed: int) -> None:
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}, but it is {episodes}.")
    if seed < 0:
        raise InputError(f"seed must be 0 or more, but it is {seed}.")


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% confidence interval of a rate. It stays honest at 0% and at 100%."""
    z = NormalDist().inv_cdf(0.975)
    middle = count + z**2 / 2
    radius = z * (count * (total - count) / total + z**2 / 4) ** 0.5
    low, high = (middle - radius) / (total + z**2), (middle + radius) / (total + z**2)
    return low if count else 0.0, high if count < total else 1.0


def _spread(values: np.ndarray) -> dict[str, float]:
    return {"mean": float(values.mean()), "std": float(values.std()), "worst": float(values.max())}


def _rate(flags: np.ndarray) -> dict[str, Any]:
    count = int(flags.sum())
    interval = list(wilson_interval(count, len(flags)))
    return {"count": count, "rate": count / len(flags), "interval_95": interval}
