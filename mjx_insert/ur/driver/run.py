"""The entry point `run`, which checks a controller's verdict and runs its cycles on a robot."""

import contextlib
import logging
import os
import threading
from dataclasses import dataclass

from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import compiled
from mjx_insert.errors import CellError, InputError, StopError
from mjx_insert.insertion.evaluation.verdicts import proven_run, read_run
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.sequencer import Sequencer, StopRequests
from mjx_insert.ur.driver.session import control_session, inspect_robot
from mjx_insert.ur.driver.slow_mode import MAX_SPEED, SlowMode
from mjx_insert.ur.driver.telemetry import LoopTimes, csv_logger
from mjx_insert.ur.driver.withdrawal import prepare_withdrawal
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.requirements import check_joints, import_extra
from mjx_insert.ur.signals import stopping_on_signals
from mjx_insert.ur.tracking.camera import CameraClient
from mjx_insert.ur.tracking.interface import Tracker
from mjx_insert.ur.tracking.selector import SocketSelector, load_rollback, store_rollback
from mjx_insert.ur.tracking.tracker import BeltTracker

MAX_HOVER_MM = 200

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """The result of a run on a robot."""

    cycles: int
    """The number of cycles that the arm finished. Their bottles may or may not be seated."""
    skipped: int
    """The number of sockets that passed unserved."""
    stop: StopError | None
    """The error that ended the run early, or None. Its `cause` is one word."""
    loop: dict[str, float]
    """The loop's timing: percentiles of the time from a packet's arrival to its command, in µs.

    It also has the number of ticks, and the fraction of them that were late.
    """

    def summary(self) -> dict[str, object]:
        """Return the outcome as the JSON document that the command `run` prints."""
        return {
            "cycles": self.cycles,
            "skipped": self.skipped,
            "stops": 1 if self.stop else 0,
            "cause": self.stop.cause if self.stop else None,
            "message": str(self.stop) if self.stop else None,
            "loop": self.loop,
        }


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

    This function is not safety-rated, and has never run a real arm. After a stop for `stale` or
    `link`, end the process soon, with `os._exit`: ur_rtde goes on reconnecting, and can crash the
    process.

    Args:
        run: A run folder or a preset whose verdict is PASSED, and whose cell has a `[cycle]`.
        robot: The robot's host.
        cycles: The number of cycles to do, or None to go on until something stops the run.
        record: A new CSV file, for a log that `actuator.fit` reads.
        tracker: A tracker of your own, in place of the camera on TCP.
        installation: The wiring of the gripper, the belt and the camera.
        yes: Whether to skip the confirmation that is asked for on the terminal before a robot at
            any address but loopback moves.
        interrupt: An event that any thread can set, to have the arm finish its cycle and stop.
        abort: An event that has the arm withdraw from its cycle and stop.
        slow: Whether to replay the production path at 250 mm/s at most, on a stationary or slow
            belt.
        hover_mm: The height above the socket's mouth at which a slow run keeps the bottle.

    Returns:
        The counts of cycles and skipped sockets, any stop, and the timing of the loop.

    Raises:
        InputError: Before any motion, if the run folder, the robot or the camera is unsuitable.
    """
    if cycles is not None and cycles < 1:
        raise InputError(f"cycles must be 1 or more, but it is {cycles}.")
    if hover_mm is not None and not 1 <= hover_mm <= MAX_HOVER_MM:
        raise InputError(f"hover_mm must be from 1 to {MAX_HOVER_MM}, but it is {hover_mm}.")
    slow = slow or hover_mm is not None
    must_confirm = checks.needs_confirmation(robot, yes)
    log = None if record is None else check_new_file(record, "the record")
    import_extra("rtde_control")
    workcell = read_run(run).workcell
    _check_cell(workcell)
    inspect_robot(workcell, robot, installation)
    # Checking the verdict may score the run again, which is slower than all the other checks.
    proven_cell, stored = proven_run(run)
    if proven_cell != workcell.cell:
        raise InputError(f"{run} changed while it was being checked. Start again.")
    controller = compiled(stored, warn=True)
    hover = None if hover_mm is None else hover_mm / 1000
    slow_mode = SlowMode(workcell, controller, hover) if slow else None
    prepare_withdrawal(workcell)
    interrupt = interrupt or threading.Event()
    abort = abort or threading.Event()
    requests = StopRequests(interrupt, abort)
    announcement = _announcement(str(run), workcell, robot, installation, slow, hover_mm)
    times = LoopTimes()
    stop = None
    selector = None
    sequencer = None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping_on_signals(interrupt, abort))
            if must_confirm:
                checks.confirm(announcement, interrupt)
            else:
                _logger.warning("%s", announcement)
            if tracker is None:
                camera = stack.enter_context(
                    contextlib.closing(CameraClient(installation.camera, robot))
                )
                tracker = BeltTracker(
                    workcell, installation, camera, requests.finish_and_stop, slow
                )
            selector = SocketSelector(workcell, installation, tracker, slow, load_rollback(robot))
            write = stack.enter_context(csv_logger(log, requests.finish_and_stop)) if log else id
            loop, homing = stack.enter_context(
                control_session(workcell, robot, installation, interrupt)
            )
            loop.record = write
            times = loop.times
            sequencer = Sequencer(workcell, installation, loop, selector, requests)
            if slow_mode:
                sequencer.serve_slowly(homing, slow_mode, cycles)
            else:
                sequencer.serve(homing, controller, cycles)
        requests.check()
    except StopError as error:
        stop = error
    if sequencer:
        store_rollback(robot, sequencer.rollback)
    done = sequencer.cycles if sequencer else 0
    return Outcome(done, selector.skipped if selector else 0, stop, times.summary())


def _check_cell(workcell: Workcell) -> None:
    """Raise `CellError` unless a cell's controller can run cycle after cycle on a robot."""
    check_joints(workcell)
    if not workcell.cycle:
        kind = "" if workcell.servo else " A torque cell also needs PolyScope 5.26 or 10.12."
        raise CellError(
            "This controller ends with the bottle in the socket, and nothing lets go or brings the "
            f"arm back. Add a [cycle] table to its cell, and train again.{kind}"
        )
    _, longest_delay = workcell.delay
    if not (workcell.servo or (workcell.imperfections.delay and longest_delay)):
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
    spacing = f", at least {1000 * min(pitch):g} mm from a filled one" if pitch else ""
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
