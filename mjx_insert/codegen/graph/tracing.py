"""Runs a traced JAX function on arrays of scalars, which turns it into a `Graph`.

This file has the operations that hold functions of their own. `operations` has the plain ones.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mjx_insert.codegen.graph.decompositions import decomposition
from mjx_insert.codegen.graph.interpreter import interpret, scan
from mjx_insert.codegen.graph.operations import run
from mjx_insert.codegen.graph.scalars import Graph, Node, Scalar, flat, shaped
from mjx_insert.errors import EngineError

MAX_NODES = 2_000_000


def unroll(graph: Graph, jaxpr: Any, inputs: Sequence[Any]) -> list[np.ndarray]:
    """The results of a jaxpr, given its constants and then its arguments.

    Each value is an array of numbers, or of the graph's scalars.
    """
    apply = functools.partial(_apply, graph)
    return interpret(jaxpr, inputs, apply, lambda value, _: graph.array(value), inline=False)


def _call(graph: Graph, closed: Any, operands: Sequence[Any]) -> list[np.ndarray]:
    if len(graph) > MAX_NODES:
        raise EngineError(f"The function unrolls to over {MAX_NODES:,} operations. Fuse one step.")
    return unroll(graph, closed.jaxpr, [*closed.consts, *operands])


def _apply(graph: Graph, equation: Any, operands: list[np.ndarray]) -> Any:
    name, parameters, call = (
        equation.primitive.name,
        equation.params,
        functools.partial(_call, graph),
    )
    match name:
        case "jit" | "closed_call":
            return call(parameters["jaxpr" if name == "jit" else "call_jaxpr"], operands)
        case "remat2":
            return unroll(graph, parameters["jaxpr"], operands)
        case "scan":
            return scan(equation, operands, call)
        case "while":
            return _while(graph, operands, **parameters)
        case "cond":
            return _cond(graph, parameters["branches"], *operands)
        case "custom_jvp_call":
            return _with_its_rule(
                graph, equation, operands, call(parameters["call_jaxpr"], operands)
            )
        case "call_hi_primitive":  # as some of jax.numpy is, with a rule of its own
            expand = functools.partial(_expanded, parameters["_prim"])
            values = call(_trace(expand, [atom.aval for atom in equation.invars]), operands)
            return _with_its_rule(graph, equation, operands, values)
        case "custom_linear_solve":
            sizes = parameters["const_lengths"]
            first = sizes.matvec + sizes.vecmat
            given = operands[first : first + sizes.solve] + operands[sum(sizes) :]
            return _with_its_rule(
                graph, equation, operands, call(parameters["jaxprs"].solve, given)
            )
    if plainer := _plainer(equation, tuple(graph.numbers(x) is not None for x in operands)):
        results = call(plainer, operands)
        return results if equation.primitive.multiple_results else results[0]
    return run(graph, equation, operands)


@functools.lru_cache(maxsize=256)
def _plainer(equation: Any, known: tuple[bool, ...]) -> Any:
    function = decomposition(equation, known)
    return function and _trace(function, [atom.aval for atom in equation.invars])


def _trace(function: Callable[..., Any], avals: Sequence[Any]) -> Any:
    return jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in avals))


def _expanded(primitive: Any, *leaves: Any) -> list[Any]:
    return jax.tree.leaves(primitive.expand(*primitive.in_tree.unflatten(leaves)))


def _while(graph: Graph, operands: list[np.ndarray], **parameters: Any) -> list[np.ndarray]:
    middle = parameters["cond_nconsts"]
    starts = operands[(end := middle + parameters["body_nconsts"]) :]
    carried = [graph.symbols(each.shape) for each in starts]
    (going,) = _call(graph, parameters["cond_jaxpr"], operands[:middle] + carried)
    if going.ndim:
        raise EngineError("A while_loop under vmap cannot be turned into C. Fuse first, then vmap.")
    after = _call(graph, parameters["body_jaxpr"], operands[middle:end] + carried)
    return shaped(graph.loop(flat(carried), flat(starts), going.item(), flat(after)), starts)


def _cond(graph: Graph, branches: Any, index: np.ndarray, *operands: np.ndarray) -> list[Any]:
    """Every branch is computed. One that is not taken passes on no derivative, not even a NaN."""
    if not isinstance(index.item(), Node):
        return _call(graph, branches[int(index.item())], operands)
    results: list[Any] = []
    for number, branch in enumerate(branches):
        choose = functools.partial(graph.map, "select", graph.map("eq", index, float(number)))
        own = _call(graph, branch, [choose(graph.map("stop_gradient", x), x) for x in operands])
        results = [*map(choose, results, own)] if number else own
    return results


def _with_its_rule(
    graph: Graph, equation: Any, operands: list[np.ndarray], values: list[np.ndarray]
) -> list[np.ndarray]:
    """The values, with the derivatives that JAX gives the equation."""
    avals, primitive = [atom.aval for atom in equation.invars], equation.primitive
    places = [i for i, x in enumerate(operands) if graph.numbers(x) is None]
    places = [i for i in places if avals[i].dtype.kind == "f"]
    sources = flat(operands[place] for place in places)

    def moved(*given: Any) -> list[Any]:
        def results(*varied: Any) -> list[Any]:
            every = dict(enumerate(given[: len(avals)])) | dict(zip(places, varied, strict=True))
            found = primitive.bind(*every.values(), **primitive.get_bind_params(equation.params))
            return [each.astype(float) for each in found]

        return jax.jvp(results, [given[place] for place in places], [*given[len(avals) :]])[1]

    # Only when they are asked for, since a rule usually calls its own function.
    rule = functools.cache(lambda: _trace(moved, avals + [avals[place] for place in places]))

    @functools.cache
    def column(source: int) -> list[np.ndarray]:
        unit, ends = (
            np.arange(len(sources)) == source,
            np.cumsum([operands[i].size for i in places]),
        )
        parts = zip(np.split(unit, ends[:-1]), places, strict=True)
        return _call(graph, rule(), operands + [x.reshape(operands[i].shape) for x, i in parts])

    def slope(result: int, index: tuple[int, ...], source: int) -> Scalar:
        return column(source)[result][index]

    nodes = (
        graph.custom(value.item(index), sources, functools.partial(slope, result, index))
        for result, value in enumerate(values)
        for index in np.ndindex(value.shape)
    )
    return shaped(nodes, values) if sources else values
