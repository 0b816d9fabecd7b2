"""What several commands print. Results go to stdout, and notes go to stderr."""

from __future__ import annotations

import json
import logging
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from mjx_insert.insertion.report import tables
from mjx_insert.reporting.tables import Rows

if TYPE_CHECKING:  # the help needs no pydantic
    from mjx_insert.storage.formats import Evaluation


def note(text: str) -> None:
    """Print a line that is not a result, on stderr."""
    Console(stderr=True).out(text, highlight=False)


class _NoteHandler(logging.Handler):
    """A handler that prints each record as a note."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_library_log() -> None:
    """Print the library's log messages from level INFO up, on stderr."""
    logger = logging.getLogger("mjx_insert")
    logger.setLevel(logging.INFO)
    logger.handlers = [_NoteHandler()]
    logger.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises


def quote(path: object) -> str:
    """Return a path as it must be typed in a shell."""
    return shlex.quote(str(path))


def print_json(document: Mapping[str, object]) -> None:
    """Print a command's result as JSON."""
    print(json.dumps(document, indent=2), flush=True)


def print_line(text: str = "", style: str | None = None) -> None:
    """Print a line of a result as it is written, in one of Rich's styles if stdout has colours."""
    Console().out(text, style=style, highlight=False)


def print_table(rows: Rows) -> None:
    """Print a table of a result, with every column but the first aligned to the right."""
    header, *body = rows
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in body:
        table.add_row(*row)
    Console(markup=False, emoji=False).print(table)  # an entry may hold a user's text


def print_verdict(failures: Sequence[str], advice: Sequence[str] | None = None) -> None:
    """Print whether the cell's tolerances were met, or else which failed and what to do."""
    if failures:
        print_line(f"FAILED the cell's tolerances: {'; '.join(failures)}.", "bold red")
    else:
        print_line("PASSED the cell's tolerances.", "bold green")
    for sentence in advice or ():
        print_line(f"- {sentence}")


def print_score(evaluation: Evaluation) -> None:
    """Print the tables of an evaluation, its margins, its throughput and its verdict."""
    print_line(f"{evaluation.episodes:,} unseen episodes in C MuJoCo")
    for rows in tables.score_tables(evaluation):
        print_line()
        print_table(rows)
    print_line()
    for line in tables.score_lines(evaluation):
        print_line(line)
    print_verdict(evaluation.failures, evaluation.advice)
