"""The processes that score for a command."""

import json
import subprocess
import time

import psutil
import pytest

import mjx_insert
from mjx_insert import load_cell, load_controller
from tests.support import COMMAND, cli


@pytest.mark.slow
def test_the_command_s_processes_score_as_one_thread_does():
    found = json.loads(cli("evaluate", "line", "--episodes", 9, "--seed", 2, "--json").stdout)
    alone = mjx_insert.score_controller(
        load_cell("line"), load_controller("line"), episodes=9, seed=2
    )
    assert found == alone.summary()


@pytest.mark.slow
def test_the_workers_end_with_a_command_that_is_killed():
    if len(psutil.Process().cpu_affinity()) < 2:
        pytest.skip("one core gets no workers")
    with subprocess.Popen([*COMMAND, "evaluate", "factory"], stdout=subprocess.PIPE) as command:
        while len(psutil.Process(command.pid).children()) < 2:
            time.sleep(0.05)
        command.kill()
        assert command.communicate(timeout=60)[0] == b""  # the pipe closes with the last of them
