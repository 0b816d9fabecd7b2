"""A time-optimal bound for the insertion and the return, and which arm limit is active in it.

For a given time, a linear program finds the motion that uses the least fraction of the limits on
joint speed, torque and tool speed. The dynamics are frozen along the straight line in joint space,
and nothing is in the way but the socket. So it estimates what a perfect controller could do.
A cell with a tray has the bound of `transfer_bound` in its place.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.limits import (
    CORNER_FRACTION,
    KNOTS,
    LATENCY,
    PROGRESS,
    Constraints,
    LinearMotion,
    Utilization,
    corner_latency,
    draw_in,
    joint_limits,
    least_utilization,
    linear_motion,
    tool_limits,
)
from mjx_insert.cell.checks.transfer_bound import transfer_time, transfer_utilization
from mjx_insert.cell.episodes import goal_poses, zone_extremes
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.arm import mass_matrix

EASY_UTILIZATION = 0.75
"""Fraction of the arm's limits up to which training is expected to find a working motion."""

_ENTRY_KNOTS = (13, 11, 14, 8)
"""The knots at which the bottle may pass the socket's mouth, in the order in which to try them."""
_DESCENT_SLOPES = (0, 0.5, 1, 2, 10)
"""Slopes of the directions along which the tool's speed is bounded, to approximate its norm."""


class _Move(NamedTuple):
    """A motion from rest to a moving seat, straight down at the end, or that motion reversed."""

    start: Float[np.ndarray, " joints"]
    """Joint angles at rest, in radians."""
    goal: Float[np.ndarray, " joints"]
    """Joint angles at the seat, in radians."""
    belt_velocity: Float[np.ndarray, "3"]
    """Velocity of the seat, in m/s."""
    descent: float
    """Height from which the tool comes straight down, in metres."""
    clearance: float
    """Distance by which the tool may be to one side during the descent, in metres."""
    matches_belt: bool
    """Whether the tool must end at the belt's velocity."""
    friction_sign: int = 1
    """Sign of friction: 1 for an insertion, and -1 for a return, which is solved time-reversed."""


def utilization(
    workcell: Workcell, seconds: float, returning: bool = False, enough: float = 0
) -> Utilization:
    """Return the smallest fraction of the arm's limits with which a motion fits in `seconds`.

    Args:
        workcell: The cell.
        seconds: The time allowed for the motion, including the arm's latency.
        returning: Whether the motion is a cycle's return, and not the insertion.
        enough: A fraction at or below which no better motion is sought, which saves time.
    """
    if workcell.tray:
        return transfer_utilization(workcell, seconds, returning)
    moving_time = seconds - corner_latency(workcell)
    if moving_time <= 0:
        return Utilization(math.inf, LATENCY)

    def over_best_entry(move: _Move) -> Utilization:
        best = Utilization(math.inf, "")
        for entry in _ENTRY_KNOTS:
            best = min(best, _solve(workcell, move, moving_time, entry))
            if best.fraction <= enough:
                break
        return best

    return max(map(over_best_entry, _hardest_moves(workcell, returning)))


def minimum_time(workcell: Workcell, fraction: float, returning: bool = False) -> float:
    """Return the shortest time in seconds for a motion that uses `fraction` of the arm's limits.

    The motion is the return if `returning` is true, and otherwise the insertion. The result is up
    to 3% too long, and is infinite if even 20 s is not enough.
    """
    if workcell.tray:
        return transfer_time(workcell, fraction, returning)

    def is_enough(seconds: float) -> bool:
        return utilization(workcell, seconds, returning, enough=fraction).fraction <= fraction

    short = 0.02
    long = 20.0
    if not is_enough(long):
        return math.inf
    while long > 1.03 * short:
        middle = math.sqrt(short * long)
        if is_enough(middle):
            long = middle
        else:
            short = middle
    return long


@functools.lru_cache(maxsize=4)
def _hardest_moves(workcell: Workcell, returning: bool) -> list[_Move]:
    """Return the moves to `zone_extremes` that need most joint speed, torque and tool speed."""
    arm = workcell.arm
    goals = draw_in(goal_poses(workcell))
    velocities = draw_in(zone_extremes(workcell).velocity_at(workcell.duration))
    # An insertion may start farther away than home, and a return may end nearer.
    extra_angle = workcell.start_noise * (-1 if returning else CORNER_FRACTION / 2)
    to_home = workcell.home - goals
    starts = goals + np.sign(to_home) * np.maximum(abs(to_home) + extra_angle, 0)

    turns = goals - starts
    if not workcell.socket.yaw:
        # The last joint only spins the bottle.
        turns[:, -1] = 0
    speed_demand = turns / arm.speed_limit
    torque_demand = turns @ mass_matrix(arm, goals.mean(0)) / arm.torque_limit
    halfway = forward_kinematics(arm.chain, goals - turns / 2)
    tip_travel = tip_state(arm.chain, halfway, turns).velocity
    hardest = {
        abs(speed_demand).max(1).argmax(),
        abs(torque_demand).max(1).argmax(),
        (tip_travel**2).sum(1).argmax(),
    }
    return [_make_move(workcell, returning, starts[i], goals[i], velocities[i]) for i in hardest]


def _make_move(
    workcell: Workcell, returning: bool, start: np.ndarray, goal: np.ndarray, velocity: np.ndarray
) -> _Move:
    """Return the insertion between two poses, or the return as that motion played backwards."""
    cycle = workcell.cycle
    if cycle and returning:
        clearance = cycle.jaw_clearance
        return _Move(
            start, goal, -velocity, cycle.retreat, clearance, matches_belt=True, friction_sign=-1
        )
    socket = workcell.socket
    clearance = socket.clearance
    if workcell.tolerances.touch:
        clearance += socket.chamfer
    return _Move(start, goal, velocity, socket.depth, clearance, matches_belt=bool(cycle))


def _solve(workcell: Workcell, move: _Move, seconds: float, entry: int) -> Utilization:
    """Return the least utilization of a move that passes the socket's mouth at the knot `entry`."""
    chain = workcell.arm.chain
    joints = len(move.start)
    turn = move.goal - move.start
    trajectory = linear_motion(joints, seconds / KNOTS)
    path = move.start + np.sin(np.pi / 2 * PROGRESS)[:, None] ** 2 * turn
    frames = forward_kinematics(chain, path)
    # The tip's velocities for a unit speed of each joint are its Jacobians.
    jacobians = tip_state(chain, frames[:, None], np.eye(joints))

    limits = [
        *joint_limits(workcell, turn, move.friction_sign, seconds, trajectory, path),
        *tool_limits(workcell, turn, trajectory, jacobians.velocity, _DESCENT_SLOPES),
    ]

    # The tip's rotation about the vertical is free unless the socket has a yaw.
    coordinates = 6 if workcell.socket.yaw else 5
    jacobian = np.c_[jacobians.velocity[-1], jacobians.angular_velocity[-1]].T[:coordinates]
    least = least_utilization(
        limits,
        _descent_constraints(move, seconds, entry, trajectory, jacobian),
        _goal_constraints(move, trajectory, jacobian),
    )
    # The program has no solution at the elbow singularity. That says nothing about the other
    # episodes, so it counts as zero utilization.
    return least or Utilization(0.0, "")


def _descent_constraints(
    move: _Move,
    seconds: float,
    entry: int,
    trajectory: LinearMotion,
    jacobian: Float[np.ndarray, "coordinates joints"],
) -> Constraints:
    """Return the rows and upper bounds that make the tool come straight down onto the seat.

    From the knot `entry` on, the tip is within its clearance of the moving seat. At that knot, it
    is still above the mouth. `jacobian` is the tip's at the goal.
    """
    # The tip's offset from the goal is `jacobian @ displacement - travel`.
    travel = jacobian @ (move.goal - move.start)
    sideways = np.vstack(jacobian[:2] @ trajectory.displacement[entry:])
    time_left = seconds * (1 - PROGRESS[entry:])
    seats = (travel[:2] - np.outer(time_left, move.belt_velocity[:2])).ravel()
    downwards = -jacobian[2] @ trajectory.displacement[entry]
    rows = np.vstack([sideways, -sideways, downwards])
    bounds = np.r_[seats + move.clearance, move.clearance - seats, -travel[2] - move.descent]
    return rows, bounds


def _goal_constraints(
    move: _Move, trajectory: LinearMotion, jacobian: Float[np.ndarray, "coordinates joints"]
) -> Constraints:
    """Return the equality constraints, as rows and values, that end a move at its goal.

    If `move.matches_belt` is true, they also make the tip's final velocity the belt's.
    """
    rows = [jacobian @ trajectory.displacement[-1]]
    values = [jacobian @ (move.goal - move.start)]
    if move.matches_belt:
        rows.append(jacobian @ trajectory.speed[-1])
        values.append(np.pad(move.belt_velocity, (0, len(jacobian) - 3)))
    return np.vstack(rows), np.concatenate(values)
