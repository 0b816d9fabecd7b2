"""The choice of each CSV column's unit, from what the file states and what its layout says."""

import math
import re
from collections.abc import Sequence

from mjx_insert.actuator.logs.header import Header, title_adds_unit
from mjx_insert.actuator.logs.layouts import ChannelSpec, Layout
from mjx_insert.actuator.logs.units import (
    CHANNEL_UNITS,
    UNSUPPORTED,
    Conversion,
    conversion_from,
    parse_unit,
    split_delimited_unit,
    split_title,
    split_unit_suffix,
)
from mjx_insert.errors import InputError

_NO_UNIT = re.compile(r"[\s\[\]()=_\u2013\u2014-]*|n/?a|none", re.IGNORECASE)
# At the end of a name these may be ordinary words, so they count as units only in a channel that
# can have that unit.
_ALSO_WORDS = {*CHANNEL_UNITS["time"], "rev", "V", "A"}

# Patterns for a line of free text.
_DEGREES_OF_TEMPERATURE = re.compile(r"(?i)\bdeg\w* (?=[cfk]\b|celsius)")
_SETTING_WITH_UNIT = re.compile(r"(?:\bin\s[^\s\d]+|[\[(][^\])]*[\])])[\s\W]*\d")
_UNIT_PHRASE = re.compile(r"(?i)\bunits?\b.*|(?:\bin\s|[\[(])\S+")


def column_conversions(header: Header, channel: str) -> list[Conversion]:
    """Return the conversion of each column of a channel to SI units, with its layout's scale.

    Raises:
        InputError: If a unit is unknown or absent, or contradicts another statement of it.
    """
    stated_by_row = [_units_in_titles(header.titles, header, channel)]
    for row in header.label_rows:
        if _is_unit_row(row, header):
            stated_by_row.append(_units_in_unit_row(row, header, channel))
        else:
            stated_by_row.append(_units_in_titles(row, header, channel))

    conversions = []
    for column, *texts in zip(header.columns[channel], *stated_by_row, strict=True):
        column_name = header.column_name(column)
        texts = [text for text in texts if not _NO_UNIT.fullmatch(text)]
        if len({parse_unit(text) or text for text in texts}) > 1:
            raise InputError(f"{column_name} states two units, {' and '.join(texts)}. Keep one.")
        if not texts:
            _check_notes(header, channel)
        stated = texts[0] if texts else ""
        conversions.append(_choose_conversion(stated, column_name, header.layout, channel))

    bases = sorted({conversion.base for conversion in conversions})
    if len(bases) > 1:
        raise InputError(f"its {channel} is in {' and in '.join(bases)}. Give all joints one kind.")
    return conversions


def _is_unit_row(row: Sequence[str], header: Header) -> bool:
    """Return whether a header row holds units, rather than descriptions or data types."""
    under_time = row[header.columns["time"][0]]
    if _NO_UNIT.fullmatch(under_time) or parse_unit(under_time):
        return True
    cells = [row[column] for columns in header.columns.values() for column in columns]
    filled = [cell for cell in cells if cell]
    return 2 * sum(parse_unit(cell) is not None for cell in filled) > len(filled)


def _units_in_unit_row(row: Sequence[str], header: Header, channel: str) -> list[str]:
    """Return a channel's cells of a row of units, or raise InputError if they look merged."""
    cells = [row[column] for column in header.columns[channel]]
    first, *others = cells
    looks_merged = others and not any(others) and not _NO_UNIT.fullmatch(first)
    if looks_merged and parse_unit(first) != header.layout.channels[channel].unit:
        raise InputError(
            f"only the first column of its {channel} has the unit {first}, which may be meant for "
            "all of them. Write the unit under each."
        )
    return cells


def _units_in_titles(row: Sequence[str], header: Header, channel: str) -> list[str]:
    """Return the unit that each of a channel's titles states, or an empty string.

    Text that a title adds to the layout's column name is read as a unit. If it adds none, the name
    itself may contain a unit, as `pos_deg` does.
    """
    names = header.layout.channels[channel].columns
    titles = [row[column] for column in header.columns[channel]]
    candidates = [split_title(title).unit for title in titles]
    return [
        candidate if title_adds_unit(title, names) else _unit_in_name(title, candidates, channel)
        for title, candidate in zip(titles, candidates, strict=True)
    ]


def _unit_in_name(title: str, candidates: list[str], channel: str) -> str:
    """Return the part of a column's name that is a unit, or an empty string.

    Args:
        title: The column's title.
        candidates: The text that `split_title` takes for the unit in each title of the channel.
        channel: Name of the channel.
    """
    name, text = split_title(title)
    if not text:
        return ""
    symbol = parse_unit(text)
    if symbol is None:
        if split_unit_suffix(name).unit and (inner := _unit_in_name(name, candidates, channel)):
            return inner  # pos_deg (actual)
        # `pos [furlong]` has a unit, unlike `pos (actual)` or `pos [elbow]`.
        same_for_all_joints = len(set(candidates)) == 1
        return text if same_for_all_joints and title.endswith(f"[{text}]") else ""

    is_letter = len(text) == 1 and text.isalpha()
    if is_letter and not all(map(parse_unit, candidates)):  # torque_A, torque_B
        return ""
    if split_delimited_unit(title).unit == text:
        return text
    if channel == "velocity" and symbol in CHANNEL_UNITS["position"]:  # speed_deg
        return f"{text}/s"
    is_whole_name = not name.strip(" _0123456789")
    if symbol == "raw" or (is_whole_name and (is_letter or symbol in ("V", "A"))):
        return ""  # pos_raw, a1, volts1
    if symbol in CHANNEL_UNITS[channel]:
        return text
    return "" if is_letter or symbol in _ALSO_WORDS else text


def _check_notes(header: Header, channel: str) -> None:
    """Raise InputError if free text names a unit of the channel other than the layout's.

    A sentence such as "angles in degrees" does not say for certain which columns it means.
    """
    spec = header.layout.channels[channel]
    for note in header.notes:
        named = _units_in_note(note).intersection(CHANNEL_UNITS[channel])
        if named - {"raw"} and spec.unit not in named and not spec.scale_converts:
            raise InputError(
                f"the line {note[:80]!r} names a unit that its {channel} may have. State the unit "
                "in the title of each column, as in q0 [deg], or in a column map."
            )


def _units_in_note(note: str) -> set[str]:
    """Return the symbols of the units that follow "in", "units" or a bracket in free text."""
    text = _DEGREES_OF_TEMPERATURE.sub("deg", note)
    # A setting such as "Period (ms): 8" is about its own number.
    text = _SETTING_WITH_UNIT.sub(" ", text)
    words = re.split(r"[\s,;:=.]+", " ".join(_UNIT_PHRASE.findall(text)))
    symbols = [parse_unit(word) for word in words if len(word) > 1 or word == "°"]
    return {symbol for symbol in symbols if symbol}


def _choose_conversion(stated: str, column_name: str, layout: Layout, channel: str) -> Conversion:
    """Return a column's conversion, from its layout and any unit `stated` in the file."""
    spec = layout.channels[channel]
    symbol = parse_unit(stated)
    supported = CHANNEL_UNITS[channel]
    if symbol in supported:
        if not layout.is_column_map:
            return conversion_from(symbol)
        if not spec.unit:
            return conversion_from(symbol).scaled(spec.scale)
        if symbol != spec.unit and not _map_converts(symbol, spec):
            raise InputError(
                f"{column_name} is in {stated}, and the map says {spec.unit}. Give [{channel}] "
                f'unit = "{symbol}", or no unit, or correct the file.'
            )
    elif stated and not _layout_vouches_for(symbol, spec):
        raise InputError(
            f"{column_name} is in {stated!r}, which is no known unit of {channel}. Use one of "
            f"{', '.join(supported)}, or convert it with a unit and a scale in a column map."
        )
    elif not spec.unit:
        raise InputError(f"{column_name} states no unit. Give [{channel}] its unit in the map.")
    return conversion_from(spec.unit).scaled(spec.scale)


def _layout_vouches_for(symbol: str | None, spec: ChannelSpec) -> bool:
    """Return whether a layout's unit and scale override a stated unit that cannot be converted."""
    has_no_conversion = symbol in (None, UNSUPPORTED, "raw")
    return has_no_conversion and bool(spec.unit) and (spec.scale_converts or spec.unit == "raw")


def _map_converts(symbol: str, spec: ChannelSpec) -> bool:
    """Return whether a column map's unit and scale convert from `symbol`, the file's own unit."""
    if _layout_vouches_for(symbol, spec):
        return True
    stated = conversion_from(symbol)
    mapped = conversion_from(spec.unit).scaled(spec.scale)
    if stated.base != mapped.base:  # The scale is then a torque constant.
        return abs(spec.scale) != 1
    same_factor = math.isclose(stated.factor, abs(mapped.factor), rel_tol=0.01)
    return same_factor and stated.offset == mapped.offset
