"""The Flax module of a controller that has a memory."""

import jax
import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, load_controller, load_flax_controller

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
def test_numpy_and_flax_remember_alike(line):
    controller = load_controller("line")
    network = load_flax_controller("line")
    step = jax.jit(lambda *a: network.step(*a))
    memory = [None]
    differences = []

    class Both:
        def reset(self):
            controller.reset()
            memory[0] = network.initial_memory()

        def __call__(self, *state):
            torque, memory[0] = step(memory[0], *state)
            differences.append(abs(torque - controller(*state)).max())
            return np.asarray(torque)

    assert mjx_insert.score_controller(line, Both(), episodes=3).passed
    assert max(differences) < 0.1
    with pytest.raises(InputError, match=r"has a memory.*network\.step"):
        network(*np.zeros((2, 6)), *np.zeros((2, 3)), 0.0)
