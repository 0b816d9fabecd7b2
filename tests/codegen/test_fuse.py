"""`fuse`, against JAX running the same functions."""

import ctypes
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import EngineError, fuse
from mjx_insert.codegen import build

SLOW = pytest.mark.slow
MATRIX = np.array([[0, 1, 0], [2, 0, -1.0], [0.5, 0.25, 3]])


def everything(state, scale):
    a = state["a"]
    b = state["b"]
    rows = jnp.stack([a, b[::-1], jnp.cross(a, b)]) @ MATRIX
    clipped = jnp.clip(rows, -0.5, 1).at[0, 1].set(scale)
    picked = jnp.where(a > b, jnp.abs(a) ** 3, -b / (2 + a**2))[np.array([2, 0, 0])]
    smooth = jnp.tanh(a) * jnp.sin(b) + jnp.cos(a * b) * jnp.sqrt(1 + b @ b)
    padded = jnp.pad(smooth * jax.lax.stop_gradient(a), 1)
    moved = [rows.reshape(9), *jnp.split(rows.T, [1]), jnp.tile(b, 2), *jnp.unstack(rows, axis=1)]
    moved += [jnp.einsum("ij,ik->ikj", rows, clipped), jnp.square(a) * jax.lax.rsqrt(1 + b**2)]
    moved += [jnp.where(((a >= 0) & ~(b <= 0)) | (a != jnp.maximum(a, b)), a, b)]
    moved += [jnp.where((a > 0)[::-1] | (b > 0)[np.array([2, 0, 1])], a, b) * (jnp.arange(3) & 1)]
    moved += [a.at[np.array([1, 9])].get(mode="fill", fill_value=7) * (b > 0).sum()]
    moved += [jax.lax.broadcast_in_dim(rows, (3, 3), (1, 0))]
    return clipped.max(0) + rows.min(1), [picked, padded, jnp.ones(2), a, *moved]


def total(function):
    return lambda *arguments: sum(
        jnp.sin(leaf).sum() for leaf in jax.tree.leaves(function(*arguments))
    )


def assert_close(ours, theirs, tolerance):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance), ours, theirs
    )


# Less than one block of lanes, a ragged last block, and enough to use every core.
@pytest.mark.parametrize(
    "batch", [pytest.param(1, marks=SLOW), 37, pytest.param(70_001, marks=SLOW)]
)
def test_values_and_gradients_match_jax(batch):
    a, b = np.random.default_rng(0).uniform(-1.5, 1.5, (2, batch, 3)).astype(np.float32)
    for transform in (lambda f: f, lambda f: jax.grad(total(f), (0, 1))):
        ours, theirs = (
            jax.jit(jax.vmap(transform(f), (0, None)))({"a": a, "b": b}, 0.3)
            for f in (fuse(everything), everything)
        )
        assert_close(ours, theirs, 1e-4)


def test_the_vector_functions_are_right_to_float32_rounding():
    small = np.geomspace(1e-20, 1, 500)
    x = np.r_[np.linspace(-100, 100, 20_001), small, -small].astype(np.float32)
    sine, cosine, tanh = jax.vmap(fuse(lambda x: (jnp.sin(x), jnp.cos(x), jnp.tanh(x))))(x)
    exact = x.astype(float)
    np.testing.assert_allclose([sine, cosine], [np.sin(exact), np.cos(exact)], rtol=0, atol=2.5e-7)
    np.testing.assert_allclose(tanh, np.tanh(exact), rtol=5e-7)


def test_a_nan_comes_through_and_stays_in_its_lane():
    function = fuse(
        lambda x: jnp.stack([jnp.clip(x, -1, 1), jnp.tanh(x), jnp.sin(x), jnp.maximum(0, x)])
    )
    assert np.isnan(jax.vmap(function)(jnp.array([np.nan, 2.0]))).tolist() == [
        [True] * 4,
        [False] * 4,
    ]


def test_an_unused_output_and_a_tiny_guard_leave_the_gradient_finite():
    function = fuse(lambda x: (2 * x + jnp.sqrt(x * x + jnp.square(1e-9)), jnp.sqrt(x)))
    assert jax.grad(lambda x: function(x)[0])(0.0) == 2
    assert jax.grad(lambda x: jax.vmap(function)(x)[0].sum())(jnp.zeros(2)).tolist() == [2, 2]


def test_it_composes_with_scan_nested_vmap_and_traced_closures():
    def final(wrap, rate, start):
        step = wrap(lambda x: x + rate * jnp.sin(x))
        return jax.lax.scan(lambda x, _: (step(x), None), start, length=5)[0]

    def derivatives(wrap):
        gradient = jax.grad(lambda rate, start: final(wrap, rate, start), (0, 1))
        return jax.jit(jax.vmap(jax.vmap(gradient, (None, 0)), (0, None)))(
            jnp.arange(3.0) / 4, jnp.arange(5.0)
        )

    assert_close(derivatives(fuse), derivatives(lambda f: f), 1e-5)


WEIGHTS = np.array([[2.0, 0.5, 0], [-1, 0.2, 3], [0.3, 4, 1]], "f")
halved = jax.custom_jvp(lambda x: x**3)
halved.defjvp(lambda x, t: (halved(*x), 1.5 * x[0] ** 2 * t[0]))


def elementary_functions(x):
    positive = 1.1 + jnp.sin(x)
    small = jnp.tanh(x) / 2
    of_any = [jnp.exp, jnp.expm1, jnp.exp2, jnp.sinh, jnp.cosh, jnp.arctan, jnp.sinc, jnp.arcsinh]
    of_any += [jnp.floor, jnp.ceil, jnp.round, jnp.sign, jnp.cbrt, jnp.nan_to_num, jnp.prod]
    of_any += [jax.nn.relu, jax.nn.logsumexp, halved]
    of_small = [jnp.tan, jnp.arcsin, jnp.arccos, jnp.arctanh, jnp.log1p, jax.scipy.special.erf]
    activations = [jax.nn.sigmoid, jax.nn.softplus, jax.nn.gelu, jax.nn.elu, jax.nn.softmax]
    results = [function(x) for function in of_any]
    results += [function(small) for function in of_small]
    results += [function(3 * x) for function in activations]
    results += [jnp.log(positive), jnp.log2(positive), jnp.arccosh(1 + positive)]
    results += [positive**x, positive**2.5, positive**-2, x**0]
    results += [jnp.arctan2(x, x[::-1]), jnp.hypot(x, 2.0), x % 0.7, (9 * x).astype(int) // 2 * x]
    return [
        *results,
        jax.jvp(jnp.var, (x,), (small,))[1],
        jax.nn.softmax(x, where=x > -1)
        + jax.lax.clamp(-0.5, x, 0.7)
        + x.at[x.argmax()].subtract(1.0),
        (x * (x > 0)) ** (x > 0).astype(int),
        jnp.where((x > 0).any() ^ (x < 1).all(), x, small),
    ]


def indexing(x):
    at = jnp.argmax(x)
    return [
        jnp.cumsum(x),
        jnp.cumprod(x),
        jax.lax.cummax(x, reverse=True),
        jnp.sort(x),
        x[at - 1],
        x[jnp.argsort(x)],
        (WEIGHTS * x)[at],
        (WEIGHTS * x)[at, jnp.argmin(x)],
        x.at[at].set(5),
        x.at[at].add(x[0]),
        x.at[np.array([0, 0, 2, 7])].add(x[1]),
        jax.lax.dynamic_update_slice(x, x[:2] ** 2, [at]),
        jnp.roll(x, 1),
        jnp.median(x),
        jnp.take(x, at + np.arange(2), mode="fill", fill_value=4),
        jax.lax.top_k(x, 2)[0],
        x.at[np.array([2, 0])].subtract(x[:2] ** 2),
        jnp.interp(x, np.arange(-2.0, 2), np.array([1.0, 0, 3, 2])),
    ]


def control_flow(x):
    def root(square):
        def newton(y):
            return (y + square / y) / 2

        return jax.lax.while_loop(lambda y: abs(y * y - square) > 1e-5 * square, newton, square)

    def doubled(y):  # This loop would never end for y = 0.
        return jax.lax.while_loop(lambda y: y < 50, lambda y: 2 * y + root(y) / 9, y)

    return [
        *jax.lax.scan(lambda c, y: (jnp.sin(c) + y, c * y), x[0], x, reverse=True),
        jax.lax.fori_loop(0, 3, lambda i, y: y * jnp.cos(x[i]), x),
        jax.lax.switch(jnp.argmin(x), [jnp.sin, jnp.exp, jnp.square], x),
        jax.checkpoint(jnp.tanh)(x) * doubled(jax.lax.stop_gradient(1 + x @ x)) / 50,
    ]


def matrices(x):
    general = WEIGHTS + jnp.outer(x, jnp.cos(x)) / 3
    factor = jnp.linalg.cholesky(general @ general.T)
    return [
        jnp.linalg.solve(general, x),
        jnp.linalg.inv(general),
        jnp.linalg.det(general),
        factor,
        jax.scipy.linalg.cho_solve((factor, True), x),
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
@pytest.mark.parametrize("function", [elementary_functions, indexing, control_flow, matrices])
def test_ordinary_code_has_the_values_and_the_derivatives_of_jax(function):
    def results(f, x):
        def whole(x):
            return jnp.concatenate([jnp.ravel(array) for array in f(x)])

        return whole(x), jax.jacfwd(whole)(x), jax.grad(total(f))(x), jax.hessian(total(f))(x)

    x = np.random.default_rng(1).uniform(-1.5, 1.5, (11, 3)).astype("f")
    ours, theirs = (jax.jit(jax.vmap(partial(results, f)))(x) for f in (fuse(function), function))
    assert_close(ours, theirs, 1e-3)


@pytest.mark.slow
def test_the_modes_of_differentiation_nest_in_any_order():
    def nested(f):
        def looped(x):
            return jax.lax.scan(lambda y, _: (f(y, x), None), x, length=2)[0]

        pairs = itertools.product((jax.jacfwd, jax.jacrev), repeat=2)
        found = [outer(inner(looped)) for outer, inner in pairs] + [jax.jacrev(jax.hessian(looped))]
        return jax.jit(lambda x: [each(x) for each in found])(jnp.array([0.3, -0.8]))

    def step(y, x):
        return jnp.sin(y * x[::-1]) + y @ y

    assert_close(nested(fuse(step)), nested(step), 1e-4)


def test_a_branch_that_is_not_taken_and_a_kink_have_the_gradient_of_jax():
    def function(x):
        return jax.lax.cond(x > 0, jnp.sqrt, jnp.negative, x) + jax.nn.relu(x)

    assert jax.vmap(jax.grad(fuse(function)))(jnp.array([-1.0, 0, 4])).tolist() == [-1, -1, 1.25]


@pytest.mark.slow
def test_a_kernel_that_is_cut_into_parts_keeps_its_values_and_its_loops():
    def function(x):
        def stirred(y):
            return jax.lax.fori_loop(0, 150, lambda _, y: jnp.sin(y + x[::-1]) / 2 + x, y)

        def body(state):
            size, y = state
            return 2 * size, stirred(y)

        _, found = jax.lax.while_loop(lambda state: state[0] < 9, body, (1 + x @ x, x))
        return stirred(jax.lax.stop_gradient(found)) * x

    x = np.random.default_rng(0).uniform(-1, 1, (11, 10)).astype("f")
    ours = jax.jit(jax.vmap(jax.value_and_grad(total(fuse(function)))))(x)
    theirs = jax.jit(jax.vmap(jax.value_and_grad(total(function))))(x)
    assert_close(ours, theirs, 1e-4)


def test_a_gradient_through_a_loop_of_unknown_length_is_refused():
    halve = fuse(lambda x: jax.lax.while_loop(lambda y: y > 1, lambda y: y / 2, x))
    assert halve(12.0) == 0.75
    with pytest.raises(EngineError, match="while_loop has no derivative"):
        jax.grad(halve)(12.0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: jnp.linalg.eigvalsh(jnp.diag(x)), "'eigh'"),
        (lambda x: jnp.broadcast_to(x, (2000, 3)), "limit is 4,096"),
        (lambda x: x > 0, "float32"),
        (lambda x: x.at[(x > 0).astype(int)].add(x), "cannot be turned into C"),
    ],
)
def test_what_cannot_be_fused_is_named(function, message):
    with pytest.raises(EngineError, match=message):
        fuse(function)(jnp.ones(3))


def test_keyword_arguments_are_inputs_too():
    assert fuse(lambda x, *, scale: scale * x + 1)(2.0, scale=3.0) == 7


@pytest.mark.slow
def test_kernels_that_are_called_from_several_threads_share_one_pool():
    def chain(factor):
        return lambda x: jax.lax.fori_loop(0, 20, lambda _, y: jnp.sin(y) * factor + x, x)

    functions = [chain(factor) for factor in (0.2, 0.4, 0.6)]
    kernels = [jax.jit(jax.vmap(fuse(function))) for function in functions]
    x = np.random.default_rng(0).uniform(-1, 1, (30_001, 4)).astype("f")
    expected = [function(x) for function in functions]
    with ThreadPoolExecutor(6) as executor:
        results = list(executor.map(lambda kernel: np.asarray(kernel(x)), kernels * 20))
    assert_close(results, expected * 20, 1e-5)

    names = {re.search(r"mjx_insert_\w+", kernel.lower(x).as_text())[0] for kernel in kernels}
    pools = [
        ctypes.c_void_p.in_dll(build.library(name), "mjx_insert_thread_pool") for name in names
    ]
    assert len(pools) == len(kernels)
    assert len({pool.value for pool in pools}) == 1
