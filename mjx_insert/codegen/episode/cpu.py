"""The kernel of a whole episode on a CPU: an episode in each vector lane, on all cores."""

import ctypes

import jax
from jaxtyping import Array

from mjx_insert.codegen import build
from mjx_insert.codegen.episode import keys
from mjx_insert.codegen.episode.assembly import ROUTINE_SIGNATURE, Assembly, machine_source
from mjx_insert.codegen.episode.gradient import Backend, Kernel
from mjx_insert.codegen.graph.source import header

MAX_ROUTINES = 1 << 16  # in one process

_numbers: dict[str, int] = {}  # of the routines, by the names of their libraries


def build_early() -> None:
    """Begins to compile the code that serves every program."""
    for source in (_machine(), keys.source()):
        build.start(source)


def _machine() -> str:
    table = f"void (*routines[{MAX_ROUTINES}]){ROUTINE_SIGNATURE};"
    call = "#define CALL_ROUTINE(index, ...) routines[index](__VA_ARGS__)"
    before = map(header, ("dense.h", "ffi.h", "threads.h", "crew.h"))
    return "\n".join([header("lanes.h"), table, call, *before, machine_source(), header("batch.h")])


def _number(body: str) -> int:
    """Each routine is a library of its own, so that they compile side by side and are shared."""
    name = build.start(f"{header('lanes.h')}\nvoid routine{ROUTINE_SIGNATURE} {{\n{body}\n}}")
    return _numbers.setdefault(name, len(_numbers))


def _build(assembly: Assembly, outputs: int) -> Kernel:
    target = build.register(_machine())

    def link() -> None:
        table = (ctypes.c_void_p * MAX_ROUTINES).in_dll(build.library(target), "routines")
        for name, number in _numbers.items():
            if number in assembly.routines:
                table[number] = ctypes.cast(build.library(name).routine, ctypes.c_void_p).value

    def call(*arguments: Array) -> list[Array]:
        shapes = [jax.ShapeDtypeStruct((size,), "f") for size in (outputs, len(arguments[2]))]
        return list(jax.ffi.ffi_call(target, shapes, vmap_method="sequential")(*arguments))

    return Kernel(call, link)


CPU = Backend(
    _number, _build, drawn_ahead=500_000, keys=keys.THREEFRY
)  # more would leave the cache
