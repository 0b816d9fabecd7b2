"""What a joint makes of its commands: a delay, a lag and, for joint targets, a servo loop."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.friction import Joints, clip

Commands = Float[Any, "frames joints"]
"""The last few, oldest first."""


class Timing(NamedTuple):
    """In seconds."""

    delay: Joints
    lag: Joints
    """Of a first-order filter on a torque, or of a critically damped one on a joint target."""


class Servo(NamedTuple):
    """A position loop. Its stiffness is the drive's gain."""

    damping: Joints
    """On the speed by which the joint trails its reference, in N m s/rad."""
    feedforward: Joints
    """On the reference's acceleration, in kg m^2."""
    limit: Joints
    """On the torque that the position error gives, in N m."""


class Reference(NamedTuple):
    """The state of the filter. For a torque command, `position` is the filtered command."""

    position: Joints
    speed: Joints


def lagged_command(
    timing: Timing, step: float, commands: Commands, before: Reference
) -> tuple[Joints, Reference]:
    """The mean of a torque command over the coming step, and the filter after that step."""
    xp, target = commands.__array_namespace__(), _delayed(timing, step, commands)
    left, rise = before.position - target, -xp.expm1(-step / timing.lag)
    mean = target + left * rise * timing.lag / step
    return mean, before._replace(position=target + left * (1 - rise))


def next_reference(timing: Timing, step: float, goals: Commands, before: Reference) -> Reference:
    """The filter after the coming step, in which its target ramps to the delayed goal."""
    # Relative to the newest goal, since float32 would lose the small differences.
    past = goals - goals[-1]
    begin, end = _delayed(timing, step, past[:-1]), _delayed(timing, step, past[1:])
    start, time = before.position - goals[-1], 0 * begin + step
    position, speed = follow(2 / timing.lag, start, before.speed, begin, (end - begin) / step, time)
    return Reference(goals[-1] + position, speed)


def servo_torque(
    servo: Servo,
    stiffness: Joints,
    step: float,
    references: tuple[Reference, Reference],
    qpos: Joints,
    qvel: Joints,
) -> Joints:
    """The mean torque over the coming step, if the joint kept its speed.

    `references` are those at the step's start and end. The rest is in `drive.rotor_inertia`.
    """
    before, after = references
    speed = (after.position - before.position) / step
    spring = clip(stiffness * (before.position - qpos + step / 2 * (speed - qvel)), servo.limit)
    acceleration = (after.speed - before.speed) / step
    return spring + servo.damping * (speed - qvel) + servo.feedforward * acceleration


def follow(
    rate: Any, position: Any, speed: Any, target: Any, slope: Any, time: Any
) -> tuple[Any, Any]:
    """The position and speed of a critically damped filter, after following a ramp for a time."""
    trailing = target - 2 * slope / rate
    error, slip = position - trailing, speed - slope
    growth, decay = slip + rate * error, time.__array_namespace__().exp(-rate * time)
    return trailing + slope * time + (error + growth * time) * decay, slope + (
        slip - rate * growth * time
    ) * decay


def _delayed(timing: Timing, step: float, commands: Commands) -> Joints:
    """Between the two nearest commands. The delay can be no longer than they reach back."""
    xp, ages = commands.__array_namespace__(), np.arange(len(commands))[::-1, None]
    steps = xp.minimum(timing.delay / step, len(commands) - 1)
    return (xp.maximum(1 - abs(ages - steps), 0) * commands).sum(0)
