"""Whether a controller is being asked what it was trained for. For NumPy and JAX alike."""

import enum
from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.observation import Observation
from mjx_insert.geometry.kinematics import Joints, joint_frames, tip_state

_CLOCK_SLACK = 1e-5  # of the duration: a clock in float32 is not past it by rounding


class Status(enum.IntEnum):
    """The guard's verdict, with the codes that the exports use. On any but `OK`, stop the arm."""

    OK = 0
    BAD_INPUT = 1
    """Not a finite number in SI units. In Python, the call raises too."""
    STATE_OUTSIDE = 2
    """The joints, or the bottle's way to the seat, are unlike training's at this time."""
    TARGET_OUTSIDE = 3
    """The seat did not start in the pick-up zone, or its reported speed is not the belt's."""
    PAST_HORIZON = 4
    """The time is after the end of the episode, or before its start."""


class Envelope(NamedTuple):
    """What a controller was trained on. Each range is a middle, and then a half-width."""

    starts: Float[Any, " spans-1"]
    """When each span of the episode but the first begins, in seconds."""
    state: Float[Any, "spans 2*watched"]
    """The range of what is `watched`, in each span."""
    target: Float[Any, "2 6"]
    """The range of the seat's starting position, and of its velocity along `belt_axes`."""
    belt_axes: Float[Any, "3 3"]


def watched(
    config: PolicyConfig, qpos: Joints, qvel: Joints, target_pos: Float[Any, "*batch 3"]
) -> Float[Any, "*batch watched"]:
    """The joints, and the tip's offset from the seat, which shows a jam or a frozen camera."""
    tip = tip_state(config.chain, joint_frames(config.chain, qpos), qvel)
    return qpos.__array_namespace__().concatenate([qpos, qvel, tip.position - target_pos], axis=-1)


def check(config: PolicyConfig, envelope: Envelope, observation: Observation) -> Float[Any, ""]:
    """The code of a `Status`, as a float. Of several faults, it gives the highest."""
    qpos, qvel, target_pos, target_vel, time = observation
    xp, phase = qpos.__array_namespace__(), time / config.duration
    # Sums of differences pick the span, since generated C and SIMD code have no indexing.
    begun = xp.astype(time >= envelope.starts, qpos.dtype)
    ranges = envelope.state[0] + begun @ (envelope.state[1:] - envelope.state[:-1])

    def outside(values: Any, middle: Any, half_width: Any) -> Any:
        return xp.astype(abs(values - middle) > half_width, qpos.dtype).sum() > 0

    target = xp.concatenate([target_pos - time * target_vel, target_vel @ envelope.belt_axes])
    state, size = watched(config, qpos, qvel, target_pos), len(ranges) // 2
    code = xp.where(outside(state, ranges[:size], ranges[size:]), float(Status.STATE_OUTSIDE), 0.0)
    code = xp.where(outside(target, *envelope.target), float(Status.TARGET_OUTSIDE), code)
    return xp.where(abs(phase - 0.5) > 0.5 + _CLOCK_SLACK, float(Status.PAST_HORIZON), code)
