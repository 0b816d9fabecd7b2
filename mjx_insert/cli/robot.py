"""The commands that talk to a robot, and the one that simulates it."""

import contextlib
import gc
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from tyro.conf import arg

import mjx_insert
from mjx_insert.cli import display, environment
from mjx_insert.cli.options import CellName, Count, ExitCode, Json, RunName
from mjx_insert.errors import InputError, StopError
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.signals import stopping_on_signals
from mjx_insert.ur.simulator.faults import Clock, Fault

if TYPE_CHECKING:
    from mjx_insert.ur.commissioning.procedure import CommissioningResult
    from mjx_insert.ur.driver.run import Outcome

_POLYSCOPE_VERSION = re.compile(r"(?P<major>\d{1,2})\.(?P<minor>\d{1,3})(\.\d+)*", re.ASCII)
_STDOUT_FD = 1
_STDERR_FD = 2

Host = Annotated[str, arg(metavar="HOST", help="The robot's address. There is no default.")]
Yes = Annotated[bool, arg(help="Move an arm that is not on loopback, without asking first.")]
InstallationFlags = Annotated[Installation, arg(name="")]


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
    first_slot: Annotated[int, arg(metavar="N")] = 0,
    installation: InstallationFlags = Installation(),
) -> bool:
    """Run a controller that has passed its evaluation on a Universal Robot. Not safety-rated.

    Args:
        cycles: How many bottles to insert. Unless set, it goes on until Ctrl-C.
        record: A new file, for a log of the arm and the line, which `actuator fit` reads.
        slow: Follow the production path at 250 mm/s at most, on a stationary or slow belt.
        hover_mm: Run slowly, and keep the bottle this far above the socket's mouth.
        first_slot: The slot of the first tray at which to begin, counted from 0.
    """
    environment.prepare()
    drive = mjx_insert.ur.run  # imported here, so that `_driving` freezes what it imports
    with _driving() as (interrupt, abort):
        outcome = drive(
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
            first_slot=first_slot,
        )
    if json:
        display.print_json(outcome.summary())
    else:
        _print_outcome(outcome)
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
    installation: InstallationFlags = Installation(),
) -> bool:
    """Measure a robot, its belt and its camera, and write the values into a copy of the cell.

    This moves the arm and runs the belt.

    Args:
        out: The new cell file to write.
    """
    environment.prepare()
    measure = mjx_insert.ur.commission  # imported here, so that `_driving` freezes what it imports
    results: list[CommissioningResult] = []
    try:
        # The arm's measurements are printed whatever fails after them, once stdout is no longer
        # redirected.
        try:
            with _driving() as (interrupt, _):
                result = measure(
                    cell,
                    robot,
                    out,
                    installation=installation,
                    yes=yes,
                    interrupt=interrupt,
                    on_result=results.append,
                )
        finally:
            for each in results:
                _print_measurements(each, json)
    except StopError as stop:
        _exit_after(stop)
    file = result["out"]
    refusal = result["train_refuses"]
    if refusal:
        display.note(f"`train` will refuse {file} until this is mended in it: {refusal}")
    else:
        display.note(f"Train on it: mjx-insert train {display.quote(file)} --out runs/cell")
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
    empty_chance: Annotated[float | None, arg(metavar="FRACTION")] = None,
    change_s: Annotated[float | None, arg(metavar="SECONDS")] = None,
    reset_s: Annotated[float | None, arg(metavar="SECONDS")] = None,
) -> bool:
    """Simulate a Universal Robot with the cell's belt, camera and tray, for `run` and `commission`.

    The clock `waiting` advances when the client has answered. `paced` does too, but never faster
    than real time. `real` runs in real time, and does not wait for the client.

    Args:
        host: The address to listen on.
        cycles: Print the score and exit after this many cycles. Unless set, Ctrl-C does that.
        seed: The random seed of the episodes.
        view: Show the simulation in a browser.
        clock: How time advances. The default is waiting, or paced with --view.
        polyscope: The PolyScope version to report: 5.26, or 3.15 for a UR3 or a UR5, unless set.
        fault: A fault to inject in the first cycle.
        fault_at: When the fault begins, in seconds from the start of the first cycle.
        empty_chance: The probability that a slot of a new tray is empty, in place of the cell's.
        change_s: How long a tray change takes, in place of the cell's time, or 0.2 s for a nest.
        reset_s: Have the operator reset each stop after this time. Unless set, nobody does.
    """
    if cycles is not None and cycles < 1:
        raise InputError(f"--cycles must be 1 or more, but it is {cycles}.")
    version = _parse_polyscope(polyscope) if polyscope else None
    if clock is None:
        clock = "paced" if view else "waiting"
    environment.prepare()
    from mjx_insert.ur.simulator.verdict import judge_simulation

    simulator = mjx_insert.ur.Simulator(
        cell,
        host,
        seed=seed,
        clock=clock,
        polyscope=version,
        fault=fault,
        fault_at=fault_at,
        empty_chance=empty_chance,
        change_s=change_s,
        reset_s=reset_s,
    )
    with _stdout_to_stderr(), contextlib.ExitStack() as stack:
        if view:
            stack.enter_context(_viewing(simulator))
        stack.enter_context(
            stopping_on_signals(simulator.interrupt, simulator.abort, pass_on=False)
        )
        gc.freeze()  # garbage-collecting all that was imported would make a tick late
        display.note(f"A simulated robot is listening on {host}.")
        score = simulator.serve(cycles)

    verdict = judge_simulation(simulator, score)
    display.note(
        f"In all its time: {verdict.safety.peak_force_n:.0f} N at most, and the tool at "
        f"{verdict.safety.peak_tool_speed_mm_s:.0f} mm/s at most."
    )
    if simulator.workcell.tray:
        counts = verdict.counts
        display.note(
            f"Bottles placed: {counts.placed:,}. Empty grips: {counts.empty_grips:,}. "
            f"Tray changes: {counts.tray_changes:,}. Belt stops: {verdict.belt_stops:,}. "
            f"Resets: {counts.resets:,}."
        )
    if json:
        display.print_json(verdict.summary())
    elif verdict.evaluation:
        display.print_score(verdict.evaluation)
    elif verdict.failures:
        display.print_verdict(verdict.failures)
    else:
        print("No cycle was run.")
    return not verdict.failures


def _parse_polyscope(text: str) -> tuple[int, int]:
    """Return the major and the minor number of a version of PolyScope."""
    version = _POLYSCOPE_VERSION.fullmatch(text)
    if not version:
        raise InputError(f"Give --polyscope a version such as 5.26, and not {text!r}.")
    return int(version["major"]), int(version["minor"])


def _print_outcome(outcome: "Outcome") -> None:
    """Print the counts of a run, its rate, and the control loop's latency."""
    print(
        f"Cycles: {outcome.cycles:,}. Sockets skipped: {outcome.skipped:,}. "
        f"Stops: {outcome.stops:,}."
    )
    if outcome.trays or outcome.empty_slots or outcome.resets:
        print(
            f"New trays: {outcome.trays:,}. Empty slots: {outcome.empty_slots:,}. "
            f"Resets: {outcome.resets:,}."
        )
    if outcome.cycles:
        print(f"Bottles a minute: {outcome.bottles_per_minute:.1f}.")
    loop = outcome.loop
    if loop["ticks"]:
        print(
            f"From a packet in to its command out: {loop['median_us']} us median, "
            f"{loop['p99_us']} us at the 99th percentile. Late ticks: {loop['late_share']:.2%}."
        )


def _print_measurements(result: "CommissioningResult", json: bool) -> None:
    """Print the values that `commission` measured, its notes, and the file that it wrote."""
    if json:
        display.print_json(result)
        return
    for table, values in result["measured"].items():
        for key, value in values.items():
            print(f"{table}.{key} = {value}")
    if result["lag_plus_delay_ms"]:
        least, most = result["lag_plus_delay_ms"]
        print(f"Lag plus delay was {least} to {most} ms.")
    for text in result["notes"]:
        print(text)
    if result["out"]:
        print(f"Wrote {result['out']}")


@contextlib.contextmanager
def _viewing(simulator: "mjx_insert.ur.Simulator") -> Iterator[None]:
    """Serve a view of the simulator to browsers, for the length of the block."""
    from mjx_insert.ur.simulator.viewer import Viewer

    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it logs each idle connection
    with contextlib.closing(Viewer(simulator)) as viewer:
        simulator.on_tick = viewer
        display.note(f"Open {viewer.url} to watch.")
        yield


@contextlib.contextmanager
def _driving() -> Iterator[tuple[threading.Event, threading.Event]]:
    """Prepare the process to drive an arm: stop signals set events instead of ending it.

    Yields:
        The events `interrupt`, which the first signal sets, and `abort`, which a later one sets.
    """
    interrupt = threading.Event()
    abort = threading.Event()
    gc.freeze()  # garbage-collecting all that was imported would make the loop late
    with _stdout_to_stderr(), stopping_on_signals(interrupt, abort, pass_on=False):
        yield interrupt, abort


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr, so that what ur_rtde and viser print stays out of the result."""
    sys.stdout.flush()
    stdout_fd = os.dup(_STDOUT_FD)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout_fd, _STDOUT_FD)
        os.close(stdout_fd)


def _exit_after(stop: StopError) -> NoReturn:
    """Print why the arm stopped, and end the process at once.

    After a lost link ur_rtde's threads go on reconnecting, and can crash a normal exit.
    """
    sys.stdout.flush()
    print(f"stopped: {stop}", file=sys.stderr, flush=True)
    os._exit(ExitCode.INTERRUPTED if stop.cause == "interrupt" else ExitCode.FAILED)
