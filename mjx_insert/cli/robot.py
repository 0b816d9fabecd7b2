"""The commands that talk to a robot, and the one that simulates it."""

import contextlib
import dataclasses
import gc
import logging
import os
import re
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
from mjx_insert.ur.signals import stopping_on_signals
from mjx_insert.ur.simulator.faults import Clock, Fault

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
    slow: bool = False,
    hover_mm: Annotated[float | None, arg(metavar="MM")] = None,
    installation: Wiring = Installation(),
) -> bool:
    """Run a proven controller's cycles on a Universal Robot. This is no safety function.

    Args:
        cycles: How many bottles to insert. Unless set, it goes on until Ctrl-C.
        record: A new file, for a log that `actuator fit` reads.
        slow: Follow the production path at 250 mm/s at most, on a standing or slow belt.
        hover_mm: Run slowly, and keep the bottle this far above the socket's mouth.
    """
    environment.prepare()
    driver = mjx_insert.ur.run
    with _driving() as (interrupt, abort):
        outcome = driver(
            run,
            robot,
            cycles=cycles,
            record=record,
            installation=installation,
            yes=yes,
            interrupt=interrupt,
            abort=abort,
            slow=slow,
            hover_mm=hover_mm,
        )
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
    """Measure a robot, its belt and its camera into a copy of the cell. It runs the belt.

    Args:
        out: The new cell file to write.
    """
    environment.prepare()
    measure = mjx_insert.ur.commission
    results: list[dict[str, Any]] = []

    def show_results() -> None:
        for result in results:
            display.result(result, json, display.print_measured)

    try:
        with contextlib.ExitStack() as stack:
            stack.callback(show_results)  # whatever fails after the arm has been measured
            interrupt, _ = stack.enter_context(_driving())
            found = measure(
                cell,
                robot,
                out,
                installation=installation,
                yes=yes,
                interrupt=interrupt,
                on_result=lambda result: results.append(dict(result)),
            )
    except StopError as stop:
        _exit_after(stop)
    if refusal := found["train_refuses"]:
        display.note(f"`train` will refuse {found['out']} until this is mended in it: {refusal}")
    else:
        display.note(f"Train on it: mjx-insert train {display.quote(found['out'])} --out runs/cell")
    if installation != Installation():
        display.note("The cell does not hold the wiring. Give `run` the same flags for it.")
    return not refusal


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
            from mjx_insert.ur.simulator.viewer import Viewer

            logging.getLogger("websockets").setLevel(logging.CRITICAL)  # of each idle connection
            simulator.on_tick = viewer = Viewer(simulator)
            stack.callback(viewer.close)
            display.note(f"Open {viewer.url} to watch.")
        stack.enter_context(
            stopping_on_signals(simulator.interrupt, simulator.abort, pass_on=False)
        )
        gc.freeze()
        display.note(f"A simulated robot is listening on {host}.")
        score = simulator.serve(cycles)
    tally = simulator.world.safety
    failures = tally.failures(simulator.workcell)
    display.note(
        f"In all its time: {tally.peak_force_n:.0f} N at most, and the tool at "
        f"{tally.peak_tool_speed_mm_s:.0f} mm/s at most."
    )
    if score is None and not failures:
        display.result({"episodes": 0}, json, lambda _: print("No cycle was run."))
        return True
    failures = [*(score.failures if score else ()), *failures]
    summary = score.summary(advice=False) if score else {"episodes": 0}
    summary |= {"passed": not failures, "failures": failures, "line": dataclasses.asdict(tally)}
    show = display.print_score if score else lambda _: display.print_verdict(failures)
    display.result(summary, json, show)
    return not failures


@contextlib.contextmanager
def _driving() -> Iterator[tuple[threading.Event, threading.Event]]:
    """Yield what the first signal sets, and what a further one sets. None ends the process."""
    interrupt = threading.Event()
    abort = threading.Event()
    gc.freeze()  # a collection of all that was imported would make the loop late
    with _quiet_stdout(), stopping_on_signals(interrupt, abort, pass_on=False):
        yield interrupt, abort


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
