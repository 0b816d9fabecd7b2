"""The uncertainty of a fitted model, estimated from its errors on the validation data."""

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import WINDOW, FrameSpec
from mjx_insert.actuator.model.drive import SIGNAL, joint_damping
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.training.replay import Dataset, Predictor, window_starts

# Replay time in s after which the error is measured. It is long enough to average out velocity
# noise, and as short as a controller's correction.
_HORIZON = 0.1
_MAX_WINDOWS = 256
_STANDARD_DEVIATIONS = 3.0
# Ratio of a zero-mean normal variable's standard deviation to its median absolute value.
_STD_PER_MEDIAN = 1.48
_MAX_GAIN_ERROR = 0.2  # as a fraction of the fitted gain
_MAX_FRICTION_ERROR = 0.5  # as a fraction of the fitted friction


def estimate_uncertainty(
    model: ActuatorModel, predictor: Predictor, dataset: Dataset
) -> Float[np.ndarray, "3 joints"]:
    """Return `ActuatorModel.uncertainty`: the largest errors of gain, friction and torque.

    Each short replay's position error is converted to the constant torque that would have caused
    it. The logs cannot tell whether gain, friction or a torque offset is at fault, so each may
    account for all of that torque, up to a cap on the gain and friction errors.
    """
    drive = model.motor.drive
    steps = int(np.clip(round(_HORIZON / model.step), 1, WINDOW))
    duration = steps * model.step
    starts = window_starts(dataset, WINDOW, _MAX_WINDOWS)
    logged = np.asarray(dataset.qpos)
    simulated = predictor.positions(model.motor, dataset, starts, WINDOW)
    errors = logged[starts + steps] - simulated[:, steps - 1]

    robot = FrameSpec.of(model).mujoco_model()
    robot.dof_armature = drive.armature
    data = mujoco.MjData(robot)
    mass_times_errors = np.zeros(errors.shape)
    for window, start in enumerate(starts):
        data.qpos = logged[start]
        mujoco.mj_forward(robot, data)
        mujoco.mj_mulM(robot, data, mass_times_errors[window], errors[window].astype(float))
    stiffness = drive.gain if drive.servo else 0.0
    inertial = 2 / duration**2 * mass_times_errors
    torques = inertial + (joint_damping(drive) / duration + stiffness) * errors

    # The median is robust to outliers, such as a collision in the logs.
    torque_error = _STANDARD_DEVIATIONS * _STD_PER_MEDIAN * np.nanmedian(abs(torques), 0)
    friction_error = np.minimum(torque_error, _MAX_FRICTION_ERROR * drive.coulomb)
    gain_error = np.zeros_like(torque_error)
    if not drive.servo:
        motor_torque = abs(drive.gain) * model.motor.scales.spread[:, SIGNAL]
        gain_error = np.minimum(torque_error / motor_torque, _MAX_GAIN_ERROR)
    return np.array([gain_error, friction_error, torque_error])
