"""Force labels as a real sensor gives them: late, and never quite zero."""

import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mjx_insert.actuator.dataset import Measured, column
from mjx_insert.actuator.rigid import unexplained
from mjx_insert.errors import InputError
from mjx_insert.motors.drive import Drive

LEAST_CONTACT = 0.01  # N, for labels with no noise
MAX_DELAY = 0.3  # s that the search for a delay covers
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


def label(parts: list[Measured], drive: Drive, step: float, given: Labelling) -> Labelled:
    """Each log has a delay of its own, since a force sensor is seldom on the robot's clock."""
    least = (
        contact_threshold(column(parts, "force")) if given.contact_n is None else given.contact_n
    )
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


def contact_threshold(labels: np.ndarray) -> float:
    """Four times the size of the quietest readings, within 2.5 to 10% of a strong push.

    The lower bound is for a sensor's hysteresis, which the quiet before a first push does not show.
    """
    sizes = np.linalg.norm(labels[~np.isnan(labels).any(1)], axis=1)
    # Zeros that a user wrote for a run with no sensor say nothing of that sensor's noise.
    if not len(measured := sizes[sizes > 0]):
        return LEAST_CONTACT
    quiet, strong = np.quantile(measured, [0.25, 0.99])
    has_noise = quiet < 0.05 * strong  # or else the readings are all contacts, among exact zeros
    return max(float(np.clip(4 * quiet, 0.025 * strong, 0.1 * strong) * has_noise), LEAST_CONTACT)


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
