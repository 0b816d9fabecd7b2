"""The friction and the servo loop of a drive, on a lone rotor."""

import mujoco
import numpy as np
import pytest

from mjx_insert.actuator.model.drive import (
    SIGNAL,
    Drive,
    Motor,
    Scales,
    initial_history,
    joint_damping,
    joint_torque,
    raw_inputs,
    rotor_inertia,
)
from mjx_insert.actuator.model.friction import Friction
from mjx_insert.actuator.model.network import FRAMES
from mjx_insert.actuator.model.servo import CommandTiming, PositionLoop

STEP = 0.01
INERTIA = 0.5
ONE = np.ones(1)
ZERO = np.zeros(1)
PLAIN = Friction(
    load_coefficient=ZERO,
    breakaway_ratio=ONE,
    stribeck_speed=0.1 * ONE,
    presliding=1e-6 * ONE,
    temperature_coefficient=ZERO,
    reference_temperature=20 * ONE,
)
ROTOR = Drive(
    gain=ONE,
    bias=ZERO,
    coulomb=2 * ONE,
    viscous=ZERO,
    armature=ZERO,
    goal_stiffness=ZERO,
    error_per_effort=ZERO,
    friction=PLAIN,
)


def simulate(drive, signals, source="effort", **channels):
    """Return the rotor's position after each signal."""
    motor = Motor(drive, Scales(None, None, ONE, INERTIA * ONE, None), None)
    qpos = ZERO
    qvel = ZERO
    history = None
    path = []
    for signal in signals:
        frame = channels | {source: signal * ONE}
        inputs = raw_inputs(source, frame, qpos, qvel, ZERO)
        if history is None:
            still = np.zeros((FRAMES, *inputs.shape))
            history = initial_history(drive, still, still[..., SIGNAL], qpos)
        torque, history = joint_torque(motor, STEP, history, inputs, frame, qpos, None)
        torque -= joint_damping(drive) * qvel
        change = STEP * torque / (INERTIA + rotor_inertia(drive, STEP))
        qpos = qpos + STEP * (qvel + change / 2)
        qvel = qvel + change
        path.append(qpos[0])
    return np.array(path)


def final_acceleration(path):
    return np.diff(path, 2)[-1] / STEP**2


def test_a_joint_sticks_under_its_breakaway_torque_and_slides_over_it():
    sticky = ROTOR._replace(friction=PLAIN._replace(breakaway_ratio=1.5 * ONE))
    assert abs(simulate(sticky, [2.9] * 500)).max() < 1e-5
    path = simulate(sticky, [3.1] * 300)
    assert final_acceleration(path) == pytest.approx((3.1 - 2) / INERTIA, rel=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_joint_that_stops_springs_back_by_its_presliding_against_its_last_direction(sign):
    elastic = ROTOR._replace(friction=PLAIN._replace(presliding=1e-3 * ONE), viscous=20 * ONE)
    path = simulate(elastic, [3 * sign] * 50 + [2 * sign] * 100 + [0] * 100)
    assert path[-1] - path[149] == pytest.approx(-sign * 1e-3, rel=0.02)


def test_friction_grows_with_the_load_and_falls_with_the_temperature():
    law = PLAIN._replace(load_coefficient=0.1 * ONE, temperature_coefficient=0.02 * ONE)
    path = simulate(ROTOR._replace(friction=law), [10] * 20, temperature=45 * ONE)
    factor = np.exp(-0.02 * 25)
    friction = factor * (2 + 0.1 * (10 - 2 * factor))
    assert final_acceleration(path) == pytest.approx((10 - friction) / INERTIA)


def test_a_servo_moves_as_mujocos_position_actuator_does():
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><option timestep="1e-4"/><worldbody><body>
      <joint name="j" damping="12" frictionloss="2" solimpfriction=".9999 .9999 .001"/>
      <inertial pos="0 0 0" mass="1" diaginertia="{INERTIA} {INERTIA} {INERTIA}"/></body>
      </worldbody><actuator><position joint="j" kp="200"/></actuator></mujoco>""")
    data = mujoco.MjData(model)
    goals = 0.3 * np.sin(np.arange(1, 200) / 20)
    expected = []
    for begin, end in zip(np.r_[0, goals], goals, strict=False):
        for target in np.linspace(begin, end, 100):
            data.ctrl = target
            mujoco.mj_step(model, data)
        expected.append(data.qpos[0])
    drive = ROTOR._replace(
        gain=200 * ONE,
        viscous=12 * ONE,
        timing=CommandTiming(delay=ZERO, lag=1e-6 * ONE),
        servo=PositionLoop(damping=ZERO, feedforward=ZERO, limit=1e3 * ONE),
    )
    np.testing.assert_allclose(simulate(drive, goals, "goal"), expected, atol=1e-3)
