"""Jobs whose results are stored by name, so that an experiment resumes where it stopped."""

import functools
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import filelock

from mjx_insert.cli import environment
from mjx_insert.storage.files import write_file

Job = tuple[Callable[..., object], tuple[object, ...]]
"""A `stored` function, and its arguments after the store."""


@dataclass(frozen=True)
class Store:
    """The place where an experiment keeps its runs and its results."""

    out: Path
    """The folder that holds the runs, and the results in its subfolder `jobs`."""

    def result_file(self, *names: object) -> Path:
        """Return the path of a job's result, given the job's name and then its arguments."""
        return self.out / "jobs" / f"{'-'.join(map(str, names))}.json"


def stored[S: Store, *Names, R](job: Callable[[S, *Names], R]) -> Callable[[S, *Names], R]:
    """Decorate `job(store, *names)` so that it runs once for each set of arguments.

    The result must be JSON data. Every call, from any process, returns it as read from its file.
    """

    @functools.wraps(job)
    def run_once(store: S, *names: *Names) -> R:
        file = store.result_file(job.__name__, *names)
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{file}.lock"):
            if not file.exists():
                write_file(file, json.dumps(job(store, *names), indent=2) + "\n")
        return json.loads(file.read_text())

    return run_once


def run_all(store: Store, jobs: list[Job], workers: int, only: tuple[str, ...] = ()) -> None:
    """Run each job that has no result yet in a process of its own, and exit if any fails.

    Args:
        store: The place of the results.
        jobs: The jobs, in the order in which they start.
        workers: The number of jobs that run at once, each on a core of its own.
        only: If not empty, the jobs to run: by function, as `ppo`, or singly, as `ppo-line-0`.
    """
    if only:
        jobs = _select(store, jobs, only)
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in range(max(min(workers, _core_count()), 1)):
        free_cores.put(core)

    def run(job: Job) -> bool:
        file = _result_file(store, job)
        if file.exists():
            return True
        core = free_cores.get()
        began = time.monotonic()
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run_cold, args=(store, job, core))
        process.start()
        process.join()
        free_cores.put(core)
        outcome = "done" if file.exists() else "FAILED"
        print(f"{file.stem}: {outcome} in {time.monotonic() - began:.0f} s", file=sys.stderr)
        return file.exists()

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        try:
            succeeded = list(pool.map(run, jobs))
        finally:
            # Without this, Ctrl-C would only move on to the next job.
            pool.shutdown(cancel_futures=True)
    if not all(succeeded):
        sys.exit("Some jobs failed, as shown above. Run this again to retry those alone.")


def write_results(file: Path, document: Mapping[str, object]) -> None:
    """Write JSON with five significant digits, and with each list of numbers on one line."""
    rounded = json.loads(json.dumps(document), parse_float=lambda text: float(f"{float(text):.5g}"))
    indented = json.dumps(rounded, indent=1)
    compact = re.sub(r"\[[\d\s.,e+-]+\]", lambda numbers: "".join(numbers[0].split()), indented)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(compact + "\n")


def _result_file(store: Store, job: Job) -> Path:
    function, arguments = job
    return store.result_file(function.__name__, *arguments)


def _select(store: Store, jobs: list[Job], only: tuple[str, ...]) -> list[Job]:
    """Return the jobs that `only` names, or exit if one of its names matches no job."""
    kinds = [function.__name__ for function, _ in jobs]
    names = [_result_file(store, job).stem for job in jobs]
    unknown = set(only).difference(kinds, names)
    if unknown:
        choices = ", ".join(sorted(set(kinds)))
        sys.exit(f"No job is called {', '.join(unknown)}. Choose from {choices}.")
    labelled = zip(jobs, kinds, names, strict=True)
    return [job for job, kind, name in labelled if kind in only or name in only]


def _core_count() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _run_cold(store: Store, job: Job, core: int) -> None:
    """Run one job on one core and with an empty cache, so that all wall times are comparable."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    environment.collect_garbage_rarely()
    function, arguments = job
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        environment.keep_compilation_cache()
        function(store, *arguments)
