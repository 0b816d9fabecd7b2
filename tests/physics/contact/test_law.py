"""The law of dry friction, against its closed form."""

import jax.numpy as jnp
import numpy as np

from mjx_insert.physics.contact.law import dry_friction


def test_dry_friction_opposes_motion_at_its_limit_and_holds_a_small_load():
    force = dry_friction(jnp.full(3, 2.0), 1.0, jnp.array([1, -1, 0]), jnp.array([0, 0, 0.2]), 0.01)
    np.testing.assert_allclose(force, [-2, 2, -0.18], atol=1e-3)
