import itertools

import mujoco
import numpy as np
import pytest
import yaml
from scipy.spatial.transform import Rotation

from mjx_insert.cell.episodes import corner_episodes
from mjx_insert.cell.feasibility import check_feasible
from mjx_insert.cell.scene import belt_bounds, scene_spec, scene_xml
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.support import SHARED, variant

LINKS = ["shoulder", "upper_arm", "forearm", "wrist_1", "wrist_2", "wrist_3"]
SEAT = np.array([-0.6, -0.133, 0.17])


def posed(model, qpos, qvel=0):
    data = mujoco.MjData(model)
    data.qpos, data.qvel = qpos, qvel
    mujoco.mj_forward(model, data)
    return data


def published(model, name):
    text = (SHARED / "robots" / model / f"{name}.yaml").read_text()
    return yaml.safe_load(text.replace("!degrees", ""))


def turn(frame):
    return Rotation.from_euler("xyz", [frame["roll"], frame["pitch"], frame["yaw"]]).as_matrix()


def matrix(quaternion):
    return Rotation.from_quat(quaternion, scalar_first=True).as_matrix()


def test_the_flange_is_where_the_pendant_shows_it(cell, arm):
    flange = posed(arm.model, cell.home).site("flange")
    np.testing.assert_allclose(flange.xpos, [-0.4919, -0.1333, 0.4879], atol=1e-9)
    np.testing.assert_allclose(flange.xmat[2::3], [0, 0, -1], atol=1e-9)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the maker's figures are not beside the checkout")
@pytest.mark.parametrize("index", range(6))
@pytest.mark.parametrize("model", ["ur3", "ur5", "ur5e"])
def test_each_link_has_the_makers_figures(cell, model, index):
    arm = variant(cell, robot={"model": model}).arm
    name, body = LINKS[index], arm.model.body(LINKS[index])
    frame = published(model, "default_kinematics")["kinematics"][name]
    np.testing.assert_allclose(body.pos, [frame[axis] for axis in "xyz"], atol=1e-9)
    np.testing.assert_allclose(matrix(body.quat), turn(frame), atol=1e-8)

    physical = published(model, "physical_parameters")["inertia_parameters"]
    assert body.mass[0] == physical[f"{name}_mass"]
    np.testing.assert_allclose(body.ipos, list(physical["center_of_mass"][f"{name}_cog"].values()))
    moments = np.diag([physical["tensor"][name][key] for key in ("ixx", "iyy", "izz")])
    theirs, ours = turn(physical["rotation"][name]), matrix(body.iquat)
    np.testing.assert_allclose(ours * body.inertia @ ours.T, theirs @ moments @ theirs.T, atol=1e-9)

    limits = published(model, "joint_limits")["joint_limits"][f"{arm.joint_names[index]}_joint"]
    assert arm.torque_limit[index] == limits["max_effort"]
    np.testing.assert_allclose(
        np.degrees([*arm.joint_range[index], arm.speed_limit[index]]),
        [limits.get("min_position", -720), limits.get("max_position", 720), limits["max_velocity"]],
    )


def test_the_tool_has_the_cells_masses(cell, arm):
    data = posed(arm.model, cell.home)
    np.testing.assert_allclose(data.body("gripper").xipos[2], 0.4879 - 0.06)
    np.testing.assert_allclose(data.body("bottle").xipos[2], 0.4879 - 0.14)
    np.testing.assert_allclose(arm.model.body("gripper").inertia, 0.0009)
    np.testing.assert_allclose(arm.model.body("bottle").inertia, [1.3e-4, 1.3e-4, 2e-5])
    np.testing.assert_allclose(arm.model.dof_armature, 0.1)


def test_kinematics_match_mujoco(arm):
    for qpos, qvel in np.random.default_rng(0).uniform(-3, 3, (20, 2, 6)):
        data, jacobian = posed(arm.model, qpos, qvel), np.zeros((2, 3, 6))
        mujoco.mj_jacSite(arm.model, data, *jacobian, data.site("tip").id)
        expected = [data.site("tip").xpos, data.site("tip").xmat[2::3], *jacobian @ qvel]
        tip = tip_state(arm.chain, forward_kinematics(arm.chain, qpos), qvel)
        np.testing.assert_allclose(tip, expected, atol=1e-12)


def test_inverse_kinematics_reach_the_seat_or_say_nan(cell, arm):
    seats = np.array([SEAT, [0.4, 0.3, 0.0], [0.1, -0.5, 0.3], [1.5, 0, 0]])
    *reached, missed = solve_upright_ik(arm, cell.home, seats)
    assert np.isnan(missed).all()
    for qpos, seat in zip(reached, seats, strict=False):
        tip = posed(arm.model, qpos).site("tip")
        np.testing.assert_allclose([tip.xpos, tip.xmat[2::3]], [seat, [0, 0, -1]], atol=1e-6)


def test_the_saved_scene_opens_at_home_holds_it_and_moves_the_socket(cell, workcell):
    model = mujoco.MjModel.from_xml_string(scene_xml(workcell))
    data = posed(model, model.qpos0, np.r_[np.zeros(6), 0, 0.3, 0])
    np.testing.assert_allclose(data.site("tip").xpos, [-0.4919, -0.1333, 0.2879], atol=1e-6)
    np.testing.assert_allclose(data.site("seat").xpos, SEAT)
    mujoco.mj_step(model, data, 600)
    np.testing.assert_allclose(model.qpos0[:6], cell.home, atol=1e-5)  # MJCF keeps six digits
    np.testing.assert_allclose(data.qpos - model.qpos0, 0.09 * np.eye(9)[7], atol=1e-9)
    assert (model.opt.timestep, model.opt.cone) == (0.0005, mujoco.mjtCone.mjCONE_ELLIPTIC)


@pytest.mark.parametrize("clearance", [1.0, 0.25])
def test_the_socket_has_a_hole_of_the_right_size(cell, arm, clearance):
    model = scene_spec(variant(cell, socket={"clearance_mm": clearance})).compile()
    [qpos] = solve_upright_ik(arm, cell.home, SEAT[None])

    def touches(*offset_mm):
        return posed(model, np.r_[qpos, SEAT - np.array(offset_mm) / 1000]).ncon > 0

    assert not touches(0, 0, -0.95)
    assert touches(0, 0, -1.05)
    for angle in np.linspace(0, 2 * np.pi, 97):
        sideways = np.array([np.cos(angle), np.sin(angle)])
        assert not touches(*0.97 * clearance * sideways, 0)
        assert touches(*1.07 * clearance * sideways, 0)
        # One millimetre into the mouth, the chamfer gives one millimetre more.
        assert not touches(*(clearance + 0.9) * sideways, 29)
        assert touches(*(clearance + 1.1) * sideways, 29)


def test_contacts_have_the_scoring_parameters(cell, arm, scene):
    [qpos] = solve_upright_ik(arm, cell.home, SEAT[None])
    contact = posed(scene, np.r_[qpos, SEAT + np.r_[0.0015, 0, 0]]).contact[0]
    np.testing.assert_allclose(
        [contact.friction[0], *contact.solref, *contact.solimp[:3]],
        [0.3, 0.004, 1, 0.95, 0.99, 1e-4],
    )


def test_the_belt_covers_the_zone_and_the_travel(workcell):
    low, high = np.sort(belt_bounds(workcell) @ workcell.belt.axes.T, axis=0)
    np.testing.assert_allclose([*low[:2], *high], [-0.75, -0.283, -0.45, 0.107, 0.159])


def test_a_long_diagonal_belt_passes_beside_the_robot(cell):
    diagonal = variant(
        cell,
        socket={"position_mm": [-550, -100, 120]},
        conveyor={"direction": [1, -1, 0]},
        motion={"steps": 200},
    )
    check_feasible(diagonal)
    model = scene_spec(diagonal).compile()
    belt, corners = posed(model, model.qpos0).geom("belt"), corner_episodes(diagonal)
    seats = np.r_[corners.target_pos, corners.target_at(2.0)]
    spare = model.geom("belt").size - abs((seats - belt.xpos) @ belt.xmat.reshape(3, 3)).max(0)
    np.testing.assert_allclose(spare, [0.1, 0.1, -0.011])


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
