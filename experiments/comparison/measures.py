"""What is measured of every contestant, in the same way."""

import math
import statistics
import time
from typing import Any

import numpy as np
from harness.jobs import Result

from comparison.study import TEST_SEED, TUNING_SEED
from mjx_insert import Cell, score_controller
from mjx_insert.insertion.evaluation.simulation import ControllerLike

CURVE_POINTS = 40
EFFORTS = [
    f"{unit}_{goal}" for goal in ("trained", "to_1mm", "to_0.1mm") for unit in ("steps", "seconds")
]


class Timed:
    """A controller that notes how long each call of another takes."""

    def __init__(self, controller: ControllerLike) -> None:
        self.controller, self.reset = controller, controller.reset
        self.seconds: list[float] = []

    def __call__(self, *state: Any) -> Any:
        began = time.perf_counter()
        torque = self.controller(*state)
        self.seconds.append(time.perf_counter() - began)
        return torque


def final_figures(cell: Cell, controller: ControllerLike, episodes: int) -> Result:
    """The score in C MuJoCo on the test episodes, and the time of a call in that closed loop."""
    timed = Timed(controller)
    score = score_controller(cell, timed, episodes=episodes, seed=TEST_SEED)
    figures, (median, slow) = score.figures, 1e6 * np.quantile(timed.seconds, [0.5, 0.99])
    return {
        "error_mm": float(figures.error_mm.mean()),
        "tilt_deg": float(figures.tilt_deg.mean()),
        "seated": float(figures.seated.mean()),
        "touched": float(figures.touched.mean()),
        "failed": float(figures.failed.mean()),
        "jerk": float(figures.jerk_rad_s3.mean()),
        "force_n": float(np.quantile(figures.peak_force_n, 0.95)),
        "call_us": float(median),
        "call_p99_us": float(slow),
        "passed": score.passed,
    }


def tuning_error(cell: Cell, controller: ControllerLike, episodes: int = 100) -> float:
    """The mean error in mm in C MuJoCo, on the episodes by which settings are chosen."""
    score = score_controller(cell, controller, episodes=episodes, seed=TUNING_SEED)
    return float(score.figures.error_mm.mean())


def trial(choice: str, cell: Cell, controller: ControllerLike, points: list[Result]) -> Result:
    """One row of a sweep."""
    learned = learning(points)
    efforts = {key: learned[key] for key in ("steps_trained", "steps_to_1mm")}
    return {"choice": choice, "error_mm": tuning_error(cell, controller)} | efforts


def learning(points: list[Result]) -> Result:
    """The effort to each error, and a thinned curve. A point has steps, seconds and error_mm."""
    result = {"steps_trained": points[-1]["steps"], "seconds_trained": points[-1]["seconds"]}
    for name, error in (("1mm", 1.0), ("0.1mm", 0.1)):
        first = next((point for point in points if point["error_mm"] <= error), {})
        result |= {f"{unit}_to_{name}": first.get(unit) for unit in ("steps", "seconds")}
    kept = np.unique(np.geomspace(1, len(points), CURVE_POINTS).round().astype(int)) - 1
    return result | {"curve": {key: [points[i][key] for i in kept] for key in points[0]}}


def summarise(seeds: list[Result]) -> Result:
    """Means of the scores, and medians of the efforts: None unless most seeds got there."""
    scores = [key for key, value in seeds[0].items() if isinstance(value, float)]
    row: Result = {
        key: statistics.fmean(seed[key] for seed in seeds) for key in scores if key not in EFFORTS
    }
    for key in EFFORTS:
        median = statistics.median_high(seed.get(key) or math.inf for seed in seeds)
        row[key] = None if median == math.inf else median
    return row | {"passed": all(seed["passed"] for seed in seeds)}
