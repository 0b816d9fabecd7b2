"""What a controller is told at each step, and the features that the network reads of it."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.geometry.kinematics import joint_frames, tip_state

POSE_ERRORS = 5  # three of position, and two of tilt
ERROR_COUNT = 2 * POSE_ERRORS  # those, and then their rates


class Observation(NamedTuple):
    """The arguments of a controller, in SI units and the robot's base frame."""

    qpos: Float[Any, " joints"]
    qvel: Float[Any, " joints"]
    target_pos: Float[Any, "3"]
    """Where the seat is now."""
    target_vel: Float[Any, "3"]
    time: Float[Any, ""]
    """Since the episode began."""


class Features(NamedTuple):
    """The network's inputs that need no memory, each of about unit size."""

    signals: Float[Any, " signals"]
    """The observation, and then the errors."""
    fine_errors: Float[Any, " errors"]
    """The errors again, magnified and saturated."""


def features_of(config: PolicyConfig, observation: Observation) -> Features:
    """Beside the observation itself, the network gets the tip's error to the seat.

    It could not learn the kinematics to a hundredth of a millimetre, and this way it need not.
    """
    qpos, qvel, target_pos, target_vel, time = observation
    xp = qpos.__array_namespace__()
    tip = tip_state(config.chain, joint_frames(config.chain, qpos), qvel)
    pose = tip.position - target_pos, tip.axis[:2]
    errors = xp.concatenate([*pose, tip.velocity - target_vel, tip.angular_velocity[:2]])
    phase = xp.minimum(time / config.duration, 1.0)
    signals = xp.concatenate([qpos, qvel, target_pos, target_vel, phase[None], errors])
    return Features((signals - config.center) * config.gain, xp.tanh(errors * config.fine_gain))
