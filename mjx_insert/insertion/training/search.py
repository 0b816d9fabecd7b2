"""The record of a search for the fastest motion, and the rule that picks its next try."""

import math
from dataclasses import astuple, dataclass
from pathlib import Path

from mjx_insert.insertion.evaluation.pace import Supply, bottles_per_minute
from mjx_insert.storage import formats
from mjx_insert.storage.documents import reading

_TRY_KEYS = [key.rstrip("?") for key in formats.TRY_KEYS]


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
        best, stop = self.best, self.stopped_by
        found: dict[str, object] = {
            "steps": best and best.steps,
            "cycle_ms": best and self.cycle_ms(best),
        }
        if best and best.return_steps:
            found["return_ms"] = best.return_steps * self.step_ms
            found["bottles_per_minute"] = self.bottles_per_minute(best)
        limits = {"stopped_by": stop.failures if stop else [], "step_ms": self.step_ms}
        limits |= {"bound_ms": self.bound_ms, "release_steps": self.release_steps}
        if self.supply.interval:
            limits["socket_interval_s"] = self.supply.interval
            limits["socket_stay_s"] = self.supply.stay
        tries = [dict(zip(_TRY_KEYS, astuple(each), strict=True)) for each in self.tries]
        return formats.SEARCH.document(found | limits | {"tries": tries})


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
    document = formats.SEARCH.read(folder)
    supply = Supply(document.get("socket_interval_s", 0.0), document.get("socket_stay_s", 0.0))
    with reading(folder / formats.SEARCH.name):
        if not all(0 <= time < math.inf for time in supply):
            raise ValueError("a time is impossible")
        if not (0 < document["step_ms"] < math.inf and math.isfinite(document["bound_ms"])):
            raise ValueError("a time is impossible")
    tries = tuple(
        Try(*(each[key] for key in _TRY_KEYS if key in each)) for each in document["tries"]
    )
    return Search(
        document["step_ms"], document["bound_ms"], tries, document.get("release_steps", 0), supply
    )
