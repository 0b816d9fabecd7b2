"""The paper's baselines for a joint's condition, on hand features of windows."""

import numpy as np
from harness.jobs import Result
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mjx_insert.actuator import ActuatorModel
from mjx_insert.actuator.dataset import Measured
from mjx_insert.actuator.estimation.observers import segment_residuals
from mjx_insert.actuator.identification.rigid import direction, unexplained
from mjx_insert.actuator.training.scoring import CONDITION_WINDOW, condition_figures

HAND = 20  # the features after these need the arm's physics, which the paper's baselines lack

Examples = tuple[np.ndarray, np.ndarray]


def examples(model: ActuatorModel, parts: list[Measured]) -> Examples:
    """Features with the axes (joint, window, feature), and which windows are healthy."""
    rows, labels = [], []
    for part in parts:
        channels = part.segment.channels
        drive, scales = model.observers["friction"], model.motor.scales
        left = unexplained(drive, part.rigid, part.signal)
        residuals = segment_residuals(drive, scales, part.rigid, part.signal).joints
        series = (
            channels["effort"],
            channels["goal"] - channels["position"],
            channels["velocity"],
            left,
        )
        for start in range(0, len(left) - CONDITION_WINDOW + 1, CONDITION_WINDOW // 2):
            features = _features(*(each[start:][:CONDITION_WINDOW] for each in series))
            rows.append([*features, *residuals[start:][:CONDITION_WINDOW].mean(0).T])
            labels.append(channels["healthy"][start] > 0.5)
    return np.transpose(rows, (2, 0, 1)), np.transpose(labels)


def baselines(training: Examples, validation: Examples, test: Examples) -> dict[str, Result]:
    """Each joint has its own classifier. Of each kind, the best in validation is scored."""
    forests = [
        RandomForestClassifier(
            200,
            max_depth=15,
            min_samples_leaf=5,
            max_samples=0.5,
            class_weight="balanced",
            random_state=0,
        )
    ]
    machines = [
        make_pipeline(StandardScaler(), SVC(C=cost, class_weight="balanced")) for cost in (1, 10)
    ]
    # A stump is one threshold, on whichever feature serves best.
    stump = RandomForestClassifier(
        1, max_depth=1, max_features=None, bootstrap=False, class_weight="balanced", random_state=0
    )
    kinds = {
        "threshold": ([stump], HAND),
        "svm": (machines, HAND),
        "forest": (forests, HAND),
        "forest_with_physics": (forests, None),
    }
    results = {}
    for name, (settings, width) in kinds.items():
        tries = [_figures(each, width, training, validation, test) for each in settings]
        results[name] = max(tries, key=lambda each: each[0]["condition_auc"])[1]
    return results


def _figures(
    classifier: object, width: int | None, training: Examples, *others: Examples
) -> list[Result]:
    healths: list[list[np.ndarray]] = [[] for _ in others]
    for joint, (features, healthy) in enumerate(zip(*training, strict=True)):
        fitted = classifier.fit(features[:, :width], healthy)  # type: ignore[attr-defined]
        for health, (unseen, _) in zip(healths, others, strict=True):
            rows = unseen[joint, :, :width]
            smooth = hasattr(fitted, "predict_proba")
            health.append(
                fitted.predict_proba(rows)[:, 1] if smooth else 0.5 + fitted.decision_function(rows)
            )
    return [
        condition_figures(np.ravel(x), healthy.ravel())
        for x, (_, healthy) in zip(healths, others, strict=True)
    ]


def _features(
    current: np.ndarray, error: np.ndarray, speed: np.ndarray, left: np.ndarray
) -> list[np.ndarray]:
    way, ramp = direction(speed), np.linspace(-1, 1, len(current))[:, None]
    varying, spectrum = current - current.mean(0), abs(np.fft.rfft(current, axis=0))
    means = (
        *(current, abs(current), varying**2, abs(np.diff(current, axis=0)), ramp * current),
        *(error, abs(error), ramp * error, error * way, speed, abs(speed), way),
        *(current * way, varying * way, spectrum[1:4], spectrum[4:12], spectrum[12:]),
    )
    per_speed = abs(current).mean(0) / (abs(speed).mean(0) + 0.05)
    hand = [*(each.mean(0) for each in means), np.ptp(current, axis=0), error.std(0), per_speed]
    return [*hand, left.mean(0), left.std(0), (left * way).mean(0), np.median(left * way, 0)]
