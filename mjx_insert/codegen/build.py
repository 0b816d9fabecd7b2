"""Parallel builds of CPU kernels, and their registration as targets of XLA's FFI."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar

import jax

from mjx_insert.codegen.compiler import command_for, load_library

_THREAD_POOL_SYMBOL = "mjx_insert_thread_pool"  # See runtime/thread_pool.h.

_executor = ThreadPoolExecutor(8)
_builds: dict[str, Future[ctypes.CDLL]] = {}
_deferred_targets: ContextVar[list[str] | None] = ContextVar("deferred_targets", default=None)
_shared_pointers: dict[str, int | None] = {}


def start(source: str) -> str:
    """Start to compile a source unless the cache has it, and return its library's name."""
    # The source may include JAX's headers, so the cache key must cover their version.
    source = f"/* jax {jax.__version__} */\n{source}"
    arguments, name = command_for(source, f"-I{jax.ffi.include_dir()}")
    build = _builds.get(name)
    if build is None or (build.done() and build.exception()):
        _builds[name] = _executor.submit(load_library, source, arguments, name)
    return name


def library(name: str) -> ctypes.CDLL:
    """Wait for the build that `start` gave this name, and return its library."""
    return _builds[name].result()


def register(source: str) -> str:
    """Build a source that defines `handler`, and return the name of its FFI target."""
    name = start(source)
    deferred = _deferred_targets.get()
    if deferred is None:
        _register_target(name)
    else:
        deferred.append(name)
    return name


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    """Return a context in which kernels compile in the background while tracing continues.

    The kernels are registered with XLA when the context exits, and must not run before then.
    """
    deferred: list[str] = []
    token = _deferred_targets.set(deferred)
    try:
        yield
    finally:
        _deferred_targets.reset(token)
    for name in deferred:
        _register_target(name)


@functools.cache
def _register_target(name: str) -> None:
    """Wait for a library, and register its handler with XLA."""
    kernel = library(name)
    if hasattr(kernel, _THREAD_POOL_SYMBOL):
        # Every kernel shares the thread pool of the first kernel loaded, so the process has only
        # one.
        pool = ctypes.c_void_p.in_dll(kernel, _THREAD_POOL_SYMBOL)
        pool.value = _shared_pointers.setdefault(_THREAD_POOL_SYMBOL, pool.value)
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(kernel.handler), platform="cpu")
