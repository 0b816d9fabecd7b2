"""The MuJoCo scene of a cell: its socket, its belt and its contacts."""

import mujoco
import numpy as np
import pytest

from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.scene.models import belt_bounds, scene_spec, scene_xml
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.robot.support import forward_data
from tests.support import variant

SEAT = np.array([-0.6, -0.133, 0.17])


def test_the_saved_scene_opens_at_home_holds_it_and_moves_the_socket(cell, workcell):
    model = mujoco.MjModel.from_xml_string(scene_xml(workcell))
    data = forward_data(model, model.qpos0, np.r_[np.zeros(6), 0, 0.3, 0])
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
        return forward_data(model, np.r_[qpos, SEAT - np.array(offset_mm) / 1000]).ncon > 0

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
    contact = forward_data(scene, np.r_[qpos, SEAT + np.r_[0.0015, 0, 0]]).contact[0]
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
    belt = forward_data(model, model.qpos0).geom("belt")
    corners = zone_extremes(diagonal)
    seats = np.r_[corners.target_pos, corners.target_at(2.0)]
    spare = model.geom("belt").size - abs((seats - belt.xpos) @ belt.xmat.reshape(3, 3)).max(0)
    np.testing.assert_allclose(spare, [0.1, 0.1, -0.011])
