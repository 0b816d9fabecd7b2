"""Graphs of scalar arithmetic, simplified as they are built.

A robot's matrices are mostly zeros and ones. Folding those away leaves a few thousand operations.
"""

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(eq=False, slots=True)  # a frozen one takes three times as long to make
class Node:
    """A value that is not known until run time. Its arguments all have a lower `index`."""

    index: int
    operation: str
    arguments: tuple["Scalar", ...]
    detail: Any = None
    """The `Loop` of a "loop", or the `slope` of a "custom"."""


Scalar = Node | float


class Loop(NamedTuple):
    """See `Graph.loop`. Its node's arguments are the starts, and all that it reads from outside."""

    carried: list[Node]
    going: Scalar
    after: list[Scalar]


def _quietly(function: np.ufunc) -> Callable[..., Any]:
    """Unlike Python's, it gives NaN or infinity and does not raise."""
    return np.errstate(all="ignore")(function)


LIBM = "exp", "expm1", "log", "log1p", "pow", "atan2", "floor", "erf"
"""These are left to the C library, one lane at a time."""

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
    "sin": _quietly(np.sin),
    "cos": _quietly(np.cos),
    "tanh": math.tanh,
    **{name: _quietly(getattr(np, name)) for name in LIBM[:-1]},
    "erf": math.erf,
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

    def __len__(self) -> int:
        return len(self._nodes)

    def input(self) -> Node:
        """A new unknown."""
        return self._node("input", (float(len(self._nodes)),))

    def symbols(self, shape: tuple[int, ...]) -> np.ndarray:
        """An array of new inputs."""
        return np.array([self.input() for _ in np.ndindex(shape)], object).reshape(shape)

    def array(self, value: Any) -> np.ndarray:
        """Numbers as an array of scalars. One that is so already stays as it is."""
        array = np.asarray(value)
        if array.dtype.kind == "V" and not array.itemsize:  # JAX's tangent of a truth or an integer
            array = np.zeros(array.shape)
        return array if array.dtype == object else array.astype(float).astype(object)

    def numbers(self, array: np.ndarray) -> np.ndarray | None:
        """The inverse of `array`, or None if any scalar is unknown."""
        return None if Node in map(type, array.flat) else array.astype(float)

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
            case "pow", a, 0.0 | 1.0 | 2.0 | 3.0 | 4.0 as power:
                return self.apply("mul", self.apply("pow", a, power - 1), a) if power else 1.0
            case "select", _, if_false, if_true if if_false == if_true == 0:
                return if_true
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

    def loop(
        self, carried: list[Node], starts: list[Scalar], going: Scalar, after: list[Scalar]
    ) -> list[Node]:
        """What the `carried` inputs end as, if they become `after` for as long as `going` holds."""
        after = [self.apply("select", going, *pair) for pair in zip(carried, after, strict=True)]
        inside, reads = set(carried), [going, *after]
        for node in ancestors(reads):
            if not inside.isdisjoint(node.arguments):
                inside.add(node)
                reads += node.arguments
        outside = (x for x in dict.fromkeys(reads) if isinstance(x, Node) and x not in inside)
        whole = self._node("loop", (*starts, *outside, float(len(self))))
        whole.detail = Loop(carried, going, after)
        return [self._node("exit", (whole, float(slot))) for slot in range(len(carried))]

    def custom(self, value: Scalar, sources: list[Scalar], slope: Callable[[int], Scalar]) -> Node:
        """The value, whose derivative by each source is what `slope` gives for its place."""
        node = self._node(
            "custom", (self.apply("stop_gradient", value), *sources, float(len(self)))
        )
        node.detail = slope
        return node

    def _node(self, operation: str, arguments: tuple[Scalar, ...]) -> Node:
        if (key := (operation, *arguments)) not in self._nodes:
            self._nodes[key] = Node(len(self._nodes), operation, arguments)
        return self._nodes[key]


def ancestors(
    outputs: Iterable[Scalar], known: Container[Node] = (), given: Container[Node] = ()
) -> list[Node]:
    """Every node that the outputs need beyond the `known` ones, each after its arguments.

    One that is `given` is listed, and needs no arguments.
    """
    seen: set[Node] = set()
    waiting = list(outputs)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Node) and node not in seen and node not in known:
            seen.add(node)
            waiting.extend(() if node in given else node.arguments)
    return sorted(seen, key=lambda node: node.index)


def flat(arrays: Iterable[np.ndarray]) -> list[Any]:
    """The scalars of several arrays, in order."""
    return [value for array in arrays for value in array.flat]


def shaped(scalars: Iterable[Any], like: Iterable[np.ndarray]) -> list[np.ndarray]:
    """The inverse of `flat`, for arrays of these shapes."""
    rest = iter(scalars)
    return [np.fromiter(rest, object, each.size).reshape(each.shape) for each in like]


def fold(operation: str, *arguments: Any) -> float:
    """A quarter turn leaves 2e-16 where its matrix has a 0, and that would not fold away."""
    value = float(_EVALUATE[operation](*arguments))
    if not value:
        return value
    cancels = operation in ("add", "sub", "sin", "cos")
    if cancels and abs(value) < 1e-15 * max(map(abs, arguments)):
        return 0.0
    return math.copysign(1.0, value) if abs(abs(value) - 1) < 1e-15 else value
