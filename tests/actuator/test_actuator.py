"""Fitting actuators to logs from C MuJoCo, and each use of the result."""

import json
import shutil

import jax
import numpy as np
import pytest
from actuators import hidden, recordings
from actuators.recordings import as_log
from actuators.servos import RIGS, STEP
from sklearn.metrics import roc_auc_score

import mjx_insert
from mjx_insert import CellError, InputError, RunError, actuator
from mjx_insert.actuator import preparation
from mjx_insert.actuator.dataset import join
from mjx_insert.actuator.estimation import observers
from mjx_insert.actuator.estimation.prediction import readings
from mjx_insert.actuator.model.network import SIZES, first_weights
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.training import scoring
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.storage import runs
from tests.support import ROOT, SHARED, changed, cli, store_cell

FIXTURES = ROOT / "tests" / "fixtures" / "actuator_format_1"


@pytest.fixture(scope="module")
def five():
    channels = recordings.record(RIGS["five"], 3, np.random.default_rng(3))
    return [
        as_log(f"log {i}", STEP, {name: x[i] for name, x in channels.items()}) for i in range(3)
    ]


@pytest.fixture(scope="module")
def ur5e(cell):
    return [as_log(f"log {seed}", 0.01, hidden.record(cell, 600, seed)) for seed in (50, 51)]


def swing(file, seed, gain=0.8, sign=1):
    """A rotor with no gravity on it, whose friction grows with its current. No drive has that."""
    time, rows, qpos, qvel = 0.01 * np.arange(700), [], 0.0, 0.0
    for current in recordings.wander(np.random.default_rng(seed), time, 1, (0.2, 0.6))[:, 0]:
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
    out, unseen = tmp_path / "<b>fit", swing(tmp_path / "unseen.csv", 1, sign=-1)
    log = swing(tmp_path / "log.csv", 0, sign=-1)
    fit = cli("actuator", "fit", log, "--robot", rotor, "--out", out, "--updates", 150, "--json")
    assert fit.returncode == 0, fit.stderr
    assert "flipped torque sign" in fit.stderr
    assert "force head is off" in fit.stderr
    assert json.loads(fit.stdout)["flipped_joints"] == [0]
    result = json.loads(cli("actuator", "evaluate", out, unseen, "--json").stdout)
    assert result["pose_error_deg"] < 0.7 * result["baseline_pose_error_deg"]
    assert "<b>" not in (out / runs.REPORT).read_text()

    with pytest.raises(InputError, match=r"other\.csv has a flipped torque sign on joints \[0\]"):
        actuator.evaluate(out, swing(tmp_path / "other.csv", 2))
    with pytest.raises(RunError, match="a log or the robot has changed"):
        actuator.fit(swing(log, 5, sign=-1), rotor, out, resume=True)


def test_a_stopped_fit_resumes_and_adapts_and_predicts(tmp_path, rotor):
    def stop(row):
        if row["method"] == "network":
            raise KeyboardInterrupt

    log, first, second = swing(tmp_path / "log.csv", 0), tmp_path / "first", tmp_path / "second"
    with pytest.raises(KeyboardInterrupt):
        actuator.fit(log, rotor, first, updates=150, on_progress=stop, engine="mjx")
    rows = []
    actuator.fit(log, rotor, first, resume=True, on_progress=rows.append, engine="mjx")
    assert (rows[0]["method"], rows[0]["update"]) == ("network", 20)
    few, unseen = (swing(tmp_path / f"{seed}.csv", seed, gain=1.1) for seed in (1, 2))
    assert cli("actuator", "adapt", first, few, "--out", second, "--updates", 100).returncode == 0
    before, after = (actuator.evaluate(each, unseen)["pose_error_deg"] for each in (first, second))
    assert after < before / 2
    assert cli("actuator", "predict", second, unseen, cwd=tmp_path).returncode == 0
    table = np.genfromtxt(tmp_path / "2-predicted.csv", delimiter=",", names=True)
    logged = np.loadtxt(unseen, delimiter=",", skiprows=1)
    assert np.degrees(abs(table["q0"] - logged[:, 1])[:100].mean()) < 4 * after
    assert "exists" in cli("actuator", "predict", second, unseen, cwd=tmp_path).stderr


def test_a_lone_log_validates_on_its_last_fifth_and_least_squares_finds_the_faults(
    cell, monkeypatch
):
    monkeypatch.setattr(hidden, "LAG", 1e-9)  # a drive has none, so it would bias the gains
    log = as_log("log", 0.01, hidden.record(cell, 3000, 50))
    kind = robot_xml("conveyor", []), 0.01, "command", ["command"]
    training, validation = preparation.split_logs([log], [], *kind)
    assert [len(side[0].inputs) for side in (training, validation)] == [2400, 600]
    assert validation[0].segment.time[0] == pytest.approx(24)
    drive = preparation.fit_drives(training, *kind[:3], "")["friction"]
    # The last joint turns little but its own rotor, so only its ratios can be known.
    np.testing.assert_allclose(drive.gain[:5], hidden.GAIN[:5], rtol=0.1)
    np.testing.assert_allclose(drive.coulomb[:3], hidden.SLIDING * 150, rtol=0.15)


def test_a_stored_model_senses_force_and_streams_what_training_computed(five):
    model = actuator.load_model(FIXTURES / "five.npz")
    parts = scoring.measure_logs(model, five)
    streamed, frames = readings(model, parts), join(model, parts)
    sensed = scoring.make_predictor(model).sensed(model.motor, frames)
    np.testing.assert_allclose(streamed["force"], scoring.gated_force(model, sensed), atol=0.01)
    assert (
        abs(streamed["force"] - frames.labels["force"]).mean()
        < 0.3 * abs(frames.labels["force"]).mean()
    )

    stream, frame = actuator.Stream(model), {name: x[0] for name, x in five[0].channels.items()}
    with pytest.raises(InputError, match="5 finite numbers"):
        stream(**frame | {"effort": [np.nan] * 5})
    np.testing.assert_array_equal(stream(**frame).force, streamed["force"][0])


@pytest.mark.parametrize("seed", range(3))
def test_the_area_under_the_curve_is_scikit_learns(seed):
    random = np.random.default_rng(seed)
    healthy = random.random(200) < 0.8
    health = (healthy + random.normal(size=200)).round(1)
    assert scoring.condition_figures(health, healthy)["condition_auc"] == pytest.approx(
        roc_auc_score(healthy, health)
    )


def test_the_papers_size_has_about_the_papers_parameters():
    weights = first_weights(
        SIZES["paper"], joints=5, inputs=7, residuals=observers.RESIDUALS, seed=0
    )
    assert sum(each.size for each in jax.tree.leaves(weights)) == pytest.approx(1_441_838, rel=0.25)


def test_a_cell_trains_and_scores_through_a_model_that_moves_as_the_hidden_arm_does(
    tmp_path, cell, workcell
):
    robot = {"actuator": str(FIXTURES / "ur5e.npz")}
    store_cell(changed(cell, robot=robot, training={"state_noise_deg_s": 0}), tmp_path)
    fitted = make_workcell(read_cell(tmp_path / runs.CELL))
    given = sample_episodes(workcell, 1, 0).pick(0), sample_disturbances(workcell, 0, 0)
    controller = mjx_insert.load_controller("conveyor")
    ideal, scored = (simulate(x, scoring_model(x), controller, *given) for x in (workcell, fitted))
    task = make_task(fitted, "auto")
    run = jax.jit(lambda key: run_attempt(task, controller.policy, key, given=given).trajectory)
    trained = run(jax.random.key(0))

    # The first 100 ms, before anything can touch.
    true = hidden.trace(cell, controller, given[0]).qpos[:201:20]
    np.testing.assert_allclose(trained.qpos[:11], scored.qpos[:201:20], atol=1e-3)
    np.testing.assert_allclose(trained.ctrl[:10], scored.torque[:10], atol=2)
    assert abs(scored.qpos[:201:20] - true).mean() < abs(ideal.qpos[:201:20] - true).mean() / 4


@pytest.mark.parametrize(
    ("name", "motion", "message"),
    [
        ("five.npz", {}, "actuator fit --commands"),
        ("ur5e.npz", {"step_ms": 8}, "frames are 10 ms apart"),
        ("absent", {}, "there is no fitted model"),
        ("../lead_in_format_1/lead_in.toml", {}, "damaged"),
    ],
)
def test_a_cell_refuses_a_model_that_it_cannot_train_through(cell, name, motion, message):
    with pytest.raises(CellError, match=message):
        changed(cell, robot={"actuator": str(FIXTURES / name)}, motion=motion)


def test_bad_requests_are_refused_before_there_is_a_folder(tmp_path, five, ur5e):
    out, arm = tmp_path / "out", RIGS["five"].file
    short = as_log("short", STEP, {name: x[:300] for name, x in five[0].channels.items()})
    for arguments, message in [
        ((five, "ur7"), "There is no robot ur7"),
        ((five, "pendulum"), "mass and length"),
        ((five[:1] * 2, arm), "the same motion"),
        ((short, arm), "60 frames in a row to validate"),
        (([five[0], ur5e[0]], arm), "Nothing drives the joints"),
    ]:
        with pytest.raises(InputError, match=message):
            actuator.fit(*arguments, out)
    assert not out.exists()
    shutil.copy(FIXTURES / "five.npz", tmp_path)
    with pytest.raises(InputError, match="has no effort and no goal"):
        actuator.adapt(tmp_path / "five.npz", ur5e, out)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real logs are not beside the checkout")
def test_a_short_fit_of_the_real_servo_beats_its_baselines(tmp_path):
    files = sorted((SHARED / "logs" / "servo_bam_xl330").glob("*.json"))
    result = actuator.evaluate(actuator.fit(files[1:], "pendulum", tmp_path, updates=200), files[0])
    assert result["pose_error_deg"] < result["baseline_pose_error_deg"]
