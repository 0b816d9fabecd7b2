"""A failing score says which episodes fail and what to change. A sweep finds where that begins."""

import json

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, load_controller, score_controller
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation import advice, sweeps
from mjx_insert.insertion.evaluation.metrics import EpisodeMetrics
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.support import changed, variant

COUNT, SEED = 400, 7


@pytest.fixture(scope="module")
def passing():
    """The figures of one complete cycle, over and over."""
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
        bad, errors = values > np.quantile(values, 0.8), np.argsort(np.argsort(values))
        figures = passing._replace(complete=~bad, error_mm=errors / COUNT)
        which = advice._describe_failures(workcell, SEED, figures, bad)
        assert which.startswith(f"80 of 400 episodes fail, such as {errors.argmax()}, ")
        assert which.endswith(f"of seed 7. Most have {words}.")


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


@pytest.mark.parametrize(("name", "own", "least"), [("bandwidth_hz", 12, 2), ("rate_hz", 30, 0.1)])
def test_a_servo_and_a_camera_are_swept_downward(name, own, least):
    document = mjx_insert.sweep("factory", name, episodes=1)
    points = document["points"]
    assert [point["value"] for point in points if point["trained"]] == [own]
    assert points[0]["value"] < own / 4
    assert points[0]["error_mm"] != points[-1]["error_mm"]
    with pytest.raises(InputError, match=f"from {least} to"):
        mjx_insert.sweep("factory", name, [0])


def test_a_controller_on_a_belt_that_is_too_fast_for_it_is_told_so(cell):
    faster = changed(cell, conveyor={"speed_mm_s": [0, 1500]})
    summary = score_controller(faster, load_controller("conveyor"), episodes=120).summary()
    which, *remedies = json.loads(json.dumps(summary))["advice"]
    assert "Most have a fast belt" in which
    assert "motion.steps to about" in remedies[0]


@pytest.mark.parametrize(
    ("name", "trained", "value", "in_si"),
    [
        ("armature", [0, 0.2], 0.9, lambda x: x.imperfections.armature),
        ("stiffness", [0, 0.25], 0.9, lambda x: x.imperfections.stiffness),
        ("delay_ms", [2, 14], 200, lambda x: 1000 * min(x.delay)),
        ("lag_ms", [25, 35], 300, lambda x: 1000 * min(x.servo.lag)),
        (
            "target_yaw_noise_deg",
            [0, 0.2],
            10,
            lambda x: np.degrees(x.imperfections.target_yaw_noise),
        ),
        ("grasp_offset_mm", [0, 0.2], 20, lambda x: 1000 * x.imperfections.grasp_offset),
        ("acceleration_mm_s2", [0, 100], 5000, lambda x: 1000 * x.belt.acceleration),
        ("ripple", [0, 0.03], 0.5, lambda x: x.belt.ripple),
        ("dropout", [0, 0.1], 0.95, lambda x: x.camera.dropout),
    ],
)
def test_each_quantity_of_a_cycle_can_be_swept_to_its_ends(factory, name, trained, value, in_si):
    assert name in sweeps.quantities_of(variant(factory))
    assert in_si(make_workcell(sweeps._with_value(factory, name, value))) == pytest.approx(value)
    document = mjx_insert.sweep("factory", name, [0, value], episodes=1)
    none, most = document["points"]
    assert document["trained"] == trained
    assert (none["trained"], most["trained"]) == (not trained[0], False)
    assert none["error_mm"] != most["error_mm"]
    json.dumps(document, allow_nan=False)


def test_a_released_controller_can_be_swept_over_a_delay_in_milliseconds():
    (whole,) = mjx_insert.sweep("line", "delay_steps", [1], episodes=2)["points"]
    document = mjx_insert.sweep("line", "delay_ms", [10, 45], episodes=2)
    assert (document["trained"], document["fails_from"]) == ([10, 10], 45)
    assert document["points"][0]["error_mm"] == pytest.approx(whole["error_mm"], rel=1e-6)


@pytest.mark.parametrize(
    ("run", "name", "lack"),
    [
        ("line", "lag_ms", "no servo"),
        ("line", "dropout", r"no \[camera\]"),
        ("line", "stiffness", "no robot.stiffness_nm_rad"),
        ("line", "target_yaw_noise_deg", "no socket.yaw_deg"),
        ("factory", "delay_steps", "delay_ms in its place"),
    ],
)
def test_a_sweep_of_what_a_cell_lacks_is_refused(run, name, lack):
    with pytest.raises(InputError, match=f"{name} cannot be swept, since this cell has {lack}"):
        mjx_insert.sweep(run, name)
