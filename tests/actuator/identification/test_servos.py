"""The first guess at a position servo."""

import dataclasses

import numpy as np
import pytest
from actuators import hidden
from actuators.recordings import as_log

from mjx_insert import InputError, actuator
from mjx_insert.actuator.dataset import FrameSpec
from mjx_insert.actuator.identification.servos import guess_servos, is_compensated
from mjx_insert.actuator.preparation import choose_channels, split_logs
from mjx_insert.actuator.robots import robot_xml
from tests.actuator.logs.support import needs_logs
from tests.actuator.support import FORMAT_2
from tests.support import SHARED


@needs_logs
@pytest.mark.parametrize("name", ["backlash_detection", "chirp_sweep", "single_joint_elbow"])
def test_a_small_motion_of_the_real_so101_shows_that_it_sags(name):
    log = actuator.read_log(SHARED / "logs" / "so101_sage" / f"{name}.csv")
    spec = FrameSpec(robot_xml("so101", []), 0.02, "goal", ["goal"])
    parts = split_logs([log], [], spec).training
    assert not is_compensated(parts, spec)
    (drive,) = guess_servos(parts, spec, compensated=False)
    assert (abs(np.log(drive.gain / 12)) < 1).all()


@pytest.mark.slow
def test_set_points_and_commands_are_told_apart(cell):
    channels = hidden.record_targets(hidden.position_cell(cell), 300, 1)
    sent = as_log("log", 0.01, channels | {"command": channels["goal"]})
    set_points = dataclasses.replace(sent, goal_is_set_point=True)
    assert choose_channels([set_points], commands_only=True) == ("goal", ["goal"])
    with pytest.raises(InputError, match="goal_is_set_point = false"):
        actuator.evaluate(FORMAT_2 / "ur5e_position.npz", set_points)
    spec = FrameSpec(robot_xml("conveyor", []), 0.01, "goal", ["goal"])
    assert is_compensated(split_logs([sent], [sent], spec).training, spec)
