"""The controller's filters for the seat's position, velocity and yaw.

They smooth the measurements that the controller is called with. The camera's latency is compensated
before that, by the robot driver's `ur.tracking.tracker.BeltTracker`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mjx_insert.controller.config import AnyArray, PolicyConfig, TrackerConfig, YawConfig
from mjx_insert.controller.features import Observation
from mjx_insert.geometry.kinematics import array_namespace, unwrap_angle

_ACCELERATION_SCALE = 0.3  # the belt's m/s² that the network sees as 1


class SeatEstimate(NamedTuple):
    """The seat's estimated state at the last observation, in the cell frame."""

    time: Float[AnyArray, "1"]
    """The time of the last observation, in seconds since the episode began."""
    samples: Float[AnyArray, "1"]
    """Number of observations so far. `average_seat` caps it at the averaging window."""
    position: Float[AnyArray, "3"]
    """The seat's position in m."""
    velocity: Float[AnyArray, "3"]
    """The seat's velocity in m/s."""
    measured_speed: Float[AnyArray, "1"] | None = None
    """The belt's last measured speed in m/s, or None unless the filter is `track_seat`."""
    acceleration: Float[AnyArray, "1"] | None = None
    """The belt's acceleration in m/s², or None unless the filter is `track_seat`."""
    yaw: Float[AnyArray, "1"] | None = None
    """The socket's yaw in rad, or None unless the filter is `track_seat`."""


def initial_estimate(config: PolicyConfig) -> SeatEstimate | None:
    """Return the estimate before any observation, or None for a controller that needs none."""
    if not (config.memory or config.tracker):
        return None
    seat = SeatEstimate(np.zeros(1), np.zeros(1), np.zeros(3), np.zeros(3))
    if config.tracker is None:
        return seat
    return seat._replace(measured_speed=np.zeros(1), acceleration=np.zeros(1), yaw=np.zeros(1))


def update_estimate(
    config: PolicyConfig, seat: SeatEstimate, observation: Observation
) -> SeatEstimate:
    """Return the estimate after one more observation, by the filter that the controller has."""
    if config.tracker:
        return track_seat(config.tracker, config.yaw, seat, observation)
    assert config.memory is not None
    return average_seat(config.memory.window, seat, observation)


def filtered_observation(seat: SeatEstimate, observation: Observation) -> Observation:
    """Return an observation in the cell frame, with the estimate in place of the measured seat."""
    yaw = None if seat.yaw is None else seat.yaw[0]
    return Observation(
        observation.qpos, observation.qvel, seat.position, seat.velocity, observation.time, yaw
    )


def belt_features(seat: SeatEstimate) -> list[AnyArray]:
    """Return the belt's scaled acceleration as an input of the network, if it is estimated."""
    return [] if seat.acceleration is None else [seat.acceleration / _ACCELERATION_SCALE]


def average_seat(
    window: Float[np.ndarray, ""], seat: SeatEstimate, observation: Observation
) -> SeatEstimate:
    """Update a running mean over `window` steps, for a belt that keeps its speed.

    On such a belt, every past measurement also says where the seat is now.
    """
    count = array_namespace(seat.samples).minimum(seat.samples + 1, window)
    velocity = seat.velocity + (observation.target_vel - seat.velocity) / count
    predicted = seat.position + (observation.time - seat.time) * velocity
    position = predicted + (observation.target_pos - predicted) / count
    return SeatEstimate(observation.time[None], count, position, velocity)


def track_seat(
    tracker: TrackerConfig,
    yaw_config: YawConfig | None,
    seat: SeatEstimate,
    observation: Observation,
) -> SeatEstimate:
    """Return the seat's estimate after one observation, for a belt whose speed may change.

    The filter predicts the position by integrating the measured belt speed, and corrects it with
    the measured position. The observation is in the base frame, and the estimate in the cell frame.
    """
    assert seat.measured_speed is not None
    assert seat.acceleration is not None
    assert seat.yaw is not None
    xp = array_namespace(seat.samples)
    direction = tracker.direction
    # NumPy computes on scalars several times faster than on arrays of one number.
    earlier_count = seat.samples[0]
    acceleration = seat.acceleration[0]
    yaw = seat.yaw[0]
    count = earlier_count + 1
    elapsed = observation.time - seat.time[0]

    # An alpha-beta filter on the speed, which begins as a running mean.
    measured_speed = observation.target_vel.dot(direction @ tracker.mount)
    speed = seat.velocity.dot(direction) + elapsed * acceleration
    innovation = measured_speed - speed
    speed = speed + xp.maximum(tracker.speed_gain[0], 1 / count) * innovation
    acceleration = acceleration + xp.minimum(earlier_count, 1) * tracker.speed_gain[1] * innovation

    travel = elapsed * (measured_speed + seat.measured_speed[0]) / 2
    predicted = seat.position + travel * direction
    residual = observation.target_pos.dot(tracker.mount.T) - predicted
    along = residual.dot(direction) * direction
    gains = xp.maximum(tracker.position_gain, 1 / count)
    gain_along = gains[0]
    gain_across = gains[1]
    position = predicted + gain_along * along + gain_across * (residual - along)

    if yaw_config:
        # The first measurement picks one of the socket's symmetric yaws, and later measurements are
        # unwrapped to stay near it.
        near = xp.where(earlier_count > 0, yaw, yaw_config.middle)
        measured_yaw = unwrap_angle(observation.target_yaw, near, yaw_config.period)
        yaw = yaw + gain_across * (measured_yaw - yaw)
    return SeatEstimate(
        time=observation.time[None],
        samples=count[None],
        position=position,
        velocity=speed * direction,
        measured_speed=measured_speed[None],
        acceleration=acceleration[None],
        yaw=yaw[None],
    )
