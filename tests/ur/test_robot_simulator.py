"""The simulator as other programs meet it, and how strict it is."""

import contextlib
import copy
import json
import re
import socket
import textwrap
import urllib.request

import numpy as np
import pytest

from mjx_insert import InputError
from mjx_insert.cell.episodes import goal_poses
from mjx_insert.cell.neighbours import Neighbours, place_neighbours
from mjx_insert.cell.scene import scene_qpos, scene_spec
from mjx_insert.cell.touching import first_collision
from mjx_insert.cell.workcell import make_workcell
from mjx_insert.robot.reach import upright_poses
from mjx_insert.ur import Installation, Simulator
from mjx_insert.ur.clearance import collision_in
from mjx_insert.ur.driver.commands import stock_script
from mjx_insert.ur.driver.script import SERVO_THREAD, control_script
from mjx_insert.ur.driver.way_home import way_home
from mjx_insert.ur.driver.withdrawal import Place, Withdrawal
from mjx_insert.ur.motions import braking
from mjx_insert.ur.protocol import RTDE_PORT, SCRIPT_PORT
from mjx_insert.ur.simulator.script import ServoThread, read_script
from mjx_insert.ur.stream import State, Stream
from mjx_insert.ur.tool import tool_at, tool_speed
from mjx_insert.ur.tracking.belt import BeltMotion
from tests.support import changed, cli, python, variant
from tests.ur.support import Watched, free_host, run_on, started


def test_a_plain_program_for_ur_rtde_moves_the_arm(factory):
    with Watched(factory) as robot:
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
        with Watched(factory) as robot:
            python(f"""
import time, rtde_control
control = rtde_control.RTDEControlInterface({robot.host!r})
control.servoJ([angle + {change} for angle in {robot.arm.qpos.tolist()}], 0, 0, 0.002, 0.03, 1200)
while control.isProgramRunning():
    time.sleep(0.01)
""")
        assert robot.program.safety_mode == 3
        assert abs(robot.history.qvel).max() < 0.01


def test_a_client_that_sends_nonsense_is_dropped_and_the_rest_go_on(factory):
    with Watched(factory) as robot:
        for content in (b"\0\0\0", b"\0\5U\x09\0", b"\0\4O\0", b"\0\4I\xff"):
            with socket.create_connection((robot.host, RTDE_PORT), 30) as link:
                link.sendall(content)
                assert link.recv(9) == b""
        with socket.create_connection((robot.host, SCRIPT_PORT), 30) as link:
            link.sendall(b"def other():\n  movej([0, 0, 0, 0, 0, 0])\nend\n")
        robot.go_on(0.1)
        with pytest.raises(InputError, match="Stop the other simulator"):
            Simulator(factory, robot.host)
    assert not robot.history.playing.any()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--cycles", 0], "1 or more"),
        (["--polyscope", "new"], "such as 5.26"),
        (["--polyscope", "3.15"], "Set it to 8"),
        (["--fault", "nan", "--fault-at", 9], "within the cycle"),
    ],
)
def test_simulate_refuses_what_it_cannot_do(options, words):
    result = cli("simulate", "factory", "--host", free_host(), *options)
    assert result.returncode == 2
    assert words in result.stderr


def test_the_viewer_serves_its_page_while_a_cycle_runs():
    host = free_host()
    with started(
        "simulate", "factory", "--host", host, "--view", "--cycles", 1, "--json"
    ) as process:
        url = next(line for line in process.stderr if line.startswith("Open")).split()[1]
        assert url.startswith(f"http://{host}:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert b"<html" in page.read()
        assert cli("run", "factory", "--robot", host, "--cycles", 1).returncode == 0
        out, errors = process.communicate(timeout=60)
    assert json.loads(out)["passed"]
    assert "Traceback" not in errors


def test_an_arm_that_is_down_at_the_belt_may_not_go_home_by_itself(factory):
    workcell = make_workcell(factory)
    assert way_home(workcell, workcell.home - 0.1, 0.002)[-1] == pytest.approx(workcell.home)
    with pytest.raises(InputError, match="low enough"):
        way_home(workcell, goal_poses(workcell)[0], 0.002)


@pytest.mark.parametrize("seed", range(3))
def test_the_way_home_passes_over_every_bottle_slowly(factory, seed):
    """C MuJoCo judges it, with a row of filled sockets anywhere in the lane."""
    workcell, random = make_workcell(factory), np.random.default_rng(seed)
    model = scene_spec(workcell).compile()
    for offset in random.uniform([-0.1, -0.05, 0.061], [0.1, 0.4, 0.13], (5, 3)):
        seat = workcell.socket.position + offset
        way = way_home(workcell, upright_poses(workcell.arm, workcell.home, seat[None])[0], 0.002)
        assert tool_speed(workcell, way[1:], np.diff(way, axis=0) / 0.002).max() < 0.21
        tips = np.array([tool_at(workcell, qpos).position for qpos in way[::20]])
        across = way[::20][np.hypot(*(tips - seat).T[:2]) > 0.001]
        row = np.outer(np.arange(1, 13), [0, 0.062, 0])
        place_neighbours(model, Neighbours(row, np.zeros(12), np.ones(12, bool)))
        for x in (-0.62, -0.59, -0.56):
            poses = scene_qpos(across, np.tile([x, -0.35, 0.14], (len(across), 1)), np.array(1.0))
            assert not first_collision(model, poses)


def test_the_way_to_a_low_home_beside_the_belt_crosses_above_the_bottles(factory):
    workcell = make_workcell(factory)
    tips = np.array([[-0.488, 0.0, 0.2], [-0.62, -0.1, 0.2515]])
    home, start = upright_poses(workcell.arm, workcell.home, tips)
    low = variant(factory, robot={"home_deg": np.degrees(home).tolist(), "start_noise_deg": 0.3})
    way = np.array([tool_at(low, qpos).position for qpos in way_home(low, start, 0.002)[::10]])
    crossing = way[(way[:, 0] > -0.619) & (way[:, 0] < -0.495)]
    assert crossing[:, 2].min() > 0.14 + 0.12


def test_a_withdrawal_ends_below_an_obstacle(factory):
    roof = {"shape": "box", "position_mm": [-590, 0, 560], "size_mm": [60, 600, 20]}
    for workcell, blocked in (
        (make_workcell(factory), False),
        (variant(factory, obstacles=[roof]), True),
    ):
        seat = np.array([-0.59, 0.0, 0.14])
        targets, speed = upright_poses(workcell.arm, workcell.home, seat[None])[0], np.zeros(6)
        withdrawal, way = Withdrawal(workcell, Place(seat, 1.0), 0.002), []
        while not (withdrawal.is_clear(targets, speed) or withdrawal.is_blocked(targets, speed)):
            speed = withdrawal.next_speed(targets, speed, BeltMotion(0, 0, 0), 0.04, rising=True)
            way.append(targets := targets + 0.002 * speed)
        assert withdrawal.is_clear(targets, speed) != blocked
        assert not collision_in(workcell, np.r_[way, braking(targets, speed, 0.002)])


def test_a_plain_program_gets_no_count_and_the_belt_coasts(factory):
    with Watched(factory) as robot:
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
        with contextlib.closing(Stream(robot.host, "encoder0_raw")) as stream:
            state = stream.read(30)
    seen = robot.history
    dropped = np.flatnonzero(seen.outputs)[-1]
    coasted = seen.belt_speed[dropped:].sum() * robot.tick
    assert coasted == pytest.approx(seen.belt_speed[dropped] ** 2 / (2 * 0.5), rel=0.1)
    assert (state.encoder, state.scaling, coasted > 0.009) == (2**31 - 30_000, 0, True)


def test_the_arm_is_slowed_at_its_tool_speed_limit(factory):
    with Watched(
        changed(factory, robot={"tool_speed_limit_mm_s": 1000}, motion={"steps": 100})
    ) as robot:
        _, outcome = run_on(robot)
    assert (outcome["cause"], outcome["cycles"]) == ("scaling", 0)
    assert 1000 < robot.station.tally.peak_tool_speed_mm_s < 1200


def test_torques_that_just_cease_are_a_protective_stop(cell):
    with Watched(cell) as robot:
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


@pytest.mark.parametrize("version", [(3, 11), (3, 15), (5, 6), (5, 26), (10, 12)])
def test_our_script_is_made_for_every_version(factory, version):
    state = State(*[np.zeros(6)] * 8, np.array([0.01, 0, 0.06]), 0, 7, 1, 1, 0.9, 0, 1, 1, 0)
    stock = stock_script(free_host(), version)
    text = control_script(stock, version, make_workcell(factory), Installation(), state)
    script = read_script(text)
    assert script.decoders == {0: (0, 1) if version[0] == 3 else (8, 9)}
    assert (script.counts, script.low_unless_running) == ({22: 0}, 2)
    assert script.carry_ticks == (5 if version[0] == 3 else 20)
    assert script.payloads[2].mass == 1
    assert script.payloads[2].center == pytest.approx([0.009, 0, 0.9 * 0.06 + 0.1 * 0.14])

    def open_blocks(text):
        begun = re.findall(r"(?m)^\s*(?:def|thread|while|if)\b", text)
        return len(begun) - len(re.findall(r"(?m)^\s*end\b", text))

    assert open_blocks(text) == open_blocks(stock)
    with pytest.raises(InputError, match="pip install ur-rtde"):
        control_script("", version, make_workcell(factory), Installation(), state)


def test_the_simulator_carries_on_as_the_text_of_our_script_does():
    """The script's servo thread is run as Python, whose syntax it almost has."""

    class Variables(dict):
        def __setitem__(self, name, value):  # URScript copies a list that is assigned
            super().__setitem__(name, copy.copy(value))

    def servoj(targets, **_):
        sent.append(list(targets))
        variables["servo_serial"], variables["servo_target"] = registers[len(sent)]

    random, ticks = np.random.default_rng(0), np.arange(940, 1100)
    arrives = (random.random(len(ticks)) > 0.3) & ((ticks < 1040) | (ticks > 1070))
    newest = np.maximum.accumulate(np.where(arrives, ticks, ticks[0]))
    registers = [(tick % 1000 / 1000, list(0.01 * tick * np.arange(6))) for tick in newest]
    body = SERVO_THREAD.format(serials=1000, carry_ticks=20).partition("servo_thread():\n")[2]
    code = re.sub(r"(?m)^ *(end|enter_critical|exit_critical)\n", "", body)
    sent, variables = (
        [],
        Variables(servoj=servoj, servo_time=0, servo_lookahead_time=0, servo_gain=0),
    )
    variables["servo_serial"], variables["servo_target"] = registers[0]
    with pytest.raises(IndexError):
        exec(textwrap.dedent(code), {}, variables)
    thread = ServoThread(20, np.array(registers[0][1]), registers[0][0])
    simulated = [thread.targets(np.array(targets), serial) for serial, targets in registers]
    assert np.array(sent) == pytest.approx(np.array(simulated))
    # On a steady motion, a missed tick makes no difference until 20 in a row are missed.
    assert np.array(sent)[5:, 1] == pytest.approx(0.01 * np.minimum(ticks, newest + 20)[5:])
