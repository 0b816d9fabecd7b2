"""The arm through MJX: the guards that need its full physics."""

from unittest.mock import Mock

import jax
import jax.extend
import jax.numpy as jnp
import mujoco
import numpy as np
import optax
import pytest
from conftest import changed
from flax import nnx

from mjx_insert import load_cell, load_flax_controller, rollout
from mjx_insert.cell.scene import arm_spec
from mjx_insert.physics._mjx import mjx
from mjx_insert.task.attempt import make_task, run_attempt
from mjx_insert.task.controller import FlaxController, make_wiring
from mjx_insert.task.losses import loss_terms
from mjx_insert.task.objective import make_objective

pytestmark = pytest.mark.usefixtures("quick_compiles")


def matrix_products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from matrix_products(inner)


def test_the_training_model_is_the_compensated_arm_even_when_saturated(cell):
    spec = arm_spec(cell)
    spec.option.timestep = cell.control_step
    model = spec.compile()
    ctrl = np.random.default_rng(0).uniform(-300, 300, (6, 6))
    data = mujoco.MjData(model)
    data.qpos = cell.home
    for data.ctrl in ctrl:
        mujoco.mj_step(model, data)
    policy = lambda qpos, qvel, index: jnp.array(ctrl)[index]  # noqa: E731
    result = rollout(make_task(cell).model, policy, cell.home, np.zeros(6), len(ctrl))
    np.testing.assert_allclose(
        [result.qpos[-1], result.qvel[-1]], [data.qpos, data.qvel], atol=1e-4
    )


@pytest.mark.parametrize("name", [pytest.param("conveyor", marks=pytest.mark.slow), "tight"])
def test_each_preset_has_a_gradient_at_full_matrix_precision(name):

    task, network = make_task(load_cell(name)), load_flax_controller(name)
    objective = make_objective(task, network, loss_terms(task.cell, {}))
    gradient = jax.make_jaxpr(jax.grad(objective, has_aux=True))
    products = list(
        matrix_products(gradient(nnx.state(network, nnx.Param), jax.random.key(0)).jaxpr)
    )
    assert len(products) > 50
    assert {each.params["precision"] for each in products} == {(jax.lax.Precision.HIGHEST,) * 2}


def test_mjx_is_never_left_to_choose_warp(cell, monkeypatch):
    put_model, make_data = Mock(wraps=mjx.put_model), Mock(wraps=mjx.make_data)
    monkeypatch.setenv("MJX_GPU_DEFAULT_WARP", "true")
    monkeypatch.setattr(mjx, "put_model", put_model)
    monkeypatch.setattr(mjx, "make_data", make_data)
    model = make_task(cell).model
    jax.eval_shape(lambda: rollout(model, lambda *_: jnp.zeros(6), cell.home, np.zeros(6), 1))
    for spy in (put_model, make_data):
        assert {call.kwargs.get("impl") for call in spy.call_args_list} == {"jax"}


@pytest.mark.slow
def test_the_longest_horizon_has_bounded_gradients_and_memory_from_starts_in_the_wall(cell):
    longest = changed(
        cell,
        motion={"steps": 1000, "step_ms": 1},
        socket={"position_mm": [-492, -133, 270], "spread_mm": [10, 10, 0]},
        training={"batch": 64},
    )
    task = make_task(longest)
    network = FlaxController(make_wiring(longest, task.arm), (64, 64), nnx.Rngs(0))
    objective = make_objective(task, network, loss_terms(longest, {}))
    each = jax.jit(jax.vmap(jax.grad(objective, has_aux=True), (None, 0)))
    arguments = nnx.state(network, nnx.Param), jax.random.split(jax.random.key(0), 64)
    compiled = each.lower(*arguments).compile()
    gradients, extras = compiled(*arguments)
    assert (extras["terms"]["socket"] > 100).sum() > 16
    assert 0 < jax.vmap(optax.tree.norm)(gradients).max() < 1e9
    # Memory is linear in batch and horizon, and 4,096 episodes of 300 steps must fit in 2 GB.
    assert compiled.memory_analysis().temp_size_in_bytes < 2e9 * (64 * 1000) / (4096 * 300)


@pytest.mark.slow
def test_attempts_cover_the_cells_ranges_under_state_noise(cell):
    task = make_task(changed(cell, motion={"steps": 4}))

    untrained = FlaxController(make_wiring(task.cell, task.arm), (4,), nnx.Rngs(0))

    def coast(key):
        attempt = run_attempt(task, untrained, key)
        return attempt.episode, attempt.seat[-1], attempt.trajectory.qvel[-1]

    episodes, seats, speeds = jax.jit(jax.vmap(coast))(jax.random.split(jax.random.key(0), 2000))
    np.testing.assert_allclose(np.degrees(abs(episodes.qpos - cell.home).max(0)), 3.15, atol=0.05)
    np.testing.assert_allclose(np.ptp(episodes.target_pos, axis=0), [0.105, 0.105, 0], atol=1e-3)
    np.testing.assert_allclose(episodes.target_vel.max(0), [0, 0.3075, 0], atol=2e-3)
    np.testing.assert_allclose(seats, episodes.target_pos + 0.04 * episodes.target_vel, atol=1e-6)
    assert np.degrees(speeds.std()) == pytest.approx(2 * 0.05, rel=0.05)
