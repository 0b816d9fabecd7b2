"""Oval and square bottles, their bores, and sockets with a range of yaws."""

import mujoco
import numpy as np
import pytest

from mjx_insert import Status, load_controller
from mjx_insert.cell.episodes import sample_episodes, seated_poses
from mjx_insert.cell.scene.models import scene_qpos, scene_spec, scoring_model
from mjx_insert.insertion.evaluation.metrics import episode_metrics
from mjx_insert.insertion.evaluation.simulation import simulate
from tests.support import Scripted, draw, rollout_of, variant

SHAPES = {
    "oval": ([62, 38], 19),
    "upright oval": ([30, 50], 15),
    "square": ([40, 40], 6),
    "sharp": ([50, 30], 0),
}


def with_shape(factory, name, **tables):
    size, corner = SHAPES[name]
    return variant(factory, bottle={"size_mm": size, "corner_radius_mm": corner}, **tables)


@pytest.mark.parametrize("name", SHAPES)
def test_the_inertia_is_that_of_the_solid_prism(factory, name):
    (size, corner) = SHAPES[name]
    cells = (np.arange(1500) + 0.5) / 1500
    half = np.array(size) / 2
    points = np.stack(np.meshgrid(cells, cells), -1) * half
    inside = np.linalg.norm(np.maximum(points - (half - corner), 0), axis=-1) <= corner
    (x, y) = (points[inside] ** 2).mean(0)
    z = 120**2 / 12
    body = scoring_model(with_shape(factory, name)).body("bottle")
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, body.iquat)
    tensor = axes.reshape(3, 3) * body.inertia @ axes.reshape(3, 3).T
    np.testing.assert_allclose(tensor / 0.1e-6, np.diag([y + z, x + z, x + y]), atol=0.05)


@pytest.mark.parametrize("name", SHAPES)
def test_the_bore_leaves_the_clearance_all_round_at_any_turn(factory, name):
    workcell = with_shape(factory, name)
    model = scene_spec(workcell).compile()
    episodes = sample_episodes(workcell, 2, 0)
    data = mujoco.MjData(model)
    poses = seated_poses(workcell, episodes, 0.0)

    def touches(pose, seat, yaw):
        data.qpos = scene_qpos(pose, seat, yaw)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return data.ncon > 0

    square = name == "square"
    for pose, seat, yaw in zip(poses, episodes.target_pos, episodes.target_yaw, strict=True):
        for angle in np.linspace(0, 2 * np.pi, 37):
            push = 0.0015 * np.array([np.cos(angle), np.sin(angle), 0])
            assert not touches(pose, seat + 0.97 * push, yaw)
            assert touches(pose, seat + 1.07 * push, yaw)  # flat staves may add 5%
        assert not touches(pose, seat, yaw + np.pi)
        assert touches(pose, seat, yaw + np.pi / 2) != square
        assert touches(pose, seat, yaw + np.pi / 4)


@pytest.mark.parametrize(
    ("name", "turn", "error"),
    [("oval", 3, 3), ("oval", -178, 2), ("oval", 93, 87), ("square", 93, 3), ("square", -50, 40)],
)
def test_yaw_is_scored_against_the_nearest_equal_pose(factory, name, turn, error):
    workcell = with_shape(factory, name, cycle=None, motion={"steps": 2}, imperfections=None)
    episode, disturbances = draw(workcell)
    # At home, the flange's x axis is 55 degrees from the base's.
    episode = episode._replace(qpos=workcell.home, target_yaw=np.radians(55 + turn))
    still = Scripted(lambda step: workcell.home)
    rollout = simulate(workcell, scoring_model(workcell), still, episode, disturbances)
    assert episode_metrics(workcell, rollout).yaw_deg == pytest.approx(error, abs=1e-4)


@pytest.fixture(scope="module")
def recorded(factory):
    """Return the shipped controller's inputs and commands over one cycle."""
    controller = load_controller("factory")
    commands = []

    def command(step):
        commands.append(controller(*spy.told[step]))
        return commands[-1]

    spy = Scripted(command)
    rollout_of(variant(factory), spy)
    return spy.told, commands


@pytest.mark.slow
def test_any_equal_yaw_gives_the_same_commands_even_if_it_changes_from_call_to_call(recorded):
    controller = load_controller("factory")
    random = np.random.default_rng(0)
    for (*state, yaw), expected in zip(*recorded, strict=True):
        command = controller(*state, target_yaw=yaw + np.pi * random.integers(-10, 11))
        np.testing.assert_allclose(command, expected, atol=1e-8)
        assert controller.status is Status.OK


@pytest.mark.slow
def test_a_yaw_of_too_many_turns_to_reduce_is_flagged(recorded):
    controller = load_controller("factory")
    (*state, yaw) = recorded[0][0]
    controller(*state, target_yaw=yaw + 20 * np.pi)
    assert controller.status is Status.TARGET_OUTSIDE


def test_a_square_bottle_is_taken_to_the_equal_pose_that_is_nearest_to_the_wrist(factory):
    def turns(name, low):
        workcell = with_shape(factory, name, socket={"yaw_deg": [low, low + 20]})
        return seated_poses(workcell, sample_episodes(workcell, 20, 0), workcell.duration)[:, -1]

    square = turns("square", 60)
    oval = turns("oval", 60)
    np.testing.assert_allclose(square, oval, atol=1e-6)
    for low in (-300, -120, 150, 330):
        np.testing.assert_allclose(turns("square", low), square, atol=1e-6)
    np.testing.assert_allclose(turns("oval", -120), oval, atol=1e-6)
    np.testing.assert_allclose(abs(turns("oval", 150) - oval), np.pi / 2, atol=1e-6)
