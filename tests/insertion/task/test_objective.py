"""The weighted sum of the loss terms, and its gradient through the physics."""

import jax
import jax.extend
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from mjx_insert import InputError, LossTerm, Trajectory, load_cell, load_flax_controller
from mjx_insert.cell.episodes import zone_extremes
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import random_layers, to_params
from mjx_insert.insertion.task.objective import (
    check_terms,
    loss_terms,
    make_objective,
    weighted_costs,
)
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.robot.inverse_kinematics import solve_upright_ik
from tests.support import variant

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture(scope="module")
def task(workcell):
    return make_task(workcell)


def matrix_products(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            yield equation
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from matrix_products(inner)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conveyor", "tight"])
def test_each_preset_has_the_gradient_of_its_loss_at_full_matrix_precision(name):
    # In float32, rounding swamps the differences.
    with jax.enable_x64():
        # Contact has a surrogate derivative, so this bore is made too wide for any contact.
        wider = {"socket": {"clearance_mm": 4}} if name == "tight" else {}
        task = make_task(variant(load_cell(name), **wider))
        config, layers, _ = load_flax_controller(name).policy
        objective = make_objective(task, config, loss_terms(task.workcell, {}))
        weights, rebuild = ravel_pytree(to_params(layers))
        keys = jax.random.split(jax.random.key(0), 4)
        loss = jax.value_and_grad(lambda x, key: objective(rebuild(x), key)[0])
        traced = jax.jit(loss).trace(weights, keys[0])
        measure = traced.lower().compile()
        # Small finite-difference steps, so that none spans a kink of the loss.
        steps = 1e-8 * np.random.default_rng(0).normal(size=(3, len(weights)))
        for key in keys:
            changes = [measure(weights + x, key)[0] - measure(weights - x, key)[0] for x in steps]
            expected = np.array(changes) / 2e-8
            gradient = measure(weights, key)[1]
            assert abs(expected).max() > 0.1
            np.testing.assert_allclose(steps @ gradient / 1e-8, expected, rtol=1e-3, atol=1e-3)
    products = list(matrix_products(traced.jaxpr.jaxpr))
    assert len(products) > 50
    assert {each.params["precision"] for each in products} == {(jax.lax.Precision.HIGHEST,) * 2}


@pytest.mark.slow
def test_the_longest_horizon_has_bounded_gradients_and_memory_from_starts_in_the_wall(cell):
    longest = variant(
        cell,
        motion={"steps": 1000, "step_ms": 1},
        socket={"position_mm": [-492, -133, 270], "spread_mm": [10, 10, 0]},
        training={"batch": 64},
    )
    task = make_task(longest)
    config = make_config(longest)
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


def test_every_weight_in_a_cell_file_has_its_term(cell, factory, bottling):
    def weights(each):
        return {name: term.weight for name, term in loss_terms(make_workcell(each), {}).items()}

    unused = {"goal_yaw", "ride", "retreat", "home", "tool_speed", "torque", "neighbour"}
    assert weights(cell) == cell.loss.model_dump(exclude=unused | {"tray", "grip", "power"})
    assert weights(factory) == factory.loss.model_dump(exclude={"tray", "grip", "power"})
    assert weights(bottling) == bottling.loss.model_dump(exclude={"home"})


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"socket": LossTerm(1, lambda attempt: 0.0)}, "Choose a new name"),
        ({"mine": lambda attempt: 0.0}, r"LossTerm\(weight, function\)"),
        ({"mine": LossTerm(np.nan, lambda attempt: 0.0)}, "finite weight"),
        ({"mine": LossTerm(1, lambda attempt: attempt.trajectory.ctrl)}, r"shape \(30, 6\)"),
    ],
)
def test_a_bad_term_is_named(task, terms, message):
    with pytest.raises(InputError, match=message):
        check_terms(task, terms)


@pytest.mark.slow
def test_observations_and_geometry_fuse_with_their_gradients(cell, workcell, arm):
    network = load_flax_controller("conveyor")
    terms = loss_terms(workcell, {})
    episode = zone_extremes(workcell).pick(0)
    [seated] = solve_upright_ik(arm, cell.home, episode.target_pos[None])
    random = np.random.default_rng(0)
    # From just off the seat to anywhere, so that every kind of collision contributes.
    qpos = seated + np.geomspace(0.003, 3, 256)[:, None, None] * random.uniform(-1, 1, (256, 2, 6))
    qvel = random.normal(0, 0.1, qpos.shape)

    def result(fused):
        task = make_task(workcell, "fused" if fused else "mjx")

        def loss(qpos, qvel):
            state = qpos[0], qvel[0], episode.target_pos, episode.target_vel, 0.1
            ctrl, _ = network.step(network.initial_memory(), *state, fused=fused)
            attempt = make_attempt(task, episode, Trajectory(qpos, qvel, ctrl[None]))
            costs = weighted_costs(terms, attempt)
            return sum(costs.values()) + ctrl.sum(), costs

        return jax.jit(jax.vmap(jax.grad(loss, (0, 1), has_aux=True)))(qpos, qvel)

    ours = result(True)
    theirs = result(False)
    assert all(theirs[1][name].max() > 1 for name in ("socket", "belt", "self_collision"))
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4 * abs(b).max())
