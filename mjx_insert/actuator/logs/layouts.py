"""Which columns of a table hold which channel, and in what unit."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mjx_insert.actuator.logs.units import UNITS, unit_named
from mjx_insert.errors import InputError
from mjx_insert.storage.formats import MAP_FORMAT
from mjx_insert.storage.sources import read_toml


class Source(NamedTuple):
    """Where a channel is. A `#` in a name stands for the joints' numbers."""

    columns: Sequence[str | int]
    """Names, or places that are counted from 1."""
    unit: str
    """Empty if a map leaves it to the file."""
    scale: float = 1.0
    converts: bool = False
    """A map gives a scale that is more than a sign, and so vouches for a unit that is not known."""
    missing: float | None = None
    """The number that stands for a missing reading, if the layout has one."""


class Layout(NamedTuple):
    """The sources of a kind of table, by channel."""

    name: str
    sources: dict[str, Source]
    marker: str = ""
    """A column that tells it from a layout with the same time and positions."""
    has_gripper: bool = False
    """Its last joint is dropped for a robot that has one fewer."""
    is_map: bool = False
    """A user wrote it, so the file must have all its columns and must not contradict its units."""
    decimal: str = ""
    """The decimal mark, for numbers such as 4,960 that do not show it."""
    encoding: str = ""
    goal_is_set_point: bool = False
    command_includes_gravity: bool = False


def _layout(name: str, marker: str = "", has_gripper: bool = False, **sources: Any) -> Layout:
    split = {key: Source(text.split(), *rest) for key, (text, *rest) in sources.items()}
    return Layout(name, split, marker, has_gripper)


_NAD: dict[str, Any] = {
    "time": ("timestamp", "s"),
    "position": ("pos#", "rad"),
    "force": ("force_x force_y force_z", "N", 1.0, False, -999.0),
}
_DYNAMIXEL = _NAD | {"goal": ("goal_pos#", "rad"), "temperature": ("temp#", "C")}
LAYOUTS = (
    _layout(
        "a plain CSV",
        time=("t", "s"),
        position=("q#", "rad"),
        velocity=("qd#", "rad/s"),
        effort=("tau#", "Nm"),
        command=("cmd#", "Nm"),
        goal=("goal#", "rad"),
        voltage=("volts#", "V"),
        temperature=("temp#", "C"),
        force=("fx fy fz", "N"),
        healthy=("healthy#", "raw"),
    ),
    _layout(
        "an RTDE recording",
        time=("timestamp", "s"),
        position=("actual_q#", "rad"),
        velocity=("actual_qd#", "rad/s"),
        effort=("actual_current_as_torque#", "Nm"),
        current=("actual_current#", "A"),
        goal=("target_q#", "rad"),
        voltage=("actual_joint_voltage#", "V"),
        temperature=("joint_temperatures#", "C"),
        command=("target_moment#", "Nm"),
        force_estimate=("actual_TCP_force_0 actual_TCP_force_1 actual_TCP_force_2", "N"),
    )._replace(goal_is_set_point=True, command_includes_gravity=True),
    # Its cmd_pos is made from later poses, which would give the answer away.
    _layout(
        "NAD's Franka",
        marker="gripper_width",
        velocity=("vel#", "rad/s"),
        effort=("tau#", "Nm"),
        command=("tau_d#", "Nm"),
        **_NAD,
    ),
    # Its authors say that the logged velocity's scale is off, so it is left out.
    _layout(
        "NAD's OpenManipulator-X",
        marker="aperture",
        has_gripper=True,
        effort=("current#", "mA"),
        voltage=("volts#", "V"),
        **_DYNAMIXEL,
    ),
    _layout(
        "NAD's SO-101",
        marker="load#",
        has_gripper=True,
        velocity=("vel#", "rev/s", 1 / 4096),
        effort=("load#", "raw"),
        voltage=("volts#", "V", 0.1),
        **_DYNAMIXEL,
    ),
)


_FLAGS = ("goal_is_set_point", "command_includes_gravity")
_OPTIONS = ("decimal", "encoding", *_FLAGS)


def read_map(file: str | os.PathLike[str]) -> Layout:
    """A user's own layout, from a TOML file with a table for each channel."""
    try:
        tables = read_toml(Path(file).expanduser(), 1 << 16)
        if (version := tables.pop("format", MAP_FORMAT)) != MAP_FORMAT:
            raise InputError(f"it has format {version!r}, not {MAP_FORMAT}. Upgrade mjx-insert.")
        options = {key: _option(key, tables.pop(key)) for key in _OPTIONS if key in tables}
        if not tables.keys() >= {"time", "position"}:
            raise InputError("a column map needs the tables [time] and [position]. Add them.")
        sources = {name: _source(name, tables[name]) for name in tables}
        return Layout("the column map", sources, is_map=True, **options)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _option(key: str, value: Any) -> Any:
    if key in _FLAGS and not isinstance(value, bool):
        raise InputError(f"{key} is {value!r}. Give true or false.")
    if key == "decimal" and value not in (".", ","):
        raise InputError(f'decimal is {value!r}. Give "." or ",".')
    if key == "encoding":
        try:
            "t".encode(value)
        except (LookupError, TypeError, ValueError):
            raise InputError(f'encoding is {value!r}. Give a name such as "cp1252".') from None
    return value


def _source(channel: str, table: object) -> Source:
    if channel not in UNITS:
        raise InputError(
            f"[{channel}] is no channel. Use one of: {', '.join(UNITS)}. The other keys are: "
            f"{', '.join(_OPTIONS)}."
        )
    if not isinstance(table, dict) or table.keys() - {"unit", "scale", "missing"} != {"columns"}:
        raise InputError(
            f"give [{channel}] its columns, and at most a unit, a scale and missing too. Other "
            "keys go at the top of the map."
        )
    columns = table["columns"] if isinstance(table["columns"], list) else [table["columns"]]
    if not columns or not all(type(x) is str or (type(x) is int and x > 0) for x in columns):
        raise InputError(
            f'{channel}.columns must be names, as in ["j1", "j2"] or "j#", or places that are '
            "counted from 1, as in [2, 3]."
        )
    unit = unit_named(str(table.get("unit", ""))) or ""
    if "unit" in table and unit not in UNITS[channel]:
        known = ", ".join(UNITS[channel])
        raise InputError(f"{channel}.unit is {table['unit']!r}. Use one of: {known}.")
    if type(scale := table.get("scale", 1.0)) not in (int, float) or not 0 < abs(scale) < math.inf:
        raise InputError(f"{channel}.scale is {scale!r}. Give a number other than 0.")
    if "missing" in table and type(table["missing"]) not in (int, float):
        raise InputError(f"{channel}.missing is {table['missing']!r}. Give a number, such as -999.")
    return Source(columns, unit, scale, "scale" in table and scale != -1, table.get("missing"))
