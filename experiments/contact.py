"""Compares the contact forces of training with C MuJoCo's, as the bottle coasts into the socket."""

from typing import NamedTuple

import jax
import mujoco
import numpy as np

import mjx_insert
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.forces import make_forces
from mjx_insert.insertion.task.task import InsertionTask, make_task
from mjx_insert.robot.inverse_kinematics import solve_upright_ik, tip_jacobian

SECONDS = 0.1

Outcome = tuple[np.ndarray, np.ndarray]


class Strike(NamedTuple):
    """The bottle's base at the start, relative to the seat, in mm and mm/s."""

    offset: tuple[float, float, float]
    velocity: tuple[float, float, float]


STRIKES = {
    "Chamfer, 20 mm/s": Strike((0.8, 0, 29.0), (0, 0, -20)),
    "Chamfer, 50 mm/s": Strike((0, 0.8, 29.5), (0, 0, -50)),
    "Chamfer, 200 mm/s": Strike((-0.6, 0.6, 31), (0, 0, -200)),
    "Bore, 20 mm/s": Strike((0, 0, 15), (20, 0, 0)),
    "Bore, 10 mm/s, sliding at 100": Strike((0, 0, 25), (0, 10, -100)),
    "Floor, 50 mm/s": Strike((0, 0, 0), (0, 0, -50)),
    "Top face, 50 mm/s": Strike((5, 0, 31), (0, 0, -50)),
}


def start_of(task: InsertionTask, strike: Strike) -> tuple[np.ndarray, np.ndarray]:
    """The joint angles and speeds."""
    point = task.workcell.socket.position + np.array(strike.offset) / 1000
    (qpos,) = solve_upright_ik(task.arm, task.workcell.home, point[None])
    motion = np.pad(strike.velocity, (0, 3)) / 1000
    return qpos, motion @ np.linalg.pinv(tip_jacobian(task.arm.chain, qpos), rcond=1e-4)


def in_training(task: InsertionTask, qpos: np.ndarray, qvel: np.ndarray) -> Outcome:
    """The peak force and the last joint speeds, for a batch of starts."""
    workcell, timestep = task.workcell, task.workcell.control_step / task.substeps
    still = Episode(workcell.home, workcell.socket.position, np.zeros(3))
    forces = make_forces(workcell, timestep, still, sample_disturbances(workcell, 0, 0))

    def coast(qpos: jax.Array, qvel: jax.Array) -> mjx_insert.Trajectory:
        return mjx_insert.rollout(
            task.model,
            lambda _qpos, qvel, _index: 0 * qvel,
            qpos,
            qvel,
            round(SECONDS / timestep),
            scheme="leapfrog",
            forces=forces,
            engine=task.choice.engine,
        )

    result = jax.jit(jax.vmap(coast))(qpos, qvel)
    return np.linalg.norm(result.kept.contact, axis=-1).max((1, 2)), np.array(result.qvel[:, -1])


def in_c_mujoco(task: InsertionTask, qpos: np.ndarray, qvel: np.ndarray) -> Outcome:
    """The same in the scene that scores a controller."""
    model, peaks, last = scoring_model(task.workcell), np.zeros(len(qpos)), np.zeros_like(qvel)
    for index in range(len(qpos)):
        data = mujoco.MjData(model)
        data.qpos[: model.nu], data.qvel[: model.nu] = qpos[index], qvel[index]
        while data.time < SECONDS - 1e-9:
            mujoco.mj_step(model, data)
            peaks[index] = max(peaks[index], np.linalg.norm(data.sensor("socket_force").data))
        last[index] = data.qvel[: model.nu]
    return peaks, last


def compare() -> dict[str, np.ndarray]:
    """For each strike, the peak in N and the change of speed in mm/s: in training, then in C."""
    task = make_task(make_workcell(mjx_insert.load_cell("tight")), "auto")
    qpos, qvel = np.stack([start_of(task, strike) for strike in STRIKES.values()], axis=1)
    peaks, last = zip(in_training(task, qpos, qvel), in_c_mujoco(task, qpos, qvel), strict=True)
    change = np.einsum("bsj,sjx->bsx", last - qvel, tip_jacobian(task.arm.chain, qpos)[..., :3])
    columns = np.vstack([*peaks, 1000 * np.linalg.norm(change, axis=-1)])
    return dict(zip(STRIKES, columns.T, strict=True))


if __name__ == "__main__":
    print("| Strike | Peak force (N) | In C MuJoCo | Change of velocity (mm/s) | In C MuJoCo |")
    print("|---" * 5 + "|")
    for name, row in compare().items():
        print(f"| {name} |", *(f"{value:.3g} |" for value in row))
