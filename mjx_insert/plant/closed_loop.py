"""The closed loop around any physics: from the true state to the torque on the joints.

Training and scoring call `control`. The environment, whose caller is the controller, calls its two
halves, `measure` and `actuate`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.cell.workcell import Workcell
from mjx_insert.control.observation import Observation
from mjx_insert.plant.disturbances import Disturbances

Torque = Float[Any, " joints"]


class Actuation(NamedTuple):
    """The state of what lies between a command and the joints."""

    acting: Torque
    """The command that acts in this control step."""
    pending: Float[Any, "delay joints"]
    """Those still on their way, oldest first."""
    history: Float[Any, "FRAMES joints inputs"] | None
    """What a fitted actuator model remembers."""


class LoopState(NamedTuple):
    """All that the loop carries beside the physics. It is all zeros when an episode begins."""

    memory: Any
    """The controller's."""
    actuation: Actuation


def at_rest(workcell: Workcell) -> Actuation:
    """The state before the first command."""
    joints, delay = len(workcell.home), workcell.imperfections.delay_steps
    history = workcell.actuator and workcell.actuator.at_rest()
    return Actuation(np.zeros(joints), np.zeros((delay, joints)), history)


def measure(
    workcell: Workcell, disturbances: Disturbances, truth: Observation, step: Any
) -> Observation:
    """What the controller is told at a control step."""
    if not any(workcell.imperfections):  # XLA would still draw the noise, and multiply it by zero
        return truth
    return truth._replace(
        qvel=truth.qvel + disturbances.qvel[step],
        target_pos=truth.target_pos + disturbances.target_pos[step],
        target_vel=truth.target_vel + disturbances.target_vel[step],
    )


def actuate(
    workcell: Workcell, disturbances: Disturbances, actuation: Actuation, command: Torque, qvel: Any
) -> tuple[Torque, Actuation]:
    """The torque to hold for one control step: limit, delay, any fitted actuator, and then gain."""
    xp, limit = qvel.__array_namespace__(), workcell.arm.torque_limit
    limited = xp.minimum(xp.maximum(command, -limit), limit)
    queue = xp.concatenate([actuation.pending, limited[None]])
    torque, history = queue[0], None
    if workcell.actuator:
        torque, history = workcell.actuator.respond(xp.asarray(actuation.history), torque, qvel)
    if workcell.imperfections.torque_gain:
        torque = disturbances.gain * torque
    return torque, Actuation(queue[0], queue[1:], history)


def control(
    workcell: Workcell,
    disturbances: Disturbances,
    controller: Callable[[Any, Observation], tuple[Torque, Any]],
    state: LoopState,
    truth: Observation,
    step: Any,
) -> tuple[Torque, LoopState]:
    """One control step. `controller(memory, observation)` gives a command and its next memory."""
    command, memory = controller(state.memory, measure(workcell, disturbances, truth, step))
    torque, actuation = actuate(workcell, disturbances, state.actuation, command, truth.qvel)
    return torque, LoopState(memory, actuation)
