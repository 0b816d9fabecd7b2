"""A whole update on each engine, checked against plain MJX. On a GPU, that includes `cuda`."""

import json
import math
import sys

import tyro
from machine import describe_machine
from speed import HERE, Result, add_ratios, run, table

COLUMNS = {
    "batch": ("Batch", ","),
    "steps": ("Horizon", ""),
    "engine": ("Engine", ""),
    "update_ms": ("Update (ms)", ",.2f"),
    "update_ms_ratio": ("Times plain", ".1f"),
    "launches": ("Launches", ","),
    "compile_s": ("Compile (s)", ".0f"),
    "device_memory_gb": ("On a GPU (GB)", ".2f"),
    "memory_gb": ("Peak memory (GB)", ".2f"),
}


def compare(engines: list[str], batch: int, steps: int) -> list[Result]:
    """One row for each engine. A fast update counts only if it is the same update."""
    rows = []
    for engine in engines:
        text, usage = run(HERE / "update.py", engine, batch, steps)
        rows.append(
            {"batch": batch, "steps": steps, "engine": engine} | usage | json.loads(text or "{}")
        )
    for row in rows:
        pairs = zip(row.get("checks", ()), rows[0].get("checks", ()), strict=False)
        if "checks" not in row or not all(math.isclose(*pair, rel_tol=0.01) for pair in pairs):
            sys.exit(f"The engine {row['engine']} failed, or disagrees with plain MJX: {rows}")
    return add_ratios(rows, update_ms=False)


def main(sizes: tuple[int, ...] = (32, 30, 320, 30, 32, 300)) -> None:
    """Prints a Markdown table. It takes about six minutes on two cores: run nothing beside it.

    Args:
        sizes: A batch and a horizon, and so on. For a GPU, try 4096 30 and 65536 30.
    """
    on_gpu = run("-c", "import jax; print(jax.default_backend())")[0].strip() == "gpu"
    rows = []
    for index, size in enumerate(zip(sizes[::2], sizes[1::2], strict=True)):
        engines = ["plain", *["mjx"] * (on_gpu or not index), "cuda" if on_gpu else "fused"]
        rows += compare(engines, *size)
    print(describe_machine(), table(rows, COLUMNS), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
