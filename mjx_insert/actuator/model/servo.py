"""A joint's response to commands: a delay, a lag and, for joint targets, a position loop."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.friction import clip_symmetric
from mjx_insert.controller.config import AnyArray
from mjx_insert.geometry.kinematics import Joints, array_namespace

type Commands = Float[AnyArray, "frames joints"]
"""The commands of the last few frames, oldest first."""


class CommandTiming(NamedTuple):
    """The delay and the lag with which each joint's commands act."""

    delay: Joints
    """Pure delay in s."""
    lag: Joints
    """Lag in s of a first-order filter on a torque, or of a critically damped one on a target."""


class PositionLoop(NamedTuple):
    """The position loop of each joint's servo. Its stiffness is the gain of the drive."""

    damping: Joints
    """Derivative gain on the reference's velocity less the joint's, in N m s/rad."""
    feedforward: Joints
    """Gain on the reference's acceleration, in kg m^2."""
    limit: Joints
    """Saturation limit of the proportional term, in N m."""


class FilteredCommand(NamedTuple):
    """The state of the filter on the commands. For joint targets, it is the servo's reference."""

    position: Joints
    """Filtered joint target in rad, or the filtered torque command in N m."""
    speed: Joints
    """Rate of the filtered joint target in rad/s. The filter on a torque does not use it."""


def filter_torque_command(
    timing: CommandTiming, step: float, commands: Commands, before: FilteredCommand
) -> tuple[Joints, FilteredCommand]:
    """Return the mean torque command over the coming step, and the filter's state after it."""
    target = _delayed_command(timing, step, commands)
    error = before.position - target
    rise = -array_namespace(commands).expm1(-step / timing.lag)
    mean = target + error * rise * timing.lag / step
    return mean, before._replace(position=target + error * (1 - rise))


def filter_joint_target(
    timing: CommandTiming, step: float, goals: Commands, before: FilteredCommand
) -> FilteredCommand:
    """Return the servo's reference after the coming step.

    The reference is the output of a critically damped filter, whose input ramps linearly from the
    previous delayed goal to the present one.
    """
    # Positions are relative to the newest goal, since float32 would lose their small differences.
    relative_goals = goals - goals[-1]
    ramp_start = _delayed_command(timing, step, relative_goals[:-1])
    ramp_end = _delayed_command(timing, step, relative_goals[1:])
    start = before.position - goals[-1]
    duration = 0 * ramp_start + step
    position, speed = follow_ramp(
        2 / timing.lag, start, before.speed, ramp_start, (ramp_end - ramp_start) / step, duration
    )
    return FilteredCommand(goals[-1] + position, speed)


def servo_torque(
    loop: PositionLoop,
    stiffness: Joints,
    step: float,
    before: FilteredCommand,
    after: FilteredCommand,
    qpos: Joints,
    qvel: Joints,
) -> Joints:
    """Return the servo's mean torque in N m over the coming step, if the joint kept its speed.

    `before` and `after` are the references at the step's start and end. `drive.rotor_inertia`
    accounts for the change of the joint's speed.
    """
    speed = (after.position - before.position) / step
    mid_step_error = before.position - qpos + step / 2 * (speed - qvel)
    spring = clip_symmetric(stiffness * mid_step_error, loop.limit)
    acceleration = (after.speed - before.speed) / step
    return spring + loop.damping * (speed - qvel) + loop.feedforward * acceleration


def follow_ramp(
    frequency: Joints,
    position: Joints,
    speed: Joints,
    target: Joints,
    target_speed: Joints,
    duration: Joints,
) -> tuple[Joints, Joints]:
    """Return the position and the speed of a critically damped filter that has followed a ramp.

    Args:
        frequency: The filter's natural frequency, in rad/s.
        position: The filter's position at the start, in rad.
        speed: The filter's speed at the start, in rad/s.
        target: The ramp's value at the start, in rad.
        target_speed: The ramp's speed, in rad/s.
        duration: The time for which the filter follows, in s. It must be an array.
    """
    steady_state = target - 2 * target_speed / frequency
    error = position - steady_state
    speed_error = speed - target_speed
    growth = speed_error + frequency * error
    decay = array_namespace(duration).exp(-frequency * duration)
    end_position = steady_state + target_speed * duration + (error + growth * duration) * decay
    end_speed = target_speed + (speed_error - frequency * growth * duration) * decay
    return end_position, end_speed


def _delayed_command(timing: CommandTiming, step: float, commands: Commands) -> Joints:
    """Return the command of `timing.delay` seconds ago, by linear interpolation.

    If the delay is longer than `commands` covers, the oldest command is returned.
    """
    xp = array_namespace(commands)
    ages = np.arange(len(commands))[::-1, None]
    delay_steps = xp.minimum(timing.delay / step, len(commands) - 1)
    return (xp.maximum(1 - abs(ages - delay_steps), 0) * commands).sum(0)
