"""Trying each episode first without bottle-socket collisions changes no result."""

import dataclasses

import numpy as np
import pytest

import mjx_insert
from mjx_insert import load_cell, load_controller
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.clearances import keeps_clear
from mjx_insert.insertion.evaluation.simulation import simulate
from tests.support import changed, draw, rollout_of, variant


@pytest.mark.slow
@pytest.mark.parametrize(("name", "clearance_mm"), [("line", 0.3), ("factory", 0.4)])
def test_scoring_with_a_ghost_bottle_first_changes_no_figure(name, clearance_mm):
    """The socket is so narrow that some episodes touch it, and must run again."""
    cell = changed(load_cell(name), socket={"clearance_mm": clearance_mm})
    controller = load_controller(name)

    class Foreign:
        reset = controller.reset

        def __call__(self, *state, **yaw):
            return controller(*state, **yaw)

    quick, plain = (
        mjx_insert.score_controller(cell, x, episodes=16) for x in (controller, Foreign())
    )
    assert 0 < plain.figures.touched.sum() < 16
    np.testing.assert_array_equal(np.array(quick.figures), np.array(plain.figures))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["conveyor", "factory"])
def test_no_episode_in_which_mujoco_finds_a_touch_is_taken_for_clear(name):
    workcell = variant(load_cell(name))
    random = np.random.default_rng(0)
    controller = load_controller(name)
    model = scoring_model(workcell)
    outcomes = set()
    for index in range(40):
        episode, disturbances = draw(workcell, index)
        errors = {
            "target_noise": random.normal(0, 5e-4, 3),
            "target_yaw_noise": random.normal(0, 0.02),
        }
        wrong = {key: getattr(disturbances, key) + error for key, error in errors.items()}
        noisy = dataclasses.replace(
            workcell, imperfections=workcell.imperfections._replace(target_noise=1)
        )
        rollout = simulate(noisy, model, controller, episode, disturbances._replace(**wrong))
        outcomes.add((keeps_clear(workcell, rollout), bool(rollout.touches["socket"].any())))
    assert outcomes - {(False, False)} == {(True, False), (False, True)}


def test_the_corners_of_a_prism_count_in_a_narrow_socket(factory):
    workcell = variant(factory, socket={"clearance_mm": 0.1})
    rollout = rollout_of(variant(factory), load_controller("factory"))
    upright = {"axes": 0 * rollout.axes + [0, 0, -1], "yaw_error": 0 * rollout.yaw_error}
    for aside, clear in ((1e-5, True), (8.8e-5, False)):
        held = rollout._replace(tip=rollout.seat + np.array([aside, 0, 0]), **upright)
        assert keeps_clear(workcell, held) == clear
