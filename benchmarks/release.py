"""`train` and one call of a controller, beside release 0.1. It needs a clone, and a C compiler."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro
from machine import describe_machine
from speed import HERE, table

RELEASE = "942091b"
COLUMNS = {
    "name": ("", ""),
    "then": ("Release 0.1", ".1f"),
    "now": ("Now", ".1f"),
    "ratio": ("Times as fast", ".1f"),
}
_CALLS = """
import time, numpy as np, mjx_insert
controller, times = mjx_insert.load_controller("conveyor"), []
home, seat = np.radians([0, -90, 90, -90, -90, 0]), np.array([-0.6, -0.2, 0.14])
state = home, 0 * home, seat, 0 * seat
for _ in range(20_000):
    began = time.perf_counter()
    controller(*state, 0.1), controller.status
    times.append(time.perf_counter() - began)
print(1e6 * np.quantile(times, 0.99))
"""


def python(tree: Path, cache: str, *arguments: object) -> tuple[float, str]:
    """The seconds and the output of a Python command, with the package in that folder."""
    command, began = [sys.executable, *map(str, arguments)], time.monotonic()
    variables = os.environ | {"XDG_CACHE_HOME": cache}
    done = subprocess.run(command, cwd=tree, env=variables, capture_output=True, check=True)
    return time.monotonic() - began, done.stdout.decode()


def cold_and_changed(tree: Path, preset: str) -> tuple[float, float]:
    """The seconds of a `train` with an empty cache, and then of one with another bottle."""
    with tempfile.TemporaryDirectory() as name:
        text = (HERE.parent / "mjx_insert" / "presets" / f"{preset}.toml").read_text()
        text = re.sub(r"(?m)^height_mm = 120", "height_mm = 135", text)
        (other := Path(name) / "other.toml").write_text(
            text.replace("mass_kg = 0.1\n", "mass_kg = 0.23\n")
        )
        cold, changed = (
            python(tree, name, "-m", "mjx_insert", "train", cell, "--out", f"{name}/{index}")[0]
            for index, cell in enumerate((preset, other))
        )
    return cold, changed


def main(repeats: int = 3) -> None:
    """Prints a Markdown table of medians. It takes five minutes: run nothing beside it."""
    with tempfile.TemporaryDirectory() as name:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent)
        subprocess.run(["tar", "-x", "-C", name], input=archive, check=True)
        trees = Path(name), HERE.parent
        for tree in trees:  # as an installation does
            python(tree, name, "-m", "compileall", "mjx_insert")
        # In turns, since the machine's speed drifts.
        runs = [
            [
                (*cold_and_changed(x, "conveyor"), float(python(x, name, "-c", _CALLS)[1]))
                for x in trees
            ]
            for _ in range(repeats)
        ]
    labels = (
        "`train conveyor`, cold (s)",
        "With another bottle (s)",
        "A call and its guard, p99 (µs)",
    )
    rows = []
    for index, label in enumerate(labels):
        then, now = (statistics.median(each[tree][index] for each in runs) for tree in (0, 1))
        rows.append({"name": label, "then": then, "now": now, "ratio": then / now})
    labels_of_factory = "`train factory`, cold (s)", "With another bottle (s)"
    times = cold_and_changed(HERE.parent, "factory")
    more = [
        {"name": label, "now": each} for label, each in zip(labels_of_factory, times, strict=True)
    ]
    print(describe_machine(), table([*rows, *more], COLUMNS), sep="\n")


if __name__ == "__main__":
    tyro.cli(main)
