"""Which columns of a CSV file hold which channel: the known layouts, and a user's column map."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import pydantic
from pydantic_core import ErrorDetails

from mjx_insert.actuator.logs.units import CHANNEL_UNITS, parse_unit
from mjx_insert.errors import InputError
from mjx_insert.storage.sources import read_toml
from mjx_insert.storage.versions import MAP_FORMAT

MAX_MAP_BYTES = 64 << 10
"""Largest size of a column map, in bytes."""


@dataclass(frozen=True)
class ChannelSpec:
    """The columns that hold one channel, and the meaning of their numbers."""

    columns: Sequence[str | int]
    """Column names, in which `#` matches the joints' numbers, or column numbers counted from 1."""
    unit: str
    """Symbol of the unit. Empty if a column map leaves the unit to the file."""
    scale: float = 1.0
    """Factor that brings the file's numbers to `unit`."""
    missing: float | None = None
    """The number that stands for a missing reading, if there is one."""
    scale_converts: bool = False
    """Whether a column map gives a `scale` other than -1. The scale is then trusted to convert a
    unit that the reader does not know."""


@dataclass(frozen=True)
class Layout:
    """The channels of one kind of CSV file."""

    channels: Mapping[str, ChannelSpec]
    """The columns of each channel that such a file may have."""
    identifying_columns: Sequence[str] = ()
    """Columns that tell this layout from others with the same time and positions."""
    is_column_map: bool = False
    """Whether a user wrote the layout, so that the file must have its columns and its units."""
    decimal: str | None = None
    """Decimal mark to assume for ambiguous numbers such as 4,960, or None to infer it."""
    encoding: str | None = None
    """Encoding of the file, if it is not UTF-8 or UTF-16."""
    has_gripper: bool = False
    """Whether the last joint is a gripper, which is dropped for a robot with one joint fewer."""
    goal_is_set_point: bool = False
    """Whether the goal is the robot's own set point, after its servo filter."""
    command_includes_gravity: bool = False
    """Whether the command includes the gravity torque."""


_PLAIN = Layout(
    {
        "time": ChannelSpec(["t"], "s"),
        "position": ChannelSpec(["q#"], "rad"),
        "velocity": ChannelSpec(["qd#"], "rad/s"),
        "effort": ChannelSpec(["tau#"], "Nm"),
        "command": ChannelSpec(["cmd#"], "Nm"),
        "goal": ChannelSpec(["goal#"], "rad"),
        "voltage": ChannelSpec(["volts#"], "V"),
        "temperature": ChannelSpec(["temp#"], "C"),
        "force": ChannelSpec(["fx", "fy", "fz"], "N"),
        "healthy": ChannelSpec(["healthy#"], "raw"),
    }
)
_UR_RTDE = Layout(
    {
        "time": ChannelSpec(["timestamp"], "s"),
        "position": ChannelSpec(["actual_q#"], "rad"),
        "velocity": ChannelSpec(["actual_qd#"], "rad/s"),
        "effort": ChannelSpec(["actual_current_as_torque#"], "Nm"),
        "current": ChannelSpec(["actual_current#"], "A"),
        "goal": ChannelSpec(["target_q#"], "rad"),
        "voltage": ChannelSpec(["actual_joint_voltage#"], "V"),
        "temperature": ChannelSpec(["joint_temperatures#"], "C"),
        "command": ChannelSpec(["target_moment#"], "Nm"),
        "force_estimate": ChannelSpec([f"actual_TCP_force_{axis}" for axis in range(3)], "N"),
    },
    goal_is_set_point=True,
    command_includes_gravity=True,
)

# The three arms of the Neural Actuation Dataset (NAD).
_NAD_CHANNELS = {
    "time": ChannelSpec(["timestamp"], "s"),
    "position": ChannelSpec(["pos#"], "rad"),
    "force": ChannelSpec(["force_x", "force_y", "force_z"], "N", missing=-999.0),
}
_NAD_SERVO_CHANNELS = {
    **_NAD_CHANNELS,
    "goal": ChannelSpec(["goal_pos#"], "rad"),
    "temperature": ChannelSpec(["temp#"], "C"),
}
# The column cmd_pos is left out: it is computed from later poses, so it would leak the future.
_NAD_FRANKA = Layout(
    {
        "velocity": ChannelSpec(["vel#"], "rad/s"),
        "effort": ChannelSpec(["tau#"], "Nm"),
        "command": ChannelSpec(["tau_d#"], "Nm"),
        **_NAD_CHANNELS,
    },
    identifying_columns=["gripper_width"],
)
# The velocity is left out: the dataset's authors say that its scale is off.
_NAD_OPEN_MANIPULATOR_X = Layout(
    {
        "effort": ChannelSpec(["current#"], "mA"),
        "voltage": ChannelSpec(["volts#"], "V"),
        **_NAD_SERVO_CHANNELS,
    },
    identifying_columns=["aperture"],
    has_gripper=True,
)
_NAD_SO101 = Layout(
    {
        "velocity": ChannelSpec(["vel#"], "rev/s", scale=1 / 4096),
        "effort": ChannelSpec(["load#"], "raw"),
        "voltage": ChannelSpec(["volts#"], "V", scale=0.1),
        **_NAD_SERVO_CHANNELS,
    },
    identifying_columns=["load#"],
    has_gripper=True,
)

KNOWN_LAYOUTS = (_PLAIN, _UR_RTDE, _NAD_FRANKA, _NAD_OPEN_MANIPULATOR_X, _NAD_SO101)
"""The layouts that are detected from a header, in the order in which they are tried."""


class ChannelTable(pydantic.BaseModel):
    """One channel's table in a column map. The keys mean what they do in `ChannelSpec`."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True, extra="forbid")

    columns: Annotated[list[str | pydantic.PositiveInt], pydantic.Field(min_length=1)]
    unit: str | None = None
    scale: pydantic.FiniteFloat = 1.0
    missing: float | None = None

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _allow_single_column(cls, columns: object) -> object:
        return columns if isinstance(columns, list) else [columns]

    @pydantic.field_validator("scale")
    @classmethod
    def _refuse_zero(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("the scale is zero")
        return scale

    def to_spec(self) -> ChannelSpec:
        """Return the channel as a layout holds it, with the symbol of its unit."""
        return ChannelSpec(
            self.columns,
            parse_unit(self.unit or "") or "",
            self.scale,
            self.missing,
            scale_converts="scale" in self.model_fields_set and self.scale != -1,
        )


class ColumnMap(pydantic.BaseModel):
    """The schema of a column map: a table for each channel, and options as in `Layout`."""

    model_config = pydantic.ConfigDict(strict=True, frozen=True, extra="allow")

    format: int = MAP_FORMAT
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    goal_is_set_point: bool = False
    command_includes_gravity: bool = False
    # The channels are extra keys and not fields, so that they keep the order of the file.
    __pydantic_extra__: dict[str, ChannelTable]

    @pydantic.field_validator("format", mode="plain")
    @classmethod
    def _refuse_other_formats(cls, version: object) -> int:
        if version != MAP_FORMAT:
            is_later = isinstance(version, int) and version > MAP_FORMAT
            remedy = "Upgrade mjx-insert" if is_later else f"Write format = {MAP_FORMAT}"
            raise ValueError(f"it has format {version!r}, not {MAP_FORMAT}. {remedy}.")
        return MAP_FORMAT

    @pydantic.field_validator("encoding")
    @classmethod
    def _refuse_unknown_encoding(cls, encoding: str) -> str:
        try:
            "t".encode(encoding)
        except LookupError as error:
            raise ValueError(str(error)) from None
        return encoding

    @pydantic.model_validator(mode="after")
    def _check_channels(self) -> Self:
        if not self.__pydantic_extra__.keys() >= {"time", "position"}:
            raise ValueError("a column map needs the tables [time] and [position]. Add them.")
        for channel, table in self.__pydantic_extra__.items():
            if channel not in CHANNEL_UNITS:
                raise ValueError(_unknown_channel(channel))
            if table.unit is not None and parse_unit(table.unit) not in CHANNEL_UNITS[channel]:
                raise ValueError(_unknown_unit(channel, table.unit))
        return self

    def to_layout(self) -> Layout:
        """Return the layout that the map describes."""
        return Layout(
            {channel: table.to_spec() for channel, table in self.__pydantic_extra__.items()},
            is_column_map=True,
            decimal=self.decimal,
            encoding=self.encoding,
            goal_is_set_point=self.goal_is_set_point,
            command_includes_gravity=self.command_includes_gravity,
        )


_FIX_FOR_KEY = {
    "decimal": 'Give "." or ",".',
    "encoding": 'Give a name such as "cp1252".',
    "goal_is_set_point": "Give true or false.",
    "command_includes_gravity": "Give true or false.",
    "scale": "Give a number other than 0.",
    "missing": "Give a number, such as -999.",
}


def read_column_map(file: str | os.PathLike[str]) -> Layout:
    """Read a user's own layout from a TOML file with a table for each channel.

    Raises:
        InputError: If the map cannot be used. The message names the file, the key and the fix.
    """
    try:
        tables = read_toml(Path(file).expanduser(), MAX_MAP_BYTES)
        return ColumnMap.model_validate(tables).to_layout()
    except pydantic.ValidationError as error:
        raise InputError(f"{file}: {_describe(error.errors()[0])}") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None


def _describe(error: ErrorDetails) -> str:
    """Return the message for one of pydantic's errors, which names the key and the fix."""
    value = error["input"]
    match error["loc"]:
        case () | ("format",):  # These validators write the whole message.
            return str(error["ctx"]["error"])
        case (str(option),) if option in ColumnMap.model_fields:
            return f"{option} is {value!r}. {_FIX_FOR_KEY[option]}"
        case (str(channel), *_) if channel not in CHANNEL_UNITS:
            return _unknown_channel(channel)
        case (channel, "columns", *_) if error["type"] != "missing":
            return (
                f'{channel}.columns must be names, as in ["j1", "j2"] or "j#", or places that are '
                "counted from 1, as in [2, 3]."
            )
        case (str(channel), "unit"):
            return _unknown_unit(channel, value)
        case (channel, "scale" | "missing" as key):
            return f"{channel}.{key} is {value!r}. {_FIX_FOR_KEY[key]}"
    return (
        f"give [{error['loc'][0]}] its columns, and at most a unit, a scale and missing too. Other "
        "keys go at the top of the map."
    )


def _unknown_channel(channel: str) -> str:
    options = [key for key in ColumnMap.model_fields if key != "format"]
    return (
        f"[{channel}] is no channel. Use one of: {', '.join(CHANNEL_UNITS)}. The other keys are: "
        f"{', '.join(options)}."
    )


def _unknown_unit(channel: str, unit: object) -> str:
    return f"{channel}.unit is {unit!r}. Use one of: {', '.join(CHANNEL_UNITS[channel])}."
