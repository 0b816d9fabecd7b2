"""Whether a cell's tolerances can be met in its time and with its sensors, and what would mend it.

`feasibility` asks only whether the arm can get there.
"""

import functools
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

from mjx_insert.cell.episodes import nearer_home
from mjx_insert.cell.problems import refuse
from mjx_insert.cell.strokes import EASY_SHARE, need, time_for
from mjx_insert.cell.workcell import Workcell

UR5E_ROTORS = (3.0, 1.2, 1.4, 0.18, 0.08, 0.38)  # as `init` writes them

_logger = logging.getLogger(__name__)


class Uncertainty(NamedTuple):
    """How far off the bottle ends for want of knowing better, in metres."""

    mean: float
    worst: float
    """Sideways, in the worst of about 1,000 episodes."""
    key: str
    """The imperfection that adds most."""
    yaw: float
    """The mean error of its turn, in radians."""


def check_attainable(workcell: Workcell) -> None:
    """Raise `CellError` with every reason why training could not succeed, or log any doubts."""
    strokes = strokes_of(workcell)
    times = [problem for each in strokes for problem in too_little_time(workcell, each)]
    refuse([*times, *poor_sensing(workcell)])
    for returning in strokes:
        share, cause = _demand(workcell, returning)
        if share > EASY_SHARE:
            _logger.info("Training may fail: %s. %s", cause, more_time(workcell, returning))
    robot = workcell.robot
    if robot.model != "ur5e" and robot.armature == UR5E_ROTORS:
        _logger.info("robot.armature_kg_m2 holds a UR5e's figures. Replace them with this arm's.")


def strokes_of(workcell: Workcell) -> tuple[bool, ...]:
    """Return, for the insertion and then for any return, whether it is the return."""
    return (False, True) if workcell.cycle else (False,)


def too_little_time(workcell: Workcell, returning: bool) -> Iterator[str]:
    """Yield a problem if the return, or the insertion, needs more of a limit than is allowed."""
    share, cause = _demand(workcell, returning)
    if share > _allowed_share(workcell):
        yield f"the time is too short: {cause}. {more_time(workcell, returning)}"


def _allowed_share(workcell: Workcell) -> float:
    # A cycle needs the margin twice, since each stroke must also be steady at its end.
    share = workcell.training.speed_share
    return max(1 - (1 - share) * (2 if workcell.cycle else 1), share / 2)


@functools.lru_cache(maxsize=4)
def _demand(workcell: Workcell, returning: bool) -> tuple[float, str]:
    """Return the fraction of the arm's limits that a stroke needs, and the same in words."""
    allowed = _allowed_share(workcell)
    name = "return" if returning else "insertion"
    seconds = stroke_time(workcell, returning)
    share, limit = need(workcell, seconds, returning, enough=min(EASY_SHARE, allowed))
    if math.isinf(share):
        return share, f"{limit} take all of the {name}'s {1000 * seconds:g} ms"
    taken = f"about {share:.0%} of" if share < 10 else "many times"
    cause = f"in {1000 * seconds:g} ms, the {name} needs {taken} {limit}"
    if allowed < share <= 1:
        cause += f", and training.speed_share leaves a controller {allowed:.0%}"
    return share, cause


def stroke_time(workcell: Workcell, returning: bool) -> float:
    """The seconds that the cell gives its return, or its insertion."""
    steps = workcell.cycle_steps - workcell.held_steps if returning else workcell.steps
    return round(steps * workcell.control_step, 9)


def more_time(workcell: Workcell, returning: bool) -> str:
    """A sentence that says which key gives a stroke enough time, and at least a fifth more."""
    easy, now = time_for(workcell, 0.9 * EASY_SHARE, returning), stroke_time(workcell, returning)
    if math.isinf(easy):
        return "More time will not help: lighten the tool, shorten the reach or slow the belt."
    steps = math.ceil(max(easy, 1.2 * now) / workcell.control_step)
    if returning:
        return f"Raise cycle.return_ms to about {steps * workcell.control_step * 1000:g}."
    return f"Raise motion.steps to about {steps}, or {nearer_home(workcell)}."


def uncertainty(workcell: Workcell) -> Uncertainty:
    """With the best use of every picture until the bottle is seated."""
    sizes, camera, pictures = workcell.imperfections, workcell.camera, float(workcell.steps)
    if camera:
        pictures = min(pictures, 1 + workcell.duration * camera.rate * (1 - camera.dropout))
    noise = sizes.target_noise / math.sqrt(pictures)
    turn = bool(workcell.socket.yaw) * sizes.target_yaw_noise / math.sqrt(pictures)
    parts = {
        "target_offset_mm": sizes.target_offset,
        "grasp_offset_mm": sizes.grasp_offset,
        "target_noise_mm": 3.5 * noise,
        "target_yaw_noise_deg": 3 * turn * math.hypot(*workcell.bottle.core),
    }
    # The mean distance from the centre of a disc, and of a normal distribution in three dimensions.
    mean = math.hypot(2 / 3 * sizes.target_offset, 2 / 3 * sizes.grasp_offset, 1.6 * noise)
    key = f"imperfections.{max(parts, key=lambda key: parts[key])}"
    return Uncertainty(mean, math.hypot(*parts.values()), key, math.sqrt(2 / math.pi) * turn)


def poor_sensing(workcell: Workcell) -> Iterator[str]:
    """Yield a problem for each clearance or tolerance that the sensors' errors alone would miss."""
    limits = workcell.tolerances
    if limits.touch:  # a touch would tell the controller where the socket is
        return
    mean, worst, key, yaw = uncertainty(workcell)
    cause = f"the bottle's place is too uncertain: mostly through {key}, it"
    if worst > workcell.socket.clearance:
        yield (
            f"{cause} can be {1000 * worst:.2g} mm off, and socket.clearance_mm is "
            f"{1000 * workcell.socket.clearance:g}. Reduce that error, raise the clearance to "
            f"about {2000 * worst:.2g}, or set tolerances.touch = true."
        )
    if workcell.cycle and worst > workcell.cycle.jaw_clearance:
        yield (
            f"{cause} can be {1000 * worst:.2g} mm off, and cycle.jaw_clearance_mm is "
            f"{1000 * workcell.cycle.jaw_clearance:g}. Reduce that error, or open the jaws to a "
            f"clearance of about {2000 * worst:.2g}."
        )
    if mean > limits.error:
        yield (
            f"{cause} is {1000 * mean:.2g} mm off on average, and tolerances.error_mm is "
            f"{1000 * limits.error:g}. Reduce that error, or raise the tolerance to about "
            f"{1600 * mean:.2g}."
        )
    if yaw > limits.yaw:
        yaw, allowed = map(math.degrees, (yaw, limits.yaw))
        yield (
            "the socket's turn is too uncertain: through imperfections.target_yaw_noise_deg, it is "
            f"{yaw:.2g} degrees off on average, and tolerances.yaw_deg is {allowed:g}. "
            f"Reduce that noise, or raise the tolerance to about {1.6 * yaw:.2g}."
        )
