"""Runs our method and its rivals on the same cells, and remakes docs/comparison.md.

It takes up where it stopped if run again. It needs the extra `baselines`.
"""

import json
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import tyro

from mjx_insert.cli import environment

try:
    from comparison import document, plots, tables
    from comparison.study import Study
except ModuleNotFoundError as error:
    sys.exit(f"The comparison needs {error.name}. Run: pip install '.[baselines]'")

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "experiments" / "results" / "comparison.json"
PAGES = (ROOT / "docs" / "comparison.md", ROOT / "README.md")


def run_cold(study: Study, job: document.Job, core: int) -> None:
    """One job on one core and with an empty cache, so that all wall times mean the same."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[core]})
    environment.collect_garbage_rarely()
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        environment.keep_compilation_cache()
        job[0](study, *job[1])


def run_all(study: Study, jobs: list[document.Job], workers: int) -> None:
    """Each job that has no result yet, in a process of its own."""
    cores: SimpleQueue[int] = SimpleQueue()
    for core in range(workers):
        cores.put(core)

    def run(job: document.Job) -> bool:
        file = study.result_file(job[0].__name__, *job[1])
        if not file.exists():
            core, began = cores.get(), time.monotonic()
            process = multiprocessing.get_context("spawn").Process(
                target=run_cold, args=(study, job, core)
            )
            process.start()
            process.join()
            cores.put(core)
            outcome = "done" if file.exists() else "FAILED"
            print(f"{file.stem}: {outcome} in {time.monotonic() - began:.0f} s", file=sys.stderr)
        return file.exists()

    with ThreadPoolExecutor(workers) as pool:
        try:
            succeeded = list(pool.map(run, jobs))
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would only move on to the next job
    if not all(succeeded):
        sys.exit("Some jobs failed, as shown above. Run this again to retry those alone.")


def publish(results: Path, pages: dict[Path, Path], pictures: Path) -> None:
    """Draws the plots, and writes each page's tables, from the stored figures alone."""
    figures = json.loads(results.read_text())
    plots.draw(figures, pictures)
    for source, target in pages.items():
        target.write_text(tables.fill(source.read_text("utf-8"), figures), "utf-8")
    print(tables.make_tables(figures)["scores"], f"Wrote {results}", sep="\n")


def main(
    out: Path = Path("runs/comparison"),
    quick: bool = False,
    workers: int = 2,
    only: tuple[str, ...] = (),
    redraw: bool = False,
) -> None:
    """Runs what is left to run, then writes the figures, the tables and the plots.

    Args:
        out: Where the runs and each job's result go. Delete it after a change to the code.
        quick: Every contestant on one cell, with tiny budgets. It writes only under --out.
        workers: How many jobs run at once, each on a core of its own.
        only: Run just the jobs of these kinds, such as ppo or ruckig_cycle, and write no page.
        redraw: Run nothing, and remake the tables and plots from comparison.json.
    """
    study, results = Study(out / "full"), RESULTS
    pages, pictures = dict(zip(PAGES, PAGES, strict=True)), ROOT / "docs" / "comparison"
    if quick:
        study = Study(out / "quick", ("conveyor",), (0,), episodes=20, quick=True)
        results, pictures = study.out / results.name, study.out / pictures.name
        pages = {PAGES[0]: study.out / PAGES[0].name}
    jobs = document.jobs(study)
    if unknown := set(only) - (kinds := {job.__name__ for job, _ in jobs}):
        sys.exit(f"No job is called {', '.join(unknown)}. Choose from {', '.join(sorted(kinds))}.")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not redraw:
        if only or not quick:  # a quick run shares one process, and so its compiled code
            chosen = [job for job in jobs if job[0].__name__ in (only or kinds)]
            run_all(study, chosen, max(min(workers, cores), 1))
        if only:
            return
        figures = document.gather(study)
        results.parent.mkdir(parents=True, exist_ok=True)
        results.write_text(document.to_json(figures))
    publish(results, pages, pictures)


if __name__ == "__main__":
    tyro.cli(main)
