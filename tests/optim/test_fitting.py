"""Whole trainings with their metrics and checkpoints, on a problem that compiles at once."""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mjx_insert import RunError, TrainingError
from mjx_insert.optim.fitting import Job, fit
from mjx_insert.optim.loop import make_block
from mjx_insert.storage import runs
from tests.optim.support import (
    PLAN,
    START,
    TRUTH,
    assert_same_losses,
    fit_kernel,
    interrupt_at,
    losses,
    regression,
)


def test_it_converges_and_logs_each_block(unbroken):
    np.testing.assert_allclose(unbroken.kernel, TRUTH, atol=5e-3)
    assert [update for update, _ in losses(unbroken.folder)] == [*range(10, 100, 10), 95]


def test_resuming_past_a_torn_log_and_a_torn_checkpoint_ends_the_same(block, unbroken, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit_kernel(tmp_path, block, on_progress=interrupt_at(40))
    (tmp_path / runs.CHECKPOINTS / "50.orbax-checkpoint-tmp").mkdir()
    with (tmp_path / runs.METRICS).open("a") as metrics:
        metrics.write('{"update": 50, "terms": {"a": 1}')
    np.testing.assert_array_equal(fit_kernel(tmp_path, block), unbroken.kernel)
    assert losses(tmp_path) == losses(unbroken.folder)


def wipe(checkpoint):
    for file in checkpoint.rglob("*"):
        if file.is_file():
            file.write_bytes(b"")


def test_a_damaged_checkpoint_falls_back_to_the_one_before_or_is_named(block, unbroken, tmp_path):
    shutil.copytree(unbroken.folder, tmp_path, dirs_exist_ok=True)
    checkpoints = tmp_path / runs.CHECKPOINTS
    wipe(checkpoints / "95")
    np.testing.assert_array_equal(fit_kernel(tmp_path, block), unbroken.kernel)
    wipe(checkpoints)
    with pytest.raises(RunError, match="0 is damaged"):
        fit_kernel(tmp_path, block)


@pytest.mark.slow
def test_a_few_bad_episodes_are_skipped_and_counted(tmp_path):
    def flaky(params, key, _progress):
        loss, extras = regression(params, key)
        return loss * jnp.where(jax.random.uniform(key) < 0.02, jnp.nan, 1), extras

    np.testing.assert_allclose(fit_kernel(tmp_path, make_block(flaky, 8)), TRUTH, atol=0.02)
    assert 3 < runs.read_metrics(tmp_path)[-1]["skipped"] < 35
    for line in (tmp_path / runs.METRICS).read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


@pytest.mark.slow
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
        fit_kernel(tmp_path, make_block(objective, 8))


def test_a_job_that_stops_early_stays_stopped_when_resumed(block, tmp_path):
    def fit_until(folder, limit):
        job = Job(folder, START, PLAN, stop_early=lambda metrics: metrics.loss.mean() < limit)
        (params,) = fit([job], block)
        return params["kernel"]

    full = tmp_path / "full"
    full.mkdir()
    fit_until(full, 0)
    _, third_loss = losses(full)[2]
    early = fit_until(tmp_path, 1.001 * third_loss)
    rows = runs.read_metrics(tmp_path)
    assert [(row["update"], row["updates"]) for row in rows] == [(10, 95), (20, 95), (30, 30)]
    assert losses(tmp_path) == losses(full)[:3]
    np.testing.assert_array_equal(fit_until(tmp_path, 0), early)


@pytest.mark.slow
def test_seeds_resume_together_from_different_checkpoints_and_match_single_runs(block, tmp_path):
    plans = [PLAN._replace(seed=seed, updates=14) for seed in range(3)]
    together = [tmp_path / f"together-{seed}" for seed in range(3)]
    alone = [tmp_path / f"alone-{seed}" for seed in range(3)]
    expected = [fit_kernel(folder, block, plan) for folder, plan in zip(alone, plans, strict=True)]
    # The three start at updates 0, 10 and 14.
    together[0].mkdir()
    with pytest.raises(KeyboardInterrupt):
        fit_kernel(together[1], block, plans[1], interrupt_at(10))
    shutil.copytree(alone[2], together[2])

    jobs = [Job(folder, START, plan) for folder, plan in zip(together, plans, strict=True)]
    kernels = [params["kernel"] for params in fit(jobs, make_block(regression, 8))]
    np.testing.assert_allclose(kernels, expected, atol=1e-3)
    for folder, single in zip(together, alone, strict=True):
        assert_same_losses(folder, single, 1e-2)
    np.testing.assert_allclose(fit_kernel(together[0], block, plans[0]), expected[0], atol=1e-3)
