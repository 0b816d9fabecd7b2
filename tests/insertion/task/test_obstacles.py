"""The loss of obstacles, against the contacts of C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import CellError, Trajectory, fuse, load_controller, score_controller
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.evaluation.simulation import without_bottle
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.keep_out import body_depths
from mjx_insert.insertion.task.obstacles import obstacle_weight
from mjx_insert.robot.inverse_kinematics import solve_upright_ik, tip_jacobian
from mjx_insert.robot.poses import posed_data
from tests.support import draw

RAIL = {"name": "rail", "shape": "box", "position_mm": [-570, -80, 200], "size_mm": [2, 500, 80]}
BALL = {"shape": "sphere", "position_mm": [-300, 100, 600], "diameter_mm": 150}
BAR = {"shape": "cylinder", "position_mm": [-500, -300, 500], "diameter_mm": 20, "height_mm": 600}
TILTED = [RAIL | {"rotation_deg": [10, 20, 30]}, BALL, BAR | {"rotation_deg": [0, 70, 20]}]


def among(cell, *obstacles):
    return parse_cell(cell.model_dump() | {"obstacles": obstacles})


def depth(cell, arm, seat=(1.0, 1.0, 1.0)):
    workcell = make_workcell(cell)

    def function(qpos, qvel):
        frames = forward_kinematics(arm.chain, qpos)
        tip = tip_state(arm.chain, frames, qvel)
        return body_depths(workcell, frames, tip, jnp.array(seat)).obstacle

    return function


@pytest.mark.slow
def test_whatever_strikes_an_obstacle_is_penalised_on_both_engines(cell, arm):
    cell = among(cell, *TILTED)
    model = scoring_model(make_workcell(cell))
    struck = []
    poses = cell.home + np.random.default_rng(0).uniform(-0.4, 0.4, (2000, 6))
    for qpos in poses:
        data = posed_data(model, [*qpos, 5, 5, 5])
        mujoco.mj_forward(model, data)
        first = model.geom("obstacle_0").id
        struck.append([first + index in data.contact.geom for index in range(3)])
        assert any(struck[-1]) == bool(data.sensor("obstacle_contacts").data[0])
    assert (np.sum(struck, 0) > 15).all()
    touching = np.any(struck, 1)
    plain = jax.jit(jax.vmap(depth(cell, arm)))(poses, 0 * poses)
    assert (plain[touching] > 0.002).all()
    assert (plain[~touching] > 0).mean() < 0.25
    fused = jax.jit(jax.vmap(fuse(depth(cell, arm))))(poses, 0 * poses)
    np.testing.assert_allclose(fused, plain, atol=1e-4)


@pytest.mark.slow
def test_a_fast_bottle_cannot_skip_through_a_thin_plate(cell, arm):
    # It hangs, so no ramp leads over it. The bottle stands 30 mm clear of it on either side.
    plate = {"shape": "box", "position_mm": [-620, -133, 370], "size_mm": [1, 500, 40]}
    slow = parse_cell(cell.model_dump() | {"motion": {"steps": 30, "step_ms": 50}})
    poses = solve_upright_ik(arm, cell.home, np.array([[-0.57, -0.133, 0.3], [-0.67, -0.133, 0.3]]))
    speeds = np.array([-2, 0, 0, 0, 0, 0]) @ np.linalg.pinv(tip_jacobian(arm.chain, poses))
    function = jax.jit(jax.vmap(depth(among(slow, plate), arm)))
    assert function(poses, 0 * speeds).max() == 0
    assert function(poses, speeds).min() > 0.015
    task = make_task(make_workcell(among(slow, plate)))
    rows = draw(task.workcell)[0], Trajectory(poses, speeds, poses[:1])
    seen = jax.jit(lambda: make_attempt(task, *rows, seat=jnp.ones((2, 3))).depths.obstacle)()
    assert seen.min() > 0.015


@pytest.mark.slow
def test_a_rail_pushes_the_bottle_over_it_once_the_seat_is_reached(cell, arm):
    cell = among(cell, RAIL | {"position_mm": [-400, -80, 200]})
    [qpos] = solve_upright_ik(arm, cell.home, np.array([[-0.423, -0.133, 0.19]]))
    gradient = jax.jit(jax.grad(fuse(depth(cell, arm))))(qpos, 0 * qpos)
    lift = np.eye(6)[2] @ np.linalg.pinv(tip_jacobian(arm.chain, qpos))
    assert gradient @ lift == pytest.approx(-1, abs=0.05)
    assert obstacle_weight(jnp.array([0.001, 0, 0])) == 1
    assert obstacle_weight(jnp.array([0.06, 0, 0.08])) < 0.01


@pytest.mark.slow
def test_a_rail_that_hugs_the_socket_costs_nothing_at_the_seat(cell, arm):
    cell = among(cell, RAIL | {"position_mm": [-513, -80, 240], "size_mm": [2, 500, 160]})
    seat = np.array([-0.55, -0.133, 0.17])  # where the gripper is 1 mm from the rail
    poses = solve_upright_ik(arm, cell.home, seat + np.outer([0, 0.0012], [1, 0, 0]))
    seated, touching = jax.jit(jax.vmap(depth(cell, arm, seat)))(poses, 0 * poses)
    assert seated == 0 < touching


def test_a_controller_that_strikes_an_obstacle_fails(cell):
    tall = RAIL | {"position_mm": [-530, -80, 220], "size_mm": [2, 500, 120]}
    score = score_controller(among(cell, tall), load_controller("conveyor"), episodes=3)
    assert score.figures.struck_obstacle.any()
    assert "struck an obstacle" in " ".join(score.failures)


@pytest.mark.parametrize(
    ("obstacles", "message"),
    [
        ([BAR, RAIL | {"position_mm": [-490, -80, 300]}], r'at home.*"rail" \(obstacles\[1\]\)'),
        (
            [BALL | {"position_mm": [-600, -90, 200], "diameter_mm": 10}],
            r"seated, the bottle collides with the sphere \(obstacles\[0\]\). Move the obstacle",
        ),
        ([BALL] * 9, "9 obstacles, and the limit is 8"),
        ([BALL, BALL | {"shape": "box"}], r"obstacles\[1\]: give a box its size_mm, in place of"),
        ([BALL | {"shape": "cone"}], "must be 'box', 'cylinder' or 'sphere'"),
        ([RAIL | {"size_mm": [5, 5]}], r"obstacles\[0\].size_mm = .*must have 3 numbers"),
        ([RAIL | {"size_mm": [0.01, 0.5, 0.1]}], "in metres, write 10"),
        ([BAR | {"heigth_mm": 5}], r"nearest valid one is obstacles\[0\].height_mm"),
        ([{"shape": "sphere", "diameter_mm": 5}], r"obstacles\[0\].position_mm is missing"),
        (RAIL, "in double brackets"),
    ],
)
def test_a_bad_obstacle_is_named(cell, obstacles, message):
    with pytest.raises(CellError, match=message):
        check_feasible(make_workcell(parse_cell(cell.model_dump() | {"obstacles": obstacles})))


@pytest.mark.slow
@pytest.mark.parametrize(("top", "held", "empty"), [(0.05, True, False), (0.07, True, True)])
def test_once_the_bottle_is_released_only_the_jaws_must_clear_a_wall(factory, top, held, empty):
    # The jaws of `factory` end 60 mm above the tip.
    arm = make_workcell(factory).arm
    frames = forward_kinematics(arm.chain, factory.home)
    tip = tip_state(arm.chain, frames, np.zeros(6))
    center = 1000 * (tip.position + np.array([0, 0, top - 0.1]))
    wall = {"shape": "box", "position_mm": center.tolist(), "size_mm": [10, 300, 200]}
    workcell = make_workcell(among(factory, wall))
    holding = scoring_model(workcell)
    cases = (0.0, holding, held), (1.0, without_bottle(holding), empty)
    for released, model, struck in cases:
        data = posed_data(model, [*workcell.gears.at_motors(factory.home), 5, 5, 5, 0])
        mujoco.mj_forward(model, data)
        assert bool(data.sensor("obstacle_contacts").data[0]) == struck
        state = jax.tree.map(jnp.asarray, (frames, tip, np.ones(3)))
        assert (body_depths(workcell, *state, released).obstacle > 0) == struck
