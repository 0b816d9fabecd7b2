"""Trains the presets on three seeds and the cells in cells/ on one, all with default settings.

It prints the table of docs/results.md, and takes up where it stopped if run again.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tyro

import mjx_insert

HERE = Path(__file__).parent
PRESETS = [(name, seed) for name in ("conveyor", "static", "line", "tight") for seed in range(3)]
OTHERS = [(str(file), 0) for file in sorted((HERE / "cells").glob("*.toml"))]
# The defaults were chosen while looking at the episodes of seed 0, so the table uses others.
EPISODE_SEED = 1


def train_and_score(cell: str, seed: int, engine: str, out: Path) -> str:
    """One row of the table."""
    name = Path(cell).stem
    run = out / f"{name}-{seed}"
    command = [
        "train",
        cell,
        "--out",
        str(run),
        "--seed",
        str(seed),
        "--engine",
        engine,
        "--resume",
    ]
    # A process of its own, for the compilation cache. A missed tolerance is still a result.
    subprocess.run([sys.executable, "-m", "mjx_insert", *command], stdout=sys.stderr, check=False)
    result = mjx_insert.evaluate(run, seed=EPISODE_SEED)
    score, force = result.summary(), np.quantile(result.figures.peak_force_n, 0.95)
    (out / f"{run.name}.json").write_text(json.dumps(score, indent=2))
    error = score["error_mm"]
    columns = [
        f"`{name}`",
        seed,
        f"{error['mean']:.4f} ± {error['std']:.4f}",
        f"{error['worst']:.3f}",
        f"{score['tilt_deg']['mean']:.4f}",
        f"{score['peak_joint_speed_deg_s']['worst']:.0f}",
        f"{force:.0f}",
        *(score[outcome]["count"] for outcome in ("seated", "touched", "failed")),
    ]
    return f"| {' | '.join(map(str, columns))} |"


def main(
    out: Path = Path("runs/accuracy"),
    engine: str = "auto",
    presets_only: bool = False,
    parallel: int = 2,
) -> None:
    """Prints a Markdown table.

    Args:
        out: Where the runs go.
        engine: The physics to train through: auto, mjx or fused.
        presets_only: Leave out the cells in cells/.
        parallel: How many trainings run at once.
    """
    jobs = PRESETS if presets_only else PRESETS + OTHERS
    with ThreadPoolExecutor(parallel) as pool:
        rows = list(
            pool.map(lambda job: train_and_score(job[0], job[1], engine, out / engine), jobs)
        )
    print(
        "| Cell | Seed | Error (mm) | Worst (mm) | Tilt (°) | Top speed (°/s) "
        "| Force, 95% (N) | Seated | Touched | Failed |"
    )
    print("|---" * 10 + "|", *rows, sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
