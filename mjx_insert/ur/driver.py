"""`run`: a trained controller's cycles, on a robot."""

import contextlib
import itertools
import logging
import os
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from mjx_insert.cell.storing import stored_verdict
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.control.compiled import compiled
from mjx_insert.control.controller import Controller
from mjx_insert.control.guard import Status
from mjx_insert.errors import CellError, InputError, StopError
from mjx_insert.evaluation.figures import REST_SPEED
from mjx_insert.evaluation.scoring import load_run
from mjx_insert.storage import runs
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import checks
from mjx_insert.ur.camera import Camera
from mjx_insert.ur.commands import from_extra
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.loop import Loop, driving, inspect
from mjx_insert.ur.picker import Picker
from mjx_insert.ur.records import LoopTimes, recording
from mjx_insert.ur.stream import Joints
from mjx_insert.ur.tracker import BeltTracker, Tracker, drift_check
from mjx_insert.ur.zone import make_zone

MAX_SKIPS = 10  # in a row, while the arm is ready
_ALARMS = {
    Status.STATE_OUTSIDE: "the arm does not move as in training. Run `commission`, and train again",
    Status.TARGET_OUTSIDE: "the belt's speed, or the socket's place or turn, is outside the cell's",
}

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How a run went."""

    cycles: int
    """Those that the arm finished. It cannot tell whether their bottles were seated."""
    skipped: int
    """Sockets that passed the pick-up zone unserved."""
    stop: StopError | None
    """What ended the run early. Its `cause` is one word."""
    loop: dict[str, float]
    """The time from a packet in to its command out, and the share of ticks that were late."""

    def summary(self) -> dict[str, Any]:
        """The document that `run --json` prints."""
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
) -> Outcome:
    """Moves the arm home slowly, and then serves sockets until `cycles` are done or it must stop.

    It is no safety function, and has never run a real arm. After a stop for `stale` or `link`,
    end the process soon, with `os._exit`: ur_rtde goes on reconnecting, and can crash it.

    Args:
        run: a run folder or a preset, whose cell has a `[cycle]`.
        robot: the robot's host.
        record: a new CSV file, for a log that `actuator.fit` reads.
        tracker: takes the place of the camera on TCP.
        yes: confirms the motion. Away from loopback it is otherwise asked for, on the terminal.
        interrupt: set it, from any thread, to stop the arm.

    Raises:
        InputError: before any motion, if the run, the robot or the camera will not do.
    """
    if cycles is not None and cycles < 1:
        raise InputError(f"cycles must be 1 or more, but it is {cycles}.")
    asks = checks.needs_confirmation(robot, yes)
    log = None if record is None else check_new_file(record, "--record")
    from_extra("rtde_control")
    cell, stored = load_run(run)
    controller = compiled(stored)
    _check_cell(workcell := make_workcell(cell))
    if failures := (stored_verdict(runs.find_run(run)) or {}).get("failures"):
        _logger.warning("Warning: this run missed its cell's tolerances: %s.", "; ".join(failures))
    inspect(workcell, robot, installation)
    interrupt = interrupt or threading.Event()
    done, stop, picker, times = 0, None, None, LoopTimes()
    try:
        if asks:
            checks.confirm(f"The arm at {robot} will go home, and cycle at full speed.", interrupt)
        with contextlib.ExitStack() as stack:
            if tracker is None:
                camera = stack.enter_context(contextlib.closing(Camera(installation.camera, robot)))
                tracker = BeltTracker(workcell, installation, camera, drift_check(workcell))
            picker = Picker(tracker, make_zone(workcell))
            write = stack.enter_context(recording(log)) if log else id
            loop = stack.enter_context(driving(workcell, robot, installation, interrupt))
            loop.watchers += [picker.update, lambda state, _: write(state)]
            times = loop.times
            for number in itertools.islice(itertools.count(1), cycles):
                _get_ready(loop, workcell, installation, first=number == 1)
                _wait_for_socket(loop, workcell, picker)
                loop.mark_cycle(number)
                _cycle(loop, workcell, controller, picker)
                loop.mark_cycle(0)
                picker.release()
                done = number
    except StopError as error:
        stop = error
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


def _get_ready(loop: Loop, workcell: Workcell, installation: Installation, first: bool) -> None:
    """At home, with the gripper closed on a bottle."""
    if first or abs(loop.state.qpos - workcell.home).max() > 0.9 * workcell.start_noise:
        loop.glide(workcell.home)
        if not workcell.servo:
            loop.end_servo()
    bit = installation.ready_input
    while bit is not None and not loop.state.inputs >> bit & 1:
        loop.hold()
    loop.commands.grip(closed=True)
    loop.hold(workcell.release_time - workcell.duration)


def _wait_for_socket(loop: Loop, workcell: Workcell, picker: Picker) -> None:
    skipped, still = picker.skipped, REST_SPEED + 4 * workcell.imperfections.joint_speed_noise
    while not (abs(loop.state.qvel).max() < still and picker.pick()):
        if picker.skipped - skipped >= MAX_SKIPS:
            raise StopError(
                "camera",
                f"{MAX_SKIPS} sockets in a row passed beside the pick-up zone. Check the camera's "
                "frame, socket.position_mm and socket.spread_mm",
            )
        loop.hold()


def _cycle(loop: Loop, workcell: Workcell, controller: Controller, picker: Picker) -> None:
    """The controller is called once in each control step. Joint targets ramp through its ticks."""
    ticks, began = checks.ticks_in_step(workcell, loop.tick), loop.state.time
    calls, before, command, holding = 0, loop.state.qpos, loop.state.qpos, True
    controller.reset()
    while (index := round((loop.state.time - began) / loop.tick)) < ticks * workcell.cycle_steps:
        if index >= calls * ticks:
            before, command = command, _command(loop, controller, picker, index * loop.tick)
            calls += 1
        if holding and index >= ticks * workcell.steps:
            loop.commands.grip(closed=(holding := False))
        if workcell.servo:
            loop.servo(before + min((index + 1) / ticks - calls + 1, 1) * (command - before))
        else:
            loop.push(command)


def _command(loop: Loop, controller: Controller, picker: Picker, time: float) -> Joints:
    state, seat = loop.state, picker.seat
    try:
        command = controller(state.qpos, state.qvel, seat.position, seat.velocity, time, seat.yaw)
    except InputError as error:
        raise StopError("nan", str(error).rstrip(".")) from None
    if (status := controller.status) != Status.OK:
        reason = _ALARMS.get(status, "the controller was not called in step")
        raise StopError("guard", f"the guard gave {status.name} at {time:.2f} s: {reason}")
    if not np.isfinite(command).all():
        raise StopError("nan", "the controller's command has a NaN")
    return command
