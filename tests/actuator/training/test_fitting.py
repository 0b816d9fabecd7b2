"""Whole fits and adaptations, on simulated and on real logs."""

import json
import shutil

import numpy as np
import pytest
from actuators import hidden, real, recordings
from actuators.servos import RIGS, STEP

from mjx_insert import InputError, RunError, actuator
from mjx_insert.storage import runs
from tests.actuator.logs.support import needs_logs
from tests.actuator.support import FORMAT_1
from tests.support import SHARED, cli

pytestmark = pytest.mark.slow


def write_swing(file, seed, gain=0.8, sign=1):
    """Log a rotor without gravity, with a current-dependent friction that no `Drive` models."""
    time = 0.01 * np.arange(700)
    currents = recordings.random_moves(np.random.default_rng(seed), time, 1, (0.2, 0.6))[:, 0]
    qpos = 0.0
    qvel = 0.0
    rows = []
    for current in currents:
        rows.append([qpos, qvel, sign * current])
        for _ in range(20):
            torque = gain * current - 0.1 * qvel - (0.05 + 0.5 * current**2) * np.tanh(qvel / 0.05)
            qvel += 0.0005 * torque / 0.03
            qpos += 0.0005 * qvel
    np.savetxt(file, np.c_[time, rows], delimiter=",", header="t,q0,qd0,tau0", comments="")
    return file


@pytest.fixture
def rotor(tmp_path):
    body = '<body><joint/><inertial pos="0 0 0" mass="1" diaginertia=".01 .01 .01"/></body>'
    (tmp_path / "rotor.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    return tmp_path / "rotor.xml"


def test_the_commands_fit_a_model_that_beats_its_baselines_on_another_log(tmp_path, rotor):
    out = tmp_path / "<b>fit"
    log = write_swing(tmp_path / "log.csv", 0, sign=-1)
    unseen = write_swing(tmp_path / "unseen.csv", 1, sign=-1)
    fit = cli("actuator", "fit", log, "--robot", rotor, "--out", out, "--updates", 150, "--json")
    assert fit.returncode == 0, fit.stderr
    assert "flipped torque sign" in fit.stderr
    assert "force head is off" in fit.stderr
    assert json.loads(fit.stdout)["flipped_joints"] == [0]
    score = json.loads(cli("actuator", "evaluate", out, unseen, "--json").stdout)
    assert score["pose_error_deg"] < 0.7 * score["baseline_pose_error_deg"]
    assert "<b>" not in (out / runs.REPORT).read_text()

    with pytest.raises(InputError, match=r"other\.csv has a flipped torque sign on joints \[0\]"):
        actuator.evaluate(out, write_swing(tmp_path / "other.csv", 2))
    with pytest.raises(RunError, match="a log or the robot has changed"):
        actuator.fit(write_swing(log, 5, sign=-1), rotor, out, resume=True)


def test_a_stopped_fit_resumes_and_adapts_and_predicts(tmp_path, rotor):
    def stop(row):
        if row["method"] == "network":
            raise KeyboardInterrupt

    log = write_swing(tmp_path / "log.csv", 0)
    fitted = tmp_path / "fitted"
    with pytest.raises(KeyboardInterrupt):
        actuator.fit(log, rotor, fitted, updates=150, on_progress=stop, engine="mjx")
    rows = []
    actuator.fit(log, rotor, fitted, resume=True, on_progress=rows.append, engine="mjx")
    assert (rows[0]["method"], rows[0]["update"]) == ("network", 20)

    adapted = tmp_path / "adapted"
    few = write_swing(tmp_path / "1.csv", 1, gain=1.1)
    unseen = write_swing(tmp_path / "2.csv", 2, gain=1.1)
    assert cli("actuator", "adapt", fitted, few, "--out", adapted, "--updates", 100).returncode == 0
    before = actuator.evaluate(fitted, unseen)["pose_error_deg"]
    after = actuator.evaluate(adapted, unseen)["pose_error_deg"]
    assert after < before / 2

    assert cli("actuator", "predict", adapted, unseen, cwd=tmp_path).returncode == 0
    predicted = np.genfromtxt(tmp_path / "2-predicted.csv", delimiter=",", names=True)
    logged = np.genfromtxt(unseen, delimiter=",", names=True)
    assert np.degrees(abs(predicted["q0"] - logged["q0"])[:100].mean()) < 4 * after
    assert "exists" in cli("actuator", "predict", adapted, unseen, cwd=tmp_path).stderr


def test_bad_requests_are_refused_before_there_is_a_folder(tmp_path, cell, five_joint_logs):
    out = tmp_path / "out"
    arm = RIGS["five"].file
    first = five_joint_logs[0]
    short = recordings.as_log("short", STEP, {name: x[:300] for name, x in first.channels.items()})
    commanded = [
        recordings.as_log(f"log {seed}", 0.01, hidden.record(cell, 600, seed)) for seed in (50, 51)
    ]
    for logs, robot, message in [
        (five_joint_logs, "ur7", "There is no robot ur7"),
        (five_joint_logs, "pendulum", "mass and length"),
        ([first, first], arm, "the same motion"),
        (short, arm, "60 frames in a row to validate"),
        ([first, commanded[0]], arm, "Nothing drives the joints"),
    ]:
        with pytest.raises(InputError, match=message):
            actuator.fit(logs, robot, out)
    assert not out.exists()
    shutil.copy(FORMAT_1 / "five.npz", tmp_path)
    with pytest.raises(InputError, match="has no effort and no goal"):
        actuator.adapt(tmp_path / "five.npz", commanded, out)


@needs_logs
def test_a_short_fit_of_the_real_servo_beats_its_baselines(tmp_path):
    unseen, *logs = sorted((SHARED / "logs" / "servo_bam_xl330").glob("*.json"))
    score = actuator.evaluate(actuator.fit(logs, "pendulum", tmp_path, updates=200), unseen)
    assert score["pose_error_deg"] < score["baseline_pose_error_deg"]


@needs_logs
def test_a_short_fit_of_the_real_so101_finds_its_table_and_beats_a_servo_model(tmp_path):
    names = "boundary_exploration", "single_joint_elbow", "hold_under_gravity", "workspace_sweep"
    *logs, unseen = (SHARED / "logs" / "so101_sage" / f"{name}.csv" for name in names)
    model = actuator.fit(logs, "so101", tmp_path, commands=True, updates=150)
    score = actuator.evaluate(model, unseen)
    assert not model.compensated
    assert model.motor.table.height == pytest.approx(-0.037, abs=0.01)
    assert score["pose_error_500_deg"] < 0.8 * score["baseline_pose_error_500_deg"]


@needs_logs
def test_a_real_push_run_is_sensed_better_than_by_any_baseline(tmp_path):
    names = "push_still_z", "push_still_a", "push_moving", *real.FREE
    unseen, *logs = (SHARED / "logs" / "ur5_kufieta" / f"{name}.csv" for name in names)
    model = actuator.fit(logs, "ur5", tmp_path, columns=real.UR5_COLUMNS, updates=10)
    score = actuator.evaluate(model, unseen, columns=real.UR5_COLUMNS)
    assert score["baselines_force_error_n"].keys() == {"linear", "friction", "momentum", "robot"}
    assert score["force_error_n"] < 0.85 * score["baseline_force_error_n"]
