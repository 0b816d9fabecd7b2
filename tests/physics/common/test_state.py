"""The integration of positions, against C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from mjx_insert.physics.common.state import integrate_pos
from tests.physics.support import MENAGERIE, load_pendulum


@pytest.mark.slow
def test_integrate_pos_matches_mujoco_and_has_a_gradient_at_rest(float64):
    model, device_model = load_pendulum(MENAGERIE)
    qpos = model.qpos0.copy()
    for change in np.random.default_rng(0).normal(size=(5, model.nv)):
        moved = integrate_pos(device_model, jnp.array(qpos), jnp.array(change))
        mujoco.mj_integratePos(model, qpos, change, 1.0)
        np.testing.assert_allclose(moved, qpos, atol=1e-12)
    derivatives = jax.jacrev(integrate_pos, 2)(
        device_model, jnp.array(model.qpos0), jnp.zeros(model.nv)
    )
    np.testing.assert_allclose(derivatives[4:7, 3:6], np.eye(3) / 2, atol=1e-7)
