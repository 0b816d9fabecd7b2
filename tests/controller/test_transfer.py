"""The law of a transfer, against MuJoCo's Jacobians and closed forms."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.transfers import plan_path, transfers
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller import transfer
from mjx_insert.controller.policy import Policy, input_size
from mjx_insert.geometry.kinematics import forward_kinematics
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import unmeasured_controller
from mjx_insert.robot.poses import posed_data
from tests.support import rollout_of, variant


@pytest.fixture(scope="module")
def tray_cell(bottling):
    return make_workcell(bottling)


@pytest.fixture(scope="module")
def config(tray_cell):
    return make_config(tray_cell)


def mujoco_jacobian(model, qpos):
    data = posed_data(model, qpos)
    mujoco.mj_comPos(model, data)
    jacobian = np.zeros((6, model.nv))
    mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], model.site("tip").id)
    return jacobian


@pytest.mark.parametrize("seed", range(4))
def test_the_jacobian_its_rate_and_its_inverse_are_mujocos(tray_cell, config, seed):
    random = np.random.default_rng(seed)
    qpos = tray_cell.home + random.uniform(-0.4, 0.4, 6)
    qvel = random.normal(size=6)
    model = tray_cell.arm.model
    expected = mujoco_jacobian(model, qpos)
    ahead, behind = (mujoco_jacobian(model, qpos + step * qvel) for step in (1e-6, -1e-6))
    frames = forward_kinematics(config.chain, qpos)
    jacobian, bias = transfer._jacobian_and_bias(config, frames, qvel)
    np.testing.assert_allclose(jacobian.T, expected, atol=1e-9)
    np.testing.assert_allclose(bias, (ahead - behind) @ qvel / 2e-6, atol=1e-6)
    np.testing.assert_allclose(
        expected @ transfer._damped_inverse(jacobian).T, np.eye(6), atol=2e-3
    )


@pytest.mark.parametrize("size", [1.0, 30.0, 1e3, 1e7])
def test_an_acceleration_keeps_its_direction_within_the_limits(config, size):
    wanted = (size * np.array([1, -2, 0.5, 0, 3, -1])).astype(np.float32)
    state = transfer.TransferState(np.zeros(4), wanted, np.zeros(36, np.float32))
    found = transfer.transfer_acceleration(config, state, np.zeros(6, np.float32))
    fractions = wanted.astype(float) / config.servo.acceleration_limit
    np.testing.assert_allclose(found, wanted / np.linalg.norm([1, *fractions], 8), rtol=1e-5)


@pytest.mark.slow
def test_without_a_network_the_arm_follows_both_planned_paths_in_c_mujoco(bottling):
    # At this pace no joint is near a limit, which only a trained network would allow for.
    slow = {"motion": {"steps": 130}, "cycle": {"return_ms": 1100}}
    workcell = variant(bottling, **slow, conveyor=None, imperfections=None)
    config = make_config(workcell)
    silent = [(np.zeros((input_size(config), 6)), np.zeros(6))]
    controller = unmeasured_controller(workcell, Policy(config, silent, silent))
    rollout = rollout_of(workcell, controller, lag=0.03)
    episode = sample_episodes(workcell, 1, 0).pick(0)
    ends = np.pad([episode.origin_pos, episode.target_pos, episode.pick_pos], ((0, 0), (0, 1)))
    times = rollout.time[:, None] - 0.03
    first, second = (
        transfer.path_pose(plan_path(workcell, each), times, ends[leg], ends[leg + 1])
        for leg, each in enumerate(transfers(workcell))
    )
    planned = np.where(times < workcell.duration, first, second)[:, :3]
    errors = np.linalg.norm(rollout.tip - planned, axis=1)
    assert errors.max() < 0.002
    assert errors[[rollout.seated, -1]].max() < workcell.tolerances.error
    assert episode_metrics(workcell, rollout).complete
