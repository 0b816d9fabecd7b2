"""Tunes the Ruckig cycle with CMA-ES, in C MuJoCo with coarser steps and no contacts."""

from typing import Any

import cma
import mujoco
import numpy as np

from comparison.classical import crowded_episodes
from comparison.cycle_planner import CyclePlanner, Leg, Settings
from comparison.study import TUNING_SEED
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.metrics import REST_SPEED, SEATED_HEIGHT_MM, episode_metrics
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances

# The least, the first guess and the most of each setting.
_LEG = {
    "tool_share": (0.5, 0.9, 1.2),
    "joint_share": (0.7, 0.96, 1.0),
    "acceleration": (0.2, 0.7, 1.4),
    "braking": (0.15, 0.6, 1.4),
    "ramp": (0.01, 0.04, 0.15),
    "stroke_acceleration": (2.0, 10.0, 30.0),
    "stroke_braking": (2.0, 8.0, 30.0),
    "stroke_ramp": (0.01, 0.04, 0.15),
    "lead": (0.002, 0.015, 0.1),
    "sharpening": (1e-5, 1e-4, 6e-4),
    "feedforward": (0.4, 1.0, 1.6),
}
RANGES = (
    _LEG | {"offset_gain": (0.05, 0.4, 1.2), "duration": (0.45, 0.62, 0.75)},
    _LEG | {"lead": (0.0005, 0.004, 0.03), "via_height": (0.005, 0.04, 0.08)},
)
GUESS = [{name: guess for name, (_, guess, _) in ranges.items()} for ranges in RANGES]
TIMESTEP = 0.002
POPULATION, FRESH, HARDEST, SCREENED, SCREEN_EVERY = 10, 3, 3, 80, 12
# A few episodes stand for a thousand, so tuning meets these shares of the tolerances and speeds.
TOLERANCE_SHARE, SPEED_SHARE = 0.9, 0.99

Values = list[dict[str, float]]
"""A value for each of `RANGES`."""


def make_settings(values: Values) -> Settings:
    """The planner's settings."""
    inward, homeward = (Leg(*map(each.__getitem__, Leg._fields)) for each in values)
    return Settings(inward, homeward, values[0]["offset_gain"], values[1]["via_height"])


def tune(workcell: Workcell, start: Values, generations: int, hurry: bool) -> Values:
    """For the shortest cycle if `hurry`, or else for the least error in the cell's own.

    Each leg has its own search and its own cost, and the two share their episodes.
    """
    planner, model = CyclePlanner(workcell, make_settings(start)), scoring_model(workcell)
    model.opt.timestep = TIMESTEP
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    random = np.random.default_rng([TUNING_SEED, 1])
    bounds = [np.log(list(ranges.values())).T[::2] for ranges in RANGES]
    options = {"bounds": [0, 1], "popsize": POPULATION, "seed": 1, "verbose": -9}
    searches = [
        cma.CMAEvolutionStrategy((np.log([*each.values()]) - low) / (high - low), 0.12, options)
        for each, (low, high) in zip(start, bounds, strict=True)
    ]

    def values(points: Any) -> Values:
        return [
            dict(zip(ranges, np.exp(low + point * (high - low)).tolist(), strict=True))
            for ranges, point, (low, high) in zip(RANGES, points, bounds, strict=True)
        ]

    def draw(count: int) -> list[tuple]:
        """As in our training, crowded toward the ends of their ranges."""
        episodes = crowded_episodes(workcell, count, random)
        seed = TUNING_SEED + int(random.integers(2**20))
        return [(episodes.pick(i), sample_disturbances(workcell, seed, i)) for i in range(count)]

    def measure(chosen: Values, episodes: list[tuple]) -> np.ndarray:
        planner.settings = make_settings(chosen)
        planner.duration = chosen[0]["duration"] if hurry else workcell.duration
        traces = (simulate(workcell, model, planner, *episode) for episode in episodes)
        return np.array([_measures(planner, trace) for trace in traces])

    def costs(chosen: Values, episodes: list[tuple]) -> tuple[float, float]:
        rows = measure(chosen, episodes)
        (inward, homeward, rest, *_), (error, *jerks) = rows.max(0), rows.mean(0)[3:]
        if hurry:
            inward += max(error / (TOLERANCE_SHARE * 1000 * workcell.tolerances.error) - 1, 0)
            return planner.duration + 0.1 * inward, rest + 0.1 * homeward
        allowed = workcell.cycle_time - planner.duration - planner.release - workcell.control_step
        homeward += 20 * max(rest - allowed, 0)
        return error + inward + 2e-4 * jerks[0], homeward + 1e-3 * jerks[1]

    hard: list[tuple] = []
    for generation in range(generations):
        if generation % SCREEN_EVERY == 0:
            pool = hard + draw(SCREENED)
            rows = measure(values(each.result.xfavorite for each in searches), pool)
            # The worst for each of the two legs' faults, and the slowest to come to rest.
            worst = np.argsort(-rows[:, :3], axis=0).ravel().tolist()
            hard = [pool[i] for i in list(dict.fromkeys(worst))[: 2 * HARDEST]]
        episodes, asked = hard + draw(FRESH), [search.ask() for search in searches]
        told = np.array([costs(values(points), episodes) for points in zip(*asked, strict=True)])
        for search, points, column in zip(searches, asked, told.T, strict=True):
            search.tell(points, column.tolist())
    return values(search.result.xfavorite for search in searches)


def _measures(planner: CyclePlanner, trace: Rollout) -> list[float]:
    """Each leg's faults, the time from the release to rest, the error, and each leg's jerk.

    A fault is the share by which a tolerance is missed. Speeds count ten times.
    """
    workcell, socket, cycle = planner.workcell, planner.workcell.socket, planner.workcell.cycle
    assert cycle
    seated, released = (
        round((planner.duration + each) / TIMESTEP) for each in (0, planner.release)
    )
    figures = episode_metrics(workcell, trace._replace(seated=seated, released=released))
    offset, legs = trace.tip - trace.seat, (slice(released), slice(released, None))
    # How far the bottle's rim is off the bore's, less the room that the height above it gives.
    above, tilt = offset[:, 2] - socket.depth, np.hypot(*trace.axes.T[:2])
    rim = np.hypot(*offset.T[:2]) + abs(trace.yaw_error) * np.ptp(workcell.bottle.core)
    rim += tilt * np.maximum(-above, 0) - np.maximum(above + socket.chamfer, 0)
    rim = np.where(above < 0.001, rim, 0) / socket.clearance
    height = 1000 * offset[:, 2] / SEATED_HEIGHT_MM
    middle = (seated + released) // 2
    shares = (
        [rim[:middle].max(), abs(height[seated:middle]).max()],
        [rim[middle : released + 1].max(), abs(height[middle : released + 1]).max()],
    )
    shares[1].append(figures.retreat_stray_mm / 1000 / cycle.jaw_clearance)
    haste = np.maximum(
        (abs(trace.qvel) / workcell.arm.speed_limit).max(1),
        np.linalg.norm(trace.tip_velocity, axis=1) / (workcell.tool_speed_limit or np.inf),
    )
    faults = [
        np.log1p(np.maximum(np.array(each) - TOLERANCE_SHARE, 0).sum())
        + 10 * max(haste[leg].max() - SPEED_SHARE, 0)
        + 0.01 * max(each)  # which ranks the episodes that pass
        for each, leg in zip(shares, legs, strict=True)
    ]
    moving = abs(trace.qvel).max(1) > TOLERANCE_SHARE * REST_SPEED
    moving |= abs(trace.qpos - workcell.home).max(1) > workcell.start_noise
    rest = (np.flatnonzero(moving)[-1] + 1 - released) * TIMESTEP
    step = workcell.control_step
    jerks = [
        np.sqrt(np.mean(np.diff(trace.qvel[leg][:: round(step / TIMESTEP)], 2, 0) ** 2)) / step**2
        for leg in legs
    ]
    return [*faults, rest, figures.error_mm, *jerks]
