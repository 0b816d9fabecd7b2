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
from mjx_insert.controller.transfer import current_journey, path_pose
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    tip_state,
    tool_heading,
    unwrap_angle,
    yaw_error,
)

AT_REST = 0.0005
"""The time in seconds before which a call counts as an episode's first, from a start pose."""
SEAT_WINDOW = 0.3
"""The time in seconds over which the guard averages the seat's position, to notice a jump."""

type GuardMemory = Float[AnyArray, " guard_memory"]
"""What the guard remembers of the belt. It is all zeros before an episode's first call.

With `BeltRanges`, it is a flattened `_BeltHistory`. Otherwise it is the belt's speed in m/s as the
episode began, plus `_LATCH_OFFSET`.
"""

_HISTORY_SIZE = 8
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
    """The joint state, the latency or the tip's offset from its goal is out of the trained range.

    With a tray, this includes a cycle that did not begin at rest in a slot.
    """
    TARGET_OUTSIDE = 3
    """The seat's start, motion or yaw, or the belt's speed or its change, is out of range."""
    PAST_HORIZON = 4
    """The time is after the end of the episode, or before its start."""
    OUT_OF_STEP = 5
    """A controller of joint targets was not called once in each control step."""
    PICK_OUTSIDE = 6
    """The argument `pick_pos` is not a slot of the tray that the controller was trained on."""


class BeltRanges(NamedTuple):
    """The limits on the seat's motion between any two moments of an episode."""

    acceleration: Float[np.ndarray, ""]
    """The steepest slope of the belt's speed in m/s², apart from its ripple and its noise."""
    jump: Float[np.ndarray, ""]
    """The largest offset in m of the seat from where its past and the belt's travel put it."""


class TrayRanges(NamedTuple):
    """The slots in which a cycle may begin and end."""

    slots: Float[np.ndarray, "slots 3"]
    """The base of the bottle in each slot, in metres."""
    start_distance: Float[np.ndarray, ""]
    """The largest distance of the tip from a slot at the start of an episode, in metres."""
    start_yaw: Float[np.ndarray, ""]
    """The largest offset of the tool's yaw from `PickConfig.yaw` at that moment, in rad."""
    pick_distance: Float[np.ndarray, ""]
    """The largest distance of `pick_pos` from a slot, in metres."""


class Envelope(NamedTuple):
    """The ranges that a controller was trained on, in SI units and in the cell frame.

    `controller.npz` stores these fields by position.
    """

    starts: Float[np.ndarray, " spans-1"]
    """The start time in seconds of each time span of the episode, except the first span."""
    state: Float[np.ndarray, "spans 2*monitored"]
    """The centres and then the half-widths of `monitored_state` or `monitored_transfer`."""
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
    belt: BeltRanges | None = None
    """The limits on the seat's motion in a cell with a tray, or with a belt that stops.

    With None, the belt's speed is compared only with that at the start of the episode.
    """
    tray: TrayRanges | None = None
    """The ranges of the tray, or None if the cell has none."""


class _BeltHistory(NamedTuple):
    """The seat's motion up to the last call, in the cell frame."""

    time: Float[AnyArray, "1"]
    """The time of that call, in seconds."""
    speed: Float[AnyArray, "1"]
    """The belt's measured speed in m/s."""
    floor: Float[AnyArray, "1"]
    """The lowest speed in m/s that `BeltRanges.acceleration` allows after all measured speeds."""
    ceiling: Float[AnyArray, "1"]
    """The highest such speed, in m/s."""
    travel: Float[AnyArray, "1"]
    """The integral of the measured speed since the episode began, in metres."""
    start: Float[AnyArray, "3"]
    """The running mean of the seat's position less its travel, in metres."""


def monitored_state(
    config: PolicyConfig, qpos: Joints, qvel: Joints, target_pos: Float[AnyArray, "*batch 3"]
) -> Float[AnyArray, "*batch monitored"]:
    """Return the joints' angles and speeds, and the tip's offset from the seat, in SI units.

    The tip's offset reveals a jammed bottle or a frozen camera. `target_pos` is in the cell frame.
    """
    tip = tip_state(config.chain, forward_kinematics(config.chain, qpos), qvel)
    return array_namespace(qpos).concatenate([qpos, qvel, tip.position - target_pos], axis=-1)


def monitored_transfer(
    config: PolicyConfig, memory: Memory, observation: Observation
) -> Float[AnyArray, " monitored"]:
    """Return the joints' angles and speeds, and the tip's deviation from the planned path.

    The deviation is that of position (3), tilt (2), yaw (1), velocity (3) and angular velocity (3),
    in SI units. Unlike the joints' state, it hardly depends on the slots or the seat. `memory` is
    that of a controller with a tray, after this observation.
    """
    assert config.pick
    assert config.servo
    assert memory.transfer
    assert isinstance(memory.interface, JointReference)
    plan, origin, destination = current_journey(config, memory.transfer, memory.seat, observation)
    # The arm trails its targets along the path, but they lead a moving station by as much.
    time = observation.time - config.servo.latency - memory.interface.extra_latency
    around = config.servo.step * np.array([[-0.5], [0.0], [0.5]])
    path = path_pose(plan, time + around, origin.after(around), destination.after(around))
    path_speed = (path[2] - path[0]) / config.servo.step
    frames = forward_kinematics(config.chain, observation.qpos)
    tip = tip_state(config.chain, frames, observation.qvel)
    deviation = [
        tip.position - path[1, :3],
        tip.axis[:2],
        yaw_error(tool_heading(config.pick.heading, frames), path[1, 3])[None],
        tip.velocity - path_speed[:3],
        tip.angular_velocity[:2],
        tip.angular_velocity[2:] - path_speed[3:],
    ]
    return array_namespace(frames).concatenate([observation.qpos, observation.qvel, *deviation])


def _is_first_call(
    config: PolicyConfig, observation: Observation, memory: Memory | None
) -> AnyArray:
    """Return whether an episode begins with this observation, given the memory after it."""
    # A measured clock may be past zero at the first call, so the number of calls is used too. Only
    # the `track_seat` filter counts them.
    calls = memory.seat.samples[0] if memory and config.tracker else 0.0
    return (observation.time < AT_REST) | (calls == 1)


def guard_memory_size(envelope: Envelope) -> int:
    """Return the length of the `GuardMemory` that a guard with these ranges needs."""
    return _HISTORY_SIZE if envelope.belt else 1


def update_guard_memory(
    config: PolicyConfig,
    envelope: Envelope,
    observation: Observation,
    memory: Memory | None,
    guard_memory: GuardMemory,
) -> GuardMemory:
    """Return the guard's memory after an observation, given the controller's `memory` after it."""
    xp = array_namespace(observation.qpos)
    is_first = _is_first_call(config, observation, memory)
    if xp is np and not (is_first or envelope.belt):
        return guard_memory
    speed = _in_cell_frame(config, observation.target_vel) @ envelope.belt_axes[:, :1]
    if envelope.belt is None:
        return xp.where(is_first, speed + _LATCH_OFFSET, guard_memory)

    seat = _in_cell_frame(config, observation.target_pos)
    direction = envelope.belt_axes[:, 0]
    time = observation.time[None]
    start = seat - time * speed * direction
    fresh = _BeltHistory(time, speed, speed, speed, travel=time * speed, start=start)
    last = _unflatten_history(xp.where(is_first, xp.concatenate(fresh), guard_memory))
    elapsed = time - last.time
    change = elapsed * envelope.belt.acceleration
    travel = last.travel + elapsed * (last.speed + speed) / 2
    drift = seat - travel * direction - last.start
    history = _BeltHistory(
        time,
        speed,
        floor=xp.maximum(last.floor - change, speed),
        ceiling=xp.minimum(last.ceiling + change, speed),
        travel=travel,
        start=last.start + elapsed / (elapsed + SEAT_WINDOW) * drift,
    )
    return xp.concatenate(history)


def _unflatten_history(flat: GuardMemory) -> _BeltHistory:
    return _BeltHistory(flat[:1], flat[1:2], flat[2:3], flat[3:4], flat[4:5], flat[5:])


def status_code(
    config: PolicyConfig,
    envelope: Envelope,
    observation: Observation,
    memory: Memory | None,
    guard_memory: GuardMemory,
) -> Float[AnyArray, ""]:
    """Return the code of an observation's `Status`, as a float.

    If several faults apply, the highest code wins, except that `OUT_OF_STEP` has lowest priority.

    Args:
        config: The controller's configuration.
        envelope: The ranges that it was trained on.
        observation: The arguments of the call.
        memory: The controller's memory after this observation.
        guard_memory: The guard's own memory after this observation.
    """
    xp = array_namespace(observation.qpos)
    time = observation.time
    seat = _in_cell_frame(config, observation.target_pos)
    seat_velocity = _in_cell_frame(config, observation.target_vel)
    in_cell = observation._replace(target_pos=seat, target_vel=seat_velocity)
    target_outside = _is_target_outside(config, envelope, in_cell, guard_memory)
    past_horizon = abs(time / config.cycle_time - 0.5) > 0.5 + _CLOCK_SLACK
    if envelope.tray:
        assert memory
        state = monitored_transfer(config, memory, observation)
        state_outside = _is_state_outside(envelope, time, state)
        state_outside |= _began_outside_a_slot(config, envelope.tray, memory)
    else:
        state = monitored_state(config, observation.qpos, observation.qvel, seat)
        state_outside = _is_state_outside(envelope, time, state)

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
    code = xp.where(past_horizon, float(Status.PAST_HORIZON), code)
    if envelope.tray:
        assert observation.pick_pos is not None
        pick_pos = _in_cell_frame(config, observation.pick_pos)
        pick_outside = _is_no_slot(envelope.tray, pick_pos, envelope.tray.pick_distance)
        code = xp.where(pick_outside, float(Status.PICK_OUTSIDE), code)
    return code


def _is_target_outside(
    config: PolicyConfig, envelope: Envelope, observation: Observation, guard_memory: GuardMemory
) -> AnyArray:
    """Return whether the seat's start, velocity or yaw is outside the trained ranges."""
    xp = array_namespace(observation.qpos)
    time = observation.time
    center, half_width = envelope.target
    direction = envelope.belt_axes[:, 0]
    variation = envelope.speed_variation[0] + time * envelope.speed_variation[1]
    velocity = observation.target_vel @ envelope.belt_axes
    speed = velocity[:1]
    outside = _is_outside(velocity, center[3:], half_width[3:] + variation * _ALONG_BELT)

    # Across the belt, the velocity's half-width is just the noise of one reading. A change is the
    # difference of two readings, so its noise is √2 times as large.
    speed_noise = half_width[4]
    change_noise = math.sqrt(2) * speed_noise
    if envelope.belt:
        history = _unflatten_history(guard_memory)
        start = observation.target_pos - history.travel * direction
        outside |= _is_outside(start, center[:3], half_width[:3])
        outside |= _is_outside(start, history.start, envelope.belt.jump)
        too_steep = xp.concatenate([history.floor, history.ceiling]) - speed
        outside |= _is_outside(too_steep, 0.0, envelope.speed_variation[0] + change_noise)
        outside |= speed[0] < -speed_noise
    else:
        start = observation.target_pos - time * observation.target_vel
        drift = time * variation * abs(direction)
        outside |= _is_outside(start, center[:3], half_width[:3] + drift)
        change = xp.where(guard_memory > 0, speed + _LATCH_OFFSET - guard_memory, 0.0)
        outside |= _is_outside(change, 0.0, variation + change_noise)
    if config.yaw:
        yaw = unwrap_angle(observation.target_yaw, config.yaw.middle, config.yaw.period)
        outside |= _is_outside(yaw[None], config.yaw.middle, envelope.yaw)
    return outside


def _is_state_outside(
    envelope: Envelope, time: AnyArray, state: Float[AnyArray, " monitored"]
) -> AnyArray:
    """Return whether the monitored state is outside its range at `time` seconds."""
    xp = array_namespace(state)
    dtype = state.dtype
    # A product with a one-hot vector picks the span, since generated code has no indexing.
    has_begun = xp.astype(time >= envelope.starts, dtype)
    steps = xp.concatenate([np.ones(1, dtype), has_begun, np.zeros(1, dtype)])
    ranges = (steps[:-1] - steps[1:]) @ envelope.state
    size = len(ranges) // 2
    return _is_outside(state, ranges[:size], ranges[size:])


def _began_outside_a_slot(config: PolicyConfig, tray: TrayRanges, memory: Memory) -> AnyArray:
    """Return whether the episode began with the tip or its yaw away from those of any slot."""
    assert config.pick
    assert memory.transfer
    pose = memory.transfer.first_pose
    is_turned = _is_outside(pose[3:], config.pick.yaw, tray.start_yaw)
    return is_turned | _is_no_slot(tray, pose[:3], tray.start_distance)


def _is_no_slot(tray: TrayRanges, position: Float[AnyArray, "3"], distance: AnyArray) -> AnyArray:
    """Return whether a position in the cell frame is over `distance` metres from every slot."""
    offsets = position - tray.slots
    is_near = (offsets * offsets).sum(-1) <= distance * distance
    return array_namespace(position).astype(is_near, position.dtype).sum() < 1


def _is_outside(values: AnyArray, center: AnyArray | float, half_width: AnyArray) -> AnyArray:
    """Return whether any value is farther from its centre than its half-width."""
    xp = array_namespace(values)
    return xp.astype(xp.absolute(values - center) > half_width, values.dtype).sum() > 0


def _in_cell_frame(config: PolicyConfig, vector: Float[AnyArray, "3"]) -> Float[AnyArray, "3"]:
    return config.tracker.mount @ vector if config.tracker else vector
