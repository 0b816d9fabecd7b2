"""A cell's time and error budgets: whether its timing and sensors can meet its tolerances.

`feasibility` asks only whether the arm can get to the seat at all.
"""

import dataclasses
import decimal
import functools
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mjx_insert.cell.checks.limits import REACH
from mjx_insert.cell.checks.time_optimal import EASY_UTILIZATION, minimum_time, utilization
from mjx_insert.cell.episodes import GRIP_OFFSET, GRIP_ROTATION, goal_poses, nearer_home
from mjx_insert.cell.file.diagnostics import alternatives, raise_problems
from mjx_insert.cell.workcell import Workcell

EXAMPLE_ARMATURE = (3.0, 1.2, 1.4, 0.18, 0.08, 0.38)
"""Rotor inertias of the UR5e in the cell that `mjx-insert init` writes, in kg m²."""

_ADVISED_ERROR = 0.7
"""Fraction of a clearance or a tolerance that the sensing error takes after following advice."""
_ADVISED_SLIP = 0.6
"""Fraction of a clearance that a stop of the belt takes after following advice."""
_RISE_DRIFT = 0.00025
"""Sideways drift in metres that a bottle is allowed as it rises out of its pocket."""
_LEAST_OFFSET = 0.00005
"""The smallest grasp offset that advice asks for, in metres."""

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
    raise_problems(budget_problems(workcell))
    for returning in (False, True) if workcell.cycle else (False,):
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


def budget_problems(workcell: Workcell) -> list[str]:
    """Return every reason why a feasible cell's time or sensors cannot meet its tolerances."""
    return [*time_problems(workcell), *sensing_problems(workcell)]


def time_problems(workcell: Workcell, is_insertion_named: bool = False) -> Iterator[str]:
    """Yield a problem for each motion that needs too large a fraction of the arm's limits.

    With `is_insertion_named`, another problem says already that the insertion is too short.
    """
    is_short = is_insertion_named
    if not is_insertion_named:
        for problem in _time_problem(workcell, returning=False):
            is_short = True
            yield problem
    if not workcell.cycle:
        return
    # A longer insertion leaves the seat elsewhere, so the return is judged as it will be then.
    if is_short and (steps := _ample_steps(workcell, returning=False)):
        workcell = _with_steps(workcell, steps)
    yield from _time_problem(workcell, returning=True)


def suggest_more_time(workcell: Workcell, returning: bool) -> str:
    """Return advice on which key to raise so that a motion has enough time.

    The suggested time is at least 20% more than the cell allows now. The motion is the return if
    `returning` is true, and otherwise the insertion.
    """
    steps = _ample_steps(workcell, returning)
    if steps is None:
        remedies = ["reduce tool.mass_kg", "move socket.position_mm nearer to the base"]
        if workcell.belt.exists:
            remedies.insert(0, "reduce conveyor.speed_mm_s")
        return f"More time will not help. {alternatives(remedies)}"
    remedies = [f"raise motion.steps to about {steps}"]
    if returning:
        remedies = [f"raise cycle.return_ms to about {steps * workcell.control_step * 1000:g}"]
    # No shorter way helps a motion whose latency takes most of its time.
    if allotted_time(workcell, returning) > 2 * max(workcell.latency):
        if workcell.tray:
            _, cause = _demand(workcell, returning)
            is_yaw = workcell.socket.yaw and workcell.arm.joint_names[-1] in cause
            nearer = "move pick.position_mm nearer to the socket"
            remedies.append("turn pick.yaw_deg towards socket.yaw_deg" if is_yaw else nearer)
        elif not returning:
            remedies.append(nearer_home(workcell))
    return alternatives(remedies)


def error_budget(workcell: Workcell) -> ErrorBudget:
    """Return the placement error that remains after averaging all images of one insertion."""
    worst, mean, yaw = _error_sources(workcell)
    return ErrorBudget(
        math.hypot(*mean.values()), math.hypot(*worst.values()), _largest(worst), yaw
    )


def sensing_problems(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each clearance or tolerance that unavoidable errors would exceed."""
    yield from _pocket_too_tight(workcell)
    yield from _stop_too_sudden(workcell)
    tolerances = workcell.tolerances
    # A touch would tell the controller where the socket is.
    if tolerances.touch:
        return
    budget = error_budget(workcell)
    worst, mean, _ = _error_sources(workcell)
    worst_mm = 1000 * budget.worst
    cause = "the bottle's place is too uncertain: mostly through"
    clearances = {"socket.clearance_mm": workcell.socket.clearance}
    if workcell.cycle:
        clearances["cycle.jaw_clearance_mm"] = workcell.cycle.jaw_clearance
    for key, clearance in clearances.items():
        if budget.worst > clearance:
            remedies = [_reduction(workcell, worst, clearance)]
            if key.startswith("cycle") or 2 * budget.worst - clearance < _room_to_widen(workcell):
                remedies.append(f"raise {key} to about {_down(2 * worst_mm)}")
            # Training has a contact model for round bottles only, and none for the jaws.
            if key.startswith("socket") and not workcell.cell.bottle.size_mm:
                remedies.append("set tolerances.touch = true")
            yield (
                f"{cause} {budget.key}, it can be {worst_mm:.2g} mm off, and {key} is "
                f"{1000 * clearance:g}. {alternatives(remedies)}"
            )
    if budget.mean > tolerances.error:
        looser = f"raise tolerances.error_mm to about {_up(1600 * budget.mean)}"
        yield (
            f"{cause} {_largest(mean)}, it is {1000 * budget.mean:.2g} mm off on average, and "
            f"tolerances.error_mm is {1000 * tolerances.error:g}. "
            f"{alternatives([_reduction(workcell, mean, tolerances.error), looser])}"
        )
    if budget.yaw > tolerances.yaw:
        yaw_deg = math.degrees(budget.yaw)
        quieter = _reduction(workcell, {"target_yaw_noise_deg": budget.yaw}, tolerances.yaw)
        looser = f"raise tolerances.yaw_deg to about {_up(1.6 * yaw_deg)}"
        yield (
            "the socket's turn is too uncertain: through imperfections.target_yaw_noise_deg, it is "
            f"{yaw_deg:.2g} degrees off on average, and tolerances.yaw_deg is "
            f"{math.degrees(tolerances.yaw):g}. {alternatives([quieter, looser])}"
        )


def allowed_utilization(workcell: Workcell) -> float:
    """Return the fraction of the arm's limits that a motion may use, by `training.speed_share`."""
    speed_fraction = workcell.training.speed_share
    # A cycle needs the margin twice, since each motion must also be steady at its end. With a tray
    # the controller starts from a planned path, and comes nearer to the bound.
    margin = (1 - speed_fraction) * (2 if workcell.cycle and not workcell.tray else 1)
    return max(1 - margin, speed_fraction / 2)


def _error_sources(workcell: Workcell) -> tuple[dict[str, float], dict[str, float], float]:
    """Return the worst and the mean error in metres by imperfection, and the yaw's in radians."""
    imperfections = workcell.imperfections
    camera = workcell.camera
    pictures = float(workcell.steps)
    if camera:
        pictures = min(pictures, 1 + workcell.duration * camera.rate * (1 - camera.dropout))
    position_std = imperfections.target_noise / math.sqrt(pictures)
    yaw_std = imperfections.target_yaw_noise / math.sqrt(pictures) if workcell.socket.yaw else 0.0
    worst = {
        "target_offset_mm": imperfections.target_offset,
        "grasp_offset_mm": imperfections.grasp_offset,
        "target_noise_mm": 3.5 * position_std,
        "target_yaw_noise_deg": 3 * yaw_std * math.hypot(*workcell.bottle.core),
    }
    # The mean distance from the centre is 2/3 of a disc's radius, and 1.6 standard deviations of a
    # normal distribution in three dimensions.
    mean = {
        "target_offset_mm": 2 / 3 * imperfections.target_offset,
        "grasp_offset_mm": 2 / 3 * imperfections.grasp_offset,
        "target_noise_mm": 1.6 * position_std,
    }
    return worst, mean, math.sqrt(2 / math.pi) * yaw_std


def _largest(errors: dict[str, float]) -> str:
    """Return the dotted key of the imperfection with the largest error."""
    return f"imperfections.{max(errors, key=lambda key: errors[key])}"


def _reduction(workcell: Workcell, errors: dict[str, float], limit: float) -> str:
    """Return the advice to reduce the fewest imperfections so that their errors fit in `limit`."""
    keys = sorted(errors, key=lambda key: -errors[key])
    target = _ADVISED_ERROR * limit
    count = 1
    while math.hypot(*(errors[key] for key in keys[count:])) > 0.9 * target:
        count += 1
    left = target**2 - sum(errors[key] ** 2 for key in keys[count:])
    factor = math.sqrt(left) / math.hypot(*(errors[key] for key in keys[:count]))
    sizes = dict(workcell.cell.imperfections)
    reductions = [f"imperfections.{key} to {_down(factor * sizes[key])}" for key in keys[:count]]
    return f"reduce {' and '.join(reductions)}"


def _room_to_widen(workcell: Workcell) -> float:
    """Return the metres by which the bore's radius can grow before sockets at their pitch meet."""
    conveyor = workcell.cell.conveyor
    if not (conveyor and conveyor.pitch_mm):
        return math.inf
    return min(conveyor.pitch_mm) / 2000 - workcell.socket.outer_radius


def _pocket_too_tight(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a gripped bottle may start so near its pocket's wall that it scrapes."""
    tray = workcell.tray
    if not tray:
        return
    *tilt, turn = GRIP_ROTATION
    of_rotation = math.hypot(*tilt) * tray.depth + turn * math.hypot(*workcell.bottle.core)
    of_start = GRIP_OFFSET + of_rotation
    grasp = workcell.imperfections.grasp_offset
    needed = of_start + grasp + _RISE_DRIFT
    if tray.clearance >= needed:
        return
    remedies = [f"raise pick.clearance_mm to {_up(1000 * needed)} or more"]
    if (room := grasp - (needed - tray.clearance)) > _LEAST_OFFSET:
        remedies.append(f"reduce imperfections.grasp_offset_mm to {_down(1000 * room)}")
    of_grasp = f", and {1000 * grasp:g} mm more by imperfections.grasp_offset_mm" if grasp else ""
    yield (
        f"the pocket is too tight: a gripped bottle can start {1000 * of_start:.2g} mm off its "
        f"centre{of_grasp}. It needs {1000 * _RISE_DRIFT:g} mm to rise without a touch, and "
        f"pick.clearance_mm is {1000 * tray.clearance:g}. {alternatives(remedies)}"
    )


def _stop_too_sudden(workcell: Workcell) -> Iterator[str]:
    """Yield a problem if a stop takes the socket past a clearance before the arm can respond."""
    belt = workcell.belt
    clearances = {} if workcell.tolerances.touch else {"socket": workcell.socket.clearance}
    if workcell.cycle:
        clearances["jaws"] = workcell.cycle.jaw_clearance
    if not (belt.stop_chance and clearances):
        return
    # A servo's latency includes the control step in which the stop goes unseen.
    latency = max(workcell.latency) + (0 if workcell.servo else workcell.control_step)
    ramp = min(belt.ramp)
    speed = max(belt.speeds)
    braking = min(latency, ramp)
    slip = speed * braking / ramp * (latency - braking / 2)
    part = min(clearances, key=lambda name: clearances[name])
    clearance = clearances[part]
    if slip <= clearance:
        return
    key = "socket.clearance_mm" if part == "socket" else "cycle.jaw_clearance_mm"
    target = _ADVISED_SLIP * clearance
    gentle_ms = 10 * math.ceil(100 * max(speed * latency**2 / (2 * target), latency))
    remedies = [
        f"raise conveyor.ramp_ms to {gentle_ms} or more",
        f"reduce conveyor.speed_mm_s to {math.floor(1000 * speed * target / slip)} or less",
    ]
    yield (
        f"the belt stops too suddenly: from {1000 * speed:.0f} mm/s in {1000 * ramp:g} ms, the "
        f"socket falls {1000 * slip:.2g} mm behind within the arm's latency of "
        f"{1000 * latency:.0f} ms, and {key} is {1000 * clearance:g}. {alternatives(remedies)}"
    )


def _up(value: float) -> str:
    """Return a positive number as text, rounded up to two significant digits."""
    return _two_digits(value, decimal.ROUND_CEILING)


def _down(value: float) -> str:
    """Return a positive number as text, rounded down to two significant digits."""
    return _two_digits(value, decimal.ROUND_FLOOR)


def _two_digits(value: float, rounding: str) -> str:
    return f"{float(decimal.Context(2, rounding).create_decimal_from_float(value)):g}"


def _time_problem(workcell: Workcell, returning: bool) -> Iterator[str]:
    """Yield a problem if the return or the insertion is too short, where that can be judged."""
    fraction, cause = _demand(workcell, returning)
    if fraction > allowed_utilization(workcell):
        yield f"the time is too short: {cause}. {suggest_more_time(workcell, returning)}"


@functools.lru_cache(maxsize=4)
def _ample_steps(workcell: Workcell, returning: bool) -> int | None:
    """Return control steps in which a motion is easy, or None if no time is enough."""
    allowed = allowed_utilization(workcell)
    for fraction in (0.9 * min(EASY_UTILIZATION, allowed), 0.95 * allowed):
        seconds = minimum_time(workcell, fraction, returning)
        if math.isinf(seconds):
            continue
        seconds = max(seconds, 1.2 * allotted_time(workcell, returning))
        steps = math.ceil(seconds / workcell.control_step)
        # The longer the insertion takes, the farther the belt carries the seat.
        if returning or not np.isnan(goal_poses(_with_steps(workcell, steps))).any():
            return steps
    return None


@functools.lru_cache(maxsize=4)
def _with_steps(workcell: Workcell, steps: int) -> Workcell:
    """Return the workcell with an insertion of this many control steps, for the time budgets."""
    return dataclasses.replace(workcell, steps=steps)


@functools.lru_cache(maxsize=4)
def _demand(workcell: Workcell, returning: bool) -> tuple[float, str]:
    """Return the fraction of the arm's limits that a motion needs, and its text for a message."""
    allowed = allowed_utilization(workcell)
    name = "return" if returning else "insertion"
    seconds = allotted_time(workcell, returning)
    enough = min(EASY_UTILIZATION, allowed)
    fraction, limit = utilization(workcell, seconds, returning, enough)
    if limit == REACH:  # which `feasibility` refuses
        return 0.0, ""
    if math.isinf(fraction):
        return fraction, f"{limit} take all of the {name}'s {1000 * seconds:g} ms"
    amount = f"about {fraction:.0%} of" if fraction < 10 else "many times"
    cause = f"in {1000 * seconds:g} ms, the {name} needs {amount} {limit}"
    if allowed < fraction <= 1:
        cause += f", and training.speed_share leaves a controller {allowed:.0%}"
    return fraction, cause
