"""The simulated jobs: each fits on some logs with the default settings, and scores on others."""

import dataclasses
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness.jobs import Result, Store, stored

import mjx_insert
from actuators import condition, geared, hidden, imitation, recordings
from actuators.servos import RIGS
from mjx_insert import actuator
from mjx_insert.actuator.model.model import to_bytes
from mjx_insert.actuator.preparation import read_logs
from mjx_insert.actuator.training.scoring import measure_logs
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.insertion.evaluation.scoring import score_controller
from mjx_insert.storage import runs

HIDDEN_LOGS, HIDDEN_FRAMES, EPISODES, SEEDS = 10, 1200, 300, (0, 1, 2)
# Another unit's logs, to adapt on and to test on. Twelve have as many frames as the paper's.
OTHER_FRAMES, OTHER_SEEDS = 650, (range(100, 112), range(112, 132))


def fitted(store: Store, name: str, logs: list[Any], robot: Any, **options: Any) -> Result:
    """Fits into the folder `name`, and says what that cost."""
    actuator.fit(logs, robot, store.out / name, resume=True, **options)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    stages = (file.parent for file in (store.out / name).glob(f"*/{runs.METRICS}"))
    return {
        "seconds": sum(runs.read_metrics(x)[-1]["seconds"] for x in stages),
        "memory_gb": memory,
    }


@stored
def arm(store: Store, name: str) -> Result:
    """Pose, force and condition on one of `RIGS`."""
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
    """The five-joint model on another unit, before and after 12 of that unit's logs."""
    arm(store, "five")
    few, test = (
        recordings.logs(store.out / "logs", "five", use) for use in ("other", "other_test")
    )
    return _adapted(store.out / "five", few, test)


@stored
def hidden_adaptation(store: Store) -> Result:
    """The same for the hidden UR5e, whose motion no goal gives away."""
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
    """Sorting by weight."""
    arm(store, "five")
    return imitation.compare(actuator.load_model(store.out / "five"))


@stored
def hidden_fit(store: Store) -> Result:
    """Records two minutes of the hidden UR5e, and fits the command-driven model."""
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
    """Trains `conveyor` one of four ways, and scores it on the hidden arm."""
    cell = mjx_insert.load_cell("conveyor")
    tables = cell.model_dump(exclude_unset=True)
    if method == "fitted":
        hidden_fit(store)
        tables["robot"]["actuator"] = str(store.out / "hidden")
    elif method == "certain":
        hidden_fit(store)
        model = dataclasses.replace(actuator.load_model(store.out / "hidden"), uncertainty=None)
        (file := store.out / "certain.npz").write_bytes(to_bytes(model))
        tables["robot"]["actuator"] = str(file)
    elif method == "imperfect":
        tables["imperfections"] = mjx_insert.load_cell("line").imperfections.model_dump()
    rows = []
    for seed in SEEDS:
        out = store.out / f"insertion-{method}-{seed}"
        controller = mjx_insert.train(
            parse_cell(tables), out, seed=seed, resume=True, engine="auto"
        )
        figures = hidden.score(cell, controller, EPISODES, seed=2)
        rows.append({"method": method} | _means(figures))
    return {"rows": rows}


@stored
def position_insertion(store: Store, method: str) -> Result:
    """Trains for the hidden position arm, through a fitted servo or the default one."""
    true = hidden.position_cell(mjx_insert.load_cell("conveyor"))
    tables = true.model_dump(exclude_unset=True, exclude={"servo", "imperfections"})
    del tables["robot"]["viscous_friction_nm_s_rad"]
    if method == "fitted_servo":
        logs = [
            recordings.as_log(
                f"log {seed}", true.control_step, hidden.record_targets(true, HIDDEN_FRAMES, seed)
            )
            for seed in range(HIDDEN_LOGS)
        ]
        fitted(store, "servo-hidden", logs, "conveyor", commands=True)
        tables["robot"]["actuator"] = str(store.out / "servo-hidden")
    out = store.out / f"insertion-{method}"
    controller = mjx_insert.train(parse_cell(tables), out, resume=True, engine="auto")
    figures = score_controller(true, controller, episodes=EPISODES, seed=2).figures
    return {"rows": [{"method": method} | _means(figures)]}


def _means(figures: Any) -> Result:
    return {
        key: float(getattr(figures, key).mean())
        for key in ("error_mm", "seated", "touched", "failed")
    }


@stored
def loads(store: Store) -> Result:
    """Fits the geared UR10e with no payload at 25 to 40 degrees, and tests it outside that."""

    def logs(seeds: range, payload: float, celsius: Any) -> list[actuator.Log]:
        made = (geared.record(1500, *x) for x in np.broadcast(seeds, payload, celsius))
        free = {"force": np.zeros((1500, 3))}
        return [
            recordings.as_log(f"log {seed}", geared.STEP, x | free, effort_unit="A")
            for seed, x in zip(seeds, made, strict=True)
        ]

    fitted(store, "geared", logs(range(10), 0.0, np.linspace(25, 40, 10)), "ur10e")
    cases = {"as_fitted": (0.0, 32.0), "payload": (8.0, 32.0), "warm": (0.0, 50.0)}
    return {
        name: actuator.evaluate(
            store.out / "geared",
            logs(range(20, 24), mass, celsius),
            payload=(mass, *geared.PAYLOAD_CENTER),
        )
        for name, (mass, celsius) in cases.items()
    }


@stored
def latency(store: Store, name: str) -> Result:
    """Microseconds for one call of a stream, over a test log. Run nothing beside it."""
    if name in RIGS:
        arm(store, name)
        channels = actuator.read_log(recordings.logs(store.out / "logs", name, "test")[0]).channels
    else:
        loads(store)
        channels = geared.record(600, 30)
    stream = actuator.Stream(store.out / name)
    frames, times = (
        [dict(zip(channels, row, strict=True)) for row in zip(*channels.values(), strict=True)],
        [],
    )
    for frame in 10 * frames:
        began = time.perf_counter()
        stream(**frame)
        times.append(1e6 * (time.perf_counter() - began))
    return {"median_us": float(np.median(times)), "p99_us": float(np.quantile(times, 0.99))}
