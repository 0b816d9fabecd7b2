"""A verdict belongs to its weights and its cell, and no pass replaces a failure."""

import json
import shutil
import warnings

import numpy as np
import pytest

import mjx_insert
from mjx_insert import RunError
from mjx_insert.insertion.evaluation import verdicts
from mjx_insert.insertion.evaluation.verdicts import proven_run
from mjx_insert.storage import runs
from mjx_insert.storage.formats import Evaluation
from tests.insertion.support import metadata, spoil_weights
from tests.support import FIXTURES, cli

RELEASED_FACTORY = FIXTURES / "release_8a7ea2c" / "factory"


@pytest.fixture
def passed(scored_run, tmp_path):
    return shutil.copytree(scored_run, tmp_path / "run")


def edit_verdict(run, **changes):
    Evaluation.read(run).model_copy(update=changes).write(run)


def tighten(run, error_mm):
    file = run / runs.CELL
    file.write_text(file.read_text().replace("error_mm = 0.5", f"error_mm = {error_mm}"))


def stated_verdict(folder):
    word = metadata(folder)["verdict"]
    assert f"VERDICT CONTROLLER_VERDICT_{word.upper()}\n" in (folder / "controller.h").read_text()
    return word


def with_figure(score, name, value):
    """Return the score with one metric of its first episode replaced."""
    column = getattr(score.figures, name).copy()
    column[0] = value
    figures = score.figures._replace(**{name: column})
    return mjx_insert.Score(score.workcell, score.seed, score.episodes, figures)


def test_a_passed_run_is_proven_wherever_it_is_moved_and_however_its_lines_end(passed):
    file = passed / runs.CELL
    file.write_bytes(b"# line 3\r\n" + file.read_bytes().replace(b"\n", b"\r\n"))
    cell, controller = proven_run(passed.rename(passed.with_name("moved")))
    assert cell.bottle == mjx_insert.load_cell("conveyor").bottle
    assert controller.interface == "torque"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (spoil_weights, "belongs to other weights"),
        (lambda run: tighten(run, 0.4), "another cell, or other tolerances"),
        (lambda run: (run / "evaluation.json").unlink(), "it has no verdict"),
        (lambda run: (run / "evaluation.json").write_text("{"), "damaged or unreadable"),
        (lambda run: edit_verdict(run, episodes=999), "too few episodes"),
        (lambda run: edit_verdict(run, failures=["it struck"]), "FAILED.*it struck"),
        (lambda run: edit_verdict(run, passed=False), "FAILED"),
    ],
)
def test_only_a_pass_of_these_weights_in_this_cell_may_move_an_arm(passed, change, cause):
    change(passed)
    with pytest.raises(RunError, match=f"may not move an arm.*{cause}"):
        proven_run(passed)


@pytest.mark.slow
def test_other_weights_in_a_passed_run_are_exported_as_failed(passed, tmp_path):
    spoil_weights(passed)
    with pytest.warns(UserWarning, match="belongs to other weights"):
        mjx_insert.load_controller(passed)
    result = cli("export", passed, "--out", tmp_path / "deploy")
    assert result.returncode == 1
    assert stated_verdict(tmp_path / "deploy") == "failed"


@pytest.mark.slow
def test_a_later_and_larger_score_that_fails_replaces_a_pass_for_good(passed, tmp_path):
    """The limit lies between the mean errors of the first 1,000 episodes and of more."""
    errors = verdicts.read_run(passed).score(1500).figures.error_mm
    means = errors.cumsum() / np.arange(1, 1501)
    first = 1000 + means[999:1400].argmin()
    later = first + 1 + means[first:].argmax()
    tighten(passed, (means[first - 1] + means[later - 1]) / 2)
    assert mjx_insert.evaluate(passed, episodes=first).passed
    proven_run(passed)
    assert not mjx_insert.evaluate(passed, episodes=later).passed
    assert mjx_insert.evaluate(passed, episodes=first).passed
    with pytest.raises(RunError, match=f"FAILED, on {later:,} episodes"):
        proven_run(passed)
    mjx_insert.export(passed, tmp_path / "deploy")
    assert stated_verdict(tmp_path / "deploy") == "failed"


@pytest.mark.slow
def test_one_strike_counts_among_few_episodes_and_a_missed_mean_does_not(passed):
    run = verdicts.read_run(passed)
    few = run.score(3)
    verdicts.keep_score(run, with_figure(few, "error_mm", 1.9))
    proven_run(passed)
    verdicts.keep_score(run, with_figure(few, "struck_neighbour", True))
    with pytest.raises(RunError, match="neighbouring socket or bottle in 1 of 3"):
        proven_run(passed)
    result = cli("evaluate", passed, "--episodes", 3)
    assert result.returncode == 1
    assert "the run's verdict stays FAILED" in result.stderr


def test_the_failure_of_a_run_that_cannot_be_written_counts_too(passed, monkeypatch):
    monkeypatch.setattr(runs, "is_writable", lambda _: False)
    run = verdicts.read_run(passed)
    verdicts.keep_score(run, with_figure(run.score(3), "struck_belt", True))
    assert Evaluation.read(passed).passed
    with pytest.raises(RunError, match="struck the belt"):
        proven_run(passed)
    with pytest.warns(UserWarning, match="FAILED.*struck the belt"):
        mjx_insert.load_controller(passed)


@pytest.mark.slow
def test_a_pass_of_an_earlier_release_is_scored_again_and_may_then_move_an_arm(passed):
    verdict = Evaluation.read(passed)
    earlier = verdict.model_dump(exclude={"controller_sha256", "cell_sha256"})
    (passed / "evaluation.json").write_text(json.dumps(earlier | {"format": 1}))
    with pytest.warns(UserWarning, match="unproven"):
        mjx_insert.load_controller(passed)
    proven_run(passed)
    assert Evaluation.read(passed) == verdict
    with warnings.catch_warnings(action="error"):
        mjx_insert.load_controller(passed)


@pytest.mark.slow
def test_the_released_factory_is_scored_among_neighbours_and_refused(tmp_path):
    run = shutil.copytree(RELEASED_FACTORY, tmp_path / "run")
    assert Evaluation.read(run).passed
    with pytest.raises(RunError, match=r"may not move an arm.*FAILED.*neighbouring socket"):
        proven_run(run)
    mjx_insert.export(run, tmp_path / "deploy")
    assert stated_verdict(tmp_path / "deploy") == "failed"
