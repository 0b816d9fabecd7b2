"""The kernel of a whole episode, on small objectives whose gradient JAX also computes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import EngineError, fuse
from mjx_insert.codegen.episode.cpu import CPU, THREEFRY
from mjx_insert.codegen.episode.gradient import fuse_gradient
from tests.codegen.support import (
    Problem,
    assert_agree,
    recurrent_problem,
    through_jax,
    through_kernel,
)


@pytest.mark.parametrize(
    ("batch", "units"),
    [
        pytest.param(1, 5, marks=pytest.mark.slow),
        pytest.param(17, 16, marks=pytest.mark.slow),
        (33, 37),
        pytest.param(1100, 8, marks=pytest.mark.slow),
    ],
)
def test_any_batch_and_width_give_the_gradient_of_jax(batch, units):
    weights = jnp.asarray(np.random.default_rng(batch).uniform(size=batch), "f").at[40:60].set(0)
    problem = recurrent_problem(batch, units)
    assert_agree(through_kernel(problem, weights), through_jax(problem, weights), 1e-4)


@pytest.mark.slow
def test_a_large_adjoint_is_skipped_only_where_no_lane_needs_it():
    long = fuse(lambda x: functools.reduce(lambda y, _: jnp.sin(y) + x / 9, range(60), x))

    def objective(params, key):
        rare = jax.random.uniform(key, (40,)) < 0.05
        return jnp.where(rare, jax.vmap(long)(params), 0).sum(), {}

    problem = Problem(objective, jnp.linspace(0, 1, 40))
    assert_agree(through_kernel(problem, jnp.ones(19)), through_jax(problem, jnp.ones(19)), 1e-5)


def test_the_keys_give_the_numbers_of_jax():
    def draw(impl):
        keys = jax.random.split(jax.random.fold_in(jax.random.key(7, impl=impl), 2**31 + 5), 3)
        return jax.vmap(lambda key: jax.random.bits(key, (5, 7), "uint32"))(keys)

    np.testing.assert_array_equal(draw(THREEFRY), draw(None))


@jax.custom_jvp
def clipped_gradient(x):
    return x


clipped_gradient.defjvp(lambda primals, tangents: (primals[0], 0.5 * tangents[0]))


@pytest.mark.parametrize(
    "function",
    [
        clipped_gradient,
        jax.scipy.special.gammaln,
        jnp.sort,
        lambda x: x * abs(jnp.fft.fft(jnp.arange(3.0))),
        lambda x: x * jax.jit(lambda: jax.random.normal(jax.random.key(0)))(),
    ],
)
def test_what_cannot_be_turned_into_c_is_refused_and_never_wrong(function):
    with pytest.raises(EngineError, match="cannot be turned into C"):
        fuse_gradient(lambda params, key: (function(params).sum(), {}), jnp.ones(3), (), CPU)


@pytest.mark.slow
def test_odd_constants_and_jitted_fused_functions_join_the_kernel():
    wave = jax.jit(fuse(jnp.sin))

    def objective(params, key):
        factors = wave(jax.random.normal(key, (3,))) * jax.nn.softplus(jnp.arange(3.0))
        return jnp.where(params > -9, wave(params) * factors, jnp.nan).sum(), {}

    problem = Problem(objective, jnp.ones(3))
    assert_agree(through_kernel(problem, jnp.ones(5)), through_jax(problem, jnp.ones(5)), 1e-5)
    with jax.default_matmul_precision("highest"):
        assert jax.grad(lambda x: wave(x).sum())(jnp.zeros(3)).tolist() == [1, 1, 1]
