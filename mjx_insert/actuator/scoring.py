"""How well a model predicts logs, beside its baselines."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

from mjx_insert.actuator import observers, preparation
from mjx_insert.actuator.dataset import Dataset, Measured, join, measure
from mjx_insert.actuator.logs import Log
from mjx_insert.actuator.motion import make_replay, measured_start
from mjx_insert.actuator.objective import sense
from mjx_insert.actuator.preparation import WINDOW, File, Logs, read_logs
from mjx_insert.errors import InputError
from mjx_insert.motors.drive import Drive, Motor
from mjx_insert.motors.model import ActuatorModel, load_model
from mjx_insert.motors.network import Sensed, sigmoid
from mjx_insert.physics.engines import Engine

SCORE_FORMAT = 1
LONG_WINDOW = 500
WINDOWS = 64  # in one compiled call
CONDITION_WINDOW = 64  # frames, as in the paper
_ROWS = 1024  # that the heads read in one compiled call


class Predictor(NamedTuple):
    """Compiled for one kind of model, and good for any of its weights."""

    paths: Callable[[Motor, Dataset, np.ndarray, int], Float[np.ndarray, "windows steps joints"]]
    """The positions after each of a multiple of `WINDOW` steps, from each of some frames."""
    sensed: Callable[[Motor, Dataset], Sensed]
    """The heads at every frame."""


def make_predictor(model: ActuatorModel, engine: Engine = "auto") -> Predictor:
    """Raises `EngineError` if the engine cannot be had."""
    replay = make_replay(model, engine)
    compiled = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})
    begin = compiled(jax.vmap(measured_start, (None, 0)))
    advance = compiled(jax.vmap(lambda x, y, start: replay(x, y, start, WINDOW), (None, None, 0)))
    read = compiled(jax.vmap(lambda x, y, row: sense(x, model.heads, y, row), (None, None, 0)))

    def paths(motor: Motor, frames: Dataset, starts: np.ndarray, steps: int) -> np.ndarray:
        batches = []
        for batch in _in_batches(starts, WINDOWS):
            now, pieces = begin(frames, batch), []
            for _ in range(steps // WINDOW):
                qpos, now = advance(motor, frames, now)
                pieces.append(qpos)
            batches.append(np.concatenate(pieces, 1))
        return np.concatenate(batches)[: len(starts)]

    def sensed(motor: Motor, frames: Dataset) -> Sensed:
        count = len(frames.qpos)
        parts = [read(motor, frames, rows) for rows in _in_batches(np.arange(count), _ROWS)]
        return Sensed(*(np.concatenate(each)[:count] for each in zip(*parts, strict=True)))

    return Predictor(paths, sensed)


def evaluate(
    model: ActuatorModel | File, logs: Logs, *, columns: File | None = None, engine: Engine = "auto"
) -> dict[str, Any]:
    """What `actuator evaluate --json` prints. A figure that the logs cannot give is None.

    Raises:
        InputError: for a model or a log that cannot be used.
    """
    model = model if isinstance(model, ActuatorModel) else load_model(model)
    parts = measure_logs(model, read_logs(logs, columns))
    return score(model, make_predictor(model, engine), parts)


def measure_logs(model: ActuatorModel, logs: list[Log]) -> list[Measured]:
    """The segments of some logs, checked against a model."""
    if not logs:
        raise InputError("Give at least one log.")
    by_log = preparation.to_segments(logs, model.robot, model.step)
    segments = [segment for log in by_log for segment in log]
    preparation.check_logs(model, logs)
    parts = measure(segments, model.robot, model.step, model.source, model.channels)
    preparation.check_signs(model, parts)
    return parts


def score(model: ActuatorModel, predictor: Predictor, parts: list[Measured]) -> dict[str, Any]:
    """All figures of these segments."""
    frames = jax.device_put(join(model, parts))
    if frames.left.max() < WINDOW:
        raise InputError(
            f"The logs have at most {frames.left.max() + 1} frames in a row, and a pose error "
            f"takes more than {WINDOW}. Give a longer log."
        )
    result: dict[str, Any] = {"format": SCORE_FORMAT, "frames": len(frames.qpos)}
    result |= {"step_ms": round(1000 * model.step, 6), "heads": ["torque", *model.senses]}
    motors = {name: classical(model, drive) for name, drive in model.baselines.items()}
    for steps, key in ((WINDOW, "pose_error_deg"), (LONG_WINDOW, "pose_error_500_deg")):
        measure = functools.partial(pose_error, predictor, frames=frames, steps=steps, most=512)
        result |= _beside(key, measure(model.motor), {k: measure(x) for k, x in motors.items()})
    sensed = predictor.sensed(model.motor, frames) if model.senses else None
    labels = {name: x for name, x in jax.device_get(frames.labels).items() if not np.isnan(x).all()}
    if sensed is not None and "force" in labels:
        result |= _force_figures(model, parts, sensed, labels["force"])
    if sensed is not None and "healthy" in labels:
        result |= condition_figures(*condition_windows(parts, sigmoid(sensed.healthy_logit)))
    return result


def classical(model: ActuatorModel, drive: Drive) -> Motor:
    """A drive with a network that adds nothing, so that it needs no compile of its own."""
    return Motor(drive, model.motor.scales, jax.tree.map(np.zeros_like, model.motor.weights))


def pose_error(
    predictor: Predictor, motor: Motor, frames: Dataset, steps: int = WINDOW, most: int = WINDOWS
) -> float | None:
    """The mean absolute joint error in degrees, over windows that are spread evenly."""
    starts = np.flatnonzero(np.asarray(frames.left) >= steps)
    if not len(starts):
        return None
    starts = starts[np.linspace(0, len(starts) - 1, min(most, len(starts))).astype(int)]
    logged = np.asarray(frames.qpos)[starts[:, None] + 1 + np.arange(steps)]
    errors = abs(predictor.paths(motor, frames, starts, steps) - logged)
    # A simulation that runs away is charged half a turn, and not infinity.
    return float(np.degrees(np.fmin(errors, np.pi).mean()))


def gated_force(model: ActuatorModel, sensed: Sensed) -> observers.Forces:
    """In N."""
    return model.motor.scales.force * sigmoid(sensed.contact_logit)[..., None] * sensed.force


def condition_windows(parts: list[Measured], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of some values of each joint in half-overlapping windows, and which are healthy."""
    rows, start = [], 0
    for part in parts:
        healthy, count = part.segment.channels.get("healthy"), len(part.inputs)
        for low in range(0, count - CONDITION_WINDOW + 1, CONDITION_WINDOW // 2):
            if healthy is not None:
                window = slice(low, low + CONDITION_WINDOW)
                rows.append((values[start:][window].mean(0), healthy[window].mean(0)))
        start += count
    means, shares = np.reshape(rows, (-1, 2, values.shape[1])).swapaxes(0, 1)
    return means[~np.isnan(shares)], shares[~np.isnan(shares)] > 0.5


def condition_figures(health: np.ndarray, healthy: np.ndarray) -> dict[str, float | None]:
    """The area under the ROC curve, and the mean of the shares of each kind that are told right."""
    if healthy.all() or not healthy.any():
        return {"condition_auc": None, "condition_balanced_accuracy": None}
    area = (rankdata(health)[healthy].mean() - (healthy.sum() + 1) / 2) / (~healthy).sum()
    right = ((health[healthy] > 0.5).mean() + (health[~healthy] <= 0.5).mean()) / 2
    return {"condition_auc": float(area), "condition_balanced_accuracy": float(right)}


def _force_figures(
    model: ActuatorModel, parts: list[Measured], sensed: Sensed, labels: np.ndarray
) -> dict[str, Any]:
    forces = {}
    for name, (rate, least) in model.tuning.items():
        force = preparation.baseline_force(model, parts, observers.BASELINES[name][0], rate)
        forces[name] = observers.above(force, least)
    labelled = np.concatenate([["force" in x.segment.channels] * len(x.inputs) for x in parts])
    free = labelled & ~observers.touching(labels)

    def share(flags: np.ndarray, among: np.ndarray) -> float | None:
        return float(flags[among].mean()) if among.any() else None

    errors = {name: observers.force_error(each, labels) for name, each in forces.items()}
    alarms = {name: share(each.any(1), free) for name, each in forces.items()}
    ours = observers.force_error(gated_force(model, sensed), labels)
    return _beside("force_error_n", ours, errors) | {
        "false_contacts": share(sensed.contact_logit > 0, free),
        "missed_contacts": share(sensed.contact_logit <= 0, ~free & labelled),
        "baselines_false_contacts": alarms,
    }


def _beside(key: str, ours: float | None, baselines: dict[str, Any]) -> dict[str, Any]:
    best = min((each for each in baselines.values() if each is not None), default=None)
    return {key: ours, f"baseline_{key}": best, f"baselines_{key}": baselines}


def _in_batches(indices: np.ndarray, size: int) -> np.ndarray:
    """Rows of one size, so that one compile serves. The last is filled up with repeats."""
    return np.resize(indices.astype(np.int32), (-(-len(indices) // size), size))
