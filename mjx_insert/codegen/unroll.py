"""Runs a traced JAX function on arrays of scalars, which turns it into a `Graph`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from mjx_insert.codegen.interpreter import interpret
from mjx_insert.codegen.scalars import OPERATIONS, Graph
from mjx_insert.errors import EngineError

_CHAIN = 16  # a longer sum is taken by halves
_REDUCTIONS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}

# Operations in terms of the graph's own. The first argument applies one of those to arrays.
_COMPOSITES: dict[str, Any] = {
    "gt": lambda do, a, b: do("lt", b, a),
    "ge": lambda do, a, b: do("le", b, a),
    "ne": lambda do, a, b: do("sub", 1.0, do("eq", a, b)),
    "select_n": lambda do, *cases: do("select", *cases),
    "square": lambda do, a: do("mul", a, a),
    "rsqrt": lambda do, a: do("div", 1.0, do("sqrt", a)),
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "and": lambda do, a, b: do("mul", a, b),
    "or": lambda do, a, b: do("max", a, b),
    "not": lambda do, a: do("sub", 1.0, a),
}

# Operations that only move values. NumPy is much quicker than a compile for each.
_MOVES: dict[str, Callable[..., Any]] = {
    "copy": lambda a, **_: a,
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


class Arithmetic(Protocol):
    """A way to hold arrays in which some numbers are unknown. `Graph` describes the methods."""

    def array(self, value: Any) -> np.ndarray: ...

    def numbers(self, array: np.ndarray) -> np.ndarray | None: ...

    def map(self, operation: str, *arrays: Any) -> np.ndarray: ...


def unroll(graph: Graph, jaxpr: Any, inputs: Sequence[Any]) -> list[np.ndarray]:
    """The results of a jaxpr, given its constants and then its arguments.

    Each value is an array of numbers, or of the graph's scalars.
    """
    return interpret(jaxpr, inputs, functools.partial(run, graph), lambda x, _: graph.array(x))


def run(arithmetic: Arithmetic, equation: Any, operands: list[np.ndarray]) -> Any:
    """One equation of a jaxpr. Raises `EngineError` if it is not plain arithmetic or a move."""
    name, parameters, do = equation.primitive.name, equation.params, arithmetic.map
    if not equation.outvars:
        raise EngineError(f"The operation {name!r} cannot be turned into C.")
    kind = equation.outvars[0].aval.dtype.kind
    if name in _MOVES:
        return _MOVES[name](*operands, **parameters)
    if name in _INDEXED:
        return _move_by_index(arithmetic, equation, operands, _INDEXED[name])
    if name == "iota":
        return np.indices(parameters["shape"])[parameters["dimension"]]
    # Integers are held as floats, which is right until they are divided, cut or read as bits.
    if name == "convert_element_type" and (kind == "f" or equation.invars[0].aval.dtype == bool):
        return operands[0]
    if name in OPERATIONS and (kind == "f" or name != "div"):
        return do(name, *operands)
    if name in _LOGIC and kind == "b":
        return _LOGIC[name](do, *operands)
    if name in _COMPOSITES and len(operands) <= 3:
        return _COMPOSITES[name](do, *operands)
    if name == "integer_pow" and parameters["y"] > 0:
        return functools.reduce(functools.partial(do, "mul"), operands * parameters["y"])
    if name in _REDUCTIONS:
        return _reduce(do, _REDUCTIONS[name], operands[0], parameters["axes"])
    if name == "dot_general":
        return _dot(do, operands[0], operands[1], parameters["dimension_numbers"])
    if all(arithmetic.numbers(each) is not None for each in operands):
        return _bind(equation, _typed(equation, map(arithmetic.numbers, operands)), parameters)
    raise EngineError(f"The operation {name!r} cannot be turned into C.")


def _reduce(do: Callable[..., Any], operation: str, array: np.ndarray, axes: Sequence[int]) -> Any:
    rows = np.moveaxis(array, axes, range(len(axes)))
    if not rows.size:
        return np.zeros(rows.shape[len(axes) :])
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
