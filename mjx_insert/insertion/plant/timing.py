"""From commands at the control rate to what the motors get at each physics step.

The delay and the servo's filter are linear, so one matrix for each episode does both exactly. It
takes the filter's position and speed and the last commands, oldest first. It gives a row for each
physics step, and then the filter's next position and speed.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.servo import follow
from mjx_insert.cell.workcell import Workcell

Response = Float[Any, "substeps+2 commands+2"]


def commands_kept(workcell: Workcell) -> int:
    """How many commands can act in one control step, with room for a delay past its range."""
    low, high = workcell.delay
    return int((high + 0.1 * (high - low)) / workcell.control_step) + 3


def torque_response(workcell: Workcell, delay: Any, substeps: int) -> Response:
    """A physics step in which the torque changes gets its mean."""
    xp, ages = delay.__array_namespace__(), np.arange(commands_kept(workcell))[::-1]
    begins = substeps * (delay / workcell.control_step - ages) - np.arange(substeps)[:, None]
    shares = xp.clip(begins + substeps, 0, 1) - xp.clip(begins, 0, 1)
    return xp.pad(shares, ((0, 2), (2, 0)))


def servo_response(
    workcell: Workcell, delay: Any, lag: Any, times: Float[np.ndarray, " substeps"]
) -> Response:
    """Its rows are set points at these times in the step, for a spring and damper to pull toward.

    The set point leads the filter by just so much that their torque is the servo's law.
    """
    assert workcell.servo
    xp, step, rate = delay.__array_namespace__(), workcell.control_step, 2 / lag
    basis = np.eye(commands_kept(workcell) + 2)
    ages = np.arange(len(basis) - 2)[::-1]

    def target(time: Any) -> Any:
        """It ramps from each command to the next."""
        return xp.maximum(1 - abs((time - delay) / step - 1 + ages), 0) @ basis[2:]

    # In each step, one ramp ends and the next begins.
    corner, times = delay % step, np.append(times, step)[:, None]
    turn = target(corner)
    before, after = (turn - target(corner - step)) / step, (target(corner + step) - turn) / step
    early = follow(rate, basis[0], basis[1], target(0.0), before, xp.minimum(times, corner))
    position, speed = follow(rate, *early, turn, after, xp.maximum(times - corner, 0))
    acceleration = rate**2 * (target(times) - position) - 2 * rate * speed
    bandwidth = workcell.servo.bandwidth
    set_points = position + 2 * speed / bandwidth + acceleration / bandwidth**2
    return xp.concatenate([set_points[:-1], position[-1:], speed[-1:]])
