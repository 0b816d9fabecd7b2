"""The record of a search for the fastest motion, and the rule that picks its next try."""

import math
from dataclasses import astuple, dataclass
from pathlib import Path

from mjx_insert.storage import formats
from mjx_insert.storage.documents import reading


@dataclass(frozen=True)
class Try:
    """One training at one horizon, and how it scored on episodes that it never drew."""

    steps: int
    updates: int
    episodes: int
    error_mm: float
    worst_error_mm: float
    failures: list[str]
    """Each of the cell's tolerances that was missed, in words."""

    @property
    def name(self) -> str:
        """Its run folder, under `tries`."""
        return f"{self.steps}-steps-{self.updates}-updates"


@dataclass(frozen=True)
class Search:
    """What `fastest` has found."""

    step_ms: float
    bound_ms: float
    """No controller can be faster, by the arm's speed limits."""
    tries: tuple[Try, ...] = ()

    @property
    def best(self) -> Try | None:
        """The shortest try that passed. None, if even the cell's own horizon failed."""
        return min((t for t in self.tries if not t.failures), key=lambda t: t.steps, default=None)

    @property
    def stopped_by(self) -> Try | None:
        """The failure nearest below `best`, after its longest training."""
        limit = self.best.steps if self.best else math.inf
        failed = [each for each in self.tries if each.steps < limit]
        return max(failed, key=lambda each: (each.steps, each.updates), default=None)

    def summary(self) -> dict[str, object]:
        """The document that `fastest --json` prints, and that `search.json` holds."""
        best, stop = self.best, self.stopped_by
        found = {"steps": best and best.steps, "cycle_ms": best and best.steps * self.step_ms}
        limits = {"stopped_by": stop.failures if stop else [], "step_ms": self.step_ms}
        tries = [dict(zip(formats.TRY_KEYS, astuple(each), strict=True)) for each in self.tries]
        return formats.SEARCH.document(found | limits | {"bound_ms": self.bound_ms, "tries": tries})


def next_try(search: Search, steps: int, updates: int, fewest: int) -> tuple[int, int] | None:
    """The steps and updates to train next, given the cell's own, or None when the search is over.

    The horizon shrinks by a third of what may be left to gain, so that each start is near its goal.
    A failure just below the best gets one longer training before it is accepted.
    """
    best, stop = search.best, search.stopped_by
    floor = max(math.ceil(search.bound_ms / search.step_ms), fewest, stop.steps + 1 if stop else 0)
    if not search.tries:
        return steps, updates
    if best and best.steps > floor:
        return best.steps - math.ceil((best.steps - floor) / 3), 2 * updates
    if stop and stop.updates < 6 * updates:
        return stop.steps, 6 * updates
    return None


def read_search(folder: Path) -> Search:
    """The record in a folder."""
    document = formats.SEARCH.read(folder)
    with reading(folder / formats.SEARCH.name):
        if not (0 < document["step_ms"] < math.inf and math.isfinite(document["bound_ms"])):
            raise ValueError("a time is impossible")
    tries = tuple(Try(*(each[key] for key in formats.TRY_KEYS)) for each in document["tries"])
    return Search(document["step_ms"], document["bound_ms"], tries)
