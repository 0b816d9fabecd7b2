"""Closed-loop episodes in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

import copy
from typing import Any, NamedTuple, Protocol

import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Bool, Float
from mujoco import MjModel

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.observation import Observation
from mjx_insert.errors import InputError
from mjx_insert.plant.closed_loop import LoopState, at_rest, control
from mjx_insert.plant.disturbances import Disturbances, bottle_mass_ratio, joint_friction


class AnyController(Protocol):
    """What scoring needs of a controller. `Controller` describes the arguments."""

    def reset(self) -> None: ...

    def __call__(
        self, qpos: Any, qvel: Any, target_pos: Any, target_vel: Any, time: Any, /
    ) -> Any: ...


class Trace(NamedTuple):
    """One episode at every physics step, the start included, in SI units."""

    time: Float[np.ndarray, " rows"]
    qpos: Float[np.ndarray, "rows joints"]
    qvel: Float[np.ndarray, "rows joints"]
    seat: Float[np.ndarray, "rows 3"]
    torque: Float[np.ndarray, "steps joints"]
    """One row for each control step, as commanded."""
    socket_force: Float[np.ndarray, " rows"]
    touches: dict[str, Bool[np.ndarray, " rows"]]
    """Where there is contact, under the keys "socket", "belt", "self" and "obstacle"."""
    offset: Float[np.ndarray, "3"]
    """From the seat to the bottle's base. This and the next two are at the last step."""
    axis: Float[np.ndarray, "3"]
    relative_velocity: Float[np.ndarray, "3"]


def simulate(
    workcell: Workcell,
    model: MjModel,
    controller: AnyController,
    episode: Episode,
    disturbances: Disturbances,
) -> Trace:
    """Runs one episode in a cell's `scoring_model`."""
    model = _disturbed(workcell, model, disturbances)
    data, joints = mujoco.MjData(model), model.nu
    hold = round(workcell.control_step / model.opt.timestep)
    rows = workcell.steps * hold + 1
    # MuJoCo's flat state is the time, then positions, then velocities.
    states, sensors = np.zeros((rows, 1 + 2 * model.nv)), np.zeros((rows, model.nsensordata))
    qpos, qvel = np.hsplit(states[:, 1:], 2)
    qpos[0], qvel[0, joints:] = np.r_[episode.qpos, episode.target_pos], episode.target_vel
    commands, loop = [], LoopState(None, at_rest(workcell))

    def command(_memory: None, observation: Observation) -> tuple[np.ndarray, None]:
        commands.append(_checked(controller(*observation), joints))
        return commands[-1], None

    controller.reset()
    with mujoco.rollout.Rollout(nthread=0) as stepper:
        for step, row in enumerate(range(0, rows - 1, hold)):
            # Copies, which a controller is free to change.
            now = qpos[row, :joints], qvel[row, :joints], qpos[row, joints:], qvel[row, joints:]
            truth = Observation._make([*map(np.array, now), step * workcell.control_step])
            torque, loop = control(workcell, disturbances, command, loop, truth, step)
            stepper.rollout(
                [model],
                [data],
                states[None, row],
                torque[None, None].repeat(hold, 1),
                skip_checks=True,
                nstep=hold,
                state=states[None, row + 1 : row + hold + 1],
                sensordata=sensors[None, row : row + hold],  # sensors see the state before a step
            )
    # Sites and sensors lag one step behind the state, until this.
    mujoco.mj_forward(model, data)
    sensors[-1] = data.sensordata

    def read(name: str) -> np.ndarray:
        sensor = model.sensor(name)
        return sensors[:, sensor.adr[0] :][:, : sensor.dim[0]]

    def touches(name: str) -> np.ndarray:
        present = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_SENSOR, f"{name}_contacts") >= 0
        return read(f"{name}_contacts")[:, 0] > 0 if present else np.zeros(rows, bool)

    tip, jacobian = data.site("tip"), np.zeros((3, model.nv))
    mujoco.mj_jacSite(model, data, jacobian, None, tip.id)
    return Trace(
        time=states[:, 0],
        qpos=qpos[:, :joints],
        qvel=qvel[:, :joints],
        seat=qpos[:, joints:],
        torque=np.array(commands),
        socket_force=np.linalg.norm(read("socket_force"), axis=1),
        touches={name: touches(name) for name in ("socket", "belt", "self", "obstacle")},
        offset=tip.xpos - data.site("seat").xpos,
        axis=tip.xmat[2::3].copy(),
        relative_velocity=jacobian @ data.qvel - data.qvel[joints:],
    )


def _disturbed(workcell: Workcell, nominal: MjModel, disturbances: Disturbances) -> MjModel:
    """The model with the episode's friction and payload, which MuJoCo applies by its own laws."""
    if not disturbances.friction.any() and not disturbances.payload:
        return nominal
    model = copy.copy(nominal)
    model.dof_frictionloss[: model.nu] = joint_friction(workcell, disturbances)
    bottle, scale = model.body("bottle").id, bottle_mass_ratio(workcell, disturbances)
    model.body_mass[bottle] *= scale
    model.body_inertia[bottle] *= scale
    model.body_gravcomp[bottle] /= scale  # the robot still compensates for the nominal mass
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _checked(torque: Any, joints: int) -> np.ndarray:
    if np.shape(torque) != (joints,) or not np.isfinite(torque).all():
        raise InputError(f"A controller must return {joints} finite torques, not {torque!r}.")
    return np.array(torque, float)
