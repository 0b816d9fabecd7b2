"""Measurements in cold processes, and the Markdown tables of their results.

Each measurement has a process and an empty cache of its own, so that its compile is cold and its
peak memory is its own. This module does not import JAX, and so leaves a GPU to those processes.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

HERE = Path(__file__).parent
"""The folder of the benchmarks."""

type Row = dict[str, object]
"""One measurement's labels and figures, or under `failed` the reason why it has no figures."""


def run(*arguments: object) -> tuple[str, Row]:
    """Run Python with these arguments and an empty cache.

    Returns:
        The standard output, and a row with the wall time `total_s` and the peak `memory_gb`.
        If nothing was printed, the row has only the last line of the error, under `failed`.
    """
    command = [sys.executable, *map(str, arguments)]
    with (
        tempfile.TemporaryDirectory() as cache,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        began = time.monotonic()
        process = subprocess.Popen(command, env=environment, stdout=stdout, stderr=stderr)
        # Unlike `Popen.wait`, this reports the peak memory of that one process.
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        output = stdout.read()
        errors = stderr.read().strip()
    if not output:
        return "", {"failed": errors.split("\n")[-1] or f"exit {process.returncode}"}
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return output, {"total_s": seconds, "memory_gb": usage.ru_maxrss * bytes_per_unit / 1e9}


def measure_engine(script: str, engine: str, batch: int, steps: int) -> Row:
    """Run a script of this folder for one engine and one size, and return its JSON as a row."""
    output, usage = run(HERE / script, engine, batch, steps)
    return {"batch": batch, "steps": steps, "engine": engine, **usage, **json.loads(output or "{}")}


def add_ratios(rows: list[Row], **higher_is_better: bool) -> list[Row]:
    """Add to each row how many times better it is than the first row, and log the rows.

    Args:
        rows: The rows, which are changed in place and returned. The plain loop's comes first.
        **higher_is_better: The keys to compare. Each ratio is stored under `KEY_ratio`.
    """
    for row in rows:
        for key, higher in higher_is_better.items():
            value = row.get(key)
            baseline = rows[0].get(key)
            if isinstance(value, int | float) and isinstance(baseline, int | float):
                row[f"{key}_ratio"] = value / baseline if higher else baseline / value
        print(row, file=sys.stderr)
    return rows


def table(rows: Iterable[Mapping[str, object]], columns: Mapping[str, tuple[str, str]]) -> str:
    """Return a Markdown table, given a title and a format specification for each key.

    A row that failed shows its reason in the last column.
    """
    titles = [title for title, _ in columns.values()]
    lines = [titles, ["---"] * len(columns)]
    for row in rows:
        cells = [
            "-" if row.get(key) is None else format(row[key], specification)
            for key, (_, specification) in columns.items()
        ]
        if "failed" in row:
            cells[-1] = str(row["failed"])
        lines.append(cells)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
