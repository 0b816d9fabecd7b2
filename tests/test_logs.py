"""Reading logs: each layout, files as people save them, and what is refused."""

import json

import mujoco
import numpy as np
import pytest
from conftest import SHARED

from mjx_insert import InputError, actuator
from mjx_insert.actuator.robots import robot_xml
from mjx_insert.actuator.segments import resample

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
        "Run 7, left arm\n,,,\n\n" + PLAIN.replace("\n", ",\n\n"),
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
