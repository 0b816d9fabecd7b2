"""Compares the contact forces of training with C MuJoCo's, as the bottle coasts into the socket."""

from typing import NamedTuple

import jax
import mujoco
import numpy as np

import mjx_insert
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.imperfections import sample_flaws
from mjx_insert.cell.reach import tip_jacobian, upright_poses
from mjx_insert.cell.scene import scoring_model
from mjx_insert.task.attempt import Task, make_task
from mjx_insert.task.plant import make_forces

SECONDS = 0.1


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


def start_of(task: Task, strike: Strike) -> tuple[np.ndarray, np.ndarray]:
    """The joint angles and speeds."""
    point = (np.array(task.cell.socket.position_mm) + strike.offset) / 1000
    (qpos,) = upright_poses(task.arm, task.cell.home, point[None])
    motion = np.pad(strike.velocity, (0, 3)) / 1000
    return qpos, motion @ np.linalg.pinv(tip_jacobian(task.arm.chain, qpos), rcond=1e-4)


def in_training(task: Task, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """The size of the force at each physics step, for a batch of starts."""
    cell, timestep = task.cell, task.cell.control_step / task.substeps
    still = Episode(cell.home, np.array(cell.socket.position_mm) / 1000, np.zeros(3))
    forces = make_forces(cell, task.arm, task.mass, timestep, still, sample_flaws(cell, 0, 0))

    def coast(qpos: jax.Array, qvel: jax.Array) -> jax.Array:
        return mjx_insert.rollout(
            task.model,
            lambda _qpos, qvel, _index: 0 * qvel,
            qpos,
            qvel,
            round(SECONDS / timestep),
            scheme="leapfrog",
            forces=forces,
            engine=task.choice.engine,
        ).kept[:, 0]

    return np.linalg.norm(jax.jit(jax.vmap(coast))(qpos, qvel), axis=-1)


def in_c_mujoco(task: Task, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """The same in the scene that scores a controller."""
    model, sizes = scoring_model(task.cell), []
    for angles, speeds in zip(qpos, qvel, strict=True):
        data = mujoco.MjData(model)
        data.qpos[: model.nu], data.qvel[: model.nu] = angles, speeds
        while data.time < SECONDS - 1e-9:
            mujoco.mj_step(model, data)
            sizes.append(np.linalg.norm(data.sensor("socket_force").data))
    return np.reshape(sizes, (len(qpos), -1))


def compare() -> dict[str, np.ndarray]:
    """For each strike, the peak in N and the impulse in N s: in training, then in C MuJoCo."""
    task = make_task(mjx_insert.load_cell("tight"), "auto")
    qpos, qvel = np.stack([start_of(task, strike) for strike in STRIKES.values()], axis=1)
    both = [simulator(task, qpos, qvel) for simulator in (in_training, in_c_mujoco)]
    columns = [each.max(1) for each in both] + [each.mean(1) * SECONDS for each in both]
    return dict(zip(STRIKES, np.transpose(columns), strict=True))


if __name__ == "__main__":
    print(
        "| Strike | Peak (N) | In C MuJoCo | Impulse (N s) | In C MuJoCo |\n|---|---|---|---|---|"
    )
    for name, row in compare().items():
        print("| {} | {:.0f} | {:.0f} | {:.3f} | {:.3f} |".format(name, *row))
