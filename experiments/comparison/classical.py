"""The integrator's pipeline and the recorded path: their tuning, cycle time and scores."""

import math

import cma
import numpy as np
from harness.jobs import Result, stored

from comparison.measures import final_figures
from comparison.planner import Limits
from comparison.study import TUNING_SEED, Study, variant
from comparison.tracker import Gains, Tracker
from mjx_insert import Cell, load_cell, score_controller
from mjx_insert.cell.episodes import Episode, constant_samples, make_episode
from mjx_insert.cell.randomization import start_variates
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.training.fastest import cycle_time_bound

# The least, the first guess and the most of each setting.
RANGES = {
    "speed_share": (0.7, 0.95, 1.0),
    "torque_share": (0.15, 0.8, 1.6),
    "ramp": (0.003, 0.015, 0.08),
    "height": (0.0003, 0.004, 0.05),
    "sink_share": (0.1, 0.8, 1.0),
    "braking": (2.0, 12.0, 40.0),
    "settling": (0.001, 0.005, 0.15),
    "bandwidth": (15.0, 65.0, 150.0),
    "damping": (0.4, 0.8, 1.3),
    "observer": (0.01, 0.3, 1.0),
}
POPULATION, EPISODES = 10, 12
# A short horizon is missed in one episode of a hundred, so its tuning always meets the hardest.
HARDEST, SCREENED = 4, 300
# A few episodes stand for a thousand, so tuning meets these shares of the clearance and the speeds.
BORE_SHARE, SPEED_SHARE = 0.75, 0.98
_LOW, _GUESS, _HIGH = np.log(list(RANGES.values())).T


@stored
def tuned(study: Study, name: str, steps: int) -> Result:
    """The settings that CMA-ES finds in C MuJoCo for one horizon, and whether they pass."""
    preset, cell = load_cell(name), variant(name, motion={"steps": steps})
    if steps == preset.motion.steps:
        guess, effort = np.exp(_GUESS), (0.15, study.budget(40, 1), 0)
    else:
        guess = list(tuned(study, name, preset.motion.steps)["settings"].values())
        effort = (0.12, 15, HARDEST)
    tight = variant(
        name,
        motion={"steps": steps},
        socket={"clearance_mm": BORE_SHARE * cell.socket.clearance_mm},
    )
    settings = _search(tight, (np.log(guess) - _LOW) / (_HIGH - _LOW), *effort)
    passed = all(
        score_controller(
            cell, make_tracker(cell, settings), episodes=count, seed=TUNING_SEED
        ).passed
        for count in (study.episodes // 10, study.episodes)
    )
    return {"settings": settings, "passed": passed}


@stored
def ruckig(study: Study, name: str) -> Result:
    """The pipeline at the cell's own horizon."""
    cell = load_cell(name)
    settings = tuned(study, name, cell.motion.steps)["settings"]
    figures = final_figures(cell, make_tracker(cell, settings), study.episodes)
    return figures | {"settings": settings}


@stored
def ruckig_cycle(study: Study, name: str) -> Result:
    """The shortest horizon that passes, up to twice the cell's, by bisection with a new tuning."""
    cell = load_cell(name)
    own, least = cell.motion.steps, cycle_time_bound(make_workcell(cell))
    failing, passing = math.floor(least / cell.control_step), 2 * own + 1
    steps = own
    while passing - failing > 1:
        if tuned(study, name, steps)["passed"]:
            passing = steps
        else:
            failing = steps
        steps = min((failing + passing) // 2, failing + own // 5)
    if passing > 2 * own:
        return {"cycle_s": None}
    cell = variant(name, motion={"steps": passing})
    tracker = make_tracker(cell, tuned(study, name, passing)["settings"])
    return {"cycle_s": cell.duration, "at_cycle": final_figures(cell, tracker, study.episodes)}


@stored
def open_loop(study: Study, name: str) -> Result:
    """The pipeline's path for the middle episode, replayed under its joint servo with no camera."""
    cell, settings = load_cell(name), ruckig(study, name)["settings"]
    workcell = make_workcell(cell)
    middle = make_episode(workcell, constant_samples(workcell))
    return final_figures(cell, Tracker(workcell, *_split(settings), middle), study.episodes)


def make_tracker(cell: Cell, settings: dict[str, float]) -> Tracker:
    """The pipeline with one value for each of `RANGES`."""
    return Tracker(make_workcell(cell), *_split(settings))


def _split(settings: dict[str, float]) -> tuple[Limits, Gains]:
    return Limits(*map(settings.__getitem__, Limits._fields)), Gains(
        *map(settings.__getitem__, Gains._fields)
    )


def _search(
    cell: Cell, start: np.ndarray, spread: float, generations: int, hardest: int
) -> dict[str, float]:
    def settings(point: np.ndarray) -> dict[str, float]:
        return dict(zip(RANGES, np.exp(_LOW + point * (_HIGH - _LOW)).tolist(), strict=True))

    options = {"bounds": [0, 1], "popsize": POPULATION, "seed": 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(np.clip(start, 0.001, 0.999), spread, options)
    tracker = make_tracker(cell, settings(start))
    workcell, model = tracker.workcell, scoring_model(tracker.workcell)
    random = np.random.default_rng([TUNING_SEED, 1])

    def draw(count: int, seed: int) -> list[tuple]:
        """As in our training: fresh each time, and crowded toward the ends of their ranges."""
        episodes = crowded_episodes(workcell, count, random)
        return [(episodes.pick(i), sample_disturbances(workcell, seed, i)) for i in range(count)]

    def cost(episode: tuple) -> float:
        return _cost(workcell, simulate(workcell, model, tracker, *episode))

    hard = sorted(draw(SCREENED, TUNING_SEED - 2), key=cost)[-hardest:] if hardest else []
    for generation in range(generations):
        episodes = hard + draw(EPISODES - hardest, TUNING_SEED + 1 + generation)
        points, costs = search.ask(), []
        for point in points:
            tracker.limits, tracker.gains = _split(settings(point))
            costs.append(np.mean([cost(episode) for episode in episodes]))
        search.tell(points, costs)
    return settings(search.result.xfavorite)


def _cost(workcell: Workcell, trace: Rollout) -> float:
    """Passing comes first, then the error down to a micrometre, and jerk breaks ties."""
    figures, haste = (
        episode_metrics(workcell, trace),
        (abs(trace.qvel) / workcell.arm.speed_limit).max(),
    )
    faults = 0.5 * figures.touched + figures.failed + (not figures.seated)
    faults += 10 * max(haste - SPEED_SHARE, 0)
    strain = np.log1p(figures.peak_force_n / 100) + 1e-5 * figures.jerk_rad_s3
    miss = figures.error_mm + figures.tilt_deg
    return float(np.log1p(miss) + 0.03 * np.log(miss + 0.001) + faults + strain)


def crowded_episodes(workcell: Workcell, count: int, random: np.random.Generator) -> Episode:
    """Return episodes that are crowded toward the ends of their ranges, as in our training."""
    samples = {
        each.name: np.cos(np.pi * random.uniform(size=(count, *each.shape)))
        for each in start_variates(workcell)
    }
    return make_episode(workcell, samples)
