"""A run folder whose files were cut or edited is refused, or is mended without loss."""

import re
import shutil

import numpy as np
import pydantic
import pytest

import mjx_insert
from mjx_insert import RunError
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.snapshot import read_run_cell
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.sweeps import kept_sweeps
from mjx_insert.insertion.training.run_folder import lock_run, store_warm_start
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.storage.files import write_files
from mjx_insert.storage.formats import Evaluation
from tests.storage.support import contents
from tests.support import FIXTURES, ROOT, cli

CELLS = ROOT / "experiments" / "cells"


def begin(folder, cell_file):
    with lock_run(folder, make_workcell(read_cell(cell_file)), {}, resume=False):
        return folder


def as_released(run):
    """Rewrite a run as release 0.1 had it: with no record of its cell, and without later keys."""
    (run / "run.json").write_text('{"format": 1}')
    text = (run / "cell.toml").read_text()
    (run / "cell.toml").write_text(re.sub(r"(?s)goal_yaw = .*neighbour = 1.0\n", "", text))


@pytest.mark.slow
@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("source", [PRESET_FOLDER / "line.toml", CELLS / "guide_rail.toml"])
def test_a_runs_cell_that_is_cut_anywhere_is_refused_or_means_the_same(tmp_path, source, released):
    run = begin(tmp_path, source)
    if released:
        as_released(run)
    whole = read_run_cell(run)
    text = (run / "cell.toml").read_bytes()
    refused = []
    for length in range(len(text)):
        (run / "cell.toml").write_bytes(text[:length])
        try:
            assert read_run_cell(run).model_dump() == whole.model_dump(), text[:length][-40:]
        except RunError as error:
            refused.append(str(error))
    assert len(refused) > len(text) - 5
    assert all("cell.toml is not the cell that was trained" in each for each in refused)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["evaluate", "report", "export --out deploy"])
def test_no_command_takes_a_cell_that_has_lost_its_imperfections(tmp_path, command):
    file = shutil.copytree(PRESET_FOLDER / "line", tmp_path / "run") / "cell.toml"
    file.write_text(file.read_text().partition("[imperfections]")[0])
    before = contents(tmp_path)
    result = cli(*command.split(), "run", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "run/cell.toml is not the cell that was trained" in result.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("guide_rail", "cell.toml", "clearance_mm = 1.0", "clearance_mm = 2.0", "was 1.0 and is"),
        ("guide_rail", "cell.toml", "error_mm = 0.5", "error_mm = 5.0", "tolerances.error_mm"),
        ("calibrated", "robot/calibration.yaml", "z: 0.16", "z: 0.161", "yaml has changed"),
        ("seven_joints", "robot/scene.xml", 'mass="2.5"', 'mass="2.6"', "xml has changed"),
    ],
)
def test_an_edit_to_what_a_run_was_trained_on_is_named(tmp_path, name, file, old, new, message):
    file = begin(tmp_path, CELLS / f"{name}.toml") / file
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))  # as version control may
    assert read_run_cell(tmp_path).model_dump() == read_cell(CELLS / f"{name}.toml").model_dump()
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(RunError, match=message):
        read_run_cell(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [b"", b'{"format": 1, "epis', b"[]", b'{"format": 1}', b"\xff\0"]
)
def test_evaluate_replaces_a_damaged_score(run_copy, damage):
    (run_copy / "evaluation.json").write_bytes(damage)
    with pytest.warns(UserWarning, match="mjx-insert evaluate"):
        mjx_insert.load_controller(run_copy)
    assert Evaluation.read_if_intact(run_copy) is None
    if damage.endswith(b"epis"):
        assert cli("evaluate", run_copy, "--episodes", 5).returncode == 0
        stored = Evaluation.read(run_copy)
        assert (stored.episodes, stored.passed) == (1000, True)


@pytest.mark.slow
def test_a_score_from_a_later_release_is_never_replaced(run_copy):
    later = '{"format": 99}'
    (run_copy / "evaluation.json").write_text(later)
    assert "Upgrade mjx-insert" in cli("evaluate", run_copy).stderr
    assert (run_copy / "evaluation.json").read_text() == later


@pytest.mark.slow
def test_a_sweep_replaces_a_damaged_one(run_copy):
    write_files({run_copy / "sweeps" / "speed_mm_s.json": '{"format": 1, "na'})
    cli("evaluate", run_copy, "--sweep", "speed_mm_s", "--values", 100, "--episodes", 2)
    assert [point.value for point in kept_sweeps(run_copy)["speed_mm_s"].points] == [100]


@pytest.mark.slow
def test_resuming_makes_a_damaged_controller_again(tmp_path):
    run = shutil.copytree(FIXTURES / "run_format_1", tmp_path / "run")
    file = run / "controller.npz"
    with np.load(file) as arrays:
        kernel = arrays["kernel_0"]
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RunError, match=r"controller\.npz is damaged.*--resume"):
        mjx_insert.evaluate(run)
    controller = mjx_insert.train(run / "cell.toml", run, resume=True, engine="fused")
    np.testing.assert_array_equal(controller.layers[0][0], kernel)


def test_a_format_refuses_a_key_that_its_model_lacks(run_copy):
    score = Evaluation.read(run_copy).model_dump()
    with pytest.raises(pydantic.ValidationError, match="position_error_mm"):
        Evaluation(**score, position_error_mm=score["error_mm"])


@pytest.mark.slow
def test_a_damaged_controller_with_no_checkpoint_is_never_trained_over(run_copy):
    (run_copy / "controller.npz").write_bytes(b"PK")
    before = contents(run_copy)
    with pytest.raises(RunError, match="has no checkpoint"):
        mjx_insert.train(run_copy / "cell.toml", run_copy, resume=True)
    assert contents(run_copy) == before


def test_a_damaged_start_is_written_afresh(tmp_path):
    write_files({tmp_path / "start.npz": "PK", tmp_path / "checkpoints" / "10": ""})
    start = mjx_insert.load_controller("conveyor", generated=False)
    store_warm_start(tmp_path, start)
    with np.load(tmp_path / "start.npz") as arrays:
        np.testing.assert_array_equal(arrays["kernel_0"], start.layers[0][0])


@pytest.mark.slow
def test_an_export_is_judged_by_tolerances_that_were_tightened(tmp_path, run_copy):
    file = run_copy / "cell.toml"
    file.write_text(file.read_text().replace("error_mm = 0.5", "error_mm = 0.001"))
    result = cli("export", run_copy, "--out", tmp_path / "deploy")
    assert (result.returncode, "above 0.001 mm" in result.stdout) == (1, True)
