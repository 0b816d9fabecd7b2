"""Resampling of a log into segments of evenly spaced frames, checked against a robot."""

from typing import NamedTuple, Self

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dynamics import MOVING_SPEED
from mjx_insert.actuator.logs.log import FORCE_CHANNELS, MIN_ROWS, Channels, Log
from mjx_insert.errors import InputError

# An interval over this multiple of the upper-quartile sampling period splits the log.
_MAX_GAP = 2.5
_MAX_SPEED = 30.0  # rad/s, faster than any arm's joint can sustain
_MIN_STEP = 5e-4  # s
# These channels are resampled by zero-order hold, and the others by linear interpolation.
_HELD_CHANNELS = ("command", "stiffness", "force", "healthy")
_UNIT_ADVICE = "Convert them, or name their unit in a column map."


class Segment(NamedTuple):
    """Evenly spaced frames of a log, with no gap between them."""

    name: str
    """Name of the log."""
    time: Float[np.ndarray, " frames"]
    """Time of each frame on the log's clock, in s."""
    channels: Channels
    """The "position", "velocity" and any other channels, with a row for each frame. A "command"
    excludes the gravity torque."""

    def cut(self, start: int, stop: int | None) -> Self:
        """Return the frames from `start` up to `stop`."""
        channels = {name: values[start:stop] for name, values in self.channels.items()}
        return self._replace(time=self.time[start:stop], channels=channels)


def median_step(logs: list[Log]) -> float:
    """Return the median time in s between the logs' rows, to a tenth of a millisecond."""
    periods = np.concatenate([np.diff(log.time) for log in logs])
    return max(round(float(np.median(periods)), 4), _MIN_STEP)


def resample(log: Log, robot: mujoco.MjModel, step: float) -> list[Segment]:
    """Return each stretch between a log's gaps as frames that are `step` seconds apart.

    Raises:
        InputError: If the log does not have the robot's joints, if its angles are implausible, or
            if no stretch is long enough.
    """
    try:
        channels = _robot_channels(log, robot)
        _check_angles(log.time, channels, robot)
    except InputError as error:
        raise InputError(f"{log.name}: {error}") from None
    if log.command_includes_gravity and "command" in channels:
        channels["command"] = channels["command"] - _gravity_torques(robot, channels["position"])

    periods = np.diff(log.time)
    after_gaps = np.flatnonzero(periods > _MAX_GAP * np.quantile(periods, 0.75)) + 1
    segments = []
    for rows in np.split(np.arange(len(log.time)), after_gaps):
        start = log.time[rows[0]]
        time = log.time[rows] - start
        clock = step * np.arange(int(time[-1] / step + 0.01) + 1)
        if len(clock) < MIN_ROWS:
            continue
        frames = {
            name: _sample(clock, time, values[rows], hold=name in _HELD_CHANNELS)
            for name, values in channels.items()
        }
        if "velocity" not in frames:
            # A backward difference keeps the velocity causal.
            position = frames["position"]
            frames["velocity"] = np.diff(position, axis=0, prepend=position[:1]) / step
        segments.append(Segment(log.name, start + clock, frames))
    if not segments:
        raise InputError(f"{log.name} has no {MIN_ROWS} frames between its gaps. Record it again.")
    return segments


def _gravity_torques(robot: mujoco.MjModel, poses: np.ndarray) -> np.ndarray:
    """Return the torques in N m that hold the arm still against gravity in each pose."""
    data = mujoco.MjData(robot)
    torques = np.zeros(poses.shape)
    for pose, torque in zip(poses, torques, strict=True):
        data.qpos = pose
        mujoco.mj_kinematics(robot, data)
        mujoco.mj_comPos(robot, data)
        mujoco.mj_rne(robot, data, 0, torque)
    return torques


def _sample(clock: np.ndarray, time: np.ndarray, values: np.ndarray, hold: bool) -> np.ndarray:
    """Return a channel at the clock's times, by zero-order hold or by linear interpolation."""
    if hold:
        step = clock[1]
        return values[np.searchsorted(time, clock + 0.1 * step) - 1]
    return np.stack([np.interp(clock, time, column) for column in values.T], 1)


def _robot_channels(log: Log, robot: mujoco.MjModel) -> Channels:
    """Return the log's channels without any gripper's column, and with its angles unwrapped."""
    joints = log.channels["position"].shape[1]
    if joints - robot.nv not in (0, log.has_gripper):
        raise InputError(
            f"it has {joints} joints, and the robot has {robot.nv}. Give the arm that was "
            "recorded as the robot, or choose the joints with a column map."
        )
    channels = {
        name: values if name in FORCE_CHANNELS else values[:, : robot.nv]
        for name, values in log.channels.items()
    }
    for name in channels.keys() & {"position", "goal"}:
        # An encoder may wrap at a whole turn.
        jumps = np.diff(channels[name], axis=0, prepend=channels[name][:1])
        turns = np.sign(jumps) * (abs(abs(jumps) - 2 * np.pi) < 0.3)
        channels[name] = channels[name] - 2 * np.pi * turns.cumsum(0)
    return channels


def _check_angles(time: np.ndarray, channels: Channels, robot: mujoco.MjModel) -> None:
    """Raise InputError if the positions, velocities or goals cannot be in radians."""
    position = channels["position"]
    # Differencing over 50 ms keeps position noise from being mistaken for speed.
    stride = max(round(0.05 / np.median(np.diff(time))), 1)
    stride = min(stride, len(time) // 4)
    speed = np.diff(position[::stride], axis=0) / np.diff(time[::stride])[:, None]
    limits = np.where(robot.jnt_limited, abs(robot.jnt_range).max(1), np.inf)
    joints_out_of_range = (abs(position) > limits.clip(2 * np.pi) + 1).any(0).sum()
    # One joint may be out of range, since a wrist can rotate continuously.
    if joints_out_of_range > 1 or np.quantile(abs(speed), 0.99, 0).max() > _MAX_SPEED:
        raise InputError(
            f"its positions reach {abs(position).max():.4g} and change by {abs(speed).max():.4g} "
            f"a second, so they look like degrees given as radians. {_UNIT_ADVICE}"
        )
    if "velocity" in channels and speed.std() > MOVING_SPEED:
        _check_velocities(channels["velocity"], speed, stride)
    if "goal" in channels and abs(channels["goal"]).mean() > 20 * abs(position).mean() + 1:
        raise InputError(f"its goals look like degrees given as radians. {_UNIT_ADVICE}")


def _check_velocities(logged: np.ndarray, speed: np.ndarray, stride: int) -> None:
    """Raise InputError unless the logged velocities match `speed` in scale and in sign.

    `speed` is the finite difference of the positions over every `stride` rows, in rad/s.
    """
    ratio = logged.std() / speed.std()
    if not 0.2 < ratio < 5:
        suspect = "velocities" if ratio > 1 else "positions"
        raise InputError(
            f"its velocities are {ratio:.3g} times what its positions show, so the {suspect} "
            f"look like degrees, or another unit, given as radians. {_UNIT_ADVICE}"
        )
    summed = np.diff(np.cumsum(logged, 0)[::stride], axis=0)
    opposed = ((summed * speed).sum(0) < 0) & (speed.std(0) > MOVING_SPEED)
    if opposed.any():
        raise InputError(f"the velocity of joint {opposed.argmax()} opposes its motion. Negate it.")
