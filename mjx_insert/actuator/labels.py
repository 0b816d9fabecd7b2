"""Force labels as a real sensor gives them: late, and never quite zero."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mjx_insert.actuator.dataset import Measured, column
from mjx_insert.actuator.identification.rigid import unexplained
from mjx_insert.actuator.model.drive import Drive
from mjx_insert.errors import InputError

LEAST_CONTACT = 0.01  # N, for labels with no noise
MAX_DELAY = 0.3  # s that the search for a delay covers
MAX_GAP = 0.11  # s between readings, up to which the force is interpolated
LEAST_CORRELATION = 0.3  # between the labels and the torques, for a delay to be believed


class Labelling(NamedTuple):
    """What the user has set. None leaves it to be found from the logs."""

    contact_n: float | None = None
    force_delay_ms: float | None = None

    def checked(self) -> "Labelling":
        """Raises `InputError` for a value out of its range."""
        if self.contact_n is not None and not 0 <= self.contact_n < math.inf:
            raise InputError(f"contact_n is {self.contact_n}. Give a force of 0 N or more.")
        if self.force_delay_ms is not None and not abs(self.force_delay_ms) <= 1000:
            raise InputError(f"force_delay_ms is {self.force_delay_ms}. Give -1,000 to 1,000 ms.")
        return self


class Labelled(NamedTuple):
    """Segments whose "force" is in time with their torques, and which have a channel "contact"."""

    parts: list[Measured]
    contact_n: float
    delays_ms: dict[str, float]
    """By the name of each log that has contacts."""


def label(
    parts: list[Measured], drive: Drive, step: float, given: Labelling, floor: float = 0.0
) -> Labelled:
    """Each log has a delay of its own, since a force sensor is seldom on the robot's clock.

    A contact threshold that is found is no lower than `floor`, in N.
    """
    parts = [_with_gaps_filled(part, step) for part in parts]
    forces = [x.segment.channels["force"] for x in parts if "force" in x.segment.channels]
    least = max(contact_threshold(forces), floor) if given.contact_n is None else given.contact_n
    delays = {}
    for name in dict.fromkeys(part.segment.name for part in parts):
        own = [x for x in parts if x.segment.name == name and "force" in x.segment.channels]
        if own and touching(column(own, "force"), least).any():
            delay = given.force_delay_ms
            delays[name] = (
                find_delay(own, drive, step) if delay is None else round(delay / step / 1e3)
            )
    shifted = [_shifted(part, delays.get(part.segment.name, 0), least) for part in parts]
    return Labelled(shifted, least, {name: round(1000 * step * x, 3) for name, x in delays.items()})


def contact_threshold(forces: list[np.ndarray]) -> float:
    """Above the noise of these segments' labels, and above what is left between their pushes."""
    # Exact zeros were simulated, or written for a run with no sensor, and show no noise.
    read = (each[~np.isnan(each).any(1)] for each in forces)
    if not (noisy := [x for x in read if len(x) > 3 and x.any(1).mean() > 0.95]):
        return LEAST_CONTACT
    # Third differences leave nothing of a smooth push, and 3 deviations as the median of noise.
    noise = np.median(abs(np.concatenate([np.diff(x, 3, axis=0) for x in noisy])), 0).max() / 3
    quiet, strong = np.quantile(np.linalg.norm(np.concatenate(noisy), axis=1), [0.25, 0.99])
    # The lower bound is for a sensor's hysteresis, which the quiet before a push does not show.
    between = np.clip(4 * quiet, 0.025 * strong, 0.1 * strong) * (quiet < 0.05 * strong)
    return float(max(between, 4 * noise, LEAST_CONTACT))


def find_delay(parts: list[Measured], drive: Drive, step: float) -> int:
    """By how many frames the labels trail the torque that the drive leaves unexplained."""
    most = round(MAX_DELAY / step)
    products, squares = np.zeros(most + 1), np.zeros(2)
    for segment, rigid, inputs in (part for part in parts if len(part.inputs) > 2 * most):
        force, torque = np.nan_to_num(segment.channels["force"]), inputs[..., 0]
        pair = unexplained(drive, rigid, torque), np.einsum("ra,raj->rj", force, rigid.jacobian)
        found, labelled = (gaussian_filter1d(x - x.mean(0), 0.04 / step, 0) for x in pair)
        products += [np.vdot(found[: len(found) - x], labelled[x:]) for x in range(most + 1)]
        squares += np.vdot(found, found), np.vdot(labelled, labelled)
    believed = products.max() > LEAST_CORRELATION * math.sqrt(squares.prod())
    # A measured acceleration is up to a frame late or early by itself.
    return int(products.argmax()) if believed and products.argmax() > 1 else 0


def touching(labels: np.ndarray, least: float) -> np.ndarray:
    """No reading counts as no contact, as it does for the authors of NAD."""
    return np.linalg.norm(np.nan_to_num(labels), axis=-1) > least


def _shifted(part: Measured, frames: int, least: float) -> Measured:
    if (force := part.segment.channels.get("force")) is None:
        return part
    force = force[np.clip(np.arange(len(force)) + frames, 0, len(force) - 1)]
    labels = {"force": force, "contact": touching(force, least)[:, None].astype(float)}
    return part._replace(segment=part.segment._replace(channels=part.segment.channels | labels))


def _with_gaps_filled(part: Measured, step: float) -> Measured:
    """A sensor may be logged less often than the joints, which is no loss of contact."""
    if (force := part.segment.channels.get("force")) is None or not np.isnan(force).any():
        return part
    force, rows = force.copy(), np.arange(len(force))
    for axis in (each for each in force.T if not np.isnan(each).all()):
        read = np.flatnonzero(~np.isnan(axis))
        gaps = np.diff(read, prepend=-np.inf, append=np.inf)[np.searchsorted(read, rows)]
        axis[:] = np.where(gaps * step <= MAX_GAP, np.interp(rows, read, axis[read]), axis)
    channels = part.segment.channels | {"force": force}
    return part._replace(segment=part.segment._replace(channels=channels))
