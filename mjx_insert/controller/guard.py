"""Whether a controller is being asked what it was trained for. For NumPy and JAX alike."""

import enum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.memory import Memory
from mjx_insert.controller.observation import Observation
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    tip_state,
    unwrap_angle,
)

_CLOCK_SLACK = 1e-5  # of the duration: a clock in float32 is not past it by rounding
AT_REST = 0.0005  # s: up to this time, the arm is in a start pose
_LATCHED = 100.0  # m/s, added to a speed so that zero can mean none


class Status(enum.IntEnum):
    """The guard's verdict, with the codes that the exports use. On any but `OK`, stop the arm."""

    OK = 0
    BAD_INPUT = 1
    """Not a finite number in SI units. In Python, the call raises too."""
    STATE_OUTSIDE = 2
    """The joints, their latency or the bottle's way to the seat are unlike training's."""
    TARGET_OUTSIDE = 3
    """The seat's starting place or turn, the belt's speed, or its change is not training's."""
    PAST_HORIZON = 4
    """The time is after the end of the episode, or before its start."""
    OUT_OF_STEP = 5
    """A controller of joint targets was not called once in each control step."""


class Envelope(NamedTuple):
    """What a controller was trained on. Each range is a middle, and then a half-width."""

    starts: Float[Any, " spans-1"]
    """When each span of the episode but the first begins, in seconds."""
    state: Float[Any, "spans 2*watched"]
    """The range of what is `watched`, in each span."""
    target: Float[Any, "2 6"]
    """The range of the seat's starting position, and of its velocity along `belt_axes`."""
    belt_axes: Float[Any, "3 3"]
    """All of the above are in the cell frame."""
    surge: Float[Any, "2"] = np.zeros(2)
    """How far the belt's speed may stray: at any time, and more for each second."""
    yaw: Float[Any, ""] = np.zeros(())
    """Half the range of the socket's turns, around `YawConfig.middle`."""
    latency: Float[Any, ""] = np.zeros(())
    """How far the estimate of a servo's latency may be from the nominal one. Zero is no limit."""


def watched(
    config: PolicyConfig, qpos: Joints, qvel: Joints, target_pos: Float[Any, "*batch 3"]
) -> Float[Any, "*batch watched"]:
    """The joints, and the tip's offset from the seat, which shows a jam or a frozen camera."""
    tip = tip_state(config.chain, forward_kinematics(config.chain, qpos), qvel)
    return array_namespace(qpos).concatenate([qpos, qvel, tip.position - target_pos], axis=-1)


def calls_made(config: PolicyConfig, memory: Memory | None) -> Any:
    """In this episode. Zero for a controller that does not count them."""
    return memory.seat.count[0] if memory and config.tracker else 0.0


def latch(
    config: PolicyConfig, envelope: Envelope, observation: Observation, latched: Any, calls: Any
) -> Any:
    """The one number that the guard remembers: the belt's speed as the episode began, or zero."""
    speed = _in_cell_frame(config, observation.target_vel) @ envelope.belt_axes[:, 0]
    first = (observation.time < AT_REST) | (calls == 1)
    return array_namespace(speed).where(first, speed + _LATCHED, latched)


def check(
    config: PolicyConfig,
    envelope: Envelope,
    observation: Observation,
    latched: Any = 0.0,
    memory: Memory | None = None,
) -> Float[Any, ""]:
    """The code of a `Status`, as a float. Of several faults, it gives the highest up to 4."""
    qpos, qvel, target_pos, target_vel, time, yaw = observation
    xp, phase = array_namespace(qpos), time / config.cycle_time
    target_pos, target_vel = (_in_cell_frame(config, each) for each in (target_pos, target_vel))
    # A product picks the span, since generated C and SIMD code have no indexing.
    begun, ends = xp.astype(time >= envelope.starts, qpos.dtype), np.eye(2, dtype=qpos.dtype)[0]
    bounds = xp.concatenate([ends[:1], begun, ends[1:]])
    ranges = (bounds[:-1] - bounds[1:]) @ envelope.state

    def outside(values: Any, middle: Any, half_width: Any) -> Any:
        return xp.astype(abs(values - middle) > half_width, qpos.dtype).sum() > 0

    (middle, half_width), speeds = envelope.target, target_vel @ envelope.belt_axes
    surge = envelope.surge[0] + time * envelope.surge[1]
    start = target_pos - time * target_vel
    strange = outside(
        start, middle[:3], half_width[:3] + time * surge * abs(envelope.belt_axes[:, 0])
    )
    strange |= outside(speeds, middle[3:], half_width[3:] + surge * np.eye(3)[0])
    # Across the belt, the half-width is the noise of one reading. A change has that of two.
    change = xp.where(latched > 0, speeds[:1] + _LATCHED - latched, 0.0)
    strange |= outside(change, 0.0, surge + 2**0.5 * half_width[4])
    if turns := config.yaw:
        strange |= outside(
            unwrap_angle(yaw, turns.middle, turns.period)[None], turns.middle, envelope.yaw
        )
    state, size = watched(config, qpos, qvel, target_pos), len(ranges) // 2
    code, calls = 0.0, calls_made(config, memory)
    if config.servo:  # the targets move by one step in each call, whatever the clock says
        slipped = (calls > 1) & (abs(time / config.servo.step - (calls - 1)) > 0.5)
        code = xp.where(slipped, float(Status.OUT_OF_STEP), code)
    unlike = outside(state, ranges[:size], ranges[size:])
    # A slow arm stays within the ranges until it is almost at the socket, too late to stop.
    if memory and memory.reference and envelope.latency:
        unlike |= outside(memory.reference.extra_latency, 0.0, envelope.latency)
    code = xp.where(unlike, float(Status.STATE_OUTSIDE), code)
    code = xp.where(strange, float(Status.TARGET_OUTSIDE), code)
    return xp.where(abs(phase - 0.5) > 0.5 + _CLOCK_SLACK, float(Status.PAST_HORIZON), code)


def _in_cell_frame(config: PolicyConfig, vector: Float[Any, "3"]) -> Float[Any, "3"]:
    return config.tracker.mount @ vector if config.tracker else vector
