"""A simulated robot on a loopback address of its own, and what it saw its arm do."""

import contextlib
import itertools
import json
import os
import subprocess
from typing import NamedTuple

import numpy as np

from mjx_insert.ur.simulator.server import Simulator
from mjx_insert.ur.stream import RobotState
from tests.support import COMMAND, cli

_numbers = itertools.count()


def free_host():
    """Return an unused loopback address, since a robot's ports are fixed and tests run at once."""
    return f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}.{1 + next(_numbers) % 254}"


class Row(NamedTuple):
    """The simulator's true state after one tick."""

    time: float
    qpos: np.ndarray
    qvel: np.ndarray
    targets: np.ndarray
    playing: bool
    in_cycle: bool
    touches: bool
    torques: bool
    outputs: int
    belt_speed: float
    payload: float


class RecordingSimulator(Simulator):
    """A simulator on an address of its own, which keeps a `Row` and calls `then` in each tick."""

    def __init__(self, cell, then=id, **options):
        self.rows = []
        self._then = then
        super().__init__(cell, free_host(), on_tick=self._keep, **options)

    def _keep(self, _):
        row = Row(
            time=self.ticks * self.tick,
            qpos=self.arm.qpos,
            qvel=self.arm.qvel,
            targets=self.program.targets,
            playing=self.program.playing,
            in_cycle=bool(self.cycle),
            touches=self.arm.in_contact,
            torques=self.program.torque is not None,
            outputs=self.rtde.digital_outputs,
            belt_speed=self.conveyor.belt.speed,
            payload=self.program.payload.mass,
        )
        self.rows.append(row)
        self._then(self)

    @property
    def history(self):
        return Row(*map(np.array, zip(*self.rows, strict=True)))

    def wait_for(self, seconds):
        """Wait for this many more seconds of simulated time."""
        end = self.ticks + seconds / self.tick
        while self.ticks < end:
            assert self._thread.is_alive()
            self._thread.join(0.01)


def run_on(robot, run="factory", *options):
    """Run the command `run` on a simulator, and return the finished process and its JSON."""
    result = cli("run", run, "--robot", robot.host, "--json", *options)
    assert "Traceback" not in result.stderr, result.stderr
    return result, json.loads(result.stdout or "null")


@contextlib.contextmanager
def started(*arguments):
    """Yield the process of a command in the background, and kill it afterwards."""
    command = [*COMMAND, *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def simulating(cell, *options):
    """Yield the process of the command `simulate` and its host, once it listens."""
    host = free_host()
    with started("simulate", cell, "--host", host, *options) as process:
        assert any("listening" in line for line in process.stderr)
        yield process, host


def assert_refused(robot, words, run="factory", *options):
    """Assert that `run` refuses with these words, before it sends a script or moves the arm."""
    result, outcome = run_on(robot, run, *options)
    assert (result.returncode, outcome) == (2, None)
    assert words in result.stderr
    assert not robot.program.script.text
    assert np.ptp(robot.history.qpos, axis=0).max() < 1e-3


def blank_state(**fields):
    """Return a robot's state in which every field but these is zero."""
    zeros = {
        name: 0 if kind in (int, float) else np.zeros(6)
        for name, kind in RobotState.__annotations__.items()
    }
    return RobotState(**zeros | fields)
