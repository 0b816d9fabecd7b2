"""The code generator, against JAX running the same functions."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import python

from mjx_insert import EngineError, fuse
from mjx_insert.codegen.compiler import compiler_problem

MATRIX = np.array([[0, 1, 0], [2, 0, -1.0], [0.5, 0.25, 3]])


def everything(state, scale):
    a, b = state["a"], state["b"]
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
@pytest.mark.parametrize("batch", [1, 37, 70_001])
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


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (jnp.sort, "'sort'"),
        (lambda x: jnp.broadcast_to(x, (2000, 3)), "limit is 4,096"),
        (lambda x: x > 0, "float32"),
        (lambda x: x[(x[0] > 0).astype(int)], "cannot be turned into C"),
    ],
)
def test_what_cannot_be_fused_is_named(function, message):
    with pytest.raises(EngineError, match=message):
        fuse(function)(jnp.ones(3))


PROGRAM = "import mjx_insert; print(mjx_insert.fuse(lambda x: x * x + 1)(3.0))"


def test_racing_builds_and_a_damaged_cache_give_one_good_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    racers = [
        subprocess.Popen([sys.executable, "-c", PROGRAM], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert [racer.communicate()[0] for racer in racers] == [b"10.0\n"] * 3
    [kernel] = (tmp_path / "mjx-insert" / "kernels").iterdir()
    built = kernel.stat().st_mtime_ns
    assert python(PROGRAM) == "10.0\n"
    assert kernel.stat().st_mtime_ns == built
    kernel.write_bytes(kernel.read_bytes()[:5000])
    assert python(PROGRAM) == "10.0\n"


def test_another_compiler_or_cpu_gets_another_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for compiler in ("cc", "cc -DANOTHER_FEATURE"):
        monkeypatch.setenv("CC", compiler)
        assert fuse(lambda x: 7 * x)(3.0) == 21
    assert len(list((tmp_path / "mjx-insert" / "kernels").iterdir())) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert fuse(lambda x: 9 * x)(3.0) == 27


@pytest.mark.parametrize(
    ("compiler", "message"),
    [("no-such-cc", "No C compiler"), ("false", "failed"), ("cc -lno-such-library", "failed")],
)
def test_a_missing_or_broken_compiler_is_named(monkeypatch, compiler, message):
    monkeypatch.setenv("CC", compiler)
    assert message in compiler_problem()
