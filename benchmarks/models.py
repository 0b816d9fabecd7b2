"""Models that others wrote: the engine that takes each, its errors, and its speed.

Each model has a process of its own, pinned to one core and timed by its CPU time, so that the
others may compile meanwhile.
"""

import json
import os
import queue
import re
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tyro
from machine import describe_machine
from runner import HERE, run, table
from trials import CHECKED_GRADIENTS, GRADIENT_TOLERANCE, VALUE_TOLERANCE

from mjx_insert.storage.files import write_file
from mjx_insert.storage.sources import JsonObject

GYMNASIUM = (
    "ant",
    "half_cheetah",
    "hopper",
    "inverted_double_pendulum",
    "inverted_pendulum",
    "point",
    "pusher_v5",
    "reacher",
    "swimmer",
    "walker2d_v5",
    "humanoid",
)
DM_CONTROL = (
    "acrobot",
    "ball_in_cup",
    "cartpole",
    "cheetah",
    "finger",
    "fish",
    "hopper",
    "pendulum",
    "point_mass",
    "reacher",
    "swimmer",
    "walker",
)
MODELS = {f"gymnasium/{name}": f"envs/mujoco/assets/{name}" for name in GYMNASIUM}
MODELS |= {f"dm_control/{name}": f"suite/{name}" for name in DM_CONTROL}
MODELS |= {
    "dm_control/ant": "third_party/ant/ant",
    "dm_control/jaco_arm": "third_party/kinova/jaco_arm",
}
COLUMNS = {
    "name": ("Model", ""),
    "nv": ("nv", ""),
    "engine": ("Engine", ""),
    "rows": ("Active rows: contact, limit, other", ""),
    "value": ("Value error: median, worst", ""),
    "gradient": ("Gradient error: median, worst", ""),
    "our_steps_per_s": ("Steps/s", ",.0f"),
    "ratio": ("Times plain MJX", ".1f"),
    "plain": ("Plain MJX's value error: median", ".0e"),
    "notes": ("Notes", ""),
}


def measure(name: str, folder: Path, cores: queue.Queue[int]) -> JsonObject:
    """Return one model's row, from the folder if it is there. A failure is not kept."""
    file = folder / f"{name.replace('/', '-')}.json"
    if not file.exists():
        core = cores.get()
        if sys.platform == "linux":
            # This pins the thread, and so the process that it starts.
            os.sched_setaffinity(0, {core})
        package, _ = name.split("/")
        text, usage = run(HERE / "one_model.py", package, MODELS[name])
        cores.put(core)
        print(name, usage, file=sys.stderr)
        if not text:
            return {"name": name} | usage
        write_file(file, json.dumps({"name": name} | usage | json.loads(text.splitlines()[-1])))
    return summarise(json.loads(file.read_text()))


def summarise(row: JsonObject) -> JsonObject:
    """Return the measurements with the table's cells added."""
    values = row["our_errors"]
    gradients = row["gradient_errors"]
    notes = list(row["changes"])
    if row["engine"] == "mjx":
        notes.append(first_cause(row["reason"]))
    notes += [first_cause(message) for message in row["warnings"]]
    if "refused" in row:
        notes.append(f"Gradient refused: {row['refused']}")
    elif missing := CHECKED_GRADIENTS - len(gradients):
        notes.append(f"No reference for {missing} of {CHECKED_GRADIENTS} gradients.")
    checks = ("values", values, VALUE_TOLERANCE), ("gradients", gradients, GRADIENT_TOLERANCE)
    silent = False
    for kind, errors, tolerance in checks:
        if wrong := sum(error > tolerance for error in errors):
            jumps = row.get("at_a_jump", 0) if kind == "values" else 0
            silent |= wrong > jumps and not row["warnings"]
            notes.append(f"{wrong} of {len(errors)} {kind} are beyond {tolerance:g}.")
            if jumps:
                notes.append(f"In {jumps}, rounding the start moves C MuJoCo as far.")
    if silent:
        notes.insert(0, "**Wrong, with no warning.**")
    return row | {
        "rows": ", ".join(f"{count:.1f}" for count in row["active"]),
        "value": median_and_worst(values),
        "gradient": median_and_worst(gradients),
        "ratio": row["our_steps_per_s"] / row["plain_steps_per_s"],
        "plain": statistics.median(row["plain_errors"]),
        "silent": silent,
        "notes": " ".join(notes),
    }


def first_cause(message: str) -> str:
    """Return the first cause in a message, without the way round."""
    cause = message.removeprefix("This model differs from C MuJoCo. ")
    cause = cause.replace("Fused kernels cannot do a model with", "It has")
    return re.split(r", or of |, and |, so |\. | \(use ", cause)[0].rstrip(".") + "."


def median_and_worst(errors: list[float]) -> str | None:
    """Return the median and the largest error as a table's cell, or None for no errors."""
    return f"{statistics.median(errors):.0e}, {max(errors):.0e}" if errors else None


def main(out: Path = Path("runs/models"), only: tuple[str, ...] = (), jobs: int = 2) -> None:
    """Print a Markdown table, and exit 1 if a row failed, or is wrong with no warning.

    Args:
        out: A folder for the rows, as JSON. Those that it has are not measured again.
        only: Some of the models, such as gymnasium/hopper.
        jobs: The number of models to measure at once, at most one for each core.
    """
    if unknown := set(only) - set(MODELS):
        sys.exit(f"There is no model {unknown.pop()}. Choose from: {', '.join(MODELS)}.")
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0) if sys.platform == "linux" else range(jobs):
        cores.put(core)
    with ThreadPoolExecutor(jobs) as pool:
        rows = list(pool.map(lambda name: measure(name, out, cores), only or MODELS))
    fused = sum(row.get("engine") == "fused" for row in rows)
    print(table(rows, COLUMNS), f"{fused} of {len(rows)} are fused.", describe_machine(), sep="\n")
    sys.exit(any(row.get("silent") or "failed" in row for row in rows))


if __name__ == "__main__":
    tyro.cli(main)
