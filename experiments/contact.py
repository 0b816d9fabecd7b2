"""Compare the contact forces of training with C MuJoCo's, as the bottle coasts into the socket."""

from typing import NamedTuple

import jax
import mujoco
import numpy as np
from harness.markdown import table_header, table_line

import mjx_insert
from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.forces import make_forces
from mjx_insert.insertion.task.dynamics import InsertionTask, make_task
from mjx_insert.robot.inverse_kinematics import solve_upright_ik, tip_jacobian

DURATION = 0.1
"""The time for which the arm coasts, in seconds."""


class Impact(NamedTuple):
    """The initial state of the bottle's base, relative to the seat."""

    offset_mm: tuple[float, float, float]
    velocity_mm_s: tuple[float, float, float]


class Response(NamedTuple):
    """The response of one simulation to the impacts, with a number for each of them."""

    peak_force_n: np.ndarray
    velocity_change_mm_s: np.ndarray
    """The size of the change in the velocity of the bottle's base."""


IMPACTS = {
    "Chamfer, 20 mm/s": Impact((0.8, 0, 29.0), (0, 0, -20)),
    "Chamfer, 50 mm/s": Impact((0, 0.8, 29.5), (0, 0, -50)),
    "Chamfer, 200 mm/s": Impact((-0.6, 0.6, 31), (0, 0, -200)),
    "Bore, 20 mm/s": Impact((0, 0, 15), (20, 0, 0)),
    "Bore, 10 mm/s, sliding at 100": Impact((0, 0, 25), (0, 10, -100)),
    "Floor, 50 mm/s": Impact((0, 0, 0), (0, 0, -50)),
    "Top face, 50 mm/s": Impact((5, 0, 31), (0, 0, -50)),
}


def compare() -> tuple[Response, Response]:
    """Return the response to `IMPACTS` in the physics of training, and in C MuJoCo."""
    task = make_task(make_workcell(mjx_insert.load_cell("tight")), "auto")
    qpos, qvel = np.stack([_initial_state(task, impact) for impact in IMPACTS.values()], axis=1)
    return _in_training(task, qpos, qvel), _in_c_mujoco(task, qpos, qvel)


def _initial_state(task: InsertionTask, impact: Impact) -> tuple[np.ndarray, np.ndarray]:
    """Return the joint angles and speeds at which an impact begins."""
    point = task.workcell.socket.position + np.array(impact.offset_mm) / 1000
    (qpos,) = solve_upright_ik(task.arm, task.workcell.home, point[None])
    twist = np.pad(impact.velocity_mm_s, (0, 3)) / 1000
    return qpos, twist @ np.linalg.pinv(tip_jacobian(task.arm.chain, qpos), rcond=1e-4)


def _in_training(task: InsertionTask, qpos: np.ndarray, qvel: np.ndarray) -> Response:
    """Return the response to a batch of initial states, in the physics of training."""
    workcell = task.workcell
    timestep = workcell.control_step / task.substeps
    standing = Episode(workcell.home, workcell.socket.position, np.zeros(3))
    forces = make_forces(workcell, timestep, standing, sample_disturbances(workcell, 0, 0))

    def coast(qpos: jax.Array, qvel: jax.Array) -> mjx_insert.Trajectory:
        return mjx_insert.rollout(
            task.model,
            lambda _qpos, qvel, _index: 0 * qvel,
            qpos,
            qvel,
            round(DURATION / timestep),
            scheme="leapfrog",
            forces=forces,
            engine=task.choice.engine,
        )

    trajectory = jax.jit(jax.vmap(coast))(qpos, qvel)
    peaks = np.linalg.norm(trajectory.kept.contact, axis=-1).max((1, 2))
    return Response(peaks, _speed_mm_s(task, qpos, np.array(trajectory.qvel[:, -1]) - qvel))


def _in_c_mujoco(task: InsertionTask, qpos: np.ndarray, qvel: np.ndarray) -> Response:
    """Return the response to a batch of initial states, in the scene that scores a controller."""
    model = scoring_model(task.workcell)
    peaks = np.zeros(len(qpos))
    final_qvel = np.zeros_like(qvel)
    for index in range(len(qpos)):
        data = mujoco.MjData(model)
        data.qpos[: model.nu] = qpos[index]
        data.qvel[: model.nu] = qvel[index]
        while data.time < DURATION - 1e-9:
            mujoco.mj_step(model, data)
            peaks[index] = max(peaks[index], np.linalg.norm(data.sensor("socket_force").data))
        final_qvel[index] = data.qvel[: model.nu]
    return Response(peaks, _speed_mm_s(task, qpos, final_qvel - qvel))


def _speed_mm_s(task: InsertionTask, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """Return the speed of the bottle's base, for each row of joint angles and speeds."""
    velocity = np.einsum("sj,sjx->sx", qvel, tip_jacobian(task.arm.chain, qpos)[..., :3])
    return 1000 * np.linalg.norm(velocity, axis=-1)


def main() -> None:
    """Print the comparison as a Markdown table."""
    training, reference = compare()
    columns = (
        training.peak_force_n,
        reference.peak_force_n,
        training.velocity_change_mm_s,
        reference.velocity_change_mm_s,
    )
    titles = "Strike", "Peak force (N)", "In C MuJoCo", "Change of velocity (mm/s)", "In C MuJoCo"
    print(table_header(titles))
    for name, *values in zip(IMPACTS, *columns, strict=True):
        cells = [f"{value:.3g}" for value in values]
        print(table_line([name, *cells]))


if __name__ == "__main__":
    main()
