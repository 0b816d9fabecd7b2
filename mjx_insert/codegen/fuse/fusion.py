"""`fuse`: one SIMD kernel in place of the thousands of tiny operations of a small function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from mjx_insert.codegen.fuse import routines
from mjx_insert.codegen.fuse.kernels import as_function
from mjx_insert.codegen.graph.scalars import Graph
from mjx_insert.codegen.graph.tracing import unroll
from mjx_insert.errors import EngineError


def fuse[Function: Callable[..., Any]](function: Function) -> Function:
    """The same function, run as generated C with one episode of a `vmap` in each SIMD lane.

    It must be small, and take and return pytrees of float32 arrays. The result composes with `jit`,
    `vmap`, `scan`, and derivatives of any mode and order, on a CPU. Arrays that the function closes
    over are folded into the code, unless they are being traced: then they are inputs too.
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
        make = routines.bind if routines.wanted() else None
        call = as_function(graph, list(unknown.values()), outputs, make)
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
