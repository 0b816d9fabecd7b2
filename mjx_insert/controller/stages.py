"""A controller's call with its guard, in the two stages around the network, on a flat memory.

Generated code is traced from these. They take NumPy arrays, JAX arrays or `Symbols`.
"""

from collections.abc import Callable
from typing import Any

from jaxtyping import Float

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.guard import Envelope, calls_made, check, latch
from mjx_insert.controller.inputs import Sensed, sense
from mjx_insert.controller.memory import flatten, remember, unflatten
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import to_command
from mjx_insert.geometry.kinematics import Joints

FlatMemory = Float[Any, " memory"]
"""The controller's memory, and then the guard's one number."""


def before_network(
    config: PolicyConfig, envelope: Envelope, memory: FlatMemory, observation: Observation
) -> tuple[Float[Any, " inputs"], Joints, Float[Any, ""], FlatMemory]:
    """The network's inputs, any torque that holds the arm up, the guard's code, and the memory."""
    inputs, sensed, holding = sense(config, unflatten(config, memory), observation)
    latched = latch(config, envelope, observation, memory[-1:], calls_made(config, sensed))
    code = check(config, envelope, observation, latched, sensed)
    return (
        inputs,
        0 * observation.qpos if holding is None else holding,
        code,
        flatten(sensed, latched),
    )


def after_network(
    config: PolicyConfig,
    memory: FlatMemory,
    holding: Joints,
    outputs: Joints,
    bound: Callable[[Joints], Joints] = lambda command: command,
) -> tuple[Joints, FlatMemory]:
    """The command and the next memory, from the results of `before_network` and the network."""
    sensed = Sensed(None, unflatten(config, memory), holding)
    command = bound(to_command(config, sensed, outputs))
    return command, flatten(remember(config, sensed.memory, command), memory[-1:])
