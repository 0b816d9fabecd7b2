"""The arm's side of its two interfaces: what becomes of a torque command, and of a joint target.

Each interface defines the state between a command and the motors, how that state advances, the
torque that training's physics applies, and what scoring changes in MuJoCo's model and reads from
it. The code runs on arrays of NumPy, of JAX and of the C tracer. `controller.interfaces` is the
controller's side.

A delay and a servo's filter are linear, so one response matrix for each episode applies both
exactly, and gives a row for each physics step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float
from mujoco import MjModel

from mjx_insert.actuator.model.drive import reference_of
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.model.servo import follow_ramp
from mjx_insert.cell.episodes import working_mass
from mjx_insert.cell.randomization import Disturbances
from mjx_insert.cell.scene.models import servo_inertia
from mjx_insert.cell.workcell import ServoSettings, Workcell
from mjx_insert.geometry.kinematics import (
    Joints,
    array_namespace,
    forward_kinematics,
    gravity_torque,
)

if TYPE_CHECKING:
    import jax

_NO_LAG = 1e-6  # s, for a filter that passes its input through
_DELAY_HEADROOM = 0.1  # of the delay's range, since training draws past its ends

type SensorReader = Callable[[str], Float[np.ndarray, "rows size"]]
"""A function from the name of a MuJoCo sensor to its value at every physics step."""


class TorqueArmState[A](NamedTuple):
    """The torque interface's state: the delay line, and any fitted actuator's history."""

    acting: Float[A, " joints"]
    """The torque that acts at the end of this control step, in N m."""
    pending: Float[A, "commands joints"]
    """The recent commands in N m that the delay still holds, oldest first."""
    response: Float[A, "substeps commands+1"] | None
    """Each command's weight in each physics step, or None for a delay of whole control steps."""
    history: Float[A, "FRAMES joints columns"] | None
    """The memory of a fitted actuator model."""


class PositionArmState[A](NamedTuple):
    """The position interface's state: the delay line and the servo's filter."""

    acting: Float[A, " joints"]
    """The newest joint targets, in radians."""
    pending: Float[A, "commands joints"]
    """The earlier targets that may still act, oldest first."""
    response: Float[A, "substeps+2 commands+3"]
    """The linear map from the filter's state and the targets to set points and the next state."""
    filter: Float[A, "2 joints"]
    """The position of the servo's filter in radians, and its speed in rad/s."""
    history: Float[A, "FRAMES joints columns"] | None = None
    """The memory of a fitted actuator model."""
    times: Float[A, " substeps"] | None = None
    """The times of a fitted servo's set points, in seconds from the middle of the control step."""


type ArmState = TorqueArmState | PositionArmState
"""The state of either interface."""


class ArmInterface[State](Protocol):
    """How the simulated arm turns one kind of command, torque or position, into motor input."""

    @property
    def name(self) -> Literal["torque", "position"]:
        """The interface's name, as a cell file gives it."""

    @property
    def commands(self) -> str:
        """The plural noun for this interface's commands in messages, such as "torques"."""

    @property
    def acts_within_step(self) -> bool:
        """Whether the controls vary within a control step, from a servo or a fractional delay.

        The state of such an interface is not all zeros at rest.
        """

    def initial_state(
        self, disturbances: Disturbances, qpos: Joints, substeps: int = 1, centered: bool = False
    ) -> State:
        """Return the state of an arm at rest in a pose, before the first command.

        `substeps` is the number of physics steps in a control step. The forces are evaluated at the
        start of each physics step, or at its middle if `centered`.
        """

    def step(
        self,
        disturbances: Disturbances,
        state: State,
        command: Joints,
        qpos: Joints,
        qvel: Joints,
        gravity: Joints | float = 0.0,
    ) -> tuple[Joints, State]:
        """Return the physics' controls for one control step, and the next state.

        The controls are one row for the whole step, or one for each substep. `gravity` is the
        torque in N m that holds the arm up.
        """

    def servo_torque(
        self, timestep: float, disturbances: Disturbances, error: jax.Array, speed: jax.Array
    ) -> jax.Array | None:
        """Return the torque in N m that training applies, or None if the controls are that torque.

        `error` is the controls less the motors' angles, and `speed` is the motors' speed.
        """

    def disturb_model(self, model: MjModel, disturbances: Disturbances) -> None:
        """Change a scoring model in place, for the motor disturbances that `step` leaves out."""

    def scored_torques(
        self, read: SensorReader, command: np.ndarray, acting: np.ndarray, gravity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each control step's motor torque in N m, without and with the gravity torque."""


def arm_interface(workcell: Workcell) -> ArmInterface:
    """Return the interface of a cell's arm."""
    if workcell.servo is None:
        return TorqueArm(workcell)
    if workcell.actuator is None:
        return PositionArm(workcell, workcell.servo)
    return FittedPositionArm(workcell, workcell.servo, workcell.actuator)


def _commands_kept(workcell: Workcell) -> int:
    """Return how many commands can act in one control step."""
    low, high = workcell.delay
    return int((high + _DELAY_HEADROOM * (high - low)) / workcell.control_step) + 3


def _weighted_rows(response: Joints, rows: Joints) -> Joints:
    """Return `response @ rows`, summed in the order that the generated C sums in."""
    return (response[..., None] * rows).sum(-2)


class TorqueArm:
    """The `ArmInterface` of joint torques without gravity.

    A command goes through the delay, the torque limit, any fitted actuator model, and then the
    motor's gain.
    """

    name: Literal["torque"] = "torque"
    commands = "torques"

    def __init__(self, workcell: Workcell) -> None:
        self._workcell = workcell

    @property
    def acts_within_step(self) -> bool:
        """Whether the delay can be a fraction of a control step."""
        return self._workcell.imperfections.delay is not None

    def initial_state(
        self, disturbances: Disturbances, qpos: Joints, substeps: int = 1, centered: bool = False
    ) -> TorqueArmState:
        """Return the state in which no torque has been commanded."""
        workcell = self._workcell
        zero = np.zeros(len(qpos))
        history = workcell.actuator and workcell.actuator.at_rest()
        if not self.acts_within_step:
            pending = np.tile(zero, (workcell.imperfections.delay_steps, 1))
            return TorqueArmState(zero, pending, None, history)
        pending = np.tile(zero, (_commands_kept(workcell) - 1, 1))
        return TorqueArmState(zero, pending, self._response(disturbances.delay, substeps), history)

    def step(
        self,
        disturbances: Disturbances,
        state: TorqueArmState,
        command: Joints,
        qpos: Joints,
        qvel: Joints,
        gravity: Joints | float = 0.0,
    ) -> tuple[Joints, TorqueArmState]:
        """Return the motors' torques in N m and the next state. The limit includes gravity."""
        workcell = self._workcell
        xp = qvel.__array_namespace__()
        limit = workcell.arm.torque_limit
        command = xp.minimum(xp.maximum(command, -limit), limit)
        queue = xp.concatenate([state.pending, command[None]])
        if state.response is None:
            torque = queue[0]
        else:
            # Relative to the newest command, since float32 would lose the small differences.
            torque = command + _weighted_rows(state.response, queue - command)
        torque = xp.minimum(xp.maximum(torque, -limit - gravity), limit - gravity)
        state = state._replace(acting=torque if torque.ndim == 1 else torque[-1], pending=queue[1:])
        if workcell.actuator:
            past = xp.asarray(state.history)
            misfit = disturbances.misfit
            torque, history = workcell.actuator.respond(past, torque, qvel, misfit=misfit)
            state = state._replace(history=history)
        if workcell.imperfections.torque_gain:
            torque = disturbances.torque_gain * torque
        return torque, state

    def servo_torque(
        self, timestep: float, disturbances: Disturbances, error: jax.Array, speed: jax.Array
    ) -> None:
        """Return None, since the controls are the torque."""

    def disturb_model(self, model: MjModel, disturbances: Disturbances) -> None:
        """Leave the model as it is, since `step` applies the motors' gain."""

    def scored_torques(
        self, read: SensorReader, command: np.ndarray, acting: np.ndarray, gravity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's commanded torque, and the acting torque plus gravity's, in N m."""
        return command, acting + gravity

    def _response(self, delay: Joints, substeps: int) -> Joints:
        """Return the weights that give each physics step the mean of the delayed torque in it."""
        xp = array_namespace(delay)
        ages = np.arange(_commands_kept(self._workcell))[::-1]
        onsets = substeps * (delay / self._workcell.control_step - ages)
        onsets = onsets - np.arange(substeps)[:, None]
        return xp.clip(onsets + substeps, 0, 1) - xp.clip(onsets, 0, 1)


class PositionArm:
    """The `ArmInterface` of joint targets, which the arm's own servo follows.

    The targets are interpolated linearly, delayed, and passed through a critically damped filter.
    The physics then applies the servo's spring and damper, its gain and the torque limit.
    """

    name: Literal["position"] = "position"
    commands = "joint targets"
    acts_within_step = True

    def __init__(self, workcell: Workcell, servo: ServoSettings) -> None:
        self._workcell = workcell
        self._servo = servo

    def initial_state(
        self, disturbances: Disturbances, qpos: Joints, substeps: int = 1, centered: bool = False
    ) -> PositionArmState:
        """Return the state of a servo that has long held this pose."""
        xp = array_namespace(qpos)
        times = self._force_times(substeps, centered)
        return PositionArmState(
            acting=qpos,
            pending=xp.stack([qpos] * (_commands_kept(self._workcell) - 1)),
            response=self._response(disturbances.delay, disturbances.lag, times),
            filter=xp.stack([qpos, np.zeros(len(qpos))]),
        )

    def step(
        self,
        disturbances: Disturbances,
        state: PositionArmState,
        command: Joints,
        qpos: Joints,
        qvel: Joints,
        gravity: Joints | float = 0.0,
    ) -> tuple[Joints, PositionArmState]:
        """Return the set point of each physics step in radians, and the next state."""
        xp = qvel.__array_namespace__()
        queue = xp.concatenate([state.pending, command[None]])
        position, speed = state.filter
        # Relative to the newest command, since float32 would lose the small differences.
        relative = xp.concatenate([(position - command)[None], speed[None], queue - command])
        rows = _weighted_rows(state.response, relative)
        next_filter = xp.stack([command + rows[-2], rows[-1]])
        state = state._replace(acting=command, pending=queue[1:], filter=next_filter)
        return command + rows[:-2], state

    def servo_torque(
        self, timestep: float, disturbances: Disturbances, error: jax.Array, speed: jax.Array
    ) -> jax.Array:
        """Return the servo's PD torque in N m, with the part that accelerates `servo_inertia`.

        The clipping ignores the gravity torque. The loss keeps the total well inside the limit.
        """
        workcell = self._workcell
        stiffness, damping = workcell.servo_gains
        added_inertia = servo_inertia(workcell, timestep)
        limit = workcell.arm.torque_limit * (1 + added_inertia / self._joint_inertia())
        torque = disturbances.torque_gain * (stiffness * error - damping * speed)
        return torque.clip(-limit, limit)

    def disturb_model(self, model: MjModel, disturbances: Disturbances) -> None:
        """Scale the model's position actuators by the motors' gain."""
        model.actuator_gainprm *= disturbances.torque_gain[:, None]
        model.actuator_biasprm *= disturbances.torque_gain[:, None]

    def scored_torques(
        self, read: SensorReader, command: np.ndarray, acting: np.ndarray, gravity: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the servo's peak torque in each control step in N m, without and with gravity."""
        loads = np.hstack([read(f"load_{name}") for name in self._workcell.arm.joint_names])
        loads = loads[:-1].reshape(len(gravity), -1, loads.shape[1])
        peaks = np.take_along_axis(loads, abs(loads).argmax(1)[:, None], 1)[:, 0]
        return peaks - gravity, peaks

    def _joint_inertia(self) -> np.ndarray:
        """Return the inertia in kg m² for which the servo's gains are critically damped."""
        stiffness, damping = self._workcell.servo_gains
        return damping**2 / (4 * stiffness)

    def _force_times(self, substeps: int, centered: bool) -> np.ndarray:
        """Return the time of each physics step's forces, in seconds into the control step."""
        return (np.arange(substeps) + centered / 2) * self._workcell.control_step / substeps

    def _response(self, delay: Joints, lag: Joints, times: np.ndarray) -> Joints:
        """Return `PositionArmState.response`, for set points at these times in the control step.

        Each set point leads the filter's position by the amount that makes a plain spring and
        damper give the torque of the servo's law, with its feedforward of speed and acceleration.
        """
        xp = array_namespace(delay)
        step = self._workcell.control_step
        rate = 2 / lag
        basis = np.eye(_commands_kept(self._workcell) + 2)
        start_position, start_speed = basis[:2]
        commands = basis[2:]
        ages = np.arange(len(commands))[::-1]

        def target(time: Joints) -> Joints:
            """Return the filter's input, which ramps from each command to the next."""
            return xp.maximum(1 - abs((time - delay) / step - 1 + ages), 0) @ commands

        # In each step, one ramp ends and the next begins.
        knot = delay % step
        times = np.append(times, step)[:, None]
        at_knot = target(knot)
        first_slope = (at_knot - target(knot - step)) / step
        second_slope = (target(knot + step) - at_knot) / step
        early = follow_ramp(
            rate, start_position, start_speed, target(0.0), first_slope, xp.minimum(times, knot)
        )
        position, speed = follow_ramp(
            rate, *early, at_knot, second_slope, xp.maximum(times - knot, 0)
        )
        acceleration = rate**2 * (target(times) - position) - 2 * rate * speed
        bandwidth = self._servo.bandwidth
        set_points = position + 2 * speed / bandwidth + acceleration / bandwidth**2
        return xp.concatenate([set_points[:-1], position[-1:], speed[-1:]])


class FittedPositionArm(PositionArm):
    """A `PositionArm` whose servo is a model that was fitted to an arm's logs."""

    def __init__(self, workcell: Workcell, servo: ServoSettings, model: ActuatorModel) -> None:
        super().__init__(workcell, servo)
        self._model = model

    def initial_state(
        self, disturbances: Disturbances, qpos: Joints, substeps: int = 1, centered: bool = False
    ) -> PositionArmState:
        """Return the state of a fitted servo that has long held this pose."""
        if not self._model.set_points:
            # A model that was fitted to the commands themselves has the delay and the filter in it.
            zero = 0 * disturbances.delay
            disturbances = disturbances._replace(delay=zero, lag=zero + _NO_LAG)
        state = super().initial_state(disturbances, qpos, substeps, centered)
        times = self._force_times(substeps, centered) - self._workcell.control_step / 2
        history = self._model.at_rest(qpos)
        return state._replace(history=history, times=array_namespace(qpos).asarray(times))

    def step(
        self,
        disturbances: Disturbances,
        state: PositionArmState,
        command: Joints,
        qpos: Joints,
        qvel: Joints,
        gravity: Joints | float = 0.0,
    ) -> tuple[Joints, PositionArmState]:
        """Return set points at which the physics gives the model's torque, and the next state."""
        _, state = super().step(disturbances, state, command, qpos, qvel)
        assert state.times is not None
        workcell = self._workcell
        step = workcell.control_step
        load = 0.0
        # The physics compensates gravity, but this model expects the load.
        if not self._model.compensated:
            frames = forward_kinematics(workcell.arm.chain, qpos)
            load = -gravity_torque(workcell.arm.weights, frames)
        goal, _ = state.filter
        misfit = disturbances.misfit
        assert state.history is not None
        torque, history = self._model.respond(state.history, goal, qvel, qpos, load, misfit)
        # The set point travels with the reference, since a staircase would saturate the torque.
        stiffness, damping = workcell.servo_gains
        before = reference_of(history, -2)
        after = reference_of(history)
        speed_change = after.speed - before.speed
        travel = after.position - before.position + damping / stiffness * speed_change
        middle = qpos + step / 2 * qvel + (torque + load) / stiffness
        return middle + state.times[:, None] * travel / step, state._replace(history=history)

    def _joint_inertia(self) -> np.ndarray:
        """Return each joint's inertia in kg m². A fitted servo need not be critically damped."""
        return working_mass(self._workcell).diagonal()
