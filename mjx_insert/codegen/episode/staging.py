"""Splits an objective: what depends on the weights becomes a `Program`, and XLA keeps the rest.

That rest draws the episodes. Its numbers become arguments, so they too are never compiled in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array, Float

from mjx_insert.codegen.episode.program import Program, Values, check_real
from mjx_insert.codegen.fuse.routines import CALL
from mjx_insert.codegen.graph.interpreter import interpret


@dataclass(frozen=True, eq=False)
class Outside:
    """A value that XLA computes."""

    aval: Any


@dataclass(frozen=True, eq=False)
class Hoisted:
    """A constant of XLA's part, by its place among `Staged.numbers`."""

    start: int
    aval: Any


@dataclass(eq=False)
class Staged:
    """Both parts. `inputs` are the slots that XLA's part fills, and `outputs` hold the results."""

    program: Program
    arguments: list[Outside]
    numbers: list[float] = field(default_factory=list)
    steps: list[tuple[Any, list[Any], list[Outside]]] = field(default_factory=list)
    inputs: dict[Outside, Values] = field(default_factory=dict)
    outputs: list[Values] = field(default_factory=list)

    def draw(self, numbers: Float[Array, " numbers"], *arguments: Any) -> Float[Array, " inputs"]:
        """Runs XLA's part for one episode."""
        values = dict(zip(self.arguments, arguments, strict=True))

        def read(operand: Any) -> Any:
            if isinstance(operand, Hoisted):
                part = jax.lax.slice_in_dim(
                    numbers, operand.start, operand.start + operand.aval.size
                )
                return jax.lax.reshape(part, operand.aval.shape)
            return values[operand] if isinstance(operand, Outside) else operand

        for equation, operands, results in self.steps:
            primitive = equation.primitive
            found = primitive.bind(
                *map(read, operands), **primitive.get_bind_params(equation.params)
            )
            values.update(
                zip(results, found if primitive.multiple_results else [found], strict=True)
            )
        return jnp.concatenate(
            [jnp.zeros(1), *(jnp.ravel(values[x]) for x in self.inputs)], dtype="f"
        )[1:]

    def apply(self, equation: Any, operands: list[Any]) -> Any:
        """Gives one equation to one of the two parts."""
        outside = [isinstance(each, Outside) for each in operands]
        unknown = (self.program.numbers(x) is None for x in operands if not isinstance(x, Outside))
        kept = _has_calls(equation) or equation.primitive.name == "scan"
        plain = all(isinstance(each.aval.dtype, np.dtype) for each in equation.outvars)
        if kept or any(unknown) or (plain and not any(outside)):
            return self.program.run(equation, [self.inside(each) for each in operands])
        given = [
            self._for_xla(x, atom.aval) for x, atom in zip(operands, equation.invars, strict=True)
        ]
        results = [Outside(each.aval) for each in equation.outvars]
        self.steps.append((equation, given, results))
        return results if equation.primitive.multiple_results else results[0]

    def inside(self, value: Any) -> Values:
        """A value as the program holds it."""
        if isinstance(value, Outside) and value not in self.inputs:
            check_real(value.aval)
            self.inputs[value] = self.program.fresh(value.aval.shape)
        return self.inputs[value] if isinstance(value, Outside) else value

    def _for_xla(self, value: Any, aval: Any) -> Any:
        if isinstance(value, Outside):
            return value
        if aval.dtype.kind != "f" or not value.any():  # XLA makes good use of zeros
            return value.real.astype(aval.dtype)
        self.numbers += value.real.ravel().tolist()
        return Hoisted(len(self.numbers) - aval.size, aval)


def _has_calls(equation: Any) -> bool:
    """XLA cannot run a routine."""
    inner = (each for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return equation.primitive is CALL or any(map(_has_calls, inner))


def stage(traced: Any, shapes: Sequence[tuple[int, ...]]) -> Staged:
    """For a closed jaxpr whose first arguments are weights of these shapes."""
    # What nothing uses, such as the poses that only a user's term reads, need not be understood.
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals), instantiate=True)
    program = Program(sum(sizes := [int(np.prod(shape)) for shape in shapes]))
    staged = Staged(program, [Outside(aval) for aval in traced.in_avals[len(shapes) :]])
    weights = map(np.reshape, np.split(program.weights, np.cumsum(sizes)[:-1]), shapes)

    def convert(value: Any, aval: Any) -> Any:
        return value if isinstance(value, Outside) else program.convert(value, aval)

    inputs = [*traced.consts, *weights, *staged.arguments]
    staged.outputs = [*map(staged.inside, interpret(jaxpr, inputs, staged.apply, convert, False))]
    return staged
