"""The pick-up zone in the robot's base frame: the positions and yaws at which a cycle may begin.

The robot driver begins its cycles by these rules, and a quote counts with them.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import yaw_range
from mjx_insert.cell.workcell import Workcell

type _Point = Float[np.ndarray, "3"]

MIN_SIGHTINGS = 4
"""The number of images that must agree before a socket is confirmed."""

# A cycle begins within this fraction of the zone's upstream half, so noise cannot put it outside.
_GATE = 0.9
_YAW_MARGIN = math.radians(0.2)


class PickupZone(NamedTuple):
    """The pick-up zone as an axis-aligned box. All positions are in the robot's base frame."""

    middle: _Point
    """The centre of the box, in metres."""
    half_size: _Point
    """Half the box's size in metres, with room for the camera's error. The guard allows more."""
    direction: _Point
    """The unit vector along the belt, or zero if the sockets are stationary."""
    gate: float
    """The distance upstream of the middle from which a cycle may begin, in metres."""

    def along(self, position: _Point) -> float:
        """Return how far a seat is downstream of the middle, in metres."""
        return (position - self.middle) @ self.direction

    def admits(self, position: _Point) -> bool:
        """Return whether a cycle may begin for a seat at this position."""
        inside = (abs(position - self.middle) <= self.half_size).all()
        return bool(inside and self.along(position) >= -self.gate)

    @property
    def half_length(self) -> float:
        """The extent of the zone along the belt from its middle, in metres."""
        return float(self.half_size @ abs(self.direction))

    def beyond(self, position: _Point) -> float:
        """Return how far a seat is downstream of the zone's end, in m. Upstream is negative."""
        return self.along(position) - self.half_length

    def off_lane(self, positions: np.ndarray) -> np.ndarray:
        """Return how far each seat is beside, above or below the zone's lane, in metres."""
        offsets = positions - self.middle
        aside = offsets - (offsets @ self.direction)[..., None] * self.direction
        distance = np.linalg.norm(aside, axis=-1)
        extent = abs(aside) @ self.half_size / np.maximum(distance, 1e-12)
        return np.maximum(distance - extent, 0)


def make_zone(workcell: Workcell) -> PickupZone:
    """Return the pick-up zone of a cell."""
    imperfections = workcell.imperfections
    mount = workcell.mount
    direction = workcell.belt.axes[:, 0] @ mount * workcell.belt.velocities.any()
    spread = workcell.socket.spread @ abs(mount)
    half_size = spread + 0.001 + 3 * imperfections.target_noise + imperfections.target_offset
    gate = _GATE * spread @ abs(direction)
    return PickupZone(workcell.socket.position @ mount, half_size, direction, gate)


def admits_yaw(
    workcell: Workcell, yaw: float | np.ndarray, noise_margin: float
) -> bool | np.ndarray:
    """Return whether each yaw is in the trained range plus `noise_margin`, all in radians."""
    low, high = yaw_range(workcell)
    margin = noise_margin + _YAW_MARGIN
    return (yaw - low + margin) % workcell.socket.yaw_period <= high - low + 2 * margin


def picture_rate(workcell: Workcell) -> tuple[float, float]:
    """Return the rate of the camera's triggers in Hz, and the fraction of images that is lost."""
    rate, dropout = workcell.camera or (math.inf, 0.0)
    return min(rate, 1 / workcell.control_step), dropout


def evidence_time(workcell: Workcell) -> float:
    """Return the time, in seconds, in which a stationary socket is almost surely confirmed."""
    rate, dropout = picture_rate(workcell)
    return 3 * MIN_SIGHTINGS / (rate * (1 - dropout))
