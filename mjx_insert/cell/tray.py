"""The tray: its plate, and the room that its bottles leave for the tool.

Training, scoring, the checks of a cell and the robot driver all take the tray's geometry from here.
Every slot but the tool's own is taken to be full.
"""

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.scene.socket import BELT_GAP
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.distances import box_distance

TRAY_RIM = 0.01
"""Width of the plate outside the outermost pockets, in metres."""
OPEN_PLAY = 0.1
"""The play in metres along an axis on which a tray has one row, and so no bottle in the way."""


def bottle_half_extent(workcell: Workcell) -> Float[np.ndarray, "2"]:
    """Return half the size of a bottle in the tray along the cell frame's x and y, in metres."""
    return abs(_to_bottle(workcell)) @ workcell.bottle.core + workcell.bottle.corner


def tray_bounds(workcell: Workcell) -> Float[np.ndarray, "2 3"]:
    """Return the minimum and the maximum corner of the plate, in metres in the cell frame."""
    tray = workcell.tray
    assert tray
    reach = bottle_half_extent(workcell) + tray.clearance + TRAY_RIM
    low = tray.slots.min(0) - np.r_[reach, BELT_GAP]
    high = tray.slots.max(0) + np.r_[reach, tray.depth]
    return np.array([low, high])


def bottle_gap(workcell: Workcell) -> float:
    """Return the distance between the nearest two bottles of the tray, in metres."""
    bottle = workcell.bottle
    core = 2 * np.array(bottle.core)
    distances = box_distance(_adjacent(workcell), -core, core) - 2 * bottle.corner
    return float(distances.min(initial=OPEN_PLAY))


def disc_gap(workcell: Workcell, radius: float) -> float:
    """Return the distance from a disc around one slot to the nearest other bottle, in metres."""
    bottle = workcell.bottle
    core = np.array(bottle.core)
    distances = box_distance(_adjacent(workcell), -core, core) - bottle.corner - radius
    return float(distances.min(initial=OPEN_PLAY))


def bottle_play(workcell: Workcell) -> Float[np.ndarray, "2"]:
    """Return how far a lifted bottle may move along x and y among the others, in metres."""
    return _play(workcell, bottle_half_extent(workcell), bottle_gap(workcell))


def disc_play(workcell: Workcell, radius: float) -> Float[np.ndarray, "2"]:
    """Return how far a disc around one slot may move along x and y among the others, in metres."""
    return _play(workcell, np.full(2, radius), disc_gap(workcell, radius))


def _play(workcell: Workcell, half_extent: np.ndarray, gap: float) -> Float[np.ndarray, "2"]:
    """Return the half sides of a rectangle in which a shape touches no other bottle, in metres."""
    tray = workcell.tray
    assert tray
    between_boxes = abs(tray.pitch) - bottle_half_extent(workcell) - half_extent
    between_boxes = np.where(np.array(tray.shape) > 1, between_boxes, OPEN_PLAY)
    # The boxes around bottles that stand at an angle may overlap, though the bottles do not.
    within_gap = np.full(2, gap / np.sqrt(2))
    return max(between_boxes, within_gap, key=np.min)


def _adjacent(workcell: Workcell) -> Float[np.ndarray, "slots 2"]:
    """Return the vectors from a slot to those around it, in metres along the bottle's own axes."""
    tray = workcell.tray
    assert tray
    steps = np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
    exists = (abs(steps) < tray.shape).all(axis=1)
    return steps[exists] * tray.pitch @ _to_bottle(workcell)


def _to_bottle(workcell: Workcell) -> Float[np.ndarray, "2 2"]:
    """Return the bottle's level axes in the tray, as columns in the cell frame."""
    cosine = np.cos(pick_yaw(workcell))
    sine = np.sin(pick_yaw(workcell))
    return np.array([[cosine, -sine], [sine, cosine]])
