import functools
import json

import numpy as np
import pytest
import ruckig
from comparison.study import Study
from comparison.tray import bottling, paths, tuning
from comparison.tray.follower import PathFollower, Program, make_arm_model, upright_pose
from comparison.tray.margins import make_measurer

from mjx_insert import score_controller
from mjx_insert.cell.episodes import pick_yaw, sample_episodes
from mjx_insert.cell.loading import load_workcell
from mjx_insert.errors import InputError
from mjx_insert.insertion.evaluation.metrics import GRIP_ERROR_MM, episode_metrics
from tests.support import ROOT

STEP = 0.001
TIMES = np.arange(0, 1.2, STEP)[None]
JOURNEYS = 12


@pytest.fixture(scope="module")
def workcell():
    return load_workcell("bottling")


def published(rival):
    """Return a rival's tuned program for a fixed cycle, and the steps of its two transfers."""
    rows = json.loads((ROOT / "experiments" / "results" / "bottling.json").read_text())["rows"]
    row = rows[f"{rival}-fixed"]
    placing_ms, _, fetching_ms, _ = row["times_ms"]
    return Program(rival, **row["settings"]), (round(placing_ms / 10), round(fetching_ms / 10))


def planned(workcell, rival, **settings):
    """Return the four corners of straight journeys to a seat, and the poses along them."""
    episodes = sample_episodes(workcell, JOURNEYS, 0)
    origin = upright_pose(episodes.origin_pos, pick_yaw(workcell))
    seat = upright_pose(episodes.target_pos, episodes.target_yaw[:, None])
    values = {**tuning.first_guess(rival).placing, "joint_space": 0.0, **settings}
    plan = paths.plan_transfer(workcell, rival, values, origin, seat)
    poses = plan.poses(plan.progress(TIMES))
    np.testing.assert_allclose(poses[:, 0], origin, atol=1e-9)
    np.testing.assert_allclose(poses[:, -1], seat, atol=1e-9)
    above = origin + values["lift"] * paths.RISE, seat + values["descent"] * paths.RISE
    return np.stack([origin, *above, seat], axis=1)[..., :3], poses


def distance_to_segment(points, start, end):
    along = (end - start)[:, None]
    offset = points - start[:, None]
    fraction = (offset * along).sum(-1, keepdims=True) / (along**2).sum(-1, keepdims=True)
    return np.linalg.norm(offset - fraction.clip(0, 1) * along, axis=-1)


@pytest.mark.parametrize("radii", [(0.01, 0.03), (0.06, 0.02), (0.11, 0.11)])
def test_a_waypoint_program_leaves_its_lines_only_within_blends_that_do_not_overlap(
    workcell, radii
):
    corners, poses = planned(workcell, "waypoints", first_blend=radii[0], second_blend=radii[1])
    tips = poses[..., :3]
    lines = [distance_to_segment(tips, corners[:, i], corners[:, i + 1]) for i in range(3)]
    is_blending = np.min(lines, axis=0) > 1e-9
    to_waypoints = np.linalg.norm(tips[:, :, None] - corners[:, None, 1:3], axis=-1)
    is_nearest = to_waypoints.argmin(-1)[..., None] == np.arange(2)
    reach = np.where(is_blending[..., None] & is_nearest, to_waypoints, 0).max(1)
    length = np.linalg.norm(corners[:, 2] - corners[:, 1], axis=-1, keepdims=True)
    allowed = np.minimum(radii, radii * length / sum(radii))
    assert (reach <= allowed + 1e-9).all()
    # A blend that used less than its radius would make the rival slower than it need be.
    assert (reach >= allowed - 0.003).all()


@pytest.mark.parametrize("rival", ["waypoints", "ruckig"])
def test_a_crossing_keeps_its_speed_and_its_acceleration(workcell, rival):
    rates = {"crossing_acceleration": 6.0, "crossing_braking": 6.0}
    _, poses = planned(workcell, rival, tool_share=0.4, descent=0.13, lift=0.13, **rates)
    speed = np.linalg.norm(np.diff(poses[..., :2], axis=1), axis=-1) / STEP
    assert speed.max(1) == pytest.approx(0.4 * 1.35, rel=1e-6)
    assert abs(np.diff(speed)).max(1) / STEP == pytest.approx(6.0, rel=1e-3)


def test_a_ruckig_profile_is_ruckigs_own_trajectory():
    profile = paths.ruckig_profile(np.array([0.3]), 1.0, 12.0, 7.0, 0.04)
    request = ruckig.InputParameter(1)
    request.target_position = [0.3]
    request.max_velocity = [1.0]
    request.max_acceleration = [12.0]
    request.min_acceleration = [-7.0]
    request.max_jerk = [300.0]
    trajectory = ruckig.Trajectory(1)
    ruckig.Ruckig(1).calculate(request, trajectory)
    expected = [trajectory.at_time(time)[0][0] for time in TIMES[0]]
    np.testing.assert_allclose(0.3 * profile.progress(TIMES)[0], expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rival", ["waypoints", "ruckig"])
def test_a_tuned_rival_completes_its_published_cycle_and_not_a_much_shorter_one(workcell, rival):
    program, steps = published(rival)
    model = make_arm_model(workcell, rival)

    def figures(steps):
        timed = bottling.with_steps(workcell, steps)
        return score_controller(timed.cell, PathFollower(model, program, timed), episodes=4).figures

    assert figures(steps).complete.all()
    assert not figures((40, 30)).complete.any()


@pytest.mark.slow
def test_tunings_margins_are_those_that_c_mujoco_gives(workcell):
    program, (placing, fetching) = published("ruckig")
    program = program._replace(
        placing={**program.placing, "time": placing / 100},
        fetching={**program.fetching, "time": fetching / 100},
    )
    model = make_arm_model(workcell, "ruckig")
    starts = bottling.draw_starts(workcell, (80, 60), 4, 0)
    margins, _ = make_measurer(model)([program], starts)
    scorer = bottling.Scorer(workcell, functools.partial(PathFollower, model, program))
    for row in range(4):
        scored = episode_metrics(*scorer.run((placing, fetching), starts.pick(row)))
        assert margins.error_mm[0, row] == pytest.approx(scored.error_mm, abs=0.1)
        grip_error_mm = GRIP_ERROR_MM - margins.fetching["grip"][0, row]
        assert grip_error_mm == pytest.approx(scored.grip_error_mm, abs=0.15)


@pytest.mark.slow
def test_the_search_lengthens_only_the_transfer_that_fails(workcell, monkeypatch):
    monkeypatch.setattr(bottling, "CHECKED", 2)
    program, _ = published("waypoints")
    model = make_arm_model(workcell, "waypoints")
    scorer = bottling.Scorer(workcell, functools.partial(PathFollower, model, program))
    pool = bottling.draw_starts(workcell, (90, 70), 2, 0)
    placing, fetching = bottling.least_padding(scorer, pool, np.tile([90, 36], (2, 1)), [0, 1])
    assert placing == 0
    assert 0 < fetching < bottling.MAX_PADDING
    for steps, passes in ((36 + int(fetching), True), (35 + int(fetching), False)):
        scored = [episode_metrics(*scorer.run((90, steps), pool.pick(row))) for row in range(2)]
        assert all(each.complete for each in scored) == passes


@pytest.mark.slow
def test_rows_that_are_not_named_are_kept_and_bad_input_is_refused(tmp_path):
    study = Study(tmp_path)
    kept = {"rows": {"plan": {"times_ms": [1.0], "failures": []}}}
    assert bottling.gather(study, (), kept, None)["rows"] == kept["rows"]
    with pytest.raises(InputError, match="No row is called movel"):
        bottling.gather(study, ("movel",), kept, None)
    with pytest.raises(InputError, match="is for another cell"):
        bottling.gather(study, ("ours",), kept, ROOT / "mjx_insert" / "presets" / "factory")


@pytest.mark.slow
def test_our_row_is_scored_from_a_run_folder_and_compared_with_the_others(tmp_path):
    kept = {"rows": {"plan": {"times_ms": [3000.0, 100.0, 200.0, 100.0], "failures": []}}}
    folder = ROOT / "mjx_insert" / "presets" / "bottling"
    results = bottling.gather(Study(tmp_path, episodes=2), ("ours",), kept, folder)
    *_, ours, plan = bottling.make_tables(results)["bottling"].splitlines()
    assert "| 1,700 (850 + 100 + 650 + 100) | 35.3 | - | 100% |" in ours
    assert "| 17.6 | +100% |" in plan
