"""What a controller carries from step to step, to cope with delay, noise and contact.

Nothing in it is learned: these are ordinary filters, whose outputs the network reads.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.observation import ERROR_COUNT, POSE_ERRORS, Observation, features_of

_RESIDUAL_RATE, _ERROR_RATE = 0.25, 0.15  # the weight of the newest step in each running mean
_RESIDUAL_SCALE, _MEAN_RESIDUAL_SCALE = 0.15, 0.05  # the shares of a torque limit that count as 1


class Memory(NamedTuple):
    """All zeros at the start of an episode. Exports hold these fields in this order."""

    time: Float[Any, "1"]
    """Of the last observation."""
    count: Float[Any, "1"]
    """How many observations the next two are means of."""
    target_pos: Float[Any, "3"]
    target_vel: Float[Any, "3"]
    qvel: Float[Any, " joints"]
    """As last observed."""
    mean_residual: Float[Any, " joints"]
    """The torque that the commands do not explain, as a share of each limit."""
    mean_error: Float[Any, " POSE_ERRORS"]
    commands: Float[Any, " remembered"]
    """The last torques, newest first. The oldest is the one that has just acted."""


def initial_memory(config: PolicyConfig) -> Memory | None:
    """The memory at the start of an episode. None for a controller that needs none."""
    if config.memory is None:
        return None
    joints, remembered = len(config.torque_limit), len(config.memory.command_gain)
    return Memory(*map(np.zeros, (1, 1, 3, 3, joints, joints, POSE_ERRORS, remembered)))


def input_size(config: PolicyConfig) -> int:
    """How many inputs the network has. Those from memory come last, ending in the commands."""
    remembered = 0
    if config.memory is not None:
        remembered = 2 * len(config.torque_limit) + POSE_ERRORS + len(config.memory.command_gain)
    return len(config.center) + ERROR_COUNT + remembered


def network_inputs(
    config: PolicyConfig, memory: Memory | None, observation: Observation
) -> tuple[Float[Any, " inputs"], Memory | None]:
    """The network's inputs, and the next memory. `remember` then adds the new command to it."""
    xp, time, qvel = observation.qpos.__array_namespace__(), observation.time, observation.qvel
    if config.memory is None or memory is None:
        return xp.concatenate(features_of(config, observation)), None
    # A clock that went back begins a new episode, even if the caller did not reset.
    if xp is not np or time < memory.time:  # only NumPy can branch on a value
        going_on = xp.astype(time >= memory.time, qvel.dtype)
        memory = Memory(*(going_on * field for field in memory))

    # The belt keeps its speed, so every past measurement also says where the seat is now.
    count = xp.minimum(memory.count + 1, config.memory.window)
    belt = memory.target_vel + (observation.target_vel - memory.target_vel) / count
    seat = memory.target_pos + (time - memory.time) * belt
    seat = seat + (observation.target_pos - seat) / count
    features = features_of(config, observation._replace(target_pos=seat, target_vel=belt))

    # The torque that the last step's motion shows, less the one commanded: friction, load or touch.
    residual = config.memory.inertia @ (qvel - memory.qvel) - memory.commands[-len(qvel) :]
    residual = residual * xp.minimum(memory.count, 1) / config.torque_limit
    mean_residual = memory.mean_residual + _RESIDUAL_RATE * (residual - memory.mean_residual)
    error = features.fine_errors[:POSE_ERRORS]
    mean_error = memory.mean_error + _ERROR_RATE * (error - memory.mean_error)
    residuals = xp.concatenate([residual / _RESIDUAL_SCALE, mean_residual / _MEAN_RESIDUAL_SCALE])
    commands = memory.commands * config.memory.command_gain
    inputs = xp.concatenate([*features, xp.tanh(residuals), mean_error, commands])
    means = mean_residual, mean_error
    return inputs, Memory(time[None], count, seat, belt, qvel, *means, memory.commands)


def remember(memory: Memory | None, torque: Float[Any, " joints"]) -> Memory | None:
    """The new command comes in, and the oldest drops out."""
    if memory is None:
        return None
    commands = torque.__array_namespace__().concatenate([torque, memory.commands[: -len(torque)]])
    return memory._replace(commands=commands)


def memory_size(config: PolicyConfig) -> int:
    """The length of the flat array that holds the memory in Flax, C and ONNX. It may be zero."""
    return sum(map(len, initial_memory(config) or ()))


def unflatten(config: PolicyConfig, flat: Float[Any, " size"]) -> Memory | None:
    """The memory in a flat array."""
    if (blank := initial_memory(config)) is None:
        return None
    ends = itertools.accumulate(map(len, blank), initial=0)
    return Memory(*(flat[start:stop] for start, stop in itertools.pairwise(ends)))


def flatten(memory: Memory | None, placeholder: Float[Any, " size"]) -> Float[Any, " size"]:
    """The memory as a flat array, or `placeholder` for a controller that has none."""
    return placeholder if memory is None else placeholder.__array_namespace__().concatenate(memory)
