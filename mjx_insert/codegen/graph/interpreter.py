"""The jaxpr interpreter that all tracers share. Its caller supplies each equation's meaning."""

from collections.abc import Callable, Sequence

import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jaxtyping import PyTree

CALL_PARAMETERS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
"""The parameter that holds the callee, for each primitive that only calls a function."""


def aval_of(atom: Var | Literal) -> ShapedArray:
    """Return the shape and the dtype of a variable or a literal of a jaxpr."""
    return atom.aval  # type: ignore[return-value]  # JAX declares only the base class.


def interpret[Value](
    jaxpr: Jaxpr,
    inputs: Sequence[object],
    apply: Callable[[JaxprEqn, list[Value]], PyTree],
    convert: Callable[[PyTree, ShapedArray], Value] = lambda value, _aval: value,
    inline: bool = True,
) -> list[Value]:
    """Evaluate a jaxpr one equation at a time, and return its results.

    Args:
        jaxpr: The traced function.
        inputs: The values of its constants, and then those of its arguments.
        apply: Evaluates an equation on its operands. Like `Primitive.bind`, it returns one value,
            or a sequence if the primitive has multiple results.
        convert: Takes a literal, an input or a result, with its abstract value, to the form that
            `apply` works on.
        inline: Whether to walk into nested calls, which discards any `custom_jvp` rule.
    """
    values: dict[Var, Value] = {}

    def write(variables: Sequence[Var], results: Sequence[object]) -> None:
        for variable, result in zip(variables, results, strict=True):
            values[variable] = convert(result, aval_of(variable))

    def read(atom: Var | Literal) -> Value:
        return convert(atom.val, aval_of(atom)) if isinstance(atom, Literal) else values[atom]

    write([*jaxpr.constvars, *jaxpr.invars], inputs)
    for equation in jaxpr.eqns:
        primitive = equation.primitive
        operands = [read(atom) for atom in equation.invars]
        if inline and primitive.name in CALL_PARAMETERS:
            callee = equation.params[CALL_PARAMETERS[primitive.name]]
            result: PyTree = interpret(callee.jaxpr, [*callee.consts, *operands], apply, convert)
        else:
            result = apply(equation, operands)
        write(equation.outvars, result if primitive.multiple_results else [result])
    return [read(atom) for atom in jaxpr.outvars]


def bind(equation: JaxprEqn, operands: Sequence[object], **overrides: object) -> PyTree:
    """Evaluate an equation with JAX itself, with any of its parameters overridden."""
    primitive = equation.primitive
    return primitive.bind(*operands, **primitive.get_bind_params(equation.params | overrides))


def unroll_scan(
    equation: JaxprEqn,
    operands: list[np.ndarray],
    call: Callable[[ClosedJaxpr, list[np.ndarray]], list[np.ndarray]],
) -> list[np.ndarray]:
    """Return the results of a `scan` over NumPy arrays. `call` evaluates its body once."""
    body = equation.params["jaxpr"]
    # Constants, carries and scanned operands are told apart by rank, since the `scan` parameters
    # that count them differ between releases of JAX. Only an array that is scanned over, or
    # stacked, has one more axis than it has in the body.
    results = zip(equation.outvars, body.out_avals, strict=True)
    carry_count = sum(aval_of(outer).ndim == inner.ndim for outer, inner in results)
    arguments = zip(operands, body.in_avals, strict=True)
    first_scanned = sum(outer.ndim == inner.ndim for outer, inner in arguments)
    constants = operands[: first_scanned - carry_count]
    carry = operands[first_scanned - carry_count : first_scanned]
    scanned = operands[first_scanned:]

    direction = -1 if equation.params["reverse"] else 1
    rows = []
    for index in range(equation.params["length"])[::direction]:
        outputs = call(body, constants + carry + [array[index] for array in scanned])
        carry = outputs[:carry_count]
        rows.append(outputs[carry_count:])
    if not rows:
        return carry + [np.zeros(aval_of(each).shape) for each in equation.outvars[carry_count:]]
    return carry + [np.stack(column) for column in zip(*rows[::direction], strict=True)]
