"""Least squares finds the gains and the friction of simulated arms."""

import numpy as np
import pytest
from actuators import geared, hidden
from actuators.recordings import as_log

from mjx_insert.actuator.dataset import FrameSpec
from mjx_insert.actuator.identification.friction_law import identify_friction_law
from mjx_insert.actuator.identification.least_squares import identify_drives
from mjx_insert.actuator.preparation import split_logs
from mjx_insert.actuator.robots import robot_xml


@pytest.mark.slow
def test_a_lone_log_validates_on_its_last_fifth_and_least_squares_finds_the_faults(
    cell, monkeypatch
):
    monkeypatch.setattr(hidden, "LAG", 1e-9)  # the fit has no lag, so one would bias the gains
    log = as_log("log", 0.01, hidden.record(cell, 3000, 50))
    spec = FrameSpec(robot_xml("conveyor", []), 0.01, "command", ["command"])
    training, validation = split_logs([log], [], spec)
    assert [training[0].frames, validation[0].frames] == [2400, 600]
    assert validation[0].segment.time[0] == pytest.approx(24)
    drive = identify_drives(training, spec)["friction"]
    # The last joint moves little more than its rotor, so only parameter ratios are identifiable.
    np.testing.assert_allclose(drive.gain[:5], hidden.GAIN[:5], rtol=0.1)
    np.testing.assert_allclose(drive.coulomb[:3], hidden.SLIDING_FRICTION * 150, rtol=0.15)


def test_least_squares_finds_how_friction_varies_with_load_and_temperature():
    logs = [
        as_log(f"log {i}", geared.STEP, geared.record(1200, i, celsius=celsius), effort_unit="A")
        for i, celsius in enumerate((22.0, 38.0, 30.0))
    ]
    spec = FrameSpec(robot_xml("ur10e", []), geared.STEP, "effort", ["effort", "temperature"], "A")
    parts = split_logs(logs[:2], logs[2:], spec).training
    drive, _ = identify_friction_law(parts, identify_drives(parts, spec)["friction"], spec)
    # These two joints carry enough load for their gains to be identifiable.
    np.testing.assert_allclose(drive.gain[1:3], geared.NM_PER_A[1:3], rtol=0.03)
    law = drive.friction
    np.testing.assert_allclose(law.load_coefficient[1], geared.LOAD_COEFFICIENT, rtol=0.25)
    np.testing.assert_allclose(
        law.temperature_coefficient[:3], geared.TEMPERATURE_COEFFICIENT, rtol=0.2
    )
