"""Refuses a log whose torques are not those of the robot that it is said to be of."""

import itertools
from collections.abc import Iterator

import numpy as np

from mjx_insert.actuator.dataset import Measured
from mjx_insert.actuator.identification import least_squares
from mjx_insert.errors import InputError

# The torque that the robot's links need, over the torque that was logged. A motor's losses and an
# unknown payload lower it. Nothing but an error in its torque constant raises it.
LEAST_GAIN = 1 / 3
MOST_GAIN = 1.75
UR_TORQUE_CONSTANT = 12.5  # N m/A. Real logs of a UR3, a UR3e and a UR5 give 10 to 15.
_MOVING = 0.02  # rad/s: a joint that is slower may be held by its friction
_LEAST_FRAMES = 100


def torque_scale(source: str, unit: str, is_ur: bool = False) -> float | None:
    """Return the N m in one unit of the channel that drives the joints, or None if unknown."""
    if source == "command" or (source == "effort" and unit == "Nm"):
        return 1.0
    return UR_TORQUE_CONSTANT if source == "effort" and unit == "A" and is_ur else None


def check_torques(parts: list[Measured], step: float, source: str, scale: float | None) -> None:
    """Raise `InputError` if a log clearly shows a much heavier or lighter arm than the robot.

    Args:
        parts: the segments of some logs.
        step: the time between frames, in s.
        source: the channel that drives the joints.
        scale: what `torque_scale` gave for that channel.
    """
    for name, joint, gain in _gains(parts, step, scale):
        # A command leaves gravity out, so most of it may go into the rotor.
        if gain > MOST_GAIN or (gain < LEAST_GAIN and source != "command"):
            raise InputError(
                f"{name}: on joint {joint}, this motion takes the robot {gain:.3g} times the "
                f"torque that the log's {source} shows, so the log is of a "
                f"{'lighter' if gain > 1 else 'heavier'} arm, or its {source} is in another unit. "
                "Give the arm that was recorded, with its tool, or correct the unit in a column "
                "map."
            )


def is_too_heavy(parts: list[Measured], step: float, scale: float | None) -> bool:
    """Return whether the torques of some log are too small to have moved the robot."""
    return any(gain > MOST_GAIN for *_, gain in _gains(parts, step, scale))


def _gains(
    parts: list[Measured], step: float, scale: float | None
) -> Iterator[tuple[str, int, float]]:
    """Yield the name, the most loaded joint and its gain, for each log in which that shows."""
    if scale is None:
        return
    for name, segments in itertools.groupby(parts, lambda part: part.segment.name):
        gathered = [least_squares.gather(x.segment, x.rigid, x.signal, step) for x in segments]
        evidence = least_squares.pool(gathered)
        joint = int(np.nansum(evidence.terms[:, 0] ** 2, 0).argmax())
        if gain := _gain(scale * evidence.signal[:, joint], evidence.terms[..., joint]):
            yield name, joint, gain


def _gain(torque: np.ndarray, terms: np.ndarray) -> float | None:
    """Return what one joint's links need over its logged torque, or None if that does not show.

    The ratio is taken as it is, and without all that friction and the rotor's inertia could
    explain. The one that is nearer to 1 counts.
    """
    moving = abs(terms[:, 2]) > _MOVING
    if moving.sum() < _LEAST_FRAMES:
        return None
    whole = np.c_[terms[moving, 0], torque[moving]]
    losses = terms[moving, 1:]
    rest = whole - losses @ np.linalg.lstsq(losses, whole)[0]
    needed, logged = np.linalg.norm(rest, axis=0)
    all_needed, all_logged = np.linalg.norm(whole, axis=0)
    above_losses = max(needed, logged) > 0.7 * all_logged
    correlated = abs(rest[:, 0] @ rest[:, 1]) > 0.7 * needed * logged
    if not (above_losses and correlated):
        return None
    return float(np.median([1, needed / logged, all_needed / all_logged]))
