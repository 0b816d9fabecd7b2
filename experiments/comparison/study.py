"""The protocol that every method follows: the study's size, its seeds and its measurements."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from time import perf_counter
from typing import NotRequired, TypedDict

import numpy as np
from harness.jobs import Store
from numpy.typing import ArrayLike

from mjx_insert import Cell, load_cell, score_controller
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.insertion.evaluation.simulation import ControllerLike

TUNING_SEED = 100
"""The seed of the episodes on which every choice among a baseline's settings is made."""
TEST_SEED = 2
"""The seed of the reported episodes, which neither that tuning nor our choice of defaults saw."""
CURVE_POINTS = 40
"""The largest number of points that a stored learning curve keeps."""
METHOD_TITLES = {
    "ours": "Ours",
    "published": "Published recipe",
    "ppo": "PPO",
    "ruckig": "Ruckig pipeline",
    "open_loop": "Recorded path",
    "imitation": "Imitation",
}
"""Each method's title in tables and plots, by its name in the stored results."""
_EFFORT_KEYS = (
    "steps_trained",
    "seconds_trained",
    "steps_to_1mm",
    "seconds_to_1mm",
    "steps_to_0.1mm",
    "seconds_to_0.1mm",
)

type CurvePoint = dict[str, float]
"""One point of a learning curve: `steps`, `seconds`, `error_mm` and, for most methods, `loss`."""


class SweepTrial(TypedDict):
    """The outcome of one entry of a hyperparameter sweep."""

    choice: str
    """The entry's name."""
    error_mm: float
    """The mean placement error on the tuning episodes."""
    steps_trained: float
    """The simulation steps that training took."""
    steps_to_1mm: float | None
    """The simulation steps until the error was 1 mm, or None if it never was."""


class ShortestCycle(TypedDict):
    """The outcome of a search for the shortest horizon that passes."""

    cycle_s: float | None
    """The horizon in seconds, or None if none passed."""
    at_cycle: NotRequired[dict[str, float]]
    """The `final_metrics` at that horizon."""


@dataclass(frozen=True)
class Study(Store):
    """The size of a comparison, and its folder. The defaults are the published comparison."""

    cells: tuple[str, ...] = ("static", "conveyor", "line")
    """The names of the presets to compare on."""
    seeds: tuple[int, ...] = (0, 1, 2)
    """The training seeds of each method that learns."""
    episodes: int = 1000
    """The number of test episodes."""
    quick: bool = False
    """Whether to skip the sweeps and the searches for a cycle time, and to cut every budget."""

    def budget(self, full: int, quick: int) -> int:
        """Return `quick` in a quick study, and otherwise `full`."""
        return quick if self.quick else full


class TimedController:
    """A wrapper that records the wall time of each call of a controller."""

    def __init__(self, controller: ControllerLike) -> None:
        self.controller = controller
        self.seconds: list[float] = []

    def reset(self) -> None:
        """Begin a new episode, and keep the times recorded so far."""
        self.controller.reset()

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        seat: np.ndarray,
        belt: np.ndarray,
        time: float,
    ) -> ArrayLike:
        began = perf_counter()
        torque = self.controller(qpos, qvel, seat, belt, time)
        self.seconds.append(perf_counter() - began)
        return torque


def variant(name: str, **tables: Mapping[str, object]) -> Cell:
    """Return a preset with some keys replaced, as in `variant("line", motion={"steps": 40})`."""
    return with_keys(load_cell(name), **tables)


def with_keys(cell: Cell, **tables: Mapping[str, object]) -> Cell:
    """Return a cell with some keys of its tables replaced."""
    given = cell.model_dump(exclude_unset=True)
    changed = {title: {**given.get(title, {}), **keys} for title, keys in tables.items()}
    return parse_cell(given | changed)


def package_versions() -> dict[str, str]:
    """Return the versions of the packages that the results depend on most."""
    return {name: version(name) for name in ("jax", "mujoco", "rejax", "ruckig", "cma")}


def final_metrics(cell: Cell, controller: ControllerLike, episodes: int) -> dict[str, float]:
    """Score a controller in C MuJoCo on the test episodes, and time its calls in that loop."""
    timed = TimedController(controller)
    score = score_controller(cell, timed, episodes=episodes, seed=TEST_SEED)
    metrics = score.figures
    median_us, p99_us = 1e6 * np.quantile(timed.seconds, [0.5, 0.99])
    return {
        "error_mm": float(metrics.error_mm.mean()),
        "tilt_deg": float(metrics.tilt_deg.mean()),
        "seated": float(metrics.seated.mean()),
        "touched": float(metrics.touched.mean()),
        "failed": float(metrics.failed.mean()),
        "jerk": float(metrics.jerk_rad_s3.mean()),
        "force_n": float(np.quantile(metrics.peak_force_n, 0.95)),
        "call_us": float(median_us),
        "call_p99_us": float(p99_us),
        "passed": score.passed,
    }


def tuning_error(cell: Cell, controller: ControllerLike, episodes: int = 100) -> float:
    """Return the mean placement error in mm in C MuJoCo, on the tuning episodes."""
    score = score_controller(cell, controller, episodes=episodes, seed=TUNING_SEED)
    return float(score.figures.error_mm.mean())


def sweep_trial(
    choice: str, cell: Cell, controller: ControllerLike, curve: list[CurvePoint]
) -> SweepTrial:
    """Score the controller that one entry of a sweep has trained."""
    return {
        "choice": choice,
        "error_mm": tuning_error(cell, controller),
        "steps_trained": curve[-1]["steps"],
        "steps_to_1mm": _first_within(curve, 1.0).get("steps"),
    }


def training_effort(curve: list[CurvePoint]) -> dict[str, object]:
    """Return the steps and seconds to the end, to 1 mm and to 0.1 mm, and the thinned curve."""
    coarse = _first_within(curve, 1.0)
    fine = _first_within(curve, 0.1)
    kept = [curve[count - 1] for count in geometric_counts(len(curve), CURVE_POINTS)]
    return {
        "steps_trained": curve[-1]["steps"],
        "seconds_trained": curve[-1]["seconds"],
        "steps_to_1mm": coarse.get("steps"),
        "seconds_to_1mm": coarse.get("seconds"),
        "steps_to_0.1mm": fine.get("steps"),
        "seconds_to_0.1mm": fine.get("seconds"),
        "curve": {key: [point[key] for point in kept] for key in curve[0]},
    }


def geometric_counts(last: int, most: int) -> list[int]:
    """Return up to `most` distinct whole numbers from 1 to `last`, evenly spaced on a log scale."""
    return np.unique(np.geomspace(1, last, most).round().astype(int)).tolist()


def summarise(seeds: Sequence[Mapping[str, object]]) -> dict[str, float | None]:
    """Return the mean of each metric over the seeds, and the median of each training effort.

    An effort is None unless most seeds reached its error. `passed` is true if every seed passed.
    """
    numbers = [
        {key: value for key, value in seed.items() if isinstance(value, int | float)}
        for seed in seeds
    ]
    summary: dict[str, float | None] = {}
    for key, value in numbers[0].items():
        if isinstance(value, float) and key not in _EFFORT_KEYS:
            summary[key] = statistics.fmean(seed[key] for seed in numbers)
    for key in _EFFORT_KEYS:
        median = statistics.median_high(seed.get(key) or math.inf for seed in numbers)
        summary[key] = None if median == math.inf else median
    summary["passed"] = all(seed["passed"] for seed in seeds)
    return summary


def _first_within(curve: list[CurvePoint], error_mm: float) -> CurvePoint:
    """Return the first point whose error is at most `error_mm`, or an empty one."""
    return next((point for point in curve if point["error_mm"] <= error_mm), {})
