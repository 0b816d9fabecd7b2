"""Markdown tables, and their insertion into the pages of the docs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from mjx_insert.storage.sources import JsonObject

type Column[R] = Callable[[R], str]
"""A function from a row to the text of one of its cells."""
type Row = Mapping[str, object]
"""A row whose cells are looked up by key."""


def fill(page: str, tables: Mapping[str, str]) -> str:
    """Return the page with the table of that name after each `<!-- table: NAME -->`."""
    pattern = r"(?P<marker><!-- table: (?P<name>\w+) -->\n)(\|.*\n)*"
    return re.sub(pattern, lambda match: match["marker"] + tables[match["name"]], page)


def table[R](rows: Iterable[R], columns: Mapping[str, Column[R]]) -> str:
    """Return a table with a line for each row, under the titles that are the keys of `columns`."""
    lines = [table_header(list(columns))]
    lines += [table_line(column(row) for column in columns.values()) for row in rows]
    return "\n".join(lines) + "\n"


def table_header(titles: Sequence[str]) -> str:
    """Return the first two lines of a table, without the last line break."""
    return table_line(titles) + "\n" + table_line("---" for _ in titles)


def table_line(cells: Iterable[object]) -> str:
    """Return one line of a table, without a line break."""
    return f"| {' | '.join(map(str, cells))} |"


def number(value: float) -> str:
    """Format a number with three significant digits, and never with an exponent."""
    rounded = float(f"{value:.3g}")
    if rounded >= 100:
        return f"{rounded:,.0f}"
    return _without_trailing_zeros(f"{rounded:.5f}")


def text(key: str) -> Column[Row]:
    """Return a column that shows the value under `key` as it is."""
    return lambda row: str(row[key])


def figure(key: str, missing: str = "-") -> Column[Row]:
    """Return a column that shows the number under `key`, or `missing` in a row that has none."""

    def cell(row: Row) -> str:
        value = row.get(key)
        return number(value) if isinstance(value, int | float) else missing

    return cell


def figures(key: str) -> Column[Row]:
    """Return a column that shows the list under `key`, which has a number for each seed."""

    def cell(row: Row) -> str:
        values = row.get(key)
        return " / ".join(map(number, values)) if isinstance(values, list) else "-"

    return cell


def percent(key: str) -> Column[Row]:
    """Return a column that shows the fraction under `key` as a percentage."""

    def cell(row: Row) -> str:
        fraction = row.get(key)
        if not isinstance(fraction, int | float):
            return "-"
        return _without_trailing_zeros(f"{100 * fraction:.2f}") + "%"

    return cell


def by_seed(rows: list[JsonObject], titles: Mapping[str, str]) -> list[JsonObject]:
    """Merge the rows of each method into one, with its `title` and a list under each other key.

    Args:
        rows: A row for each method and seed, with the method's name under `method`.
        titles: Each method's title by its name, in the order of the merged rows.
    """
    merged = []
    for method, title in titles.items():
        seeds = [row for row in rows if row["method"] == method]
        lists = {key: [row[key] for row in seeds] for key in seeds[0]}
        merged.append({**lists, "title": title})
    return merged


def _without_trailing_zeros(decimal: str) -> str:
    return decimal.rstrip("0").rstrip(".")
