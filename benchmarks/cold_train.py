"""Times `mjx-insert train` from start to exit, with an empty cache and then with a warm one."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro
from machine import describe_machine

from mjx_insert.runs import EVALUATION, read_metrics


def time_train(cell: str, out: Path, cache: Path) -> dict[str, float]:
    """Wall time and peak memory of one whole command, scoring included."""
    command = [sys.executable, "-m", "mjx_insert", "train", cell, "--out", str(out)]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    began = time.monotonic()
    process = subprocess.Popen(command, env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    if process_code := os.waitstatus_to_exitcode(status):
        sys.exit(process_code)
    first, *_, last = read_metrics(out)
    per_update = (last["seconds"] - first["seconds"]) / (last["update"] - first["update"])
    return {
        "total_s": round(seconds, 1),
        "trace_and_compile_s": round(first["seconds"] - per_update * first["update"], 1),
        "update_ms": round(1000 * per_update, 1),
        "peak_memory_gb": round(
            usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), 2
        ),
        "mean_error_mm": json.loads((out / EVALUATION).read_text())["error_mm"]["mean"],
    }


def main(cell: str = "conveyor", /) -> None:
    """Trains a cell twice, and prints the timings as JSON.

    Args:
        cell: A TOML file or a preset.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = {each: time_train(cell, folder / each, folder) for each in ("cold", "warm")}
    print(json.dumps({"cell": cell, "machine": describe_machine(), **results}, indent=2))


if __name__ == "__main__":
    tyro.cli(main)
