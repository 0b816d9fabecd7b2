"""The entry point `commission`: small motions near home while the belt runs, and their analysis."""

import contextlib
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np

from mjx_insert.cell.file.editing import (
    Values,
    parse_cell_text,
    relocate_cell_text,
    with_values,
    write_new_file,
)
from mjx_insert.cell.loading import find_cell, load_workcell
from mjx_insert.cell.workcell import Workcell
from mjx_insert.cell.zone import picture_rate
from mjx_insert.errors import CellError, RobotError, RunError, StopError
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import clearance
from mjx_insert.ur.commissioning.arm import Pulse, measure_arm
from mjx_insert.ur.commissioning.belt import LEAST_TRAVEL, BeltTravel
from mjx_insert.ur.commissioning.calibration import measure_conveyor
from mjx_insert.ur.commissioning.findings import Findings, training_refusal
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.loop import COASTING_TIME, ControlLoop
from mjx_insert.ur.driver.session import control_session, inspect_robot
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.requirements import check_joints, import_extra
from mjx_insert.ur.signals import stopping_on_signals
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tool import UP, Joints, translate_tool
from mjx_insert.ur.tracking.camera import CameraClient, CameraPoller, Exposure
from mjx_insert.ur.tracking.interface import Reading

PULSES = 40  # small motions, from which the arm is measured
AMPLITUDE = math.radians(2)  # rad by which each joint moves in a pulse
PULSE_TIME = 0.4  # s
REST_TIME = 0.5  # s
STOPS = 2  # stops of the belt with a socket in view that are wanted, to measure the exposure's time
MAX_STOPS = 6
MAX_LIFT = 0.15  # m, the most that the tool may rise from a home that is among the bottles

_LIFT_STEP = 0.005  # m
_RESTART_TIME = 1.5  # s for which the belt runs between two stops


@dataclass
class CommissioningLog:
    """The data that the robot and the camera sent during commissioning."""

    tick: float = 0.0
    """The period of the robot's control loop, in seconds."""
    pulses: list[Pulse] = field(default_factory=list)
    """The pulses that have been finished."""
    travel: list[tuple[float, float]] = field(default_factory=list)
    """Each state's time in seconds, and the belt's travel in metres."""
    exposures: list[Exposure] = field(default_factory=list)
    """The camera's images."""


class CommissioningResult(TypedDict):
    """The result of `commission`, which is also the JSON document that its command prints."""

    out: str | None
    """The cell file that was written, or None."""
    measured: Values
    """The measured values by table and then by key, in the units of a cell file."""
    lag_plus_delay_ms: list[float] | None
    """The least and the largest sum of the arm's lag and delay in a pulse, in milliseconds."""
    notes: list[str]
    """Sentences on what was seen, and on what could not be measured."""
    faults: list[str]
    """The errors of the set-up, each with its fix."""
    train_refuses: str | None
    """The reason for which `train` would refuse the new cell, or None."""


def commission(
    cell: str | os.PathLike[str],
    robot: str,
    out: str | os.PathLike[str],
    *,
    installation: Installation = Installation(),
    yes: bool = False,
    interrupt: threading.Event | None = None,
    on_result: Callable[[CommissioningResult], object] = id,
) -> CommissioningResult:
    """Measure a robot, its belt and its camera, and write the values into a copy of a cell.

    The arm goes home slowly. The belt then runs while the joints move by 2 degrees, for about 40
    seconds, and is stopped and started a few times.

    Args:
        cell: A TOML file or a preset.
        robot: The robot's host.
        out: The new TOML file to write.
        installation: The wiring of the belt and the camera.
        yes: Whether to skip the confirmation that is asked for on the terminal before a robot at
            any address but loopback moves.
        interrupt: An event that any thread can set, to stop the arm.
        on_result: A function that is given the result once the arm has been measured, even if an
            error follows. Such an error also has the values in its notes.

    Returns:
        The measured values, the file that was written, and notes on what was seen.

    Raises:
        InputError: If the cell, the robot, the encoder or the camera is unsuitable, or if `out`
            cannot be written or was created by something else meanwhile.
        StopError: If the arm had to stop. Nothing is written.
    """
    must_confirm = checks.needs_confirmation(robot, yes)
    file = check_new_file(out, "the output")
    import_extra("rtde_control")
    workcell = load_workcell(cell)
    check_joints(workcell)
    center, peaks = plan_pulses(workcell)
    text = relocate_cell_text(find_cell(cell), file.parent)
    _check_takes_a_delay(text, file.parent)
    inspect_robot(workcell, robot, installation)
    interrupt = interrupt or threading.Event()
    recording = CommissioningLog()
    stop = None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping_on_signals(interrupt, threading.Event()))
            if must_confirm:
                checks.confirm(_announcement(robot, installation), interrupt)
            poller = None
            if camera := _camera(installation, robot):
                stack.callback(camera.close)
                poller = CameraPoller(workcell, installation, camera)
            loop, homing = stack.enter_context(
                control_session(workcell, robot, installation, interrupt)
            )
            loop.watchers.append(lambda *_: checks.check_interrupt(interrupt))
            loop.wait_for_belt_to_stand()
            loop.move(homing)
            loop.move_to(center)
            _record(workcell, loop, poller, center, peaks, recording)
    except (StopError, KeyboardInterrupt) as error:
        if len(recording.pulses) < PULSES:
            raise
        stop = error
    return analyse_and_write(workcell, installation, recording, text, file, on_result, stop)


def analyse_and_write(
    workcell: Workcell,
    installation: Installation,
    recording: CommissioningLog,
    text: str,
    file: Path,
    on_result: Callable[[CommissioningResult], object] = id,
    stop: BaseException | None = None,
) -> CommissioningResult:
    """Analyse a recording, and write its values into a cell's text as a new file.

    Whatever fails, the values that are known by then go to `on_result` and into the error's notes.
    `stop` is the exception that ended the recording early. If given, it is raised after the
    analysis, and no file is written.
    """
    found = Findings()
    written = None
    refusal = None
    try:
        pulses = recording.pulses
        measure_arm(workcell, pulses, recording.tick, found)
        travel = BeltTravel(*np.transpose(recording.travel))
        running = pulses[0].states[0].time, pulses[-1].states[-1].time
        measure_conveyor(workcell, installation, travel, running, recording.exposures, found)
        if stop:
            raise stop
        if found.faults:
            raise RobotError("\n".join([*found.faults, "No cell was written."]))
        text = with_values(text, found.values)
        written = write_new_file(file, text)
        refusal = training_refusal(text, file.parent)
        if written != file:
            raise RunError(
                f"{file} was saved by something else meanwhile, and is kept. The measured cell is "
                f"{written}."
            )
    except BaseException as error:
        error.add_note(f"These values were measured:\n{found.as_toml()}")
        raise
    finally:
        result: CommissioningResult = {
            "out": str(written) if written else None,
            "measured": found.values,
            "lag_plus_delay_ms": found.lag_plus_delay_ms,
            "notes": found.notes,
            "faults": found.faults,
            "train_refuses": refusal,
        }
        on_result(result)
    return result


def plan_pulses(workcell: Workcell) -> tuple[Joints, Motion]:
    """Return the joint angles from which the pulses start, and a row of peak angles per pulse.

    Every joint moves in every pulse. Pulses that collide, pass a joint's range or come near the
    bottles on the belt or in a full tray are left out.
    """
    center = _above_the_bottles(workcell)
    signs = np.random.default_rng(0).choice([-1, 1], (3 * PULSES, len(center)))
    paths = np.linspace(center, center + AMPLITUDE * signs, 5, axis=1)
    least = min(clearance.MARGIN, float(clearance.tool_clearance(workcell, center)))
    gaps = clearance.tool_clearance(workcell, paths[:, 1:]).min(1)
    paths = paths[(gaps >= least) & _within_joint_range(workcell, paths[:, -1])]
    if clearance.find_collision(workcell, np.vstack([center, *paths])):
        paths = paths[[not clearance.find_collision(workcell, path) for path in paths]]
    if not len(paths):
        raise CellError("The arm cannot move 2 degrees from robot.home_deg. Give it more room.")
    return center, np.resize(paths[:, -1], (PULSES, len(center)))


def _above_the_bottles(workcell: Workcell) -> Joints:
    """Return home, or the lowest clear pose above it if bottles would come near it."""
    home = pose = workcell.home
    for lift in np.arange(_LIFT_STEP, MAX_LIFT + 2 * _LIFT_STEP, _LIFT_STEP):
        if clearance.tool_clearance(workcell, pose) >= clearance.MARGIN:
            path = np.linspace(home, pose, 16)
            if _within_joint_range(workcell, pose) and not clearance.find_collision(workcell, path):
                return pose
            break
        pose = translate_tool(workcell, home, lift * UP, pose)
    # If the cell has a pitch, its own checks have shown on the true geometry that the bottles clear
    # the arm at home.
    is_checked = workcell.belt.pitch and not workcell.tray
    if is_checked or clearance.tool_clearance(workcell, home) > 0:
        return home
    raise CellError(
        "At robot.home_deg the tool is in the way of bottles on the belt or in the tray, and it "
        "cannot rise above them. Raise it there, or move it beside them."
    )


def _within_joint_range(workcell: Workcell, poses: np.ndarray) -> np.ndarray:
    """Return whether each pose has all its joints strictly inside their ranges."""
    low, high = workcell.arm.joint_range.T
    return ((low < poses) & (poses < high)).all(-1)


def _check_takes_a_delay(text: str, folder: Path) -> None:
    """Raise `CellError` if a cell's text would be invalid with a measured delay in it."""
    try:
        with_delay = with_values(text, {"imperfections": {"delay_ms": [0.0, 0.0]}})
        parse_cell_text(with_delay, folder)
    except CellError as error:
        raise CellError(f"The cell cannot take a measured delay: {error}") from None


def _announcement(robot: str, installation: Installation) -> str:
    """Return what a person must know before the arm moves."""
    return (
        f"The arm at {robot} will go home, rise if bottles could strike it there, and move its "
        f"joints by 2 degrees. Output {installation.belt_output} will start and stop the belt."
    )


def _camera(installation: Installation, robot: str) -> CameraClient | None:
    """Connect to the camera. Return None if no address was given and the default is silent."""
    try:
        return CameraClient(installation.camera, robot)
    except RobotError:
        if installation.camera:
            raise
    return None


def _record(
    workcell: Workcell,
    loop: ControlLoop,
    poller: CameraPoller | None,
    center: Joints,
    peaks: Motion,
    recording: CommissioningLog,
) -> None:
    """Pulse the arm while the belt runs, and then stop and start the belt under the camera."""

    def keep(state: RobotState, age: float) -> None:
        recording.travel.append((state.time, loop.belt.travel))
        if poller:
            recording.exposures += poller.update(Reading(state.time, state.encoder, age=age))

    rate, dropout = picture_rate(workcell)
    dwell = min(max(0.6, 4 / (rate * (1 - dropout))), 4.0)
    recording.tick = loop.tick
    loop.watchers.append(keep)
    loop.hold(dwell)
    start = loop.belt.travel
    loop.commands.run_belt(True)
    for peak in peaks:
        recording.pulses.append(_pulse(loop, center, peak))
    is_watched = any(len(each.seats) for each in recording.exposures)
    if not is_watched or abs(loop.belt.travel - start) < LEAST_TRAVEL:
        return
    in_view = 0
    for stop in range(MAX_STOPS):
        if stop:
            _restart_belt(loop)
        loop.wait_for_belt_to_stand()
        loop.hold(dwell)
        in_view += bool(len(recording.exposures[-1].seats))
        if in_view == STOPS:
            return


def _pulse(loop: ControlLoop, center: Joints, peak: Joints) -> Pulse:
    """Move the joints from `center` to `peak` and back, rest, and return the arm's response."""
    phase = np.minimum(np.arange(0, PULSE_TIME + REST_TIME, loop.tick) / PULSE_TIME, 1)
    targets = center + np.sin(np.pi * phase[:, None]).round(12) ** 2 * (peak - center)
    states = []
    for row in targets:
        states.append(loop.state)
        loop.servo(row)
    return Pulse(targets, states)


def _restart_belt(loop: ControlLoop) -> None:
    """Start the belt, wait until it moves, and let it run for `_RESTART_TIME`."""
    start = loop.belt.travel
    deadline = loop.state.time + COASTING_TIME
    loop.commands.run_belt(True)
    while abs(loop.belt.travel - start) < LEAST_TRAVEL and loop.state.time < deadline:
        loop.hold()
    loop.hold(_RESTART_TIME)
