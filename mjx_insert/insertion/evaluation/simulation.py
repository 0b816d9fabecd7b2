"""The state of one episode in C MuJoCo, and its record."""

from typing import Any

import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Float
from mujoco import MjData, MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import scene_qpos
from mjx_insert.cell.scene.neighbours import fill_socket, make_neighbours, place_neighbours
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.features import Observation
from mjx_insert.insertion.evaluation.models import disturbed, without_bottle
from mjx_insert.insertion.evaluation.traces import Recording, Trace, build_trace
from mjx_insert.insertion.plant.closed_loop import Drive, at_rest


class Simulation:
    """One episode in a cell's `scoring_model`, on any `data` of that. A loop fills in its rows."""

    def __init__(
        self,
        workcell: Workcell,
        model: MjModel,
        episode: Episode,
        disturbances: Disturbances,
        data: MjData | None = None,
    ) -> None:
        gears, period, steps = workcell.gears, workcell.control_step, workcell.cycle_steps
        self.workcell, self.episode, self.disturbances = workcell, episode, disturbances
        model = disturbed(workcell, model, disturbances, data)
        self.neighbours = None
        if disturbances.neighbours is not None:
            self.neighbours = make_neighbours(workcell, episode.target_pos, disturbances.neighbours)
            place_neighbours(model, self.neighbours)
        self.models = model, without_bottle(model) if workcell.held_steps < steps else model
        """While the gripper holds the bottle, and after."""
        if workcell.cycle and workcell.belt.pitch:
            fill_socket(self.models[1], episode.target_yaw)
        self.data, self.motors = data or MjData(model), gears.motors.argmax(1)
        self.hold = round(period / model.opt.timestep)
        """The physics steps in a control step."""
        self.states = np.zeros((steps * self.hold + 1, 1 + 2 * model.nv))
        """The time, then positions, then velocities."""
        self.sensors = np.zeros((len(self.states), model.nsensordata))
        self.torques = np.zeros((steps, 3, len(self.motors)))
        """The torque that holds the arm up, and the command as issued and as it acts."""
        times = period * np.arange(steps + 1)[:, None]
        self.belt = self.travel = np.broadcast_to(episode.velocity_at(times), (steps + 1, 3))
        if episode.speed_profile:  # the socket keeps one speed through each control step
            self.travel = np.diff(episode.target_at(times), axis=0) / period
        self.at_rest = at_rest(workcell, disturbances, episode.qpos, self.hold)
        mujoco.mj_resetData(model, self.data)
        start = gears.at_motors(episode.qpos), episode.target_pos, episode.target_yaw
        self.data.qpos = self.states[0, 1 : 1 + model.nq] = scene_qpos(*start)
        mujoco.mj_forward(model, self.data)

    def truth(self, step: int) -> Observation:
        """At the start of a control step, as copies."""
        state, time = self.states[step * self.hold].copy(), step * self.workcell.control_step
        belt = self.belt[step].copy()
        return true_observation(self.workcell, state, belt, time, self.episode.target_yaw)

    def advance(self, step: int, drive: Drive, stepper: mujoco.rollout.Rollout) -> None:
        """Takes the physics steps of one control step."""
        model, hold = self.models[step >= self.workcell.held_steps], self.hold
        row, slides = step * hold, 1 + model.nq + self.workcell.gears.dofs
        self.states[row, slides : slides + 3] = self.travel[step]
        stepper.rollout(
            [model],
            [self.data],
            self.states[None, row],
            drive[None] if drive.ndim == 2 else drive[None, None].repeat(hold, 1),
            skip_checks=True,
            nstep=hold,
            state=self.states[None, row + 1 : row + hold + 1],
            sensordata=self.sensors[None, row : row + hold],  # sensors see the state before a step
        )

    def trace(self) -> Trace:
        """The whole episode, after its last step."""
        workcell, model = self.workcell, self.models[1]
        # Sites and sensors lag one step behind the state, until this.
        mujoco.mj_forward(model, self.data)
        self.sensors[-1] = self.data.sensordata
        recording = Recording(self.states, self.sensors, *self.torques.swapaxes(0, 1))
        events = workcell.steps * self.hold, workcell.held_steps * self.hold
        socket = self.episode.target_yaw, self.belt[workcell.steps]
        trace = build_trace(workcell, model, recording, *events, *socket)
        return trace._replace(neighbours=self.neighbours)


def true_observation(
    workcell: Workcell, state: Float[Any, " state"], belt: Float[Any, "3"], time: Any, yaw: Any
) -> Observation:
    """What a controller with no errors would be told, from a row of `Simulation.states`."""
    gears, qpos, qvel = workcell.gears, state[1:], state[1 + len(state) // 2 :]
    links = gears.at_links(qpos[: gears.dofs]), gears.at_links(qvel[: gears.dofs])
    return Observation(*links, qpos[gears.dofs : gears.dofs + 3], belt, time, yaw)
