"""The UR arms with their tool: their data, kinematics, inverse kinematics and collision pairs."""

import itertools

import mujoco
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.description import Bottle
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.robot.tool import finger_reach
from tests.robot.support import LINKS, forward_data
from tests.support import SHARED, variant

SEAT = np.array([-0.6, -0.133, 0.17])


def published(model, name):
    text = (SHARED / "robots" / model / f"{name}.yaml").read_text()
    return yaml.safe_load(text.replace("!degrees", ""))


def rpy_matrix(frame):
    return Rotation.from_euler("xyz", [frame["roll"], frame["pitch"], frame["yaw"]]).as_matrix()


def quat_matrix(quaternion):
    return Rotation.from_quat(quaternion, scalar_first=True).as_matrix()


def test_the_flange_is_where_the_pendant_shows_it(cell, arm):
    flange = forward_data(arm.model, cell.home).site("flange")
    np.testing.assert_allclose(flange.xpos, [-0.4919, -0.1333, 0.4879], atol=1e-9)
    np.testing.assert_allclose(flange.xmat[2::3], [0, 0, -1], atol=1e-9)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the maker's figures are not beside the checkout")
@pytest.mark.parametrize("index", range(6))
@pytest.mark.parametrize("model", ["ur3", "ur5", "ur5e"])
def test_each_link_has_the_makers_data(cell, model, index):
    arm = variant(cell, robot={"model": model}).arm
    name = LINKS[index]
    body = arm.model.body(LINKS[index])
    frame = published(model, "default_kinematics")["kinematics"][name]
    np.testing.assert_allclose(body.pos, [frame[axis] for axis in "xyz"], atol=1e-9)
    np.testing.assert_allclose(quat_matrix(body.quat), rpy_matrix(frame), atol=1e-8)

    physical = published(model, "physical_parameters")["inertia_parameters"]
    assert body.mass[0] == physical[f"{name}_mass"]
    np.testing.assert_allclose(body.ipos, list(physical["center_of_mass"][f"{name}_cog"].values()))
    moments = np.diag([physical["tensor"][name][key] for key in ("ixx", "iyy", "izz")])
    theirs = rpy_matrix(physical["rotation"][name])
    ours = quat_matrix(body.iquat)
    np.testing.assert_allclose(ours * body.inertia @ ours.T, theirs @ moments @ theirs.T, atol=1e-9)

    limits = published(model, "joint_limits")["joint_limits"][f"{arm.joint_names[index]}_joint"]
    assert arm.torque_limit[index] == limits["max_effort"]
    np.testing.assert_allclose(
        np.degrees([*arm.joint_range[index], arm.speed_limit[index]]),
        [limits.get("min_position", -720), limits.get("max_position", 720), limits["max_velocity"]],
    )


def test_the_tool_has_the_cells_masses(cell, arm):
    data = forward_data(arm.model, cell.home)
    np.testing.assert_allclose(data.body("gripper").xipos[2], 0.4879 - 0.06)
    np.testing.assert_allclose(data.body("bottle").xipos[2], 0.4879 - 0.14)
    np.testing.assert_allclose(arm.model.body("gripper").inertia, 0.0009)
    np.testing.assert_allclose(arm.model.body("bottle").inertia, [1.3e-4, 1.3e-4, 2e-5])
    np.testing.assert_allclose(arm.model.dof_armature, 0.1)


def test_kinematics_match_mujoco(arm):
    for qpos, qvel in np.random.default_rng(0).uniform(-3, 3, (20, 2, 6)):
        data = forward_data(arm.model, qpos, qvel)
        jacobian = np.zeros((2, 3, 6))
        mujoco.mj_jacSite(arm.model, data, *jacobian, data.site("tip").id)
        expected = [data.site("tip").xpos, data.site("tip").xmat[2::3], *jacobian @ qvel]
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), qvel)
        np.testing.assert_allclose(tip, expected, atol=1e-12)


def test_inverse_kinematics_reach_the_seat_or_say_nan(cell, arm):
    seats = np.array([SEAT, [0.4, 0.3, 0.0], [0.1, -0.5, 0.3], [1.5, 0, 0]])
    *reached, missed = solve_upright_ik(arm, cell.home, seats)
    assert np.isnan(missed).all()
    for qpos, seat in zip(reached, seats, strict=False):
        tip = forward_data(arm.model, qpos).site("tip")
        np.testing.assert_allclose([tip.xpos, tip.xmat[2::3]], [seat, [0, 0, -1]], atol=1e-6)


def test_the_loss_guards_exactly_the_pairs_that_mujoco_collides(arm):
    model = arm.model
    welded = {name: model.body_weldid[model.geom(name).bodyid[0]] for name in arm.capsules.names}
    parent = model.body_weldid[model.body_parentid]
    expected = {
        (a, b)
        for a, b in itertools.combinations(welded, 2)
        if welded[a] != welded[b] and (parent[welded[b]] != welded[a] or welded[a] == 0)
    }
    assert {tuple(arm.capsules.names[i] for i in pair) for pair in arm.capsules.pairs} == expected
    assert len(expected) == 15


@pytest.mark.parametrize("kind", ["sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh"])
def test_a_finger_reaches_as_far_as_mujoco_measures(kind):
    shape = 'mesh="tip"' if kind == "mesh" else 'size=".01 .02 .03"'
    model = mujoco.MjModel.from_xml_string(f"""<mujoco>
        <asset><mesh name="tip" vertex="0 0 0  .03 0 0  0 .02 0  0 0 .04"/></asset>
        <worldbody><geom type="plane" size="1 1 1" pos="0 0 -.1"/><body euler="180 0 0"><joint/>
          <geom name="bottle" type="cylinder" size=".02 .05" pos="0 0 .05"/>
          <geom type="{kind}" {shape} pos=".04 0 .02" euler="20 50 10"/>
        </body></worldbody></mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    above_base = mujoco.mj_geomDistance(model, data, 0, 2, 1, None)
    assert finger_reach(model, Bottle(1, 0.02, 0.1)) == pytest.approx(0.1 - above_base, abs=1e-6)
