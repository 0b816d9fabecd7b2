"""Jobs that ask for more rounds, under a toy objective."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mjx_insert.optim import fitting
from mjx_insert.optim.fitting import Job, fit
from mjx_insert.optim.loop import Plan, make_block
from mjx_insert.storage import runs
from tests.optim.support import interrupt_at

LENGTH = 25  # updates in a round, which is not a whole number of blocks
DESCENT = optax.sgd(1.0)


def objective(params, key, progress, goal):
    noise = 0.01 * jax.random.normal(key)
    return (params["x"] - goal + noise) ** 2, {"progress": progress}


def plan_of(seed, index):
    """Return the plan of a round. Each has a new goal."""
    return Plan(seed, (index + 1) * LENGTH, 0.2, (np.float32(index + 1),), index * LENGTH)


def toy_job(folder, seed, count):
    """Return a job of `count` rounds. Like a run, it records them in its folder."""
    folder.mkdir(exist_ok=True)

    def added():
        return len(list(folder.glob("round-*")))

    def finish(_params):
        if added() + 1 == count:
            (folder / "done").touch(exist_ok=False)
            return None
        (folder / f"round-{added()}").touch()
        return plan_of(seed, added())

    return Job(folder, {"x": jnp.zeros(())}, plan_of(seed, added()), DESCENT, finish)


@pytest.fixture(scope="module")
def block():
    return make_block(objective, 4, optimizer=DESCENT)


@pytest.fixture(scope="module")
def unbroken(block, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (params,) = fit([toy_job(folder, 0, 3)], block)
    return SimpleNamespace(result=params["x"], rows=runs.read_metrics(folder))


def test_each_round_trains_on_its_own_plan(unbroken):
    rows = unbroken.rows
    assert unbroken.result == pytest.approx(3, abs=0.02)
    assert [row["update"] for row in rows] == [10, 20, 25, 35, 45, 50, 60, 70, 75]
    assert [row["updates"] for row in rows] == [25] * 3 + [50] * 3 + [75] * 3
    assert [row["progress"] for row in rows] == pytest.approx([0.18, 0.58, 0.88] + [1] * 6)


@pytest.mark.parametrize("update", [25, 35])
def test_a_run_that_stops_at_the_end_of_a_round_or_within_one_resumes_exactly(
    block, unbroken, tmp_path, monkeypatch, update
):
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit([toy_job(tmp_path, 0, 3)], block, interrupt_at(update))
    monkeypatch.undo()
    rows = []
    assert fit([toy_job(tmp_path, 0, 3)], block, rows.append)[0]["x"] == unbroken.result
    assert rows[0]["update"] == update + 10
    losses = [row["loss"] for row in runs.read_metrics(tmp_path)]
    assert losses == [row["loss"] for row in unbroken.rows]


@pytest.mark.slow
def test_each_of_several_seeds_takes_the_rounds_that_it_needs(unbroken, tmp_path):
    jobs = [toy_job(tmp_path / str(seed), seed, count) for seed, count in ((1, 1), (0, 3), (2, 2))]
    results = [each["x"] for each in fit(jobs, make_block(objective, 4, optimizer=DESCENT))]
    np.testing.assert_allclose(results, [1, 3, 2], atol=0.02)
    assert results[1] == pytest.approx(unbroken.result, abs=1e-5)
    assert [len(runs.read_metrics(job.folder)) for job in jobs] == [3, 9, 6]
    assert all((job.folder / "done").exists() for job in jobs)
