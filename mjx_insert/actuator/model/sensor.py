"""A virtual force sensor, which finds the force at the flange from the joints' residual torques.

The residual of a sliding joint shows an external torque in full, so filtering it is enough. In a
joint that sticks, static friction hides part of the torque, and the servo hunts. One small network,
shared by all joints, corrects a sticking joint's torque and predicts its error. Weighted least
squares through the Jacobian then combines the joints. `estimation.features` computes the sensor's
inputs.
"""

from __future__ import annotations

from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.model.network import LOGIT_SCALE
from mjx_insert.controller.config import AnyArray
from mjx_insert.controller.mlp import silu
from mjx_insert.geometry.kinematics import Joints, array_namespace

TORQUE_FILTERS = 3
"""Number of low-pass filters on the residual torque, which are blended for a sliding joint."""
GATE_BIAS = 3
"""Index of the bias in `SensorWeights.gate`."""

_HIDDEN_WIDTH = 12
# Lower bound on the force that any joint is assumed to resolve, in units of `force_scale`.
_FORCE_RESOLUTION = 0.1


class SensorWeights(TypedDict):
    """The trained weights of a force sensor. Their keys are stored in files and checkpoints."""

    kernels: dict[str, AnyArray]
    """Kernels of the network that all joints share."""
    biases: AnyArray
    """Biases of the shared network's two hidden layers."""
    linear: AnyArray
    """Linear correction of a sticking joint's torque, from the signed features."""
    filters: AnyArray
    """Weights with which the second and later torque filters are blended into the first."""
    spread: AnyArray
    """Bias and coefficients of a linear model of `ForceEstimate.log_std` on the unsigned
    features."""
    gate: AnyArray
    """Coefficients of the contact logit on the log signal-to-noise ratio, the log squared force and
    whether any joint slides, followed by a bias."""


class ForceSensor(NamedTuple):
    """The parameters of the force estimate."""

    drive: Drive
    """The drive, fitted to the logged torques."""
    noise: Joints
    """Standard deviation of the residual torque in free motion, in N m."""
    force_scale: Float[AnyArray, ""]
    """Typical contact force along each axis, in N."""
    weights: SensorWeights
    """The trained weights."""
    torque_range: Float[AnyArray, "2 joints"]
    """Rows of low and high link torque in the fit's logs (0.1% and 99.9% quantiles), in N m."""


class SensorFeatures(NamedTuple):
    """The sensor's inputs for each joint. Torques are in units of `ForceSensor.noise`."""

    torques: Float[AnyArray, "*rows joints TORQUE_FILTERS"]
    """The residual torque after each low-pass filter."""
    signed: Float[AnyArray, "*rows joints signed"]
    """Features whose sign flips when the joint's motion and torque are mirrored."""
    unsigned: Float[AnyArray, "*rows joints unsigned"]
    """Features that mirroring leaves unchanged. Column 0 says, from 0 to 1, whether this joint
    slides, and column 1 whether any joint does."""
    torque_std: Joints
    """Standard deviation of the drive model's extra torque error under a load outside
    `ForceSensor.torque_range`, or after a stop."""


class ForceEstimate(NamedTuple):
    """The estimated force, and the joint torques that it is made from."""

    force: Float[AnyArray, "*rows 3"]
    """Force at the flange in N, in the base frame, not yet multiplied by the contact
    probability."""
    contact_logit: Float[AnyArray, "*rows"]
    """Logit of the probability of a contact."""
    torque: Joints
    """External torque on each joint, in units of `ForceSensor.noise`."""
    log_std: Joints
    """Natural logarithm of the expected error of `torque`, in the same units."""


def init_sensor_weights(signed: int, unsigned: int, seed: int) -> SensorWeights:
    """Return initial weights, with which the sensor acts as a momentum observer.

    `signed` and `unsigned` are the numbers of signed and unsigned features of each joint.
    """
    random = np.random.default_rng(seed)

    def kernel(inputs: int) -> np.ndarray:
        return random.normal(size=(inputs, _HIDDEN_WIDTH)) / np.sqrt(signed + unsigned)

    return {
        "kernels": {
            "signed": kernel(signed),
            "unsigned": kernel(unsigned),
            "hidden": kernel(_HIDDEN_WIDTH),
            "last": np.zeros((_HIDDEN_WIDTH, 3)),
        },
        "biases": np.zeros((2, _HIDDEN_WIDTH)),
        "linear": np.zeros(signed),
        "filters": np.zeros(TORQUE_FILTERS - 1),
        "spread": np.zeros(unsigned + 1),
        "gate": np.array([0.4, 0.0, 0.0, -0.75]),
    }


def estimate_force(
    sensor: ForceSensor, features: SensorFeatures, jacobian: Float[AnyArray, "*rows 3 joints"]
) -> ForceEstimate:
    """Estimate the force at the flange by weighted least squares over the joints' torques.

    A zero-mean prior with the standard deviation `sensor.force_scale` keeps the estimate finite in
    a singular pose.
    """
    xp = array_namespace(jacobian)
    weights = sensor.weights
    torques, signed, unsigned, torque_std = features
    sliding = unsigned[..., 0]
    any_sliding = unsigned[..., 0, 1]
    torque_correction, std_correction, logit_correction = _sticking_corrections(weights, features)

    blend = (torques[..., 1:] - torques[..., :1]) @ weights["filters"]
    torque = torques[..., 0] + sliding * blend
    torque = torque + 4 * (1 - sliding) * (torque_correction + signed @ weights["linear"])
    spread = weights["spread"]
    log_std = (1 - sliding) * std_correction + unsigned @ spread[1:] + spread[0]

    scaled_jacobian = jacobian * (sensor.force_scale / sensor.noise)
    least_variance = _FORCE_RESOLUTION**2 * (scaled_jacobian**2).sum(-2)
    variance = xp.exp(2 * log_std) + torque_std**2 + least_variance
    weighted = scaled_jacobian / variance[..., None, :]
    information = weighted @ torque[..., None]
    force = xp.linalg.solve(weighted @ scaled_jacobian.mT + np.eye(3), information)[..., 0]

    snr = (force * information[..., 0]).sum(-1)
    squared_size = (force**2).sum(-1)
    snr_gain, size_gain, sliding_gain, bias = weights["gate"]
    logit = snr_gain * xp.log(snr + 0.1) + size_gain * xp.log(squared_size + 1e-3) + bias
    logit = logit + sliding_gain * any_sliding + (1 - any_sliding) * logit_correction.mean(-1)
    return ForceEstimate(sensor.force_scale * force, LOGIT_SCALE * logit, torque, log_std)


def _sticking_corrections(
    weights: SensorWeights, features: SensorFeatures
) -> tuple[Joints, Joints, Joints]:
    """Return the network's corrections of a joint's torque, its log error and the contact logit.

    The network also runs on the mirrored motion, so that the first correction is odd in the signed
    features and the other two are even.
    """
    kernels = weights["kernels"]
    first_bias, second_bias = weights["biases"]
    odd = features.signed @ kernels["signed"]
    even = features.unsigned @ kernels["unsigned"] + first_bias
    hidden = silu(array_namespace(odd).stack([even + odd, even - odd]))
    direct, mirrored = silu(hidden @ kernels["hidden"] + second_bias) @ kernels["last"]
    difference = direct - mirrored
    total = direct + mirrored
    return difference[..., 0], total[..., 1], total[..., 2]
