"""Every speed figure in one run: a plain `mjx.step` loop, both engines, and every runtime.

This process does not import JAX, and so leaves a GPU to the processes that it measures.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import tyro
from machine import describe_machine
from runner import HERE, Row, add_ratios, measure_engine, run, table

from mjx_insert.storage import runs
from mjx_insert.storage.formats import Evaluation
from mjx_insert.storage.sources import JsonObject

ENGINES = ("plain", "mjx", "fused")
TARGET_MM = 0.1
"""The placement error to which training is timed."""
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


def compare_gradients(batch: int, steps: int) -> list[JsonObject]:
    """Time the physics gradient on each engine, and exit unless all give the same gradient."""
    rows = [measure_engine("gradient.py", engine, batch, steps) for engine in ENGINES]
    reported = [row.get("gradient_norm") for row in rows]
    norms = [norm for norm in reported if isinstance(norm, float)]
    if not all(math.isclose(norm, norms[0], rel_tol=1e-3) for norm in norms):
        sys.exit(f"The engines disagree: their gradients have the norms {norms}.")
    return add_ratios(rows, steps_per_s=True)


def time_training(engine: str, cell: str = "conveyor") -> Row:
    """Time one whole `train` with default settings, from start-up to the printed score."""
    if engine == "plain":
        command = [str(HERE / "plain.py"), "train", cell, "--engine", "mjx"]
    else:
        command = ["-m", "mjx_insert", "train", cell, "--engine", engine]
    with tempfile.TemporaryDirectory() as folder:
        output, usage = run(*command, "--out", folder)
        if not output:
            return {"engine": engine, **usage}
        metrics = runs.read_metrics(Path(folder))
        evaluation = Evaluation.read(Path(folder))
    first = metrics[0]
    last = metrics[-1]
    update_seconds = (last["seconds"] - first["seconds"]) / (last["update"] - first["update"])
    reached = next((row for row in metrics if row["error_mm"] < TARGET_MM), {})
    return usage | {
        "engine": engine,
        "trained_s": last["seconds"],
        "update_ms": 1000 * update_seconds,
        "compile_s": first["seconds"] - update_seconds * first["update"],
        "to_target_s": reached.get("seconds"),
        "to_target_updates": reached.get("update"),
        "error_mm": evaluation.error_mm.mean,
    }


def main(
    batches: tuple[int, ...] = (32, 512, 4096),
    horizons: tuple[int, ...] = (30, 300),
    training: bool = True,
    out: Path | None = None,
) -> None:
    """Print Markdown tables. This takes about 20 minutes on two cores: run nothing beside it.

    Args:
        batches: The batch sizes for the physics gradient.
        horizons: The horizons for the physics gradient, in steps.
        training: Whether to time whole trainings too.
        out: A file for the gradient and training results, as JSON.
    """
    gradients = []
    for batch in batches:
        for steps in horizons:
            gradients += compare_gradients(batch, steps)
    trainings = [time_training(engine) for engine in ENGINES] if training else []
    add_ratios(trainings, total_s=False, update_ms=False)
    latency_table, usage = run(HERE / "latency.py")

    columns = dict(GRADIENT_COLUMNS)
    if any(row.get("device_memory_gb") for row in gradients):
        columns["device_memory_gb"] = ("On the device (GB)", ".2f")
    print(table(gradients, columns))
    print(table(trainings, TRAINING_COLUMNS))
    print(usage.get("failed", latency_table))
    if out is not None:
        document = {"machine": describe_machine(), "gradient": gradients, "training": trainings}
        out.write_text(json.dumps(document, indent=2) + "\n")


if __name__ == "__main__":
    tyro.cli(main)
