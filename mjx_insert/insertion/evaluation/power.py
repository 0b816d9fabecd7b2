"""An arm's power and momentum, which a Universal Robot's safety system limits.

UR names both limits and publishes no formula, so these are the textbook quantities.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.geometry.kinematics import Joints, forward_kinematics
from mjx_insert.robot.arm import Arm
from mjx_insert.robot.description import BUILT_IN_ROBOTS, Robot


class PowerAndMomentum(NamedTuple):
    """The magnitudes of both, for one state or for a batch."""

    power: Float[np.ndarray, "*batch"]
    """The motors' net mechanical power, in W."""
    momentum: Float[np.ndarray, "*batch"]
    """The linear momentum of the links, the gripper and the bottle, in kg m/s."""


def has_default_limits(robot: Robot) -> bool:
    """Return whether the arm is known to be a Universal Robot, which is sold with these limits."""
    return robot.model in BUILT_IN_ROBOTS


def power_and_momentum(arm: Arm, qpos: Joints, qvel: Joints, torque: Joints) -> PowerAndMomentum:
    """Return both in SI units. `torque` is the motors' whole torque, with gravity's."""
    frames = forward_kinematics(arm.chain, qpos)
    # Each link's mass times its centre of mass, as a homogeneous point, and then those from it on.
    moments = (frames @ arm.weights[..., None])[..., 0] / -arm.model.opt.gravity[2]
    carried = np.flip(np.flip(moments, -2).cumsum(-2), -2)
    levers = carried[..., :3] - carried[..., 3:] * frames[..., :3, 3]
    momentum = (np.cross(frames[..., :3, 2], levers) * qvel[..., None]).sum(-2)
    return PowerAndMomentum(abs((torque * qvel).sum(-1)), np.linalg.norm(momentum, axis=-1))
