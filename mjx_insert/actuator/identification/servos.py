"""First guesses for an arm that takes joint targets: its servos, and a table under it."""

from typing import NamedTuple

import mujoco
import numpy as np

from mjx_insert.actuator.dataset import FrameSpec, MeasuredSegment, stack_channel
from mjx_insert.actuator.dynamics import smooth_sign
from mjx_insert.actuator.identification.least_squares import smooth
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import Friction
from mjx_insert.actuator.model.servo import CommandTiming, PositionLoop
from mjx_insert.actuator.model.table import TableTop

# Position error in rad that gravity must cause in some joint. With less, the servos are assumed to
# compensate for gravity.
_MIN_SAG = 1e-3
_DEFAULT_BANDWIDTH = 2 * np.pi * 10  # rad/s, of a servo whose logs do not show its stiffness


class _TrackingError(NamedTuple):
    """Each joint's position error, regressed on its velocity, its direction and its load."""

    lag: np.ndarray
    """Error for a unit of speed, in s."""
    friction: np.ndarray
    """Error due to Coulomb friction, which opposes the motion, in rad."""
    compliance: np.ndarray
    """Error for a unit of load, in rad/(N m)."""
    sag: np.ndarray
    """Mean error that gravity causes, in rad. It is 0 for a joint with little gravity load."""


def is_compensated(parts: list[MeasuredSegment], spec: FrameSpec) -> bool:
    """Return whether the servos compensate for gravity, as those of an industrial arm do."""
    return bool(_fit_tracking_error(parts, spec).sag.max() < _MIN_SAG)


def guess_servos(parts: list[MeasuredSegment], spec: FrameSpec, compensated: bool) -> list[Drive]:
    """Return candidate initial drives for an arm that takes joint targets.

    The last is a mainly proportional servo. If `compensated` is true, a well-damped servo with
    acceleration feedforward precedes it.
    """
    arm = spec.mujoco_model()
    inertia = arm.dof_M0
    tracking = _fit_tracking_error(parts, spec)
    if compensated:
        stiffness = inertia * min(_DEFAULT_BANDWIDTH, 1 / spec.step) ** 2
        armature = arm.dof_armature.copy()
    else:
        # A joint with little gravity load gets the median compliance of the loaded joints.
        sags = tracking.sag >= _MIN_SAG
        stiffness = 1 / np.where(sags, tracking.compliance, np.median(tracking.compliance[sags]))
        # A joint that hardly moves is held by its friction, and looks stiffer than it is.
        stiffness = np.minimum(stiffness, 2 * stiffness.min())
        armature = arm.dof_armature + 0.1 * inertia

    # The ramp to each goal accounts for one step of the lag.
    lag = np.maximum(tracking.lag - spec.step, 0.05 * spec.step)
    critical_damping = 2 * np.sqrt(stiffness * inertia)
    stiffness_factor = _mean_stiffness_factor(parts, spec)
    largest_signal = abs(np.concatenate([part.signal for part in parts])).max(0)
    torque_limit = stiffness * largest_signal / stiffness_factor
    zeros = np.zeros(arm.nv)
    ones = np.ones(arm.nv)
    proportional = Drive(
        gain=stiffness / stiffness_factor,
        bias=zeros,
        coulomb=stiffness * np.maximum(tracking.friction, 1e-5),
        viscous=0.7 * lag * stiffness,
        armature=armature,
        goal_stiffness=zeros,
        error_per_effort=zeros,
        friction=Friction(
            load_coefficient=zeros,
            breakaway_ratio=ones,
            stribeck_speed=0.1 * ones,
            presliding=ones,
            temperature_coefficient=zeros,
            reference_temperature=zeros,
        ),
        timing=CommandTiming(delay=0.15 * lag, lag=0.15 * lag),
        servo=PositionLoop(0.1 * critical_damping, 0.05 * inertia, torque_limit),
    )
    if not compensated:
        return [proportional]
    with_feedforward = proportional._replace(
        viscous=0.02 * critical_damping,
        timing=CommandTiming(delay=0.2 * lag, lag=0.8 * lag),
        servo=PositionLoop(critical_damping, 1.1 * inertia, 2 * torque_limit),
    )
    return [with_feedforward, proportional]


def guess_table(parts: list[MeasuredSegment], spec: FrameSpec, drive: Drive) -> TableTop:
    """Return an initial table top, just above the flange's lowest logged heights.

    Its stiffness is twice the vertical stiffness that the servos give the flange.
    """
    arm = spec.mujoco_model()
    data = mujoco.MjData(arm)
    poses = stack_channel(parts, "position")
    heights = []
    for pose in poses[:: 1 + len(poses) // 2000]:
        data.qpos = pose
        mujoco.mj_kinematics(arm, data)
        heights.append(data.site("flange").xpos[2])
    low, high = np.quantile(heights, [0.002, 0.998])

    vertical_jacobians = np.concatenate([part.dynamics.jacobian[:, 2] for part in parts])
    joint_stiffness = drive.gain * _mean_stiffness_factor(parts, spec)
    compliance = ((vertical_jacobians**2).mean(0) / joint_stiffness).sum() + 1e-9
    return TableTop(np.asarray(low + 0.05 * (high - low)), np.asarray(2 / compliance))


def _fit_tracking_error(parts: list[MeasuredSegment], spec: FrameSpec) -> _TrackingError:
    """Regress each joint's error on its causes, over the frames in which the joint moves.

    A varying stiffness is averaged. The regression has no intercept, since a servo has no offset
    from its own encoder, and over a small motion an offset could not be told from gravity sag.
    """

    def causes_of(part: MeasuredSegment) -> np.ndarray:
        dynamics = part.dynamics
        terms = [dynamics.qvel, smooth_sign(dynamics.qvel), -dynamics.load, dynamics.qacc]
        return smooth(np.stack(terms, -1), spec.step)

    causes = np.concatenate([causes_of(part) for part in parts])
    _, directions, loads, _ = np.moveaxis(causes, -1, 0)
    signals = np.concatenate([smooth(part.signal, spec.step) for part in parts])
    errors = signals / _mean_stiffness_factor(parts, spec)
    by_joint = []
    for joint in range(errors.shape[1]):
        moving = abs(directions[:, joint]) > 0.9
        rows = moving if moving.sum() > 50 else slice(None)
        coefficients, *_ = np.linalg.lstsq(causes[rows, joint], errors[rows, joint], rcond=1e-6)
        by_joint.append(coefficients)
    lag, friction, compliance, _ = np.transpose(by_joint)
    mean_load = abs(loads).mean(0)
    lifts = mean_load > 0.2 * mean_load.max()
    return _TrackingError(lag, friction, compliance, sag=compliance * mean_load * lifts)


def _mean_stiffness_factor(parts: list[MeasuredSegment], spec: FrameSpec) -> np.ndarray | float:
    """Return the mean of the channel that scales a servo's gain, or 1 if the model reads none."""
    return stack_channel(parts, "stiffness").mean(0) if "stiffness" in spec.channels else 1.0
