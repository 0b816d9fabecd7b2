"""Finds the rows above a table's data, and in them the layout and the place of each channel."""

import csv
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from mjx_insert.actuator.logs.columns import COMMENT_MARKS, find_columns
from mjx_insert.actuator.logs.layouts import LAYOUTS, Layout
from mjx_insert.actuator.logs.numerals import is_number
from mjx_insert.actuator.logs.units import unit_named
from mjx_insert.errors import InputError

SEPARATORS = ",;\t| "
HEADER_WITHIN = 30  # lines that are not blank
_LISTED = 60  # titles in a message


class Header(NamedTuple):
    """What stands above the data."""

    separator: str
    titles: list[str]
    """One for each column. They are empty in a file that has none."""
    places: dict[str, list[int]]
    """The indices of the columns of each channel that is there."""
    labels: list[list[str]]
    """Further rows with a cell for each column, such as a row of units."""
    notes: list[str]
    """Lines of free text."""
    length: int
    """How many lines precede the data."""

    def name(self, place: int) -> str:
        """How a message speaks of a column."""
        return self.titles[place] or f"column {place + 1}"


def read_header(lines: Sequence[str], own: Layout | None) -> tuple[Layout, Header]:
    """From a file's first lines that are not blank. Without a map, the layout is detected."""
    if not lines:
        raise InputError("it is empty. Record it again.")
    if own and all(type(x) is int for source in own.sources.values() for x in source.columns):
        layout, (row, separator, titles) = own, _find_by_place(lines, own)
    else:
        layout, row, separator, titles = _find_by_name(lines, own)
    places, width = _places(titles, layout), len(titles)
    rest = range(row + 1, len(lines))
    length = next(
        (i for i in rest if _is_data(split_cells(lines[i], separator), places)), rest.stop
    )
    labels, notes = [], []
    for index, line in enumerate(lines[:length]):
        if index == row and any(titles):
            continue
        cells = _split_labels(line, separator, width)
        units = sum(unit_named(cell) is not None for cell in cells)
        # Between spaces, a cell that is left empty shifts all the others.
        aligned = len(cells) == width if separator == " " else len(cells) > max(places["position"])
        if aligned and any(cells[1:]) and (index > row or units > 1 or not any(titles)):
            labels.append((cells + [""] * width)[:width])
        else:
            notes.append(f"units: {line}" if 2 * units > len(cells) else line)
    return layout, Header(separator, titles, places, labels, notes, length)


def split_cells(line: str, separator: str) -> list[str]:
    """The cells of a line. A space as the separator stands for any run of white space."""
    if '"' not in line:
        return line.split(separator.strip(" ") or None)
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [line]


def _split_titles(line: str, separator: str) -> list[str]:
    """A comment mark stays with the first title, and a unit with the title before it."""
    rest = line.lstrip(COMMENT_MARKS)
    if separator == " " and '"' not in rest:
        cells = re.findall(r"(?:\s*[\[(][^\])]*[\])]|\s+/\s*|\s+°|\S)+", rest)
    else:
        cells = split_cells(rest, separator)
    cells[:1] = [line.removesuffix(rest) + cell for cell in cells[:1]]
    return [cell.strip() for cell in cells]


def _split_labels(line: str, separator: str, width: int) -> list[str]:
    line = line.lstrip(COMMENT_MARKS)
    if separator == " " and len(cells := split_cells(re.sub(r"N m\b", "Nm", line), " ")) == width:
        return cells
    return _split_titles(line, separator)


def _is_data(cells: list[str], places: dict[str, list[int]]) -> bool:
    """A row of numbers has one for the time or a position, or nothing else where they belong."""
    key = [cells[i].strip() for i in places["time"] + places["position"] if i < len(cells)]
    blank = not any(key) and any(map(is_number, cells))
    return blank or any(map(is_number, key))


def _find_by_name(lines: Sequence[str], own: Layout | None) -> tuple[Layout, int, str, list[str]]:
    best: tuple[tuple[int, int], list[str]] = (0, 0), []
    for (row, line), separator in itertools.product(enumerate(lines[:HEADER_WITHIN]), SEPARATORS):
        titles = _split_titles(line, separator)
        words = sum(bool(title) and not is_number(title) for title in titles)
        for layout in [own] if own else LAYOUTS:
            needed = [*layout.sources["time"].columns, layout.sources["position"].columns[0]]
            needed += layout.marker.split()
            if all(type(name) is int for name in needed):
                needed = [x for s in layout.sources.values() for x in s.columns if type(x) is str]
            found = sum(bool(find_columns(titles, name)) for name in needed)
            if found == len(needed) and len(titles) > 1:
                return layout, row, separator, titles
            # Among lines that name nothing, a sentence must not pass for the header.
            score = found, words if separator != " " or not re.search(r"[,;\t|]", line) else 0
            best = max(best, (score, titles), key=lambda each: each[0]) if words > 1 else best
    if not (titles := best[1]):
        raise InputError(
            f"none of its first {HEADER_WITHIN} lines names columns. Add a header, or give a "
            "column map with --columns that has their places, as in columns = [2, 3, 4]."
        )
    if own:
        _places(titles, own)
    raise InputError(
        f"no row names the time and the positions as a known layout does. {_listing(titles)} Name "
        "them t, q0..., qd0... and tau0..., or give a column map with --columns."
    )


def _find_by_place(lines: Sequence[str], layout: Layout) -> tuple[int, str, list[str]]:
    """The row above the data, the separator, and an empty title for each column."""
    needed = [int(layout.sources[name].columns[0]) - 1 for name in ("time", "position")]
    # The comma comes late, since it may be the decimal mark.
    for (row, line), separator in itertools.product(enumerate(lines[:HEADER_WITHIN]), ";\t|, "):
        cells = split_cells(line, separator)
        counts = [[str(first + i) for i in range(len(cells))] for first in (0, 1)]
        numbers = [index for index, cell in enumerate(cells) if is_number(cell)]
        if {*needed} <= {*numbers} or len(numbers) > max(0.7 * len(cells), 2):
            made_up = cells in counts and len(cells) > 2  # the titles that pandas writes
            return row if made_up else row - 1, separator, [""] * len(cells)
    raise InputError(
        f"none of its first {HEADER_WITHIN} lines has numbers in the columns {needed[0] + 1} and "
        f"{needed[1] + 1}. Give the places of the time and the positions, counted from 1."
    )


def _places(titles: list[str], layout: Layout) -> dict[str, list[int]]:
    places = {}
    for channel, (names, *_) in layout.sources.items():
        found = [find_columns(titles, name) for name in names]
        if all(found):
            places[channel] = [*itertools.chain(*found)]
        elif layout.is_map or (any(found) and channel != "force_estimate"):
            missing = ", ".join(str(x) for x, each in zip(names, found, strict=True) if not each)
            lacks = f"the column {missing}"
            if len(names) > 1:
                lacks = f"some of the columns {', '.join(map(str, names))}, namely {missing},"
            fix = (
                f"Give [{channel}] in the map some of these"
                if layout.is_map
                else "Give all or none"
            )
            raise InputError(f"it lacks {lacks} for its {channel}. {_listing(titles)} {fix}.")
    return places


def _listing(titles: list[str]) -> str:
    if not any(titles):
        return f"It has {len(titles)} columns."
    more = f" and {len(titles) - _LISTED} more" * (len(titles) > _LISTED)
    return f"Its columns are: {', '.join(title[:60] for title in titles[:_LISTED])}{more}."
