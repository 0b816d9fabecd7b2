"""The header of a CSV file: its separator, its layout and the columns of each channel."""

import csv
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from mjx_insert.actuator.logs.layouts import KNOWN_LAYOUTS, Layout
from mjx_insert.actuator.logs.numerals import is_number
from mjx_insert.actuator.logs.units import parse_unit, split_title
from mjx_insert.errors import InputError

SEPARATORS = ",;\t| "
"""The characters that may separate columns, in the order in which they are tried."""
MAX_HEADER_LINES = 30
"""Number of lines, not counting blank ones, among which the row of titles must be."""

_COMMENT_MARKS = "#% "
_MAX_LISTED_TITLES = 60  # in a message
_MAX_LISTED_LENGTH = 60  # characters of one title in a message
# What a `#` in a layout's column name matches: `3`, `_3`, `[3]` and the like, or a `#` itself.
_JOINT_NUMBER = r"(?:[_ #\[(]?(\d{1,3})[\])]?|#)"
_UNNUMBERED = -1
# A title between spaces, with any unit that follows it: `q0 [deg]`, `q0 / deg` or `q0 °`.
_SPACED_TITLE = re.compile(r"(?:\s*[\[(][^\])]*[\])]|\s+/\s*|\s+°|\S)+")


class Header(NamedTuple):
    """The parsed header of a CSV file: everything above its first row of data."""

    layout: Layout
    """The layout that was detected, or the user's column map."""
    separator: str
    """The character between two columns. A space stands for any run of white space."""
    titles: list[str]
    """Title of each column. The titles are empty strings if a column map gives only column
    numbers."""
    columns: dict[str, list[int]]
    """Column indices of each channel that the file has."""
    label_rows: list[list[str]]
    """Further rows with a cell for each column, such as a row of units."""
    notes: list[str]
    """Lines of free text."""
    line_count: int
    """Number of lines that precede the data, not counting blank ones."""

    def column_name(self, column: int) -> str:
        """Return the words by which a message refers to the column with this index."""
        return self.titles[column] or f"column {column + 1}"


class _TitleRow(NamedTuple):
    """The row of titles, and the layout and the separator by which it was found."""

    layout: Layout
    line_index: int
    separator: str
    titles: list[str]


class _TitleForms(NamedTuple):
    """The normalised forms in which a title may match a name, with the closest first."""

    whole: str
    uncommented: str
    without_unit: str


def read_header(lines: Sequence[str], column_map: Layout | None) -> Header:
    """Find the header in the first lines of a CSV file.

    Args:
        lines: The file's first lines that are not blank, without their line ends.
        column_map: The user's layout, or None to detect one of the known layouts.

    Raises:
        InputError: If no line has the layout's columns.
    """
    if not lines:
        raise InputError("it is empty. Record it again.")
    if column_map is not None and not _named_columns(column_map):
        layout, title_index, separator, titles = _find_titles_by_place(lines, column_map)
    else:
        layout, title_index, separator, titles = _find_titles_by_name(lines, column_map)
    columns = _find_channels(titles, layout)
    width = len(titles)

    line_count = title_index + 1
    while line_count < len(lines) and not _is_data(lines[line_count], separator, columns):
        line_count += 1

    label_rows = []
    notes = []
    for index, line in enumerate(lines[:line_count]):
        if index == title_index and any(titles):
            continue
        cells = _split_labels(line, separator, width)
        unit_count = sum(parse_unit(cell) is not None for cell in cells)
        # In a space-separated file an empty cell shifts the others, so the count must be exact.
        aligned = len(cells) == width if separator == " " else len(cells) > max(columns["position"])
        may_be_labels = index > title_index or unit_count > 1 or not any(titles)
        if aligned and may_be_labels and any(cells[1:]):
            label_rows.append(cells[:width] + [""] * (width - len(cells)))
        elif 2 * unit_count > len(cells):
            notes.append(f"units: {line}")
        else:
            notes.append(line)
    return Header(layout, separator, titles, columns, label_rows, notes, line_count)


def split_cells(line: str, separator: str) -> list[str]:
    """Return the cells of one row. A space as the separator stands for any run of white space."""
    if '"' not in line:
        # This is four times as fast as csv, which also cannot split at mixed spaces and tabs.
        return line.split() if separator == " " else line.split(separator)
    try:
        # Each row gets its own reader, so that an unclosed quote cannot swallow the rows below.
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:  # A cell is over csv's size limit, so the row will be refused as too short.
        return [line]


def _split_titles(line: str, separator: str) -> list[str]:
    """Split a row of titles. A comment mark stays with the first, and a unit with its title."""
    uncommented = line.lstrip(_COMMENT_MARKS)
    if separator == " " and '"' not in uncommented:
        cells = _SPACED_TITLE.findall(uncommented)
    else:
        cells = split_cells(uncommented, separator)
    if cells:
        cells[0] = line.removesuffix(uncommented) + cells[0]
    return [cell.strip() for cell in cells]


def _split_labels(line: str, separator: str, width: int) -> list[str]:
    """Split a line that may be a row of units, in which "N m" is one cell even between spaces."""
    line = line.lstrip(_COMMENT_MARKS)
    if separator == " ":
        cells = split_cells(re.sub(r"N m\b", "Nm", line), separator)
        if len(cells) == width:
            return cells
    return _split_titles(line, separator)


def _is_data(line: str, separator: str, columns: dict[str, list[int]]) -> bool:
    """Return whether a line is a row of data, with a number as its time or as a position.

    If those cells are all empty, a number in any other cell is enough.
    """
    cells = split_cells(line, separator)
    key_columns = columns["time"] + columns["position"]
    key_cells = [cells[column].strip() for column in key_columns if column < len(cells)]
    return any(map(is_number, key_cells if any(key_cells) else cells))


def _find_titles_by_name(lines: Sequence[str], column_map: Layout | None) -> _TitleRow:
    """Return the first row that has the identifying columns of the map or of a known layout."""
    layouts = KNOWN_LAYOUTS if column_map is None else [column_map]
    closest_titles: list[str] = []
    closest_score = (0, 0)
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        for separator, layout in itertools.product(SEPARATORS, layouts):
            titles = _split_titles(line, separator)
            required = _required_columns(layout)
            found = sum(bool(find_columns(titles, name)) for name in required)
            if found == len(required) and len(titles) > 1:
                return _TitleRow(layout, index, separator, titles)
            words = sum(bool(title) and not is_number(title) for title in titles)
            # If no line has a required column, a sentence must not be reported as the header.
            is_sentence = separator == " " and re.search(r"[,;\t|]", line)
            score = (found, 0 if is_sentence else words)
            if words > 1 and score > closest_score:
                closest_titles = titles
                closest_score = score

    if not closest_titles:
        raise InputError(
            f"none of its first {MAX_HEADER_LINES} lines names columns. Add a header, or give a "
            "column map that has their places, as in columns = [2, 3, 4]."
        )
    if column_map is not None:
        _find_channels(closest_titles, column_map)  # This raises an error that names the column.
    raise InputError(
        "no row names the time and the positions as a known layout does. "
        f"{_list_titles(closest_titles)} Name them t, q0..., qd0... and tau0..., or give a column "
        "map."
    )


def _required_columns(layout: Layout) -> Sequence[str | int]:
    """Return the columns by which a layout's row of titles is recognised."""
    required = [
        *layout.channels["time"].columns,
        layout.channels["position"].columns[0],
        *layout.identifying_columns,
    ]
    return required if any(isinstance(name, str) for name in required) else _named_columns(layout)


def _named_columns(layout: Layout) -> list[str]:
    """Return the columns that a layout gives by name rather than by column number."""
    columns = itertools.chain.from_iterable(spec.columns for spec in layout.channels.values())
    return [name for name in columns if isinstance(name, str)]


def _find_titles_by_place(lines: Sequence[str], layout: Layout) -> _TitleRow:
    """Return the row above the first row of numbers, with an empty title for each column."""
    time_place = int(layout.channels["time"].columns[0])
    position_place = int(layout.channels["position"].columns[0])
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        # The comma comes late, since it may be the decimal mark.
        for separator in ";\t|, ":
            cells = split_cells(line, separator)
            numeric = {place for place, cell in enumerate(cells, 1) if is_number(cell)}
            mostly_numeric = len(numeric) > max(0.7 * len(cells), 2)
            if mostly_numeric or {time_place, position_place} <= numeric:
                title_index = index if _counts_columns(cells) else index - 1
                return _TitleRow(layout, title_index, separator, [""] * len(cells))
    raise InputError(
        f"none of its first {MAX_HEADER_LINES} lines has numbers in the columns {time_place} and "
        f"{position_place}. Give the places of the time and the positions, counted from 1."
    )


def _counts_columns(cells: list[str]) -> bool:
    """Return whether a row reads 0, 1, 2, ... or 1, 2, 3, ..., as pandas' default titles do."""
    counts = [[str(first + index) for index in range(len(cells))] for first in (0, 1)]
    return len(cells) > 2 and cells in counts


def _find_channels(titles: list[str], layout: Layout) -> dict[str, list[int]]:
    """Return the column indices of each channel that is there.

    Raises:
        InputError: If a map's column is absent, or a known layout's channel is incomplete.
    """
    columns = {}
    for channel, spec in layout.channels.items():
        found = [find_columns(titles, name) for name in spec.columns]
        if all(found):
            columns[channel] = list(itertools.chain.from_iterable(found))
        elif layout.is_column_map or (any(found) and channel != "force_estimate"):
            names = [str(name) for name in spec.columns]
            absent = ", ".join(name for name, hits in zip(names, found, strict=True) if not hits)
            if len(names) > 1:
                lacks = f"some of the columns {', '.join(names)}, namely {absent},"
            else:
                lacks = f"the column {absent}"
            if layout.is_column_map:
                fix = f"Give [{channel}] in the map some of these."
            else:
                fix = "Give all or none."
            raise InputError(f"it lacks {lacks} for its {channel}. {_list_titles(titles)} {fix}")
    return columns


def _list_titles(titles: list[str]) -> str:
    """Return a sentence that tells the user which columns the file has."""
    if not any(titles):
        return f"It has {len(titles)} columns."
    listed = ", ".join(title[:_MAX_LISTED_LENGTH] for title in titles[:_MAX_LISTED_TITLES])
    if len(titles) > _MAX_LISTED_TITLES:
        listed += f" and {len(titles) - _MAX_LISTED_TITLES} more"
    return f"Its columns are: {listed}."


def find_columns(titles: Sequence[str], name: str | int) -> list[int]:
    """Return the indices of the columns that a layout names, in the order of their joints.

    Args:
        titles: Title of each column. A title may add a unit to the name.
        name: A column number counted from 1, or a name. A `#` in a name matches the joints'
            numbers, unless a title has that very name.

    Raises:
        InputError: If the joints' numbers repeat or skip one.
    """
    if isinstance(name, int):
        return [name - 1] if name <= len(titles) else []
    pattern = _name_pattern(name)
    ranks_by_joint: dict[int, dict[int, int]] = {}
    for column, title in enumerate(titles):
        for rank, form in enumerate(_title_forms(title)):
            if match := pattern.fullmatch(form):
                numbers = [int(number) for number in match.groups() if number]
                joint = numbers[-1] if numbers else _UNNUMBERED
                ranks_by_joint.setdefault(joint, {})[column] = rank
                break
    if not ranks_by_joint:
        return []

    joints = [_UNNUMBERED] if _UNNUMBERED in ranks_by_joint else sorted(ranks_by_joint)
    found = []
    for joint in joints:
        # Of several titles for one joint, such as `q0` and `q0 (filtered)`, the closest is meant.
        ranks = ranks_by_joint[joint]
        closest = min(ranks.values())
        found += [column for column, rank in ranks.items() if rank == closest]
    if not len(found) == len(joints) == joints[-1] - joints[0] + 1:
        listed = ", ".join(titles[column] for column in found)
        raise InputError(f"the columns {listed} repeat or skip one. Give each joint one.")
    return found


def find_near_misses(titles: Sequence[str], name: str | int) -> list[str]:
    """Return the titles that are `name` followed by a suffix, such as an unknown unit."""
    prefix = re.compile(_name_pattern(str(name)).pattern + r"[\W_]")
    return [title for title in titles if prefix.match(_normalise(title))]


def title_adds_unit(title: str, names: Sequence[str | int]) -> bool:
    """Return whether a title matches one of the names only once its unit is taken off."""
    patterns = [_name_pattern(name) for name in names if isinstance(name, str)]

    def matches(form: str) -> bool:
        return any(pattern.fullmatch(form) for pattern in patterns)

    forms = _title_forms(title)
    return matches(forms.without_unit) and not (matches(forms.whole) or matches(forms.uncommented))


@functools.lru_cache(4096)
def _title_forms(title: str) -> _TitleForms:
    uncommented = title.lstrip(_COMMENT_MARKS)
    without_unit = split_title(uncommented).name
    return _TitleForms(_normalise(title), _normalise(uncommented), _normalise(without_unit))


def _normalise(name: str) -> str:
    """Return a name in lower case, with single spaces and in Unicode normal form NFKC."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _name_pattern(name: str) -> re.Pattern[str]:
    """Return the pattern of the normalised titles that a layout's column name stands for."""
    return re.compile(_JOINT_NUMBER.join(map(re.escape, _normalise(name).split("#"))))
