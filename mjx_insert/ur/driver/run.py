"""The entry point `run`, which checks a controller's verdict and runs its cycles on a robot."""

import contextlib
import logging
import os
import threading
from dataclasses import dataclass, field

from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.compiled import compiled
from mjx_insert.controller.runtime import Controller
from mjx_insert.errors import CellError, InputError, RobotError, StopError
from mjx_insert.insertion.evaluation.verdicts import proven_run, read_run
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import protocol
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import ControlLoop
from mjx_insert.ur.driver.sequencer import Sequencer
from mjx_insert.ur.driver.session import control_session, inspect_robot
from mjx_insert.ur.driver.slow_mode import MAX_SPEED, SlowMode
from mjx_insert.ur.driver.stops import FINAL_CAUSES, DigitalInput, StopRequests, wait_for_reset
from mjx_insert.ur.driver.supply.handover import BottleSupply, ShiftProgress
from mjx_insert.ur.driver.supply.routes import TrayRoutes
from mjx_insert.ur.driver.supply.tray import TraySupply
from mjx_insert.ur.driver.telemetry import LoopTimes, RowWriter, csv_logger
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

    trays: int = 0
    """The number of full trays that were put in on request. A nest counts each bottle."""
    empty_slots: int = 0
    """The number of slots that were passed over, because no grip was confirmed in them."""
    resets: int = 0
    """The number of stops after which a person let the run go on."""
    bottles_per_minute: float = 0.0
    """The rate from the start of the first cycle to the end of the last, with every wait."""

    def summary(self) -> dict[str, object]:
        """Return the outcome as the JSON document that the command `run` prints."""
        return {
            "cycles": self.cycles,
            "skipped": self.skipped,
            "trays": self.trays,
            "empty_slots": self.empty_slots,
            "bottles_per_minute": self.bottles_per_minute,
            "stops": self.stops,
            "resets": self.resets,
            "cause": self.stop.cause if self.stop else None,
            "message": str(self.stop) if self.stop else None,
            "loop": self.loop,
        }

    @property
    def stops(self) -> int:
        """The number of stops: those that were reset, and any that ended the run."""
        return self.resets + (1 if self.stop else 0)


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
    first_slot: int = 0,
) -> Outcome:
    """Move the arm home slowly, and then serve sockets until `cycles` are done or it must stop.

    In a cell with a tray, or if `installation` has a reset input, a stop does not end the run. It
    waits for a person's reset, and goes on.

    This function is not safety-rated, and has never run a real arm. After a stop for `stale` or
    `link`, end the process soon, with `os._exit`: ur_rtde goes on reconnecting, and can crash the
    process.

    Args:
        run: A run folder or a preset whose verdict is PASSED, and whose cell has a `[cycle]`.
        robot: The robot's host.
        cycles: The number of cycles to do, or None to go on until something stops the run.
        record: A new CSV file, for a log of the arm and the line, which `actuator.fit` reads.
        tracker: A tracker of your own, in place of the camera on TCP.
        installation: The wiring of the gripper, the belt, the camera, the tray and the reset.
        yes: Whether to skip the confirmation that is asked for on the terminal before a robot at
            any address but loopback moves.
        interrupt: An event that any thread can set, to have the arm finish its cycle and stop.
        abort: An event that has the arm withdraw from its cycle and stop.
        slow: Whether to replay the production path at 250 mm/s at most, on a stationary or slow
            belt.
        hover_mm: The height above the socket's mouth at which a slow run keeps the bottle. With a
            tray, the open jaws first pause this far above that bottle.
        first_slot: The slot of the first tray at which to begin, counted from 0.

    Returns:
        The counts of the run, its rate, any stop that ended it, and the timing of the loop.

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
    _check_first_slot(workcell, first_slot)
    routes = None
    if workcell.tray:
        installation = installation.with_tray_defaults()
        routes = TrayRoutes(workcell)
    state = inspect_robot(workcell, robot, installation)
    checks.check_empty_gripper(workcell, installation, state)
    # Checking the verdict may score the run again, which is slower than all the other checks.
    proven_cell, stored = proven_run(run)
    if proven_cell != workcell.cell:
        raise InputError(f"{run} changed while it was being checked. Start again.")
    controller = compiled(stored, warn=True)
    hover = None if hover_mm is None else hover_mm / 1000
    prepare_withdrawal(workcell)
    interrupt = interrupt or threading.Event()
    abort = abort or threading.Event()
    shift = _Shift(
        workcell=workcell,
        host=robot,
        installation=installation,
        cycles=cycles,
        controller=controller,
        slow_mode=SlowMode(workcell, controller, hover) if slow else None,
        hover=hover,
        routes=routes,
        tracker=tracker,
        interrupt=interrupt,
        requests=StopRequests(interrupt, abort),
        progress=ShiftProgress(slot=first_slot),
    )
    announcement = _announcement(str(run), workcell, robot, installation, slow, hover_mm)
    stop = None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping_on_signals(interrupt, abort))
            if must_confirm:
                checks.confirm(announcement, interrupt)
            else:
                _logger.warning("%s", announcement)
            write = None
            if log:
                write = stack.enter_context(csv_logger(log, shift.requests.finish_and_stop))
            shift.work(write)
        shift.requests.check()
    except StopError as error:
        stop = error
    done = shift.progress
    return Outcome(
        cycles=done.cycles,
        skipped=done.skipped,
        stop=stop,
        loop=shift.times.summary(),
        trays=done.trays,
        empty_slots=done.empty_slots,
        resets=done.resets,
        bottles_per_minute=done.rate,
    )


@dataclass(frozen=True)
class _Shift:
    """A run's sessions with its robot: one from the start, and another after each reset."""

    workcell: Workcell
    host: str
    installation: Installation
    cycles: int | None
    controller: Controller
    slow_mode: SlowMode | None
    hover: float | None
    routes: TrayRoutes | None
    tracker: Tracker | None
    interrupt: threading.Event
    requests: StopRequests
    progress: ShiftProgress
    times: LoopTimes = field(default_factory=LoopTimes)

    def work(self, write: RowWriter | None) -> None:
        """Serve until the run has its cycles. Raise the `StopError` that no reset has cleared."""
        stop = None
        while True:
            try:
                self._serve(write)
            except StopError as error:
                stop = error
                problem = f"Stopped for {error.cause}: {error}"
            except RobotError as error:
                if stop is None:
                    raise
                self.progress.resets -= 1
                problem = f"The run cannot go on yet. {error}"
            else:
                return
            if stop.cause in FINAL_CAUSES or not self._wait_for_reset(problem):
                raise stop

    def _wait_for_reset(self, problem: str) -> bool:
        """Wait for a person to reset a stop. Return False if the run must end instead."""
        pin = self.installation.reset_input
        if pin is None or self.requests.is_final or self.progress.cycles == self.cycles:
            return False
        progress = self.progress
        if progress.tray_touched:
            problem += " Leave no bottle in the gripper, since its pocket may be full."
        _logger.warning(
            "%s\nSee to it, and leave the cell. Then press and release the reset on input %d: the "
            "arm will rise straight up, go home and go on. An interrupt ends the run.",
            problem,
            pin,
        )
        tray = self.workcell.tray
        tray_input = DigitalInput(self.installation.tray_input)
        try:
            if not wait_for_reset(self.host, pin, self.requests, tray_input.update):
                return False
        except RobotError as error:
            raise StopError("link", str(error).rstrip(".")) from None
        progress.tray_touched |= bool(tray and len(tray.slots) > 1 and tray_input.has_been_low)
        progress.cycles += progress.has_released
        progress.has_released = False
        progress.resets += 1
        self.requests.clear()
        return True

    def _serve(self, write: RowWriter | None) -> None:
        """Start the robot's program, and serve sockets until the run is done or must stop.

        The belt's count is not read between two programs, so each begins with no known socket.
        """
        workcell = self.workcell
        installation = self.installation
        requests = self.requests
        progress = self.progress
        slow = self.slow_mode is not None
        with contextlib.ExitStack() as stack:
            tracker = self.tracker
            if tracker is None:
                camera = CameraClient(installation.camera, self.host)
                stack.callback(camera.close)
                tracker = BeltTracker(
                    workcell, installation, camera, requests.finish_and_stop, slow
                )
            rollback = load_rollback(self.host)
            selector = SocketSelector(workcell, installation, tracker, slow, rollback)
            # The belt goes on moving while the session ends, so the sockets are noted after that.
            afterwards = stack.enter_context(contextlib.ExitStack())
            loop, homing = stack.enter_context(
                control_session(
                    workcell, self.host, installation, self.interrupt, bool(progress.resets)
                )
            )
            loop.times = self.times
            supply = self._supply(loop)
            sequencer = Sequencer(
                workcell, installation, loop, selector, supply, requests, progress
            )
            afterwards.callback(self._note_sockets, selector, sequencer)
            if write:
                loop.record = lambda state: write(state, sequencer.line_record())
            if self.slow_mode:
                sequencer.serve_slowly(homing, self.slow_mode, self.cycles)
            else:
                sequencer.serve(homing, self.controller, self.cycles)

    def _supply(self, loop: ControlLoop) -> BottleSupply:
        common = self.workcell, self.installation, loop, self.requests, self.progress
        return (
            TraySupply(*common, self.routes, self.hover) if self.routes else BottleSupply(*common)
        )

    def _note_sockets(self, selector: SocketSelector, sequencer: Sequencer) -> None:
        self.progress.skipped += selector.skipped
        store_rollback(self.host, sequencer.rollback)


def _check_first_slot(workcell: Workcell, first_slot: int) -> None:
    """Raise `InputError` unless the cell has this slot. Zero always passes."""
    if first_slot and not workcell.tray:
        raise InputError("first_slot is set, and the cell has no [pick] table. Leave it out.")
    count = len(workcell.tray.slots) if workcell.tray else 1
    if first_slot not in range(count):
        raise InputError(f"first_slot must be from 0 to {count - 1}, but it is {first_slot}.")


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
        f"{_handshakes(workcell, installation)}"
    )


def _handshakes(workcell: Workcell, installation: Installation) -> str:
    """Return the sentences that name the signals of the tray and of the reset, if there are any."""
    text = ""
    if workcell.tray:
        ready = installation.ready_input
        confirmation = "no input confirms" if ready is None else f"input {ready} confirms"
        text += (
            f"\nIt enters the tray while input {installation.tray_input} is high, and asks for a "
            f"full one by output {installation.tray_output}, and {confirmation} each grip."
        )
    if installation.reset_input is not None:
        text += f"\nAfter a stop, a pulse on input {installation.reset_input} starts it again."
    return text
