"""Running means of the residual torque, which the network's force and condition heads read."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.signal import lfilter

from mjx_insert.actuator.dataset import MeasuredSegment
from mjx_insert.actuator.dynamics import InverseDynamics, JointRows, residual_torque, smooth_sign
from mjx_insert.actuator.model.drive import Drive, Scales
from mjx_insert.actuator.model.network import TorqueResiduals

# Each averaged quantity, and the weight of the newest frame in each of its running means. The slow
# means are of friction, which shows a joint's condition and must not be taken for a force.
_RATES_BY_QUANTITY = {
    "torque": (0.3, 1.0, 0.1, 0.03),
    "torque while moving": (0.1, 0.03),
    "torque along the motion": (0.05, 0.015, 0.004),
    "internal torque along the motion": (0.02, 0.004),
    "direction": (0.3, 0.1, 0.03),
    "moving": (0.1, 0.05, 0.015, 0.004),
}
_RATES = np.concatenate(list(_RATES_BY_QUANTITY.values()))
_QUANTITY_OF_MEAN = np.repeat(
    np.arange(len(_RATES_BY_QUANTITY)), [len(rates) for rates in _RATES_BY_QUANTITY.values()]
)
# For this many leading means, the heads also read the part that no force at the flange explains.
_INTERNAL_MEANS = 3

RESIDUAL_COUNT = len(_RATES) + _INTERNAL_MEANS
"""Number of columns of `TorqueResiduals.joints`: the residual features of each joint."""

type RunningMeans = Float[np.ndarray, "*rows joints means"]
"""The running means of each joint."""


class TorqueProjections(NamedTuple):
    """Linear maps of torques in units of `Scales.torque`, for one pose or for rows of poses."""

    to_force: Float[np.ndarray, "*rows 3 joints"]
    """Map to the force at the flange that explains the torques best, in units of `Scales.force`."""
    to_internal: Float[np.ndarray, "*rows joints joints"]
    """Map to the torques that no force at the flange explains, which arise in the joints."""


def torque_projections(scales: Scales, jacobian: np.ndarray) -> TorqueProjections:
    """Return the least-squares maps for a Jacobian of the flange's position."""
    scaled = jacobian * np.asarray(scales.force / scales.torque)
    # The identity is the prior on the force, which keeps it finite in a singular pose.
    to_force = np.linalg.solve(scaled @ scaled.mT + np.eye(3), scaled)
    return TorqueProjections(to_force, np.eye(scaled.shape[-1]) - scaled.mT @ to_force)


def running_mean(values: np.ndarray, rate: float) -> np.ndarray:
    """Return the exponential moving average along axis 0, starting from zero.

    `rate` is the weight of the newest row.
    """
    return lfilter([rate], [1, rate - 1], values, axis=0)


def next_residuals(
    drive: Drive,
    scales: Scales,
    means: RunningMeans | float,
    dynamics: InverseDynamics,
    signal: JointRows,
) -> tuple[TorqueResiduals, RunningMeans]:
    """Return one frame's residuals and the updated running means. Pass `means=0` at first."""
    projections = torque_projections(scales, dynamics.jacobian)
    newest = _averaged_quantities(drive, scales, dynamics, signal, projections)
    updated = means + _RATES * (newest - means)
    return _residuals(projections, updated), updated


def segment_residuals(drive: Drive, scales: Scales, part: MeasuredSegment) -> TorqueResiduals:
    """Return the residuals of every frame of a segment, as `next_residuals` would give them."""
    projections = torque_projections(scales, part.dynamics.jacobian)
    values = _averaged_quantities(drive, scales, part.dynamics, part.signal, projections)
    means = [running_mean(values[..., index], rate) for index, rate in enumerate(_RATES)]
    return _residuals(projections, np.stack(means, -1))


def _averaged_quantities(
    drive: Drive,
    scales: Scales,
    dynamics: InverseDynamics,
    signal: JointRows,
    projections: TorqueProjections,
) -> RunningMeans:
    """Return the input of each running mean, with one column for each mean."""
    torque = residual_torque(drive, dynamics, signal) / scales.torque
    internal = np.matvec(projections.to_internal, torque)
    direction = smooth_sign(dynamics.qvel)
    moving = abs(direction)
    quantities = [
        torque,
        torque * moving,
        torque * direction,
        internal * direction,
        direction,
        moving,
    ]
    return np.stack(quantities, -1)[..., _QUANTITY_OF_MEAN]


def _residuals(projections: TorqueProjections, means: RunningMeans) -> TorqueResiduals:
    internal = projections.to_internal @ means[..., :_INTERNAL_MEANS]
    return TorqueResiduals(np.concatenate([means, internal], -1), projections.to_force)
