"""Graphs of scalar arithmetic, simplified as they are built.

A robot's matrices are mostly zeros and ones. Folding those away leaves a few thousand operations.
"""

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


@dataclass(eq=False, slots=True)  # A frozen dataclass takes three times as long to construct.
class Node:
    """A scalar whose value is not known until run time."""

    index: int
    """Position in the order of creation. Every argument has a lower index."""
    operation: str
    arguments: tuple["Scalar", ...]
    payload: "WhileLoop | PartialDerivative | None" = None
    """The body of a "loop" node, or the derivative rule of a "custom" node."""


Scalar = Node | float
"""A node, or a constant."""

PartialDerivative = Callable[[int], Scalar]
"""A function from an index into a "custom" node's `sources` to the derivative for that source."""


class WhileLoop(NamedTuple):
    """The body of a "loop" node.

    The node's arguments are the initial values, and then all that the body reads from outside.
    """

    carry: list[Node]
    """Input nodes that stand for the loop's variables."""
    condition: Scalar
    next_carry: list[Scalar]
    """The values of the loop's variables after one iteration."""


def _without_errors(function: np.ufunc) -> Callable[..., float]:
    """Wrap a NumPy function so that it returns NaN or infinity silently, as C does."""
    return np.errstate(all="ignore")(function)


LIBM_OPERATIONS = ("exp", "expm1", "log", "log1p", "pow", "atan2", "floor", "erf")
"""The operations that call the C library, one SIMD lane at a time."""

# Comparisons give 0.0 or 1.0, which "select" reads.
_EVALUATORS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if b else a * math.inf,
    "neg": operator.neg,
    "abs": abs,
    "max": max,
    "min": min,
    "sqrt": lambda a: math.sqrt(a) if a >= 0 else math.nan,
    "sin": _without_errors(np.sin),
    "cos": _without_errors(np.cos),
    "tanh": math.tanh,
    "exp": _without_errors(np.exp),
    "expm1": _without_errors(np.expm1),
    "log": _without_errors(np.log),
    "log1p": _without_errors(np.log1p),
    "pow": _without_errors(np.pow),
    "atan2": _without_errors(np.atan2),
    "floor": _without_errors(np.floor),
    "erf": math.erf,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    # The step function of a - b, which is the derivative of max(a, b) with respect to a.
    "heaviside": lambda a, b: (a > b) + (a == b) / 2,
    "select": lambda condition, if_false, if_true: if_true if condition else if_false,
    "stop_gradient": lambda a: a,
}
_BINARY = ("add", "sub", "mul", "div", "max", "min", "pow", "atan2", "lt", "le", "eq", "heaviside")

OPERATIONS = frozenset(_EVALUATORS)
"""The names that `Graph.apply` accepts."""

ARITY = dict.fromkeys(OPERATIONS, 1) | dict.fromkeys(_BINARY, 2) | {"select": 3}
"""Number of arguments of each operation."""


class Graph:
    """A builder of nodes, which returns the same node for the same expression.

    Args:
        stable_structure: Whether to leave `max(c, 0)` and `min(c, 0)` unfolded for a fractional
            constant `c`. The graph then has the same nodes whichever side of zero `c` lies on, so
            that changing a model's values needs no recompilation.
    """

    def __init__(self, stable_structure: bool = False) -> None:
        self._stable_structure = stable_structure
        self._nodes: dict[tuple[str | Scalar, ...], Node] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def input(self) -> Node:
        """Return a new input node."""
        return self._node("input", (float(len(self._nodes)),))

    def inputs(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return an array of new input nodes."""
        return np.array([self.input() for _ in np.ndindex(shape)], object).reshape(shape)

    def asarray(self, value: ArrayLike) -> np.ndarray:
        """Return numbers as an array of scalars. An array of scalars is returned unchanged."""
        array = np.asarray(value)
        if array.dtype.kind == "V" and not array.itemsize:  # JAX's tangent of a Boolean or integer
            array = np.zeros(array.shape)
        return array if array.dtype == object else array.astype(float).astype(object)

    def constant_value(self, array: np.ndarray) -> np.ndarray | None:
        """Return an array of scalars as floats, or None if any of them is a node."""
        return None if Node in map(type, array.flat) else array.astype(float)

    def map(self, operation: str, *arrays: ArrayLike) -> np.ndarray:
        """Apply an operation to each element of arrays of scalars, with broadcasting."""
        apply = np.frompyfunc(functools.partial(self.apply, operation), len(arrays), 1)
        return np.asarray(apply(*arrays), object)

    def apply(self, operation: str, *arguments: Scalar) -> Scalar:
        """Return the result of an operation, as a constant or an existing node where possible."""
        if Node not in map(type, arguments):
            if self._stable_structure and _is_hinge_of_fraction(operation, arguments):
                return self._node(operation, arguments)
            return fold_constants(operation, *arguments)
        if operation == "mul" and 0.0 in arguments:
            return 0.0  # Most products in a robot's matrices end here.
        match operation, arguments:
            case "div", (0.0, _):
                return 0.0
            case ("add", (0.0, a)) | ("add" | "sub", (a, 0.0)):
                return a
            case ("mul", (1.0, a)) | ("mul" | "div", (a, 1.0)):
                return a
            case ("sub", (0.0, a)) | ("mul", (-1.0, a) | (a, -1.0)):
                return self.apply("neg", a)
            case "div", (a, float(divisor)) if divisor:
                return self.apply("mul", a, 1 / divisor)
            case "pow", (_, 0.0):
                return 1.0
            case "pow", (a, 1.0 | 2.0 | 3.0 | 4.0 as power):
                return self.apply("mul", self.apply("pow", a, power - 1), a)
            case "select", (_, if_false, if_true) if if_false == if_true == 0:
                return if_true
            case "select", (float(condition), if_false, if_true):
                return if_true if condition else if_false
            # Negations are moved out of products, to cancel or to turn a sum into a difference, so
            # that more products are shared.
            case "neg", (Node(_, "neg", [a]),):
                return a
            case "mul", (Node(_, "neg", [a]), b) | (b, Node(_, "neg", [a])):
                return self.apply("neg", self.apply("mul", a, b))
            case "add", (a, Node(_, "neg", [b])) | (Node(_, "neg", [b]), a):
                return self.apply("sub", a, b)
            case "sub", (a, Node(_, "neg", [b])):
                return self.apply("add", a, b)
            # One order of the arguments, constants first, makes a + b and b + a the same node.
            case "add" | "mul", (Node() as a, b) if not isinstance(b, Node) or b.index < a.index:
                return self._node(operation, (b, a))
        return self._node(operation, arguments)

    def while_loop(self, loop: WhileLoop, initial: list[Scalar]) -> list[Node]:
        """Return the final values of a loop's variables, which start at `initial`."""
        # A lane whose condition has failed keeps its values while the other lanes go on.
        next_carry = [
            self.apply("select", loop.condition, old, new)
            for old, new in zip(loop.carry, loop.next_carry, strict=True)
        ]
        inside = set(loop.carry)
        reads = [loop.condition, *next_carry]
        for node in ancestors(reads):
            if not inside.isdisjoint(node.arguments):
                inside.add(node)
                reads += node.arguments
        invariants = [x for x in dict.fromkeys(reads) if isinstance(x, Node) and x not in inside]
        whole = self._node("loop", (*initial, *invariants, self._unique_argument()))
        whole.payload = loop._replace(next_carry=next_carry)
        return [self._node("loop_result", (whole, float(slot))) for slot in range(len(loop.carry))]

    def custom(self, value: Scalar, sources: list[Scalar], derivative: PartialDerivative) -> Node:
        """Return a node with this value, and with custom partial derivatives for the `sources`."""
        stopped = self.apply("stop_gradient", value)
        node = self._node("custom", (stopped, *sources, self._unique_argument()))
        node.payload = derivative
        return node

    def _unique_argument(self) -> float:
        """Return a dummy argument that keeps a node with a payload from being shared."""
        return float(len(self._nodes))

    def _node(self, operation: str, arguments: tuple[Scalar, ...]) -> Node:
        """Return the node of an expression, and create it if it is new."""
        key = (operation, *arguments)
        node = self._nodes.get(key)
        if node is None:
            node = Node(len(self._nodes), operation, arguments)
            self._nodes[key] = node
        return node


def _is_hinge_of_fraction(operation: str, constants: tuple[Scalar, ...]) -> bool:
    """Return whether this is `max` or `min` of zero and a constant that is not a whole number."""
    if operation not in ("max", "min") or 0.0 not in constants:
        return False
    return any(not isinstance(constant, Node) and constant % 1 for constant in constants)


def fold_constants(operation: str, *constants: Scalar) -> float:
    """Evaluate an operation on constants, and round a result that is nearly 0, 1 or -1.

    A rotation by 90° leaves 2e-16 where its matrix should have a zero, which would not fold away.
    """
    value = float(_EVALUATORS[operation](*constants))
    if not value:
        return value
    if operation in ("add", "sub", "sin", "cos"):
        scale = max(abs(constant) for constant in constants if not isinstance(constant, Node))
        if abs(value) < 1e-15 * scale:
            return 0.0
    return math.copysign(1.0, value) if abs(abs(value) - 1) < 1e-15 else value


def ancestors(
    outputs: Iterable[Scalar], exclude: Container[Node] = (), leaves: Container[Node] = ()
) -> list[Node]:
    """Return every node that the outputs depend on, each after its arguments.

    Args:
        outputs: The scalars to start from. Those that are nodes are listed too.
        exclude: Nodes that are neither listed nor followed.
        leaves: Nodes that are listed, but whose arguments are not followed.
    """
    seen: set[Node] = set()
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in seen and node not in exclude:
            seen.add(node)
            if node not in leaves:
                stack.extend(node.arguments)
    return sorted(seen, key=lambda node: node.index)


def flatten_scalars(arrays: Iterable[np.ndarray]) -> list[Scalar]:
    """Return the scalars of several arrays as one list."""
    return [value for array in arrays for value in array.flat]


def flatten_nodes(arrays: Iterable[np.ndarray]) -> list[Node]:
    """Return the nodes of several arrays that hold no constants, such as inputs, as one list."""
    return [node for array in arrays for node in array.flat]


def unflatten_scalars(scalars: Iterable[Scalar], like: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Cut a sequence of scalars into arrays that have the shapes of `like`."""
    remaining = iter(scalars)
    return [np.fromiter(remaining, object, array.size).reshape(array.shape) for array in like]
