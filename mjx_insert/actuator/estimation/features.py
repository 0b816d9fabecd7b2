"""The causal filters that compute the force sensor's features from each measured frame."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.actuator.dataset import MeasuredSegment
from mjx_insert.actuator.dynamics import InverseDynamics, JointRows, residual_torque
from mjx_insert.actuator.model.fitted import ActuatorModel
from mjx_insert.actuator.model.friction import advance_friction_state, clip_symmetric
from mjx_insert.actuator.model.sensor import TORQUE_FILTERS, ForceSensor, SensorFeatures

SLIDING_SPEED = 0.03
"""Joint speed in rad/s above which a joint counts as sliding, with friction of known sign."""

# Torques are in units of the sensor's noise, here and in `FeatureFilters`.
_NEAR_NOISE = 2.0  # largest torque that is still treated as noise
_OFFSET_TIME = 4.0  # time constant in s with which a sliding joint's offset tracks small torques
_MAX_OFFSET = 4.0
_EXTERNAL_TIME = 0.3  # s over which a sliding joint's external torque is averaged
_MAX_STATIC_FRICTION = 1.3  # times the fitted friction in motion
_SETTLING_TIME = 0.2  # s after a joint stops, in which its static friction is learned
# Standard deviation of the drive's error, as a fraction of the link torque that lies outside the
# range of the fit's logs.
_OVERLOAD_STD = 0.15
# After a stop, a servo relaxes about this fraction of its friction torque, with this time constant
# in s.
_UNWINDING_STD = 0.5
_UNWINDING_TIME = 5.0

# Time constant in s of each running mean in the first stage of filters.
_FIRST_STAGE = {
    "fast torque": 0.02,
    "slow torque": 0.08,
    "speed": 0.02,
    "position": 0.015,
    "overload": 0.08,
}
_FIRST_TIMES = np.array(list(_FIRST_STAGE.values()))


class _Quantity(NamedTuple):
    """A quantity whose running means are features of the sensor."""

    name: str
    time_constants: tuple[float, ...]
    """Time constant of each of its means, in s."""
    scale: float
    """Size in the quantity's unit beyond which its features are compressed."""


# The second stage of running means. A joint that sticks still moves by a few encoder counts, which
# reveals the direction of a push, so the scales of its motion are tiny.
_SECOND_STAGE = (
    _Quantity("torque", (0.03, 0.015, 0.08, 0.3, 0.8, 2.5), 4.0),
    _Quantity("speed", (0.03, 0.15, 0.6), 1e-3),
    _Quantity("position", (0.08, 0.3, 1.2), 2e-5),
    _Quantity("absolute speed", (0.1, 0.5), 1e-4),
    _Quantity("absolute travel", (0.1, 0.5), 1e-4),
    _Quantity("sliding", (0.15, 1.0), 1.0),
)
_SECOND_TIMES = np.concatenate([quantity.time_constants for quantity in _SECOND_STAGE])
_QUANTITY_OF_MEAN = np.repeat(
    np.arange(len(_SECOND_STAGE)), [len(quantity.time_constants) for quantity in _SECOND_STAGE]
)
_MEAN_SCALES = np.array([quantity.scale for quantity in _SECOND_STAGE])[_QUANTITY_OF_MEAN]
_MEAN_NAMES = np.array([quantity.name for quantity in _SECOND_STAGE])[_QUANTITY_OF_MEAN]
_IS_POSITION = _MEAN_NAMES == "position"
_IS_KEPT_WHILE_SLIDING = np.isin(_MEAN_NAMES, ["torque", "sliding"])
_SIGNED_MEANS = int(np.isin(_MEAN_NAMES, ["torque", "speed", "position"]).sum())

SIGNED_FEATURES = 3 + _SIGNED_MEANS
"""Number of `SensorFeatures.signed` for each joint: three instantaneous features, and the running
means of signed quantities."""
UNSIGNED_FEATURES = 3 + len(_MEAN_NAMES) - _SIGNED_MEANS
"""Number of `SensorFeatures.unsigned` for each joint: three instantaneous features, and the running
means of unsigned quantities."""


class FeatureFilters(NamedTuple):
    """The state of the filters after a frame. Torques are in units of `ForceSensor.noise`."""

    qpos: JointRows
    """Position of each joint, in rad."""
    friction_state: JointRows
    """Fraction of its limit that the dry friction carries, from -1 to 1."""
    first_stage: Float[np.ndarray, "*rows joints first"]
    """Running means of the measurements."""
    second_stage: Float[np.ndarray, "*rows joints second"]
    """Running means from which the features are made."""
    offset: JointRows
    """Estimated slow bias of the residual torque, from a cable's weight or from drift. It is
    subtracted, or it would appear as a small constant force."""
    offset_time: JointRows
    """Effective averaging time of `offset` so far, in s. It grows only while the joint slides."""
    external_torque: JointRows
    """Mean external torque while the joint last slid, which is assumed to persist as it stops."""
    static_friction: JointRows
    """Static friction torque, estimated from the residual just after the joint stopped."""
    rest_time: JointRows
    """Time for which the joint has been at rest, in s."""
    recently_sliding: JointRows
    """Indicator that is 1 while the joint slides, and fades after it stops."""


def next_features(
    sensor: ForceSensor,
    step: float,
    state: FeatureFilters | None,
    qpos: JointRows,
    dynamics: InverseDynamics,
    signal: JointRows,
    temperature: JointRows | None,
    added_torque: JointRows | float = 0.0,
) -> tuple[SensorFeatures, FeatureFilters]:
    """Take in one frame, and return its features and the filters' new state.

    Args:
        sensor: The force sensor. Its arrays may have a leading axis for several copies of the arm.
        step: The time between frames, in s.
        state: The state after the previous frame, or None for the first frame.
        qpos: The joints' positions, in rad.
        dynamics: The frame's inverse dynamics.
        signal: The input that drives the joints.
        temperature: The joints' temperatures in degrees Celsius, if the model reads them.
        added_torque: A synthetic external torque in N m, for training.
    """
    drive = sensor.drive
    assert drive.friction is not None
    before = np.tanh(dynamics.qvel / SLIDING_SPEED) if state is None else state.friction_state
    friction_state = advance_friction_state(drive.friction.presliding, before, step * dynamics.qvel)
    residual = residual_torque(drive, dynamics, signal, friction_state, temperature)
    torque = (residual + added_torque) / sensor.noise
    # Adding these zeros broadcasts the measurements over any leading axis of arm copies.
    zeros = 0 * torque
    qpos = qpos + zeros
    qvel = dynamics.qvel + zeros
    lowest, highest = sensor.torque_range
    link_torque = dynamics.link_torque
    excess = np.maximum(np.maximum(lowest - link_torque, link_torque - highest), 0)

    newest = np.stack([torque, torque, qvel, qpos, zeros + excess / sensor.noise], -1)
    if state is None:
        state = _initial_filters(qpos, qvel, friction_state, newest)
    first_stage = state.first_stage - np.expm1(-step / _FIRST_TIMES) * (newest - state.first_stage)
    fast_torque, slow_torque, speed, position, overload = (
        first_stage[..., index] for index in range(len(_FIRST_STAGE))
    )
    sliding = np.tanh(speed / SLIDING_SPEED) ** 2

    # The offset tracks the torque only while the joint slides and no sliding joint has a large
    # residual.
    deviation = slow_torque - state.offset
    largest = (sliding * deviation**2).max(-1, keepdims=True)
    weight = step * sliding / (1 + largest / _NEAR_NOISE**2) ** 2
    offset_time = state.offset_time + weight * (1 - state.offset_time / _OFFSET_TIME)
    offset = clip_symmetric(state.offset + weight / offset_time * deviation, _MAX_OFFSET)
    external = state.external_torque
    external = external - np.expm1(-step / _EXTERNAL_TIME) * sliding * (deviation - external)

    # Static friction hides at most its own limit, so a large load shows even on a stationary arm.
    rest_time = (state.rest_time + step) * (sliding < 0.5)
    limit = (drive.coulomb + drive.friction.load_coefficient * abs(link_torque)) / sensor.noise
    modelled = friction_state * limit
    most = _MAX_STATIC_FRICTION * limit + _NEAR_NOISE
    settling = modelled + clip_symmetric(deviation - external - modelled, most)
    static_friction = np.where(rest_time < _SETTLING_TIME + step, settling, state.static_friction)
    hidden_torque = static_friction * (1 - sliding)

    recently_sliding = np.maximum(sliding, state.recently_sliding * np.exp(-step / _UNWINDING_TIME))
    settled = np.minimum(rest_time / _SETTLING_TIME, 1)
    torque_std = _OVERLOAD_STD * overload + _UNWINDING_STD * limit * recently_sliding * settled

    travel = abs(qpos - state.qpos) / step
    quantities = [fast_torque - offset - hidden_torque, qvel, qpos, abs(qvel), travel, sliding]
    change = np.stack(quantities, -1)[..., _QUANTITY_OF_MEAN] - state.second_stage
    second_stage = state.second_stage - np.expm1(-step / _SECOND_TIMES) * change
    means = np.arcsinh((second_stage - position[..., None] * _IS_POSITION) / _MEAN_SCALES)
    means *= np.where(_IS_KEPT_WHILE_SLIDING, 2.0, (1 - sliding[..., None]) / 2)

    any_sliding = zeros + sliding.max(-1, keepdims=True)
    signed = np.stack([2 * np.arcsinh(hidden_torque / 4), offset / 2, friction_state + zeros], -1)
    unsigned = np.stack([sliding, any_sliding, np.tanh(abs(qvel))], -1)
    features = SensorFeatures(
        torques=second_stage[..., :TORQUE_FILTERS],
        signed=np.concatenate([signed, means[..., :_SIGNED_MEANS]], -1),
        unsigned=np.concatenate([unsigned, means[..., _SIGNED_MEANS:]], -1),
        torque_std=torque_std,
    )
    return features, FeatureFilters(
        qpos,
        friction_state,
        first_stage,
        second_stage,
        offset,
        offset_time,
        external,
        static_friction,
        rest_time,
        recently_sliding,
    )


def segment_features(
    model: ActuatorModel,
    sensor: ForceSensor,
    part: MeasuredSegment,
    added_torques: JointRows | None = None,
) -> SensorFeatures:
    """Return the features of every frame of a segment in float32, as a stream computes them.

    `added_torques` has a synthetic external torque in N m for each frame.
    """
    reads_temperature = "temperature" in model.channels
    state = None
    rows = []
    for row, qpos in enumerate(part.channels["position"]):
        dynamics = InverseDynamics._make(values[row] for values in part.dynamics)
        temperature = part.channels["temperature"][row] if reads_temperature else None
        added = 0.0 if added_torques is None else added_torques[row]
        features, state = next_features(
            sensor, model.step, state, qpos, dynamics, part.signal[row], temperature, added
        )
        rows.append(features)
    return SensorFeatures._make(np.array(field, np.float32) for field in zip(*rows, strict=True))


def _initial_filters(
    qpos: JointRows, qvel: JointRows, friction_state: JointRows, first_stage: np.ndarray
) -> FeatureFilters:
    """Return the filters' state before their first frame."""
    zeros = np.zeros_like(qpos)
    quantities = np.stack([zeros, qvel, qpos, zeros, zeros, zeros], -1)
    return FeatureFilters(
        qpos=qpos,
        friction_state=friction_state,
        first_stage=first_stage,
        second_stage=quantities[..., _QUANTITY_OF_MEAN],
        offset=zeros,
        offset_time=zeros + 0.2,
        external_torque=zeros,
        static_friction=zeros,
        rest_time=zeros,
        recently_sliding=zeros,
    )
