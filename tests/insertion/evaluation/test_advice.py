"""A failing score says which episodes fail, and what to change."""

import json

import numpy as np
import pytest

import mjx_insert
from mjx_insert import load_controller, score_controller
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.insertion.evaluation import advice
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.insertion.support import unhurried
from tests.support import changed, variant

COUNT = 400
SEED = 7


@pytest.fixture(scope="module")
def passing():
    """The metrics of one complete cycle, repeated for every episode."""
    score = mjx_insert.evaluate("factory", episodes=1)
    assert (score.advice, "advice" in score.summary()) == ([], False)
    return EpisodeMetrics(*(each.repeat(COUNT) for each in score.figures))


def test_what_the_failing_episodes_have_in_common_is_named(factory, passing):
    workcell = variant(factory)
    episodes = sample_episodes(workcell, COUNT, SEED)
    drawn = [sample_disturbances(workcell, SEED, index) for index in range(COUNT)]
    causes = {
        "a fast belt": episodes.target_vel[:, 1],
        "the seat at low x": -episodes.target_pos[:, 0],
        "a high yaw": episodes.target_yaw,
        "a slowing belt": -episodes.speed_profile.acceleration[:, 0],
        "a long delay": [each.delay for each in drawn],
        "a short servo lag": [-each.lag for each in drawn],
        "a large grasp offset": [np.linalg.norm(each.grasp_offset) for each in drawn],
    }
    for words, values in causes.items():
        bad = values > np.quantile(values, 0.8)
        errors = np.argsort(np.argsort(values))
        figures = passing._replace(complete=~bad, error_mm=errors / COUNT)
        which = advice._describe_failures(workcell, SEED, figures, bad)
        assert which.startswith(f"80 of 400 episodes fail, such as {errors.argmax()}, ")
        assert which.endswith(f"of seed 7. Most have {words}.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flag", "value", "remedy"),
    [
        ("struck_obstacle", True, "The way is blocked"),
        ("retreat_stray_mm", 5.0, "cycle.jaw_clearance_mm must be 6"),
        ("returned", False, "Raise cycle.return_ms to about"),
    ],
)
def test_each_fault_has_its_remedy(factory, passing, flag, value, remedy):
    workcell = variant(factory, cycle={"return_ms": 480})
    bad = np.arange(COUNT) % 4 == 0
    fault = {flag: np.where(bad, value, getattr(passing, flag)), "complete": ~bad}
    which, *remedies = advice.advise(workcell, SEED, passing._replace(**fault))
    assert "No end of any range stands out" in which
    assert [each for each in remedies if remedy in each]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "key"),
    [
        ({"servo": {"bandwidth_hz": 4}}, "servo.bandwidth_hz"),
        ({"robot": {"stiffness_nm_rad": [200, 20000, 12000, 0, 0, 0]}}, "robot.stiffness_nm_rad"),
        ({"conveyor": {"ripple": 0.5}}, "conveyor.ripple"),
        ({"conveyor": {"acceleration_mm_s2": 2000}}, "conveyor.acceleration_mm_s2"),
        ({"imperfections": {"target_speed_noise_mm_s": 200}}, "target_speed_noise_mm_s"),
    ],
)
def test_what_keeps_the_arm_from_following_the_seat_is_named(factory, passing, tables, key):
    bad = np.arange(COUNT) % 4 == 0
    figures = passing._replace(touched=bad, complete=~bad, retreat_stray_mm=9.0 * bad)
    words = " ".join(advice.advise(variant(factory, **tables), SEED, figures))
    assert key in words
    assert "jaw_clearance" not in words
    assert key not in " ".join(advice.advise(variant(factory), SEED, figures))


def test_a_missed_yaw_names_its_own_episodes_and_the_camera(factory, passing):
    figures = passing._replace(yaw_deg=np.linspace(0, 0.1, COUNT))
    which, remedy = advice.advise(variant(factory, tolerances={"yaw_deg": 0.04}), SEED, figures)
    assert f"such as {COUNT - 1}, {COUNT - 2}, " in which
    assert "Halve imperfections.target_yaw_noise_deg" in remedy


@pytest.mark.slow
def test_a_controller_on_a_belt_that_is_too_fast_for_it_is_told_so(cell):
    faster = changed(cell, conveyor={"speed_mm_s": [0, 1500]})
    summary = score_controller(faster, load_controller("conveyor"), episodes=120).summary()
    which, *remedies = json.loads(json.dumps(summary))["advice"]
    assert "Most have a fast belt" in which
    assert "motion.steps to about" in remedies[0]


@pytest.fixture(scope="module")
def picking(bottling):
    """A cell with a tray, and the metrics of one complete cycle, repeated for every episode."""
    workcell = unhurried(bottling)
    score = mjx_insert.evaluate("bottling", episodes=1)
    assert score.figures.complete.all()
    figures = score.figures._replace(error_mm=np.zeros(1))
    return workcell, EpisodeMetrics(*(each.repeat(COUNT) for each in figures))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "keys"),
    [
        ({"struck_tray": True, "scraped_pocket": True}, "pick.clearance_mm to about 3,"),
        ({"struck_tray": True, "tray_gap_mm": -1.0}, "pick.pitch_mm"),
        ({"struck_tray": True}, "tool.length_mm"),
        ({"struck_obstacle": True}, "pick.position_mm or the obstacle"),
        ({"struck_neighbour": True}, "conveyor.pitch_mm"),
        ({"gripped": False, "returned": False}, "settle, raise cycle.return_ms to about 1300"),
        ({"returned": False}, "pick.grip_ms to about 150"),
        ({"cleared": False, "retreat_stray_mm": 5.0}, "cycle.jaw_clearance_mm of 6,"),
        # Jaws as wide as these would not fit between the tray's bottles.
        ({"cleared": False, "retreat_stray_mm": 12.0}, "Lower cycle.retreat_mm"),
    ],
)
def test_each_fault_with_a_tray_has_one_remedy_and_none_names_home(picking, faults, keys):
    workcell, passing = picking
    bad = np.arange(COUNT) % 4 == 0
    changes = {name: np.where(bad, x, getattr(passing, name)) for name, x in faults.items()}
    _, remedy = advice.advise(workcell, SEED, passing._replace(complete=~bad, **changes))
    assert keys in remedy
    assert "home_deg" not in remedy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [([-1], "stops"), ([1], "restarts"), ([-1, 1], "stops or restarts"), ([0], None)],
)
def test_the_belts_ramp_is_blamed_only_if_the_failures_share_it(picking, changes, words):
    workcell, passing = picking
    episodes = sample_episodes(workcell, COUNT, SEED)
    ends = [episodes.velocity_at(time)[:, 1] == 0 for time in (0.0, 100.0)]
    bad = np.isin(1 * ends[0] - ends[1], changes)
    which, *remedies = advice.advise(workcell, SEED, passing._replace(touched=bad, complete=~bad))
    assert f"Most have a belt that {words}" in which if words else "a belt that" not in which
    assert ("conveyor.ramp_ms is about 600" in " ".join(remedies)) == bool(words)


@pytest.mark.parametrize("flag", ["struck_obstacle", "struck_neighbour"])
def test_advice_names_home_by_the_key_that_the_file_has(factory, passing, flag):
    workcell = variant(factory, robot={"home_deg": (), "home_mm": [-450, -100, 350]})
    bad = np.arange(COUNT) % 4 == 0
    text = " ".join(advice.advise(workcell, SEED, passing._replace(complete=~bad, **{flag: bad})))
    assert "robot.home_mm" in text
    assert "home_deg" not in text
