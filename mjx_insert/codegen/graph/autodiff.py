"""Automatic differentiation of a scalar graph. The derivatives are more nodes of the same graph."""

import math
from collections.abc import Iterable, Sequence

from mjx_insert.codegen.graph.scalars import Graph, Node, Scalar, ancestors
from mjx_insert.errors import EngineError

ZERO_DERIVATIVE = ("lt", "le", "eq", "heaviside", "floor", "stop_gradient")
"""The operations that pass on no derivative."""


def active_nodes(inputs: Iterable[Node], outputs: Iterable[Scalar]) -> set[Node]:
    """Return the inputs, and each ancestor of the outputs that depends differentiably on them."""
    return _active_among(ancestors(outputs), inputs)


def vjp(
    graph: Graph, inputs: Sequence[Node], outputs: Sequence[Scalar], cotangents: Sequence[Scalar]
) -> list[Scalar]:
    """Return the vector-Jacobian product: each input's cotangent, given those of the outputs.

    Raises:
        EngineError: If a derivative has to pass through a loop of unknown length.
    """
    nodes = ancestors(outputs)
    active = _active_among(nodes, inputs)
    leaves = set(inputs)
    totals: dict[Scalar, Scalar] = {}

    def accumulate(target: Scalar, cotangent: Scalar) -> None:
        if target in active:
            totals[target] = graph.apply("add", totals.get(target, 0.0), cotangent)

    for output, cotangent in zip(outputs, cotangents, strict=True):
        accumulate(output, cotangent)
    for node in reversed(nodes):
        if totals.get(node, 0.0) == 0.0 or node in leaves:
            continue
        if node.operation == "loop_result":
            raise EngineError(
                "A fused while_loop has no derivative. Give it a fixed length, or stop the "
                "gradient."
            )
        contributions = [
            (argument, _argument_cotangent(graph, node, totals[node], position))
            for position, argument in enumerate(node.arguments)
            if argument in active
        ]
        for argument, cotangent in contributions:
            accumulate(argument, cotangent)
    return [totals.get(node, 0.0) for node in inputs]


def jvp(
    graph: Graph, inputs: Sequence[Node], outputs: Sequence[Scalar], tangents: Sequence[Scalar]
) -> list[Scalar]:
    """Return the Jacobian-vector product: each output's tangent, given those of the inputs."""
    # The vector-Jacobian product is linear in the cotangents, and this is its transpose.
    cotangents = [graph.input() for _ in outputs]
    return vjp(graph, cotangents, vjp(graph, inputs, outputs, cotangents), tangents)


def _active_among(nodes: list[Node], inputs: Iterable[Node]) -> set[Node]:
    """Return the inputs, and each of the sorted `nodes` that depends differentiably on them."""
    active = set(inputs)
    for node in nodes:
        if node.operation not in ZERO_DERIVATIVE and not active.isdisjoint(node.arguments):
            active.add(node)
    return active


def _argument_cotangent(graph: Graph, node: Node, cotangent: Scalar, position: int) -> Scalar:
    """Return a node's contribution to the cotangent of its argument at `position`.

    If the arguments of `max` or `min` are equal, each gets half, as in JAX.
    """
    apply = graph.apply
    argument = node.arguments[position]
    other = node.arguments[position - 1]  # of a binary operation
    match node.operation, position:
        case ("add", _) | ("sub", 0):
            return cotangent
        case "sub" | "neg", _:
            return apply("neg", cotangent)
        case "mul", _:
            return apply("mul", cotangent, other)
        case "div", 0:
            return apply("div", cotangent, other)
        case "div", 1:
            return apply("neg", apply("mul", apply("div", cotangent, argument), node))
        case "abs", _:
            return apply("select", apply("lt", argument, 0.0), cotangent, apply("neg", cotangent))
        case "max", _:
            return apply("mul", cotangent, apply("heaviside", argument, other))
        case "min", _:
            return apply("mul", cotangent, apply("heaviside", other, argument))
        case "select", 1:
            return apply("select", node.arguments[0], cotangent, 0.0)
        case "select", 2:
            return apply("select", node.arguments[0], 0.0, cotangent)
        case "sqrt", _:
            return apply("div", apply("mul", 0.5, cotangent), node)
        case "log", _:
            return apply("div", cotangent, argument)
        case "log1p", _:
            return apply("div", cotangent, apply("add", 1.0, argument))
    return apply("mul", cotangent, _partial_derivative(graph, node, position))


def _partial_derivative(graph: Graph, node: Node, position: int) -> Scalar:
    """Return the derivative of a node with respect to the argument at a position."""
    apply = graph.apply
    argument = node.arguments[position]
    other = node.arguments[position - 1]  # of a binary operation
    match node.operation, position:
        case "custom", _ if callable(node.payload):
            return node.payload(position - 1)  # The sources come after the value.
        case "select", 0:
            return 0.0
        case "sin", _:
            return apply("cos", argument)
        case "cos", _:
            return apply("neg", apply("sin", argument))
        case "tanh", _:
            return apply("sub", 1.0, apply("mul", node, node))
        case "exp", _:
            return node
        case "expm1", _:
            return apply("add", 1.0, node)
        case "erf", _:
            gaussian = apply("exp", apply("neg", apply("mul", argument, argument)))
            return apply("mul", 2 / math.sqrt(math.pi), gaussian)
        case "atan2", _:
            square = apply("add", apply("mul", argument, argument), apply("mul", other, other))
            ratio = apply("div", other, square)
            return apply("neg", ratio) if position else ratio
        case "pow", 0:
            # An exponent of zero stays zero, or 0 ** -1 would make the product a NaN.
            exponent = apply("sub", other, apply("sub", 1.0, apply("eq", other, 0.0)))
            return apply("mul", other, apply("pow", argument, exponent))
        case "pow", 1:
            nonzero_base = apply("select", apply("eq", other, 0.0), other, 1.0)
            return apply("mul", node, apply("log", nonzero_base))
    raise EngineError(f"The operation {node.operation!r} has no derivative.")
