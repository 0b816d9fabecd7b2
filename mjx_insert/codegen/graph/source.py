"""Writes a graph as C statements, for one scalar type or for vectors of it."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from mjx_insert.codegen.graph.scalars import LIBM, OPERATIONS, Node, Scalar, ancestors

ARITHMETIC = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "stop_gradient": "{0}",
    "custom": "{0}",
}
ARITY = dict.fromkeys(OPERATIONS, 1) | {"select": 3}
ARITY |= dict.fromkeys(("add", "sub", "mul", "div", "max", "min", "lt", "le", "eq", "wins"), 2)
ARITY |= {"pow": 2, "atan2": 2}
LANES_CALLS = {
    name: f"lanes_{name}({', '.join(['{}'] * ARITY[name])})"
    for name in OPERATIONS - ARITHMETIC.keys()
} | {name: f"LIBM_{ARITY[name]}({name}f{', {}' * ARITY[name]})" for name in LIBM}


def scalar_calls(suffix: str) -> dict[str, str]:
    """The operations on one number. The suffix is "f" for a float, and empty for a double."""
    return {
        **{name: f"{name}{suffix}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")},
        "abs": f"fabs{suffix}({{0}})",
        # Unlike fminf and fmaxf, these are not calls, and let a NaN on either side through.
        "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
        "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
        "lt": "{0} < {1}",
        "le": "{0} <= {1}",
        "eq": "{0} == {1}",
        "select": "{0} != 0.0f ? {2} : {1}",
    }


def header(name: str) -> str:
    """The text of one of this folder's C files."""
    return (Path(__file__).parents[1] / name).read_text()


def float_literal(value: float) -> str:
    """The shortest C literal that gives the same float32."""
    if math.isnan(value):
        return "NAN"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return ("-" * (value < 0) + "INFINITY") if np.isinf(single) else f"{single!s}f"


class Statements:
    """Writes the C for one value after another. Each node is computed once.

    Args:
        inputs: the expression that reads each input.
        kind: the C type of every value.
        constant: gives the expression of a constant of that type.
        calls: the form of each operation that is not plain arithmetic.
    """

    def __init__(
        self,
        inputs: Mapping[Node, str],
        kind: str,
        constant: Callable[[float], str],
        calls: Mapping[str, str],
    ) -> None:
        self._inputs, self._kind, self._constant = dict(inputs), kind, constant
        self._forms, self._names = ARITHMETIC | dict(calls), dict[Node, str]()

    def compute(self, values: Iterable[Scalar]) -> list[str]:
        """The declarations that these values need, beyond those that were written before."""
        lines = []
        for node in ancestors(values, self._names, self._inputs):
            name = self._names[node] = f"v{len(self._names)}"
            if node.operation == "loop":
                lines += self._loop(name, node)
            else:
                lines.append(f"const {self._kind} {name} = {self._expression(node)};")
        return lines

    def assign(self, outputs: Mapping[str, Scalar], operator: str = "=") -> list[str]:
        """Computes values, and puts each in its place."""
        lines = self.compute(outputs.values())
        return lines + [f"{at} {operator} {self.name(value)};" for at, value in outputs.items()]

    def name(self, value: Scalar) -> str:
        """The expression of a constant, or of a node that has been computed."""
        return self._names[value] if isinstance(value, Node) else self._constant(value)

    def _expression(self, node: Node) -> str:
        if node in self._inputs:
            return self._inputs[node]
        if node.operation == "exit":
            return f"{self.name(node.arguments[0])}_{node.arguments[1]:.0f}"
        needed = node.arguments[: ARITY.get(node.operation, 1)]
        return self._forms[node.operation].format(*map(self.name, needed))

    def _loop(self, name: str, node: Node) -> list[str]:
        """It runs until the last lane is done."""
        carried, going, after = node.detail
        variables = [f"{name}_{slot}" for slot in range(len(carried))]
        self._inputs |= zip(carried, variables, strict=True)
        starts = zip(variables, map(self.name, node.arguments), strict=False)
        return [
            *(f"{self._kind} {variable} = {start};" for variable, start in starts),
            "for (;;) {",
            *self.compute([going]),
            f"if (!lanes_any({self.name(going)})) break;",
            *self.assign(dict(zip(variables, after, strict=True))),
            "}",
        ]


class Table:
    """Takes the constants out of a source, so that other numbers need no other compile."""

    def __init__(self, form: str) -> None:
        self._form, self.values = form, list[float]()

    def __call__(self, value: float) -> str:
        """Each use has a place of its own, since two numbers may be equal by chance."""
        self.values.append(value)
        return self._form.format(len(self.values) - 1)


def lanes_literal(value: float) -> str:
    """A constant in every lane."""
    return f"ALL({float_literal(value)})"
