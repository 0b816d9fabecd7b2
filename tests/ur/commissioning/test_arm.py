"""The identification of the arm's timing, noise and rotors."""

import numpy as np
import pytest
import scipy.signal

from mjx_insert.robot.arm import mass_matrix
from mjx_insert.robot.description import UR_ARMATURE
from mjx_insert.ur.commissioning.arm import (
    ROTOR_ERROR,
    fit_rotors,
    fit_timing,
    joint_speed_noise,
    trailing_time,
)
from tests.support import SHARED, variant
from tests.ur.commissioning.support import TICK, TIMES

UR3E_LOG = SHARED / "logs" / "ur3e_rad" / "fig9.csv"


def test_joint_speed_noise_is_that_of_motion_even_if_it_is_filtered_and_late():
    random = np.random.default_rng(0)
    moving = TIMES % 1 < 0.5
    qpos = 0.035 * np.sin(2 * np.pi * TIMES) ** 2 * moving
    late = np.interp(TIMES - 0.002, TIMES, np.gradient(qpos, TICK))
    noise = scipy.signal.lfilter([0.6], [1, -0.8], random.normal(0, 0.01, len(TIMES))) * moving
    found = joint_speed_noise(qpos[:, None], (late + noise)[:, None], TICK)
    assert found == pytest.approx([0.01], rel=0.08)


@pytest.mark.skipif(not UR3E_LOG.exists(), reason="the log of a real UR3e is not beside the repo")
def test_the_rotors_of_a_real_ur3e_are_found_despite_another_payload_and_mount(factory):
    log = np.genfromtxt(UR3E_LOG, delimiter=",", names=True)
    rows = [
        np.column_stack([log[f"target_{name}_{joint}"] for joint in range(6)])
        for name in ("q", "qd", "qdd", "moment")
    ]
    fit = fit_rotors(variant(factory, robot={"model": "ur3e"}).arm.model, *rows)
    known = fit.error < ROTOR_ERROR * fit.inertia
    assert known.tolist() == [True] * 5 + [False]
    assert fit.inertia[:5] == pytest.approx(UR_ARMATURE["ur3e"][:5], rel=0.03)
    assert (abs(fit.inertia - UR_ARMATURE["ur3e"]) <= 2 * fit.error).all()


def test_only_rotors_that_were_accelerated_apart_from_the_others_are_known(workcell):
    model = workcell.arm.model
    random = np.random.default_rng(0)
    qpos = workcell.home + random.uniform(-0.03, 0.03, (300, 6))
    qacc = random.uniform(-4, 4, (300, 6)) * [1, 1, 1, 1, 0, 1]
    torque = np.array([mass_matrix(workcell.arm, q) @ a for q, a in zip(qpos, qacc, strict=True)])
    fit = fit_rotors(model, qpos, 0 * qpos, qacc, torque)
    known = fit.error < ROTOR_ERROR * fit.inertia
    assert known.tolist() == [True, True, True, True, False, True]
    assert fit.inertia[known] == pytest.approx(model.dof_armature[known], rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_the_timing_of_a_pulse_is_found_from_an_independent_filter(seed):
    delay, lag = np.random.default_rng(seed).uniform([0, 0.01], [0.03, 0.08])
    time = np.arange(0, 0.9, 0.0001)

    def pulse(at):
        return np.sin(np.pi * np.clip(at / 0.4, 0, 1)) ** 2

    servo = [1], np.polymul([lag / 2, 1], [lag / 2, 1])
    seen = scipy.signal.lsim(servo, pulse(time - delay - 0.002), time)[1][::20, None]
    found = fit_timing(pulse(time[::20, None]), seen, 0.002)
    assert found == pytest.approx((delay, lag), abs=1e-4)
    behind = np.interp(time[::20] - 0.003, time[::20], seen[:, 0])[:, None]
    assert trailing_time(seen, behind, 0.002) == pytest.approx(0.003, abs=1e-4)
