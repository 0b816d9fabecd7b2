"""A quick estimate of a transfer's least time, from the best motion of a simple shape.

Such a motion is a rise, a crossing and a descent, each with a trapezoid of speed, that overlap as
far as the transfer's gates allow. Four numbers give its shape, and a search finds the best for each
of the hardest pairs of slot and seat. The seat counts as still, and friction and Coriolis forces
are left out. `transfer_bound` frees the motion, which makes it about a fifth quicker.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import polynomial

from mjx_insert.cell.checks.limits import corner_latency, draw_in
from mjx_insert.cell.checks.routes import Routes, corner_slots, seat_poses, trace_routes
from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.transfers import Gate, Station, Transfer, plan_path, transfers
from mjx_insert.cell.workcell import TARGET_ACCELERATION, Workcell
from mjx_insert.controller.transfer import path_progress
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque
from mjx_insert.robot.arm import mass_matrix

Shapes = Float[np.ndarray, "shapes 4"]
"""Rows of four numbers, each of which describes a motion apart from its duration.

They are the crossing's ramp as a fraction of its time, the vertical acceleration and the vertical
top speed as multiples of the level ones, and the height in metres above the transfer's clear one.
"""

INTERVALS = 32
"""Number of equal intervals of time at whose ends a motion is sampled."""

_FIRST_SHAPE = np.array([0.2, 0.9, 0.9, 0.02])
_SHORTEST_RAMP = 0.1
"""The shortest ramp as a fraction of the crossing's time, which the samples can still resolve."""
_SHAPE_BOUNDS = np.array([[_SHORTEST_RAMP, 0.05, 0.1, 0.001], [0.5, 10, 10, 0.1]])
_SEARCH_FACTORS = (2.4, 1.6, 1.25, 1.1)
"""The factor by which each round of the search varies the numbers of the best shape so far."""
_SEARCH_DIRECTIONS = np.array(list(itertools.product((-1, 0, 1), repeat=4)))
_TURN_RAMP = 0.17
"""Each ramp of the last joint's turn, as a fraction of its time."""
_SEARCH_FRACTION = 0.85
"""The fraction of the arm's limits for which the search seeks the quickest shape."""


class ShapedMotion(NamedTuple):
    """Motions from rest in a slot to rest at a seat. Those of a return are played backwards.

    The demands are those of a motion that takes one second.
    """

    qpos: Float[np.ndarray, "*shapes times joints"]
    """The joint angles in radians, at evenly spaced times."""
    gate_times: Float[np.ndarray, "*shapes gates"]
    """The fraction of the time at which the tip passes each gate: the slot's, then the seat's."""
    speed_demand: Float[np.ndarray, "*shapes"]
    """The largest fraction of a joint's or the tool's speed limit."""
    acceleration_demand: Float[np.ndarray, "*shapes"]
    """The largest fraction of the targets' acceleration limit, or of an available torque."""

    def duration(self, fraction: float) -> Float[np.ndarray, "*shapes"]:
        """Return the seconds in which the motion needs `fraction` of the limit that binds."""
        return np.maximum(
            self.speed_demand / fraction, (self.acceleration_demand / fraction) ** 0.5
        )


class _Route(NamedTuple):
    """One pair of slot and seat, with polynomials for the arm along the route between them."""

    slot: Float[np.ndarray, "3"]
    seat: Float[np.ndarray, "3"]
    crossing: Float[np.ndarray, "powers joints"]
    """The joint angles in radians at `height`, by the fraction of the crossing that is done."""
    vertical: Float[np.ndarray, "2 powers joints"]
    """The angles' change over the slot and over the seat, by the metres above `height`."""
    height: float
    """The height of the route's level part, in metres in the cell frame."""
    inertia: Float[np.ndarray, "powers joints joints"]
    """The mass matrix in kg m², by the fraction of the crossing."""
    gravity: Float[np.ndarray, "powers joints"]
    """The gravity torque in N m, by the fraction of the crossing."""


def estimated_time(workcell: Workcell, fraction: float, returning: bool) -> float:
    """Return the seconds for a transfer of the best shape that uses `fraction` of the arm's limits.

    The transfer is the second if `returning` is true. The result includes the arm's latency, and is
    infinite if the arm cannot follow the route to where the seat is by then.
    """

    def time_to_seat_at(seat_time: float) -> float:
        motions = hardest_motions(workcell, returning, seat_time)
        moving_time = float(motions[0].duration(fraction)) if motions else math.inf
        return moving_time + idle_time(workcell, returning)

    if returning or not workcell.belt.exists:
        return time_to_seat_at(workcell.release_time)
    # The seat travels while the bottle is on its way. The secant method finds when the two meet.
    early = time_to_seat_at(0.0)
    if math.isinf(early):
        return time_to_seat_at(workcell.duration)
    later = time_to_seat_at(early)
    return early**2 / (2 * early - later) if later < 2 * early else math.inf


def idle_time(workcell: Workcell, returning: bool) -> float:
    """Return a transfer's latency in seconds, less the time by which its targets leave early."""
    transfer = transfers(workcell)[returning]
    head_start = transfer.start - float(plan_path(workcell, transfer).phases[0, 0])
    return corner_latency(workcell) - head_start


def slot_and_seat(transfer: Transfer, returning: bool) -> tuple[Station, Station]:
    """Return `Transfer.stations` in the order of a route: the slot, and then the seat."""
    origin, destination = transfer.stations
    return (destination, origin) if returning else (origin, destination)


@functools.lru_cache(maxsize=16)
def hardest_motions(workcell: Workcell, returning: bool, seat_time: float) -> list[ShapedMotion]:
    """Return the best motion on each of the hardest routes to the seat at `seat_time` seconds.

    The slowest motion comes first. The list is empty if the arm cannot follow some route.
    """
    assert workcell.tray
    slots = corner_slots(workcell.tray)
    seats = np.unique(draw_in(seat_poses(workcell, zone_extremes(workcell), seat_time)), axis=0)
    pairs = slots.repeat(len(seats)), np.tile(seats, (len(slots), 1))
    routes = trace_routes(workcell, transfers(workcell)[returning], *pairs)
    if np.isnan(routes.qpos).any():
        return []
    fitted = [_fit_route(workcell, routes, index) for index in _hardest(workcell, routes)]
    motions = [_best_motion(workcell, route, returning) for route in fitted]
    return sorted(motions, key=lambda motion: -float(motion.duration(_SEARCH_FRACTION)))


def _hardest(workcell: Workcell, routes: Routes) -> set[int]:
    """Return the routes that need most joint speed, acceleration, torque and tool speed."""
    arm = workcell.arm
    qpos = routes.qpos[:, routes.crossing]
    turns = np.diff(qpos, axis=1)
    inertia = mass_matrix(arm, qpos.mean((0, 1)))
    measures = [
        (abs(turns) / arm.speed_limit).max(2).sum(1),
        abs(turns[:, [0, -1]]).max(2).sum(1),
        (abs(turns[:, [0, -1]] @ inertia) / arm.torque_limit).max(2).sum(1),
        np.linalg.norm(routes.poses[:, -1, :2] - routes.poses[:, 0, :2], axis=1),
    ]
    return {int(measure.argmax()) for measure in measures}


def _fit_route(workcell: Workcell, routes: Routes, index: int) -> _Route:
    """Return one of the routes as polynomials."""
    arm = workcell.arm
    poses = routes.poses[index]
    qpos = routes.qpos[index]
    level = qpos[routes.crossing]
    height = poses[routes.crossing.start, 2]
    vertical = np.array(
        [
            polynomial.polyfit(poses[leg, 2] - height, qpos[leg], 2)
            for leg in (routes.rise, routes.descent)
        ]
    )
    vertical[:, 0] = 0
    ends_and_middle = level[:: len(level) // 2]
    to_quadratic = np.linalg.inv(polynomial.polyvander([0, 0.5, 1], 2))
    inertias = np.array([mass_matrix(arm, each) for each in ends_and_middle])
    gravity = gravity_torque(arm.weights, forward_kinematics(arm.chain, ends_and_middle))
    return _Route(
        slot=poses[0, :3],
        seat=poses[-1, :3],
        crossing=polynomial.polyfit(np.linspace(0, 1, len(level)), level, 6),
        vertical=vertical,
        height=height,
        inertia=np.tensordot(to_quadratic, inertias, 1),
        gravity=to_quadratic @ gravity,
    )


def _best_motion(workcell: Workcell, route: _Route, returning: bool) -> ShapedMotion:
    """Return the quickest motion that a pattern search over the shapes finds."""
    shape = _FIRST_SHAPE
    for factor in _SEARCH_FACTORS:
        shapes = (shape * factor**_SEARCH_DIRECTIONS).clip(*_SHAPE_BOUNDS)
        motions = _motions(workcell, route, returning, shapes)
        best = motions.duration(_SEARCH_FRACTION).argmin()
        shape = shapes[best]
    return ShapedMotion._make(field[best] for field in motions)


class _Vertical(NamedTuple):
    """The rise out of a station, or the descent reversed, in units of the crossing's time."""

    duration: Float[np.ndarray, " shapes"]
    ramp: Float[np.ndarray, " shapes"]
    wait: Float[np.ndarray, " shapes"]
    """The time until the crossing may begin."""
    gate_times: Float[np.ndarray, "gates shapes"]
    """A time for each gate at which the tip is above its top, and still within its play."""


def _vertical(
    route: _Route, level: float, gates: tuple[Gate, ...], shapes: Shapes, apex: np.ndarray
) -> _Vertical:
    """Return the rise from `level` to `apex`, both in metres, through a station's gates."""
    level_ramp, acceleration_ratio, speed_ratio, _ = shapes.T
    offset = abs(route.seat - route.slot)[:2].clip(0.001)
    level_speed = np.linalg.norm(offset) / (1 - level_ramp)
    acceleration = acceleration_ratio * level_speed / level_ramp
    height = apex - level
    speed = np.minimum(np.sqrt(height * acceleration), speed_ratio * level_speed)
    ramp = np.maximum(speed / acceleration, _SHORTEST_RAMP)
    duration = ramp + np.maximum(height / speed, ramp)
    passes = np.array([_time_of((gate.top - level) / height, duration, ramp) for gate in gates])
    strays = np.array([_time_of((gate.play / offset).min(), 1.0, level_ramp) for gate in gates])
    wait = (passes - strays).max(0, initial=0)
    return _Vertical(duration, ramp, wait, (passes + np.minimum(wait + strays, 1.3 * passes)) / 2)


def _time_of(
    progress: np.ndarray, duration: np.ndarray | float, ramp: np.ndarray
) -> Float[np.ndarray, " shapes"]:
    """Return the time at which a motion with a trapezoid of speed has made some progress."""
    cruise = duration - ramp
    time_at_top_speed = progress.clip(0, 1) * cruise
    accelerating = np.minimum(time_at_top_speed, ramp / 2)
    unbraked = np.minimum(cruise - time_at_top_speed, ramp / 2)
    steady = time_at_top_speed - accelerating - (ramp / 2 - unbraked)
    return np.sqrt(2 * ramp * accelerating) + steady + ramp - np.sqrt(2 * ramp * unbraked)


def _motions(workcell: Workcell, route: _Route, returning: bool, shapes: Shapes) -> ShapedMotion:
    """Return the motions of some shapes along a route."""
    transfer = transfers(workcell)[returning]
    at_slot, at_seat = slot_and_seat(transfer, returning)
    ramp, *_, overshoot = shapes.T
    apex = transfer.clear_height + overshoot
    rise = _vertical(route, route.slot[2], at_slot.gates, shapes, apex)
    descent = _vertical(route, route.seat[2], at_seat.gates, shapes, apex)
    total = np.maximum(rise.wait + 1 + descent.wait, rise.duration + descent.duration)
    zero = 0 * total
    # A bottle can turn once it has left its pocket or its bore, and the empty tool at any time.
    turn_begin = zero if returning else rise.gate_times[0]
    turn_end = total if returning else total - descent.gate_times[0]
    phases = [
        [zero, rise.duration, rise.ramp],
        [rise.wait, total - descent.wait, ramp * (total - descent.wait - rise.wait)],
        [total - descent.duration, total, descent.ramp],
        [turn_begin, turn_end, _TURN_RAMP * (turn_end - turn_begin)],
    ]
    times = np.outer(total, np.linspace(0, 1, INTERVALS + 1))
    risen, crossed, descended, turned = np.array(path_progress(np.array(phases)[..., None], times))
    heights = route.slot[2] + risen * (apex[:, None] - route.slot[2])
    heights -= descended * (apex[:, None] - route.seat[2])

    above = polynomial.polyvander(heights - route.height, 2)
    over_slot, over_seat = route.vertical
    qpos = polynomial.polyvander(crossed, len(route.crossing) - 1) @ route.crossing
    qpos += above @ over_slot + crossed[..., None] * (above @ (over_seat - over_slot))
    qpos[..., -1] = qpos[:, :1, -1] + turned * (qpos[:, -1:, -1] - qpos[:, :1, -1])
    gate_times = np.vstack([rise.gate_times, total - descent.gate_times]) / total
    return ShapedMotion(qpos, gate_times.T, *_demands(workcell, route, qpos, crossed, heights))


def _demands(
    workcell: Workcell, route: _Route, qpos: np.ndarray, crossed: np.ndarray, heights: np.ndarray
) -> tuple[Float[np.ndarray, " shapes"], Float[np.ndarray, " shapes"]]:
    """Return `speed_demand` and `acceleration_demand` of `ShapedMotion`, by finite differences."""
    arm = workcell.arm
    qvel = INTERVALS * np.diff(qpos, axis=1)
    level_travel = np.diff(crossed) * np.linalg.norm((route.seat - route.slot)[:2])
    tool_speed = INTERVALS * np.hypot(level_travel, np.diff(heights))
    of_tool = tool_speed.max(1) / (workcell.tool_speed_limit or math.inf)
    of_joints = (abs(qvel) / arm.speed_limit).max((1, 2))

    qacc = INTERVALS * np.diff(qvel, axis=1)
    powers = polynomial.polyvander(crossed[:, 1:-1], 2)
    torque = sum(powers[..., [k]] * (qacc @ inertia) for k, inertia in enumerate(route.inertia))
    available = arm.torque_limit - np.sign(torque) * (powers @ route.gravity)
    of_torque = (abs(torque) / np.maximum(available, 1e-3 * arm.torque_limit)).max((1, 2))
    of_targets = abs(qacc).max((1, 2)) / TARGET_ACCELERATION
    return np.maximum(of_tool, of_joints), np.maximum(of_torque, of_targets)
