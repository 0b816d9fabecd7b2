"""The split of an objective into a `Program`, which depends on the weights, and a part for XLA.

XLA's part samples the random episodes. Its constants are passed as an argument, so that changing
them, like changing the program's, needs no recompilation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float

from mjx_insert.codegen.episode.program import Operands, Program, check_real
from mjx_insert.codegen.fuse.routines import ROUTINE
from mjx_insert.codegen.graph.interpreter import aval_of, bind, interpret


@dataclass(frozen=True, eq=False)
class _XlaValue:
    """A value that XLA's part computes."""

    aval: ShapedArray


@dataclass(frozen=True, eq=False)
class _HoistedConstant:
    """A constant of XLA's part, which it reads from `StagedObjective.xla_constants`."""

    offset: int
    aval: ShapedArray


_Value = _XlaValue | Operands
_XlaOperand = _XlaValue | _HoistedConstant | np.ndarray


class _XlaEquation(NamedTuple):
    """An equation that is left to XLA, with placeholders for its operands and its results."""

    equation: JaxprEqn
    operands: list[_XlaOperand]
    results: list[_XlaValue]


class StagedObjective:
    """An objective, split into a program and the XLA code that computes the program's inputs.

    Args:
        traced: The objective's jaxpr. Its first arguments are the weights.
        weight_shapes: The shape of each array of weights.

    Attributes:
        program: The part that depends on the weights.
        outputs: The program's operands that hold the objective's results.
        xla_constants: The floating-point constants of XLA's part.

    Raises:
        EngineError: If anything that depends on the weights cannot be turned into C.
    """

    def __init__(self, traced: ClosedJaxpr, weight_shapes: Sequence[tuple[int, ...]]) -> None:
        sizes = [math.prod(shape) for shape in weight_shapes]
        self.program = Program(sum(sizes))
        self.xla_constants: list[float] = []
        self._xla_arguments = [_XlaValue(aval) for aval in traced.in_avals[len(weight_shapes) :]]
        self._xla_equations: list[_XlaEquation] = []
        self._input_slots: dict[_XlaValue, Operands] = {}

        # Dead code is removed first, so that it need not be supported. An example is the poses that
        # only a user's loss term would read.
        jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
        flat_weights = np.split(self.program.weights, np.cumsum(sizes)[:-1])
        weights = map(np.reshape, flat_weights, weight_shapes)
        arguments = [*traced.consts, *weights, *self._xla_arguments]
        results = interpret(jaxpr, arguments, self._evaluate, self._convert, inline=False)
        self.outputs = np.array([self._to_program(result) for result in results])

    @property
    def inputs(self) -> Operands:
        """The program's slots that XLA's part fills, in the order of `draw`."""
        arrays = [slots.ravel() for slots in self._input_slots.values()]
        return np.concatenate([np.zeros(0, complex), *arrays])

    def draw(
        self, xla_constants: Float[Array, " constants"], *arguments: Array
    ) -> Float[Array, " inputs"]:
        """Run XLA's part for one episode, on the objective's arguments after the weights."""
        values = dict(zip(self._xla_arguments, arguments, strict=True))

        def read(operand: _XlaOperand) -> Array | np.ndarray:
            if isinstance(operand, _HoistedConstant):
                end = operand.offset + operand.aval.size
                flat = jax.lax.slice_in_dim(xla_constants, operand.offset, end)
                return jax.lax.reshape(flat, operand.aval.shape)
            return values[operand] if isinstance(operand, _XlaValue) else operand

        for equation, operands, results in self._xla_equations:
            computed = bind(equation, [read(operand) for operand in operands])
            if not equation.primitive.multiple_results:
                computed = [computed]
            values.update(zip(results, computed, strict=True))
        # The leading zero gives `concatenate` an array even if the program has no inputs.
        arrays = [jnp.ravel(values[value]) for value in self._input_slots]
        return jnp.concatenate([jnp.zeros(1), *arrays], dtype=jnp.float32)[1:]

    def _convert(self, value: _Value, aval: ShapedArray) -> _Value:
        return value if isinstance(value, _XlaValue) else self.program.convert(value, aval)

    def _evaluate(self, equation: JaxprEqn, operands: list[_Value]) -> _Value | Sequence[_Value]:
        """Assign one equation to the program or to XLA, and return placeholders for its results."""
        if self._belongs_to_program(equation, operands):
            return self.program.evaluate(equation, [self._to_program(each) for each in operands])
        xla_operands = [
            self._to_xla(operand, aval_of(atom))
            for operand, atom in zip(operands, equation.invars, strict=True)
        ]
        results = [_XlaValue(aval_of(variable)) for variable in equation.outvars]
        self._xla_equations.append(_XlaEquation(equation, xla_operands, results))
        return results if equation.primitive.multiple_results else results[0]

    def _belongs_to_program(self, equation: JaxprEqn, operands: list[_Value]) -> bool:
        """Return whether the program must run an equation, or can fold it into constants."""
        if equation.primitive.name == "scan" or _calls_routine(equation):
            return True
        own_operands = [operand for operand in operands if not isinstance(operand, _XlaValue)]
        if any(self.program.constant_value(operand) is None for operand in own_operands):
            return True
        # Random keys have a dtype of JAX's own, which the program cannot hold.
        gives_numbers = all(isinstance(aval_of(x).dtype, np.dtype) for x in equation.outvars)
        return gives_numbers and len(own_operands) == len(operands)

    def _to_program(self, value: _Value) -> Operands:
        """Return a value as program operands. An `_XlaValue` gets input slots on its first use."""
        if not isinstance(value, _XlaValue):
            return value
        if value not in self._input_slots:
            check_real(value.aval)
            self._input_slots[value] = self.program.allocate(value.aval.shape)
        return self._input_slots[value]

    def _to_xla(self, value: _Value, aval: ShapedArray) -> _XlaOperand:
        """Return a value as an operand of XLA's part, and hoist it if it is a float constant."""
        if isinstance(value, _XlaValue):
            return value
        if aval.dtype.kind != "f" or not value.any():  # XLA makes good use of known zeros.
            return value.real.astype(aval.dtype)
        hoisted = _HoistedConstant(len(self.xla_constants), aval)
        self.xla_constants += value.real.ravel().tolist()
        return hoisted


def _calls_routine(equation: JaxprEqn) -> bool:
    """Return whether an equation is or contains a call of a routine, which XLA cannot run."""
    nested = (inner for jaxpr in jaxprs_in_params(equation.params) for inner in jaxpr.eqns)
    return equation.primitive is ROUTINE or any(map(_calls_routine, nested))
