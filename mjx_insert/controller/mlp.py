"""The controller's network: a multilayer perceptron with SiLU activations."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from jaxtyping import Float

from mjx_insert.controller.config import AnyArray
from mjx_insert.geometry.kinematics import Joints, array_namespace

type Layer = tuple[Float[AnyArray, "inputs outputs"], Float[AnyArray, " outputs"]]
"""The kernel and the bias of a dense layer."""


def silu[A: AnyArray](values: A) -> A:
    """Return the SiLU of each value, computed through tanh so that it cannot overflow."""
    half = 0.5 * values
    return half + half * array_namespace(values).tanh(half)


def activate(products: AnyArray, bias: AnyArray) -> AnyArray:
    """Return a hidden layer's activations, given the products of its inputs and its kernel."""
    return silu(products + bias)


def forward(
    layers: Sequence[Layer],
    inputs: Float[AnyArray, "*batch inputs"],
    activate: Callable[[AnyArray, AnyArray], AnyArray] = activate,
) -> Joints:
    """Return the network's outputs. Inputs beyond the first kernel's rows are ignored."""
    first_kernel, _ = layers[0]
    values = inputs[..., : len(first_kernel)]
    *hidden, (last_kernel, last_bias) = layers
    for kernel, bias in hidden:
        values = activate(values.dot(kernel), bias)
    return values.dot(last_kernel) + last_bias
