"""The guard stays quiet in the cell that was trained, and speaks up outside it."""

import json

import numpy as np
import pytest
from conftest import changed, cli

import mjx_insert
from mjx_insert import InputError, Status, load_cell, load_controller
from mjx_insert.storage import formats

HOME, REST = np.radians([0, -90, 90, -90, -90, 0]), np.zeros(6)
SEAT, BELT = np.array([-0.6, -0.133, 0.17]), np.array([0, 0.2, 0])
CASES = [
    ((HOME, REST, SEAT, BELT, 0.0), Status.OK),
    ((HOME + np.radians([0, 0, 0, 0, 0, 20]), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME + np.radians(4.5), REST, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST + 0.5, SEAT, BELT, 0.0), Status.STATE_OUTSIDE),
    ((HOME, REST, SEAT + 0.29 * BELT, BELT, 0.29), Status.STATE_OUTSIDE),  # it never moved
    ((HOME, REST, SEAT + np.array([0.06, 0, 0]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT + np.array([0, 0, 0.005]), BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, 1000 * SEAT, BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, 2 * BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, -BELT, 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, np.array([0.05, 0.2, 0]), 0.0), Status.TARGET_OUTSIDE),
    ((HOME, REST, SEAT, BELT, 0.31), Status.PAST_HORIZON),
    ((HOME, REST, SEAT, BELT, -0.01), Status.PAST_HORIZON),
]


@pytest.mark.parametrize(("state", "expected"), CASES)
def test_each_fault_has_its_status(state, expected):
    controller = load_controller("conveyor")
    controller(*state)
    assert controller.status is expected


def test_bad_input_shows_until_a_reset():
    controller = load_controller("conveyor")
    with pytest.raises(InputError):
        controller(HOME, REST, SEAT, BELT, np.nan)
    assert controller.status is Status.BAD_INPUT
    controller.reset()
    assert controller.status is Status.OK


@pytest.mark.parametrize("name", ["static", "conveyor", "line", "tight"])
def test_a_preset_passes_its_cell_with_no_false_alarm(name):
    controller, statuses = load_controller(name), set()

    class Watched:
        reset = controller.reset

        def __call__(self, *state):
            torque = controller(*state)
            statuses.add(controller.status)
            return torque

    assert mjx_insert.score_controller(load_cell(name), Watched(), episodes=30, seed=9).passed
    assert statuses == {Status.OK}


def test_a_camera_that_freezes_is_noticed():
    controller, cell, worst, frozen = load_controller("line"), load_cell("line"), [], [None]
    cell = changed(cell, conveyor={"speed_mm_s": [200, 500]})

    class Frozen:
        def reset(self):
            controller.reset()
            worst.append(Status.OK)

        def __call__(self, qpos, qvel, seat, belt, time):
            frozen[0] = seat if time < 0.25 else frozen[0]
            torque = controller(qpos, qvel, frozen[0], belt, time)
            worst[-1] = max(worst[-1], controller.status)
            return torque

    assert not mjx_insert.score_controller(cell, Frozen(), episodes=10).passed
    assert Status.OK not in worst
    assert controller.delay_steps == 1


def test_a_run_that_failed_says_so_wherever_it_is_used(run_copy, tmp_path):
    score = json.loads((run_copy / "evaluation.json").read_text())
    formats.EVALUATION.write(run_copy, score | {"failures": ["the arm struck itself"]})
    with pytest.warns(UserWarning, match="FAILED.*struck itself"):
        load_controller(run_copy)
    result = cli("export", run_copy, "--out", tmp_path / "out")
    assert result.returncode == 1
    assert "struck itself" in result.stdout
