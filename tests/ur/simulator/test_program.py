"""The simulated robot under plain programs for ur_rtde, and how strict it is."""

import contextlib
import json

import numpy as np
import pytest

from mjx_insert.ur.stream import StateStream
from tests.support import python
from tests.ur.support import RecordingSimulator

pytestmark = pytest.mark.slow


def test_a_plain_program_for_ur_rtde_moves_the_arm(factory):
    with RecordingSimulator(factory) as robot:
        out = python(f"""
import json, time, rtde_control, rtde_receive
receive = rtde_receive.RTDEReceiveInterface({robot.host!r})
control = rtde_control.RTDEControlInterface({robot.host!r})
goal = [angle + 0.1 for angle in receive.getActualQ()]
assert control.moveJ(goal, 0.5, 1.0) and control.setPayload(1.5, [0, 0, 0.05])
end = receive.getTimestamp() + 0.3
while receive.getTimestamp() < end:
    time.sleep(0.01)
print(json.dumps([goal, receive.getActualQ(), receive.getPayload(), receive.getRobotMode()]))
control.stopScript()
""")
    goal, reached, payload, mode = json.loads(out.splitlines()[-1])
    assert reached == pytest.approx(goal, abs=1e-3)
    assert robot.arm.qpos == pytest.approx(goal, abs=1e-3)
    assert (payload, mode, robot.program.playing) == (1.5, 7, False)
    assert abs(robot.history.qvel).max() == pytest.approx(0.5, rel=0.1)


def test_a_target_that_jumps_or_is_nan_is_a_protective_stop(factory):
    for change in ("1.0", "float('nan')"):
        with RecordingSimulator(factory) as robot:
            python(f"""
import time, rtde_control
control = rtde_control.RTDEControlInterface({robot.host!r})
control.servoJ([angle + {change} for angle in {robot.arm.qpos.tolist()}], 0, 0, 0.002, 0.03, 1200)
while control.isProgramRunning():
    time.sleep(0.01)
""")
        assert robot.program.safety_mode == 3
        assert abs(robot.history.qvel).max() < 0.01


def test_a_plain_program_gets_no_count_and_the_belt_coasts(factory):
    with RecordingSimulator(factory) as robot:
        python(f"""
import rtde_control, rtde_io, rtde_receive, time
receive = rtde_receive.RTDEReceiveInterface({robot.host!r})
control = rtde_control.RTDEControlInterface({robot.host!r})
outputs = rtde_io.RTDEIOInterface({robot.host!r})
for high in (True, False):
    outputs.setStandardDigitalOut(1, high)
    end = receive.getTimestamp() + 0.8
    while receive.getTimestamp() < end:
        time.sleep(0.01)
assert not receive.getDigitalInState(0)
control.stopScript()
""")
        with contextlib.closing(StateStream(robot.host, "encoder0_raw")) as stream:
            state = stream.read(30)
    seen = robot.history
    dropped = np.flatnonzero(seen.outputs)[-1]
    coasted = seen.belt_speed[dropped:].sum() * robot.tick
    assert coasted == pytest.approx(seen.belt_speed[dropped] ** 2 / (2 * 0.5), rel=0.1)
    assert (state.encoder, state.scaling, coasted > 0.009) == (2**31 - 30_000, 0, True)


def test_torques_that_just_cease_are_a_protective_stop(cell):
    with RecordingSimulator(cell) as robot:
        python(f"""
import rtde_control, time
control = rtde_control.RTDEControlInterface({robot.host!r})
for _ in range(50):
    control.directTorque([0.0] * 6)
    time.sleep(0.002)
while control.isProgramRunning():
    control.kickWatchdog()
    time.sleep(0.01)
""")
    assert (robot.program.safety_mode, robot.program.ended_by[:7]) == (3, "torques")
