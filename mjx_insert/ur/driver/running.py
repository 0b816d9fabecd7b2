"""`run`: a proven controller's cycles, on a robot."""

import contextlib
import logging
import os
import threading
from dataclasses import dataclass
from typing import Any

from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.controller.compiled import compiled
from mjx_insert.errors import CellError, InputError, StopError
from mjx_insert.insertion.evaluation.verdicts import proven_run, read_run
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.commands import from_extra
from mjx_insert.ur.driver.loop import driving, inspect
from mjx_insert.ur.driver.records import LoopTimes, recording
from mjx_insert.ur.driver.reversals import read_reversal, write_reversal
from mjx_insert.ur.driver.shift import Requests, Shift
from mjx_insert.ur.driver.signals import stopping_on_signals
from mjx_insert.ur.driver.slow import MAX_SPEED, SlowMode
from mjx_insert.ur.driver.withdrawal import prepare_withdrawal
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.tracking.camera import Camera
from mjx_insert.ur.tracking.picker import Picker
from mjx_insert.ur.tracking.tracker import BeltTracker, Tracker

MAX_HOVER_MM = 200

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How a run went."""

    cycles: int
    """The cycles that the arm finished. It cannot tell whether their bottles were seated."""
    skipped: int
    """The sockets that were let go by unserved."""
    stop: StopError | None
    """What ended the run early. Its `cause` is one word."""
    loop: dict[str, float]
    """The time from a packet in to its command out, and the fraction of ticks that were late."""

    def summary(self) -> dict[str, Any]:
        """Return the document that `run --json` prints."""
        counts = {"cycles": self.cycles, "skipped": self.skipped, "stops": int(bool(self.stop))}
        stop = {"cause": self.stop and self.stop.cause, "message": self.stop and str(self.stop)}
        return counts | stop | {"loop": self.loop}


def run(
    run: str | os.PathLike[str],
    robot: str,
    *,
    cycles: int | None = None,
    record: str | os.PathLike[str] | None = None,
    tracker: Tracker | None = None,
    installation: Installation = Installation(),
    yes: bool = False,
    interrupt: threading.Event | None = None,
    abort: threading.Event | None = None,
    slow: bool = False,
    hover_mm: float | None = None,
) -> Outcome:
    """Move the arm home slowly, and then serve sockets until `cycles` are done or it must stop.

    It is no safety function, and has never run a real arm. After a stop for `stale` or `link`,
    end the process soon, with `os._exit`: ur_rtde goes on reconnecting, and can crash it.

    Args:
        run: a run folder or a preset whose verdict is PASSED, and whose cell has a `[cycle]`.
        robot: the robot's host.
        record: a new CSV file, for a log that `actuator.fit` reads.
        tracker: takes the place of the camera on TCP.
        yes: confirms the motion. Away from loopback it is otherwise asked for, on the terminal.
        interrupt: set it, from any thread, to have the arm finish its cycle and stop.
        abort: set it to have the arm withdraw from its cycle and stop.
        slow: replays the production path at 250 mm/s at most, on a standing or slow belt.
        hover_mm: keeps the bottle this far above the socket's mouth, in a slow run.

    Raises:
        InputError: before any motion, if the run, the robot or the camera will not do.
    """
    if cycles is not None and cycles < 1:
        raise InputError(f"cycles must be 1 or more, but it is {cycles}.")
    if hover_mm is not None and not 1 <= hover_mm <= MAX_HOVER_MM:
        raise InputError(f"hover_mm must be from 1 to {MAX_HOVER_MM}, but it is {hover_mm}.")
    slow = slow or hover_mm is not None
    asks = checks.needs_confirmation(robot, yes)
    log = None if record is None else check_new_file(record, "--record")
    from_extra("rtde_control")
    # An earlier release's run is scored again, which takes longer than all the other checks.
    _check_cell(workcell := make_workcell(read_run(run).cell))
    inspect(workcell, robot, installation)
    cell, stored = proven_run(run)
    if cell != workcell.cell:
        raise InputError(f"{run} changed while it was being checked. Start again.")
    controller = compiled(stored, warn=True)
    slow_mode = SlowMode(workcell, controller, hover_mm and hover_mm / 1000) if slow else None
    prepare_withdrawal(workcell)
    interrupt = interrupt or threading.Event()
    requests = Requests(interrupt, abort := abort or threading.Event())
    announcement = _announcement(str(run), workcell, robot, installation, slow, hover_mm)
    times = LoopTimes()
    stop = picker = shift = None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping_on_signals(interrupt, abort))
            if asks:
                checks.confirm(announcement, interrupt)
            else:
                _logger.warning("%s", announcement)
            if tracker is None:
                camera = stack.enter_context(contextlib.closing(Camera(installation.camera, robot)))
                tracker = BeltTracker(
                    workcell, installation, camera, requests.finish_and_stop, slow
                )
            picker = Picker(workcell, installation, tracker, slow, read_reversal(robot))
            write = stack.enter_context(recording(log, requests.finish_and_stop)) if log else id
            loop, way = stack.enter_context(driving(workcell, robot, installation, interrupt))
            loop.record = write
            times = loop.times
            shift = Shift(workcell, installation, loop, picker, requests)
            if slow_mode:
                shift.serve_slowly(way, slow_mode, cycles)
            else:
                shift.serve(way, controller, cycles)
        requests.check()
    except StopError as error:
        stop = error
    if shift:
        write_reversal(robot, shift.reversal)
    done = shift.cycles if shift else 0
    return Outcome(done, picker.skipped if picker else 0, stop, times.summary())


def _check_cell(workcell: Workcell) -> None:
    checks.check_joints(workcell)
    if not workcell.cycle:
        kind = "" if workcell.servo else " A torque cell also needs PolyScope 5.26 or 10.12."
        raise CellError(
            "This controller ends with the bottle in the socket, and nothing lets go or brings the "
            f"arm back. Add a [cycle] table to its cell, and train again.{kind}"
        )
    if not (workcell.servo or (workcell.imperfections.delay and workcell.delay[1])):
        raise CellError(
            "Torques are sent at once, so the cell must state the robot's own delay, as "
            "imperfections.delay_ms. Measure it with `commission`, and train again."
        )


def _announcement(
    name: str,
    workcell: Workcell,
    robot: str,
    installation: Installation,
    slow: bool,
    hover_mm: float | None,
) -> str:
    """Return what a person must know before the arm moves: the product, and what will happen."""
    bottle = workcell.bottle
    length, width = (2000 * (half + bottle.corner) for half in bottle.core)
    outline = f"{length:g} x {width:g} mm" if any(bottle.core) else f"{length:g} mm across"
    pitch = workcell.belt.pitch
    spacing = f", at least {1000 * pitch[0]:g} mm from a filled one" if pitch else ""
    if hover_mm:
        motion = f"hover {hover_mm:g} mm above each socket, at {1000 * MAX_SPEED:g} mm/s at most"
    elif slow:
        motion = f"cycle at {1000 * MAX_SPEED:g} mm/s at most"
    else:
        motion = "cycle at full speed"
    if not slow and workcell.tool_speed_limit:
        needed = 1000 * (workcell.tool_speed_limit + protocol.SPEED_TOLERANCE)
        motion += f", for which its safety limit must be {needed:g} mm/s or more"
    return (
        f"Product of {name}: a bottle of {outline}, {1000 * bottle.height:g} mm high and "
        f"{1000 * bottle.mass:g} g, into a socket {1000 * workcell.socket.depth:g} mm deep"
        f"{spacing}. Its verdict in simulation is PASSED.\n"
        f"The arm at {robot} will go home, start the belt by output {installation.belt_output}, "
        f"grip by output {installation.gripper_output}, and {motion}."
    )
