"""From a log to stretches of evenly spaced frames that suit a robot."""

from typing import NamedTuple

import mujoco
import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.logs.log import FORCE_CHANNELS, MIN_ROWS, Channels, Log
from mjx_insert.errors import InputError

GAP = 2.5  # times the log's usual period: a longer wait for a row splits it
MAX_SPEED = 30.0  # rad/s, which no arm's joint keeps up
_HELD = ("command", "stiffness", "force", "healthy")


class Segment(NamedTuple):
    """Frames with no gap between them. `channels` always has "position" and "velocity".

    Its "command" never includes the torque that holds the arm up.
    """

    name: str
    time: Float[np.ndarray, " frames"]
    channels: Channels

    def cut(self, start: int, stop: int | None) -> "Segment":
        """Some of the frames."""
        channels = {name: values[start:stop] for name, values in self.channels.items()}
        return Segment(self.name, self.time[start:stop], channels)


def usual_step(logs: list[Log]) -> float:
    """The median time between rows, to a tenth of a millisecond."""
    return max(round(float(np.median(np.concatenate([np.diff(x.time) for x in logs]))), 4), 5e-4)


def resample(log: Log, robot: mujoco.MjModel, step: float) -> list[Segment]:
    """Checks a log against the robot, and puts each stretch between gaps on an even clock."""
    try:
        channels = _for_robot(log, robot)
        _check_angles(log.time, channels, robot)
    except InputError as error:
        raise InputError(f"{log.name}: {error}") from None
    if log.command_includes_gravity and "command" in channels:
        channels["command"] = channels["command"] - _holding_torques(robot, channels["position"])
    waits, segments = np.diff(log.time), []
    breaks = np.flatnonzero(waits > GAP * np.quantile(waits, 0.75)) + 1
    for rows in np.split(np.arange(len(log.time)), breaks):
        time = log.time[rows] - log.time[rows[0]]
        clock = step * np.arange(int(time[-1] / step + 0.01) + 1)
        if len(clock) >= MIN_ROWS:
            even = {name: _at(clock, time, x[rows], name in _HELD) for name, x in channels.items()}
            # Backward, so that no frame knows of a later one.
            moves = np.diff(even["position"], axis=0, prepend=even["position"][:1])
            even.setdefault("velocity", moves / step)
            segments.append(Segment(log.name, log.time[rows[0]] + clock, even))
    if not segments:
        raise InputError(f"{log.name} has no {MIN_ROWS} frames between its gaps. Record it again.")
    return segments


def _holding_torques(robot: mujoco.MjModel, poses: np.ndarray) -> np.ndarray:
    """The torques, in N m, that hold the arm still against gravity in each pose."""
    data, torques = mujoco.MjData(robot), np.zeros(poses.shape)
    for pose, torque in zip(poses, torques, strict=True):
        data.qpos = pose
        mujoco.mj_kinematics(robot, data)
        mujoco.mj_comPos(robot, data)
        mujoco.mj_rne(robot, data, 0, torque)
    return torques


def _at(clock: np.ndarray, time: np.ndarray, values: np.ndarray, held: bool) -> np.ndarray:
    if held:
        return values[np.searchsorted(time, clock + 0.1 * clock[1]) - 1]
    return np.stack([np.interp(clock, time, column) for column in values.T], 1)


def _for_robot(log: Log, robot: mujoco.MjModel) -> Channels:
    joints = log.channels["position"].shape[1]
    if joints - robot.nv not in (0, log.has_gripper):
        raise InputError(
            f"it has {joints} joints, and the robot has {robot.nv}. Give --robot the arm that "
            "was recorded, or choose the joints with a column map."
        )
    kept = {
        name: x if name in FORCE_CHANNELS else x[:, : robot.nv] for name, x in log.channels.items()
    }
    for name in kept.keys() & {"position", "goal"}:  # an encoder may wrap at a whole turn
        jumps = np.diff(kept[name], axis=0, prepend=kept[name][:1])
        turns = np.sign(jumps) * (abs(abs(jumps) - 2 * np.pi) < 0.3)
        kept[name] = kept[name] - 2 * np.pi * turns.cumsum(0)
    return kept


def _check_angles(time: np.ndarray, channels: Channels, robot: mujoco.MjModel) -> None:
    position, fix = channels["position"], "Convert them, or name their unit in a column map."
    stride = max(round(0.05 / np.median(np.diff(time))), 1)  # over which noise is no speed
    stride = min(stride, len(time) // 4)
    speed = np.diff(position[::stride], axis=0) / np.diff(time[::stride])[:, None]
    reach = np.where(robot.jnt_limited, abs(robot.jnt_range).max(1), np.inf).clip(2 * np.pi) + 1
    # One joint may turn without end, as a wrist does.
    too_far = (abs(position) > reach).any(0).sum() > 1
    if too_far or np.quantile(abs(speed), 0.99, 0).max() > MAX_SPEED:
        raise InputError(
            f"its positions reach {abs(position).max():.4g} and change by {abs(speed).max():.4g} "
            f"a second, so they look like degrees given as radians. {fix}"
        )
    if "velocity" in channels and (moved := speed.std()) > 0.02:
        ratio = channels["velocity"].std() / moved
        if not 0.2 < ratio < 5:
            suspect = "velocities" if ratio > 1 else "positions"
            raise InputError(
                f"its velocities are {ratio:.3g} times what its positions show, so the {suspect} "
                f"look like degrees, or another unit, given as radians. {fix}"
            )
        logged = np.diff(np.cumsum(channels["velocity"], 0)[::stride], axis=0)
        for joint in np.flatnonzero(((logged * speed).sum(0) < 0) & (speed.std(0) > 0.02)):
            raise InputError(f"the velocity of joint {joint} opposes its motion. Negate it.")
    if "goal" in channels and abs(channels["goal"]).mean() > 20 * abs(position).mean() + 1:
        raise InputError(f"its goals look like degrees given as radians. {fix}")
