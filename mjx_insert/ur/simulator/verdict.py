"""The verdict on all that a client did with the simulator, within its cycles and between them."""

import dataclasses

from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.storage.formats import Evaluation
from mjx_insert.ur.simulator.server import Simulator
from mjx_insert.ur.simulator.world import SafetyMetrics, ShiftCounts


@dataclasses.dataclass(frozen=True)
class SimulationVerdict:
    """The score of a simulator's cycles, together with the safety of the line."""

    evaluation: Evaluation | None
    """Score of the cycles, whose verdict counts all the `failures`. None if no cycle was run."""
    safety: SafetyMetrics
    """The worst forces, speeds and mishaps since the simulator began."""
    counts: ShiftCounts
    """The bottles placed, the empty grips, the tray changes and the resets in that time."""
    belt_stops: int
    """The number of times that the belt came to rest by itself."""
    failures: list[str]
    """A description of each tolerance that the cycles failed, and of each unsafe event."""

    def summary(self) -> dict[str, object]:
        """Return the JSON document that the command `simulate` prints."""
        if self.evaluation is None and not self.failures:
            return {"episodes": 0}
        score = self.evaluation.model_dump() if self.evaluation else {"episodes": 0}
        line = dataclasses.asdict(self.safety) | dataclasses.asdict(self.counts)
        return score | {
            "passed": not self.failures,
            "failures": self.failures,
            "line": line | {"belt_stops": self.belt_stops},
        }


def judge_simulation(simulator: Simulator, score: Score | None) -> SimulationVerdict:
    """Return the verdict on a simulator that has finished, given what its `serve` returned."""
    safety = simulator.world.safety
    failures = safety.failures(simulator.workcell)
    evaluation = None
    if score is not None:
        failures = score.failures + failures
        verdict = {"passed": not failures, "failures": failures}
        evaluation = score.evaluation(advice=False).model_copy(update=verdict)
    belt_stops = simulator.conveyor.belt.stops
    return SimulationVerdict(evaluation, safety, simulator.world.counts, belt_stops, failures)
