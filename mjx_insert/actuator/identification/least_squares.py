"""The classical drives, fitted to the logged torques by least squares."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import lsq_linear

from mjx_insert.actuator.identification.rigid import Rigid, direction
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.actuator.segments import Segment

SMOOTHING = 0.02  # s: noise in the acceleration would bias the rotor's inertia toward zero
LIKELY, SURELY = 0.9, 0.5  # the share of the other sign's squared error that a sign must be under
_MOST_ROWS = 20_000


class Evidence(NamedTuple):
    """Smoothed rows of the equation of motion, with a last axis for the joints."""

    signal: np.ndarray
    terms: np.ndarray
    """What the links need, the direction, the speed and the acceleration. Unusable rows are NaN."""


def gather(segment: Segment, rigid: Rigid, signal: np.ndarray, step: float) -> Evidence:
    """Known forces are taken out, and joints that are known to drag are left out."""
    needed = rigid.needed
    if "force" in segment.channels:
        force = np.nan_to_num(segment.channels["force"])
        needed = needed - np.einsum("ra,raj->rj", force, rigid.jacobian)
    terms = np.stack([needed, direction(rigid.qvel), rigid.qvel, rigid.qacc], 1)
    # A speed has changed by what drove the joint before the frame, and not at it.
    signal = (signal + np.r_[signal[:1], signal[:-1]]) / 2
    signal, terms = (gaussian_filter1d(each, SMOOTHING / step, 0) for each in (signal, terms))
    dragging = segment.channels.get("healthy", 1 + 0 * signal) < 0.5
    return Evidence(signal, np.where(dragging[:, None], np.nan, terms))


def pool(parts: list[Evidence]) -> Evidence:
    """The rows of all parts, thinned out to as many as a fit needs."""
    stride = 1 + sum(len(part.signal) for part in parts) // _MOST_ROWS
    fields = zip(*parts, strict=True)
    return Evidence(*(np.concatenate([rows[::stride] for rows in field]) for field in fields))


def signs(evidence: Evidence, share: float = LIKELY) -> np.ndarray:
    """For each joint 1, or -1 if its signal opposes its torque, or 0 if the motion cannot tell.

    Inertia and friction cannot be negative, so only one sign can explain a signal.
    """
    errors = misfits(evidence)
    return (errors[:, 0] < share * errors[:, 1]) * 1 - (errors[:, 1] < share * errors[:, 0])


def misfits(evidence: Evidence) -> np.ndarray:
    """The squared error that is left of each joint's signal, with each of the two signs."""
    return np.array([[_solve(*each, sign)[1] for sign in (1, -1)] for each in _joints(evidence)])


def identify(
    evidence: Evidence, sign: np.ndarray, armature: np.ndarray, in_torque: bool
) -> dict[str, Drive]:
    """The drives "linear", which keeps the robot's own `armature`, and "friction"."""
    full, linear = [], []
    for (signal, terms), each, rotor in zip(_joints(evidence), sign, armature, strict=True):
        # A joint that lifts nothing shows only ratios, so its gain needs a bound.
        least = 0.5 if in_torque else 0.1 * signal.std() / (terms[:, 0].std() + 1e-9)
        (scale, *losses, offset), _ = _solve(signal, terms, each, max(least, 1e-9))
        full.append(np.array([each, -offset, *losses, 0, 0]) / scale)
        rigid = (terms[:, 0] + rotor * terms[:, 3])[:, None]
        (scale, offset), _ = _solve(signal, rigid, each, max(least, 1e-9))
        linear.append([each / scale, -offset / scale, 0, 0, rotor, 0, 0])
    return {"linear": Drive(*np.transpose(linear)), "friction": Drive(*np.transpose(full))}


def _joints(evidence: Evidence) -> list[tuple[np.ndarray, np.ndarray]]:
    pairs = []
    for signal, terms in zip(evidence.signal.T, np.moveaxis(evidence.terms, -1, 0), strict=True):
        usable = ~np.isnan(terms[:, 0])
        kept = usable if usable.any() else ...
        pairs.append((signal[kept], np.nan_to_num(terms[kept])))
    return pairs


def _solve(
    signal: np.ndarray, terms: np.ndarray, sign: float, least: float = 0.0
) -> tuple[np.ndarray, float]:
    """The signal as a constant and a sum of the terms, of which the first has a least weight."""
    columns = np.c_[terms, np.ones(len(terms))]
    sizes = np.sqrt((columns**2).mean(0)) + 1e-9
    lowest = np.r_[least, np.zeros(terms.shape[1] - 1), -np.inf] * sizes
    result = lsq_linear(columns / sizes, sign * signal, (lowest, np.inf), method="bvls")
    return result.x / sizes, result.cost
