"""The planned motion to the home pose."""

import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.cell.episodes import goal_poses
from mjx_insert.cell.scene.models import first_collision, scene_qpos, scene_spec
from mjx_insert.cell.scene.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from mjx_insert.ur.homing import plan_homing
from mjx_insert.ur.tool import tool_at, tool_speed
from tests.support import variant


def test_an_arm_that_is_down_at_the_belt_may_not_go_home_by_itself(factory):
    workcell = make_workcell(factory)
    assert plan_homing(workcell, workcell.home - 0.1, 0.002)[-1] == pytest.approx(workcell.home)
    with pytest.raises(InputError, match="low enough"):
        plan_homing(workcell, goal_poses(workcell)[0], 0.002)


@pytest.mark.parametrize("seed", range(3))
def test_the_way_home_passes_over_every_bottle_slowly(factory, seed):
    """C MuJoCo checks the path home, with a row of filled sockets anywhere in the lane."""
    workcell = make_workcell(factory)
    random = np.random.default_rng(seed)
    model = scene_spec(workcell).compile()
    for offset in random.uniform([-0.1, -0.05, 0.061], [0.1, 0.4, 0.13], (5, 3)):
        seat = workcell.socket.position + offset
        path = plan_homing(
            workcell, solve_upright_ik(workcell.arm, workcell.home, seat[None])[0], 0.002
        )
        assert tool_speed(workcell, path[1:], np.diff(path, axis=0) / 0.002).max() < 0.21
        tips = np.array([tool_at(workcell, qpos).position for qpos in path[::20]])
        across = path[::20][np.hypot(*(tips - seat).T[:2]) > 0.001]
        row = np.outer(np.arange(1, 13), [0, 0.062, 0])
        place_neighbours(model, Neighbours(row, np.zeros(12), np.ones(12, bool)))
        for x in (-0.62, -0.59, -0.56):
            poses = scene_qpos(across, np.tile([x, -0.35, 0.14], (len(across), 1)), np.array(1.0))
            assert not first_collision(model, poses)


def test_the_way_to_a_low_home_beside_the_belt_crosses_above_the_bottles(factory):
    workcell = make_workcell(factory)
    tips = np.array([[-0.488, 0.0, 0.2], [-0.62, -0.1, 0.2515]])
    home, start = solve_upright_ik(workcell.arm, workcell.home, tips)
    low = variant(factory, robot={"home_deg": np.degrees(home).tolist(), "start_noise_deg": 0.3})
    path = np.array([tool_at(low, qpos).position for qpos in plan_homing(low, start, 0.002)[::10]])
    crossing = path[(path[:, 0] > -0.619) & (path[:, 0] < -0.495)]
    assert crossing[:, 2].min() > 0.14 + 0.12
