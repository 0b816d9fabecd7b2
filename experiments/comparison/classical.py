"""The jobs of the Ruckig pipeline and of the recorded path: tuning, cycle time and scores."""

import math
from collections.abc import Mapping
from typing import TypedDict

from harness.jobs import stored

from comparison.pipeline import Tracker
from comparison.study import TUNING_SEED, ShortestCycle, Study, final_metrics, variant
from comparison.tuning import PIPELINE_SPACE, pipeline_settings, tune_pipeline
from mjx_insert import Cell, load_cell, score_controller
from mjx_insert.cell.episodes import constant_samples, make_episode
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.training.fastest import cycle_time_bound

CLEARANCE_FRACTION = 0.75
"""The fraction of the socket's clearance in tuning, where a few episodes stand for a thousand."""


class TunedPipeline(TypedDict):
    """The outcome of tuning the pipeline for one horizon."""

    settings: dict[str, float]
    """A value for each name of `PIPELINE_SPACE`."""
    passed: bool
    """Whether those settings pass on the tuning episodes."""


def make_tracker(cell: Cell, settings: Mapping[str, float]) -> Tracker:
    """Return the pipeline for a cell, given a value for each name of `PIPELINE_SPACE`."""
    return Tracker(make_workcell(cell), *pipeline_settings(settings))


def own_horizon_settings(study: Study, name: str) -> dict[str, float]:
    """Return the pipeline's settings as tuned for a preset's own horizon."""
    return tuned(study, name, load_cell(name).motion.steps)["settings"]


@stored
def tuned(study: Study, name: str, steps: int) -> TunedPipeline:
    """Tune the pipeline for a horizon of `steps` on a preset, and check whether it passes."""
    motion = {"steps": steps}
    cell = variant(name, motion=motion)
    socket = {"clearance_mm": CLEARANCE_FRACTION * cell.socket.clearance_mm}
    narrowed = make_workcell(variant(name, motion=motion, socket=socket))
    if steps == load_cell(name).motion.steps:
        start = PIPELINE_SPACE.guess
        generations = study.budget(40, 1)
        settings = tune_pipeline(narrowed, start, sigma=0.15, generations=generations, hardest=0)
    else:
        start = own_horizon_settings(study, name)
        settings = tune_pipeline(narrowed, start, sigma=0.12, generations=15, hardest=4)
    tracker = make_tracker(cell, settings)
    # Most settings that fail do so within the smaller number of episodes.
    passed = all(
        score_controller(cell, tracker, episodes=count, seed=TUNING_SEED).passed
        for count in (study.episodes // 10, study.episodes)
    )
    return {"settings": settings, "passed": passed}


@stored
def ruckig(study: Study, name: str) -> dict[str, object]:
    """Score the pipeline at a preset's own horizon."""
    cell = load_cell(name)
    settings = own_horizon_settings(study, name)
    metrics = final_metrics(cell, make_tracker(cell, settings), study.episodes)
    return {**metrics, "settings": settings}


@stored
def ruckig_cycle(study: Study, name: str) -> ShortestCycle:
    """Bisect for the shortest horizon that passes, up to twice the preset's, tuning each anew."""
    preset = load_cell(name)
    own_steps = preset.motion.steps
    failing = math.floor(cycle_time_bound(make_workcell(preset)) / preset.control_step)
    passing = 2 * own_steps + 1
    steps = own_steps
    while passing - failing > 1:
        if tuned(study, name, steps)["passed"]:
            passing = steps
        else:
            failing = steps
        steps = min((failing + passing) // 2, failing + own_steps // 5)
    if passing > 2 * own_steps:
        return {"cycle_s": None}
    cell = variant(name, motion={"steps": passing})
    tracker = make_tracker(cell, tuned(study, name, passing)["settings"])
    return {"cycle_s": cell.duration, "at_cycle": final_metrics(cell, tracker, study.episodes)}


@stored
def open_loop(study: Study, name: str) -> dict[str, float]:
    """Score the pipeline's path for the middle episode, replayed with no camera."""
    cell = load_cell(name)
    workcell = make_workcell(cell)
    path_settings, gains = pipeline_settings(own_horizon_settings(study, name))
    middle = make_episode(workcell, constant_samples(workcell))
    tracker = Tracker(workcell, path_settings, gains, recording=middle)
    return final_metrics(cell, tracker, study.episodes)
