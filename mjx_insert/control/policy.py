"""The network, and one step of a controller around it. For NumPy and JAX arrays alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.control.config import PolicyConfig
from mjx_insert.control.memory import Memory, network_inputs, remember
from mjx_insert.control.observation import Observation

Layer = tuple[Float[Any, "inputs outputs"], Float[Any, " outputs"]]
"""A kernel and a bias."""


class Policy(NamedTuple):
    """All the numbers that turn observations into torques."""

    config: PolicyConfig
    layers: Sequence[Layer]


def silu(values: Any) -> Any:
    """The activation, written through tanh so that it cannot overflow."""
    half = 0.5 * values
    return half + half * values.__array_namespace__().tanh(half)


def forward(layers: Sequence[Layer], inputs: Float[Any, "*batch inputs"]) -> Any:
    """The outputs of the network. It reads as many of the first inputs as it has rows for."""
    (kernel, bias), *rest = layers
    values = inputs[..., : len(kernel)].dot(kernel) + bias
    for kernel, bias in rest:
        values = silu(values).dot(kernel) + bias
    return values


def to_torque(config: PolicyConfig, outputs: Float[Any, " joints"]) -> Float[Any, " joints"]:
    """Joint torques in N m, within the limits and without gravity."""
    return config.torque_limit * outputs.__array_namespace__().tanh(config.output_gain * outputs)


def act(
    policy: Policy,
    memory: Memory | None,
    observation: Observation,
    transform: Callable[[Any], Any] = lambda function: function,
    command_noise: Any = 0.0,
) -> tuple[Float[Any, " joints"], Memory | None]:
    """The torque for an observation, and the next memory.

    Training passes `fuse` as the `transform` of the code before the network, and adds
    `command_noise` to the torque that is remembered.
    """
    read = transform(functools.partial(network_inputs, policy.config))
    inputs, memory = read(memory, observation)
    torque = to_torque(policy.config, forward(policy.layers, inputs))
    return torque, memory and remember(memory, torque + command_noise)
