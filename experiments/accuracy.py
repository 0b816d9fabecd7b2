"""Train the presets on three seeds and the cells in cells/ on one, all with default settings.

The script prints the table of docs/results.md, and resumes where it stopped if it is run again.
"""

import multiprocessing
from pathlib import Path

import numpy as np
import tyro
from harness.markdown import table, text

import mjx_insert
from mjx_insert.cli import environment
from mjx_insert.physics.engines import Engine

PRESETS = ("conveyor", "static", "line", "tight")
CELL_FILES = sorted((Path(__file__).parent / "cells").glob("*.toml"))
EPISODE_SEED = 1
"""The seed of the scored episodes. The defaults were chosen while looking at those of seed 0."""


def train_and_score(cell: str, seed: int, engine: Engine, out: Path) -> dict[str, object]:
    """Train one cell with one seed, and return its row of the table by column title."""
    name = Path(cell).stem
    run = out / f"{name}-{seed}"
    environment.collect_garbage_rarely()
    environment.keep_compilation_cache()
    mjx_insert.train(cell, run, seed=seed, engine=engine, resume=True)
    score = mjx_insert.evaluate(run, seed=EPISODE_SEED)
    summary = score.summary()
    error = summary["error_mm"]
    return {
        "Cell": f"`{name}`",
        "Seed": seed,
        "Error (mm)": f"{error['mean']:.4f} ± {error['std']:.4f}",
        "Worst (mm)": f"{error['worst']:.3f}",
        "Tilt (°)": f"{summary['tilt_deg']['mean']:.4f}",
        "Top speed (°/s)": f"{summary['peak_joint_speed_deg_s']['worst']:.0f}",
        "Force, 95% (N)": f"{np.quantile(score.figures.peak_force_n, 0.95):.0f}",
        "Seated": summary["seated"]["count"],
        "Touched": summary["touched"]["count"],
        "Failed": summary["failed"]["count"],
    }


def main(
    out: Path = Path("runs/accuracy"),
    engine: Engine = "auto",
    cells: tuple[str, ...] = (),
    seeds: tuple[int, ...] = (0, 1, 2),
    parallel: int = 2,
) -> None:
    """Print a Markdown table of each trained cell's accuracy.

    Args:
        out: The folder for the runs.
        engine: The physics to train through: auto, mjx or fused.
        cells: Train only these cells, by name.
        seeds: The presets' training seeds.
        parallel: The number of trainings that run at once.
    """
    trainings = [(name, seed) for name in PRESETS for seed in seeds]
    trainings += [(str(file), 0) for file in CELL_FILES]
    jobs = [
        (cell, seed, engine, out / engine)
        for cell, seed in trainings
        if not cells or Path(cell).stem in cells
    ]
    if not jobs:
        names = ", ".join([*PRESETS, *(file.stem for file in CELL_FILES)])
        raise SystemExit(f"No cell is called {', '.join(cells)}. Choose from {names}.")
    with multiprocessing.get_context("spawn").Pool(parallel) as pool:
        rows = pool.starmap(train_and_score, jobs, chunksize=1)
    print(table(rows, {title: text(title) for title in rows[0]}), end="")


if __name__ == "__main__":
    tyro.cli(main)
