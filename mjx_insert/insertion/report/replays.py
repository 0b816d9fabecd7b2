"""The episodes that a report simulates again to show them, and the phases of each."""

from typing import NamedTuple

import numpy as np

from mjx_insert.cell.scene import scoring_model
from mjx_insert.cell.workcell import Workcell
from mjx_insert.insertion.evaluation.scoring import Score
from mjx_insert.insertion.evaluation.simulator import AnyController, simulate
from mjx_insert.insertion.evaluation.traces import Trace
from mjx_insert.insertion.plant.disturbances import sample_disturbances

WORST_CASES, ORDINARY_CASES = 8, 12
_PEAKS = ("joint_speed_share", "torque_share", "peak_tool_speed_mm_s")


class Phase(NamedTuple):
    """A part of an episode, in seconds from its start."""

    name: str
    start: float
    end: float


def worst_cases(score: Score) -> list[int]:
    """The indices of the worst episodes: those that are incomplete first, and then by error."""
    return np.lexsort((-score.figures.error_mm, score.figures.complete))[:WORST_CASES].tolist()


def replay(workcell: Workcell, score: Score, controller: AnyController) -> list[Trace]:
    """The worst episodes in order, then the farthest from the seat, the peaks and the first few."""
    figures, model = score.figures, scoring_model(workcell)
    chosen = [
        *worst_cases(score),
        *np.argsort(-figures.ride_error_mm)[:WORST_CASES].tolist(),
        *(int(getattr(figures, name).argmax()) for name in _PEAKS),
        *range(min(ORDINARY_CASES, len(figures.error_mm))),
    ]
    starts = (
        (score.episodes.pick(index), sample_disturbances(workcell, score.seed, index))
        for index in dict.fromkeys(chosen)
    )
    return [simulate(workcell, model, controller, *start) for start in starts]


def phases(workcell: Workcell, trace: Trace) -> list[Phase]:
    """Those that take any time. The rise lasts until the tool is clear of the bottle."""
    rows = [0, trace.seated, trace.released, -1, -1]
    if workcell.cycle:
        risen = (trace.tip - trace.seat)[trace.released :, 2] >= workcell.cycle.retreat
        rows[3] = trace.released + int(risen.argmax()) if risen.any() else -1
    times, names = trace.time[rows].tolist(), ("insert", "ride", "rise", "return")
    return [each for each in map(Phase, names, times, times[1:]) if each.end > each.start]
