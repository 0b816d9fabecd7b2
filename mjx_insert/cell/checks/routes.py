"""The arm's joint angles along the routes between a tray's slots and the seats.

A route goes straight up from a slot, level across, and straight down to a seat, with the tool
upright. A planned path is its route with the corners rounded, and the return is a route reversed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mjx_insert.cell.episodes import Episode, middle_yaw, pick_yaw, slot_poses
from mjx_insert.cell.transfers import OVERSHOOT_HEIGHT, Transfer
from mjx_insert.cell.workcell import Tray, Workcell
from mjx_insert.geometry.kinematics import unwrap_angle
from mjx_insert.robot.inverse_kinematics import follow_upright

_VERTICAL_INTERVALS = 3
_LEVEL_INTERVALS = 12


class Routes(NamedTuple):
    """Routes from slots to seats, each sampled at the same number of waypoints."""

    poses: Float[np.ndarray, "routes waypoints 4"]
    """The tip's position in metres and its yaw in radians, in the cell frame."""
    qpos: Float[np.ndarray, "routes waypoints joints"]
    """The joint angles in radians. They are NaN from where the arm cannot follow a route."""
    rise: slice
    """The waypoints above the slot, from the lowest."""
    crossing: slice
    """The waypoints of the level part, which includes both corners."""
    descent: slice
    """The waypoints above the seat, from the highest."""


def corner_slots(tray: Tray) -> Int[np.ndarray, " corners"]:
    """Return the indices in `Tray.slots` of the tray's corners, of which there are one to four."""
    indices = np.arange(len(tray.slots)).reshape(tray.shape)
    return np.unique(indices[np.ix_([0, -1], [0, -1])])


def seat_poses(
    workcell: Workcell, episodes: Episode[np.ndarray], time: float
) -> Float[np.ndarray, "episodes 4"]:
    """Return each episode's seat in metres after `time` seconds, and the tool's yaw there."""
    seats = episodes.target_at(time)
    yaws = np.full(len(seats), pick_yaw(workcell))
    if episodes.target_yaw is not None:
        yaws = unwrap_angle(episodes.target_yaw, middle_yaw(workcell), workcell.socket.yaw_period)
    return np.column_stack([seats, yaws])


def trace_routes(
    workcell: Workcell,
    transfer: Transfer,
    slots: Int[np.ndarray, " routes"],
    seats: Float[np.ndarray, "routes 4"],
    refinement: int = 1,
) -> Routes:
    """Return the routes at a transfer's height, in the branch of the kinematics of each slot.

    Args:
        workcell: A cell with a tray.
        transfer: One of its `transfers`.
        slots: The index in `Tray.slots` at which each route begins.
        seats: The row of `seat_poses` at which each route ends.
        refinement: A factor on the number of intervals between waypoints.
    """
    assert workcell.tray
    vertical = refinement * _VERTICAL_INTERVALS
    level = refinement * _LEVEL_INTERVALS
    starts = np.column_stack([workcell.tray.slots[slots], np.full(len(slots), pick_yaw(workcell))])
    over_slots = starts.copy()
    over_seats = seats.copy()
    over_slots[:, 2] = transfer.clear_height + OVERSHOOT_HEIGHT
    over_seats[:, 2] = over_slots[:, 2]
    legs = [
        np.linspace(starts, over_slots, vertical, endpoint=False, axis=1),
        np.linspace(over_slots, over_seats, level, endpoint=False, axis=1),
        np.linspace(over_seats, seats, vertical + 1, axis=1),
    ]
    poses = np.concatenate(legs, axis=1)
    return Routes(
        poses,
        follow_upright(workcell.arm, slot_poses(workcell)[slots], poses),
        rise=slice(0, vertical + 1),
        crossing=slice(vertical, vertical + level + 1),
        descent=slice(vertical + level, None),
    )
