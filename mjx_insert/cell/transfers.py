"""A cycle with a tray as transfers between stations, and the planned path of each.

A station is a place where the tool grips or releases: a slot, or the seat. A transfer rises out of
one station, crosses above everything on the way, and descends into the next. The first transfer
carries the bottle from its slot to the seat, and the second takes the empty tool to the next slot.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.lane import highest_seat, jaw_size, travel_corners
from mjx_insert.cell.tray import bottle_play, disc_play
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import PathPlan

PATH_MARGIN = 0.005
"""The distance in metres that a planned path keeps from each gate."""
OVERSHOOT_HEIGHT = 0.015
"""The height in metres at which a path crosses above the highest gate, which it passes at speed."""
HIGHEST_HURDLE = 0.25
"""The most that a path climbs to pass over an obstacle, in metres."""

_SPEED_FRACTION = 0.85  # of the tool's speed limit, for the level motion
_UNLIMITED_SPEED = 2.0  # m/s, for a tool that has no speed limit
_ACCELERATIONS = np.geomspace(0.01, 20, 400)  # m/s², of which the planner takes the least that fits


class Gate(NamedTuple):
    """A narrow passage at a station: below its top, the tip must stay near the station's axis."""

    top: float
    """The height that the tip must reach to be clear, in metres in the cell frame."""
    play: Float[np.ndarray, "2"]
    """The distance that the tip may stray from the axis along x and y below `top`, in metres."""


class Station(NamedTuple):
    """One end of a transfer."""

    positions: Float[np.ndarray, "points 3"]
    """The outermost positions of the station, in metres in the cell frame."""
    gates: tuple[Gate, ...]
    """The passages through which the tool leaves or enters."""


class Transfer(NamedTuple):
    """One motion from a station to the next."""

    origin: Station
    destination: Station
    start: float
    """The time in seconds at which the tool may leave the origin."""
    due: float
    """The time in seconds at which the tool must be at the destination."""
    clear_height: float
    """The height of the tip above which nothing is in the way, in metres in the cell frame."""

    @property
    def distance(self) -> float:
        """The longest level distance from the origin to the destination, in metres."""
        offsets = self.origin.positions[:, None] - self.destination.positions
        return float(np.linalg.norm(offsets[..., :2], axis=-1).max())


@functools.lru_cache(maxsize=4)
def transfers(workcell: Workcell) -> tuple[Transfer, Transfer]:
    """Return the two transfers of a cell with a tray: with the bottle, and with the empty tool."""
    assert workcell.tray
    assert workcell.cycle
    slots = workcell.tray.slots
    seats = np.vstack(travel_corners(workcell, workcell.release_time))
    lifting = Station(slots, _tray_gates(workcell))
    seating = Station(seats, _socket_gates(workcell))
    jaws = (Gate(empty_tool_height(workcell), np.full(2, workcell.cycle.jaw_clearance)),)
    return (
        _transfer(workcell, lifting, seating, 0.0, workcell.duration),
        _transfer(
            workcell,
            Station(seats, jaws),
            Station(slots, jaws),
            workcell.release_time,
            workcell.grip_time,
        ),
    )


def empty_tool_height(workcell: Workcell) -> float:
    """Return the height in metres below which the empty tool's tip must be at a station.

    It is `cycle.retreat_mm` above the highest seat or slot, in the cell frame.
    """
    assert workcell.tray
    assert workcell.cycle
    return max(highest_seat(workcell), workcell.tray.origin[2]) + workcell.cycle.retreat


def plan_path(workcell: Workcell, transfer: Transfer) -> PathPlan:
    """Return the gentlest path that makes a transfer's longest journey in its time.

    The path is for the joint targets, which lead the arm. It ignores the joints' limits.
    """
    assert workcell.servo
    step = workcell.control_step
    shortest_lag, longest_lag = workcell.servo.lag
    shortest_delay, longest_delay = workcell.delay
    # The targets may leave while the gripper is still opening, since the arm follows late.
    lead = min(shortest_delay + shortest_lag / 2, workcell.gripper_time)
    begin = max(transfer.start - math.floor(lead / step) * step, 0.0)
    end = max(transfer.due - longest_delay - 1.5 * longest_lag, begin + step)
    height = transfer.clear_height + OVERSHOOT_HEIGHT
    speed = _SPEED_FRACTION * (workcell.tool_speed_limit or _UNLIMITED_SPEED)
    timings = _timings(transfer, height, speed, _ACCELERATIONS)
    totals = timings[:, -1, 1]
    timing = timings[min(int((totals > end - begin).sum()), len(totals) - 1)]
    phases = timing * (end - begin) / timing[-1, 1]
    phases[:, :2] += begin
    return PathPlan(phases, np.array(height), np.array(transfer.due))


def _timings(
    transfer: Transfer, height: float, speed: float, acceleration: Float[np.ndarray, " plans"]
) -> Float[np.ndarray, "plans 3 3"]:
    """Return the quickest `PathPlan.phases` from time zero, for each acceleration in m/s²."""

    def move(distance: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the duration of a motion from rest to rest, and that of each of its ramps."""
        ramp = np.minimum(np.sqrt(distance / acceleration), speed / acceleration)
        return ramp + distance / (acceleration * ramp), ramp

    def vertical(station: Station) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the duration and the ramp of a rise, and how long the level motion must wait."""
        level = station.positions[:, 2].min()
        duration, ramp = move(height - level)
        wait = 0 * duration
        for gate in station.gates:
            rise = min(gate.top + PATH_MARGIN, height) - level
            passes = np.where(
                rise < acceleration * ramp**2 / 2,
                np.sqrt(2 * rise / acceleration),
                duration - np.sqrt(2 * (height - level - rise) / acceleration),
            )
            play = max(gate.play.min() - PATH_MARGIN, gate.play.min() / 4, 0)
            wait = np.maximum(wait, passes - np.sqrt(2 * play / acceleration))
        return duration, ramp, wait

    rise, rise_ramp, leaves = vertical(transfer.origin)
    descent, descent_ramp, arrives = vertical(transfer.destination)
    crossing, crossing_ramp = move(max(transfer.distance, 0.001))
    total = np.maximum(leaves + crossing + arrives, rise + descent)
    phases = [
        [0 * rise, rise, rise_ramp],
        [leaves, total - arrives, crossing_ramp],
        [total - descent, total, descent_ramp],
    ]
    return np.moveaxis(np.array(phases), -1, 0)


def _tray_gates(workcell: Workcell) -> tuple[Gate, ...]:
    """Return the gates of a held bottle in the tray: its pocket, and the bottles around it."""
    tray = workcell.tray
    assert tray
    level = tray.origin[2]
    pocket = Gate(level + tray.depth, np.full(2, tray.clearance))
    if len(tray.slots) == 1:
        return (pocket,)
    jaws = jaw_size(workcell)
    return (
        pocket,
        Gate(level + jaws.reach, disc_play(workcell, jaws.radius)),
        Gate(level + workcell.bottle.height, bottle_play(workcell)),
    )


def _socket_gates(workcell: Workcell) -> tuple[Gate, ...]:
    """Return the gates of a held bottle at the seat: the bore, and the bottles on the belt."""
    level = highest_seat(workcell)
    bore = Gate(level + workcell.socket.depth, np.full(2, workcell.socket.clearance))
    if not workcell.belt.pitch:
        return (bore,)
    jaws = jaw_size(workcell)
    room = min(workcell.belt.pitch) - workcell.bottle.radius
    return (
        bore,
        Gate(level + jaws.reach, np.full(2, room - jaws.radius)),
        Gate(level + workcell.bottle.height, np.full(2, room - workcell.bottle.radius)),
    )


def _transfer(
    workcell: Workcell, origin: Station, destination: Station, start: float, due: float
) -> Transfer:
    """Return a transfer that crosses above its gates, and above any low obstacle on its way."""
    assert workcell.cycle
    height = max(gate.top for gate in origin.gates + destination.gates)
    jaws = jaw_size(workcell)
    # Without a bottle, the lowest part of the tool is the end of its jaws.
    lowest_part = workcell.bottle.height - jaws.reach if start else 0.0
    ends = np.vstack([origin.positions, destination.positions])
    low = ends.min(0) - jaws.radius
    high = ends.max(0) + jaws.radius
    tops = [height]
    for obstacle in workcell.obstacles:
        center = obstacle.pose[:3, 3]
        extent = abs(obstacle.pose[:3, :3]) @ obstacle.half
        is_on_the_way = ((center + extent > low) & (center - extent < high))[:2].all()
        top = center[2] + extent[2] - lowest_part
        is_overhead = center[2] - extent[2] > height + workcell.gripper.length
        if is_on_the_way and not is_overhead and top < height + HIGHEST_HURDLE:
            tops.append(top)
    return Transfer(origin, destination, start, due, float(max(tops)))
