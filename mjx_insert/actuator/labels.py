"""Cleaning of force labels from a real sensor, which have latency, gaps and noise."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mjx_insert.actuator.dataset import MeasuredSegment, stack_channel
from mjx_insert.actuator.dynamics import residual_torque
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.errors import InputError

_MIN_CONTACT = 0.01  # N, for labels with no noise
_MAX_DELAY = 0.3  # s that the search for a delay covers
# Longest gap between force readings that is filled by interpolation, in s.
_MAX_GAP = 0.11
# Lowest correlation between the labels and the torques at which a delay is accepted.
_MIN_CORRELATION = 0.3
# Standard deviation in s of the Gaussian filter on the labels and torques that are correlated.
_SMOOTHING = 0.04


@dataclass(frozen=True)
class LabelOptions:
    """The user's settings for force labels. A setting that is None is estimated from the logs.

    Raises:
        InputError: If a value is out of its range.
    """

    contact_n: float | None = None
    """Force in N above which a label is a contact."""
    force_delay_ms: float | None = None
    """Latency of the force labels behind the joint measurements, in ms."""

    def __post_init__(self) -> None:
        if self.contact_n is not None and not 0 <= self.contact_n < math.inf:
            raise InputError(f"contact_n is {self.contact_n}. Give a force of 0 N or more.")
        if self.force_delay_ms is not None and not abs(self.force_delay_ms) <= 1000:
            raise InputError(f"force_delay_ms is {self.force_delay_ms}. Give -1,000 to 1,000 ms.")


class LabelledSegments(NamedTuple):
    """Segments with cleaned force labels, and the settings that were used to clean them."""

    parts: list[MeasuredSegment]
    """The segments. In those with force labels, the "force" channel is aligned in time with the
    torques, and a "contact" channel is added."""
    contact_n: float
    """Force in N above which a label is a contact."""
    delays_ms: dict[str, float]
    """Delay of the labels in ms, by the name of each log that has contacts."""


def label_contacts(
    parts: list[MeasuredSegment],
    drive: Drive,
    step: float,
    options: LabelOptions,
    min_contact_n: float = 0.0,
) -> LabelledSegments:
    """Fill the gaps of the force labels, remove their delay, and mark the frames with a contact.

    Each log has a delay of its own, since a force sensor is seldom on the robot's clock.

    Args:
        parts: The segments of some logs, with or without labels.
        drive: A classical drive, with whose residual torque the labels are aligned.
        step: The time between frames, in s.
        options: The contact threshold and the delay, where the user gave them.
        min_contact_n: A lower bound on an estimated contact threshold, in N.
    """
    parts = [_fill_gaps(part, step) for part in parts]
    labelled = [part for part in parts if "force" in part.channels]
    threshold = options.contact_n
    if threshold is None:
        found = contact_threshold([part.channels["force"] for part in labelled])
        threshold = max(found, min_contact_n)

    delays = {}
    for name in dict.fromkeys(part.segment.name for part in labelled):
        of_log = [part for part in labelled if part.segment.name == name]
        if not is_contact(stack_channel(of_log, "force"), threshold).any():
            continue
        if options.force_delay_ms is None:
            delays[name] = _find_delay(of_log, drive, step)
        else:
            delays[name] = round(options.force_delay_ms / step / 1e3)

    aligned = [_align(part, delays.get(part.segment.name, 0), threshold) for part in parts]
    delays_ms = {name: round(1000 * step * frames, 3) for name, frames in delays.items()}
    return LabelledSegments(aligned, threshold, delays_ms)


def contact_threshold(forces: list[np.ndarray]) -> float:
    """Return a contact threshold in N, above the labels' noise and their offset between pushes."""
    readings = [force[~np.isnan(force).any(1)] for force in forces]
    # Exact zeros were simulated, or written for a run with no sensor, and show no noise.
    noisy = [force for force in readings if len(force) > 3 and force.any(1).mean() > 0.95]
    if not noisy:
        return _MIN_CONTACT
    # Third differences remove a smooth push and leave the noise. For white noise, their median
    # absolute value is three standard deviations.
    differences = np.concatenate([np.diff(force, 3, axis=0) for force in noisy])
    noise = np.median(abs(differences), 0).max() / 3
    quiet, strong = np.quantile(np.linalg.norm(np.concatenate(noisy), axis=1), [0.25, 0.99])
    between_pushes = 0.0
    if quiet < 0.05 * strong:
        # The lower bound is for a sensor's hysteresis, which the quiet before a push does not show.
        between_pushes = np.clip(4 * quiet, 0.025 * strong, 0.1 * strong)
    return float(max(between_pushes, 4 * noise, _MIN_CONTACT))


def is_contact(forces: np.ndarray, threshold: float) -> np.ndarray:
    """Return which force labels have a norm above `threshold`, in N.

    As in the Neural Actuation Dataset (NAD), a missing label means no contact.
    """
    return np.linalg.norm(np.nan_to_num(forces), axis=-1) > threshold


def _find_delay(parts: list[MeasuredSegment], drive: Drive, step: float) -> int:
    """Return the number of frames by which the labels trail the drive's residual torque."""

    def smooth(torques: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(torques - torques.mean(0), _SMOOTHING / step, 0)

    max_lag = round(_MAX_DELAY / step)
    correlation = np.zeros(max_lag + 1)
    residual_energy = 0.0
    label_energy = 0.0
    for part in parts:
        if part.frames <= 2 * max_lag:
            continue
        residual = smooth(residual_torque(drive, part.dynamics, part.signal))
        label = smooth(part.dynamics.joint_torques(part.channels["force"]))
        for lag in range(max_lag + 1):
            correlation[lag] += np.vdot(residual[: part.frames - lag], label[lag:])
        residual_energy += np.vdot(residual, residual)
        label_energy += np.vdot(label, label)
    delay = int(correlation.argmax())
    correlated = correlation[delay] > _MIN_CORRELATION * math.sqrt(residual_energy * label_energy)
    # A lag of one frame is ignored, since the finite-difference acceleration can cause it.
    return delay if correlated and delay > 1 else 0


def _align(part: MeasuredSegment, delay_frames: int, threshold: float) -> MeasuredSegment:
    """Move any force labels earlier by their delay, and add the channel "contact"."""
    if "force" not in part.channels:
        return part
    rows = np.clip(np.arange(part.frames) + delay_frames, 0, part.frames - 1)
    force = part.channels["force"][rows]
    contact = is_contact(force, threshold)[:, None].astype(float)
    return part.with_channels({"force": force, "contact": contact})


def _fill_gaps(part: MeasuredSegment, step: float) -> MeasuredSegment:
    """Interpolate over short gaps in the force, which may be logged less often than the joints."""
    if "force" not in part.channels or not np.isnan(part.channels["force"]).any():
        return part
    force = part.channels["force"].copy()
    rows = np.arange(len(force))
    for component in force.T:
        known = np.flatnonzero(~np.isnan(component))
        if not len(known):
            continue
        gaps = np.diff(known, prepend=-np.inf, append=np.inf)[np.searchsorted(known, rows)]
        interpolated = np.interp(rows, known, component[known])
        component[:] = np.where(gaps * step <= _MAX_GAP, interpolated, component)
    return part.with_channels({"force": force})
