"""A cell's time and error budgets: whether its timing and sensors can meet its tolerances.

`feasibility` asks only whether the arm can get to the seat at all.
"""

import functools
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION, minimum_time, utilization
from mjx_insert.cell.episodes import nearer_home
from mjx_insert.cell.file.diagnostics import raise_problems
from mjx_insert.cell.workcell import Workcell

EXAMPLE_ARMATURE = (3.0, 1.2, 1.4, 0.18, 0.08, 0.38)
"""Rotor inertias of the UR5e in the cell that `mjx-insert init` writes, in kg m²."""

_logger = logging.getLogger(__name__)


class ErrorBudget(NamedTuple):
    """The placement error that sensor noise and calibration offsets cause on their own."""

    mean: float
    """Mean distance of the bottle from the seat, in metres."""
    worst: float
    """Sideways error in the worst of about 1,000 episodes, in metres."""
    key: str
    """Dotted cell-file key of the imperfection that contributes most to `worst`."""
    yaw: float
    """Mean error of the bottle's yaw, in radians."""


def check_budgets(workcell: Workcell) -> None:
    """Refuse a feasible cell whose time or sensors cannot meet its tolerances, and log warnings.

    Raises:
        CellError: If training could not succeed. The message gives every reason.
    """
    phases = (False, True) if workcell.cycle else (False,)
    problems = [problem for returning in phases for problem in time_problems(workcell, returning)]
    raise_problems([*problems, *sensing_problems(workcell)])
    for returning in phases:
        fraction, cause = _demand(workcell, returning)
        if fraction > EASY_UTILIZATION:
            _logger.info("Training may fail: %s. %s", cause, suggest_more_time(workcell, returning))
    robot = workcell.robot
    if robot.model != "ur5e" and robot.armature == EXAMPLE_ARMATURE:
        _logger.info("robot.armature_kg_m2 holds a UR5e's figures. Replace them with this arm's.")


def allotted_time(workcell: Workcell, returning: bool) -> float:
    """Return the seconds that the cell allows for the return if `returning`, else the insertion."""
    steps = workcell.returned_steps - workcell.held_steps if returning else workcell.steps
    return round(steps * workcell.control_step, 9)


def time_problems(workcell: Workcell, returning: bool) -> Iterator[str]:
    """Yield a problem if a motion needs too large a fraction of the arm's speed or torque limits.

    The motion is the return if `returning` is true, and otherwise the insertion.
    """
    fraction, cause = _demand(workcell, returning)
    if fraction > _allowed_utilization(workcell):
        yield f"the time is too short: {cause}. {suggest_more_time(workcell, returning)}"


def suggest_more_time(workcell: Workcell, returning: bool) -> str:
    """Return advice on which key to raise so that a motion has enough time.

    The suggested time is at least 20% more than the cell allows now. The motion is the return if
    `returning` is true, and otherwise the insertion.
    """
    easy_time = minimum_time(workcell, 0.9 * EASY_UTILIZATION, returning)
    if math.isinf(easy_time):
        return "More time will not help: lighten the tool, shorten the reach or slow the belt."
    seconds = max(easy_time, 1.2 * allotted_time(workcell, returning))
    steps = math.ceil(seconds / workcell.control_step)
    if returning:
        return f"Raise cycle.return_ms to about {steps * workcell.control_step * 1000:g}."
    return f"Raise motion.steps to about {steps}, or {nearer_home(workcell)}."


def error_budget(workcell: Workcell) -> ErrorBudget:
    """Return the placement error that remains after averaging all images of one insertion."""
    imperfections = workcell.imperfections
    camera = workcell.camera
    pictures = float(workcell.steps)
    if camera:
        pictures = min(pictures, 1 + workcell.duration * camera.rate * (1 - camera.dropout))
    position_std = imperfections.target_noise / math.sqrt(pictures)
    yaw_std = imperfections.target_yaw_noise / math.sqrt(pictures) if workcell.socket.yaw else 0.0
    worst_by_key = {
        "target_offset_mm": imperfections.target_offset,
        "grasp_offset_mm": imperfections.grasp_offset,
        "target_noise_mm": 3.5 * position_std,
        "target_yaw_noise_deg": 3 * yaw_std * math.hypot(*workcell.bottle.core),
    }
    # The mean distance from the centre is 2/3 of a disc's radius, and 1.6 standard deviations of a
    # normal distribution in three dimensions.
    mean = math.hypot(
        2 / 3 * imperfections.target_offset, 2 / 3 * imperfections.grasp_offset, 1.6 * position_std
    )
    largest = max(worst_by_key, key=lambda key: worst_by_key[key])
    return ErrorBudget(
        mean=mean,
        worst=math.hypot(*worst_by_key.values()),
        key=f"imperfections.{largest}",
        yaw=math.sqrt(2 / math.pi) * yaw_std,
    )


def sensing_problems(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each clearance or tolerance that sensor errors alone would exceed."""
    tolerances = workcell.tolerances
    # A touch would tell the controller where the socket is.
    if tolerances.touch:
        return
    budget = error_budget(workcell)
    worst_mm = 1000 * budget.worst
    cause = f"the bottle's place is too uncertain: mostly through {budget.key}, it"
    if budget.worst > workcell.socket.clearance:
        yield (
            f"{cause} can be {worst_mm:.2g} mm off, and socket.clearance_mm is "
            f"{1000 * workcell.socket.clearance:g}. Reduce that error, raise the clearance to "
            f"about {2 * worst_mm:.2g}, or set tolerances.touch = true."
        )
    if workcell.cycle and budget.worst > workcell.cycle.jaw_clearance:
        yield (
            f"{cause} can be {worst_mm:.2g} mm off, and cycle.jaw_clearance_mm is "
            f"{1000 * workcell.cycle.jaw_clearance:g}. Reduce that error, or open the jaws to a "
            f"clearance of about {2 * worst_mm:.2g}."
        )
    if budget.mean > tolerances.error:
        yield (
            f"{cause} is {1000 * budget.mean:.2g} mm off on average, and tolerances.error_mm is "
            f"{1000 * tolerances.error:g}. Reduce that error, or raise the tolerance to about "
            f"{1600 * budget.mean:.2g}."
        )
    if budget.yaw > tolerances.yaw:
        yaw_deg = math.degrees(budget.yaw)
        yield (
            "the socket's turn is too uncertain: through imperfections.target_yaw_noise_deg, it is "
            f"{yaw_deg:.2g} degrees off on average, and tolerances.yaw_deg is "
            f"{math.degrees(tolerances.yaw):g}. Reduce that noise, or raise the tolerance to about "
            f"{1.6 * yaw_deg:.2g}."
        )


def _allowed_utilization(workcell: Workcell) -> float:
    """Return the fraction of the arm's limits that a motion may use, by `training.speed_share`."""
    speed_fraction = workcell.training.speed_share
    # A cycle needs the margin twice, since each motion must also be steady at its end. With a tray
    # the controller starts from a planned path, and comes nearer to the bound.
    margin = (1 - speed_fraction) * (2 if workcell.cycle and not workcell.tray else 1)
    return max(1 - margin, speed_fraction / 2)


@functools.lru_cache(maxsize=4)
def _demand(workcell: Workcell, returning: bool) -> tuple[float, str]:
    """Return the fraction of the arm's limits that a motion needs, and its text for a message."""
    allowed = _allowed_utilization(workcell)
    name = "return" if returning else "insertion"
    seconds = allotted_time(workcell, returning)
    enough = min(EASY_UTILIZATION, allowed)
    fraction, limit = utilization(workcell, seconds, returning, enough)
    if math.isinf(fraction):
        return fraction, f"{limit} take all of the {name}'s {1000 * seconds:g} ms"
    amount = f"about {fraction:.0%} of" if fraction < 10 else "many times"
    cause = f"in {1000 * seconds:g} ms, the {name} needs {amount} {limit}"
    if allowed < fraction <= 1:
        cause += f", and training.speed_share leaves a controller {allowed:.0%}"
    return fraction, cause
