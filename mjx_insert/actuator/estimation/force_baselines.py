"""The baselines of the force estimate: classical observers, and the robot's own estimate.

Each has a low-pass filter, a threshold and an optional zeroing, which are tuned on a fit's logs.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import (
    MeasuredSegment,
    in_contact,
    labelled_or_all,
    stack_channel,
    subsample,
)
from mjx_insert.actuator.dynamics import residual_torque
from mjx_insert.actuator.estimation.observers import running_mean, torque_projections
from mjx_insert.actuator.model.fitted import ActuatorModel

FALSE_CONTACT_RATE = 0.01
"""Target false-positive rate of contact detection, as a fraction of a fit's contact-free frames."""

_ROBOT = "robot"
# The candidate filter rates of each baseline, as weights of the newest frame. In discrete time, a
# momentum observer is a running mean of the residual of the "friction" drive.
_FILTER_RATES = {
    "linear": (1.0,),
    "friction": (1.0,),
    "momentum": (0.7, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05),
    _ROBOT: (1.0, 0.3, 0.1),
}
# Filter bandwidth in rad/s that is used if the logs have no contacts to tune it on.
_UNTUNED_BANDWIDTH = 20
# Time in s at the start of a segment over which a zeroed (tared) estimate measures its offset.
_ZEROING_TIME = 1.0
_TUNING_FRAMES = 50_000

type Forces = Float[np.ndarray, "frames 3"]
"""The force at the flange in each frame, in N and in the base frame."""


class _Tuning(NamedTuple):
    """The settings of a baseline, in the order in which `ActuatorModel.tuning` lists them."""

    rate: float
    """Weight of the newest frame in the low-pass filter."""
    threshold: float
    """Force norm in N up to which the estimate is set to zero."""
    zeroed: float = 0.0
    """1 if the estimate at the start of each segment is subtracted, and otherwise 0."""


def force_error(forces: Forces, labels: Forces) -> float:
    """Return the mean absolute error in N, over the three axes and the frames with a label."""
    return float(np.nanmean(abs(forces - labels)))


def tune_force_baselines(model: ActuatorModel, parts: list[MeasuredSegment]) -> ActuatorModel:
    """Return the model with the settings that leave each baseline the least error."""
    parts = subsample(labelled_or_all(parts), _TUNING_FRAMES)
    tuning = {}
    for name in _FILTER_RATES:
        if usable := [part for part in parts if _is_available(name, part)]:
            _, best = min(_candidates(model, usable, name))
            tuning[name] = list(best)
    return dataclasses.replace(model, tuning=tuning)


def baseline_forces(model: ActuatorModel, parts: list[MeasuredSegment]) -> dict[str, Forces]:
    """Return the force of each baseline that is available for all the segments, by name."""
    tunings = {_ROBOT: _Tuning(rate=1.0, threshold=0.0, zeroed=1.0)}
    tunings |= {name: _Tuning(*values) for name, values in model.tuning.items()}
    forces = {}
    for name in _FILTER_RATES:
        if name in tunings and all(_is_available(name, part) for part in parts):
            tuning = tunings[name]
            estimate = _filtered_force(model, parts, name, tuning.rate, bool(tuning.zeroed))
            forces[name] = _apply_threshold(estimate, tuning.threshold)
    return forces


def _is_available(name: str, part: MeasuredSegment) -> bool:
    return name != _ROBOT or "force_estimate" in part.channels


def _candidates(
    model: ActuatorModel, parts: list[MeasuredSegment], name: str
) -> Iterator[tuple[float, _Tuning]]:
    """Yield the cost and the values of each setting to try for a baseline.

    The cost is the force error in N. If the segments have no contacts, the cost is the threshold at
    which the baseline's rate of false contacts is `FALSE_CONTACT_RATE`.
    """
    labels = stack_channel(parts, "force")
    has_contacts = in_contact(parts).any()
    rates = _FILTER_RATES[name]
    if not has_contacts:
        rates = (min(rates, key=lambda rate: abs(rate - _UNTUNED_BANDWIDTH * model.step)),)
    zeroings = (True,) if name == _ROBOT else (False, True)
    for rate, zeroed in itertools.product(rates, zeroings):
        forces = _filtered_force(model, parts, name, rate, zeroed)
        sizes = np.linalg.norm(forces, axis=1)
        if has_contacts:
            for threshold in np.quantile(sizes, np.linspace(0, 1, 51)).tolist():
                error = force_error(_apply_threshold(forces, threshold), labels)
                yield error, _Tuning(rate, threshold, float(zeroed))
        else:
            threshold = float(np.quantile(sizes, 1 - FALSE_CONTACT_RATE))
            yield threshold, _Tuning(rate, threshold, float(zeroed))


def _filtered_force(
    model: ActuatorModel, parts: list[MeasuredSegment], name: str, rate: float, zeroed: bool
) -> Forces:
    """Return a baseline's force before its threshold."""
    drive = model.observers["linear" if name == "linear" else "friction"]
    scales = model.motor.scales
    forces = []
    for part in parts:
        if name == _ROBOT:
            logged = np.nan_to_num(part.channels["force_estimate"])
            force = running_mean(logged - logged[0], rate)
        else:
            torque = residual_torque(drive, part.dynamics, part.signal) / scales.torque
            to_force = torque_projections(scales, part.dynamics.jacobian).to_force
            force = scales.force * np.matvec(to_force, running_mean(torque, rate))
        if zeroed:
            force = force - force[: round(_ZEROING_TIME / model.step)].mean(0)
        forces.append(force)
    return np.concatenate(forces)


def _apply_threshold(forces: Forces, threshold: float) -> Forces:
    """Return the forces, with zero where one is too small to count as a contact."""
    return forces * (np.linalg.norm(forces, axis=1, keepdims=True) > threshold)
