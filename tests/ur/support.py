"""A simulated robot on a loopback address of its own, and what it saw its arm do."""

import contextlib
import itertools
import json
import os
import subprocess
from typing import NamedTuple

import numpy as np

from mjx_insert.ur import Simulator
from tests.support import COMMAND, cli

_numbers = itertools.count()


def free_host():
    """The robot's ports are fixed, so tests that run side by side need addresses of their own."""
    return f"127.{1 + os.getpid() // 256 % 254}.{os.getpid() % 256}.{1 + next(_numbers) % 254}"


class Row(NamedTuple):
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


class Watched(Simulator):
    """Keeps a `Row` for each tick."""

    def __init__(self, cell, then=id, **options):
        self.rows, self._then = [], then
        super().__init__(cell, free_host(), on_tick=self._keep, **options)

    def _keep(self, _):
        arm, program = self.arm, self.program
        state = program.playing, bool(self.cycle), arm.touches, program.torque is not None
        now = self.ticks * self.tick, arm.qpos, arm.qvel, program.targets
        line = self.rtde.digital_outputs, self.line.belt.speed, program.payload.mass
        self.rows.append(Row(*now, *state, *line))
        self._then(self)

    @property
    def history(self):
        return Row(*map(np.array, zip(*self.rows, strict=True)))

    def go_on(self, seconds):
        """Waits for that much more simulated time."""
        end = self.ticks + seconds / self.tick
        while self.ticks < end:
            assert self._thread.is_alive()
            self._thread.join(0.01)


def run_on(robot, run="factory", *options):
    """The finished command, and its JSON."""
    result = cli("run", run, "--robot", robot.host, "--json", *options)
    assert "Traceback" not in result.stderr, result.stderr
    return result, json.loads(result.stdout or "null")


@contextlib.contextmanager
def started(*arguments):
    """A command in the background."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def simulating(cell, *options):
    """The command `simulate` and its host, once it listens."""
    with started("simulate", cell, "--host", host := free_host(), *options) as process:
        assert any("listening" in line for line in process.stderr)
        yield process, host
