"""A controller's observation, and the network's input features that need no memory."""

from __future__ import annotations

from typing import NamedTuple

from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PolicyConfig
from mjx_insert.geometry.kinematics import (
    Frames,
    Joints,
    array_namespace,
    tip_state,
    tool_heading,
    yaw_error,
)

POSE_ERRORS = 5
"""Number of the tip's errors of pose: three of position, and two of tilt."""

# The magnitudes that are scaled to 1 in the network's inputs.
_HOME_DISTANCE_SCALE = 0.5  # rad
_HOME_SPEED_SCALE = 0.2  # rad/s


class Observation[A](NamedTuple):
    """The arguments of a controller, in the robot's base frame, as arrays of NumPy or of JAX."""

    qpos: Joints
    """The joint angles in rad."""
    qvel: Joints
    """The joint speeds in rad/s."""
    target_pos: Float[A, "3"]
    """The seat's present position in m."""
    target_vel: Float[A, "3"]
    """The seat's velocity in m/s."""
    time: Float[A, ""]
    """The time in seconds since the episode began."""
    target_yaw: Float[A, ""] | None = None
    """The socket's yaw in rad, or None if the bottle's yaw does not matter in the cell."""
    pick_pos: Float[A, "3"] | None = None
    """The base of the next bottle in m, or None if the cell has no tray."""


class StateFeatures(NamedTuple):
    """The features at the start of every network's input vector, each scaled to about unit size."""

    signals: Float[AnyArray, " signals"]
    """The scaled `qpos`, `qvel`, `target_pos`, `target_vel`, elapsed time and `tip_errors`."""
    fine_errors: Float[AnyArray, " errors"]
    """The `tip_errors`, multiplied by `PolicyConfig.fine_gain` and passed through tanh."""


def tip_errors(
    config: PolicyConfig, frames: Frames, observation: Observation
) -> Float[AnyArray, " errors"]:
    """Return the tip's errors relative to the seat, in the cell frame.

    In order, they are position (3), tilt (2), velocity (3) and tilt rate (2). If the yaw matters,
    the yaw error and the yaw rate follow.

    All are in SI units. The network could not learn the kinematics to a hundredth of a
    millimetre, so it is given their result.
    """
    tip = tip_state(config.chain, frames, observation.qvel)
    errors = [
        tip.position - observation.target_pos,
        tip.axis[:2],
        tip.velocity - observation.target_vel,
        tip.angular_velocity[:2],
    ]
    if config.yaw:
        assert observation.target_yaw is not None
        turn = yaw_error(tool_heading(config.yaw.heading, frames), observation.target_yaw)
        errors += [turn[None], tip.angular_velocity[2:]]
    return array_namespace(frames).concatenate(errors)


def state_features(config: PolicyConfig, frames: Frames, observation: Observation) -> StateFeatures:
    """Return the features of an observation in the cell frame, given its `forward_kinematics`."""
    xp = array_namespace(frames)
    errors = tip_errors(config, frames, observation)
    phase = xp.minimum(observation.time / config.duration, 1.0)
    raw = [observation.qpos, observation.qvel, observation.target_pos, observation.target_vel]
    signals = xp.concatenate([*raw, phase[None], errors])
    scaled = (signals - config.center) * config.gain
    return StateFeatures(scaled, xp.tanh(errors * config.fine_gain))


def homing_features(config: PolicyConfig, observation: Observation) -> list[AnyArray]:
    """Return the network's inputs for the return: its elapsed time, and the offset from home.

    The offset is given coarsely, and again magnified with the joint speeds. All are scaled.

    The list is empty for a controller without a cycle.
    """
    cycle = config.cycle
    if cycle is None:
        return []
    xp = array_namespace(observation.qpos)
    distance = observation.qpos - cycle.home
    return_time = cycle.cycle_time - cycle.release_time
    phase = xp.maximum(observation.time - cycle.release_time, 0) / return_time
    fine = xp.concatenate([distance / (3 * cycle.tolerance), observation.qvel / _HOME_SPEED_SCALE])
    return [(3 * phase - 1.5)[None], distance / _HOME_DISTANCE_SCALE, xp.tanh(fine)]
