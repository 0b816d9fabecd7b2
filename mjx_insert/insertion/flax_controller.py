"""A trained controller as a Flax NNX module."""

import os

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mjx_insert.codegen.fuse.fusion import fuse
from mjx_insert.controller.loading import load_controller
from mjx_insert.controller.memory import flatten, memory_size, unflatten
from mjx_insert.controller.observation import Observation
from mjx_insert.controller.policy import Layer, Policy, act
from mjx_insert.errors import InputError
from mjx_insert.insertion.task.network import deployed_layers


class FlaxController(nnx.Module):
    """A policy whose weights are `nnx.Param`s."""

    def __init__(self, policy: Policy) -> None:
        config, (*hidden, output), return_layers = jax.tree.map(jnp.asarray, policy)
        self.config = nnx.data(config)
        self.hidden, self.output = nnx.List(map(_linear, hidden)), _linear(output)
        self.returning = nnx.List(map(_linear, return_layers))

    @property
    def policy(self) -> Policy:
        """Its numbers as a plain pytree."""
        networks = (*self.hidden, self.output), self.returning
        layers = ([(jnp.asarray(x.kernel), jnp.asarray(x.bias)) for x in each] for each in networks)
        return Policy(self.config, *layers)

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The kernel and bias of each layer, as `Controller` holds them."""
        return deployed_layers(self.config, self.policy.layers)

    @property
    def return_layers(self) -> tuple[Layer, ...]:
        """In a cycle, those of the network that brings the arm home."""
        return deployed_layers(self.config, self.policy.return_layers)

    def initial_memory(self) -> Float[Array, " memory"]:
        """The memory at the start of an episode. It is empty for a controller that needs none."""
        return jnp.zeros(memory_size(self.config))

    def step(
        self,
        memory: Float[Array, " memory"],
        *state: ArrayLike,
        target_yaw: ArrayLike = 0.0,
        fused: bool = False,
    ) -> tuple[Float[Array, " joints"], Float[Array, " memory"]]:
        """The command and the next memory, for `qpos, qvel, target_pos, target_vel, time`.

        `fused` runs the kinematics as generated code.
        """
        memory = jnp.asarray(memory)
        observation = Observation(*(jnp.asarray(each, float) for each in (*state, target_yaw)[:6]))
        before, transform = unflatten(self.config, memory), fuse if fused else lambda same: same
        with jax.default_matmul_precision("highest"):
            command, after = act(self.policy, before, observation, transform)
        return command, flatten(after, memory[:0])

    def __call__(
        self,
        qpos: Float[ArrayLike, " joints"],
        qvel: Float[ArrayLike, " joints"],
        target_pos: Float[ArrayLike, "3"],
        target_vel: Float[ArrayLike, "3"],
        time: Float[ArrayLike, ""],
    ) -> Float[Array, " joints"]:
        """The torque of a controller that has no memory, as `Controller` gives it."""
        if memory_size(self.config):
            raise InputError(
                "This controller has a memory. Begin with memory = network.initial_memory(), and "
                "call command, memory = network.step(memory, qpos, qvel, target_pos, target_vel, "
                "time)."
            )
        return self.step(self.initial_memory(), qpos, qvel, target_pos, target_vel, time)[0]


def load_flax_controller(run: str | os.PathLike[str]) -> FlaxController:
    """The controller of a run folder or a preset, to use under `jit`, `vmap` and `grad`."""
    return FlaxController(load_controller(run).policy)


def _linear(layer: Layer) -> nnx.Linear:
    kernel, bias = layer
    linear = nnx.Linear(*kernel.shape, kernel_init=nnx.initializers.zeros, rngs=nnx.Rngs(0))
    linear.kernel, linear.bias = nnx.Param(kernel), nnx.Param(bias)
    return linear
