"""Processes for scoring. Threads would wait on each other for the Python around each episode."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextvars import ContextVar
from typing import NamedTuple

import psutil

from mjx_insert.errors import MjxInsertError
from mjx_insert.insertion.evaluation.compiled import c_mujoco

MAX_WORKERS = 16


class Workers(NamedTuple):
    """The processes that a command has started."""

    scoring: Executor
    shares: int
    """How many processes that has."""
    errands: Executor
    """One more, so that only one imports SciPy's solvers."""


POOL: ContextVar[Workers | None] = ContextVar("pool", default=None)


@contextlib.contextmanager
def worker_processes() -> Iterator[None]:
    """Within it, our own controllers are scored on all cores, on Linux.

    It forks, so it must begin before JAX runs anything, and only a program may use it.
    """
    count = min(len(psutil.Process().cpu_affinity()), MAX_WORKERS) if sys.platform == "linux" else 1
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a sandbox may have no semaphores
            if count > 1:
                workers = Workers(_fork(count, stack), count, _fork(1, stack))
                stack.callback(POOL.reset, POOL.set(workers))
        yield


def _fork(count: int, stack: contextlib.ExitStack) -> Executor:
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin)
    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
    with warnings.catch_warnings(action="ignore"):  # the only threads are an idle pool's
        pool.submit(int).result()  # which forks them all
    return pool


def in_a_worker[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Or here, if there is none. A worker has had the time to import SciPy's solvers."""
    workers = POOL.get()
    if workers is None:
        return function(*arguments)
    with watching_workers():
        return workers.errands.submit(function, *arguments).result()


@contextlib.contextmanager
def watching_workers() -> Iterator[None]:
    """After a failure, the program must not wait for the other workers before it can exit."""
    try:
        yield
    except Exception as error:
        POOL.set(None)
        for worker in multiprocessing.active_children():
            worker.terminate()
        if isinstance(error, BrokenExecutor):
            raise MjxInsertError("A scoring process died, perhaps for want of memory.") from None
        raise


def _begin() -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it, however that ends."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    # Only MuJoCo's profiler reads its clock, which takes a fifth of a step.
    ctypes.c_void_p.in_dll(c_mujoco(), "mjcb_time").value = None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
