"""A controller's weights: their initialisation, and their form in the optimiser."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.config import PolicyConfig
from mjx_insert.controller.mlp import Layer
from mjx_insert.controller.policy import Policy, input_size

# Folded into the seed's key for the initial weights. Each update folds in its own number, which
# never gets this large.
_INITIALISATION = 2**31


def inputs_read(workcell: Workcell, config: PolicyConfig) -> int:
    """Return how many of the policy's inputs the network reads, counted from the first.

    With `training.inputs = "raw"`, it reads only the raw observation, which comes first.
    """
    if workcell.training.inputs == "raw":
        return len(config.center) - len(config.fine_gain)
    return input_size(config)


def random_layers(workcell: Workcell, config: PolicyConfig, network: int = 0) -> list[Layer]:
    """Return the initial weights for the cell's seed. A zero last layer keeps the arm still.

    `network` is 0 for the insertion's network, and 1 for that of a cycle's return.
    """
    widths = inputs_read(workcell, config), *workcell.training.hidden_units

    def draw_kernels(seed: int) -> list[jax.Array]:
        key = jax.random.fold_in(jax.random.key(seed), _INITIALISATION + network)
        initialise = jax.nn.initializers.lecun_normal()
        shapes = enumerate(itertools.pairwise(widths))
        return [initialise(jax.random.fold_in(key, 2 * index), shape) for index, shape in shapes]

    # This runs once, and eagerly each of its operations would be compiled and optimised in turn.
    compiled = jax.jit(draw_kernels, compiler_options={"xla_backend_optimization_level": 0})
    kernels = [*compiled(workcell.training.seed), np.zeros((widths[-1], config.joints))]
    return [(kernel, np.zeros(kernel.shape[1])) for kernel in kernels]


def to_params(layers: Sequence[Layer], return_layers: Sequence[Layer] = ()) -> PyTree:
    """Return the layers as the optimiser holds them. Checkpoints name the arrays by these keys."""
    dtype = jnp.result_type(float)
    arrays = jax.device_put([[np.asarray(array, dtype) for array in layer] for layer in layers])
    *hidden, output = (
        {"kernel": {"value": kernel}, "bias": {"value": bias}} for kernel, bias in arrays
    )
    params = {"hidden": hidden, "output": output}
    if return_layers:
        params["return"] = to_params(return_layers)
    return params


def to_layers(params: PyTree) -> list[Layer]:
    """Return the insertion network's layers from a result of `to_params`."""
    layers = [*params["hidden"], params["output"]]
    return [(layer["kernel"]["value"], layer["bias"]["value"]) for layer in layers]


def to_policy(config: PolicyConfig, params: PyTree) -> Policy:
    """Return the policy with this configuration, and the weights in a result of `to_params`."""
    return Policy(config, to_layers(params), to_layers(params["return"]) if config.cycle else ())


def deployed_layers(config: PolicyConfig, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Return the layers in float64 NumPy, padded with zero weights for any unread inputs."""
    if not layers:
        return ()
    first, *rest = ((np.asarray(kernel, float), np.asarray(bias, float)) for kernel, bias in layers)
    kernel, bias = first
    unread = input_size(config) - len(kernel)
    return (np.pad(kernel, ((0, unread), (0, 0))), bias), *rest
