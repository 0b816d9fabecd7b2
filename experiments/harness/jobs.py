"""Jobs whose results are kept by name, so that an experiment resumes where it stopped."""

import functools
import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import filelock

from mjx_insert.cli import environment
from mjx_insert.storage.files import write_file

Result = dict[str, Any]
Job = tuple[Callable[..., Result], tuple[object, ...]]
"""A `stored` function, and its arguments after the store."""


@dataclass(frozen=True)
class Store:
    """Where an experiment keeps its runs and its results."""

    out: Path

    def result_file(self, *names: object) -> Path:
        """Where the result of the job with this name and these arguments is kept."""
        return self.out / "jobs" / f"{'-'.join(map(str, names))}.json"


def stored(job: Callable[..., Result]) -> Callable[..., Result]:
    """Runs `job(store, *names)` once. Later calls, from any process, read its JSON."""

    @functools.wraps(job)
    def recall(store: Store, *names: object) -> Result:
        file = store.result_file(job.__name__, *names)
        file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{file}.lock"):
            if not file.exists():
                write_file(file, json.dumps(job(store, *names), indent=2) + "\n")
        return json.loads(file.read_text())

    return recall


def run_all(store: Store, jobs: list[Job], workers: int, only: tuple[str, ...] = ()) -> None:
    """Each job that has no result yet, in a process of its own. `only` lists kinds, or names."""
    files = [store.result_file(job.__name__, *names) for job, names in jobs]
    labels = [{job.__name__, file.stem} for (job, _), file in zip(jobs, files, strict=True)]
    if unknown := set(only).difference(*labels):
        kinds = ", ".join(sorted({job.__name__ for job, _ in jobs}))
        sys.exit(f"No job is called {', '.join(unknown)}. Choose from {kinds}.")
    most = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    cores: SimpleQueue[int] = SimpleQueue()
    for core in range(max(min(workers, most), 1)):
        cores.put(core)

    def run(job: Job, file: Path, label: set[str]) -> bool:
        if file.exists() or (only and label.isdisjoint(only)):
            return True
        core, began = cores.get(), time.monotonic()
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run_cold, args=(store, job, core))
        process.start()
        process.join()
        cores.put(core)
        outcome = "done" if file.exists() else "FAILED"
        print(f"{file.stem}: {outcome} in {time.monotonic() - began:.0f} s", file=sys.stderr)
        return file.exists()

    with ThreadPoolExecutor(cores.qsize()) as pool:
        try:
            succeeded = list(pool.map(run, jobs, files, labels))
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would only move on to the next job
    if not all(succeeded):
        sys.exit("Some jobs failed, as shown above. Run this again to retry those alone.")


def write_results(file: Path, document: Result) -> None:
    """Five significant digits, and each list of numbers on one line."""
    rounded = json.loads(json.dumps(document), parse_float=lambda text: float(f"{float(text):.5g}"))
    text = json.dumps(rounded, indent=1)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(re.sub(r"\[[\d\s.,e+-]+\]", lambda each: "".join(each[0].split()), text) + "\n")


def _run_cold(store: Store, job: Job, core: int) -> None:
    """One job on one core and with an empty cache, so that all wall times mean the same."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    environment.collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        environment.keep_compilation_cache()
        job[0](store, *job[1])
