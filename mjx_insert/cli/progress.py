"""The progress of a training, on stderr: a live bar on a terminal, and a few lines in a log."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from mjx_insert.storage.sources import JsonObject

_LOG_INTERVAL_S = 10.0


@contextlib.contextmanager
def training_progress() -> Iterator[Callable[[JsonObject], None]]:
    """Yield an `on_progress` callback, which shows each row of metrics that it is given."""
    console = Console(stderr=True)
    bars = Progress(
        TimeElapsedColumn(),
        BarColumn(20),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    display = _ProgressDisplay(bars)
    with bars if console.is_terminal else contextlib.nullcontext():
        yield display.show


@dataclass
class _SeedProgress:
    """How far the present training of one seed has come."""

    bar: TaskID
    """The bar that shows this seed."""
    first: JsonObject
    """The training's first row. The update rate is measured from it, to leave out compilation."""
    latest: JsonObject
    """The training's latest row."""
    logged_at: float = -math.inf
    """The monotonic clock's time in seconds at which a line was last printed."""


class _ProgressDisplay:
    """A bar for each seed that trains."""

    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._first_bar = bars.add_task("starting", total=None)
        self._seeds: dict[int | None, _SeedProgress] = {}

    def show(self, row: JsonObject) -> None:
        """Move the bar of a row's seed, and print a line if one is due."""
        progress = self._advance(row)
        status = _status(progress.first, row)
        self._bars.update(
            progress.bar, description=status, completed=row["update"], total=row["updates"]
        )
        console = self._bars.console
        due = not console.is_terminal and time.monotonic() - progress.logged_at >= _LOG_INTERVAL_S
        if due or row["update"] == row["updates"]:
            console.out(status, highlight=False)
            progress.logged_at = time.monotonic()

    def _advance(self, row: JsonObject) -> _SeedProgress:
        """Record a row, and return the progress of its seed."""
        seed = row.get("seed")
        progress = self._seeds.get(seed)
        if progress is None:
            bar = self._bars.add_task("") if self._seeds else self._first_bar
            progress = _SeedProgress(bar, row, row)
        elif _begins_another_training(progress.latest, row):  # as each try of a search does
            progress = _SeedProgress(progress.bar, row, row)
        elif row["updates"] > progress.latest["updates"]:
            # An extra round continues the count of updates and their rate, but its first row is
            # printed at once.
            progress.logged_at = -math.inf
        progress.latest = row
        self._seeds[seed] = progress
        return progress


def _begins_another_training(previous: JsonObject, row: JsonObject) -> bool:
    return row["update"] <= previous["update"] or row["seconds"] < previous["seconds"]


def _status(first: JsonObject, row: JsonObject) -> str:
    """Return the line that describes a row, given the first row of the same training."""
    parts = []
    if "seed" in row:
        parts.append(f"seed {row['seed']}")
    if "steps" in row:
        parts.append(f"{row['steps']} steps")
    if "method" in row:
        parts.append(row["method"].replace("_", " "))
    if row["updates"] > first["updates"]:
        parts.append("extra round")
    parts.append(f"update {row['update']}/{row['updates']}")
    error = row.get("error_mm", row.get("error"))
    if error is not None:
        parts.append(f"error {error:.3f} {row.get('unit', 'mm')}")
    if row["skipped"]:
        parts.append(f"{row['skipped']} skipped")
    if first["update"] < row["update"] < row["updates"]:
        seconds_per_update = (row["seconds"] - first["seconds"]) / (row["update"] - first["update"])
        seconds_left = round(seconds_per_update * (row["updates"] - row["update"]))
        parts.append(f"{timedelta(seconds=seconds_left)} left")
    return ", ".join(parts)
