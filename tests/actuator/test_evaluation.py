"""The scores of a fitted model, and their options."""

import json

import jax
import numpy as np
import pytest
from actuators import geared, recordings
from sklearn.metrics import roc_auc_score

from mjx_insert import InputError, actuator
from mjx_insert.actuator.evaluation import condition_scores
from mjx_insert.actuator.training import replay
from tests.actuator.support import GEARED_MODEL, geared_log
from tests.support import cli

COLUMN_MAP = """
time = {columns = "t", unit = "s"}
position = {columns = "q#", unit = "rad"}
velocity = {columns = "qd#", unit = "rad/s"}
effort = {columns = "tau#", unit = "A"}
temperature = {columns = "temp#", unit = "C"}
force = {columns = ["fx", "fy", "fz"], unit = "N"}
force_estimate = {columns = ["fx", "fy", "fz"], unit = "N"}
"""


@pytest.mark.parametrize("seed", range(3))
def test_the_area_under_the_curve_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    healthy = random.random(200) < 0.8
    health = (healthy + random.normal(size=200)).round(1)
    auc = condition_scores(health, healthy)["condition_auc"]
    assert auc == pytest.approx(roc_auc_score(healthy, health))


@pytest.mark.slow
def test_evaluate_takes_a_payload_and_scores_the_robots_own_estimate(
    tmp_path, geared_model, loaded
):
    files = [tmp_path / f"{index}.csv" for index in range(len(loaded))]
    for file, channels in zip(files, loaded, strict=True):
        recordings.write_log(file, geared.STEP, channels)
    columns = tmp_path / "map.toml"
    columns.write_text(COLUMN_MAP)
    options = ["--columns", columns, "--report", tmp_path / "report.html", "--json"]
    options += ["--payload", 6, *geared.PAYLOAD_CENTER]
    told = json.loads(cli("actuator", "evaluate", GEARED_MODEL, *files, *options).stdout)
    untold = actuator.evaluate(geared_model, files, columns=columns)
    assert told["pose_error_deg"] < untold["pose_error_deg"] / 5
    assert told["pose_error_deg"] < told["baseline_pose_error_deg"]
    assert told["false_contacts"] < 0.02 < 0.5 < untold["false_contacts"]
    assert told["baselines_force_error_n"]["robot"] == 0

    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"<td>Force error (N)</td><td>{told['force_error_n']:.3g}</td>" in page
    assert page.count('<img alt="Force (N)"') == len(files)
    assert "The condition head is off" in page


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"payload": -1}, "0 to 1,000 kg"),
        ({"payload": (1, 0, 0, 100)}, "in metres"),
        ({"payload": (1, 2)}, "x, y and z"),
        ({"payload": "heavy"}, "Give a mass"),
        ({"payload": float("nan")}, "Give a mass"),
        ({"contact_n": -1}, "0 N or more"),
        ({"force_delay_ms": float("nan")}, "1,000 ms"),
    ],
)
def test_bad_options_are_refused_before_a_log_is_read(geared_model, option, message):
    with pytest.raises(InputError, match=message):
        actuator.evaluate(geared_model, "absent.csv", **option)


@pytest.mark.slow
def test_scores_are_computed_at_full_precision(geared_model, pushed, monkeypatch):
    precisions = []
    original = replay.make_replay(geared_model, "auto")

    def watched(*arguments):
        precisions.append(jax.config.jax_default_matmul_precision)
        return original(*arguments)

    monkeypatch.setattr(replay, "make_replay", lambda *_: watched)
    actuator.evaluate(geared_model, geared_log(pushed))
    assert set(precisions) == {"highest"}
