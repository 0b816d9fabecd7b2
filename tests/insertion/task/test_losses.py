"""The built-in loss terms: their units, their zeros and where they push."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert import Trajectory
from mjx_insert.cell.episodes import Episode, slot_poses
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task import losses
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.objective import loss_terms
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.support import variant

pytestmark = pytest.mark.usefixtures("quick_compiles")
SEAT = np.array([-0.6, -0.133, 0.17])


@pytest.fixture(scope="module")
def seated(cell, arm):
    return solve_upright_ik(arm, cell.home, SEAT[None])[0]


@pytest.fixture(scope="module")
def task(workcell):
    return make_task(workcell)


def holding(task, qpos, seat=SEAT, qvel=(0.0,) * 6, ctrl=(0.0,) * 6):
    """An attempt of one step, which stays in one state."""
    trajectory = Trajectory(jnp.array([qpos] * 2), jnp.array([qvel] * 2), jnp.array([ctrl]))
    return make_attempt(task, Episode(qpos, seat, np.zeros(3)), trajectory)


@pytest.mark.slow
def test_every_term_is_zero_with_a_finite_gradient_at_the_goal(task, seated):
    tip = holding(task, seated).tip.position[-1]  # so the error is exactly zero

    def costs(*state):
        attempt = holding(task, state[0], tip, *state[1:])
        return jnp.array(
            [term.function(attempt) for term in loss_terms(task.workcell, {}).values()]
        )

    state = jnp.array(seated), jnp.zeros(6), jnp.zeros(6)
    np.testing.assert_allclose(costs(*state), 0, atol=1e-5)
    assert np.isfinite(jax.jacrev(costs, (0, 1, 2))(*state)).all()


def test_terms_are_in_their_stated_units(task, arm, seated):
    def cost(term, qpos=seated, **state):
        return term(holding(task, qpos, **state))

    assert cost(losses.goal_position, seat=SEAT + np.r_[0.003, 0.004, 0]) == pytest.approx(
        5, abs=0.03
    )
    assert cost(losses.goal_tilt, seated + np.radians([0, 0, 0, 2, 0, 0])) == pytest.approx(
        2, abs=0.01
    )
    sweep = 1000 * np.hypot(np.hypot(*SEAT[:2]), 0.2)
    assert cost(losses.goal_velocity, qvel=np.eye(6)[0]) == pytest.approx(sweep, abs=1.1)
    assert cost(losses.joint_speed, qvel=np.radians([0, -175.6, 0, 0, 0, 0])) == pytest.approx(
        20, abs=1e-3
    )
    assert cost(losses.joint_range, np.radians([0, 0, 181, 0, 0, 0])) == pytest.approx(6, abs=1e-3)
    assert cost(losses.start_state, ctrl=arm.torque_limit / 2) == pytest.approx(1.5)


@pytest.mark.slow
def test_a_rebound_in_the_ride_costs_more_than_the_same_error_downward(factory):
    workcell = make_workcell(factory)
    task = make_task(workcell)
    rows = workcell.cycle_steps + 1
    qpos = jnp.tile(workcell.home, (rows, 1))
    rest = jnp.zeros((rows, 6))
    episode = Episode(workcell.home, SEAT, np.zeros(3), target_yaw=0.0, speed_profile=None)
    attempt = make_attempt(task, episode, Trajectory(qpos, rest, rest[1:]))

    def rebound(mm):
        up, down = (attempt.tip.position - np.array([0, 0, each / 1000]) for each in (mm, -mm))
        return losses.ride(replace(attempt, seat=up)) - losses.ride(replace(attempt, seat=down))

    np.testing.assert_allclose([rebound(mm) for mm in (0.5, 1.55, 30)], [0, 20, 80], atol=0.02)

    def beside(height):
        return losses.ride(replace(attempt, seat=attempt.tip.position - jnp.r_[0.18, 0, height]))

    # Nothing but the distance holds down a bottle that has yet to climb the socket's side.
    assert jax.grad(beside)(0.002) / 1000 == pytest.approx(2 / 180, rel=0.01)


@pytest.mark.slow
def test_just_above_the_rim_the_socket_pushes_up_and_in_the_bore_it_centres(task, seated):
    def push(*offset_mm):
        def cost(offset):
            return losses.socket(holding(task, seated, SEAT - offset))

        return -jax.grad(cost)(jnp.array(offset_mm) / 1000) / 1000

    np.testing.assert_allclose(push(8.0, 0, 31), [0, 0, 1], atol=1e-3)
    np.testing.assert_allclose(push(0, 0.8, 10), [0, -1, 0], atol=1e-3)
    np.testing.assert_allclose(push(0, 0.2, 10), 0)


def test_the_bottle_cannot_cross_the_rim_between_two_steps(cell, task, arm):
    ends = SEAT + np.array([[0.012, 0, 0.035], [0, 0, 0.02]])
    path = jnp.array(solve_upright_ik(arm, cell.home, ends))
    episode = Episode(path[0], SEAT, np.zeros(3))
    rest = jnp.zeros((2, 6))
    assert all(losses.socket(holding(task, qpos)) == 0 for qpos in path)
    assert losses.socket(make_attempt(task, episode, Trajectory(path, rest, rest[1:]))) > 0.5


@pytest.mark.slow
def test_whatever_touches_in_c_mujoco_is_penalised(task, scene, seated):
    random = np.random.default_rng(0)
    scales = np.repeat([0.003, 0.03, 0.3, 3], 500)[:, None]
    poses = seated + scales * random.uniform(-1, 1, (len(scales), 6))

    def depths(qpos):
        attempt = holding(task, qpos)
        fixtures = losses.socket(attempt) + losses.belt(attempt)
        return fixtures, losses.self_collision(attempt)

    penalised = np.array(jax.jit(jax.vmap(depths))(poses)).T > 0
    data = mujoco.MjData(scene)
    touching = []
    for qpos in poses:
        data.qpos = np.r_[qpos, SEAT]
        mujoco.mj_forward(scene, data)
        socket, belt, itself = (
            data.sensor(f"{n}_contacts").data[0] for n in ("socket", "belt", "self")
        )
        upright = data.site("tip").xmat[8] < -0.8  # or else the bottle does not shield the gripper
        touching.append([upright and socket + belt > 0, itself > 0])
    touching = np.array(touching)
    assert (touching.sum(0) > 50).all()
    assert penalised[touching].all()
    assert (penalised[~touching]).mean() < 0.25


@pytest.fixture(scope="module")
def standing(bottling):
    """An attempt that stands in one slot of a tray throughout."""
    workcell = make_workcell(bottling)
    slot = workcell.tray.slots[5]
    seat = workcell.socket.position
    qpos = jnp.tile(slot_poses(workcell)[5], (workcell.cycle_steps + 1, 1))
    rest = jnp.zeros_like(qpos)
    episode = Episode(qpos[0], seat, np.zeros(3), np.pi / 2, None, slot, slot)
    return make_attempt(make_task(workcell), episode, Trajectory(qpos, rest, rest[1:]))


def cost_at(term, attempt, offset_mm):
    position = attempt.episode.pick_pos + np.array(offset_mm) / 1000
    tip = attempt.tip._replace(position=0 * attempt.tip.position + position)
    return float(term(replace(attempt, tip=tip)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset_mm", "is_clear"),
    [
        ((0.5, 0, 0), True),
        ((0, 0, -0.9), False),  # on the pocket's floor
        ((1.8, 0, 10), False),  # at its wall
        ((18, 0, 30), True),
        ((23, 0, 30), False),  # with a jaw at the next bottle
        ((35, 0, 60), True),
        ((0, 14, 60), False),  # with the bottle at the next one
        ((70, 70, 109), False),
        ((70, 70, 114), True),
        ((-200, 0, 0), True),  # beside the tray
    ],
)
def test_the_held_bottle_is_charged_near_what_it_would_touch(standing, offset_mm, is_clear):
    assert (cost_at(losses.tray, standing, offset_mm) < 1e-3) == is_clear


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset_mm", "is_clear"),
    [
        ((1.5, 0, 10), True),
        ((0, 0, -0.9), False),
        ((0, 3.9, 10), False),
        ((-100, 0, 44), False),
        ((-100, 0, 49), True),
        ((-210, -40, 10), True),  # over the seat
    ],
)
def test_the_empty_tool_may_be_low_only_at_its_stations(standing, offset_mm, is_clear):
    assert (cost_at(losses.retreat, standing, offset_mm) < 1e-3) == is_clear


@pytest.mark.slow
def test_the_grip_costs_its_distance_and_more_when_late(standing):
    costs = [cost_at(losses.grip, standing, (mm, 0, 0)) for mm in (0, 0.32, 1.47)]
    assert costs == pytest.approx([0, 0.3, 1.45 + 20], abs=0.02)


@pytest.mark.slow
def test_power_costs_its_watts_above_nine_tenths_of_urs_limit(standing):
    def cost(torque):
        # Gravity has no torque about the base's axis.
        turning = standing.trajectory._replace(
            qvel=standing.trajectory.qvel.at[:, 0].set(2),
            ctrl=standing.trajectory.ctrl.at[3, 0].set(torque),
        )
        return losses.power(replace(standing, trajectory=turning))

    assert [cost(130), cost(140), cost(-150)] == pytest.approx([0, 10, 30], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rise_mm", [-250, 250])
def test_no_keep_out_reaches_a_station_on_a_lower_level(bottling, rise_mm):
    workcell = variant(bottling, pick={"position_mm": [-430, -210, 140 + rise_mm]})
    slot = workcell.tray.slots[0]
    seat = workcell.socket.position
    lower = min(slot, seat, key=lambda position: position[2])
    (pose,) = solve_upright_ik(workcell.arm, workcell.home, lower[None])
    qpos = jnp.array([pose] * 2)
    episode = Episode(pose, seat, np.zeros(3), np.pi / 2, None, slot, slot)
    attempt = make_attempt(make_task(workcell), episode, Trajectory(qpos, 0 * qpos, 0 * qpos[1:]))
    upright = replace(attempt, yaw_error=jnp.zeros(2), slot_yaw_error=jnp.zeros(2))
    assert [term(upright) for term in (losses.belt, losses.socket, losses.tray)] == [0, 0, 0]
