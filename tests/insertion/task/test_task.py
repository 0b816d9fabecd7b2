"""The arm through MJX: the guards that need its full physics."""

from unittest.mock import Mock

import jax
import jax.extend
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from mjx_insert import load_cell, load_flax_controller, rollout
from mjx_insert.controller.policy import Policy
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.plant.interfaces import arm_interface
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import random_layers, to_params
from mjx_insert.insertion.task.objective import loss_terms, make_objective
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.robot.tool import arm_spec
from tests.support import variant

pytestmark = pytest.mark.usefixtures("quick_compiles")


def matrix_products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from matrix_products(inner)


def test_the_training_model_is_the_compensated_arm_even_when_saturated(workcell):
    spec = arm_spec(workcell.robot, workcell.gripper, workcell.bottle)
    spec.option.timestep = workcell.control_step
    model = spec.compile()
    ctrl = np.random.default_rng(0).uniform(-300, 300, (6, 6))
    data = mujoco.MjData(model)
    data.qpos = workcell.home
    for data.ctrl in ctrl:
        mujoco.mj_step(model, data)
    disturbances = sample_disturbances(workcell, 0, 0)
    interface = arm_interface(workcell)
    rest = interface.initial_state(disturbances, workcell.home)

    def policy(qpos, qvel, index):
        command = jnp.array(ctrl)[index]
        torque, _ = interface.step(disturbances, rest, command, qpos, qvel)
        return torque

    result = rollout(make_task(workcell).model, policy, workcell.home, np.zeros(6), len(ctrl))
    np.testing.assert_allclose(
        [result.qpos[-1], result.qvel[-1]], [data.qpos, data.qvel], atol=1e-4
    )


@pytest.mark.parametrize("name", ["conveyor", "tight"])
def test_each_preset_has_the_gradient_of_its_loss_at_full_matrix_precision(name):
    # In float32, rounding swamps the differences.
    with jax.enable_x64():
        # A touch has the derivative of a softer contact, so this bore is too wide for one.
        wider = {"socket": {"clearance_mm": 4}} if name == "tight" else {}
        task = make_task(variant(load_cell(name), **wider))
        config, layers, _ = load_flax_controller(name).policy
        objective = make_objective(task, config, loss_terms(task.workcell, {}))
        weights, rebuild = ravel_pytree(to_params(layers))
        keys = jax.random.split(jax.random.key(0), 4)
        loss = jax.value_and_grad(lambda x, key: objective(rebuild(x), key)[0])
        traced = jax.jit(loss).trace(weights, keys[0])
        measure = traced.lower().compile()
        # Short steps, so that no kink of the loss lies between their ends.
        steps = 1e-8 * np.random.default_rng(0).normal(size=(3, len(weights)))
        for key in keys:
            changes = [measure(weights + x, key)[0] - measure(weights - x, key)[0] for x in steps]
            expected, gradient = np.array(changes) / 2e-8, measure(weights, key)[1]
            assert abs(expected).max() > 0.1
            np.testing.assert_allclose(steps @ gradient / 1e-8, expected, rtol=1e-3, atol=1e-3)
    products = list(matrix_products(traced.jaxpr.jaxpr))
    assert len(products) > 50
    assert {each.params["precision"] for each in products} == {(jax.lax.Precision.HIGHEST,) * 2}


def test_mjx_is_never_left_to_choose_warp(workcell, monkeypatch):
    put_model, make_data = Mock(wraps=mjx.put_model), Mock(wraps=mjx.make_data)
    monkeypatch.setenv("MJX_GPU_DEFAULT_WARP", "true")
    monkeypatch.setattr(mjx, "put_model", put_model)
    monkeypatch.setattr(mjx, "make_data", make_data)
    model = make_task(workcell).model
    jax.eval_shape(lambda: rollout(model, lambda *_: jnp.zeros(6), workcell.home, np.zeros(6), 1))
    for spy in (put_model, make_data):
        assert {call.kwargs.get("impl") for call in spy.call_args_list} == {"jax"}


def test_the_longest_horizon_has_bounded_gradients_and_memory_from_starts_in_the_wall(cell):
    longest = variant(
        cell,
        motion={"steps": 1000, "step_ms": 1},
        socket={"position_mm": [-492, -133, 270], "spread_mm": [10, 10, 0]},
        training={"batch": 64},
    )
    task, config = make_task(longest), make_config(longest)
    objective = make_objective(task, config, loss_terms(task.workcell, {}))
    each = jax.jit(jax.vmap(jax.grad(objective, has_aux=True), (None, 0)))
    arguments = (
        to_params(random_layers(task.workcell, config)),
        jax.random.split(jax.random.key(0), 64),
    )
    compiled = each.lower(*arguments).compile()
    gradients, extras = compiled(*arguments)
    assert (extras["terms"]["socket"] > 100).sum() > 16
    assert 0 < jax.vmap(optax.tree.norm)(gradients).max() < 1e9
    # Memory is linear in batch and horizon, and 4,096 episodes of 300 steps must fit in 2 GB.
    assert compiled.memory_analysis().temp_size_in_bytes < 2e9 * (64 * 1000) / (4096 * 300)


def test_attempts_cover_the_cells_ranges_under_state_noise(cell, workcell):
    task = make_task(variant(cell, motion={"steps": 4}))

    config = make_config(task.workcell)
    untrained = Policy(config, random_layers(task.workcell, config))

    def coast(key):
        attempt = run_attempt(task, untrained, key)
        return attempt.episode, attempt.seat[-1], attempt.trajectory.qvel[-1]

    episodes, seats, speeds = jax.jit(jax.vmap(coast))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(
        np.degrees(abs(episodes.qpos - workcell.home).max(0)), 3.15, atol=0.05
    )
    np.testing.assert_allclose(np.ptp(episodes.target_pos, axis=0), [0.105, 0.105, 0], atol=1e-3)
    np.testing.assert_allclose(episodes.target_vel.max(0), [0, 0.3075, 0], atol=2e-3)
    np.testing.assert_allclose(seats, episodes.target_pos + 0.04 * episodes.target_vel, atol=1e-6)
    assert np.degrees(speeds.std()) == pytest.approx(2 * 0.05, rel=0.05)
