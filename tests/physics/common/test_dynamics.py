"""The forward and inverse dynamics of trees in free space, against C MuJoCo."""

import jax
import numpy as np
import pytest

from mjx_insert import rollout
from mjx_insert.physics.common._mjx import mjx
from mjx_insert.physics.common.dynamics import force_residual
from tests.physics.support import (
    central_differences,
    random_chain,
    step_in_c,
)

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "bodies"),
    [(0, [1]), (1, [0, 1, 2, 0, 1]), (2, [1] * 7)],
)
def test_random_chains_match_c_mujoco_and_its_finite_differences(seed, bodies):
    model = random_chain(seed, bodies)
    states = np.random.default_rng(seed).normal(size=(20, 3, model.nv))
    device_model = mjx.put_model(model, impl="jax")

    def next_qvel(state):
        qpos, qvel, ctrl = state
        return rollout(device_model, lambda *_: ctrl, qpos, qvel, 1, engine="fused").qvel[1]

    values, jacobians = jax.jit(jax.vmap(lambda x: (next_qvel(x), jax.jacrev(next_qvel)(x))))(
        states
    )
    for state, value, jacobian in zip(states, values, jacobians, strict=True):
        np.testing.assert_allclose(value, step_in_c(model, *state), atol=5e-6)
        expected = central_differences(lambda x: step_in_c(model, *x), state, 1e-6)
        np.testing.assert_allclose(jacobian.reshape(model.nv, -1).T, expected, atol=2e-5)


def test_the_inverse_dynamics_balance_c_mujoco_on_a_forest_far_from_the_origin():
    model = random_chain(4, [1, 0, 2, 1, 1, 1], parents=[0, 1, 2, 1, 0, 5])
    model.body_pos[[1, 5]] += 100
    states = np.random.default_rng(4).normal(size=(20, 3, model.nv))
    qacc = [(step_in_c(model, *state) - state[1]) / model.opt.timestep for state in states]
    on_device = mjx.put_model(model, impl="jax")
    residual = jax.jit(jax.vmap(lambda x, qacc: force_residual(on_device, *x, qacc)))
    np.testing.assert_allclose(residual(states, np.array(qacc)), 0, atol=2e-4)
