"""From an observation and the memory to the network's inputs."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller import reference as references
from mjx_insert.controller.config import MemoryConfig, PolicyConfig, ServoConfig
from mjx_insert.controller.memory import Memory, TorqueMemory, initial_memory, map_arrays
from mjx_insert.controller.observation import (
    POSE_ERRORS,
    Features,
    Observation,
    errors_of,
    features_of,
    homing_features,
)
from mjx_insert.controller.seat import average_seat, track_seat
from mjx_insert.geometry.kinematics import (
    Frames,
    Joints,
    array_namespace,
    forward_kinematics,
    gravity_torque,
)

_RESIDUAL_RATE, _ERROR_RATE = 0.25, 0.15  # the weight of the newest step in each running mean
_RESIDUAL_SCALE, _MEAN_RESIDUAL_SCALE = 0.15, 0.05  # the shares of a torque limit that count as 1
_SURGE_SCALE, _LATENCY_SCALE = 0.3, 0.015  # the m/s^2 of the belt, and the seconds, that count as 1


class Sensed(NamedTuple):
    """All that a controller has before its network runs."""

    inputs: Float[Any, " inputs"]
    memory: Memory | None
    """`remember` then adds the new command to it."""
    holding: Joints | None
    """The torque that holds the arm up, for a controller that must leave room for it."""


def sense(config: PolicyConfig, memory: Memory | None, observation: Observation) -> Sensed:
    """The raw observation comes first in the inputs, and a torque controller's commands last."""
    xp = array_namespace(observation.qpos)
    frames = forward_kinematics(config.chain, observation.qpos)
    holding = gravity_torque(config.gravity.weights, frames) if config.gravity else None
    if memory is None:
        return Sensed(xp.concatenate(features_of(config, frames, observation)), None, holding)
    # A clock that went back begins a new episode, even if the caller did not reset.
    if xp is not np or observation.time < memory.seat.time[0]:  # only NumPy can branch
        going_on = xp.astype(observation.time >= memory.seat.time, frames.dtype)
        memory = map_arrays(lambda array: going_on * array, memory)
    inputs, memory = _with_memory(config, memory, frames, observation)
    return Sensed(xp.concatenate(inputs), memory, holding)


def input_size(config: PolicyConfig) -> int:
    """How many inputs the network has."""
    joints, point = np.zeros(len(config.torque_limit)), np.zeros(3)
    blank = Observation(joints, joints, point, point, np.zeros(()), np.zeros(()))
    return len(sense(map_arrays(np.asarray, config), initial_memory(config), blank).inputs)


def _with_memory(
    config: PolicyConfig, memory: Memory, frames: Frames, observation: Observation
) -> tuple[list[Any], Memory]:
    (seat, torque, reference), xp = memory, array_namespace(frames)
    begun, inputs = xp.minimum(seat.count, 1), list[Any]()
    if config.tracker:
        seat = track_seat(config.tracker, config.yaw, seat, observation)
    elif config.memory:
        seat = average_seat(config.memory.window, seat, observation)
    yaw = None if seat.yaw is None else seat.yaw[0]
    state = Observation(*observation[:2], seat.position, seat.velocity, observation.time, yaw)
    if seat.acceleration is not None:
        inputs.append(seat.acceleration / _SURGE_SCALE)
    features = features_of(config, frames, state)
    if config.servo and reference:
        reference = references.observe(reference, state.qpos, begun)
        settled = references.settled_position(config.servo, reference)
        state = Observation(settled, reference.speed, *state[2:])
        inputs += _servo_inputs(config, config.servo, reference, state)
    if config.cycle:
        inputs += homing_features(config.cycle, state.qpos, state.qvel, state.time)
    if config.memory and torque:
        more, torque = _torque_inputs(config, config.memory, torque, features, state.qvel, begun)
        inputs += more
    return [*features, *inputs], Memory(seat, torque, reference)


def _servo_inputs(
    config: PolicyConfig, servo: ServoConfig, reference: references.Reference, settled: Observation
) -> list[Any]:
    """The errors that the targets will leave, which the network can correct with no delay."""
    errors = errors_of(config, forward_kinematics(config.chain, settled.qpos), settled)
    return [
        errors * config.gain[-len(errors) :],
        array_namespace(errors).tanh(errors * config.fine_gain),
        2 * reference.speed / servo.speed_limit,
        reference.acceleration / servo.acceleration_limit,
        reference.extra_latency / _LATENCY_SCALE,
    ]


def _torque_inputs(
    config: PolicyConfig,
    settings: MemoryConfig,
    last: TorqueMemory,
    features: Features,
    qvel: Joints,
    begun: Any,
) -> tuple[list[Any], TorqueMemory]:
    xp = array_namespace(qvel)
    # The torque that the last step's motion shows, less the one commanded: friction, load or touch.
    residual = settings.inertia @ (qvel - last.qvel) - last.commands[-len(qvel) :]
    residual = residual * begun / config.torque_limit
    mean_residual = last.mean_residual + _RESIDUAL_RATE * (residual - last.mean_residual)
    error = features.fine_errors[:POSE_ERRORS]
    mean_error = last.mean_error + _ERROR_RATE * (error - last.mean_error)
    residuals = xp.concatenate([residual / _RESIDUAL_SCALE, mean_residual / _MEAN_RESIDUAL_SCALE])
    inputs = [xp.tanh(residuals), mean_error, last.commands * settings.command_gain]
    return inputs, TorqueMemory(qvel, mean_residual, mean_error, last.commands)
