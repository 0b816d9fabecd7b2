"""Programs and files of release 0.1 (commit 942091b) keep working.

That release wrote everything in `fixtures/`. Never write those files again.
"""

import json
import shutil

import jax
import numpy as np
import pytest

import mjx_insert
from tests.storage import surface
from tests.support import ROOT, cli

FIXTURES = ROOT / "tests" / "fixtures"
RELEASE = FIXTURES / "release_0.1"
PRESETS = ["static", "conveyor", "line", "tight"]


def read_json(file):
    return json.loads(file.read_text())


def read_rows(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.mark.parametrize("name", [*PRESETS, "run_format_1", "memory_format_1"])
@pytest.mark.filterwarnings("ignore:.*(FAILED its cell|is unproven)")
def test_a_stored_controller_gives_the_same_torques(name):
    run = RELEASE / "presets" / name if name in PRESETS else FIXTURES / name
    controller = mjx_insert.load_controller(run)
    with np.load(RELEASE / "torques.npz") as episodes:
        rows = [np.split(row, [6, 12, 15, 18, 19, 25]) for row in episodes[name]]
    with jax.enable_x64():  # in float32, a memory that is fed another's states drifts
        network = mjx_insert.load_flax_controller(run)
        step, memory = jax.jit(lambda *inputs: network.step(*inputs)), network.initial_memory()
        for *state, (time,), torque, (status,) in rows:
            np.testing.assert_allclose(controller(*state, time), torque, rtol=0, atol=1e-7)
            assert controller.status == status
            in_flax, memory = step(memory, *state, time)
            np.testing.assert_allclose(in_flax, torque, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", PRESETS)
def test_a_released_preset_scores_the_same_under_the_same_keys(name, tmp_path):
    before = read_json(RELEASE / "scores.json")[name]
    run = shutil.copytree(RELEASE / "presets" / name, tmp_path / name)
    now = json.loads(cli("evaluate", run, "--episodes", 20, "--seed", 11, "--json").stdout)
    assert surface.keys(now) >= surface.keys(before)
    assert (before.pop("format"), now["format"]) == (1, 2)
    for key, value in before.items():
        if isinstance(value, dict) and "mean" in value:
            # Contact amplifies rounding.
            assert now[key]["mean"] == pytest.approx(
                value["mean"], 0.05 if name == "tight" else 1e-6
            )
        else:
            assert now[key] == value


def test_a_sweep_keeps_its_keys():
    before = read_json(FIXTURES / "memory_format_1" / "sweeps" / "delay_steps.json")
    now = mjx_insert.sweep("line", "delay_steps", [1], episodes=1)
    assert surface.keys(now) >= surface.keys(before)


ADDED_IN_FORMAT_2 = {"gravity_weights", "gravity_limit", "envelope_surge", "envelope_yaw"}


def test_a_half_trained_run_ends_as_the_release_ended_it(tmp_path):
    run = shutil.copytree(RELEASE / "half_trained", tmp_path / "run")
    rows, unbroken = [], read_rows(RELEASE / "unbroken.jsonl")
    # The user's file left the rotors to a default that has changed since.
    source = tmp_path / "mine.toml"
    source.write_text((run / "cell.toml").read_text().replace("armature_kg_m2 =", "#"))
    mjx_insert.train(source, run, resume=True, engine="fused", on_progress=rows.append)
    assert [row["update"] for row in rows] == [20, 30]
    assert surface.keys(rows) >= surface.keys(unbroken)
    for row, expected in zip(read_rows(run / "metrics.jsonl"), unbroken, strict=True):
        assert row["loss"] == pytest.approx(expected["loss"], rel=0.01)
    with (
        np.load(run / "controller.npz") as now,
        np.load(FIXTURES / "memory_format_1" / "controller.npz") as before,
    ):
        assert now.keys() == before.keys() | {"kernel_2", "bias_2"} | ADDED_IN_FORMAT_2


def test_a_half_fitted_model_ends_as_the_release_ended_it(tmp_path):
    out, log = shutil.copytree(RELEASE / "half_fitted", tmp_path / "out"), RELEASE / "swing.csv"
    robot, before = RELEASE / "rotor.xml", read_json(RELEASE / "actuator.json")
    fit = cli("actuator", "fit", log, "--robot", robot, "--out", out, "--resume", "--json")
    assert "Resuming at update 10 of 20" in fit.stderr
    now = {"fit": json.loads(fit.stdout), "evaluate": mjx_insert.actuator.evaluate(out, log)}
    assert surface.keys(now) >= surface.keys(before)
    for part, figures in before.items():
        assert now[part]["pose_error_deg"] == pytest.approx(figures["pose_error_deg"], rel=0.02)
    with (
        np.load(out / "actuator.npz") as model,
        np.load(RELEASE / "half_fitted" / "best.npz") as released,
    ):
        assert model.keys() == released.keys()
        assert json.loads(model["about"].item()) == json.loads(released["about"].item())


def test_a_numpy_integer_is_still_a_seed():
    assert mjx_insert.evaluate("static", episodes=1, seed=np.int64(3)).summary()["seed"] == 3


@pytest.mark.parametrize(("task", "before"), read_json(RELEASE / "fingerprints.json").items())
def test_a_built_in_design_keeps_the_fingerprint_by_which_it_resumes(tmp_path, task, before):
    plan = {"format": 1, "task": task, "seed": 0, "updates": 7, "fingerprint": before}
    (tmp_path / "codesign.json").write_text(json.dumps(plan))
    with pytest.raises(mjx_insert.RunError, match=r"settings: seed was 0 and is now 1\. Resume"):
        mjx_insert.codesign.optimize(task, tmp_path, seed=1, resume=True)
