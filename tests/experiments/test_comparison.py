import json
import subprocess
import sys

import numpy as np
import pytest
from comparison import results
from comparison.classical import make_tracker
from comparison.cycle_planner import CyclePlanner
from comparison.pipeline import plan
from comparison.study import METHOD_TITLES, summarise, training_effort
from comparison.tuning import HOMEWARD_SPACE, INWARD_SPACE, PIPELINE_SPACE, cycle_settings

import mjx_insert
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from tests.support import ROOT, changed

GUESS = PIPELINE_SPACE.guess
KEYS = {"method", "cell", "error_mm", "jerk", "cycle_s", "steps_trained", "steps_to_1mm"}


def compare(out):
    command = [sys.executable, ROOT / "experiments" / "compare.py", "--quick", "--out", out]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads((out / "quick" / "comparison.json").read_text())


@pytest.mark.slow
def test_the_quick_comparison_runs_every_method_and_resumes(tmp_path):
    document = compare(tmp_path)
    rows = {row["method"]: row for row in document["rows"]}
    assert rows.keys() == METHOD_TITLES.keys()
    assert all(row.keys() >= KEYS for row in rows.values())
    assert rows["ours"]["steps_to_1mm"] <= rows["ours"]["steps_trained"] == 200 * 32 * 30
    assert rows["ours"]["error_mm"] < 1 < 10 < rows["open_loop"]["error_mm"]
    assert rows["ruckig"]["steps_trained"] is None
    for method in ("published", "ppo"):
        errors = rows[method]["seeds"][0]["curve"]["error_mm"]
        assert errors[-1] < errors[0] / 2, method
    assert results.make_tables(document)["scores"] in (tmp_path / "quick/comparison.md").read_text()
    assert (tmp_path / "quick/comparison/learning.png").stat().st_size > 10_000

    # Wall times would differ if any other job ran again.
    (tmp_path / "quick/jobs/open_loop-conveyor.json").unlink()
    again = {row["method"]: row for row in compare(tmp_path)["rows"]}
    assert again.pop("open_loop")["error_mm"] == rows.pop("open_loop")["error_mm"]
    assert again == rows


@pytest.mark.parametrize(("name", "error_mm"), [("conveyor", 0.05), ("line", 0.5)])
def test_the_pipeline_inserts_in_c_mujoco_when_given_time(name, error_mm):
    cell = changed(mjx_insert.load_cell(name), motion={"steps": 70})
    tracker = make_tracker(cell, GUESS | {"settling": 0.1, "sink_share": 0.2, "braking": 6})
    metrics = mjx_insert.score_controller(cell, tracker, episodes=10).figures
    assert metrics.error_mm.mean() < error_mm
    assert metrics.seated.all()


def test_the_ruckig_cycle_inserts_rides_and_returns_home_with_untuned_settings():
    cell = mjx_insert.load_cell("factory")
    settings = cycle_settings(INWARD_SPACE.guess, HOMEWARD_SPACE.guess)
    planner = CyclePlanner(make_workcell(cell), settings)
    metrics = mjx_insert.score_controller(cell, planner, episodes=5).figures
    assert metrics.complete.all()
    assert metrics.error_mm.mean() < 0.5
    assert metrics.yaw_deg.max() < 0.2


def test_a_plan_keeps_the_speed_limits_and_enters_the_socket_on_its_axis(cell, arm):
    tracker = make_tracker(changed(cell, motion={"steps": 50}), GUESS)
    episodes = sample_episodes(tracker.workcell, 20, 0)
    for episode in map(episodes.pick, range(20)):
        path = plan(tracker.workcell, tracker.inertia, tracker.settings, episode)
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, path.qpos), path.qvel)
        offset = tip.position - episode.target_at(0.01 * np.arange(51)[:, None])
        assert (abs(path.qvel) <= arm.speed_limit).all()
        np.testing.assert_allclose(offset[offset[:, 2] < 0.03, :2], 0, atol=1e-6)
        np.testing.assert_allclose(offset[-1], 0, atol=1e-6)
        np.testing.assert_allclose(tip.velocity[-1], episode.target_vel, atol=1e-3)


def test_an_effort_counts_only_if_most_seeds_reach_the_error():
    def seed(*errors):
        points = [{"steps": 10**i, "seconds": i, "error_mm": e} for i, e in enumerate(errors, 1)]
        return training_effort(points) | {"error_mm": errors[-1], "passed": errors[-1] < 0.5}

    row = summarise([seed(9.0, 0.9, 0.05), seed(9.0, 2.0, 0.7), seed(9.0, 5.0, 3.0)])
    assert (row["steps_to_1mm"], row["steps_to_0.1mm"], row["passed"]) == (1000, None, False)
    assert row["error_mm"] == pytest.approx(1.25)
