"""Inverse kinematics and Ruckig: a path to the seat, by way of a point above the socket."""

from typing import NamedTuple

import numpy as np
import ruckig
from jaxtyping import Float

from mjx_insert.cell.episodes import Episode
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.inverse_kinematics import tip_jacobian

_UP = np.array([0.0, 0.0, 1.0])


class Limits(NamedTuple):
    """What shapes the motion, in SI units."""

    speed_share: float
    """Of each joint's speed limit."""
    torque_share: float
    """Each joint accelerates as it would under this share of its torque limit."""
    ramp: float
    """The time to reach full acceleration, which sets the jerk."""
    height: float
    """Of the point above the socket's mouth."""
    sink_share: float
    """The speed at that point, as a share of the most from which the descent can stop."""
    braking: float
    """The acceleration of the descent."""
    settling: float
    """How long before the end the bottle is to be seated."""


class Path(NamedTuple):
    """The reference at each control step from the first command's arrival."""

    qpos: Float[np.ndarray, "rows joints"]
    qvel: Float[np.ndarray, "rows joints"]
    follow: Float[np.ndarray, "rows joints 3"]
    """How to move the joints if the seat is not where it was expected."""


def plan(workcell: Workcell, inertia: np.ndarray, limits: Limits, start: Episode) -> Path:
    """Two state-to-state segments: in joint space to the point, then straight down.

    Going down in the socket's frame keeps the bottle on the bore's axis, as a line in joint space
    would not. If the limits do not allow the cell's duration, the path arrives late.
    """
    arm, step, delay = workcell.arm, workcell.control_step, workcell.imperfections.delay_steps
    times = step * np.arange(workcell.steps + 1 - delay)
    start = start._replace(target_pos=start.target_at(delay * step))
    top = workcell.socket.depth + limits.height
    lag = limits.braking * limits.ramp / 2
    sink = limits.sink_share * (np.sqrt(lag**2 + 2 * limits.braking * top) - lag)
    descent = _segment(([top], [-sink]), ([0], [0]), [10], [limits.braking], limits.ramp, 0)

    arrival, pose = max(times[-1] - limits.settling - descent.duration, step), start.qpos
    speeds, accelerations = limits.speed_share * arm.speed_limit, arm.torque_limit / inertia
    for _ in range(4):  # the point moves on while the arm is late for it
        pose, follow = upright(arm, pose, start.target_at(arrival) + top * _UP)
        goal = pose, np.clip(follow @ (start.target_vel - sink * _UP), -speeds, speeds)
        bounds = speeds, limits.torque_share * accelerations, limits.ramp
        approach = _segment((start.qpos, 0 * pose), goal, *bounds, arrival)
        late, arrival = approach.duration > arrival + 1e-6, approach.duration
        if not late:
            break

    early, rest = times[times < arrival], times[times >= arrival]
    qpos, qvel = _sample(approach, early, step)
    # Later reports of the seat are eased in, and count in full from half way to the point.
    follows = np.minimum(2 * early / arrival, 1)[:, None, None] * follow
    if not len(rest):
        return Path(qpos, qvel, follows)
    height, rate = _sample(descent, rest - arrival, step)
    poses, below = upright(arm, pose, start.target_at(rest[:, None]) + height * _UP)
    rates = np.einsum("rjx,rx->rj", below, start.target_vel + rate * _UP)
    return Path(np.r_[qpos, poses], np.r_[qvel, rates], np.r_[follows, below])


def upright(
    arm: Arm, qpos: Float[np.ndarray, " joints"], points: Float[np.ndarray, "*batch 3"]
) -> tuple[Float[np.ndarray, "*batch joints"], Float[np.ndarray, "*batch joints 3"]]:
    """The poses near `qpos` that hold the bottle upright at the points, and their derivatives."""
    qpos = qpos + 0 * points[..., :1]
    for _ in range(12):
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), 0 * qpos)
        error = np.concatenate([points - tip.position, -tip.axis[..., :2]], -1)
        jacobian = tip_jacobian(arm.chain, qpos)[..., :5]
        inverse = jacobian @ np.linalg.inv(jacobian.mT @ jacobian + 1e-10 * np.eye(5))
        qpos = qpos + np.clip((inverse @ error[..., None])[..., 0], -0.5, 0.5)
        if abs(error).max() < 1e-4:  # the step just taken has squared it
            break
    return qpos, inverse[..., :3]


def _segment(
    start: tuple, goal: tuple, speed: object, acceleration: object, ramp: float, duration: float
) -> ruckig.Trajectory:
    count = len(start[0])
    request, trajectory = ruckig.InputParameter(count), ruckig.Trajectory(count)
    request.current_position, request.current_velocity = map(list, start)
    request.target_position, request.target_velocity = map(list, goal)
    request.max_velocity = np.asarray(speed).tolist()
    request.max_acceleration = np.asarray(acceleration).tolist()
    request.max_jerk = (np.asarray(acceleration) / ramp).tolist()
    request.minimum_duration = duration
    ruckig.Ruckig(count).calculate(request, trajectory)
    return trajectory


def _sample(
    trajectory: ruckig.Trajectory, times: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray]:
    position, velocity, acceleration = np.swapaxes([trajectory.at_time(t) for t in times], 0, 1)
    # Torque is held over a step. With this shift, a path of constant jerk can be met exactly.
    return position + step**2 / 12 * acceleration, velocity
