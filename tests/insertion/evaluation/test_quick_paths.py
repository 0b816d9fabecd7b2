"""The quick ways to call and to score a controller give what the plain ways give."""

import copy
import dataclasses
import json
import pickle
import subprocess
import time

import numpy as np
import psutil
import pytest

import mjx_insert
from mjx_insert import Controller, InputError, Status, load_cell, load_controller
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.controller.compiled import CompiledController
from mjx_insert.insertion.evaluation.batches import keeps_clear
from mjx_insert.insertion.evaluation.compiled_loop import CompiledLoop
from mjx_insert.insertion.evaluation.simulation import Simulation, simulate
from tests.support import COMMAND, Scripted, changed, cli, draw, python, trace_of, variant

PRESETS = ["static", "conveyor", "line", "tight", "factory"]


def calls_of(name):
    """The arguments of each call in one episode."""
    controller = load_controller(name, generated=False)
    spy = Scripted(lambda step: controller(*spy.told[step]))
    trace_of(variant(load_cell(name)), spy)
    return spy.told


@pytest.mark.parametrize("name", PRESETS)
def test_generated_c_gives_the_commands_and_the_statuses_of_numpy(name):
    quick, plain = load_controller(name), load_controller(name, generated=False)
    assert (type(quick), type(plain)) == (CompiledController, Controller)
    calls, random, statuses = calls_of(name), np.random.default_rng(0), set()
    for noise in (0, 0.003, 0.3):  # with no reset, since a clock that goes back is one
        for call in calls:
            given = [each + noise * random.normal(size=np.shape(each)) for each in call]
            np.testing.assert_allclose(quick(*given), plain(*given), rtol=1e-9, atol=1e-9)
            assert quick.status is plain.status
            statuses.add(quick.status)
    assert len(statuses) >= 4


@pytest.mark.parametrize(
    ("index", "value"),
    [
        (0, np.zeros(5)),
        (0, np.zeros((6, 1))),
        (0, 0.0),
        (1, [1j] * 6),
        (1, ["0"] * 6),
        (2, [0, np.nan, 0]),
        (2, [7e5] * 3),
        (3, None),
        (4, [0.0]),
        (4, np.inf),
        (5, "north"),
    ],
)
def test_bad_input_gets_the_same_message_and_leaves_the_memory(index, value):
    calls, outcomes = (
        [
            [[-0.6, -1.6, 1.6, -1.6, -1.6, 0], [0] * 6, [-0.6, 0, 0], [0, 0.2, 0], t, 1]
            for t in (0, 0.01)
        ],
        [],
    )
    for controller in (load_controller("factory"), load_controller("factory", generated=False)):
        controller(*calls[0])
        with pytest.raises(InputError) as caught:
            controller(*calls[1][:index], value, *calls[1][index + 1 :])
        assert controller.status is Status.BAD_INPUT
        outcomes.append((str(caught.value), controller(*calls[1])))
    assert outcomes[0][0] == outcomes[1][0]
    np.testing.assert_allclose(outcomes[0][1], outcomes[1][1])


def test_copies_and_changed_fields_act_as_they_do_in_numpy():
    calls, commands = calls_of("line"), []
    for controller in (load_controller("line"), load_controller("line", generated=False)):
        found = [
            controller(
                *calls[0],
            )
        ]
        others = (
            copy.copy(controller),
            copy.deepcopy(controller),
            pickle.loads(pickle.dumps(controller)),
        )
        found += [each(*calls[1]) for each in (*others, controller)]
        controller.layers[-1][1][:] += 0.1
        found.append(controller(*calls[2]))
        controller.config = controller.config._replace(torque_limit=np.ones(6))
        found.append(controller(*calls[3][:5], None))
        found.append(dataclasses.replace(controller, layers=others[1].layers)(*calls[0]))
        commands.append(found)
    np.testing.assert_allclose(*commands, atol=1e-9)


def test_without_a_compiler_a_controller_runs_in_numpy():
    source = "import mjx_insert; print(type(mjx_insert.load_controller('factory')).__name__)"
    assert python(source, CC="no-such-compiler") == "Controller\n"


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


@pytest.mark.parametrize(
    ("name", "tables"),
    [*((name, {}) for name in PRESETS), ("line", {"imperfections": {"delay_steps": 0}})],
)
def test_the_loop_in_c_gives_the_bits_of_the_loop_in_python(name, tables):
    workcell, controller = variant(load_cell(name), **tables), load_controller(name)
    model, start = scoring_model(workcell), draw(workcell, 3)
    simulation = Simulation(workcell, model, *start)
    assert CompiledLoop(simulation).run(simulation, controller)
    np.testing.assert_equal(
        simulation.finish()._asdict(), simulate(workcell, model, controller, *start)._asdict()
    )


def test_scoring_keeps_the_status_and_needs_no_compiler_for_a_loaded_controller(monkeypatch):
    cell = changed(load_cell("conveyor"), conveyor={"speed_mm_s": [450, 500]})
    controllers, scores = [load_controller("conveyor") for _ in range(2)], []
    for controller in controllers:
        scores.append(mjx_insert.score_controller(cell, controller, episodes=1).summary(False))
        monkeypatch.setenv("CC", "no-such-compiler")
    assert scores[0] == scores[1]
    assert controllers[0].status is controllers[1].status is not Status.OK


def test_the_loop_in_c_leaves_a_bad_command_for_python_to_name():
    controller = load_controller("conveyor")
    controller.layers[-1][1][0] = np.nan
    with pytest.raises(InputError, match="6 finite torques"):
        mjx_insert.score_controller(load_cell("conveyor"), controller, episodes=1)


@pytest.mark.parametrize("name", ["conveyor", "factory"])
def test_no_episode_in_which_mujoco_finds_a_touch_is_taken_for_clear(name):
    workcell, random = variant(load_cell(name)), np.random.default_rng(0)
    controller, model, outcomes = load_controller(name), scoring_model(workcell), set()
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
        trace = simulate(noisy, model, controller, episode, disturbances._replace(**wrong))
        outcomes.add((keeps_clear(workcell, trace), bool(trace.touches["socket"].any())))
    assert outcomes - {(False, False)} == {(True, False), (False, True)}


def test_the_corners_of_a_prism_count_in_a_narrow_socket(factory):
    workcell = variant(factory, socket={"clearance_mm": 0.1})
    trace = trace_of(variant(factory), load_controller("factory"))
    upright = {"axes": 0 * trace.axes + [0, 0, -1], "yaw_error": 0 * trace.yaw_error}
    for aside, clear in ((1e-5, True), (8.8e-5, False)):
        held = trace._replace(tip=trace.seat + np.array([aside, 0, 0]), **upright)
        assert keeps_clear(workcell, held) == clear


def test_a_copy_goes_on_with_its_episode_where_there_is_no_compiler(monkeypatch):
    calls, controller = calls_of("factory"), load_controller("factory")
    controller(*calls[0])
    monkeypatch.setenv("CC", "no-such-compiler")
    other = copy.deepcopy(controller)
    assert type(other) is Controller
    np.testing.assert_allclose(other(*calls[1]), controller(*calls[1]), atol=1e-9)
    assert other.status is controller.status is Status.OK


def test_the_command_s_processes_score_as_one_thread_does():
    found = json.loads(cli("evaluate", "line", "--episodes", 9, "--seed", 2, "--json").stdout)
    alone = mjx_insert.score_controller(
        load_cell("line"), load_controller("line"), episodes=9, seed=2
    )
    assert found == alone.summary()


def test_the_workers_end_with_a_command_that_is_killed():
    if len(psutil.Process().cpu_affinity()) < 2:
        pytest.skip("one core gets no workers")
    with subprocess.Popen([*COMMAND, "evaluate", "factory"], stdout=subprocess.PIPE) as command:
        while len(psutil.Process(command.pid).children()) < 2:
            time.sleep(0.05)
        command.kill()
        assert command.communicate(timeout=60)[0] == b""  # the pipe closes with the last of them
