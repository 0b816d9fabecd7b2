"""The tuning of a rival's two transfers by CMA-ES, on training's simulator.

One episode in thousands decides whether a cycle passes. So each generation meets the episodes of a
large pool that have the least margin to the scorer's rules.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from comparison.tray.follower import ArmModel, Program
from comparison.tray.margins import Starts, cycle_times, make_measurer
from comparison.tray.paths import Rival
from comparison.tuning import Range, SearchSpace
from mjx_insert.cell.episodes import Episode

POPULATION = 16
"""The number of candidates in each generation."""
HARD = 24
"""The number of a generation's episodes that are the hardest known."""
FRESH = 8
"""The number of its episodes that are drawn at random, and give the mean time and error."""
ARCHIVE = 128
"""The number of hard episodes that every screening measures again, beside others of the pool."""
SCREEN_EVERY = 3
"""The number of generations from one screening to the next."""
MAX_REPAIRS = 4
"""The most rounds that are added for a program that still breaks a rule."""
RESERVE_MM = 0.04
"""The margin that tuning keeps to each rule, since the scorer's physics differs a little."""

_BATCH = POPULATION * (HARD + FRESH)
_MM_PER_RANK = 0.1  # of margin, which makes an episode one place less hard
_REPAIR_GENERATIONS = 6
_PENALTY = 0.3  # s for each millimetre by which a margin falls short
_FIRST_STEP = 0.06  # of each setting's logarithmic range

# Lengths are in metres and times in seconds. A share is a fraction of a speed limit.
_SHARED = {
    "lift": Range(0.045, 0.13, 0.2),  # the first waypoint's height above the origin
    "descent": Range(0.045, 0.12, 0.2),  # the second one's above the destination
    "lift_speed": Range(0.4, 1.1, 1.35),
    "descent_speed": Range(0.4, 1.1, 1.35),
    "lift_acceleration": Range(3, 12, 40),
    "crossing_acceleration": Range(3, 11, 40),
    "descent_acceleration": Range(3, 12, 40),
    "descent_braking": Range(2, 10, 40),
    "tool_share": Range(0.6, 0.92, 1.2),
    "joint_share": Range(0.6, 0.92, 1.3),
    "turn_share": Range(0.6, 0.92, 1.3),  # the last joint's
    "joint_space": Range(0.1, 0.5, 2.0),  # the crossing's bow. Above 0.5, a program uses `movej`
    "tracking_ramp": Range(1, 4, 12),  # the exponents of the two ramps of the belt's tracking
    "correction_ramp": Range(1, 2, 6),
    "settling": Range(0.003, 0.02, 0.2),  # the wait at the destination, beyond the latency
}
_RIVALS: dict[Rival, dict[str, Range]] = {
    "waypoints": {
        "first_blend": Range(0.01, 0.05, 0.2),
        "second_blend": Range(0.01, 0.05, 0.2),
        "lift_turn": Range(
            0.003, 0.03, 0.45
        ),  # the fraction of the turn that is made on the way up
        "descent_turn": Range(0.003, 0.02, 0.45),
    },
    "ruckig": {
        "lift_braking": Range(3, 12, 40),
        "crossing_braking": Range(3, 11, 40),
        "turn_acceleration": Range(15, 100, 200),  # rad/s²
        "lift_ramp": Range(0.003, 0.02, 0.12),
        "crossing_ramp": Range(0.003, 0.025, 0.12),
        "descent_ramp": Range(0.003, 0.025, 0.12),
        "crossing_waits": Range(0.15, 0.5, 1.0),  # the fraction of the lift's time before it begins
        "crossing_leaves": Range(0.15, 0.5, 1.0),  # the fraction of the descent's after it ends
        "turn_waits": Range(0.02, 0.2, 1.0),
        "turn_leaves": Range(0.02, 0.4, 1.0),
        "sharpening": Range(1e-5, 1e-4, 6e-4),  # as in `LegSettings`
        "feedforward": Range(0.4, 1.0, 1.8),
    },
}
_PLACING = {
    "meeting": Range(0.05, 0.18, 0.4),  # how long before it is due the path meets the seat
    "speed_gain": Range(0.3, 1.0, 1.3),  # these three are fields of `Feedback`
    "acceleration_gain": Range(0.15, 1.0, 2.5),
    "extrapolation": Range(0.1, 1.0, 2.0),
}
_FETCHING = {
    "lift_acceleration": Range(3, 16, 40),
    "lift": Range(0.045, 0.065, 0.2),
    "descent": Range(0.045, 0.065, 0.2),
    "meeting": Range(0.02, 0.1, 0.3),  # how long after the release the path leaves the seat
    "lead": Range(0.3, 1.0, 2.0),  # how long before the release the lift begins, in latencies
}
_EMPTY_BLENDS = {"first_blend": Range(0.01, 0.03, 0.2), "second_blend": Range(0.01, 0.03, 0.2)}


class Tuning(NamedTuple):
    """The outcome of `tune`."""

    program: Program
    hardest: list[int]
    """The rows of the pool's `ARCHIVE` hardest episodes for that program, the hardest first."""


def search_spaces(rival: Rival, fixed: bool) -> tuple[SearchSpace, SearchSpace]:
    """Return the settings of a rival's two transfers. In a fixed cycle, each has a `time`."""
    placing = _SHARED | _RIVALS[rival] | _PLACING
    fetching = _SHARED | _RIVALS[rival] | _FETCHING
    if rival == "ruckig":
        placing["offset_gain"] = Range(0.02, 0.3, 1.2)
    else:
        fetching |= _EMPTY_BLENDS
    if fixed:
        placing["time"] = Range(0.45, 0.78, 1.0)
        fetching["time"] = Range(0.4, 0.7, 0.9)
    return SearchSpace(placing), SearchSpace(fetching)


def first_guess(rival: Rival) -> Program:
    """Return a rival's untuned program, in which each journey takes the time that it needs."""
    placing, fetching = search_spaces(rival, fixed=False)
    return Program(rival, placing.guess, fetching.guess)


def with_fixed_times(model: ArmModel, program: Program, episodes: Episode) -> Program:
    """Return a program whose fixed times are the longest that it needs in some episodes."""
    times = cycle_times(model, program, episodes)
    return program._replace(
        placing={**program.placing, "time": times.placing.max()},
        fetching={**program.fetching, "time": times.fetching.max()},
    )


def tune(model: ArmModel, start: Program, pool: Starts, generations: int) -> Tuning:
    """Return the program with the shortest mean cycle that keeps every margin in a pool.

    The cycle is fixed if `start` has times of its own. Each transfer has its own search and its own
    cost, and the two share their episodes. The search goes on for up to `MAX_REPAIRS` short rounds,
    while any episode of the pool breaks a rule.
    """
    spaces = search_spaces(start.rival, start.is_fixed)
    searches = [
        space.start_search(values, _FIRST_STEP, POPULATION)
        for space, values in zip(spaces, (start.placing, start.fetching), strict=True)
    ]
    measure = make_measurer(model)
    random = np.random.default_rng(0)
    count = len(pool.episodes.qpos)
    allowed_error_mm = 1000 * model.workcell.tolerances.error - RESERVE_MM

    def decode(placing: np.ndarray, fetching: np.ndarray) -> Program:
        return Program(start.rival, spaces[0].decode(placing), spaces[1].decode(fetching))

    def screen(archive: list[int], part: int) -> tuple[Tuning, bool]:
        """Measure the search's mean on the archive and a part of the pool, and say if it passed."""
        others = np.roll(np.arange(count), -part * (_BATCH - ARCHIVE))
        rows = np.r_[archive, others[~np.isin(others, archive)]][:_BATCH]
        program = decode(*(search.result.xfavorite for search in searches))
        margins, _ = measure([program], pool.pick(rows))
        values = np.concatenate([*margins.placing.values(), *margins.fetching.values()])
        hardest = rows[_hardest_first(values)[:ARCHIVE]].tolist()
        return Tuning(program, hardest), bool(values.min() > RESERVE_MM / 2)

    def advance(archive: list[int]) -> None:
        rows = np.r_[archive[:HARD], random.integers(count, size=FRESH)]
        points = [search.ask() for search in searches]
        margins, times = measure(list(map(decode, *points)), pool.pick(rows))
        too_far = np.maximum(margins.error_mm[:, HARD:].mean(1) - allowed_error_mm, 0)
        shortfalls = _shortfall(margins.placing) + too_far, _shortfall(margins.fetching)
        for search, asked, time, short in zip(searches, points, times, shortfalls, strict=True):
            search.tell(asked, (time[:, HARD:].mean(1) + _PENALTY * np.log1p(short)).tolist())

    tuning = Tuning(start, list(range(ARCHIVE)))
    for generation in range(generations):
        if generation % SCREEN_EVERY == 0:
            tuning, _ = screen(tuning.hardest, generation // SCREEN_EVERY)
        advance(tuning.hardest)
    for repairs_left in reversed(range(MAX_REPAIRS + 1)):
        for part in range(math.ceil(count / (_BATCH - ARCHIVE))):
            tuning, passed = screen(tuning.hardest, part)
        if passed or not repairs_left:
            break
        for _ in range(_REPAIR_GENERATIONS):
            advance(tuning.hardest)
    return tuning


def _shortfall(margins: dict[str, Float[np.ndarray, "programs episodes"]]) -> np.ndarray:
    """Return the sum of the millimetres by which each program's worst margins are too small."""
    worst = np.nan_to_num(list(margins.values()), nan=-1000).min(-1)
    return np.maximum(RESERVE_MM - worst, 0).sum(0)


def _hardest_first(values: Float[np.ndarray, "rules episodes"]) -> np.ndarray:
    """Order episodes by taking the least margins to each rule in turn, and tight rules sooner."""
    ranks = values.argsort(1).argsort(1)
    slack = np.maximum(values - RESERVE_MM, 0) / _MM_PER_RANK
    return (ranks + slack).min(0).argsort(kind="stable")
