"""Cells whose `robot.actuator` names a fitted model."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from actuators import hidden

import mjx_insert
from mjx_insert import Cell, CellError, InputError
from mjx_insert.cell.episodes import Episode, sample_episodes
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.guard import Envelope
from mjx_insert.insertion.evaluation import sweeps
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import deployed_layers, random_layers
from mjx_insert.insertion.task.policy_config import make_config
from mjx_insert.storage import runs
from tests.actuator.support import FORMAT_1, FORMAT_2
from tests.support import changed, store_cell, variant

TORQUE_MODEL = {"actuator": str(FORMAT_2 / "ur5e_torque.npz")}
POSITION_MODEL = {"actuator": str(FORMAT_2 / "ur5e_position.npz")}


class PositionCells(NamedTuple):
    hidden: Cell
    """The arm whose logs `POSITION_MODEL` was fitted on."""
    default: Cell
    fitted: Cell


@pytest.fixture(scope="module")
def position(cell):
    true = hidden.position_cell(cell)
    default = changed(hidden.without_hidden_servo(true), training={"state_noise_deg_s": 0})
    return PositionCells(true, default, changed(default, robot=POSITION_MODEL))


def training_trajectory(workcell, controller, episode, disturbances):
    """Return an episode as the differentiable simulation of training runs it."""
    task = make_task(workcell, "auto")
    given = episode, disturbances
    run = jax.jit(lambda key: run_attempt(task, controller.policy, key, given=given).trajectory)
    return run(jax.random.key(0))


@pytest.mark.slow
def test_a_cell_trains_and_scores_through_a_model_that_moves_as_the_hidden_arm_does(
    tmp_path, cell, workcell
):
    robot = {"actuator": str(FORMAT_1 / "ur5e.npz")}
    store_cell(changed(cell, robot=robot, training={"state_noise_deg_s": 0}), tmp_path)
    fitted = make_workcell(read_cell(tmp_path / runs.CELL))
    # The ratio of the errors varies from 2 to 8 between episodes, so the episode is a fixed one.
    episode = Episode(
        qpos=np.array([0.014343, -1.594904, 1.522727, -1.621425, -1.537991, 0.043224]),
        target_pos=np.array([-0.589336, -0.11005, 0.17]),
        target_vel=np.array([0.0, 0.280522, 0.0]),
    )
    disturbances = sample_disturbances(workcell, 0, 0)
    controller = mjx_insert.load_controller("conveyor")
    ideal = simulate(workcell, scoring_model(workcell), controller, episode, disturbances)
    scored = simulate(fitted, scoring_model(fitted), controller, episode, disturbances)
    trained = training_trajectory(fitted, controller, episode, disturbances)

    # These are the first 100 ms, before anything can touch.
    true = hidden.run_episode(cell, controller, episode).qpos[:201:20]
    np.testing.assert_allclose(trained.qpos[:11], scored.qpos[:201:20], atol=1e-3)
    np.testing.assert_allclose(trained.ctrl[:10], scored.torque[:10], atol=2)
    assert abs(scored.qpos[:201:20] - true).mean() < abs(ideal.qpos[:201:20] - true).mean() / 4


@pytest.mark.parametrize(
    ("name", "motion", "message"),
    [
        ("five.npz", {}, "actuator fit --commands"),
        ("ur5e.npz", {"step_ms": 8}, "frames are 10 ms apart"),
        ("absent", {}, "there is no fitted model"),
        ("../lead_in_format_1/lead_in.toml", {}, "damaged"),
    ],
)
def test_a_cell_refuses_a_model_that_it_cannot_train_through(cell, name, motion, message):
    with pytest.raises(CellError, match=message):
        changed(cell, robot={"actuator": str(FORMAT_1 / name)}, motion=motion)


@pytest.mark.slow
def test_episodes_differ_from_a_fitted_model_within_its_uncertainty(cell):
    fitted = make_workcell(changed(cell, robot=TORQUE_MODEL))
    drawn = [sample_disturbances(fitted, 0, index) for index in range(200)]
    largest = np.abs([disturbances.misfit for disturbances in drawn]).max(0)
    np.testing.assert_allclose(largest, fitted.actuator.uncertainty, rtol=0.05)

    controller = mjx_insert.load_controller("conveyor")
    episode = sample_episodes(fitted, 1, 0).pick(0)
    first, second = (
        simulate(fitted, scoring_model(fitted), controller, episode, disturbances).qpos[200]
        for disturbances in drawn[:2]
    )
    assert abs(first - second).max() > 1e-4


@pytest.mark.slow
def test_a_position_cell_moves_through_its_fitted_servo_as_the_logged_arm_does(position):
    true, default, fitted = (hidden.record_targets(cell, 250, 77)["position"] for cell in position)
    assert abs(fitted - true).mean() < abs(default - true).mean() / 20


@pytest.mark.slow
def test_training_and_scoring_agree_on_a_fitted_servo(position):
    workcell = make_workcell(position.fitted)
    config = make_config(workcell)
    *hidden_layers, (last_kernel, _) = random_layers(workcell, config)
    last_bias = np.random.default_rng(0).normal(0, 0.1, 6)
    layers = deployed_layers(config, (*hidden_layers, (last_kernel, last_bias)))
    any_state = np.tile(np.repeat([0.0, 1e3], 15), (2, 1))
    any_target = np.repeat([[0.0], [1e3]], 6, 1)
    envelope = Envelope(np.zeros(1), any_state, any_target, workcell.belt.axes)
    controller = mjx_insert.Controller(config, layers, workcell.control_step, envelope)
    episode = sample_episodes(workcell, 1, 0).pick(0)
    disturbances = sample_disturbances(workcell, 0, 0)
    model = scoring_model(workcell, ghost=True)
    scored = simulate(workcell, model, controller, episode, disturbances)
    trained = training_trajectory(workcell, controller, episode, disturbances)
    assert np.ptp(scored.qpos[:601], axis=0).max() > 0.02
    np.testing.assert_allclose(trained.qpos[:31], scored.qpos[:601:20], atol=3e-4)


def test_a_cell_refuses_a_model_of_the_other_interface(cell, position):
    with pytest.raises(CellError, match=r"recorded goal.*cannot simulate the torques"):
        changed(cell, robot=POSITION_MODEL)
    with pytest.raises(CellError, match=r"recorded command.*joint targets.*target_q"):
        changed(position.default, robot=TORQUE_MODEL)


def test_the_lag_of_a_fitted_servo_is_not_swept(position):
    with pytest.raises(InputError, match="a fitted actuator, which sets that"):
        sweeps._check_applies(variant(position.fitted), "lag_ms")
    # A report sweeps each of these quantities.
    assert "lag_ms" in sweeps.quantities_of(variant(position.default))
    assert "lag_ms" not in sweeps.quantities_of(variant(position.fitted))


def test_a_cell_is_warned_of_the_keys_that_its_fitted_servo_replaces(position, caplog):
    workcell = make_workcell(changed(position.default, robot=POSITION_MODEL, servo={"lag_ms": 20}))
    assert "replaces servo.lag_ms" in caplog.text
    # The logged arm has 22 ms of delay, and 60 ms of lag.
    assert workcell.delay[0] + workcell.servo.lag[0] == pytest.approx(0.082, abs=0.012)
