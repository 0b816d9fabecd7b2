"""A write that fails, as on a full disk, gives one message and loses nothing."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

import mjx_insert
from mjx_insert import RunError
from mjx_insert.storage.files import write_files
from tests.storage.support import contents
from tests.support import COMMAND, FIXTURES, ROOT, cli

RELEASE = FIXTURES / "release_0.1"


def with_full_disk(kilobytes, *arguments, cwd):
    """Run a command that can write no file beyond this size."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024 * kilobytes,) * 2)

    # Without -B, Python would keep the bytecode that the limit cut short, and fail on it later.
    command = [COMMAND[0], "-B", *COMMAND[1:], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, preexec_fn=limit)


def assert_one_message(result):
    assert result.returncode == 2, result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: Cannot write"), result.stderr
    assert result.stderr.lower().count("error:") == 1, result.stderr
    assert "Traceback" not in result.stderr
    assert "Warning" not in result.stderr


def test_files_are_replaced_together_or_not_at_all(tmp_path):
    write_files({tmp_path / "first": "old", tmp_path / "blocker": ""})
    before = contents(tmp_path)
    with pytest.raises(RunError, match=r"Cannot write .*second"):
        write_files({tmp_path / "first": "new", tmp_path / "blocker" / "second": "new"})
    assert contents(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kilobytes", "command"),
    [
        (16, "export line --out deploy"),  # the header fits, and the source does not
        (0, "init new.toml"),
        (16, "show conveyor --out cell.png"),
        (16, "report run --episodes 2"),
        (0, "evaluate run --sweep speed_mm_s --values 100 --episodes 2"),
        (16, "actuator evaluate rotor swing.csv"),
        (16, "actuator predict rotor swing.csv"),
    ],
)
def test_a_full_disk_leaves_every_earlier_file_whole(
    tmp_path, tmp_path_factory, run_copy, kilobytes, command
):
    shutil.copytree(FIXTURES / "export_format_1", tmp_path / "deploy")
    shutil.copy(RELEASE / "swing.csv", tmp_path)
    model = (RELEASE / "half_fitted" / "best.npz").read_bytes()
    earlier = {"cell.png": "mjx-insert show", "rotor/actuator.npz": model}
    earlier |= {f"{each}/report.html": "mjx-insert report</title>" for each in ("run", "rotor")}
    write_files({tmp_path / name: content for name, content in earlier.items()})
    if command.startswith("actuator"):
        # With its kernel in the cache, the command gets as far as the files that it replaces.
        copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("roomy"), dirs_exist_ok=True)
        with_room = cli(*command.split(), cwd=copy)
        assert with_room.returncode == 0, with_room.stderr
    before = contents(tmp_path)
    assert_one_message(with_full_disk(kilobytes, *command.split(), cwd=tmp_path))
    assert contents(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "train conveyor",
        "fastest conveyor",
        f"codesign {ROOT / 'examples' / 'paddle.py'}",
        f"actuator fit {RELEASE / 'swing.csv'} --robot {RELEASE / 'rotor.xml'}",
    ],
    ids=["train", "fastest", "codesign", "fit"],
)
def test_long_work_on_a_full_disk_ends_before_it_begins(tmp_path, command):
    assert_one_message(with_full_disk(0, *command.split(), "--out", "out", cwd=tmp_path))
    assert contents(tmp_path) == {}


@pytest.mark.slow
def test_a_training_that_fills_the_disk_keeps_its_checkpoint_and_resumes(tmp_path):
    run = shutil.copytree(RELEASE / "half_trained", tmp_path / "run")
    before = contents(run / "checkpoints")
    command = ["train", "run/cell.toml", "--out", "run"]
    assert_one_message(with_full_disk(4, *command, "--resume", cwd=tmp_path))
    assert contents(run / "checkpoints").items() >= before.items()
    mjx_insert.train(run / "cell.toml", run, resume=True, engine="fused")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["update"] for row in rows] == [10, 20, 30]


@pytest.mark.slow
def test_a_score_is_printed_even_if_it_cannot_be_stored(tmp_path, run_copy):
    (run_copy / "evaluation.json").unlink()
    result = with_full_disk(0, "evaluate", "run", "--json", cwd=tmp_path)
    assert_one_message(result)
    assert json.loads(result.stdout)["passed"]


def test_two_writers_of_one_file_do_not_share_a_draft(tmp_path, monkeypatch):
    replace = Path.replace

    def overtaken(draft, file):
        monkeypatch.undo()
        write_files({file: "second"})
        replace(draft, file)

    monkeypatch.setattr(Path, "replace", overtaken)
    write_files({tmp_path / "file": "first"})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]
