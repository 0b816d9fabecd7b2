"""The kernel of a whole episode, against JAX's own gradients and the MJX engine's."""

import ctypes
import dataclasses
import functools
import logging
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mjx_insert
from mjx_insert import EngineError, LossTerm, fuse
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.codegen.episode import cuda
from mjx_insert.codegen.episode.cpu import CPU
from mjx_insert.codegen.episode.gradient import fuse_gradient
from mjx_insert.codegen.episode.keys import THREEFRY
from mjx_insert.insertion.task import network
from mjx_insert.insertion.task.corners import hard_cases
from mjx_insert.insertion.task.scaling import make_config
from mjx_insert.insertion.task.task import make_task
from mjx_insert.insertion.training.jobs import task_objective
from mjx_insert.optim.loop import weighted_gradient
from mjx_insert.physics.engines import Choice
from mjx_insert.storage import runs
from tests.support import FIXTURES, changed


def keys_of(count, impl=None):
    return jax.random.split(jax.random.key(4, impl=impl), count)


def through_kernel(objective, params, shares, conditions=(), backend=CPU):
    fused = fuse_gradient(objective, params, conditions, backend)
    fused.kernel.wait()

    def run(tables, params):
        inputs = fused.draw(tables, keys_of(len(shares), backend.keys), conditions)
        return fused(tables, params, inputs, shares)

    return jax.jit(run)(fused.tables, params)


def through_jax(objective, params, shares, conditions=()):
    run = functools.partial(weighted_gradient, objective)
    return jax.jit(run)(params, keys_of(len(shares)), shares, conditions)


def assert_agree(found, expected, tolerance):
    for path, own in jax.tree.leaves_with_path(found):
        other = dict(jax.tree.leaves_with_path(expected))[path]
        assert np.linalg.norm(own - other) <= tolerance * np.linalg.norm(other) + 1e-5, path


def recurrent(params, key, gain):
    """It has all that an episode has: draws, a loop, layers, a fused step, and sums over rows."""
    noise = jax.random.normal(key, (7, 3)) * gain
    move = fuse(lambda x, u: (jnp.sin(x) + jnp.clip(u, -0.4, 0.5) / (2 + x**2), x * 0 + 1, u))

    def step(state, row):
        hidden = jnp.tanh(jnp.concatenate([state, row]).dot(params["in"]) + params["bias"])
        moved, ones, _ = move(state, hidden.dot(params["out"]))
        return moved * ones + jax.lax.stop_gradient(state) / 9, moved

    rows = jax.lax.scan(step, noise[0], noise)[1]
    lengths = jax.vmap(fuse(lambda row: jnp.sqrt((row**2).sum())))(rows)
    tail = jnp.where(rows[1:, 0] > 0, abs(jnp.diff(lengths)), jnp.cos(rows[:-1, 1])).sum()
    return tail + rows.max() + (params["out"] ** 2).mean(), {
        "last": lengths[-1],
        "one": 1.0 + 0 * gain,
    }


def random_params(seed, units):
    draw = np.random.default_rng(seed).normal
    shapes = {"in": (6, units), "bias": (units,), "out": (units, 3), "unused": (2,)}
    return {name: jnp.asarray(draw(size=shape) / 3, "f") for name, shape in shapes.items()}


@pytest.mark.parametrize(("batch", "units"), [(1, 5), (17, 16), (33, 37), (1100, 8)])
def test_any_batch_and_width_give_the_gradient_of_jax(batch, units):
    shares = jnp.asarray(np.random.default_rng(batch).uniform(size=batch), "f").at[40:60].set(0)
    given = recurrent, random_params(batch, units), shares, (jnp.float32(0.7),)
    assert_agree(through_kernel(*given), through_jax(*given), 1e-4)


def test_a_large_adjoint_is_skipped_only_where_no_lane_needs_it():
    long = fuse(lambda x: functools.reduce(lambda y, _: jnp.sin(y) + x / 9, range(60), x))

    def objective(params, key):
        rare = jax.random.uniform(key, (40,)) < 0.05
        return jnp.where(rare, jax.vmap(long)(params), 0).sum(), {}

    given = objective, jnp.linspace(0, 1, 40), jnp.ones(19)
    assert_agree(through_kernel(*given), through_jax(*given), 1e-5)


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
    "last",
    [
        clipped_gradient,
        jax.scipy.special.gammaln,
        jnp.sort,
        lambda x: x * abs(jnp.fft.fft(jnp.arange(3.0))),
        lambda x: x * jax.jit(lambda: jax.random.normal(jax.random.key(0)))(),
    ],
)
def test_what_cannot_be_turned_into_c_is_refused_and_never_wrong(last):
    with pytest.raises(EngineError, match="cannot be turned into C"):
        fuse_gradient(lambda params, key: (last(params).sum(), {}), jnp.ones(3), (), CPU)


def test_odd_constants_and_jitted_fused_functions_join_the_kernel():
    wave = jax.jit(fuse(jnp.sin))

    def objective(params, key):
        given = wave(jax.random.normal(key, (3,))) * jax.nn.softplus(jnp.arange(3.0))
        return jnp.where(params > -9, wave(params) * given, jnp.nan).sum(), {}

    given = objective, jnp.ones(3), jnp.ones(5)
    assert_agree(through_kernel(*given), through_jax(*given), 1e-5)
    with jax.default_matmul_precision("highest"):
        assert jax.grad(lambda x: wave(x).sum())(jnp.zeros(3)).tolist() == [1, 1, 1]


def episode_problem(name, engine="fused", spread=0.02):
    """Near a trained controller, so that the bottle reaches the socket and every term is live.

    At the controller itself the errors are a few roundings, and the gradient is noise. Contact
    is still soft: at full strength, a rounding of the weights moves JAX's own gradient by 9%.
    """
    workcell = make_workcell(mjx_insert.load_cell(name))
    trained, draw = mjx_insert.load_controller(name), np.random.default_rng(0).normal
    params = network.to_params(trained.layers, trained.return_layers)
    params = jax.tree.map(lambda x: x + jnp.asarray(spread * draw(size=x.shape), "f"), params)
    conditions = jax.device_put((np.float32(0.3), hard_cases(workcell, [3, 42])))
    return task_objective(make_task(workcell, engine), {}), params, jnp.full(4, 0.25), conditions


def assert_most_agree(found, expected, count, tolerance):
    """In an episode or two, a rounding takes a joint out of stiction, or moves an impact."""

    def each_episode(through, objective, params, _, conditions):
        return jax.vmap(lambda shares: through(objective, params, shares, conditions))(
            jnp.eye(count)
        )

    results = each_episode(through_kernel, *found), each_episode(through_jax, *expected)
    for (path, own), other in zip(
        jax.tree.leaves_with_path(results[0]), jax.tree.leaves(results[1]), strict=True
    ):
        apart, size = (np.linalg.norm(x.reshape(count, -1), axis=1) for x in (own - other, other))
        assert np.median(apart - tolerance * size) <= 1e-5, path


@pytest.mark.parametrize("name", ["conveyor", "factory"])
def test_an_episode_has_the_loss_and_the_gradient_of_the_mjx_engine(name, quick_compiles):
    assert_most_agree(episode_problem(name), episode_problem(name, "mjx"), 5, 2e-3)


@pytest.mark.parametrize(
    ("name", "spread", "tolerance"), [("line", 0.02, 2e-3), ("tight", 0.01, 1e-2)]
)
def test_so_has_one_with_a_delay_or_with_contact(name, spread, tolerance):
    problem = episode_problem(name, spread=spread)
    assert_most_agree(problem, problem, 11, tolerance)


def compiled_parts(cell):
    """The C of each routine, and XLA's part of the program."""
    workcell = make_workcell(cell)
    config, bodies = make_config(workcell), []
    layers = [network.random_layers(cell, config, i) for i in range(1 + bool(cell.cycle))]
    backend = CPU._replace(number=lambda body: bodies.append(body) or 0)
    conditions = np.float32(1), hard_cases(workcell, [])
    objective = task_objective(make_task(workcell, "fused"), {})
    fused = fuse_gradient(objective, network.to_params(*layers), conditions, backend)
    draw = jax.jit(fused.draw, keep_unused=True)
    return sorted(bodies), draw.lower(fused.tables, keys_of(2, THREEFRY), conditions).as_text()


@pytest.mark.parametrize("name", ["conveyor", "factory"])
def test_another_product_compiles_nothing(name):
    cell = mjx_insert.load_cell(name)
    parts = compiled_parts(cell)
    for seed in range(3):
        draw = functools.partial(np.random.default_rng(seed).uniform, 0.8, 1.2)

        def scaled(table, *keys, draw=draw):
            own = getattr(cell, table)
            return {
                key: np.round(np.multiply(getattr(own, key), draw()), 2).tolist() for key in keys
            }

        outline = ["size_mm"] if cell.bottle.size_mm else ["diameter_mm"]
        bottle = scaled("bottle", "height_mm", "mass_kg", *outline)
        tables = {
            "bottle": bottle | ({"corner_radius_mm": 12.0} if cell.bottle.size_mm else {}),
            "tool": scaled("tool", "mass_kg", "center_of_mass_mm", "length_mm"),
            "socket": scaled("socket", "position_mm", "spread_mm", "clearance_mm", "depth_mm"),
            "conveyor": scaled("conveyor", "speed_mm_s"),
            "imperfections": scaled("imperfections", "target_noise_mm", "joint_speed_noise_deg_s"),
            "loss": scaled("loss", "goal_position", "goal_tilt", "socket"),
        }
        other = compiled_parts(changed(cell, **tables))
        assert [a == b for a, b in zip(other[0], parts[0], strict=True)] == [True] * len(parts[0])
        assert other[1] == parts[1]


def test_a_term_that_cannot_join_the_kernel_trains_all_the_same(cell, tmp_path, caplog):
    def losses(name, last):
        terms = {"own": LossTerm(1.0, lambda attempt: last(attempt.trajectory.qvel).sum())}
        mjx_insert.train(cell, tmp_path / name, updates=2, engine="fused", extra_terms=terms)
        return runs.read_metrics(tmp_path / name)[0]["terms"]

    with caplog.at_level(logging.INFO, "mjx_insert"):
        inside = losses("inside", jnp.square)
        assert "cannot be one kernel" not in caplog.text
        outside = losses("outside", lambda speeds: jnp.sort(speeds**2))
        assert "'sort' cannot be turned into C" in caplog.text
    assert inside == pytest.approx(outside, rel=1e-2, abs=1e-3)


def on_cpu_threads(folder, source):
    """Compiles CUDA as C++, against a stand-in for its runtime."""
    flags = "-std=c++20", "-O0", "-w", "-shared", "-fPIC", "-pthread", f"-I{jax.ffi.include_dir()}"
    rest = "-include", FIXTURES / "warp_on_cpu.h", "-x", "c++", "-", "-o", folder / "kernel.so"
    subprocess.run(["c++", *flags, *rest], input=source, text=True, check=True)
    return ctypes.CDLL(folder / "kernel.so")


def emulated(folder):
    load = functools.partial(on_cpu_threads, folder)
    return cuda.CUDA._replace(build=functools.partial(cuda.build_kernel, load, "cpu"))


@pytest.mark.parametrize("most", [cuda.MAX_FLOATS, 1], ids=["side by side", "in turns"])
def test_the_arithmetic_of_the_cuda_kernel_on_several_warps(tmp_path, monkeypatch, most):
    monkeypatch.setattr(cuda, "MAX_FLOATS", most)
    monkeypatch.setattr(cuda, "header", lambda name, own=cuda.header: f"// {most}\n{own(name)}")
    given = recurrent, random_params(0, 37), jnp.linspace(0.1, 1, 70), (jnp.float32(0.7),)
    assert_agree(through_kernel(*given, emulated(tmp_path)), through_jax(*given), 1e-4)


def test_the_cuda_kernel_of_an_episode_agrees_with_the_cpu_s(tmp_path):
    problem = episode_problem("conveyor")
    assert_agree(through_kernel(*problem, emulated(tmp_path)), through_kernel(*problem), 1e-3)


def test_nvcc_compiles_the_kernel_of_an_episode(workcell):
    if cuda.find_nvcc() is None:
        pytest.skip("there is no nvcc")
    libraries, (_, params, _, conditions) = [], episode_problem("conveyor")
    task = dataclasses.replace(make_task(workcell), choice=Choice("fused", "", cuda=True))

    def build(assembly, _):
        libraries.append(cuda.compile_with_nvcc(cuda.cuda_source(assembly), "9.0"))

    fuse_gradient(task_objective(task, {}), params, conditions, cuda.CUDA._replace(build=build))
    assert libraries[0].handler


def test_cuda_is_refused_by_name_without_a_gpu(cell, tmp_path):
    if jax.default_backend() != "cpu":
        pytest.skip("there is a GPU")
    with pytest.raises(EngineError, match="no NVIDIA GPU"):
        mjx_insert.train(cell, tmp_path / "run", engine="cuda")
    assert not (tmp_path / "run").exists()
