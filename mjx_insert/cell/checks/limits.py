"""The arm's limits as a linear program, which finds the motion that uses the least of them.

A motion has constant accelerations between evenly spaced knots, and its dynamics are frozen along a
given path. The time-optimal bounds add their own constraints on where the tool may be.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque
from mjx_insert.robot.arm import mass_matrix

Constraints = tuple[Float[np.ndarray, "rows unknowns"], Float[np.ndarray, " rows"]]
"""Linear maps of the unknowns, and the upper bound or the value of each."""

KNOTS = 16
"""Number of intervals of constant acceleration in a motion."""
PROGRESS = np.linspace(0, 1, KNOTS + 1)[1:]
"""Fraction of a motion's time that has passed at each knot."""
CORNER_FRACTION = 0.85
"""Fraction of the way from the middle of every range to its end at which motions are checked.

With all ranges there at once, the episode is about as hard as the hardest of 1,000 random ones.
"""

LATENCY = "the arm's delay and lag"
"""Description of what binds a motion that has no time left to move."""
REACH = "the arm's reach"
"""Description of what binds a motion whose path the arm cannot follow."""


class Utilization(NamedTuple):
    """The fraction of the arm's limits that a cell's hardest motion needs, and the active limit."""

    fraction: float
    """Fraction of a limit, with a torque's taken after gravity and friction. 1 is 100%."""
    limit: str
    """Description of the limit that binds, such as "the speed limit of elbow"."""


class LinearMotion(NamedTuple):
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


class LimitRows(NamedTuple):
    """One speed or torque limit of the arm in one direction, as rows of the linear program."""

    label: str
    """Description of the limit in a message."""
    rows: Float[np.ndarray, "knots unknowns"]
    """Fraction of the limit that is used at each knot, as a linear map of the unknowns."""


def draw_in(corners: np.ndarray) -> np.ndarray:
    """Return rows of values at `zone_extremes`, scaled about their mean by `CORNER_FRACTION`."""
    mean = corners.mean(0)
    return mean + CORNER_FRACTION * (corners - mean)


def corner_latency(workcell: Workcell) -> float:
    """Return the arm's latency in seconds, at `CORNER_FRACTION` of the way to its longest."""
    low, high = workcell.latency
    return (low + high + CORNER_FRACTION * (high - low)) / 2


def linear_motion(joints: int, interval: float) -> LinearMotion:
    """Return the linear maps of a motion from rest, with `interval` seconds between its knots."""
    speed_change = np.eye(KNOTS * joints).reshape(KNOTS, joints, -1)
    speed = speed_change.cumsum(0)
    mean_speed = speed - speed_change / 2
    return LinearMotion(speed_change, speed, mean_speed, interval * mean_speed.cumsum(0))


def joint_limits(
    workcell: Workcell,
    turn: Float[np.ndarray, " joints"],
    friction_sign: int,
    seconds: float,
    trajectory: LinearMotion,
    path: Float[np.ndarray, "knots joints"],
) -> Iterator[LimitRows]:
    """Yield both directions of each joint's torque and speed limit, with the dynamics on `path`.

    `turn` is each joint's whole motion in radians. `friction_sign` is -1 for a motion that is
    solved backwards in time, and otherwise 1.
    """
    arm = workcell.arm
    damping = arm.model.dof_damping
    inertia = np.array([mass_matrix(arm, qpos) for qpos in path])
    torque = inertia @ trajectory.speed_change / (seconds / KNOTS)
    torque += friction_sign * damping[:, None] * trajectory.mean_speed

    gravity = gravity_torque(arm.weights, forward_kinematics(arm.chain, path))
    unknown_friction = CORNER_FRACTION * workcell.imperfections.joint_friction * arm.torque_limit
    coulomb = arm.friction + unknown_friction
    static_torque = gravity + friction_sign * np.sign(turn) * coulomb
    mean_friction = coulomb + damping * abs(turn) / seconds

    for joint, name in enumerate(arm.joint_names):
        limit = arm.torque_limit[joint]
        label = _torque_label(name, limit, abs(gravity[:, joint]).max(), mean_friction[joint])
        for sign in (1, -1):
            available = np.maximum(limit - sign * static_torque[:, joint, None], 1e-3 * limit)
            yield LimitRows(label, sign * torque[:, joint] / available)
            speed_rows = sign * trajectory.speed[:, joint] / arm.speed_limit[joint]
            yield LimitRows(f"the speed limit of {name}", speed_rows)


def tool_limits(
    workcell: Workcell,
    turn: Float[np.ndarray, " joints"],
    trajectory: LinearMotion,
    jacobians: Float[np.ndarray, "knots joints 3"],
    slopes: Sequence[float],
) -> Iterator[LimitRows]:
    """Yield the tool's speed limit along its horizontal heading, at several slopes of descent."""
    speed_limit = workcell.tool_speed_limit
    if not speed_limit:
        return
    heading = (turn @ jacobians)[:, :2]
    heading = heading / (np.linalg.norm(heading, axis=1, keepdims=True) + 1e-9)
    for slope in slopes:
        direction = np.column_stack([heading, np.full(KNOTS, -slope)])
        speed = np.einsum("kc,kjc,kjx->kx", direction, jacobians, trajectory.speed)
        yield LimitRows("the tool's speed limit", speed / math.hypot(1, slope) / speed_limit)


def least_utilization(
    limits: list[LimitRows], inequalities: Constraints, equalities: Constraints
) -> Utilization | None:
    """Return the least utilization of a motion within the constraints, or None if there is none."""
    # SciPy's optimisers are slow to import.
    from scipy.optimize import linprog

    limit_rows = np.vstack([limit.rows for limit in limits])
    bounded_rows, bounds = inequalities
    equal_rows, values = equalities
    # One more unknown, the last, is the utilization. It bounds every limit, and is minimised.
    rows = [
        [limit_rows, -np.ones((len(limit_rows), 1))],
        [bounded_rows, np.zeros((len(bounded_rows), 1))],
    ]
    result = linprog(
        c=np.append(np.zeros(limit_rows.shape[1]), 1),
        A_ub=np.block(rows),
        b_ub=np.concatenate([np.zeros(len(limit_rows)), bounds]),
        A_eq=np.pad(equal_rows, ((0, 0), (0, 1))),
        b_eq=values,
        bounds=(None, None),
    )
    if not result.success:
        return None
    # The limit that binds has the most negative dual variables, over its knots and directions.
    duals = result.ineqlin.marginals[: len(limit_rows)].reshape(len(limits), KNOTS).sum(1)
    labels = [limit.label for limit in limits]
    binding = min(labels, key=lambda label: duals[np.array(labels) == label].sum())
    return Utilization(float(result.fun), binding)


def _torque_label(joint: str, limit: float, gravity: float, friction: float) -> str:
    """Describe a joint's torque limit, with the larger of gravity and friction if that matters."""
    load, cause = max((gravity, "gravity"), (friction, "friction"))
    if load > 0.1 * limit:
        return f"the torque of {joint}, where {cause} takes up to {load:.0f} of {limit:g} N m"
    return f"the torque of {joint}"
