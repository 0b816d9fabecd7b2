"""The recipe "published": its defaults, its squared terms and its raw inputs."""

import tomllib

import jax
import numpy as np
import pytest

import mjx_insert
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import cell_to_toml, parse_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.policy import Policy
from mjx_insert.geometry.kinematics import forward_kinematics, tip_state
from mjx_insert.insertion.flax_controller import FlaxController
from mjx_insert.insertion.task.attempt import make_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import random_layers
from mjx_insert.insertion.task.objective import loss_terms
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import changed, variant


def test_the_published_recipe_fills_only_what_a_cell_leaves_out(cell):
    cell = changed(cell, training={"recipe": "published", "updates": 7}, loss={"goal_tilt": 2})
    assert (cell.training.hidden_units, cell.training.inputs) == ((256,), "raw")
    assert (cell.training.updates, cell.loss.goal_tilt, cell.loss.goal_velocity) == (7, 2, 0)
    assert parse_cell(tomllib.loads(cell_to_toml(cell))).model_dump() == cell.model_dump()


def test_an_unknown_recipe_is_named_with_the_known_ones(cell):
    with pytest.raises(mjx_insert.CellError, match=r"training.recipe.*'default' or 'published'"):
        changed(cell, training={"recipe": "paper"})


def test_the_published_loss_is_made_of_squares(cell, arm):
    cell = changed(cell, training={"recipe": "published"})
    task = make_task(variant(cell))
    episode = sample_episodes(task.workcell, 1, 0).pick(0)
    qvel = np.full((31, 6), 0.5)
    qpos = np.tile(episode.qpos, (31, 1))

    def terms(trajectory):
        attempt = make_attempt(task, episode, trajectory)
        chosen = loss_terms(make_workcell(cell), {})
        names = "goal_position", "goal_tilt", "smoothness"
        return {name: chosen[name].function(attempt) for name in names}

    costs = jax.jit(terms)(mjx_insert.Trajectory(qpos, qvel, qvel[1:]))
    tip = tip_state(arm.chain, forward_kinematics(arm.chain, episode.qpos), qvel[0])
    distance = np.linalg.norm(tip.position - episode.target_at(0.3))
    assert costs["goal_position"] == pytest.approx((1000 * distance) ** 2, rel=1e-4)
    assert costs["goal_tilt"] == pytest.approx(2 * (1 + tip.axis[2]) * 57.2958**2, rel=1e-3)
    assert costs["smoothness"] == pytest.approx(31 * 6 / 4)


@pytest.mark.slow
def test_a_raw_network_has_no_errors_and_no_memory_and_deploys_as_it_trained():
    cell = changed(mjx_insert.load_cell("line"), training={"inputs": "raw"})
    shipped = mjx_insert.load_controller("line")
    config = make_config(variant(cell))
    ((kernel, bias), *rest) = shipped.layers
    assert len(random_layers(make_workcell(cell), config)[0][0]) == 6 + 6 + 3 + 3 + 1

    network = FlaxController(Policy(config, [(kernel[:19], bias), *rest]))
    runtime = mjx_insert.Controller(config, network.layers, 0.01, shipped.envelope)
    state = cell.home, np.zeros(6), np.array([-0.6, -0.2, 0.14]), np.zeros(3), 0.1
    runtime(cell.home + 0.1, np.ones(6), state[2] + 0.05, np.ones(3), 0.09)
    expected = jax.jit(lambda *now: network.step(network.initial_memory(), *now)[0])(*state)
    np.testing.assert_allclose(runtime(*state), expected, atol=1e-3)
    assert runtime.delay_steps == 1


@pytest.mark.parametrize(
    ("training", "message"),
    [({"recipe": "published"}, "Remove training.recipe"), ({"inputs": "raw"}, "reads the errors")],
)
def test_a_start_that_does_not_fit_the_recipe_is_refused(cell, tmp_path, training, message):
    with pytest.raises(mjx_insert.InputError, match=message):
        mjx_insert.train(changed(cell, training=training), tmp_path / "run", start_from="conveyor")
