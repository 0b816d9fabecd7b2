"""A controller's weights: the first ones, and their form in the optimiser."""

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


def inputs_read(workcell: Workcell, config: PolicyConfig) -> int:
    """How many of the inputs the network reads. The raw observation comes first."""
    return (
        len(config.center) - len(config.fine_gain)
        if workcell.training.inputs == "raw"
        else input_size(config)
    )


def random_layers(workcell: Workcell, config: PolicyConfig, network: int = 0) -> list[Layer]:
    """The first weights for the cell's seed. The last layer is zero, so the arm starts still."""
    widths = inputs_read(workcell, config), *workcell.training.hidden_units

    def draw(seed: int) -> list[jax.Array]:
        # Updates fold their own number into the seed's key, and never reach this one.
        key = jax.random.fold_in(jax.random.key(seed), 2**31 + network)
        initial, shapes = jax.nn.initializers.lecun_normal(), itertools.pairwise(widths)
        return [initial(jax.random.fold_in(key, 2 * i), shape) for i, shape in enumerate(shapes)]

    # It runs once, and eagerly each of its operations would be compiled and optimised in turn.
    hidden = jax.jit(draw, compiler_options={"xla_backend_optimization_level": 0})(
        workcell.training.seed
    )
    kernels = *hidden, np.zeros((widths[-1], len(config.torque_limit)))
    return [(kernel, np.zeros(kernel.shape[1])) for kernel in kernels]


def to_params(layers: Sequence[Layer], return_layers: Sequence[Layer] = ()) -> PyTree:
    """The layers as the optimiser holds them. Checkpoints name the arrays by these keys."""
    arrays = jax.device_put(
        [[np.asarray(x, jnp.result_type(float)) for x in each] for each in layers]
    )
    *hidden, output = ({"kernel": {"value": a}, "bias": {"value": b}} for a, b in arrays)
    second = {"return": to_params(return_layers)} if return_layers else {}
    return {"hidden": hidden, "output": output} | second


def to_layers(params: PyTree) -> list[Layer]:
    """The first network in what `to_params` gave."""
    layers = *params["hidden"], params["output"]
    return [(layer["kernel"]["value"], layer["bias"]["value"]) for layer in layers]


def to_policy(config: PolicyConfig, params: PyTree) -> Policy:
    """The inverse of `to_params`."""
    return Policy(config, to_layers(params), to_layers(params["return"]) if config.cycle else ())


def deployed_layers(config: PolicyConfig, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """The layers in float64 NumPy, with weights of zero for any inputs that they do not read."""
    if not layers:
        return ()
    (kernel, bias), *rest = ((np.asarray(a, float), np.asarray(b, float)) for a, b in layers)
    return (np.pad(kernel, ((0, input_size(config) - len(kernel)), (0, 0))), bias), *rest
