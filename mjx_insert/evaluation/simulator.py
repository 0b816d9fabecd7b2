"""Closed-loop episodes in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

from typing import Any, Protocol

import mujoco
import mujoco.rollout
import numpy as np
from mujoco import MjData, MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene import scene_qpos
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.evaluation.models import disturbed, without_bottle
from mjx_insert.evaluation.traces import Recording, Trace, build_trace
from mjx_insert.plant.closed_loop import Command, Drive, LoopState, at_rest, control
from mjx_insert.plant.disturbances import Disturbances


class AnyController(Protocol):
    """What scoring needs of a controller. `Controller` describes the arguments.

    In a cell whose socket arrives turned, it is also given `target_yaw`, by name.
    """

    def reset(self) -> None: ...

    def __call__(
        self, qpos: Any, qvel: Any, target_pos: Any, target_vel: Any, time: Any, /
    ) -> Any: ...


class Simulation:
    """One episode in a cell's `scoring_model`, one control step at a time."""

    def __init__(
        self,
        workcell: Workcell,
        model: MjModel,
        episode: Episode,
        disturbances: Disturbances,
        data: MjData | None = None,
    ) -> None:
        gears, period, steps = workcell.gears, workcell.control_step, workcell.cycle_steps
        self._workcell, self._episode, self._model = (
            workcell,
            episode,
            disturbed(workcell, model, disturbances, data),
        )
        self._data, self._stepper = data or MjData(self._model), mujoco.rollout.Rollout(nthread=0)
        mujoco.mj_resetData(self._model, self._data)
        self._hold = round(period / model.opt.timestep)
        self._arm, self._slides = slice(gears.dofs), slice(gears.dofs, gears.dofs + 3)
        self._motors = gears.motors.argmax(1)
        # MuJoCo's flat state is the time, then positions, then velocities.
        self._states = np.zeros((steps * self._hold + 1, 1 + 2 * model.nv))
        self._sensors = np.zeros((len(self._states), model.nsensordata))
        self._qpos, self._qvel = np.hsplit(self._states[:, 1:], 2)
        start = gears.at_motors(episode.qpos), episode.target_pos, episode.target_yaw
        self._data.qpos = self._qpos[0] = scene_qpos(*start)
        times = period * np.arange(steps + 1)[:, None]
        self._belt = self._travel = np.broadcast_to(episode.velocity_at(times), (steps + 1, 3))
        if episode.surge:  # the socket keeps one speed through each control step
            self._travel = np.diff(episode.target_at(times), axis=0) / period
        self._torques: list[tuple[Command, Command, Command]] = []
        self.at_rest = at_rest(workcell, disturbances, episode.qpos, self._hold)
        """The plant's state before the first command."""
        mujoco.mj_forward(self._model, self._data)

    def truth(self) -> tuple[Observation, Command]:
        """The state now, as copies, and the torque that holds the arm up."""
        step, gears = len(self._torques), self._workcell.gears
        qpos, qvel = self._qpos[step * self._hold], self._qvel[step * self._hold]
        links = gears.at_links(qpos[self._arm]), gears.at_links(qvel[self._arm])
        now = map(np.array, (*links, qpos[self._slides], self._belt[step]))
        told = [*now, step * self._workcell.control_step, self._episode.target_yaw]
        return Observation._make(told), self._data.qfrc_gravcomp[self._motors]

    def advance(self, drive: Drive, command: Command, acting: Command) -> None:
        """Applies what the plant gave. The commands, as issued and as they act, are recorded."""
        step, hold = len(self._torques), self._hold
        self._torques.append((command, acting, self._data.qfrc_gravcomp[self._motors]))
        if step == self._workcell.held_steps:
            self._model = without_bottle(self._model)
        self._qvel[row := step * hold, self._slides] = self._travel[step]
        self._stepper.rollout(
            [self._model],
            [self._data],
            self._states[None, row],
            drive[None] if drive.ndim == 2 else drive[None, None].repeat(hold, 1),
            skip_checks=True,
            nstep=hold,
            state=self._states[None, row + 1 : row + hold + 1],
            sensordata=self._sensors[None, row : row + hold],  # sensors see the state before a step
        )

    def trace(self) -> Trace:
        """The whole episode, after its last step."""
        workcell, (commands, acting, holding) = self._workcell, np.swapaxes(self._torques, 0, 1)
        # Sites and sensors lag one step behind the state, until this.
        mujoco.mj_forward(self._model, self._data)
        self._sensors[-1] = self._data.sensordata
        recording = Recording(self._states, self._sensors, holding, commands, acting)
        events = workcell.steps * self._hold, workcell.held_steps * self._hold
        socket = self._episode.target_yaw, self._belt[workcell.steps]
        return build_trace(workcell, self._model, recording, *events, *socket)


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
    loop = LoopState(None, simulation.at_rest)

    def act(_memory: None, observation: Observation) -> tuple[Command, None]:
        """Such a controller keeps its own memory."""
        turned = {"target_yaw": observation.target_yaw} if workcell.socket.yaw else {}
        return checked(workcell, controller(*observation[:5], **turned)), None

    controller.reset()
    for step in range(workcell.cycle_steps):
        truth, holding = simulation.truth()
        drive, command, loop = control(workcell, disturbances, act, loop, truth, step, holding)
        simulation.advance(drive, command, loop.actuation.acting)
    return simulation.trace()


def checked(workcell: Workcell, command: Any) -> Command:
    """A copy of what a controller returned. Raises `InputError` if it is no command."""
    joints, kind = len(workcell.home), "joint targets" if workcell.servo else "torques"
    if np.shape(command) != (joints,) or not np.isfinite(command).all():
        raise InputError(f"A controller must return {joints} finite {kind}, not {command!r}.")
    return np.array(command, float)
