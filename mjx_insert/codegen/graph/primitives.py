"""JAX's elementary primitives, evaluated on arrays that mix constants and symbolic values."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Protocol

import jax
import numpy as np
from jax.extend.core import JaxprEqn
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from mjx_insert.codegen.graph.interpreter import aval_of, bind
from mjx_insert.codegen.graph.scalars import OPERATIONS
from mjx_insert.errors import EngineError

_MAX_SEQUENTIAL_TERMS = 16  # A longer reduction is done pairwise.


class ArrayBuilder(Protocol):
    """A recorder of operations on arrays of constants and symbolic values: `Graph` or `Program`."""

    def asarray(self, value: ArrayLike) -> np.ndarray:
        """Return numbers in the builder's own representation."""

    def constant_value(self, array: np.ndarray) -> np.ndarray | None:
        """Return an array's numbers, or None if any element is symbolic."""

    def map(self, operation: str, *arrays: ArrayLike) -> np.ndarray:
        """Apply one of `OPERATIONS` to each element, with broadcasting."""


Apply = Callable[..., np.ndarray]
"""The `map` method of an `ArrayBuilder`."""


def evaluate_primitive(
    builder: ArrayBuilder, equation: JaxprEqn, operands: list[np.ndarray]
) -> np.ndarray | Sequence[np.ndarray]:
    """Return the result of one equation, or its results if the primitive has several.

    Raises:
        EngineError: If an operand is symbolic, and the equation is neither elementary arithmetic
            nor a rearrangement of values, such as a slice or a transpose.
    """
    name = equation.primitive.name
    if not equation.outvars:
        raise _unsupported(name)
    if name in _MOVEMENTS:
        return _MOVEMENTS[name](*operands, **equation.params)
    if name in _MOVED_OPERANDS:
        return _move_by_index(builder, equation, operands)
    if name in ("scatter-add", "scatter-sub"):
        return _scatter_add(builder, equation, *operands)
    if name == "iota":
        return np.indices(equation.params["shape"])[equation.params["dimension"]]

    dtype = aval_of(equation.outvars[0]).dtype
    all_constant = all(builder.constant_value(operand) is not None for operand in operands)
    if dtype.kind in "iu" and dtype.itemsize < 4 and not all_constant:
        raise EngineError("Integers of fewer than 32 bits cannot be turned into C.")
    # Unsigned constants may wrap around, which only JAX's own arithmetic does.
    if not (all_constant and dtype.kind == "u"):
        result = _arithmetic(builder.map, equation, operands)
        if result is not None:
            return result
    if all_constant:
        return _bind_now(equation, _constant_operands(builder, equation, operands))
    raise _unsupported(name)


def _unsupported(name: str) -> EngineError:
    return EngineError(f"The operation {name!r} cannot be turned into C.")


def _bind_now(equation: JaxprEqn, operands: list[np.ndarray], **overrides: object) -> PyTree:
    """Evaluate an equation on numbers at once, even while an outer function is being traced."""
    with jax.core.eval_context():
        return bind(equation, operands, **overrides)


def _constant_operands(
    builder: ArrayBuilder, equation: JaxprEqn, operands: list[np.ndarray]
) -> list[np.ndarray]:
    """Return constant operands as arrays of the dtypes that the equation takes."""
    return [
        np.asarray(builder.constant_value(operand)).astype(aval_of(atom).dtype)
        for operand, atom in zip(operands, equation.invars, strict=True)
    ]


def _arithmetic(apply: Apply, equation: JaxprEqn, operands: list[np.ndarray]) -> np.ndarray | None:
    """Return the result of an arithmetic primitive, or None for any other primitive.

    Integers are held as floats, which is exact below 2**24 unless they are read as bits.
    """
    name = equation.primitive.name
    parameters = equation.params
    kind = aval_of(equation.outvars[0]).dtype.kind
    is_real = kind in "fiub"
    if name == "convert_element_type" and is_real:
        return _convert(apply, operands[0], aval_of(equation.invars[0]).dtype.kind, kind)
    if name == "div" and kind in "iu":
        return _integer_quotient(apply, *operands)
    if name == "round":
        return _round(apply, operands[0], parameters["rounding_method"])
    if name in OPERATIONS and is_real:
        return apply(name, *operands)
    if name in _LOGICAL and kind == "b":
        return _LOGICAL[name](apply, *operands)
    if name in _COMPOSITES and is_real:
        return _COMPOSITES[name](apply, *operands)
    if name == "integer_pow":
        return _integer_power(apply, operands[0], parameters["y"])
    if name in _REDUCTIONS:
        return _reduce(apply, _REDUCTIONS[name], operands[0], parameters["axes"])
    if name in _LOGICAL_REDUCTIONS and kind == "b":
        return _reduce(apply, _LOGICAL_REDUCTIONS[name], operands[0], parameters["axes"])
    if name == "dot_general":
        return _dot_general(apply, operands[0], operands[1], parameters["dimension_numbers"])
    return None


def _not_equal(apply: Apply, a: np.ndarray, b: ArrayLike) -> np.ndarray:
    return apply("sub", 1.0, apply("eq", a, b))


def _sign(apply: Apply, a: np.ndarray) -> np.ndarray:
    return apply("sub", apply("lt", 0.0, a), apply("lt", a, 0.0))


def _one_minus_square(apply: Apply, a: np.ndarray) -> np.ndarray:
    return apply("mul", apply("sub", 1.0, a), apply("add", 1.0, a))


def _sinh(apply: Apply, a: np.ndarray) -> np.ndarray:
    return apply("mul", 0.5, apply("sub", apply("expm1", a), apply("expm1", apply("neg", a))))


def _cosh(apply: Apply, a: np.ndarray) -> np.ndarray:
    return apply("mul", 0.5, apply("add", apply("exp", a), apply("exp", apply("neg", a))))


def _logistic(apply: Apply, a: np.ndarray) -> np.ndarray:
    """Return the sigmoid, in a form in which neither it nor a derivative overflows."""
    small = apply("exp", apply("neg", apply("abs", a)))
    return apply("div", apply("select", apply("lt", a, 0.0), 1.0, small), apply("add", 1.0, small))


def _select_n(apply: Apply, index: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    """Return `cases[index]`, element by element."""
    if len(cases) == 1:
        return cases[0]
    chosen = apply("select", index, cases[0], cases[1])
    for number in range(2, len(cases)):
        chosen = apply("select", apply("eq", index, float(number)), chosen, cases[number])
    return chosen


def _integer_power(apply: Apply, base: np.ndarray, exponent: int) -> np.ndarray:
    if exponent == 0:
        return np.ones(base.shape)
    power = functools.reduce(functools.partial(apply, "mul"), [base] * abs(exponent))
    return power if exponent > 0 else apply("div", 1.0, power)


def _integer_quotient(apply: Apply, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return `a / b`, rounded toward zero."""
    dividend = apply("abs", a)
    divisor = apply("abs", b)
    quotient = apply("floor", apply("div", dividend, divisor))
    # A division by a constant becomes a product, whose floor may be off by one.
    remainder = apply("sub", dividend, apply("mul", quotient, divisor))
    correction = apply("sub", apply("le", divisor, remainder), apply("lt", remainder, 0.0))
    quotient = apply("add", quotient, correction)
    return apply("mul", apply("stop_gradient", quotient), _sign(apply, apply("mul", a, b)))


def _round(apply: Apply, a: np.ndarray, method: jax.lax.RoundingMethod) -> np.ndarray:
    """Return the nearest whole number. A tie goes to the even one, or away from zero."""
    floor = apply("floor", a)
    fraction = apply("sub", a, floor)
    if method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        half = apply("mul", floor, 0.5)
        tie_goes_up = apply("lt", apply("floor", half), half)
    else:
        tie_goes_up = apply("lt", 0.0, a)
    goes_up = apply("select", apply("eq", fraction, 0.5), apply("lt", 0.5, fraction), tie_goes_up)
    return apply("add", floor, goes_up)


def _convert(apply: Apply, a: np.ndarray, old_kind: str, new_kind: str) -> np.ndarray:
    """Convert an array between two of NumPy's kinds of dtype."""
    if new_kind == "b" and old_kind != "b":
        return _not_equal(apply, a, 0.0)
    if old_kind == "f" and new_kind != "f":
        return apply("mul", _sign(apply, a), apply("floor", apply("abs", a)))
    return a


def _reduce(apply: Apply, operation: str, array: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Reduce an array over some axes with a binary operation."""
    rows = np.moveaxis(array, axes, range(len(axes)))
    shape = rows.shape[len(axes) :]
    if not rows.size:
        return np.full(shape, 1.0 if operation == "mul" else 0.0)
    rows = rows.reshape(-1, *shape)
    while len(rows) > _MAX_SEQUENTIAL_TERMS:
        half = len(rows) // 2
        pairs = apply(operation, rows[:half], rows[half : 2 * half])
        rows = np.concatenate([pairs, rows[2 * half :]])
    return functools.reduce(functools.partial(apply, operation), rows)


def _dot_general(
    apply: Apply, a: np.ndarray, b: np.ndarray, dimensions: jax.lax.DotDimensionNumbers
) -> np.ndarray:
    """Return a tensor product as a broadcast multiplication and a sum."""
    (contracted_a, contracted_b), (batch_a, batch_b) = dimensions
    free_a = [axis for axis in range(a.ndim) if axis not in (*contracted_a, *batch_a)]
    free_b = [axis for axis in range(b.ndim) if axis not in (*contracted_b, *batch_b)]
    a = a.transpose(*contracted_a, *batch_a, *free_a)
    b = b.transpose(*contracted_b, *batch_b, *free_b)
    shared = len(contracted_a) + len(batch_a)
    a = a.reshape(a.shape + (1,) * len(free_b))
    b = b.reshape(b.shape[:shared] + (1,) * len(free_a) + b.shape[shared:])
    return _reduce(apply, "add", apply("mul", a, b), range(len(contracted_a)))


# The primitives that are a short formula in the graph's own operations.
_COMPOSITES: dict[str, Callable[..., np.ndarray]] = {
    "gt": lambda apply, a, b: apply("lt", b, a),
    "ge": lambda apply, a, b: apply("le", b, a),
    "ne": _not_equal,
    "select_n": _select_n,
    "add_any": lambda apply, a, b: apply("add", a, b),
    "sign": _sign,
    "ceil": lambda apply, a: apply("neg", apply("floor", apply("neg", a))),
    "rem": lambda apply, a, b: apply("sub", a, apply("mul", b, _integer_quotient(apply, a, b))),
    "is_finite": lambda apply, a: apply("lt", apply("abs", a), math.inf),
    "exp2": lambda apply, a: apply("pow", 2.0, a),
    "logistic": _logistic,
    "tan": lambda apply, a: apply("div", apply("sin", a), apply("cos", a)),
    "atan": lambda apply, a: apply("atan2", a, 1.0),
    "asin": lambda apply, a: apply("atan2", a, apply("sqrt", _one_minus_square(apply, a))),
    "acos": lambda apply, a: apply("atan2", apply("sqrt", _one_minus_square(apply, a)), a),
    "sinh": _sinh,
    "cosh": _cosh,
    "erfc": lambda apply, a: apply("sub", 1.0, apply("erf", a)),
    "one_minus_square": _one_minus_square,
    "square": lambda apply, a: apply("mul", a, a),
    "rsqrt": lambda apply, a: apply("div", 1.0, apply("sqrt", a)),
}
# These are valid for Booleans only: on integers, the same primitives work bit by bit.
_LOGICAL: dict[str, Callable[..., np.ndarray]] = {
    "and": lambda apply, a, b: apply("mul", a, b),
    "or": lambda apply, a, b: apply("max", a, b),
    "xor": _not_equal,
    "not": lambda apply, a: apply("sub", 1.0, a),
}
_LOGICAL_REDUCTIONS = {"reduce_and": "mul", "reduce_or": "max"}
_REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul", "reduce_max": "max", "reduce_min": "min"}


def _reshape(
    a: np.ndarray, new_sizes: Sequence[int], dimensions: Sequence[int] | None, **_: object
) -> np.ndarray:
    return (a.transpose(dimensions) if dimensions else a).reshape(new_sizes)


def _slice(
    a: np.ndarray,
    start_indices: Sequence[int],
    limit_indices: Sequence[int],
    strides: Sequence[int] | None,
) -> np.ndarray:
    return a[tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))]


def _broadcast_in_dim(
    a: np.ndarray, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: object
) -> np.ndarray:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    in_order = a.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(np.expand_dims(in_order, new_axes), shape)


# The primitives that only move values. NumPy does so much faster than JAX, which compiles each.
_MOVEMENTS: dict[str, Callable[..., np.ndarray | Sequence[np.ndarray]]] = {
    "copy": lambda a, **_: a,
    "stage": lambda a, **_: a,
    "optimization_barrier": lambda *arrays: arrays,
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
    "reshape": _reshape,
    "slice": _slice,
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda a, axis: list(np.moveaxis(a, axis, 0)),
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
}
# The primitives that move values by index, with the positions of the operands that are moved.
# Their other operands are indices.
_MOVED_OPERANDS = {
    "gather": (0,),
    "dynamic_slice": (0,),
    "tile": (0,),
    "scatter": (0, 2),
    "pad": (0, 1),
    "dynamic_update_slice": (0, 1),
}


def _move_by_index(
    builder: ArrayBuilder, equation: JaxprEqn, operands: list[np.ndarray]
) -> np.ndarray:
    """Evaluate an indexing primitive at constant indices.

    JAX runs it on the positions of the values in a table, and the results are looked up there.
    """
    name = equation.primitive.name
    # The table begins with what a gather gives for an index that is out of range.
    fill_value = equation.params.get("fill_value")
    table = builder.asarray([np.nan if fill_value is None else fill_value])
    overrides = {"fill_value": 0} if "fill_value" in equation.params else {}
    arguments = []
    for position, operand in enumerate(operands):
        if position in _MOVED_OPERANDS[name]:
            entries = len(table) + np.arange(operand.size, dtype=np.int32)
            arguments.append(entries.reshape(operand.shape))
            table = np.append(table, operand)
            continue
        indices = builder.constant_value(operand)
        if indices is None:
            raise EngineError("An index that is not a constant cannot be turned into C.")
        arguments.append(indices.astype(aval_of(equation.invars[position]).dtype))
    if name == "dynamic_slice":  # This one is common enough to be worth doing in NumPy.
        sizes = equation.params["slice_sizes"]
        starts = np.clip(arguments[1:], 0, np.subtract(operands[0].shape, sizes))
        return operands[0][tuple(map(slice, starts, starts + sizes))]
    return table[np.asarray(_bind_now(equation, arguments, **overrides))]


def _scatter_add(
    builder: ArrayBuilder,
    equation: JaxprEqn,
    array: np.ndarray,
    indices: np.ndarray,
    updates: np.ndarray,
) -> np.ndarray:
    """Return the result of a `scatter-add` or a `scatter-sub` at constant indices."""
    constant_indices = builder.constant_value(indices)
    if constant_indices is None:
        raise EngineError("Several indices that are not constants cannot be turned into C.")
    typed_indices = constant_indices.astype(aval_of(equation.invars[1]).dtype)

    def scatter(values: jax.Array) -> jax.Array:
        return bind(equation, [np.zeros(array.shape, np.float32), typed_indices, values])

    # The transpose of a scatter is a gather. Applied to the positions, counted from 1, it gives
    # each update's target: negated for a subtraction, and 0 if it is out of range.
    positions = np.arange(1, array.size + 1, dtype=np.float32).reshape(array.shape)
    with jax.core.eval_context():
        _, gather = jax.vjp(scatter, np.zeros(updates.shape, np.float32))
        (targets,) = gather(positions)
    totals = np.append(array.flat[:1], array)  # Entry 0 takes the updates that are out of range.
    for target, update in zip(np.asarray(targets, int).flat, updates.flat, strict=True):
        operation = "sub" if target < 0 else "add"
        totals[abs(target)] = builder.map(operation, totals[abs(target)], update).item()
    return totals[1:].reshape(array.shape)
