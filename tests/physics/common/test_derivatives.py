"""The guards of singular derivatives."""

import jax
import jax.numpy as jnp
import numpy as np

from mjx_insert.physics.common.derivatives import guarded


def test_guards_keep_values_and_remove_the_nan_of_a_discarded_branch():
    def masked(x):
        return jnp.where(x > 1, 1 / x + jnp.sqrt(x) + (x - 1) ** jnp.array(1.5), 3 * x)

    points = jnp.array([0.0, 1.25])
    assert np.isnan(jax.jit(jax.grad(masked))(points[0]))
    values, derivatives = jax.jit(
        jax.vmap(jax.value_and_grad(lambda x: guarded(lambda: masked(x))))
    )(points)
    np.testing.assert_allclose(values, [0, 0.8 + 1.25**0.5 + 0.125], rtol=1e-6)
    np.testing.assert_allclose(derivatives, [3, -0.64 + 0.5 / 1.25**0.5 + 0.75], rtol=1e-6)
