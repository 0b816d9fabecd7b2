"""What commit 8a7ea2c stored opens whole, and its half-done work resumes.

That release wrote everything in `fixtures/release_8a7ea2c`. Never write those files again.
"""

import json
import shutil

import numpy as np
import pytest

import mjx_insert
from mjx_insert import RunError, actuator, codesign
from mjx_insert.cell.storing import read_run_cell
from mjx_insert.cli import display
from mjx_insert.controller.loading import read_controller, save_controller
from mjx_insert.insertion.report import page
from mjx_insert.storage import formats, runs
from tests.controller.test_export import InC, InOnnx, run_example
from tests.support import FIXTURES

RELEASE = FIXTURES / "release_8a7ea2c"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def copy_of(name, tmp_path):
    return shutil.copytree(RELEASE / name, tmp_path / "out")


def factory_calls():
    """Yield the arguments, the yaw, the command and the status of each call of one cycle."""
    with np.load(RELEASE / "factory_calls.npz") as stored:
        for row in stored["calls"]:
            *state, (time, yaw), command, (status,) = np.split(row, [6, 12, 15, 18, 20, 26])
            yield (*state, time), yaw, command, status


@pytest.mark.parametrize("generated", [False, True])
def test_a_controller_gives_the_same_commands(generated):
    with pytest.warns(UserWarning, match="unproven"):
        controller = mjx_insert.load_controller(RELEASE / "factory", generated=generated)
    for state, yaw, command, status in factory_calls():
        np.testing.assert_allclose(controller(*state, yaw), command, rtol=0, atol=1e-7)
        assert controller.status == status


def test_a_run_opens_with_every_array_setting_and_figure(tmp_path, capsys):
    run = RELEASE / "factory"
    save_controller(read_controller(run / runs.CONTROLLER), tmp_path / "again.npz")
    with np.load(run / runs.CONTROLLER) as before, np.load(tmp_path / "again.npz") as now:
        np.testing.assert_equal({name: now[name] for name in before}, dict(before))
    cell = read_run_cell(run).model_dump(mode="json")
    for name, table in formats.RUN.read(run)["cell"].items():
        if isinstance(table, dict):
            assert cell[name].items() >= table.items(), name
    assert len(runs.read_metrics(run)) == 100
    display.print_score(formats.EVALUATION.read(run))
    assert "PASSED" in capsys.readouterr().out


def test_an_export_runs_and_is_replaced_by_one_that_its_program_builds_against(tmp_path):
    folder = copy_of("export", tmp_path)
    assert run_example(folder, tmp_path).startswith(b"tiny: ")
    in_c = InC(folder, tmp_path)
    in_onnx = InOnnx(folder)
    for state, yaw, *_ in list(factory_calls())[:20]:
        np.testing.assert_allclose(in_onnx(*state, yaw=yaw), in_c(*state, yaw=yaw), atol=1e-5)
    run = shutil.copytree(RELEASE / "factory", tmp_path / "factory")
    (run / formats.EVALUATION.name).unlink()  # which spares scoring it
    mjx_insert.export(run, folder)
    assert run_example(folder, tmp_path).startswith(b"factory: ")
    in_c = InC(folder, shutil.copytree(folder, tmp_path / "new"))
    for state, yaw, command, _ in factory_calls():
        np.testing.assert_allclose(in_c(*state, yaw=yaw), command, rtol=0, atol=1e-3)


def test_a_cycle_that_was_stopped_in_an_extra_round_resumes_there(tmp_path):
    run = copy_of("second_round", tmp_path)
    rows = []
    mjx_insert.train(run / runs.CELL, run, resume=True, engine="fused", on_progress=rows.append)
    assert [(row["update"], row["skipped"]) for row in rows] == [(40, 0)]
    assert runs.read_metrics(run)[:3] == runs.read_metrics(RELEASE / "second_round")
    assert read_controller(run / runs.CONTROLLER).cycle_time == pytest.approx(1.4)


def test_a_half_done_design_ends_as_the_release_ended_it(tmp_path, quick_compiles):
    out = copy_of("half_designed", tmp_path)
    rows = []
    result = codesign.optimize(RELEASE / "paddle.py", out, resume=True, on_progress=rows.append)
    assert [(row["method"], row["update"]) for row in rows] == [("codesign", 20)]
    assert result.keys() == EXPECTED["design"].keys()
    for key, value in EXPECTED["design"].items():
        assert result[key] == (value if isinstance(value, str) else pytest.approx(value, rel=0.02))


def test_a_half_done_fit_ends_as_the_release_ended_it(tmp_path, quick_compiles):
    out = copy_of("half_fitted", tmp_path)
    log = FIXTURES / "release_0.1" / "swing.csv"
    rows = []
    actuator.fit(log, log.with_name("rotor.xml"), out, resume=True, on_progress=rows.append)
    assert [(row["method"], row["update"]) for row in rows] == [("network", 20)]
    figures = actuator.evaluate(out, log)
    for key in ("pose_error_deg", "baselines_pose_error_deg"):
        assert figures[key] == pytest.approx(EXPECTED["fit"][key], rel=0.02)


def test_a_sweep_of_an_earlier_release_is_measured_again_for_the_report(tmp_path, monkeypatch):
    run = shutil.copytree(FIXTURES / "memory_format_1", tmp_path / "run")
    stored = formats.sweep("delay_steps").read(run)

    def stop(_, name, values, **__):
        raise InterruptedError(name, values)

    monkeypatch.setattr(page, "sweep", stop)
    with pytest.raises(InterruptedError) as asked:
        mjx_insert.write_report(run, episodes=2)
    assert asked.value.args == ("delay_steps", [point["value"] for point in stored["points"]])


ONLY_THE_SEED = r"settings: seed was 0 and is now 1\. Resume"


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("flip", None),
        ("assemble", None),
        ("gripper", "begun/tight.toml"),
        ("socket", "begun/tight.toml"),
        ("gripper_factory", "factory/cell.toml"),
        ("gripper_defaults", "begun/defaults.toml"),
    ],
)
def test_a_built_in_design_is_still_recognised(tmp_path, name, cell):
    out = copy_of(f"begun/{name}", tmp_path)
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        codesign.optimize(
            name.partition("_")[0], out, cell=cell and RELEASE / cell, seed=1, resume=True
        )


@pytest.mark.parametrize(
    ("name", "robot"),
    [
        ("fit_ur5e", "ur5e"),
        ("fit_cell", RELEASE / "begun" / "tight.toml"),
        ("fit_defaults", RELEASE / "begun" / "defaults.toml"),
    ],
)
def test_a_fit_of_a_built_in_arm_is_still_recognised(tmp_path, name, robot):
    out = copy_of(f"begun/{name}", tmp_path)
    log = tmp_path / "commands.csv"
    log.write_text((FIXTURES / "logs" / "misread" / "clean.csv").read_text().replace("tau", "cmd"))
    with pytest.raises(RunError, match=ONLY_THE_SEED):
        actuator.fit(log, robot, out, step_ms=2, seed=1, resume=True)
