"""Where the seat is, from all that the camera and the belt's encoder have said of it."""

from typing import Any, NamedTuple

from jaxtyping import Float

from mjx_insert.control.config import TrackerConfig, YawConfig
from mjx_insert.control.observation import Observation
from mjx_insert.geometry.kinematics import nearest_turn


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
    count = seat.count.__array_namespace__().minimum(seat.count + 1, window)
    velocity = seat.velocity + (observation.target_vel - seat.velocity) / count
    position = seat.position + (observation.time - seat.time) * velocity
    position = position + (observation.target_pos - position) / count
    return SeatMemory(observation.time[None], count, position, velocity)


def track_seat(
    tracker: TrackerConfig, turns: YawConfig | None, seat: Any, observation: Observation
) -> SeatMemory:
    """The encoder carries the seat along the belt, and each measurement corrects it a little."""
    xp, direction = seat.count.__array_namespace__(), tracker.direction
    count, elapsed = seat.count + 1, observation.time - seat.time
    reported = (direction @ tracker.mount @ observation.target_vel)[None]
    # An alpha-beta filter on the speed, which begins as a running mean.
    speed = direction @ seat.velocity + elapsed * seat.acceleration
    surprise = reported - speed
    speed = speed + xp.maximum(tracker.speed_gain[:1], 1 / count) * surprise
    acceleration = seat.acceleration + xp.minimum(seat.count, 1) * tracker.speed_gain[1:] * surprise

    position = seat.position + elapsed * (reported + seat.reported_speed) / 2 * direction
    miss = tracker.mount @ observation.target_pos - position
    along, gains = (direction @ miss) * direction, xp.maximum(tracker.position_gain, 1 / count)
    position = position + gains[:1] * along + gains[1:] * (miss - along)

    yaw = seat.yaw
    if turns:  # the first picture chooses among the equal poses, and the rest keep to that
        near = xp.where(seat.count > 0, seat.yaw, turns.middle)
        yaw = yaw + gains[1:] * (nearest_turn(observation.target_yaw, near, turns.period) - yaw)
    time = observation.time[None]
    return SeatMemory(time, count, position, speed * direction, reported, acceleration, yaw)
