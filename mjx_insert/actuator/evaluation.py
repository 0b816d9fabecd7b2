"""Scores of a fitted model on logs, beside those of its baselines."""

from pathlib import Path
from typing import TypedDict

import jax
import numpy as np
from scipy.stats import rankdata

from mjx_insert.actuator.dataset import (
    LONG_WINDOW,
    WINDOW,
    MeasuredSegment,
    in_contact,
    stack_channel,
)
from mjx_insert.actuator.estimation.force_baselines import baseline_forces, force_error
from mjx_insert.actuator.estimation.payload import Payload, with_payload
from mjx_insert.actuator.labels import LabelledSegments, LabelOptions
from mjx_insert.actuator.model.drive import Motor
from mjx_insert.actuator.model.fitted import ActuatorModel, as_model
from mjx_insert.actuator.model.network import sigmoid
from mjx_insert.actuator.preparation import File, Logs, prepare_logs, read_logs
from mjx_insert.actuator.training.drives import TABLE_BASELINE
from mjx_insert.actuator.training.force import estimated_forces
from mjx_insert.actuator.training.replay import Dataset, Predictor, baseline_motor, make_dataset
from mjx_insert.errors import InputError
from mjx_insert.physics.engines import Engine

SCORE_FORMAT = 1
"""Version of the keys of `ActuatorScore`."""
CONDITION_WINDOW = 64
"""Number of frames in each window whose condition is classified, as in the paper."""

_MAX_WINDOWS = 512


class ActuatorScore(TypedDict, total=False):
    """A model's scores, as `mjx-insert actuator evaluate --json` prints them.

    A score is None if the logs cannot give it, and absent if the model lacks the head or the logs
    lack the labels. A key with the prefix `baselines_` maps each baseline's name to its score,
    `baseline_` is the best baseline's score, and `with_table_` is the score of the friction
    baseline when it is given the table top that the model identified.
    """

    format: int
    frames: int
    step_ms: float
    heads: list[str]
    """Quantities that the model estimates."""
    pose_error_deg: float | None
    """Mean absolute joint error over open-loop replays of 100 steps."""
    baseline_pose_error_deg: float | None
    baselines_pose_error_deg: dict[str, float | None]
    with_table_pose_error_deg: float | None
    pose_error_500_deg: float | None
    """Mean absolute joint error over open-loop replays of 500 steps."""
    baseline_pose_error_500_deg: float | None
    baselines_pose_error_500_deg: dict[str, float | None]
    with_table_pose_error_500_deg: float | None
    force_error_n: float
    """Mean absolute error of the external force over the three axes, in N."""
    baseline_force_error_n: float | None
    baselines_force_error_n: dict[str, float]
    false_contacts: float | None
    """Fraction of the frames without a contact in which the model reports one."""
    missed_contacts: float | None
    """Fraction of the frames with a contact in which the model reports no contact."""
    baselines_false_contacts: dict[str, float | None]
    contact_n: float
    """Force in N above which a label counted as a contact."""
    force_delay_ms: dict[str, float]
    """Time in ms by which the force labels were shifted earlier, for each log that has contacts."""
    condition_auc: float | None
    """Area under the ROC curve of the joints' health."""
    condition_balanced_accuracy: float | None
    """Mean of the accuracies on healthy and on unhealthy joints."""


def evaluate(
    model: ActuatorModel | File,
    logs: Logs,
    *,
    columns: File | None = None,
    engine: Engine = "auto",
    payload: Payload = None,
    contact_n: float | None = None,
    force_delay_ms: float | None = None,
) -> ActuatorScore:
    """Score a fitted model and its baselines on logs.

    Args:
        model: A fitted model, or its folder or file.
        logs: Files of logs, or what `read_log` returned.
        columns: A column map, for a CSV file of your own layout.
        engine: The physics engine, as in `rollout`.
        payload: A load that the arm carries in these logs and did not carry in the fit's logs: a
            mass in kg, alone or with its centre's x, y and z in the flange's frame, in m.
        contact_n: The force in N above which a label is a contact. By default it is set from the
            labels' noise.
        force_delay_ms: The latency of the force labels, in ms. By default it is estimated for each
            log.

    Returns:
        A dictionary of the scores.

    Raises:
        InputError: If the model or a log cannot be used.
    """
    options = LabelOptions(contact_n, force_delay_ms)
    model = with_payload(as_model(model), payload)
    labelled = prepare_logs(model, read_logs(logs, columns), options)
    return score_segments(model, Predictor(model, engine), labelled)


def score_segments(
    model: ActuatorModel, predictor: Predictor, labelled: LabelledSegments
) -> ActuatorScore:
    """Return a model's scores, or raise InputError if no segment has over `WINDOW` frames."""
    parts = labelled.parts
    longest = max(part.frames for part in parts)
    if longest <= WINDOW:
        raise InputError(
            f"The logs have at most {longest} frames in a row, and a pose error takes more than "
            f"{WINDOW}. Give a longer log."
        )
    dataset = jax.device_put(make_dataset(model, parts))
    score: ActuatorScore = {
        "format": SCORE_FORMAT,
        "frames": len(dataset.qpos),
        "step_ms": round(1000 * model.step, 6),
        "heads": ["torque", *model.senses],
    }
    score |= _pose_scores(model, predictor, dataset)
    if "force" in model.senses and not np.isnan(stack_channel(parts, "force")).all():
        score |= _force_scores(model, predictor, labelled)
    if "condition" in model.senses and not np.isnan(stack_channel(parts, "healthy")).all():
        health = sigmoid(np.asarray(predictor.heads(model.motor, dataset).healthy_logit))
        score |= condition_scores(*_condition_windows(parts, health))
    return score


def condition_window_slices(frames: int) -> list[slice]:
    """Return the half-overlapping windows of a segment in which its condition is classified."""
    starts = range(0, frames - CONDITION_WINDOW + 1, CONDITION_WINDOW // 2)
    return [slice(start, start + CONDITION_WINDOW) for start in starts]


def condition_scores(health: np.ndarray, is_healthy: np.ndarray) -> ActuatorScore:
    """Return the AUC and the balanced accuracy of estimated probabilities of health."""
    if is_healthy.all() or not is_healthy.any():
        return {"condition_auc": None, "condition_balanced_accuracy": None}
    # The area under the ROC curve is the normalised Mann-Whitney statistic.
    mean_rank = rankdata(health)[is_healthy].mean()
    auc = (mean_rank - (is_healthy.sum() + 1) / 2) / (~is_healthy).sum()
    accuracy = ((health[is_healthy] > 0.5).mean() + (health[~is_healthy] <= 0.5).mean()) / 2
    return {"condition_auc": float(auc), "condition_balanced_accuracy": float(accuracy)}


def _pose_scores(model: ActuatorModel, predictor: Predictor, dataset: Dataset) -> ActuatorScore:
    def error(motor: Motor, steps: int) -> float | None:
        return predictor.pose_error(motor, dataset, steps, _MAX_WINDOWS)

    def least(errors: dict[str, float | None]) -> float | None:
        return min((value for value in errors.values() if value is not None), default=None)

    motors = {name: baseline_motor(model, baseline) for name, baseline in model.baselines.items()}
    with_table = motors.pop(TABLE_BASELINE, None)
    short = {name: error(motor, WINDOW) for name, motor in motors.items()}
    long = {name: error(motor, LONG_WINDOW) for name, motor in motors.items()}
    score: ActuatorScore = {
        "pose_error_deg": error(model.motor, WINDOW),
        "baseline_pose_error_deg": least(short),
        "baselines_pose_error_deg": short,
        "pose_error_500_deg": error(model.motor, LONG_WINDOW),
        "baseline_pose_error_500_deg": least(long),
        "baselines_pose_error_500_deg": long,
    }
    if with_table is not None:
        score["with_table_pose_error_deg"] = error(with_table, WINDOW)
        score["with_table_pose_error_500_deg"] = error(with_table, LONG_WINDOW)
    return score


def _force_scores(
    model: ActuatorModel, predictor: Predictor, labelled: LabelledSegments
) -> ActuatorScore:
    def fraction(flags: np.ndarray, among: np.ndarray) -> float | None:
        return float(flags[among].mean()) if among.any() else None

    parts = [part for part in labelled.parts if "force" in part.channels]
    labels = stack_channel(parts, "force")
    contact = in_contact(parts)
    forces, logits = estimated_forces(model, predictor, parts)
    baselines = baseline_forces(model, parts)
    baseline_errors = {name: force_error(values, labels) for name, values in baselines.items()}
    return {
        "force_error_n": force_error(forces, labels),
        "baseline_force_error_n": min(baseline_errors.values(), default=None),
        "baselines_force_error_n": baseline_errors,
        "false_contacts": fraction(logits > 0, ~contact),
        "missed_contacts": fraction(logits <= 0, contact),
        "baselines_false_contacts": {
            name: fraction(np.any(values, axis=1), ~contact) for name, values in baselines.items()
        },
        "contact_n": labelled.contact_n,
        "force_delay_ms": {Path(name).name: delay for name, delay in labelled.delays_ms.items()},
    }


def _condition_windows(
    parts: list[MeasuredSegment], health: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean estimated health of each joint in each labelled window, and its label."""
    estimates = []
    labels = []
    boundaries = np.cumsum([part.frames for part in parts])[:-1]
    for part, part_health in zip(parts, np.split(health, boundaries), strict=True):
        if "healthy" in part.channels:
            for window in condition_window_slices(part.frames):
                estimates.append(part_health[window].mean(0))
                labels.append(part.channels["healthy"][window].mean(0))
    healthy_fraction = np.ravel(labels)
    is_labelled = ~np.isnan(healthy_fraction)
    return np.ravel(estimates)[is_labelled], healthy_fraction[is_labelled] > 0.5
