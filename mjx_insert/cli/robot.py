"""The commands that talk to a robot, and the one that simulates it."""

import contextlib
import gc
import logging
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NoReturn

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import INTERRUPTED, MISSED, CellName, Count, Json, RunName
from mjx_insert.errors import InputError, StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.simulated.faults import Clock, Fault

Host = Annotated[str, arg(metavar="HOST", help="The robot's address. There is no default.")]
Yes = Annotated[bool, arg(help="Move an arm that is not on loopback, without asking first.")]
Wiring = Annotated[Installation, arg(name="")]


def run(
    run: RunName,
    /,
    robot: Host,
    cycles: Count = None,
    record: Annotated[Path | None, arg(metavar="LOG.csv")] = None,
    json: Json = False,
    yes: Yes = False,
    installation: Wiring = Installation(),
) -> bool:
    """Run a trained controller's cycles on a Universal Robot. This is no safety function.

    Args:
        cycles: How many bottles to insert. Unless set, it goes on until Ctrl-C.
        record: A new file, for a log that `actuator fit` reads.
    """
    environment.prepare()
    driver = mjx_insert.ur.run
    with _driving() as interrupt:
        options: dict[str, Any] = {"installation": installation, "yes": yes, "interrupt": interrupt}
        outcome = driver(run, robot, cycles=cycles, record=record, **options)
    display.result(outcome.summary(), json, display.print_outcome)
    if outcome.stop:
        _exit_after(outcome.stop)
    return True


def commission(
    cell: CellName,
    /,
    robot: Host,
    out: Annotated[Path, arg(metavar="CELL.toml")],
    json: Json = False,
    yes: Yes = False,
    installation: Wiring = Installation(),
) -> bool:
    """Measure a robot's lag and delay, and its belt and camera, into a copy of the cell.

    Args:
        out: The new cell file to write.
    """
    environment.prepare()
    measure = mjx_insert.ur.commission
    try:
        with _driving() as interrupt:
            found = measure(
                cell, robot, out, installation=installation, yes=yes, interrupt=interrupt
            )
    except StopError as stop:
        _exit_after(stop)
    display.result(found, json, display.print_measured)
    display.note(f"Train on it: mjx-insert train {display.quote(found['out'])} --out runs/cell")
    if installation != Installation():
        display.note("The cell does not hold the wiring. Give `run` the same flags for it.")
    return True


def simulate(
    cell: CellName,
    /,
    host: Annotated[str, arg(metavar="HOST")] = "127.0.0.1",
    cycles: Count = None,
    seed: int = 0,
    json: Json = False,
    view: bool = False,
    clock: Clock | None = None,
    polyscope: Annotated[str | None, arg(metavar="5.26")] = None,
    fault: Fault | None = None,
    fault_at: Annotated[float, arg(metavar="SECONDS")] = 0.25,
) -> bool:
    """Be a Universal Robot with the cell's belt and camera, for `run` and `commission`.

    Args:
        host: The address to listen on.
        cycles: Print the score and exit after this many. Unless set, it does so on Ctrl-C.
        seed: Chooses the episodes.
        view: Show it in a browser.
        clock: waiting goes as fast as the client, paced no faster than real time, and real waits
            for nobody. It is waiting, or paced with --view, unless set.
        polyscope: The version to report: 5.26, or 3.15 for a UR3 or a UR5, unless set.
        fault: What goes wrong in the first cycle.
        fault_at: How far into that cycle.
    """
    if cycles is not None and cycles < 1:
        raise InputError(f"--cycles must be 1 or more, but it is {cycles}.")
    if not (version := re.fullmatch(r"(\d{1,2})\.(\d{1,3})(\.\d+)*", polyscope or "0.0", re.ASCII)):
        raise InputError(f"Give --polyscope a version such as 5.26, and not {polyscope!r}.")
    environment.prepare()
    simulator = mjx_insert.ur.Simulator(
        *(cell, host),
        seed=seed,
        clock=clock or ("paced" if view else "waiting"),
        polyscope=(int(version[1]), int(version[2])) if polyscope else None,
        fault=fault,
        fault_at=fault_at,
    )
    with _quiet_stdout(), contextlib.ExitStack() as stack:
        if view:
            from mjx_insert.report.viewer import Viewer

            logging.getLogger("websockets").setLevel(logging.CRITICAL)  # of each idle connection
            simulator.on_tick = viewer = Viewer(simulator)
            stack.callback(viewer.close)
            display.note(f"Open {viewer.url} to watch.")
        _on_signals(simulator.interrupt)
        gc.freeze()
        display.note(f"A simulated robot is listening on {host}.")
        score = simulator.serve(cycles)
    if score is None:
        display.result({"episodes": 0}, json, lambda _: print("No cycle was run."))
        return True
    display.result(score.summary(advice=False), json, display.print_score)
    return score.passed


@contextlib.contextmanager
def _driving() -> Iterator[threading.Event]:
    """Yields what a signal sets. The arm then stops between two ticks, and not inside one."""
    interrupt = threading.Event()
    _on_signals(interrupt)
    gc.freeze()  # a collection of all that was imported would make the loop late
    with _quiet_stdout():
        yield interrupt


def _on_signals(event: threading.Event) -> None:
    """A second signal ends the process at once, which leaves the arm to the robot's watchdog."""

    def handle(*_: object) -> None:
        if event.is_set():
            os._exit(INTERRUPTED)
        event.set()

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), handle)


@contextlib.contextmanager
def _quiet_stdout() -> Iterator[None]:
    """ur_rtde and viser print their notes to stdout, which is kept for the result."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _exit_after(stop: StopError) -> NoReturn:
    """After a lost link ur_rtde's threads go on reconnecting, and can crash a normal exit."""
    sys.stdout.flush()
    print(f"stopped: {stop}", file=sys.stderr, flush=True)
    os._exit(INTERRUPTED if stop.cause == "interrupt" else MISSED)
