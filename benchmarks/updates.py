"""A whole update on each engine, checked against plain MJX. On a GPU, that includes `cuda`."""

import math
import sys

import tyro
from machine import describe_machine
from runner import Row, add_ratios, measure_engine, run, table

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


def agrees(row: Row, baseline: Row) -> bool:
    """Return whether two engines both ran, with losses and gradient norms within 1%."""
    checks = row.get("checks")
    expected = baseline.get("checks")
    if not isinstance(checks, list) or not isinstance(expected, list):
        return False
    return all(math.isclose(a, b, rel_tol=0.01) for a, b in zip(checks, expected, strict=True))


def compare_updates(engines: list[str], batch: int, steps: int) -> list[Row]:
    """Time an update on each engine, and exit unless all make the same update as the first."""
    rows = [measure_engine("update.py", engine, batch, steps) for engine in engines]
    for row in rows:
        if not agrees(row, rows[0]):
            sys.exit(f"The engine {row['engine']} failed, or disagrees with plain MJX: {rows}")
    return add_ratios(rows, update_ms=False)


def main(sizes: tuple[int, ...] = (32, 30, 320, 30, 32, 300)) -> None:
    """Print a Markdown table. This takes about six minutes on two cores: run nothing beside it.

    Args:
        sizes: A batch and a horizon, and so on. For a GPU, try 4096 30 and 65536 30.
    """
    backend, _ = run("-c", "import jax; print(jax.default_backend())")
    rows = []
    for index, (batch, steps) in enumerate(zip(sizes[::2], sizes[1::2], strict=True)):
        if backend.strip() == "gpu":
            engines = ["plain", "mjx", "cuda"]
        elif index == 0:
            engines = ["plain", "mjx", "fused"]
        else:
            engines = ["plain", "fused"]
        rows += compare_updates(engines, batch, steps)
    print(describe_machine())
    print(table(rows, COLUMNS))


if __name__ == "__main__":
    tyro.cli(main)
