"""Force from the torque that a drive leaves unexplained: the baselines, and the heads' inputs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.signal import lfilter

from mjx_insert.actuator.identification.rigid import Rigid, direction, unexplained
from mjx_insert.actuator.model.drive import Drive, Scales
from mjx_insert.actuator.model.network import LOGIT, Residuals

FALSE_CONTACTS = 0.01  # the share of a fit's free frames in which it may report a contact
# What is averaged, and the weight of the newest frame in each of its running means. The slow ones
# are of friction, which shows a joint's condition and must not be taken for a force.
_MEANS = {
    "torque": (0.3, 1.0, 0.1, 0.03),
    "torque while moving": (0.1, 0.03),
    "torque along the motion": (0.05, 0.015, 0.004),
    "own torque along the motion": (0.02, 0.004),
    "direction": (0.3, 0.1, 0.03),
    "moving": (0.1, 0.05, 0.015, 0.004),
}
RATES = np.concatenate(list(_MEANS.values()))
RESIDUALS = len(RATES) + 3
_KINDS = np.repeat(np.arange(len(_MEANS)), [len(each) for each in _MEANS.values()])

Means = Float[np.ndarray, "*rows joints residuals"]
Forces = Float[np.ndarray, "rows 3"]


class Leverage(NamedTuple):
    """What a pose makes of torques, in units of each joint's noise and of the usual force."""

    to_force: Float[np.ndarray, "*rows 3 joints"]
    to_own: Float[np.ndarray, "*rows joints joints"]
    """Keeps what no force at the flange explains, which is the joints' own doing."""


def leverage_of(scales: Scales, jacobian: np.ndarray) -> Leverage:
    """By least squares."""
    lever = jacobian * (scales.force / scales.torque)
    # The identity is the prior on the force, which keeps it finite in a singular pose.
    to_force = np.linalg.solve(lever @ lever.mT + np.eye(3), lever)
    return Leverage(to_force, np.eye(lever.shape[-1]) - lever.mT @ to_force)


def filter_inputs(
    drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray, leverage: Leverage
) -> Means:
    """What each running mean takes in."""
    torque, sign = unexplained(drive, rigid, signal) / scales.torque, direction(rigid.qvel)
    own, moving = np.matvec(leverage.to_own, torque), abs(sign)
    kinds = np.stack([torque, torque * moving, torque * sign, own * sign, sign, moving], -1)
    return kinds[..., _KINDS]


def running_mean(values: np.ndarray, rate: float) -> np.ndarray:
    """Along the rows, from zero."""
    return lfilter([rate], [1, rate - 1], values, axis=0)


def residuals_of(leverage: Leverage, means: Means) -> Residuals:
    """The running means, and the joints' own part of the first three."""
    own = leverage.to_own @ means[..., :3]
    return Residuals(np.concatenate([means, own], -1), leverage.to_force)


def segment_residuals(drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray) -> Residuals:
    """The residuals of every frame, as a stream would have them."""
    leverage = leverage_of(scales, rigid.jacobian)
    values = np.moveaxis(filter_inputs(drive, scales, rigid, signal, leverage), -1, 0)
    means = np.stack([running_mean(*each) for each in zip(values, RATES, strict=True)], -1)
    return residuals_of(leverage, means)


def observed_force(
    drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray, rate: float
) -> Forces:
    """A baseline's force in N, before its threshold."""
    torque = running_mean(unexplained(drive, rigid, signal) / scales.torque, rate)
    return scales.force * np.matvec(leverage_of(scales, rigid.jacobian).to_force, torque)


def gate_excess(free_logits: np.ndarray) -> float:
    """What to take from a gate's output, so that at most `FALSE_CONTACTS` of these open it."""
    return max(np.quantile(free_logits, 1 - FALSE_CONTACTS), 0) / LOGIT


def above(forces: Forces, threshold: float) -> Forces:
    """Zero where the force is too small to count as a contact."""
    return forces * (np.linalg.norm(forces, axis=1, keepdims=True) > threshold)


def force_error(forces: Forces, labels: Forces) -> float:
    """The mean absolute error in N, over the three axes and the frames that have a reading."""
    return float(np.nanmean(abs(forces - labels)))
