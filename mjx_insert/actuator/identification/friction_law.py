"""Identification of the full friction law from logged torques, by nonlinear least squares."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import least_squares

from mjx_insert.actuator.dataset import FrameSpec, MeasuredSegment, stack_channel, subsample
from mjx_insert.actuator.dynamics import InverseDynamics, JointRows, residual_torque
from mjx_insert.actuator.estimation.features import SLIDING_SPEED
from mjx_insert.actuator.identification.least_squares import mid_step_signal
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.friction import Friction, advance_friction_state

_PRESLIDING = 1e-3  # rad. A shorter one would let the noise of a logged speed flip the friction.
_FIT_SMOOTHING = 0.04  # s
_NOISE_SMOOTHING = 0.012  # s
_MAX_FRAMES = 40_000
# Weights of the quadratic priors on the unknowns, relative to the mean squared error in units of
# the noise.
_GAIN_PRIOR = 0.05
_SHAPE_PRIOR = 0.003


class _Samples(NamedTuple):
    """The rows that the fit reads, of all joints or of one, in SI units."""

    qvel: JointRows
    qacc: JointRows
    link_torque: JointRows
    """Torque that the links need, less that of any labelled force."""
    signal: JointRows
    friction_state: JointRows
    temperature: JointRows
    usable: JointRows
    """Whether the joint slides, and is not labelled as unhealthy."""


class _Unknowns(NamedTuple):
    """The unknowns of one joint, each scaled to about 1. The priors pull toward zero."""

    log_gain: float
    bias: float
    coulomb: float
    viscous: float
    armature: float
    load_coefficient: float
    log_breakaway_ratio: float
    log_stribeck_speed: float
    temperature_coefficient: float


_LOWER_BOUNDS = _Unknowns(-np.inf, -np.inf, 0, 0, 0, 0, -2, -2, 0)
_UPPER_BOUNDS = _Unknowns(np.inf, np.inf, np.inf, np.inf, np.inf, 5, 1.5, 2, 5)
_PRIORS = np.array(_Unknowns(_GAIN_PRIOR, 0, 0, 0, 0, *[_SHAPE_PRIOR] * 4))


def identify_friction_law(
    parts: list[MeasuredSegment], classical: Drive, spec: FrameSpec
) -> tuple[Drive, np.ndarray]:
    """Fit a drive with the full friction law, starting from the classical drive.

    Only frames in which a joint slides are used, since static friction can be anything within its
    limit. For a joint with little link torque, only the ratios of its parameters are identifiable,
    so a prior pulls its gain toward that of the well-loaded joints.

    Returns:
        The drive, and the standard deviation of each joint's residual torque, in N m.
    """
    by_part = [_samples(part, spec) for part in subsample(parts, _MAX_FRAMES)]
    samples = _Samples._make(np.concatenate(field) for field in zip(*by_part, strict=True))
    # A joint's gain is identifiable to the extent that link torque, not friction, makes up its
    # torque.
    torque_std = abs(classical.gain) * samples.signal.std(0)
    link_fraction = samples.link_torque.std(0) / (torque_std + 1e-12) + 1e-9
    weights = link_fraction**4 * samples.link_torque.var(0) + 1e-30
    typical_gain = np.exp(np.average(np.log(abs(classical.gain)), weights=weights))

    drives = []
    noises = []
    for joint in range(len(classical.gain)):
        joint_samples = _Samples._make(field[:, joint] for field in samples)
        start = Drive(*(values[joint] for values in classical.coefficients))
        drive, noise = _fit_joint(joint_samples, start, typical_gain, spec.step)
        drives.append(drive)
        noises.append(noise)
    friction = Friction._make(np.array([drive.friction for drive in drives]).T)
    joined = Drive(*np.array([drive.coefficients for drive in drives]).T)
    return joined._replace(friction=friction), np.array(noises)


def _samples(part: MeasuredSegment, spec: FrameSpec) -> _Samples:
    dynamics = part.dynamics
    states = [np.tanh(dynamics.qvel[0] / SLIDING_SPEED)]
    for travel in spec.step * dynamics.qvel[1:]:
        states.append(advance_friction_state(_PRESLIDING, states[-1], travel))
    signal = mid_step_signal(part)
    temperature = np.zeros_like(signal)
    if "temperature" in spec.channels:
        temperature = stack_channel([part], "temperature")
    unhealthy = stack_channel([part], "healthy") < 0.5
    return _Samples(
        qvel=dynamics.qvel,
        qacc=dynamics.qacc,
        link_torque=dynamics.link_torque - dynamics.joint_torques(stack_channel([part], "force")),
        signal=signal,
        friction_state=np.array(states),
        temperature=temperature,
        usable=(abs(dynamics.qvel) > SLIDING_SPEED) & ~unhealthy,
    )


def _fit_joint(
    samples: _Samples, classical: Drive, typical_gain: float, step: float
) -> tuple[Drive, float]:
    """Return one joint's drive, and the standard deviation of its residual torque in N m."""
    usable = samples.usable if samples.usable.sum() > 50 else np.ones_like(samples.usable)
    signal_std = float(samples.signal.std()) + 1e-12
    # These are typical sizes of the bias, the two frictions and the armature, for a gain of 1.
    sizes = signal_std / np.array([1, 1, samples.qvel.std() + 1e-6, samples.qacc.std() + 1e-6])
    prior_gain = np.sign(classical.gain) * typical_gain
    mean_temperature = samples.temperature.mean()
    unused = np.zeros(0)
    dynamics = InverseDynamics(samples.qvel, samples.qacc, unused, samples.link_torque, unused)

    def to_drive(values: np.ndarray) -> Drive:
        unknowns = _Unknowns._make(values)
        gain = prior_gain * np.exp(unknowns.log_gain)
        scaled = [unknowns.bias, unknowns.coulomb, unknowns.viscous, unknowns.armature]
        bias, coulomb, viscous, armature = abs(gain) * sizes * scaled
        friction = Friction(
            load_coefficient=0.1 * unknowns.load_coefficient,
            breakaway_ratio=np.exp(unknowns.log_breakaway_ratio),
            stribeck_speed=0.15 * np.exp(unknowns.log_stribeck_speed),
            presliding=_PRESLIDING,
            temperature_coefficient=0.01 * unknowns.temperature_coefficient,
            reference_temperature=mean_temperature,
        )
        return Drive(gain, bias, coulomb, viscous, armature, 0.0, 0.0, friction)

    def signal_errors(values: np.ndarray, smoothing: float = _FIT_SMOOTHING) -> np.ndarray:
        """Return the smoothed residuals in units of the driving signal, which carries the noise."""
        drive = to_drive(values)
        torque = residual_torque(
            drive, dynamics, samples.signal, samples.friction_state, samples.temperature
        )
        return gaussian_filter1d(torque / drive.gain, smoothing / step)[usable]

    def residuals(values: np.ndarray, noise: float) -> np.ndarray:
        errors = signal_errors(values) / noise
        robust = errors / (1 + errors**2 / 4) ** 0.25 / np.sqrt(len(errors))
        return np.r_[robust, (np.sqrt(_PRIORS) * values)[_PRIORS > 0]]

    losses = np.array([classical.bias, classical.coulomb, classical.viscous, classical.armature])
    values = np.r_[0.0, losses / abs(classical.gain) / sizes, 0.1, 0, 0, 0.1]
    bounds = _LOWER_BOUNDS, _UPPER_BOUNDS
    for _ in range(2):  # the second pass re-estimates the noise from the first fit
        noise = max(1.5 * np.median(abs(signal_errors(values))), 1e-3 * signal_std)
        fit = least_squares(residuals, values, bounds=bounds, args=(noise,), ftol=1e-4, max_nfev=40)
        values = fit.x
    drive = to_drive(values)
    signal_noise = max(signal_errors(values, _NOISE_SMOOTHING).std(), 5e-3 * signal_std)
    return drive, abs(drive.gain) * signal_noise
