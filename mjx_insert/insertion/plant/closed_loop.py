"""The closed loop around any physics: from the true state to what drives the motors.

Training and scoring call `control`. The environment, whose caller is the controller, calls its two
halves, `measure` and `actuate`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.model.drive import reference_of
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.workcell import Workcell
from mjx_insert.controller.features import Observation
from mjx_insert.geometry.kinematics import forward_kinematics, gravity_torque
from mjx_insert.insertion.plant import timing

NO_LAG = 1e-6  # s

Command = Float[Any, " joints"]
"""Torques without gravity, or joint targets."""
Drive = Float[Any, "*substeps joints"]
"""Torques, or the servo's set points: one row for a whole control step, or one for each substep."""


class Actuation(NamedTuple):
    """The state of what lies between a command and the joints."""

    acting: Command
    """The command that acts at the end of this control step."""
    pending: Float[Any, "commands joints"]
    """Those that have yet to act, or may still, oldest first."""
    history: Float[Any, "FRAMES joints columns"] | None
    """What a fitted actuator model remembers."""
    servo: Float[Any, "2 joints"] | None = None
    """The position and the speed of its filter."""
    response: timing.Response | None = None
    """None where torques act after whole control steps."""
    times: Float[Any, " substeps"] | None = None
    """Of the set points that a fitted servo gives, from the middle of the control step."""


class LoopState(NamedTuple):
    """All that the loop carries beside the physics."""

    memory: Any
    """The controller's."""
    actuation: Actuation


def at_rest(
    workcell: Workcell,
    disturbances: Disturbances,
    qpos: Float[Any, " joints"],
    substeps: int = 1,
    centered: bool = False,
) -> Actuation:
    """The state before the first command.

    The physics takes `substeps` in a control step, with its forces at the start of each, or at its
    middle if `centered`.
    """
    xp, zero, delay = qpos.__array_namespace__(), np.zeros(len(qpos)), disturbances.delay
    if workcell.servo:
        times = (np.arange(substeps) + centered / 2) * workcell.control_step / substeps
        # A model that was fitted to the commands themselves has the delay and the filter in it.
        own = workcell.actuator and not workcell.actuator.set_points
        delay, lag = (0 * delay, 0 * delay + NO_LAG) if own else (delay, disturbances.lag)
        held, response = qpos, timing.servo_response(workcell, delay, lag, times)
    elif workcell.imperfections.delay:
        held, response = zero, timing.torque_response(workcell, delay, substeps)
    else:
        history = workcell.actuator and workcell.actuator.at_rest()
        return Actuation(zero, np.tile(zero, (workcell.imperfections.delay_steps, 1)), history)
    pending = xp.stack([held] * (timing.commands_kept(workcell) - 1))
    rest = Actuation(held, pending, None, xp.stack([held, zero]), response)
    if workcell.servo and workcell.actuator:
        times = xp.asarray(times - workcell.control_step / 2)
        return rest._replace(history=workcell.actuator.at_rest(qpos), times=times)
    return rest


def measure(
    workcell: Workcell, disturbances: Disturbances, truth: Observation, step: Any
) -> Observation:
    """What the controller is told at a control step: with noise, and in the base frame."""
    told = truth
    if any(workcell.imperfections):  # XLA would still draw the noise, and multiply it by zero
        told = truth._replace(
            qvel=truth.qvel + disturbances.joint_speed_noise[step],
            target_pos=truth.target_pos
            + (disturbances.target_offset + disturbances.target_noise[step]),
            target_vel=truth.target_vel + disturbances.target_speed_noise[step],
            target_yaw=workcell.socket.yaw
            and truth.target_yaw + disturbances.target_yaw_noise[step],
        )
    if not workcell.hangs:
        return told
    mount = workcell.mount
    return told._replace(target_pos=told.target_pos @ mount, target_vel=told.target_vel @ mount)


def actuate(
    workcell: Workcell,
    disturbances: Disturbances,
    actuation: Actuation,
    command: Command,
    qvel: Any,
    holding: Any = 0.0,
    qpos: Any = None,
) -> tuple[Drive, Actuation]:
    """What drives the motors in one control step.

    A torque passes the delay, the limit, any fitted actuator, and then the gain. `holding` is the
    torque that holds the arm up, which counts against the limit. The physics does all that for a
    servo. A fitted servo, which needs `qpos`, turns the filtered targets into set points.
    """
    xp, limit = qvel.__array_namespace__(), workcell.arm.torque_limit
    if not workcell.servo:
        command = xp.minimum(xp.maximum(command, -limit), limit)
    queue = xp.concatenate([actuation.pending, command[None]])
    drive, after = queue[0], actuation._replace(pending=queue[1:])
    if actuation.response is not None and actuation.servo is not None:
        # Relative to the newest command, since float32 would lose the small differences.
        position, speed = actuation.servo
        state = xp.concatenate([(position - command)[None], speed[None], queue - command])
        rows = (actuation.response[..., None] * state).sum(-2)  # in the order that C sums in
        drive, after = (
            command + rows[:-2],
            after._replace(servo=xp.stack([command + rows[-2], rows[-1]])),
        )
    if workcell.servo and workcell.actuator:
        drive, after = _fitted_servo(workcell, disturbances, after, qpos, qvel)
    if workcell.servo:
        return drive, after._replace(acting=command)
    drive = xp.minimum(xp.maximum(drive, -limit - holding), limit - holding)
    after = after._replace(acting=drive if drive.ndim == 1 else drive[-1])
    if workcell.actuator:
        past, misfit = xp.asarray(actuation.history), disturbances.misfit
        drive, history = workcell.actuator.respond(past, drive, qvel, misfit=misfit)
        after = after._replace(history=history)
    return disturbances.torque_gain * drive if workcell.imperfections.torque_gain else drive, after


def control(
    workcell: Workcell,
    disturbances: Disturbances,
    controller: Callable[[Any, Observation], tuple[Command, Any]],
    state: LoopState,
    truth: Observation,
    step: Any,
    holding: Any = 0.0,
    transform: Callable[[Any], Any] = lambda function: function,
) -> tuple[Drive, Command, LoopState]:
    """One control step. `controller(memory, observation)` gives a command and its next memory.

    Training may compile the plant, through `transform`.
    """
    command, memory = controller(state.memory, measure(workcell, disturbances, truth, step))
    pose = {"qpos": truth.qpos} if workcell.actuator else {}
    plant = transform(functools.partial(actuate, workcell, disturbances, holding=holding, **pose))
    drive, after = plant(state.actuation, command, truth.qvel)
    return drive, command, LoopState(memory, after)


def _fitted_servo(
    workcell: Workcell, disturbances: Disturbances, actuation: Actuation, qpos: Any, qvel: Any
) -> tuple[Drive, Actuation]:
    """Set points toward which the physics' spring and damper give the fitted model's torque."""
    model, arm, step, load = workcell.actuator, workcell.arm, workcell.control_step, 0.0
    assert model is not None
    assert actuation.servo is not None
    assert actuation.times is not None
    if not model.compensated:  # the physics holds the arm up, and this servo must do that itself
        load = -gravity_torque(arm.weights, forward_kinematics(arm.chain, qpos))
    goal, (stiffness, damping) = actuation.servo[0], workcell.servo_gains
    torque, past = model.respond(actuation.history, goal, qvel, qpos, load, disturbances.misfit)
    # The set point travels with the reference, since a staircase would saturate the torque.
    before, after = reference_of(past, -2), reference_of(past)
    travel = after.position - before.position + damping / stiffness * (after.speed - before.speed)
    middle = qpos + step / 2 * qvel + (torque + load) / stiffness
    return middle + actuation.times[:, None] * travel / step, actuation._replace(history=past)
