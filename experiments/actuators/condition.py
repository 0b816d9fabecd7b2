"""The paper's baselines for a joint's condition: classifiers on hand-crafted features."""

from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mjx_insert.actuator import ActuatorModel
from mjx_insert.actuator.dataset import MeasuredSegment
from mjx_insert.actuator.dynamics import residual_torque, smooth_sign
from mjx_insert.actuator.estimation.observers import segment_residuals
from mjx_insert.actuator.evaluation import ActuatorScore, condition_scores, condition_window_slices

# The features after these need the arm's physics, which the paper's baselines lack.
_HAND_CRAFTED_FEATURES = 20


class Examples(NamedTuple):
    """Windows of logs, for a classifier of each joint's condition."""

    features: np.ndarray
    """Features with the axes (joint, window, feature)."""
    healthy: np.ndarray
    """Whether the joint is healthy, with the axes (joint, window)."""


def make_examples(model: ActuatorModel, parts: list[MeasuredSegment]) -> Examples:
    """Return the features and the labels of each window of some segments."""
    drive = model.observers["friction"]
    rows = []
    labels = []
    for part in parts:
        current = part.channels["effort"]
        error = part.channels["goal"] - part.channels["position"]
        speed = part.channels["velocity"]
        residual = residual_torque(drive, part.dynamics, part.signal)
        running_means = segment_residuals(drive, model.motor.scales, part).joints
        for window in condition_window_slices(part.frames):
            features = _hand_crafted_features(current[window], error[window], speed[window])
            features += _residual_features(residual[window], speed[window])
            rows.append([*features, *running_means[window].mean(0).T])
            labels.append(part.channels["healthy"][window.start] > 0.5)
    return Examples(np.transpose(rows, (2, 0, 1)), np.transpose(labels))


def score_baselines(
    training: Examples, validation: Examples, test: Examples
) -> dict[str, ActuatorScore]:
    """Return the test scores of each kind of classifier, with the setting that validates best."""
    forest = RandomForestClassifier(
        200,
        max_depth=15,
        min_samples_leaf=5,
        max_samples=0.5,
        class_weight="balanced",
        random_state=0,
    )
    svms = [
        make_pipeline(StandardScaler(), SVC(C=cost, class_weight="balanced")) for cost in (1, 10)
    ]
    # A stump is one threshold, on whichever feature serves best.
    stump = RandomForestClassifier(
        1, max_depth=1, max_features=None, bootstrap=False, class_weight="balanced", random_state=0
    )

    def test_best(classifiers: list[Pipeline], feature_count: int | None) -> ActuatorScore:
        scores = [_score(each, feature_count, training, validation, test) for each in classifiers]
        aucs = [on_validation["condition_auc"] or 0 for on_validation, _ in scores]
        _, on_test = scores[np.argmax(aucs)]
        return on_test

    return {
        "threshold": test_best([stump], _HAND_CRAFTED_FEATURES),
        "svm": test_best(svms, _HAND_CRAFTED_FEATURES),
        "forest": test_best([forest], _HAND_CRAFTED_FEATURES),
        "forest_with_physics": test_best([forest], None),
    }


def _score(
    classifier: Pipeline, feature_count: int | None, training: Examples, *unseen: Examples
) -> list[ActuatorScore]:
    """Train a classifier for each joint on its first features, and score it on each unseen set."""
    healths = [np.zeros(examples.healthy.shape) for examples in unseen]
    for joint, healthy in enumerate(training.healthy):
        classifier.fit(training.features[joint, :, :feature_count], healthy)
        for health, examples in zip(healths, unseen, strict=True):
            features = examples.features[joint, :, :feature_count]
            if hasattr(classifier, "predict_proba"):
                health[joint] = classifier.predict_proba(features)[:, 1]
            else:
                health[joint] = 0.5 + classifier.decision_function(features)
    return [
        condition_scores(health.ravel(), examples.healthy.ravel())
        for health, examples in zip(healths, unseen, strict=True)
    ]


def _hand_crafted_features(
    current: np.ndarray, error: np.ndarray, speed: np.ndarray
) -> list[np.ndarray]:
    """Return statistics of one window's current, position error and speed, for each joint."""
    direction = smooth_sign(speed)
    ramp = np.linspace(-1, 1, len(current))[:, None]
    deviation = current - current.mean(0)
    spectrum = abs(np.fft.rfft(current, axis=0))
    averaged = [current, abs(current), deviation**2, abs(np.diff(current, axis=0)), ramp * current]
    averaged += [error, abs(error), ramp * error, error * direction]
    averaged += [speed, abs(speed), direction, current * direction, deviation * direction]
    averaged += [spectrum[1:4], spectrum[4:12], spectrum[12:]]
    current_per_speed = abs(current).mean(0) / (abs(speed).mean(0) + 0.05)
    means = [values.mean(0) for values in averaged]
    return [*means, np.ptp(current, axis=0), error.std(0), current_per_speed]


def _residual_features(residual: np.ndarray, speed: np.ndarray) -> list[np.ndarray]:
    """Return statistics of one window's residual torque, for each joint."""
    along_motion = residual * smooth_sign(speed)
    return [residual.mean(0), residual.std(0), along_motion.mean(0), np.median(along_motion, 0)]
