"""The two ways to command an arm: by joint torques, and by joint targets for its own servo.

Each interface owns the state that it carries between steps, the inputs that it adds for the
network, and the map from the network's outputs to a command. Nothing in that state is learned:
these are ordinary filters, which let the network cope with delay, noise and contact.
"""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PolicyConfig, ServoConfig
from mjx_insert.controller.features import (
    POSE_ERRORS,
    Observation,
    StateFeatures,
    homing_features,
    tip_errors,
)
from mjx_insert.geometry.kinematics import Joints, array_namespace, forward_kinematics

# The weight of the newest step in each running mean.
_RESIDUAL_RATE = 0.25
_ERROR_RATE = 0.15
_OFFSET_RATE = 0.25

# The magnitudes that are scaled to 1 in the network's inputs.
_RESIDUAL_SCALE = 0.15  # of a torque limit
_MEAN_RESIDUAL_SCALE = 0.05  # of a torque limit
_LATENCY_SCALE = 0.015  # s

# The regulariser of the latency's least-squares fit, in (rad/s)². When the sum of squared speeds
# equals it, the estimate is shrunk by half.
_LATENCY_PRIOR = 0.2


class ControlInterface[State](Protocol):
    """A type of command, torque or position, with the filter state needed to compute it."""

    @property
    def name(self) -> Literal["torque", "position"]:
        """The interface's name, as a cell file gives it."""

    @property
    def unit(self) -> str:
        """The unit of a command."""

    @property
    def delay_steps(self) -> int:
        """Number of steps after the reading of a state at which its command must begin to act."""

    @property
    def bounds(self) -> Float[np.ndarray, "2 joints"]:
        """The lowest and the highest command of each joint."""

    def initial_state(self) -> State:
        """Return the state at the start of an episode, which is all zeros."""

    def observe(
        self, state: State, observation: Observation, features: StateFeatures, started: AnyArray
    ) -> tuple[list[AnyArray], State]:
        """Return the inputs that this interface appends to the network's, and the updated state.

        Args:
            state: The state after the previous step's command.
            observation: The filtered observation, in the cell frame.
            features: The features of that observation.
            started: An array that holds 0 in an episode's first step, and 1 afterwards.
        """

    def command(self, state: State, outputs: Joints, gravity_torque: Joints | None) -> Joints:
        """Return the command for the network's outputs: torques in N m, or joint targets in rad."""

    def advance(self, state: State, command: Joints) -> State:
        """Return the state after a command was sent."""


def control_interface(config: PolicyConfig) -> ControlInterface:
    """Return the interface of the controller that has this configuration."""
    return PositionInterface(config, config.servo) if config.servo else TorqueInterface(config)


class TorqueState(NamedTuple):
    """The state of a torque controller: its recent commands and its disturbance estimates."""

    qvel: Joints
    """The joint speeds at the last observation, in rad/s."""
    mean_residual: Joints
    """The running mean of the estimated disturbance torque, as a fraction of each limit."""
    mean_error: Float[AnyArray, " pose_errors"]
    """The running mean of the pose part of `fine_errors`, which serves as an integral term."""
    commands: Float[AnyArray, " history"]
    """The recent torque commands in N m, concatenated newest first. The oldest has just acted."""


class TorqueInterface:
    """The `ControlInterface` of joint torques, which leave out gravity compensation.

    It keeps no state if `PolicyConfig.memory` is None.
    """

    name: Literal["torque"] = "torque"
    unit = "N m"

    def __init__(self, config: PolicyConfig) -> None:
        self._config = config

    @property
    def delay_steps(self) -> int:
        """Number of steps after the reading of a state at which its torque must begin to act."""
        settings = self._config.memory
        return len(settings.command_gain) // self._config.joints - 1 if settings else 0

    @property
    def bounds(self) -> Float[np.ndarray, "2 joints"]:
        """The lowest and the highest torque of each joint, in N m."""
        return np.outer([-1, 1], self._config.torque_limit)

    def initial_state(self) -> TorqueState | None:
        """Return the state at the start of an episode, or None if the controller keeps none."""
        settings = self._config.memory
        if settings is None:
            return None
        return TorqueState(
            qvel=np.zeros(self._config.joints),
            mean_residual=np.zeros(self._config.joints),
            mean_error=np.zeros(POSE_ERRORS),
            commands=np.zeros(len(settings.command_gain)),
        )

    def observe(
        self,
        state: TorqueState | None,
        observation: Observation,
        features: StateFeatures,
        started: AnyArray,
    ) -> tuple[list[AnyArray], TorqueState | None]:
        """Return this interface's network inputs, and the updated state.

        The inputs are the homing features, the disturbance estimates, the mean error and the past
        commands.
        """
        inputs = homing_features(self._config, observation)
        settings = self._config.memory
        if settings is None or state is None:
            return inputs, None
        qvel = observation.qvel
        xp = array_namespace(qvel)
        # Estimate the disturbance (friction, load or contact): the torque implied by the last
        # step's acceleration, minus the command that acted.
        residual = settings.inertia @ (qvel - state.qvel) - state.commands[-len(qvel) :]
        residual = residual * started / self._config.torque_limit
        mean_residual = state.mean_residual + _RESIDUAL_RATE * (residual - state.mean_residual)
        error = features.fine_errors[:POSE_ERRORS]
        mean_error = state.mean_error + _ERROR_RATE * (error - state.mean_error)
        scaled = xp.concatenate([residual / _RESIDUAL_SCALE, mean_residual / _MEAN_RESIDUAL_SCALE])
        inputs += [xp.tanh(scaled), mean_error, state.commands * settings.command_gain]
        return inputs, TorqueState(qvel, mean_residual, mean_error, state.commands)

    def command(
        self, state: TorqueState | None, outputs: Joints, gravity_torque: Joints | None
    ) -> Joints:
        """Return torques in N m that leave room within the limits for the gravity torque."""
        torque = to_torque(self._config, outputs)
        if self._config.gravity is None or gravity_torque is None:
            return torque
        limit = self._config.gravity.limit
        return clip(torque, -limit - gravity_torque, limit - gravity_torque)

    def advance(self, state: TorqueState | None, command: Joints) -> TorqueState | None:
        """Return the state with a new torque at the front of its history."""
        if state is None:
            return None
        commands = array_namespace(command).concatenate([command, state.commands[: -len(command)]])
        return TorqueState(state.qvel, state.mean_residual, state.mean_error, commands)


def to_torque(config: PolicyConfig, outputs: Joints) -> Joints:
    """Return the network's outputs as joint torques in N m, within the limits."""
    return config.torque_limit * array_namespace(outputs).tanh(config.output_gain * outputs)


def clip(values: Joints, low: Joints, high: Joints) -> Joints:
    """Return values within bounds, by operations that the C tracer has."""
    xp = array_namespace(values)
    return xp.minimum(xp.maximum(values, low), high)


class JointReference(NamedTuple):
    """The state of a position controller: its last targets, and how the arm trails them.

    The network steers the targets, which respond at once. A model of the nominal servo runs beside
    the arm, and the difference between the two gives the arm's true latency.
    """

    position: Joints
    """The last joint targets, in rad."""
    speed: Joints
    """The targets' speed, in rad/s."""
    acceleration: Joints
    """The targets' acceleration, in rad/s²."""
    model_lead: Joints
    """The joint angles of the nominal servo model minus the targets, in rad."""
    model_speed: Joints
    """The joint speeds of the nominal servo model, in rad/s."""
    latency_sums: Float[AnyArray, "2"]
    """The sums of the latency's least-squares fit: of lag times speed, and of speed squared."""
    offset: Joints
    """The arm's offset in rad that the latency does not explain: friction, load and twist."""

    @property
    def extra_latency(self) -> Float[AnyArray, "1"]:
        """The arm's estimated latency less the nominal one, in seconds."""
        return self.latency_sums[:1] / (self.latency_sums[1:] + _LATENCY_PRIOR)


class PositionInterface:
    """The `ControlInterface` of joint targets, whose acceleration the network chooses."""

    name: Literal["position"] = "position"
    unit = "rad"
    delay_steps = 0

    def __init__(self, config: PolicyConfig, servo: ServoConfig) -> None:
        self._config = config
        self._servo = servo

    @property
    def bounds(self) -> Float[np.ndarray, "2 joints"]:
        """The lowest and the highest target of each joint, in rad."""
        return self._servo.joint_range

    def initial_state(self) -> JointReference:
        """Return the state at the start of an episode."""
        return initial_reference(self._config.joints)

    def observe(
        self,
        state: JointReference,
        observation: Observation,
        features: StateFeatures,
        started: AnyArray,
    ) -> tuple[list[AnyArray], JointReference]:
        """Return this interface's network inputs, and the updated state.

        The inputs are the tip's errors as predicted from the targets, the targets' speed and
        acceleration, the estimated extra latency and the homing features. The predicted errors
        respond to a command with no delay, unlike the measured ones.
        """
        config = self._config
        servo = self._servo
        reference = observe_arm(state, observation.qpos, started)
        # Predict the joint angles in the steady state, as if the targets had always moved at their
        # present speed.
        latency = servo.latency + reference.extra_latency
        qpos = reference.position - latency * reference.speed + reference.offset
        settled = observation._replace(qpos=qpos, qvel=reference.speed)
        errors = tip_errors(config, forward_kinematics(config.chain, qpos), settled)
        inputs = [
            errors * config.gain[-len(errors) :],
            array_namespace(errors).tanh(errors * config.fine_gain),
            2 * reference.speed / servo.speed_limit,
            reference.acceleration / servo.acceleration_limit,
            reference.extra_latency / _LATENCY_SCALE,
        ]
        return inputs + homing_features(config, settled), reference

    def command(
        self, state: JointReference, outputs: Joints, gravity_torque: Joints | None
    ) -> Joints:
        """Return targets in rad: a bounded acceleration, integrated within the joints' limits."""
        servo = self._servo
        limit = servo.acceleration_limit
        saturation = array_namespace(outputs).tanh(outputs.dot(servo.output_map) / limit)
        return accelerated_targets(servo, state, limit * saturation)

    def advance(self, state: JointReference, command: Joints) -> JointReference:
        """Return the state after new targets."""
        return advance_reference(self._servo, state, command)


def accelerated_targets(
    servo: ServoConfig, reference: JointReference, acceleration: Joints
) -> Joints:
    """Return the next targets in rad for an acceleration in rad/s², within the joints' limits."""
    speed = reference.speed + servo.step * acceleration
    speed = clip(speed, -servo.speed_limit, servo.speed_limit)
    lowest, highest = servo.joint_range
    return clip(reference.position + servo.step * speed, lowest, highest)


def initial_reference(joints: int) -> JointReference:
    """Return the reference at the start of an episode, which is all zeros."""
    return JointReference(
        position=np.zeros(joints),
        speed=np.zeros(joints),
        acceleration=np.zeros(joints),
        model_lead=np.zeros(joints),
        model_speed=np.zeros(joints),
        latency_sums=np.zeros(2),
        offset=np.zeros(joints),
    )


def observe_arm(reference: JointReference, qpos: Joints, started: AnyArray) -> JointReference:
    """Update the estimates of latency and offset from the arm's joint angles in rad.

    In an episode's first step, `started` is 0, and the targets are initialised to `qpos`.
    """
    xp = array_namespace(qpos)
    speed = reference.model_speed
    position = xp.where(started > 0, reference.position, qpos)
    lag = position - qpos + reference.model_lead  # rad by which the arm trails the servo model
    terms = xp.concatenate([lag.dot(speed)[None], speed.dot(speed)[None]])
    reference = reference._replace(position=position, latency_sums=reference.latency_sums + terms)
    unexplained = reference.extra_latency * speed - lag - reference.offset
    return reference._replace(offset=reference.offset + _OFFSET_RATE * unexplained)


def advance_reference(
    servo: ServoConfig, reference: JointReference, targets: Joints
) -> JointReference:
    """Return the reference with new `targets` in rad, and the servo model advanced by one step."""
    change = targets - reference.position
    speed = change / servo.step
    acceleration = (speed - reference.speed) / servo.step
    rows = [reference.model_lead - change, reference.model_speed, speed, acceleration]
    model = servo.response @ array_namespace(targets).concatenate(rows).reshape(4, -1)
    return JointReference(
        position=targets,
        speed=speed,
        acceleration=acceleration,
        model_lead=model[0],
        model_speed=model[1],
        latency_sums=reference.latency_sums,
        offset=reference.offset,
    )
