"""Reading logs: each layout, files as people save them, and what is refused."""

import json
import re
from pathlib import Path

import mujoco
import numpy as np
import pytest

from mjx_insert import InputError, actuator
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.segments import resample
from tests.support import SHARED

SAVED = Path(__file__).parents[2] / "fixtures" / "logs"
TIME = np.arange(200) * 0.01
QPOS = 0.5 * np.sin(np.outer(TIME, np.arange(1, 7)))
QVEL = 0.5 * np.arange(1, 7) * np.cos(np.outer(TIME, np.arange(1, 7)))
needs_logs = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the real logs are not beside the checkout"
)


def table(first=0, **channels):
    """A CSV. A channel with several columns has them numbered."""
    header = [
        name + (f"{first + i}" if x.ndim > 1 else "")
        for name, x in channels.items()
        for i in range(x[0].size)
    ]
    rows = np.column_stack(list(channels.values()))
    return (
        "\n".join([",".join(header), *(",".join(f"{x:.9f}" for x in row) for row in rows)]) + "\n"
    )


PLAIN = table(t=TIME, q=QPOS, qd=QVEL, tau=-QPOS)


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "map.toml").write_text(columns or "")
        return actuator.read_log(tmp_path / "log.csv", columns and tmp_path / "map.toml")

    return read


@pytest.fixture(scope="module")
def ur3():
    return mujoco.MjModel.from_xml_string(robot_xml("ur3", []))


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN.replace(",", ";").replace(".", ",").upper().encode("utf-8-sig"),
        PLAIN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        "Run 7, left arm\nPeriod (ms),8\nLimit in deg/s: 180\n,,,\n\n"
        + PLAIN.replace("\n", ",\n\n"),
        PLAIN.replace(",", "  ").replace("\n", "\ns rad\n", 1),
        '"' + PLAIN.strip().replace(",", '","').replace(".", ",").replace("\n", '"\n"') + '"',
        "# " + PLAIN.replace(",", ", ") + "2.0,0.1",
    ],
    ids=["european", "utf-16", "title", "spaces", "quoted", "cut short"],
)
def test_how_a_table_is_saved_changes_nothing(read, saved):
    log = read(saved)
    np.testing.assert_allclose(log.time, TIME, atol=1e-9)
    for name, values in {"position": QPOS, "velocity": QVEL, "effort": -QPOS}.items():
        np.testing.assert_allclose(log.channels[name], values, atol=1e-9)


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


@pytest.mark.parametrize("seed", range(3))
def test_an_uneven_clock_is_evened_and_a_gap_is_never_bridged(read, ur3, seed):
    time = np.cumsum(np.random.default_rng(seed).uniform(0.006, 0.014, 200)) + 0.05 * (
        np.arange(200) >= 120
    )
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


def read_saved(name):
    columns = SAVED / f"{name}.toml"
    return actuator.read_log(SAVED / f"{name}.csv", columns if columns.exists() else None)


def assert_motion(log, tolerance=1e-8):
    np.testing.assert_allclose(log.time, TIME, atol=1e-9)
    for name, values in {"position": QPOS, "velocity": QVEL, "effort": -QPOS}.items():
        np.testing.assert_allclose(log.channels[name], values, atol=tolerance)


def retitled(text, **patterns):
    """Gives the numbered columns of `table` other titles, in which {} is the number."""
    header, rows = text.split("\n", 1)
    cells = [re.fullmatch(r"(\D+)(\d*)", cell).groups() for cell in header.split(",")]
    return ",".join(patterns.get(name, name + "{}").format(n) for name, n in cells) + "\n" + rows


def with_row(text, *cells):
    return text.replace("\n", "\n" + ",".join(cells) + "\n", 1)


def column_map(*options, **changes):
    """The map of `PLAIN`, with the inside of some tables replaced."""
    tables = {
        "time": 'columns = "t", unit = "s"',
        "position": 'columns = "q#", unit = "rad"',
        "velocity": 'columns = "qd#", unit = "rad/s"',
        "effort": 'columns = "tau#", unit = "Nm"',
    }
    return "\n".join([*options, *(f"{k} = {{ {v} }}" for k, v in (tables | changes).items())])


DEGREES = table(t=1000 * TIME, q=np.degrees(QPOS), qd=np.degrees(QVEL), tau=-1000 * QPOS)
UNIT_ROW = ["ms", *["deg"] * 6, *["deg/s"] * 6, *["mN m"] * 6]
BY_PLACE = {
    "time": "columns = 1",
    "position": "columns = [2, 3, 4, 5, 6, 7]",
    "velocity": "columns = [8, 9, 10, 11, 12, 13]",
    "effort": "columns = [14, 15, 16, 17, 18, 19]",
}


@pytest.mark.parametrize("name", sorted(x.stem for x in SAVED.glob("*.csv") if "cp" not in x.stem))
def test_each_saved_log_holds_the_clean_motion(name):
    log, clean = read_saved(name), np.loadtxt(SAVED / "clean.csv", delimiter=",", skiprows=1)
    read = [log.time, *(log.channels[x] for x in ("position", "velocity", "effort"))]
    np.testing.assert_allclose(np.column_stack(read), clean, atol=1e-6)
    assert log.effort_unit == "Nm"


def test_another_encoding_is_named_as_the_cause_and_can_be_given(read):
    for name in ("cp1252_log", "cp1252_map"):
        with pytest.raises(InputError, match=r"encoding.*Save both as UTF-8"):
            read_saved(name)
    for title in ("q{} [°]", "q{}°"):
        with pytest.raises(InputError, match=r"encoding.*Save both as UTF-8"):
            read(retitled(PLAIN, q=title).encode("cp1252"))
    content, columns = ((SAVED / f"cp1252_log.{x}").read_bytes() for x in ("csv", "toml"))
    log = read(content, 'encoding = "cp1252"\n' + columns.decode().replace("é", "\\u00e9"))
    np.testing.assert_array_equal(
        log.channels["velocity"], read_saved("clean").channels["velocity"]
    )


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


def test_a_column_with_an_unknown_ending_is_not_left_out_in_silence(read, caplog):
    assert "effort" not in read(retitled(PLAIN, tau="tau{}_ext")).channels
    assert "tau0_ext is not read as the effort" in caplog.text


def test_a_scale_converts_a_stated_unit_once(read):
    text = table(t=TIME, q=QPOS * 2048 / np.pi, qd=QVEL, tau=QPOS / 8)
    position = f'columns = "q#", unit = "rev", scale = {1 / 4096}'
    columns = column_map(position=position, effort='columns = "tau#", unit = "Nm", scale = -8')
    assert_motion(read(retitled(text, q="q{} [ticks]", tau="tau{} [A]"), columns))


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("#{} angle", "## angle"),
        ("Axis #{}", "Axis ##"),
        ("Axis #{}", "Axis #"),
        ("arm2.joint[{}].pos", "arm2.joint[#].pos"),
        ("Position {} (actual)", "position # (actual)"),
        ("pos(J{})", "pos(J#)"),
        ("a{}", "a#"),
        ("Winkel*{}+ü", "Winkel*#+\\u00fc"),
    ],
)
@pytest.mark.parametrize("clock", ["%time", "# time", "Sample #", "#"])
def test_any_name_can_be_mapped(read, title, name, clock):
    text, time = retitled(PLAIN, t=clock, q=title), f'columns = "{clock}", unit = "s"'
    for columns in (f'"{name}"', json.dumps([title.format(i) for i in range(6)])):
        position = f'columns = {columns}, unit = "rad"'
        assert_motion(read(text, column_map(time=time, position=position)))


def test_a_first_row_that_lacks_a_value_is_no_header(read):
    columns = 'time = { columns = 1, unit = "s" }\nposition = { columns = [2, 3], unit = "rad" }'
    log = read(PLAIN.split("\n", 1)[1].replace("0.000000000", "n/a", 1), columns)
    np.testing.assert_allclose(log.channels["position"], QPOS[1:, :2], atol=1e-9)


def test_letters_that_count_the_joints_are_no_units(read):
    names = [f"torque_{letter}" for letter in "ABCDEF"]
    text = PLAIN.replace(",".join(f"tau{i}" for i in range(6)), ",".join(names))
    assert_motion(read(text, column_map(effort=f'columns = {names}, unit = "Nm"')))


@pytest.mark.parametrize(
    "top",
    ["", "Run 7\n", PLAIN.split("\n")[0] + "\n", ",".join(map(str, range(19))) + "\n"],
    ids=range(4),
)
@pytest.mark.parametrize(("separator", "decimal"), [",.", ";,", " .", " ,", "\t,"])
def test_columns_by_place_need_no_header(read, top, separator, decimal):
    units = zip(BY_PLACE.items(), ["s", "rad", "rad/s", "Nm"], strict=True)
    columns = column_map(**{name: f'{at}, unit = "{unit}"' for (name, at), unit in units})
    text = (top + PLAIN.split("\n", 1)[1]).translate({ord(","): separator, ord("."): decimal})
    assert_motion(read(text, columns))


@pytest.mark.parametrize(
    ("thousands", "decimal"), [",.", ".,", " ,", " .", "'.", "\u2019.", "\u202f,", "\u00a0,"]
)
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("places", [0, 3])
def test_separators_of_thousands_are_told_from_decimal_marks(
    read, thousands, decimal, separator, places
):
    random, marks = np.random.default_rng(places), {ord(","): thousands, ord("."): decimal}
    efforts = (random.uniform(-1, 1, (200, 3)) * [900, 9e4, 9e6]).round(places)
    efforts[:, 0] += 2000  # where every number has one separator
    rows = [
        [f"{t:.2f}", *(f"{x:.3f}" for x in 2 + q[:3]), *(f"{x:,.{places}f}" for x in tau)]
        for t, q, tau in zip(TIME, QPOS, efforts, strict=True)
    ]
    form = '"{}"' if separator == "," else "{}"
    lines = [separator.join(form.format(x.translate(marks)) for x in row) + "\n" for row in rows]
    log = read("t q0 q1 q2 tau0 tau1 tau2\n".replace(" ", separator) + "".join(lines))
    np.testing.assert_allclose(log.channels["effort"], efforts, atol=1e-9)
    np.testing.assert_allclose(log.channels["position"], 2 + QPOS[:, :3], atol=5.1e-4)


@pytest.mark.parametrize("mark", ",.")
def test_a_mark_that_nothing_explains_needs_the_map(read, mark):
    text = "t [ms];q0 [mrad]\n" + "".join(f"{8 * i};1{mark}{i:03}\n" for i in range(50))
    with pytest.raises(InputError, match=r"line 2 has '1.000' under q0.*ambiguous.*decimal ="):
        read(text)
    for decimal in ",.":
        columns = f'decimal = "{decimal}"\ntime.columns = "t"\nposition.columns = "q#"'
        expected = (1 + np.arange(50) / 1000) / (1000 if decimal == mark else 1)
        np.testing.assert_allclose(read(text, columns).channels["position"][:, 0], expected)


@pytest.mark.parametrize("form", ["{:.3f}", "{:.3e}", '"{:,.2f}"', "{:.0f}"])
def test_a_last_line_is_kept_only_if_it_is_whole(read, form):
    lines = [f"{i / 100},0.5,{form.format(-1234.5 - i)}" for i in range(31)]
    head = "t,q0,tau0\n" + "\n".join(lines[:-1]) + "\n"
    rows = [len(read(head + lines[-1][:end]).time) for end in range(len(lines[-1]) + 1)]
    assert rows == [30] * len(lines[-1]) + [31]


def test_a_cut_in_a_column_that_is_not_read_costs_no_row(read):
    text = table(t=TIME, q=QPOS, qd=QVEL, tau=-QPOS, other=TIME)
    assert_motion(read(text[:-5]))


def stamped(stamps, time):
    return table(t=stamps, q=np.sin(np.outer(time, [1, 3])))


@pytest.mark.parametrize(
    ("rate", "tick"),
    [
        (125, 0.01),
        (200, 0.01),
        (500, 0.01),
        (125, 1),
        (80, 0.01),
        (60, 0.01),
        (300, 1e-3),
        (250, 1 / 64),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_a_coarse_clock_gives_the_true_rate(read, rate, tick, seed):
    random = np.random.default_rng(seed)
    rows = np.arange(1500) + (np.arange(1500) > 700) * (seed % 2) * int(3 * rate * tick + 20)
    time = random.uniform() + rows / rate
    rounded = (np.round if seed < 2 else np.floor)(time / tick) * tick
    log = read(stamped(1.7e9 * (seed == 3) + rounded, time))
    steps = np.diff(log.time)
    np.testing.assert_allclose(np.delete(steps, 700), 1 / rate, rtol=2e-3)
    assert steps[700] == pytest.approx(time[701] - time[700], abs=min(tick, 2 / rate))


@pytest.mark.parametrize("rate", [125, 80])
@pytest.mark.parametrize("seed", range(3))
def test_a_coarse_clock_with_lost_rows_is_refused(read, rate, seed):
    time = np.flatnonzero(np.random.default_rng(seed).uniform(size=600) > 0.03) / rate
    with pytest.raises(InputError, match=r"clock is too coarse: it ticks every 0\.01 s"):
        read(stamped(time.round(2), time))


@pytest.mark.parametrize("seed", range(3))
def test_true_stamps_are_kept(read, seed):
    random, rows = np.random.default_rng(seed), np.arange(600)
    for time in (
        np.cumsum(random.uniform(0.004, 0.006, 600)).round(3),
        np.cumsum(random.choice([0.005, 0.006], 600)),
        rows[random.uniform(size=600) > 0.1] / 100,
        rows[rows % 10 != seed] / 100,
        rows[rows != 300] / 100,
        np.repeat(rows, random.integers(1, 4, 600)) / 100,
    ):
        np.testing.assert_allclose(read(stamped(time, time)).time, np.unique(time), atol=1e-9)


def test_unix_time_in_nanoseconds_keeps_its_digits(read):
    stamps = np.cumsum(np.random.default_rng(0).integers(1_999_000, 2_001_000, 50))
    log = read("t [ns],q0\n" + "".join(f"{1_700_000_000_123_456_789 + x},0\n" for x in stamps))
    np.testing.assert_allclose(log.time, 1e-9 * (stamps - stamps[0]), atol=1e-13, rtol=0)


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


def test_a_command_loses_its_gravity_in_a_segment(read, ur3):
    data, holding = mujoco.MjData(ur3), []
    for data.qpos in QPOS:
        mujoco.mj_forward(ur3, data)
        holding.append(data.qfrc_bias.copy())
    text = table(timestamp=TIME, actual_q_=QPOS, target_moment_=holding + QVEL)
    columns = """time = { columns = "timestamp", unit = "s" }
    position = { columns = "actual_q#", unit = "rad" }
    command = { columns = "target_moment#", unit = "Nm" }"""
    flagged = "command_includes_gravity = true\ngoal_is_set_point = true\n" + columns
    for each, expected in ((None, QVEL), (flagged, QVEL), (columns, holding + QVEL)):
        log = read(text, each)
        (segment,) = resample(log, ur3, 0.01)
        np.testing.assert_allclose(segment.channels["command"], expected, atol=1e-6)
        np.testing.assert_allclose(log.channels["command"], holding + QVEL, atol=1e-6)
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


@needs_logs
def test_every_real_table_keeps_its_rows_and_its_clock(tmp_path):
    for file in (SHARED / "logs").glob("*/*.csv"):
        raw, columns = (
            np.genfromtxt(file, delimiter=",", names=True),
            file.with_name("columns.toml"),
        )
        if columns.exists():
            estimate = (
                'force_estimate = { columns = ["ur_fx", "ur_fy", "ur_fz"], unit = "N", scale = -1 }'
            )
            (tmp_path / "map.toml").write_text(f"{columns.read_text()}\n{estimate}")
        log = actuator.read_log(file, tmp_path / "map.toml" if columns.exists() else None)
        np.testing.assert_array_equal(log.time, raw["timestamp" if file.stem == "fig9" else "t"])
        assert ("effort" in log.channels) == (file.parent.name != "so101_sage")
        if columns.exists():
            np.testing.assert_array_equal(log.channels["force_estimate"][:, 2], -raw["ur_fz"])
            assert ("force" in log.channels) == (file.stem != "disturbed_7")


@needs_logs
def test_the_real_logs_read_as_their_sources_describe_them(ur3):
    rtde = actuator.read_log(SHARED / "logs" / "ur3e_rad" / "fig9.csv")
    assert [len(each.time) for each in resample(rtde, ur3, 0.04)] == [888]
    assert abs(rtde.channels["goal"] - rtde.channels["position"]).mean() < 1e-3
    assert 34 < rtde.channels["temperature"].mean() < 43
    for file in (SHARED / "logs" / "servo_bam_xl330").glob("*.json"):
        servo = actuator.read_log(file)
        assert servo.pendulum == (0.49, 0.1)
        assert abs(servo.channels["effort"]).max() < 1000
