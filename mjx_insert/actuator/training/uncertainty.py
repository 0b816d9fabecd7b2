"""How far the arm may be from a fitted model, judged by its errors on the validation data."""

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import Dataset
from mjx_insert.actuator.model.drive import joint_damping
from mjx_insert.actuator.model.model import ActuatorModel
from mjx_insert.actuator.preparation import WINDOW
from mjx_insert.actuator.robots import simulator
from mjx_insert.actuator.training.scoring import Predictor, window_starts

HORIZON = 0.1  # s: long enough to average a speed's noise away, and as short as a correction
WINDOWS = 256
MARGIN = 3.0  # times the root mean square of the errors
MOST_GAIN, MOST_FRICTION = 0.2, 0.5  # shares of the fitted ones


def uncertainty(
    model: ActuatorModel, predictor: Predictor, frames: Dataset
) -> Float[np.ndarray, "3 joints"]:
    """`ActuatorModel.uncertainty`. The logs cannot tell which of the three errs, so each may.

    Each short rollout's miss becomes the steady torque that would have caused it.
    """
    steps = int(np.clip(round(HORIZON / model.step), 1, WINDOW))
    starts, time, drive = (
        window_starts(frames, WINDOW, WINDOWS),
        steps * model.step,
        model.motor.drive,
    )
    logged, robot = np.asarray(frames.qpos), simulator(model.robot, model.step, model.source)
    misses = (
        logged[starts + steps] - predictor.paths(model.motor, frames, starts, WINDOW)[:, steps - 1]
    )
    robot.dof_armature, data = drive.armature, mujoco.MjData(robot)
    moved = np.zeros(misses.shape)
    for data.qpos, miss, row in zip(logged[starts], misses.astype(float), moved, strict=True):
        mujoco.mj_forward(robot, data)
        mujoco.mj_mulM(robot, data, row, miss)
    spring = drive.gain if drive.servo else 0.0
    torques = 2 / time**2 * moved + (joint_damping(drive) / time + spring) * misses
    # From the median, so that a collision in the logs does not count.
    size = MARGIN * 1.48 * np.nanmedian(abs(torques), 0)
    effort = abs(drive.gain) * model.motor.scales.spread[:, 0]
    gain = np.minimum(size / effort, MOST_GAIN) * (not drive.servo)
    return np.array([gain, np.minimum(size, MOST_FRICTION * drive.coulomb), size])
