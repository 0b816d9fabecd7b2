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
from mjx_insert.cell.speed_profile import RIPPLE_HZ, BeltStop, SpeedProfile
from mjx_insert.cell.workcell import Tray, Workcell
from mjx_insert.controller.policy import map_arrays
from mjx_insert.geometry.kinematics import (
    array_namespace,
    forward_kinematics,
    joint_axes,
    point_jacobian,
    tool_heading,
    unwrap_angle,
)
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import solve_upright_ik

if TYPE_CHECKING:
    import jax
    from jax.typing import ArrayLike

GRIP_OFFSET = 0.0005
"""The largest distance of the tip from its slot at the start of an episode, in metres."""
GRIP_ROTATION = np.radians([0.2, 0.2, 0.5])
"""The largest rotation of the tool about x, y and z at the start in a slot, in radians."""

_ALMOST_A_PERIOD = 0.999  # less than 1, since yaws a whole period apart are the same pose
_OFF_CENTER = np.radians(20)
"""Offset in rad of the last joint's home from its goals' middle, above which advice names it."""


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
    origin_pos: Float[A, "*batch 3"] | None = None
    """The slot in which the held bottle starts, in metres, or None if the cell has no tray."""
    pick_pos: Float[A, "*batch 3"] | None = None
    """The slot of the next bottle, in metres, or None if the cell has no tray."""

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
        return map_arrays(lambda array: array[index], self)


def make_episode[A: (np.ndarray, jax.Array)](workcell: Workcell, samples: Samples[A]) -> Episode[A]:
    """Return the episode for samples from -1 to 1, where 0 is the middle of each range."""
    socket = workcell.socket
    belt = workcell.belt
    profile = None
    if belt.uneven:
        ramp = samples["belt_acceleration"][..., None]
        profile = SpeedProfile(
            direction=0 * ramp + belt.axes[:, 0],
            acceleration=belt.acceleration * ramp if belt.acceleration else None,
            ripple=0 * ramp + belt.ripple,
            frequency=2 * np.pi * between(RIPPLE_HZ, samples["ripple"][..., None]),
            phase=np.pi * samples["ripple_angle"][..., None],
            stop=_belt_stop(workcell, samples) if belt.stop_chance else None,
        )
    episode = Episode(
        qpos=samples["start_pose"] * workcell.start_noise + workcell.home,
        target_pos=samples["seat"] * socket.spread + socket.position,
        target_vel=between(belt.velocities, samples["belt_speed"][..., None]),
        target_yaw=between(yaw_range(workcell), samples["socket_yaw"]) if socket.yaw else None,
        speed_profile=profile,
    )
    return _from_a_slot(workcell, workcell.tray, episode, samples) if workcell.tray else episode


def _belt_stop[A: (np.ndarray, jax.Array)](workcell: Workcell, samples: Samples[A]) -> BeltStop[A]:
    """Return a stop for a high sample, a restart for a low one, and else a belt that runs on."""
    belt = workcell.belt
    kind = samples["belt_stop"][..., None]
    xp = array_namespace(kind)
    ramp = samples["belt_ramp"][..., None] if "belt_ramp" in samples else 0 * kind
    return BeltStop(
        change=xp.where(abs(kind) > 1 - belt.stop_chance, -xp.sign(kind), 0.0),
        begin=between((0, workcell.cycle_time), samples["belt_stop_angle"][..., None]),
        duration=between(belt.ramp, ramp.clip(-1, 1)),
    )


def _from_a_slot[A: (np.ndarray, jax.Array)](
    workcell: Workcell, tray: Tray, episode: Episode[A], samples: Samples[A]
) -> Episode[A]:
    """Return an episode that begins with the bottle in one slot, and ends at another."""
    pose = samples["grip_pose"]
    xp = array_namespace(pose)
    count = len(tray.slots)

    def index_of(name: str) -> A:
        sample = samples[name] if name in samples else 0 * pose[..., :2]
        shape = np.array(tray.shape)
        rows = xp.floor((sample + 1) / 2 * shape).clip(0, shape - 1)
        return rows[..., :1] * shape[1] + rows[..., 1:]

    def look_up(index: A, table: np.ndarray) -> A:
        # Generated code has no indexing, so a sum over a one-hot vector picks the row.
        is_chosen = xp.where(index == np.arange(count), 1.0, 0.0)
        rows = (is_chosen[..., None] * table.reshape(count, -1)).sum(-2)
        return rows.reshape(*rows.shape[:-1], *table.shape[1:])

    slot = index_of("slot")
    following = xp.where(slot == count - 1, 0, slot + 1)
    next_slot = index_of("next_slot")
    next_slot = xp.where(next_slot == slot, following, next_slot)
    # Samples outside the unit ball are drawn in to its surface.
    offset = pose[..., :3] / xp.sqrt(xp.maximum((pose[..., :3] ** 2).sum(-1, keepdims=True), 1))
    twist = xp.concatenate([GRIP_OFFSET * offset, GRIP_ROTATION * pose[..., 3:]], axis=-1)
    turns = (twist[..., None] * look_up(slot, _slot_inverse_jacobians(workcell))).sum(-2)
    return episode._replace(
        qpos=look_up(slot, np.nan_to_num(slot_poses(workcell))) + turns,
        origin_pos=look_up(slot, tray.slots),
        pick_pos=look_up(next_slot, tray.slots),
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
    that can accelerate slows down from its lowest speed, and speeds up from its highest. A belt
    that can stop is at rest in place of its lowest speed. With a tray, all start at its middle.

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
    samples.update(belt_stop=np.minimum(speed, 0), belt_stop_angle=np.ones_like(speed))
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
    elif workcell.tray:
        poses[:, -1] += _last_joint_turn(workcell, poses, np.array(pick_yaw(workcell)))
    return poses


@functools.lru_cache(maxsize=4)
def pick_yaw(workcell: Workcell) -> float:
    """Return the flange's yaw in radians with which the arm grips a bottle in the tray.

    Of the yaws that are equivalent by symmetry, the result is the one nearest to `middle_yaw`. If
    the socket has no yaw, the tool keeps this one throughout.
    """
    assert workcell.tray
    socket = workcell.socket
    near = middle_yaw(workcell) if socket.yaw else _home_heading(workcell)
    if workcell.tray.yaw is None:
        return near
    return float(unwrap_angle(np.float64(workcell.tray.yaw), near, socket.yaw_period))


@functools.lru_cache(maxsize=8)
def slot_poses(workcell: Workcell, lift: float = 0.0) -> Float[np.ndarray, "slots joints"]:
    """Return joint angles in radians that hold the tip `lift` metres over each of `Tray.slots`.

    The tool is upright, at `pick_yaw`. A row is NaN if that is out of reach.
    """
    assert workcell.tray
    tips = workcell.tray.slots + np.array([0, 0, lift])
    poses = solve_upright_ik(workcell.arm, workcell.home, tips)
    poses[:, -1] += _last_joint_turn(workcell, poses, np.array(pick_yaw(workcell)))
    return poses


@functools.lru_cache(maxsize=4)
def _slot_inverse_jacobians(workcell: Workcell) -> Float[np.ndarray, "slots 6 joints"]:
    """Return the joints' motion in rad for each metre and radian of the tip's, in each slot."""
    assert workcell.tray
    frames = forward_kinematics(workcell.arm.chain, np.nan_to_num(slot_poses(workcell)))
    linear = point_jacobian(frames, workcell.tray.slots)
    return np.linalg.pinv(np.concatenate([linear, joint_axes(frames)], axis=-1))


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
    robot = workcell.cell.robot
    advice = f"move {robot.home_key} nearer"
    last_angles = goal_poses(workcell)[:, -1]
    middle = (last_angles.min() + last_angles.max()) / 2
    if workcell.socket.yaw and not robot.home_mm and abs(middle - workcell.home[-1]) > _OFF_CENTER:
        return f"{advice}, with its last angle at {np.degrees(middle):.0f}"
    return advice


@functools.lru_cache(maxsize=4)
def _home_heading(workcell: Workcell) -> float:
    """Return the flange's yaw in radians over the middle seat, with the last joint as at home.

    With a tray, the belt's travel is left out, so that `pick_yaw` does not change with its speed.
    """
    arm = workcell.arm
    time = 0.0 if workcell.tray else workcell.duration
    seat = workcell.socket.position + time * workcell.belt.velocities.mean(0)
    (pose,) = solve_upright_ik(arm, workcell.home, seat[None])
    x, y = tool_heading(arm.heading, forward_kinematics(arm.chain, np.nan_to_num(pose)))
    return float(np.arctan2(y, x))


def _last_joint_turn(workcell: Workcell, poses: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """Return the rotation of the last joint, in radians, that gives upright `poses` this `yaw`."""
    frames = forward_kinematics(workcell.arm.chain, poses)
    x, y = tool_heading(workcell.arm.heading, frames).T
    axis_points_up = np.sign(frames[:, -1, 2, 2])
    return axis_points_up * unwrap_angle(yaw - np.arctan2(y, x), 0.0, 2 * np.pi)
