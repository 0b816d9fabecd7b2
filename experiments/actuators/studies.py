"""The simulated jobs, each of which fits with the default settings and scores on other logs."""

import dataclasses
import resource
import time
from pathlib import Path

import numpy as np
from harness.jobs import Store, stored
from numpy.typing import ArrayLike

import mjx_insert
from actuators import condition, geared, hidden, imitation, recordings
from actuators.servos import RIGS
from mjx_insert import actuator
from mjx_insert.actuator.model.fitted import to_bytes
from mjx_insert.actuator.preparation import prepare_logs, read_logs
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics
from mjx_insert.insertion.evaluation.scoring import score_controller
from mjx_insert.storage import runs
from mjx_insert.storage.sources import JsonObject

HIDDEN_LOGS = 10
HIDDEN_FRAMES = 1200
GEARED_FRAMES = 1500
EPISODES = 300
SEEDS = (0, 1, 2)
# The logs of another unit of the hidden arm. Twelve have as many frames as the paper adapts on.
OTHER_FRAMES = 650
OTHER_ADAPTATION_SEEDS = range(100, 112)
OTHER_TEST_SEEDS = range(112, 132)


def fit_cost(folder: Path) -> dict[str, float]:
    """Return the training time of a finished fit, and the peak memory of this process so far."""
    stages = [file.parent for file in folder.glob(f"*/{runs.METRICS}")]
    return {
        "seconds": sum(runs.read_metrics(stage)[-1]["seconds"] for stage in stages),
        "memory_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


@stored
def arm(store: Store, name: str) -> JsonObject:
    """Fit one of `RIGS`, and score its pose, force and condition."""
    out = store.out / name
    training = _rig_logs(store, name, "train")
    validation = _rig_logs(store, name, "validate")
    test = _rig_logs(store, name, "test")
    actuator.fit(training, RIGS[name].file, out, validation=validation, resume=True)
    return {**fit_cost(out), **actuator.evaluate(out, test)}


@stored
def classifiers(store: Store, name: str) -> JsonObject:
    """Score the baselines for a joint's condition, on the logs of the job `arm`."""
    arm(store, name)
    model = actuator.load_model(store.out / name)

    def examples(use: str) -> condition.Examples:
        logs = read_logs(_rig_logs(store, name, use))
        return condition.make_examples(model, prepare_logs(model, logs).parts)

    return condition.score_baselines(examples("train"), examples("validate"), examples("test"))


@stored
def adaptation(store: Store) -> JsonObject:
    """Score the five-joint model on another unit, before and after 12 of that unit's logs."""
    arm(store, "five")
    few = _rig_logs(store, "five", "other")
    return _adapt_and_score(store.out / "five", few, _rig_logs(store, "five", "other_test"))


@stored
def hidden_adaptation(store: Store) -> JsonObject:
    """Score the adaptation of the hidden UR5e, whose motion no goal gives away."""
    hidden_fit(store)

    def logs(seeds: range) -> list[Path]:
        gain = recordings.OTHER_GAIN
        return _hidden_logs(store, seeds, OTHER_FRAMES, gain, recordings.OTHER_FRICTION)

    few = logs(OTHER_ADAPTATION_SEEDS)
    return _adapt_and_score(store.out / "hidden", few, logs(OTHER_TEST_SEEDS))


@stored
def cloning(store: Store) -> JsonObject:
    """Score the clones that sort payloads by their weight."""
    arm(store, "five")
    return imitation.compare(actuator.load_model(store.out / "five"))


@stored
def hidden_fit(store: Store) -> JsonObject:
    """Record two minutes of the hidden UR5e, and fit and score a model of its commands."""
    out = store.out / "hidden"
    files = _hidden_logs(store, range(HIDDEN_LOGS + 2), HIDDEN_FRAMES)
    actuator.fit(files[:HIDDEN_LOGS], "conveyor", out, commands=True, resume=True)
    return {**fit_cost(out), **actuator.evaluate(out, files[HIDDEN_LOGS:])}


@stored
def insertion(store: Store, method: str) -> JsonObject:
    """Train `conveyor` in one of four ways, and score it on the hidden arm."""
    cell = mjx_insert.load_cell("conveyor")
    tables = cell.model_dump(exclude_unset=True)
    if method == "fitted":
        hidden_fit(store)
        tables["robot"]["actuator"] = str(store.out / "hidden")
    elif method == "certain":
        hidden_fit(store)
        model = dataclasses.replace(actuator.load_model(store.out / "hidden"), uncertainty=None)
        file = store.out / "certain.npz"
        file.write_bytes(to_bytes(model))
        tables["robot"]["actuator"] = str(file)
    elif method == "imperfect":
        tables["imperfections"] = mjx_insert.load_cell("line").imperfections.model_dump()
    trained_on = parse_cell(tables)
    rows = []
    for seed in SEEDS:
        out = store.out / f"insertion-{method}-{seed}"
        controller = mjx_insert.train(trained_on, out, seed=seed, resume=True, engine="auto")
        rows.append(_mean_row(method, hidden.score(cell, controller, EPISODES, seed=2)))
    return {"rows": rows}


@stored
def position_insertion(store: Store, method: str) -> JsonObject:
    """Train for the hidden position arm through a fitted servo or the default one, and score."""
    true_cell = hidden.position_cell(mjx_insert.load_cell("conveyor"))
    fitted = None
    if method == "fitted_servo":
        fitted = str(store.out / "servo-hidden")
        logs = []
        for seed in range(HIDDEN_LOGS):
            channels = hidden.record_targets(true_cell, HIDDEN_FRAMES, seed)
            logs.append(recordings.as_log(f"log {seed}", true_cell.control_step, channels))
        actuator.fit(logs, "conveyor", fitted, commands=True, resume=True)
    trained_on = hidden.without_hidden_servo(true_cell, fitted)
    out = store.out / f"insertion-{method}"
    controller = mjx_insert.train(trained_on, out, resume=True, engine="auto")
    score = score_controller(true_cell, controller, episodes=EPISODES, seed=2)
    return {"rows": [_mean_row(method, score.figures)]}


@stored
def loads(store: Store) -> JsonObject:
    """Fit the geared UR10e with no payload at 25 to 40 °C, and score it outside that range."""

    def record(seeds: range, payload: float, temperatures: ArrayLike) -> list[actuator.Log]:
        logs = []
        for seed, celsius in zip(seeds, np.broadcast_to(temperatures, len(seeds)), strict=True):
            channels = geared.record(GEARED_FRAMES, seed, payload, celsius)
            channels["force"] = np.zeros((GEARED_FRAMES, 3))
            logs.append(recordings.as_log(f"log {seed}", geared.STEP, channels, effort_unit="A"))
        return logs

    training = record(range(10), 0.0, np.linspace(25, 40, 10))
    model = actuator.fit(training, "ur10e", store.out / "geared", resume=True)

    def score(payload: float, celsius: float) -> JsonObject:
        logs = record(range(20, 24), payload, celsius)
        return dict(actuator.evaluate(model, logs, payload=(payload, *geared.PAYLOAD_CENTER)))

    return {"as_fitted": score(0.0, 32.0), "payload": score(8.0, 32.0), "warm": score(0.0, 50.0)}


@stored
def latency(store: Store, name: str) -> JsonObject:
    """Time the calls of a stream over a test log, in µs. Run nothing beside this job."""
    if name in RIGS:
        arm(store, name)
        channels = actuator.read_log(_rig_logs(store, name, "test")[0]).channels
    else:
        loads(store)
        channels = geared.record(600, 30)
    stream = actuator.Stream(store.out / name)
    times = []
    for frame in 10 * recordings.split_frames(channels):
        began = time.perf_counter()
        stream(**frame)
        times.append(1e6 * (time.perf_counter() - began))
    return {"median_us": float(np.median(times)), "p99_us": float(np.quantile(times, 0.99))}


def _rig_logs(store: Store, name: str, use: str) -> list[Path]:
    return recordings.log_files(store.out / "logs", name, use)


def _hidden_logs(
    store: Store, seeds: range, frames: int, gain: float = 1.0, friction: float = 1.0
) -> list[Path]:
    """Record a log of the hidden UR5e for each seed, and return their files."""
    cell = mjx_insert.load_cell("conveyor")
    folder = store.out / "logs" / "hidden"
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{seed:02}.csv" for seed in seeds]
    for seed, file in zip(seeds, files, strict=True):
        channels = hidden.record(cell, frames, seed, gain, friction)
        recordings.write_log(file, cell.control_step, channels)
    return files


def _adapt_and_score(model: Path, few: list[Path], test: list[Path]) -> JsonObject:
    """Return a model's scores on the test logs, before and after it is adapted to a few others."""
    began = time.monotonic()
    adapted = actuator.adapt(model, few, f"{model}-adapted", resume=True)
    seconds = time.monotonic() - began
    return {
        "before": actuator.evaluate(model, test),
        "after": {"seconds": seconds, **actuator.evaluate(adapted, test)},
    }


def _mean_row(method: str, metrics: EpisodeMetrics) -> JsonObject:
    """Return a row of a table, with the means of some episodes' metrics."""
    return {
        "method": method,
        "error_mm": float(np.mean(metrics.error_mm)),
        "seated": float(np.mean(metrics.seated)),
        "touched": float(np.mean(metrics.touched)),
        "failed": float(np.mean(metrics.failed)),
    }
