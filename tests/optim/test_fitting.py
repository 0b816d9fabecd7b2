"""The training loop, its log and its checkpoints, on a problem that compiles at once."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import RunError, TrainingError
from mjx_insert.optim import fitting
from mjx_insert.optim.loop import Plan, initial_state, make_block
from mjx_insert.storage import runs
from tests.support import python

START = {"kernel": np.zeros((3, 2), "f")}
TRUTH = np.arange(6.0).reshape(3, 2) / 6
PLAN = Plan(seed=0, updates=95, learning_rate=0.1)


def regression(params, key, _progress=None):
    error = jax.random.normal(key, (3,)) @ (params["kernel"] - TRUTH)
    return error @ error, {"size": abs(error).sum()}


def fit(folder, objective=regression, plan=PLAN, stop_at=None):
    def on_progress(row):
        if row["update"] == stop_at:
            raise KeyboardInterrupt

    job = fitting.Job(folder, {"kernel": jnp.zeros((3, 2))}, plan)
    return fitting.fit([job], make_block(objective, 8), on_progress)[0]["kernel"]


def losses(folder):
    return [(row["update"], row["loss"]) for row in runs.read_metrics(folder)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, fit(folder)


def test_it_converges_and_logs_each_block(unbroken):
    folder, kernel = unbroken
    np.testing.assert_allclose(kernel, TRUTH, atol=5e-3)
    assert [update for update, _ in losses(folder)] == [*range(10, 100, 10), 95]


def test_another_plan_reuses_the_trace_and_the_seed_decides_the_result():
    traces = []
    block = make_block(lambda *arguments: traces.append(1) or regression(*arguments), 8, 10)
    start = initial_state({"kernel": jnp.zeros((3, 2))})
    plans = [PLAN, PLAN, PLAN._replace(seed=1), Plan(0, 4, 0.01)]
    first, again, other, short = (block(start, plan)[0] for plan in plans)
    assert len(traces) == 1
    assert (first.update, short.update) == (10, 4)
    assert (first.params["kernel"] == again.params["kernel"]).all()
    assert (first.params["kernel"] != other.params["kernel"]).any()


def test_one_process_can_train_again_and_again():
    start = initial_state({"kernel": jnp.zeros((3, 2))})
    assert [make_block(regression, 8, size)(start, PLAN)[0].update for size in (1, 2)] == [1, 2]


def test_resuming_past_a_torn_log_and_a_torn_checkpoint_ends_the_same(unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, stop_at=40)
    (tmp_path / runs.CHECKPOINTS / "50.orbax-checkpoint-tmp").mkdir()
    with (tmp_path / runs.METRICS).open("a") as metrics:
        metrics.write('{"update": 50, "terms": {"a": 1}')
    np.testing.assert_array_equal(fit(tmp_path), unbroken[1])
    assert losses(tmp_path) == losses(unbroken[0])


def wipe(checkpoint):
    for file in checkpoint.rglob("*"):
        if file.is_file():
            file.write_bytes(b"")


def test_a_damaged_checkpoint_falls_back_to_the_one_before_or_is_named(unbroken, tmp_path):
    checkpoints = shutil.copytree(unbroken[0], tmp_path, dirs_exist_ok=True) / runs.CHECKPOINTS
    wipe(checkpoints / "95")
    np.testing.assert_array_equal(fit(tmp_path), unbroken[1])
    wipe(checkpoints)
    with pytest.raises(RunError, match="0 is damaged"):
        fit(tmp_path)


def test_a_run_begun_on_three_devices_ends_on_one_as_if_unbroken(unbroken, tmp_path):
    source = f"""
import pathlib, jax, test_fitting
try:
    test_fitting.fit(pathlib.Path({str(tmp_path)!r}), stop_at=10)
except KeyboardInterrupt:
    print(jax.local_device_count())
"""
    assert python(source, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu") == "3\n"
    assert losses(tmp_path)[0] == pytest.approx(losses(unbroken[0])[0], rel=1e-4)
    np.testing.assert_allclose(fit(tmp_path), unbroken[1], atol=5e-3)


def test_a_few_bad_episodes_are_skipped_and_counted(tmp_path):
    def flaky(params, key, _progress=None):
        loss, extras = regression(params, key)
        return loss * jnp.where(jax.random.uniform(key) < 0.02, jnp.nan, 1), extras

    np.testing.assert_allclose(fit(tmp_path, flaky), TRUTH, atol=0.02)
    assert 3 < runs.read_metrics(tmp_path)[-1]["skipped"] < 35
    for line in (tmp_path / runs.METRICS).read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (lambda params, *_: (jnp.nan * params["kernel"].sum(), {"mine": jnp.nan}), "finite: mine"),
        (lambda params, *_: (jnp.linalg.norm(params["kernel"]), {}), "not its gradient"),
    ],
    ids=["loss", "gradient"],
)
def test_many_bad_updates_in_a_row_stop_with_the_cause(tmp_path, objective, cause):
    with pytest.raises(TrainingError, match=f"20 non-finite updates in a row.*{cause}"):
        fit(tmp_path, objective)


def test_a_job_that_has_enough_stops_there_and_stays_so_when_resumed(tmp_path):
    def fit_until(folder, limit):
        job = fitting.Job(folder, START, PLAN, enough=lambda metrics: metrics.loss.mean() < limit)
        return fitting.fit([job], make_block(regression, 8))[0]["kernel"]

    (full := tmp_path / "full").mkdir()
    fit_until(full, 0)
    early = fit_until(tmp_path, 1.001 * losses(full)[2][1])
    rows = runs.read_metrics(tmp_path)
    assert [(row["update"], row["updates"]) for row in rows] == [(10, 95), (20, 95), (30, 30)]
    assert losses(tmp_path) == losses(full)[:3]
    np.testing.assert_array_equal(fit_until(tmp_path, 0), early)


def test_the_batch_grows_over_its_ramp(tmp_path):
    fitting.fit([fitting.Job(tmp_path, START, PLAN._replace(ramp=40))], make_block(regression, 16))
    batches = [row["batch"] for row in runs.read_metrics(tmp_path)]
    assert batches[:2] == [4, 4]
    assert 4 < batches[2] < batches[3] < 16
    assert set(batches[4:]) == {16}
