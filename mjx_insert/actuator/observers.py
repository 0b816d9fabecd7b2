"""Force from the torque that a drive leaves unexplained: the baselines, and the network's clues."""

import numpy as np
from jaxtyping import Float
from scipy.signal import lfilter

from mjx_insert.actuator.rigid import Rigid, direction, unexplained
from mjx_insert.motors.drive import Drive, Scales
from mjx_insert.motors.network import Clues

CONTACT = 0.01  # N: a logged force above this is a contact
# The weight of the newest frame in each running mean: four of the torque, and then two each of
# the torque that resists the motion, and of how much motion there is.
RATES = np.array([0.3, 1.0, 0.1, 0.03, 0.05, 0.015, 0.05, 0.015])
# Over a step, a momentum observer's update is a running mean of the same unexplained torque.
BASELINES = {
    "linear": ("linear", (1.0,)),
    "friction": ("friction", (1.0,)),
    "momentum": ("friction", (0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05)),
}
"""The drive of each force baseline, and the rates that it is tuned over."""

Means = Float[np.ndarray, "*rows joints clues"]
Forces = Float[np.ndarray, "rows 3"]


def news(drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray) -> Means:
    """What each running mean takes in."""
    torque, way = unexplained(drive, rigid, signal) / scales.torque, direction(rigid.qvel)
    return np.stack([torque, torque * way, abs(way)], -1).repeat([4, 2, 2], -1)


def running_mean(values: np.ndarray, rate: float) -> np.ndarray:
    """Along the rows, from zero."""
    return lfilter([rate], [1, rate - 1], values, axis=0)


def clues_of(scales: Scales, jacobian: np.ndarray, means: Means) -> Clues:
    """In units of each joint's noise, and of the usual force."""
    lever = jacobian * (scales.force / scales.torque)
    # The identity is the prior on the force, which keeps it finite in a singular pose.
    to_force = np.linalg.solve(lever @ lever.mT + np.eye(3), lever)
    # What no force at the flange explains is the joint's own doing.
    own = means[..., :3] - lever.mT @ (to_force @ means[..., :3])
    return Clues(np.concatenate([means, own], -1), to_force)


def segment_clues(drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray) -> Clues:
    """The clues of every frame, as a stream would have them."""
    values = np.moveaxis(news(drive, scales, rigid, signal), -1, 0)
    means = np.stack([running_mean(*each) for each in zip(values, RATES, strict=True)], -1)
    return clues_of(scales, rigid.jacobian, means)


def observed_force(
    drive: Drive, scales: Scales, rigid: Rigid, signal: np.ndarray, rate: float
) -> Forces:
    """A baseline's force in N, before its threshold."""
    torque = running_mean(unexplained(drive, rigid, signal) / scales.torque, rate)
    to_force = clues_of(scales, rigid.jacobian, torque[..., None]).to_force
    return scales.force * np.einsum("raj,rj->ra", to_force, torque)


def above(forces: Forces, threshold: float) -> Forces:
    """Zero where the force is too small to count as a contact."""
    return forces * (np.linalg.norm(forces, axis=1, keepdims=True) > threshold)


def force_error(forces: Forces, labels: Forces) -> float:
    """The mean absolute error in N, over the three axes and the frames that have a reading."""
    return float(np.nanmean(abs(forces - labels)))


def touching(labels: Forces) -> np.ndarray:
    """No reading counts as no contact, as it does for the data set's authors."""
    return np.linalg.norm(np.nan_to_num(labels), axis=-1) > CONTACT
