"""`fuse`: one SIMD kernel in place of the thousands of tiny operations of a small function."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from mjx_insert.codegen.fuse import routines
from mjx_insert.codegen.fuse.kernels import as_function, bind_kernel
from mjx_insert.codegen.graph.jax_tracer import unroll
from mjx_insert.codegen.graph.scalars import Graph
from mjx_insert.errors import EngineError


def fuse[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Return `function` compiled to C, with each element of a `vmap` batch in its own SIMD lane.

    The result composes with `jit`, `vmap`, `scan`, and derivatives of any mode and order, on a CPU.
    Arrays that the function closes over are folded into the code, unless they are being traced:
    then they are inputs too.

    Args:
        function: A small JAX function that takes and returns pytrees of float32 arrays.

    Returns:
        A function of the same arguments. It raises `EngineError` if `function` is too
        large or has an operation that cannot be turned into C, or if there is no C compiler.
    """

    @functools.wraps(function)
    def fused(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        trace = jax.make_jaxpr(function, return_shape=True)
        traced, result_shapes = trace(*arguments, **keywords)
        leaves = jax.tree.leaves((arguments, keywords))
        values = [*traced.consts, *map(jnp.asarray, leaves)]
        graph = Graph(stable_structure=routines.is_collecting())
        inputs = {
            position: graph.inputs(value.shape)
            for position, value in enumerate(values)
            if position >= len(traced.consts) or isinstance(value, jax.core.Tracer)
        }
        operands = [inputs.get(position, value) for position, value in enumerate(values)]
        outputs = unroll(graph, traced.jaxpr, operands)
        shapes, structure = jax.tree.flatten(result_shapes)
        if any(shape.dtype != jnp.float32 for shape in shapes):
            raise EngineError("A fused function must return float32 arrays only.")
        bind = routines.bind_routine if routines.is_collecting() else bind_kernel
        call = as_function(graph, list(inputs.values()), outputs, bind)
        results = call([values[position].astype(jnp.float32) for position in inputs], ())
        return jax.tree.unflatten(structure, results)

    return fused


def elementwise[Result](function: Callable[..., Result], axes: int) -> Callable[..., Result]:
    """Fuse a function only inside the kernel of a whole episode, and elsewhere leave it to XLA.

    In that kernel it becomes a routine, which keeps its intermediate values in registers.

    Args:
        function: A function that broadcasts over leading axes, and that XLA runs well as it is.
        axes: Number of leading axes of its arguments. The routine is called for each element.
    """
    if not routines.is_collecting():
        return function
    function = fuse(function)
    for _ in range(axes):
        function = jax.vmap(function)
    return function
