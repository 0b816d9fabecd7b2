"""The derivatives of a scalar graph, as more of the same graph."""

import math
from collections.abc import Iterable, Sequence

from mjx_insert.codegen.graph.scalars import Graph, Node, Scalar, ancestors
from mjx_insert.errors import EngineError

NO_GRADIENT = "lt", "le", "eq", "wins", "floor", "stop_gradient"


def varying_nodes(inputs: Iterable[Node], outputs: Iterable[Scalar]) -> set[Node]:
    """The inputs, and the outputs' ancestors that have a derivative by them."""
    return _varying(inputs, ancestors(outputs))


def pull_back(
    graph: Graph, inputs: Sequence[Node], outputs: Sequence[Scalar], cotangents: Sequence[Scalar]
) -> list[Scalar]:
    """The vector-Jacobian product: the cotangent of each input."""
    nodes, totals = ancestors(outputs), dict[Scalar, Scalar]()
    varying, ends = _varying(inputs, nodes), set(inputs)

    def send(target: Scalar, share: Scalar) -> None:
        if target in varying:
            totals[target] = graph.apply("add", totals.get(target, 0.0), share)

    for output, cotangent in zip(outputs, cotangents, strict=True):
        send(output, cotangent)
    for node in reversed(nodes):
        if totals.get(node, 0.0) != 0.0 and node not in ends:
            for target, share in _shares(graph, node, totals[node], varying):
                send(target, share)
    return [totals.get(node, 0.0) for node in inputs]


def push_forward(
    graph: Graph, inputs: Sequence[Node], outputs: Sequence[Scalar], tangents: Sequence[Scalar]
) -> list[Scalar]:
    """The Jacobian-vector product. `pull_back` is linear, and this is its transpose."""
    seeds = [graph.input() for _ in outputs]
    return pull_back(graph, seeds, pull_back(graph, inputs, outputs, seeds), tangents)


def _varying(inputs: Iterable[Node], nodes: list[Node]) -> set[Node]:
    varying = set(inputs)
    for node in nodes:
        if node.operation not in NO_GRADIENT and not varying.isdisjoint(node.arguments):
            varying.add(node)
    return varying


def _shares(
    graph: Graph, node: Node, bar: Scalar, varying: set[Node]
) -> Iterable[tuple[Scalar, Scalar]]:
    """What each argument that varies gets of the node's cotangent `bar`."""
    if node.operation == "exit":
        raise EngineError(
            "A fused while_loop has no derivative. Give it a fixed length, or stop the gradient."
        )
    places = (place for place, each in enumerate(node.arguments) if each in varying)
    return [(node.arguments[place], _share(graph, node, bar, place)) for place in places]


def _share(graph: Graph, node: Node, bar: Scalar, place: int) -> Scalar:
    """Ties are split as JAX does."""
    do, own, other = graph.apply, node.arguments[place], node.arguments[place - 1]
    match node.operation, place:
        case ("add", _) | ("sub", 0):
            return bar
        case "sub" | "neg", _:
            return do("neg", bar)
        case "mul", _:
            return do("mul", bar, other)
        case "div", 0:
            return do("div", bar, other)
        case "div", 1:
            return do("neg", do("mul", do("div", bar, own), node))
        case "abs", _:
            return do("select", do("lt", own, 0.0), bar, do("neg", bar))
        case "max", _:
            return do("mul", bar, do("wins", own, other))
        case "min", _:
            return do("mul", bar, do("wins", other, own))
        case "select", 1 | 2:
            return do("select", node.arguments[0], *((bar, 0.0) if place == 1 else (0.0, bar)))
        case "sqrt", _:
            return do("div", do("mul", 0.5, bar), node)
        case "log", _:
            return do("div", bar, own)
        case "log1p", _:
            return do("div", bar, do("add", 1.0, own))
    return do("mul", bar, _slope(graph, node, place))


def _slope(graph: Graph, node: Node, place: int) -> Scalar:
    do, own, other = graph.apply, node.arguments[place], node.arguments[place - 1]
    match node.operation, place:
        case "custom", _:
            return node.detail(place - 1)
        case "select", 0:
            return 0.0
        case "sin", _:
            return do("cos", own)
        case "cos", _:
            return do("neg", do("sin", own))
        case "tanh", _:
            return do("sub", 1.0, do("mul", node, node))
        case "exp", _:
            return node
        case "expm1", _:
            return do("add", 1.0, node)
        case "erf", _:
            return do("mul", 2 / math.sqrt(math.pi), do("exp", do("neg", do("mul", own, own))))
        case "atan2", _:
            slope = do("div", other, do("add", do("mul", own, own), do("mul", other, other)))
            return do("neg", slope) if place else slope
        case "pow", 0:
            return do(
                "mul", other, do("pow", own, do("sub", other, do("sub", 1.0, do("eq", other, 0.0))))
            )
        case "pow", 1:
            return do("mul", node, do("log", do("select", do("eq", other, 0.0), other, 1.0)))
    raise EngineError(f"The operation {node.operation!r} has no derivative.")
