"""The torque on each joint, from its driving signal: a linear motor, friction and the network."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from jaxtyping import Float

from mjx_insert.actuator.model.friction import (
    Friction,
    clip_symmetric,
    friction_limit,
    regularised_coulomb,
    solve_friction_state,
    temperature_factor,
)
from mjx_insert.actuator.model.network import (
    InputFrames,
    NetworkWeights,
    Summary,
    summarise,
    torque_head,
)
from mjx_insert.actuator.model.servo import (
    Commands,
    CommandTiming,
    FilteredCommand,
    PositionLoop,
    filter_joint_target,
    filter_torque_command,
    servo_torque,
)
from mjx_insert.actuator.model.table import TableTop
from mjx_insert.controller.config import AnyArray
from mjx_insert.geometry.kinematics import Joints, array_namespace

# The columns of `raw_inputs`. Only a model that reads goals has the position error.
SIGNAL = 0
VELOCITY = 1
DIRECTION = 2
LOAD = 3
POSITION_ERROR = 4

# Indices of the drive's state columns, which follow the input columns in a `History`.
_COMMAND = -4
_FILTER_POSITION = -3
_FILTER_SPEED = -2
_FRICTION_STATE = -1

_MAX_STANDARD_SCORE = 10.0

type Inputs = Float[AnyArray, "*rows joints inputs"]
"""The inputs of each joint in SI units, as `raw_inputs` gives them."""
type History = Float[AnyArray, "FRAMES joints columns"]
"""The inputs of the last few frames, oldest first. With `Drive.friction`, four columns of state
follow them: the command, the position and the speed of its filter, and the friction state."""


class Drive(NamedTuple):
    """The classical model of each joint's motor and gear, in SI units."""

    gain: Joints
    """Torque in N m for one unit of the driving signal. For a servo, it is the stiffness."""
    bias: Joints
    """Constant torque in N m."""
    coulomb: Joints
    """Coulomb friction in N m, at high speed and with no load on the gear."""
    viscous: Joints
    """Viscous friction in N m s/rad."""
    armature: Joints
    """Reflected inertia of the rotor at the joint, in kg m^2."""
    goal_stiffness: Joints
    """Stiffness in N m/rad of a spring toward the position `goal - error_per_effort * effort`. It
    is 0 unless the model reads both a goal and a measured effort."""
    error_per_effort: Joints
    """Position error (goal less position) of the servo in rad, for one unit of measured effort."""
    friction: Friction | None = None
    """The full friction law, or None for Coulomb friction with no state."""
    timing: CommandTiming | None = None
    """The delay and the lag of commands, or None for a measured effort, which acts at once."""
    servo: PositionLoop | None = None
    """The position loop of a drive that takes joint targets."""

    @property
    def coefficients(self) -> tuple[Joints, ...]:
        """The fields from `gain` to `error_per_effort`, which every drive has."""
        return self[: self._fields.index("friction")]


class Scales(NamedTuple):
    """The normalisation constants of the network, measured on the training logs."""

    center: Float[AnyArray, "joints inputs"]
    """Mean of each input."""
    spread: Float[AnyArray, "joints inputs"]
    """Standard deviation of each input."""
    torque: Joints
    """Typical torque in N m that the drive leaves unexplained."""
    inertia: Joints
    """Smallest effective link inertia of each joint over the logged poses, in kg m^2."""
    force: Float[AnyArray, ""]
    """Typical contact force along each axis, in N."""


class Motor(NamedTuple):
    """All parameters from which a model computes joint torques: the drive and the network."""

    drive: Drive
    """The classical part of the model."""
    scales: Scales
    """The scales of the network's inputs and outputs."""
    weights: NetworkWeights | None
    """The network that corrects the drive, or None for the drive alone."""
    table: TableTop | None = None
    """A table top that the flange pressed on in the logs, if any. Only replays of logs simulate
    it."""


class EncodedFrames(NamedTuple):
    """The last `FRAMES` frames, standardised and encoded as input for the network's heads."""

    frames: InputFrames
    """Standardised inputs of each frame."""
    summary: Summary
    """The Transformer's encoding of the standardised frames."""


def input_names(source: str, channels: Collection[str]) -> list[str]:
    """Return the name of each column of `raw_inputs`."""
    names = ["signal", "velocity", "direction", "load"]
    if "goal" in channels:
        names += ["error", "error"] if "stiffness" in channels else ["error"]
    return names + _other_channels(source, channels)


def raw_inputs(
    source: str, channels: Mapping[str, Joints], qpos: Joints, qvel: Joints, load: Joints
) -> Inputs:
    """Return the network's inputs before standardisation. Column `SIGNAL` drives the joint.

    The position is left out, or the network would memorise the trajectory of a short log.

    Args:
        source: The name of the channel that drives the joints.
        channels: The values of all channels that the model reads.
        qpos: The joints' positions, in rad.
        qvel: The joints' speeds, in rad/s.
        load: The gravity, Coriolis and centrifugal torque on each joint, in N m.
    """
    xp = array_namespace(qpos)
    errors = []
    if "goal" in channels:
        error = channels["goal"] - qpos
        errors = [error * channels["stiffness"], error] if "stiffness" in channels else [error]
    others = [channels[name] for name in _other_channels(source, channels)]
    signal = errors[0] if source == "goal" else channels[source]
    return xp.stack([signal, qvel, xp.tanh(qvel / 0.05), load, *errors, *others], -1)


def standardise(scales: Scales, inputs: Inputs) -> Inputs:
    """Return the inputs as standard scores, with outliers clipped."""
    return clip_symmetric((inputs - scales.center) / scales.spread, _MAX_STANDARD_SCORE)


def initial_history(drive: Drive, inputs: InputFrames, commands: Commands, qpos: Joints) -> History:
    """Return the `History` for these inputs, with the filter and friction at steady state."""
    if drive.friction is None:
        return inputs
    xp = array_namespace(inputs)
    zeros = 0 * commands
    filter_position = zeros + qpos if drive.servo else commands
    filter_speed = zeros + inputs[-1, :, VELOCITY]
    friction_state = zeros + inputs[-1, :, DIRECTION]
    state = xp.stack([commands, filter_position, filter_speed, friction_state], -1)
    return xp.concatenate([inputs, state], -1)


def reference_of(history: History, frame: int = -1) -> FilteredCommand:
    """Return the command filter's state after a frame of the history, by default the newest."""
    return FilteredCommand(history[frame, :, _FILTER_POSITION], history[frame, :, _FILTER_SPEED])


def encode_frames(motor: Motor, heads: int, history: History, inputs: Inputs) -> EncodedFrames:
    """Run the Transformer, with `heads` attention heads, on the history and the newest inputs."""
    assert motor.weights is not None
    past_inputs = history[..., : inputs.shape[-1]]
    frames = standardise(motor.scales, _shift_in(past_inputs, inputs))
    return EncodedFrames(frames, summarise(motor.weights, heads, frames))


def joint_torque(
    motor: Motor,
    step: float,
    history: History,
    inputs: Inputs,
    channels: Mapping[str, Joints],
    qpos: Joints,
    encoded: EncodedFrames | None,
    misfit: Float[AnyArray, "3 joints"] | None = None,
) -> tuple[Joints, History]:
    """Return the torque in N m to hold for the coming step, and the history after that step.

    The simulator must use `rotor_inertia` as its armature and `joint_damping` as its damping.

    Args:
        motor: The model's parameters.
        step: The length of the step, in s.
        history: The frames before this one.
        inputs: This frame's `raw_inputs`.
        channels: This frame's values of the channels that the model reads.
        qpos: The joints' positions, in rad.
        encoded: The result of `encode_frames`, or None for the drive alone.
        misfit: A perturbation of the model, in three rows: a relative error of the motor's torque,
            an added friction in N m and an added torque in N m. It is ignored unless the drive has
            the full friction law.
    """
    drive = motor.drive
    scales = motor.scales
    signal = inputs[:, SIGNAL]
    qvel = inputs[:, VELOCITY]
    load = inputs[:, LOAD]
    # The slice is empty if the inputs end before it, and `goal_stiffness` is 0 without a goal.
    position_error = inputs[:, POSITION_ERROR : POSITION_ERROR + 1].sum(-1)
    offset = drive.bias + drive.goal_stiffness * (position_error - drive.error_per_effort * signal)
    friction_scale = 1.0
    if motor.weights is not None and encoded is not None:
        correction, friction_scale = torque_head(motor.weights, encoded.summary, encoded.frames)
        offset = offset + scales.torque * correction

    friction = drive.friction
    if friction is None:
        torque = drive.gain * signal + offset
        limit = friction_scale * drive.coulomb
        stopping_torque = (scales.inertia + drive.armature) * qvel / step + torque + load
        dry_friction = limit * regularised_coulomb(limit, stopping_torque)
        return torque - dry_friction, _shift_in(history, inputs)

    xp = array_namespace(inputs)
    command = channels["goal"] if drive.servo else signal
    effort, filtered = _motor_torque(drive, step, history, command, channels, qpos, qvel)
    thermal = temperature_factor(friction, channels.get("temperature"))
    viscous = thermal * drive.viscous * qvel

    # The gear's load is the effort less the motor's friction and inertia in the previous step.
    state = history[-1, :, _FRICTION_STATE]
    rotor_torque = drive.armature * (qvel - history[-1, :, VELOCITY]) / step
    motor_losses = thermal * drive.coulomb * state + viscous + rotor_torque
    gear_load = effort - motor_losses
    limit = friction_scale * thermal * friction_limit(friction, drive.coulomb, gear_load, qvel)
    if misfit is not None:
        gain_error, friction_error, torque_error = misfit
        offset = offset + gain_error * effort + torque_error
        limit = xp.maximum(limit + friction_error, 0)

    torque = effort + offset - viscous
    inertia = scales.inertia + rotor_inertia(drive, step)
    stopping_torque = inertia * qvel / step + torque + load
    mobility = step**2 / inertia
    state = solve_friction_state(friction.presliding, state, limit, stopping_torque, mobility)
    drive_state = xp.stack([command, filtered.position, filtered.speed, state], -1)
    history = _shift_in(history, xp.concatenate([inputs, drive_state], -1))
    return torque - limit * state + joint_damping(drive) * qvel, history


def joint_damping(drive: Drive) -> Joints:
    """Return the damping that the simulator must apply, in N m s/rad."""
    return drive.viscous + drive.servo.damping if drive.servo else drive.viscous


def rotor_inertia(drive: Drive, step: float) -> Joints:
    """Return the armature that the simulator must apply, in kg m^2.

    It is the rotor's inertia plus a term that makes the integrator evaluate the damping, and any
    servo's spring, at the middle of the step. That gives the trapezoidal rule, which is of second
    order and stable at any stiffness.
    """
    spring = step**2 / 4 * drive.gain if drive.servo else 0.0
    return drive.armature + step / 2 * joint_damping(drive) + spring


def _other_channels(source: str, channels: Collection[str]) -> list[str]:
    """Return the names of the channels that are fed in unchanged, such as the temperature."""
    return [name for name in sorted(channels) if name not in ("goal", source)]


def _shift_in(frames: AnyArray, newest: AnyArray) -> AnyArray:
    """Return the frames with the newest appended and the oldest dropped."""
    return array_namespace(newest).concatenate([frames[1:], newest[None]])


def _motor_torque(
    drive: Drive,
    step: float,
    history: History,
    command: Joints,
    channels: Mapping[str, Joints],
    qpos: Joints,
    qvel: Joints,
) -> tuple[Joints, FilteredCommand]:
    """Return the motor's mean torque over the coming step, and the filter's state after it."""
    before = reference_of(history)
    if drive.timing is None:
        return drive.gain * command, before
    commands = _shift_in(history[..., _COMMAND], command)
    if drive.servo is None:
        mean, after = filter_torque_command(drive.timing, step, commands, before)
        return drive.gain * mean, after
    after = filter_joint_target(drive.timing, step, commands, before)
    stiffness = drive.gain * channels.get("stiffness", 1.0)
    return servo_torque(drive.servo, stiffness, step, before, after, qpos, qvel), after
