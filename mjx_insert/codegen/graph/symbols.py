"""Traces code that is written for NumPy and JAX alike into a `Graph`, without importing JAX."""

import functools
import types
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mjx_insert.codegen.graph.scalars import Graph, Node
from mjx_insert.codegen.graph.source import Statements, Table, scalar_calls

_UFUNCS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "negative": "neg"}
_UFUNCS |= {"absolute": "abs", "maximum": "max", "minimum": "min", "less": "lt", "less_equal": "le"}
_UFUNCS |= {"equal": "eq", "bitwise_or": "max", "bitwise_and": "mul"}
_UFUNCS |= {name: name for name in ("sqrt", "sin", "cos", "tanh")}
_MIRRORED = {"greater": "lt", "greater_equal": "le"}
_NAMESPACE = types.SimpleNamespace(
    **{name: getattr(np, name) for name in (*_UFUNCS, "concatenate", "stack", "where")},
    astype=lambda array, _: array,
    matmul=lambda a, b, precision: a @ b,
)


class Symbols(NDArrayOperatorsMixin):
    """An array of a graph's scalars. Like a JAX array, it is never changed in place."""

    dtype = np.dtype(float)

    def __init__(self, graph: Graph, scalars: Any) -> None:
        self.graph, self.scalars = graph, np.asarray(scalars, object)
        self.shape, self.ndim = self.scalars.shape, self.scalars.ndim

    def __len__(self) -> int:
        return len(self.scalars)

    def __bool__(self) -> bool:
        raise TypeError("Traced code cannot branch on a value.")

    def __getitem__(self, index: Any) -> "Symbols":
        return Symbols(self.graph, self.scalars[index])

    def __array_namespace__(self) -> Any:
        return _NAMESPACE

    def __array_ufunc__(self, ufunc: np.ufunc, _method: str, *arrays: Any, **_: Any) -> Any:
        name, operands = ufunc.__name__, [scalars_of(self.graph, each) for each in arrays]
        if name == "matmul":
            a, b = (Symbols(self.graph, each) for each in operands)
            if b.ndim == 1:
                return (a * b).sum(-1)
            return (a[..., None] * (b if a.ndim == 1 else b[..., None, :, :])).sum(-2)
        if name in _MIRRORED:
            return Symbols(self.graph, self.graph.map(_MIRRORED[name], *operands[::-1]))
        return Symbols(self.graph, self.graph.map(_UFUNCS[name], *operands))

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        lift = functools.partial(scalars_of, self.graph)
        if function is np.where:
            condition, if_true, if_false = map(lift, arguments)
            return Symbols(self.graph, self.graph.map("select", condition, if_false, if_true))
        return Symbols(self.graph, function([*map(lift, arguments[0])], *arguments[1:], **options))

    @property
    def T(self) -> "Symbols":
        """As NumPy's."""
        return Symbols(self.graph, self.scalars.T)

    def dot(self, other: Any) -> "Symbols":
        """Of vectors and matrices."""
        return self @ other

    def sum(self, axis: int | None = None) -> "Symbols":
        """Over one axis, or all."""
        rows = self.scalars.ravel() if axis is None else np.moveaxis(self.scalars, axis, 0)
        return Symbols(self.graph, functools.reduce(functools.partial(self.graph.map, "add"), rows))

    def reshape(self, *shape: int) -> "Symbols":
        """As NumPy's."""
        return Symbols(self.graph, self.scalars.reshape(shape))

    def swapaxes(self, first: int, second: int) -> "Symbols":
        """As NumPy's."""
        return Symbols(self.graph, self.scalars.swapaxes(first, second))

    def astype(self, _: Any) -> "Symbols":
        """A truth is 0 or 1 already."""
        return self


class Bodies:
    """Writes the bodies of C functions on doubles, whose constants come from the array `k`."""

    def __init__(self) -> None:
        self.graph, self.table, self._reads = Graph(), Table("k[{}]"), dict[Node, str]()

    def argument(self, name: str, size: int) -> Symbols:
        """The C array of this name."""
        nodes = self.graph.symbols((size,))
        self._reads.update({node: f"{name}[{index}]" for index, node in enumerate(nodes)})
        return Symbols(self.graph, nodes)

    def parts(self, name: str, *examples: np.ndarray | None) -> list[Any]:
        """The C array of this name, cut into arrays shaped as the examples. None stays None."""
        ends = np.cumsum([0 if each is None else each.size for each in examples])
        whole = self.argument(name, ends[-1])
        return [
            None if each is None else whole[end - each.size : end].reshape(*each.shape)
            for each, end in zip(examples, ends, strict=True)
        ]

    def tabled(self, values: np.ndarray) -> Symbols:
        """Constants that are never folded, so that their values cannot change the source."""
        nodes = self.graph.symbols(np.shape(values))
        self._reads.update(zip(nodes.flat, map(self.table, np.ravel(values).tolist()), strict=True))
        return Symbols(self.graph, nodes)

    def body(self, **results: Any) -> str:
        """Computes all results, and then writes each to the C array of its name."""
        places = {
            f"{name}[{index}]": value
            for name, array in results.items()
            for index, value in enumerate(scalars_of(self.graph, array).flat)
        }
        writer = Statements(self._reads, "double", self.table, scalar_calls(""))
        return "\n".join(writer.assign(places))


def scalars_of(graph: Graph, array: Any) -> np.ndarray:
    """Of symbols or of numbers."""
    return array.scalars if isinstance(array, Symbols) else graph.array(array)
