"""A log as it was recorded, read from any of the known kinds of file."""

import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.layouts import Layout, read_map
from mjx_insert.actuator.tables import read_table
from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_text

MAX_BYTES = 256 << 20
MIN_ROWS = 20
SLOWEST, FASTEST = 0.2, 1e-5  # s between rows

Channels = dict[str, Float[np.ndarray, "rows columns"]]

_LABELS = ("force", "healthy")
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


_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Log:
    """One recording on its own clock, in SI units."""

    name: str
    time: Float[np.ndarray, " rows"]
    channels: Channels
    """"position", and what else there is. Only "force" and "healthy" can hold NaN."""
    effort_unit: str = "Nm"
    has_gripper: bool = False
    pendulum: tuple[float, float] | None = None
    """The mass and the length that a servo's log states."""


def read_log(file: str | os.PathLike[str], columns: str | os.PathLike[str] | None = None) -> Log:
    """Reads a CSV of a known layout, one that the map `columns` describes, or a servo's JSON.

    Raises:
        InputError: naming the file, what is wrong and how to fix it.
    """
    path, own = Path(file).expanduser(), None if columns is None else read_map(columns)
    try:
        text = read_text(path, MAX_BYTES, "CSV")
        if text.lstrip().startswith("{"):
            return _read_servo(str(file), text)
        layout, channels = read_table(text, own)
        time, channels = _cleaned(str(file), channels)
        return Log(str(file), time, channels, _effort_unit(layout), layout.has_gripper)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _effort_unit(layout: Layout) -> str:
    return layout.sources["effort"].unit.replace("mA", "A") if "effort" in layout.sources else ""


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
        if values.shape[1] != (count := {"time": 1, "force": 3}.get(name, joints)):
            raise InputError(f"it has {values.shape[1]} columns of {name}. Give it {count}.")
        if name not in _LABELS and (empty := np.isnan(values).all(0)).any():
            raise InputError(f"its {name} is empty for joint {empty.argmax()}. Fill or drop it.")
    for name in channels.keys() & {"temperature", "voltage"}:  # which are often logged less often
        known = np.isfinite(values := channels[name])
        last = np.maximum.accumulate(known * np.arange(len(known))[:, None])
        channels[name] = np.take_along_axis(values, np.maximum(last, known.argmax(0)), 0)
    if "velocity" in channels and not channels["velocity"].any():
        del channels["velocity"]
    needed = [values for name, values in channels.items() if name not in _LABELS]
    rows = np.flatnonzero(np.all([np.isfinite(each).all(1) for each in needed], 0))
    if dropped := len(channels["time"]) - len(rows):
        _logger.warning("%s: rows that lack a value are left out (%d).", log, dropped)
    time = channels.pop("time")[rows, 0]
    for index in np.flatnonzero(np.diff(time) < 0)[:1]:
        raise InputError(
            f"time runs backwards in row {rows[index + 1] + 1} of the data, from "
            f"{time[index]:.15g} to {time[index + 1]:.15g} s. Keep each recording in a file of its "
            "own, in the order of time."
        )
    if len(rows) < MIN_ROWS:
        raise InputError(f"it has {len(rows)} whole rows. Give at least {MIN_ROWS}.")
    if not FASTEST <= (period := np.median(np.diff(time))) <= SLOWEST:
        raise InputError(
            f"its rows are {period:.3g} s apart. Give the time in seconds and with all its digits, "
            "or name its unit in a column map."
        )
    fresh = np.r_[True, np.diff(time) > 0]
    kept = {name: values[rows[fresh]] for name, values in channels.items()}
    return time[fresh], {name: np.where(np.isinf(x), np.nan, x) for name, x in kept.items()}
