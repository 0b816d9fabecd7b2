"""A time-optimal bound for the insertion and the return, and which arm limit is active in it.

For a given time, a linear program finds the motion that uses the least fraction of the limits on
joint speed, torque and tool speed. The dynamics are frozen along the straight line in joint space,
and nothing is in the way but the socket. So it estimates what a perfect controller could do.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import goal_poses, zone_extremes
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque, tip_state
from mjx_insert.robot.arm import mass_matrix

EASY_UTILIZATION = 0.75
"""Fraction of the arm's limits up to which training is expected to find a working motion."""

_CORNER_FRACTION = 0.85
"""Fraction of the way from the middle of every range to its end at which motions are checked.

With all ranges there at once, the episode is about as hard as the hardest of 1,000 random ones.
"""
_KNOTS = 16
"""Number of intervals of constant acceleration in a motion."""
_ENTRY_KNOTS = (13, 11, 14, 8)
"""The knots at which the bottle may pass the socket's mouth, in the order in which to try them."""
_DESCENT_SLOPES = (0, 0.5, 1, 2, 10)
"""Slopes of the directions along which the tool's speed is bounded, to approximate its norm."""

_PROGRESS = np.linspace(0, 1, _KNOTS + 1)[1:]
"""Fraction of a motion's time that has passed at each knot."""


class Utilization(NamedTuple):
    """The fraction of the arm's limits that a cell's hardest motion needs, and the active limit."""

    fraction: float
    """Fraction of a speed limit, or of the torque left after gravity and friction. 1 is 100%."""
    limit: str
    """Description of the limit that binds, such as "the speed limit of elbow"."""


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


class _Trajectory(NamedTuple):
    """A motion's values at each knot, as linear maps of the linear program's unknowns.

    The unknowns are the changes of each joint's speed between consecutive knots.
    """

    speed_change: Float[np.ndarray, "knots joints unknowns"]
    """Change of each joint's speed over the interval before the knot, in rad/s."""
    speed: Float[np.ndarray, "knots joints unknowns"]
    """Speed of each joint at the knot, in rad/s."""
    mean_speed: Float[np.ndarray, "knots joints unknowns"]
    """Mean speed of each joint over the interval before the knot, in rad/s."""
    displacement: Float[np.ndarray, "knots joints unknowns"]
    """Angle by which each joint has turned since the start, in radians."""


class _Limit(NamedTuple):
    """One speed or torque limit of the arm in one direction, as rows of the linear program."""

    label: str
    """Description of the limit in a message."""
    rows: Float[np.ndarray, "knots unknowns"]
    """Fraction of the limit that is used at each knot, as a linear map of the unknowns."""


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
    low, high = workcell.latency
    moving_time = seconds - (low + high + _CORNER_FRACTION * (high - low)) / 2
    if moving_time <= 0:
        return Utilization(math.inf, "the arm's delay and lag")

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
    goals = _draw_in(goal_poses(workcell))
    velocities = _draw_in(zone_extremes(workcell).velocity_at(workcell.duration))
    # An insertion may start farther away than home, and a return may end nearer.
    extra_angle = workcell.start_noise * (-1 if returning else _CORNER_FRACTION / 2)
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


def _draw_in(corners: np.ndarray) -> np.ndarray:
    """Return rows of values at `zone_extremes`, scaled about their mean by `_CORNER_FRACTION`."""
    mean = corners.mean(0)
    return mean + _CORNER_FRACTION * (corners - mean)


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
    # SciPy's optimisers are slow to import.
    from scipy.optimize import linprog

    chain = workcell.arm.chain
    joints = len(move.start)
    turn = move.goal - move.start
    trajectory = _linear_trajectory(joints, seconds / _KNOTS)
    path = move.start + np.sin(np.pi / 2 * _PROGRESS)[:, None] ** 2 * turn
    frames = forward_kinematics(chain, path)
    # The tip's velocities for a unit speed of each joint are its Jacobians.
    jacobians = tip_state(chain, frames[:, None], np.eye(joints))

    limits = list(_joint_limits(workcell, move, seconds, trajectory, path, frames))
    if workcell.tool_speed_limit:
        limits += _tool_limits(workcell.tool_speed_limit, turn, trajectory, jacobians.velocity)
    limit_rows = np.vstack([limit.rows for limit in limits])

    # The tip's rotation about the vertical is free unless the socket has a yaw.
    coordinates = 6 if workcell.socket.yaw else 5
    jacobian = np.c_[jacobians.velocity[-1], jacobians.angular_velocity[-1]].T[:coordinates]
    descent_rows, descent_bounds = _descent_constraints(move, seconds, entry, trajectory, jacobian)
    goal_rows, goal_values = _goal_constraints(move, trajectory, jacobian)

    # One more unknown, the last, is the utilization. It bounds every limit, and is minimised.
    inequalities = np.block(
        [
            [limit_rows, -np.ones((len(limit_rows), 1))],
            [descent_rows, np.zeros((len(descent_rows), 1))],
        ]
    )
    result = linprog(
        c=np.append(np.zeros(_KNOTS * joints), 1),
        A_ub=inequalities,
        b_ub=np.concatenate([np.zeros(len(limit_rows)), descent_bounds]),
        A_eq=np.pad(goal_rows, ((0, 0), (0, 1))),
        b_eq=goal_values,
        bounds=(None, None),
    )
    # The program has no solution at the elbow singularity. That says nothing about the other
    # episodes, so it counts as zero utilization.
    if not result.success:
        return Utilization(0.0, "")
    # The limit that binds has the most negative dual variables, over its knots and directions.
    duals = result.ineqlin.marginals[: len(limit_rows)].reshape(len(limits), _KNOTS).sum(1)
    labels = [limit.label for limit in limits]
    binding = min(labels, key=lambda label: duals[np.array(labels) == label].sum())
    return Utilization(float(result.fun), binding)


def _linear_trajectory(joints: int, interval: float) -> _Trajectory:
    """Return the linear maps of a motion from rest, with `interval` seconds between its knots."""
    speed_change = np.eye(_KNOTS * joints).reshape(_KNOTS, joints, -1)
    speed = speed_change.cumsum(0)
    mean_speed = speed - speed_change / 2
    return _Trajectory(speed_change, speed, mean_speed, interval * mean_speed.cumsum(0))


def _joint_limits(
    workcell: Workcell,
    move: _Move,
    seconds: float,
    trajectory: _Trajectory,
    path: Float[np.ndarray, "knots joints"],
    frames: Float[np.ndarray, "knots joints 4 4"],
) -> Iterator[_Limit]:
    """Yield both directions of each joint's torque and speed limit, with the dynamics on `path`."""
    arm = workcell.arm
    turn = move.goal - move.start
    damping = arm.model.dof_damping
    inertia = np.array([mass_matrix(arm, qpos) for qpos in path])
    torque = inertia @ trajectory.speed_change / (seconds / _KNOTS)
    torque += move.friction_sign * damping[:, None] * trajectory.mean_speed

    gravity = gravity_torque(arm.weights, frames)
    unknown_friction = _CORNER_FRACTION * workcell.imperfections.joint_friction * arm.torque_limit
    coulomb = arm.friction + unknown_friction
    static_torque = gravity + move.friction_sign * np.sign(turn) * coulomb
    mean_friction = coulomb + damping * abs(turn) / seconds

    for joint, name in enumerate(arm.joint_names):
        limit = arm.torque_limit[joint]
        label = _torque_label(name, limit, abs(gravity[:, joint]).max(), mean_friction[joint])
        for sign in (1, -1):
            available = np.maximum(limit - sign * static_torque[:, joint, None], 1e-3 * limit)
            yield _Limit(label, sign * torque[:, joint] / available)
            speed_rows = sign * trajectory.speed[:, joint] / arm.speed_limit[joint]
            yield _Limit(f"the speed limit of {name}", speed_rows)


def _tool_limits(
    speed_limit: float,
    turn: Float[np.ndarray, " joints"],
    trajectory: _Trajectory,
    jacobians: Float[np.ndarray, "knots joints 3"],
) -> Iterator[_Limit]:
    """Yield the tool's speed limit along its horizontal heading, at several slopes of descent."""
    heading = (turn @ jacobians)[:, :2]
    heading = heading / (np.linalg.norm(heading, axis=1, keepdims=True) + 1e-9)
    for slope in _DESCENT_SLOPES:
        direction = np.column_stack([heading, np.full(_KNOTS, -slope)])
        speed = np.einsum("kc,kjc,kjx->kx", direction, jacobians, trajectory.speed)
        yield _Limit("the tool's speed limit", speed / math.hypot(1, slope) / speed_limit)


def _descent_constraints(
    move: _Move,
    seconds: float,
    entry: int,
    trajectory: _Trajectory,
    jacobian: Float[np.ndarray, "coordinates joints"],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and upper bounds that make the tool come straight down onto the seat.

    From the knot `entry` on, the tip is within its clearance of the moving seat. At that knot, it
    is still above the mouth. `jacobian` is the tip's at the goal.
    """
    # The tip's offset from the goal is `jacobian @ displacement - travel`.
    travel = jacobian @ (move.goal - move.start)
    sideways = np.vstack(jacobian[:2] @ trajectory.displacement[entry:])
    time_left = seconds * (1 - _PROGRESS[entry:])
    seats = (travel[:2] - np.outer(time_left, move.belt_velocity[:2])).ravel()
    downwards = -jacobian[2] @ trajectory.displacement[entry]
    rows = np.vstack([sideways, -sideways, downwards])
    bounds = np.r_[seats + move.clearance, move.clearance - seats, -travel[2] - move.descent]
    return rows, bounds


def _goal_constraints(
    move: _Move, trajectory: _Trajectory, jacobian: Float[np.ndarray, "coordinates joints"]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the equality constraints, as rows and values, that end a move at its goal.

    If `move.matches_belt` is true, they also make the tip's final velocity the belt's.
    """
    rows = [jacobian @ trajectory.displacement[-1]]
    values = [jacobian @ (move.goal - move.start)]
    if move.matches_belt:
        rows.append(jacobian @ trajectory.speed[-1])
        values.append(np.pad(move.belt_velocity, (0, len(jacobian) - 3)))
    return np.vstack(rows), np.concatenate(values)


def _torque_label(joint: str, limit: float, gravity: float, friction: float) -> str:
    """Describe a joint's torque limit, with the larger of gravity and friction if that matters."""
    load, cause = max((gravity, "gravity"), (friction, "friction"))
    if load > 0.1 * limit:
        return f"the torque of {joint}, where {cause} takes up to {load:.0f} of {limit:g} N m"
    return f"the torque of {joint}"
