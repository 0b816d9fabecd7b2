"""How well a model predicts logs, beside its baselines."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

from mjx_insert.actuator import preparation
from mjx_insert.actuator.dataset import Dataset, Measured, column, in_contact, join, measure
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.estimation.payload import Payload, carrying
from mjx_insert.actuator.labels import Labelled, Labelling, label
from mjx_insert.actuator.logs.log import Log
from mjx_insert.actuator.model.drive import Drive, Motor
from mjx_insert.actuator.model.model import ActuatorModel, load_model
from mjx_insert.actuator.model.network import Sensed, sigmoid
from mjx_insert.actuator.preparation import WINDOW, File, Logs, read_logs
from mjx_insert.actuator.training.force_baselines import baseline_forces
from mjx_insert.actuator.training.motion import make_replay, measured_start
from mjx_insert.actuator.training.objective import sense
from mjx_insert.actuator.training.sensing import sensor_readings
from mjx_insert.errors import InputError
from mjx_insert.physics.engines import Engine

SCORE_FORMAT = 1
LONG_WINDOW = 500
WITH_TABLE = "friction_table"  # no plain baseline, since it is told what the model has found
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
    begin = compiled(jax.vmap(measured_start, (None, None, 0)))
    advance = compiled(jax.vmap(lambda x, y, start: replay(x, y, start, WINDOW), (None, None, 0)))
    read = compiled(jax.vmap(lambda x, y, row: sense(x, model.heads, y, row), (None, None, 0)))

    @jax.default_matmul_precision("highest")
    def paths(motor: Motor, frames: Dataset, starts: np.ndarray, steps: int) -> np.ndarray:
        batches = []
        for batch in _in_batches(starts, WINDOWS):
            now, pieces = begin(motor, frames, batch), []
            for _ in range(steps // WINDOW):
                qpos, now = advance(motor, frames, now)
                pieces.append(qpos)
            batches.append(np.concatenate(pieces, 1))
        return np.concatenate(batches)[: len(starts)]

    @jax.default_matmul_precision("highest")
    def sensed(motor: Motor, frames: Dataset) -> Sensed:
        count = len(frames.qpos)
        parts = [read(motor, frames, rows) for rows in _in_batches(np.arange(count), _ROWS)]
        return Sensed(*(np.concatenate(each)[:count] for each in zip(*parts, strict=True)))

    return Predictor(paths, sensed)


def evaluate(
    model: ActuatorModel | File,
    logs: Logs,
    *,
    columns: File | None = None,
    engine: Engine = "auto",
    payload: Payload = None,
    contact_n: float | None = None,
    force_delay_ms: float | None = None,
) -> dict[str, Any]:
    """What `actuator evaluate --json` prints. A figure that the logs cannot give is None.

    Args:
        model: what `fit` gave, or its folder.
        logs: files, or what `read_log` gave.
        columns: a column map, for a CSV of your own layout.
        engine: as in `rollout`.
        payload: what the arm carries in these logs, beyond the fit's. It is a mass in kg, alone or
            with its centre's x, y and z in the flange's frame, in m.
        contact_n: a label above this is a contact. It is set from the labels' noise unless given.
        force_delay_ms: by which the labels are late. It is found for each log unless given.

    Raises:
        InputError: for a model or a log that cannot be used.
    """
    given = Labelling(contact_n, force_delay_ms).checked()
    model = carrying(model if isinstance(model, ActuatorModel) else load_model(model), payload)
    labelled = label_logs(model, read_logs(logs, columns), given)
    return score(model, make_predictor(model, engine), labelled)


def measure_logs(model: ActuatorModel, logs: list[Log]) -> list[Measured]:
    """The segments of some logs, checked against a model."""
    return label_logs(model, logs, Labelling()).parts


def label_logs(model: ActuatorModel, logs: list[Log], given: Labelling) -> Labelled:
    """`measure_logs`, and what was made of the force labels."""
    if not logs:
        raise InputError("Give at least one log.")
    logs = preparation.in_unit(logs, model.effort_unit)
    by_log = preparation.to_segments(logs, model.robot, model.step, model.set_points)
    segments = [segment for log in by_log for segment in log]
    preparation.check_logs(model, logs)
    parts = measure(segments, model.robot, model.step, model.source, model.channels)
    preparation.check_arm(model, parts)
    preparation.check_signs(model, parts)
    return label(parts, model.observers["friction"], model.step, given, model.contact_n)


def score(model: ActuatorModel, predictor: Predictor, labelled: Labelled) -> dict[str, Any]:
    """All figures of these segments."""
    parts = labelled.parts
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
        errors = {name: measure(motor) for name, motor in motors.items()}
        told = {f"with_table_{key}": errors.pop(WITH_TABLE)} if WITH_TABLE in errors else {}
        result |= _beside(key, measure(model.motor), errors) | told
    if "force" in model.senses and not np.isnan(column(parts, "force")).all():
        result |= _force_figures(model, predictor, labelled)
    if "condition" in model.senses and not np.isnan(column(parts, "healthy")).all():
        health = sigmoid(predictor.sensed(model.motor, frames).healthy_logit)
        result |= condition_figures(*condition_windows(parts, health))
    return result


def classical(model: ActuatorModel, drive: Drive) -> Motor:
    """A drive with a network that adds nothing, so that it needs no compile of its own."""
    return Motor(drive, model.motor.scales, jax.tree.map(np.zeros_like, model.motor.weights))


def pose_error(
    predictor: Predictor, motor: Motor, frames: Dataset, steps: int = WINDOW, most: int = WINDOWS
) -> float | None:
    """The mean absolute joint error in degrees, over windows that are spread evenly."""
    if not len(starts := window_starts(frames, steps, most)):
        return None
    logged = np.asarray(frames.qpos)[starts[:, None] + 1 + np.arange(steps)]
    errors = abs(predictor.paths(motor, frames, starts, steps) - logged)
    # A simulation that runs away is charged half a turn, and not infinity.
    return float(np.degrees(np.fmin(errors, np.pi).mean()))


def window_starts(frames: Dataset, steps: int, most: int) -> np.ndarray:
    """Frames that have `steps` more after them, spread evenly."""
    starts = np.flatnonzero(np.asarray(frames.left) >= steps)
    return starts[np.linspace(0, len(starts) - 1, min(most, len(starts))).astype(int)]


def sensed_force(
    model: ActuatorModel, predictor: Predictor, parts: list[Measured]
) -> tuple[observers.Forces, np.ndarray]:
    """The gated force in N and the logit of a contact, at every frame."""
    if model.sensor:
        return sensor_readings(model, parts)
    sensed = predictor.sensed(model.motor, jax.device_put(join(model, parts)))
    return gated_force(model, sensed), sensed.contact_logit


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
    model: ActuatorModel, predictor: Predictor, labelled: Labelled
) -> dict[str, Any]:
    parts = [part for part in labelled.parts if "force" in part.segment.channels]
    labels, pushed = column(parts, "force"), in_contact(parts)
    forces, (force, logit) = baseline_forces(model, parts), sensed_force(model, predictor, parts)

    def share(flags: np.ndarray, among: np.ndarray) -> float | None:
        return float(flags[among].mean()) if among.any() else None

    errors = {name: observers.force_error(each, labels) for name, each in forces.items()}
    delays = {Path(name).name: delay for name, delay in labelled.delays_ms.items()}
    return _beside("force_error_n", observers.force_error(force, labels), errors) | {
        "false_contacts": share(logit > 0, ~pushed),
        "missed_contacts": share(logit <= 0, pushed),
        "baselines_false_contacts": {k: share(x.any(1), ~pushed) for k, x in forces.items()},
        "contact_n": labelled.contact_n,
        "force_delay_ms": delays,
    }


def _beside(key: str, ours: float | None, baselines: dict[str, Any]) -> dict[str, Any]:
    best = min((each for each in baselines.values() if each is not None), default=None)
    return {key: ours, f"baseline_{key}": best, f"baselines_{key}": baselines}


def _in_batches(indices: np.ndarray, size: int) -> np.ndarray:
    """Rows of one size, so that one compile serves. The last is filled up with repeats."""
    return np.resize(indices.astype(np.int32), (-(-len(indices) // size), size))
