"""A loaded controller's calls: their results, their checks, and what they import."""

import jax
import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, load_controller, load_flax_controller
from tests.support import python

GOOD = {
    "qpos": np.radians([0, -90, 90, -90, -90, 0]),
    "qvel": np.zeros(6),
    "target_pos": [-0.6, -0.133, 0.17],
    "target_vel": (0, 0.1, 0),
    "time": 0,
}


@pytest.fixture(scope="module")
def controller():
    return load_controller("conveyor")


@pytest.mark.slow
def test_numpy_agrees_with_flax_along_real_episodes(cell, controller):
    network = load_flax_controller("conveyor")
    differences = []
    jitted = jax.jit(lambda *state: network(*state))

    class Both:
        reset = controller.reset

        def __call__(self, *state):
            differences.append(abs(jitted(*state) - controller(*state)).max())
            return np.asarray(jitted(*state))

    assert mjx_insert.score_controller(cell, Both(), episodes=10).passed
    assert max(differences) < 0.01  # N m, of 150: float32 through the steep error inputs


def test_wild_states_give_torques_within_the_limits(controller):
    random = np.random.default_rng(0)
    for scale in np.repeat([1, 100, 1e5], 30):
        state = [scale * random.normal(size=np.shape(value)) for value in GOOD.values()]
        with np.errstate(all="raise", under="ignore"):
            assert (abs(controller(*state)) <= [150, 150, 150, 28, 28, 28]).all()


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, None, "1", 1j])
def test_a_bad_value_raises(controller, name, value):
    bad = [value, *np.ravel(GOOD[name])[1:]] if name != "time" else value
    with pytest.raises(InputError, match=name):
        controller(**GOOD | {name: bad})


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("shape", [(1,), (7,), (1, 3), (6, 1)])
def test_a_wrong_shape_raises(controller, name, shape):
    with pytest.raises(ValueError, match=f"{name} must have shape"):
        controller(**GOOD | {name: np.zeros(shape)})


def test_loading_and_calling_import_no_jax_mujoco_or_pydantic():
    source = """
import sys, mjx_insert
controller = mjx_insert.load_controller("static")
controller.reset()
command = controller([0] * 6, [0] * 6, [0] * 3, [0] * 3, 0)
print(command.shape, {"jax", "mujoco", "pydantic"} & set(sys.modules))
"""
    assert python(source) == "(6,) set()\n"


@pytest.mark.slow
def test_importing_everything_is_silent_and_changes_no_setting():
    source = """
import os, sys, jax, mujoco
sys.stderr = sys.stdout
before = dict(jax.config.values), dict(os.environ)
from mjx_insert import *
assert {key: jax.config.values[key] for key in before[0]} == before[0]
assert dict(os.environ) == before[1], set(os.environ.items()) - set(before[1].items())
"""
    assert python(source) == ""
