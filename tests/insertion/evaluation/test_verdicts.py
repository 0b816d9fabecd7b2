"""A verdict belongs to its weights and its cell, a failure stands, and exports cannot be mixed."""

import itertools
import json
import shutil
import subprocess
import threading
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import mjx_insert
from mjx_insert import RunError
from mjx_insert.insertion.evaluation import verdicts
from mjx_insert.insertion.evaluation.verdicts import proven_run
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.storage import runs
from mjx_insert.storage.files import write_files
from mjx_insert.storage.formats import Evaluation
from tests.support import FIXTURES, cli

RELEASED_FACTORY = FIXTURES / "release_8a7ea2c" / "factory"
FILES = ["controller.h", "controller.c", "example.c", "controller.onnx"]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A run with a verdict of today's format, which no test may change."""
    run = shutil.copytree(PRESET_FOLDER / "conveyor", tmp_path_factory.mktemp("scored") / "run")
    assert verdicts.judge(verdicts.read_run(run)).passed
    return run


@pytest.fixture
def passed(scored, tmp_path):
    return shutil.copytree(scored, tmp_path / "run")


def spoil_weights(run):
    """Add a constant to the network's outputs, so that the bottle misses its seat."""
    with np.load(run / runs.CONTROLLER) as stored:
        arrays = dict(stored)
    last = max(name for name in arrays if name.startswith("bias_"))
    np.savez(run / runs.CONTROLLER, **arrays | {last: arrays[last] + 0.05})


def edit_verdict(run, **changes):
    Evaluation.read(run).model_copy(update=changes).write(run)


def tighten(run, error_mm):
    file = run / runs.CELL
    file.write_text(file.read_text().replace("error_mm = 0.5", f"error_mm = {error_mm}"))


def metadata(folder):
    return {each.key: each.value for each in onnx.load(folder / "controller.onnx").metadata_props}


def stated_verdict(folder):
    word = metadata(folder)["verdict"]
    assert f"VERDICT CONTROLLER_VERDICT_{word.upper()}\n" in (folder / "controller.h").read_text()
    return word


def build(folder, *sources):
    command = ["cc", "-std=c99", "example.c", *(sources or ["controller.c"]), "-lm"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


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


def test_other_weights_in_a_passed_run_are_exported_as_failed(passed, tmp_path):
    spoil_weights(passed)
    with pytest.warns(UserWarning, match="belongs to other weights"):
        mjx_insert.load_controller(passed)
    result = cli("export", passed, "--out", tmp_path / "deploy")
    assert result.returncode == 1
    assert stated_verdict(tmp_path / "deploy") == "failed"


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


def with_figure(score, name, value):
    """Return the score with one figure of its first episode replaced."""
    column = getattr(score.figures, name).copy()
    column[0] = value
    figures = score.figures._replace(**{name: column})
    return mjx_insert.Score(score.workcell, score.seed, score.episodes, figures)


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


def test_the_released_factory_is_scored_among_neighbours_and_refused(tmp_path):
    run = shutil.copytree(RELEASED_FACTORY, tmp_path / "run")
    assert Evaluation.read(run).passed
    with pytest.raises(RunError, match=r"may not move an arm.*FAILED.*neighbouring socket"):
        proven_run(run)
    mjx_insert.export(run, tmp_path / "deploy")
    assert stated_verdict(tmp_path / "deploy") == "failed"


@pytest.fixture(scope="module")
def exports(scored, tmp_path_factory):
    """An export that passed, and an unscored one of other weights. Their runs share a name."""
    folder = tmp_path_factory.mktemp("exports")
    other = shutil.copytree(scored, folder / "run")
    spoil_weights(other)
    (other / "evaluation.json").unlink()
    mjx_insert.export(scored, folder / "passed")
    mjx_insert.export(other, folder / "other")
    return folder


def contents(folder):
    return {name: (folder / name).read_bytes() for name in FILES if (folder / name).exists()}


@pytest.mark.parametrize("renames", range(len(FILES)))
def test_an_export_that_is_killed_leaves_no_header(exports, tmp_path, monkeypatch, renames):
    folder = shutil.copytree(exports / "passed", tmp_path / "deploy")
    count = itertools.count()
    replace = Path.replace

    def rename_or_die(draft, file):
        if file.parent == folder and next(count) == renames:
            shutil.copytree(folder, tmp_path / "killed")  # with the drafts that a kill leaves
            raise KeyboardInterrupt
        return replace(draft, file)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "replace", rename_or_die)
        mjx_insert.export(exports / "run", folder)
    killed = tmp_path / "killed"
    assert not (killed / "controller.h").exists()
    mjx_insert.export(exports / "run", killed)
    assert contents(killed) == contents(exports / "other")
    assert sorted(file.name for file in killed.iterdir()) == sorted(FILES)


def test_two_exports_at_once_leave_one_of_them_whole(exports, scored, tmp_path, monkeypatch):
    """The second begins when the first has moved one file, and gets the time to overtake it."""
    second = threading.Thread(target=mjx_insert.export, args=(scored, tmp_path))
    replace = Path.replace

    def rename_and_wait(draft, file):
        replace(draft, file)
        if second.ident is None:
            second.start()
            second.join(2)

    monkeypatch.setattr(Path, "replace", rename_and_wait)
    mjx_insert.export(exports / "run", tmp_path)
    second.join()
    assert contents(tmp_path) == contents(exports / "passed")


def test_two_writers_of_one_file_do_not_share_a_draft(tmp_path, monkeypatch):
    replace = Path.replace

    def overtaken(draft, file):
        monkeypatch.undo()
        write_files({file: "second"})
        replace(draft, file)

    monkeypatch.setattr(Path, "replace", overtaken)
    write_files({tmp_path / "file": "first"})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


@pytest.mark.parametrize("name", ["controller.h", "controller.c"])
@pytest.mark.parametrize("source", ["other", FIXTURES / "export_format_1"], ids=["new", "old"])
def test_a_header_and_a_source_of_two_exports_do_not_compile(exports, tmp_path, name, source):
    folder = shutil.copytree(exports / "passed", tmp_path / "deploy")
    shutil.copy(exports / source / name, folder)
    result = build(folder, "-c", "controller.c")
    assert result.returncode
    assert "controller.c:" in result.stderr


def test_a_header_does_not_link_with_the_object_file_of_another_export(exports, tmp_path):
    folder = shutil.copytree(exports / "passed", tmp_path / "deploy")
    assert build(folder).returncode == 0
    subprocess.run(["cc", "-c", exports / "other" / "controller.c"], cwd=folder, check=True)
    result = build(folder, "controller.o")
    assert result.returncode
    assert "controller_reset_0x" in result.stderr


def test_a_model_states_the_id_of_its_own_header(exports):
    ids = {name: metadata(exports / name)["export_id"] for name in ("passed", "other")}
    assert ids["passed"] != ids["other"]
    for name, export_id in ids.items():
        assert f"EXPORT_ID {export_id}\n" in (exports / name / "controller.h").read_text()


@pytest.mark.parametrize(
    ("compiler", "cause"),
    [("no-such-compiler", "No C compiler"), ("cc -Dcontrol=0", "The C compiler .* failed")],
)
def test_a_controller_whose_c_does_not_compile_says_so(scored, monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    with pytest.warns(RuntimeWarning, match=f"run in NumPy.*{cause}"):
        mjx_insert.load_controller(scored)
    with warnings.catch_warnings(action="error"):
        mjx_insert.load_controller(scored, generated=False)
