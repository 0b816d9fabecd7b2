"""The initial conditions of an episode, and the arm's poses with the bottle seated.

Training and scoring share `make_episode`, and each draws its own samples for it.
"""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.randomization import Samples, between, start_variates
from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import (
    array_namespace,
    forward_kinematics,
    tool_heading,
    unwrap_angle,
)
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import solve_upright_ik

if TYPE_CHECKING:
    import jax
    from jax.typing import ArrayLike

RIPPLE_HZ = (1.0, 3.0)
"""The lowest and the highest frequency of the ripple on a belt's speed, in Hz."""

_ALMOST_A_PERIOD = 0.999  # less than 1, since yaws a whole period apart are the same pose
_OFF_CENTER = np.radians(20)
"""Offset in rad of the last joint's home from its goals' middle, above which advice names it."""
_TRAVEL_INTERVALS = 32
"""Number of time intervals in which `SpeedProfile.travel` looks for the belt to stop or start."""


class SpeedProfile[A](NamedTuple):
    """A belt's changing speed: a linear ramp plus a sine. The belt may stop, but never reverses."""

    direction: Float[A, "*batch 3"]
    """The unit vector along the belt."""
    acceleration: Float[A, "*batch 1"]
    """The slope of the ramp, in m/s²."""
    ripple: Float[A, "*batch 1"]
    """The ripple's amplitude, as a fraction of the starting speed."""
    frequency: Float[A, "*batch 1"]
    """The ripple's angular frequency, in rad/s."""
    phase: Float[A, "*batch 1"]
    """The ripple's phase at the start, in radians."""

    def speed(self: SpeedProfile, velocity: A, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return the belt's speed in m/s at `time` seconds, given its initial `velocity` in m/s."""
        _, speed = self._reversible_motion(velocity, time)
        return array_namespace(self.phase).maximum(speed, 0)

    def travel(self: SpeedProfile, velocity: A, time: ArrayLike) -> Float[A, "*batch 1"]:
        """Return the belt's travel in metres at `time` seconds, given its initial `velocity`.

        The result is exact while the belt runs. In an interval in which it stops or starts, its
        speed is taken as linear.
        """
        xp = array_namespace(self.phase)
        times = time * np.linspace(0, 1, _TRAVEL_INTERVALS + 1)
        position, speed = self._reversible_motion(velocity, times)
        step = position[..., 1:] - position[..., :-1]
        swing = abs(speed[..., 1:] - speed[..., :-1]) * time / (2 * _TRAVEL_INTERVALS)
        partial = xp.minimum(xp.maximum(step + swing, 0), 2 * swing) ** 2 / (4 * swing + 1e-12)
        return (partial + xp.maximum(step - swing, 0)).sum(-1, keepdims=True)

    def _reversible_motion(self: SpeedProfile, velocity: A, time: ArrayLike) -> tuple[A, A]:
        """Return the position, up to a constant, and the speed of a belt that could reverse."""
        xp = array_namespace(self.phase)
        angle = self.frequency * time + self.phase
        start = (velocity * self.direction).sum(-1, keepdims=True)
        ramp = self.acceleration * time
        amplitude = self.ripple * start
        position = (start + ramp / 2) * time - amplitude / self.frequency * xp.cos(angle)
        return position, start + ramp + amplitude * xp.sin(angle)


class Episode[A](NamedTuple):
    """The initial conditions of one episode or of a batch, in NumPy or JAX arrays.

    Positions and velocities are in the cell frame. The arm starts at rest.
    """

    qpos: Float[A, "*batch joints"]
    """The joint angles at the start, in radians."""
    target_pos: Float[A, "*batch 3"]
    """The seat's position at the start, in metres."""
    target_vel: Float[A, "*batch 3"]
    """The seat's velocity in m/s, before any ramp or ripple."""
    target_yaw: Float[A, "*batch"] | None = None
    """The socket's yaw in radians, or None if the bottle's yaw does not matter in this cell."""
    speed_profile: SpeedProfile[A] | None = None
    """The change of the belt's speed, or None for a steady belt."""

    def target_at(self: Episode, time: ArrayLike) -> Float[A, "*batch 3"]:
        """Return the seat's position in metres after `time` seconds."""
        profile = self.speed_profile
        if profile is None:
            return self.target_pos + time * self.target_vel
        return self.target_pos + profile.travel(self.target_vel, time) * profile.direction

    def velocity_at(self: Episode, time: ArrayLike) -> Float[A, "*batch 3"]:
        """Return the seat's velocity in m/s after `time` seconds."""
        profile = self.speed_profile
        if profile is None:
            return self.target_vel
        return profile.speed(self.target_vel, time) * profile.direction

    def pick(self: Episode, index: int) -> Episode[A]:
        """Return one episode of a batch."""
        profile = self.speed_profile
        return Episode(
            qpos=self.qpos[index],
            target_pos=self.target_pos[index],
            target_vel=self.target_vel[index],
            target_yaw=None if self.target_yaw is None else self.target_yaw[index],
            speed_profile=profile and SpeedProfile(*(field[index] for field in profile)),
        )


def make_episode[A: (np.ndarray, jax.Array)](workcell: Workcell, samples: Samples[A]) -> Episode[A]:
    """Return the episode for samples from -1 to 1, where 0 is the middle of each range."""
    socket = workcell.socket
    belt = workcell.belt
    profile = None
    if belt.uneven:
        ramp = samples["belt_acceleration"][..., None]
        profile = SpeedProfile(
            direction=0 * ramp + belt.axes[:, 0],
            acceleration=belt.acceleration * ramp,
            ripple=0 * ramp + belt.ripple,
            frequency=2 * np.pi * between(RIPPLE_HZ, samples["ripple"][..., None]),
            phase=np.pi * samples["ripple_angle"][..., None],
        )
    return Episode(
        qpos=samples["start_pose"] * workcell.start_noise + workcell.home,
        target_pos=samples["seat"] * socket.spread + socket.position,
        target_vel=between(belt.velocities, samples["belt_speed"][..., None]),
        target_yaw=between(yaw_range(workcell), samples["socket_yaw"]) if socket.yaw else None,
        speed_profile=profile,
    )


def constant_samples(workcell: Workcell, value: float = 0.0) -> dict[str, np.ndarray]:
    """Return samples for `make_episode` that all equal `value`. Zero is each range's middle."""
    return {each.name: np.full(each.shape, value) for each in start_variates(workcell)}


def sample_starts(workcell: Workcell, count: int, seed: int) -> dict[str, np.ndarray]:
    """Return uniform samples for `make_episode`, for the first `count` episodes of a seed."""
    variates = start_variates(workcell)
    return {each.name: each.sample(each.stream(seed), (count,)) for each in variates}


def sample_episodes(workcell: Workcell, count: int, seed: int) -> Episode[np.ndarray]:
    """Return a seed's first `count` episodes, as scoring draws them."""
    return make_episode(workcell, sample_starts(workcell, count, seed))


def zone_extremes(workcell: Workcell) -> Episode[np.ndarray]:
    """Return 16 episodes from home: the pick-up zone's 8 corners at both extreme belt speeds.

    If the socket has a range of yaws, there are 32, with each at both ends of that range. A belt
    that can accelerate slows down from its lowest speed, and speeds up from its highest.

    These episodes are not the 64 corner cases of `insertion.evaluation.corners`, which also vary
    the start pose and the imperfections.
    """
    ends = (-1.0, 1.0)
    yaws = ends if workcell.socket.yaw else (0.0,)
    yaw, *seat, speed = np.array(list(itertools.product(yaws, ends, ends, ends, ends))).T
    samples = {each.name: np.zeros((len(yaw), *each.shape)) for each in start_variates(workcell)}
    samples.update(
        seat=np.column_stack(seat), belt_speed=speed, socket_yaw=yaw, belt_acceleration=speed
    )
    return make_episode(workcell, samples)


@functools.lru_cache(maxsize=4)
def goal_poses(workcell: Workcell) -> Float[np.ndarray, "corners joints"]:
    """Return the joint angles in radians with the bottle seated, for each of `zone_extremes`.

    A row is NaN if its seat is out of reach.
    """
    return seated_poses(workcell, zone_extremes(workcell), workcell.duration)


def seated_poses(
    workcell: Workcell, episodes: Episode[np.ndarray], time: float, lift: float = 0.0
) -> Float[np.ndarray, "episodes joints"]:
    """Return joint angles in radians that hold the bottle upright over each episode's seat.

    The bottle's base is `lift` metres above where the seat is at `time` seconds, and the bottle has
    the socket's yaw. A row is NaN if that is out of reach.
    """
    seats = episodes.target_at(time) + np.array([0, 0, lift])
    poses = solve_upright_ik(workcell.arm, workcell.home, seats)
    if episodes.target_yaw is not None:
        yaw = unwrap_angle(episodes.target_yaw, middle_yaw(workcell), workcell.socket.yaw_period)
        poses[:, -1] += _last_joint_turn(workcell, poses, yaw)
    return poses


@functools.lru_cache(maxsize=4)
def working_mass(workcell: Workcell) -> Float[np.ndarray, "joints joints"]:
    """Return the mean mass matrix over `goal_poses`, in kg m²."""
    return np.mean([mass_matrix(workcell.arm, qpos) for qpos in goal_poses(workcell)], axis=0)


def yaw_range(workcell: Workcell) -> tuple[float, float]:
    """Return the range of the socket's yaw in radians.

    If the range spans a whole period of the socket's symmetry, the result is one period, centred on
    the flange's yaw with the last joint at its home angle.
    """
    low, high = workcell.socket.yaw or (0.0, 0.0)
    width = _ALMOST_A_PERIOD * workcell.socket.yaw_period
    if high - low < width:
        return low, high
    heading = _home_heading(workcell)
    return heading - width / 2, heading + width / 2


def middle_yaw(workcell: Workcell) -> float:
    """Return the middle of the socket's range of yaws, in radians.

    Of the yaws that are equivalent by symmetry, the result is the one nearest to the flange's yaw
    with the last joint at its home angle.
    """
    middle = np.mean(yaw_range(workcell))
    return float(unwrap_angle(middle, _home_heading(workcell), workcell.socket.yaw_period))


def nearer_home(workcell: Workcell) -> str:
    """Return the advice, for a message, to move the home pose nearer to the seat.

    If the last joint's home angle is far from the middle of its goal angles, the advice names that
    middle.
    """
    advice = "move robot.home_deg nearer"
    last_angles = goal_poses(workcell)[:, -1]
    middle = (last_angles.min() + last_angles.max()) / 2
    if workcell.socket.yaw and abs(middle - workcell.home[-1]) > _OFF_CENTER:
        return f"{advice}, with its last angle at {np.degrees(middle):.0f}"
    return advice


@functools.lru_cache(maxsize=4)
def _home_heading(workcell: Workcell) -> float:
    """Return the flange's yaw in radians over the middle seat, with the last joint as at home."""
    arm = workcell.arm
    seat = workcell.socket.position + workcell.duration * workcell.belt.velocities.mean(0)
    (pose,) = solve_upright_ik(arm, workcell.home, seat[None])
    x, y = tool_heading(arm.heading, forward_kinematics(arm.chain, np.nan_to_num(pose)))
    return float(np.arctan2(y, x))


def _last_joint_turn(workcell: Workcell, poses: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """Return the rotation of the last joint, in radians, that gives upright `poses` this `yaw`."""
    frames = forward_kinematics(workcell.arm.chain, poses)
    x, y = tool_heading(workcell.arm.heading, frames).T
    axis_points_up = np.sign(frames[:, -1, 2, 2])
    return axis_points_up * unwrap_angle(yaw - np.arctan2(y, x), 0.0, 2 * np.pi)
