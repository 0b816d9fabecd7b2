"""Reads columns of numbers, with either decimal mark and any separator of thousands.

A column is one string with a cell on each line, so that a million cells are searched in one call.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from mjx_insert.errors import InputError

_WORDS = dict.fromkeys(["", "na", "n/a", "#n/a", "null", "none"], math.nan)
_WORDS |= {"true": 1, "false": 0}
_OTHER = {".": ",", ",": "."}
_GAPS = " '\u2019\u02bc\u00a0\u2009\u202f"  # which only ever separate thousands
_GAP = re.compile(rf"(?<=\d)[{_GAPS}](?=\d{{3}}(?!\d))")
_NUMBER = re.compile(r"[+\u2212-]?(?:[.,]?\d[\d.,]*(?:e[+\u2212-]?\d+)?|nan|inf)", re.IGNORECASE)
_GROUPED = r"[^\S\n]*[+-]?[1-9]\d{{0,2}}(?:[{0}]\d\d)*(?:[{0}]\d{{3}})+(?:[{1}]\d*)?[^\S\n]*$"
# A cell in which the mark cannot separate thousands, and one in which it can do nothing else.
_AS_DECIMAL = {
    mark: re.compile(rf"^(?!{_GROUPED.format(mark, other)}).*[{mark}]", re.MULTILINE)
    for mark, other in _OTHER.items()
}
_AS_THOUSANDS = {mark: re.compile(rf"[{mark}]\d+[.,]") for mark in _OTHER}

Locate = Callable[[int, int], str]
"""From the indices of a row and a column to the words "line 7 has 'soon' under t"."""


def is_number(cell: str) -> bool:
    """Whether a cell has the look of a number, whatever its decimal mark."""
    return _NUMBER.fullmatch(_GAP.sub("", cell.strip())) is not None


def with_points(columns: Sequence[str], declared: str, usual: str, locate: Locate) -> list[str]:
    """Rewrites columns with decimal points, and with nothing between the thousands.

    A column such as 4,960 does not show its decimal mark. It takes the `declared` one, or else the
    one that the other columns agree on, or the `usual` one if none of them shows any.
    """
    columns = [column.replace("\N{MINUS SIGN}", "-") for column in columns]
    columns = [_GAP.sub("", x) if any(gap in x for gap in _GAPS) else x for x in columns]
    shown = [_decimal_marks(column) for column in columns]
    agreed = set().union(*shown) or set(declared or usual)
    for index, (column, marks) in enumerate(zip(columns, shown, strict=True)):
        if not marks and (unclear := re.search("[.,]", column)):
            marks = set(declared) or agreed
            contradicted = declared not in (unclear[0], "", *agreed)
            if len(marks) != 1 or contradicted:
                fix = "Correct decimal in the map, which the other columns contradict"
                if not contradicted:
                    fix = 'Give the decimal mark in a column map: decimal = "," or decimal = "."'
                raise InputError(
                    f"{locate(column.count('\n', 0, unclear.start()), index)}, which is ambiguous: "
                    f"its {unclear[0]!r} may be a decimal mark or separate thousands. {fix}."
                )
        for mark in _OTHER.keys() - marks:
            column = column.replace(mark, "")
        columns[index] = column.replace(",", ".")
    return columns


def _decimal_marks(column: str) -> set[str]:
    present = [mark for mark in _OTHER if mark in column]
    marks = {mark for mark in present if _AS_DECIMAL[mark].search(column)}
    return marks or {_OTHER[mark] for mark in present if _AS_THOUSANDS[mark].search(column)}


def to_numbers(column: str, index: int, locate: Locate) -> np.ndarray:
    """The values of a column that has decimal points. A missing one is NaN."""
    cells = column.split("\n")
    values = np.empty(len(cells))
    try:
        values[:] = list(map(float, cells))
    except ValueError:
        for row, cell in enumerate(cells):
            try:
                word = _WORDS.get(cell.strip().casefold())
                values[row] = float(cell) if word is None else word
            except ValueError:
                raise InputError(
                    f"{locate(row, index)}, which is not a number. Write numbers alone, and any "
                    "unit in the header."
                ) from None
    return values


def from_first(column: str, values: np.ndarray) -> np.ndarray:
    """Counts stamps from the first if a float cannot hold their digits, as of Unix time in ns."""
    known = np.flatnonzero(np.isfinite(values))
    if not len(known) or abs(values[known[0]]) < 2**53:
        return values
    cells, counted = column.split("\n"), values.copy()
    first = Decimal(cells[known[0]])
    counted[known] = [
        Decimal(cells[row] if is_number(cells[row]) else values[row]) - first for row in known
    ]
    return counted
