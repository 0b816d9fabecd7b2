"""The record of a search for the fastest motion, and the rule that picks its next try.

Reports read this record too, so it is separate from the training code in `fastest`.
"""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

from mjx_insert.insertion.evaluation.throughput import Supply, bottles_per_minute
from mjx_insert.storage.formats import SearchRecord, TryRecord

SHORTER_UPDATES_FACTOR = 2
"""Updates of a try at a shorter horizon, as a multiple of the first try's."""
RETRY_UPDATES_FACTOR = 6
"""Updates of the one retry that a failure gets, as a multiple of the first try's."""


@dataclasses.dataclass(frozen=True)
class Try:
    """One training at one horizon, and its score on episodes that training never drew."""

    steps: int
    """Number of control steps until the bottle is seated."""
    updates: int
    """Number of updates that the try was trained for."""
    episodes: int
    """Number of episodes that the try was scored on."""
    error_mm: float
    """Mean distance from the seat, in millimetres."""
    worst_error_mm: float
    """Largest distance from the seat, in millimetres."""
    failures: list[str]
    """A description of each of the cell's tolerances that the try failed. Empty if it passed."""
    return_steps: int = 0
    """Number of control steps in a cycle's return."""

    @property
    def moving_steps(self) -> int:
        """Number of control steps that the search shortens: the insertion's and any return's."""
        return self.steps + self.return_steps

    @property
    def name(self) -> str:
        """Name of the try's run folder, under `tries`."""
        steps = f"{self.steps}+{self.return_steps}" if self.return_steps else f"{self.steps}"
        return f"{steps}-steps-{self.updates}-updates"


@dataclasses.dataclass(frozen=True)
class HorizonSearch:
    """What `fastest` has found: its tries, and the shortest of them that passed."""

    step_ms: float
    """Length of a control step, in milliseconds."""
    bound_ms: float
    """Cycle time that no controller can beat, by the arm's speed limits, in milliseconds."""
    tries: tuple[Try, ...] = ()
    """Every try so far, in the order of their training."""
    release_steps: int = 0
    """Number of control steps in a cycle's release, which the search does not shorten."""
    supply: Supply = dataclasses.field(default_factory=Supply)
    """How often the belt brings a socket, which limits the throughput."""
    grip_steps: int = 0
    """Number of control steps in which the gripper closes in a tray, or zero without a tray."""

    @property
    def gripper_steps(self) -> int:
        """Number of control steps in a cycle's release and any grip, which are never shortened."""
        return self.release_steps + self.grip_steps

    @property
    def best(self) -> Try | None:
        """The shortest try that passed, or None if even the cell's own horizon failed."""
        passed = [each for each in self.tries if not each.failures]
        return min(passed, key=self.cycle_ms, default=None)

    @property
    def stopped_by(self) -> Try | None:
        """The longest failed try that is shorter than `best`, or None. A retry takes precedence."""
        limit = self.best.moving_steps if self.best else math.inf
        failed = [each for each in self.tries if each.moving_steps < limit]
        return max(failed, key=lambda each: (each.moving_steps, each.updates), default=None)

    def cycle_ms(self, a_try: Try) -> float:
        """Return the length of a try's whole episode, in milliseconds."""
        return (a_try.moving_steps + self.gripper_steps) * self.step_ms

    def bottles_per_minute(self, a_try: Try) -> float:
        """Return a try's throughput, with the gripper's closing and any wait for a socket."""
        closing_time = 0.0 if self.grip_steps else self.release_steps * self.step_ms / 1000
        return bottles_per_minute(self.cycle_ms(a_try) / 1000, closing_time, self.supply)

    def summary(self) -> dict[str, object]:
        """Return the search as the JSON document that `search.json` holds."""
        return self.record().model_dump()

    def record(self) -> SearchRecord:
        """Return the search as the model in which it is stored."""
        best = self.best
        best_cycle = best if best and best.return_steps else None
        return SearchRecord(
            steps=best.steps if best else None,
            cycle_ms=self.cycle_ms(best) if best else None,
            return_ms=best_cycle.return_steps * self.step_ms if best_cycle else None,
            bottles_per_minute=self.bottles_per_minute(best_cycle) if best_cycle else None,
            stopped_by=self.stopped_by.failures if self.stopped_by else [],
            step_ms=self.step_ms,
            bound_ms=self.bound_ms,
            release_steps=self.release_steps,
            grip_steps=self.grip_steps or None,
            socket_interval_s=self.supply.interval,
            socket_stay_s=self.supply.stay,
            tries=[TryRecord(**dataclasses.asdict(each)) for each in self.tries],
        )


class TrySettings(NamedTuple):
    """The horizon of a try, and the length of its training."""

    moving_steps: int
    """Number of control steps in the insertion and any return together."""
    updates: int


def next_try(search: HorizonSearch, first: TrySettings, fewest_steps: int) -> TrySettings | None:
    """Return the settings to train next, or None if the search is over.

    Each try shortens the best horizon by a third of its distance to the lower bound, so that the
    warm start is close to what it must learn. The failed try just below the best is retried once
    with more updates before the search ends.

    Args:
        search: The tries so far.
        first: The cell's own settings, which the first try takes.
        fewest_steps: The fewest moving steps that are worth a try.
    """
    if not search.tries:
        return first
    best = search.best
    failed = search.stopped_by
    bound_steps = math.ceil(search.bound_ms / search.step_ms) - search.gripper_steps
    floor = max(bound_steps, fewest_steps, failed.moving_steps + 1 if failed else 0)
    if best and best.moving_steps > floor:
        steps = best.moving_steps - math.ceil((best.moving_steps - floor) / 3)
        return TrySettings(steps, SHORTER_UPDATES_FACTOR * first.updates)
    retry_updates = RETRY_UPDATES_FACTOR * first.updates
    if failed and failed.updates < retry_updates:
        return TrySettings(failed.moving_steps, retry_updates)
    return None


def read_search(folder: Path) -> HorizonSearch:
    """Read the search in a folder. Raise `RunError` if it is missing, damaged or too new."""
    record = SearchRecord.read(folder)
    tries = tuple(Try(**dict(each)) for each in record.tries)
    supply = Supply(record.socket_interval_s, record.socket_stay_s)
    return HorizonSearch(
        record.step_ms, record.bound_ms, tries, record.release_steps, supply, record.grip_steps or 0
    )
