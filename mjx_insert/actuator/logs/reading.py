"""A log as it was recorded, read from any of the known kinds of file."""

import json
import logging
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.logs.clocks import true_times
from mjx_insert.actuator.logs.joint_order import JointNames
from mjx_insert.actuator.logs.layouts import read_map
from mjx_insert.actuator.logs.tables import read_table
from mjx_insert.actuator.logs.units import FORCES
from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_bytes, read_text

MAX_BYTES = 256 << 20
MIN_ROWS = 20
SLOWEST, FASTEST = 0.2, 1e-5  # s between rows

Channels = dict[str, Float[np.ndarray, "rows columns"]]

_MAY_BE_MISSING = (*FORCES, "healthy")
_SERVO_KEYS = {
    "time": "timestamp",
    "position": "position",
    "velocity": "speed",
    "effort": "load",
    "goal": "goal_position",
    "voltage": "input_volts",
    "temperature": "temp",
    "stiffness": "torque_enable",
}
_ENCODING_HINT = (
    " The sign \N{REPLACEMENT CHARACTER} stands for bytes that are not UTF-8, so the likely cause "
    "is the encoding of the log or of the map. Save both as UTF-8, or name the log's encoding in "
    'the map, as in encoding = "cp1252".'
)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Log:
    """One recording on its own clock, in SI units."""

    name: str
    time: Float[np.ndarray, " rows"]
    channels: Channels
    """"position", and what else there is. Only the forces and "healthy" can hold NaN."""
    effort_unit: str = "Nm"
    has_gripper: bool = False
    pendulum: tuple[float, float] | None = None
    """The mass and the length that a servo's log states."""
    goal_is_set_point: bool = False
    """The "goal" is the robot's own set point, after its servo filter, and not what it was sent."""
    command_includes_gravity: bool = False
    """The "command" includes the torque that holds the arm up, which `resample` subtracts."""
    joints: JointNames = JointNames()  # noqa: RUF009
    """The names that the file gives its joints, by which they are matched with a robot's."""


def read_log(file: str | os.PathLike[str], columns: str | os.PathLike[str] | None = None) -> Log:
    """Reads a CSV of a known layout, one that the map `columns` describes, or a servo's JSON.

    Raises:
        InputError: naming the file, what is wrong and how to fix it.
    """
    path, own = Path(file).expanduser(), None if columns is None else read_map(columns)
    try:
        text = _decoded(path, own.encoding if own else "")
        if text.lstrip().startswith("{"):
            return _read_servo(str(file), text)
        layout, channels, units, joints = read_table(str(file), text, own)
        channels, unit = _with_effort(channels, units)
        return Log(
            str(file),
            *_cleaned(str(file), channels),
            unit,
            layout.has_gripper,
            goal_is_set_point=layout.goal_is_set_point,
            command_includes_gravity=layout.command_includes_gravity,
            joints=joints,
        )
    except InputError as error:
        hint = _ENCODING_HINT * ("\N{REPLACEMENT CHARACTER}" in str(error))
        raise InputError(f"{file}: {error}{hint}") from None


def _decoded(path: Path, encoding: str) -> str:
    if not encoding:
        return read_text(path, MAX_BYTES, "CSV")
    try:
        text = read_bytes(path, MAX_BYTES).decode(encoding)
    except UnicodeError:
        raise InputError(f"its encoding is not {encoding}. Correct that in the map.") from None
    return re.sub(r"\r+\n?", "\n", text.removeprefix("\N{BYTE ORDER MARK}"))


def _with_effort(channels: Channels, units: dict[str, str]) -> tuple[Channels, str]:
    """The channels and the effort's unit. The current is the effort where there is no other."""
    # An effort of nothing but zeros was not measured.
    if "current" not in channels or np.nan_to_num(channels.get("effort", 0)).any():
        last = sorted(channels, key=lambda name: name == "current")
        return {name: channels[name] for name in last}, units.get("effort", "")
    kept = {name: values for name, values in channels.items() if name != "effort"}
    return {"effort" if name == "current" else name: x for name, x in kept.items()}, "A"


def _read_servo(name: str, text: str) -> Log:
    """The layout of Rhoban's BAM."""
    try:
        document = json.loads(text)
        entries = document["entries"]
        channels = {
            channel: np.array([[entry.get(key)] for entry in entries], float)
            for channel, key in _SERVO_KEYS.items()
            if key in entries[0]
        }
        rig = [float(document[key]) for key in ("mass", "length") if key in document]
        enabled = channels.get("stiffness", np.ones((len(entries), 1)))
        channels["stiffness"] = enabled * float(document.get("kp", 1))
    except (ValueError, KeyError, IndexError, TypeError, AttributeError, RecursionError):
        raise InputError(
            'it is not a whole servo log. That is JSON with a list "entries", each of which has '
            "numbers for timestamp, position, speed and load."
        ) from None
    if "effort" in channels:  # a signed register, stored without its sign
        channels["effort"] -= 65536 * (channels["effort"] > 32767)
    pendulum = (rig[0], rig[1]) if rig[1:] else None
    return Log(name, *_cleaned(name, channels), "raw", pendulum=pendulum)


def _cleaned(log: str, channels: Channels) -> tuple[np.ndarray, Channels]:
    """Drops rows that lack a value or repeat a time. What is left may have gaps."""
    if not channels.keys() >= {"time", "position"}:
        raise InputError("it has no rows with a time and positions. Record it again.")
    joints = channels["position"].shape[1]
    for name, values in channels.items():
        if values.shape[1] != (count := 1 if name == "time" else 3 if name in FORCES else joints):
            raise InputError(f"it has {values.shape[1]} columns of {name}. Give it {count}.")
        if name not in _MAY_BE_MISSING and (empty := np.isnan(values).all(0)).any():
            raise InputError(f"its {name} is empty for joint {empty.argmax()}. Fill or drop it.")
    for name in channels.keys() & {"temperature", "voltage"}:  # which are often logged less often
        known = np.isfinite(values := channels[name])
        last = np.maximum.accumulate(known * np.arange(len(known))[:, None])
        channels[name] = np.take_along_axis(values, np.maximum(last, known.argmax(0)), 0)
    if "velocity" in channels and not channels["velocity"].any():
        del channels["velocity"]
    needed = [values for name, values in channels.items() if name not in _MAY_BE_MISSING]
    rows = np.flatnonzero(np.all([np.isfinite(each).all(1) for each in needed], 0))
    if dropped := len(channels["time"]) - len(rows):
        _logger.warning("%s: rows that lack a value are left out (%d).", log, dropped)
    stamps = channels.pop("time")[:, 0]
    time = stamps[rows]
    for index in np.flatnonzero(np.diff(time) < 0)[:1]:
        raise InputError(
            f"time runs backwards in row {rows[index + 1] + 1} of the data, from "
            f"{time[index]:.15g} to {time[index + 1]:.15g} s. Keep each recording in a file of its "
            "own, in the order of time."
        )
    if len(rows) < MIN_ROWS:
        raise InputError(f"it has {len(rows)} whole rows. Give at least {MIN_ROWS}.")
    time = true_times(log, stamps, channels["position"])[rows]
    fresh = np.r_[True, np.diff(time) > 0]
    period = np.median(np.diff(time[fresh])) if fresh.sum() >= MIN_ROWS else 0.0
    if not FASTEST <= period <= SLOWEST:
        raise InputError(
            f"its rows are {period:.3g} s apart. Give the time in seconds and with all its digits, "
            "or state its unit, as in t [ms]."
        )
    kept = {name: values[rows[fresh]] for name, values in channels.items()}
    return time[fresh], {name: np.where(np.isinf(x), np.nan, x) for name, x in kept.items()}
