"""Friction, timing and the servo loop of a fitted drive, and cells that name one."""

import dataclasses

import jax
import mujoco
import numpy as np
import pytest
from actuators import geared, hidden
from actuators.recordings import as_log
from scipy.signal import lsim

import mjx_insert
from mjx_insert import CellError, InputError, actuator
from mjx_insert.actuator import preparation
from mjx_insert.actuator.identification import servos
from mjx_insert.actuator.identification.refinement import refine
from mjx_insert.actuator.model import drive as drives
from mjx_insert.actuator.model.friction import Friction
from mjx_insert.actuator.model.model import from_bytes, to_bytes
from mjx_insert.actuator.model.network import FRAMES
from mjx_insert.actuator.model.servo import Reference, Servo, Timing, lagged_command, next_reference
from mjx_insert.actuator.robots import robot_xml, simulator
from mjx_insert.cell.episodes import sample_episodes
from mjx_insert.cell.file.reading import parse_cell
from mjx_insert.cell.scene.models import scoring_model
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.controller.guard import Envelope
from mjx_insert.insertion.evaluation import sweeps
from mjx_insert.insertion.evaluation.simulation import simulate
from mjx_insert.insertion.plant.disturbances import sample_disturbances
from mjx_insert.insertion.task.attempt import run_attempt
from mjx_insert.insertion.task.dynamics import make_task
from mjx_insert.insertion.task.network import deployed_layers, random_layers
from mjx_insert.insertion.task.policy_config import make_config
from tests.support import FIXTURES, SHARED, changed, variant

STORED = FIXTURES / "actuator_format_2"
STEP, INERTIA, ONE = 0.01, 0.5, np.ones(1)
PLAIN = Friction(0 * ONE, ONE, 0.1 * ONE, 1e-6 * ONE, 0 * ONE, 20 * ONE)
ROTOR = drives.Drive(ONE, 0 * ONE, 2 * ONE, 0 * ONE, 0 * ONE, 0 * ONE, 0 * ONE, PLAIN)


def move(drive, signals, source="effort", **channels):
    """The positions of a lone rotor, and the last past."""
    motor = drives.Motor(drive, drives.Scales(None, None, ONE, INERTIA * ONE, None), None)
    qpos, qvel, path, past = 0 * ONE, 0 * ONE, [], None
    for signal in signals:
        frame = channels | {source: signal * ONE}
        now = drives.raw_inputs(source, frame, qpos, qvel, 0 * ONE)
        if past is None:
            still = np.zeros((FRAMES, *now.shape))
            past = drives.first_past(drive, still, still[..., 0], qpos)
        torque, past = drives.joint_torque(motor, STEP, past, now, frame, qpos, None)
        torque -= drives.joint_damping(drive) * qvel
        change = STEP * torque / (INERTIA + drives.rotor_inertia(drive, STEP))
        qpos, qvel = qpos + STEP * (qvel + change / 2), qvel + change
        path.append(qpos[0])
    return np.array(path), past


def test_a_joint_sticks_under_its_breakaway_torque_and_slides_over_it():
    sticky = ROTOR._replace(friction=PLAIN._replace(breakaway=1.5 * ONE))
    assert abs(move(sticky, [2.9] * 500)[0]).max() < 1e-5
    path = move(sticky, [3.1] * 300)[0]
    assert np.diff(path, 2)[-1] / STEP**2 == pytest.approx((3.1 - 2) / INERTIA, rel=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_joint_that_stops_springs_back_by_its_presliding_against_its_last_direction(sign):
    elastic = ROTOR._replace(friction=PLAIN._replace(presliding=1e-3 * ONE), viscous=20 * ONE)
    path, _ = move(elastic, [3 * sign] * 50 + [2 * sign] * 100 + [0] * 100)
    assert path[-1] - path[149] == pytest.approx(-sign * 1e-3, rel=0.02)


def test_friction_grows_with_the_load_and_falls_with_the_warmth():
    drive = ROTOR._replace(friction=PLAIN._replace(load=0.1 * ONE, warming=0.02 * ONE))
    path = move(drive, [10] * 20, temperature=45 * ONE)[0]
    warmth = np.exp(-0.02 * 25)
    friction = warmth * (2 + 0.1 * (10 - 2 * warmth))
    assert np.diff(path, 2)[-1] / STEP**2 == pytest.approx((10 - friction) / INERTIA)


@pytest.mark.parametrize("seed", range(3))
def test_the_filters_on_commands_are_scipys(seed):
    random, fine = np.random.default_rng(seed), 200
    timing = Timing(STEP * random.integers(4) * ONE, random.uniform(0.005, 0.06) * ONE)
    commands = np.r_[np.zeros(FRAMES), random.normal(size=30)][:, None]
    torque = target = Reference(0 * ONE, 0 * ONE)
    means, positions = [], []
    for last in range(FRAMES, len(commands)):
        recent = commands[last + 1 - FRAMES : last + 1]
        mean, torque = lagged_command(timing, STEP, recent, torque)
        target = next_reference(timing, STEP, recent, target)
        means.append(mean[0])
        positions.append(target.position[0])
    time, (delay, lag) = np.arange(30 * fine + 1) * STEP / fine, np.ravel(timing)
    ramped = np.interp(time - delay, STEP * np.arange(31), commands[FRAMES - 1 :, 0])
    held = np.r_[np.zeros(round(delay / STEP * fine)), commands[FRAMES:, 0].repeat(fine), 0]
    lagged = lsim((1, [lag, 1]), held[: len(time)], time, interp=False)[1]
    np.testing.assert_allclose(means, lagged[:-1].reshape(30, -1).mean(1), atol=0.01)
    followed = lsim((1, [lag**2 / 4, lag, 1]), ramped, time)[1]
    np.testing.assert_allclose(positions, followed[fine::fine], atol=1e-3)


def test_a_servo_moves_as_mujocos_position_actuator_does():
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><option timestep="1e-4"/><worldbody><body>
      <joint name="j" damping="12" frictionloss="2" solimpfriction=".9999 .9999 .001"/>
      <inertial pos="0 0 0" mass="1" diaginertia="{INERTIA} {INERTIA} {INERTIA}"/></body>
      </worldbody><actuator><position joint="j" kp="200"/></actuator></mujoco>""")
    data, goals, true = mujoco.MjData(model), 0.3 * np.sin(np.arange(1, 200) / 20), []
    for begin, end in zip(np.r_[0, goals], goals, strict=False):
        for data.ctrl in np.linspace(begin, end, 100):
            mujoco.mj_step(model, data)
        true.append(data.qpos[0])
    parts = {"timing": Timing(0 * ONE, 1e-6 * ONE), "servo": Servo(0 * ONE, 0 * ONE, 1e3 * ONE)}
    drive = ROTOR._replace(gain=200 * ONE, viscous=12 * ONE, **parts)
    np.testing.assert_allclose(move(drive, goals, "goal")[0], true, atol=1e-3)


def test_least_squares_finds_how_friction_varies_with_load_and_warmth():
    logs = [
        as_log(f"log {i}", geared.STEP, geared.record(1200, i, celsius=celsius), effort_unit="A")
        for i, celsius in enumerate((22.0, 38.0, 30.0))
    ]
    kind = robot_xml("ur10e", []), geared.STEP, "effort"
    parts = preparation.split_logs(logs[:2], logs[2:], *kind, ["effort", "temperature"]).training
    classical = preparation.fit_drives(parts, *kind, "A")["friction"]
    drive, _ = refine(parts, classical, geared.STEP, warm=True)
    # These two carry enough to show their gain.
    np.testing.assert_allclose(drive.gain[1:3], geared.NM_PER_A[1:3], rtol=0.03)
    np.testing.assert_allclose(drive.friction.load[1], geared.LOAD, rtol=0.25)
    np.testing.assert_allclose(drive.friction.warming[:3], geared.WARMING, rtol=0.2)


@pytest.mark.parametrize("name", ["ur10e", "ur5e_torque", "ur5e_position"])
def test_a_stored_model_is_written_again_as_it_was_read(name):
    file = STORED / f"{name}.npz"
    model = actuator.load_model(file)
    again = from_bytes(to_bytes(model), file)
    assert again.compensated == (name == "ur5e_position")
    numbers = [
        jax.tree.leaves((x.motor, x.baselines, x.sensor, x.uncertainty)) for x in (model, again)
    ]
    assert sum(each.size for each in numbers[0]) > 10_000
    for stored, read in zip(*numbers, strict=True):
        np.testing.assert_array_equal(stored, read)


def test_episodes_differ_from_a_fitted_model_within_its_uncertainty(cell):
    fitted = make_workcell(changed(cell, robot={"actuator": str(STORED / "ur5e_torque.npz")}))
    drawn = np.array([sample_disturbances(fitted, 0, i).misfit for i in range(200)])
    np.testing.assert_allclose(abs(drawn).max(0), fitted.actuator.uncertainty, rtol=0.05)

    controller, episode = mjx_insert.load_controller("conveyor"), sample_episodes(fitted, 1, 0)
    ends = [
        simulate(fitted, scoring_model(fitted), controller, episode.pick(0), each).qpos[200]
        for each in (sample_disturbances(fitted, 0, i) for i in range(2))
    ]
    assert abs(ends[0] - ends[1]).max() > 1e-4


@pytest.fixture(scope="module")
def position(cell):
    """The hidden position arm, the default one, and a cell that names a model of the first."""
    true = hidden.position_cell(cell)
    tables = true.model_dump(exclude_unset=True, exclude={"servo", "imperfections"})
    del tables["robot"]["viscous_friction_nm_s_rad"]
    plain = changed(parse_cell(tables), training={"state_noise_deg_s": 0})
    return true, plain, changed(plain, robot={"actuator": str(STORED / "ur5e_position.npz")})


def test_a_position_cell_moves_through_its_fitted_servo_as_the_logged_arm_does(position):
    true, plain, fitted = (hidden.record_targets(each, 250, 77)["position"] for each in position)
    assert abs(fitted - true).mean() < abs(plain - true).mean() / 20


def test_training_and_scoring_agree_on_a_fitted_servo(position):
    workcell, random = make_workcell(position[2]), np.random.default_rng(0)
    task, config = make_task(workcell, "auto"), make_config(workcell)
    *hidden_layers, last = random_layers(workcell, config)
    last = last[0], random.normal(0, 0.1, 6)
    anywhere = (np.repeat([[0.0], [1e3]], 6, 1), np.tile(np.repeat([0.0, 1e3], 15), (2, 1)))
    envelope = Envelope(np.zeros(1), anywhere[1], anywhere[0], workcell.belt.axes)
    layers = deployed_layers(config, (*hidden_layers, last))
    controller = mjx_insert.Controller(config, layers, workcell.control_step, envelope)
    given = sample_episodes(workcell, 1, 0).pick(0), sample_disturbances(workcell, 0, 0)
    scored = simulate(workcell, scoring_model(workcell, ghost=True), controller, *given)
    run = jax.jit(lambda key: run_attempt(task, controller.policy, key, given=given).trajectory)
    assert np.ptp(scored.qpos[:601], axis=0).max() > 0.02
    np.testing.assert_allclose(run(jax.random.key(0)).qpos[:31], scored.qpos[:601:20], atol=3e-4)


def test_a_cell_refuses_a_model_of_the_other_interface(cell, position):
    with pytest.raises(CellError, match=r"recorded goal.*cannot simulate the torques"):
        changed(cell, robot={"actuator": str(STORED / "ur5e_position.npz")})
    with pytest.raises(CellError, match=r"recorded command.*joint targets.*target_q"):
        changed(position[1], robot={"actuator": str(STORED / "ur5e_torque.npz")})
    with pytest.raises(InputError, match="a fitted actuator, which sets that"):
        sweeps._check_applies(variant(position[2]), "lag_ms")
    # A report sweeps each of these.
    assert ["lag_ms" in sweeps.quantities_of(variant(each)) for each in position[1:]] == [
        True,
        False,
    ]


def test_a_cell_is_warned_of_the_keys_that_its_fitted_servo_replaces(position, caplog):
    robot = {"actuator": str(STORED / "ur5e_position.npz")}
    workcell = make_workcell(changed(position[1], robot=robot, servo={"lag_ms": 20}))
    assert "replaces servo.lag_ms" in caplog.text
    # The logged arm has 22 ms of delay, and 60 ms of lag.
    assert workcell.delay[0] + workcell.servo.lag[0] == pytest.approx(0.082, abs=0.012)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real logs are not beside the checkout")
@pytest.mark.parametrize("name", ["backlash_detection", "chirp_sweep", "single_joint_elbow"])
def test_a_small_motion_of_the_real_so101_shows_that_it_sags(name):
    log, robot = (
        actuator.read_log(SHARED / "logs" / "so101_sage" / f"{name}.csv"),
        robot_xml("so101", []),
    )
    parts = preparation.split_logs([log], [], robot, 0.02, "goal", ["goal"]).training
    assert not servos.is_compensated(parts, 0.02)
    (drive,) = servos.first_servos(parts, simulator(robot, 0.02, "goal"), 0.02, False)
    assert (abs(np.log(drive.gain / 12)) < 1).all()


def test_set_points_and_commands_are_told_apart(position):
    channels = hidden.record_targets(position[0], 300, 1)
    log = as_log("log", 0.01, channels | {"command": channels["goal"]}, goal_is_set_point=True)
    assert preparation.choose_channels([log], commands=True) == ("goal", ["goal"])
    with pytest.raises(InputError, match="goal_is_set_point = false"):
        actuator.evaluate(STORED / "ur5e_position.npz", log)
    sent = dataclasses.replace(log, goal_is_set_point=False)
    parts = preparation.split_logs(
        [sent], [sent], robot_xml("conveyor", []), 0.01, "goal", ["goal"]
    )
    assert servos.is_compensated(parts.training, 0.01)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the real logs are not beside the checkout")
def test_a_short_fit_of_the_real_so101_finds_its_table_and_beats_a_servo_model(tmp_path):
    names = "boundary_exploration", "single_joint_elbow", "hold_under_gravity", "workspace_sweep"
    *logs, unseen = (SHARED / "logs" / "so101_sage" / f"{name}.csv" for name in names)
    model = actuator.fit(logs, "so101", tmp_path, commands=True, updates=150)
    result = actuator.evaluate(model, unseen)
    assert (model.compensated, model.motor.drive.table.height) == (
        False,
        pytest.approx(-0.037, abs=0.01),
    )
    assert result["pose_error_500_deg"] < 0.8 * result["baseline_pose_error_500_deg"]
