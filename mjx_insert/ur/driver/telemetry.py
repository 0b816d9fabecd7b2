"""The records of a run: the timing of its control loop, and a CSV log of the arm."""

import contextlib
import csv
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mjx_insert.errors import StopError
from mjx_insert.storage.files import writing
from mjx_insert.ur.protocol import JOINTS
from mjx_insert.ur.stream import RobotState
from mjx_insert.ur.tracking.interface import Seat

_COLUMNS = "actual_q", "actual_qd", "actual_current", "target_q", "joint_temperatures"
_SEAT_COLUMNS = "seat_x", "seat_y", "seat_z", "seat_yaw"
_LINE_COLUMNS = "encoder", "gripper", "cycle", "status", "slot", "stopping", "inputs", "outputs"
_LONGEST_TIME = 100_000  # microseconds, in the histogram's last bin
_LONGEST_ROW = 4096  # bytes


class LineRecord(NamedTuple):
    """What the driver knew and did in one tick, beside the robot's state."""

    seat: Seat | None
    """The tracker's seat of the socket that is being served, or None."""
    gripper: bool
    """Whether the gripper's output tells it to close."""
    cycle: int
    """The number of the cycle that is under way, counted from 1, or 0 between cycles."""
    status: int
    """The guard's `Status` of the controller's last call in this cycle, or 0."""
    slot: int
    """The slot of the bottle that is held or is taken next, or -1 if there is none."""
    stopping: bool
    """Whether the arm is withdrawing or braking, to end the program."""


RowWriter = Callable[[RobotState, LineRecord], None]
"""A function that logs one tick."""


class LoopTimes:
    """A histogram of the time from a packet's arrival to its command. Its size is fixed."""

    def __init__(self) -> None:
        self._histogram = np.zeros(_LONGEST_TIME + 1, int)
        self._late_ticks = 0
        self._worst = 0.0

    def add(self, seconds: float, late: bool) -> None:
        """Count a tick. It is `late` if the next packet came in before its command went out."""
        self._histogram[min(round(1e6 * seconds), _LONGEST_TIME)] += 1
        self._late_ticks += late
        self._worst = max(self._worst, seconds)

    def summary(self) -> dict[str, float]:
        """Return the number of ticks, their times in microseconds, and the late fraction."""
        cumulative = self._histogram.cumsum()
        ticks = int(cumulative[-1])
        median, p90, p99 = np.searchsorted(cumulative, np.array([0.5, 0.9, 0.99]) * ticks).tolist()
        return {
            "ticks": ticks,
            "median_us": median,
            "p90_us": p90,
            "p99_us": p99,
            "worst_us": round(1e6 * self._worst),
            "late_share": self._late_ticks / max(ticks, 1),
        }


@contextlib.contextmanager
def csv_logger(file: Path, on_failure: Callable[[StopError], object]) -> Iterator[RowWriter]:
    """Yield a function that logs a tick to a new CSV file: an RTDE recording, and then the line.

    A write that fails raises nothing, since the arm may be in a socket. The log then ends at its
    last whole row, and `on_failure` is called with the error.
    """
    with writing(file):
        stream = file.open("x", newline="")
    rows = csv.writer(stream)
    failed = False

    def attempt(action: Callable[[], object]) -> None:
        nonlocal failed
        try:
            action()
        except OSError as error:
            failed = True
            cause = error.strerror or error
            on_failure(StopError("record", f"cannot write {file}: {cause}. Make room there"))

    def write(state: RobotState, line: LineRecord) -> None:
        if not failed:
            attempt(lambda: rows.writerow(_row(state, line)))

    try:
        joints = [f"{name}_{i}" for name in _COLUMNS for i in range(JOINTS)]
        rows.writerow(["timestamp", *joints, *_SEAT_COLUMNS, *_LINE_COLUMNS])
        yield write
    finally:
        attempt(stream.close)
        with contextlib.suppress(OSError):
            _keep_whole_rows(file)


def _row(state: RobotState, line: LineRecord) -> list[str | int]:
    """Return the cells of one tick's row."""
    seat = [*line.seat.position, line.seat.yaw] if line.seat else [np.nan] * len(_SEAT_COLUMNS)
    reals = state.qpos, state.qvel, state.current, state.setpoint, state.temperature, seat
    wholes = line.gripper, line.cycle, line.status, line.slot, line.stopping
    return [
        f"{state.time:.4f}",
        *map("{:.7f}".format, np.concatenate(reals).tolist()),
        state.encoder,
        *map(int, wholes),
        state.inputs,
        state.outputs,
    ]


def _keep_whole_rows(file: Path) -> None:
    """Cut off a row that was only partly written, and delete a log that has no whole row."""
    with file.open("r+b") as stream:
        header = len(stream.readline())
        start = stream.seek(max(file.stat().st_size - _LONGEST_ROW, 0))
        size = stream.truncate(start + stream.read().rfind(b"\n") + 1)
    if size <= header:  # an empty log would keep the next run from using this file name
        file.unlink()
