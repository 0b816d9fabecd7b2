"""The reader of logs in CSV files, as people and spreadsheets really save them."""

import array
import collections
import itertools
import logging
import operator
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mjx_insert.actuator.logs.column_units import column_conversions
from mjx_insert.actuator.logs.header import (
    MAX_HEADER_LINES,
    SEPARATORS,
    Header,
    find_near_misses,
    read_header,
    split_cells,
)
from mjx_insert.actuator.logs.joint_order import find_name_columns, order_by_header, order_by_rows
from mjx_insert.actuator.logs.layouts import Layout
from mjx_insert.actuator.logs.log import Channels, Log, clean_channels
from mjx_insert.actuator.logs.numerals import (
    TextColumn,
    normalise_numbers,
    parse_numbers,
    rebase_long_timestamps,
)
from mjx_insert.actuator.logs.units import Conversion
from mjx_insert.errors import InputError

_BATCH_ROWS = 500  # Only this many rows at a time have a string for each cell, to bound memory.
# Number of preceding rows with which the file's last number is compared, to detect truncation.
_COMPARED_ROWS = 100
_MAX_CELL_BREAKS = 20  # A quote that is not closed within this many lines is a stray one.
_BLANK = SEPARATORS + '"\n'

# A row whose quotes all enclose whole cells, as a spreadsheet writes one that has line breaks.
# The csv module cannot find these: the separator is not known yet, and a title may hold a 5" mark.
_QUOTED_CELL = rf'"(?:[^"\n]|"")*+(?:\n(?:[^"\n]|"")*+){{0,{_MAX_CELL_BREAKS}}}+"'
_MULTILINE_ROW = re.compile(
    rf'(?:[^"\n]*+(?<![^{SEPARATORS}\n]){_QUOTED_CELL}(?![^{SEPARATORS}\n]))++[^"\n]*+(?:\n|\Z)'
)

_NumberedLine = tuple[int, str]
_NumberedRow = tuple[int, Sequence[str]]

_logger = logging.getLogger(__name__)


class _Precision(NamedTuple):
    """How fully a number is written. Compared as tuples, a truncated number is never greater."""

    has_exponent: bool
    has_decimal_mark: bool
    final_characters: int


def read_csv(log_name: str, text: str, column_map: Layout | None) -> Log:
    """Read a log from the text of a CSV file.

    Args:
        log_name: Name of the log, for messages.
        text: Content of the file, with plain line ends.
        column_map: The user's layout, or None to detect one of the known layouts.

    Raises:
        InputError: If the header, a unit, a row or a number cannot be read for certain.
    """
    lines = _numbered_lines(text)
    # Read twice the header's limit, since rows of units or descriptions may follow the titles.
    first_lines = list(itertools.islice(lines, 2 * MAX_HEADER_LINES))
    first_texts = [line.rstrip("\n") for _, line in first_lines]
    header = read_header(first_texts, column_map)
    layout = header.layout
    _warn_of_near_misses(log_name, header)
    conversions = {channel: column_conversions(header, channel) for channel in header.columns}

    first_row = next(iter(first_texts[header.line_count :]), "")
    name_columns = find_name_columns(header, split_cells(first_row, header.separator))
    numeric = list(itertools.chain.from_iterable(header.columns.values()))
    data_lines = itertools.chain(first_lines[header.line_count :], lines)
    columns = _read_columns(log_name, data_lines, header, numeric + name_columns.columns)
    channels = _parse_channels(columns[: len(numeric)], header, conversions)

    if name_columns.columns and "position" in channels:
        order_is_stated = len(layout.channels["position"].columns) > 1
        names = columns[len(numeric) :]
        channels, joints = order_by_rows(channels, name_columns, names, order_is_stated)
    else:
        channels, joints = order_by_header(channels, header)

    channels, effort_unit = _choose_effort(channels, _effort_unit(layout, conversions))
    time, channels = clean_channels(log_name, channels)
    return Log(
        log_name,
        time,
        channels,
        effort_unit=effort_unit,
        has_gripper=layout.has_gripper,
        goal_is_set_point=layout.goal_is_set_point,
        command_includes_gravity=layout.command_includes_gravity,
        joints=joints,
    )


def _warn_of_near_misses(log_name: str, header: Header) -> None:
    """Warn of each unread channel for which a title nearly matches, such as `tau0_ext`."""
    for channel, spec in header.layout.channels.items():
        if channel in header.columns:
            continue
        if near_misses := find_near_misses(header.titles, spec.columns[0]):
            _logger.warning(
                "%s: %s is not read as the %s, since its name does not end in a known unit. To "
                "read it, give a column map.",
                log_name,
                near_misses[0],
                channel,
            )


def _numbered_lines(text: str) -> Iterator[_NumberedLine]:
    """Yield the number and the text of each line that is not blank, with its line end.

    Line breaks within a quoted cell become spaces, so that each row is one line.
    """
    start = 0
    number = 1
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        line = text[start:end]
        line_count = 1
        if '"' in line and line.count('"') % 2 and (row := _MULTILINE_ROW.match(text, start)):
            end = row.end()
            line_count = row.group().count("\n")
            line = text[start : end - 1].replace("\n", " ") + text[end - 1]
        if line.strip(_BLANK):
            yield number, line
        number += line_count
        start = end


def _read_columns(
    log_name: str, lines: Iterator[_NumberedLine], header: Header, wanted: list[int]
) -> list[TextColumn]:
    """Return the text of the columns with the wanted indices."""
    line_numbers = array.array("q")
    chunks_by_column: list[list[str]] = [[] for _ in wanted]
    for batch in itertools.batched(_read_rows(log_name, lines, header, wanted), _BATCH_ROWS):
        numbers, rows = zip(*batch, strict=True)
        line_numbers.extend(numbers)
        for chunks, cells in zip(chunks_by_column, zip(*rows, strict=True), strict=True):
            chunks.append("\n".join(cells))
    texts = ["\n".join(chunks) for chunks in chunks_by_column]
    return [
        TextColumn(header.column_name(column), text, line_numbers, original=text)
        for column, text in zip(wanted, texts, strict=True)
    ]


def _read_rows(
    log_name: str, lines: Iterator[_NumberedLine], header: Header, wanted: list[int]
) -> Iterator[_NumberedRow]:
    """Yield the line number and the wanted cells of each row. A truncated last row is skipped.

    Raises:
        InputError: If any other row has too few or too many cells.
    """
    titled = [column for column, title in enumerate(header.titles) if title]
    width = max(titled + wanted) + 1 if titled else len(header.titles)
    reads_last_column = width - 1 in wanted
    select_wanted = operator.itemgetter(*wanted)
    last_cells_above: collections.deque[str] = collections.deque(maxlen=_COMPARED_ROWS)
    for number, line in lines:
        cells = split_cells(line.rstrip("\n"), header.separator)
        if len(cells) < width:
            is_cut = next(lines, None) is None
        else:
            may_be_cut = line[-1] != "\n" and len(cells) == width and reads_last_column
            is_cut = may_be_cut and not _last_cell_is_whole(line, cells[-1], last_cells_above)
        if is_cut:
            _logger.warning("%s: its last line may be cut short, and is left out.", log_name)
            return
        if len(cells) < width or (len(cells) > width and any(map(str.strip, cells[width:]))):
            raise InputError(
                f"line {number} has {len(cells)} values, and the table has {width} columns. Give "
                "every row as many. With decimal commas or separators of thousands, quote the "
                "values or separate them by semicolons."
            )
        last_cells_above.append(cells[width - 1])
        yield number, select_wanted(cells)


def _last_cell_is_whole(line: str, cell: str, cells_above: Sequence[str]) -> bool:
    """Return whether the last cell of a file with no final newline looks untruncated.

    The cell is compared with `cells_above`, the cells of its column in the preceding rows.
    """
    if line.count('"') % 2:
        return False
    if line.endswith('"') or (cells_above and cell == cells_above[-1]):
        return True
    return all(_precision(cell) >= _precision(other) for other in cells_above)


def _precision(cell: str) -> _Precision:
    parts = re.split("[.,]", cell.strip().lstrip("+-"), maxsplit=1)
    return _Precision(
        has_exponent=re.search(r"\d[eE]", cell) is not None,
        has_decimal_mark=len(parts) > 1,
        final_characters=len(parts[-1]),
    )


def _parse_channels(
    columns: Sequence[TextColumn], header: Header, conversions: dict[str, list[Conversion]]
) -> Channels:
    """Return each channel that has any value, in SI units and with NaN for a missing value.

    Args:
        columns: The text of the first channel's columns, then the second's, and so on.
        header: The file's header.
        conversions: The conversion of each of those columns, by channel.
    """
    layout = header.layout
    if not columns[0].line_numbers:
        return {}
    remaining = iter(normalise_numbers(columns, layout.decimal, header.separator))
    channels = {}
    for channel, channel_conversions in conversions.items():
        missing = layout.channels[channel].missing
        parsed = []
        for conversion in channel_conversions:
            column = next(remaining)
            values = parse_numbers(column)
            # A known layout's missing-value marker applies only if the column needs no conversion.
            # A column map's marker always applies to the file's raw numbers.
            if missing is not None and (layout.is_column_map or conversion.factor == 1):
                values[values == missing] = np.nan
            if channel == "time":
                values = rebase_long_timestamps(column, values)
            parsed.append(conversion.apply(values))
        if not np.isnan(parsed).all():
            channels[channel] = np.stack(parsed, axis=1)
    return channels


def _effort_unit(layout: Layout, conversions: dict[str, list[Conversion]]) -> str:
    """Return the base unit of the effort's columns, or else the layout's unit, if it has one."""
    if "effort" in conversions:
        return conversions["effort"][0].base
    return layout.channels["effort"].unit if "effort" in layout.channels else ""


def _choose_effort(channels: Channels, effort_unit: str) -> tuple[Channels, str]:
    """Return the channels and the effort's unit. The current replaces a missing or zero effort."""
    if "current" not in channels:
        return channels, effort_unit
    # An effort of nothing but zeros was not measured.
    if "effort" in channels and np.nan_to_num(channels["effort"]).any():
        others = {name: values for name, values in channels.items() if name != "current"}
        return others | {"current": channels["current"]}, effort_unit
    others = {name: values for name, values in channels.items() if name != "effort"}
    return {"effort" if name == "current" else name: values for name, values in others.items()}, "A"
