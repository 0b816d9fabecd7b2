"""One closed-loop episode in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

import copy
from typing import Protocol

import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Float
from mujoco import MjData, MjModel
from numpy.typing import ArrayLike

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import scene_qpos
from mjx_insert.cell.scene.neighbours import (
    fill_socket,
    has_released_bottle,
    make_neighbours,
    place_neighbours,
)
from mjx_insert.cell.scene.tray import place_tray, slot_index
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.features import Observation
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.rollouts import Recording, Rollout, TrayVisit, build_rollout
from mjx_insert.insertion.plant.closed_loop import LoopState, control
from mjx_insert.insertion.plant.disturbances import bottle_mass_ratio, joint_friction
from mjx_insert.insertion.plant.interfaces import arm_interface


class ControllerLike(Protocol):
    """What scoring needs of a controller."""

    def reset(self) -> None:
        """Begin an episode."""

    def __call__(
        self,
        qpos: np.ndarray,
        qvel: np.ndarray,
        target_pos: np.ndarray,
        target_vel: np.ndarray,
        time: float,
        /,
    ) -> ArrayLike:
        """Return an array with a command for each joint. `Controller` describes the arguments.

        In a cell that sets a range of socket yaw, the call also gets the keyword `target_yaw`. In
        a cell with a tray it gets the keyword `pick_pos`, in metres in the base frame.
        """


def disturbed_scoring_model(
    workcell: Workcell, nominal: MjModel, disturbances: Disturbances, scratch: MjData | None = None
) -> MjModel:
    """Return a copy of a model with an episode's friction, rotors, gears, gain, payload and grasp.

    MuJoCo then applies each change by its own laws. Any `scratch` data is overwritten.
    """
    model = copy.copy(nominal)
    if not any(workcell.imperfections):
        return model
    gears = workcell.gears
    motors = gears.motors.argmax(1)
    twists = gears.twists.argmax(1)[gears.flexible]
    model.dof_frictionloss[motors] = joint_friction(workcell, disturbances)
    model.dof_armature[motors] *= disturbances.armature
    model.jnt_stiffness[twists] *= disturbances.stiffness[gears.flexible]
    model.dof_damping[twists] *= disturbances.stiffness[gears.flexible]
    arm_interface(workcell).disturb_model(model, disturbances)
    bottle = model.body("bottle").id
    mass_ratio = bottle_mass_ratio(workcell, disturbances)
    model.body_mass[bottle] *= mass_ratio
    model.body_inertia[bottle] *= mass_ratio
    model.body_gravcomp[bottle] /= mass_ratio  # the robot still compensates for the nominal mass
    model.body_pos[bottle] += disturbances.grasp_offset
    mujoco.mj_setConst(model, scratch or MjData(model))
    return model


def without_bottle(holding: MjModel) -> MjModel:
    """Return a copy of a model in which the bottle weighs nothing and touches nothing."""
    model = copy.copy(holding)
    body = model.body("bottle").id
    geom = model.geom("bottle").id
    model.body_mass[body] *= 1e-6
    model.body_inertia[body] *= 1e-6
    model.geom_contype[geom] = model.geom_conaffinity[geom] = 0
    model.body_contype[body] = model.body_conaffinity[body] = 0
    return model


class Simulation:
    """The state of one episode in C MuJoCo, and the arrays that a loop over its steps fills in.

    Args:
        workcell: The cell.
        model: The cell's nominal `scoring_model`.
        episode: The start.
        disturbances: The episode's disturbances.
        data: Any data of that model to reuse, since it is slow to make.
    """

    def __init__(
        self,
        workcell: Workcell,
        model: MjModel,
        episode: Episode[np.ndarray],
        disturbances: Disturbances[np.ndarray],
        data: MjData | None = None,
    ) -> None:
        self.workcell = workcell
        self.episode = episode
        self.disturbances = disturbances
        steps = workcell.cycle_steps
        model = disturbed_scoring_model(workcell, model, disturbances, data)
        self.neighbours = None
        if disturbances.neighbours is not None:
            self.neighbours = make_neighbours(workcell, episode.target_pos, disturbances.neighbours)
            place_neighbours(model, self.neighbours)
        self.holding_model = model
        """The model while the gripper holds the bottle."""
        self.released_model = without_bottle(model) if workcell.held_steps < steps else model
        """The model after the gripper has released the bottle."""
        if has_released_bottle(workcell):
            yaw = episode.target_yaw
            fill_socket(self.released_model, None if yaw is None else float(yaw))
        self.tray = self._load_tray() if workcell.tray else None
        """The cycle's slots, or None if the cell has no tray."""
        self.data = data or MjData(model)
        self.motors = workcell.gears.motors.argmax(1)
        """The index of each motor's hinge."""
        self.substeps = round(workcell.control_step / model.opt.timestep)
        """The number of physics steps in a control step."""
        self.states = np.zeros((steps * self.substeps + 1, 1 + 2 * model.nv))
        """MuJoCo's time, positions and velocities at each physics step."""
        self.sensors = np.zeros((len(self.states), model.nsensordata))
        """MuJoCo's sensor data in each of those states."""
        self.commands = np.zeros((steps, 3, len(self.motors)))
        """Each control step's gravity torque, its command, and the delayed command that acts."""
        times = workcell.control_step * np.arange(steps + 1)[:, None]
        self.belt_velocity = np.broadcast_to(episode.velocity_at(times), (steps + 1, 3))
        """The seat's velocity at the start of each control step, in m/s."""
        self.mean_belt_velocity = self.belt_velocity
        """The velocity in m/s that the socket keeps through each control step."""
        if episode.speed_profile:
            travel = np.diff(episode.target_at(times), axis=0)
            self.mean_belt_velocity = travel / workcell.control_step
        interface = arm_interface(workcell)
        self.initial_arm_state = interface.initial_state(disturbances, episode.qpos, self.substeps)
        hinges = workcell.gears.at_motors(episode.qpos)
        mujoco.mj_resetData(model, self.data)
        self.data.qpos = scene_qpos(hinges, episode.target_pos, episode.target_yaw)
        self.states[0, 1 : 1 + model.nq] = self.data.qpos
        mujoco.mj_forward(model, self.data)

    def _load_tray(self) -> TrayVisit:
        """Fill every slot but the held bottle's in both models. A nest is filled again."""
        workcell = self.workcell
        episode = self.episode
        assert workcell.tray
        assert episode.origin_pos is not None
        assert episode.pick_pos is not None
        slots = np.arange(len(workcell.tray.slots))
        origin = slot_index(workcell, episode.origin_pos)
        following = slot_index(workcell, episode.pick_pos)
        filled = slots != origin
        place_tray(workcell, self.holding_model, filled, origin)
        place_tray(workcell, self.released_model, filled | (slots == following), following)
        substeps = round(workcell.control_step / self.holding_model.opt.timestep)
        return TrayVisit(episode.origin_pos, episode.pick_pos, workcell.returned_steps * substeps)

    def truth(self, step: int) -> Observation:
        """Return the error-free observation at the start of a control step, as a copy."""
        return true_observation(
            self.workcell,
            self.states[step * self.substeps].copy(),
            self.belt_velocity[step].copy(),
            step * self.workcell.control_step,
            self.episode.target_yaw,
            None if self.tray is None else self.tray.pick_pos.copy(),
        )

    def advance(self, step: int, controls: np.ndarray, stepper: mujoco.rollout.Rollout) -> None:
        """Simulate one control step. `controls` is one row, or a row for each physics step."""
        model = self.holding_model if step < self.workcell.held_steps else self.released_model
        substeps = self.substeps
        row = step * substeps
        socket_velocity = 1 + model.nq + self.workcell.gears.dofs
        self.states[row, socket_velocity : socket_velocity + 3] = self.mean_belt_velocity[step]
        if controls.ndim == 1:
            controls = controls[None].repeat(substeps, 0)
        stepper.rollout(
            [model],
            [self.data],
            self.states[None, row],
            controls[None],
            skip_checks=True,
            nstep=substeps,
            state=self.states[None, row + 1 : row + substeps + 1],
            sensordata=self.sensors[None, row : row + substeps],  # of the state before each step
        )

    def finish(self) -> Rollout:
        """Return the whole episode, after its last step."""
        workcell = self.workcell
        # `mj_step` leaves sites and sensors one step behind the state, so they are updated here.
        mujoco.mj_forward(self.released_model, self.data)
        self.sensors[-1] = self.data.sensordata
        rollout = build_rollout(
            workcell,
            self.released_model,
            Recording(self.states, self.sensors, *self.commands.swapaxes(0, 1)),
            seated=workcell.steps * self.substeps,
            released=workcell.held_steps * self.substeps,
            socket_yaw=self.episode.target_yaw,
            socket_velocity=self.belt_velocity[workcell.steps],
            tray=self.tray,
        )
        return rollout._replace(neighbours=self.neighbours)


def true_observation(
    workcell: Workcell,
    state: Float[np.ndarray, " state"],
    belt_velocity: Float[np.ndarray, "3"],
    time: np.ndarray | float,
    yaw: np.ndarray | None,
    pick_pos: Float[np.ndarray, "3"] | None = None,
) -> Observation:
    """Return what sensors with no errors would report, from a row of `Simulation.states`."""
    gears = workcell.gears
    qpos = state[1:]
    qvel = state[1 + len(state) // 2 :]
    return Observation(
        qpos=gears.at_links(qpos[: gears.dofs]),
        qvel=gears.at_links(qvel[: gears.dofs]),
        target_pos=qpos[gears.dofs : gears.dofs + 3],
        target_vel=belt_velocity,
        time=time,
        target_yaw=yaw,
        pick_pos=pick_pos,
    )


def simulate(
    workcell: Workcell,
    model: MjModel,
    controller: ControllerLike,
    episode: Episode[np.ndarray],
    disturbances: Disturbances[np.ndarray],
    data: MjData | None = None,
) -> Rollout:
    """Run a controller through one episode. The other arguments are those of `Simulation`.

    Raises:
        InputError: If the controller returns anything but a finite command for each joint.
    """
    simulation = Simulation(workcell, model, episode, disturbances, data)
    loop = LoopState(None, simulation.initial_arm_state)
    stepper = mujoco.rollout.Rollout(nthread=0)

    def act(_memory: None, observation: Observation) -> tuple[np.ndarray, None]:
        """Return the command of a controller that keeps its own memory."""
        qpos, qvel, target_pos, target_vel, time, yaw, pick_pos = observation
        keywords = {"target_yaw": yaw} if workcell.socket.yaw else {}
        if workcell.tray:
            keywords["pick_pos"] = pick_pos
        command = controller(qpos, qvel, target_pos, target_vel, time, **keywords)
        return _checked_command(workcell, command), None

    controller.reset()
    for step in range(workcell.cycle_steps):
        truth = simulation.truth(step)
        gravity = simulation.data.qfrc_gravcomp[simulation.motors]
        controls, command, loop = control(workcell, disturbances, act, loop, truth, step, gravity)
        simulation.commands[step] = gravity, command, loop.arm.acting
        simulation.advance(step, controls, stepper)
    return simulation.finish()


def _checked_command(workcell: Workcell, command: ArrayLike) -> np.ndarray:
    """Return a copy of a controller's command, or raise `InputError` if it is not valid."""
    joints = len(workcell.home)
    array = np.asarray(command)
    if array.shape != (joints,) or not np.isfinite(array).all():
        kind = arm_interface(workcell).commands
        raise InputError(f"A controller must return {joints} finite {kind}, not {command!r}.")
    return np.array(array, float)
