"""The SO-101, and other people's arms with their grippers."""

import mujoco
import numpy as np
import pytest
from conftest import SHARED
from scipy.spatial.transform import Rotation

from mjx_insert.actuator.logs import Log
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.segments import resample

SO101 = SHARED / "logs" / "so101_sage" / "ROBOT.txt"


def bare(robot, **options):
    return mujoco.MjModel.from_xml_string(robot_xml(robot, [], **options))


def at_rest(model, qpos):
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    return data


def numbered_log(columns, **options):
    """Each column holds a hundredth of its own index."""
    joints = np.tile(np.arange(columns) / 100, (30, 1))
    channels = {"position": joints, "effort": joints, "force": np.ones((30, 3))}
    return Log("log.csv", np.arange(30) / 100, channels, **options)


@pytest.mark.skipif(not SO101.is_file(), reason="the maker's figures are not beside the checkout")
def test_the_so101_has_the_published_kinematics_and_gravity_torque():
    rows = [row for row in map(str.split, SO101.read_text().splitlines()) if len(row) == 11]
    joints = np.array([row[3:] for row in rows if row[3][-1].isdigit() and row[2][0] > "9"], float)
    links = np.array([row[1:] for row in rows if row[1][0].isdigit()], float)[1:]
    assert len(joints) == len(links) == 6

    def tool_and_energy(angles):
        origin, turn, energy, tools = np.zeros(3), Rotation.identity(), 0.0, []
        for joint, link, angle in zip(joints, links, [*angles, 0], strict=True):
            origin = origin + turn.apply(joint[:3])
            turn = turn * Rotation.from_euler("xyz", joint[3:6]) * Rotation.from_euler("z", angle)
            energy += 9.81 * link[0] * (origin + turn.apply(link[1:4]))[2]
            tools.append(origin + turn.apply([-0.0079, -0.000218121, -0.0981274]))
        return tools[4], energy

    model = bare("so101")
    np.testing.assert_allclose(model.jnt_range, joints[:5, 6:])
    for angles in np.random.default_rng(0).uniform(-1.6, 1.6, (3, 5)):
        data, steps = at_rest(model, angles), 1e-5 * np.eye(5)
        rises = [tool_and_energy(angles + h)[1] - tool_and_energy(angles - h)[1] for h in steps]
        np.testing.assert_allclose(data.site("flange").xpos, tool_and_energy(angles)[0], atol=2e-6)
        np.testing.assert_allclose(data.qfrc_bias, np.array(rises) / 2e-5, atol=1e-5)


def test_the_so101_has_its_own_rotors_and_takes_a_log_with_its_gripper():
    model = bare("so101")
    np.testing.assert_allclose(model.dof_armature, [0.028] * 5)
    (segment,) = resample(numbered_log(6, has_gripper=True), model, 0.01)
    assert segment.channels["position"].shape == (30, 5)
