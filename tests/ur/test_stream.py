"""The reader of the robot's state, against the simulator."""

import contextlib

import pytest

from mjx_insert.ur.stream import StateStream
from tests.ur.support import RecordingSimulator


def test_a_state_has_its_fields_in_order_with_a_count_or_without(factory):
    with RecordingSimulator(factory) as robot:
        for encoder, count in ((None, 0), ("encoder0_raw", 2**31 - 30_000)):
            with contextlib.closing(StateStream(robot.host, encoder)) as stream:
                state = stream.read(30)
            assert state.encoder == count
            assert state.qpos == pytest.approx(robot.arm.qpos, abs=1e-3)
            assert state.temperature == pytest.approx(30)
            assert state.payload == pytest.approx(robot.program.payload.mass)
            assert state.payload_center == pytest.approx(robot.program.payload.center)
            assert (state.scaling, state.slider) == (0, 1)
