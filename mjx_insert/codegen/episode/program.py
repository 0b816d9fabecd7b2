"""A whole episode as a list of instructions on numbered slots, with its loops unrolled.

The instructions are data, so changing the horizon or the loss needs no recompilation. Almost all of
the arithmetic is inside the routines and the dense layers that the instructions call.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import Int
from numpy.typing import ArrayLike

from mjx_insert.codegen.fuse.routines import ROUTINE, Routine
from mjx_insert.codegen.graph.interpreter import aval_of, interpret, unroll_scan
from mjx_insert.codegen.graph.primitives import evaluate_primitive
from mjx_insert.codegen.graph.scalars import Node, flatten_scalars, fold_constants
from mjx_insert.errors import EngineError

MAX_SLOTS = 4_000_000  # Each slot takes up to 128 bytes on every CPU thread.

_ROW_TIMES_MATRIX = (((0,), (0,)), ((), ()))  # `dot_general`'s dimension numbers for row @ matrix

Operands = np.ndarray
"""An array of constants and slots. A constant is a real number, and slot n is the imaginary n*1j.

As complex numbers, both kinds pass through NumPy's slices and reshapes in one array.
"""


class DenseLayer(NamedTuple):
    """The product of a row with one matrix of the weights."""

    offset: int
    """Index of the matrix's first element among the flattened weights."""


class InstructionBlock(NamedTuple):
    """Instructions of one kind, none of which reads another's result."""

    operation: str | Routine | DenseLayer
    """What each instruction does. A string names a scalar operation."""
    reads: Int[np.ndarray, "instructions operands"]
    writes: Int[np.ndarray, "instructions results"]


class Program:
    """The instructions of an episode, recorded by evaluating jaxprs on `Operands`.

    The class implements the protocol `ArrayBuilder`.

    Attributes:
        size: Number of slots so far. Slot 0 is unused, since it would read as the constant zero.
        blocks: The instructions, in the order in which they run.
        constants: The slot of each constant that an instruction reads.
        weights: The first slots, which hold the flattened weights.
    """

    def __init__(self, weight_count: int) -> None:
        self.size = 1
        self.blocks: list[InstructionBlock] = []
        self.constants: dict[float, int] = {}
        self.weights = self.allocate((weight_count,))

    def allocate(self, shape: Sequence[int]) -> Operands:
        """Return an array of new slots. Raise `EngineError` if there are too many."""
        first = self.size
        self.size += math.prod(shape)
        if self.size > MAX_SLOTS:
            raise EngineError(f"An episode has over {MAX_SLOTS:,} values.")
        return 1j * np.arange(first, self.size).reshape(shape)

    def slots(self, operands: Operands) -> Int[np.ndarray, "..."]:
        """Return the operands' slot numbers, and allocate a slot for each new constant."""
        slots = np.array(operands.imag, int)
        is_constant = slots == 0
        if is_constant.any():
            distinct, inverse = np.unique(operands.real[is_constant], return_inverse=True)
            constant_slots = [self._constant_slot(constant) for constant in distinct.tolist()]
            slots[is_constant] = np.array(constant_slots)[inverse]
        return slots

    def asarray(self, value: ArrayLike) -> Operands:
        """Return numbers as operands. Operands are returned unchanged."""
        return np.asarray(value, complex)

    def convert(self, value: ArrayLike, aval: ShapedArray) -> Operands:
        """Return a value of a jaxpr as operands. Raise `EngineError` unless it is real."""
        check_real(aval)
        return self.asarray(value)

    def constant_value(self, array: Operands) -> np.ndarray | None:
        """Return the operands as floats, or None if any of them is a slot."""
        return None if array.imag.any() else array.real

    def map(self, operation: str, *arrays: ArrayLike) -> Operands:
        """Record a scalar operation on each element, with broadcasting, and return its results.

        A result that is a constant, or one of the operands, takes no instruction.
        """
        stacked = np.stack(np.broadcast_arrays(*arrays), -1, dtype=complex)
        rows = stacked.reshape(-1, len(arrays))
        results, unresolved = _simplify(operation, rows)
        reads_slot = rows.imag.any(1)
        foldable = unresolved & ~reads_slot
        if foldable.any():
            constants = rows[foldable].real.tolist()
            results[foldable] = [fold_constants(operation, *row) for row in constants]
        computed = unresolved & reads_slot
        if computed.any():
            results[computed] = self._record(operation, rows[computed], 1)[:, 0]
        return results.reshape(stacked.shape[:-1])

    def evaluate(
        self, equation: JaxprEqn, operands: list[Operands]
    ) -> Operands | Sequence[Operands]:
        """Record one equation, and return its result, or its results if the primitive has several.

        Raises:
            EngineError: If the equation cannot be turned into C.
        """
        name = equation.primitive.name
        parameters = equation.params
        for result in equation.outvars:
            check_real(aval_of(result))
        if name == "jit":
            return self._inline(parameters["jaxpr"], operands)
        if name == "remat2":
            return self._inline(ClosedJaxpr(parameters["jaxpr"], ()), operands)
        if name == "scan":
            return unroll_scan(equation, operands, self._inline)
        if equation.primitive is ROUTINE:
            return self._call_routine(operands, parameters["routine"], parameters["batch"])
        if name == "dot_general":
            row, matrix = operands
            layer = self._as_dense_layer(parameters["dimension_numbers"], row, matrix)
            if layer is not None:
                return self._record(layer, row[None], matrix.shape[1])[0]
        return evaluate_primitive(self, equation, operands)

    def _inline(self, callee: ClosedJaxpr, operands: list[Operands]) -> list[Operands]:
        """Record the equations of a closed jaxpr, and return its results."""
        inputs = [*callee.consts, *operands]
        return interpret(callee.jaxpr, inputs, self.evaluate, self.convert, inline=False)

    def _constant_slot(self, constant: float) -> int:
        """Return the slot of a constant, which is allocated on first use."""
        if math.isnan(constant):
            constant = math.nan  # A dictionary finds a NaN only if it is the same object.
        if constant not in self.constants:
            self.constants[constant] = int(self.allocate(()).imag)
        return self.constants[constant]

    def _record(
        self, operation: str | Routine | DenseLayer, rows: Operands, result_count: int
    ) -> Operands:
        """Append an instruction for each row of operands, and return a row of results for each."""
        reads = self.slots(rows)
        results = self.allocate((len(rows), result_count))
        self.blocks.append(InstructionBlock(operation, reads, results.imag.astype(int)))
        return results

    def _as_dense_layer(
        self, dimensions: jax.lax.DotDimensionNumbers, row: Operands, matrix: Operands
    ) -> DenseLayer | None:
        """Return the layer if a product is that of a row with a contiguous matrix of weights."""
        if row.ndim != 1 or matrix.ndim != 2 or dimensions != _ROW_TIMES_MATRIX:
            return None
        offset = max(int(matrix[0, 0].imag) - 1, 0)
        weights = self.weights[offset : offset + matrix.size]
        return DenseLayer(offset) if np.array_equal(matrix.imag.ravel(), weights.imag) else None

    def _call_routine(
        self, operands: list[Operands], routine: Routine, batch: tuple[int, ...]
    ) -> list[Operands]:
        """Record a call of a routine for each element of a batch, and return its results."""
        count = math.prod(batch)
        arguments = np.hstack([array.reshape(count, -1) for array in operands])
        outputs = self._record(routine, arguments[:, routine.is_read], len(routine.outputs))
        constants, columns = _result_columns(routine)
        table = np.hstack([arguments, outputs, np.broadcast_to(constants, (count, len(constants)))])
        return [
            table[:, indices].reshape(batch + result.shape)
            for indices, result in zip(columns, routine.results, strict=True)
        ]


def check_real(aval: ShapedArray) -> None:
    """Raise `EngineError` unless a value is Boolean, integer or float, and not a key or complex."""
    if getattr(aval.dtype, "kind", "") not in ("b", "i", "u", "f"):
        raise EngineError(f"A value of the type {aval.dtype} cannot be turned into C.")


@functools.lru_cache(maxsize=16)
def _result_columns(routine: Routine) -> tuple[list[float], list[np.ndarray]]:
    """Return the constants among a routine's results, and where each result's scalars are.

    The indices count through a call's arguments, then its outputs, and then those constants.
    """
    constants = [each for each in flatten_scalars(routine.results) if not isinstance(each, Node)]
    candidates = [*routine.arguments, *routine.outputs, *constants]
    column_of = {scalar: column for column, scalar in enumerate(candidates)}
    columns = [np.array([column_of[x] for x in result.flat], int) for result in routine.results]
    return constants, columns


def _simplify(operation: str, rows: Operands) -> tuple[Operands, np.ndarray]:
    """Simplify operations with zeros, ones or constant conditions, such as `x * 1`.

    Return each row's result, and the mask of the rows that did not simplify, whose results are
    invalid.
    """
    if operation == "select":
        condition, if_false, if_true = rows.T
        return np.where(condition.real != 0, if_true, if_false), condition.imag != 0
    if operation not in ("add", "sub", "mul"):
        return rows[:, 0].copy(), np.ones(len(rows), bool)
    a, b = rows.T
    if operation == "mul":
        gives_a = (a == 0) | (b == 1)
        gives_b = (a == 1) | (b == 0)
    else:
        gives_a = b == 0
        gives_b = (a == 0) & (operation == "add")
    return np.where(gives_b, b, a), ~(gives_a | gives_b)
