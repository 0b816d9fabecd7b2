"""Walks a traced JAX function, and leaves what each operation does to its caller."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.extend import core

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


def interpret(
    jaxpr: Any,
    inputs: Sequence[Any],
    apply: Callable[[Any, list[Any]], Any],
    convert: Callable[[Any, Any], Any] = lambda value, _aval: value,
    inline: bool = True,
) -> list[Any]:
    """The results of a jaxpr.

    Args:
        jaxpr: the traced function.
        inputs: the values of its constants, and then of its arguments.
        apply: takes an equation and its operands to what `primitive.bind` would return.
        convert: takes any value and its abstract value to the form that `apply` works on.
        inline: whether to walk into nested calls. That discards any `custom_jvp` rule.
    """
    values: dict[Any, Any] = {}

    def write(variables: Sequence[Any], results: Sequence[Any]) -> None:
        for variable, result in zip(variables, results, strict=True):
            values[variable] = convert(result, variable.aval)

    def read(atom: Any) -> Any:
        return convert(atom.val, atom.aval) if isinstance(atom, core.Literal) else values[atom]

    write([*jaxpr.constvars, *jaxpr.invars], inputs)
    for equation in jaxpr.eqns:
        primitive, operands = equation.primitive, [read(atom) for atom in equation.invars]
        if inline and primitive.name in _CALLS:
            inner = equation.params[_CALLS[primitive.name]]
            result = interpret(inner.jaxpr, [*inner.consts, *operands], apply, convert)
        else:
            result = apply(equation, operands)
        write(equation.outvars, result if primitive.multiple_results else [result])
    return [read(atom) for atom in jaxpr.outvars]


def scan(equation: Any, operands: list[Any], call: Callable[[Any, list[Any]], Any]) -> list[Any]:
    """The results of a scan on NumPy arrays. `call` runs its body once."""
    parameters, body = equation.params, equation.params["jaxpr"]
    # By the ranks, since the parameters that say so differ between releases of JAX.
    carried = sum(
        x.aval.ndim == y.ndim for x, y in zip(equation.outvars, body.out_avals, strict=True)
    )
    whole = sum(x.ndim == y.ndim for x, y in zip(operands, body.in_avals, strict=True))
    shared, order = whole - carried, -1 if parameters["reverse"] else 1
    carry, rows = operands[shared:whole], []
    for index in range(parameters["length"])[::order]:
        results = call(body, [*operands[:shared], *carry, *(x[index] for x in operands[whole:])])
        carry = results[:carried]
        rows.append(results[carried:])
    empty = (np.zeros(each.aval.shape) for each in equation.outvars[carried:])
    return [*carry, *(map(np.stack, zip(*rows[::order], strict=True)) if rows else empty)]
