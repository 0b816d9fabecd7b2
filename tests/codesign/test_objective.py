"""The gradient of a task's objective, against finite differences."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from mjx_insert import codesign
from mjx_insert.codesign.objective import initial_guess, objective


@pytest.mark.slow
def test_gradients_through_contact_match_finite_differences(paddle, quick_compiles):
    with jax.enable_x64():
        rig = codesign.make_rig(paddle)
        guess = initial_guess(rig, 0)
        point, unravel = ravel_pytree(guess._replace(control=0.3 + 0 * guess.control))
        point = np.array(point)
        point[0] += 0.6  # a longer paddle

        @jax.jit
        @jax.value_and_grad
        def error_and_gradient(point):
            _, extras = objective(rig, unravel(point), jax.random.key(0))
            return extras["error"]

        error, gradient = error_and_gradient(point)
        derivatives = []
        for step in 1e-7 * np.eye(len(point)):
            above, _ = error_and_gradient(point + step)
            below, _ = error_and_gradient(point - step)
            derivatives.append((above - below) / 2e-7)
    assert error < 60  # the slider has been pushed
    assert abs(np.array(derivatives[:3])).min() > 0.01
    np.testing.assert_allclose(gradient, derivatives, rtol=2e-3, atol=1e-3)
