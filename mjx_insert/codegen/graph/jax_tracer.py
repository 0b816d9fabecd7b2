"""The tracer for JAX code: it evaluates a jaxpr on arrays of scalars, which builds a `Graph`.

This module handles the primitives that contain functions: calls, control flow and custom
derivatives. `primitives` handles the elementary primitives, and `decompositions` reduces all others
to elementary ones.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from mjx_insert.codegen.graph.decompositions import decomposition
from mjx_insert.codegen.graph.interpreter import (
    CALL_PARAMETERS,
    aval_of,
    bind,
    interpret,
    unroll_scan,
)
from mjx_insert.codegen.graph.primitives import evaluate_primitive
from mjx_insert.codegen.graph.scalars import (
    Graph,
    Node,
    Scalar,
    WhileLoop,
    flatten_nodes,
    flatten_scalars,
    unflatten_scalars,
)
from mjx_insert.errors import EngineError

MAX_NODES = 2_000_000


def unroll(graph: Graph, jaxpr: Jaxpr, inputs: Sequence[ArrayLike]) -> list[np.ndarray]:
    """Add a jaxpr's operations to a graph, and return its results as arrays of scalars.

    Args:
        graph: The graph to extend.
        jaxpr: The traced function.
        inputs: Its constants, and then its arguments, as arrays of numbers or of scalars.

    Raises:
        EngineError: If an operation cannot be turned into C, or the graph grows too large.
    """
    apply = functools.partial(_evaluate, graph)
    return interpret(jaxpr, inputs, apply, lambda value, _aval: graph.asarray(value), inline=False)


def _call(graph: Graph, callee: ClosedJaxpr, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Unroll one call of a closed jaxpr."""
    if len(graph) > MAX_NODES:
        raise EngineError(f"The function unrolls to over {MAX_NODES:,} operations. Fuse one step.")
    return unroll(graph, callee.jaxpr, [*callee.consts, *operands])


def _evaluate(
    graph: Graph, equation: JaxprEqn, operands: list[np.ndarray]
) -> np.ndarray | Sequence[np.ndarray]:
    """Return the result of one equation, or its results if the primitive has several."""
    name = equation.primitive.name
    parameters = equation.params
    match name:
        case "jit" | "closed_call":
            return _call(graph, parameters[CALL_PARAMETERS[name]], operands)
        case "remat2":
            return unroll(graph, parameters["jaxpr"], operands)
        case "scan":
            return unroll_scan(equation, operands, functools.partial(_call, graph))
        case "while":
            return _while_loop(graph, equation, operands)
        case "cond":
            return _cond(graph, parameters["branches"], operands[0], operands[1:])
        case "custom_jvp_call":
            values = _call(graph, parameters["call_jaxpr"], operands)
            return _with_custom_derivatives(graph, equation, operands, values)
        case "call_hi_primitive":  # Parts of jax.numpy use it, with custom derivatives.
            values = _call(graph, _expand_hi_primitive(equation), operands)
            return _with_custom_derivatives(graph, equation, operands, values)
        case "custom_linear_solve":
            values = _linear_solve(graph, equation, operands)
            return _with_custom_derivatives(graph, equation, operands, values)
    is_constant = tuple(graph.constant_value(operand) is not None for operand in operands)
    decomposed = _trace_decomposition(equation, is_constant)
    if decomposed is None:
        return evaluate_primitive(graph, equation, operands)
    results = _call(graph, decomposed, operands)
    return results if equation.primitive.multiple_results else results[0]


def _trace(function: Callable[..., PyTree], avals: Sequence[ShapedArray]) -> ClosedJaxpr:
    """Return the jaxpr of a function, for arguments of these shapes and dtypes."""
    arguments = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
    return jax.make_jaxpr(function)(*arguments)


def _operand_avals(equation: JaxprEqn) -> list[ShapedArray]:
    return [aval_of(atom) for atom in equation.invars]


@functools.lru_cache(maxsize=256)
def _trace_decomposition(equation: JaxprEqn, is_constant: tuple[bool, ...]) -> ClosedJaxpr | None:
    """Return an equation in terms of simpler primitives, or None if it is elementary."""
    function = decomposition(equation, is_constant)
    return None if function is None else _trace(function, _operand_avals(equation))


def _expand_hi_primitive(equation: JaxprEqn) -> ClosedJaxpr:
    """Return the ordinary JAX code that a high-level primitive stands for."""
    primitive = equation.params["_prim"]

    def expand(*leaves: jax.Array) -> list[jax.Array]:
        return jax.tree.leaves(primitive.expand(*primitive.in_tree.unflatten(leaves)))

    return _trace(expand, _operand_avals(equation))


def _linear_solve(graph: Graph, equation: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
    """Unroll the `solve` function of a `custom_linear_solve`."""
    counts = equation.params["const_lengths"]
    first = counts.matvec + counts.vecmat
    constants = operands[first : first + counts.solve]
    right_hand_sides = operands[sum(counts) :]
    return _call(graph, equation.params["jaxprs"].solve, constants + right_hand_sides)


def _while_loop(graph: Graph, equation: JaxprEqn, operands: list[np.ndarray]) -> list[np.ndarray]:
    """Add a `while_loop` to the graph as a loop node, and return its final values."""
    parameters = equation.params
    body_start = parameters["cond_nconsts"]
    carry_start = body_start + parameters["body_nconsts"]
    initial = operands[carry_start:]
    carry = [graph.inputs(array.shape) for array in initial]
    (condition,) = _call(graph, parameters["cond_jaxpr"], operands[:body_start] + carry)
    if condition.ndim:
        raise EngineError("A while_loop under vmap cannot be turned into C. Fuse first, then vmap.")
    next_carry = _call(graph, parameters["body_jaxpr"], operands[body_start:carry_start] + carry)
    loop = WhileLoop(flatten_nodes(carry), condition.item(), flatten_scalars(next_carry))
    return unflatten_scalars(graph.while_loop(loop, flatten_scalars(initial)), initial)


def _cond(
    graph: Graph, branches: Sequence[ClosedJaxpr], index: np.ndarray, operands: list[np.ndarray]
) -> list[np.ndarray]:
    """Compute every branch, and select the results of the one at `index`.

    A branch that is not taken passes on no derivative, not even a NaN.
    """
    if not isinstance(index.item(), Node):
        return _call(graph, branches[int(index.item())], operands)
    results: list[np.ndarray] = []
    for number, branch in enumerate(branches):
        if_taken = functools.partial(graph.map, "select", graph.map("eq", index, float(number)))
        gated = [if_taken(graph.map("stop_gradient", operand), operand) for operand in operands]
        outputs = _call(graph, branch, gated)
        results = list(map(if_taken, results, outputs)) if number else outputs
    return results


def _with_custom_derivatives(
    graph: Graph, equation: JaxprEqn, operands: list[np.ndarray], values: list[np.ndarray]
) -> list[np.ndarray]:
    """Return an equation's values as nodes whose derivatives follow JAX's rule for it."""
    avals = _operand_avals(equation)
    positions = [
        position
        for position, operand in enumerate(operands)
        if graph.constant_value(operand) is None and avals[position].dtype.kind == "f"
    ]
    varying = [operands[position] for position in positions]
    sources = flatten_scalars(varying)
    if not sources:
        return values

    # The rule is traced only on demand, since it usually calls its own function again.
    @functools.cache
    def rule() -> ClosedJaxpr:
        return _trace_jvp(equation, positions)

    @functools.cache
    def jacobian_column(source: int) -> list[np.ndarray]:
        unit_vector = (float(index == source) for index in range(len(sources)))
        return _call(graph, rule(), operands + unflatten_scalars(unit_vector, varying))

    def derivative(result: int, index: tuple[int, ...], source: int) -> Scalar:
        return jacobian_column(source)[result][index]

    nodes = (
        graph.custom(value.item(index), sources, functools.partial(derivative, result, index))
        for result, value in enumerate(values)
        for index in np.ndindex(value.shape)
    )
    return unflatten_scalars(nodes, values)


def _trace_jvp(equation: JaxprEqn, positions: list[int]) -> ClosedJaxpr:
    """Return the tangents of an equation's results as a jaxpr.

    Its arguments are all operands, and then the tangents of those at the `positions`.
    """
    avals = _operand_avals(equation)

    def tangents_of_results(*arguments: jax.Array) -> list[jax.Array]:
        primals = arguments[: len(avals)]
        tangents = list(arguments[len(avals) :])

        def results(*varied: jax.Array) -> list[jax.Array]:
            operands = list(primals)
            for position, operand in zip(positions, varied, strict=True):
                operands[position] = operand
            return [result.astype(float) for result in bind(equation, operands)]

        _, output_tangents = jax.jvp(results, [primals[each] for each in positions], tangents)
        return output_tangents

    return _trace(tangents_of_results, avals + [avals[position] for position in positions])
