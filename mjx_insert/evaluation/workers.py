"""Processes for scoring. Threads gain little, since half of an episode's time is Python's."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextvars import ContextVar

import psutil

from mjx_insert.errors import MjxInsertError

MAX_WORKERS = 16

POOL: ContextVar[tuple[Executor, int] | None] = ContextVar("pool", default=None)
"""The processes that scoring may use, and their count."""


@contextlib.contextmanager
def worker_processes() -> Iterator[None]:
    """Within it, our own controllers are scored on all cores, on Linux.

    It forks, so it must begin before JAX runs anything, and only a program may use it.
    """
    count = min(len(psutil.Process().cpu_affinity()), MAX_WORKERS) if sys.platform == "linux" else 1
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a sandbox may have no semaphores
            if count > 1:
                pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin)
                stack.callback(pool.shutdown, wait=False, cancel_futures=True)
                pool.submit(int)  # which forks them all
                stack.callback(POOL.reset, POOL.set((pool, count)))
        yield


def in_a_worker[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Or here, if there is none. A worker has had the time to import SciPy's solvers."""
    workers = POOL.get()
    if workers is None:
        return function(*arguments)
    with watching_workers():
        return workers[0].submit(function, *arguments).result()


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

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()
