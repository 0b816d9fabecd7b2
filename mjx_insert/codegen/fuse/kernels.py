"""A scalar graph as a JAX operation. Its derivatives, of any order and mode, are kernels too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from mjx_insert.codegen import build
from mjx_insert.codegen.fuse.splitting import split
from mjx_insert.codegen.graph.derivatives import pull_back, push_forward, varying_nodes
from mjx_insert.codegen.graph.scalars import Graph, Node, ancestors, flat, shaped
from mjx_insert.codegen.graph.source import LANES_CALLS, Statements, header, lanes_literal
from mjx_insert.errors import EngineError

MAX_OPERATIONS = 300_000  # a C compiler takes minutes beyond this
MAX_NUMBERS = 4096  # in and out of a kernel, which keeps them on the stack

Scalars = list[np.ndarray]
Places = tuple[int, ...]


class Kernel:
    """Computes arrays of a graph's scalars from others.

    A derivative computes the forward pass again: in registers, that is cheaper than storing it.
    Only what loops have found is `saved` for it, as one more result.
    """

    def __init__(self, graph: Graph, inputs: Scalars, outputs: Scalars) -> None:
        found = ancestors(flat(outputs), known=set(flat(inputs)))
        exits = [node for node in found if node.operation == "exit"]
        self.saved = [np.array(exits, object)] * bool(exits)
        self.graph, self.inputs, self.outputs = graph, inputs, outputs + self.saved
        self.shapes = [each.shape for each in self.outputs]
        build.start(self.source)  # beside whatever is traced next

    @functools.cached_property
    def source(self) -> str:
        """Raises `EngineError` if it is too large."""
        return _source(self.inputs, self.outputs)

    @functools.cached_property
    def tangent(self) -> Callable[[Places], "Tangent"]:
        """Gives its derivative by the inputs at some places. A scan asks several times."""
        return functools.cache(functools.partial(Tangent, self))

    @functools.cached_property
    def transpose(self) -> Callable[[Places, Places], Any]:
        """`_transpose`, which is asked for as often."""
        return functools.cache(self._transpose)

    def _transpose(self, linear: Places, seeded: Places) -> Any:
        """Takes the other inputs and some outputs' cotangents to those of the `linear` inputs."""
        known = [each for place, each in enumerate(self.inputs) if place not in linear]
        sources, results = self.differentiated(linear)
        seeds = [self.graph.symbols(self.shapes[place]) for place in seeded]
        results = [results[place] for place in seeded]
        totals = pull_back(self.graph, flat(sources), flat(results), flat(seeds))
        return as_function(self.graph, known + seeds, shaped(totals, sources))

    def differentiated(self, linear: Places) -> tuple[Scalars, Scalars]:
        """Inputs and outputs between which the Jacobian is that by the `linear` inputs."""
        return [self.inputs[place] for place in linear], self.outputs


class Tangent(Kernel):
    """Reverse mode only transposes it, so its own graph is built when it is first needed."""

    def __init__(self, primal: Kernel, places: Places) -> None:
        self._sources = [primal.inputs[place] for place in places]
        results = primal.outputs[: len(primal.outputs) - len(primal.saved)]
        varying = varying_nodes(flat(self._sources), flat(results))
        self.places = [i for i, x in enumerate(results) if not varying.isdisjoint(x.flat)]
        """Of the outputs that have a derivative."""
        self._results = [primal.outputs[place] for place in self.places]
        self._tangents = [primal.graph.symbols(each.shape) for each in self._sources]
        self.graph, self.inputs = primal.graph, primal.inputs + primal.saved + self._tangents
        self.saved, self.shapes = [], [each.shape for each in self._results]

    @functools.cached_property
    def outputs(self) -> Scalars:  # type: ignore[override]
        """The tangents of the primal's."""
        given = map(flat, (self._sources, self._results, self._tangents))
        return shaped(push_forward(self.graph, *given), self._results)

    def differentiated(self, linear: Places) -> tuple[Scalars, Scalars]:
        """See `Kernel`."""
        first = len(self.inputs) - len(self._tangents)
        if linear == tuple(range(first, len(self.inputs))):
            return self._sources, self._results
        return super().differentiated(linear)


def as_function(graph: Graph, inputs: Scalars, outputs: Scalars, make: Any = None) -> Any:
    """Calls a `Kernel`, or what `make` gives, for the outputs that vary. The rest are constants."""
    varying = [any(isinstance(value, Node) for value in each.flat) for each in outputs]
    results = [each for each, varies in zip(outputs, varying, strict=True) if varies]
    compute: Any = (make or _bound)(graph, inputs, results) if results else lambda *_, batch: []

    def call(*values: Array, batch: tuple[int, ...] = ()) -> list[Array]:
        computed = iter(compute(*values, batch=batch))
        return [
            next(computed) if varies else jnp.broadcast_to(x.astype(np.float32), batch + x.shape)
            for x, varies in zip(outputs, varying, strict=True)
        ]

    return call


def over_a_batch(primitive: Primitive) -> None:
    """Gives `vmap` to a primitive whose arrays all have the leading axes `batch`."""

    def batched(values: Any, axes: Any, *, batch: tuple[int, ...], **others: Any) -> Any:
        pairs = list(zip(values, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        leading = [batching.bdim_at_front(x, axis, size) for x, axis in pairs]
        results = primitive.bind(*leading, batch=(size, *batch), **others)
        return results, [0] * len(results)

    batching.primitive_batchers[primitive] = batched


def _bound(graph: Graph, inputs: Scalars, outputs: Scalars) -> Any:
    return functools.partial(KERNEL.bind, kernel=Kernel(graph, inputs, outputs))


def _source(inputs: Scalars, outputs: Scalars) -> str:
    reads = {node: f"in[{slot}]" for slot, node in enumerate(flat(inputs))}
    writes = {f"out[{slot}]": value for slot, value in enumerate(flat(outputs))}
    if (count := len(reads) + len(writes)) > MAX_NUMBERS:
        raise EngineError(
            f"The function or its gradient takes and returns {count:,} numbers, and the limit is "
            f"{MAX_NUMBERS:,}. Fuse the work on one row, and vmap it."
        )
    lines = Statements(reads, "lanes", lanes_literal, LANES_CALLS).assign(writes)
    if len(lines) > MAX_OPERATIONS:
        raise EngineError(
            f"The function or its derivative has {len(lines):,} operations, and the limit is "
            f"{MAX_OPERATIONS:,}. Fuse a smaller part, or use the engine mjx."
        )
    functions, body = split(lines)
    return "\n".join(
        [
            header("lanes.h"),
            f"enum {{ INPUTS = {len(reads)}, OUTPUTS = {len(writes)} }};",
            f"enum {{ OPERATIONS = {len(lines)} }};",
            f"static const int ARGUMENT_SIZES[] = {_sizes(inputs)};",
            f"static const int RESULT_SIZES[] = {_sizes(outputs)};",
            *functions,
            "static void kernel(const lanes *restrict in, lanes *restrict out) {",
            *body,
            "}",
            header("ffi.h"),
            header("threads.h"),
            header("handler.h"),
        ]
    )


def _sizes(arrays: Scalars) -> str:
    return "{" + ", ".join(str(array.size) for array in arrays) + "}"


def _shapes(*_: Any, kernel: Kernel, batch: tuple[int, ...]) -> list[Any]:
    return [jax.core.ShapedArray(batch + shape, np.float32) for shape in kernel.shapes]


def _run(*values: Array, kernel: Kernel, batch: tuple[int, ...]) -> Sequence[Array]:
    shapes = [jax.ShapeDtypeStruct(batch + shape, jnp.float32) for shape in kernel.shapes]
    return jax.ffi.ffi_call(build.register(kernel.source), shapes)(*values)


def _jvp(values: Any, tangents: Any, *, kernel: Kernel, batch: tuple[int, ...]) -> Any:
    results = KERNEL.bind(*values, kernel=kernel, batch=batch)
    places = tuple(i for i, each in enumerate(tangents) if not isinstance(each, ad.Zero))
    linear, saved = kernel.tangent(places), results[len(results) - len(kernel.saved) :]
    given = *values, *jax.lax.stop_gradient(saved), *(tangents[place] for place in places)
    moved = KERNEL.bind(*given, kernel=linear, batch=batch) if linear.places else ()
    found = dict(zip(linear.places, moved, strict=True))
    zeros = (ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results)
    return results, [found.get(place, zero) for place, zero in enumerate(zeros)]


def _transpose(cotangents: Any, *values: Any, kernel: Kernel, batch: tuple[int, ...]) -> Any:
    linear = tuple(i for i, each in enumerate(values) if ad.is_undefined_primal(each))
    # An output that nothing uses is left out, or its infinite derivative would make a NaN.
    seeded = tuple(i for i, each in enumerate(cotangents) if not isinstance(each, ad.Zero))
    known = (each for place, each in enumerate(values) if place not in linear)
    totals = kernel.transpose(linear, seeded)(*known, *(cotangents[i] for i in seeded), batch=batch)
    return [*map(dict(zip(linear, totals, strict=True)).get, range(len(values)))]


KERNEL = Primitive("kernel")
KERNEL.multiple_results = True
KERNEL.def_impl(_run)
KERNEL.def_abstract_eval(_shapes)
mlir.register_lowering(KERNEL, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[KERNEL], ad.primitive_transposes[KERNEL] = _jvp, _transpose
over_a_batch(KERNEL)
