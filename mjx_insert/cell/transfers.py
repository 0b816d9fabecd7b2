"""A cycle as transfers between stations, and the planned path of each.

A station is a place where the tool grips or releases: a slot, or the seat. A transfer rises out of
one station, crosses above everything on the way, and descends into the next. The first transfer
carries the bottle from its slot to the seat, and the second takes the empty tool to the next slot.
Without a tray, home takes the place of the slots.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.lane import highest_seat, jaw_size, tip_at_home, travel_corners
from mjx_insert.cell.scene.models import BELT_MARGIN
from mjx_insert.cell.tray import bottle_play, disc_play
from mjx_insert.cell.workcell import Obstacle, Workcell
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


class Hurdle(NamedTuple):
    """An obstacle between two stations, over which a transfer passes."""

    top: float
    """The height that the tip must reach to be clear, in metres in the cell frame."""
    origin_play: float
    """The level distance that the tool may move from the origin below `top`, in metres."""
    destination_play: float
    """The level distance that the tool may be from the destination below `top`, in metres."""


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
    hurdles: tuple[Hurdle, ...] = ()
    """The obstacles that the path passes over."""

    @property
    def stations(self) -> tuple[Station, Station]:
        """The origin and the destination, with each hurdle as one more gate after their own."""
        hurdles = self.hurdles
        leaving = tuple(Gate(each.top, np.full(2, each.origin_play)) for each in hurdles)
        entering = tuple(Gate(each.top, np.full(2, each.destination_play)) for each in hurdles)
        origin = self.origin._replace(gates=self.origin.gates + leaving)
        destination = self.destination._replace(gates=self.destination.gates + entering)
        return origin, destination

    @property
    def distance(self) -> float:
        """The longest level distance from the origin to the destination, in metres."""
        offsets = self.origin.positions[:, None] - self.destination.positions
        return float(np.linalg.norm(offsets[..., :2], axis=-1).max())


@functools.lru_cache(maxsize=4)
def transfers(workcell: Workcell) -> tuple[Transfer, Transfer]:
    """Return the two transfers of a cycle: with the bottle, and with the empty tool."""
    assert workcell.cycle
    slots = workcell.tray.slots if workcell.tray else tip_at_home(workcell)[None]
    seats = np.vstack(travel_corners(workcell, workcell.release_time))
    lifting = Station(slots, _tray_gates(workcell) if workcell.tray else ())
    seating = Station(seats, _socket_gates(workcell))
    jaws = (Gate(empty_tool_height(workcell), np.full(2, workcell.cycle.jaw_clearance)),)
    return (
        _transfer(workcell, lifting, seating, 0.0, workcell.duration),
        _transfer(
            workcell,
            Station(seats, jaws),
            Station(slots, jaws if workcell.tray else ()),
            workcell.release_time,
            workcell.grip_time,
        ),
    )


def empty_tool_height(workcell: Workcell) -> float:
    """Return the height in metres below which the empty tool's tip must be at a station.

    It is `cycle.retreat_mm` above the highest seat or slot, in the cell frame.
    """
    assert workcell.cycle
    slot_level = workcell.tray.origin[2] if workcell.tray else -np.inf
    return max(highest_seat(workcell), slot_level) + workcell.cycle.retreat


def starts_behind_a_wall(workcell: Workcell) -> bool:
    """Return whether a cycle of joint targets from home must first rise over an obstacle."""
    if workcell.tray or not (workcell.cycle and workcell.servo):
        return False
    inserting, _ = transfers(workcell)
    level = tip_at_home(workcell)[2] + PATH_MARGIN
    return any(hurdle.top > level for hurdle in inserting.hurdles)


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
    if workcell.tray and not transfer.start:
        transfer = transfer._replace(hurdles=transfer.hurdles + _higher_station(workcell, transfer))
    timings = _timings(transfer, height, speed, _ACCELERATIONS)
    totals = timings[:, -1, 1]
    timing = timings[min(int((totals > end - begin).sum()), len(totals) - 1)]
    phases = timing * (end - begin) / timing[-1, 1]
    phases[:, :2] += begin
    return PathPlan(phases, np.array(height), np.array(transfer.due))


def _higher_station(workcell: Workcell, carrying: Transfer) -> tuple[Hurdle, ...]:
    """Return what stands at the higher station, as hurdles on the way from a tray to the seat.

    The gates alone would let the held bottle descend while it is still over a high tray, or rise
    from a low tray into the belt.
    """
    tray_top = max(gate.top for gate in carrying.origin.gates)
    seat_top = max(gate.top for gate in carrying.destination.gates)
    offsets = (carrying.origin.positions[:, None] - carrying.destination.positions)[..., :2]
    if workcell.belt.exists:
        offsets = offsets @ workcell.belt.axes[:2, 1:2]
    room = float(np.linalg.norm(offsets, axis=-1).min()) - jaw_size(workcell).radius
    if tray_top > seat_top:
        return (Hurdle(tray_top, math.inf, room - workcell.bottle.radius),)
    return (
        Hurdle(seat_top, room - workcell.socket.outer_radius, math.inf),
        Hurdle(highest_seat(workcell), room - BELT_MARGIN, math.inf),
    )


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
            rise = np.clip(gate.top + PATH_MARGIN, level, height) - level
            passes = np.where(
                rise < acceleration * ramp**2 / 2,
                np.sqrt(2 * rise / acceleration),
                duration - np.sqrt(2 * (height - level - rise) / acceleration),
            )
            play = max(gate.play.min() - PATH_MARGIN, gate.play.min() / 4, 0)
            wait = np.maximum(wait, passes - np.sqrt(2 * play / acceleration))
        return duration, ramp, wait

    origin, destination = transfer.stations
    rise, rise_ramp, leaves = vertical(origin)
    descent, descent_ramp, arrives = vertical(destination)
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
    stations = (origin, destination)
    tops = [gate.top for station in stations for gate in station.gates]
    ends = np.vstack([origin.positions, destination.positions])
    height = max(*tops, ends[:, 2].max())
    jaws = jaw_size(workcell)
    is_empty = start > 0
    # Without a bottle, the lowest part of the tool is the end of its jaws.
    lowest_part = workcell.bottle.height - jaws.reach if is_empty else 0.0
    radius = jaws.radius if is_empty else workcell.bottle.radius
    hurdles = []
    for obstacle in workcell.obstacles:
        middle = obstacle.pose[2, 3]
        extent = abs(obstacle.pose[2, :3]) @ obstacle.half
        top = middle + extent - lowest_part
        is_overhead = middle - extent > height + workcell.gripper.length
        is_low = ends[:, 2].min() < top < height + HIGHEST_HURDLE
        if is_low and not is_overhead and _level_distance(obstacle, ends) < jaws.radius:
            plays = [_level_distance(obstacle, each.positions) - radius for each in stations]
            hurdles.append(Hurdle(top, *plays))
    height = max([height, *(hurdle.top for hurdle in hurdles)])
    return Transfer(origin, destination, start, due, float(height), tuple(hurdles))


def _level_distance(obstacle: Obstacle, points: Float[np.ndarray, "points 3"]) -> float:
    """Return the distance in m from an obstacle's box to the points' hull, as seen from above.

    It is the widest gap between the two along any of many level directions.
    """
    rotation = obstacle.pose[:3, :3]
    own_angles = np.arctan2(rotation[1], rotation[0])
    angles = (own_angles[:, None] + np.linspace(0, 2 * np.pi, 48, endpoint=False)).ravel()
    directions = np.array([np.cos(angles), np.sin(angles), 0 * angles])
    nearest = obstacle.pose[:3, 3] @ directions - obstacle.half @ abs(rotation.T @ directions)
    return float((nearest - (points @ directions).max(axis=0)).max())
