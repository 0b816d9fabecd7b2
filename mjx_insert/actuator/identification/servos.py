"""A first guess at a position servo, from how the joints trail their goals."""

from typing import NamedTuple

import mujoco
import numpy as np
from scipy.ndimage import gaussian_filter1d

from mjx_insert.actuator.dataset import Measured, column
from mjx_insert.actuator.identification.least_squares import SMOOTHING
from mjx_insert.actuator.identification.rigid import direction
from mjx_insert.actuator.model.drive import Drive, Table
from mjx_insert.actuator.model.servo import Servo, Timing

LEAST_SAG = 1e-3  # rad by which gravity must pull some joint off its goal, or the servos compensate
BANDWIDTH = 2 * np.pi * 10  # rad/s, of a servo whose logs do not show its stiffness


class Trailing(NamedTuple):
    """What each joint's error is made of, in rad for a unit of each cause."""

    time: np.ndarray
    friction: np.ndarray
    compliance: np.ndarray
    sag: np.ndarray
    """The error that gravity gives, in rad. It is 0 for a joint that lifts little."""


def trailing(parts: list[Measured], step: float) -> Trailing:
    """By least squares over the frames in which a joint moves. A varying stiffness is averaged.

    There is no constant among the causes, since a servo has no offset from its own encoder, and a
    small motion could not tell one from its weight.
    """
    causes, errors = [], []
    for _, rigid, inputs in parts:
        terms = np.stack([rigid.qvel, direction(rigid.qvel), -rigid.load, rigid.qacc], -1)
        causes.append(gaussian_filter1d(terms, SMOOTHING / step, 0))
        errors.append(gaussian_filter1d(inputs[..., 0], SMOOTHING / step, 0))
    terms, signals = np.concatenate(causes), np.concatenate(errors) / _stiffness(parts)
    rows = []
    for each, error in zip(terms.swapaxes(0, 1), signals.T, strict=True):
        moving = abs(each[:, 1]) > 0.9
        kept = moving if moving.sum() > 50 else ...
        rows.append(np.linalg.lstsq(each[kept], error[kept], rcond=1e-6)[0][:3])
    (time, friction, compliance), load = np.transpose(rows), abs(terms[..., 2]).mean(0)
    return Trailing(time, friction, compliance, compliance * load * (load > 0.2 * load.max()))


def is_compensated(parts: list[Measured], step: float) -> bool:
    """Whether the servos hold the arm up by themselves, as an industrial arm's do."""
    return bool(trailing(parts, step).sag.max() < LEAST_SAG)


def without_gravity(robot: str) -> str:
    """The MJCF of an arm whose servos compensate for it."""
    spec = mujoco.MjSpec.from_string(robot)
    spec.option.gravity = [0, 0, 0]
    spec.compile()
    return spec.to_xml()


def first_servos(
    parts: list[Measured], arm: mujoco.MjModel, step: float, compensated: bool
) -> list[Drive]:
    """A plain proportional servo and, if it is `compensated`, one with feedforward too."""
    found, mean, ones = trailing(parts, step), _stiffness(parts), np.ones(arm.nv)
    inertia = arm.dof_M0
    if compensated:
        stiffness = inertia * min(BANDWIDTH, 1 / step) ** 2
    else:  # a joint that lifts little is taken to have the servo of those that do
        shown = found.sag >= LEAST_SAG
        stiffness = 1 / np.where(shown, found.compliance, np.median(found.compliance[shown]))
        # One that hardly moves is held by its friction, and looks stiffer than it is.
        stiffness = np.minimum(stiffness, 2 * stiffness.min())
    # The ramp to each goal takes a step.
    late, critical = np.maximum(found.time - step, 0.05 * step), 2 * np.sqrt(stiffness * inertia)
    limit = stiffness * abs(np.concatenate([part.signal for part in parts])).max(0) / mean
    coulomb, armature = (
        stiffness * np.maximum(found.friction, 1e-5),
        arm.dof_armature + 0.1 * inertia * (not compensated),
    )
    drive = Drive(stiffness / mean, 0 * ones, coulomb, 0, armature, 0 * ones, 0 * ones)
    plain = drive._replace(
        viscous=0.7 * late * stiffness,
        timing=Timing(0.15 * late, 0.15 * late),
        servo=Servo(0.1 * critical, 0.05 * inertia, limit),
    )
    tracking = drive._replace(
        viscous=0.02 * critical,
        timing=Timing(0.2 * late, 0.8 * late),
        servo=Servo(critical, 1.1 * inertia, 2 * limit),
    )
    return [tracking, plain] if compensated else [plain]


def first_table(parts: list[Measured], arm: mujoco.MjModel, drive: Drive) -> Table:
    """Just above the flange's lowest places, and about as stiff as the servos hold the flange."""
    data, poses = mujoco.MjData(arm), column(parts, "position")
    heights = []
    for data.qpos in poses[:: 1 + len(poses) // 2000]:
        mujoco.mj_kinematics(arm, data)
        heights.append(data.site("flange").xpos[2])
    levers = np.concatenate([part.rigid.jacobian[:, 2] for part in parts]) ** 2
    compliance = (levers.mean(0) / (drive.gain * _stiffness(parts))).sum() + 1e-9
    low, high = np.quantile(heights, [0.002, 0.998])
    return Table(np.asarray(low + 0.05 * (high - low)), np.asarray(2 / compliance))


def _stiffness(parts: list[Measured]) -> np.ndarray | float:
    """The mean of the channel that scales a servo's gain, if the model reads one."""
    return column(parts, "stiffness").mean(0) if parts[0].inputs.shape[-1] > 5 else 1.0
