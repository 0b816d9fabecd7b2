"""The one C template of a control step, in both of its precisions."""

import dataclasses

import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.controller.compiled import CompiledController, compiled
from mjx_insert.controller.control_step import control_step_source
from tests.controller.support import BELT, HOME, REST, SEAT, random_network
from tests.support import python


@pytest.fixture(scope="module")
def controller():
    return load_controller("line", generated=False)


# The widths leave every remainder of four rows, and some columns beyond the last whole strip.
@pytest.mark.parametrize("hidden_units", [(), (1,), (16,), (7, 33, 18), (256, 3)])
def test_a_network_of_any_shape_gives_the_commands_of_numpy(controller, hidden_units):
    plain = dataclasses.replace(controller, layers=random_network(controller.config, hidden_units))
    generated = compiled(plain)
    assert isinstance(generated, CompiledController)
    for time in (0.0, 0.01, 0.02):
        state = (HOME + time, REST + time, SEAT + time * BELT, BELT, time)
        np.testing.assert_allclose(generated(*state), plain(*state), rtol=1e-9, atol=1e-9)


def test_other_ranges_of_the_guard_change_the_constants_and_not_the_source(controller):
    envelope = controller.envelope
    zeroed = envelope._replace(state=0 * envelope.state, target=0 * envelope.target)
    first = control_step_source(controller.config, envelope, for_export=False)
    second = control_step_source(controller.config, zeroed, for_export=False)
    assert first.text == second.text
    assert not np.array_equal(first.constants, second.constants)


def test_the_source_of_an_export_holds_its_constants_and_is_traced_without_jax():
    source = """
import sys, mjx_insert
from mjx_insert.controller.control_step import control_step_source
controller = mjx_insert.load_controller("factory", generated=False)
step = control_step_source(controller.config, controller.envelope, for_export=True)
print(len(step.constants), "k[" in step.text, "double" in step.text, "jax" in sys.modules)
"""
    assert python(source) == "0 False False False\n"
