"""JAX's own random numbers, with their hash in C.

XLA makes a loop of every draw. Those took most of a training's compile, and a third of an update.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.random import define_prng_impl
from jaxtyping import Array, UInt32

from mjx_insert.codegen import build
from mjx_insert.codegen.graph.source import header
from mjx_insert.errors import EngineError

Key = UInt32[Array, "2"]


@functools.cache
def source() -> str:
    """Of the hash's handler."""
    return header("ffi.h") + header("threefry.h")


def _hashes(key: Key, first: Any, count: int) -> UInt32[Array, "2 count"]:
    shape = jax.ShapeDtypeStruct((2, count), jnp.uint32)
    return jax.ffi.ffi_call(build.register(source()), shape, vmap_method="broadcast_all")(
        key, jnp.uint32(first)
    )


def _bits(key: Key, width: int, shape: tuple[int, ...]) -> Array:
    if width != 32:
        raise EngineError("Only random numbers of 32 bits can be drawn in C.")
    first, second = _hashes(key, 0, math.prod(shape))
    return (first ^ second).reshape(shape)


THREEFRY = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jnp.stack([0, seed], dtype=jnp.uint32),
    split=lambda key, shape: _hashes(key, 0, math.prod(shape)).T.reshape(*shape, 2),
    random_bits=_bits,
    fold_in=lambda key, data: _hashes(key, data, 1).reshape(2),
    name="mjx_insert_threefry",
    tag="mjx",
)
