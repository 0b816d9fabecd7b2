"""A scalar graph as C statements, on floats, on doubles or on SIMD vectors of floats."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from mjx_insert.codegen.graph.scalars import (
    ARITY,
    LIBM_OPERATIONS,
    OPERATIONS,
    Node,
    Scalar,
    WhileLoop,
    ancestors,
)


def float_literal(value: float) -> str:
    """Return the shortest C literal that gives the same float32."""
    if math.isnan(value):
        return "NAN"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if np.isinf(single):
        return "-INFINITY" if value < 0 else "INFINITY"
    return f"{single!s}f"


def double_literal(value: float) -> str:
    """Return the shortest C literal that gives the same float64."""
    return repr(float(value)) if math.isfinite(value) else float_literal(value)


class CType(NamedTuple):
    """A C type of number, and how constants and operations are written on it."""

    name: str
    literal: Callable[[float], str]
    """A function from a constant to its C expression."""
    formats: Mapping[str, str]
    """The format string of each operation, whose fields are the arguments."""


_OPERATORS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "stop_gradient": "{0}",
    "custom": "{0}",
}


def _scalar_formats(suffix: str) -> dict[str, str]:
    """Return the operations on one number. The suffix is "f" for a float, and "" for a double."""
    calls = {name: f"{name}{suffix}({{0}})" for name in ("sqrt", "sin", "cos", "tanh")}
    others = {
        "abs": f"fabs{suffix}({{0}})",
        # Unlike fmin and fmax, these are not calls, and they pass on a NaN from either side.
        "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
        "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
        "lt": "{0} < {1}",
        "le": "{0} <= {1}",
        "eq": "{0} == {1}",
        "select": "{0} != 0.0f ? {2} : {1}",
    }
    return _OPERATORS | calls | others


def _lanes_formats() -> dict[str, str]:
    """Return the operations on the type `lanes`, which runtime/simd.h and cuda_warp.h define."""
    formats = dict(_OPERATORS)
    for name in OPERATIONS - _OPERATORS.keys():
        fields = ", ".join(["{}"] * ARITY[name])
        if name in LIBM_OPERATIONS:
            formats[name] = f"LIBM_{ARITY[name]}({name}f, {fields})"
        else:
            formats[name] = f"lanes_{name}({fields})"
    return formats


FLOAT = CType("float", float_literal, _scalar_formats("f"))
DOUBLE = CType("double", double_literal, _scalar_formats(""))
LANES = CType("lanes", lambda value: f"BROADCAST({float_literal(value)})", _lanes_formats())
"""The SIMD type, with one float in each lane. A lane is an episode, or a row of a `vmap`."""


class ConstantTable:
    """A table of a C source's constants, which lets their values change without recompilation.

    Args:
        element: The format string of the C expression that reads the array at an index.
    """

    def __init__(self, element: str) -> None:
        self._element = element
        self.values: list[float] = []

    def add(self, value: float) -> str:
        """Append a constant, and return the expression that reads it.

        Each use has an entry of its own, since two numbers may be equal by chance.
        """
        self.values.append(value)
        return self._element.format(len(self.values) - 1)


class CPrinter:
    """A writer of C statements for a graph's values. No node is computed twice, even across calls.

    Args:
        inputs: The C expression that reads each input node.
        c_type: The type of every value.
        table: The table that takes the constants. Without one, they are printed as literals.
    """

    def __init__(
        self, inputs: Mapping[Node, str], c_type: CType, table: ConstantTable | None = None
    ) -> None:
        self._inputs = dict(inputs)
        self._type = c_type
        self._constant = table.add if table else c_type.literal
        self._names: dict[Node, str] = {}

    def declare(self, values: Iterable[Scalar]) -> list[str]:
        """Return the declarations that these values need, beyond those already returned."""
        lines = []
        for node in ancestors(values, exclude=self._names, leaves=self._inputs):
            name = f"v{len(self._names)}"
            self._names[node] = name
            if isinstance(node.payload, WhileLoop):
                lines += self._while_loop(name, node.payload, node.arguments)
            else:
                lines.append(f"const {self._type.name} {name} = {self._expression(node)};")
        return lines

    def assign(self, outputs: Mapping[str, Scalar], operator: str = "=") -> list[str]:
        """Return the statements that compute all values, and then store each in its C lvalue."""
        lines = self.declare(outputs.values())
        for target, value in outputs.items():
            lines.append(f"{target} {operator} {self._operand(value)};")
        return lines

    def _operand(self, value: Scalar) -> str:
        """Return the expression of a constant, or the variable of a node that is declared."""
        return self._names[value] if isinstance(value, Node) else self._constant(value)

    def _expression(self, node: Node) -> str:
        """Return the right-hand side of a node's declaration."""
        if node in self._inputs:
            return self._inputs[node]
        if node.operation == "loop_result":
            loop, slot = node.arguments
            return f"{self._operand(loop)}_{slot:.0f}"
        operands = node.arguments[: ARITY.get(node.operation, 1)]
        return self._type.formats[node.operation].format(*map(self._operand, operands))

    def _while_loop(self, name: str, loop: WhileLoop, arguments: Iterable[Scalar]) -> list[str]:
        """Return a loop that runs until the condition has failed in every lane."""
        variables = [f"{name}_{slot}" for slot in range(len(loop.carry))]
        self._inputs.update(zip(loop.carry, variables, strict=True))
        lines = [
            f"{self._type.name} {variable} = {self._operand(initial)};"
            for variable, initial in zip(variables, arguments, strict=False)
        ]
        lines.append("for (;;) {")
        lines += self.declare([loop.condition])
        lines.append(f"if (!lanes_any({self._operand(loop.condition)})) break;")
        lines += self.assign(dict(zip(variables, loop.next_carry, strict=True)))
        lines.append("}")
        return lines
