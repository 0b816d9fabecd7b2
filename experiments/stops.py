"""Stop a run for each cause at every 50 ms of its cycle, through ur_rtde and the simulator."""

import importlib
import json
import logging
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import tyro
from harness.markdown import table_header, table_line

from mjx_insert import ur
from mjx_insert.insertion.evaluation.verdicts import read_run
from mjx_insert.ur import clearance
from mjx_insert.ur.signals import stopping_on_signals
from mjx_insert.ur.simulator.faults import Fault, TrayFault
from mjx_insert.ur.simulator.world import SafetyMetrics

INTERVAL = 0.05  # s
PATIENCE = 2.0  # s after which a driver that has finished its cycle and waits is interrupted
SIGNALS = "interrupt", "second interrupt", "full disk", "killed"
FAULTS: dict[str, Fault] = {fault: fault for fault in get_args(Fault)}
LEFT_OUT = "phantom", "outlier", *get_args(TrayFault)  # which stop nothing, or need a tray
EVENTS = *SIGNALS, *(fault for fault in FAULTS if fault not in LEFT_OUT)
AT_REST = np.radians(0.5)  # rad/s
TITLES = (
    "Event",
    "Cause",
    "Stops",
    "Complete",
    "Ended clear",
    "With contact",
    "Force (N)",
    "Jaws (mm)",
)


class StopTrial(NamedTuple):
    """The result of one stop."""

    at: float
    """The time of the event in the cycle, in seconds."""
    outcome: dict[str, object]
    """The driver's document, which is empty if it was killed."""
    safety: SafetyMetrics
    """The simulator's safety metrics for this trial."""
    complete: bool
    """Whether the cycle that the event fell into was complete."""
    gap: float
    """The tool's distance from the bottles at rest, in metres. It is negative among them."""
    belt_ran: float
    """The time for which the belt's output stayed high after the event, in seconds."""
    ended_by: str
    """The cause that ended the robot's program, in words."""


class Bench(ur.Simulator):
    """A simulator with a driver for each trial. The drivers are forks of one process."""

    def __init__(self, run: str, host: str, seed: int = 0) -> None:
        super().__init__(read_run(run).cell, host, seed=seed, on_tick=self._after_tick)
        self._event = ""
        self._at = 0.0
        self._event_time = 0.0
        self._belt_time = 0.0
        self._driver_pid = 0
        self._first_cycle = 0
        self._idle_ticks = 0
        self._driver_ended = False
        self._at_rest = threading.Event()
        self._trial: StopTrial | None = None
        self.jog(self.workcell.home)
        command = [sys.executable, __file__, "--drivers-of", run, host]
        pipe = subprocess.PIPE
        self._drivers = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )

    def __exit__(self, *error: object) -> None:
        self._drivers.communicate()
        super().__exit__(*error)

    def trials(self, event: str) -> Iterator[StopTrial]:
        """Yield a trial for every 50 ms of the cycle."""
        for at in np.arange(0, self.workcell.cycle_time - 1e-9, INTERVAL):
            yield self.trial(event, float(at))

    def trial(self, event: str, at: float) -> StopTrial:
        """Start a driver, let an event happen so many seconds into its first cycle, and wait."""
        assert self._drivers.stdin
        assert self._drivers.stdout
        self._first_cycle = len(self.cycle_metrics)
        self._at = at
        self._event = event
        print(event, file=self._drivers.stdin, flush=True)
        self._driver_pid = int(self._drivers.stdout.readline())
        outcome = json.loads(self._drivers.stdout.readline())
        self._at_rest.clear()
        self._driver_ended = True
        if not self._at_rest.wait(120) or not self._trial:
            raise RuntimeError(f"The line did not come to rest after {event} at {at} s: {outcome}")
        return self._trial._replace(outcome=outcome)

    def _after_tick(self, _: ur.Simulator) -> None:
        """Cause the event when it is due, and record the trial once all has come to rest."""
        time = self.ticks * self.tick
        if self._event and self.cycle and len(self.cycle.ticks) * self.tick > self._at:
            self._cause(self._event)
            self._event = ""
            self._event_time = time
        is_idle = self.program.playing and not (self.cycle or self._event)
        self._idle_ticks = self._idle_ticks + 1 if is_idle else 0
        if self._idle_ticks == round(PATIENCE / self.tick) and not self._driver_ended:
            os.kill(self._driver_pid, signal.SIGINT)
        if self.rtde.digital_outputs >> ur.Installation.belt_output & 1:
            self._belt_time = time
        moves = (
            self.program.playing or self.conveyor.belt.speed or abs(self.arm.qvel).max() > AT_REST
        )
        self.free_running = self._driver_ended or bool(
            self.active_fault and not self.program.playing
        )
        if self._driver_ended and not (moves or self.cycle or self.active_fault):
            level = clearance.bottle_level(self.workcell)
            self._trial = StopTrial(
                at=self._at,
                outcome={},
                safety=self.world.safety,
                complete=any(each.complete for each in self.cycle_metrics[self._first_cycle :][:1]),
                gap=float(clearance.lane_clearance(self.workcell, self.arm.qpos, level)),
                belt_ran=self._belt_time - self._event_time,
                ended_by=self.program.ended_by,
            )
            self.jog(self.workcell.home)
            self._driver_ended = False
            self._at_rest.set()

    def _cause(self, event: str) -> None:
        match event:
            case "interrupt":
                os.kill(self._driver_pid, signal.SIGINT)
            case "second interrupt":
                os.kill(self._driver_pid, signal.SIGINT)
                os.kill(self._driver_pid, signal.SIGTERM)
            case "killed":
                os.kill(self._driver_pid, signal.SIGKILL)
            case "full disk":
                resource.prlimit(self._driver_pid, resource.RLIMIT_FSIZE, (0, 0))
            case _:
                self.inject(FAULTS[event])


def serve_drivers(run: str, host: str) -> None:
    """Fork a driver for each line of stdin. Print its process id, and then its document."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # ur_rtde prints its notes to stdout
    logging.disable()
    # The forks inherit these imports, which would otherwise take most of each trial's time.
    importlib.import_module("mjx_insert.ur.driver.run")
    importlib.import_module("rtde_control")
    for event in sys.stdin:
        reader, writer = os.pipe()
        with tempfile.TemporaryDirectory() as folder:
            child = os.fork()
            if not child:
                _drive(run, host, Path(folder) / "log.csv" if "disk" in event else None, writer)
            os.close(writer)
            print(child, file=results, flush=True)
            with os.fdopen(reader) as pipe:
                document = pipe.read()
            os.waitpid(child, 0)
        print(document or "{}", file=results, flush=True)


def _drive(run: str, host: str, log: Path | None, pipe: int) -> None:
    """Run as the command does, write the document to a pipe, and end the process."""
    interrupt = threading.Event()
    abort = threading.Event()
    try:
        with stopping_on_signals(interrupt, abort, pass_on=False):
            outcome = ur.run(run, host, cycles=3, record=log, interrupt=interrupt, abort=abort)
        document = outcome.summary()
    except Exception as error:
        document = {"cause": "error", "message": repr(error)}
    os.write(pipe, json.dumps(document).encode())
    os._exit(0)


def main(
    run: str = "factory", events: tuple[str, ...] = EVENTS, seed: int = 1, host: str = "127.0.0.1"
) -> None:
    """Print a Markdown table with a row for each event. Each takes about half a minute.

    Args:
        run: A run folder or a preset.
        events: The signals and the simulator's faults to try.
        seed: Chooses the sockets, the belt's speeds and the arm's errors.
        host: The loopback address of the simulator.
    """
    logging.disable()
    print(table_header(TITLES))
    with Bench(run, host, seed) as bench:
        for event in events:
            trials = list(bench.trials(event))
            causes = ", ".join(sorted({str(each.outcome.get("cause") or "-") for each in trials}))
            forces = [each.safety.peak_force_n for each in trials]
            cells = [
                event,
                causes,
                len(trials),
                sum(each.complete for each in trials),
                sum(each.gap > 0 for each in trials),
                np.count_nonzero(forces),
                f"{max(forces):.0f}",
                f"{max(each.safety.jaw_stray_mm for each in trials):.1f}",
            ]
            print(table_line(cells), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--drivers-of"]:
        serve_drivers(*sys.argv[2:])
    else:
        tyro.cli(main)
