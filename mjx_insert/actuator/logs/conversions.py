"""Settles the unit of each column, from what the file states and what its layout says."""

import math
import re
from collections.abc import Sequence

from mjx_insert.actuator.logs.columns import adds_unit
from mjx_insert.actuator.logs.headers import Header
from mjx_insert.actuator.logs.layouts import Layout, Source
from mjx_insert.actuator.logs.units import (
    FOREIGN,
    UNITS,
    Unit,
    split_marked,
    split_suffix,
    split_title,
    unit_named,
)
from mjx_insert.errors import InputError

_NO_UNIT = re.compile(r"[\s\[\]()=_\u2013\u2014-]*|n/?a|none", re.IGNORECASE)
# At the end of a name these may be plain words, so they count only for a channel that has them.
_ALSO_WORDS = {*UNITS["time"], "rev", "V", "A"}


def column_units(header: Header, layout: Layout, channel: str) -> list[Unit]:
    """The conversion of each column of a channel to SI units, with the map's scale in it."""
    source, places = layout.sources[channel], header.places[channel]
    stated = [_from_titles(header.titles, places, channel, source)]
    for row in header.labels:
        if _is_unit_row(row, header):
            stated.append(_from_unit_row(row, places, channel, source))
        else:
            stated.append(_from_titles(row, places, channel, source))
    units = []
    for place, *texts in zip(places, *stated, strict=True):
        column = header.name(place)
        texts = [text for text in texts if not _NO_UNIT.fullmatch(text)]
        if len({unit_named(text) or text for text in texts}) > 1:
            raise InputError(f"{column} states two units, {' and '.join(texts)}. Keep one.")
        if not texts:
            _check_notes(header.notes, channel, source)
        units.append(_settle(texts[0] if texts else "", column, channel, source, layout.is_map))
    if len(bases := sorted({unit.base for unit in units})) > 1:
        raise InputError(f"its {channel} is in {' and in '.join(bases)}. Give all joints one kind.")
    return units


def _is_unit_row(row: Sequence[str], header: Header) -> bool:
    """Tells it from a row of descriptions or of types, which has a word under the time too."""
    cells = [row[place] for places in header.places.values() for place in places if row[place]]
    clock = row[header.places["time"][0]]
    known = sum(unit_named(cell) is not None for cell in cells)
    return bool(_NO_UNIT.fullmatch(clock) or unit_named(clock)) or 2 * known > len(cells)


def _from_unit_row(
    row: Sequence[str], places: list[int], channel: str, source: Source
) -> list[str]:
    first, *others = cells = [row[place] for place in places]
    merged = others and not any(others) and not _NO_UNIT.fullmatch(first)
    if merged and unit_named(first) != source.unit:
        raise InputError(
            f"only the first column of its {channel} has the unit {first}, which may be meant for "
            "all of them. Write the unit under each."
        )
    return cells


def _from_titles(row: Sequence[str], places: list[int], channel: str, source: Source) -> list[str]:
    """Whatever a title adds to the layout's name is a unit. A part of that name may be one."""
    titles = [row[place] for place in places]
    texts = [split_title(title)[1] for title in titles]
    return [
        text if adds_unit(title, source.columns) else _in_name(title, texts, channel)
        for title, text in zip(titles, texts, strict=True)
    ]


def _in_name(title: str, siblings: list[str], channel: str) -> str:
    """The unit in a column's name, given what stands as one in each name of its channel."""
    name, text = split_title(title)
    unit, shared = unit_named(text), len(set(siblings)) == 1
    letter, alone = len(text) == 1 and text.isalpha(), not name.strip(" _0123456789")
    if unit is None and text:  # pos [furlong] has a unit, unlike pos (actual) or pos [elbow]
        inner = split_suffix(name)[1] and _in_name(name, siblings, channel)
        return inner or (text if shared and title.endswith(f"[{text}]") else "")
    if unit is None or (letter and not all(map(unit_named, siblings))):  # torque_A, torque_B
        return ""
    if split_marked(title)[1] == text:
        return text
    if channel == "velocity" and unit in UNITS["position"]:  # speed_deg
        return f"{text}/s"
    if unit == "raw" or (alone and (letter or unit in ("V", "A"))):  # pos_raw, a1, volts1
        return ""
    if unit in UNITS[channel]:
        return text
    return "" if letter or unit in _ALSO_WORDS else text


def _check_notes(notes: Sequence[str], channel: str, source: Source) -> None:
    """A sentence such as "angles in degrees" does not say for certain which columns it means."""
    for note in notes:
        plain = re.sub(r"(?i)\bdeg\w* (?=[cfk]\b|celsius)", "deg", note)
        # A setting such as "Period (ms): 8" is about its own number.
        plain = re.sub(r"(?:\bin\s[^\s\d]+|[\[(][^\])]*[\])])[\s\W]*\d", " ", plain)
        phrases = re.findall(r"(?i)\bunits?\b.*|(?:\bin\s|[\[(])\S+", plain)
        words = re.split(r"[\s,;:=.]+", " ".join(phrases))
        named = {unit_named(x) for x in words if len(x) > 1 or x == "°"} & UNITS[channel].keys()
        if named - {"raw"} and source.unit not in named and not source.converts:
            raise InputError(
                f"the line {note[:80]!r} names a unit that its {channel} may have. State the unit "
                "in the title of each column, as in q0 [deg], or in a column map."
            )


def _settle(stated: str, column: str, channel: str, source: Source, is_map: bool) -> Unit:
    units, name = UNITS[channel], unit_named(stated)
    if name in units and not (is_map and source.unit):
        return _scaled(units[name], source.scale if is_map else 1)
    if not source.unit and not stated:
        raise InputError(f"{column} states no unit. Give [{channel}] its unit in the map.")
    vouched = name in (None, FOREIGN, "raw") and (source.converts or source.unit == "raw")
    if source.unit and (not stated or vouched or name == source.unit):
        return _scaled(units[source.unit], source.scale)
    if name not in units:
        raise InputError(
            f"{column} is in {stated!r}, which is no known unit of {channel}. Use one of "
            f"{', '.join(units)}, or convert it with a unit and a scale in a column map."
        )
    if not _converts(units[name], units[source.unit], source.scale):
        raise InputError(
            f"{column} is in {stated}, and the map says {source.unit}. Give [{channel}] "
            f'unit = "{name}", or no unit, or correct the file.'
        )
    return _scaled(units[source.unit], source.scale)


def _converts(stated: Unit, mapped: Unit, scale: float) -> bool:
    """Whether a map's scale leads from the unit that the file states to the map's."""
    if stated.base != mapped.base:  # by a torque constant
        return abs(scale) != 1
    same = math.isclose(stated.size, abs(mapped.size * scale), rel_tol=0.01)
    return same and stated.offset == mapped.offset


def _scaled(unit: Unit, scale: float) -> Unit:
    return unit._replace(size=unit.size * scale)
