"""The tool's clearances in a rollout, from geometry alone: to the lane, the tray and the socket.

Each is a lower bound. They give a score its margins, and prove that a ghost missed no contact.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mjx_insert.cell.episodes import pick_yaw
from mjx_insert.cell.lane import Disc, Gap, lane_gaps, tool_discs
from mjx_insert.cell.scene.socket import FLOOR_GAP
from mjx_insert.cell.scene.tray import slot_index
from mjx_insert.cell.tray import tray_bounds
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.distances import box_distance
from mjx_insert.insertion.evaluation.rollouts import Rollout

# The fraction of a gap that counts as clear. The rest covers collision tolerance.
_USABLE_GAP = 0.9
_TOLERANCE = (1 - _USABLE_GAP) * FLOOR_GAP
_FACET_MARGIN = 0.002  # of the bottle's radius: more than its mesh's corners protrude
_STAVE_MARGIN = 1.1  # on the socket's outer radius: more than its staves' corners protrude
_MAX_LEAN = 0.1  # the largest sine of the tilt for which the bound in `_inside_or_above` is valid


class _Hole(NamedTuple):
    """The bore of the socket, or a pocket of the tray, in the rows in which the bottle is held."""

    offset: Float[np.ndarray, "rows 3"]
    """The vector from the nominal base of a bottle in the hole to the held one's, in metres."""
    yaw_error: Float[np.ndarray, " rows"]
    """The held bottle's yaw less the hole's, in radians."""
    depth: float
    """The distance from the mouth down to the nominal base, in metres."""
    clearance: float
    """The gap around a centred bottle, in metres."""


def lane_gap(workcell: Workcell, rollout: Rollout) -> float:
    """Return the tool's least gap to the neighbours' lane in metres, which is negative inside it.

    A cycle ends with the next bottle in the gripper, and the released bottle must pass it without
    contact. An arm waits in its slot, so there the whole tool must let the belt's load pass.
    """
    offset = rollout.tip - rollout.seat
    axes = rollout.axes
    seat = rollout.seat
    gaps: list[Gap] = []
    for name, disc in tool_discs(workcell).items():
        rows = slice(rollout.released + 1 if name == "bottle" else None)
        gaps += lane_gaps(workcell, disc, offset[rows], axes[rows], seat[rows])
        if workcell.tray or (workcell.cycle and name == "bottle"):
            gaps += lane_gaps(workcell, disc, offset[-1], axes[-1], seat[-1], pitch=0.0)
    return min(np.maximum(gap.sideways, gap.above).min() for gap in gaps)


def tray_gap(workcell: Workcell, rollout: Rollout) -> float:
    """Return the least gap in metres from the tool to the tray's other bottles, infinite in a nest.

    The tool is the held bottle, the jaws and the gripper. Every slot is full but the one that the
    bottle came from, and the empty tool may go down around the next bottle.
    """
    assert workcell.tray
    assert rollout.tray
    slots = workcell.tray.slots
    if len(slots) == 1:
        return np.inf
    origin = slot_index(workcell, rollout.tray.origin_pos)
    following = slot_index(workcell, rollout.tray.pick_pos)
    held = slice(rollout.released + 1)
    empty = slice(rollout.released, None)
    least = np.inf
    for name, disc in tool_discs(workcell).items():
        stages = [(held, np.delete(slots, origin, axis=0))]
        if name != "bottle":
            stages.append((empty, np.delete(slots, [origin, following], axis=0)))
        for rows, bottles in stages:
            least = _gap_to_bottles(workcell, rollout, name, disc, rows, bottles, least)
    return least


def keeps_clear(workcell: Workcell, rollout: Rollout) -> bool:
    """Return whether geometry alone proves that nothing touched what a ghost model leaves out.

    That is the socket's wall for the bottle, and the tray for the tool. The test is conservative:
    False does not mean that there was contact.
    """
    socket = workcell.socket
    held = slice(rollout.released + 1)
    offset = (rollout.tip - rollout.seat)[held]
    axes = rollout.axes[held]
    reach = (1 + _FACET_MARGIN) * workcell.bottle.radius + _TOLERANCE
    reach += workcell.bottle.height * np.hypot(*axes.T[:2])
    beside = np.hypot(*offset.T[:2]) > _STAVE_MARGIN * socket.outer_radius + reach
    bore = _Hole(offset, rollout.yaw_error[held], socket.depth, socket.clearance)
    if not (beside | _inside_or_above(workcell, bore, axes)).all():
        return False
    tray = workcell.tray
    if tray is None:
        return True
    assert rollout.tray
    tip = rollout.tip[held]
    low, high = tray_bounds(workcell)[:, :2]
    beside = box_distance(tip[:, :2], low, high) > reach
    yaw_error = rollout.yaw_from(pick_yaw(workcell), workcell.socket.yaw_period)[held]
    pocket = _Hole(tip - rollout.tray.origin_pos, yaw_error, tray.depth, tray.clearance)
    if not (beside | _inside_or_above(workcell, pocket, axes)).all():
        return False
    is_upright = bool((rollout.axes[:, 2] < 0).all())
    margin = _TOLERANCE + 2 * _FACET_MARGIN * workcell.bottle.radius
    return is_upright and tray_gap(workcell, rollout) > margin


def _inside_or_above(
    workcell: Workcell, hole: _Hole, axes: Float[np.ndarray, "rows 3"]
) -> Bool[np.ndarray, " rows"]:
    """Return whether the bottle is clear of a hole's wall and floor, or wholly above its mouth."""
    bottle = workcell.bottle
    lean = np.hypot(*axes.T[:2])
    lowest = hole.offset[:, 2] - bottle.radius * lean
    # This bounds how far any part of the bottle below the mouth is from an upright, centred one.
    stray = np.hypot(*hole.offset.T[:2]) + 2 * lean * (hole.depth - lowest + bottle.radius * lean)
    if any(bottle.core):
        stray += np.hypot(*bottle.core) * abs(hole.yaw_error)
        stray += _FACET_MARGIN * bottle.radius
    inside = (stray < _USABLE_GAP * hole.clearance) & (lowest > -_USABLE_GAP * FLOOR_GAP)
    inside &= lean < _MAX_LEAN
    above = lowest > hole.depth + _TOLERANCE
    return (inside | above) & (axes[:, 2] < 0)


def _gap_to_bottles(
    workcell: Workcell,
    rollout: Rollout,
    name: str,
    disc: Disc,
    rows: slice,
    slots: Float[np.ndarray, "slots 3"],
    least: float,
) -> float:
    """Return the least gap in metres from one of `tool_discs` to some bottles, or `least` if less.

    The gap is the larger of the sideways distance and the height above the bottles' tops.
    """
    if not len(slots):
        return least
    bottle = workcell.bottle
    axes = rollout.axes[rows]
    lean = np.hypot(*axes.T[:2])
    center = rollout.tip[rows] - disc.rise * axes
    above = center[:, 2] - disc.radius * lean - (slots[0, 2] + bottle.height - FLOOR_GAP)
    # The solid above a leaning disc reaches this much farther sideways, below the bottles' tops.
    immersed = np.maximum(-above, 0) / np.maximum(-axes[:, 2], 1e-9)
    overhang = lean * (np.minimum(immersed, workcell.gripper.length) + disc.radius * lean)

    # Circles inside and around the outlines bound each gap, which rules out most rows and slots.
    near = np.flatnonzero(above < least)
    apart = np.hypot(center[near, :1] - slots[:, 0], center[near, 1:2] - slots[:, 1])
    apart -= overhang[near, None]
    corner = bottle.corner + (bottle.corner if name == "bottle" else disc.radius)
    at_most = np.maximum(apart.min(axis=1) - corner, above[near]).min(initial=least)
    at_least = np.maximum(apart - bottle.radius - disc.radius, above[near, None])
    row, slot = np.nonzero(at_least < at_most)
    row = near[row]

    yaw = pick_yaw(workcell)
    to_bottle = np.array([[np.cos(yaw), -np.sin(yaw)], [np.sin(yaw), np.cos(yaw)]])
    core = np.array(bottle.core)
    half = core
    if name == "bottle":  # whose core is bounded by a box along the standing bottles' axes
        turn = rollout.yaw_from(yaw, 2 * np.pi)[rows][row, None]
        half = core + abs(np.cos(turn)) * core + abs(np.sin(turn)) * core[::-1]
    excess = np.maximum(abs((center[row, :2] - slots[slot, :2]) @ to_bottle) - half, 0)
    sideways = np.hypot(*excess.T) - corner - overhang[row]
    return float(np.maximum(sideways, above[row]).min(initial=at_most))
