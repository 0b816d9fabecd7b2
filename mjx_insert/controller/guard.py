"""The guard: a check, in NumPy or JAX, that a controller's inputs are within the trained ranges."""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PolicyConfig
from mjx_insert.controller.features import Observation
from mjx_insert.controller.interfaces import JointReference
from mjx_insert.controller.policy import Memory
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    tip_state,
    unwrap_angle,
)

AT_REST = 0.0005
"""The time in seconds before which a call counts as an episode's first, from a start pose."""

_CLOCK_SLACK = 1e-5  # fraction of the episode by which a float32 clock may round past its end
_LATCH_OFFSET = 100.0  # m/s added to the latched speed, so that zero means "not latched yet"
_ALONG_BELT = np.array([1.0, 0.0, 0.0])  # in the belt's axes


class Status(enum.IntEnum):
    """The result of the guard's check, with the exports' codes. On any but `OK`, stop the arm."""

    OK = 0
    """The call was within the trained ranges."""
    BAD_INPUT = 1
    """An input is not a finite number in SI units. In Python, the call raises too."""
    STATE_OUTSIDE = 2
    """The joint state, latency or tip's offset from the seat is out of the trained range."""
    TARGET_OUTSIDE = 3
    """The seat's start or yaw, or the belt's speed or its change, is out of the trained range."""
    PAST_HORIZON = 4
    """The time is after the end of the episode, or before its start."""
    OUT_OF_STEP = 5
    """A controller of joint targets was not called once in each control step."""


class Envelope(NamedTuple):
    """The ranges that a controller was trained on, in SI units and in the cell frame.

    `controller.npz` stores these fields by position.
    """

    starts: Float[np.ndarray, " spans-1"]
    """The start time in seconds of each time span of the episode, except the first span."""
    state: Float[np.ndarray, "spans 2*monitored"]
    """The centres and then the half-widths of the `monitored_state`, in each span."""
    target: Float[np.ndarray, "2 6"]
    """The centres (row 0) and half-widths (row 1) of the seat's trained ranges.

    The columns are the starting position in m, and then the velocity in m/s along `belt_axes`.
    """
    belt_axes: Float[np.ndarray, "3 3"]
    """The belt's direction and two directions across it, as columns."""
    speed_variation: Float[np.ndarray, "2"] = np.zeros(2)
    """The allowed change of the belt's speed: a constant part in m/s, and a growth rate in m/s²."""
    yaw: Float[np.ndarray, ""] = np.zeros(())
    """The half-width of the socket's yaw around `YawConfig.middle`, in rad."""
    latency: Float[np.ndarray, ""] = np.zeros(())
    """The largest error in s of the estimated latency from the nominal one. Zero is no limit."""


def monitored_state(
    config: PolicyConfig, qpos: Joints, qvel: Joints, target_pos: Float[AnyArray, "*batch 3"]
) -> Float[AnyArray, "*batch monitored"]:
    """Return the joints' angles and speeds, and the tip's offset from the seat, in SI units.

    The tip's offset reveals a jammed bottle or a frozen camera. `target_pos` is in the cell frame.
    """
    tip = tip_state(config.chain, forward_kinematics(config.chain, qpos), qvel)
    return array_namespace(qpos).concatenate([qpos, qvel, tip.position - target_pos], axis=-1)


def is_first_call(
    config: PolicyConfig, observation: Observation, memory: Memory | None
) -> AnyArray:
    """Return whether an episode begins with this observation, given the memory after it."""
    # A measured clock may be past zero at the first call, so the number of calls is used too. Only
    # the `track_seat` filter counts them.
    calls = memory.seat.samples[0] if memory and config.tracker else 0.0
    return (observation.time < AT_REST) | (calls == 1)


def initial_speed_latch(
    config: PolicyConfig, envelope: Envelope, observation: Observation
) -> AnyArray:
    """Return the one number that the guard remembers: the belt's speed as the episode began.

    It is in m/s, plus `_LATCH_OFFSET`. Before an episode's first call, the latch is zero.
    """
    speed = _in_cell_frame(config, observation.target_vel) @ envelope.belt_axes[:, 0]
    return speed + _LATCH_OFFSET


def status_code(
    config: PolicyConfig,
    envelope: Envelope,
    observation: Observation,
    latch: AnyArray | float,
    memory: Memory | None,
) -> Float[AnyArray, ""]:
    """Return the code of an observation's `Status`, as a float.

    If several faults apply, the highest code wins, except that `OUT_OF_STEP` has lowest priority.

    Args:
        config: The controller's configuration.
        envelope: The ranges that it was trained on.
        observation: The arguments of the call.
        latch: The `initial_speed_latch` of the episode's first call.
        memory: The controller's memory after this observation.
    """
    xp = array_namespace(observation.qpos)
    time = observation.time
    seat = _in_cell_frame(config, observation.target_pos)
    seat_velocity = _in_cell_frame(config, observation.target_vel)
    in_cell = observation._replace(target_pos=seat, target_vel=seat_velocity)
    target_outside = _is_target_outside(config, envelope, in_cell, latch)
    state_outside = _is_state_outside(config, envelope, in_cell)
    past_horizon = abs(time / config.cycle_time - 0.5) > 0.5 + _CLOCK_SLACK

    code = 0.0
    if config.servo and memory and isinstance(memory.interface, JointReference):
        # The targets move by one step in each call, whatever the clock says.
        calls = memory.seat.samples[0]
        out_of_step = (calls > 1) & (abs(time / config.servo.step - (calls - 1)) > 0.5)
        code = xp.where(out_of_step, float(Status.OUT_OF_STEP), code)
        # An arm with too much latency stays within the state's ranges until it is almost at the
        # socket, which is too late to stop. So the latency is checked directly.
        if envelope.latency:
            state_outside |= _is_outside(memory.interface.extra_latency, 0.0, envelope.latency)
    code = xp.where(state_outside, float(Status.STATE_OUTSIDE), code)
    code = xp.where(target_outside, float(Status.TARGET_OUTSIDE), code)
    return xp.where(past_horizon, float(Status.PAST_HORIZON), code)


def _is_target_outside(
    config: PolicyConfig, envelope: Envelope, observation: Observation, latch: AnyArray | float
) -> AnyArray:
    """Return whether the seat's start, velocity or yaw is outside the trained ranges."""
    xp = array_namespace(observation.qpos)
    time = observation.time
    center, half_width = envelope.target
    variation = envelope.speed_variation[0] + time * envelope.speed_variation[1]

    start = observation.target_pos - time * observation.target_vel
    drift = time * variation * abs(envelope.belt_axes[:, 0])
    outside = _is_outside(start, center[:3], half_width[:3] + drift)
    velocity = observation.target_vel @ envelope.belt_axes
    outside |= _is_outside(velocity, center[3:], half_width[3:] + variation * _ALONG_BELT)

    # Across the belt, the velocity's half-width is just the noise of one reading. A change is the
    # difference of two readings, so its noise is √2 times as large.
    speed_noise = half_width[4]
    change = xp.where(latch > 0, velocity[:1] + _LATCH_OFFSET - latch, 0.0)
    outside |= _is_outside(change, 0.0, variation + math.sqrt(2) * speed_noise)
    if config.yaw:
        yaw = unwrap_angle(observation.target_yaw, config.yaw.middle, config.yaw.period)
        outside |= _is_outside(yaw[None], config.yaw.middle, envelope.yaw)
    return outside


def _is_state_outside(
    config: PolicyConfig, envelope: Envelope, observation: Observation
) -> AnyArray:
    """Return whether the `monitored_state` is outside its range for the current time span."""
    xp = array_namespace(observation.qpos)
    dtype = observation.qpos.dtype
    # A product with a one-hot vector picks the span, since generated code has no indexing.
    has_begun = xp.astype(observation.time >= envelope.starts, dtype)
    steps = xp.concatenate([np.ones(1, dtype), has_begun, np.zeros(1, dtype)])
    ranges = (steps[:-1] - steps[1:]) @ envelope.state
    state = monitored_state(config, observation.qpos, observation.qvel, observation.target_pos)
    size = len(ranges) // 2
    return _is_outside(state, ranges[:size], ranges[size:])


def _is_outside(values: AnyArray, center: AnyArray | float, half_width: AnyArray) -> AnyArray:
    """Return whether any value is farther from its centre than its half-width."""
    xp = array_namespace(values)
    return xp.astype(xp.absolute(values - center) > half_width, values.dtype).sum() > 0


def _in_cell_frame(config: PolicyConfig, vector: Float[AnyArray, "3"]) -> Float[AnyArray, "3"]:
    return config.tracker.mount @ vector if config.tracker else vector
