"""The record of a search for the fastest motion, and the rule that picks its next try."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from mjx_insert.insertion.evaluation.pace import Supply, bottles_per_minute
from mjx_insert.storage.formats import SearchRecord, TryRecord


@dataclass(frozen=True)
class Try:
    """One training at one horizon, and how it scored on episodes that it never drew."""

    steps: int
    """Until the bottle is seated."""
    updates: int
    episodes: int
    error_mm: float
    worst_error_mm: float
    failures: list[str]
    """Each of the cell's tolerances that was missed, in words."""
    return_steps: int = 0

    @property
    def moving_steps(self) -> int:
        """What the search shortens: the insertion and any return together."""
        return self.steps + self.return_steps

    @property
    def name(self) -> str:
        """Its run folder, under `tries`."""
        back = f"+{self.return_steps}" if self.return_steps else ""
        return f"{self.steps}{back}-steps-{self.updates}-updates"


@dataclass(frozen=True)
class Search:
    """What `fastest` has found."""

    step_ms: float
    bound_ms: float
    """No controller can be faster, by the arm's speed limits."""
    tries: tuple[Try, ...] = ()
    release_steps: int = 0
    """Of a cycle. The gripper sets these, so the search leaves them alone."""
    supply: Supply = Supply()  # noqa: RUF009

    def cycle_ms(self, a_try: Try) -> float:
        """The length of a try's whole episode."""
        return (a_try.moving_steps + self.release_steps) * self.step_ms

    def bottles_per_minute(self, a_try: Try) -> float:
        """Return the rate of a try, with the gripper's closing and any wait for a socket."""
        release_time = self.release_steps * self.step_ms / 1000
        return bottles_per_minute(self.cycle_ms(a_try) / 1000, release_time, self.supply)

    @property
    def best(self) -> Try | None:
        """The shortest try that passed. None, if even the cell's own horizon failed."""
        return min((t for t in self.tries if not t.failures), key=self.cycle_ms, default=None)

    @property
    def stopped_by(self) -> Try | None:
        """The failure nearest below `best`, after its longest training."""
        limit = self.best.moving_steps if self.best else math.inf
        failed = [each for each in self.tries if each.moving_steps < limit]
        return max(failed, key=lambda each: (each.moving_steps, each.updates), default=None)

    def summary(self) -> dict[str, object]:
        """The document that `fastest --json` prints, and that `search.json` holds."""
        return self.record().model_dump()

    def record(self) -> SearchRecord:
        """Return the search as the model in which it is stored."""
        best = self.best
        cycle = best if best and best.return_steps else None
        return SearchRecord(
            steps=best.steps if best else None,
            cycle_ms=self.cycle_ms(best) if best else None,
            return_ms=cycle.return_steps * self.step_ms if cycle else None,
            bottles_per_minute=self.bottles_per_minute(cycle) if cycle else None,
            stopped_by=self.stopped_by.failures if self.stopped_by else [],
            step_ms=self.step_ms,
            bound_ms=self.bound_ms,
            release_steps=self.release_steps,
            socket_interval_s=self.supply.interval,
            socket_stay_s=self.supply.stay,
            tries=[TryRecord(**asdict(each)) for each in self.tries],
        )


def next_try(search: Search, steps: int, updates: int, fewest: int) -> tuple[int, int] | None:
    """The moving steps and updates to train next, given the cell's own. None ends the search.

    The horizon shrinks by a third of what may be left to gain, so that each start is near its goal.
    A failure just below the best gets one longer training before it is accepted.
    """
    best, stop = search.best, search.stopped_by
    bound = math.ceil(search.bound_ms / search.step_ms) - search.release_steps
    floor = max(bound, fewest, stop.moving_steps + 1 if stop else 0)
    if not search.tries:
        return steps, updates
    if best and best.moving_steps > floor:
        return best.moving_steps - math.ceil((best.moving_steps - floor) / 3), 2 * updates
    if stop and stop.updates < 6 * updates:
        return stop.moving_steps, 6 * updates
    return None


def read_search(folder: Path) -> Search:
    """The record in a folder."""
    record = SearchRecord.read(folder)
    tries = tuple(Try(**dict(each)) for each in record.tries)
    supply = Supply(record.socket_interval_s, record.socket_stay_s)
    return Search(record.step_ms, record.bound_ms, tries, record.release_steps, supply)
