"""`read_log` on saved and real files, their encodings, and what it imports."""

import numpy as np
import pytest

from mjx_insert import InputError, actuator
from mjx_insert.actuator.robots import match_joints, robot_xml
from mjx_insert.actuator.segments import resample
from tests.actuator.logs.support import PLAIN, SAVED, needs_logs, read_saved, retitled
from tests.support import SHARED, python


@pytest.mark.parametrize("name", sorted(x.stem for x in SAVED.glob("*.csv") if "cp" not in x.stem))
def test_each_saved_log_holds_the_clean_motion(name):
    log = read_saved(name)
    clean = np.loadtxt(SAVED / "clean.csv", delimiter=",", skiprows=1)
    read = [log.time, *(log.channels[x] for x in ("position", "velocity", "effort"))]
    np.testing.assert_allclose(np.column_stack(read), clean, atol=1e-6)
    assert log.effort_unit == "Nm"


@pytest.mark.parametrize("name", ["unit_on_second_line", "force_of_minus_999", "joints_by_name"])
def test_a_log_that_is_easily_misread_holds_the_clean_motion(name):
    (log,) = match_joints(robot_xml("ur5e", []), [read_saved(f"misread/{name}")])
    clean = np.loadtxt(SAVED / "misread" / "clean.csv", delimiter=",", skiprows=1)
    found = [log.time, *(log.channels[x] for x in ("position", "velocity", "effort"))]
    np.testing.assert_allclose(np.column_stack(found), clean, atol=1e-5)


def test_another_encoding_is_named_as_the_cause_and_can_be_given(read):
    for name in ("cp1252_log", "cp1252_map"):
        with pytest.raises(InputError, match=r"encoding.*Save both as UTF-8"):
            read_saved(name)
    for title in ("q{} [°]", "q{}°"):
        with pytest.raises(InputError, match=r"encoding.*Save both as UTF-8"):
            read(retitled(PLAIN, q=title).encode("cp1252"))
    content = (SAVED / "cp1252_log.csv").read_bytes()
    columns = (SAVED / "cp1252_log.toml").read_bytes()
    log = read(content, 'encoding = "cp1252"\n' + columns.decode().replace("é", "\\u00e9"))
    np.testing.assert_array_equal(
        log.channels["velocity"], read_saved("clean").channels["velocity"]
    )


@pytest.mark.slow
@needs_logs
def test_every_real_table_keeps_its_rows_and_its_clock(tmp_path):
    for file in (SHARED / "logs").glob("*/*.csv"):
        raw = np.genfromtxt(file, delimiter=",", names=True)
        columns = file.with_name("columns.toml")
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


def test_reading_a_log_imports_neither_jax_nor_mujoco():
    source = f"""
import sys
from mjx_insert.actuator import read_log

read_log({str(SAVED / "rounded_time.csv")!r})
read_log({str(SAVED / "rostopic.csv")!r}, {str(SAVED / "rostopic.toml")!r})
print(sorted({{"jax", "jaxlib", "mujoco"}} & sys.modules.keys()))
"""
    assert python(source).strip() == "[]"
