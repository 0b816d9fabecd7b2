"""The wall time of `mjx-insert train`, from start-up to the printed verdict."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import tomlkit
import tyro
from machine import describe_machine

from mjx_insert.presets import PRESET_FOLDER

ROOT = Path(__file__).parents[1]
OTHER_BOTTLE = {"height_mm": 135, "mass_kg": 0.23}


class Timing(NamedTuple):
    """Wall times of two trainings that share a cache."""

    cold: float
    """Time of the preset's training with an empty cache, in seconds."""
    changed: float
    """Time of the next training, for another bottle, in seconds."""


def time_training(checkout: Path, cell: Path, scratch: Path) -> float:
    """Return the seconds that a checkout takes to train a cell, with its cache in `scratch`."""
    out = scratch / cell.stem
    command = [sys.executable, "-m", "mjx_insert", "train", str(cell), "--out", str(out)]
    environment = os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")}
    began = time.monotonic()
    subprocess.run(command, cwd=checkout, env=environment, capture_output=True, check=True)
    return time.monotonic() - began


def time_preset(checkout: Path, preset: str) -> Timing:
    """Train a preset with an empty cache, and then the same cell with another bottle."""
    cell = PRESET_FOLDER / f"{preset}.toml"
    tables = tomlkit.parse(cell.read_text("utf-8")).unwrap()
    tables["bottle"] |= OTHER_BOTTLE
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        other_cell = scratch / "other.toml"
        other_cell.write_text(tomlkit.dumps(tables), "utf-8")
        cold = time_training(checkout, cell, scratch)
        changed = time_training(checkout, other_cell, scratch)
    return Timing(cold, changed)


def main(
    presets: tuple[str, ...] = ("conveyor", "factory"),
    checkouts: tuple[Path, ...] = (ROOT,),
    repeats: int = 3,
) -> None:
    """Print a Markdown table of median times. Run nothing beside it.

    Args:
        presets: The presets to train.
        checkouts: Checkouts of this project. They take turns, since a machine's speed drifts.
        repeats: Number of trainings behind each median.
    """
    for checkout in checkouts:  # An installation compiles the modules too.
        subprocess.run([sys.executable, "-m", "compileall", "-q", "mjx_insert"], cwd=checkout)
    print(describe_machine())
    print("| Preset | Checkout | Cold (s) | With another bottle (s) |\n|---|---|---|---|")
    for preset in presets:
        turns = [[time_preset(each, preset) for each in checkouts] for _ in range(repeats)]
        for checkout, timings in zip(checkouts, zip(*turns, strict=True), strict=True):
            cold = statistics.median(timing.cold for timing in timings)
            changed = statistics.median(timing.changed for timing in timings)
            print(f"| `{preset}` | {checkout.name} | {cold:.1f} | {changed:.1f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
