"""The kernel of a whole episode on an NVIDIA GPU, from the same program. No GPU has run it yet."""

import ctypes
import functools
import hashlib
import importlib.util
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import jax
from jaxtyping import Array

from mjx_insert.codegen.compiler import load_library
from mjx_insert.codegen.episode.assembly import ROUTINE_SIGNATURE, Assembly, machine_source
from mjx_insert.codegen.episode.gradient import Backend, Kernel
from mjx_insert.codegen.graph.source import header
from mjx_insert.errors import EngineError

WARP = 32
MAX_FLOATS = 1 << 30  # of the slots of all warps. Beyond that, each warp takes several turns
_NO_NVCC = 'There is no nvcc. Install the extra "cuda".'


def cuda_problem() -> str | None:
    """Why the kernel cannot run here, or None if it may."""
    if "cuda" not in jax.devices()[0].client.platform_version.lower():
        return 'JAX has no NVIDIA GPU. Install the extra "cuda" on a machine that has one.'
    return None if find_nvcc() else _NO_NVCC


def find_nvcc() -> Path | None:
    """That of NVIDIA's packages on PyPI, or else the one on the path."""
    packages = importlib.util.find_spec("nvidia")
    for folder in (packages and packages.submodule_search_locations) or ():
        for program in sorted(Path(folder).glob("cu[0-9]*/bin/nvcc"), reverse=True):
            return program
    return Path(found) if (found := shutil.which("nvcc")) else None


def cuda_source(assembly: Assembly) -> str:
    """The whole kernel, with its handler."""
    routines = [
        f"DEVICE __noinline__ void routine_{number}{ROUTINE_SIGNATURE} {{\n{body}\n}}"
        for number, body in assembly.routines.items()
    ]
    cases = (f"case {n}: routine_{n}(__VA_ARGS__); break;" for n in assembly.routines)
    call = f"#define CALL_ROUTINE(index, ...) switch (index) {{ {' '.join(cases)} }}"
    parts = header("warp.h"), *routines, call, machine_source(), header("ffi.h"), header("launch.h")
    return "\n".join(parts)


def compile_with_nvcc(source: str, capability: str | None = None) -> ctypes.CDLL:
    """For a compute capability such as "9.0", or for that of JAX's GPU."""
    if (nvcc := find_nvcc()) is None:
        raise EngineError(_NO_NVCC)
    architecture = (capability or jax.devices()[0].compute_capability).replace(".", "")
    folders = f"-I{jax.ffi.include_dir()}", f"-L{nvcc.parents[1] / 'lib'}"
    command = (
        str(nvcc),
        f"-arch=sm_{architecture}",
        "-shared",
        "-Xcompiler=-fPIC",
        *folders,
        "-x",
        "cu",
    )
    version = subprocess.run([nvcc, "--version"], capture_output=True, check=False).stdout
    digest = hashlib.sha256(repr((command, version, jax.__version__, source)).encode()).hexdigest()
    return load_library(source, command, f"mjx_insert_{digest[:32]}")


def build_kernel(
    load: Callable[[str], ctypes.CDLL], platform: str, assembly: Assembly, outputs: int
) -> Kernel:
    """With a function that compiles CUDA, for the XLA platform that is to call it."""
    source = cuda_source(assembly)
    target = f"mjx_insert_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(load(source).handler), platform=platform)
    floats = 2 * WARP * 4096 * -(-int(assembly.code[0]) // 4096)

    def call(*arguments: Array) -> list[Array]:
        warps = min(-(-len(arguments[4]) // WARP), max(MAX_FLOATS // floats, 1))
        sizes = outputs, len(arguments[2]), floats
        shapes = [jax.ShapeDtypeStruct((warps, size), "f") for size in sizes]
        *sums, _ = jax.ffi.ffi_call(target, shapes, vmap_method="sequential")(*arguments)
        return [each.sum(0) for each in sums]

    return Kernel(call)


CUDA = Backend(
    number=lambda body: int(hashlib.sha256(body.encode()).hexdigest()[:7], 16),
    build=functools.partial(build_kernel, compile_with_nvcc, "CUDA"),
    drawn_ahead=100_000_000,
)
