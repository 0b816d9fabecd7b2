"""What a controller is told at each step, and the features that the network reads of it."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.controller.config import CycleConfig, PolicyConfig
from mjx_insert.geometry.kinematics import (
    Frames,
    Joints,
    array_namespace,
    tip_state,
    tool_heading,
    yaw_error,
)

POSE_ERRORS = 5  # three of position, and two of tilt
_HOME_SCALE, _REST_SCALE = 0.5, 0.2  # the rad from home, and the rad/s, that count as 1


class Observation(NamedTuple):
    """The arguments of a controller, in SI units and the robot's base frame."""

    qpos: Float[Any, " joints"]
    qvel: Float[Any, " joints"]
    target_pos: Float[Any, "3"]
    """Where the seat is now."""
    target_vel: Float[Any, "3"]
    time: Float[Any, ""]
    """Since the episode began."""
    target_yaw: Any = None
    """The socket's turn, in a cell where that matters."""


class Features(NamedTuple):
    """The network's inputs that need no memory, each of about unit size."""

    signals: Float[Any, " signals"]
    """The observation, and then the errors."""
    fine_errors: Float[Any, " errors"]
    """The errors again, magnified and saturated."""


def errors_of(
    config: PolicyConfig, frames: Frames, observation: Observation
) -> Float[Any, " errors"]:
    """The tip's `POSE_ERRORS` to the seat, their rates, and then any yaw and its rate.

    The network could not learn the kinematics to a hundredth of a millimetre, and so it need not.
    """
    tip = tip_state(config.chain, frames, observation.qvel)
    pose = tip.position - observation.target_pos, tip.axis[:2]
    errors = [*pose, tip.velocity - observation.target_vel, tip.angular_velocity[:2]]
    if config.yaw:
        turn = yaw_error(tool_heading(config.yaw.heading, frames), observation.target_yaw)
        errors += [turn[None], tip.angular_velocity[2:]]
    return array_namespace(frames).concatenate(errors)


def features_of(config: PolicyConfig, frames: Frames, observation: Observation) -> Features:
    """Of an observation in the cell frame, with the `joint_frames` of its pose."""
    xp, errors = array_namespace(frames), errors_of(config, frames, observation)
    phase = xp.minimum(observation.time / config.duration, 1.0)
    signals = xp.concatenate([*observation[:4], phase[None], errors])
    return Features((signals - config.center) * config.gain, xp.tanh(errors * config.fine_gain))


def homing_features(cycle: CycleConfig, qpos: Joints, qvel: Joints, time: Any) -> list[Any]:
    """How much of the return has passed, and how far the joints are from rest at home."""
    xp, away = array_namespace(qpos), qpos - cycle.home
    phase = xp.maximum(time - cycle.release_time, 0) / (cycle.cycle_time - cycle.release_time)
    fine = xp.concatenate([away / (3 * cycle.tolerance), qvel / _REST_SCALE])
    return [(3 * phase - 1.5)[None], away / _HOME_SCALE, xp.tanh(fine)]
