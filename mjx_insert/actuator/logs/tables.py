"""Reads the channels of a CSV file, as people really save one."""

import array
import collections
import itertools
import logging
import operator
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.logs.columns import near_misses
from mjx_insert.actuator.logs.conversions import column_units
from mjx_insert.actuator.logs.headers import (
    HEADER_WITHIN,
    SEPARATORS,
    Header,
    read_header,
    split_cells,
)
from mjx_insert.actuator.logs.joint_order import (
    JointNames,
    find_name_columns,
    order_by_rows,
    order_by_titles,
)
from mjx_insert.actuator.logs.layouts import Layout
from mjx_insert.actuator.logs.numerals import from_first, to_numbers, with_points
from mjx_insert.errors import InputError

_BATCH = 500  # rows whose cells are held as strings of their own
_COMPARED = 100  # rows above the last, which show how its last number should end
_CELL_LINES = 20  # the most that a quoted cell may span

# A row whose quotes all enclose whole cells, as a spreadsheet writes one that has line breaks.
_QUOTED = rf'"(?:[^"\n]|"")*+(?:\n(?:[^"\n]|"")*+){{0,{_CELL_LINES}}}+"'
_BROKEN_RECORD = re.compile(
    rf'(?:[^"\n]*+(?<![^{SEPARATORS}\n]){_QUOTED}(?![^{SEPARATORS}\n]))++[^"\n]*+(?:\n|\Z)'
)

Lines = Iterator[tuple[int, str]]

_logger = logging.getLogger(__name__)


class Table(NamedTuple):
    """The content of a CSV file."""

    layout: Layout
    channels: dict[str, np.ndarray]
    """Each channel that is there, in SI units. A missing value is NaN."""
    units: dict[str, str]
    joints: JointNames


def read_table(log: str, text: str, own: Layout | None) -> Table:
    """Read the text of the file named `log`, by a user's own layout or else by a known one."""
    lines = ((number, line) for number, line in _records(text) if line.strip(SEPARATORS + '"\n'))
    top = list(itertools.islice(lines, 2 * HEADER_WITHIN))
    layout, header = read_header([line.rstrip("\n") for _, line in top], own)
    _warn_of_near_misses(log, layout, header)
    units = {name: column_units(header, layout, name) for name in header.places}
    wanted = [*itertools.chain(*header.places.values())]
    first_row = "".join(line for _, line in top[header.length :][:1]).rstrip("\n")
    named = find_name_columns(header, split_cells(first_row, header.separator))
    rows = _rows(log, itertools.chain(top[header.length :], lines), header, wanted + named.places)
    numbers, cells = _gather(rows, len(wanted) + len(named.places))
    written = cells[: len(wanted)]

    def locate(row: int, column: int) -> str:
        cell = written[column].split("\n")[row][:30]
        return f"line {numbers[row]} has {cell!r} under {header.name(wanted[column])}"

    # Between commas, a point is the decimal mark unless the numbers show otherwise.
    usual = "." * (header.separator == "," and not any("," in column for column in written))
    columns = enumerate(with_points(written, layout.decimal, usual, locate))
    channels = {}
    for name in header.places if numbers else ():
        parts = []
        for unit, (index, column) in zip(units[name], columns, strict=False):
            values = to_numbers(column, index, locate)
            # A known layout's marker is in that layout's unit, and a map's is as the file has it.
            if layout.is_map or unit.size == 1:
                values[values == layout.sources[name].missing] = np.nan
            if name == "time":
                values = from_first(column, values)
            parts.append(values * unit.size + unit.offset if unit.offset else values * unit.size)
        if not np.isnan(parts).all():
            channels[name] = np.stack(parts, 1)
    bases = {name: each[0].base for name, each in units.items()}
    bases = {name: source.unit for name, source in layout.sources.items()} | bases
    if named.places and "position" in channels:
        listed = len(layout.sources["position"].columns) > 1
        channels, joints = order_by_rows(channels, named, cells[len(wanted) :], listed)
    else:
        channels, joints = order_by_titles(channels, header)
    return Table(layout, channels, bases, joints)


def _records(text: str) -> Lines:
    """Yield each line with its number. Line breaks within a quoted cell become spaces."""
    start = 0
    number = 1
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if text.count('"', start, end) % 2 and (record := _BROKEN_RECORD.match(text, start)):
            end = record.end()
        line = text[start:end]
        yield number, line[:-1].replace("\n", " ") + line[-1]
        number += line.count("\n")
        start = end


def _warn_of_near_misses(log: str, layout: Layout, header: Header) -> None:
    for channel, source in layout.sources.items():
        if channel not in header.places and (near := near_misses(header.titles, source.columns[0])):
            _logger.warning(
                f"{log}: {near[0]} is not read as the {channel}, since its name does not end in a "
                "known unit. To read it, give a column map."
            )


def _gather(
    rows: Iterator[tuple[int, Sequence[str]]], count: int
) -> tuple[Sequence[int], list[str]]:
    """The line number of each row, and each column as one string with a cell on each line."""
    numbers = array.array("q")
    columns: list[list[str]] = [[] for _ in range(count)]
    for batch in itertools.batched(rows, _BATCH):
        lines, cells = zip(*batch, strict=True)
        numbers.extend(lines)
        for column, part in zip(columns, zip(*cells, strict=True), strict=True):
            column.append("\n".join(part))
    return numbers, ["\n".join(column) for column in columns]


def _rows(
    log: str, lines: Lines, header: Header, wanted: list[int]
) -> Iterator[tuple[int, Sequence[str]]]:
    """The line number and the wanted cells of each row, less a last one that was cut short."""
    named = [index for index, title in enumerate(header.titles) if title]
    width = max(*named, *wanted) + 1 if named else len(header.titles)
    pick, endings = operator.itemgetter(*wanted), collections.deque[str](maxlen=_COMPARED)
    for number, line in lines:
        cells = split_cells(line.rstrip("\n"), header.separator)
        if len(cells) < width:
            cut = next(lines, None) is None
        else:
            at_risk = line[-1] != "\n" and len(cells) == width and width - 1 in wanted
            cut = at_risk and not _ends_whole(line, cells[-1], endings)
        if cut:
            _logger.warning("%s: its last line may be cut short, and is left out.", log)
            return
        if len(cells) < width or (len(cells) > width and any(map(str.strip, cells[width:]))):
            raise InputError(
                f"line {number} has {len(cells)} values, and the table has {width} columns. Give "
                "every row as many. With decimal commas or separators of thousands, quote the "
                "values or separate them by semicolons."
            )
        endings.append(cells[width - 1])
        yield number, pick(cells)


def _ends_whole(line: str, cell: str, above: Sequence[str]) -> bool:
    """Whether the last cell of a file with no final line end is as complete as those above it."""
    if line.count('"') % 2 or line.endswith('"'):
        return line.count('"') % 2 == 0
    repeats = bool(above) and cell == above[-1]
    return repeats or all(_length(cell) >= _length(other) for other in above)


def _length(cell: str) -> tuple[bool, bool, int]:
    """Whether it has an exponent and a mark, and how many characters follow the mark, if any."""
    *whole, fraction = re.split("[.,]", cell.strip().lstrip("+-"), maxsplit=1)
    return bool(re.search(r"\d[eE]", cell)), bool(whole), len(fraction)
