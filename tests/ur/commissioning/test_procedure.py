"""`commission` as a whole: three runs through ur_rtde, and the analysis of a known log."""

import errno
import json
import os
import re
import shutil
import tomllib
from importlib import resources

import numpy as np
import pytest

import mjx_insert
from mjx_insert.errors import RobotError, RunError, StopError
from mjx_insert.presets import PRESET_FOLDER
from mjx_insert.ur import clearance
from mjx_insert.ur.commissioning import procedure
from mjx_insert.ur.commissioning.arm import Pulse
from mjx_insert.ur.commissioning.findings import training_refusal
from mjx_insert.ur.installation import Installation
from tests.support import changed, cli
from tests.ur.commissioning.support import (
    RUNNING,
    TICK,
    conveyor_data,
    names_in,
    number_after,
    turned,
)
from tests.ur.support import RecordingSimulator, blank_state

FACTORY = (PRESET_FOLDER / "factory.toml").read_text()


@pytest.mark.slow
def test_commission_finds_another_arm_and_belt_and_keeps_the_comments(factory, tmp_path):
    source = tmp_path / "cell.toml"
    out = tmp_path / "measured.toml"
    shutil.copy(resources.files("mjx_insert.cell") / "examples/factory.toml", source)
    text = source.read_text().replace("speed_mm_s = [100, 300]", "speed_mm_s = [150, 150]")
    source.write_text(re.sub(r"(?m)^steps = \d+", "steps = 90", text))
    sizes = {"delay_ms": [4, 10], "target_noise_mm": 0.4, "target_speed_noise_mm_s": 4}
    sizes |= {"joint_speed_noise_deg_s": 0.6, "target_yaw_noise_deg": 0.1}
    rotors = [2.0, 1.7, 1.9, 0.25, 0.2, 0.15]
    truth = changed(
        factory,
        robot={"armature_kg_m2": rotors},
        servo={"lag_ms": [50, 70]},
        imperfections=sizes,
        camera={"dropout": 0.3},
        conveyor={"speed_mm_s": 250},
    )
    with RecordingSimulator(truth) as robot:
        result = cli("commission", source, "--robot", robot.host, "--out", out, "--json")
    assert result.returncode == 0, result.stderr
    assert "Train on it" in result.stderr
    found = mjx_insert.load_cell(out)
    assert found.servo.lag_ms == pytest.approx((50, 70), abs=1.5)
    assert found.imperfections.delay_ms == pytest.approx((4, 10), abs=1)
    for key in sizes.keys() - {"delay_ms"}:
        assert getattr(found.imperfections, key) == pytest.approx(sizes[key], rel=0.12), key
    assert found.camera.dropout == pytest.approx(0.3, abs=0.05)
    assert found.robot.armature_kg_m2 == pytest.approx(rotors, rel=0.01)
    slowest, fastest = found.conveyor.speed_mm_s
    assert 240 <= slowest <= 250 <= fastest <= 260
    seen = robot.history
    home = abs(seen.qpos - robot.workcell.home).max(1)
    assert home[(home < 1e-3).argmax() :].max() < np.radians(2.1)
    assert set(seen.outputs) == {0, 1 << Installation.belt_output}
    assert not seen.outputs[-1]

    before, after = (file.read_text().splitlines() for file in (source, out))
    assert [line.partition("#")[2] for line in after] == [line.partition("#")[2] for line in before]
    written = json.loads(result.stdout)["measured"]
    merged = {
        name: keys | written[name] if name in written else keys
        for name, keys in tomllib.loads(source.read_text()).items()
    }
    assert tomllib.loads(out.read_text()) == merged


@pytest.mark.slow
def test_commission_on_a_cb3_names_three_faults_at_once_and_prints_the_arm(tmp_path):
    source = tmp_path / "cell.toml"
    source.write_text(FACTORY.replace('"ur5e"', '"ur5"').replace("step_ms = 10", "step_ms = 16"))
    with RecordingSimulator(source) as robot:
        robot.sensors.distort = turned(1.0)
        robot.sensors.exposure_delay = 0.024
        options = "--out", tmp_path / "out.toml", "--counts-per-mm", 80, "--json"
        result = cli("commission", source, "--robot", robot.host, *options)
    assert (robot.tick, result.returncode) == (0.008, 2), result.stderr
    assert number_after("counts_per_mm to", result.stderr) == pytest.approx(100, abs=0.2)
    assert number_after("turned by", result.stderr) == pytest.approx(1, abs=0.02)
    assert number_after("exposure_ms to", result.stderr) == pytest.approx(24, abs=0.5)
    found = json.loads(result.stdout)
    assert (len(found["faults"]), found["out"], names_in(tmp_path)) == (3, None, ["cell.toml"])
    assert found["lag_plus_delay_ms"] == pytest.approx((27, 49), abs=4)
    assert found["measured"]["imperfections"]["joint_speed_noise_deg_s"] == pytest.approx(0.3, 0.1)


@pytest.mark.slow
def test_commission_rises_above_the_bottles_and_keeps_a_file_saved_meanwhile(tmp_path):
    out = tmp_path / "out.toml"

    def save(robot):
        if robot.conveyor.belt.speed and not out.exists():
            out.write_text("mine")

    with RecordingSimulator("conveyor", save) as robot:
        result = cli("commission", "conveyor", "--robot", robot.host, "--out", out)
    assert (result.returncode, out.read_text()) == (2, "mine"), result.stderr
    assert "is kept" in result.stderr
    assert "Train on it" not in result.stderr
    delay = mjx_insert.load_cell(tmp_path / "out-2.toml").imperfections.delay_ms
    assert f"imperfections.delay_ms = {list(delay)}" in result.stdout
    workcell = robot.workcell
    level = clearance.bottle_level(workcell)
    assert clearance.lane_clearance(workcell, workcell.home, level) < 0
    poses = robot.history.qpos[robot.history.belt_speed > 0]
    assert clearance.lane_clearance(workcell, poses, level).min() > 0.9 * clearance.MARGIN


@pytest.fixture(scope="module")
def recording(workcell):
    """The pulses of an arm that trails by 40 ms and sends no torques, while the belt runs."""
    travel, exposures = conveyor_data()
    pulses = []
    times = np.arange(0, 0.9, TICK)

    def poses(late):
        return (
            workcell.home + 0.03 * np.sin(np.pi * np.clip((times - late) / 0.4, 0, 1))[:, None] ** 2
        )

    for start in RUNNING[0], RUNNING[1] - 0.9:
        blank = blank_state()
        rows = zip(start + times, poses(0.04), np.gradient(poses(0.04), TICK, axis=0), strict=True)
        states = [blank._replace(time=t, qpos=q, setpoint=q, qvel=v) for t, q, v in rows]
        pulses.append(Pulse(poses(0), states))
    return procedure.CommissioningLog(TICK, pulses, list(zip(*travel, strict=True)), exposures)


def test_rotors_that_the_robot_does_not_show_are_not_written(workcell, recording, tmp_path):
    found = procedure.analyse_and_write(
        workcell, Installation(), recording, FACTORY, tmp_path / "a"
    )
    assert "robot" not in found["measured"]
    assert "keeps the cell's values" in found["notes"][0]
    assert found["train_refuses"] is None


def test_a_cell_that_train_would_refuse_is_written_with_the_reason(workcell, recording, tmp_path):
    text = FACTORY.replace("clearance_mm = 1.5", "clearance_mm = 0.2")
    text = text.replace("target_noise_mm = 0.2", "target_noise_mm = 0.005")
    text = text.replace("grasp_offset_mm = 0.2", "grasp_offset_mm = 0.17")
    assert training_refusal(text, tmp_path) is None
    found = procedure.analyse_and_write(
        workcell, Installation(), recording, text, tmp_path / "a.toml"
    )
    assert "too uncertain" in found["train_refuses"]
    assert (tmp_path / "a.toml").exists()


@pytest.mark.parametrize("failure", [RunError, StopError, RobotError, ZeroDivisionError])
def test_a_failure_after_the_motion_loses_no_measurement_and_leaves_no_file(
    workcell, recording, tmp_path, monkeypatch, failure
):
    def fill_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    stop = StopError("camera", "it hung up") if failure is StopError else None
    if failure is RunError:
        monkeypatch.setattr(os, "fsync", fill_disk)
    if failure is RobotError:
        monkeypatch.setattr(procedure, "measure_conveyor", lambda *x: x[-1].faults.append("Bad."))
    if failure is ZeroDivisionError:
        monkeypatch.setattr(procedure, "measure_conveyor", lambda *_: 1 / 0)
    results = []
    file = tmp_path / "a.toml"
    with pytest.raises(failure) as caught:
        procedure.analyse_and_write(
            workcell, Installation(), recording, FACTORY, file, results.append, stop
        )
    assert (names_in(tmp_path), results[0]["out"]) == ([], None)
    assert results[0]["lag_plus_delay_ms"] == pytest.approx([38, 38], abs=0.5)
    assert (
        f"servo.lag_ms = {results[0]['measured']['servo']['lag_ms']}" in caught.value.__notes__[0]
    )
