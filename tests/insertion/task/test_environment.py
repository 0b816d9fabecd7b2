"""The environment steps through training's own episodes, and its costs add up to the loss."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.interfaces import to_torque
from mjx_insert.controller.mlp import forward
from mjx_insert.controller.policy import Policy, outputs_at
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import random_layers
from mjx_insert.insertion.task.objective import loss_terms, weighted_costs
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.insertion.training.envelope import unmeasured_controller
from tests.support import ROOT, changed, variant

STILL = {"state_noise_deg_s": 0, "command_noise": 0}
BALL = {"shape": "sphere", "position_mm": (-540, -133, 300), "diameter_mm": 40}


def play(environment, policy, key):
    def advance(state, _):
        outputs = forward(policy.layers, state.observation)
        after = environment.step(state, to_torque(policy.config, outputs))
        return after, after

    start = environment.reset(key)
    return start, jax.lax.scan(advance, start, length=environment.steps)[1]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("name", ["line", "tight"])
def test_an_episode_is_trainings_own_and_its_costs_add_up_to_the_loss(name):
    # A lower speed share and a ball in the way make those terms count too.
    cell = changed(mjx_insert.load_cell(name), training=STILL | {"speed_share": 0.3})
    cell = changed(cell, obstacles=[BALL])
    task = make_task(make_workcell(cell), "fused")
    key = jax.random.key(3)
    environment = mjx_insert.Environment(task, make_config(task.workcell))
    policy = mjx_insert.load_flax_controller(name).policy

    def whole(key):
        attempt = run_attempt(environment.task, policy, key)
        costs = weighted_costs(loss_terms(environment.task.workcell, {}), attempt)
        return attempt.trajectory.qpos, costs, attempt.contact_force.any(-1)

    qpos, costs, touching = jax.device_get(jax.jit(whole)(key))
    start, states = jax.device_get(jax.jit(lambda key: play(environment, policy, key))(key))
    # Impacts amplify rounding errors, so the paths are compared until 50 ms after the first.
    rows = touching.argmax() // task.substeps + 5 if name == "tight" else None
    assert touching.any() == (name == "tight")
    np.testing.assert_allclose(states.qpos[:rows], qpos[1:][:rows], atol=1e-4)
    assert costs["joint_speed"] > 1
    assert start.cost + states.cost.sum() == pytest.approx(sum(costs.values()), rel=1e-3)
    goals = sum(cost for term, cost in costs.items() if term.startswith("goal"))
    assert states.goal_cost[-1] == pytest.approx(goals, abs=0.02)
    assert states.done.tolist() == [False] * (cell.motion.steps - 1) + [True]
    assert states.error_mm[-1] < 1 < start.error_mm


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
def test_a_fitted_actuator_moves_the_environment_as_it_moves_training(cell):
    robot = {"actuator": str(ROOT / "tests" / "fixtures" / "actuator_format_1" / "ur5e.npz")}
    environment = mjx_insert.make_environment(changed(cell, robot=robot, training=STILL), "fused")
    policy = mjx_insert.load_flax_controller("conveyor").policy
    ideal = make_task(make_workcell(changed(cell, training=STILL)), "fused")

    def paths(key):
        trained = (run_attempt(x, policy, key).trajectory.qpos for x in (environment.task, ideal))
        return play(environment, policy, key)[1].qpos[:10], *(qpos[1:11] for qpos in trained)

    stepped, fitted, unfitted = jax.jit(paths)(jax.random.key(0))
    np.testing.assert_allclose(stepped, fitted, atol=1e-4)
    assert abs(fitted - unfitted).max() > 0.01


def test_a_batch_of_torques_is_refused(cell):
    environment = mjx_insert.make_environment(cell)
    with pytest.raises(mjx_insert.InputError, match="vmap"):
        jax.eval_shape(
            lambda key: environment.step(environment.reset(key), jnp.zeros((2, 6))),
            jax.random.key(0),
        )


def test_a_wrapped_policy_scores_as_the_controller_that_it_came_from():
    environment = mjx_insert.make_environment("line")
    shipped = mjx_insert.load_controller("line")

    def policy(values):
        for kernel, bias in shipped.layers[:-1]:
            values = values @ kernel + bias
            values = values / (1 + np.exp(-values))
        return to_torque(shipped.config, values @ shipped.layers[-1][0] + shipped.layers[-1][1])

    ours, wrapped = (
        mjx_insert.score_controller(
            environment.task.workcell.cell, each, episodes=2
        ).figures.error_mm
        for each in (shipped, environment.controller(policy))
    )
    np.testing.assert_allclose(wrapped, ours, rtol=1e-4)


@pytest.mark.slow
def test_the_gradient_of_a_step_through_mjx_matches_differences(cell):
    environment = mjx_insert.make_environment(cell)
    start = jax.jit(environment.reset)(jax.random.key(0))
    both = jax.jit(jax.value_and_grad(lambda torque: environment.step(start, torque).error_mm))
    differences = [(both(5 * unit)[0] - both(-5 * unit)[0]) / 10 for unit in jnp.eye(6)]
    np.testing.assert_allclose(both(jnp.zeros(6))[1], differences, rtol=0.02, atol=2e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
def test_the_costs_of_a_whole_cycle_add_up_to_the_loss(factory):
    # Tighter limits than the controller was trained for make every term of a cycle count.
    robot = {"tool_speed_limit_mm_s": 700, "torque_limit_nm": [150, 75, 150, 28, 28, 28]}
    cell = changed(
        factory,
        training=STILL,
        robot=robot,
        cycle={"retreat_mm": 120},
        loss={"home": 30, "goal_yaw": 10},
    )
    policy = mjx_insert.load_flax_controller("factory").policy
    key = jax.random.key(3)
    environment = mjx_insert.Environment(make_task(make_workcell(cell), "fused"), policy.config)

    def advance(state, _):
        outputs = outputs_at(policy, state.observation, 0.01 * state.step)
        after = environment.step(state, environment.command(state, outputs))
        return after, after._replace(hidden=None)

    def both(key):
        attempt = run_attempt(environment.task, policy, key)
        start = environment.reset(key)
        whole = (
            attempt.trajectory.qpos,
            weighted_costs(loss_terms(environment.task.workcell, {}), attempt),
        )
        miss = (attempt.tip.position - attempt.seat)[70]
        return *whole, miss, start.cost, jax.lax.scan(advance, start, length=environment.steps)[1]

    qpos, costs, miss, first_cost, states = jax.device_get(jax.jit(both)(key))
    np.testing.assert_allclose(states.qpos, qpos[1:], atol=1e-4)
    total = sum(costs.values())
    terms = ("goal_yaw", "ride", "retreat", "home", "tool_speed", "torque")
    assert not {name: costs[name] for name in terms if costs[name] <= 0.02}
    assert first_cost + states.cost.sum() == pytest.approx(total, abs=0.01)
    assert states.done.tolist() == [False] * 139 + [True]
    np.testing.assert_allclose(states.error_mm[69:], 1000 * np.linalg.norm(miss), atol=0.01)
    assert states.goal_cost[-1] == pytest.approx(costs["home"], abs=0.01)


@pytest.mark.slow
def test_a_wrapped_policy_of_outputs_gives_the_joint_targets_of_its_controller(factory):
    shipped = mjx_insert.load_controller("factory")
    environment = mjx_insert.Environment(make_task(make_workcell(factory)), shipped.config)
    wrapped = environment.controller(lambda inputs: forward(shipped.layers, inputs), outputs=True)
    assert (environment.interface, environment.steps) == ("position", 140)
    for step in range(5):
        state = factory.home, np.zeros(6), [-0.59, -0.18, 0.14], [0, 0.2, 0], 0.01 * step
        np.testing.assert_allclose(wrapped(*state, target_yaw=1.3), shipped(*state, 1.3))


def planned_path(workcell, config, outputs=0.0):
    """A policy that adds constant outputs to the planned path of each transfer."""
    networks = [random_layers(workcell, config, index) for index in range(2)]
    return Policy(
        config, *([*hidden, (last, bias + outputs)] for *hidden, (last, bias) in networks)
    )


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
def test_the_costs_of_a_cycle_from_a_tray_add_up_to_the_loss_while_the_belt_stops(bottling):
    workcell = variant(bottling, training=STILL, conveyor={"stop_chance": 1})
    environment = mjx_insert.Environment(make_task(workcell, "fused"), make_config(workcell))
    # The tool is pushed aside and turned, so that it scrapes its pocket and misses its slot.
    policy = planned_path(workcell, environment.config, np.array([0.2, 0, 0, 0, 0, 1]))
    terms = loss_terms(workcell, {})

    def advance(state, _):
        outputs = outputs_at(policy, state.observation, 0.01 * state.step)
        after = environment.step(state, environment.command(state, outputs))
        return after, after._replace(hidden=None)

    def both(key):
        attempt = run_attempt(environment.task, policy, key)
        costs = weighted_costs(terms, attempt)
        tip, slot_yaw_error = jax.tree.map(
            lambda rows: jnp.broadcast_to(rows[-1], rows.shape),
            (attempt.tip, attempt.slot_yaw_error),
        )
        frozen = dataclasses.replace(attempt, tip=tip, slot_yaw_error=slot_yaw_error)
        last_grip = weighted_costs({"grip": terms["grip"]}, frozen)["grip"]
        start = environment.reset(key)
        _, states = jax.lax.scan(advance, start, length=environment.steps)
        return attempt.episode, attempt.trajectory.qpos, costs, last_grip, start.cost, states

    results = jax.device_get(jax.jit(both)(jax.random.key(3)))
    episode, qpos, costs, last_grip, first_cost, states = results
    assert np.ptp(episode.velocity_at(np.array([[0], [1.7]]))[:, 1]) > 0.05
    np.testing.assert_allclose(states.qpos, qpos[1:], atol=1e-4)
    total = sum(costs.values())
    assert min(costs["tray"], costs["grip"], costs["retreat"]) > 0.005 * total
    assert first_cost + states.cost.sum() == pytest.approx(total, rel=5e-4)
    assert states.done.tolist() == [False] * 169 + [True]
    assert states.goal_cost[-1] == pytest.approx(last_grip, rel=0.01)
    assert states.goal_cost[100] > 20 * states.goal_cost[-1]


@pytest.mark.slow
def test_a_wrapped_policy_for_a_tray_scores_as_the_controller_that_it_came_from():
    environment = mjx_insert.make_environment("bottling")
    workcell = environment.task.workcell
    wrapped = environment.controller(lambda _: np.full(6, 0.01), outputs=True)
    original = unmeasured_controller(workcell, planned_path(workcell, environment.config, 0.01))
    ours = mjx_insert.score_controller(workcell.cell, original, episodes=1).figures
    theirs = mjx_insert.score_controller(workcell.cell, wrapped, episodes=1).figures
    np.testing.assert_allclose(np.array(theirs, float), np.array(ours, float), rtol=1e-4, atol=1e-6)
    with pytest.raises(mjx_insert.InputError, match="pick_pos"):
        wrapped(workcell.home, np.zeros(6), [-0.59, -0.18, 0.14], [0, 0.2, 0], 0.0)
