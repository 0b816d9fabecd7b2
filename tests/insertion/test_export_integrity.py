"""An export is whole or absent, and the files of two exports cannot be mixed."""

import itertools
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

import mjx_insert
from tests.insertion.support import metadata, spoil_weights
from tests.support import FIXTURES

pytestmark = pytest.mark.slow
FILES = ["controller.h", "controller.c", "example.c", "controller.onnx"]


@pytest.fixture
def passed(scored_run, tmp_path):
    return shutil.copytree(scored_run, tmp_path / "run")


def build(folder, *sources):
    command = ["cc", "-std=c99", "example.c", *(sources or ["controller.c"]), "-lm"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def exports(scored_run, tmp_path_factory):
    """An export that passed, and an unscored one of other weights. Their runs share a name."""
    folder = tmp_path_factory.mktemp("exports")
    other = shutil.copytree(scored_run, folder / "run")
    spoil_weights(other)
    (other / "evaluation.json").unlink()
    mjx_insert.export(scored_run, folder / "passed")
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


def test_two_exports_at_once_leave_one_of_them_whole(exports, scored_run, tmp_path, monkeypatch):
    """A second export starts once the first has moved one file, and has time to overtake it."""
    second = threading.Thread(target=mjx_insert.export, args=(scored_run, tmp_path))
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
