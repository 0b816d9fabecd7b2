"""The episode's kernel on an NVIDIA GPU, from the same bytecode. No GPU has run it yet."""

import ctypes
import functools
import hashlib
import importlib.util
import math
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mjx_insert.codegen.compiler import library_name, load_library
from mjx_insert.codegen.episode.bytecode import Bytecode, vm_source
from mjx_insert.codegen.episode.gradient import Backend, EpisodeKernel
from mjx_insert.codegen.fuse.routines import ROUTINE_PARAMETERS
from mjx_insert.codegen.runtime import read_headers
from mjx_insert.errors import EngineError

WARP_SIZE = 32
# The limit on the tapes (values and cotangents) of all warps together. If a batch would need more,
# each warp runs several groups of episodes in turn.
MAX_TAPE_FLOATS = 1 << 30

# Slot counts are rounded up to a multiple of this, so that similar tapes share one compilation.
_SLOT_GRANULARITY = 4096
_NO_NVCC = 'There is no nvcc. Install the extra "cuda".'


def cuda_problem() -> str | None:
    """Return why the CUDA kernel cannot run on this machine, or None if it may."""
    if "cuda" not in jax.devices()[0].client.platform_version.lower():
        return 'JAX has no NVIDIA GPU. Install the extra "cuda" on a machine that has one.'
    return None if find_nvcc() else _NO_NVCC


def find_nvcc() -> Path | None:
    """Return the nvcc of NVIDIA's packages on PyPI, or else the one on the path, or else None."""
    packages = importlib.util.find_spec("nvidia")
    folders = packages.submodule_search_locations if packages else None
    for folder in folders or ():
        newest = max(Path(folder).glob("cu[0-9]*/bin/nvcc"), default=None)
        if newest:
            return newest
    on_path = shutil.which("nvcc")
    return Path(on_path) if on_path else None


def cuda_source(bytecode: Bytecode) -> str:
    """Return the CUDA source of the virtual machine, with the bytecode's routines and a handler."""
    routines = [
        f"NOINLINE void routine_{number}{ROUTINE_PARAMETERS} {{\n{body}\n}}"
        for number, body in bytecode.routines.items()
    ]
    cases = " ".join(f"case {n}: routine_{n}(__VA_ARGS__); break;" for n in bytecode.routines)
    parts = [
        read_headers("cuda_warp.h", "ffi.h"),
        *routines,
        f"#define CALL_ROUTINE(number, ...) switch (number) {{ {cases} }}",
        vm_source(),
        read_headers("cuda_handler.h"),
    ]
    return "\n".join(parts)


def compile_with_nvcc(source: str, capability: str | None = None) -> ctypes.CDLL:
    """Compile and load a CUDA source, for a compute capability such as "9.0" or for JAX's GPU."""
    nvcc = find_nvcc()
    if nvcc is None:
        raise EngineError(_NO_NVCC)
    architecture = (capability or jax.devices()[0].compute_capability).replace(".", "")
    arguments = (
        str(nvcc),
        f"-arch=sm_{architecture}",
        "-shared",
        "-Xcompiler=-fPIC",
        f"-I{jax.ffi.include_dir()}",
        f"-L{nvcc.parents[1] / 'lib'}",
        "-x",
        "cu",
    )
    version = subprocess.run([nvcc, "--version"], capture_output=True, check=False).stdout
    name = library_name(arguments, version, jax.__version__, source)
    return load_library(source, arguments, name)


def build_kernel(
    compile_source: Callable[[str], ctypes.CDLL],
    platform: str,
    bytecode: Bytecode,
    output_count: int,
) -> EpisodeKernel:
    """Build the kernel with a function that compiles CUDA, and register it for an XLA platform."""
    source = cuda_source(bytecode)
    target = library_name(source)
    handler = jax.ffi.pycapsule(compile_source(source).handler)
    jax.ffi.register_ffi_target(target, handler, platform=platform)
    slots = _SLOT_GRANULARITY * math.ceil(bytecode.slot_count / _SLOT_GRANULARITY)
    tape_floats = 2 * WARP_SIZE * slots  # a value and a cotangent for each thread

    def call(
        code: ArrayLike, constants: ArrayLike, params: Array, inputs: Array, episode_weights: Array
    ) -> tuple[Array, Array]:
        most_warps = max(MAX_TAPE_FLOATS // tape_floats, 1)
        warps = min(math.ceil(len(episode_weights) / WARP_SIZE), most_warps)
        sizes = (output_count, len(params), tape_floats)
        shapes = [jax.ShapeDtypeStruct((warps, size), jnp.float32) for size in sizes]
        run = jax.ffi.ffi_call(target, shapes, vmap_method="sequential")
        outputs, gradient, _tapes = run(code, constants, params, inputs, episode_weights)
        return outputs.sum(0), gradient.sum(0)

    return EpisodeKernel(call)


def _hash_routine(body: str) -> int:
    """Return a number for a routine that depends only on its body, and fits an int32."""
    return int(hashlib.sha256(body.encode()).hexdigest()[:7], 16)


CUDA = Backend(
    number_routine=_hash_routine,
    build=functools.partial(build_kernel, compile_with_nvcc, "CUDA"),
    drawn_ahead=100_000_000,
)
