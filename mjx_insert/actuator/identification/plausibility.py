"""Checks that a log's torques are plausible for the robot that the user named."""

import itertools
from collections.abc import Iterator

import numpy as np

from mjx_insert.actuator.dataset import WINDOW, FrameSpec, MeasuredSegment
from mjx_insert.actuator.dynamics import MOVING_SPEED
from mjx_insert.actuator.identification.least_squares import (
    DIRECTION,
    LINK_TORQUE,
    SPEED,
    regression_data,
    torque_signs,
)
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.errors import InputError

# Bounds on the ratio of the torque that the robot's links need to the logged torque. A motor's
# losses and an unknown payload lower the ratio. Only a wrong torque constant raises it.
_MIN_RATIO = 1 / 3
_MAX_RATIO = 1.75
_UR_TORQUE_CONSTANT = 12.5  # N m/A. Real logs of a UR3, a UR3e and a UR5 give 10 to 15.
_MIN_MOVING_FRAMES = 100
_CERTAIN_ERROR_RATIO = 0.5  # as in `torque_signs`


def check_same_arm(model: ActuatorModel, parts: list[MeasuredSegment]) -> None:
    """Raise InputError if a log's torques clearly have another size or sign than the model's."""
    check_torque_size(parts, FrameSpec.of(model))
    check_torque_signs(model, parts)


def check_torque_size(parts: list[MeasuredSegment], spec: FrameSpec, is_ur: bool = False) -> None:
    """Raise InputError if a log clearly shows a much heavier or lighter arm than the robot.

    Only a signal in N m can be checked, or a current if the arm `is_ur`.
    """
    source = spec.source
    for name, joint, ratio in _torque_ratios(parts, spec, is_ur):
        # A command excludes gravity, so rotor inertia may take most of it, and a low ratio is fine.
        if ratio > _MAX_RATIO or (ratio < _MIN_RATIO and source != "command"):
            raise InputError(
                f"{name}: on joint {joint}, this motion takes the robot {ratio:.3g} times the "
                f"torque that the log's {source} shows, so the log is of a "
                f"{'lighter' if ratio > 1 else 'heavier'} arm, or its {source} is in another unit. "
                "Give the arm that was recorded, with its tool, or correct the unit in a column "
                "map."
            )


def is_too_heavy(parts: list[MeasuredSegment], spec: FrameSpec, is_ur: bool) -> bool:
    """Return whether the torques of some log are too small to have moved the robot."""
    return any(ratio > _MAX_RATIO for _, _, ratio in _torque_ratios(parts, spec, is_ur))


def check_torque_signs(model: ActuatorModel, parts: list[MeasuredSegment]) -> None:
    """Raise InputError if a segment's signal clearly has the other sign than the model expects."""
    drive = model.motor.drive
    if drive.servo:  # a servo always pulls toward its goal
        return
    for part in parts:
        if part.frames <= WINDOW:
            continue
        signs = torque_signs(regression_data([part], model.step), _CERTAIN_ERROR_RATIO)
        if wrong := np.flatnonzero(signs == -np.sign(drive.gain)).tolist():
            raise InputError(
                f"{part.segment.name} has a flipped torque sign on joints {wrong}, against the "
                f"logs that the model is fitted on. Negate its {model.source} there."
            )


def _torque_ratios(
    parts: list[MeasuredSegment], spec: FrameSpec, is_ur: bool
) -> Iterator[tuple[str, int, float]]:
    """Yield each log's name, its most loaded joint and that joint's `_torque_ratio`, if known."""
    if spec.signal_is_torque:
        torque_constant = 1.0
    elif is_ur and spec.source == "effort" and spec.effort_unit == "A":
        torque_constant = _UR_TORQUE_CONSTANT
    else:
        return
    for name, of_log in itertools.groupby(parts, lambda part: part.segment.name):
        data = regression_data(list(of_log), spec.step)
        joint = int(np.nansum(data.regressors[:, LINK_TORQUE] ** 2, 0).argmax())
        ratio = _torque_ratio(torque_constant * data.signal[:, joint], data.regressors[..., joint])
        if ratio:
            yield name, joint, ratio


def _torque_ratio(torque: np.ndarray, regressors: np.ndarray) -> float | None:
    """Return the ratio of one joint's link torque to its logged torque, or None if it is unclear.

    The ratio is computed from the whole torques, and again after regressing out friction and rotor
    inertia. The result is the ratio nearer to 1, or 1 if the two lie on opposite sides of 1.
    """
    moving = abs(regressors[:, SPEED]) > MOVING_SPEED
    if moving.sum() < _MIN_MOVING_FRAMES:
        return None
    whole = np.c_[regressors[moving, LINK_TORQUE], torque[moving]]
    losses = regressors[moving, DIRECTION:]
    coefficients, *_ = np.linalg.lstsq(losses, whole)
    remainder = whole - losses @ coefficients
    needed, logged = np.linalg.norm(remainder, axis=0)
    all_needed, all_logged = np.linalg.norm(whole, axis=0)
    above_losses = max(needed, logged) > 0.7 * all_logged
    correlated = abs(np.dot(*remainder.T)) > 0.7 * needed * logged
    if not (above_losses and correlated):
        return None
    return float(np.median([1, needed / logged, all_needed / all_logged]))
