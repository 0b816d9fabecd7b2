"""What a controller carries from step to step, to cope with delay, noise and contact.

Nothing in it is learned: these are ordinary filters, whose outputs the network reads.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.observation import POSE_ERRORS
from mjx_insert.controller.reference import Reference, advance, initial_reference
from mjx_insert.controller.seat import SeatMemory
from mjx_insert.geometry.kinematics import array_namespace


class TorqueMemory(NamedTuple):
    """What a torque controller knows of its last commands, and of what came of them."""

    qvel: Float[Any, " joints"]
    """As last observed."""
    mean_residual: Float[Any, " joints"]
    """The torque that the commands do not explain, as a share of each limit."""
    mean_error: Float[Any, " POSE_ERRORS"]
    commands: Float[Any, " remembered"]
    """The last torques, newest first. The oldest is the one that has just acted."""


class Memory(NamedTuple):
    """All zeros at the start of an episode. Exports hold its arrays in this order."""

    seat: SeatMemory
    torque: TorqueMemory | None
    reference: Reference | None


def initial_memory(config: PolicyConfig) -> Memory | None:
    """The memory at the start of an episode. None for a controller that needs none."""
    if not (config.memory or config.tracker):
        return None
    joints = len(config.torque_limit)
    seat = SeatMemory(*map(np.zeros, (1, 1, 3, 3) + (1, 1, 1) * bool(config.tracker)))
    torque = config.memory and TorqueMemory(
        *map(np.zeros, (joints, joints, POSE_ERRORS, len(config.memory.command_gain)))
    )
    return Memory(seat, torque, config.servo and initial_reference(joints))


def remember(
    config: PolicyConfig, memory: Memory | None, command: Float[Any, " joints"]
) -> Memory | None:
    """The memory after a command."""
    if memory and memory.reference and config.servo:
        return Memory(memory.seat, None, advance(config.servo, memory.reference, command))
    if memory and memory.torque:
        older = memory.torque.commands[: -len(command)]
        commands = array_namespace(command).concatenate([command, older])
        return Memory(memory.seat, TorqueMemory(*memory.torque[:-1], commands), None)
    return memory


def map_arrays(function: Callable[[Any], Any], part: Any) -> Any:
    """A memory or a config, with a function applied to each array in turn."""
    if isinstance(part, tuple):
        return type(part)(*(map_arrays(function, each) for each in part))
    return None if part is None else function(part)


def memory_size(config: PolicyConfig) -> int:
    """The length of the flat array that holds the memory. It may be zero."""
    return sum(map(len, _arrays(initial_memory(config))))


def unflatten(config: PolicyConfig, flat: Float[Any, " size"]) -> Memory | None:
    """The memory at the start of a flat array."""
    end = 0

    def take(blank: np.ndarray) -> Any:
        nonlocal end
        end += len(blank)
        return flat[end - len(blank) : end]

    return map_arrays(take, initial_memory(config))


def flatten(memory: Memory | None, rest: Float[Any, " size"]) -> Float[Any, " size"]:
    """The memory as a flat array, and then `rest`."""
    return array_namespace(rest).concatenate([*_arrays(memory), rest])


def _arrays(part: Any) -> Iterator[Any]:
    if isinstance(part, tuple):
        for each in part:
            yield from _arrays(each)
    elif part is not None:
        yield part
