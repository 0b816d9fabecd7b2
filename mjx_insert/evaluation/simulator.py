"""Closed-loop episodes in C MuJoCo, with fine steps and real contacts. No JAX is involved."""

from typing import Any, NamedTuple, Protocol

import mujoco
import mujoco.rollout
import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.schema import Cell
from mjx_insert.errors import InputError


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
    cell: Cell, model: mujoco.MjModel, controller: AnyController, episode: Episode
) -> Trace:
    """Runs one episode in a cell's `scoring_model`."""
    data = mujoco.MjData(model)
    joints, hold = model.nu, round(cell.control_step / model.opt.timestep)
    rows = cell.motion.steps * hold + 1
    # MuJoCo's flat state is the time, then positions, then velocities.
    states, sensors = np.zeros((rows, 1 + 2 * model.nv)), np.zeros((rows, model.nsensordata))
    qpos, qvel = np.hsplit(states[:, 1:], 2)
    qpos[0], qvel[0, joints:] = np.r_[episode.qpos, episode.target_pos], episode.target_vel
    torques = np.zeros((cell.motion.steps, joints))

    controller.reset()
    with mujoco.rollout.Rollout(nthread=0) as stepper:
        for step, row in enumerate(range(0, rows - 1, hold)):
            now, rates = qpos[row].copy(), qvel[row].copy()
            arm, seat = (now[:joints], rates[:joints]), (now[joints:], rates[joints:])
            torques[step] = _checked(controller(*arm, *seat, step * cell.control_step), joints)
            stepper.rollout(
                [model],
                [data],
                states[None, row],
                torques[None, None, step].repeat(hold, 1),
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
        torque=torques,
        socket_force=np.linalg.norm(read("socket_force"), axis=1),
        touches={name: touches(name) for name in ("socket", "belt", "self", "obstacle")},
        offset=tip.xpos - data.site("seat").xpos,
        axis=tip.xmat[2::3].copy(),
        relative_velocity=jacobian @ data.qvel - data.qvel[joints:],
    )


def _checked(torque: Any, joints: int) -> Any:
    if np.shape(torque) != (joints,) or not np.isfinite(torque).all():
        raise InputError(f"A controller must return {joints} finite torques, not {torque!r}.")
    return torque
