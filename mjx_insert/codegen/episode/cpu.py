"""The episode's kernel on a CPU, with an episode in each SIMD lane, and its random keys."""

import ctypes
import functools
import math

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, UInt32

from mjx_insert.codegen import build
from mjx_insert.codegen.episode.bytecode import Bytecode, vm_source
from mjx_insert.codegen.episode.gradient import Backend, EpisodeKernel
from mjx_insert.codegen.fuse.routines import ROUTINE_PARAMETERS
from mjx_insert.codegen.runtime import read_headers
from mjx_insert.errors import EngineError

MAX_ROUTINES = 1 << 16  # The most routines that one process can build.

_routine_numbers: dict[str, int] = {}  # Keyed by the name of each routine's library.


def build_early() -> None:
    """Start to compile the code that every objective needs, while the caller does other work."""
    build.start(_kernel_source())
    build.start(_threefry_source())


def _kernel_source() -> str:
    """Return the virtual machine with its handler. It calls routines through a table."""
    parts = [
        read_headers("simd.h", "ffi.h", "thread_pool.h", "cpu_reductions.h"),
        f"void (*routines[{MAX_ROUTINES}]){ROUTINE_PARAMETERS};",
        "#define CALL_ROUTINE(number, ...) routines[number](__VA_ARGS__)",
        vm_source(),
        read_headers("cpu_handler.h"),
    ]
    return "\n".join(parts)


def _start_routine(body: str) -> int:
    """Start to compile a routine, and return its number.

    Each routine is a library of its own, so that routines compile in parallel and objectives can
    share them.
    """
    name = build.start(f"{read_headers('simd.h')}\nvoid routine{ROUTINE_PARAMETERS} {{\n{body}\n}}")
    return _routine_numbers.setdefault(name, len(_routine_numbers))


def _build_kernel(bytecode: Bytecode, output_count: int) -> EpisodeKernel:
    target = build.register(_kernel_source())

    def link_routines() -> None:
        table = (ctypes.c_void_p * MAX_ROUTINES).in_dll(build.library(target), "routines")
        for name, number in _routine_numbers.items():
            if number in bytecode.routines:
                table[number] = ctypes.cast(build.library(name).routine, ctypes.c_void_p).value

    def call(
        code: ArrayLike, constants: ArrayLike, params: Array, inputs: Array, episode_weights: Array
    ) -> tuple[Array, Array]:
        shapes = [jax.ShapeDtypeStruct((n,), jnp.float32) for n in (output_count, len(params))]
        run = jax.ffi.ffi_call(target, shapes, vmap_method="sequential")
        outputs, gradient = run(code, constants, params, inputs, episode_weights)
        return outputs, gradient

    return EpisodeKernel(call, link_routines)


@functools.cache
def _threefry_source() -> str:
    return read_headers("ffi.h", "threefry.h")


def _threefry(key: UInt32[Array, "2"], first: ArrayLike, count: int) -> UInt32[Array, "2 count"]:
    """Return the two-word Threefry hash of each of `count` consecutive counters, from `first`."""
    shape = jax.ShapeDtypeStruct((2, count), jnp.uint32)
    run = jax.ffi.ffi_call(build.register(_threefry_source()), shape, vmap_method="broadcast_all")
    return run(key, jnp.uint32(first))


def _random_bits(key: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> Array:
    if width != 32:
        raise EngineError("Only random numbers of 32 bits can be drawn in C.")
    first, second = _threefry(key, 0, math.prod(shape))
    return (first ^ second).reshape(shape)


THREEFRY = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([0, seed], dtype=jnp.uint32),
    split=lambda key, shape: _threefry(key, 0, math.prod(shape)).T.reshape(*shape, 2),
    random_bits=_random_bits,
    fold_in=lambda key, data: _threefry(key, data, 1).reshape(2),
    name="mjx_insert_threefry",
    tag="mjx",
)
"""A PRNG implementation that equals JAX's default Threefry bit for bit, with the hash in C.

XLA compiles a loop for every random draw, and those loops add about a second to the start of
training.
"""

CPU = Backend(
    number_routine=_start_routine,
    build=_build_kernel,
    drawn_ahead=500_000,  # More floats would not fit in the CPU's cache.
    keys=THREEFRY,
)
