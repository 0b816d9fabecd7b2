"""Graphs of scalar arithmetic, simplified as they are built, and their reverse-mode derivatives.

A robot's matrices are mostly zeros and ones. Folding those away leaves a few thousand operations.
"""

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False, slots=True)  # a frozen one takes three times as long to make
class Node:
    """A value that is not known until run time. Its arguments all have a lower `index`."""

    index: int
    operation: str
    arguments: tuple["Scalar", ...]


Scalar = Node | float

# Comparisons give 0.0 or 1.0, which `select` reads.
_EVALUATE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if b else a * math.inf,
    "neg": operator.neg,
    "abs": abs,
    "max": max,
    "min": min,
    "sqrt": lambda a: math.sqrt(a) if a >= 0 else math.nan,
    "sin": math.sin,
    "cos": math.cos,
    "tanh": math.tanh,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "wins": lambda a, b: (a > b) + (a == b) / 2,
    "select": lambda condition, if_false, if_true: if_true if condition else if_false,
    "stop_gradient": lambda a: a,
}
OPERATIONS = frozenset(_EVALUATE)


class Graph:
    """Builds nodes, and gives the same node for the same expression.

    With `steady`, the graph is the same whichever side of zero a constant in a hinge lies on.
    """

    def __init__(self, steady: bool = False) -> None:
        self._steady = steady
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def input(self) -> Node:
        """A new unknown."""
        return self._node("input", (float(len(self._nodes)),))

    def symbols(self, shape: tuple[int, ...]) -> np.ndarray:
        """An array of new inputs."""
        return np.array([self.input() for _ in np.ndindex(shape)], object).reshape(shape)

    def array(self, value: Any) -> np.ndarray:
        """Numbers as an array of scalars. One that is so already stays as it is."""
        array = np.asarray(value)
        return array if array.dtype == object else array.astype(float).astype(object)

    def numbers(self, array: np.ndarray) -> np.ndarray | None:
        """The inverse of `array`, or None if any scalar is unknown."""
        return None if any(isinstance(each, Node) for each in array.flat) else array.astype(float)

    def map(self, operation: str, *arrays: Any) -> np.ndarray:
        """`apply` on arrays of scalars, which broadcast."""
        apply = np.frompyfunc(functools.partial(self.apply, operation), len(arrays), 1)
        return np.asarray(apply(*arrays), object)

    def apply(self, operation: str, *arguments: Scalar) -> Scalar:
        """The result of an operation, as a constant or an old node wherever that is possible."""
        if operation == "mul" and 0.0 in arguments and Node in map(type, arguments):
            return 0.0  # which most products in a robot's matrices are
        if Node not in map(type, arguments):
            hinge = operation in ("max", "min") and 0.0 in arguments
            if self._steady and hinge and any(each % 1 for each in arguments):  # type: ignore[operator]
                return self._node(operation, arguments)
            return fold(operation, *arguments)
        expression: Any = (operation, *arguments)
        match expression:
            case "div", 0.0, _:
                return 0.0
            case ("add", 0.0, a) | ("add" | "sub", a, 0.0):
                return a
            case ("mul", 1.0, a) | ("mul" | "div", a, 1.0):
                return a
            case ("sub", 0.0, a) | ("mul", -1.0, a) | ("mul", a, -1.0):
                return self.apply("neg", a)
            case "div", a, float(b) if b:
                return self.apply("mul", a, 1 / b)
            case "select", float(condition), if_false, if_true:
                return if_true if condition else if_false
            # Signs move outward, where they cancel or join a sum, so that more products are shared.
            case "neg", Node(_, "neg", [a]):
                return a
            case ("mul", Node(_, "neg", [a]), b) | ("mul", b, Node(_, "neg", [a])):
                return self.apply("neg", self.apply("mul", a, b))
            case ("add", a, Node(_, "neg", [b])) | ("add", Node(_, "neg", [b]), a):
                return self.apply("sub", a, b)
            case "sub", a, Node(_, "neg", [b]):
                return self.apply("add", a, b)
            case "add" | "mul", _, _:
                arguments = tuple(sorted(arguments, key=lambda each: getattr(each, "index", -1)))
        return self._node(operation, arguments)

    def pull_back(
        self, inputs: Sequence[Node], outputs: Sequence[Scalar], cotangents: Sequence[Scalar]
    ) -> list[Scalar]:
        """The vector-Jacobian product: the cotangent of each input."""
        totals: dict[Scalar, Scalar] = {}

        def send(target: Scalar, share: Scalar) -> None:
            if isinstance(target, Node):
                totals[target] = self.apply("add", totals.get(target, 0.0), share)

        for output, cotangent in zip(outputs, cotangents, strict=True):
            send(output, cotangent)
        for node in reversed(ancestors(outputs)):
            if node in totals:
                shares = self._shares(node, totals[node])
                for target, share in zip(node.arguments, shares, strict=False):
                    send(target, share)
        return [totals.get(node, 0.0) for node in inputs]

    def _shares(self, node: Node, bar: Scalar) -> tuple[Scalar, ...]:
        """What each argument gets of the node's cotangent `bar`. Ties are split as JAX does."""
        do = self.apply
        expression: Any = (node.operation, *node.arguments)
        match expression:
            case "add", _, _:
                return bar, bar
            case "sub", _, _:
                return bar, do("neg", bar)
            case "mul", a, b:
                return do("mul", bar, b), do("mul", bar, a)
            case "div", _, b:
                return do("div", bar, b), do("neg", do("mul", do("div", bar, b), node))
            case "neg", _:
                return (do("neg", bar),)
            case "abs", a:
                return (do("select", do("lt", a, 0.0), bar, do("neg", bar)),)
            case "max" | "min", a, b:
                first = do("mul", bar, do("wins", *((a, b) if node.operation == "max" else (b, a))))
                return first, do("sub", bar, first)
            case "sqrt", _:
                return (do("div", do("mul", 0.5, bar), node),)
            case "sin", a:
                return (do("mul", bar, do("cos", a)),)
            case "cos", a:
                return (do("neg", do("mul", bar, do("sin", a))),)
            case "tanh", _:
                return (do("mul", bar, do("sub", 1.0, do("mul", node, node))),)
            case "select", condition, _, _:
                return 0.0, do("select", condition, bar, 0.0), do("select", condition, 0.0, bar)
        return ()

    def _node(self, operation: str, arguments: tuple[Scalar, ...]) -> Node:
        if (key := (operation, *arguments)) not in self._nodes:
            self._nodes[key] = Node(len(self._nodes), operation, arguments)
        return self._nodes[key]


def ancestors(outputs: Iterable[Scalar], known: Container[Node] = ()) -> list[Node]:
    """Every node that the outputs need beyond the `known` ones, each after its arguments."""
    seen: set[Node] = set()
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Node) and node not in seen and node not in known:
            seen.add(node)
            waiting.extend(node.arguments)
    return sorted(seen, key=lambda node: node.index)


def flat(arrays: Iterable[np.ndarray]) -> list[Any]:
    """The scalars of several arrays, in order."""
    return [value for array in arrays for value in array.flat]


def fold(operation: str, *arguments: Any) -> float:
    """A quarter turn leaves 2e-16 where its matrix has a 0, and that would not fold away."""
    value = float(_EVALUATE[operation](*arguments))
    if not value:
        return value
    cancels = operation in ("add", "sub", "sin", "cos")
    if cancels and abs(value) < 1e-15 * max(map(abs, arguments)):
        return 0.0
    return math.copysign(1.0, value) if abs(abs(value) - 1) < 1e-15 else value
