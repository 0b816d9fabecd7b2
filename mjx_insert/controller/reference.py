"""The joint targets of a position controller, and how the arm trails them.

The network steers the targets, which answer at once. A model of the nominal servo runs beside the
arm, and the difference between the two gives the arm's true latency.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import ServoConfig
from mjx_insert.geometry.kinematics import Joints, array_namespace

_PRIOR = 0.2  # (rad/s)^2 of summed motion, after which the measured latency counts half
_OFFSET_RATE = 0.25  # the weight of the newest step in the mean offset


class Reference(NamedTuple):
    """The last joint targets with their rates, and what is known of the arm behind them."""

    position: Joints
    speed: Joints
    acceleration: Joints
    model_lead: Joints
    """The nominal arm's position, less the targets."""
    model_speed: Joints
    sums: Float[Any, "2"]
    """Of the least-squares fit of the latency."""
    offset: Joints
    """What the latency does not explain of the arm's position: friction, load and twist."""

    @property
    def extra_latency(self) -> Float[Any, "1"]:
        """The arm's, less the nominal one, in seconds."""
        return self.sums[:1] / (self.sums[1:] + _PRIOR)


def initial_reference(joints: int) -> Reference:
    """All zeros, as at the start of an episode."""
    return Reference(*map(np.zeros, (*[joints] * 5, 2, joints)))


def observe(reference: Reference, qpos: Joints, begun: Float[Any, "1"]) -> Reference:
    """Takes in the arm's position. Until the episode has `begun`, the targets are that."""
    xp, speed = array_namespace(qpos), reference.model_speed
    position = xp.where(begun > 0, reference.position, qpos)
    behind = position - qpos + reference.model_lead
    sums = reference.sums + xp.concatenate([behind.dot(speed)[None], speed.dot(speed)[None]])
    reference = reference._replace(position=position, sums=sums)
    unexplained = reference.extra_latency * speed - behind - reference.offset
    return reference._replace(offset=reference.offset + _OFFSET_RATE * unexplained)


def settled_position(servo: ServoConfig, reference: Reference) -> Joints:
    """Where the arm would be now, if the targets had always moved as they do."""
    latency = servo.latency + reference.extra_latency
    return reference.position - latency * reference.speed + reference.offset


def next_targets(servo: ServoConfig, reference: Reference, outputs: Joints) -> Joints:
    """Integrates a bounded acceleration twice, within the joints' speed limits and ranges."""
    xp, limit = array_namespace(outputs), servo.acceleration_limit
    speed = reference.speed + servo.step * limit * xp.tanh(outputs.dot(servo.output_map) / limit)
    speed = xp.minimum(xp.maximum(speed, -servo.speed_limit), servo.speed_limit)
    targets = reference.position + servo.step * speed
    return xp.minimum(xp.maximum(targets, servo.joint_range[0]), servo.joint_range[1])


def advance(servo: ServoConfig, reference: Reference, targets: Joints) -> Reference:
    """Takes in new targets, and moves the nominal arm on by one step."""
    change = targets - reference.position
    speed = change / servo.step
    acceleration = (speed - reference.speed) / servo.step
    before = reference.model_lead - change, reference.model_speed, speed, acceleration
    after = servo.response @ array_namespace(targets).concatenate(before).reshape(4, -1)
    return Reference(targets, speed, acceleration, after[0], after[1], *reference[-2:])
