"""One step of the control law, as pure functions of NumPy or JAX arrays, and its memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PolicyConfig
from mjx_insert.controller.estimator import (
    SeatEstimate,
    belt_features,
    filtered_observation,
    initial_estimate,
    update_estimate,
)
from mjx_insert.controller.features import Observation, state_features
from mjx_insert.controller.interfaces import (
    JointReference,
    TorqueState,
    accelerated_targets,
    control_interface,
)
from mjx_insert.controller.mlp import Layer, forward
from mjx_insert.controller.transfer import (
    CLOCK_SLACK,
    TransferState,
    initial_transfer_state,
    is_second_transfer,
    observe_transfer,
    transfer_acceleration,
)
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    gravity_torque,
)

if TYPE_CHECKING:
    from jaxtyping import PyTree  # which imports JAX


class Policy(NamedTuple):
    """The configuration and the network weights that turn observations into commands."""

    config: PolicyConfig
    layers: Sequence[Layer]
    """The network that inserts the bottle."""
    return_layers: Sequence[Layer] = ()
    """The network that takes the empty tool home or to the next slot, if there is a cycle."""


class Memory(NamedTuple):
    """The state that a controller carries between steps. Exports store its arrays in this order."""

    seat: SeatEstimate
    interface: TorqueState | JointReference | None
    """The state of the controller's `ControlInterface`."""
    transfer: TransferState | None = None
    """The state of the transfer that is under way, or None if the cell has no tray."""


class SenseResult(NamedTuple):
    """The result of `sense`: everything that a step computes before its network runs."""

    inputs: Float[AnyArray, " inputs"]
    """The network's inputs."""
    memory: Memory | None
    """The memory after the observation. `record_command` then adds the new command to it."""
    gravity_torque: Joints | None
    """The gravity torque in N m, or None if the torque limits need not allow for it."""


def initial_memory(config: PolicyConfig) -> Memory | None:
    """Return the memory at an episode's start, all zeros, or None if the controller needs none."""
    seat = initial_estimate(config)
    if seat is None:
        return None
    return Memory(seat, control_interface(config).initial_state(), initial_transfer_state(config))


def sense(config: PolicyConfig, memory: Memory | None, observation: Observation) -> SenseResult:
    """Filter an observation, and compute the network's inputs.

    The raw observation comes first in the inputs, and a torque controller's past commands last.
    """
    xp = array_namespace(observation.qpos)
    frames = forward_kinematics(config.chain, observation.qpos)
    gravity = gravity_torque(config.gravity.weights, frames) if config.gravity else None
    if memory is None:
        features = state_features(config, frames, observation)
        return SenseResult(xp.concatenate(features), None, gravity)

    # If the time went backwards, clear the memory for a new episode, even if the caller did not
    # reset. Traced code cannot branch, so it always multiplies by a mask. NumPy skips that unless
    # it is needed.
    if xp is not np or observation.time < memory.seat.time[0]:
        same_episode = xp.astype(observation.time >= memory.seat.time, frames.dtype)
        memory = map_arrays(lambda array: same_episode * array, memory)
    started = xp.minimum(memory.seat.samples, 1)
    seat = update_estimate(config, memory.seat, observation)
    if memory.transfer and isinstance(memory.interface, JointReference):
        inputs, reference, transfer = observe_transfer(
            config, memory.transfer, memory.interface, seat, observation, frames, started
        )
        return SenseResult(inputs, Memory(seat, reference, transfer), None)
    filtered = filtered_observation(seat, observation)
    belt_inputs = belt_features(seat)
    features = state_features(config, frames, filtered)
    interface = control_interface(config)
    interface_inputs, state = interface.observe(memory.interface, filtered, features, started)
    inputs = xp.concatenate([*features, *belt_inputs, *interface_inputs])
    return SenseResult(inputs, Memory(seat, state), gravity)


def to_command(
    config: PolicyConfig, memory: Memory | None, gravity: Joints | None, outputs: Joints
) -> Joints:
    """Return the network's outputs as joint targets in rad, or as torques in N m.

    `memory` and the `gravity` torque are those that `sense` returned.
    """
    state = memory.interface if memory else None
    if memory and memory.transfer and config.servo and isinstance(state, JointReference):
        acceleration = transfer_acceleration(config, memory.transfer, outputs)
        return accelerated_targets(config.servo, state, acceleration)
    return control_interface(config).command(state, outputs, gravity)


def record_command(config: PolicyConfig, memory: Memory | None, command: Joints) -> Memory | None:
    """Return the memory after a command was sent."""
    if memory is None:
        return None
    return memory._replace(interface=control_interface(config).advance(memory.interface, command))


def is_returning(config: PolicyConfig, time: AnyArray | float) -> AnyArray | bool:
    """Return whether the return network, and not the insertion network, acts at `time` seconds."""
    if config.pick:
        return is_second_transfer(config.pick, time)
    return time >= config.cycle.release_time - CLOCK_SLACK if config.cycle else False


def outputs_at(policy: Policy, inputs: Float[AnyArray, " inputs"], time: AnyArray) -> Joints:
    """Return the outputs of the insertion or the return network, whichever acts at `time` s."""
    returning = is_returning(policy.config, time) if policy.return_layers else False
    if isinstance(returning, bool | np.bool):
        return forward(policy.return_layers if returning else policy.layers, inputs)
    return array_namespace(inputs).where(
        returning, forward(policy.return_layers, inputs), forward(policy.layers, inputs)
    )


def act(
    policy: Policy,
    memory: Memory | None,
    observation: Observation,
    transform: Callable[[Callable[..., PyTree]], Callable[..., PyTree]] = lambda function: function,
    command_noise: Joints | float = 0.0,
    network: Callable[..., Joints] = outputs_at,
) -> tuple[Joints, Memory | None]:
    """Return the command for an observation, and the next memory.

    Args:
        policy: The controller's configuration and weights.
        memory: The memory after the last step, or that of `initial_memory`.
        observation: The arm's state and the seat's.
        transform: A transformation of the code before and after the network, such as `fuse`.
        command_noise: Noise that training adds to the remembered command, but not to the sent one.
        network: A function in place of `outputs_at`, with the same arguments.
    """
    config = policy.config

    def actuate(
        memory: Memory | None, gravity: Joints | None, outputs: Joints
    ) -> tuple[Joints, Memory | None]:
        command = to_command(config, memory, gravity, outputs)
        if memory is None:
            return command, None
        return command, record_command(config, memory, command + command_noise)

    sensed = transform(functools.partial(sense, config))(memory, observation)
    outputs = network(policy, sensed.inputs, observation.time)
    return transform(actuate)(sensed.memory, sensed.gravity_torque, outputs)


def zero_observation(config: PolicyConfig) -> Observation:
    """Return an observation of the right shapes that is all zeros."""
    joints = np.zeros(config.joints)
    vector = np.zeros(3)
    pick_pos = vector if config.pick else None
    return Observation(joints, joints, vector, vector, np.zeros(()), np.zeros(()), pick_pos)


def input_size(config: PolicyConfig) -> int:
    """Return the number of the network's inputs."""
    on_host = map_arrays(np.asarray, config)
    return len(sense(on_host, initial_memory(config), zero_observation(config)).inputs)


def memory_size(config: PolicyConfig) -> int:
    """Return the length of the flat array that holds the memory. It may be zero."""
    return sum(len(array) for array in _arrays(initial_memory(config)))


def flatten_memory[A: AnyArray](memory: Memory | None, tail: Float[A, " tail"]) -> Float[A, " n"]:
    """Return the memory as one flat array, with `tail` appended."""
    return array_namespace(tail).concatenate([*_arrays(memory), tail])


def unflatten_memory(config: PolicyConfig, flat: Float[AnyArray, " n"]) -> Memory | None:
    """Return the memory that is at the start of a flat array."""
    end = 0

    def take(blank: np.ndarray) -> AnyArray:
        nonlocal end
        end += len(blank)
        return flat[end - len(blank) : end]

    return map_arrays(take, initial_memory(config))


def map_arrays(function: Callable[[np.ndarray], AnyArray], tree: PyTree) -> PyTree:
    """Apply a function to each array of nested named tuples, like `jax.tree.map` without JAX."""
    if isinstance(tree, tuple):
        return type(tree)(*(map_arrays(function, field) for field in tree))
    return None if tree is None else function(tree)


def _arrays(tree: PyTree) -> Iterator[AnyArray]:
    """Yield the arrays of nested tuples in order, like `jax.tree.leaves` without JAX."""
    if isinstance(tree, tuple):
        for field in tree:
            yield from _arrays(field)
    elif tree is not None:
        yield tree
