"""Times a cold `train factory` beside a cold `train conveyor`, on the fused engine."""

import tyro
from machine import describe_machine
from speed import table, time_training

COLUMNS = {
    "cell": ("Cell", ""),
    "total_s": ("Whole command (s)", ".0f"),
    "trained_s": ("To the last update (s)", ".0f"),
    "compile_s": ("Compile (s)", ".0f"),
    "update_ms": ("Update (ms)", ".1f"),
    "error_mm": ("Error (mm)", ".4f"),
}


def main() -> None:
    """Prints a Markdown table. It takes three minutes on two cores: run nothing beside it."""
    rows = [{"cell": cell} | time_training("fused", cell) for cell in ("conveyor", "factory")]
    print(describe_machine(), table(rows, COLUMNS), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
