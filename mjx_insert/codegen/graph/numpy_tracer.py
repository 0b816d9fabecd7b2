"""The tracer for code that is written for NumPy and JAX alike. It imports no JAX.

This tracer turns the controller and the scoring loop into C, on machines that may have no JAX.
"""

import functools
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Self, cast, overload

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from mjx_insert.codegen.graph.printer import DOUBLE, ConstantTable, CPrinter, CType
from mjx_insert.codegen.graph.scalars import Graph, Node

# The graph's operation for each of NumPy's ufuncs. Booleans are 0 and 1.
_UFUNCS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "negative": "neg",
    "absolute": "abs",
    "maximum": "max",
    "minimum": "min",
    "sqrt": "sqrt",
    "sin": "sin",
    "cos": "cos",
    "tanh": "tanh",
    "less": "lt",
    "less_equal": "le",
    "equal": "eq",
    "bitwise_or": "max",
    "bitwise_and": "mul",
}
_UFUNCS_WITH_SWAPPED_ARGUMENTS = {"greater": "lt", "greater_equal": "le"}

# For each of a vector's three axes, the axis after it and the one before it.
_NEXT = np.array([1, 2, 0])
_PREVIOUS = np.array([2, 0, 1])

# NumPy's functions dispatch to `SymbolicArray`, so its array namespace can be made of them.
_NAMESPACE = types.ModuleType("symbolic_numpy")
vars(_NAMESPACE).update(
    {name: getattr(np, name) for name in (*_UFUNCS, "concatenate", "stack", "where")},
    astype=lambda array, dtype: array,
    cross=lambda a, b: a[..., _NEXT] * b[..., _PREVIOUS] - a[..., _PREVIOUS] * b[..., _NEXT],
    matmul=lambda a, b, precision: a @ b,
)

_Index = int | slice | types.EllipsisType | np.ndarray | None


class SymbolicArray(NDArrayOperatorsMixin):
    """An array of a graph's scalars, with NumPy's interface. It is never changed in place."""

    dtype = np.dtype(float)

    def __init__(self, graph: Graph, scalars: ArrayLike) -> None:
        self.graph = graph
        self.scalars = np.asarray(scalars, object)
        self.shape = self.scalars.shape
        self.ndim = self.scalars.ndim

    def __len__(self) -> int:
        return len(self.scalars)

    def __bool__(self) -> bool:
        raise TypeError("Traced code cannot branch on a value.")

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Self:
        return self._wrap(self.scalars[index])

    def __array_namespace__(self) -> types.ModuleType:
        return _NAMESPACE

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: "SymbolicArray | ArrayLike", **options: object
    ) -> "SymbolicArray":
        name = ufunc.__name__
        operands = [_scalars_of(self.graph, each) for each in inputs]
        if name == "matmul":
            a, b = map(self._wrap, operands)
            return _matmul(a, b)
        if name in _UFUNCS_WITH_SWAPPED_ARGUMENTS:
            return self._wrap(self.graph.map(_UFUNCS_WITH_SWAPPED_ARGUMENTS[name], *operands[::-1]))
        return self._wrap(self.graph.map(_UFUNCS[name], *operands))

    def __array_function__(
        self,
        function: Callable[..., np.ndarray],
        classes: Collection[type],
        arguments: Sequence[np.ndarray],
        options: Mapping[str, object],
    ) -> Self:
        if function is np.where:
            condition, if_true, if_false = (_scalars_of(self.graph, each) for each in arguments)
            return self._wrap(self.graph.map("select", condition, if_false, if_true))
        # The other functions join a sequence of arrays, as `np.concatenate` does.
        arrays, *others = arguments
        parts = [_scalars_of(self.graph, array) for array in arrays]
        return self._wrap(function(parts, *others, **options))

    @property
    def T(self) -> Self:
        """The transposed array."""
        return self._wrap(self.scalars.T)

    def dot(self, other: "SymbolicArray | ArrayLike") -> "SymbolicArray":
        """Return the product with a vector or a matrix."""
        return self @ other

    def sum(self, axis: int | None = None) -> Self:
        """Return the sum over one axis, or over all of them."""
        rows = self.scalars.ravel() if axis is None else np.moveaxis(self.scalars, axis, 0)
        return self._wrap(functools.reduce(functools.partial(self.graph.map, "add"), rows))

    def reshape(self, *shape: int | tuple[int, ...]) -> Self:
        """Return the same scalars in another shape."""
        return self._wrap(self.scalars.reshape(np.hstack(shape).astype(int)))

    def swapaxes(self, first: int, second: int) -> Self:
        """Return the array with two axes exchanged."""
        return self._wrap(self.scalars.swapaxes(first, second))

    def astype(self, dtype: DTypeLike) -> Self:
        """Return the array itself, since Booleans are already held as 0 and 1."""
        return self

    def _wrap(self, scalars: ArrayLike) -> Self:
        """Return scalars of the same graph as a symbolic array."""
        return type(self)(self.graph, scalars)


def _scalars_of(graph: Graph, array: SymbolicArray | ArrayLike) -> np.ndarray:
    """Return a symbolic array, or an array of numbers, as an array of the graph's scalars."""
    return array.scalars if isinstance(array, SymbolicArray) else graph.asarray(array)


def _matmul(a: SymbolicArray, b: SymbolicArray) -> SymbolicArray:
    if b.ndim == 1:
        return (a * b).sum(-1)
    if a.ndim == 1:
        return (a[..., None] * b).sum(-2)
    return (a[..., None] * b[..., None, :, :]).sum(-2)


class CTracer:
    """A tracer of NumPy code into the bodies of C functions.

    Declare a function's arguments, which are `SymbolicArray`s. Compute with them as with NumPy
    arrays, and pass the results to `body`.

    Args:
        c_type: The type of every number.
        literal_constants: Whether constants are printed in the source. Otherwise they are collected
            in `table`, and the C reads them from an array named `k`.
    """

    def __init__(self, c_type: CType = DOUBLE, literal_constants: bool = False) -> None:
        self.table = ConstantTable("k[{}]")
        self._c_type = c_type
        self._literal_constants = literal_constants
        self._graph = Graph()
        self._reads: dict[Node, str] = {}

    def argument(self, name: str, size: int) -> np.ndarray:
        """Return a symbolic vector that stands for the C array `name`, of `size` elements."""
        return self._declare([f"{name}[{index}]" for index in range(size)])

    @overload
    def parts(self, name: str, *examples: np.ndarray) -> Sequence[np.ndarray]: ...

    @overload
    def parts(self, name: str, *examples: np.ndarray | None) -> Sequence[np.ndarray | None]: ...

    def parts(self, name: str, *examples: np.ndarray | None) -> Sequence[np.ndarray | None]:
        """Return the C array `name` as consecutive symbolic arrays of the examples' shapes.

        An example that is None takes no elements, and gives None.
        """
        whole = self.argument(name, sum(each.size for each in examples if each is not None))
        parts: list[np.ndarray | None] = []
        start = 0
        for example in examples:
            if example is None:
                parts.append(None)
            else:
                parts.append(whole[start : start + example.size].reshape(example.shape))
                start += example.size
        return parts

    def unfolded(self, values: np.ndarray) -> np.ndarray:
        """Return constants as symbolic reads of `table`, so their values do not affect the source.

        Constants that do not pass through this method are folded where they happen to be 0, 1 or
        equal, which changes the source. With `literal_constants`, the values are returned
        unchanged.
        """
        if self._literal_constants:
            return values
        reads = [self.table.add(value) for value in np.ravel(values).tolist()]
        return self._declare(reads).reshape(np.shape(values))

    def body(self, **results: ArrayLike) -> str:
        """Return statements that compute all results, and then write each to its C array."""
        outputs = {
            f"{name}[{index}]": value
            for name, array in results.items()
            for index, value in enumerate(_scalars_of(self._graph, array).flat)
        }
        table = None if self._literal_constants else self.table
        return "\n".join(CPrinter(self._reads, self._c_type, table).assign(outputs))

    def _declare(self, expressions: list[str]) -> np.ndarray:
        """Return a vector of new inputs, which C reads by these expressions."""
        nodes = self._graph.inputs((len(expressions),))
        self._reads.update(zip(nodes, expressions, strict=True))
        # The traced code is annotated for NumPy arrays, which this one imitates.
        return cast(np.ndarray, SymbolicArray(self._graph, nodes))
