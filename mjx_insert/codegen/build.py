"""Builds kernels side by side, and hands them to XLA."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar

import jax

from mjx_insert.codegen.compiler import command_for, load_library

_builders = ThreadPoolExecutor(8)
_builds: dict[str, Future[ctypes.CDLL]] = {}
_deferred: ContextVar[list[str] | None] = ContextVar("deferred", default=None)


def start(source: str) -> str:
    """Begins to build a source, unless the cache has it, and returns its name for `library`."""
    source = f"/* jax {jax.__version__} */\n{source}"  # whose headers it may include
    command, name = command_for(source, f"-I{jax.ffi.include_dir()}")
    if name not in _builds or (_builds[name].done() and _builds[name].exception()):
        _builds[name] = _builders.submit(load_library, source, command, name)
    return name


def library(name: str) -> ctypes.CDLL:
    """Waits for what `start` began."""
    return _builds[name].result()


def register(source: str) -> str:
    """Builds a kernel, and returns the name of its FFI target."""
    name, waiting = start(source), _deferred.get()
    if waiting is None:
        _register(name)
    else:
        waiting.append(name)
    return name


@contextlib.contextmanager
def in_background() -> Iterator[None]:
    """Lets tracing go on while kernels compile. Nothing may run them before the block ends."""
    waiting: list[str] = []
    token = _deferred.set(waiting)
    try:
        yield
    finally:
        _deferred.reset(token)
    for name in waiting:
        _register(name)


@functools.cache
def _register(name: str) -> None:
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library(name).handler), platform="cpu")
