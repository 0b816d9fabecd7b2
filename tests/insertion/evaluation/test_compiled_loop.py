"""The scoring loop in C gives what the loop in Python gives."""

import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, Status, load_cell, load_controller
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.insertion.evaluation.compiled_loop import CompiledLoop
from mjx_insert.insertion.evaluation.simulation import Simulation, simulate
from tests.support import changed, draw, variant

PRESETS = ["static", "conveyor", "line", "tight", "factory"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tables"),
    [*((name, {}) for name in PRESETS), ("line", {"imperfections": {"delay_steps": 0}})],
)
def test_the_loop_in_c_gives_the_bits_of_the_loop_in_python(name, tables):
    workcell = variant(load_cell(name), **tables)
    controller = load_controller(name)
    model = scoring_model(workcell)
    start = draw(workcell, 3)
    simulation = Simulation(workcell, model, *start)
    assert CompiledLoop(simulation).run(simulation, controller)
    np.testing.assert_equal(
        simulation.finish()._asdict(), simulate(workcell, model, controller, *start)._asdict()
    )


def test_the_loop_in_c_leaves_a_bad_command_for_python_to_name():
    controller = load_controller("conveyor")
    controller.layers[-1][1][0] = np.nan
    with pytest.raises(InputError, match="6 finite torques"):
        mjx_insert.score_controller(load_cell("conveyor"), controller, episodes=1)


def test_scoring_keeps_the_status_and_needs_no_compiler_for_a_loaded_controller(monkeypatch):
    cell = changed(load_cell("conveyor"), conveyor={"speed_mm_s": [450, 500]})
    controllers = [load_controller("conveyor") for _ in range(2)]
    scores = []
    for controller in controllers:
        scores.append(mjx_insert.score_controller(cell, controller, episodes=1).summary(False))
        monkeypatch.setenv("CC", "no-such-compiler")
    assert scores[0] == scores[1]
    assert controllers[0].status is controllers[1].status is not Status.OK
