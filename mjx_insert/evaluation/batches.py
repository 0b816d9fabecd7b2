"""Many episodes of one controller in C MuJoCo, on several threads."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from typing import Any

import numpy as np
from mujoco import MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.controller import Controller
from mjx_insert.control.memory import initial_memory
from mjx_insert.control.policy import Policy, act
from mjx_insert.evaluation.simulator import AnyController, Simulation, checked, simulate
from mjx_insert.evaluation.traces import Trace
from mjx_insert.plant.closed_loop import LoopState, control
from mjx_insert.plant.disturbances import Disturbances

LOCKSTEP = 64  # episodes whose controllers are computed at once
LOCKSTEP_FROM = 8000  # control steps in all, from which that is worth its compile
_MAX_ROWS = 10_000  # physics steps of an episode: a batch of longer ones takes too much memory

Start = tuple[Episode, Disturbances]


def run_episodes(
    workcell: Workcell, controller: AnyController, starts: Iterable[Start], count: int, threads: int
) -> Iterator[Trace]:
    """The traces of `count` episodes, in order. Other threads get deep copies of the controller."""
    model, steps = scoring_model(workcell), count * workcell.cycle_steps
    worth_it = steps >= LOCKSTEP_FROM and workcell.cycle_time < _MAX_ROWS * model.opt.timestep

    def one_by_one(share: tuple[Start, ...]) -> list[Trace]:
        own = controller if threads == 1 else copy.deepcopy(controller)
        return [simulate(workcell, model, own, *start) for start in share]

    with ThreadPoolExecutor(threads) as pool:
        # In NumPy, a controller with a tracker takes longer than the physics, and holds the GIL.
        if type(controller) is Controller and controller.config.tracker and worth_it:
            step = _compiled_step(workcell)
            for batch in batched(starts, LOCKSTEP):
                yield from _run_in_lockstep(
                    workcell, model, step, controller.policy, batch, pool, threads
                )
        else:
            for batch in batched(starts, LOCKSTEP):  # so that few traces wait in memory
                yield from chain.from_iterable(pool.map(one_by_one, batched(batch, 8)))


def _compiled_step(workcell: Workcell) -> Callable[..., Any]:
    """The closed loop that `simulate` runs in NumPy, for a batch in JAX."""
    import jax  # slow to import, and most scores need none

    def step(
        policy: Policy,
        index: Any,
        disturbances: Disturbances,
        loop: LoopState,
        truth: Any,
        holding: Any,
    ) -> Any:
        controller = functools.partial(act, policy)
        *given, loop = control(workcell, disturbances, controller, loop, truth, index, holding)
        return (*given, loop.actuation.acting), loop

    return jax.jit(jax.vmap(step, (None, None, 0, 0, 0, 0)))


def _run_in_lockstep(
    workcell: Workcell,
    model: MjModel,
    step: Callable[..., Any],
    policy: Policy,
    starts: tuple[Start, ...],
    pool: ThreadPoolExecutor,
    threads: int,
) -> Iterator[Trace]:
    import jax

    simulations = [Simulation(workcell, model, *start) for start in starts]

    def stack(trees: list[Any]) -> Any:
        """Filled up with copies, since a batch of another size would be compiled anew."""
        return jax.tree.map(
            lambda *leaves: np.array(leaves), *trees, *trees[:1] * (LOCKSTEP - len(trees))
        )

    def advance(drives: np.ndarray, commands: np.ndarray, acting: np.ndarray, first: int) -> None:
        for index in range(first, len(simulations), threads):
            simulations[index].advance(drives[index], commands[index], acting[index])

    memory = initial_memory(policy.config)
    # In JAX's own precision: it cannot use one NumPy constant in float32 and float64 by turns.
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        loop = stack([LoopState(memory, each.at_rest) for each in simulations])
        policy, disturbances = jax.device_put((policy, stack([each for _, each in starts])))
        for index in range(len(starts[0][1].qvel)):
            truths = stack([each.truth() for each in simulations])
            given, loop = step(policy, index, disturbances, loop, *truths)
            drives, commands, acting = (np.asarray(each, float) for each in given)
            checked(workcell, commands[np.isfinite(commands).all(1).argmin()])  # the first bad one
            list(pool.map(functools.partial(advance, drives, commands, acting), range(threads)))
    return map(Simulation.trace, simulations)
