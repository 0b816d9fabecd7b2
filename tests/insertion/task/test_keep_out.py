"""The keep-out loss of the neighbours' lane."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert.cell.workcell import make_workcell
from mjx_insert.geometry.kinematics import Tip
from mjx_insert.insertion.task.keep_out import tool_in_lane

DOWN = np.array([0.0, 0, -1])


@pytest.fixture(scope="module")
def workcell(factory):
    return make_workcell(factory)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("offset", "held", "costs"),
    [
        ((0, 0, 0), True, False),  # seated
        ((0, 0.05, 0.11), True, True),  # in the next bottle
        ((0, 0.25, 0.11), True, True),  # in one far ahead
        ((0, 0.25, 0.13), True, False),
        ((0, -0.25, 0.025), True, True),  # in an empty socket, beyond the served one's keep-out
        ((0, -0.25, 0.04), True, False),
        ((0, 0.25, 0.07), False, False),
        ((0, 0.25, 0.05), False, True),  # the jaws, in a bottle ahead
        ((0.13, 0.25, 0.0), True, False),  # beside the lane
    ],
)
def test_the_loss_lifts_the_tool_out_of_the_lane(workcell, offset, held, costs):
    seat = np.tile(workcell.socket.position, (2, 1))

    def depth(offset):
        tip = Tip(seat + offset, jnp.tile(DOWN, (2, 1)), jnp.zeros((2, 3)), jnp.zeros((2, 3)))
        return tool_in_lane(workcell, tip, jnp.array(seat), jnp.full(2, held)).sum()

    value, gradient = jax.value_and_grad(depth)(jnp.array(offset, float))
    assert np.isfinite(gradient).all()
    assert (value > 0) == costs
    assert (gradient[2] < 0) == costs
