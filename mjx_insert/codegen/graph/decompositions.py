"""JAX's larger operations, written in its plain ones for arrays small enough to unroll."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

_CUMULATIVE = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}
_FORMULAS: dict[str, Callable[..., Any]] = {
    "polynomial": lambda x, *terms: functools.reduce(lambda y, term: y * x + term, terms[::-1]),
    **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c: a * b + c),
    **dict.fromkeys(("device_put", "sharding_constraint"), lambda *arrays: arrays),
    # The orders of a search, in which NaN comes last.
    "lt_to": lambda a, b: (a < b) | ((a == a) & (b != b)),
    "le_to": lambda a, b: (a <= b) | (b != b),
    "eq_to": lambda a, b: (a == b) | ((a != a) & (b != b)),
    "clamp": lambda low, x, high: jnp.where(x >= high, high, jnp.where(x <= low, low, x)),
    "asinh": lambda x: jnp.where(x < 0, -1, 1) * jnp.log1p(abs(x) + x * x / (1 + jnp.hypot(1, x))),
    "acosh": lambda x: jnp.log1p(x - 1 + jnp.sqrt((x - 1) * (x + 1))),
    "atanh": lambda x: (jnp.log1p(x) - jnp.log1p(-x)) / 2,
    "cbrt": lambda x: jnp.sign(x) * abs(x) ** (1 / 3),
    "log2": lambda x: jnp.log(x) / np.log(2),
    "sinpi": lambda x: jnp.sin(np.pi * x),
    "cospi": lambda x: jnp.cos(np.pi * x),
}
# For each, the positions of the arguments that are indices.
_INDICES = {"gather": slice(1, 2), "dynamic_slice": slice(1, None)}
_INDICES |= {"scatter": slice(1, 2), "scatter-add": slice(1, 2), "scatter-sub": slice(1, 2)}
_INDICES |= {"dynamic_update_slice": slice(2, None)}


def decomposition(equation: Any, known: Sequence[bool]) -> Callable[..., Any] | None:
    """A function of the operands that gives the equation's results, if it needs one."""
    name, parameters = equation.primitive.name, equation.params
    if all(known):
        return None
    if name in _INDICES and not all(known[_INDICES[name]]):
        return _by_unknown_indices(equation)
    if name in _CUMULATIVE:
        return lambda x: lax.associative_scan(_CUMULATIVE[name], x, **parameters)
    if name in ("argmax", "argmin"):
        return functools.partial(_place_of, name == "argmax", **parameters)
    if name in _FORMULAS:
        return _FORMULAS[name]
    if name == "top_k":
        return functools.partial(_top, parameters["k"], parameters["axis"])
    if name == "sort":
        return functools.partial(_sort, **parameters)
    if name in _MATRICES:
        function: Any = functools.partial(_MATRICES[name], **parameters)
        for _ in range(equation.invars[0].aval.ndim - 2):
            function = jax.vmap(function)
        return function
    return None


def _by_unknown_indices(equation: Any) -> Callable[..., Any] | None:
    name, parameters = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        return lambda x, *starts: _choose(
            starts,
            np.subtract(x.shape, parameters["slice_sizes"]),
            lambda at: lax.dynamic_slice_p.bind(x, *at, **parameters),
        )
    if name == "dynamic_update_slice":
        return lambda x, new, *starts: _choose(
            starts, np.subtract(x.shape, new.shape), lambda at: lax.dynamic_update_slice(x, new, at)
        )
    numbers = parameters["dimension_numbers"]
    axes = numbers.start_index_map if name == "gather" else numbers.scatter_dims_to_operand_dims

    def gather(x: Array, indices: Array) -> Array:
        # Each index chooses among the gathers that have the same index everywhere.
        starts = [
            jnp.expand_dims(each, numbers.offset_dims) for each in jnp.unstack(indices, axis=-1)
        ]
        return _choose(
            starts, [x.shape[axis] for axis in axes], lambda at: bind(x, indices, at), -1
        )

    def scatter(x: Array, indices: Array, new: Array) -> Array:
        starts = jnp.unstack(indices.ravel())
        return _choose(starts, [x.shape[a] for a in axes], lambda at: bind(x, indices, at, new), -1)

    def bind(x: Array, indices: Array, at: Any, *new: Array) -> Array:
        same = np.broadcast_to(np.array(at).astype(indices.dtype), indices.shape)
        return equation.primitive.bind(x, same, *new, **parameters)

    if name == "gather":
        return gather
    return scatter if equation.invars[1].aval.size == len(axes) else None


def _choose(starts: Any, lasts: Any, result: Callable[[Any], Array], first: int = 0) -> Array:
    """The result at these starts, each clipped to between `first` and its last."""
    ranges, chosen = zip(starts, lasts, strict=True), None
    starts = [jnp.clip(start.astype(int), first, last) for start, last in ranges]
    for at in itertools.product(*(range(first, last + 1) for last in lasts)):
        here = functools.reduce(jnp.logical_and, map(jnp.equal, starts, at))
        own = result([*map(np.int32, at)])
        chosen = own if chosen is None else jnp.where(here, own, chosen)
    return jnp.asarray(chosen)


def _place_of(most: bool, x: Array, axes: tuple[int], index_dtype: Any) -> Array:
    best = (jnp.max if most else jnp.min)(x, axes, keepdims=True)
    places = lax.broadcasted_iota(index_dtype, x.shape, axes[0])
    return jnp.where((x == best) | (x != x), places, x.shape[axes[0]]).min(axes)


def _sort(*arrays: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    """An odd-even transposition sort, which is stable. NaN comes last."""
    rows = [jnp.moveaxis(each, dimension, 0) for each in arrays]
    places = np.arange(len(rows[0]))
    for turn in places:
        partners = np.clip(places + 1 - 2 * ((places + turn) % 2), 0, places[-1])
        low, high, swap = (
            np.minimum(places, partners),
            np.maximum(places, partners),
            jnp.array(False),
        )
        for key in reversed(rows[:num_keys]):
            a, b = key[low], key[high]
            swap = (a > b) | ((a != a) & (b == b)) | ((a == b) & swap)
        rows = [jnp.where(swap, each[partners], each) for each in rows]
    return [jnp.moveaxis(each, 0, dimension) for each in rows]


def _top(count: int, axis: int, x: Array) -> list[Array]:
    order = lax.slice_in_dim(jnp.argsort(-x, axis), 0, count, axis=axis)
    return [jnp.take_along_axis(x, order, axis), order]


def _cholesky(matrix: Array) -> Array:
    columns = []
    for i in range(len(matrix)):
        column = jnp.where(np.arange(len(matrix)) >= i, matrix[:, i], 0) / jnp.sqrt(matrix[i, i])
        matrix -= jnp.outer(column, column)
        columns.append(column)
    return jnp.stack(columns, 1)


def _triangular_solve(
    a: Array,
    b: Array,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    unit_diagonal: bool,
    **_: Any,
) -> Array:
    if transpose_a == left_side:
        a, lower = a.T, not lower
    rows, solved = jnp.unstack(b if left_side else b.T), dict[int, Array]()
    for i in range(len(a))[:: 1 if lower else -1]:
        rest = rows[i] - sum(a[i, j] * row for j, row in solved.items())
        solved[i] = rest if unit_diagonal else rest / a[i, i]
    return jnp.stack([solved[i] for i in range(len(a))], 0 if left_side else 1)


def _lu(matrix: Array) -> list[Array]:
    places, columns = np.arange(len(matrix)), np.arange(matrix.shape[1])
    order, pivots = jnp.asarray(places), []
    for i in range(min(matrix.shape)):
        pivots.append(i + jnp.argmax(abs(matrix[i:, i])))
        chosen = (places == pivots[-1]) & (places >= i)
        order = jnp.where(chosen, order[i], order).at[i].set(order @ chosen)
        matrix = jnp.where(chosen[:, None], matrix[i], matrix).at[i].set(chosen @ matrix)
        factors = jnp.where(places > i, matrix[:, i], 0) / jnp.where(matrix[i, i], matrix[i, i], 1)
        matrix -= jnp.outer(factors, jnp.where(columns > i, matrix[i], 0))
        matrix = jnp.where((places > i)[:, None] & (columns == i), factors[:, None], matrix)
    return [matrix, jnp.stack(pivots), order]


_MATRICES: dict[str, Callable[..., Any]] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "lu": _lu,
}
