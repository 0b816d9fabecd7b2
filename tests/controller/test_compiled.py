"""A controller in generated C acts as the same controller in NumPy."""

import copy
import dataclasses
import pickle
import warnings

import numpy as np
import pytest

import mjx_insert
from mjx_insert import Controller, InputError, Status, load_cell, load_controller
from mjx_insert.controller.compiled import CompiledController
from tests.support import Scripted, python, rollout_of, variant

PRESETS = ["static", "conveyor", "line", "tight", "factory", "bottling"]


def calls_of(name):
    """The arguments of each call in one episode."""
    controller = load_controller(name, generated=False)
    spy = Scripted(lambda step: controller(*spy.told[step]))
    rollout_of(variant(load_cell(name)), spy)
    return spy.told


@pytest.mark.parametrize("name", PRESETS)
def test_generated_c_gives_the_commands_and_the_statuses_of_numpy(name):
    quick = load_controller(name)
    plain = load_controller(name, generated=False)
    assert (type(quick), type(plain)) == (CompiledController, Controller)
    calls = calls_of(name)
    random = np.random.default_rng(0)
    statuses = set()
    for noise in (0, 0.003, 0.3):  # no reset is needed: time going backwards clears the memory
        for call in calls:
            given = [each + noise * random.normal(size=np.shape(each)) for each in call]
            if random.random() < 0.9:  # A wrong pick_pos would hide every other status.
                given[6:] = call[6:]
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
    calls = [
        [[-0.6, -1.6, 1.6, -1.6, -1.6, 0], [0] * 6, [-0.6, 0, 0], [0, 0.2, 0], t, 1]
        for t in (0, 0.01)
    ]
    outcomes = []
    for controller in (load_controller("factory"), load_controller("factory", generated=False)):
        controller(*calls[0])
        with pytest.raises(InputError) as caught:
            controller(*calls[1][:index], value, *calls[1][index + 1 :])
        assert controller.status is Status.BAD_INPUT
        outcomes.append((str(caught.value), controller(*calls[1])))
    assert outcomes[0][0] == outcomes[1][0]
    np.testing.assert_allclose(outcomes[0][1], outcomes[1][1])


@pytest.mark.parametrize("generated", [False, True])
@pytest.mark.parametrize(
    ("joints", "pick_pos", "message"),
    [
        (6, None, "Give pick_pos"),
        (6, [0, 0], r"pick_pos must have shape \(3,\)"),
        (6, [[0, 0, 0]], r"pick_pos must have shape \(3,\)"),
        (6, [0, np.nan, 0], "pick_pos must be finite"),
        (5, [0] * 5, "qpos must have shape"),  # as many numbers in all as a sound call has
    ],
)
def test_a_bad_pick_pos_is_refused(generated, joints, pick_pos, message):
    controller = load_controller("bottling", generated=generated)
    with pytest.raises(InputError, match=message):
        controller([0] * joints, [0] * joints, [0] * 3, [0] * 3, 0.0, 0.0, pick_pos)
    assert controller.status is Status.BAD_INPUT


def test_copies_and_changed_fields_act_as_they_do_in_numpy():
    calls = calls_of("line")
    commands = []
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


@pytest.mark.parametrize("name", ["factory", "bottling"])
def test_a_copy_goes_on_with_its_episode_where_there_is_no_compiler(monkeypatch, name):
    calls = calls_of(name)
    controller = load_controller(name)
    controller(*calls[0])
    monkeypatch.setenv("CC", "no-such-compiler")
    other = copy.deepcopy(controller)
    assert type(other) is Controller
    np.testing.assert_allclose(other(*calls[1]), controller(*calls[1]), atol=1e-9)
    assert other.status is controller.status is Status.OK


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("no-such-compiler", "No C compiler"), ("cc -Dcontrol=0", "The C compiler .* failed")],
)
def test_a_controller_whose_c_does_not_compile_says_so(monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(RuntimeWarning, match=f"run in NumPy.*{cause}"):
        mjx_insert.load_controller("conveyor")
    with warnings.catch_warnings(action="error"):
        mjx_insert.load_controller("conveyor", generated=False)
