"""Fused functions as parts of a larger kernel: the compiled code that a `Program` calls."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jaxtyping import Bool

from mjx_insert.codegen.fuse.kernels import over_a_batch
from mjx_insert.codegen.graph.derivatives import pull_back, varying_nodes
from mjx_insert.codegen.graph.scalars import Graph, Node, ancestors, flat
from mjx_insert.codegen.graph.source import LANES_CALLS, Statements, Table

_WORTH_A_TEST = 100  # operations for each cotangent, of an adjoint that is skipped if all are zero

Mask = Bool[np.ndarray, " values"]

_wanted = jax.make_user_context(False)  # which is part of the keys of JAX's caches


class Routine:
    """The graph of a fused function, less the inputs that it ignores and the results it copies."""

    def __init__(self, graph: Graph, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        self._graph, self.arguments, self.results = graph, flat(inputs), outputs
        self.nodes = ancestors(flat(outputs))
        distinct = dict.fromkeys(each for each in flat(outputs) if isinstance(each, Node))
        self.outputs = [node for node in distinct if node.operation != "input"]
        used = set(ancestors(self.outputs))
        self.reads = np.array([node in used for node in self.arguments], bool)
        self.inputs = [node for node in self.arguments if node in used]
        self.influenced = functools.cache(self._influenced)

    def source(self, varying: Mask, seeded: Mask) -> tuple[str, list[float]]:
        """The body of its C function, and the constants that it reads from `k`.

        It reads and writes the slots that `at` names: those of the inputs, and then the outputs.
        Given cotangents, it adds those of the `seeded` outputs to those of the `varying` inputs.
        """
        inputs, count = self.inputs, len(self.inputs)
        outputs = [(slot, node) for slot, node in enumerate(self.outputs, count)]
        seeds = {
            slot: self._graph.input() for (slot, _), own in zip(outputs, seeded, strict=True) if own
        }
        reads = {node: f"AT(value, at[{slot}])" for slot, node in enumerate(inputs)}
        reads |= {node: f"AT(bar, at[{slot}])" for slot, node in seeds.items()}
        writer = Statements(reads, "lanes", table := Table("ALL(k[{}])"), LANES_CALLS)
        forward = writer.assign({f"AT(value, at[{slot}])": node for slot, node in outputs})
        seeded_outputs = [self.outputs[slot - count] for slot in seeds]
        slots = np.flatnonzero(varying).tolist()
        sources = [inputs[slot] for slot in slots]
        totals = pull_back(self._graph, sources, seeded_outputs, list(seeds.values()))
        bars = {f"AT(bar, at[{slot}])": total for slot, total in zip(slots, totals, strict=True)}
        # One function does both, so that the forward part is compiled once.
        split = len(forward) - len(outputs)
        lines = [*forward[:split], "if (!bar) {", *forward[split:], "return;", "}"]
        if seeds and len(self.nodes) > _WORTH_A_TEST * len(seeds):
            size = " + ".join(f"lanes_abs({reads[node]})" for node in seeds.values())
            lines.insert(0, f"if (bar && !lanes_any({size})) return;")
        return "\n".join(lines + writer.assign(bars, "+=")), table.values

    def _influenced(self, varying: bytes) -> Mask:
        """Which outputs have a derivative by the inputs of a mask."""
        reached = varying_nodes(itertools.compress(self.inputs, varying), self.outputs)
        return np.array([node in reached for node in self.outputs], bool)


def collecting() -> contextlib.AbstractContextManager[object]:
    """Within it, `fuse` builds no kernel, and leaves a `CALL` in what is being traced."""
    return _wanted(True)


def wanted() -> bool:
    """Whether `collecting` is in force."""
    return _wanted.value


def bind(graph: Graph, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> Callable[..., Any]:
    """What stands for a fused function while `collecting`."""
    return functools.partial(CALL.bind, routine=Routine(graph, inputs, outputs))


def _shapes(*_: Any, routine: Routine, batch: tuple[int, ...]) -> list[Any]:
    return [jax.core.ShapedArray(batch + each.shape, np.float32) for each in routine.results]


CALL = Primitive("routine")
CALL.multiple_results = True
CALL.def_abstract_eval(_shapes)
over_a_batch(CALL)
