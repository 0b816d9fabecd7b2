"""A recording of an arm, and the cleaning that every reader applies to its rows."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.logs.timestamps import recover_sample_times
from mjx_insert.errors import InputError

MIN_ROWS = 20
"""Fewest rows that a log, or a segment of one, may have."""
MIN_PERIOD = 1e-5
"""Shortest sampling period that is accepted, in s."""
MAX_PERIOD = 0.2
"""Longest sampling period that is accepted, in s."""
FORCE_CHANNELS = ("force", "force_estimate")
"""Channels with a column each for x, y and z, where the others have one for each joint."""

Channels = dict[str, Float[np.ndarray, "rows columns"]]
"""Values by channel name, such as "position", with a row for each sample."""

_MAY_BE_MISSING = (*FORCE_CHANNELS, "healthy")
_OFTEN_LOGGED_SLOWLY = ("temperature", "voltage")

_logger = logging.getLogger(__name__)


class JointNames(NamedTuple):
    """The names that a log gives its joints."""

    names: tuple[str, ...] = ()
    """Name of the joint in each column of a channel. Empty if the log names none."""
    ordered: bool = True
    """Whether the columns are taken to run from base to tool, so that they can be matched by index
    with a robot whose joints have other names."""


@dataclass(frozen=True, eq=False)
class Log:
    """One recording of an arm, on its own clock and in SI units."""

    name: str
    """Path of the file as the user gave it, for messages."""
    time: Float[np.ndarray, " rows"]
    """Time of each row, in s. The times increase strictly, and may have gaps."""
    channels: Channels
    """The "position" and any other channels. Only the forces and "healthy" can hold NaN."""
    effort_unit: str = "Nm"
    """Unit of the "effort" channel: "Nm", "A" or "raw"."""
    has_gripper: bool = False
    """Whether the last joint is a gripper, which is dropped for a robot with one joint fewer."""
    pendulum: tuple[float, float] | None = None
    """Mass in kg and length in m of the pendulum that a servo's log states."""
    goal_is_set_point: bool = False
    """Whether "goal" is the robot's own set point after its servo filter, not what it was sent."""
    command_includes_gravity: bool = False
    """Whether "command" includes the gravity torque, which `resample` then subtracts."""
    joints: JointNames = JointNames()  # noqa: RUF009 (a NamedTuple is immutable)
    """The names that the file gives its joints, by which they are matched with a robot's."""


def is_per_joint(channel: str) -> bool:
    """Return whether a channel has one column for each joint."""
    return channel != "time" and channel not in FORCE_CHANNELS


def clean_channels(log_name: str, channels: Channels) -> tuple[np.ndarray, Channels]:
    """Drop the rows that lack a value or repeat a time, and recover rounded timestamps.

    Args:
        log_name: Name of the log, for warnings.
        channels: Values in SI units, with a channel "time" and with NaN for a missing value.

    Returns:
        The time of each remaining row in s, which may have gaps, and the other channels.

    Raises:
        InputError: If a channel has the wrong number of columns, if too few rows remain, or if
            the clock runs backwards or has an implausible rate.
    """
    _check_columns(channels)
    channels = {
        name: _forward_fill(values) if name in _OFTEN_LOGGED_SLOWLY else values
        for name, values in channels.items()
    }
    if "velocity" in channels and not channels["velocity"].any():
        del channels["velocity"]

    rows = _complete_rows(log_name, channels)
    stamps = channels.pop("time")[:, 0]
    _check_time_order(stamps, rows)
    if len(rows) < MIN_ROWS:
        raise InputError(f"it has {len(rows)} whole rows. Give at least {MIN_ROWS}.")

    time = recover_sample_times(log_name, stamps, channels["position"])[rows]
    advances = np.r_[True, np.diff(time) > 0]
    time = time[advances]
    rows = rows[advances]
    _check_period(time)
    kept = {name: values[rows] for name, values in channels.items()}
    return time, {name: np.where(np.isinf(values), np.nan, values) for name, values in kept.items()}


def _check_columns(channels: Channels) -> None:
    """Raise InputError unless each channel has the right number of columns, and none is empty."""
    if not channels.keys() >= {"time", "position"}:
        raise InputError("it has no rows with a time and positions. Record it again.")
    joints = channels["position"].shape[1]
    widths = {"time": 1} | dict.fromkeys(FORCE_CHANNELS, 3)
    for name, values in channels.items():
        expected = widths.get(name, joints)
        if values.shape[1] != expected:
            raise InputError(f"it has {values.shape[1]} columns of {name}. Give it {expected}.")
        empty = np.isnan(values).all(0)
        if name not in _MAY_BE_MISSING and empty.any():
            raise InputError(f"its {name} is empty for joint {empty.argmax()}. Fill or drop it.")


def _forward_fill(values: np.ndarray) -> np.ndarray:
    """Replace each missing value by its column's previous known value, or else the first known."""
    known = np.isfinite(values)
    last_known = np.maximum.accumulate(known * np.arange(len(known))[:, None])
    return np.take_along_axis(values, np.maximum(last_known, known.argmax(0)), 0)


def _complete_rows(log_name: str, channels: Channels) -> np.ndarray:
    """Return the indices of the rows that have every required value, and warn of any others."""
    required = [values for name, values in channels.items() if name not in _MAY_BE_MISSING]
    complete = np.all([np.isfinite(values).all(1) for values in required], 0)
    if dropped := np.count_nonzero(~complete):
        _logger.warning("%s: rows that lack a value are left out (%d).", log_name, dropped)
    return np.flatnonzero(complete)


def _check_time_order(stamps: np.ndarray, rows: np.ndarray) -> None:
    """Raise InputError if the timestamps of these rows ever decrease."""
    decreases = np.flatnonzero(np.diff(stamps[rows]) < 0)
    if len(decreases):
        before = rows[decreases[0]]
        after = rows[decreases[0] + 1]
        raise InputError(
            f"time runs backwards in row {after + 1} of the data, from {stamps[before]:.15g} to "
            f"{stamps[after]:.15g} s. Keep each recording in a file of its own, in the order of "
            "time."
        )


def _check_period(time: np.ndarray) -> None:
    """Raise InputError if the sampling period suggests a wrong unit or lost digits."""
    period = np.median(np.diff(time)) if len(time) >= MIN_ROWS else 0.0
    if not MIN_PERIOD <= period <= MAX_PERIOD:
        raise InputError(
            f"its rows are {period:.3g} s apart. Give the time in seconds and with all its digits, "
            "or state its unit, as in t [ms]."
        )
