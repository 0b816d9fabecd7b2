"""The units that a CSV file states, and how they combine with those of a column map."""

import numpy as np
import pytest

from mjx_insert import InputError
from tests.actuator.logs.support import (
    BY_PLACE,
    PLAIN,
    QPOS,
    QVEL,
    TIME,
    assert_motion,
    column_map,
    retitled,
    table,
    with_row,
)

DEGREES = table(t=1000 * TIME, q=np.degrees(QPOS), qd=np.degrees(QVEL), tau=-1000 * QPOS)
UNIT_ROW = ["ms", *["deg"] * 6, *["deg/s"] * 6, *["mN m"] * 6]


@pytest.mark.parametrize(
    "text",
    [
        retitled(DEGREES, t="t [ms]", q="q{} [°]", qd="qd{}[°/s]", tau="tau{} [mN·m]"),
        retitled(DEGREES, t="T (MS)", q="Q{} (Degrees)", qd="qd{} (deg s^-1)", tau="tau{} (N-mm)"),
        retitled(DEGREES, t="t / ms", q="q{} / deg", qd="qd{} / deg/s", tau="tau{} / mNm"),
        retitled(DEGREES, t="t/ms", q="q{}°", qd="qd{}/(deg/s)", tau="tau{} in mNm"),
        retitled(DEGREES, t="t_ms", q="q{}_deg", qd="qd{}_deg_s", tau="tau_mNm_{}"),
        retitled(DEGREES, t="t ms", q="q[{}] [deg]", qd="qd{}_dps", tau="tau{} mNm"),
        retitled(
            DEGREES, t="# t [ms]", q="q{} [deg]", qd="qd{} (deg/s)", tau="tau{} [mN m]"
        ).replace(",", " "),
        with_row(DEGREES, *UNIT_ROW),
        with_row(DEGREES, *UNIT_ROW).replace("mN m", "mNm").replace(",", " "),
        with_row(DEGREES, "# [ms]", *(f"[{unit}]" for unit in UNIT_ROW[1:])),
        with_row(with_row(DEGREES, *UNIT_ROW), *["double"] * 19),
        with_row(DEGREES, *(f"Reading ({unit})" for unit in UNIT_ROW)),
        ",".join(UNIT_ROW) + "\n" + DEGREES,
    ],
    ids=range(13),
)
def test_stated_units_are_used_with_and_without_a_map(read, text):
    assert_motion(read(text))
    names = {"time": "t", "position": "q#", "velocity": "qd#", "effort": "tau#"}
    assert_motion(read(text, column_map(**{k: f'columns = "{v}"' for k, v in names.items()})))
    assert_motion(read(text, column_map(**BY_PLACE)))
    with pytest.raises(InputError, match=r"(?i)ms\W*, and the map says s"):
        read(text, column_map())


@pytest.mark.parametrize("seed", range(5))
def test_each_column_may_have_its_own_unit(read, seed):
    random = np.random.default_rng(seed)
    kinds = {
        "q": {"rad": (1, 0), "deg": (180 / np.pi, 0), "rev": (0.5 / np.pi, 0), "mrad": (1e3, 0)},
        "qd": {"rad/s": (1, 0), "rpm": (30 / np.pi, 0), "deg/sec": (180 / np.pi, 0)},
        "tau": {"A": (1, 0), "mA": (1e3, 0)},
        "temp": {"°C": (1, 0), "K": (1, 273.15), "°F": (1.8, 32)},
        "volts": {"V": (1, 0), "mV": (1e3, 0)},
    }
    columns = {"t": TIME} | {f"f{axis} (kN)": TIME / 1000 for axis in "xyz"}
    for name, units in kinds.items():
        for joint, unit in enumerate(random.choice(list(units), 6)):
            columns[f"{name}{joint} [{unit}]"] = QPOS[:, joint] * units[unit][0] + units[unit][1]
    log = read(table(**columns))
    np.testing.assert_allclose(log.channels.pop("force"), np.c_[TIME, TIME, TIME], atol=1e-6)
    np.testing.assert_allclose(list(log.channels.values()), [QPOS] * 5, atol=1e-8)
    assert log.effort_unit == "A"


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (retitled(PLAIN, q="q{} [furlong]"), None, "'furlong', which is no known unit of position"),
        (retitled(PLAIN, tau="tau{} [N/m]"), None, "no known unit of effort"),
        (retitled(PLAIN, tau="tau{}_lbft"), None, "no known unit of effort"),
        (retitled(PLAIN, qd="qd{} (deg)"), None, "no known unit of velocity"),
        (PLAIN.replace("tau3", "tau3 [A]"), None, "effort is in A and in Nm"),
        (with_row(PLAIN, "s", *["furlong"] * 18), None, "no known unit of position"),
        (with_row(PLAIN, "s", "deg", *[""] * 17), None, "only the first column"),
        (with_row(retitled(PLAIN, q="q{} [rad]"), "s", *["deg"] * 6), None, "two units"),
        (with_row(PLAIN, "s deg").replace(",", " "), None, "names a unit that its position"),
        ("# Angles in degrees.\n" + PLAIN, None, "names a unit that its position"),
        (
            retitled(PLAIN, q="p{}_deg"),
            column_map(position='columns = "p#_deg", unit = "rad"'),
            "the map says rad",
        ),
        (
            retitled(PLAIN, q="p{}_mm"),
            column_map(position='columns = "p#_mm", unit = "rad"'),
            "no known unit",
        ),
        (
            retitled(PLAIN, q="p{} [ell]"),
            column_map(position='columns = "p# [ell]", unit = "rad"'),
            "no known unit",
        ),
        (
            retitled(PLAIN, tau="tau{} [A]"),
            column_map(effort='columns = "tau#", unit = "Nm", scale = -1'),
            "the map says Nm",
        ),
        (
            retitled(PLAIN, tau="tau{} [mNm]"),
            column_map(effort='columns = "tau#", unit = "Nm", scale = 0.1'),
            "the map says Nm",
        ),
        (PLAIN, column_map(time='columns = "t"'), "t states no unit"),
        (
            PLAIN,
            column_map(time='columns = "clock", unit = "s"'),
            "lacks the column clock .*t, q0, q1",
        ),
        (PLAIN, column_map(force='columns = ["q0", "fy", "q2"], unit = "N"'), "namely fy, .*t, q0"),
        (PLAIN, column_map(effort='columns = [20], unit = "Nm"'), "lacks the column 20"),
        (PLAIN, column_map(time='columns = [0], unit = "s"'), "counted from 1"),
        (PLAIN, column_map('decimal = ";"'), "decimal is ';'"),
        (PLAIN, column_map('encoding = "hex"'), "encoding is 'hex'"),
        (PLAIN, column_map("goal_is_set_point = 1"), "true or false"),
        (PLAIN.split("\n", 1)[1], None, "their places"),
        (retitled(PLAIN, t="clock"), None, "Its columns are: clock, q0"),
    ],
    ids=range(25),
)
def test_a_unit_or_a_map_that_cannot_be_used_is_refused(read, text, columns, message):
    with pytest.raises(InputError, match=message):
        read(text, columns)


def test_a_scale_converts_a_stated_unit_once(read):
    text = table(t=TIME, q=QPOS * 2048 / np.pi, qd=QVEL, tau=QPOS / 8)
    position = f'columns = "q#", unit = "rev", scale = {1 / 4096}'
    columns = column_map(position=position, effort='columns = "tau#", unit = "Nm", scale = -8')
    assert_motion(read(retitled(text, q="q{} [ticks]", tau="tau{} [A]"), columns))


def test_letters_that_count_the_joints_are_no_units(read):
    names = [f"torque_{letter}" for letter in "ABCDEF"]
    text = PLAIN.replace(",".join(f"tau{i}" for i in range(6)), ",".join(names))
    assert_motion(read(text, column_map(effort=f'columns = {names}, unit = "Nm"')))
