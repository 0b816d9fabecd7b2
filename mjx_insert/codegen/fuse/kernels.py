"""A scalar graph as a JAX primitive. Its derivatives, of any order and mode, are kernels too."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from mjx_insert.codegen import build
from mjx_insert.codegen.fuse.source import kernel_source
from mjx_insert.codegen.graph.autodiff import active_nodes, jvp, vjp
from mjx_insert.codegen.graph.scalars import (
    Graph,
    Node,
    ancestors,
    flatten_nodes,
    flatten_scalars,
    unflatten_scalars,
)

ScalarArrays = list[np.ndarray]
"""A list of NumPy object arrays, each element of which is a graph's `Node` or a float."""

Positions = tuple[int, ...]
"""Indices into a kernel's inputs, or into its outputs."""

BatchShape = tuple[int, ...]
"""The leading axes that `vmap` has added to all arrays of a call."""

GraphFunction = Callable[[Sequence[Array], BatchShape], Sequence[Array]]
"""A JAX function that computes a graph's outputs from its inputs."""


class Kernel:
    """A function that runs as generated C, given by input and output arrays of a graph's scalars.

    A derivative recomputes the forward pass: in registers, that is cheaper than storing it. Only
    the results of `while_loop`s are saved for the derivative, as one extra output.
    """

    def __init__(self, graph: Graph, inputs: ScalarArrays, outputs: ScalarArrays) -> None:
        self.graph = graph
        self.inputs = inputs
        self.outputs = outputs
        nodes = ancestors(flatten_scalars(outputs), exclude=set(flatten_nodes(inputs)))
        loop_results = [node for node in nodes if node.operation == "loop_result"]
        self.residuals: ScalarArrays = [np.array(loop_results, object)] if loop_results else []
        """The loop results saved for derivatives. The kernel returns them after its outputs."""
        self.shapes = [array.shape for array in outputs + self.residuals]
        build.start(self.source)  # The kernel compiles while the rest of the program is traced.

    @functools.cached_property
    def source(self) -> str:
        """The C source. Reading it raises `EngineError` if the kernel is too large."""
        return kernel_source(self.inputs, self.outputs + self.residuals)

    @functools.cached_property
    def tangent(self) -> Callable[[Positions], "TangentKernel"]:
        """A function from input positions to the JVP kernel for them, cached for `scan`'s sake.

        `scan` requests the same JVP many times.
        """
        return functools.cache(functools.partial(TangentKernel, self))

    @functools.cached_property
    def transpose(self) -> Callable[[Positions, Positions], GraphFunction]:
        """The cached form of `_transpose`."""
        return functools.cache(self._transpose)

    def jacobian_between(self, linear: Positions) -> tuple[ScalarArrays, ScalarArrays]:
        """Return the inputs and outputs to differentiate, to transpose in the `linear` inputs."""
        return [self.inputs[position] for position in linear], self.outputs + self.residuals

    def _transpose(self, linear: Positions, seeded: Positions) -> GraphFunction:
        """Return the transpose of this kernel, which is linear in some of its inputs.

        It takes the other inputs and then the cotangents of the `seeded` outputs, and returns the
        cotangents of the `linear` inputs.
        """
        others = [array for position, array in enumerate(self.inputs) if position not in linear]
        inputs, outputs = self.jacobian_between(linear)
        seeds = [self.graph.inputs(self.shapes[position]) for position in seeded]
        seeded_outputs = flatten_scalars(outputs[position] for position in seeded)
        cotangents = vjp(self.graph, flatten_nodes(inputs), seeded_outputs, flatten_nodes(seeds))
        results = unflatten_scalars(cotangents, inputs)
        return as_function(self.graph, others + seeds, results, bind_kernel)


class TangentKernel(Kernel):
    """The JVP of a kernel. Its inputs are the primal's inputs and residuals, and then tangents.

    Reverse mode only transposes this kernel and never runs it, so its output nodes are built
    lazily.
    """

    def __init__(self, primal: Kernel, varying: Positions) -> None:
        self.graph = primal.graph
        self._primal_inputs = [primal.inputs[position] for position in varying]
        active = active_nodes(flatten_nodes(self._primal_inputs), flatten_scalars(primal.outputs))
        self.active_outputs = [
            position
            for position, array in enumerate(primal.outputs)
            if not active.isdisjoint(array.flat)
        ]
        """The positions of the primal's outputs that have a tangent."""
        self._primal_outputs = [primal.outputs[position] for position in self.active_outputs]
        self._tangents = [self.graph.inputs(array.shape) for array in self._primal_inputs]
        self.inputs = primal.inputs + primal.residuals + self._tangents
        self.residuals = []
        self.shapes = [array.shape for array in self._primal_outputs]

    @functools.cached_property
    def outputs(self) -> ScalarArrays:  # type: ignore[override]
        """The tangents of the primal's active outputs."""
        tangents = jvp(
            self.graph,
            flatten_nodes(self._primal_inputs),
            flatten_scalars(self._primal_outputs),
            flatten_nodes(self._tangents),
        )
        return unflatten_scalars(tangents, self._primal_outputs)

    def jacobian_between(self, linear: Positions) -> tuple[ScalarArrays, ScalarArrays]:
        """Return the primal's inputs and outputs if `linear` selects the tangents, as is usual."""
        first_tangent = len(self.inputs) - len(self._tangents)
        if linear == tuple(range(first_tangent, len(self.inputs))):
            return self._primal_inputs, self._primal_outputs
        return super().jacobian_between(linear)


def bind_kernel(graph: Graph, inputs: ScalarArrays, outputs: ScalarArrays) -> GraphFunction:
    """Return a JAX function that computes the outputs with a compiled kernel of their own."""
    kernel = Kernel(graph, inputs, outputs)
    return lambda values, batch: KERNEL.bind(*values, kernel=kernel, batch=batch)


def as_function(
    graph: Graph,
    inputs: ScalarArrays,
    outputs: ScalarArrays,
    bind: Callable[[Graph, ScalarArrays, ScalarArrays], GraphFunction],
) -> GraphFunction:
    """Return a graph's outputs as a JAX function of its inputs.

    Only the outputs that hold a node go to `bind`. The rest are returned as constants.
    """
    has_nodes = [any(isinstance(value, Node) for value in array.flat) for array in outputs]
    computed = [array for array, varies in zip(outputs, has_nodes, strict=True) if varies]
    compute = bind(graph, inputs, computed) if computed else None

    def call(values: Sequence[Array], batch: BatchShape) -> list[Array]:
        results = iter(compute(values, batch) if compute else ())
        return [
            next(results) if varies else _broadcast_constant(array, batch)
            for array, varies in zip(outputs, has_nodes, strict=True)
        ]

    return call


def _broadcast_constant(array: np.ndarray, batch: BatchShape) -> Array:
    return jnp.broadcast_to(array.astype(np.float32), batch + array.shape)


def define_batching(primitive: Primitive) -> None:
    """Register the `vmap` rule of a primitive whose arrays all lead with its `batch` axes."""

    def batching_rule(
        values: Sequence[Array], axes: Sequence[int | None], *, batch: BatchShape, **others: object
    ) -> tuple[Sequence[Array], list[int]]:
        pairs = list(zip(values, axes, strict=True))
        size = next(value.shape[axis] for value, axis in pairs if axis is not None)
        batched = [batching.bdim_at_front(value, axis, size) for value, axis in pairs]
        results = primitive.bind(*batched, batch=(size, *batch), **others)
        return results, [0] * len(results)

    batching.primitive_batchers[primitive] = batching_rule


def _abstract_eval(*_: ShapedArray, kernel: Kernel, batch: BatchShape) -> list[ShapedArray]:
    return [ShapedArray(batch + shape, np.float32) for shape in kernel.shapes]


def _call_kernel(*values: Array, kernel: Kernel, batch: BatchShape) -> Sequence[Array]:
    shapes = [jax.ShapeDtypeStruct(batch + shape, jnp.float32) for shape in kernel.shapes]
    return jax.ffi.ffi_call(build.register(kernel.source), shapes)(*values)


def _jvp_rule(
    values: Sequence[Array],
    tangents: Sequence[Array | ad.Zero],
    *,
    kernel: Kernel,
    batch: BatchShape,
) -> tuple[Sequence[Array], list[Array | ad.Zero]]:
    """Return a kernel's results and their tangents, which come from its `TangentKernel`."""
    results = KERNEL.bind(*values, kernel=kernel, batch=batch)
    varying = tuple(i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    derivative = kernel.tangent(varying)
    residuals = jax.lax.stop_gradient(results[len(results) - len(kernel.residuals) :])
    output_tangents: list[Array | ad.Zero] = [
        ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results
    ]
    if derivative.active_outputs:
        operands = [*values, *residuals, *(tangents[position] for position in varying)]
        computed = KERNEL.bind(*operands, kernel=derivative, batch=batch)
        for position, tangent in zip(derivative.active_outputs, computed, strict=True):
            output_tangents[position] = tangent
    return results, output_tangents


def _transpose_rule(
    cotangents: Sequence[Array], *values: Array, kernel: Kernel, batch: BatchShape
) -> list[Array | None]:
    """Return the cotangent of each input that the kernel is linear in, and None for the others."""
    linear = tuple(i for i, value in enumerate(values) if ad.is_undefined_primal(value))
    # An output that nothing uses is left out, or its infinite derivative would make a NaN.
    seeded = tuple(i for i, each in enumerate(cotangents) if not isinstance(each, ad.Zero))
    operands = [value for position, value in enumerate(values) if position not in linear]
    operands += [cotangents[position] for position in seeded]
    results = dict(zip(linear, kernel.transpose(linear, seeded)(operands, batch), strict=True))
    return [results.get(position) for position in range(len(values))]


KERNEL = Primitive("kernel")
KERNEL.multiple_results = True
KERNEL.def_impl(_call_kernel)
KERNEL.def_abstract_eval(_abstract_eval)
mlir.register_lowering(KERNEL, mlir.lower_fun(_call_kernel, multiple_results=True))
ad.primitive_jvps[KERNEL] = _jvp_rule
ad.primitive_transposes[KERNEL] = _transpose_rule
define_batching(KERNEL)
