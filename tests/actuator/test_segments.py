"""Logs from their file to the uniform segments that a robot's model is fitted to."""

import json

import mujoco
import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.actuator.segments import resample
from tests.actuator.logs.support import PLAIN, QPOS, QVEL, TIME, table


@pytest.mark.parametrize("seed", range(3))
def test_an_uneven_clock_is_evened_and_a_gap_is_never_bridged(read, ur3, seed):
    time = np.cumsum(np.random.default_rng(seed).uniform(0.006, 0.014, 200))
    time[120:] += 0.05
    first, second = resample(read(table(t=time, q=np.outer(time, np.ones(6)))), ur3, 0.01)
    assert first.time[-1] <= time[119] + 1e-4
    assert second.time[0] == pytest.approx(time[120])
    np.testing.assert_allclose(np.diff(second.time), 0.01)
    np.testing.assert_allclose(second.channels["position"][:, 0], second.time, atol=1e-4)
    np.testing.assert_allclose(second.channels["velocity"][1:], 1, atol=0.02)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(t=TIME % 1.5, q=QPOS), "time runs backwards in row 151"),
        (table(t=TIME, q=np.degrees(QPOS)), "degrees given as radians"),
        (table(t=TIME, q=QPOS, qd=np.degrees(QVEL)), "velocities look like degrees"),
        (table(t=TIME, q=QPOS, qd=-QVEL), "velocity of joint 0 opposes"),
        (table(t=TIME, q=QPOS, fz=TIME), "lacks some of the columns fx, fy, fz"),
        (table(t=TIME, q=QPOS[:, :5]), "it has 5 joints, and the robot has 6"),
        (table(t=TIME, q=QPOS, tau=QPOS[:, :5]), "5 columns of effort"),
        (table(t=1000 * TIME, q=QPOS), "Give the time in seconds"),
        (table(clock=TIME, q=QPOS), "column map"),
        (PLAIN.replace("q3", "q2"), "repeat or skip"),
        (PLAIN.replace(".", ","), "decimal commas"),
        (PLAIN.replace("0.050000000,", "soon,"), "line 7 has 'soon' under t"),
        (json.dumps({"entries": []}), "not a whole servo log"),
    ],
    ids=range(13),
)
def test_a_bad_log_is_refused_by_its_cause(read, ur3, text, message):
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        resample(read(text), ur3, 0.01)


def test_wrapped_angles_and_a_slow_thermometer_lose_nothing(read, ur3):
    heat = np.where(np.arange(200)[:, None] % 10 == 3, 30 + 0 * QPOS, np.nan)
    (segment,) = resample(read(table(t=TIME, q=QPOS % (2 * np.pi), temp=heat)), ur3, 0.01)
    np.testing.assert_allclose(segment.channels["position"], QPOS, atol=1e-6)
    assert (segment.channels["temperature"] == 30).all()


def test_a_command_loses_its_gravity_in_a_segment(read, ur3):
    data = mujoco.MjData(ur3)
    gravity = []
    for data.qpos in QPOS:
        mujoco.mj_forward(ur3, data)
        gravity.append(data.qfrc_bias.copy())
    text = table(timestamp=TIME, actual_q_=QPOS, target_moment_=gravity + QVEL)
    columns = """time = { columns = "timestamp", unit = "s" }
    position = { columns = "actual_q#", unit = "rad" }
    command = { columns = "target_moment#", unit = "Nm" }"""
    flagged = "command_includes_gravity = true\ngoal_is_set_point = true\n" + columns
    for each, expected in ((None, QVEL), (flagged, QVEL), (columns, gravity + QVEL)):
        log = read(text, each)
        (segment,) = resample(log, ur3, 0.01)
        np.testing.assert_allclose(segment.channels["command"], expected, atol=1e-6)
        np.testing.assert_allclose(log.channels["command"], gravity + QVEL, atol=1e-6)
        assert log.goal_is_set_point == (each != columns)


def test_a_force_estimate_is_interpolated_and_costs_no_row(read, ur3):
    wrench = np.outer(np.where(TIME < 1, TIME, np.nan), np.arange(1, 7))
    log = read(table(timestamp=TIME, actual_q_=QPOS, actual_TCP_force_=wrench))
    np.testing.assert_allclose(log.channels["force_estimate"], wrench[:, :3], atol=1e-9)
    (segment,) = resample(log, ur3, 0.005)
    expected = np.outer(segment.time[:190], [1, 2, 3])
    np.testing.assert_allclose(segment.channels["force_estimate"][:190], expected, atol=1e-9)
    for absent in (wrench[:, :2], np.nan * wrench):
        log = read(table(timestamp=TIME, actual_q_=QPOS, actual_TCP_force_=absent))
        assert list(log.channels) == ["position"]
