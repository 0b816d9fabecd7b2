"""The network, and one step of a controller around it. For NumPy and JAX arrays alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.inputs import Sensed, sense
from mjx_insert.controller.memory import Memory, remember
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.reference import next_targets
from mjx_insert.geometry.kinematics import array_namespace

Layer = tuple[Float[Any, "inputs outputs"], Float[Any, " outputs"]]
"""A kernel and a bias."""


class Policy(NamedTuple):
    """All the numbers that turn observations into commands."""

    config: PolicyConfig
    layers: Sequence[Layer]
    return_layers: Sequence[Layer] = ()
    """In a cycle, the network that takes over once the gripper has let go."""


def silu(values: Any) -> Any:
    """The activation, written through tanh so that it cannot overflow."""
    half = 0.5 * values
    return half + half * array_namespace(values).tanh(half)


def activate(values: Any, bias: Any) -> Any:
    """What a hidden layer does after its product."""
    return silu(values + bias)


def forward(
    layers: Sequence[Layer],
    inputs: Float[Any, "*batch inputs"],
    activate: Callable[[Any, Any], Any] = activate,
) -> Any:
    """The outputs of the network. It reads as many of the first inputs as it has rows for."""
    values = inputs[..., : len(layers[0][0])]
    for kernel, bias in layers[:-1]:
        values = activate(values.dot(kernel), bias)
    return values.dot(layers[-1][0]) + layers[-1][1]


def to_torque(config: PolicyConfig, outputs: Float[Any, " joints"]) -> Float[Any, " joints"]:
    """Joint torques in N m, within the limits and without gravity."""
    return config.torque_limit * array_namespace(outputs).tanh(config.output_gain * outputs)


def to_command(config: PolicyConfig, sensed: Sensed, outputs: Float[Any, " joints"]) -> Any:
    """Joint targets in rad, or torques that leave room for holding the arm up."""
    if config.servo and sensed.memory and sensed.memory.reference:
        return next_targets(config.servo, sensed.memory.reference, outputs)
    xp, torque = array_namespace(outputs), to_torque(config, outputs)
    if config.gravity and sensed.holding is not None:
        limit = config.gravity.limit
        return xp.minimum(xp.maximum(torque, -limit - sensed.holding), limit - sensed.holding)
    return torque


def is_returning(config: PolicyConfig, time: Any) -> Any:
    """Whether the second network acts. The slack is for a clock in float32."""
    return time >= config.cycle.release_time - 1e-4 if config.cycle else False


def outputs_at(policy: Policy, inputs: Float[Any, " inputs"], time: Any) -> Float[Any, " joints"]:
    """The outputs of whichever network acts at this time."""
    returning = is_returning(policy.config, time) if policy.return_layers else False
    if isinstance(returning, bool | np.bool):
        return forward(policy.return_layers if returning else policy.layers, inputs)
    both = forward(policy.return_layers, inputs), forward(policy.layers, inputs)
    return array_namespace(inputs).where(returning, *both)


def act(
    policy: Policy,
    memory: Memory | None,
    observation: Observation,
    transform: Callable[[Any], Any] = lambda function: function,
    command_noise: Any = 0.0,
    network: Callable[[Policy, Any, Any], Any] = outputs_at,
) -> tuple[Float[Any, " joints"], Memory | None]:
    """The command for an observation, and the next memory.

    Training passes `fuse` as the `transform` of the code around the network, and adds
    `command_noise` to the command that is remembered. It may run the `network` its own way.
    """
    config = policy.config

    def respond(memory: Memory | None, holding: Any, outputs: Any) -> tuple[Any, Memory | None]:
        command = to_command(config, Sensed(None, memory, holding), outputs)
        return command, memory and remember(config, memory, command + command_noise)

    inputs, memory, holding = transform(functools.partial(sense, config))(memory, observation)
    outputs = network(policy, inputs, observation.time)
    return transform(respond)(memory, holding, outputs)
