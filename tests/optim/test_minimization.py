"""`minimize`, against closed forms and against Optax run by hand."""

import dataclasses
import json
import shutil
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from mjx_insert import InputError, RunError, TrainingError, minimize
from mjx_insert.storage import runs
from tests.optim.support import process_pair, wait_for, worker_command
from tests.support import FIXTURES

TRUTH = np.array([1.0, -2.0, 0.5], np.float32)
START = {"weights": np.zeros(3), "bias": 0.0}
SETTINGS = {"updates": 30, "batch": 5, "learning_rate": 0.2, "seed": 3}


def regression(params, key):
    inputs = jax.random.normal(key, (3,))
    error = inputs @ (params["weights"] - TRUTH) + params["bias"] - 1
    return error**2, {"error": jnp.abs(error), "close": jnp.abs(error) < 0.1}


def quadratic(params, _):
    return sum(((leaf - 2) ** 2).sum() for leaf in jax.tree.leaves(params))


def stop(row):
    raise KeyboardInterrupt


def assert_close(first, second, tolerance=0.0):
    assert jax.tree.structure(first) == jax.tree.structure(second)
    for one, other in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance)


def test_it_finds_the_minimum_and_writes_nothing_unless_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = []
    found = minimize(regression, START, updates=205, learning_rate=0.1, on_progress=rows.append)
    assert_close(found, {"weights": TRUTH, "bias": 1.0}, 1e-2)
    assert [row["update"] for row in rows] == [*range(10, 201, 10), 205]
    assert rows[0]["close"] < 0.2 < rows[-1]["close"] == 1
    assert not any(tmp_path.iterdir())
    assert capsys.readouterr() == ("", "")


class Gains(NamedTuple):
    stiffness: float
    unused: np.ndarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Everything:
    gains: Gains
    network: nnx.Module
    others: dict


@pytest.mark.slow
def test_any_pytree_is_trained_stored_and_restored(tmp_path):
    others = {"a.b": 1.0, "a": {"b": jnp.ones(2, jnp.bfloat16)}, "c/d": [None, np.float64(3)]}
    start = Everything(Gains(0.5, np.zeros((0, 3))), nnx.Linear(2, 2, rngs=nnx.Rngs(0)), others)
    options = {"updates": 20, "batch": 1, "optimizer": optax.sgd(0.4)}
    found = minimize(quadratic, start, tmp_path, **options)
    expected = jax.tree.map(lambda leaf: np.full(np.shape(leaf), 2.0), start)
    assert_close(optax.tree.cast(found, jnp.float32), expected, 1e-5)
    np.testing.assert_allclose(found.network(jnp.ones(2)), 6, rtol=1e-5)
    assert found.others["a"]["b"].dtype == jnp.bfloat16
    again = minimize(quadratic, start, tmp_path, resume=True, on_progress=stop, **options)
    assert_close(optax.tree.cast(again, jnp.float32), optax.tree.cast(found, jnp.float32))


def valley(params, _=None):
    return ((params["weights"] - TRUTH * params["bias"]) ** 2).sum() + jnp.cosh(params["bias"] - 3)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.adamw(optax.linear_schedule(0.1, 0.0, 20), mask={"weights": True, "bias": False}),
        optax.noisy_sgd(0.01, key=0),
        optax.lbfgs(),
    ],
    ids=["masked with a schedule", "with a random key", "with a line search"],
)
@pytest.mark.slow
def test_an_optimizer_takes_its_own_steps_across_a_resume(tmp_path, optimizer):
    @jax.jit
    def by_hand(params, state):
        value, gradient = jax.value_and_grad(valley)(params)
        steps, state = optimizer.update(
            gradient, state, params, value=value, grad=gradient, value_fn=valley
        )
        return optax.apply_updates(params, steps), state

    expected = jax.tree.map(jnp.float32, START)
    state = optimizer.init(expected)
    for _ in range(12):
        expected, state = by_hand(expected, state)
    options = {"updates": 12, "batch": 2, "optimizer": optimizer, "resume": True}
    with pytest.raises(KeyboardInterrupt):
        minimize(valley, START, tmp_path, on_progress=stop, **options)
    assert_close(minimize(valley, START, tmp_path, **options), expected, 1e-4)


@pytest.fixture(scope="module")
def unbroken():
    rows = []
    params = minimize(regression, START, on_progress=rows.append, **SETTINGS)
    return SimpleNamespace(params=params, rows=rows)


@pytest.fixture
def half_done(tmp_path):
    """A folder in format 1 that was stopped at update 10."""
    return shutil.copytree(FIXTURES / "minimize_format_1", tmp_path / "out")


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, unbroken):
    with pytest.raises(KeyboardInterrupt):
        minimize(regression, START, tmp_path, on_progress=stop, **SETTINGS)
    assert_close(minimize(regression, START, tmp_path, resume=True, **SETTINGS), unbroken.params)
    losses = [row["loss"] for row in runs.read_metrics(tmp_path)]
    assert losses == [row["loss"] for row in unbroken.rows]


@pytest.mark.slow
def test_format_1_resumes(half_done, unbroken):
    rows = []
    found = minimize(regression, START, half_done, resume=True, on_progress=rows.append, **SETTINGS)
    assert [row["update"] for row in rows] == [20, 30]
    assert_close(found, unbroken.params, 1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "Use the resume option"),
        ({"seed": 4}, "seed was 3 and is now 4"),
        ({"batch": 6, "updates": 40}, "updates was 30 and is now 40; batch was 5"),
        ({"learning_rate": 0.1}, "learning_rate was 0.2"),
        ({"params": START | {"more": 1.0}}, "more"),
        ({"params": START | {"bias": 0.5}}, "the start has changed"),
        ({"objective": lambda *both: 2 * regression(*both)[0]}, "the objective has changed"),
    ],
)
@pytest.mark.slow
def test_resuming_refuses_a_change(half_done, change, message):
    arguments = {"objective": regression, "params": START, "resume": True} | SETTINGS | change
    with pytest.raises(RunError, match=message):
        minimize(out=half_done, **arguments)
    assert len(runs.read_metrics(half_done)) == 1


@pytest.mark.slow
def test_resuming_refuses_another_optimizer(tmp_path):
    minimize(quadratic, 0.0, tmp_path, updates=1, optimizer=optax.adam(0.1))
    for other in optax.adam(0.11), optax.sgd(0.1):
        with pytest.raises(RunError, match="the optimizer has changed"):
            minimize(quadratic, 0.0, tmp_path, updates=1, optimizer=other, resume=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objective": 3}, "Give a function"),
        ({"objective": lambda params, _: params["weights"]}, r"loss has the shape \(3,\)"),
        ({"objective": lambda *_: None}, "loss is a NoneType"),
        ({"objective": lambda *_: 1}, "Return a float"),
        ({"objective": lambda *_: (1.0, 2.0)}, "a dict of named scalars"),
        ({"objective": lambda *_: (1.0, {"loss": 2.0})}, "itself logs 'loss'"),
        ({"objective": lambda *_: (1.0, {"row": jnp.ones(2)})}, "row has the shape"),
        ({"params": {"count": 3}}, r"params\['count'\] is of the type int"),
        ({"params": [np.array([np.nan])]}, r"params\[0\] is not finite"),
        ({"params": {}}, "no numbers"),
        ({"updates": 1e3}, "updates is 1000.0"),
        ({"batch": 0}, "batch is 0"),
        ({"seed": -1}, "seed is -1"),
        ({"learning_rate": float("nan")}, "positive number"),
        ({"optimizer": optax.adam}, "such as optax.adam"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.1}, "Leave learning_rate out"),
        ({"optimizer": optax.masked(optax.adam(0.1), {"other": True})}, "cannot update"),
        ({"out": None, "resume": True}, "folder to resume"),
        ({"on_progress": True}, "such as print"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, change, message):
    arguments = {"objective": regression, "params": START, "out": tmp_path / "out"} | change
    with pytest.raises(InputError, match=message):
        minimize(**arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_loss_that_is_never_finite_stops_with_advice_for_any_objective():
    with pytest.raises(TrainingError, match=r"loss was not finite\. Check the objective"):
        minimize(lambda x, _: jnp.log(x), -1.0)


def minimize_together():
    searched = minimize(regression, START, updates=3, batch=5, optimizer=optax.lbfgs())
    resumed = minimize(regression, START, "out", resume=True, **SETTINGS)
    with pytest.raises(InputError, match=r"seed is 1, but 0 in process 0.*same arguments"):
        minimize(regression, START, seed=jax.process_index())
    print(json.dumps([each["weights"].tolist() for each in (searched, resumed)]))


@pytest.mark.slow
def test_three_devices_in_two_processes_give_what_one_does(tmp_path, unbroken):
    shutil.copytree(FIXTURES / "minimize_format_1", tmp_path / "0" / "out")
    command = worker_command(minimize_together)
    with process_pair(tmp_path, command, devices=(2, 1)) as processes:
        results = list(map(wait_for, processes))
    searched = minimize(regression, START, updates=3, batch=5, optimizer=optax.lbfgs())
    for result in results:
        assert result.returncode == 0, result.stderr
        found = json.loads(result.stdout.splitlines()[-1])
        np.testing.assert_allclose(
            found, [searched["weights"], unbroken.params["weights"]], atol=1e-4
        )
    assert not any((tmp_path / "1").iterdir())
