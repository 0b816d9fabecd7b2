"""One closed-loop rollout in training."""

import jax
import jax.extend
import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.controller.policy import Policy
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import random_layers
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import changed, variant

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
def test_idle_steps_give_the_shorter_episode(line):
    quiet = dict.fromkeys(["joint_speed_noise_deg_s", "target_noise_mm"], 0)
    quiet |= {"target_speed_noise_mm_s": 0}
    short = changed(
        line, imperfections=quiet, training={"state_noise_deg_s": 0, "command_noise": 0}
    )
    policy = load_controller("line").policy

    def last_rows(cell, idle):
        task = make_task(variant(cell), "fused")
        result = jax.jit(
            lambda key: run_attempt(task, policy, key, jax.numpy.array(idle)).tip.position
        )(jax.random.key(1))
        return result[-51:]

    longer = changed(short, motion={"steps": 57})
    np.testing.assert_allclose(last_rows(longer, 7), last_rows(short, 0), atol=1e-4)


@pytest.mark.slow
def test_attempts_cover_the_cells_ranges_under_state_noise(cell, workcell):
    task = make_task(variant(cell, motion={"steps": 4}))

    config = make_config(task.workcell)
    untrained = Policy(config, random_layers(task.workcell, config))

    def coast(key):
        attempt = run_attempt(task, untrained, key)
        return attempt.episode, attempt.seat[-1], attempt.trajectory.qvel[-1]

    episodes, seats, speeds = jax.jit(jax.vmap(coast))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(
        np.degrees(abs(episodes.qpos - workcell.home).max(0)), 3.15, atol=0.05
    )
    np.testing.assert_allclose(np.ptp(episodes.target_pos, axis=0), [0.105, 0.105, 0], atol=1e-3)
    np.testing.assert_allclose(episodes.target_vel.max(0), [0, 0.3075, 0], atol=2e-3)
    np.testing.assert_allclose(seats, episodes.target_pos + 0.04 * episodes.target_vel, atol=1e-6)
    assert np.degrees(speeds.std()) == pytest.approx(2 * 0.05, rel=0.05)
