"""`quote_cell`: a cell's margins of reach and of time, and its rate, before any training."""

import dataclasses
import math
import os
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.checks.budgets import allotted_time, check_budgets
from mjx_insert.cell.checks.feasibility import check_feasible
from mjx_insert.cell.checks.time_optimal import minimum_time, utilization
from mjx_insert.cell.episodes import goal_poses, slot_poses, zone_extremes
from mjx_insert.cell.file.reading import read_cell
from mjx_insert.cell.file.schema import Cell
from mjx_insert.cell.loading import find_cell, naming_cell
from mjx_insert.cell.transfers import transfers
from mjx_insert.cell.workcell import Workcell, make_workcell
from mjx_insert.errors import CellError
from mjx_insert.geometry.kinematics import forward_kinematics, tool_heading
from mjx_insert.insertion.quote.line import shift_keys
from mjx_insert.insertion.quote.rate import ShiftRate, shift_rate
from mjx_insert.robot.inverse_kinematics import follow_upright, solve_upright_ik

_NEAR = 0.3  # m from the base's axis, which most arms reach
_STRETCH_STEPS = (0.05, 0.002)  # m between the waypoints of a stretch, in its first and second pass
_STRETCH_WAYPOINTS = 40


class TimeMargin(NamedTuple):
    """The time of one motion of a cycle, and how much of it the arm needs in the hardest case."""

    motion: str
    """The motion's name: "insertion" or "return"."""
    allotted_ms: float
    """The time that the cell gives the motion."""
    least_ms: float | None
    """The time at the arm's limits, or None if no time is enough."""
    margin_ms: float | None
    """The allotted time less the least time."""
    utilization: float | None
    """The fraction of the arm's limits that the motion needs, or None if it cannot be made."""
    limit: str
    """The limit that binds, such as "the speed limit of elbow"."""


@dataclasses.dataclass(frozen=True)
class Quote:
    """What a cell is expected to deliver. Only a trained controller's verdict proves it."""

    problem: str | None
    """Why the checks before training refuse the cell, or None if they pass."""
    reach_margin_mm: dict[str, float | None]
    """How much farther from the base the "socket" and any "tray" could be, at their outermost.

    A margin is negative for a station that is too far, and None if its height is out of reach.
    """
    time_margins: tuple[TimeMargin, ...]
    """The insertion and any return. It is empty if a station is out of reach."""
    cycle_s: float | None
    """The time of a cycle in seconds, or None if the cell has no cycle."""
    rate: ShiftRate | None
    """The rate over a shift, or None if the cell has no cycle or is refused."""
    assumed: dict[str, float | list[float]]
    """The values, stated or default, of the keys on which only that rate depends."""

    def summary(self) -> dict[str, object]:
        """Return the quote as a JSON document, in which the rate's fields are at the top level."""
        return {
            "feasible": self.problem is None,
            "problem": self.problem,
            "reach_margin_mm": self.reach_margin_mm,
            "time_margins": [margin._asdict() for margin in self.time_margins],
            "cycle_s": self.cycle_s,
            **(self.rate._asdict() if self.rate else dict.fromkeys(ShiftRate._fields)),
            "assumed": self.assumed,
        }


def quote_cell(cell: Cell | str | os.PathLike[str]) -> Quote:
    """Return a cell's margins of reach and of time, and its bottles a minute, without training.

    Args:
        cell: A cell, the path of a TOML file, or the name of a preset.

    Returns:
        The quote. If the arm cannot do the job, it has the `problem` and the margins, but no rate.

    Raises:
        CellError: If the cell or its robot is not valid.
    """
    return quote_workcell(open_workcell(cell))


def open_workcell(source: Cell | str | os.PathLike[str]) -> Workcell:
    """Return a cell in SI units, feasible or not. Raise `CellError` if it is not valid."""
    cell = source if isinstance(source, Cell) else read_cell(find_cell(source))
    with naming_cell(source):
        workcell = make_workcell(cell)
        _ = workcell.arm
    return workcell


def quote_workcell(workcell: Workcell) -> Quote:
    """Return the quote of a cell in SI units."""
    problem = find_problem(workcell)
    reach = {name: _reach_margin(workcell, tips) for name, tips in stations(workcell).items()}
    motions = [False, True] if workcell.cycle else [False]
    if not is_in_reach(workcell):
        motions = []
    return Quote(
        problem=problem,
        reach_margin_mm=reach,
        time_margins=tuple(_time_margin(workcell, each) for each in motions),
        cycle_s=round(workcell.cycle_time, 9) if workcell.cycle else None,
        rate=shift_rate(workcell) if workcell.cycle and not problem else None,
        assumed=shift_keys(workcell) if workcell.cycle else {},
    )


def find_problem(workcell: Workcell) -> str | None:
    """Return why the checks before training refuse a cell, or None if they pass."""
    try:
        check_feasible(workcell)
        check_budgets(workcell)
    except CellError as error:
        return str(error)
    return None


def is_in_reach(workcell: Workcell) -> bool:
    """Return whether the arm reaches every seat and every slot, so that a motion can be timed."""
    poses = [goal_poses(workcell), *([slot_poses(workcell)] if workcell.tray else [])]
    return bool(np.isfinite(np.vstack(poses)).all())


def stations(workcell: Workcell) -> dict[str, Float[np.ndarray, "tips 3"]]:
    """Return the outermost positions of the tip at the "socket" and at any "tray", in metres.

    They are in the cell frame, and include those to which the tool must rise.
    """
    corners = zone_extremes(workcell)
    times = (workcell.duration, workcell.release_time)
    tips = {"socket": np.vstack([corners.target_at(time) for time in times])}
    if workcell.tray:
        tips["tray"] = workcell.tray.slots
        top = max(transfer.clear_height for transfer in transfers(workcell))
    else:
        rise = workcell.cycle.retreat if workcell.cycle else 0.0
        top = tips["socket"][:, 2].max() + rise
    return {name: np.vstack([low, low * [1, 1, 0] + [0, 0, top]]) for name, low in tips.items()}


def _reach_margin(workcell: Workcell, tips: Float[np.ndarray, "tips 3"]) -> float | None:
    """Return how far in mm the outermost of these positions could move level, away from the base.

    The result is None if the arm reaches their lowest or their highest level at no distance.
    """
    radii = np.linalg.norm(tips[:, :2], axis=1)
    outwards = tips[radii.argmax(), :2] / max(radii.max(), 1e-9)
    reaches = []
    for level in (tips[:, 2].min(), tips[:, 2].max()):
        # The arm stretches from the outermost of a few positions that it can reach at all.
        starts = np.r_[_NEAR, radii.max() * np.array([0.5, 0.75, 1])]
        points = np.c_[np.outer(starts, outwards), np.full(len(starts), level)]
        poses = solve_upright_ik(workcell.arm, workcell.home, points)
        is_reached = ~np.isnan(poses).any(1)
        if not is_reached.any():
            return None
        best = (starts * is_reached).argmax()
        reaches.append(starts[best] + _stretch(workcell, poses[best], points[best], outwards))
    return round(1000 * float(min(reaches) - radii.max()))


def _stretch(
    workcell: Workcell, qpos: np.ndarray, tip: np.ndarray, outwards: Float[np.ndarray, "2"]
) -> float:
    """Return how far in metres the upright tool can go in a level direction, from `tip`."""
    arm = workcell.arm
    x, y = tool_heading(arm.heading, forward_kinematics(arm.chain, qpos))
    start = np.r_[tip, math.atan2(y, x)]
    stretch = 0.0
    for step in _STRETCH_STEPS:
        distances = stretch + step * np.arange(_STRETCH_WAYPOINTS)
        path = start + np.outer(distances, np.r_[outwards, 0, 0])
        (poses,) = follow_upright(arm, qpos[None], path[None])
        last = max(np.isfinite(poses).all(1).sum() - 1, 0)
        stretch = float(distances[last])
        qpos = poses[last]
    return stretch


def _time_margin(workcell: Workcell, returning: bool) -> TimeMargin:
    """Return the margin of the return if `returning`, and else that of the insertion."""
    allotted = allotted_time(workcell, returning)
    least = minimum_time(workcell, 1.0, returning)
    fraction, limit = utilization(workcell, allotted, returning)
    is_possible = math.isfinite(least)
    return TimeMargin(
        motion="return" if returning else "insertion",
        allotted_ms=round(1000 * allotted, 6),
        least_ms=round(1000 * least) if is_possible else None,
        margin_ms=round(1000 * (allotted - least)) if is_possible else None,
        utilization=float(fraction) if math.isfinite(fraction) else None,
        limit=limit,
    )
