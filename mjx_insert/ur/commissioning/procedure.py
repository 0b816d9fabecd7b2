"""`commission`: small motions near home while the belt runs, and the cell that describes them."""

import contextlib
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mjx_insert.cell.loading import find_cell, load_cell
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError, RobotError, RunError, StopError
from mjx_insert.storage.files import check_new_file
from mjx_insert.ur import clearance
from mjx_insert.ur.commissioning import measured
from mjx_insert.ur.commissioning.belt_survey import LEAST_TRAVEL, Travel
from mjx_insert.ur.commissioning.identification import Pulse, measure_arm
from mjx_insert.ur.commissioning.line_survey import measure_line
from mjx_insert.ur.commissioning.measured import Findings
from mjx_insert.ur.driver import checks
from mjx_insert.ur.driver.commands import from_extra
from mjx_insert.ur.driver.loop import COASTING, Loop, driving, inspect
from mjx_insert.ur.driver.signals import stopping_on_signals
from mjx_insert.ur.installation import Installation
from mjx_insert.ur.motions import Motion
from mjx_insert.ur.stream import Joints, State
from mjx_insert.ur.tool import UP, moved
from mjx_insert.ur.tracking.camera import Camera
from mjx_insert.ur.tracking.feed import Exposure, Feed, Reading, picture_rate

PULSES = 40
AMPLITUDE = math.radians(2)
PULSE_TIME = 0.4  # s
REST_TIME = 0.5  # s
STOPS = 2  # of the belt with a socket in view, which show when the camera exposes
MAX_STOPS = 6
MAX_LIFT = 0.15  # m by which the tool rises from a home that is among the bottles

_LIFT_STEP = 0.005  # m
_RESTART_TIME = 1.5  # s for which the belt runs between two stops


@dataclass
class Recording:
    """What the robot and the camera sent."""

    tick: float = 0.0
    pulses: list[Pulse] = field(default_factory=list)
    travel: list[tuple[float, float]] = field(default_factory=list)
    """Each state's time in seconds, and the belt's travel in metres."""
    exposures: list[Exposure] = field(default_factory=list)


def commission(
    cell: str | os.PathLike[str],
    robot: str,
    out: str | os.PathLike[str],
    *,
    installation: Installation = Installation(),
    yes: bool = False,
    interrupt: threading.Event | None = None,
    on_result: Callable[[dict[str, Any]], object] = id,
) -> dict[str, Any]:
    """Measure a robot, its belt and its camera, and write a copy of a cell that states them.

    The arm goes home slowly. The belt then runs while the joints move by 2 degrees, for about 40
    seconds, and is stopped and started a few times.

    Args:
        cell: a TOML file or a preset.
        out: a new TOML file.
        robot, yes, interrupt: as for `run`.
        on_result: is given the result once the arm has been measured, even if an error follows.
            Such an error also has the values in its notes.

    Returns:
        The document that `commission --json` prints. docs/commissioning.md lists its keys.

    Raises:
        InputError: if the cell, the robot, the encoder or the camera will not do, or if `out`
            cannot be written or has been taken meanwhile.
        StopError: if the arm had to stop. Nothing is written.
    """
    asks = checks.needs_confirmation(robot, yes)
    file = check_new_file(out, "--out")
    for module in ("rtde_control", "tomlkit"):
        from_extra(module)
    workcell = make_workcell(load_cell(cell))
    checks.check_joints(workcell)
    center, peaks = plan_pulses(workcell)
    text = measured.relocated(find_cell(cell), file.parent)
    _check_takes_a_delay(text, file.parent)
    inspect(workcell, robot, installation)
    interrupt = interrupt or threading.Event()
    recording = Recording()
    stop = None
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(stopping_on_signals(interrupt, threading.Event()))
            if asks:
                checks.confirm(_announcement(robot, installation), interrupt)
            feed = None
            if camera := _camera(installation, robot):
                stack.callback(camera.close)
                feed = Feed(workcell, installation, camera)
            loop, way = stack.enter_context(driving(workcell, robot, installation, interrupt))
            loop.watchers.append(lambda *_: checks.check_interrupt(interrupt))
            loop.wait_for_belt_to_stand()
            loop.move(way)
            loop.glide(center)
            _record(workcell, loop, feed, center, peaks, recording)
    except (StopError, KeyboardInterrupt) as error:
        if len(recording.pulses) < PULSES:
            raise
        stop = error
    return conclude(workcell, installation, recording, text, file, on_result, stop)


def conclude(
    workcell: Workcell,
    installation: Installation,
    recording: Recording,
    text: str,
    file: Path,
    on_result: Callable[[dict[str, Any]], object] = id,
    stop: BaseException | None = None,
) -> dict[str, Any]:
    """Analyse a recording, and write its values into a cell's text as a new file.

    Whatever fails, the values that are known by then go to `on_result` and into the error's notes.
    `stop` is what ended the recording early. It is raised in place of writing.
    """
    found = Findings()
    written = refusal = None
    try:
        pulses = recording.pulses
        measure_arm(workcell, pulses, recording.tick, found)
        travel = Travel(*np.transpose(recording.travel))
        running = pulses[0].states[0].time, pulses[-1].states[-1].time
        measure_line(workcell, installation, travel, running, recording.exposures, found)
        if stop:
            raise stop
        if found.faults:
            raise RobotError("\n".join([*found.faults, "No cell was written."]))
        text = measured.with_values(text, found.values)
        written = measured.write_new(file, text)
        refusal = measured.training_refusal(text, file.parent)
        if written != file:
            raise RunError(
                f"{file} was saved by something else meanwhile, and is kept. The measured cell is "
                f"{written}."
            )
    except BaseException as error:
        error.add_note(f"These values were measured:\n{found.as_toml()}")
        raise
    finally:
        result = {
            "out": written and str(written),
            "measured": found.values,
            "lag_plus_delay_ms": found.lag_plus_delay_ms,
            "notes": found.notes,
            "faults": found.faults,
            "train_refuses": refusal,
        }
        on_result(result)
    return result


def plan_pulses(workcell: Workcell) -> tuple[Joints, Motion]:
    """Return the pose from which the pulses start, and the farthest pose of each.

    Every joint moves in every pulse. Pulses that collide, pass a joint's range or come near the
    bottles on the belt are left out.
    """
    center = _above_the_bottles(workcell)
    signs = np.random.default_rng(0).choice([-1, 1], (3 * PULSES, len(center)))
    ways = np.linspace(center, center + AMPLITUDE * signs, 5, axis=1)
    level = clearance.bottle_level(workcell)
    least = min(clearance.MARGIN, float(clearance.lane_gap(workcell, center, level)))
    gaps = clearance.lane_gap(workcell, ways[:, 1:], level).min(1)
    ways = ways[(gaps >= least) & _in_range(workcell, ways[:, -1])]
    if clearance.collision_in(workcell, np.vstack([center, *ways])):
        ways = ways[[not clearance.collision_in(workcell, way) for way in ways]]
    if not len(ways):
        raise CellError("The arm cannot move 2 degrees from robot.home_deg. Give it more room.")
    return center, np.resize(ways[:, -1], (PULSES, len(center)))


def _above_the_bottles(workcell: Workcell) -> Joints:
    """Return home, or if bottles on the belt would come near it, the lowest clear pose above it."""
    home = pose = workcell.home
    level = clearance.bottle_level(workcell)
    for lift in np.arange(_LIFT_STEP, MAX_LIFT + 2 * _LIFT_STEP, _LIFT_STEP):
        if clearance.lane_gap(workcell, pose, level) >= clearance.MARGIN:
            way = np.linspace(home, pose, 16)
            if _in_range(workcell, pose) and not clearance.collision_in(workcell, way):
                return pose
            break
        pose = moved(workcell, home, lift * UP, pose)
    # A cell with neighbours has been checked, on the true shapes, for a home that they pass.
    if workcell.belt.pitch or clearance.lane_gap(workcell, home, level) > 0:
        return home
    raise CellError(
        "At robot.home_deg the tool is in the way of bottles on the belt, and it cannot rise above "
        "them. Raise it there, or move it beside the belt."
    )


def _in_range(workcell: Workcell, poses: np.ndarray) -> np.ndarray:
    low, high = workcell.arm.joint_range.T
    return ((low < poses) & (poses < high)).all(-1)


def _check_takes_a_delay(text: str, folder: Path) -> None:
    try:
        with_delay = measured.with_values(text, {"imperfections": {"delay_ms": [0.0, 0.0]}})
        measured.parsed(with_delay, folder)
    except CellError as error:
        raise CellError(f"The cell cannot take a measured delay: {error}") from None


def _announcement(robot: str, installation: Installation) -> str:
    return (
        f"The arm at {robot} will go home, rise if bottles could strike it there, and move its "
        f"joints by 2 degrees. Output {installation.belt_output} will start and stop the belt."
    )


def _camera(installation: Installation, robot: str) -> Camera | None:
    """Return None if no camera is mounted yet. One that is named must answer."""
    try:
        return Camera(installation.camera, robot)
    except RobotError:
        if installation.camera:
            raise
    return None


def _record(
    workcell: Workcell,
    loop: Loop,
    feed: Feed | None,
    center: Joints,
    peaks: Motion,
    recording: Recording,
) -> None:
    """Pulse the arm while the belt runs, and then stop and start the belt under the camera."""

    def keep(state: State, age: float) -> None:
        recording.travel.append((state.time, loop.belt.travel))
        if feed:
            recording.exposures += feed.update(Reading(state.time, state.encoder, age=age))

    rate, dropout = picture_rate(workcell)
    looking = min(max(0.6, 4 / (rate * (1 - dropout))), 4.0)
    recording.tick = loop.tick
    loop.watchers.append(keep)
    loop.hold(looking)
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
        loop.hold(looking)
        in_view += bool(len(recording.exposures[-1].seats))
        if in_view == STOPS:
            return


def _pulse(loop: Loop, center: Joints, peak: Joints) -> Pulse:
    phase = np.minimum(np.arange(0, PULSE_TIME + REST_TIME, loop.tick) / PULSE_TIME, 1)
    targets = center + np.sin(np.pi * phase[:, None]).round(12) ** 2 * (peak - center)
    states = []
    for row in targets:
        states.append(loop.state)
        loop.servo(row)
    return Pulse(targets, states)


def _restart_belt(loop: Loop) -> None:
    """Let the belt run for a moment, from when its drive has answered."""
    start = loop.belt.travel
    deadline = loop.state.time + COASTING
    loop.commands.run_belt(True)
    while abs(loop.belt.travel - start) < LEAST_TRAVEL and loop.state.time < deadline:
        loop.hold()
    loop.hold(_RESTART_TIME)
