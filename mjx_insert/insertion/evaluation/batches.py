"""Many episodes of one controller in C MuJoCo, on several threads or processes."""

import copy
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import mujoco
import numpy as np

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import CompiledController, compiled
from mjx_insert.controller.runtime import Controller
from mjx_insert.insertion.evaluation.clearances import keeps_clear
from mjx_insert.insertion.evaluation.compiled_loop import (
    CompiledLoop,
    can_compile_loop,
    try_compile_loop,
)
from mjx_insert.insertion.evaluation.rollouts import Rollout
from mjx_insert.insertion.evaluation.simulation import ControllerLike, Simulation, simulate
from mjx_insert.insertion.evaluation.workers import POOL, watching_workers

_TRIAL_EPISODES = 8  # after these, the ghost model is used only while most episodes keep clear

type Start = tuple[Episode[np.ndarray], Disturbances[np.ndarray]]
"""An episode's start and its disturbances."""
type Sampler = Callable[[Workcell], Callable[[int], Start]]
"""A function that takes a cell, and returns a function from an episode's index to its `Start`.

It may be called in a worker process.
"""


def run_episodes[Result](
    workcell: Workcell,
    controller: ControllerLike,
    sampler: Sampler,
    count: int,
    threads: int,
    measure: Callable[[Workcell, Rollout], Result],
) -> list[Result]:
    """Simulate `count` episodes, and return the result of `measure` for each, in order.

    With several threads, each gets a deep copy of the controller. Within `worker_processes`, this
    package's own controllers run in those processes instead of threads.
    """
    is_ours = type(controller) in (Controller, CompiledController)
    workers = POOL.get() if is_ours and threads > 1 else None
    parallel = min(workers.processes if workers else threads, count)
    shards = [each.tolist() for each in np.array_split(np.arange(count), parallel)]
    run_shard = functools.partial(_run_shard, workcell, sampler, measure)
    if workers:
        with watching_workers():
            results = workers.scoring.map(functools.partial(run_shard, controller), shards)
            return list(chain.from_iterable(results))
    if len(shards) == 1:
        return run_shard(controller, shards[0])
    with ThreadPoolExecutor(len(shards)) as pool:
        copies = [copy.deepcopy(controller) for _ in shards]
        return list(chain.from_iterable(pool.map(run_shard, copies, shards)))


class _Simulator:
    """A runner of one controller's episodes in C MuJoCo, with the compiled loop if possible."""

    def __init__(self, workcell: Workcell, controller: ControllerLike) -> None:
        self._workcell = workcell
        self._controller = controller
        self._scenes: dict[bool, tuple[mujoco.MjModel, mujoco.MjData]] = {}
        self._loop: CompiledLoop | None = None
        self._wants_loop = can_compile_loop(workcell, controller)

    def run(self, start: Start, ghost: bool) -> Rollout:
        """Simulate one episode. The `ghost` model is that of `scoring_model`."""
        if ghost not in self._scenes:
            model = scoring_model(self._workcell, ghost)
            self._scenes[ghost] = model, mujoco.MjData(model)
        model, data = self._scenes[ghost]
        if self._wants_loop and isinstance(self._controller, CompiledController):
            simulation = Simulation(self._workcell, model, *start, data)
            self._loop = self._loop or try_compile_loop(simulation)
            self._wants_loop = self._loop is not None
            if self._loop and self._loop.run(simulation, self._controller):
                return simulation.finish()
        # If the compiled loop failed, the Python loop repeats the episode and reports the error.
        return simulate(self._workcell, model, self._controller, *start, data)


def _run_shard[Result](
    workcell: Workcell,
    sampler: Sampler,
    measure: Callable[[Workcell, Rollout], Result],
    controller: ControllerLike,
    indices: list[int],
) -> list[Result]:
    """Simulate the episodes with these indices on one thread, and apply `measure` to each.

    Half of MuJoCo's time goes to finding that the bottle is not touching the socket or the tray. So
    an episode first runs in the ghost model, which has no such collisions, and is repeated in the
    full model unless `keeps_clear`. Either way the result is the same, bit for bit. A user's
    controller may not be deterministic, so it runs only in the full model.
    """
    if type(controller) is Controller:
        controller = compiled(controller)
    may_try_ghost = isinstance(controller, CompiledController) and not workcell.tolerances.touch
    simulator = _Simulator(workcell, controller)
    start_of = sampler(workcell)
    results: list[Result] = []
    repeats = 0
    for index in indices:
        start = start_of(index)
        ghost = may_try_ghost and 2 * repeats <= max(len(results), _TRIAL_EPISODES)
        rollout = simulator.run(start, ghost)
        met_ghost = rollout.touches["socket"].any() or rollout.touches["tray"].any()
        if ghost and (met_ghost or not keeps_clear(workcell, rollout)):
            rollout = simulator.run(start, ghost=False)
            repeats += 1
        results.append(measure(workcell, rollout))
    return results
