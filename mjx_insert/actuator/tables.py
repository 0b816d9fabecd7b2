"""Reads the channels of a CSV file, as people really save one."""

import array
import csv
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from mjx_insert.actuator.layouts import LAYOUTS, UNITS, Layout, find_columns
from mjx_insert.errors import InputError

HEADER_WITHIN = 30  # lines that are not blank
NO_READING = -999.0  # in a force column

_SEPARATORS = ",;\t| "
_WORDS = dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none"], math.nan)
_WORDS |= {"true": 1, "false": 0}

Lines = Iterator[tuple[int, str]]


def read_table(text: str, own: Layout | None) -> tuple[Layout, dict[str, np.ndarray]]:
    """The layout, and each channel that is there, in SI units. A missing value is NaN."""
    every = enumerate((each[0] for each in re.finditer(r"^.*$", text, re.MULTILINE)), 1)
    lines = ((number, line) for number, line in every if line.strip(_SEPARATORS + '"'))
    layout, separator, header = _find_header(lines, [own] if own else LAYOUTS)
    places = {name: find_columns(header, each.columns) for name, each in layout.sources.items()}
    for name, (wanted, *_) in layout.sources.items():
        if not places[name] and (own or any(find_columns(header, [each]) for each in wanted)):
            fix = f"Correct [{name}] in the map" if own else "Give them all, or none"
            raise InputError(f"it lacks some of the columns {', '.join(wanted)}. {fix}.")
    values = _read_rows(lines, separator, header, [*itertools.chain(*places.values())])
    ends, channels = np.cumsum([len(each) for each in places.values()]), {}
    for (name, source), part in zip(layout.sources.items(), np.hsplit(values, ends), strict=False):
        if name == "force":
            part[part == NO_READING] = np.nan
        if not np.isnan(part).all():
            channels[name] = part * (UNITS[name][source.unit] * source.scale)
    return layout, channels


def _find_header(lines: Lines, layouts: Sequence[Layout]) -> tuple[Layout, str, list[str]]:
    for _, line in itertools.islice(lines, HEADER_WITHIN):
        for separator, layout in itertools.product(_SEPARATORS, layouts):
            header = [cell.strip().casefold() for cell in _split(line.lstrip("#% "), separator)]
            needed = [*layout.sources["time"].columns, layout.sources["position"].columns[0]]
            if find_columns(header, needed + layout.marker.split()):
                return layout, separator, header
    if len(layouts) == 1:
        raise InputError("no row names the map's time and position columns. Correct the map.")
    raise InputError(
        "no row names columns of a known layout. Name them t, q0..., qd0... and tau0..., in SI "
        "units, or give a column map with --columns."
    )


def _read_rows(lines: Lines, separator: str, header: list[str], wanted: list[int]) -> np.ndarray:
    values, width = array.array("d"), max(i for i, title in enumerate(header) if title) + 1
    for number, line in lines:
        cells = _split(line, separator)
        if not values and not re.search(r"\d", line):
            continue  # a row of units
        if len(cells) < width and next(lines, None) is None:
            break  # a recording that was stopped in the middle of its last row
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise InputError(
                f"line {number} has {len(cells)} values, and the header has {width}. Give every "
                "row as many. With decimal commas, separate the values by semicolons."
            )
        values.extend([_number(cells[index], number, header[index]) for index in wanted])
    return np.frombuffer(values).reshape(-1, len(wanted))


def _split(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator.strip(" ") or None)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def _number(cell: str, line: int, column: str) -> float:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        if cell.strip().casefold() in _WORDS:
            return _WORDS[cell.strip().casefold()]
        raise InputError(
            f"line {line} has {cell[:30]!r} under {column}, which is not a number. Write it with "
            "no unit and no separator of thousands."
        ) from None
