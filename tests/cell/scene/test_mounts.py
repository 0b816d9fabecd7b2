"""An arm on a pedestal, a wall or a ceiling. Its file and its inputs stay in the base frame."""

import mujoco
import numpy as np
import pytest

from mjx_insert import CellError, Status, score_controller
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.scene.models import scene_spec
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.features import Observation
from mjx_insert.controller.policy import Policy, initial_memory, input_size, sense
from mjx_insert.insertion.evaluation import sweeps
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import guarded_controller
from tests.support import Scripted, changed, draw, rollout_of, variant

# The home, the seat, its spread, the belt's direction, and the direction that is up.
HANGING = {
    "wall": ([90, -90, 90, -180, -90, -70], [150, -760, 640], [20, 0, 10], [3, 0, 4], [0, 1, 0]),
    "ceiling": ([0, -90, 90, -90, 90, 0], [-500, -150, 950], [20, 10, 0], [3, 4, 0], [0, 0, -1]),
}


def hanging(factory, mount, **tables):
    home, seat, spread, direction, _ = HANGING[mount]
    cell = changed(
        factory,
        robot={"mount": mount, "home_deg": home},
        socket={"position_mm": seat, "spread_mm": spread},
        conveyor={"direction": direction, "speed_mm_s": [50, 100]},
        motion={"steps": 30},
        cycle=None,
    )
    return variant(cell, **tables)


@pytest.mark.parametrize("mount", HANGING)
def test_a_controller_is_told_of_the_seat_in_the_base_frame(factory, mount):
    _, seat, spread, direction, up = map(np.array, HANGING[mount])
    workcell = hanging(factory, mount, imperfections=None)
    check_feasible(workcell)
    episode, _ = draw(workcell)
    still = Scripted(lambda step: episode.qpos)
    rollout = rollout_of(workcell, still)
    qpos, _, told_seat, told_belt, _, yaw = still.told[0]
    assert (abs(1000 * told_seat - seat) <= spread + 1e-9).all()
    np.testing.assert_allclose(told_belt / np.linalg.norm(told_belt), direction / 5, atol=1e-9)

    # The same arm on the floor gives the tip in the base frame.
    model = variant(factory).arm.model
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_kinematics(model, data)
    offset = data.site("tip").xpos - told_seat
    expected = [offset[0], offset @ np.cross(up, [1, 0, 0]), offset @ up]
    np.testing.assert_allclose(rollout.tip[0] - rollout.seat[0], expected, atol=1e-9)
    assert expected[2] > 0.04
    assert rollout.axes[0, 2] < -0.99
    assert abs(rollout.qpos - qpos).max() < 1e-9  # gravity is compensated

    # The network reads that same offset, and the yaw that is scored.
    config = make_config(workcell)
    observation = Observation(*map(np.array, still.told[0]))
    inputs = sense(config, initial_memory(config), observation).inputs[: len(config.gain)]
    errors = (inputs / config.gain + config.center)[-len(config.fine_gain) :]
    np.testing.assert_allclose(errors[:3], expected, atol=1e-9)
    assert errors[-2] == pytest.approx(2 * np.sin(rollout.yaw_error[0] / 2), abs=2e-3)
    assert yaw == episode.target_yaw


@pytest.mark.slow
@pytest.mark.parametrize("mount", HANGING)
def test_the_guard_is_quiet_in_the_base_frame_and_notices_any_other(factory, mount):
    workcell = hanging(factory, mount, motion={"steps": 10})
    config = make_config(workcell)
    kernel = np.random.default_rng(0).normal(0, 0.02, (input_size(config), 6))
    controller, _ = guarded_controller(workcell, Policy(config, [(kernel, np.zeros(6))]))

    def statuses(frame):
        seen = set()

        def command(step):
            qpos, qvel, seat, belt, *rest = spy.told[step]
            targets = controller(qpos, qvel, frame @ seat, frame @ belt, *rest)
            seen.add(controller.status)
            return targets

        spy = Scripted(command)
        score_controller(workcell.cell, spy, episodes=10)
        return seen

    assert statuses(np.eye(3)) == {Status.OK}
    assert statuses(workcell.mount) == {Status.TARGET_OUTSIDE}


def test_a_belt_that_a_sweep_adds_beside_a_wall_is_level(factory):
    cell = hanging(factory, "wall", conveyor=None).cell
    velocities = zone_extremes(
        make_workcell(sweeps._with_value(cell, "speed_mm_s", 100))
    ).target_vel
    np.testing.assert_allclose(np.hypot(*velocities.T[:2]), 0.1)


@pytest.mark.parametrize("mount", ["pedestal", "wall", "ceiling"])
def test_what_the_arm_is_bolted_to_is_an_obstacle(factory, mount):
    workcell = variant(factory, robot={"mount": mount}, conveyor=None)
    model = scene_spec(workcell).compile()
    flat = variant(factory).arm.model
    data = mujoco.MjData(model)
    on_floor = mujoco.MjData(flat)
    inside = []
    hits = []
    for qpos in np.random.default_rng(0).uniform(-np.pi, np.pi, (1500, 6)):
        data.qpos[:6] = on_floor.qpos = qpos
        mujoco.mj_kinematics(flat, on_floor)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        x, y, z = on_floor.site("tip").xpos
        inside.append(-0.2 < z < -0.01 and (mount != "pedestal" or np.hypot(x, y) < 0.09))
        pairs = {frozenset(model.geom(each).name for each in pair) for pair in data.contact.geom}
        # No point of the bottle is over 126 mm from its tip.
        hits.append((z < 0.126, {"bottle", "obstacle_0"} in pairs))
    low, hit = np.transpose(hits)
    assert sum(inside) > 3
    assert hit[inside].all()
    assert low[hit].all()


def test_a_seat_out_of_reach_is_named_in_the_base_frame(factory):
    socket = {"position_mm": [150, -1500, 640], "spread_mm": [0, 0, 0]}
    with pytest.raises(CellError, match=r"out of reach.*\[150, -1500, 640\] mm"):
        check_feasible(hanging(factory, "wall", socket=socket, conveyor=None))
