"""The delay, the servo's filter and its law, against a plain integration of their definitions."""

import mujoco
import numpy as np
import pytest
from scipy.signal import lsim

from mjx_insert.insertion.plant.interfaces import arm_interface
from tests.support import Scripted, draw, rollout_of, variant

STEP = 0.01
FINE = 1e-5
BANDWIDTH = 2 * np.pi * 12
COMMANDS = np.random.default_rng(0).normal(0, 0.01, (12, 6)).cumsum(0)
SHORT = {"cycle": None, "motion": {"steps": 20}}


def filtered(commands, delay, lag):
    """The position, speed and acceleration of a filter that starts at rest, at each fine step."""
    times = np.arange(round(len(commands) * STEP / FINE) + 1) * FINE
    rate = 2 / lag
    knots = delay + STEP * np.arange(len(commands) + 1)
    targets = np.array([np.interp(times, knots, np.r_[0, each]) for each in commands.T]).T
    system = [[0, 1], [-(rate**2), -2 * rate]], [[0], [rate**2]], np.eye(2), np.zeros((2, 1))
    position, speed = np.array([lsim(system, each, times)[1] for each in targets.T]).T
    return position, speed, rate**2 * (targets - position) - 2 * rate * speed


def drives(workcell, commands, start, substeps, centered=False, **disturbances):
    """What reaches the motors at each physics step."""
    disturbances = draw(workcell, **disturbances)[1]
    interface = arm_interface(workcell)
    state = interface.initial_state(disturbances, start, substeps, centered)
    rows = []
    for command in commands:
        drive, state = interface.step(disturbances, state, command, start, np.zeros(6))
        rows.append(np.broadcast_to(drive, (substeps, 6)))
    return np.concatenate(rows)


def by_the_law(workcell, start, commands, delay, lag, every=5):
    """The rigid arm, driven by the law's torque in fine explicit steps: its angles and loads."""
    model = workcell.arm.model.__copy__()
    model.opt.timestep = every * FINE
    limit = workcell.arm.torque_limit
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CLAMPCTRL
    data = mujoco.MjData(model)
    inertia = np.zeros(6)
    rows = []
    data.qpos = workcell.home
    mujoco.mj_forward(model, data)
    for joint, unit in enumerate(np.eye(6)):
        column = np.zeros(6)
        mujoco.mj_mulM(model, data, column, unit)
        inertia[joint] = column[joint]
    data.qpos = start
    mujoco.mj_forward(model, data)
    for position, speed, acceleration in np.stack(filtered(commands, delay, lag), 1)[::every]:
        lead = start + position - data.qpos
        slip = speed - data.qvel
        torque = inertia * (acceleration + 2 * BANDWIDTH * slip + BANDWIDTH**2 * lead)
        load = np.clip(torque + data.qfrc_gravcomp, -limit, limit)
        rows.append((data.qpos.copy(), load))
        data.ctrl = load - data.qfrc_gravcomp
        mujoco.mj_step(model, data)
    return np.swapaxes(rows, 0, 1)


@pytest.mark.parametrize(
    ("delay_ms", "lag", "substeps", "centered"),
    [
        (0, 0.03, 20, False),
        (3.7, 0.025, 20, False),
        (10, 0.035, 2, True),
        (13.2, 0.004, 2, True),
        (30, 0.03, 5, False),
        (31.5, 0.1, 1, False),  # past the cell's range, where training also draws
    ],
)
def test_the_set_points_follow_the_ramp_the_delay_and_the_filter(
    factory, delay_ms, lag, substeps, centered
):
    workcell = variant(factory, imperfections={"delay_ms": [0, min(delay_ms, 30)]})
    home = workcell.home
    delay = delay_ms / 1000
    every = round(STEP / FINE / substeps)
    found = drives(workcell, home + COMMANDS, home, substeps, centered, delay=delay, lag=lag)
    position, speed, acceleration = filtered(COMMANDS[:, :2], delay, lag)
    expected = position + 2 * speed / BANDWIDTH + acceleration / BANDWIDTH**2
    np.testing.assert_allclose(
        (found - home)[:, :2], expected[centered * every // 2 : -1 : every], atol=1e-9
    )


def test_whole_steps_of_delay_hold_a_servo_back_as_their_milliseconds_do(factory):
    def set_points(**delay):
        workcell = variant(factory, imperfections=delay)
        return drives(workcell, COMMANDS, np.zeros(6), 4, lag=0.03)

    in_steps = set_points(delay_ms=None, delay_steps=2)
    np.testing.assert_allclose(in_steps, set_points(delay_ms=20), atol=1e-12)
    assert not in_steps[:9].round(12).any()
    assert in_steps[9].round(12).all()


@pytest.mark.parametrize("delay_ms", [0, 0.3, 3.7, 10, 20, 24.9])
@pytest.mark.parametrize("substeps", [2, 20])
def test_each_physics_step_gets_the_mean_of_the_delayed_torque(cell, delay_ms, substeps):
    workcell = variant(cell, imperfections={"delay_ms": [0, delay_ms]})
    torques = 100 * COMMANDS
    found = drives(workcell, torques, workcell.home, substeps, delay=delay_ms / 1000)
    fine = np.r_[np.zeros((round(10 * delay_ms), 6)), torques.repeat(100, 0)][:1200]
    np.testing.assert_allclose(found, fine.reshape(len(found), -1, 6).mean(1), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "saturates"), [(0.1, False), (0.6, True)])
def test_the_scored_arm_moves_by_the_servos_law_within_the_limit(factory, size, saturates):
    workcell = variant(factory, **SHORT, robot={"stiffness_nm_rad": None}, imperfections=None)
    start = draw(workcell)[0].qpos
    commands = size * np.outer(np.linspace(0, 1, 20) ** 2, [1, -1, -1, 1, 1, -1])
    rollout = rollout_of(workcell, Scripted(lambda step: start + commands[step]), lag=0.03)
    qpos, load = by_the_law(workcell, start, commands, 0.0, 0.03)
    limit = workcell.arm.torque_limit
    peaks = abs(load[:-1]).reshape(20, -1, 6).max(1)
    assert (peaks == limit).any() == saturates
    # The scorer's 0.5 ms steps are of first order: half of one is 0.25% of this motion.
    np.testing.assert_allclose(rollout.qpos, qpos[::10], atol=0.003 * size)
    np.testing.assert_allclose(abs(rollout.load) / limit, peaks / limit, atol=0.02)
    assert (abs(rollout.load) <= limit).all()


def test_a_quick_servo_on_light_rotors_is_stable(factory):
    robot = {"armature_kg_m2": 0.1}
    servo = {"bandwidth_hz": 60}
    workcell = variant(factory, **SHORT, robot=robot, servo=servo, imperfections=None)
    goal = draw(workcell)[0].qpos + 1e-3
    rollout = rollout_of(workcell, Scripted(lambda step: goal), lag=0.02)
    np.testing.assert_allclose(rollout.qpos[200:].mean(0), goal, atol=1e-4)  # the links still ring
    assert abs(rollout.load / workcell.arm.torque_limit).max() < 0.9
