"""The rule that gives a training another round, and the plan of that round."""

import shutil
from collections import namedtuple
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from mjx_insert import load_controller
from mjx_insert.insertion.evaluation.corners import run_corners
from mjx_insert.insertion.task import sampling
from mjx_insert.insertion.task.sampling import draw_episode
from mjx_insert.insertion.training import rounds
from mjx_insert.insertion.training.run_folder import lock_run
from mjx_insert.storage import runs
from mjx_insert.storage.formats import RoundsRecord
from tests.support import FIXTURES, variant

Judged = namedtuple("Judged", "workcell controller corners")


@pytest.fixture(scope="module")
def judged(cell):
    """The shipped controller in its own cell's corner cases, and on a belt too fast for it."""
    controller = load_controller("conveyor")
    found = {}
    for name, speed in (("passes", 300), ("fails", 900)):
        workcell = variant(cell, conveyor={"speed_mm_s": [0, speed]})
        found[name] = Judged(workcell, controller, run_corners(workcell, controller))
    return SimpleNamespace(**found)


def begin(folder, cell, loss=1.0, **training):
    with lock_run(folder, variant(cell, training=training), {}, resume=False):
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
@pytest.mark.slow
def test_a_round_is_added_only_to_a_missed_cell_that_allows_one(
    cell, judged, tmp_path, training, verdict, added
):
    begin(tmp_path, cell, **training)
    assert rounds.add_round_if_needed(tmp_path, *getattr(judged, verdict)) == added
    assert RoundsRecord.file.exists(tmp_path) == added


@pytest.mark.parametrize(("sink_mm", "added"), [(0.7, False), (0.9, True), (-0.9, True)])
@pytest.mark.slow
def test_a_corner_that_only_just_keeps_to_the_seats_height_gets_a_round(
    cell, judged, tmp_path, sink_mm, added
):
    workcell, controller, rollouts = judged.passes
    sunk = rollouts[5]._replace(tip=rollouts[5].tip - [0, 0, sink_mm / 1000])
    begin(tmp_path, cell)
    corners = [*rollouts[:5], sunk, *rollouts[6:]]
    assert rounds.add_round_if_needed(tmp_path, workcell, controller, corners) == added
    if added:
        assert 5 in RoundsRecord.read(tmp_path).rounds[0].failed_corners


@pytest.mark.slow
def test_rounds_go_on_while_the_loss_falls_and_dwell_on_the_corners_that_fail(
    cell, judged, tmp_path
):
    workcell = judged.fails.workcell
    begin(tmp_path, cell, extra_rounds=10)
    first = rounds.current_plan(tmp_path, workcell)
    added = []
    for loss, end in ((1.0, 800), (2.0, 1800), (1.0, 2800), (0.99, 3800)):  # the first ends early
        log(tmp_path, loss, end)
        added.append(rounds.add_round_if_needed(tmp_path, *judged.fails))
    assert added == [True, True, True, False]
    plan = rounds.current_plan(tmp_path, workcell)
    assert (first.round_start, first.updates, plan.round_start, plan.updates) == (
        0,
        1000,
        2800,
        3800,
    )
    assert plan.learning_rate < first.learning_rate

    def speed(key, hard):
        episode, *_ = draw_episode(workcell, key, hard)
        return episode.target_vel[1]

    sample_speeds = jax.jit(jax.vmap(speed, (0, None)))

    def speeds(plan):
        return sample_speeds(jax.random.split(jax.random.key(0), 2000), *plan.conditions)

    usual = speeds(first)
    harder = speeds(plan)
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
    (hard_cases,) = plan.conditions
    assert 41 in np.flatnonzero(hard_cases.failed)
    assert set(np.flatnonzero(hard_cases.failed)) <= {8, 9, 41}
