"""Where the seat is, from all that the camera and the belt's encoder have said of it."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.controller.config import TrackerConfig, YawConfig
from mjx_insert.controller.observation import Observation
from mjx_insert.geometry.kinematics import array_namespace, unwrap_angle


class SeatMemory(NamedTuple):
    """The estimate at the last observation, in the cell frame."""

    time: Float[Any, "1"]
    count: Float[Any, "1"]
    """How many observations it rests on."""
    position: Float[Any, "3"]
    velocity: Float[Any, "3"]
    reported_speed: Float[Any, "1"] | None = None
    """Only a tracker has this and the rest."""
    acceleration: Float[Any, "1"] | None = None
    yaw: Float[Any, "1"] | None = None


def average_seat(window: Any, seat: SeatMemory, observation: Observation) -> SeatMemory:
    """On a belt that keeps its speed, every past measurement also says where the seat is now."""
    count = array_namespace(seat.count).minimum(seat.count + 1, window)
    velocity = seat.velocity + (observation.target_vel - seat.velocity) / count
    position = seat.position + (observation.time - seat.time) * velocity
    position = position + (observation.target_pos - position) / count
    return SeatMemory(observation.time[None], count, position, velocity)


def track_seat(
    tracker: TrackerConfig, turns: YawConfig | None, seat: Any, observation: Observation
) -> SeatMemory:
    """The encoder carries the seat along the belt, and each measurement corrects it a little."""
    xp, direction, mount = array_namespace(seat.count), tracker.direction, tracker.mount
    # NumPy computes on scalars several times faster than on arrays of one number.
    before, acceleration, yaw = seat.count[0], seat.acceleration[0], seat.yaw[0]
    count, elapsed = before + 1, observation.time - seat.time[0]
    reported = observation.target_vel.dot(direction @ mount)
    # An alpha-beta filter on the speed, which begins as a running mean.
    speed = seat.velocity.dot(direction) + elapsed * acceleration
    surprise = reported - speed
    speed = speed + xp.maximum(tracker.speed_gain[0], 1 / count) * surprise
    acceleration = acceleration + xp.minimum(before, 1) * tracker.speed_gain[1] * surprise

    position = seat.position + elapsed * (reported + seat.reported_speed[0]) / 2 * direction
    miss = observation.target_pos.dot(mount.T) - position
    along, gains = miss.dot(direction) * direction, xp.maximum(tracker.position_gain, 1 / count)
    position = position + gains[0] * along + gains[1] * (miss - along)

    if turns:  # the first picture chooses among the equal poses, and the rest keep to that
        near = xp.where(before > 0, yaw, turns.middle)
        yaw = yaw + gains[1] * (unwrap_angle(observation.target_yaw, near, turns.period) - yaw)
    rest = position, speed * direction, reported[None], acceleration[None], yaw[None]
    return SeatMemory(observation.time[None], count[None], *rest)
