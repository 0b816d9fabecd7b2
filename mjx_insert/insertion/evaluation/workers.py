"""Worker processes for scoring.

Threads would contend for the GIL in the Python code around each episode.
"""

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
from mjx_insert.insertion.evaluation.compiled_loop import c_mujoco

MAX_WORKERS = 16
"""The most processes that score at once."""


class Workers(NamedTuple):
    """The processes that a command has started."""

    scoring: Executor
    """The pool that scores episodes."""
    processes: int
    """The number of processes in that pool."""
    background: Executor
    """A process for other work, so that it alone has to import SciPy's solvers."""


POOL: ContextVar[Workers | None] = ContextVar("pool", default=None)
"""The workers of the enclosing `worker_processes`, if there is one."""


@contextlib.contextmanager
def worker_processes() -> Iterator[None]:
    """Score this package's own controllers in worker processes within this context, on Linux.

    It forks, so it must be entered before JAX runs anything. It is for a program's entry point, and
    not for library code.
    """
    count = min(len(psutil.Process().cpu_affinity()), MAX_WORKERS) if sys.platform == "linux" else 1
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a sandbox may have no semaphores
            if count > 1:
                workers = Workers(_fork(count, stack), count, _fork(1, stack))
                stack.callback(POOL.reset, POOL.set(workers))
        yield


def _fork(count: int, stack: contextlib.ExitStack) -> Executor:
    """Return a pool whose processes have all started, and which ends with the stack."""
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _start_worker)
    stack.callback(pool.shutdown, wait=False, cancel_futures=True)
    with warnings.catch_warnings(action="ignore"):  # the only threads are an idle pool's
        pool.submit(int).result()  # which forks them all
    return pool


def in_a_worker[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function in the background process, or here if there is none.

    That process imports SciPy's solvers once, which spares this one the import.
    """
    workers = POOL.get()
    if workers is None:
        return function(*arguments)
    with watching_workers():
        return workers.background.submit(function, *arguments).result()


@contextlib.contextmanager
def watching_workers() -> Iterator[None]:
    """End all workers after a failure in this context, so that the program need not wait."""
    try:
        yield
    except Exception as error:
        POOL.set(None)
        for worker in multiprocessing.active_children():
            worker.terminate()
        if isinstance(error, BrokenExecutor):
            raise MjxInsertError("A scoring process died, perhaps for want of memory.") from None
        raise


def _start_worker() -> None:
    """Make a new worker ignore Ctrl-C, and exit when its parent process ends for any reason."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    # MuJoCo's timer callback takes a fifth of a step, and only its profiler needs it.
    ctypes.c_void_p.in_dll(c_mujoco(), "mjcb_time").value = None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
