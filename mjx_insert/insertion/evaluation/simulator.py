"""Closed-loop episodes in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

from collections.abc import Callable
from typing import Any, Protocol

import mujoco.rollout
import numpy as np
from mujoco import MjData, MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import CompiledController
from mjx_insert.controller.features import Observation
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.compiled import CompiledLoop, compiled_loop
from mjx_insert.insertion.evaluation.simulation import Simulation
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.plant.closed_loop import Command, LoopState, control


class AnyController(Protocol):
    """What scoring needs of a controller. `Controller` describes the arguments.

    In a cell whose socket arrives turned, it is also given `target_yaw`, by name.
    """

    def reset(self) -> None: ...

    def __call__(
        self, qpos: Any, qvel: Any, target_pos: Any, target_vel: Any, time: Any, /
    ) -> Any: ...


def simulate(
    workcell: Workcell,
    model: MjModel,
    controller: AnyController,
    episode: Episode,
    disturbances: Disturbances,
    data: MjData | None = None,
) -> Trace:
    """Runs one episode in a cell's `scoring_model`, on any `data` of that."""
    simulation = Simulation(workcell, model, episode, disturbances, data)
    loop, stepper = LoopState(None, simulation.at_rest), mujoco.rollout.Rollout(nthread=0)

    def act(_memory: None, observation: Observation) -> tuple[Command, None]:
        """Such a controller keeps its own memory."""
        turned = {"target_yaw": observation.target_yaw} if workcell.socket.yaw else {}
        return checked(workcell, controller(*observation[:5], **turned)), None

    controller.reset()
    for step in range(workcell.cycle_steps):
        truth, holding = simulation.truth(step), simulation.data.qfrc_gravcomp[simulation.motors]
        drive, command, loop = control(workcell, disturbances, act, loop, truth, step, holding)
        simulation.torques[step] = holding, command, loop.actuation.acting
        simulation.advance(step, drive, stepper)
    return simulation.trace()


def quick_simulate(workcell: Workcell, controller: AnyController) -> Callable[..., Trace]:
    """`simulate` for this cell and controller. Its loop runs as C where the controller does."""
    if (
        not isinstance(controller, CompiledController)
        or workcell.actuator
        or len(controller.config.torque_limit) != len(workcell.home)
    ):
        return lambda model, *rest: simulate(workcell, model, controller, *rest)
    loops: list[CompiledLoop | None] = []

    def run(model: MjModel, episode: Episode, disturbances: Disturbances, data: MjData) -> Trace:
        simulation = Simulation(workcell, model, episode, disturbances, data)
        loops[:] = loops or [compiled_loop(simulation)]
        if loops[0] and loops[0].run(simulation, controller):
            return simulation.trace()
        # After a failure in C, this one says what went wrong.
        return simulate(workcell, model, controller, episode, disturbances, data)

    return run


def checked(workcell: Workcell, command: Any) -> Command:
    """A copy of what a controller returned. Raises `InputError` if it is no command."""
    joints, kind = len(workcell.home), "joint targets" if workcell.servo else "torques"
    if np.shape(command) != (joints,) or not np.isfinite(command).all():
        raise InputError(f"A controller must return {joints} finite {kind}, not {command!r}.")
    return np.array(command, float)
