"""What the command line shows. Results go to stdout, and progress to stderr."""

import contextlib
import json
import logging
import math
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from mjx_insert.insertion.report import tables

_LOG_SECONDS = 10.0


def note(text: str) -> None:
    """Prints a line that is not a result."""
    Console(stderr=True).out(text, highlight=False)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def show_library_log() -> None:
    """Shows what the library says of its work, which is otherwise silent."""
    logger = logging.getLogger("mjx_insert")
    logger.setLevel(logging.INFO)
    logger.handlers, logger.propagate = [_Notes()], False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises


def quote(path: object) -> str:
    """A path as it must be typed in a shell."""
    return shlex.quote(str(path))


@contextlib.contextmanager
def training_progress() -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a callback for `train`: a live bar on a terminal, and a few plain lines in a log."""
    console = Console(stderr=True)
    columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}")
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    firsts: dict[int | None, dict[str, Any]] = {}  # by seed, as are the next three
    lasts: dict[int | None, dict[str, Any]] = {}
    logged: dict[int | None, float] = {}
    bars: dict[int | None, TaskID] = {}
    starting = [bar.add_task("starting", total=None)]

    def show(row: dict[str, Any]) -> None:
        seed = row.get("seed")
        # A search goes on to another training, but an extra round keeps its count and its pace.
        last, lasts[seed] = lasts.get(seed), row
        if not last or row["update"] <= last["update"] or row["seconds"] < last["seconds"]:
            # The pace leaves out the compile, which the first row includes.
            firsts[seed], logged[seed] = row, -math.inf
        elif row["updates"] > last["updates"]:
            logged[seed] = -math.inf
        if seed not in bars:
            bars[seed] = starting.pop() if starting else bar.add_task("")
        status = _status(firsts[seed], row)
        bar.update(bars[seed], description=status, completed=row["update"], total=row["updates"])
        due = not console.is_terminal and time.monotonic() - logged[seed] >= _LOG_SECONDS
        if due or row["update"] == row["updates"]:
            console.out(status, highlight=False)
            logged[seed] = time.monotonic()

    with bar if console.is_terminal else contextlib.nullcontext():
        yield show


def result(document: dict[str, Any], as_json: bool, show: Callable[[dict[str, Any]], None]) -> None:
    """Prints a command's result as JSON, or else through `show`."""
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        show(document)


def print_score(summary: dict[str, Any]) -> None:
    """Prints the tables of an evaluation, and its verdict."""
    console = Console()
    console.out(f"{summary['episodes']:,} unseen episodes in C MuJoCo", highlight=False)
    for rows in tables.score_tables(summary):
        console.print("", _table(*rows))
    console.print()
    for line in tables.margin_lines(summary):
        console.out(line, highlight=False)
    if "cycle_s" in summary:
        console.out(tables.pace(summary["cycle_s"], summary["bottles_per_minute"]), highlight=False)
    print_verdict(summary["failures"], summary.get("advice", ()))


def print_sweep(sweep: dict[str, Any]) -> None:
    """Prints a row for each value of a sweep, and why the first to fail did."""
    console, points = Console(), sweep["points"]
    console.out(f"{points[0]['episodes']:,} unseen episodes at each value", highlight=False)
    console.print("", _table(*tables.sweep_table(sweep)), "")
    edges = sweep["fails_below"], sweep["fails_from"]
    for point in points:
        if not point["passed"] and (point["trained"] or point["value"] in edges):
            reasons = "; ".join(point["failures"])
            console.out(f"At {point['value']:g}, {reasons}.", highlight=False)


def print_outcome(outcome: dict[str, Any]) -> None:
    """Prints what a run on a robot did."""
    print("Cycles: {cycles:,}. Sockets skipped: {skipped:,}. Stops: {stops}.".format(**outcome))
    if outcome["loop"]["ticks"]:
        print(
            "From a packet in to its command out: {median_us} us median, {p99_us} us at the 99th "
            "percentile. Late ticks: {late_share:.2%}.".format(**outcome["loop"])
        )


def print_measured(found: dict[str, Any]) -> None:
    """Print what `commission` measured and saw, and where it wrote that."""
    for table, keys in found["measured"].items():
        print(*(f"{table}.{key} = {value}" for key, value in keys.items()), sep="\n")
    if found["lag_plus_delay_ms"]:
        print("Lag plus delay was {} to {} ms.".format(*found["lag_plus_delay_ms"]))
    for text in found["notes"]:
        print(text)
    if found["out"]:
        print(f"Wrote {found['out']}")


def print_design(result: dict[str, Any]) -> None:
    """Prints the scores of a co-design, beside those of the plain shape."""
    Console(markup=False, emoji=False).print(_table(*tables.design_table(result)))
    for text in tables.design_notes(result):
        print(text)
    if "failures" in result:
        print_verdict(result["failures"])


def print_fit(fit: dict[str, Any]) -> None:
    """Prints which update a fit kept, and how that did."""
    print(
        "Kept update {update}. On the validation data, its pose error over 100 steps is "
        "{pose_error_deg:.3g} degrees, and the best baseline's "
        "is {baseline_pose_error_deg:.3g}.".format(**fit)
    )


def print_actuator_score(result: dict[str, Any]) -> None:
    """Prints the figures of a fitted model, and which of its heads are off."""
    Console().print(_table(*tables.actuator_table(result)))
    for text in tables.actuator_notes(result):
        note(text)
    for name in (name for name in ("force", "condition") if name not in result["heads"]):
        note(f"The {name} head is off, because the model had no labels to teach it.")


def _table(header: list[str], *rows: list[str]) -> Table:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    return table


def print_verdict(failures: list[str], advice: Sequence[str] = ()) -> None:
    """Says whether the cell's tolerances were met, and if not, which were missed and what to do."""
    style = "bold red" if failures else "bold green"
    Console().out(tables.verdict(failures), style=style, highlight=False)
    for sentence in advice:
        Console().out(f"- {sentence}", highlight=False)


def _status(first: dict[str, Any], row: dict[str, Any]) -> str:
    parts = [f"seed {row['seed']}"] if "seed" in row else []
    parts += [f"{row['steps']} steps"] if "steps" in row else []
    parts += [row["method"].replace("_", " ")] if "method" in row else []
    parts += ["extra round"] if row["updates"] > first["updates"] else []
    parts.append(f"update {row['update']}/{row['updates']}")
    if (error := row.get("error_mm", row.get("error"))) is not None:
        parts.append(f"error {error:.3f} {row.get('unit', 'mm')}")
    if row["skipped"]:
        parts.append(f"{row['skipped']} skipped")
    if first["update"] < row["update"] < row["updates"]:
        pace = (row["seconds"] - first["seconds"]) / (row["update"] - first["update"])
        parts.append(f"{timedelta(seconds=round(pace * (row['updates'] - row['update'])))} left")
    return ", ".join(parts)
