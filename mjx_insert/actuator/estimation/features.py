"""The running state from which the force sensor reads each frame."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import Measured
from mjx_insert.actuator.identification.rigid import Rigid, unexplained
from mjx_insert.actuator.model.friction import Joints, clip, grip_after
from mjx_insert.actuator.model.sensor import FILTERS, Features, Sensor

SLIDING_SPEED = 0.03  # rad/s, from which friction has a known direction
# The offset of a sliding joint follows its torque over this time, while that is near the noise.
OFFSET_SECONDS, NEAR, MAX_OFFSET = 4.0, 2.0, 4.0
MOST_FRICTION = 1.3  # at rest, over the fitted friction in motion
LOAD_DOUBT = 0.15  # the share by which the drive may err in a load beyond those of the fit's logs
# After a stop, a servo unwinds about this share of its friction, over this many seconds.
STOP_DOUBT, UNWINDING = 0.5, 5.0
SETTLING = 0.2  # s after a joint stops, in which its friction at rest is learned

# Running means and their time constants in s. The second stage filters what the first gives.
_FIRST = np.array([0.02, 0.08, 0.02, 0.015, 0.08])  # torque, torque, speed, position and load
_SECOND = {
    "torque": (0.03, 0.015, 0.08, 0.3, 0.8, 2.5),
    "speed": (0.03, 0.15, 0.6),
    "position": (0.08, 0.3, 1.2),
    "size of the speed": (0.1, 0.5),
    "size of the travel": (0.1, 0.5),
    "sliding": (0.15, 1.0),
}
_TIMES = np.concatenate(list(_SECOND.values()))
_KINDS = np.repeat(np.arange(len(_SECOND)), [len(each) for each in _SECOND.values()])
# A joint that sticks still moves by a few encoder counts, which tells where it is pushed.
_UNITS = np.array([4.0, 1e-3, 2e-5, 1e-4, 1e-4, 1.0])[_KINDS]
_SIGNED = int((_KINDS < 3).sum())
SIGNED, UNSIGNED = _SIGNED + 3, len(_KINDS) - _SIGNED + 3


class FilterState(NamedTuple):
    """Torques are in units of the sensor's noise."""

    qpos: Joints
    grip: Joints
    first: Float[np.ndarray, "*rows joints 5"]
    second: Float[np.ndarray, "*rows joints means"]
    offset: Joints
    """Takes up a cable's weight or a drift, which would otherwise be a small steady force."""
    evidence: Joints
    """The seconds of sliding behind the offset."""
    external: Joints
    """The torque while it last slid, which is taken to stay as the joint stops."""
    stuck: Joints
    """The unexplained friction with which it came to rest."""
    rested: Joints
    """For how many seconds."""
    slid: Joints
    """It is 1 while the joint slides, and fades after that."""


def next_features(
    sensor: Sensor,
    step: float,
    state: FilterState | None,
    qpos: Joints,
    rigid: Rigid,
    signal: Joints,
    temperature: Joints | None,
    added: Any = 0.0,
) -> tuple[Features, FilterState]:
    """Takes in one frame. `added` is a made-up external torque in N m."""
    assert sensor.drive.friction is not None
    before = np.tanh(rigid.qvel / SLIDING_SPEED) if state is None else state.grip
    grip = grip_after(sensor.drive.friction, before, step * rigid.qvel)
    torque = (unexplained(sensor.drive, rigid, signal, grip, temperature) + added) / sensor.noise
    qpos, qvel, zero = qpos + 0 * torque, rigid.qvel + 0 * torque, 0 * torque
    beyond = np.maximum(np.maximum(sensor.seen[0] - rigid.needed, rigid.needed - sensor.seen[1]), 0)
    newest = np.stack([torque, torque, qvel, qpos, zero + beyond / sensor.noise], -1)
    if state is None:
        second = np.stack([zero, qvel, qpos, zero, zero, zero], -1)[..., _KINDS]
        state = FilterState(qpos, grip, newest, second, zero, zero + 0.2, *[zero] * 4)
    first = state.first - np.expm1(-step / _FIRST) * (newest - state.first)
    quick, slow, speed, position, beyond = (first[..., index] for index in range(len(_FIRST)))
    sliding = np.tanh(speed / SLIDING_SPEED) ** 2

    away = slow - state.offset
    weight = step * sliding / (1 + (sliding * away**2).max(-1, keepdims=True) / NEAR**2) ** 2
    evidence = state.evidence + weight * (1 - state.evidence / OFFSET_SECONDS)
    offset = clip(state.offset + weight / evidence * away, MAX_OFFSET)
    external = state.external - np.expm1(-step / 0.3) * sliding * (away - state.external)
    rested = (state.rested + step) * (sliding < 0.5)
    # Friction can hide no more than its own size, so a heavy load shows even on a still arm.
    limit = (sensor.drive.coulomb + sensor.drive.friction.load * abs(rigid.needed)) / sensor.noise
    stuck = grip * limit + clip(away - external - grip * limit, MOST_FRICTION * limit + NEAR)
    stuck = np.where(rested < SETTLING + step, stuck, state.stuck)

    slid = np.maximum(sliding, state.slid * np.exp(-step / UNWINDING))
    doubt = LOAD_DOUBT * beyond + STOP_DOUBT * limit * slid * np.minimum(rested / SETTLING, 1)

    hidden, travel = stuck * (1 - sliding), abs(qpos - state.qpos) / step
    newest = np.stack([quick - offset - hidden, qvel, qpos, abs(qvel), travel, sliding], -1)
    second = state.second - np.expm1(-step / _TIMES) * (newest[..., _KINDS] - state.second)
    means = np.arcsinh((second - position[..., None] * (_KINDS == 2)) / _UNITS)
    means *= np.where((_KINDS == 0) | (_KINDS == 5), 2.0, (1 - sliding[..., None]) / 2)
    signed = np.stack([2 * np.arcsinh(hidden / 4), offset / 2, grip + zero], -1)
    unsigned = np.stack([sliding, zero + sliding.max(-1, keepdims=True), np.tanh(abs(qvel))], -1)
    features = Features(
        second[..., :FILTERS],
        np.concatenate([signed, means[..., :_SIGNED]], -1),
        np.concatenate([unsigned, means[..., _SIGNED:]], -1),
        doubt,
    )
    return features, FilterState(
        qpos, grip, first, second, offset, evidence, external, stuck, rested, slid
    )


def segment_features(
    sensor: Sensor, step: float, part: Measured, temperatures: Any, added: Any = None
) -> Features:
    """Those of every frame, as a stream has them. Any `temperatures` and `added` have rows."""
    state, rows = None, []
    for row, frame in enumerate(zip(part.segment.channels["position"], *part.rigid, strict=True)):
        temperature = None if temperatures is None else temperatures[row]
        measured = frame[0], Rigid(*frame[1:]), part.signal[row], temperature
        features, state = next_features(
            sensor, step, state, *measured, 0.0 if added is None else added[row]
        )
        rows.append(features)
    return Features(*(np.array(each, np.float32) for each in zip(*rows, strict=True)))
