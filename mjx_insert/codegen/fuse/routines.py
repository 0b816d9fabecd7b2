"""Fused functions as routines: the compiled C functions that an episode's kernel calls."""

import contextlib
import functools
import itertools

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jaxtyping import Bool

from mjx_insert.codegen.fuse.kernels import (
    BatchShape,
    GraphFunction,
    ScalarArrays,
    define_batching,
)
from mjx_insert.codegen.graph.autodiff import active_nodes, vjp
from mjx_insert.codegen.graph.printer import LANES, ConstantTable, CPrinter
from mjx_insert.codegen.graph.scalars import Graph, Node, ancestors, flatten_nodes, flatten_scalars

ROUTINE_PARAMETERS = (
    "(lanes *restrict values, lanes *restrict cotangents, const int *restrict slots, "
    "const float *restrict constants)"
)
"""The parameter list of every routine's C function."""

# An adjoint with more operations than this per cotangent returns early if all cotangents are zero.
_MIN_OPERATIONS_TO_SKIP = 100

Mask = Bool[np.ndarray, " values"]

_collecting = jax.make_user_context(False)  # JAX includes this value in its cache keys.


class Routine:
    """The graph of a fused function, as one C function that computes it or its adjoint.

    Attributes:
        arguments: The function's input nodes, flattened.
        results: The function's arrays of results, which may hold constants, inputs and repeats.
        inputs: The arguments that the C function reads.
        is_read: Whether each argument is one of the inputs.
        outputs: The distinct results that the C function computes.
        size: Number of nodes that the results depend on.
    """

    def __init__(self, graph: Graph, arguments: ScalarArrays, results: ScalarArrays) -> None:
        self._graph = graph
        self.arguments = flatten_nodes(arguments)
        self.results = results
        scalars = flatten_scalars(results)
        self.size = len(ancestors(scalars))
        distinct = dict.fromkeys(scalar for scalar in scalars if isinstance(scalar, Node))
        self.outputs = [node for node in distinct if node.operation != "input"]
        used = set(ancestors(self.outputs))
        self.is_read = np.array([node in used for node in self.arguments], bool)
        self.inputs = [node for node in self.arguments if node in used]
        self._active_outputs = functools.cache(self._find_active_outputs)

    def source(self, active: Mask, seeded: Mask) -> tuple[str, list[float]]:
        """Return the body of the C function, and the constants that it reads.

        The C argument `slots` lists the slots of the inputs, and then those of the outputs. If the
        C argument `cotangents` is NULL, the function writes the outputs' values. Otherwise it runs
        the adjoint. One function does both, so that the forward pass is compiled only once.

        Args:
            active: The inputs to whose cotangents the adjoint adds.
            seeded: The outputs whose cotangents the adjoint reads.
        """
        input_slots = dict(enumerate(self.inputs))
        output_slots = dict(enumerate(self.outputs, len(self.inputs)))
        active_slots = list(itertools.compress(input_slots, active))
        seeds = {slot: self._graph.input() for slot in itertools.compress(output_slots, seeded)}
        reads = {node: _value(slot) for slot, node in input_slots.items()}
        reads |= {seed: _cotangent(slot) for slot, seed in seeds.items()}
        table = ConstantTable("BROADCAST(constants[{}])")
        printer = CPrinter(reads, LANES, table)

        lines = []
        if seeds and self.size > _MIN_OPERATIONS_TO_SKIP * len(seeds):
            magnitude = " + ".join(f"lanes_abs({_cotangent(slot)})" for slot in seeds)
            lines.append(f"if (cotangents && !lanes_any({magnitude})) return;")
        lines += printer.declare(self.outputs)
        lines.append("if (!cotangents) {")
        lines += printer.assign({_value(slot): node for slot, node in output_slots.items()})
        lines += ["return;", "}"]
        cotangents = vjp(
            self._graph,
            [input_slots[slot] for slot in active_slots],
            [output_slots[slot] for slot in seeds],
            list(seeds.values()),
        )
        targets = map(_cotangent, active_slots)
        lines += printer.assign(dict(zip(targets, cotangents, strict=True)), "+=")
        return "\n".join(lines), table.values

    def active_outputs(self, active_inputs: Mask) -> Mask:
        """Return which outputs have a derivative with respect to these inputs."""
        return self._active_outputs(active_inputs.tobytes())

    def _find_active_outputs(self, active_inputs: bytes) -> Mask:
        active = active_nodes(itertools.compress(self.inputs, active_inputs), self.outputs)
        return np.array([node in active for node in self.outputs], bool)


def _value(slot: int) -> str:
    return f"AT(values, slots[{slot}])"


def _cotangent(slot: int) -> str:
    return f"AT(cotangents, slots[{slot}])"


def collecting() -> contextlib.AbstractContextManager[object]:
    """Return a context in which `fuse` builds no kernel, and leaves a `ROUTINE` in the trace."""
    return _collecting(True)


def is_collecting() -> bool:
    """Return whether `collecting` is active, which it is while an episode's kernel is traced."""
    return _collecting.value


def bind_routine(graph: Graph, inputs: ScalarArrays, outputs: ScalarArrays) -> GraphFunction:
    """Return a JAX function that stands for a routine. It can be traced, but XLA cannot run it."""
    routine = Routine(graph, inputs, outputs)
    return lambda values, batch: ROUTINE.bind(*values, routine=routine, batch=batch)


def _abstract_eval(*_: ShapedArray, routine: Routine, batch: BatchShape) -> list[ShapedArray]:
    return [ShapedArray(batch + array.shape, np.float32) for array in routine.results]


ROUTINE = Primitive("routine")
ROUTINE.multiple_results = True
ROUTINE.def_abstract_eval(_abstract_eval)
define_batching(ROUTINE)
