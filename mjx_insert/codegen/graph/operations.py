"""What each of JAX's plain operations does to arrays in which some numbers are unknown."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from mjx_insert.codegen.graph.scalars import OPERATIONS
from mjx_insert.errors import EngineError

_CHAIN = 16  # a longer sum is taken by halves
_REDUCTIONS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}
_REDUCTIONS |= {"reduce_prod": "mul", "reduce_and": "mul", "reduce_or": "max"}

# Operations in terms of the graph's own. The first argument applies one of those to arrays.
_COMPOSITES: dict[str, Any] = {
    "gt": lambda do, a, b: do("lt", b, a),
    "ge": lambda do, a, b: do("le", b, a),
    "ne": lambda do, a, b: do("sub", 1.0, do("eq", a, b)),
    "select_n": lambda do, index, *cases: _select(do, index, cases),
    "add_any": lambda do, a, b: do("add", a, b),
    "sign": lambda do, a: do("sub", do("lt", 0.0, a), do("lt", a, 0.0)),
    "ceil": lambda do, a: do("neg", do("floor", do("neg", a))),
    "rem": lambda do, a, b: do("sub", a, do("mul", b, _quotient(do, a, b))),
    "is_finite": lambda do, a: do("lt", do("abs", a), math.inf),
    "exp2": lambda do, a: do("pow", 2.0, a),
    "logistic": lambda do, a: _logistic(do, a),
    "tan": lambda do, a: do("div", do("sin", a), do("cos", a)),
    "atan": lambda do, a: do("atan2", a, 1.0),
    "asin": lambda do, a: do("atan2", a, _other_side(do, a)),
    "acos": lambda do, a: do("atan2", _other_side(do, a), a),
    "sinh": lambda do, a: do("mul", 0.5, do("sub", do("expm1", a), do("expm1", do("neg", a)))),
    "cosh": lambda do, a: do("mul", 0.5, do("add", do("exp", a), do("exp", do("neg", a)))),
    "erfc": lambda do, a: do("sub", 1.0, do("erf", a)),
    "one_minus_square": lambda do, a: do("mul", do("sub", 1.0, a), do("add", 1.0, a)),
    "square": lambda do, a: do("mul", a, a),
    "rsqrt": lambda do, a: do("div", 1.0, do("sqrt", a)),
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": lambda do, a, b: do("mul", a, b),
    "or": lambda do, a, b: do("max", a, b),
    "xor": lambda do, a, b: do("sub", 1.0, do("eq", a, b)),
    "not": lambda do, a: do("sub", 1.0, a),
}

# Operations that only move values. NumPy is much quicker than a compile for each.
_MOVES: dict[str, Callable[..., Any]] = {
    "copy": lambda a, **_: a,
    "optimization_barrier": lambda *arrays: arrays,
    "stage": lambda a, **_: a,
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "reshape": lambda a, new_sizes, dimensions, **_: a.transpose(
        dimensions or range(a.ndim)
    ).reshape(new_sizes),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda a, axis: list(np.moveaxis(a, axis, 0)),
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "slice": lambda a, start_indices, limit_indices, strides: a[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * a.ndim))
    ],
    "broadcast_in_dim": lambda a, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(
            a.transpose(np.argsort(broadcast_dimensions)),
            tuple(set(range(len(shape))) - set(broadcast_dimensions)),
        ),
        shape,
    ),
    "rev": lambda a, dimensions: np.flip(a, dimensions),
}
# The same, but by indices: for each, the positions of the arguments that are not those.
_INDEXED = {"gather": [0], "dynamic_slice": [0], "tile": [0], "scatter": [0, 2], "pad": [0, 1]}
_INDEXED |= {"dynamic_update_slice": [0, 1]}


class Arithmetic(Protocol):
    """A way to hold arrays in which some numbers are unknown. `Graph` describes the methods."""

    def array(self, value: Any) -> np.ndarray: ...

    def numbers(self, array: np.ndarray) -> np.ndarray | None: ...

    def map(self, operation: str, *arrays: Any) -> np.ndarray: ...


def run(arithmetic: Arithmetic, equation: Any, operands: list[np.ndarray]) -> Any:
    """One equation of a jaxpr. Raises `EngineError` if it is not plain arithmetic or a move."""
    name, parameters, do = equation.primitive.name, equation.params, arithmetic.map
    if not equation.outvars:
        raise EngineError(f"The operation {name!r} cannot be turned into C.")
    kind = equation.outvars[0].aval.dtype.kind
    if name in _MOVES:
        return _MOVES[name](*operands, **parameters)
    if name in ("scatter-add", "scatter-sub"):
        return _scatter_add(arithmetic, equation, *operands)
    if name in _INDEXED:
        return _move_by_index(arithmetic, equation, operands, _INDEXED[name])
    if name == "iota":
        return np.indices(parameters["shape"])[parameters["dimension"]]
    known = all(arithmetic.numbers(each) is not None for each in operands)
    if known and kind == "u":  # which may wrap around
        return _bind(equation, _typed(equation, map(arithmetic.numbers, operands)), parameters)
    if kind in "iu" and equation.outvars[0].aval.dtype.itemsize < 4 and not known:
        raise EngineError("Integers of fewer than 32 bits cannot be turned into C.")
    # Integers are held as floats, which is right below 2**24, unless they are read as bits.
    if name == "convert_element_type" and kind in "fiub":
        return _convert(do, operands[0], equation.invars[0].aval.dtype.kind, kind)
    if name == "div" and kind in "iu":
        return _quotient(do, *operands)
    if name == "round":
        return _round(do, operands[0], parameters["rounding_method"])
    if name in OPERATIONS and kind in "fiub":
        return do(name, *operands)
    if name in _LOGIC and kind == "b":
        return _LOGIC[name](do, *operands)
    if name in _COMPOSITES and kind in "fiub":
        return _COMPOSITES[name](do, *operands)
    if name == "integer_pow":
        factors, one = operands * abs(parameters["y"]), np.ones(operands[0].shape)
        power = functools.reduce(functools.partial(do, "mul"), factors or [one])
        return power if parameters["y"] >= 0 else do("div", 1.0, power)
    if name in _REDUCTIONS and (kind == "b" or name not in ("reduce_and", "reduce_or")):
        return _reduce(do, _REDUCTIONS[name], operands[0], parameters["axes"])
    if name == "dot_general":
        return _dot(do, operands[0], operands[1], parameters["dimension_numbers"])
    if known:
        return _bind(equation, _typed(equation, map(arithmetic.numbers, operands)), parameters)
    raise EngineError(f"The operation {name!r} cannot be turned into C.")


def _select(do: Callable[..., Any], index: np.ndarray, cases: Sequence[np.ndarray]) -> Any:
    chosen = do("select", index, *cases[:2]) if cases[1:] else cases[0]
    for number, case in enumerate(cases[2:], 2):
        chosen = do("select", do("eq", index, float(number)), chosen, case)
    return chosen


def _truncate(do: Callable[..., Any], a: np.ndarray) -> Any:
    return do("mul", _COMPOSITES["sign"](do, a), do("floor", do("abs", a)))


def _quotient(do: Callable[..., Any], a: np.ndarray, b: np.ndarray) -> Any:
    """Toward zero. A division by a constant becomes a product, which may be just off."""
    size, step = do("abs", a), do("abs", b)
    count = do("floor", do("div", size, step))
    rest = do("sub", size, do("mul", count, step))
    count = do("add", count, do("sub", do("le", step, rest), do("lt", rest, 0.0)))
    return do("mul", do("stop_gradient", count), _COMPOSITES["sign"](do, do("mul", a, b)))


def _round(do: Callable[..., Any], a: np.ndarray, method: Any) -> Any:
    below = do("floor", a)
    rest, tie = do("sub", a, below), do("lt", 0.0, a)
    if method == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        tie = do("lt", do("floor", half := do("mul", below, 0.5)), half)
    return do("add", below, do("select", do("eq", rest, 0.5), do("lt", 0.5, rest), tie))


def _convert(do: Callable[..., Any], a: np.ndarray, old: str, new: str) -> Any:
    if new == "b" != old:
        return _COMPOSITES["ne"](do, a, 0.0)
    return _truncate(do, a) if old == "f" != new else a


def _other_side(do: Callable[..., Any], a: np.ndarray) -> Any:
    return do("sqrt", _COMPOSITES["one_minus_square"](do, a))


def _logistic(do: Callable[..., Any], a: np.ndarray) -> Any:
    """Neither it nor a derivative overflows."""
    small = do("exp", do("neg", do("abs", a)))
    return do("div", do("select", do("lt", a, 0.0), 1.0, small), do("add", 1.0, small))


def _scatter_add(
    arithmetic: Arithmetic, equation: Any, array: np.ndarray, indices: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """Its transpose is a gather, which gives the place that each new value is added to."""
    if (known := arithmetic.numbers(indices)) is None:
        raise EngineError("Several indices that are not constants cannot be turned into C.")
    known, blank = known.astype(equation.invars[1].aval.dtype), np.zeros(array.shape, "f")

    def scatter(new: Any) -> Any:
        return equation.primitive.bind(blank, known, new, **equation.params)

    with jax.core.eval_context():
        gather = jax.vjp(scatter, np.zeros(new.shape, "f"))[1]
        (places,) = gather(np.arange(1, array.size + 1, dtype="f").reshape(array.shape))
    totals = np.append(array.flat[:1], array)  # the first takes what falls outside
    for place, value in zip(np.asarray(places, int).flat, new.flat, strict=True):
        operation = "sub" if place < 0 else "add"
        totals[abs(place)] = arithmetic.map(operation, totals[abs(place)], value).item()
    return totals[1:].reshape(array.shape)


def _reduce(do: Callable[..., Any], operation: str, array: np.ndarray, axes: Sequence[int]) -> Any:
    rows = np.moveaxis(array, axes, range(len(axes)))
    if not rows.size:
        return np.full(rows.shape[len(axes) :], float(operation == "mul"))
    rows = rows.reshape(-1, *rows.shape[len(axes) :])
    while len(rows) > _CHAIN:
        half = len(rows) // 2
        rows = np.concatenate([do(operation, rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return functools.reduce(functools.partial(do, operation), rows)


def _dot(do: Callable[..., Any], a: np.ndarray, b: np.ndarray, dimensions: Any) -> Any:
    (summed_a, summed_b), (batch_a, batch_b) = dimensions
    free_a = [axis for axis in range(a.ndim) if axis not in (*summed_a, *batch_a)]
    free_b = [axis for axis in range(b.ndim) if axis not in (*summed_b, *batch_b)]
    a, b = a.transpose(*summed_a, *batch_a, *free_a), b.transpose(*summed_b, *batch_b, *free_b)
    shared = len(summed_a) + len(batch_a)
    a = a.reshape(a.shape + (1,) * len(free_b))
    b = b.reshape(b.shape[:shared] + (1,) * len(free_a) + b.shape[shared:])
    return _reduce(do, "add", do("mul", a, b), range(len(summed_a)))


def _move_by_index(
    arithmetic: Arithmetic, equation: Any, operands: list[np.ndarray], moved: list[int]
) -> np.ndarray:
    """Moves the values' positions in a table instead, and looks the values up afterwards."""
    arrays: list[Any] = [
        np.zeros(0) if i in moved else arithmetic.numbers(x) for i, x in enumerate(operands)
    ]
    if any(each is None for each in arrays):
        raise EngineError("An index that is not a constant cannot be turned into C.")
    arrays, parameters = _typed(equation, arrays), dict(equation.params)
    if equation.primitive.name == "dynamic_slice":
        ends = np.subtract(operands[0].shape, sizes := parameters["slice_sizes"])
        starts = np.clip(arrays[1:], 0, ends)
        return operands[0][tuple(map(slice, starts, starts + sizes))]
    # What a gather gives out of range comes first in the table.
    fill = parameters.get("fill_value")
    table = arithmetic.array([np.nan if fill is None else fill])
    if "fill_value" in parameters:
        parameters["fill_value"] = 0
    for position in moved:
        values = operands[position]
        arrays[position] = len(table) + np.arange(values.size, dtype=np.int32).reshape(values.shape)
        table = np.append(table, values)
    return table[np.asarray(_bind(equation, arrays, parameters))]


def _typed(equation: Any, operands: Iterable[Any]) -> list[Any]:
    return [x.astype(atom.aval.dtype) for x, atom in zip(operands, equation.invars, strict=True)]


def _bind(equation: Any, arrays: list[np.ndarray], parameters: dict[str, Any]) -> Any:
    with jax.core.eval_context():  # now, even while an outer function is being traced
        return equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(parameters))
