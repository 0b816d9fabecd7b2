"""`fuse`: one SIMD kernel in place of the thousands of tiny operations of a small function."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from mjx_insert.codegen import build, routines
from mjx_insert.codegen.scalars import Graph, flat
from mjx_insert.codegen.source import LANES_CALLS, Statements, header, lanes_literal
from mjx_insert.codegen.unroll import unroll
from mjx_insert.errors import EngineError

MAX_OPERATIONS = 100_000  # a C compiler takes minutes beyond this
MAX_NUMBERS = 4096  # in and out of a kernel, which keeps them on the stack

Call = Callable[..., list[Array]]


def fuse[Function: Callable[..., Any]](function: Function) -> Function:
    """The same function, run as generated C with one episode of a `vmap` in each SIMD lane.

    It must take and return pytrees of float32 arrays, and be small and free of loops. The result
    composes with `jit`, `vmap`, `scan` and one level of `grad`, on a CPU. Arrays that the function
    closes over are folded into the code, unless they are being traced: then they are inputs too.
    """

    @functools.wraps(function)
    def fused(*arguments: Any) -> Any:
        traced, results = jax.make_jaxpr(function, return_shape=True)(*arguments)
        values = [*traced.consts, *map(jnp.asarray, jax.tree.leaves(arguments))]
        graph, unknown = Graph(steady=routines.wanted()), {}
        for position, value in enumerate(values):
            if isinstance(value, jax.core.Tracer) or position >= len(traced.consts):
                unknown[position] = graph.symbols(value.shape)
        operands = [unknown.get(position, value) for position, value in enumerate(values)]
        outputs = unroll(graph, traced.jaxpr, operands)
        shapes, structure = jax.tree.flatten(results)
        if any(shape.dtype != jnp.float32 for shape in shapes):
            raise EngineError("A fused function must return float32 arrays only.")
        # Under `vmap`, a `custom_vjp` cannot have a result that all episodes share.
        make = functools.partial(routines.bind if routines.wanted() else _differentiable, graph)
        call = _beside_constants(make, list(unknown.values()), outputs)
        leaves = call(*(values[index].astype(jnp.float32) for index in unknown))
        return jax.tree.unflatten(structure, leaves)

    return fused  # type: ignore[return-value]


def elementwise(function: Callable[..., Any], axes: int) -> Callable[..., Any]:
    """For a function that takes any leading `axes`, and that XLA runs well as it is.

    In the kernel of a whole episode it becomes a routine, which keeps its values in registers.
    """
    if routines.wanted():
        function = functools.reduce(lambda inner, _: jax.vmap(inner), range(axes), fuse(function))
    return function


def _differentiable(graph: Graph, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Call:
    forward = _kernel(inputs, outputs)

    def remember(*primals: Any) -> tuple[list[Array], list[Array]]:
        values = [primal.value for primal in primals]
        return forward(*values), values

    # The adjoint recomputes the forward pass: in registers, that is cheaper than storing it.
    def backward(values: Sequence[Array], cotangents: Sequence[Any]) -> tuple[Array, ...]:
        # An output that nothing uses is left out, or its infinite derivative would make a NaN.
        used = [i for i, each in enumerate(cotangents) if not isinstance(each, SymbolicZero)]
        seeds = [graph.symbols(outputs[i].shape) for i in used]
        totals = iter(graph.pull_back(flat(inputs), flat([outputs[i] for i in used]), flat(seeds)))
        gradients = [np.fromiter(totals, object, each.size).reshape(each.shape) for each in inputs]
        adjoint = _beside_constants(_kernel, inputs + seeds, gradients)
        return tuple(adjoint(*values, *(cotangents[i] for i in used)))

    call = jax.custom_vjp(forward)
    call.defvjp(remember, backward, symbolic_zeros=True)
    return call


def _beside_constants(
    make: Callable[..., Call], inputs: list[np.ndarray], outputs: list[np.ndarray]
) -> Call:
    """Calls what `make` gives for the outputs that vary. XLA can drop the rest, if unused."""
    varying = [not all(isinstance(value, float) for value in each.flat) for each in outputs]
    results = [each for each, varies in zip(outputs, varying, strict=True) if varies]
    compute = make(inputs, results) if results else lambda *_: []

    def call(*values: Array) -> list[Array]:
        computed = iter(compute(*values))
        return [
            next(computed) if varies else jnp.asarray(each.astype(np.float32))
            for each, varies in zip(outputs, varying, strict=True)
        ]

    return call


def _kernel(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Call:
    name = build.register(_source(inputs, outputs))
    shapes = [jax.ShapeDtypeStruct(each.shape, jnp.float32) for each in outputs]
    call = jax.ffi.ffi_call(name, shapes, vmap_method="broadcast_all")
    return lambda *values: list(call(*values))


def _source(inputs: list[np.ndarray], outputs: list[np.ndarray]) -> str:
    reads = {node: f"in[{slot}]" for slot, node in enumerate(flat(inputs))}
    writes = {f"out[{slot}]": value for slot, value in enumerate(flat(outputs))}
    if (count := len(reads) + len(writes)) > MAX_NUMBERS:
        raise EngineError(
            f"The function or its gradient takes and returns {count:,} numbers, and the limit is "
            f"{MAX_NUMBERS:,}. Fuse the work on one row, and vmap it."
        )
    lines = Statements(reads, "lanes", lanes_literal, LANES_CALLS).assign(writes)
    if len(lines) > MAX_OPERATIONS:
        raise EngineError(
            f"The function has {len(lines):,} operations, and the limit is {MAX_OPERATIONS:,}."
        )
    return "\n".join(
        [
            header("lanes.h"),
            f"enum {{ INPUTS = {len(reads)}, OUTPUTS = {len(writes)} }};",
            f"enum {{ OPERATIONS = {len(lines)} }};",
            f"static const int ARGUMENT_SIZES[] = {_sizes(inputs)};",
            f"static const int RESULT_SIZES[] = {_sizes(outputs)};",
            "static void kernel(const lanes *restrict in, lanes *restrict out) {",
            *lines,
            "}",
            header("ffi.h"),
            header("threads.h"),
            header("handler.h"),
        ]
    )


def _sizes(arrays: list[np.ndarray]) -> str:
    return "{" + ", ".join(str(array.size) for array in arrays) + "}"
