"""The jobs: each fits on some logs with the default settings, and scores on others."""

import resource
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from harness.jobs import Result, Store, stored

import mjx_insert
from actuators import condition, hidden, imitation, recordings
from actuators.servos import RIGS
from mjx_insert import actuator
from mjx_insert.actuator.preparation import read_logs
from mjx_insert.actuator.scoring import measure_logs
from mjx_insert.cell.reading import parse_cell
from mjx_insert.storage import runs

HIDDEN_LOGS, HIDDEN_FRAMES, EPISODES, SEEDS = 10, 1200, 300, (0, 1, 2)
# Another unit's logs, to adapt on and to test on. Twelve have as many frames as the paper's.
OTHER_FRAMES, OTHER_SEEDS = 650, (range(100, 112), range(112, 132))


@dataclass(frozen=True)
class Logs(Store):
    """A store, and the folder of the real logs."""

    real: Path


def fitted(store: Store, name: str, logs: list[Path], robot: Any, **options: Any) -> Result:
    """Fits into the folder `name`, and says what that cost."""
    actuator.fit(logs, robot, store.out / name, resume=True, **options)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    stages = (file.parent for file in (store.out / name).glob(f"*/{runs.METRICS}"))
    return {
        "seconds": sum(runs.read_metrics(x)[-1]["seconds"] for x in stages),
        "memory_gb": memory,
    }


@stored
def ur3(store: Logs, seed: int) -> Result:
    """Real. The two files are different excitation trajectories."""
    folder, name = store.real / "ur3_aspectum", f"ur3-{seed}"
    cost = fitted(store, name, [folder / "id1.csv"], "ur3", seed=seed)
    return cost | actuator.evaluate(store.out / name, folder / "id2.csv")


@stored
def servo(store: Logs) -> Result:
    """Real. Of the four gains and four motions, each is once in the test and once in validation."""
    grid = np.reshape(sorted((store.real / "servo_bam_xl330").glob("*.json")), (4, 4))
    training, validation, test = (
        [grid[row, (row + shift) % 4] for row in range(4) for shift in shifts]
        for shifts in ((2, 3), (1,), (0,))
    )
    cost = fitted(store, "servo", training, "pendulum", validation=validation)
    return cost | actuator.evaluate(store.out / "servo", test)


@stored
def arm(store: Store, name: str) -> Result:
    """Simulated: pose, force and condition on one of `RIGS`."""
    logs = [recordings.logs(store.out / "logs", name, use) for use in ("train", "validate", "test")]
    cost = fitted(store, name, logs[0], RIGS[name].file, validation=logs[1])
    return cost | actuator.evaluate(store.out / name, logs[2])


@stored
def classifiers(store: Store, name: str) -> Result:
    """The baselines for condition, on the same logs."""
    arm(store, name)
    model, uses = actuator.load_model(store.out / name), ("train", "validate", "test")
    sides = (
        measure_logs(model, read_logs(recordings.logs(store.out / "logs", name, use)))
        for use in uses
    )
    return condition.baselines(*(condition.examples(model, side) for side in sides))


@stored
def adaptation(store: Store) -> Result:
    """Simulated: the five-joint model on another unit, before and after 12 of that unit's logs."""
    arm(store, "five")
    few, test = (
        recordings.logs(store.out / "logs", "five", use) for use in ("other", "other_test")
    )
    return _adapted(store.out / "five", few, test)


@stored
def hidden_adaptation(store: Store) -> Result:
    """Simulated: the same for the hidden UR5e, whose motion no goal gives away."""
    hidden_fit(store)
    unit = {"gain": recordings.OTHER_GAIN, "friction": recordings.OTHER_FRICTION}
    few, test = (_hidden_logs(store, seeds, OTHER_FRAMES, **unit) for seeds in OTHER_SEEDS)
    return _adapted(store.out / "hidden", few, test)


def _adapted(model: Path, few: list[Path], test: list[Path]) -> Result:
    began = time.monotonic()
    adapted = actuator.adapt(model, few, f"{model}-adapted", resume=True)
    cost = {"seconds": time.monotonic() - began}
    return {
        "before": actuator.evaluate(model, test),
        "after": cost | actuator.evaluate(adapted, test),
    }


@stored
def cloning(store: Store) -> Result:
    """Simulated: sorting by weight."""
    arm(store, "five")
    return imitation.compare(actuator.load_model(store.out / "five"))


@stored
def hidden_fit(store: Store) -> Result:
    """Simulated: records two minutes of the hidden UR5e, and fits the command-driven model."""
    files = _hidden_logs(store, range(HIDDEN_LOGS + 2), HIDDEN_FRAMES)
    cost = fitted(store, "hidden", files[:HIDDEN_LOGS], "conveyor", commands=True)
    return cost | actuator.evaluate(store.out / "hidden", files[HIDDEN_LOGS:])


def _hidden_logs(store: Store, seeds: range, frames: int, **unit: float) -> list[Path]:
    cell, folder = mjx_insert.load_cell("conveyor"), store.out / "logs" / "hidden"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{seed:02}.csv" for seed in seeds]
    for seed, file in zip(seeds, files, strict=True):
        recordings.write_log(file, cell.control_step, hidden.record(cell, frames, seed, **unit))
    return files


@stored
def insertion(store: Store, method: str) -> Result:
    """Simulated: trains `conveyor` one of three ways, and scores it on the hidden arm."""
    cell = mjx_insert.load_cell("conveyor")
    tables = cell.model_dump(exclude_unset=True)
    if method == "fitted":
        hidden_fit(store)
        tables["robot"]["actuator"] = str(store.out / "hidden")
    elif method == "imperfect":
        tables["imperfections"] = mjx_insert.load_cell("line").imperfections.model_dump()
    rows = []
    for seed in SEEDS:
        out = store.out / f"insertion-{method}-{seed}"
        controller = mjx_insert.train(
            parse_cell(tables), out, seed=seed, resume=True, engine="auto"
        )
        figures = hidden.score(cell, controller, EPISODES, seed=2)
        means = {
            key: float(getattr(figures, key).mean())
            for key in ("error_mm", "seated", "touched", "failed")
        }
        rows.append({"method": method} | means)
    return {"rows": rows}


@stored
def latency(store: Store, name: str) -> Result:
    """Microseconds for one call of a stream, over a test log. Run nothing beside it."""
    arm(store, name)
    stream = actuator.Stream(store.out / name)
    channels = actuator.read_log(recordings.logs(store.out / "logs", name, "test")[0]).channels
    frames, times = (
        [dict(zip(channels, row, strict=True)) for row in zip(*channels.values(), strict=True)],
        [],
    )
    for frame in 10 * frames:
        began = time.perf_counter()
        stream(**frame)
        times.append(1e6 * (time.perf_counter() - began))
    return {"median_us": float(np.median(times)), "p99_us": float(np.quantile(times, 0.99))}
