"""Closed-loop episodes in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

from typing import Any, NamedTuple, Protocol

import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Bool, Float
from mujoco import MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene import scene_qpos
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.evaluation.models import disturbed, without_bottle
from mjx_insert.plant.closed_loop import LoopState, at_rest, control
from mjx_insert.plant.disturbances import Disturbances


class AnyController(Protocol):
    """What scoring needs of a controller. `Controller` describes the arguments.

    In a cell whose socket arrives turned, it is also given `target_yaw`, by name.
    """

    def reset(self) -> None: ...

    def __call__(
        self, qpos: Any, qvel: Any, target_pos: Any, target_vel: Any, time: Any, /
    ) -> Any: ...


class Trace(NamedTuple):
    """One episode at every physics step, the start included, in SI units and the cell frame."""

    time: Float[np.ndarray, " rows"]
    qpos: Float[np.ndarray, "rows joints"]
    """Of the links, as is the next."""
    qvel: Float[np.ndarray, "rows joints"]
    seat: Float[np.ndarray, "rows 3"]
    torque: Float[np.ndarray, "steps joints"]
    """One row for each control step, without gravity: as commanded, or a servo's at its peak."""
    load: Float[np.ndarray, "steps joints"]
    """The motors' whole torque, with what holds the arm up."""
    socket_force: Float[np.ndarray, " rows"]
    touches: dict[str, Bool[np.ndarray, " rows"]]
    """Where there is contact, under the keys "socket", "belt", "self" and "obstacle"."""
    tip: Float[np.ndarray, "rows 3"]
    """The middle of the bottle's base, or of where it was held."""
    tip_velocity: Float[np.ndarray, "rows 3"]
    axes: Float[np.ndarray, "rows 3"]
    """The flange's z axis."""
    yaw_error: Float[np.ndarray, " rows"]
    """To the nearest of the socket's equal poses. Zero where the turn does not matter."""
    seated: int
    """The row at which the bottle is due in its seat. The properties are of that row."""
    released: int
    """The last row in which the gripper holds it."""
    relative_velocity: Float[np.ndarray, "3"]
    """Of the bottle to the socket, at the row `seated`."""

    @property
    def offset(self) -> Float[np.ndarray, "3"]:
        """From the seat to the bottle's base."""
        return self.tip[self.seated] - self.seat[self.seated]

    @property
    def axis(self) -> Float[np.ndarray, "3"]:
        """The flange's z axis."""
        return self.axes[self.seated]


def simulate(
    workcell: Workcell,
    model: MjModel,
    controller: AnyController,
    episode: Episode,
    disturbances: Disturbances,
) -> Trace:
    """Runs one episode in a cell's `scoring_model`."""
    model, gears = disturbed(workcell, model, disturbances), workcell.gears
    data, period = mujoco.MjData(model), workcell.control_step
    hold, steps = round(period / model.opt.timestep), workcell.cycle_steps
    arm, slides, motors = (
        slice(gears.dofs),
        slice(gears.dofs, gears.dofs + 3),
        gears.motors.argmax(1),
    )
    # MuJoCo's flat state is the time, then positions, then velocities.
    states = np.zeros((steps * hold + 1, 1 + 2 * model.nv))
    sensors, (qpos, qvel) = np.zeros((len(states), model.nsensordata)), np.hsplit(states[:, 1:], 2)
    data.qpos = qpos[0] = scene_qpos(
        gears.at_motors(episode.qpos), episode.target_pos, episode.target_yaw
    )
    times = period * np.arange(steps + 1)[:, None]
    belt = np.broadcast_to(episode.velocity_at(times), (steps + 1, 3))
    travel = np.diff(episode.target_at(times), axis=0) / period if episode.surge else belt
    commands, acting, holding = [], [], []
    loop = LoopState(None, at_rest(workcell, disturbances, episode.qpos, hold))

    def command(_memory: None, observation: Observation) -> tuple[np.ndarray, None]:
        turned = {"target_yaw": observation.target_yaw} if workcell.socket.yaw else {}
        commands.append(_checked(workcell, controller(*observation[:5], **turned)))
        return commands[-1], None

    controller.reset()
    mujoco.mj_forward(model, data)
    with mujoco.rollout.Rollout(nthread=0) as stepper:
        for step, row in enumerate(range(0, steps * hold, hold)):
            if step == workcell.held_steps:
                model = without_bottle(model)
            qvel[row, slides] = travel[step]
            links = gears.at_links(qpos[row, arm]), gears.at_links(qvel[row, arm])
            # Copies, which a controller is free to change.
            now = map(np.array, (*links, qpos[row, slides], belt[step]))
            truth = Observation._make([*now, step * period, episode.target_yaw])
            holding.append(data.qfrc_gravcomp[motors])
            drive, loop = control(workcell, disturbances, command, loop, truth, step, holding[-1])
            acting.append(loop.actuation.acting)
            stepper.rollout(
                [model],
                [data],
                states[None, row],
                drive[None] if drive.ndim == 2 else drive[None, None].repeat(hold, 1),
                skip_checks=True,
                nstep=hold,
                state=states[None, row + 1 : row + hold + 1],
                sensordata=sensors[None, row : row + hold],  # sensors see the state before a step
            )
    # Sites and sensors lag one step behind the state, until this.
    mujoco.mj_forward(model, data)
    sensors[-1] = data.sensordata

    def read(name: str) -> np.ndarray:
        if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, name) < 0:
            return np.zeros((len(sensors), 1))
        sensor = model.sensor(name)
        return sensors[:, sensor.adr[0] :][:, : sensor.dim[0]]

    torque, load = np.array(commands), np.add(acting, holding)
    if workcell.servo:
        loads = np.hstack([read(f"load_{name}") for name in workcell.arm.joint_names])
        loads = loads[:-1].reshape(steps, hold, -1)
        load = np.take_along_axis(loads, abs(loads).argmax(1)[:, None], 1)[:, 0]
        torque = load - holding
    seated, kinds = workcell.steps * hold, ("socket", "belt", "self", "obstacle")
    return Trace(
        time=states[:, 0],
        qpos=gears.at_links(qpos[:, arm]),
        qvel=gears.at_links(qvel[:, arm]),
        seat=qpos[:, slides],
        torque=torque,
        load=load,
        socket_force=np.linalg.norm(read("socket_force"), axis=1),
        touches={name: read(f"{name}_contacts")[:, 0] > 0 for name in kinds},
        tip=read("tip_position"),
        tip_velocity=read("tip_velocity"),
        axes=read("tip_axis"),
        yaw_error=_yaw_error(workcell, read("tip_heading"), episode.target_yaw),
        seated=seated,
        released=workcell.held_steps * hold,
        relative_velocity=read("tip_velocity")[seated] - belt[workcell.steps],
    )


def _yaw_error(workcell: Workcell, heading: Float[np.ndarray, "rows 3"], yaw: Any) -> np.ndarray:
    if yaw is None:
        return np.zeros(len(heading))
    half = workcell.socket.yaw_period / 2
    return (np.arctan2(heading[:, 1], heading[:, 0]) - yaw + half) % (2 * half) - half


def _checked(workcell: Workcell, command: Any) -> np.ndarray:
    joints, kind = len(workcell.home), "joint targets" if workcell.servo else "torques"
    if np.shape(command) != (joints,) or not np.isfinite(command).all():
        raise InputError(f"A controller must return {joints} finite {kind}, not {command!r}.")
    return np.array(command, float)
