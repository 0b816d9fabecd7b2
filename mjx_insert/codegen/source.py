"""Writes a graph as C statements, for one scalar type or for vectors of it."""

import math
from collections.abc import Mapping

import numpy as np

from mjx_insert.codegen.scalars import Node, Scalar, ancestors

ARITHMETIC = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "stop_gradient": "{0}",
}


def float_literal(value: float) -> str:
    """The shortest C literal that gives the same float32."""
    if math.isnan(value):
        return "NAN"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return ("-" * (value < 0) + "INFINITY") if np.isinf(single) else f"{single!s}f"


def statements(
    inputs: Mapping[Node, str],
    outputs: Mapping[str, Scalar],
    kind: str,
    constant: str,
    calls: Mapping[str, str],
) -> list[str]:
    """Assignments that compute the outputs from the inputs.

    Args:
        inputs: the expression that reads each input.
        outputs: the value that goes to each place.
        kind: the C type of every value.
        constant: the form of a constant of that type, around its literal.
        calls: the form of each operation that is not plain arithmetic.
    """
    forms, lines = ARITHMETIC | dict(calls), []
    names: dict[Node, str] = {}

    def name(value: Scalar) -> str:
        return names[value] if isinstance(value, Node) else constant.format(float_literal(value))

    for node in ancestors(outputs.values()):
        text = inputs.get(node) or forms[node.operation].format(*map(name, node.arguments))
        names[node] = f"v{len(names)}"
        lines.append(f"const {kind} {names[node]} = {text};")
    return lines + [f"{place} = {name(value)};" for place, value in outputs.items()]
