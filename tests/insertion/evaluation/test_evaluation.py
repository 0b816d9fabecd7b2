import dataclasses

import mujoco
import numpy as np
import pytest
from scipy.stats import binomtest

from mjx_insert import InputError, evaluate, load_controller, score_controller
from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.scene.models import scene_spec
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.evaluation.scoring import wilson_interval
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from tests.support import changed, variant


class Constant:
    def __init__(self, *torque):
        self.torque, self.resets, self.calls = np.array(torque, float), 0, []

    def reset(self):
        self.resets += 1

    def __call__(self, *state):
        self.calls.append(state)
        return self.torque


class Misled:
    """The trained controller, told that the seat is somewhere else."""

    def __init__(self, *offset_mm):
        self.inner, self.offset = load_controller("conveyor"), np.array(offset_mm) / 1000
        self.reset = self.inner.reset

    def __call__(self, qpos, qvel, target_pos, target_vel, time):
        return self.inner(qpos, qvel, target_pos + self.offset, target_vel, time)


@pytest.mark.parametrize("name", ["conveyor", "static"])
def test_each_preset_reaches_its_targets(name):
    score = evaluate(name, episodes=100, seed=5)
    assert score.failures == []
    assert score.figures.error_mm.mean() < 0.05
    assert score.figures.error_mm.max() < 0.2
    assert score.figures.tilt_deg.mean() < 0.02


@pytest.mark.parametrize("name", ["line", "tight"])
def test_each_imperfect_preset_reaches_its_targets(name):
    score = evaluate(name, episodes=60, seed=5)
    assert score.failures == []
    assert score.figures.error_mm.mean() < 0.3


def test_an_arm_that_stands_still_scores_as_geometry_says(cell):
    still, idle = changed(cell, robot={"start_noise_deg": 0}), Constant(0, 0, 0, 0, 0, 0)
    score = score_controller(still, idle, episodes=5)
    episodes, figures = score.episodes, score.figures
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


def test_the_moving_socket_resists_as_a_fixed_one_does(workcell, scene):
    seat = np.array([-0.6, -0.133, 0.17])
    trace = simulate(
        workcell,
        scene,
        Misled(2, 0, 0),
        Episode(workcell.home, seat, np.zeros(3)),
        sample_disturbances(workcell, 0, 0),
    )
    spec = scene_spec(workcell)
    for joint in spec.body("socket").joints:
        spec.delete(joint)
    model = spec.compile()
    data, forces = mujoco.MjData(model), []
    data.qpos = workcell.home
    for data.ctrl in np.repeat(trace.torque, 20, axis=0):
        mujoco.mj_step(model, data)
        total, force = np.zeros(3), np.zeros(6)
        for index, contact in enumerate(data.contact):
            mujoco.mj_contactForce(model, data, index, force)
            sign = 1 if model.geom(contact.geom[0]).name == "bottle" else -1
            total += sign * force[:3] @ contact.frame.reshape(3, 3)
        forces.append(np.linalg.norm(total))
    assert trace.socket_force.max() == pytest.approx(max(forces), rel=1e-3)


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
    moved = changed(cell, robot={"home_deg": home})
    score = score_controller(moved, Constant(*torque), episodes=3)
    assert getattr(score.figures, fault).all()
    assert score.summary()["failed"]["count"] == 3


def test_jerk_of_a_known_motion(workcell, scene):
    trace = simulate(
        workcell,
        scene,
        Constant(0, 0, 0, 0, 0, 0),
        sample_episodes(workcell, 1, 0).pick(0),
        sample_disturbances(workcell, 0, 0),
    )
    cubic = trace._replace(qvel=np.outer(trace.time**2 / 2, np.full(6, 7.0)))
    assert episode_metrics(workcell, cubic).jerk_rad_s3 == pytest.approx(7)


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
