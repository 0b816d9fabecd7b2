"""Identification of the classical drives from logged torques, by linear least squares.

For each joint, the driving signal is regressed on the terms of its equation of motion.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import lsq_linear

from mjx_insert.actuator.dataset import FrameSpec, MeasuredSegment
from mjx_insert.actuator.dynamics import JointRows, smooth_sign
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.errors import InputError

# The terms of `RegressionData.regressors`.
LINK_TORQUE = 0
DIRECTION = 1
SPEED = 2
ACCELERATION = 3

_SMOOTHING = 0.02  # s. Noise in the acceleration would bias the rotor's inertia toward zero.
_LIKELY_ERROR_RATIO = 0.9
_MAX_ROWS = 20_000


class RegressionData(NamedTuple):
    """Smoothed samples of each joint's equation of motion."""

    signal: Float[np.ndarray, "rows joints"]
    """The input that drives the joints."""
    regressors: Float[np.ndarray, "rows 4 joints"]
    """The links' torque, the direction, the speed and the acceleration. Unusable rows are NaN."""


def smooth(values: np.ndarray, step: float) -> np.ndarray:
    """Smooth along axis 0 with the regression's Gaussian filter. Rows are `step` seconds apart."""
    return gaussian_filter1d(values, _SMOOTHING / step, 0)


def mid_step_signal(part: MeasuredSegment) -> JointRows:
    """Return the mean of each frame's driving signal and that of the frame before.

    The acceleration is a backward difference, so it results from the signal between the two frames.
    """
    return (part.signal + np.r_[part.signal[:1], part.signal[:-1]]) / 2


def motor_load(part: MeasuredSegment) -> JointRows:
    """Return the links' torque in N m, less the torque of any labelled external force."""
    if "force" not in part.channels:
        return part.dynamics.link_torque
    return part.dynamics.link_torque - part.dynamics.joint_torques(part.channels["force"])


def regression_data(parts: list[MeasuredSegment], step: float) -> RegressionData:
    """Return the samples of some segments, thinned out to as many as a regression needs.

    The frames in which a joint is labelled as unhealthy are unusable for that joint.
    """
    stride = 1 + sum(part.frames for part in parts) // _MAX_ROWS
    signals = []
    regressors = []
    for part in parts:
        qvel = part.dynamics.qvel
        terms = smooth(
            np.stack([motor_load(part), smooth_sign(qvel), qvel, part.dynamics.qacc], 1), step
        )
        if "healthy" in part.channels:
            terms = np.where(part.channels["healthy"][:, None] < 0.5, np.nan, terms)
        signals.append(smooth(mid_step_signal(part), step)[::stride])
        regressors.append(terms[::stride])
    return RegressionData(np.concatenate(signals), np.concatenate(regressors))


def errors_by_sign(data: RegressionData) -> Float[np.ndarray, "joints 2"]:
    """Return each joint's least-squares cost, for its signal as logged and for its negation."""
    errors = []
    for signal, regressors in _joint_samples(data):
        _, as_logged = _solve(signal, regressors)
        _, negated = _solve(-signal, regressors)
        errors.append((as_logged, negated))
    return np.array(errors)


def torque_signs(data: RegressionData, error_ratio: float = _LIKELY_ERROR_RATIO) -> np.ndarray:
    """Return for each joint 1, or -1 if its signal opposes its torque, or 0 if that is unclear.

    Inertia and friction cannot be negative, so only one sign can explain a signal. A sign is chosen
    if its squared error is under `error_ratio` times that of the other.
    """
    positive, negative = errors_by_sign(data).T
    return np.select(
        [positive < error_ratio * negative, negative < error_ratio * positive], [1, -1]
    )


def identify_drives(
    parts: list[MeasuredSegment], spec: FrameSpec, flipped: list[int] | None = None
) -> dict[str, Drive]:
    """Fit two drive models by least squares, and return them as "linear" and "friction".

    The "linear" drive has no friction, and takes its rotor inertias from the robot's file. The
    "friction" drive has fitted Coulomb friction, viscous friction and rotor inertias.

    Args:
        parts: The segments to fit.
        spec: The arm and the channels of their frames.
        flipped: The joints whose signal opposes their torque, or None to find them.

    Raises:
        InputError: If the signal of some joint never changes.
    """
    constant = np.ptp(np.concatenate([part.signal for part in parts]), axis=0) == 0
    if constant.any():
        raise InputError(
            f"The {spec.source} of joint {constant.argmax()} never changes. Record it, with motion."
        )
    data = regression_data(parts, spec.step)
    rotors = spec.mujoco_model().dof_armature
    if flipped is None:
        flipped = np.flatnonzero(torque_signs(data) < 0).tolist()

    linear = []
    friction = []
    for joint, (signal, regressors) in enumerate(_joint_samples(data)):
        sign = np.int64(-1 if joint in flipped else 1)
        link_torque = regressors[:, LINK_TORQUE]
        # Without link torque only ratios of the parameters are identifiable, so the gain is
        # bounded.
        min_scale = 0.5
        if not spec.signal_is_torque:
            min_scale = max(0.1 * signal.std() / (link_torque.std() + 1e-9), 1e-9)

        (scale, coulomb, viscous, armature, offset), _ = _solve(
            sign * signal, regressors, min_scale
        )
        friction.append(np.array([sign, -offset, coulomb, viscous, armature, 0, 0]) / scale)

        with_rotor = link_torque + rotors[joint] * regressors[:, ACCELERATION]
        (scale, offset), _ = _solve(sign * signal, with_rotor[:, None], min_scale)
        linear.append([sign / scale, -offset / scale, 0, 0, rotors[joint], 0, 0])
    return {"linear": Drive(*np.transpose(linear)), "friction": Drive(*np.transpose(friction))}


def _joint_samples(data: RegressionData) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each joint's signal and regressors in its usable rows, or in all if none is usable."""
    for joint, signal in enumerate(data.signal.T):
        regressors = data.regressors[..., joint]
        usable = ~np.isnan(regressors[:, LINK_TORQUE])
        rows = usable if usable.any() else slice(None)
        yield signal[rows], np.nan_to_num(regressors[rows])


def _solve(
    signal: np.ndarray, regressors: np.ndarray, min_first: float = 0.0
) -> tuple[np.ndarray, float]:
    """Return the regressors' non-negative coefficients, followed by a constant, and the cost.

    The first coefficient is at least `min_first`.
    """
    rows, count = regressors.shape
    columns = np.c_[regressors, np.ones(rows)]
    sizes = np.sqrt((columns**2).mean(0)) + 1e-9
    lower = np.r_[min_first, np.zeros(count - 1), -np.inf] * sizes
    result = lsq_linear(columns / sizes, signal, (lower, np.inf), method="bvls")
    return result.x / sizes, result.cost
