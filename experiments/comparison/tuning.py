"""The tuning of both Ruckig baselines by CMA-ES, in C MuJoCo."""

from collections.abc import Mapping
from typing import NamedTuple

import cma
import mujoco
import numpy as np

from comparison.cycle_planner import CyclePlanner, CycleSettings, LegSettings
from comparison.pipeline import Gains, PathSettings, Tracker
from comparison.study import TUNING_SEED
from mjx_insert.cell.episodes import Episode, make_episode
from mjx_insert.cell.randomization import Disturbances, start_variates
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import REST_SPEED, SEATED_HEIGHT_MM, episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances

POPULATION = 10
"""The number of candidates in each generation."""

# Each generation of the pipeline meets this many episodes. A short horizon is missed in one episode
# of a hundred, so its tuning always includes the hardest of a larger screening.
PIPELINE_EPISODES = 12
PIPELINE_SCREENED = 300

# Each generation of the cycle meets some fresh episodes, and the hardest of the last screening.
CYCLE_FRESH = 3
CYCLE_HARDEST = 6
CYCLE_SCREENED = 80
CYCLE_SCREEN_EVERY = 12
CYCLE_TIMESTEP = 0.002
"""The physics step in seconds while the cycle is tuned, which is coarser than in scoring."""

# A few episodes stand for a thousand, so tuning must stay within these fractions of the limits.
PIPELINE_SPEED_FRACTION = 0.98
CYCLE_SPEED_FRACTION = 0.99
CYCLE_TOLERANCE_FRACTION = 0.9


class Range(NamedTuple):
    """The bounds and the first guess of one setting, in that setting's unit."""

    low: float
    guess: float
    high: float


class SearchSpace:
    """Named settings, whose ranges are mapped logarithmically onto the unit cube."""

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.guess = {name: each.guess for name, each in ranges.items()}
        self._low = np.log([each.low for each in ranges.values()])
        self._span = np.log([each.high for each in ranges.values()]) - self._low

    def decode(self, point: np.ndarray) -> dict[str, float]:
        """Return the settings at a point of the unit cube."""
        values = np.exp(self._low + point * self._span).tolist()
        return dict(zip(self.guess, values, strict=True))

    def start_search(
        self, start: Mapping[str, float], sigma: float, population: int = POPULATION
    ) -> cma.CMAEvolutionStrategy:
        """Start CMA-ES at the settings `start`, with a step size `sigma` in the unit cube."""
        point = (np.log([start[name] for name in self.guess]) - self._low) / self._span
        options = {"bounds": [0, 1], "popsize": population, "seed": 1, "verbose": -9}
        return cma.CMAEvolutionStrategy(np.clip(point, 0.001, 0.999), sigma, options)


PIPELINE_SPACE = SearchSpace(
    {
        "speed_share": Range(0.7, 0.95, 1.0),
        "torque_share": Range(0.15, 0.8, 1.6),
        "ramp": Range(0.003, 0.015, 0.08),
        "height": Range(0.0003, 0.004, 0.05),
        "sink_share": Range(0.1, 0.8, 1.0),
        "braking": Range(2.0, 12.0, 40.0),
        "settling": Range(0.001, 0.005, 0.15),
        "bandwidth": Range(15.0, 65.0, 150.0),
        "damping": Range(0.4, 0.8, 1.3),
        "observer": Range(0.01, 0.3, 1.0),
    }
)
"""The pipeline's settings: the fields of `PathSettings` and of `Gains`."""
_LEG_RANGES = {
    "tool_share": Range(0.5, 0.9, 1.2),
    "joint_share": Range(0.7, 0.96, 1.0),
    "acceleration": Range(0.2, 0.7, 1.4),
    "braking": Range(0.15, 0.6, 1.4),
    "ramp": Range(0.01, 0.04, 0.15),
    "stroke_acceleration": Range(2.0, 10.0, 30.0),
    "stroke_braking": Range(2.0, 8.0, 30.0),
    "stroke_ramp": Range(0.01, 0.04, 0.15),
    "lead": Range(0.002, 0.015, 0.1),
    "sharpening": Range(1e-5, 1e-4, 6e-4),
    "feedforward": Range(0.4, 1.0, 1.6),
}
INWARD_SPACE = SearchSpace(
    _LEG_RANGES | {"offset_gain": Range(0.05, 0.4, 1.2), "duration": Range(0.45, 0.62, 0.75)}
)
"""The settings of the cycle's way to the seat, with its `duration` in seconds."""
HOMEWARD_SPACE = SearchSpace(
    _LEG_RANGES | {"lead": Range(0.0005, 0.004, 0.03), "via_height": Range(0.005, 0.04, 0.08)}
)
"""The settings of the cycle's way home."""


class _Scenario(NamedTuple):
    """One episode's start and disturbances."""

    episode: Episode
    disturbances: Disturbances


class _CycleMeasures(NamedTuple):
    """The measures of one cycle that its costs are made of."""

    inward_violation: float
    homeward_violation: float
    rest_time: float
    """The seconds from the release until the arm rests at home."""
    error_mm: float
    inward_jerk: float
    homeward_jerk: float


def pipeline_settings(values: Mapping[str, float]) -> tuple[PathSettings, Gains]:
    """Return the pipeline's settings, given a value for each name of `PIPELINE_SPACE`."""
    path = PathSettings._make(values[name] for name in PathSettings._fields)
    gains = Gains._make(values[name] for name in Gains._fields)
    return path, gains


def cycle_settings(inward: Mapping[str, float], homeward: Mapping[str, float]) -> CycleSettings:
    """Return the cycle's settings, given values for `INWARD_SPACE` and for `HOMEWARD_SPACE`."""
    return CycleSettings(
        inward=LegSettings._make(inward[name] for name in LegSettings._fields),
        homeward=LegSettings._make(homeward[name] for name in LegSettings._fields),
        offset_gain=inward["offset_gain"],
        via_height=homeward["via_height"],
    )


def tune_pipeline(
    workcell: Workcell, start: Mapping[str, float], *, sigma: float, generations: int, hardest: int
) -> dict[str, float]:
    """Return the pipeline's settings after a search.

    Args:
        workcell: The cell to tune on.
        start: The settings at which the search starts.
        sigma: The first step size, as a fraction of each setting's logarithmic range.
        generations: The number of generations.
        hardest: The number of episodes in each generation that are the hardest for `start`.
    """
    search = PIPELINE_SPACE.start_search(start, sigma)
    tracker = Tracker(workcell, *pipeline_settings(start))
    model = scoring_model(workcell)
    random = np.random.default_rng([TUNING_SEED, 1])

    def draw(count: int, seed: int) -> list[_Scenario]:
        return _with_disturbances(workcell, _edge_episodes(workcell, count, random), seed)

    def cost(scenario: _Scenario) -> float:
        return _pipeline_cost(workcell, simulate(workcell, model, tracker, *scenario))

    hard = []
    if hardest:
        hard = sorted(draw(PIPELINE_SCREENED, TUNING_SEED - 2), key=cost)[-hardest:]
    for generation in range(generations):
        scenarios = hard + draw(PIPELINE_EPISODES - hardest, TUNING_SEED + 1 + generation)
        points = search.ask()
        costs = []
        for point in points:
            tracker.settings, tracker.gains = pipeline_settings(PIPELINE_SPACE.decode(point))
            costs.append(np.mean([cost(scenario) for scenario in scenarios]))
        search.tell(points, costs)
    return PIPELINE_SPACE.decode(search.result.xfavorite)


def tune_cycle(workcell: Workcell, *, generations: int, shortest: bool) -> list[dict[str, float]]:
    """Return the cycle's inward and homeward settings after a search without contacts.

    Each leg has its own search and its own cost, and the two share their episodes.

    Args:
        workcell: The cell to tune on.
        generations: The number of generations.
        shortest: Whether to minimise the cycle time, and not the error in the cell's own time.
    """
    planner = CyclePlanner(workcell, cycle_settings(INWARD_SPACE.guess, HOMEWARD_SPACE.guess))
    model = scoring_model(workcell)
    model.opt.timestep = CYCLE_TIMESTEP
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    random = np.random.default_rng([TUNING_SEED, 1])
    inward = INWARD_SPACE.start_search(INWARD_SPACE.guess, 0.12)
    homeward = HOMEWARD_SPACE.start_search(HOMEWARD_SPACE.guess, 0.12)

    def draw(count: int) -> list[_Scenario]:
        episodes = _edge_episodes(workcell, count, random)
        return _with_disturbances(workcell, episodes, TUNING_SEED + int(random.integers(2**20)))

    def configure(inward_point: np.ndarray, homeward_point: np.ndarray) -> None:
        inward_values = INWARD_SPACE.decode(inward_point)
        planner.settings = cycle_settings(inward_values, HOMEWARD_SPACE.decode(homeward_point))
        planner.duration = inward_values["duration"] if shortest else workcell.duration

    def measure(scenarios: list[_Scenario]) -> list[_CycleMeasures]:
        rollouts = (simulate(workcell, model, planner, *scenario) for scenario in scenarios)
        return [_measure_cycle(planner, rollout) for rollout in rollouts]

    hard: list[_Scenario] = []
    for generation in range(generations):
        if generation % CYCLE_SCREEN_EVERY == 0:
            pool = hard + draw(CYCLE_SCREENED)
            configure(inward.result.xfavorite, homeward.result.xfavorite)
            hard = [pool[index] for index in _hardest_first(measure(pool))[:CYCLE_HARDEST]]
        scenarios = hard + draw(CYCLE_FRESH)
        inward_points = inward.ask()
        homeward_points = homeward.ask()
        costs = []
        for inward_point, homeward_point in zip(inward_points, homeward_points, strict=True):
            configure(inward_point, homeward_point)
            costs.append(_cycle_costs(planner, measure(scenarios), shortest))
        inward_costs, homeward_costs = np.transpose(costs).tolist()
        inward.tell(inward_points, inward_costs)
        homeward.tell(homeward_points, homeward_costs)
    return [
        INWARD_SPACE.decode(inward.result.xfavorite),
        HOMEWARD_SPACE.decode(homeward.result.xfavorite),
    ]


def _edge_episodes(workcell: Workcell, count: int, random: np.random.Generator) -> list[Episode]:
    """Draw episodes that are denser toward the ends of their ranges, as in our training."""
    samples = {
        variate.name: np.cos(np.pi * random.uniform(size=(count, *variate.shape)))
        for variate in start_variates(workcell)
    }
    episodes = make_episode(workcell, samples)
    return [episodes.pick(index) for index in range(count)]


def _with_disturbances(workcell: Workcell, episodes: list[Episode], seed: int) -> list[_Scenario]:
    return [
        _Scenario(episode, sample_disturbances(workcell, seed, index))
        for index, episode in enumerate(episodes)
    ]


def _pipeline_cost(workcell: Workcell, rollout: Rollout) -> float:
    """Return a cost in which passing comes first, then the error down to 1 µm, and then jerk."""
    metrics = episode_metrics(workcell, rollout)
    speed_fraction = (abs(rollout.qvel) / workcell.arm.speed_limit).max()
    violations = 0.5 * metrics.touched + metrics.failed + (not metrics.seated)
    violations += 10 * max(speed_fraction - PIPELINE_SPEED_FRACTION, 0)
    roughness = np.log1p(metrics.peak_force_n / 100) + 1e-5 * metrics.jerk_rad_s3
    error = metrics.error_mm + metrics.tilt_deg
    return float(np.log1p(error) + 0.03 * np.log(error + 0.001) + violations + roughness)


def _cycle_costs(
    planner: CyclePlanner, measures: list[_CycleMeasures], shortest: bool
) -> tuple[float, float]:
    """Return the costs of the inward and of the homeward leg over some episodes."""
    workcell = planner.workcell
    worst = _CycleMeasures._make(np.max(measures, axis=0))
    mean = _CycleMeasures._make(np.mean(measures, axis=0))
    inward = worst.inward_violation
    homeward = worst.homeward_violation
    if shortest:
        allowed_error_mm = CYCLE_TOLERANCE_FRACTION * 1000 * workcell.tolerances.error
        inward += max(mean.error_mm / allowed_error_mm - 1, 0)
        return planner.duration + 0.1 * inward, worst.rest_time + 0.1 * homeward
    time_left = workcell.cycle_time - planner.duration - planner.release_time
    homeward += 20 * max(worst.rest_time - (time_left - workcell.control_step), 0)
    return mean.error_mm + inward + 2e-4 * mean.inward_jerk, homeward + 1e-3 * mean.homeward_jerk


def _hardest_first(measures: list[_CycleMeasures]) -> list[int]:
    """Order episodes by taking in turn the worst inward, the worst homeward and the slowest."""
    criteria = np.array(
        [(each.inward_violation, each.homeward_violation, each.rest_time) for each in measures]
    )
    ranking = np.argsort(-criteria, axis=0).ravel().tolist()
    return list(dict.fromkeys(ranking))


def _measure_cycle(planner: CyclePlanner, rollout: Rollout) -> _CycleMeasures:
    workcell = planner.workcell
    assert workcell.cycle
    seated = round(planner.duration / CYCLE_TIMESTEP)
    released = round((planner.duration + planner.release_time) / CYCLE_TIMESTEP)
    metrics = episode_metrics(workcell, rollout._replace(seated=seated, released=released))

    # Each leg answers for its half of the ride. All three are fractions of their tolerances.
    middle = (seated + released) // 2
    rim = _rim_offset(workcell, rollout) / workcell.socket.clearance
    height = abs(1000 * (rollout.tip - rollout.seat)[:, 2] / SEATED_HEIGHT_MM)
    stray = metrics.retreat_stray_mm / 1000 / workcell.cycle.jaw_clearance
    inward = [rim[:middle].max(), height[seated:middle].max()]
    homeward = [rim[middle : released + 1].max(), height[middle : released + 1].max(), stray]

    speed_fraction = np.maximum(
        (abs(rollout.qvel) / workcell.arm.speed_limit).max(1),
        np.linalg.norm(rollout.tip_velocity, axis=1) / (workcell.tool_speed_limit or np.inf),
    )
    moving = abs(rollout.qvel).max(1) > CYCLE_TOLERANCE_FRACTION * REST_SPEED
    away = abs(rollout.qpos - workcell.home).max(1) > workcell.start_noise
    at_rest = np.flatnonzero(moving | away)[-1] + 1
    return _CycleMeasures(
        inward_violation=_violation(inward, speed_fraction[:released].max()),
        homeward_violation=_violation(homeward, speed_fraction[released:].max()),
        rest_time=(at_rest - released) * CYCLE_TIMESTEP,
        error_mm=float(metrics.error_mm),
        inward_jerk=_rms_jerk(rollout.qvel[:released], workcell.control_step),
        homeward_jerk=_rms_jerk(rollout.qvel[released:], workcell.control_step),
    )


def _rim_offset(workcell: Workcell, rollout: Rollout) -> np.ndarray:
    """Return how far the bottle's rim is off the bore's in m, less the room that height gives."""
    socket = workcell.socket
    x, y, z = (rollout.tip - rollout.seat).T
    axis_x, axis_y, _ = rollout.axes.T
    above_mouth = z - socket.depth
    offset = np.hypot(x, y) + abs(rollout.yaw_error) * np.ptp(workcell.bottle.core)
    from_tilt = np.hypot(axis_x, axis_y) * np.maximum(-above_mouth, 0)
    room = np.maximum(above_mouth + socket.chamfer, 0)
    offset += from_tilt - room
    return np.where(above_mouth < 0.001, offset, 0)


def _violation(tolerance_fractions: list[float], speed_fraction: float) -> float:
    """Return a penalty on the excess over the tolerances, with ten times the weight on speed."""
    excess = np.maximum(np.array(tolerance_fractions) - CYCLE_TOLERANCE_FRACTION, 0).sum()
    overspeed = max(speed_fraction - CYCLE_SPEED_FRACTION, 0)
    # The last term ranks the episodes that pass.
    return np.log1p(excess) + 10 * overspeed + 0.01 * max(tolerance_fractions)


def _rms_jerk(qvel: np.ndarray, control_step: float) -> float:
    """Return the joints' root-mean-square jerk in rad/s³, sampled at the control steps."""
    sampled = qvel[:: round(control_step / CYCLE_TIMESTEP)]
    return np.sqrt(np.mean(np.diff(sampled, n=2, axis=0) ** 2)) / control_step**2
