"""Stored files lose nothing: files that were cut or edited, a full disk, and too little memory."""

import json
import resource
import shutil
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest

import mjx_insert
from mjx_insert import InputError, RunError
from mjx_insert.cell.reading import cell_to_toml, read_cell
from mjx_insert.cell.storing import read_run_cell
from mjx_insert.insertion.evaluation.sweeps import kept_sweeps
from mjx_insert.insertion.training.folder import claim_run
from mjx_insert.insertion.training.warm_start import keep_start
from mjx_insert.optim import memory
from mjx_insert.optim.loop import Plan, initial_state, make_block
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.storage import formats
from mjx_insert.storage.files import write_files
from tests.support import COMMAND, ROOT, changed, cli

CELLS, FIXTURES = ROOT / "experiments" / "cells", ROOT / "tests" / "fixtures"
RELEASE = FIXTURES / "release_0.1"


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != ".lock")
    return {file.relative_to(folder): file.read_bytes() for file in files}


def begin(folder, cell_file):
    with claim_run(folder, read_cell(cell_file), {}, resume=False):
        return folder


def as_released(run):
    """Release 0.1 kept no record of the cell in `run.json`."""
    manifest = formats.RUN.read(run)
    formats.RUN.write(run, {key: manifest[key] for key in ("extra_terms", "versions")})


def with_full_disk(kilobytes, *arguments, cwd):
    """Runs a command that can write no file beyond this size."""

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


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("source", [PRESET_FOLDER / "line.toml", CELLS / "guide_rail.toml"])
def test_a_runs_cell_that_is_cut_anywhere_is_refused_or_means_the_same(tmp_path, source, released):
    run = begin(tmp_path, source)
    if released:
        as_released(run)
    whole, text, refused = read_run_cell(run), (run / "cell.toml").read_bytes(), []
    for length in range(len(text)):
        (run / "cell.toml").write_bytes(text[:length])
        try:
            assert read_run_cell(run).model_dump() == whole.model_dump(), text[:length][-40:]
        except RunError as error:
            refused.append(str(error))
    assert len(refused) > len(text) - 5
    assert all("cell.toml is not the cell that was trained" in each for each in refused)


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


@pytest.mark.parametrize(
    "damage", [b"", b'{"format": 1, "epis', b"[]", b'{"format": 1}', b"\xff\0"]
)
def test_evaluate_replaces_a_damaged_score(run_copy, damage):
    (run_copy / "evaluation.json").write_bytes(damage)
    with pytest.warns(UserWarning, match="mjx-insert evaluate"):
        mjx_insert.load_controller(run_copy)
    assert formats.EVALUATION.read_if_intact(run_copy) is None
    if damage.endswith(b"epis"):
        assert cli("evaluate", run_copy, "--episodes", 5).returncode == 0
        stored = formats.EVALUATION.read(run_copy)
        assert (stored["episodes"], stored["passed"]) == (1000, True)


def test_a_score_from_a_later_release_is_never_replaced(run_copy):
    (run_copy / "evaluation.json").write_text(later := '{"format": 99}')
    assert "Upgrade mjx-insert" in cli("evaluate", run_copy).stderr
    assert (run_copy / "evaluation.json").read_text() == later


def test_a_sweep_replaces_a_damaged_one(run_copy):
    write_files({run_copy / "sweeps" / "speed_mm_s.json": '{"format": 1, "na'})
    cli("evaluate", run_copy, "--sweep", "speed_mm_s", "--values", 100, "--episodes", 2)
    assert [point["value"] for point in kept_sweeps(run_copy)["speed_mm_s"]["points"]] == [100]


def test_resuming_makes_a_damaged_controller_again(tmp_path):
    run = shutil.copytree(FIXTURES / "run_format_1", tmp_path / "run")
    with np.load(file := run / "controller.npz") as arrays:
        kernel = arrays["kernel_0"]
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(RunError, match=r"controller\.npz is damaged.*--resume"):
        mjx_insert.evaluate(run)
    controller = mjx_insert.train(run / "cell.toml", run, resume=True, engine="fused")
    np.testing.assert_array_equal(controller.layers[0][0], kernel)


def test_a_format_refuses_to_write_a_key_that_its_table_lacks(run_copy):
    score = formats.EVALUATION.read(run_copy)
    score["position_error_mm"] = score.pop("error_mm")
    with pytest.raises(TypeError, match=r"evaluation\.json"):
        formats.EVALUATION.write(run_copy, score)


def test_files_are_replaced_together_or_not_at_all(tmp_path):
    write_files({tmp_path / "first": "old", tmp_path / "blocker": ""})
    before = contents(tmp_path)
    with pytest.raises(RunError, match=r"Cannot write .*second"):
        write_files({tmp_path / "first": "new", tmp_path / "blocker" / "second": "new"})
    assert contents(tmp_path) == before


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
def test_a_full_disk_leaves_every_earlier_file_whole(tmp_path, run_copy, kilobytes, command):
    shutil.copytree(FIXTURES / "export_format_1", tmp_path / "deploy")
    shutil.copy(RELEASE / "swing.csv", tmp_path)
    model = (RELEASE / "half_fitted" / "best.npz").read_bytes()
    earlier = {"cell.png": "mjx-insert show", "rotor/actuator.npz": model}
    earlier |= {f"{each}/report.html": "mjx-insert report</title>" for each in ("run", "rotor")}
    write_files({tmp_path / name: content for name, content in earlier.items()})
    before = contents(tmp_path)
    assert_one_message(with_full_disk(kilobytes, *command.split(), cwd=tmp_path))
    assert contents(tmp_path) == before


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


def test_a_training_that_fills_the_disk_keeps_its_checkpoint_and_resumes(tmp_path):
    run = shutil.copytree(RELEASE / "half_trained", tmp_path / "run")
    before, command = contents(run / "checkpoints"), ["train", "run/cell.toml", "--out", "run"]
    assert_one_message(with_full_disk(4, *command, "--resume", cwd=tmp_path))
    assert contents(run / "checkpoints").items() >= before.items()
    mjx_insert.train(run / "cell.toml", run, resume=True, engine="fused")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert [row["update"] for row in rows] == [10, 20, 30]


@pytest.mark.parametrize("start", [mjx_insert.train, mjx_insert.fastest])
def test_a_batch_and_a_width_that_cannot_fit_are_refused_at_once(
    cell, tmp_path, monkeypatch, start
):
    monkeypatch.setattr(memory, "host_memory", lambda: 16e9)
    large = changed(cell, training={"batch": 65_536, "hidden_units": [2048] * 8})
    # XLA plans 14.3 GB for this update.
    with pytest.raises(InputError, match=r"about 1[45]\.\d GB.*8\.0 GB.*training\.batch"):
        start(large, tmp_path / "run")
    assert not any(tmp_path.iterdir())


def test_the_command_counts_every_seed_against_the_memory(cell, tmp_path):
    large = changed(cell, training={"batch": 65_536, "hidden_units": [2048]})
    (tmp_path / "cell.toml").write_text(cell_to_toml(large))
    result = cli("train", "cell.toml", "--out", "run", "--seeds", *range(1000), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "fewer seeds" in result.stderr
    assert not (tmp_path / "run").exists()


def test_any_objective_is_refused_by_what_xla_plans_for_it(monkeypatch):
    def objective(weights, *_):
        return jnp.sin(jnp.sin(weights @ weights) @ weights).sum(), {}

    monkeypatch.setattr(memory, "host_memory", lambda: 1e6)
    with pytest.raises(InputError, match=r"GB of memory.*Take less"):
        make_block(objective, 1, advice="Take less.")(
            initial_state(jnp.ones((500, 500))), Plan(0, 1, 1)
        )


def test_a_damaged_controller_with_no_checkpoint_is_never_trained_over(run_copy):
    (run_copy / "controller.npz").write_bytes(b"PK")
    before = contents(run_copy)
    with pytest.raises(RunError, match="has no checkpoint"):
        mjx_insert.train(run_copy / "cell.toml", run_copy, resume=True)
    assert contents(run_copy) == before


def test_a_damaged_start_is_written_afresh(tmp_path):
    write_files({tmp_path / "start.npz": "PK", tmp_path / "checkpoints" / "10": ""})
    keep_start(tmp_path, start := mjx_insert.load_controller("conveyor"))
    with np.load(tmp_path / "start.npz") as arrays:
        np.testing.assert_array_equal(arrays["kernel_0"], start.layers[0][0])


def test_a_score_is_printed_even_if_it_cannot_be_stored(tmp_path, run_copy):
    (run_copy / "evaluation.json").unlink()
    assert_one_message(result := with_full_disk(0, "evaluate", "run", "--json", cwd=tmp_path))
    assert json.loads(result.stdout)["passed"]


def test_an_export_is_judged_by_tolerances_that_were_tightened(tmp_path, run_copy):
    file = run_copy / "cell.toml"
    file.write_text(file.read_text().replace("error_mm = 0.5", "error_mm = 0.001"))
    result = cli("export", run_copy, "--out", tmp_path / "deploy")
    assert (result.returncode, "above 0.001 mm" in result.stdout) == (1, True)
