"""The observation that a controller gets of the true state."""

import numpy as np
import pytest

from mjx_insert import load_controller
from tests.insertion.support import Constant, scored_episode
from tests.support import Scripted, draw, rollout_of, variant


def test_the_controller_is_told_the_noisy_state_and_scored_on_the_true_one(line):
    controller = Constant(*np.zeros(6))
    rollout, episode, disturbances = scored_episode(line, controller)
    told = np.array([np.hstack(call) for call in controller.calls])
    rows = slice(0, -1, 20)
    np.testing.assert_allclose(
        told[:, 6:12] - rollout.qvel[rows], disturbances.joint_speed_noise, atol=1e-12
    )
    np.testing.assert_allclose(
        told[:, 12:15] - rollout.seat[rows],
        disturbances.target_offset + disturbances.target_noise,
        atol=1e-12,
    )
    np.testing.assert_allclose(
        told[:, 15:18] - episode.target_vel, disturbances.target_speed_noise, atol=1e-9
    )
    np.testing.assert_allclose(rollout.seat[-1], episode.target_at(line.duration), atol=1e-9)


def test_between_pictures_the_encoder_carries_the_seat_on(factory):
    workcell = variant(factory, cycle=None)
    episode = draw(workcell)[0]
    still = Scripted(lambda step: episode.qpos)
    rollout = rollout_of(workcell, still)
    seats, yaws = (np.array([told[i] for told in still.told]) for i in (2, 5))
    held = np.diff(yaws) == 0
    assert 0.6 < held.mean() < 0.85
    surprise = np.diff(seats - rollout.seat[:-1:20], axis=0)
    assert abs(surprise[held]).max() < 1e-12 < abs(surprise[~held]).min()
    assert yaws.mean() == pytest.approx(episode.target_yaw, abs=np.radians(0.2))


def test_an_episode_leaves_nothing_behind_even_without_a_reset(line):
    controller = load_controller("line")
    first = scored_episode(line, controller)[0].torque
    np.testing.assert_array_equal(scored_episode(line, controller)[0].torque, first)
    controller.reset = lambda: None
    np.testing.assert_array_equal(scored_episode(line, controller)[0].torque, first)
