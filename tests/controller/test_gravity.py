"""The torque that holds the arm up counts against each joint's limit."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.file.reading import read_cell
from mjx_insert.controller.features import Observation
from mjx_insert.controller.policy import Policy, act, initial_memory, input_size
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import FIXTURES, Scripted, rollout_of, variant

LIFT = np.array([0, -1e3, -1e3, 0, 0, 0])  # against gravity, at the shoulder and the elbow


@pytest.fixture(scope="module")
def heavy():
    return read_cell(FIXTURES / "gravity.toml")


def bias_force(model, poses):
    data = mujoco.MjData(model)
    forces = []
    for data.qpos in poses:
        mujoco.mj_forward(model, data)
        forces.append(data.qfrc_bias.copy())
    return np.array(forces)


@pytest.mark.parametrize("mount", ["floor", "pedestal", "wall", "ceiling"])
@pytest.mark.parametrize("model", ["ur3e", "ur5e"])
def test_the_holding_torque_is_mujocos_bias_force_at_rest(heavy, model, mount):
    arm = variant(heavy, robot={"model": model, "mount": mount}).arm
    poses = np.random.default_rng(0).uniform(-3, 3, (20, 6))
    found = gravity_torque(arm.weights, forward_kinematics(arm.chain, poses))
    np.testing.assert_allclose(found, bias_force(arm.model, poses), atol=1e-8)
    assert (abs(found[:, 0]).max() > 10) == (mount == "wall")


@pytest.mark.parametrize("imperfections", [None, {"delay_steps": 2}, {"delay_ms": 13}])
def test_the_plant_gives_a_greedy_controller_only_what_gravity_leaves(heavy, imperfections):
    workcell = variant(heavy, motion={"steps": 8}, imperfections=imperfections)
    rollout = rollout_of(workcell, Scripted(lambda step: LIFT))
    model = workcell.arm.model
    # The motors' whole torque, from the motion alone.
    data = mujoco.MjData(model)
    loads = []
    for row in range(60, 160, 20):
        data.qpos = rollout.qpos[row]
        data.qvel = rollout.qvel[row]
        mujoco.mj_forward(model, data)
        change = (rollout.qvel[row + 1] - rollout.qvel[row]) / 0.0005
        inertial = np.zeros(6)
        mujoco.mj_mulM(model, data, inertial, change)
        loads.append((inertial + data.qfrc_bias)[1:3])
    assert bias_force(model, rollout.qpos[:1])[0, 1] < -70
    np.testing.assert_allclose(loads, -150, atol=0.05)
    assert episode_metrics(workcell, rollout).torque_share == pytest.approx(1)


@pytest.mark.parametrize("imperfections", [None, {"delay_steps": 2}])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_new_controller_leaves_room_for_gravity_until_its_command_has_acted(
    heavy, imperfections, sign
):
    workcell = variant(heavy, motion={"steps": 12}, imperfections=imperfections)
    config = make_config(workcell)
    delay = workcell.imperfections.delay_steps
    policy = Policy(config, [(np.zeros((input_size(config), 6)), sign * LIFT)])

    def command(step):
        observation = Observation(*map(np.array, saturated.told[step]))
        return act(policy, initial_memory(config), observation)[0]

    saturated = Scripted(command)
    rollout = rollout_of(workcell, saturated)
    acting = rollout.torque[: 12 - delay].repeat(20, 0)
    loads = acting + bias_force(workcell.arm.model, rollout.qpos[20 * delay : -1])
    fractions = abs(loads) / workcell.arm.torque_limit
    assert fractions.max() <= 1
    # Downwards, the command's own limit comes first.
    assert (fractions[:, 1].max() > 0.9) == (sign == 1)
