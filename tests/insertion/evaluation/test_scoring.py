"""The scores of the presets, and of controllers whose faults are known."""

import dataclasses

import numpy as np
import pytest
from scipy.stats import binomtest

import mjx_insert
from mjx_insert import InputError, evaluate, load_controller, score_controller
from mjx_insert.insertion.evaluation.scoring import wilson_interval
from mjx_insert.insertion.evaluation.verdicts import read_run
from tests.insertion.support import Constant, Misled
from tests.support import FIXTURES, changed, variant

RELEASED = FIXTURES / "release_8a7ea2c" / "factory"


@pytest.mark.slow
def test_the_shipped_controller_completes_its_cycles():
    controller = mjx_insert.load_controller("factory")
    assert controller.interface == "position"
    times = controller.duration, controller.release_time, controller.cycle_time
    assert times == pytest.approx((0.7, 0.8, 1.4))
    figures = mjx_insert.evaluate("factory", episodes=30, seed=5).figures
    assert figures.complete.all()
    assert figures.error_mm.mean() < 0.3
    assert figures.error_mm.max() < 1
    assert figures.yaw_deg.mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conveyor", "static"])
def test_each_preset_reaches_its_targets(name):
    score = evaluate(name, episodes=100, seed=5)
    assert score.failures == []
    assert score.figures.error_mm.mean() < 0.05
    assert score.figures.error_mm.max() < 0.2
    assert score.figures.tilt_deg.mean() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["line", "tight"])
def test_each_imperfect_preset_reaches_its_targets(name):
    score = evaluate(name, episodes=60, seed=5)
    assert score.failures == []
    assert score.figures.error_mm.mean() < 0.3


def test_an_arm_that_stands_still_scores_as_geometry_says(cell):
    still = changed(cell, robot={"start_noise_deg": 0})
    idle = Constant(0, 0, 0, 0, 0, 0)
    score = score_controller(still, idle, episodes=5)
    episodes = score.episodes
    figures = score.figures
    distance = np.linalg.norm(episodes.target_at(0.3) - [-0.4919, -0.1333, 0.2879], axis=1)
    np.testing.assert_allclose(figures.error_mm, 1000 * distance, atol=1e-6)
    np.testing.assert_allclose(figures.slip_mm_s, 1000 * episodes.target_vel[:, 1], atol=1e-6)
    assert not (figures.seated | figures.touched | figures.failed).any()
    assert [each.split()[1] for each in score.failures] == ["mean", "of"]
    assert (idle.resets, len(idle.calls)) == (5, 150)
    *_, seat, velocity, time = idle.calls[29]
    np.testing.assert_allclose(
        [*seat, *velocity, time], [*episodes.target_at(0.29)[0], *episodes.target_vel[0], 0.29]
    )


def test_a_known_offset_shows_as_the_error(cell):
    figures = score_controller(cell, Misled(0, 0, 1.5), episodes=5).figures
    np.testing.assert_allclose(figures.error_mm, 1.5, atol=0.05)
    assert not figures.seated.any()


def test_a_crash_is_a_touch_with_force_and_tolerances_judge_it(cell):
    score = score_controller(cell, Misled(2, 0, 0), episodes=5)
    assert score.figures.touched.all()
    assert score.figures.peak_force_n.min() > 50

    def failures(**limits):
        lenient = variant(cell, tolerances={"error_mm": 100, "seated": 0} | limits)
        return " ".join(dataclasses.replace(score, workcell=lenient).failures)

    assert "contact in 5 of 5" in failures()
    assert "contact" not in failures(touch=True)
    assert "peak force" in failures(force_n=50)
    assert "peak force" not in failures(force_n=1e6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("torque", "home", "fault"),
    [
        ((0, 0, 0, 0, 0, 3), [0, -90, 90, -90, -90, 0], "speed_exceeded"),
        ((0, 0, 0, 0, 0, 0.3), [0, -90, 90, -90, -90, 356], "range_exceeded"),
        ((0, 40, 10, 0, 0, 0), [0, -75, 85, -100, -90, 0], "struck_belt"),
        ((0, 0, 8, 0, 0, 0), [90, -150, 150, -180, 90, 0], "struck_self"),
    ],
)
def test_each_fault_fails_the_episode(cell, torque, home, fault):
    # The belt carries the socket away, so that no bottle lands on the socket instead.
    moved = changed(cell, robot={"home_deg": home}, conveyor={"speed_mm_s": [1000, 1000]})
    score = score_controller(moved, Constant(*torque), episodes=3)
    assert getattr(score.figures, fault).all()
    assert score.summary()["failed"]["count"] == 3


def test_threads_change_nothing(cell):
    alone = score_controller(cell, load_controller("conveyor"), episodes=25)
    assert alone.summary() == evaluate("conveyor", episodes=25).summary()


@pytest.mark.parametrize(("count", "total"), [(0, 10), (1, 1), (37, 50), (1000, 1000)])
def test_the_interval_is_wilsons(count, total):
    expected = binomtest(count, total).proportion_ci(method="wilson")
    assert wilson_interval(count, total) == pytest.approx(tuple(expected))


def test_a_controller_that_returns_nonsense_is_stopped(cell):
    with pytest.raises(InputError, match="6 finite torques"):
        score_controller(cell, Constant(0, 0, 0, 0, 0, np.nan), episodes=1)


@pytest.mark.slow
def test_the_controller_of_release_8a7ea2c_fails_among_neighbours():
    run = read_run(RELEASED)
    cell = run.cell
    controller = run.controller
    score = score_controller(cell, controller, episodes=40)
    summary = score.summary(advice=False)
    assert not summary["passed"]
    assert "struck a neighbouring socket or bottle" in " ".join(summary["failures"])
    assert summary["struck_neighbour"]["count"] >= 10
    assert summary["neighbour_margin_mm"] < 0
    assert "The neighbours are in the way" in " ".join(score.advice)


@pytest.mark.slow
def test_a_verdict_holds_for_every_gap_and_not_only_for_those_drawn():
    run = read_run(RELEASED)
    cell = run.cell
    controller = run.controller
    sparse = changed(cell, conveyor={"pitch_mm": [93, 10_000]})
    score = score_controller(sparse, controller, episodes=20)
    assert not score.figures.touched.any()
    assert score.figures.entered_lane.sum() >= 5
    assert "where a neighbouring socket or bottle can stand" in " ".join(score.failures)
    assert score_controller(
        changed(cell, conveyor={"pitch_mm": 600}), controller, episodes=10
    ).passed


@pytest.mark.slow
def test_the_shipped_controller_is_clear_at_other_pitches(factory):
    controller = mjx_insert.load_controller("factory")
    for pitch in (93, [93, 130], [130, 400]):
        cell = changed(factory, conveyor={"pitch_mm": pitch})
        figures = score_controller(cell, controller, episodes=8, seed=3).figures
        assert figures.complete.all()
        assert figures.neighbour_gap_mm.min() > 2
