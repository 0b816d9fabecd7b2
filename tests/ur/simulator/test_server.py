"""The simulator as other programs and the command `simulate` meet it."""

import json
import signal
import socket
import urllib.request

import pytest

from mjx_insert import InputError
from mjx_insert.ur.protocol import RTDE_PORT, SCRIPT_PORT
from mjx_insert.ur.simulator.server import Simulator
from tests.support import changed, cli
from tests.ur.support import RecordingSimulator, free_host, run_on, simulating, started

pytestmark = pytest.mark.slow


def test_a_simulator_serves_one_client_after_another_until_it_is_ended():
    with simulating("factory", "--json") as (simulator, host):
        codes = [cli("run", "factory", "--robot", host, "--cycles", 1).returncode for _ in range(2)]
        simulator.send_signal(signal.SIGTERM)
        score = json.loads(simulator.communicate(timeout=60)[0])
    assert (codes, score["complete"]["count"]) == ([0, 0], 2)


def test_a_client_that_sends_nonsense_is_dropped_and_the_rest_go_on(factory):
    with RecordingSimulator(factory) as robot:
        for content in (b"\0\0\0", b"\0\5U\x09\0", b"\0\4O\0", b"\0\4I\xff"):
            with socket.create_connection((robot.host, RTDE_PORT), 30) as link:
                link.sendall(content)
                assert link.recv(9) == b""
        with socket.create_connection((robot.host, SCRIPT_PORT), 30) as link:
            link.sendall(b"def other():\n  movej([0, 0, 0, 0, 0, 0])\nend\n")
        robot.wait_for(0.1)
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
        (["--empty-chance", 0.1, "--change-s", 2], "empty_chance and change_s cannot be set"),
    ],
)
def test_simulate_refuses_what_it_cannot_do(options, words):
    result = cli("simulate", "factory", "--host", free_host(), *options)
    assert result.returncode == 2
    assert words in result.stderr


@pytest.mark.parametrize("cell", ["factory", "bottling"])
def test_the_viewer_serves_its_page_while_a_cycle_runs(cell):
    host = free_host()
    with started("simulate", cell, "--host", host, "--view", "--cycles", 1, "--json") as process:
        url = next(line for line in process.stderr if line.startswith("Open")).split()[1]
        assert url.startswith(f"http://{host}:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
            assert b"<html" in page.read()
        assert cli("run", cell, "--robot", host, "--cycles", 1).returncode == 0
        out, errors = process.communicate(timeout=60)
    assert json.loads(out)["passed"]
    assert "Traceback" not in errors


def test_the_arm_is_slowed_at_its_tool_speed_limit(factory):
    with RecordingSimulator(
        changed(factory, robot={"tool_speed_limit_mm_s": 1000}, motion={"steps": 100})
    ) as robot:
        _, outcome = run_on(robot)
    assert (outcome["cause"], outcome["cycles"]) == ("scaling", 0)
    assert 1000 < robot.world.safety.peak_tool_speed_mm_s < 1200
