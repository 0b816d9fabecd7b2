"""More rounds of training: the loop under a toy objective, and the rule that asks for them."""

import shutil
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from mjx_insert import load_controller
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.corners import run_corners
from mjx_insert.insertion.task import sampling
from mjx_insert.insertion.task.sampling import draw_episode
from mjx_insert.insertion.training import rounds
from mjx_insert.insertion.training.folder import claim_run
from mjx_insert.optim import fitting
from mjx_insert.optim.fitting import Job, fit
from mjx_insert.optim.loop import Plan, learning_rate, make_block
from mjx_insert.storage import runs
from mjx_insert.storage.formats import RoundsRecord
from tests.support import FIXTURES, changed, variant

LENGTH = 25  # updates in a round, which is not a whole number of blocks
DESCENT = optax.sgd(1.0)


def objective(params, key, progress, goal):
    noise = 0.01 * jax.random.normal(key)
    return (params["x"] - goal + noise) ** 2, {"progress": progress}


def plan_of(seed, index):
    """Each round has a new goal."""
    return Plan(seed, (index + 1) * LENGTH, 0.2, (np.float32(index + 1),), index * LENGTH)


def toy_job(folder, seed, count):
    """Like a run, it keeps the rounds that it has added in its folder."""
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
    return fit([toy_job(folder, 0, 3)], block)[0]["x"], runs.read_metrics(folder)


def test_each_round_trains_on_its_own_plan(unbroken):
    result, rows = unbroken
    assert result == pytest.approx(3, abs=0.02)
    assert [row["update"] for row in rows] == [10, 20, 25, 35, 45, 50, 60, 70, 75]
    assert [row["updates"] for row in rows] == [25] * 3 + [50] * 3 + [75] * 3
    assert [row["progress"] for row in rows] == pytest.approx([0.18, 0.58, 0.88] + [1] * 6)


def test_the_rate_warms_up_and_decays_anew_and_is_never_negative():
    first, second = (learning_rate(plan_of(0, i), jnp.arange(2 * LENGTH)) for i in (0, 1))
    np.testing.assert_allclose(second[LENGTH:], first[:LENGTH])
    assert second[LENGTH] < 0.1 < second[LENGTH + 2]
    assert second[-1] < 0.001
    # A damaged checkpoint can take a run back to before its round began.
    assert second.min() > 0


@pytest.mark.parametrize("update", [25, 35])
def test_a_run_that_stops_at_the_end_of_a_round_or_within_one_resumes_exactly(
    block, unbroken, tmp_path, monkeypatch, update
):
    def stop(row):
        if row["update"] == update:
            raise KeyboardInterrupt

    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        fit([toy_job(tmp_path, 0, 3)], block, stop)
    monkeypatch.undo()
    rows = []
    assert fit([toy_job(tmp_path, 0, 3)], block, rows.append)[0]["x"] == unbroken[0]
    assert rows[0]["update"] == update + 10
    losses = [[row["loss"] for row in each] for each in (runs.read_metrics(tmp_path), unbroken[1])]
    assert losses[0] == losses[1]


def test_each_of_several_seeds_takes_the_rounds_that_it_needs(unbroken, tmp_path):
    jobs = [toy_job(tmp_path / str(seed), seed, count) for seed, count in ((1, 1), (0, 3), (2, 2))]
    results = [each["x"] for each in fit(jobs, make_block(objective, 4, optimizer=DESCENT))]
    np.testing.assert_allclose(results, [1, 3, 2], atol=0.02)
    assert results[1] == pytest.approx(unbroken[0], abs=1e-5)
    assert [len(runs.read_metrics(job.folder)) for job in jobs] == [3, 9, 6]
    assert all((job.folder / "done").exists() for job in jobs)


@pytest.fixture(scope="module")
def judged(cell):
    """The shipped controller in the corners of its own cell, and on a belt too fast for it."""
    controller, found = load_controller("conveyor"), {}
    for name, speed in (("passes", 300), ("fails", 900)):
        workcell = variant(cell, conveyor={"speed_mm_s": [0, speed]})
        found[name] = workcell, controller, run_corners(workcell, controller)
    return SimpleNamespace(**found)


def begin(folder, cell, loss=1.0, **training):
    with claim_run(folder, make_workcell(changed(cell, training=training)), {}, resume=False):
        log(folder, loss)


def log(folder, loss, update=10):
    row = {"update": update, "updates": update, "seconds": 0, "skipped": 0, "gradient_norm": 1}
    for _ in range(10):
        runs.append_metrics(folder, row | {"loss": loss})


@pytest.mark.parametrize(
    ("training", "verdict", "added"),
    [
        ({}, "fails", True),
        ({}, "passes", False),
        ({"updates": 50}, "fails", False),
        ({"updates": 50, "extra_rounds": 1}, "fails", True),
        ({"extra_rounds": 0}, "fails", False),
    ],
)
def test_a_round_is_added_only_to_a_missed_cell_that_allows_one(
    cell, judged, tmp_path, training, verdict, added
):
    begin(tmp_path, cell, **training)
    assert rounds.add_round(tmp_path, *getattr(judged, verdict)) == added
    assert RoundsRecord.file.exists(tmp_path) == added


@pytest.mark.parametrize(("sink_mm", "added"), [(0.7, False), (0.9, True), (-0.9, True)])
def test_a_corner_that_only_just_keeps_to_the_seats_height_gets_a_round(
    cell, judged, tmp_path, sink_mm, added
):
    workcell, controller, traces = judged.passes
    sunk = traces[5]._replace(tip=traces[5].tip - [0, 0, sink_mm / 1000])
    begin(tmp_path, cell)
    assert (
        rounds.add_round(tmp_path, workcell, controller, [*traces[:5], sunk, *traces[6:]]) == added
    )
    if added:
        assert 5 in RoundsRecord.read(tmp_path).rounds[0].failed_corners


def test_rounds_go_on_while_the_loss_falls_and_dwell_on_the_corners_that_fail(
    cell, judged, tmp_path
):
    workcell = judged.fails[0]
    begin(tmp_path, cell, extra_rounds=10)
    first, added = rounds.current_plan(tmp_path, workcell), []
    for loss, end in ((1.0, 800), (2.0, 1800), (1.0, 2800), (0.99, 3800)):  # the first ends early
        log(tmp_path, loss, end)
        added.append(rounds.add_round(tmp_path, *judged.fails))
    assert added == [True, True, True, False]
    plan = rounds.current_plan(tmp_path, workcell)
    assert (first.round_start, first.updates, plan.round_start, plan.updates) == (
        0,
        1000,
        2800,
        3800,
    )
    assert plan.learning_rate < first.learning_rate

    def speeds(plan):
        keys = jax.random.split(jax.random.key(0), 2000)
        return each(keys, *plan.conditions).target_vel[:, 1]

    each = jax.jit(jax.vmap(lambda key, hard: draw_episode(workcell, key, hard)[0], (0, None)))
    usual, harder = speeds(first), speeds(plan)
    moved = usual != harder
    assert moved.mean() == pytest.approx(
        sampling.HARD_FRACTION * (1 - sampling.FRESH_FRACTION), abs=0.04
    )
    assert usual.mean() == pytest.approx(0.45, abs=0.03)
    assert (harder[moved] > 0.9).mean() > 0.8


def test_stored_rounds_give_the_plan_to_resume_with(workcell, tmp_path):
    begin(tmp_path, workcell.cell)
    shutil.copy(FIXTURES / "rounds_format_1" / "rounds.json", tmp_path)
    plan = rounds.current_plan(tmp_path, workcell)
    assert (plan.round_start, plan.updates) == (2000, 3000)
    assert 41 in np.flatnonzero(plan.conditions[0].failed)
    assert set(np.flatnonzero(plan.conditions[0].failed)) <= {8, 9, 41}
