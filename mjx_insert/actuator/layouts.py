"""Which columns of a table hold which channel, and in what unit."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mjx_insert.errors import InputError
from mjx_insert.storage.formats import MAP_FORMAT
from mjx_insert.storage.sources import read_toml

_ANGLES = {"rad": 1.0, "deg": math.pi / 180, "rev": 2 * math.pi}
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "position": _ANGLES,
    "velocity": {f"{name}/s": size for name, size in _ANGLES.items()} | {"rpm": math.pi / 30},
    "effort": {"Nm": 1.0, "A": 1.0, "mA": 1e-3, "raw": 1.0},
    "command": {"Nm": 1.0},
    "goal": _ANGLES,
    "stiffness": {"raw": 1.0},
    "voltage": {"V": 1.0, "mV": 1e-3},
    "temperature": {"C": 1.0},
    "force": {"N": 1.0},
    "healthy": {"raw": 1.0},
}


class Source(NamedTuple):
    """Where a channel is. A name that ends in `#` stands for columns that are numbered."""

    columns: Sequence[str]
    unit: str
    scale: float = 1.0


class Layout(NamedTuple):
    """The sources of a kind of table, by channel."""

    name: str
    sources: dict[str, Source]
    marker: str = ""
    """A column that tells it from a layout with the same time and positions."""
    has_gripper: bool = False
    """Its last joint is dropped for a robot that has one fewer."""


def _layout(name: str, marker: str = "", has_gripper: bool = False, **sources: Any) -> Layout:
    split = {key: Source(text.split(), *rest) for key, (text, *rest) in sources.items()}
    return Layout(name, split, marker, has_gripper)


_NAD: dict[str, Any] = {
    "time": ("timestamp", "s"),
    "position": ("pos#", "rad"),
    "force": ("force_x force_y force_z", "N"),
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
    # Its actual_TCP_force is the controller's own estimate, and no label.
    _layout(
        "an RTDE recording",
        time=("timestamp", "s"),
        position=("actual_q#", "rad"),
        velocity=("actual_qd#", "rad/s"),
        effort=("actual_current#", "A"),
        goal=("target_q#", "rad"),
        voltage=("actual_joint_voltage#", "V"),
        temperature=("joint_temperatures#", "C"),
    ),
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


def find_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """The indices of the columns with these names, or none if any is absent."""
    found: list[int] = []
    for name in map(str.casefold, names):
        pattern = re.escape(name.strip().removesuffix("#")) + r"_?(\d{1,3})" * name.endswith("#")
        matches = [re.fullmatch(pattern, title) for title in header]
        numbered = sorted((int(*each.groups()), i) for i, each in enumerate(matches) if each)
        if not numbered:
            return []
        numbers = [number for number, _ in numbered]
        if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            titles = ", ".join(header[index] for _, index in numbered)
            raise InputError(f"the columns {titles} repeat or skip one. Give each joint one.")
        found += [index for _, index in numbered]
    return found


def read_map(file: str | os.PathLike[str]) -> Layout:
    """A user's own layout, from a TOML file with a table for each channel."""
    try:
        tables = read_toml(Path(file).expanduser(), 1 << 16)
        if (version := tables.pop("format", MAP_FORMAT)) != MAP_FORMAT:
            raise InputError(f"it has format {version!r}, not {MAP_FORMAT}. Upgrade mjx-insert.")
        if not tables.keys() >= {"time", "position"}:
            raise InputError("a column map needs the tables [time] and [position]. Add them.")
        return Layout("the column map", {name: _source(name, tables[name]) for name in tables})
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _source(channel: str, table: object) -> Source:
    if channel not in UNITS:
        raise InputError(f"[{channel}] is no channel. Use one of: {', '.join(UNITS)}.")
    if not isinstance(table, dict) or table.keys() - {"scale"} != {"columns", "unit"}:
        raise InputError(f"give [{channel}] its columns and its unit, and at most a scale too.")
    columns = [table["columns"]] if isinstance(table["columns"], str) else table["columns"]
    if not (isinstance(columns, list) and columns and all(type(x) is str for x in columns)):
        raise InputError(f'{channel}.columns must be names, as in ["j1", "j2"] or "j#".')
    known = {name.casefold(): name for name in UNITS[channel]}
    if (unit := str(table["unit"]).replace(" ", "").casefold()) not in known:
        raise InputError(f"{channel}.unit is {unit!r}. Use one of: {', '.join(UNITS[channel])}.")
    if type(scale := table.get("scale", 1.0)) not in (int, float) or not 0 < abs(scale) < math.inf:
        raise InputError(f"{channel}.scale is {scale!r}. Give a number other than 0.")
    return Source(columns, known[unit], scale)
