"""Imperfect arms and cameras, in both simulators, and the memory that copes with them."""

import json

import jax
import mujoco
import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, load_cell, load_controller, load_flax_controller
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.controller.policy import memory_size
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.evaluation.sweeps import keep_sweep, kept_sweeps, measure_sweep
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import changed, cli, variant

pytestmark = pytest.mark.usefixtures("quick_compiles")


class Steady:
    """Holds one torque, and keeps what it is told."""

    def __init__(self, torque):
        self.torque, self.told = np.array(torque, float), []

    def reset(self):
        self.told.clear()

    def __call__(self, *state):
        self.told.append(np.hstack(state))
        return self.torque


@pytest.fixture(scope="module")
def line():
    return load_cell("line")


def run(cell, controller, index=0):
    workcell = variant(cell)
    episode = sample_episodes(workcell, index + 1, 0).pick(index)
    given = episode, sample_disturbances(workcell, 0, index)
    return simulate(workcell, scoring_model(workcell), controller, *given), *given


def test_the_draws_have_the_sizes_that_the_cell_states(line):
    workcell = variant(line, imperfections={"target_offset_mm": 1.0})
    draws = [sample_disturbances(workcell, 3, index) for index in range(2000)]
    drawn = jax.tree.map(lambda *each: np.array(each), *draws)
    gain = drawn.torque_gain
    friction = drawn.joint_friction
    payload = drawn.payload
    qvel = drawn.joint_speed_noise
    seat = drawn.target_offset[:, None] + drawn.target_noise
    belt = drawn.target_speed_noise
    np.testing.assert_allclose([gain.min(), gain.max()], [0.9, 1.1], atol=1e-3)
    np.testing.assert_allclose([friction.min(), friction.max()], [0, 0.02], atol=1e-4)
    np.testing.assert_allclose([payload.min(), payload.max()], [-0.05, 0.05], atol=1e-3)
    spreads = [np.degrees(qvel.std()), 1000 * seat.std(1, ddof=1).mean(), 1000 * belt.std()]
    np.testing.assert_allclose(spreads, [0.3, 0.2, 2], rtol=0.02)
    offsets = 1000 * seat.mean(1)
    assert (np.hypot(*offsets.T[:2]) < 0.5).mean() == pytest.approx(0.25, abs=0.03)
    assert abs(offsets[:, 2]).max() < 0.15


def test_scoring_follows_newton_under_gain_friction_load_and_delay(cell, arm):
    sizes = {"torque_gain": 0.3, "joint_friction": 0.02, "payload_kg": 0.1, "delay_steps": 2}
    cell, torque = changed(cell, imperfections=sizes, motion={"steps": 4}), [30, 30, 30, 9, 9, 9]
    trace, _, disturbances = run(changed(cell, imperfections={"payload_kg": 0}), Steady(torque))
    assert not trace.qvel[:41].any()
    trace, _, disturbances = run(cell, Steady(torque))

    # The true arm has another bottle, and compensates for the weight of the nominal one.
    bottle = {"mass_kg": cell.bottle.mass_kg + float(disturbances.payload)}
    model = variant(cell, bottle=bottle, imperfections={"payload_kg": 0}).arm.model
    data, felt, lift = mujoco.MjData(model), np.zeros(6), np.zeros((3, 6))
    data.qpos, data.qvel = trace.qpos[60], trace.qvel[60]
    mujoco.mj_forward(model, data)
    mujoco.mj_mulM(model, data, felt, (trace.qvel[61] - trace.qvel[60]) / 0.0005)
    mujoco.mj_jacBodyCom(model, data, lift, None, model.body("bottle").id)
    coriolis, weight = data.qfrc_bias - data.qfrc_gravcomp, 9.81 * disturbances.payload * lift[2]
    rubbing = disturbances.joint_friction * arm.torque_limit * np.sign(trace.qvel[60])
    expected = disturbances.torque_gain * torque - rubbing - coriolis - weight
    assert abs(disturbances.payload) > 0.02
    np.testing.assert_allclose(felt, expected, atol=1e-6)


def test_the_controller_is_told_the_noisy_state_and_scored_on_the_true_one(line):
    trace, episode, disturbances = run(line, controller := Steady(np.zeros(6)))
    told, rows = np.array(controller.told), slice(0, -1, 20)
    np.testing.assert_allclose(
        told[:, 6:12] - trace.qvel[rows], disturbances.joint_speed_noise, atol=1e-12
    )
    np.testing.assert_allclose(
        told[:, 12:15] - trace.seat[rows],
        disturbances.target_offset + disturbances.target_noise,
        atol=1e-12,
    )
    np.testing.assert_allclose(
        told[:, 15:18] - episode.target_vel, disturbances.target_speed_noise, atol=1e-9
    )
    np.testing.assert_allclose(trace.seat[-1], episode.target_at(line.duration), atol=1e-9)


@pytest.mark.parametrize("engine", ["fused", "mjx"])
def test_training_and_scoring_move_the_same_flawed_arm_alike(line, engine):
    cell = changed(line, training={"state_noise_deg_s": 0, "command_noise": 0})
    trace, episode, disturbances = run(cell, load_controller("line"), index=1)
    task, controller = make_task(workcell := variant(cell), engine), load_controller("line")
    given, model = (episode, disturbances), scoring_model(workcell)
    qpos = jax.jit(
        lambda key: run_attempt(task, controller.policy, key, given=given).trajectory.qpos
    )
    ideal = simulate(workcell, model, controller, episode, _none(disturbances))
    miss = np.linalg.norm(qpos(jax.random.key(0)) - trace.qpos[::20])
    assert miss < np.linalg.norm((ideal.qpos - trace.qpos)[::20]) / 4


def _none(disturbances):
    factors = dict.fromkeys(("torque_gain", "armature", "stiffness"), np.ones(6))
    return jax.tree.map(lambda each: 0 * each, disturbances)._replace(**factors)


def test_idle_steps_give_the_shorter_episode(line):
    quiet = dict.fromkeys(["joint_speed_noise_deg_s", "target_noise_mm"], 0)
    quiet |= {"target_speed_noise_mm_s": 0}
    short = changed(
        line, imperfections=quiet, training={"state_noise_deg_s": 0, "command_noise": 0}
    )
    policy = load_controller("line").policy

    def last_rows(cell, idle):
        task = make_task(variant(cell), "fused")
        result = jax.jit(
            lambda key: run_attempt(task, policy, key, jax.numpy.array(idle)).tip.position
        )(jax.random.key(1))
        return result[-51:]

    longer = changed(short, motion={"steps": 57})
    np.testing.assert_allclose(last_rows(longer, 7), last_rows(short, 0), atol=1e-4)


def test_numpy_and_flax_remember_alike(line):
    controller, network = load_controller("line"), load_flax_controller("line")
    step, memory, differences = jax.jit(lambda *a: network.step(*a)), [None], []

    class Both:
        def reset(self):
            controller.reset()
            memory[0] = network.initial_memory()

        def __call__(self, *state):
            torque, memory[0] = step(memory[0], *state)
            differences.append(abs(torque - controller(*state)).max())
            return np.asarray(torque)

    assert mjx_insert.score_controller(line, Both(), episodes=3).passed
    assert max(differences) < 0.1
    with pytest.raises(InputError, match=r"has a memory.*network\.step"):
        network(*np.zeros((2, 6)), *np.zeros((2, 3)), 0.0)


def test_an_episode_leaves_nothing_behind_even_without_a_reset(line):
    controller = load_controller("line")
    first = run(line, controller)[0].torque
    np.testing.assert_array_equal(run(line, controller)[0].torque, first)
    controller.reset = lambda: None
    np.testing.assert_array_equal(run(line, controller)[0].torque, first)


def test_only_cells_that_need_a_memory_get_one(cell, line):
    def size(each):
        return memory_size(make_config(variant(each)))

    assert size(cell) == 0
    assert size(changed(line, imperfections={"delay_steps": 3})) == size(line) + 12


def test_a_sweep_finds_where_the_controller_stops_working_and_the_report_keeps_it(run_copy):
    result = cli(
        "evaluate",
        run_copy,
        "--sweep",
        "speed_mm_s",
        "--episodes",
        4,
        "--json",
        "--values",
        0,
        150,
        300,
        3000,
    )
    document = json.loads(result.stdout)
    assert (result.returncode, document["trained"]) == (0, [0, 300])
    assert [point["passed"] for point in document["points"] if point["trained"]] == [True] * 3
    assert document["fails_from"] == 3000
    assert json.loads((run_copy / "sweeps" / "speed_mm_s.json").read_text()) == document
    keep_sweep(run_copy, measure_sweep(run_copy, "speed_mm_s", [300], episodes=1))
    assert [each.model_dump() for each in kept_sweeps(run_copy).values()] == [document]
    (run_copy / "sweeps" / "speed_mm_s.json").write_text(json.dumps(document | {"points": []}))
    with pytest.raises(InputError, match="Delete it, and sweep again"):
        mjx_insert.write_report(run_copy)


def test_a_camera_that_is_off_costs_its_offset():
    (point,) = mjx_insert.sweep("static", "target_offset_mm", [0.3], episodes=60)["points"]
    assert point["error_mm"]["mean"] == pytest.approx(0.3 * 2 / 3, rel=0.15)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("friction", None, "Choose one of: torque_gain, joint_friction"),
        ("delay_steps", [1.5], "whole numbers"),
        ("torque_gain", [10], "from 0 to 0.9"),
        ("payload_kg", [np.nan], "cannot be nan"),
        ("payload_kg", [], "from 1 to 50 values"),
    ],
)
def test_a_bad_sweep_is_refused(name, values, message):
    with pytest.raises(InputError, match=message):
        mjx_insert.sweep("conveyor", name, values)
