"""Every speed figure in one run: a plain `mjx.step` loop, both engines, and every runtime.

Each measurement has a process and an empty cache of its own, so that its compile is cold and its
peak memory is its own. This process stays clear of JAX, and so leaves a GPU to the others.
"""

import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import tyro
from machine import describe_machine

from mjx_insert.storage import runs
from mjx_insert.storage.formats import Evaluation

HERE = Path(__file__).parent
ENGINES = ("plain", "mjx", "fused")
TARGET_MM = 0.1

Result = dict[str, Any]


def run(*arguments: object) -> tuple[str, Result]:
    """The stdout of a Python command, and its wall time and peak memory, or why it failed."""
    with (
        tempfile.TemporaryDirectory() as cache,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
    ):
        began = time.monotonic()
        command, environment = (
            [sys.executable, *map(str, arguments)],
            os.environ | {"XDG_CACHE_HOME": cache},
        )
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if text := output.read():
            unit = 1 if sys.platform == "darwin" else 1024
            return text, {"total_s": seconds, "memory_gb": usage.ru_maxrss * unit / 1e9}
        return "", {
            "failed": (errors.read().strip() or f"exit {process.returncode}").split("\n")[-1]
        }


def time_gradient(engine: str, batch: int, steps: int) -> Result:
    """Forward and backward through the physics alone."""
    text, usage = run(HERE / "gradient.py", engine, batch, steps)
    return {"batch": batch, "steps": steps, "engine": engine} | usage | json.loads(text or "{}")


def compare_gradients(batch: int, steps: int) -> list[Result]:
    """One row for each engine. A fast gradient counts only if it is the same gradient."""
    rows = [time_gradient(engine, batch, steps) for engine in ENGINES]
    norms = [row["gradient_norm"] for row in rows if "gradient_norm" in row]
    if not all(math.isclose(norm, norms[0], rel_tol=1e-3) for norm in norms):
        sys.exit(f"The engines disagree: their gradients have the norms {norms}.")
    return add_ratios(rows, steps_per_s=True)


def time_training(engine: str, cell: str = "conveyor") -> Result:
    """One whole `train` with default settings, from start-up to the printed score."""
    program = [HERE / "plain.py"] if engine == "plain" else ["-m", "mjx_insert"]
    with tempfile.TemporaryDirectory() as name:
        flags = ["--out", name, "--engine", engine.replace("plain", "mjx")]
        text, usage = run(*program, "train", cell, *flags)
        if not text:
            return {"engine": engine} | usage
        rows, score = runs.read_metrics(Path(name)), Evaluation.read(Path(name))
    first, last = rows[0], rows[-1]
    per_update = (last["seconds"] - first["seconds"]) / (last["update"] - first["update"])
    reached = next((row for row in rows if row["error_mm"] < TARGET_MM), {})
    return usage | {
        "engine": engine,
        "trained_s": last["seconds"],
        "update_ms": 1000 * per_update,
        "compile_s": first["seconds"] - per_update * first["update"],
        "to_target_s": reached.get("seconds"),
        "to_target_updates": reached.get("update"),
        "error_mm": score.error_mm.mean,
    }


def add_ratios(rows: list[Result], **higher_is_better: bool) -> list[Result]:
    """Adds how many times better than the plain loop, which is the first row, each figure is."""
    for row, (key, higher) in itertools.product(rows, higher_is_better.items()):
        if key in row and key in rows[0]:
            row[f"{key}_ratio"] = (row[key] / rows[0][key]) ** (1 if higher else -1)
    print(*rows, sep="\n", file=sys.stderr)
    return rows


def table(rows: list[Result], columns: dict[str, tuple[str, str]]) -> str:
    """Markdown, with a title and a number format for each key."""

    def line(row: Result) -> list[str]:
        cells = [
            "-" if row.get(key) is None else format(row[key], form)
            for key, (_, form) in columns.items()
        ]
        return [*cells[:-1], row.get("failed", cells[-1])]

    lines = [[title for title, _ in columns.values()], ["---"] * len(columns), *map(line, rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


GRADIENT_COLUMNS = {
    "batch": ("Batch", ","),
    "steps": ("Horizon", ""),
    "engine": ("Engine", ""),
    "steps_per_s": ("Steps/s", ",.0f"),
    "steps_per_s_ratio": ("Times plain", ".1f"),
    "compile_s": ("Compile (s)", ".1f"),
    "memory_gb": ("Peak memory (GB)", ".2f"),
}
TRAINING_COLUMNS = {
    "engine": ("Engine", ""),
    "total_s": ("Whole command (s)", ".0f"),
    "total_s_ratio": ("Times sooner", ".1f"),
    "compile_s": ("Compile (s)", ".0f"),
    "update_ms": ("Update (ms)", ".1f"),
    "update_ms_ratio": ("Times faster", ".1f"),
    "to_target_s": (f"To {TARGET_MM} mm (s)", ".0f"),
    "memory_gb": ("Peak memory (GB)", ".2f"),
    "error_mm": ("Error (mm)", ".4f"),
}


def main(
    batches: tuple[int, ...] = (32, 512, 4096),
    horizons: tuple[int, ...] = (30, 300),
    training: bool = True,
    out: Path | None = None,
) -> None:
    """Prints Markdown tables. It takes about 20 minutes on two cores: run nothing beside it.

    Args:
        batches: The batch sizes for the physics gradient.
        horizons: Its horizons, in steps.
        training: Whether to time whole trainings too.
        out: A file for the gradient and training results, as JSON.
    """
    gradients = [
        row
        for batch, steps in itertools.product(batches, horizons)
        for row in compare_gradients(batch, steps)
    ]
    trainings = [time_training(engine) for engine in ENGINES if training]
    add_ratios(trainings, total_s=False, update_ms=False)
    latency, usage = run(HERE / "latency.py")
    latency, machine = usage.get("failed", latency), describe_machine()
    on_device = {"device_memory_gb": ("On the device (GB)", ".2f")}
    columns = GRADIENT_COLUMNS | (
        on_device if any(row.get("device_memory_gb") for row in gradients) else {}
    )
    print(table(gradients, columns), table(trainings, TRAINING_COLUMNS), latency, sep="\n")
    if out is not None:
        document = {"machine": machine, "gradient": gradients, "training": trainings}
        out.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
