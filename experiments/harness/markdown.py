"""Tables in Markdown, and their places in the docs."""

import re
from collections.abc import Callable, Iterable, Mapping

from harness.jobs import Result

Column = Callable[[Result], str]


def fill(page: str, tables: Mapping[str, str]) -> str:
    """The page, with the table of that name after each `<!-- table: NAME -->`."""
    return re.sub(
        r"(<!-- table: (\w+) -->\n)(\|.*\n)*", lambda found: found[1] + tables[found[2]], page
    )


def table(rows: Iterable[Result], columns: Mapping[str, Column]) -> str:
    """A row for each result, under the columns' titles."""
    lines = [list(columns), ["---"] * len(columns)]
    lines += [[column(row) for column in columns.values()] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:.5f}".rstrip("0").rstrip(".")


def text(key: str) -> Column:
    """A column of words."""
    return lambda row: str(row[key])


def figure(key: str, missing: str = "-") -> Column:
    """A column of numbers."""
    return lambda row: missing if row.get(key) is None else number(row[key])


def figures(key: str) -> Column:
    """A column of lists, with a number for each seed."""
    return lambda row: " / ".join(map(number, row[key])) if key in row else "-"


def percent(key: str) -> Column:
    """A column of shares."""
    return lambda row: f"{100 * row[key]:.2f}".rstrip("0").rstrip(".") + "%" if key in row else "-"


def by_seed(rows: list[Result], titles: Mapping[str, str]) -> list[Result]:
    """For each method its `title`, and under each key a list of the values of its rows."""
    groups = {
        title: [row for row in rows if row["method"] == name] for name, title in titles.items()
    }
    return [
        {key: [row[key] for row in group] for key in group[0]} | {"title": title}
        for title, group in groups.items()
    ]
