"""A whole episode as a list of instructions on numbered slots, with its loops unrolled.

The instructions are data, so another horizon or another loss needs no other compile. Almost all of
the arithmetic is inside the routines and dense layers that they call.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import Int

from mjx_insert.codegen.fuse.routines import CALL, Routine
from mjx_insert.codegen.graph.interpreter import interpret, scan
from mjx_insert.codegen.graph.operations import run
from mjx_insert.codegen.graph.scalars import Node, flat, fold
from mjx_insert.errors import EngineError

MAX_SLOTS = 4_000_000  # at 128 bytes each on every thread

Values = np.ndarray
"""Complex, so that NumPy moves both parts at once: a constant is real, and slot n is n times i."""


class Dense(NamedTuple):
    """A product with the matrix of weights that begins at this place among them."""

    offset: int


class Block(NamedTuple):
    """Instructions of one kind, none of which reads another's result."""

    operation: str | Routine | Dense
    reads: Int[np.ndarray, "count operands"]
    writes: Int[np.ndarray, "count results"]


class Program:
    """Is built by running jaxprs on `Values`. The first slots hold the weights."""

    def __init__(self, weights: int) -> None:
        self.size, self.blocks = 1, list[Block]()
        self.constants: dict[float, int] = {}
        self.weights = self.fresh((weights,))

    def fresh(self, shape: Sequence[int]) -> Values:
        """New slots."""
        first, self.size = self.size, self.size + int(np.prod(shape))
        if self.size > MAX_SLOTS:
            raise EngineError(f"An episode has over {MAX_SLOTS:,} values.")
        return 1j * np.arange(first, self.size).reshape(shape)

    def slots(self, values: Values) -> Int[np.ndarray, "..."]:
        """The numbers of their slots. Constants get slots too."""
        slots = np.array(values.imag, int)
        if (known := slots == 0).any():
            distinct, places = np.unique(values.real[known], return_inverse=True)
            keys = [math.nan if math.isnan(x) else x for x in distinct.tolist()]  # one NaN for all
            for constant in keys:
                if constant not in self.constants:
                    self.constants[constant] = int(self.fresh(()).imag)
            slots[known] = np.array([self.constants[each] for each in keys])[places]
        return slots

    def array(self, value: Any) -> Values:
        """See `Arithmetic`."""
        return np.asarray(value, complex)

    def convert(self, value: Any, aval: Any) -> Values:
        """Any value of a jaxpr. Raises `EngineError` unless it holds real numbers."""
        check_real(aval)
        return self.array(value)

    def numbers(self, array: Values) -> np.ndarray | None:
        """See `Arithmetic`."""
        return None if array.imag.any() else array.real

    def map(self, operation: str, *arrays: Any) -> Values:
        """See `Arithmetic`. What is known, or is an operand again, takes no instruction."""
        operands = np.stack(np.broadcast_arrays(*arrays), -1, dtype=complex)
        shape, operands = operands.shape[:-1], operands.reshape(-1, len(arrays))
        results, left = _shortcuts(operation, operands)
        if (known := left & ~operands.imag.any(1)).any():
            results[known] = [fold(operation, *row) for row in operands[known].real.tolist()]
        if (left := left & ~known).any():
            results[left] = self._add(operation, operands[left], 1)[:, 0]
        return results.reshape(shape)

    def run_jaxpr(self, closed: Any, operands: Sequence[Values]) -> list[Values]:
        """The results of a closed jaxpr."""
        inputs = [*closed.consts, *operands]
        return interpret(closed.jaxpr, inputs, self.run, self.convert, inline=False)

    def run(self, equation: Any, operands: list[Values]) -> Any:
        """The results of one equation. Raises `EngineError` for one that cannot be done."""
        name, parameters = equation.primitive.name, equation.params
        for result in equation.outvars:
            check_real(result.aval)
        if name == "jit":
            return self.run_jaxpr(parameters["jaxpr"], operands)
        if name == "remat2":
            return self.run_jaxpr(ClosedJaxpr(parameters["jaxpr"], ()), operands)
        if name == "scan":
            return scan(equation, operands, self.run_jaxpr)
        if equation.primitive is CALL:
            return self._call(operands, **parameters)
        if name == "dot_general" and self._is_dense(parameters["dimension_numbers"], *operands):
            row, matrix = operands
            return self._add(Dense(int(matrix[0, 0].imag) - 1), row[None], matrix.shape[1])[0]
        return run(self, equation, operands)

    def _add(self, operation: str | Routine | Dense, operands: Values, results: int) -> Values:
        reads, values = self.slots(operands), self.fresh((len(operands), results))
        self.blocks.append(Block(operation, reads, values.imag.astype(int)))
        return values

    def _is_dense(self, dimensions: Any, row: Values, matrix: Values) -> bool:
        if (row.ndim, matrix.ndim, dimensions) != (1, 2, (((0,), (0,)), ((), ()))):
            return False
        first = max(int(matrix[0, 0].imag) - 1, 0)
        return np.array_equal(matrix.imag.ravel(), self.weights.imag[first : first + matrix.size])

    def _call(self, operands: list[Values], routine: Routine, batch: tuple[int, ...]) -> Any:
        count = int(np.prod(batch))
        arguments = np.hstack([each.reshape(count, -1) for each in operands])
        outputs = self._add(routine, arguments[:, routine.reads], len(routine.outputs))
        constants, picks = _sources(routine)
        known = np.hstack([arguments, outputs, np.broadcast_to(constants, (count, len(constants)))])
        shapes = (batch + each.shape for each in routine.results)
        return [known[:, each].reshape(shape) for each, shape in zip(picks, shapes, strict=True)]


def check_real(aval: Any) -> None:
    """Raises `EngineError` unless a value holds real numbers."""
    if getattr(aval.dtype, "kind", "") not in ("b", "i", "u", "f"):
        raise EngineError(f"A value of the type {aval.dtype} cannot be turned into C.")


@functools.lru_cache(maxsize=16)
def _sources(routine: Routine) -> tuple[list[float], list[np.ndarray]]:
    """Where each result is among a call's arguments, then its outputs, and then some constants."""
    constants = [each for each in flat(routine.results) if not isinstance(each, Node)]
    places = {x: i for i, x in enumerate([*routine.arguments, *routine.outputs, *constants])}
    return constants, [np.array([places[x] for x in each.flat], int) for each in routine.results]


def _shortcuts(operation: str, operands: Values) -> tuple[Values, np.ndarray]:
    """The results that zeros, ones and known conditions give, and where there is none."""
    first, last = operands[:, 0], operands[:, -1]
    if operation == "select":
        return np.where(first.real != 0, last, operands[:, 1]), first.imag != 0
    if operation in ("add", "sub"):
        swapped = (first == 0) & (operation == "add")
        return np.where(swapped, last, first), ~(swapped | (last == 0))
    if operation == "mul":
        swapped = (first == 1) | (last == 0)
        return np.where(swapped, last, first), ~(swapped | (first == 0) | (last == 1))
    return first.copy(), np.ones(len(operands), bool)
