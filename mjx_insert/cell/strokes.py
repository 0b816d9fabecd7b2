"""How much of the arm's limits a cell's two strokes need, and which limit binds.

A linear program finds the motion that takes the least share of the limits on joint speed, torque
and tool speed. The dynamics are frozen along the straight way in joint space, and nothing is in the
way but the socket. So it is an estimate of what a perfect controller could do.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.episodes import corner_episodes, goal_poses
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import Joints, forward_kinematics, gravity_torque, tip_state
from mjx_insert.robot.arm import mass_matrix

EASY_SHARE = 0.75  # of the limits: a stroke that needs no more is one that training finds
_REACH = 0.85  # of the way to a corner of all ranges at once: about the hardest of 1,000 episodes
_KNOTS, _ENTRIES = 16, (13, 11, 14, 8)  # and those at which the bottle may pass the mouth


class Stroke(NamedTuple):
    """From rest to a moving seat, straight down at the end. A return is one played backwards."""

    start: Joints
    goal: Joints
    belt: Float[np.ndarray, "3"]
    depth: float
    """How far it comes straight down."""
    slack: float
    """How far to one side it may be meanwhile."""
    stops: bool
    """Whether it must end at the belt's velocity."""
    forward: int = 1
    """-1 for a return: played backwards, its friction pushes."""


class Need(NamedTuple):
    """What the hardest stroke takes."""

    share: float
    """Of the limits, or of the torque that gravity and friction leave. Above 1, it is too much."""
    limit: str
    """The one that binds, in words."""


def need(workcell: Workcell, seconds: float, returning: bool = False, enough: float = 0) -> Need:
    """For the insertion or the return in this time, of which the latency takes a part.

    A share of `enough` or less is not improved on, which saves time.
    """
    low, high = workcell.latency
    if (moving := seconds - (low + high + _REACH * (high - low)) / 2) <= 0:
        return Need(math.inf, "the arm's delay and lag")

    def least(stroke: Stroke) -> Need:
        best = Need(math.inf, "")
        for entry in _ENTRIES:
            if (best := min(best, _solve(workcell, stroke, moving, entry))).share <= enough:
                break
        return best

    return max(map(least, _hardest(workcell, returning)))


def time_for(workcell: Workcell, share: float, returning: bool = False) -> float:
    """The seconds in which the stroke takes this share of the limits. Infinite if it never does."""
    short, long = 0.02, 20.0
    if need(workcell, long, returning, share).share > share:
        return math.inf
    while long > 1.03 * short:
        middle = math.sqrt(short * long)
        short, long = (
            (middle, long)
            if need(workcell, middle, returning, share).share > share
            else (short, middle)
        )
    return long


@functools.lru_cache(maxsize=4)
def _hardest(workcell: Workcell, returning: bool) -> list[Stroke]:
    """The strokes to the corners that ask most of joint speed, torque and tool speed."""
    arm, cycle, goals = workcell.arm, workcell.cycle, goal_poses(workcell)
    belts = corner_episodes(workcell).velocity_at(workcell.duration)
    goals, belts = (each.mean(0) + _REACH * (each - each.mean(0)) for each in (goals, belts))
    farther = workcell.start_noise * (-1 if returning else _REACH / 2)
    starts = goals + np.sign(workcell.home - goals) * np.maximum(
        abs(workcell.home - goals) + farther, 0
    )
    ways = goals - starts
    if not workcell.socket.yaw:  # the last joint only spins the bottle
        ways[:, -1] = 0
    travel = tip_state(arm.chain, forward_kinematics(arm.chain, goals - ways / 2), ways).velocity
    asked = ways / arm.speed_limit, ways @ mass_matrix(arm, goals.mean(0)) / arm.torque_limit
    chosen = {abs(each).max(1).argmax() for each in asked} | {(travel**2).sum(1).argmax()}
    if cycle and returning:
        return [
            Stroke(starts[i], goals[i], -belts[i], cycle.retreat, cycle.jaw_clearance, True, -1)
            for i in chosen
        ]
    socket = workcell.socket
    slack = socket.clearance + socket.chamfer * workcell.tolerances.touch
    return [Stroke(starts[i], goals[i], belts[i], socket.depth, slack, bool(cycle)) for i in chosen]


def _solve(workcell: Workcell, stroke: Stroke, seconds: float, entry: int) -> Need:
    """The unknowns are the change of each joint's speed between the knots, and then the share."""
    from scipy.optimize import linprog  # slow to import

    arm, joints, step = workcell.arm, len(stroke.start), seconds / _KNOTS
    changes = np.eye(_KNOTS * joints).reshape(_KNOTS, joints, -1)
    speeds = changes.cumsum(0)
    moved = step * (speeds - changes / 2).cumsum(0)
    way, progress = stroke.goal - stroke.start, np.linspace(0, 1, _KNOTS + 1)[1:]
    line = stroke.start + np.sin(np.pi / 2 * progress)[:, None] ** 2 * way
    frames = forward_kinematics(arm.chain, line)
    tips = tip_state(arm.chain, frames[:, None], np.eye(joints))

    # Each limit has a name, and a row for each knot that gives the share taken of it.
    holding = gravity_torque(arm.weights, frames)
    torques = np.array([mass_matrix(arm, pose) for pose in line]) @ changes / step
    torques += stroke.forward * arm.model.dof_damping[:, None] * (speeds - changes / 2)
    dry = arm.friction + _REACH * workcell.imperfections.joint_friction * arm.torque_limit
    rubbing = dry + arm.model.dof_damping * abs(way) / seconds
    steady, limits = holding + stroke.forward * np.sign(way) * dry, []
    for (j, name), sign in itertools.product(enumerate(arm.joint_names), (1, -1)):
        limit = arm.torque_limit[j]
        words = _torque_words(name, limit, abs(holding[:, j]).max(), rubbing[j])
        left = np.maximum(limit - sign * steady[:, j, None], 1e-3 * limit)
        limits.append((words, sign * torques[:, j] / left))
        limits.append((f"the speed limit of {name}", sign * speeds[:, j] / arm.speed_limit[j]))
    for sink in (0, 0.5, 1, 2, 10) if workcell.tool_speed_limit else ():
        level = (way @ tips.velocity)[:, :2]
        heading = np.c_[
            level / (np.linalg.norm(level, axis=1, keepdims=True) + 1e-9), 0 * progress - sink
        ]
        along = np.einsum("kc,kjc,kjx->kx", heading, tips.velocity, speeds) / math.hypot(1, sink)
        limits.append(("the tool's speed limit", along / workcell.tool_speed_limit))
    names, shares = zip(*limits, strict=True)

    # The tip's offset from the goal is `jacobian @ moved - full`.
    jacobian = np.c_[tips.velocity[-1], tips.angular_velocity[-1]].T[
        : 5 + bool(workcell.socket.yaw)
    ]
    full, belt = jacobian @ way, np.pad(stroke.belt, (0, len(jacobian) - 3))
    sideways = (jacobian[:2] @ moved[entry:]).reshape(-1, _KNOTS * joints)
    seats = (full[:2] - np.outer(seconds * (1 - progress[entry:]), belt[:2])).ravel()
    funnel = np.vstack([sideways, -sideways, -jacobian[2] @ moved[entry]])
    room = np.r_[seats + stroke.slack, stroke.slack - seats, -full[2] - stroke.depth]
    ends = [(jacobian @ moved[-1], full), (jacobian @ speeds[-1], belt)][: 1 + stroke.stops]
    result = linprog(
        np.eye(_KNOTS * joints + 1)[-1],
        np.block(
            [
                [np.vstack(shares), -np.ones((len(names) * _KNOTS, 1))],
                [funnel, np.zeros((len(room), 1))],
            ]
        ),
        np.r_[np.zeros(len(names) * _KNOTS), room],
        np.pad(np.vstack([rows for rows, _ in ends]), ((0, 0), (0, 1))),
        np.concatenate([values for _, values in ends]),
        bounds=(None, None),
    )
    if not result.success:  # as at a straight elbow, which says nothing of the other episodes
        return Need(0.0, "")
    prices = result.ineqlin.marginals[: -len(room)].reshape(len(names), -1).sum(1)
    binding = min(names, key=lambda name: prices[np.array(names) == name].sum())
    return Need(float(result.fun), binding)


def _torque_words(joint: str, limit: float, gravity: float, friction: float) -> str:
    """They name the larger of the two, if it matters."""
    most, cause = max((gravity, "gravity"), (friction, "friction"))
    where = f", where {cause} takes up to {most:.0f} of {limit:g} N m"
    return f"the torque of {joint}{where * bool(most > 0.1 * limit)}"
