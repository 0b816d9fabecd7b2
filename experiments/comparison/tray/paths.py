"""The rivals' paths between a slot and the moving seat: a waypoint program's, and Ruckig's.

Each transfer is a lift, a crossing and a descent, which overlap. The rivals differ in how they time
those moves. Every function plans a batch of journeys at once.

A pose here is six numbers in the cell frame: the tip's position in metres, the x and y components
of the tool's axis, and its yaw in radians.
"""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import ruckig
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    joint_axes,
    matmul,
    point_jacobian,
    tool_heading,
    yaw_error,
)
from mjx_insert.robot.arm import Arm

RISE = np.eye(6)[2]
"""The change of a pose that rises by one metre."""
TURN = np.eye(6)[5]
"""The change of a pose that turns by one radian."""
POSE_TO_TWIST = np.eye(6)[[0, 1, 2, 4, 3, 5]] * np.array([1, 1, 1, -1, 1, 1])[:, None]
"""The matrix from a small change of an upright pose to a translation and a rotation vector."""

_FRACTIONS = np.linspace(0, 1, 5)  # of the crossing, at which its curve is solved for
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_FRACTIONS))
_NEWTON_STEPS = 4
_LARGEST_NEWTON_STEP = 0.5  # rad
_LEAST_TURN = 0.01  # rad, so that a journey with no turn still has a profile

type Rival = Literal["waypoints", "ruckig"]
"""A way to time a transfer's moves."""
type Values = Mapping[str, float]
"""One transfer's settings by name. `tray.tuning` has their ranges and their units."""
type Poses = Float[np.ndarray, "journeys 6"]
type Numbers = Float[np.ndarray, " journeys"]
type Times = Float[np.ndarray, "journeys times"]


class Profile(NamedTuple):
    """One move's progress from 0 to 1, as a sum of powers that each begin at a knot."""

    knots: Float[np.ndarray, "journeys knots"]
    """The times in seconds at which a derivative jumps. The last is the move's end."""
    jumps: Float[np.ndarray, "journeys knots"]
    """The coefficient of the power that begins at each knot."""
    degree: int
    """The power: 2 for a trapezoid of speed, and 3 for limited jerk."""

    @property
    def duration(self) -> Numbers:
        """The length of the move, in seconds."""
        return self.knots[:, -1]

    def progress(self, times: Times) -> Times:
        """Return the fraction of the move that is done, at times in seconds from its start."""
        elapsed = np.minimum(times, self.duration[:, None])
        since = np.maximum(elapsed[:, None] - self.knots[:, :-1, None], 0)
        powers = since * since * (since if self.degree == 3 else 1)
        return (self.jumps[:, None, :-1] @ powers)[:, 0].clip(0, 1)

    def progress_within(self, times: Times, begin: Numbers, end: Numbers) -> Times:
        """Return the progress of the move when it is slowed to last from `begin` to `end`."""
        return self.progress((times - begin[:, None]) * (self.duration / (end - begin))[:, None])


class Progress(NamedTuple):
    """The fraction of each of a transfer's moves that is done at some times."""

    lift: Times
    crossing: Times
    descent: Times
    turn: Times
    """The fraction of the last joint's rotation."""


class Crossing(NamedTuple):
    """The curve from the waypoint above the origin to the one above the destination."""

    poses: Float[np.ndarray, "journeys points 6"]
    """The poses at evenly spaced fractions of the crossing."""
    qpos: Float[np.ndarray, "journeys points joints"]
    """The joint angles in those poses, in radians."""
    yaw_per_turn: Numbers
    """The change of yaw for each radian of the last joint: 1 or -1."""

    @property
    def length(self) -> Numbers:
        """The straight distance between the two waypoints, in metres."""
        return np.linalg.norm((self.poses[:, -1] - self.poses[:, 0])[:, :3], axis=-1)

    @property
    def turn(self) -> Numbers:
        """The last joint's rotation between the two waypoints, in radians."""
        return self.qpos[:, -1, -1] - self.qpos[:, 0, -1]


class TransferPlan(NamedTuple):
    """A transfer between two points that stand still, at the pace of its own limits."""

    crossing: Crossing
    lift: float
    """The height of the first waypoint above the origin, in metres."""
    descent: float
    """The height of the second waypoint above the destination, in metres."""
    duration: Numbers
    """The time that each journey needs, in seconds."""
    progress: Callable[[Times], Progress]
    """The function that gives the moves' progress, at times in seconds from the start."""

    def poses(self, progress: Progress) -> Float[np.ndarray, "journeys times 6"]:
        """Return the poses at which the moves have made some progress."""
        fraction = progress.crossing
        powers = np.vander(fraction.ravel(), len(_FRACTIONS)).reshape(*fraction.shape, -1)
        poses = powers @ (_TO_POLYNOMIAL @ self.crossing.poses)
        poses[..., 2] += (progress.lift - 1) * self.lift - progress.descent * self.descent
        yaw = self.crossing.yaw_per_turn * self.crossing.turn
        poses[..., 5] += (progress.turn - fraction) * yaw[:, None]
        return poses


def tool_pose(arm: Arm, qpos: Joints) -> Float[np.ndarray, "*batch 6"]:
    """Return the tool's pose for joint angles in radians. Its yaw is from -π to π."""
    frames = forward_kinematics(arm.chain, qpos)
    tool = frames[..., -1, :3, :] @ arm.chain.tool
    heading = tool_heading(arm.heading, frames)
    yaw = np.arctan2(heading[..., 1:], heading[..., :1])
    return np.concatenate([tool[..., 0], tool[..., :2, 1], yaw], axis=-1)


def linearise(arm: Arm, qpos: Joints, pose: Joints) -> tuple[Joints, Joints]:
    """Return the tip's Jacobian, and the translation and rotation that take the tool to a pose."""
    xp = array_namespace(qpos)
    frames = forward_kinematics(arm.chain, qpos)
    tool = matmul(frames[..., -1, :3, :], arm.chain.tool)
    position = tool[..., 0]
    yaw = pose[..., 5] + yaw_error(tool_heading(arm.heading, frames), pose[..., 5])
    error = pose - xp.concatenate([position, tool[..., :2, 1], yaw[..., None]], axis=-1)
    jacobian = xp.concatenate([point_jacobian(frames, position), joint_axes(frames)], axis=-1)
    return jacobian.swapaxes(-1, -2), error @ POSE_TO_TWIST


def plan_transfer(
    workcell: Workcell, rival: Rival, values: Values, origin: Poses, destination: Poses
) -> TransferPlan:
    """Plan a rival's transfer for each pair of poses."""
    first = origin + values["lift"] * RISE
    second = destination + values["descent"] * RISE
    if rival == "ruckig":
        crossing = _solve_crossing(workcell, first, second, values["joint_space"])
        return _ruckig_plan(workcell, values, crossing)
    is_movej = values["joint_space"] > 0.5
    return _waypoint_plan(workcell, values, _solve_crossing(workcell, first, second, is_movej))


def _solve_crossing(workcell: Workcell, first: Poses, second: Poses, bow: float) -> Crossing:
    """Return a curve between two waypoints: straight for a `bow` of 0, and in joint space for 1."""
    arm = workcell.arm

    def newton_step(qpos: Joints, poses: np.ndarray) -> Joints:
        jacobian, error = linearise(arm, qpos, poses)
        change = np.linalg.solve(jacobian, error[..., None])[..., 0]
        return qpos + change.clip(-_LARGEST_NEWTON_STEP, _LARGEST_NEWTON_STEP)

    ends = np.stack([first, second], axis=1)
    end_qpos = np.tile(workcell.home, (len(ends), 2, 1))
    for _ in range(_NEWTON_STEPS):
        end_qpos = newton_step(end_qpos, ends)
    between = np.column_stack([1 - _FRACTIONS, _FRACTIONS])
    poses = between @ ends
    qpos = between @ end_qpos
    inner = slice(1, -1)
    poses[:, inner, :3] += bow * (tool_pose(arm, qpos[:, inner]) - poses[:, inner])[..., :3]
    qpos[:, inner] = newton_step(qpos[:, inner], poses[:, inner])
    last_axis = joint_axes(forward_kinematics(arm.chain, workcell.home))[-1]
    return Crossing(poses, qpos, np.full(len(ends), np.sign(last_axis[2])))


def _crossing_speed(
    workcell: Workcell, values: Values, crossing: Crossing, turn_share: float
) -> Numbers:
    """Return the speed in m/s along a crossing's chord that the tool's and joints' limits allow.

    `turn_share` is the fraction of the last joint's rotation that belongs to the crossing.
    """
    assert workcell.tool_speed_limit
    span = 2 * _FRACTIONS[1]
    tool = np.linalg.norm((crossing.poses[:, 2:] - crossing.poses[:, :-2])[..., :3], axis=-1) / span
    joints = (crossing.qpos[:, 2:] - crossing.qpos[:, :-2]) / span
    joints[..., -1] -= (1 - turn_share) * crossing.turn[:, None]
    shares = np.r_[np.full(joints.shape[-1] - 1, values["joint_share"]), values["turn_share"]]
    tool_time = tool.max(1) / (values["tool_share"] * workcell.tool_speed_limit)
    joint_time = (abs(joints) / (shares * workcell.arm.speed_limit)).max((1, 2))
    return crossing.length / np.maximum(tool_time, joint_time)


# The waypoint program


class Trapezoid(NamedTuple):
    """A move from rest to rest with a trapezoid of speed, as `movel` and `movej` make."""

    length: Numbers
    """The distance, in metres."""
    speed: Numbers | float
    """The highest speed that is allowed, in m/s."""
    acceleration: float
    """The acceleration, in m/s²."""
    braking: float
    """The deceleration, in m/s²."""

    @property
    def peak(self) -> Numbers:
        """The highest speed that is reached, in m/s."""
        reach = np.sqrt(2 * self.length / (1 / self.acceleration + 1 / self.braking))
        return np.minimum(self.speed, reach)

    @property
    def duration(self) -> Numbers:
        """The length of the move, in seconds."""
        return self.length / self.peak + self.peak / 2 * (1 / self.acceleration + 1 / self.braking)

    def profile(self) -> Profile:
        """Return the move's progress as a function of time."""
        peak = self.peak
        end = self.duration
        knots = np.column_stack([0 * end, peak / self.acceleration, end - peak / self.braking, end])
        jumps = np.array([self.acceleration, -self.acceleration, -self.braking, self.braking])
        return Profile(knots, jumps / (2 * self.length[:, None]), 2)

    def time_at(self, distance: Numbers) -> Numbers:
        """Return the time in seconds at which the move has covered a distance in metres."""
        peak = self.peak
        left = np.maximum(self.length - distance, 0)
        cruising = distance / peak + peak / (2 * self.acceleration)
        braking = self.duration - np.sqrt(2 * left / self.braking)
        later = np.where(left < peak**2 / (2 * self.braking), braking, cruising)
        is_early = distance < peak**2 / (2 * self.acceleration)
        return np.where(is_early, np.sqrt(2 * distance / self.acceleration), later)


def _waypoint_plan(workcell: Workcell, values: Values, crossing: Crossing) -> TransferPlan:
    """Return three moves with a blend at each of the two waypoints between them.

    The descent brakes at a rate of its own, as two moves along one line do.
    """
    length = crossing.length
    ones = np.ones_like(length)
    turn_share = 1 - values["lift_turn"] - values["descent_turn"]
    speed = _crossing_speed(workcell, values, crossing, turn_share)
    lift_rate = values["lift_acceleration"]
    crossing_rate = values["crossing_acceleration"]
    lift = Trapezoid(values["lift"] * ones, values["lift_speed"], lift_rate, lift_rate)
    across = Trapezoid(length, speed, crossing_rate, crossing_rate)
    descent = Trapezoid(
        values["descent"] * ones,
        values["descent_speed"],
        values["descent_acceleration"],
        values["descent_braking"],
    )
    # A UR skips a move whose blends overlap, so a program shrinks both on a short crossing.
    first_radius = min(values["first_blend"], values["lift"])
    second_radius = min(values["second_blend"], values["descent"])
    shrink = np.minimum(length / (first_radius + second_radius), 1)
    crosses = lift.duration - _blend_time(lift, across, shrink * first_radius)
    descends = crosses + across.duration - _blend_time(across, descent, shrink * second_radius)

    def progress(times: Times) -> Progress:
        lifted = lift.profile().progress(times)
        crossed = across.profile().progress(times - crosses[:, None])
        descended = descent.profile().progress(times - descends[:, None])
        turned = values["lift_turn"] * lifted + values["descent_turn"] * descended
        return Progress(lifted, crossed, descended, turned + turn_share * crossed)

    duration = descends + descent.duration
    return TransferPlan(crossing, values["lift"], values["descent"], duration, progress)


def _blend_time(before: Trapezoid, after: Trapezoid, radius: Numbers) -> Numbers:
    """Return the seconds for which two moves may overlap within a radius of their waypoint."""
    arriving = before.duration - before.time_at(before.length - radius)
    return np.minimum(arriving, after.time_at(radius))


# Ruckig


def _ruckig_plan(workcell: Workcell, values: Values, crossing: Crossing) -> TransferPlan:
    """Return four moves with limited jerk, of which the last joint's turn is one.

    The crossing and the turn each begin part way through the lift, and end part way through the
    descent. The quicker of the two is slowed to suit the other.
    """

    def move(name: str, lengths: Numbers, speeds: Numbers | float) -> Profile:
        rates = values[f"{name}_acceleration"], values[f"{name}_braking"]
        return ruckig_profile(lengths, speeds, *rates, values[f"{name}_ramp"])

    lift = move("lift", np.array([values["lift"]]), values["lift_speed"])
    descent = move("descent", np.array([values["descent"]]), values["descent_speed"])
    across = move("crossing", crossing.length, _crossing_speed(workcell, values, crossing, 0.0))
    turn = ruckig_profile(
        np.maximum(abs(crossing.turn), _LEAST_TURN),
        values["turn_share"] * workcell.arm.speed_limit[-1],
        values["turn_acceleration"],
        values["turn_acceleration"],
        values["crossing_ramp"],
    )
    crosses = values["crossing_waits"] * lift.duration
    after_crossing = values["crossing_leaves"] * descent.duration
    turns = values["turn_waits"] * lift.duration
    after_turn = values["turn_leaves"] * descent.duration
    duration = np.maximum(
        np.maximum(crosses + across.duration + after_crossing, turns + turn.duration + after_turn),
        lift.duration + descent.duration,
    )

    def progress(times: Times) -> Progress:
        return Progress(
            lift=lift.progress(times),
            crossing=across.progress_within(times, crosses, duration - after_crossing),
            descent=descent.progress(times - (duration - descent.duration)[:, None]),
            turn=turn.progress_within(times, turns, duration - after_turn),
        )

    return TransferPlan(crossing, values["lift"], values["descent"], duration, progress)


def ruckig_profile(
    lengths: Numbers, speeds: Numbers | float, acceleration: float, braking: float, ramp: float
) -> Profile:
    """Return Ruckig's quickest moves from rest to rest. `ramp` is the time to full acceleration."""
    request = ruckig.InputParameter(1)
    request.max_acceleration = [acceleration]
    request.min_acceleration = [-braking]
    request.max_jerk = [max(acceleration, braking) / ramp]
    generator = ruckig.Ruckig(1)
    trajectory = ruckig.Trajectory(1)
    phases = []
    for length, speed in np.broadcast(lengths, speeds):
        request.target_position = [length]
        request.max_velocity = [speed]
        generator.calculate(request, trajectory)
        profile = trajectory.profiles[0][0]
        phases.append([profile.t, profile.j])
    durations, jerks = np.array(phases).swapaxes(0, 1)
    knots = np.cumulative_sum(durations, axis=1, include_initial=True)
    jumps = np.diff(jerks, axis=1, prepend=0, append=0)
    return Profile(knots, jumps / (6 * lengths[:, None]), 3)
