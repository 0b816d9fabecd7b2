"""The numbers in a CSV file, with either decimal mark and any separator of thousands."""

import contextlib
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from mjx_insert.errors import InputError

_MISSING_WORDS = ("", "na", "n/a", "#n/a", "null", "none")
_WORD_VALUES = dict.fromkeys(_MISSING_WORDS, math.nan) | {"true": 1.0, "false": 0.0}
_MAX_EXACT_INTEGER = 2**53  # in a float

_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SPACES = " '\u2019\u02bc\u00a0\u2009\u202f"  # These only ever separate thousands.
_GROUP_SPACE = re.compile(rf"(?<=\d)[{_GROUP_SPACES}](?=\d{{3}}(?!\d))")
_NUMBER = re.compile(r"[+\u2212-]?(?:[.,]?\d[\d.,]*(?:e[+\u2212-]?\d+)?|nan|inf)", re.IGNORECASE)
_GROUPED_NUMBER = (
    r"[^\S\n]*[+-]?[1-9]\d{{0,2}}(?:[{group}]\d\d)*(?:[{group}]\d{{3}})+(?:[{decimal}]\d*)?"
    r"[^\S\n]*$"
)
# A cell in which the mark cannot separate thousands.
_PROVES_DECIMAL = {
    mark: re.compile(rf"^(?!{_GROUPED_NUMBER.format(group=mark, decimal=other)}).*[{mark}]", re.M)
    for mark, other in _OTHER_MARK.items()
}
# A cell in which the mark can only separate thousands.
_PROVES_THOUSANDS = {mark: re.compile(rf"[{mark}]\d+[.,]") for mark in _OTHER_MARK}


class TextColumn(NamedTuple):
    """One column of a CSV file, as text."""

    name: str
    """The words by which a message refers to the column."""
    text: str
    """The cells, one on each line, so that a million of them are searched in one call."""
    line_numbers: Sequence[int]
    """Line of the file on which each cell stands."""
    original: str
    """The cells as the file has them, which messages quote after `text` was normalised."""

    def cells(self) -> list[str]:
        """Return the text of each cell."""
        return self.text.split("\n")

    def describe(self, row: int) -> str:
        """Return words such as "line 7 has 'soon' under t" for the cell with this index."""
        cell = self.original.split("\n")[row]
        return f"line {self.line_numbers[row]} has {cell[:30]!r} under {self.name}"


def is_number(cell: str) -> bool:
    """Return whether a cell has the look of a number, whatever its decimal mark."""
    return _NUMBER.fullmatch(_GROUP_SPACE.sub("", cell.strip())) is not None


def normalise_numbers(
    columns: Sequence[TextColumn], declared_mark: str | None, separator: str
) -> list[TextColumn]:
    """Rewrite a file's numeric columns with decimal points, and with nothing between thousands.

    In a column of numbers such as 4,960, the decimal mark is ambiguous. Such a column gets
    `declared_mark`, or else the mark that the other columns agree on.

    Args:
        columns: All the numeric columns that are read.
        declared_mark: The decimal mark that a column map gives, if any.
        separator: The character between the file's columns.

    Raises:
        InputError: If a column's decimal mark cannot be told.
    """
    columns = [column._replace(text=_plain_digits(column.text)) for column in columns]
    shown_marks = [_decimal_marks(column.text) for column in columns]
    file_marks = set().union(*shown_marks)
    if not file_marks and declared_mark:
        file_marks = {declared_mark}
    # Between commas, a point is the decimal mark unless the numbers show otherwise.
    if not file_marks and separator == "," and not any("," in column.text for column in columns):
        file_marks = {"."}

    normalised = []
    for column, shown in zip(columns, shown_marks, strict=True):
        marks = shown or _infer_decimal_marks(column, declared_mark, file_marks)
        text = column.text
        for thousands_separator in _OTHER_MARK.keys() - marks:
            text = text.replace(thousands_separator, "")
        normalised.append(column._replace(text=text.replace(",", ".")))
    return normalised


def _plain_digits(text: str) -> str:
    """Return text with ASCII minus signs, and without spaces or apostrophes between thousands."""
    text = text.replace("\N{MINUS SIGN}", "-")
    # Looking for the characters first is far quicker than the pattern, and most files have none.
    if any(space in text for space in _GROUP_SPACES):
        return _GROUP_SPACE.sub("", text)
    return text


def _decimal_marks(text: str) -> set[str]:
    """Return the decimal marks that a column's cells show unambiguously: none, one or both."""
    present = [mark for mark in _OTHER_MARK if mark in text]
    marks = {mark for mark in present if _PROVES_DECIMAL[mark].search(text)}
    return marks or {_OTHER_MARK[mark] for mark in present if _PROVES_THOUSANDS[mark].search(text)}


def _infer_decimal_marks(
    column: TextColumn, declared_mark: str | None, file_marks: set[str]
) -> set[str]:
    """Return the decimal mark of an ambiguous column as a set, which is empty for integers."""
    ambiguous = re.search("[.,]", column.text)
    if ambiguous is None:
        return set()
    if declared_mark is None:
        if len(file_marks) == 1:
            return file_marks
        fix = 'Give the decimal mark in a column map: decimal = "," or decimal = "."'
    else:
        if declared_mark == ambiguous.group() or declared_mark in file_marks:
            return {declared_mark}
        fix = "Correct decimal in the map, which the other columns contradict"
    row = column.text.count("\n", 0, ambiguous.start())
    raise InputError(
        f"{column.describe(row)}, which is ambiguous: its {ambiguous.group()!r} may be a decimal "
        f"mark or separate thousands. {fix}."
    )


def parse_numbers(column: TextColumn) -> np.ndarray:
    """Return the values of a column from `normalise_numbers`, with NaN for a missing one.

    Raises:
        InputError: If a cell is neither a number nor a word such as "n/a" or "true".
    """
    cells = column.cells()
    with contextlib.suppress(ValueError):
        return np.array(cells, float)
    # The column has a gap or a word, so each cell is read alone.
    values = []
    for index, cell in enumerate(cells):
        try:
            values.append(float(_WORD_VALUES.get(cell.strip().casefold(), cell)))
        except ValueError:
            raise InputError(
                f"{column.describe(index)}, which is not a number. Write numbers alone, and any "
                "unit in the header."
            ) from None
    return np.array(values)


def rebase_long_timestamps(column: TextColumn, stamps: np.ndarray) -> np.ndarray:
    """Subtract the first timestamp if a float cannot hold their digits, as for Unix time in ns.

    Args:
        column: The timestamps as text, from `normalise_numbers`.
        stamps: The same timestamps as floats, in the file's unit, with NaN for a missing one.
    """
    known = np.flatnonzero(np.isfinite(stamps))
    if not len(known) or abs(stamps[known[0]]) < _MAX_EXACT_INTEGER:
        return stamps
    cells = column.cells()
    first = Decimal(cells[known[0]])
    rebased = stamps.copy()
    rebased[known] = [
        Decimal(cells[row] if is_number(cells[row]) else stamps[row]) - first for row in known
    ]
    return rebased
