"""How a cell's episodes vary. Training and scoring share this, with their own random numbers."""

import functools
import itertools
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tool_heading, unwrap_angle
from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.inverse_kinematics import solve_upright_ik

RIPPLE_HZ = (1.0, 3.0)
LINE_DRAWS = 4  # the socket's yaw, the belt's acceleration, and its ripple's frequency and phase
_NEARLY = 0.999  # of a period: the two ends of a whole one are the same pose
_OFF_CENTER = np.radians(20)
_SPANS = 32  # of the time so far, in each of which an uneven belt may stop or start


class Surge(NamedTuple):
    """How an uneven belt's speed changes."""

    direction: Float[Any, "*batch 3"]
    acceleration: Float[Any, "*batch 1"]
    ripple: Float[Any, "*batch 1"]
    """A share of the starting speed."""
    frequency: Float[Any, "*batch 1"]
    """In rad/s."""
    phase: Float[Any, "*batch 1"]


class Episode(NamedTuple):
    """One start, or a batch of them, in NumPy or JAX arrays. The arm starts at rest."""

    qpos: Float[Any, "*batch joints"]
    """Joint angles at the start, in radians."""
    target_pos: Float[Any, "*batch 3"]
    """The seat at the start, in metres."""
    target_vel: Float[Any, "*batch 3"]
    """The seat's constant velocity, in m/s."""

    @property
    def target_yaw(self) -> Any:
        """None, since only a `LineEpisode` has one."""

    @property
    def surge(self) -> Any:
        """None, since only a `LineEpisode` has one."""

    def target_at(self, time: Any) -> Float[Any, "*batch 3"]:
        """Where the seat is after `time` seconds."""
        return self.target_pos + time * self.target_vel

    def velocity_at(self, time: Any) -> Float[Any, "*batch 3"]:
        """The seat's velocity after `time` seconds."""
        return self.target_vel

    def pick(self, index: int) -> "Episode":
        """One episode of a batch."""
        return Episode(*(field[index] for field in self))


class LineEpisode(NamedTuple):
    """Takes the place of an `Episode` where the socket is turned or the belt is uneven.

    It is a class of its own because programs unpack an `Episode` into its three fields.
    """

    qpos: Float[Any, "*batch joints"]
    target_pos: Float[Any, "*batch 3"]
    target_vel: Float[Any, "*batch 3"]
    """Before any surge."""
    target_yaw: Float[Any, "*batch"] | None
    """The socket's turn in radians, in a cell where that matters."""
    surge: Surge | None

    def target_at(self, time: Any) -> Float[Any, "*batch 3"]:
        """Where the seat is after `time` seconds."""
        if self.surge is None:
            return self.target_pos + time * self.target_vel
        return self.target_pos + self._travel(self.surge, time) * self.surge.direction

    def velocity_at(self, time: Any) -> Float[Any, "*batch 3"]:
        """The seat's velocity after `time` seconds."""
        if self.surge is None:
            return self.target_vel
        xp = self.surge.phase.__array_namespace__()
        return xp.maximum(self._signed_motion(self.surge, time)[1], 0) * self.surge.direction

    def pick(self, index: int) -> "LineEpisode":
        """One episode of a batch."""
        surge = self.surge and Surge(*(field[index] for field in self.surge))
        return LineEpisode._make([*(x if x is None else x[index] for x in self[:-1]), surge])

    def _signed_motion(self, surge: Surge, time: Any) -> tuple[Any, Any]:
        """The place, up to a constant, and the speed of a belt that could also run backwards."""
        xp, angle = surge.phase.__array_namespace__(), surge.frequency * time + surge.phase
        start = (self.target_vel * surge.direction).sum(-1, keepdims=True)
        ramp, wave = surge.acceleration * time, surge.ripple * start
        place = (start + ramp / 2) * time - wave / surge.frequency * xp.cos(angle)
        return place, start + ramp + wave * xp.sin(angle)

    def _travel(self, surge: Surge, time: Any) -> Any:
        """Exact while the belt runs. In a span in which it stops, its speed is taken as linear."""
        xp = surge.phase.__array_namespace__()
        place, speed = self._signed_motion(surge, time * np.linspace(0, 1, _SPANS + 1))
        step = place[..., 1:] - place[..., :-1]
        swing = abs(speed[..., 1:] - speed[..., :-1]) * time / (2 * _SPANS)
        partly = xp.minimum(xp.maximum(step + swing, 0), 2 * swing) ** 2 / (4 * swing + 1e-12)
        return (partly + xp.maximum(step - swing, 0)).sum(-1, keepdims=True)


def draw_size(workcell: Workcell) -> int:
    """How many numbers fix an episode: the joints, the seat, the belt's speed and `LINE_DRAWS`."""
    return len(workcell.home) + 4 + LINE_DRAWS


def make_episode(workcell: Workcell, draw: Float[Any, "*batch draw"]) -> Episode:
    """The episode for numbers from -1 to 1, where 0 is the middle of each of the cell's ranges."""
    socket, belt, joints = workcell.socket, workcell.belt, len(workcell.home)
    speed, yaw, ramp, frequency, phase = (draw[..., i, None] for i in range(-1 - LINE_DRAWS, 0))
    surge = Surge(
        direction=0 * ramp + belt.axes[:, 0],
        acceleration=belt.acceleration * ramp,
        ripple=0 * ramp + belt.ripple,
        frequency=2 * np.pi * between(RIPPLE_HZ, frequency),
        phase=np.pi * phase,
    )
    episode = LineEpisode(
        qpos=draw[..., :joints] * workcell.start_noise + workcell.home,
        target_pos=draw[..., joints : joints + 3] * socket.spread + socket.position,
        target_vel=between(belt.velocities, speed),
        target_yaw=socket.yaw and between(yaw_range(workcell), yaw[..., 0]),
        surge=surge if belt.uneven else None,
    )
    return cast(Episode, episode) if socket.yaw or belt.uneven else Episode(*episode[:3])


def between(ends: Any, draw: Any) -> Any:
    """The first end of a range for -1, and the second for 1."""
    return (draw + 1) / 2 * (ends[1] - ends[0]) + ends[0]


def sample_draws(workcell: Workcell, count: int, seed: int) -> Float[np.ndarray, "count draw"]:
    """Uniform numbers from NumPy's generator, which training never uses."""
    # Two streams, so that a seed gives the starts that it gave in release 0.1.
    start = np.random.default_rng(seed).uniform(-1, 1, (count, draw_size(workcell) - LINE_DRAWS))
    return np.c_[start, np.random.default_rng([seed, 0, 2]).uniform(-1, 1, (count, LINE_DRAWS))]


def sample_episodes(workcell: Workcell, count: int, seed: int) -> Episode:
    """The episodes of `sample_draws`."""
    return make_episode(workcell, sample_draws(workcell, count, seed))


def corner_episodes(workcell: Workcell) -> Episode:
    """From home to each corner of the pick-up zone, with the belt at its slowest and its fastest.

    A socket that can be turned is at both ends of that range too.
    """
    ends = (-1.0, 1.0)
    corners = np.array(list(itertools.product(ends if workcell.socket.yaw else [0.0], *[ends] * 4)))
    draws = np.c_[corners[:, 1:], corners[:, 0], corners[:, -1]]
    return make_episode(workcell, np.pad(draws, ((0, 0), (len(workcell.home), 2))))


@functools.lru_cache(maxsize=4)
def goal_poses(workcell: Workcell) -> Float[np.ndarray, "corners joints"]:
    """The arm's pose with the bottle seated, in each of `corner_episodes`. NaN is out of reach."""
    return seated_poses(workcell, corner_episodes(workcell), workcell.duration)


def seated_poses(
    workcell: Workcell, episodes: Episode, time: float, lift: float = 0.0
) -> Float[np.ndarray, "episodes joints"]:
    """The poses that hold the bottle `lift` metres above the seat, turned as the socket is."""
    seats = episodes.target_at(time) + np.array([0, 0, lift])
    poses = solve_upright_ik(workcell.arm, workcell.home, seats)
    if episodes.target_yaw is not None:
        yaw = unwrap_angle(episodes.target_yaw, middle_yaw(workcell), workcell.socket.yaw_period)
        poses[:, -1] += _turn_to(workcell, poses, yaw)
    return poses


def yaw_range(workcell: Workcell) -> tuple[float, float]:
    """The socket's turns. If any can occur, one period around the wrist stands for them all."""
    ends, period = workcell.socket.yaw or (0.0, 0.0), workcell.socket.yaw_period
    if ends[1] - ends[0] < _NEARLY * period:
        return ends
    return _heading(workcell) - _NEARLY * period / 2, _heading(workcell) + _NEARLY * period / 2


def middle_yaw(workcell: Workcell) -> float:
    """The middle of the socket's turns. Of its equal poses, the one nearest to the wrist."""
    middle = np.mean(yaw_range(workcell))
    return float(unwrap_angle(middle, _heading(workcell), workcell.socket.yaw_period))


def nearer_home(workcell: Workcell) -> str:
    """Advice to shorten the way, with an angle for the last joint if that is far off centre."""
    goals, advice = goal_poses(workcell)[:, -1], "move robot.home_deg nearer"
    middle = (goals.min() + goals.max()) / 2
    if workcell.socket.yaw and abs(middle - workcell.home[-1]) > _OFF_CENTER:
        return f"{advice}, with its last angle at {np.degrees(middle):.0f}"
    return advice


@functools.lru_cache(maxsize=4)
def _heading(workcell: Workcell) -> float:
    """The flange's yaw over the middle seat, with the last joint as at home."""
    seat = workcell.socket.position + workcell.duration * workcell.belt.velocities.mean(0)
    pose, arm = solve_upright_ik(workcell.arm, workcell.home, seat[None])[0], workcell.arm
    x, y = tool_heading(arm.heading, forward_kinematics(arm.chain, np.nan_to_num(pose)))
    return float(np.arctan2(y, x))


def _turn_to(workcell: Workcell, poses: np.ndarray, yaw: np.ndarray) -> np.ndarray:
    """How far the last joint must turn, in upright poses, to bring the flange to a yaw."""
    frames = forward_kinematics(workcell.arm.chain, poses)
    x, y = tool_heading(workcell.arm.heading, frames).T
    return np.sign(frames[:, -1, 2, 2]) * unwrap_angle(yaw - np.arctan2(y, x), 0.0, 2 * np.pi)


@functools.lru_cache(maxsize=4)
def working_mass(workcell: Workcell) -> Float[np.ndarray, "joints joints"]:
    """The mean mass matrix over `goal_poses`."""
    return np.mean([mass_matrix(workcell.arm, qpos) for qpos in goal_poses(workcell)], axis=0)
