"""A trained controller as a Flax NNX module."""

import os
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.controller.features import Observation
from mjx_insert.controller.loading import load_controller
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import Policy, act, flatten_memory, memory_size, unflatten_memory
from mjx_insert.controller.runtime import require_pick_pos
from mjx_insert.errors import InputError
from mjx_insert.insertion.task.network import deployed_layers


class FlaxController(nnx.Module):
    """A policy whose weights are `nnx.Param`s. It has no guard, and does not check its inputs."""

    def __init__(self, policy: Policy) -> None:
        policy = jax.tree.map(jnp.asarray, policy)
        *hidden, output = policy.layers
        self.config = nnx.data(policy.config)
        self.hidden = nnx.List(map(_to_linear, hidden))
        self.output = _to_linear(output)
        self.returning = nnx.List(map(_to_linear, policy.return_layers))

    @property
    def policy(self) -> Policy:
        """The controller's configuration and weights, as a plain pytree."""
        layers = _to_layers([*self.hidden, self.output])
        return Policy(self.config, layers, _to_layers(self.returning))

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The kernel and the bias of each layer, as `Controller` holds them."""
        return deployed_layers(self.config, self.policy.layers)

    @property
    def return_layers(self) -> tuple[Layer, ...]:
        """The layers of the network that takes the empty tool back, if there is a cycle."""
        return deployed_layers(self.config, self.policy.return_layers)

    def initial_memory(self) -> Float[Array, " memory"]:
        """Return the memory at the start of an episode, which is empty if none is needed."""
        return jnp.zeros(memory_size(self.config))

    def step(
        self,
        memory: Float[Array, " memory"],
        qpos: Float[ArrayLike, " joints"],
        qvel: Float[ArrayLike, " joints"],
        target_pos: Float[ArrayLike, "3"],
        target_vel: Float[ArrayLike, "3"],
        time: Float[ArrayLike, ""],
        target_yaw: Float[ArrayLike, ""] = 0.0,
        pick_pos: Float[ArrayLike, "3"] | None = None,
        *,
        fused: bool = False,
    ) -> tuple[Float[Array, " joints"], Float[Array, " memory"]]:
        """Run one control step, as a pure function.

        Args:
            memory: The memory that the last step returned, or that of `initial_memory`.
            qpos: The joint angles in radians.
            qvel: The joint speeds in rad/s.
            target_pos: The seat's present position in metres, in the robot's base frame.
            target_vel: The seat's velocity in m/s.
            time: The time in seconds since the episode began.
            target_yaw: The socket's yaw from the base's x axis in radians, in a cell that sets one.
            pick_pos: The base of the next bottle in metres, in a cell with a `[pick]`.
            fused: Whether the code around the network runs as generated C.

        Returns:
            The command, as `Controller` gives it, and the next memory.

        Raises:
            InputError: If the controller picks from a tray, and `pick_pos` is missing.
        """
        require_pick_pos(self.config, pick_pos)
        memory = jnp.asarray(memory)
        arguments = (qpos, qvel, target_pos, target_vel, time, target_yaw, pick_pos)
        observation: Observation = Observation._make(
            None if each is None else jnp.asarray(each, float) for each in arguments
        )
        transform = fuse if fused else lambda function: function
        with jax.default_matmul_precision("highest"):
            command, next_memory = act(
                self.policy, unflatten_memory(self.config, memory), observation, transform
            )
        return command, flatten_memory(next_memory, tail=memory[:0])

    def __call__(
        self,
        qpos: Float[ArrayLike, " joints"],
        qvel: Float[ArrayLike, " joints"],
        target_pos: Float[ArrayLike, "3"],
        target_vel: Float[ArrayLike, "3"],
        time: Float[ArrayLike, ""],
    ) -> Float[Array, " joints"]:
        """Return the torques in N m of a controller without memory. The arguments are `step`'s.

        Raises:
            InputError: If the controller has a memory, and so needs `step`.
        """
        if memory_size(self.config):
            raise InputError(
                "This controller has a memory. Begin with memory = network.initial_memory(), and "
                "call command, memory = network.step(memory, qpos, qvel, target_pos, target_vel, "
                "time)."
            )
        torque, _ = self.step(self.initial_memory(), qpos, qvel, target_pos, target_vel, time)
        return torque


def load_flax_controller(run: str | os.PathLike[str]) -> FlaxController:
    """Load a trained controller for use under `jit`, `vmap` and `grad`.

    Args:
        run: A run folder, or the name of a preset.

    Raises:
        RunError: If the run is missing, unfinished, damaged or from a later release.
    """
    return FlaxController(load_controller(run, generated=False).policy)


def _to_linear(layer: Layer) -> nnx.Linear:
    kernel, bias = layer
    linear = nnx.Linear(*kernel.shape, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
    linear.kernel = nnx.Param(jnp.asarray(kernel))
    linear.bias = nnx.Param(jnp.asarray(bias))
    return linear


def _to_layers(linears: Iterable[nnx.Linear]) -> list[Layer]:
    return [(jnp.asarray(linear.kernel), jnp.asarray(linear.bias)) for linear in linears]
