"""The known layouts, and a user's column map."""

import numpy as np
import pytest

from mjx_insert import InputError
from tests.actuator.logs.support import (
    PLAIN,
    QPOS,
    QVEL,
    TIME,
    column_map,
    read_saved,
    table,
)


def test_the_three_layouts_of_the_neural_actuation_dataset_come_out_in_si_units(read):
    force = np.where(TIME < 1, -999, -2.0)
    common = {
        "first": 1,
        "timestamp": TIME,
        "pos": QPOS,
        "force_x": force,
        "force_y": force,
        "force_z": force,
    }
    small = read(table(**common, aperture=TIME, current=1000 * QPOS, vel=QPOS, volts=12 + QPOS))
    np.testing.assert_allclose(small.channels["effort"], QPOS, atol=1e-9)
    assert "velocity" not in small.channels
    np.testing.assert_array_equal(np.isnan(small.channels["force"][:, 2]), TIME < 1)
    counts = read(
        table(
            **common,
            current=TIME[:, None] + 0 * QPOS,
            load=QPOS,
            vel=QVEL * 4096 / (2 * np.pi),
            volts=120 + 0 * QPOS,
        )
    )
    np.testing.assert_allclose(counts.channels["velocity"], QVEL, atol=1e-9)
    np.testing.assert_allclose(counts.channels["voltage"], 12)
    np.testing.assert_allclose(counts.channels["effort"], QPOS, atol=1e-9)
    large = read(
        table(
            **common,
            gripper_width=TIME,
            vel=QVEL,
            vel_d=QPOS,
            tau_d=QPOS,
            tau=QVEL,
            tau_ext=QPOS,
            cmd_pos=QPOS,
        )
    )
    assert large.channels.keys() == {"position", "velocity", "effort", "command", "force"}
    np.testing.assert_allclose(large.channels["effort"], QVEL, atol=1e-9)


def test_rtde_gives_torques_and_keeps_the_current(read):
    columns = {"timestamp": TIME, "actual_q_": QPOS, "actual_current_": QPOS, "target_q_": QPOS}
    for torques in ({}, {"actual_current_as_torque_": 0 * QPOS}):
        log = read(table(**columns, **torques))
        assert (list(log.channels), log.effort_unit) == (["position", "effort", "goal"], "A")
    log = read(table(**columns, actual_current_as_torque_=QVEL))
    assert (list(log.channels), log.effort_unit) == (
        ["position", "effort", "goal", "current"],
        "Nm",
    )
    np.testing.assert_allclose(
        [log.channels["effort"], log.channels["current"]], [QVEL, QPOS], atol=1e-9
    )
    assert log.goal_is_set_point
    assert not read(PLAIN).goal_is_set_point


def test_a_column_map_converts_units(read):
    columns = """format = 1
    time = { columns = "Stamp (ms)", unit = "ms" }
    position = { columns = "J#", unit = "deg" }
    effort = { columns = ["i5", "i4", "i3", "i2", "i1", "i0"], unit = "mA", scale = -1 }"""
    text = table(**{"stamp (ms)": 1000 * TIME}, j=np.degrees(QPOS), i=1000 * QPOS)
    log = read(text, columns)
    np.testing.assert_allclose(
        [log.channels["position"], -log.channels["effort"][:, ::-1]], [QPOS] * 2, atol=1e-9
    )
    np.testing.assert_allclose(log.time, TIME)
    for old, new, message in (
        ("deg", "grad", "Use one of: rad, deg"),
        ("i5", "i9", "lacks some of the columns"),
    ):
        with pytest.raises(InputError, match=message):
            read(text, columns.replace(old, new))


def test_minus_999_is_a_force_unless_the_layout_or_the_map_makes_it_a_marker(read):
    force = read_saved("misread/force_of_minus_999").channels["force"][:, 0]
    np.testing.assert_allclose(force, -0.001 * (990 + np.arange(len(force)) % 20))
    values = np.where(TIME < 1, -999.0, 2.0)
    text = table(t=TIME, q=QPOS, qd=QVEL, tau=QPOS, fx=values, fy=values, fz=values)
    columns = 'columns = ["fx", "fy", "fz"], unit = "N"'
    rtde = table(timestamp=TIME, actual_q_=QPOS, actual_TCP_force_=np.outer(values, np.ones(6)))
    for found in (
        read(text).channels["force"],
        read(text, column_map(force=columns)).channels["force"],
        read(rtde).channels["force_estimate"],
    ):
        np.testing.assert_array_equal(found[:, 0], values)
    marked = read(text, column_map(force=columns + ", missing = -999")).channels["force"]
    np.testing.assert_array_equal(np.isnan(marked[:, 0]), TIME < 1)
    with pytest.raises(InputError, match=r"force\.missing is 'none'"):
        read(text, column_map(force=columns + ', missing = "none"'))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (column_map("format = 2"), "it has format 2, not 1. Upgrade"),
        (column_map('format = "1"'), "it has format '1', not 1. Write format = 1"),
        ('time = { columns = "t" }', r"needs the tables \[time\] and \[position\]"),
        (column_map(speed='columns = "qd#"'), r"\[speed\] is no channel. Use one of: time"),
        (column_map('decimals = ","'), r"\[decimals\] is no channel.*other keys are: decimal"),
        (column_map('goal = "q#"'), r"give \[goal\] its columns"),
        (column_map(time='unit = "s"'), r"give \[time\] its columns"),
        (column_map(time='columns = "t", decimal = ","'), "Other keys go at the top"),
        (column_map(time="columns = []"), "time.columns must be names"),
        (column_map(time="columns = true"), "time.columns must be names"),
        (column_map(time="columns = 1.0"), "time.columns must be names"),
        (column_map(time='columns = "t", unit = 1'), "time.unit is 1. Use one of: s, ms"),
        (column_map(time='columns = "t", unit = ""'), "time.unit is ''. Use one of: s, ms"),
        (column_map(time='columns = "t", unit = "deg"'), "time.unit is 'deg'. Use one of: s, ms"),
        (column_map(time='columns = "t", scale = 0'), "time.scale is 0. Give a number other"),
        (column_map(time='columns = "t", scale = inf'), "time.scale is inf"),
        (column_map(time='columns = "t", scale = "2"'), "time.scale is '2'"),
        (column_map(time='columns = "t", scale = true'), "time.scale is True"),
    ],
    ids=range(18),
)
def test_a_malformed_map_is_refused_by_its_key(read, columns, message):
    with pytest.raises(InputError, match=rf"map\.toml: .*{message}"):
        read(PLAIN, columns)


def test_the_channels_keep_the_order_of_the_map(read):
    columns = "\n".join(reversed(column_map().splitlines()))
    assert list(read(PLAIN, columns).channels) == ["effort", "velocity", "position"]
