"""The search for the nearest points of two convex shapes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mujoco import mjx

from mjx_insert.physics.common.colliders import Geom
from mjx_insert.physics.mjx.collision_gjk import Convex, nearest_points


@pytest.mark.slow
def test_the_search_runs_in_float64_after_float32_in_one_process():
    def box(center):
        return Convex(mjx.GeomType.BOX, Geom(center=center, rotation=jnp.eye(3), size=jnp.ones(3)))

    @jax.jit
    def distance(center):
        _, contact = nearest_points(box(jnp.zeros(3)), box(center))
        return contact.dist

    center = np.array([3.0, 0.2, 0.1])
    single = distance(center.astype(np.float32))
    with jax.enable_x64():
        double = distance(center)
    assert double.dtype == np.float64
    np.testing.assert_allclose([single, double], 1.0, rtol=1e-5)
