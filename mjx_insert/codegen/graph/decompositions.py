"""JAX's larger primitives in terms of its elementary ones, for arrays small enough to unroll."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from mjx_insert.codegen.graph.interpreter import aval_of, bind

Decomposition = Callable[..., Array | Sequence[Array]]
"""A JAX function from an equation's operands to its results."""

_CUMULATIVE = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}
_FORMULAS: dict[str, Decomposition] = {
    "polynomial": lambda x, *terms: functools.reduce(lambda y, term: y * x + term, terms[::-1]),
    "fma": lambda a, b, c: a * b + c,
    "fmuladd": lambda a, b, c: a * b + c,
    "device_put": lambda *arrays: arrays,
    "sharding_constraint": lambda *arrays: arrays,
    # These compare in the total order that a search uses, in which NaN comes last.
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
# The operands that are indices, for each primitive that takes some.
_INDEX_OPERANDS = {
    "gather": slice(1, 2),
    "scatter": slice(1, 2),
    "scatter-add": slice(1, 2),
    "scatter-sub": slice(1, 2),
    "dynamic_slice": slice(1, None),
    "dynamic_update_slice": slice(2, None),
}


def decomposition(equation: JaxprEqn, is_constant: Sequence[bool]) -> Decomposition | None:
    """Return a function that computes an equation from simpler primitives, or None.

    The result is None if all operands are constant, or if the primitive has no decomposition.

    Args:
        equation: The equation to decompose.
        is_constant: Whether each of its operands is known while tracing.
    """
    name = equation.primitive.name
    parameters = equation.params
    if all(is_constant):
        return None
    if name in _INDEX_OPERANDS and not all(is_constant[_INDEX_OPERANDS[name]]):
        return _dynamic_indexing(equation)
    if name in _FORMULAS:
        return _FORMULAS[name]
    if name in _CUMULATIVE:
        return functools.partial(lax.associative_scan, _CUMULATIVE[name], **parameters)
    if name == "argmax":
        return functools.partial(_index_of_extreme, jnp.max, **parameters)
    if name == "argmin":
        return functools.partial(_index_of_extreme, jnp.min, **parameters)
    if name == "top_k":
        return functools.partial(_top_k, parameters["k"], parameters["axis"])
    if name == "sort":
        return functools.partial(_sort, **parameters)
    if name in _LINEAR_ALGEBRA:
        function: Decomposition = functools.partial(_LINEAR_ALGEBRA[name], **parameters)
        for _ in range(aval_of(equation.invars[0]).ndim - 2):
            function = jax.vmap(function)
        return function
    return None


def _dynamic_indexing(equation: JaxprEqn) -> Decomposition | None:
    """Return an indexing operation as a selection among its results at every constant index.

    Return None for a scatter that writes at several indices that are not constants.
    """
    parameters = equation.params

    def dynamic_slice(x: Array, *starts: Array) -> Array:
        highest = np.subtract(x.shape, parameters["slice_sizes"]).tolist()
        return _select_among_indices(starts, 0, highest, lambda at: bind(equation, [x, *at]))

    def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
        highest = np.subtract(x.shape, update.shape).tolist()
        update_at = functools.partial(lax.dynamic_update_slice, x, update)
        return _select_among_indices(starts, 0, highest, update_at)

    def bind_at(x: Array, indices: Array, updates: list[Array], at: list[np.int32]) -> Array:
        same_everywhere = np.broadcast_to(np.array(at).astype(indices.dtype), indices.shape)
        return bind(equation, [x, same_everywhere, *updates])

    # A gather and a scatter also try one index beyond each end, which is out of range.
    def gather(x: Array, indices: Array) -> Array:
        offset_axes = parameters["dimension_numbers"].offset_dims
        starts = [jnp.expand_dims(start, offset_axes) for start in jnp.unstack(indices, axis=-1)]
        highest = [x.shape[axis] for axis in parameters["dimension_numbers"].start_index_map]
        gather_at = functools.partial(bind_at, x, indices, [])
        return _select_among_indices(starts, -1, highest, gather_at)

    def scatter(x: Array, indices: Array, updates: Array) -> Array:
        highest = [x.shape[axis] for axis in scattered_axes]
        scatter_at = functools.partial(bind_at, x, indices, [updates])
        return _select_among_indices(jnp.unstack(indices.ravel()), -1, highest, scatter_at)

    match equation.primitive.name:
        case "dynamic_slice":
            return dynamic_slice
        case "dynamic_update_slice":
            return dynamic_update_slice
        case "gather":
            return gather
    scattered_axes = parameters["dimension_numbers"].scatter_dims_to_operand_dims
    has_one_index = aval_of(equation.invars[1]).size == len(scattered_axes)
    return scatter if has_one_index else None


def _select_among_indices(
    indices: Sequence[Array],
    lowest: int,
    highest: Sequence[int],
    result_at: Callable[[list[np.int32]], Array],
) -> Array:
    """Return the result at unknown indices, each of which is clipped to its range first."""
    clipped = [
        jnp.clip(index.astype(int), lowest, high)
        for index, high in zip(indices, highest, strict=True)
    ]
    ranges = [range(lowest, high + 1) for high in highest]
    selected = None
    for candidate in itertools.product(*ranges):
        matches = functools.reduce(jnp.logical_and, map(jnp.equal, clipped, candidate))
        result = result_at([np.int32(index) for index in candidate])
        selected = result if selected is None else jnp.where(matches, result, selected)
    return jnp.asarray(selected)


def _index_of_extreme(
    extreme: Callable[..., Array], x: Array, axes: tuple[int], index_dtype: np.dtype
) -> Array:
    """Return the first index of the maximum or the minimum along an axis, or that of a NaN."""
    (axis,) = axes
    best = extreme(x, axes, keepdims=True)
    indices = lax.broadcasted_iota(index_dtype, x.shape, axis)
    return jnp.where((x == best) | (x != x), indices, x.shape[axis]).min(axes)


def _sort(*arrays: Array, dimension: int, num_keys: int, **_: object) -> list[Array]:
    """Sort by odd-even transposition, which is stable. NaN comes last."""
    rows = [jnp.moveaxis(array, dimension, 0) for array in arrays]
    indices = np.arange(len(rows[0]))
    for phase in indices:
        partners = np.clip(indices + 1 - 2 * ((indices + phase) % 2), 0, indices[-1])
        lower = np.minimum(indices, partners)
        upper = np.maximum(indices, partners)
        swap = jnp.array(False)
        for key in reversed(rows[:num_keys]):
            a = key[lower]
            b = key[upper]
            swap = (a > b) | ((a != a) & (b == b)) | ((a == b) & swap)
        rows = [jnp.where(swap, array[partners], array) for array in rows]
    return [jnp.moveaxis(array, 0, dimension) for array in rows]


def _top_k(k: int, axis: int, x: Array) -> list[Array]:
    """Return the `k` largest values along an axis, and their indices."""
    indices = lax.slice_in_dim(jnp.argsort(-x, axis), 0, k, axis=axis)
    return [jnp.take_along_axis(x, indices, axis), indices]


def _cholesky(matrix: Array) -> Array:
    """Return the lower Cholesky factor."""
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
    **_: object,
) -> Array:
    """Solve a triangular system by substitution, with the options of `lax.linalg`."""
    if transpose_a == left_side:
        a = a.T
        lower = not lower
    rows = jnp.unstack(b if left_side else b.T)
    solved: dict[int, Array] = {}
    for i in range(len(a)) if lower else reversed(range(len(a))):
        residual = rows[i] - sum(a[i, j] * row for j, row in solved.items())
        solved[i] = residual if unit_diagonal else residual / a[i, i]
    return jnp.stack([solved[i] for i in range(len(a))], 0 if left_side else 1)


def _lu(matrix: Array) -> list[Array]:
    """Return the LU factors with partial pivoting, the pivots and the permutation of the rows."""
    rows = np.arange(matrix.shape[0])
    columns = np.arange(matrix.shape[1])
    permutation = jnp.asarray(rows)
    pivots = []
    for i in range(min(matrix.shape)):
        pivot = i + jnp.argmax(abs(matrix[i:, i]))
        pivots.append(pivot)
        # Swap row i with the pivot's row. A product with the mask picks that row.
        is_pivot = (rows == pivot) & (rows >= i)
        swapped = jnp.where(is_pivot, permutation[i], permutation)
        permutation = swapped.at[i].set(permutation @ is_pivot)
        matrix = jnp.where(is_pivot[:, None], matrix[i], matrix).at[i].set(is_pivot @ matrix)
        factors = jnp.where(rows > i, matrix[:, i], 0) / jnp.where(matrix[i, i], matrix[i, i], 1)
        matrix -= jnp.outer(factors, jnp.where(columns > i, matrix[i], 0))
        matrix = jnp.where((rows > i)[:, None] & (columns == i), factors[:, None], matrix)
    return [matrix, jnp.stack(pivots), permutation]


_LINEAR_ALGEBRA: dict[str, Decomposition] = {
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "lu": _lu,
}
